"""Gaussian processes represent interactions at every accepted width of ``X``."""

import numpy as np
import pandas as pd
import pytest

from stickbreak import models, posterior
from stickbreak.models.inputs.interactions import find_interactions
from support.fitting import fit_model

pytestmark = pytest.mark.slow

DRAWS = ("chain", "draw")
SHORT_RUN = {"draws": 100, "chains": 2, "tune": 100, "thin": 2, "extend": False}


def simulate_product(column_count, degree=2, row_count=400):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (row_count, column_count))
    return 3 * X[:, :degree].prod(axis=1) + 0.3 * rng.normal(size=row_count), X


def compute_contrast(model, first, second):
    return posterior.contrast(model, fit_model(model, **SHORT_RUN), X=pd.DataFrame([first, second]))


@pytest.mark.parametrize(
    ("builder", "options", "column_count", "degree"),
    [
        (models.gp_regression, {}, 13, 2),
        (models.gp_regression, {}, 40, 2),
        (models.gp_regression, {}, 5, 3),
        (models.logistic_gp_density, {}, 13, 2),
        (models.probit_sbp, {}, 13, 2),
        (models.ddp, {"weights": "copula"}, 13, 2),
    ],
)
def test_the_contrast_of_a_product_is_recovered(builder, options, column_count, degree):
    y, X = simulate_product(column_count, degree)
    point = np.where(np.arange(column_count) < degree, 0.7, 0.0)
    model = builder(y, pd.DataFrame(X), **options)
    contrast = compute_contrast(model, point * np.where(np.arange(column_count), 1, -1), point)
    assert float(contrast.median()) == pytest.approx(6 * 0.7**degree, rel=0.15)


def test_a_gate_has_features_for_the_interaction():
    y, X = simulate_product(20)
    uses = models.probit_sbp(y, X)["f_uses"].get_value()
    assert {tuple(np.flatnonzero(row)) for row in uses if row.sum() > 1} == {(0, 1)}


def test_a_slope_that_differs_between_categories_is_recovered():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 9, (2, 600))
    X = pd.DataFrame({"x": rng.uniform(-1, 1, 600), "site": codes[0].astype(str), "arm": codes[1].astype(str)})
    X = X.astype({"site": "category", "arm": "category"})
    model = models.gp_regression(X["x"] * np.where(codes[0] < 3, -2, 2) + 0.3 * rng.normal(size=600), X)
    contrast = compute_contrast(model, *({"x": x, "site": "1", "arm": "4"} for x in (-0.7, 0.7)))
    assert float(contrast.mean()) == pytest.approx(-2.8, rel=0.15)


def search_numeric_columns(X, y):
    return find_interactions(X, np.arange(X.shape[1]), y)


def test_the_search_finds_interactions_of_other_kinds():
    rng = np.random.default_rng(0)
    X, noise = rng.uniform(-1, 1, (600, 13)), rng.normal(size=600)
    assert (3, 7) in search_numeric_columns(X, np.exp(2 * X[:, 3] * X[:, 7]) * noise)
    assert search_numeric_columns(X, np.append(1e6, (X[:, 2] ** 2 * X[:, 5] + 0.2 * noise)[1:]))[0] == (2, 5)
    neighbours = [(column, column + 1) for column in range(12)]
    y = sum(X[:, first] * X[:, second] for first, second in neighbours) + 0.3 * noise
    assert set(neighbours) <= set(search_numeric_columns(X, y))
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    assert (0, 1) in search_numeric_columns(X, X[:, 0] * X[:, 1] + 0.01 * noise)


def test_additive_data_seldom_give_an_interaction():
    rng = np.random.default_rng(0)
    designs = rng.normal(size=(20, 200, 13))
    counts = [len(search_numeric_columns(X, X[:, 0] + np.sin(X[:, 1]) + rng.normal(size=200))) for X in designs]
    # Four searches at the level 0.05 each give a mean of 0.2, and a Poisson total of 15 has probability 2e-5.
    assert sum(counts) < 15
