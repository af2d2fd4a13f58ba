"""Bad input gets an error that names the argument, the row and the remedy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stickbreak import datasets, models, sampling

Y = [1.0, 2.5, 3.0, 4.5, 7.0, 8.0]
X = pd.DataFrame({"a": [1.0, 3, 2, 5, 4, 9], "g": list("uvuvvu")})


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1.0, np.nan, 3.0, None], r"y has missing values in rows 1 \(nan\), 3 "),
        (np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0]), "y has missing values in row 1 "),
        (
            pd.Series([1, None, 3], index=list("abc"), name="h", dtype="Int64"),
            "y column 'h' has missing values in row b",
        ),
        (pl.Series("h", [1.0, None, 3.0]), "y column 'h' has missing values in row 1"),
        ([1.0, 2.0, -np.inf], "y has infinite values in row 2"),
        ([1.0, 2.0, "tall", 4.0], r"y has text in row 2 \(tall\)"),
        (["1.5", "2", "3"], "y has text in rows 0"),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), "y has text"),
        ([1 + 2j, 3 + 1j], "y has text"),
        ([], "y has no rows"),
        (pd.DataFrame({"a": []}), "y has no rows"),
        (3.0, "y must be a list"),
        (None, "y must be a list"),
        ("depth", "y must be a list"),
        ([[1.0, 2.0], [3.0]], "y must be one column, or a table"),
        (np.ones((3, 2, 2)), "y must be one column, or a table"),
        ([4.0], "'y' is constant"),
        (pd.Series([2.0] * 5, name="flat"), "'flat' is constant"),
        (pd.DataFrame({"a": Y, "b": 2 * np.array(Y) + 1}), "'b' duplicates, or is a linear function of, 'a'"),
        (np.eye(40), "y has 40 columns and the limit is 30"),
        (np.zeros(5_000_001), "limit is 5,000,000"),
    ],
)
def test_bad_response(y, message):
    with pytest.raises(ValueError, match=message):
        models.dp_mixture(y)


@pytest.mark.parametrize("builder", [models.dp_regression, models.linear_regression])
@pytest.mark.parametrize(
    ("y", "X", "message"),
    [
        (Y[:5], X, "y has 5 rows but X has 6"),
        (Y, {"a": Y, "b": [1, 2]}, r"X\['b'\] has 2 rows"),
        (pd.Series(Y, index=range(1, 7)), X, "y and X have different indexes"),
        (pd.Series(Y)[::-1], X, "y and X have different indexes"),
        (pd.Series(Y)[::-1], {"a": X["a"]}, "have different indexes"),
        (Y, X.assign(a=[1, 2, np.nan, 4, 5, 6]), "X column 'a' has missing values in row 2"),
        (Y, X.assign(g=["u", None, "u", "v", "v", "u"]), "X column 'g' has missing values in row 1"),
        (Y, X.assign(a=[1, 2, np.inf, 4, 5, 6]), "X column 'a' has infinite values in row 2"),
        (Y, X.assign(a=[1, 2, "n/a", 4, 5, 6]), "X column 'a' has text among its numbers in row 2"),
        (Y, X.assign(one=1.0), "X column 'one' is constant"),
        (Y, X.assign(one="same"), "X column 'one' is constant"),
        (Y, X.assign(copy=X["a"]), "X column 'copy' duplicates, or is a linear function of, 'a'"),
        (Y, X.assign(h=X["g"]), r"X column 'h\[T.v\]' duplicates"),
        (Y, X[["a", "a"]], "X has two columns called 'a'"),
        (Y, X.assign(day=pd.date_range("2020", periods=6)), "X column 'day' holds dates"),
        (Y, X[[]], "X has no columns"),
        (Y, None, "X is missing"),
        (Y, {"twice": 2 * np.array(Y)}, "y is an exact linear function of X"),
        (np.column_stack([Y, X["a"]]), X, "y has 2 columns, but this model takes one"),
        (np.arange(400.0), {"name": [f"n{i}" for i in range(400)]}, "'name' alone has 400 categories"),
    ],
)
def test_bad_predictors(builder, y, X, message):
    with pytest.raises(ValueError, match=message):
        builder(y, X)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, 2, -1], {"kernel": "poisson"}, r"not counts in row 2 \(-1\)"),
        ([1, 2.5, 3], {"kernel": "poisson"}, r"not counts in row 1 \(2.5\)"),
        ([1, 2, 3], {"kernel": "poisson", "transform": "log"}, "for a continuous y"),
        ([1.0, 0.0, -2.0], {"transform": "log"}, r"zero or negative values in rows 1 \(0.0\), 2 "),
        (Y, {"transform": "sqrt"}, "transform must be one of None, 'log'"),
        (Y, {"kernel": "gauss"}, "kernel must be one of"),
        (Y, {"alpha": 0}, "alpha must be a positive number"),
        (Y, {"alpha": np.nan, "truncation": 5}, "alpha must be a positive number"),
        (Y, {"truncation": 1}, "truncation must be a whole number from 2"),
        (Y, {"truncation": 10.5}, "truncation must be a whole number"),
        (Y, {"discount": 1.0}, "discount must be"),
        (Y, {"scale": 0}, "scale must be finite"),
        (Y, {"location": [1, 2]}, "location must be a number, or one for each column"),
        (Y, {"resolution": -1}, "resolution must be finite"),
        ([1, 2, 3], {"kernel": "poisson", "location": -9}, "location must be finite and at least 0"),
        (np.arange(1000.0), {"discount": 0.5, "alpha": 1}, "pass truncation="),
    ],
)
def test_bad_options(y, options, message):
    with pytest.raises(ValueError, match=message):
        models.dp_mixture(y, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be"),
        ({"chains": 1.5}, "chains must be"),
        ({"thin": 0}, "thin must be"),
        ({"engine": "hmc"}, "engine must be"),
        ({"until": "done"}, "until must be"),
        ({"seed": 3}, "seed: not an option"),
        ({"draws": 10**8}, "the limit is 3 GB"),
    ],
)
def test_bad_sampler_options(options, message):
    with pytest.raises(ValueError, match=message):
        sampling.sample(models.dp_mixture(Y), **options)


def test_an_unknown_name_lists_the_valid_names():
    with pytest.raises(ValueError, match="galaxies"):
        datasets.load("../galaxy")
    with pytest.raises(ValueError, match="'location_scale'"):
        models.dp_regression(Y, X, residuals="both")
    with pytest.raises(ValueError, match="components must be"):
        models.finite_mixture(Y, components=0)
