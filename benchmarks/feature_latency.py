"""Latency of each feature, through the Python API and the command, on simulated data that was not used for tuning.

Fits run one round of the default size, so that all have the same number of draws to summarize.
`scaling_and_compile_time.py` times compilation. Name cases as arguments to run only those.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stickbreak import datasets, diagnostics, models, posterior, sampling
from stickbreak.cli.input_columns import COLUMN_FLAGS
from stickbreak.cli.report import write_report

SEED, NEW_ROW_COUNT = 314, 200


def simulate_text(document_count, random_seed):
    counts = datasets.simulate_topics(
        document_count, topics=12, words=3_000, length=120, random_seed=random_seed
    ).counts
    words = np.array(["".join(letters) for letters in product("bcdfgklmnprstvz", "aeiou", "kmnprstv", "aeiou")])
    return SimpleNamespace(data=pd.DataFrame({"text": [" ".join(words.repeat(row)) for row in counts.toarray()]}))


# For each builder: a simulator, its small and large sizes, and the columns of the builder's data arguments.
CASES = {
    "dp_mixture": (
        partial(datasets.simulate_mixture, weights=(0.7, 0.25, 0.05), means=(10, 14, 30), sds=(1, 3, 8)),
        (150, 40_000),
        {"y": ["y"]},
    ),
    "dp_regression": (
        partial(datasets.simulate_regression, residuals="heavy_tailed", slopes=(1, 0, -2)),
        (150, 20_000),
        {"y": ["y"], "X": ["x0", "x1", "x2"]},
    ),
    "dp_fda": (
        partial(datasets.simulate_curves, clusters=4),
        (30, 1_500),
        {"y": ["y"], "time": ["time"], "group": ["group"]},
    ),
    "hdp_mixture": (partial(datasets.simulate_groups, rows=50), (4, 300), {"y": ["y"], "group": ["group"]}),
    "probit_sbp": (
        partial(datasets.simulate_density_regression, shape="spread", predictors=2),
        (150, 5_000),
        {"y": ["y"], "X": ["x0", "x1"]},
    ),
    "lda": (simulate_text, (100, 3_000), {"corpus": ["text"]}),
}
SINGLE_ROUND_OPTIONS = {"max_sweeps": 1_300, "random_seed": 1, "progressbar": False}


class StepTimer(dict):
    def __call__(self, step, function, *arguments, **options):
        start_time = time.perf_counter()
        result = function(*arguments, **options)
        self[step] = time.perf_counter() - start_time
        return result


def time_python_api(name, table, columns, directory, **options):
    data, timer = replace(models.CATALOGUE[name], columns=columns).arguments(table), StepTimer()
    recipe = posterior.Recipe.of(getattr(models, name), **data)
    model = timer("build", recipe.build)
    timer("parse the graph", sampling.plan, model)
    idata = timer("rest of sample", sampling.sample, model, **SINGLE_ROUND_OPTIONS | options)
    timer["sweeps"] = idata["posterior"].attrs["sampling_time"]
    timer["rest of sample"] -= timer["sweeps"] + timer["parse the graph"]
    timer("convergence diagnostics", diagnostics.convergence, idata)
    timer("WAIC", diagnostics.waic, idata)
    if "log_likelihood" in idata.children:
        timer("LOO", diagnostics.loo, idata)
    if "corpus" in data:
        timer("log score of 200 rows", posterior.perplexity, model, idata, data["corpus"][:NEW_ROW_COUNT])
        timer("predict 200 rows", posterior.topic_shares, model, idata, data["corpus"][:NEW_ROW_COUNT])
        timer("partition, or top words", posterior.top_words, model, idata)
    else:
        new_data = {key: column[:NEW_ROW_COUNT] for key, column in data.items()}
        timer("log score of 200 rows", posterior.log_score, model, idata, new_data.pop("y"), **new_data)
        timer("predict 200 rows", posterior.predict, model, idata, **new_data)
        timer("partition, or top words", posterior.partition, model, idata)
    plot = partial(getattr(posterior, models.CATALOGUE[name].plot), model, idata)
    timer("plot", lambda: plot(ax=Figure().add_subplot()).figure.savefig(directory / "plot.png"))
    timer("save", posterior.save, directory / "fit.nc", idata, recipe, overwrite=True)
    timer("load", posterior.load, directory / "fit.nc")
    timer("report", write_report, directory / "python", {name: (model, idata, recipe)}, overwrite=True)
    return timer


def run_command(*arguments):
    process = subprocess.run([Path(sys.executable).with_name("stickbreak"), *map(str, arguments)], capture_output=True)
    if process.returncode not in (0, 3):
        raise RuntimeError(process.stderr.decode())


def time_cli(name, table, columns, directory):
    timer, flags = (
        StepTimer(),
        [
            argument
            for key, names in columns.items()
            for column_name in names
            for argument in (COLUMN_FLAGS[key], column_name)
        ],
    )
    required_arguments = [
        argument for key, value in models.CATALOGUE[name].required.items() for argument in (f"--{key}", value)
    ]
    table.to_csv(directory / "data.csv", index=False)
    table[:NEW_ROW_COUNT].to_csv(directory / "new.csv", index=False)
    fit_arguments = (
        "fit",
        name,
        directory / "data.csv",
        *flags,
        *required_arguments,
        "--max-sweeps",
        SINGLE_ROUND_OPTIONS["max_sweeps"],
    )
    timer("command: fit --out", run_command, *fit_arguments, "--out", directory / "command", "--overwrite")
    predict_arguments = (
        "predict",
        directory / "command" / f"{name}.nc",
        directory / "new.csv",
        *flags * ("corpus" in columns),
    )
    timer("command: predict", run_command, *predict_arguments)
    return timer


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = {}
    with tempfile.TemporaryDirectory() as directory_name:
        for name in sys.argv[1:] or CASES:
            simulate, sizes, columns = CASES[name]
            for size in sizes:
                case = name, simulate(size, random_seed=SEED).data, columns, Path(directory_name)
                time_python_api(*case, draws=10, tune=10)
                results[name, len(case[1])] = time_python_api(*case) | time_cli(*case)
                print(name, size, pd.Series(results[name, len(case[1])]).round(2).to_dict(), file=sys.stderr)
    print(pd.DataFrame(results).round(2).to_string(na_rep=""))
