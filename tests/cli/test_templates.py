"""A template is its builder: it has the same log density, imports only public names, and runs anywhere."""

import ast
import importlib
import inspect
import os
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

from stickbreak import datasets, models, sampling
from stickbreak.cli.main import main
from stickbreak.compiler.graph.evaluation import evaluate_expressions

VARIANTS = {
    "dp_mixture": [
        "--kernel poisson",
        "--discount 0.1 --alpha=2 --transform log",
        "--data faithful --y duration --y waiting",
    ],
    "finite_mixture": ["--components 1", "--components 4 --resolution 500"],
    "dp_regression": ["--residuals scale --nu 3", "--residuals location", "--residuals location_scale --resolution 0"],
    "linear_regression": ["--residuals student_t"],
    "dp_anova": ["--residuals dp"],
    "hierarchical_anova": ["--data chick_weight --y weight --group chick --x day"],
    "dp_fda": ["--base spike_slab --deviation false", "--base heavy_tail --knots [5,10]"],
    "hdp_mixture": ["--data wages --y wage --group gender --x education"],
    "nested_dp": ["--atoms shared"],
    "convex_mixture": ["--atoms fresh --pi 0.3"],
    "ar_mixture": ["--atoms fresh"],
    "probit_sbp": ["--gating linear --alpha 1"],
    "hdp_lda": ["--truncation 20 --eta 0.1"],
    "ddp": ["--weights copula"],
    "mixture_of_experts": ["--gating tree --experts 3"],
}
CASES = [f"{name} {arguments}" for name in models.CATALOGUE for arguments in ("", "--priors", *VARIANTS.get(name, ()))]


@pytest.fixture
def generate_template(capsys):
    def run_command(arguments):
        assert main(["template", *(arguments.split() if isinstance(arguments, str) else arguments)]) == 0
        return capsys.readouterr().out

    return run_command


def parse_options(arguments):
    options = {}
    for key, text in re.findall(r"--(\w+)[ =]([^-\s]\S*)", arguments):
        if key not in ("data", "y", "x", "group"):
            options[key] = False if text == "false" else text if text[0].isalpha() else ast.literal_eval(text)
    return options


@pytest.mark.slow
@pytest.mark.parametrize("arguments", CASES)
def test_a_template_has_its_builders_log_density(generate_template, arguments):
    name, source, namespace = arguments.split()[0], generate_template(arguments), {}
    exec(source.partition("print(sampling.plan")[0], namespace)
    template_model, namespace[name] = namespace["model"], getattr(models, name)
    call = ast.parse(source).body[-6].value
    data_arguments = {keyword.arg: eval(ast.unparse(keyword.value), namespace) for keyword in call.keywords}
    builder_model = getattr(models, name)(
        **{**models.CATALOGUE[name].required, **data_arguments, **parse_options(arguments)}
    )
    assert set(template_model.named_vars) == set(builder_model.named_vars)
    rng = np.random.default_rng(0)
    point = {
        key: value + rng.uniform(-0.3, 0.3, value.shape) * (value.dtype == float)
        for key, value in builder_model.initial_point().items()
    }
    (actual,), (expected,) = (
        evaluate_expressions([model.logp()], {value: point[value.name] for value in model.value_vars})
        for model in (template_model, builder_model)
    )
    assert np.isfinite(expected)
    assert actual == pytest.approx(expected, rel=1e-12)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("stickbreak."):
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)
            assert node.module.count(".") == 1


def test_a_variant_shows_only_its_priors(generate_template):
    source = generate_template("dp_regression --residuals location").partition('"""\n    data')[2]
    assert all(f'"{name}", ' in source for name in ("alpha", "b", "variance", "mu", "level", "beta"))
    assert "residuals" not in source
    assert '"nu"' not in source
    assert inspect.getsource(models.dp_regression).split('"""')[2] in generate_template("dp_regression")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", models.CATALOGUE)
def test_every_template_runs_to_its_plot(generate_template, name, tmp_path, monkeypatch, capsys):
    """The fits are shortened here; the next test runs the scripts unchanged."""
    source = generate_template(f"{name} --priors")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sampling,
        "sample",
        partial(sampling.sample, draws=10, tune=5, chains=2, max_sweeps=150, extend=False, engine="gibbs"),
    )
    exec(source, {})
    assert "elpd" in capsys.readouterr().out
    assert (tmp_path / f"{name}.png").stat().st_size > 5_000


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "dp_mixture")) for name in models.CATALOGUE]
)
def test_a_script_runs_outside_the_checkout(generate_template, name, tmp_path):
    (tmp_path / "mine.py").write_text(generate_template(name))
    environment = os.environ | {"MPLBACKEND": "agg"}
    process = subprocess.run([sys.executable, "mine.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "Engine: gibbs" in process.stdout
    assert (tmp_path / f"{name}.png").exists()


def test_a_users_names_stay_text(generate_template, tmp_path):
    column, namespace = 'speed "(km/s)\'); é \\ """', {}
    datasets.load("galaxies")[["velocity"]].set_axis([column], axis="columns").to_csv(
        path := tmp_path / "it's (mine).csv", index=False
    )
    exec(
        generate_template(["dp_mixture", "--priors", "--data", str(path), "--y", column]).partition("print(sampling")[
            0
        ],
        namespace,
    )
    assert namespace["model"].coords["column"] == (column,)


def test_dates_are_times(generate_template, tmp_path):
    dates, namespace = np.repeat(["2024-03-01", "2024-01-01", "2024-02-01"], 4), {}
    pd.DataFrame({"y": np.arange(12) ** 1.5, "d": dates}).to_csv(path := tmp_path / "dated.csv", index=False)
    text = generate_template(["ar_mixture", "--data", str(path), "--y", "y", "--time", "d"])
    exec(text.partition("print(sampling")[0], namespace)
    assert [date.month for date in namespace["model"].coords["group"]] == [1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dp_mixtures", "NAME must be"),
        ("dp_mixture --residuals scale", "has no option '--residuals'"),
        ("dp_mixture --kernel gamma", "kernel must be"),
        ("dp_mixture --alpha", "--alpha needs a value"),
        ("dp_mixture --x age", "takes no X"),
        ("hdp_mixture --data wages --y wage", "--group is missing"),
        ("dp_mixture --data wages --y pay", "a column of wages"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert main(["template", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_list_has_every_builder(capsys):
    assert main(["list"]) == 0
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.endswith("?")}
    functions = {name: function for name in models.__all__ if inspect.isfunction(function := getattr(models, name))}
    assert listed == {
        name for name, function in functions.items() if "Model" in str(function.__annotations__["return"])
    }
