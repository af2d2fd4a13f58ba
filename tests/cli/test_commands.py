import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from stickbreak import datasets, models, posterior
from stickbreak.cli import candidates as candidates_module
from stickbreak.cli.candidates import select_candidates
from stickbreak.cli.input_columns import InputColumns
from stickbreak.cli.main import main
from stickbreak.cli.output.text_summary import _describe_clusters
from stickbreak.models.inputs.group_labels import find_labels
from support.fitting import sample_short_chains

REGRESSIONS = {"normal", "student_t", "dp_scale", "dp_location", "dp_location_scale"}

DENSITY_REGRESSIONS = {"gp_regression", "logistic_gp", "experts", "ddp", "kernel_sbp", "probit_sbp"}


def select_labelled_candidates(y, X, group=None, time=None, unit=None, only=(), **options):
    data = {key: value for key, value in {"y": y, "X": X, "group": group, "time": time}.items() if value is not None}
    columns = InputColumns(data, None, "", [])
    selection = select_candidates(columns, unit, only, options)
    return {candidate.format_label(columns): candidate for candidate in selection.candidates}, " ".join(selection.notes)


def get_candidates(*arguments, **options):
    return select_labelled_candidates(*arguments, **options)[0]


def test_candidates_suit_the_columns(wages, velocity):
    def add_log_variants(names):
        return {*names, *(f"{name} (log)" for name in names)}

    assert set(get_candidates(velocity.to_frame(), None)) == add_log_variants({"normal", "dp_mixture"})
    counts = datasets.load("school_absence")[["days_absent"]]
    assert set(get_candidates(counts, None)) == {"normal", "dp_mixture", "poisson", "dp_poisson"}
    assert set(get_candidates(wages[["wage"]], wages[["age"]])) == add_log_variants(REGRESSIONS) | (
        add_log_variants(DENSITY_REGRESSIONS) - DENSITY_REGRESSIONS
    )
    assert set(get_candidates(wages[["wage"]] - 5, wages[["age"]])) == REGRESSIONS | DENSITY_REGRESSIONS
    assert set(get_candidates(wages[["wage"]], wages[["age"]], only=["ddp", "normal"])) == add_log_variants(
        {"ddp", "normal"}
    )
    named = get_candidates(
        wages[["wage"]], wages[["age"]], only=["linear_regression", "dp_mixture"], transform=None, alpha=2
    )
    assert {name: candidate.options.get("alpha") for name, candidate in named.items()} == {
        "normal": None,
        "student_t": None,
        "dp_mixture [ignores age]": 2,
    }


def test_density_regressions_are_omitted_with_a_reason(wages, monkeypatch):
    y, wide_predictors = wages[["wage"]] - 5, pd.DataFrame({"town": [f"t{row % 50}" for row in range(len(wages))]})
    candidates, note = select_labelled_candidates(y, wide_predictors)
    assert (set(candidates), "--x makes 49" in note) == (REGRESSIONS, True)
    monkeypatch.setattr(candidates_module, "MAX_DENSITY_REGRESSION_ROWS", 100)
    assert "--models" in select_labelled_candidates(y, wages[["age"]])[1]
    assert len(get_candidates(y, wages[["age"]], only=["ddp"])) == 1


@pytest.mark.slow
def test_a_density_regression_wins_where_it_should(capsys):
    arguments = "ethanol --y equivalence_ratio --x nox --x compression_ratio --models normal,experts"
    assert main(["compare", *arguments.split()]) == 0
    output = capsys.readouterr().out
    assert output.split("elpd_loo")[1].splitlines()[1].startswith("experts")
    assert output.split("predictor is unknown")[1].splitlines()[3].startswith("nox")


def test_a_candidate_says_which_column_it_ignores():
    chicks = datasets.load("chick_weight")
    y, chick, day = chicks[["weight"]] - 100, chicks["chick"], chicks["day"]

    def get_label_suffixes(*arguments):
        return {
            name: suffix for name, _, suffix in (label.partition(" ") for label in get_candidates(y, None, *arguments))
        }

    assert {name: suffix for name, suffix in get_label_suffixes(chick).items() if suffix} == {
        "pooled": "[ignores chick]"
    }
    assert set(get_label_suffixes(chick, None, "group")) == {
        "normal_shift",
        "dp_anova",
        "dp_anova_dp_residuals",
        "nested",
    }
    assert get_label_suffixes(chick, day) == {
        "normal_shift": "[ignores day]",
        "dp_anova": "[ignores day]",
        "gp_fda": "",
        "dp_fda": "",
    }
    periods = get_label_suffixes(None, day)
    assert (periods.pop("ar"), periods.pop("pooled")) == ("", "[ignores day]")
    assert set(periods.values()) == {"[ignores the order of day]"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "question", "best"),
    [
        ("--group id --time visit --x arm", "a whole new subject", ("dp_fda", "gp_fda")),
        ("--group id --time visit --unit row", "a new row of a known group", ("dp_fda", "gp_fda")),
        ("--group id", "a new row of a known group", ""),
        ("--time visit", "a new row of a known group", ""),
    ],
)
def test_groups_and_times_from_a_file(tmp_path, capsys, options, question, best):
    data = datasets.simulate_curves(9, clusters=1, random_seed=1).data
    data["id"], data["arm"] = data["group"].astype(str).replace("3", "207a"), data["cohort"].map({0: "a", 1: "b"})
    data["visit"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta((data["time"] * 7).round(), unit="W")).dt.date
    data.to_csv(tmp_path / "visits.csv", index=False)
    assert (
        main(["compare", str(tmp_path / "visits.csv"), "--y", "y", "--draws", "100", *options.split()]) == 3
    )  # Too few draws to converge.
    output = capsys.readouterr().out
    table = output.split("elpd_loo")[1].split("\n\n")[0].splitlines()[1:]
    assert question in output
    assert "NOT fitted" not in output
    assert table[0].startswith(best)
    assert any("[ignores " in line for line in table)


def test_labels_in_a_file_stay_distinct_or_are_rejected(tmp_path):
    def read_labels(*labels):
        (tmp_path / "ids.csv").write_text("id,y\n" + "".join(f"{label},1\n" for label in labels))
        return datasets.read_table(tmp_path / "ids.csv", ["id"], labels=["id"])["id"].dropna().tolist()

    assert read_labels("10", "2", "") == [10, 2]
    assert read_labels("9007199254740993", "9007199254740992", "") == [2**53 + 1, 2**53]
    assert read_labels("1.1", "1.10", "207a") == ["1.1", "1.10", "207a"]
    for conflicting_labels in (("7", "007"), ("1.1", "1.10"), ("mW", "MW")):
        with pytest.raises(ValueError, match="Spell them alike"):
            read_labels(*conflicting_labels)


def test_compare_on_a_bundled_data_set(capsys):
    assert main(["compare", "galaxies", "--y", "velocity"]) == 0
    output = capsys.readouterr().out
    assert output.count("Predictions: converged") == 4
    ranked = output.split("elpd_loo")[1].splitlines()[1:5]
    assert [line.startswith("dp_mixture") for line in ranked] == [True, True, False, False]


def test_a_file_with_predictors_and_missing_values(tmp_path, capsys):
    data = datasets.simulate_regression(120, random_seed=0).data
    data["arm [red]"] = ["control", "drug"] * 60
    data.loc[[3, 4], "x0"] = None
    data.to_csv(tmp_path / "trial.csv", index=False)
    columns = ["--y", "y", "--x", "x0", "--x", "x1", "--x", "arm [red]"]
    assert main(["compare", str(tmp_path / "trial.csv"), *columns, "--models", "normal,dp_location"]) == 0
    output = capsys.readouterr().out
    assert "Dropped 2 of 120 rows for missing values (x0: 2)" in output
    assert "arm [red][T.drug] vs control" in output
    assert float(output.split("Slopes on")[1].split("\nx0 ")[1].split()[1]) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere.csv --y y", "neither a file nor a bundled data set"),
        ("galaxies --y speed", "no column 'speed'. Its columns are 'velocity'"),
        ("wages --y gender", "y column 'gender' has text"),
        ("wages --y wage --x wage", "named twice"),
        ("wages --y wage --y age --x union", "y has 2 columns"),
        (
            "wages --y wage --x age --models hdp",
            "--models hdp is neither in `stickbreak list` nor among the candidates, normal,",
        ),
        ("wages --y wage --seed -1", "--seed must be"),
        ("wages --y wage --unit group", "needs --group"),
        ("wages --y wage --group union --x union", "named twice"),
        ("wages", "--y is missing"),
        ("wages --y wage --seed one", "invalid int value"),
        ("wages --y wage --colour red", "compare has no option '--colour'"),
        ("wages --y wage --x age --residuals scale --models normal", "not a free option of any candidate"),
        ("wages --y wage --alpha -1 --models dp_mixture", "alpha must be"),
        ("wages --y wage --models hdp_mixture", "hdp_mixture needs --group"),
        ("wages --formula wage~age --x union", "Leave out --x"),
        ("wages --formula log(wage)~age", "use transform"),
        ("wages --y wage --text gender", "documents alone"),
        ("wages --y wage --time gender", "--time must hold numbers, or dates"),
    ],
)
def test_bad_input_exits_with_one_message(capsys, arguments, message):
    assert main(["compare", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_truncation_level_that_is_too_low_is_raised_and_refitted(capsys):
    assert main(["fit", "dp_mixture", "galaxies", "--y", "velocity", "--truncation", "3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["candidates"][0]["options"]["truncation"] > 3
    assert "refitted with truncation=" in result["notes"][0]


def test_failures_keep_the_other_candidates_and_exit_with_three(monkeypatch, capsys):
    def raise_memory_error(y, *, components, kernel, transform=None):
        raise MemoryError("no room")

    monkeypatch.setattr(models, "finite_mixture", raise_memory_error)
    assert main(["compare", "galaxies", "--y", "velocity", "--draws", "30", "--transform", "none"]) == 3
    output = capsys.readouterr().out
    assert all(
        phrase in output
        for phrase in ("NOT fitted: MemoryError: no room", "NOT converged", "NOT CONVERGED", "normal could not")
    )


@pytest.mark.slow
def test_a_formula_from_a_german_file_recovers_its_curve_and_predicts(tmp_path, capsys):
    rng, path = np.random.default_rng(0), tmp_path / "löhne.csv"
    table = pd.DataFrame({"Größe cm": rng.uniform(0, 4, 200), "year": rng.choice([2020, 2021], 200)})
    table["pay"] = table["Größe cm"] ** 2 + 3 * (table["year"] == 2021) * table["Größe cm"] + rng.normal(0, 0.1, 200)
    path.write_bytes(("Löhne\r\n\r\n" + table.to_csv(sep=";", decimal=",", index=False)).encode("cp1252"))
    formula = "PAY ~ `größe cm` * C(year) + `größe cm`^2"
    assert (
        main(["fit", "linear_regression", str(path), "--formula", formula, "--json", "--out", str(tmp_path / "out")])
        == 0
    )
    effects = {row["term"]: row for row in json.loads(capsys.readouterr().out)["effects"]}
    for term, truth in {"größe cm": 0, "größe cm**2": 1, "year[T.2021] vs 2020": 0, "größe cm:year[T.2021]": 3}.items():
        assert abs(effects[term]["median"] - truth) < 4.5 * (effects[term]["upper"] - effects[term]["lower"]) / 3.29

    (tmp_path / "new.tsv").write_text("year\tGröße cm\n2021\t2\n2020\t\n2020\t3\n", encoding="utf-8")
    predict = ["predict", str(tmp_path / "out" / "linear_regression.nc"), str(tmp_path / "new.tsv")]
    code = "import sys; from stickbreak.cli.main import main; sys.exit(main())"
    process = subprocess.run(
        [sys.executable, "-c", code, *predict, "--json"], capture_output=True, text=True, check=True
    )
    assert [row["median"] for row in json.loads(process.stdout)["predictions"]] == [
        pytest.approx(10, abs=0.1),
        None,
        pytest.approx(9, abs=0.1),
    ]
    assert "1 of 3 rows have missing values" in process.stderr
    assert [
        main([*predict, "--out", str(tmp_path / "p.csv"), *extra_arguments])
        for extra_arguments in ([], [], ["--overwrite"])
    ] == [
        0,
        2,
        0,
    ]
    (tmp_path / "new.tsv").write_text("year\tGröße cm\n2022\t2\n", encoding="utf-8")
    assert main([*predict, "--out", str(tmp_path / "p.csv"), "--overwrite"]) == 2
    assert "not seen in fitting" in capsys.readouterr().err
    assert len(pd.read_csv(tmp_path / "p.csv")) == 3


@pytest.mark.slow
def test_documents_are_compared_and_cross_validated(tmp_path, capsys):
    counts = datasets.simulate_topics(60, topics=3, words=40, length=30, random_seed=1).counts.toarray()
    texts = [" ".join(np.repeat([f"w{index}" for index in range(40)], row)) for row in counts]
    pd.DataFrame({"id": range(61), "Text": ["", *texts]}).to_excel(tmp_path / "notes.xlsx", index=False)
    main(
        [
            "compare",
            str(tmp_path / "notes.xlsx"),
            *["--text", "text", "--topics", "1,3", "--kfold", "2", "--max-sweeps", "400", "--draws", "10", "--json"],
        ]
    )
    result = json.loads(capsys.readouterr().out)
    assert result["data"].startswith("notes.xlsx: 61 documents")
    assert [result[key][-1]["model"] for key in ("waic", "kfold", "topic_models")] == ["lda_1"] * 3
    assert 1 < result["topic_models"][0]["held-out perplexity"] < result["topic_models"][-1]["held-out perplexity"] < 40


def test_help_imports_no_numerical_library():
    code = "import sys, stickbreak.cli.main as m\ntry: m.main(['fit', '--help'])\nfinally: print(sorted(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--formula" in output
    assert not any(f"'{name}'" in output for name in ("numpy", "pandas", "pymc"))


def test_warmup(capsys):
    assert [main(["warmup", name]) for name in ("linear_regression", "linear")] == [0, 2]
    assert "linear_regression: ready" in capsys.readouterr().err


def test_contrasts_keep_long_names_and_skip_what_a_formula_cannot_give(tmp_path, capsys):
    rng, prefix = np.random.default_rng(0), "Highest qualification obtained: "
    table = pd.DataFrame({"start": rng.uniform(0, 100, 60), "level": [prefix + "degree", prefix + "none"] * 30})
    table = table.assign(end=table["start"] + rng.uniform(1, 5, 60), y=rng.normal(size=60))
    table.to_csv(path := tmp_path / "spells.csv", index=False)
    assert main(["fit", "linear_regression", str(path), "--formula", "y ~ log(end - start) + level", "--json"]) == 0
    rows = {row["term"]: row["median"] for row in json.loads(capsys.readouterr().out)["contrasts"]}
    assert rows[f"level: {prefix}degree to {prefix}none"] is not None
    assert [median for term, median in rows.items() if not term.startswith("level")] == [None, None]


def test_doses_that_were_fitted_are_known_however_they_are_written(tmp_path, capsys):
    doses = np.repeat([0, 0.25, 0.5, 1], 15)
    table = pd.DataFrame({"dose": doses, "y": np.random.default_rng(0).normal(20 * doses, 0.5)})
    table.to_csv(path := tmp_path / "doses.csv", index=False, float_format="%.2f")
    recipe = posterior.Recipe.of(models.hdp_mixture, table["y"], table["dose"])
    posterior.save(tmp_path / "fit.nc", sample_short_chains(recipe.build(), draws=200), recipe)
    main(["predict", str(tmp_path / "fit.nc"), str(path), "--json"])
    medians = [row["median"] for row in json.loads(capsys.readouterr().out)["predictions"]]
    np.testing.assert_allclose(medians, 20 * doses, atol=1)


@pytest.mark.parametrize(
    ("fitted", "labels", "expected"),
    [
        ([0, 0.5, 1], ["0.00", "0.50", "2", "x"], [0, 1, -1, -1]),
        (["1.0", "2.0"], [2, 1], [1, 0]),
        (["1.1", "01"], ["1.10", "1"], [-1, -1]),
        ([2**53 + 1, 2**53 + 4], [2**53, 2**53 + 4], [-1, 1]),
    ],
)
def test_labels_match_as_numbers_only_where_they_were_numbers(fitted, labels, expected):
    assert find_labels(pd.Index(fitted), pd.Series(labels)).tolist() == expected


def test_many_large_clusters_are_not_called_small():
    index = pd.MultiIndex.from_product([range(10), ["mean of y"]], names=["cluster", "parameter"])
    assert next(_describe_clusters(pd.DataFrame({"size": 100, "median": 0.0}, index))).endswith("has 10 clusters.")
