"""The command reads dates, corpora and new rows consistently between `fit`, `predict` and `template`."""

import json

import numpy as np
import pandas as pd
import pytest

from stickbreak import datasets, models
from stickbreak.cli.arguments import create_parser
from stickbreak.cli.input_columns import read_columns
from stickbreak.cli.main import main


def read_arguments(*arguments):
    return read_columns(create_parser().parse_args(["compare", *map(str, arguments)]))


@pytest.fixture
def visits_path(tmp_path):
    rng = np.random.default_rng(0)
    days, smokes, is_american = np.arange(120), rng.random(120) < 0.5, rng.random(120) < 0.5
    table = {
        "day": (pd.Timestamp("2024-01-15") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y"),
        "smokes": np.where(smokes, "yes", rng.choice(["no", "no", "no", "No", "NO"], 120)),
        "region": np.where(is_american, "NA", "EU"),
        "y": 0.1 * days + 3 * smokes + 5 * is_american + rng.normal(0, 0.05, 120),
    }
    pd.DataFrame(table).to_csv(tmp_path / "visits.csv", index=False)
    return tmp_path / "visits.csv"


def test_a_date_predictor_is_a_number_of_days(visits_path):
    predictors = read_arguments(visits_path, "--y", "y", "--x", "day").data["X"]
    assert predictors.to_dict("list") == {"day (days since 2024-01-15)": list(range(120))}
    assert read_arguments(visits_path, "--y", "y", "--factor", "day").data["X"]["day"].nunique() == 120
    times = read_arguments(visits_path, "--y", "y", "--time", "day").data["time"]
    assert times.tolist() == pd.date_range("2024-01-15", periods=120).tolist()


def test_dates_share_an_origin_and_times_are_hours(tmp_path):
    (tmp_path / "stays.csv").write_text("y,start,end,at\n1,2024-01-01,2024-01-11,8:30\n5,2024-02-01,2024-02-03,17:00\n")
    columns = read_arguments(tmp_path / "stays.csv", "--formula", "y ~ I(end - start) + at")
    design = models.Formula.parse(columns.formula).design(columns.data["X"])
    assert design.to_numpy().tolist() == [[10, 8.5], [2, 17]]


def test_a_template_converts_date_predictors(visits_path, capsys):
    assert main(["template", "linear_regression", "--data", str(visits_path), "--y", "y", "--x", "day"]) == 0
    assert "pd.Timedelta(days=1)" in capsys.readouterr().out


def test_predictions_use_the_fitted_origin_and_labels(visits_path, tmp_path, capsys):
    formula = "y ~ day + smokes + region"
    main(["fit", "linear_regression", str(visits_path), "--formula", formula, "--out", str(tmp_path / "fit")])
    (tmp_path / "new.csv").write_text("day,smokes,region\n4 Feb 2024,NO,NA\n24 Feb 2024,Yes,NA\n")
    capsys.readouterr()
    main(["predict", str(tmp_path / "fit" / "linear_regression.nc"), str(tmp_path / "new.csv"), "--json"])
    medians = [row["median"] for row in json.loads(capsys.readouterr().out)["predictions"]]
    assert medians == pytest.approx([7, 12], abs=0.1)


@pytest.mark.parametrize(
    ("fitted", "cells", "expected"),
    [
        (["no", "yes"], ["NO", "Yes", "maybe", "Maybe"], ["no", "yes", "maybe", "maybe"]),
        (["0.5", "1"], ["0.50", "1.0"], ["0.5", "1"]),
        (["007", "012"], ["7", "12"], ["007", "012"]),
        ([7, 12], ["7.0", "012"], [7, 12]),
        (["AA", "aa"], ["Aa", "aa"], ["Aa", "aa"]),
        (["EU", "NA"], ["NA", "NA"], ["NA", "NA"]),
        (["EU", "AS"], ["NA", "EU"], ["EU"]),
        # Release 0.1.0 kept these spellings apart, and took dates for categories.
        (["No", "no", "NO"], ["NO", "no", "No"], ["NO", "no", "No"]),
        (["0.5", "0.50"], ["0.50", "0.5"], ["0.50", "0.5"]),
        (["1.0", "2.0"], ["1.0", "2"], ["1.0", "2.0"]),
        (["01/02/2024", "03/04/2024"], ["03/04/2024"], ["03/04/2024"]),
    ],
)
def test_new_rows_get_the_fitted_labels(tmp_path, fitted, cells, expected):
    pd.DataFrame({"g": cells}).to_csv(tmp_path / "new.csv", index=False)
    table = datasets.read_table(tmp_path / "new.csv", ["g"], labels=["g"], like={"g": pd.Series(fitted)})
    assert table["g"].dropna().tolist() == expected


@pytest.mark.parametrize(
    ("fitted", "cell", "message"),
    [
        (pd.Series(["No", "no"]), "NO", "'NO' in line 2, and the fit has 'No' and 'no'"),
        (pd.Series(pd.to_datetime(["2024-01-01"])), "45306", "held dates or times in the fit, but line 2 has 45306"),
    ],
)
def test_new_rows_that_match_no_fitted_value_clearly_are_rejected(tmp_path, fitted, cell, message):
    (tmp_path / "new.csv").write_text(f"g\n{cell}\n")
    with pytest.raises(ValueError, match=message):
        datasets.read_table(tmp_path / "new.csv", ["g"], like={"g": fitted})


def test_an_ldac_file_may_have_any_name(tmp_path):
    (tmp_path / "ap.dat").write_text("2 0:1 1:3\n1 2:4\n")
    (tmp_path / "vocab.txt").write_text("bill\nrate\nbank\n")
    corpus = read_arguments(tmp_path / "ap.dat", "--vocabulary", tmp_path / "vocab.txt").data["corpus"]
    assert corpus.counts.toarray().tolist() == [[1, 3, 0], [0, 0, 4]]
