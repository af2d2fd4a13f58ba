"""Total rows are found by their arithmetic, and ordinary rows are not taken for totals."""

import numpy as np
import pandas as pd
import pytest

from stickbreak import datasets

RNG_SEED = 0


@pytest.fixture
def read_saved(tmp_path):
    def read_saved(table, columns=("y",), suffix=".csv", **options):
        path = tmp_path / f"data{suffix}"
        {".csv": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}[suffix](path, index=False)
        return datasets.read_table(path, list(columns), **options)

    return read_saved


@pytest.fixture
def sales():
    rng = np.random.default_rng(RNG_SEED)
    regions = np.repeat(["north", "south", "east", "west"], [7, 12, 1, 10])
    return pd.DataFrame({"region": regions, "y": rng.lognormal(3, 0.5, 30).round(2), "n": rng.poisson(4, 30)})


def summarize(table, label, statistic="sum"):
    return pd.DataFrame([{"region": label, **table[["y", "n"]].agg(statistic).round(3)}])


def add_totals(table, layout, label, statistic="sum"):
    total = summarize(table, label, statistic)
    pairs = [(group, summarize(group, label, statistic)) for _, group in table.groupby("region", sort=False)]
    parts = {
        "bottom": [table, total],
        "top": [total, table],
        "middle": [table[:19], total, table[19:]],
        "below groups": [part for pair in pairs for part in pair],
        "above groups": [part for pair in pairs for part in pair[::-1]],
        "nested": [*(part for pair in pairs for part in pair), total],
    }
    return pd.concat(parts[layout])


@pytest.mark.parametrize("label", ["Overall", "Insgesamt", "总计", None])
@pytest.mark.parametrize("layout", ["bottom", "top", "middle", "below groups", "above groups", "nested"])
def test_sums_are_left_out(read_saved, sales, layout, label):
    table = read_saved(add_totals(sales, layout, label))
    assert table["y"].tolist() == sales["y"].tolist()
    assert "Left out the totals" in table.attrs["notes"][0]


@pytest.mark.parametrize("layout", ["bottom", "top", "middle", "below groups", "above groups", "nested"])
def test_means_are_left_out(read_saved, sales, layout):
    assert read_saved(add_totals(sales, layout, "Overall", "mean"))["y"].tolist() == sales["y"].tolist()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("layout", ["bottom", "top", "nested"])
def test_sums_in_a_single_column(read_saved, sales, layout, suffix):
    sales = sales[sales["region"] != "east"]
    assert read_saved(add_totals(sales, layout, None)[["y"]], suffix=suffix)["y"].tolist() == sales["y"].tolist()


def test_a_sum_in_another_column_identifies_a_weighted_mean(read_saved, sales):
    sales["n"] = 37 * sales["n"] + sales.index
    total = pd.DataFrame(
        [{"region": "Overall", "y": np.average(sales["y"], weights=sales["n"]), "n": sales["n"].sum()}]
    )
    assert len(read_saved(pd.concat([sales, total]))) == len(sales)


def test_a_sum_of_unrounded_values_with_a_footnote(read_saved, sales):
    sales["y"] /= 7
    table = pd.concat([add_totals(sales, "bottom", "Overall").round(1), pd.DataFrame({"region": ["Source: us"]})])
    assert len(read_saved(table)) == len(sales)


def test_subtotals_of_a_long_file(read_saved):
    values = np.random.default_rng(RNG_SEED).poisson(3, (8_000, 8)) + 1
    labels = np.c_[np.repeat(np.arange(8_000).astype(str), 8).reshape(-1, 8), ["Overall"] * 8_000]
    table = pd.DataFrame({"id": labels.ravel(), "y": np.c_[values, values.sum(axis=1)].ravel()})
    np.testing.assert_array_equal(read_saved(table)["y"], values.ravel())


def test_doubtful_rows_are_rejected_and_footer_zero_keeps_them(read_saved, sales):
    mean_row = add_totals(sales, "bottom", None, "mean")[["y"]]
    stack = pd.concat([sales, *(summarize(sales, name.upper() + "!", name) for name in ("sum", "min", "max"))])
    subtotals = add_totals(sales, "below groups", "Overall").reset_index(drop=True)
    subtotals.loc[7, ["y", "n"]] *= 3
    for table, message in (
        (mean_row, "Line 32 looks like the mean of lines 2 to 31.*--footer 0"),
        (stack, "Line 32 is the sum of lines 2 to 31, so line 33 may not be data either.*--footer 3"),
        (subtotals, "Line 9 looks like the summary of lines 2 to 8"),
    ):
        with pytest.raises(ValueError, match=message):
            read_saved(table)
        assert len(read_saved(table, footer=0)) == len(table)


@pytest.mark.parametrize("name", datasets.catalogue().index)
def test_bundled_data_have_no_totals(read_saved, name):
    table = datasets.load(name)
    assert len(read_saved(table, table.select_dtypes("number").columns)) == len(table)


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3],
        [1, 2, 3] * 30,
        [5, 10, 15, 30, 60, 120],
        [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 610, 987, 1597],
        (2 ** np.arange(30)).tolist(),
        [0, 0, 0, 0, 7.31, 7.31],
        [4.217] * 12,
        [100, 200, 100, 200, 150],
    ],
)
def test_regular_sequences_have_no_totals(read_saved, values):
    assert read_saved(pd.DataFrame({"y": values}))["y"].tolist() == values


@pytest.mark.parametrize("row_count", [3, 5, 10, 100])
def test_small_integers_have_no_totals(read_saved, row_count):
    rng = np.random.default_rng(RNG_SEED)
    for column_count in (1, 1, 2, 5):
        shape = row_count, column_count
        for values in (rng.poisson(1.5, shape), rng.integers(1, 6, shape), rng.integers(2, size=shape)):
            assert len(read_saved(pd.DataFrame(values).add_prefix("y"), ["y0"])) == row_count


def test_an_imputed_mean_and_the_rating_average_are_data(read_saved, sales):
    sales.loc[[11, 29], "y"] = sales["y"].drop([11, 29]).mean()
    sales["region"] = ["poor", "average", "good"] * 10
    assert len(read_saved(sales)) == len(sales)


def test_words_in_later_columns_are_data(read_saved):
    table = pd.DataFrame({"y": [1, 3, 2, 2], "surgery": ["Total", "Partial"] * 2, "rating": [*"aab", "average"]})
    assert len(read_saved(table)) == len(table)
