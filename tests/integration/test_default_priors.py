"""Default priors leave the answer that the data determine, as a classical fit gives it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

from stickbreak import diagnostics, models, posterior
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.models.blocks.orthogonalization import compute_orthogonalization
from support.assertions import MAX_ABS_Z_SCORE
from support.fitting import FAST_COMPILE_OPTIONS, fit_model, sample_short_chains

pytestmark = pytest.mark.slow

DRAWS = ("chain", "draw")
ROW_COUNT = 300
SHORT_RUN = {"draws": 200, "chains": 2, "tune": 100, "extend": False}


def fit_least_squares(y, X):
    """Return the slopes, their standard errors and the residual standard deviation."""
    centred = np.asarray(X - X.mean(axis=0), float)
    inverse = np.linalg.pinv(centred)
    slopes = inverse @ (y - y.mean())
    sigma = np.linalg.norm(y - y.mean() - centred @ slopes) / np.sqrt(len(y) - len(slopes) - 1)
    return slopes, sigma * np.linalg.norm(inverse, axis=1), sigma


def simulate_trial(origin=0):
    rng = np.random.default_rng(0)
    year, arm = rng.integers(2000, 2025, ROW_COUNT), rng.integers(0, 2, ROW_COUNT)
    y = 0.2 * (year - 2012) ** 2 + 1.0 * (year - 2012) * arm + rng.normal(size=ROW_COUNT)
    return y, models.Formula.parse("year * arm + year**2").design({"year": year - origin, "arm": arm})


GROUP, TIME = np.arange(ROW_COUNT) % 30, np.arange(ROW_COUNT) // 30
BUILDERS_WITH_SLOPES = {
    "linear_regression": models.linear_regression,
    "dp_regression": models.dp_regression,
    "dp_anova": lambda y, X: models.dp_anova(y, GROUP, X=X),
    "hierarchical_anova": lambda y, X: models.hierarchical_anova(y, GROUP, X=X),
    "dp_fda": lambda y, X: models.dp_fda(y, TIME, GROUP, X=X),
    "gp_fda": lambda y, X: models.gp_fda(y, TIME, GROUP, X=X),
    "hdp_fda": lambda y, X: models.hdp_fda(y, TIME, GROUP, GROUP % 2, X=X),
    "hdp_mixture": lambda y, X: models.hdp_mixture(y, GROUP % 3, X=X),
    "independent_dps": lambda y, X: models.independent_dps(y, GROUP % 3, X=X),
    "nested_dp": lambda y, X: models.nested_dp(y, GROUP % 3, X=X),
    "convex_mixture": lambda y, X: models.convex_mixture(y, GROUP % 3, X=X),
    "ar_mixture": lambda y, X: models.ar_mixture(y, GROUP % 3, X=X),
}


@pytest.mark.parametrize("name", BUILDERS_WITH_SLOPES)
def test_uncentred_terms_have_their_least_squares_slopes(name):
    y, X = simulate_trial()
    model, (expected, standard_errors, _) = BUILDERS_WITH_SLOPES[name](y, X), fit_least_squares(y, X)
    idata = fit_model(model, **SHORT_RUN)
    table = posterior.coefficients(model, idata).loc[X.columns]
    assert idata.posterior.attrs["engine"] == "gibbs"
    assert "beta[year**2]" in diagnostics.convergence(idata).table.index
    assert (np.abs(table["mean"] - expected) < standard_errors).all()
    np.testing.assert_allclose(table["sd"], standard_errors, rtol=0.25)


@pytest.mark.parametrize("name", ["ddp", "mixture_of_experts", "kernel_sbp", "probit_sbp", "gp_regression"])
@pytest.mark.parametrize("design", ["uncentred", "collinear"])
def test_density_regressions_fit_what_least_squares_does(name, design):
    y, X = simulate_trial() if design == "uncentred" else simulate_collinear()
    model = getattr(models, name)(y, X)
    idata, sigma = fit_model(model, **SHORT_RUN), fit_least_squares(y, X)[2]
    residuals = y - posterior.mean(model, idata, X=X).median(DRAWS).values
    assert residuals.std() < 1.1 * sigma
    # Least squares scores this, less half a unit for each parameter. Flexibility may cost ten more.
    assert diagnostics.waic(idata).elpd > -ROW_COUNT * stats.norm(0, sigma).entropy() - 15


def simulate_collinear():
    rng = np.random.default_rng(0)
    first, difference, noise = rng.normal(size=(3, ROW_COUNT))
    return 3 * difference + noise, pd.DataFrame({"first": first, "second": first + 1e-4 * difference})


def test_a_smooth_function_of_a_collinear_term_is_kept():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(400, 6))
    total = parts.sum(axis=1) + rng.normal(0, 0.2, 400)
    model = models.gp_regression(np.sin(total) + rng.normal(0, 0.1, 400), np.column_stack([parts, total]))
    assert "X_orthogonalization" in model
    assert fit_model(model, **SHORT_RUN).posterior["sigma"].mean() < 0.15


def test_collinear_terms_are_not_shrunk():
    y, X = simulate_collinear()
    expected, standard_errors, _ = fit_least_squares(y, X)
    regression = fit_model(models.linear_regression(y, X)).posterior["beta"]
    assert (np.abs(regression.mean(DRAWS) - expected) < MAX_ABS_Z_SCORE * standard_errors / np.sqrt(400)).all()
    network = models.linear_gaussian_network(X.assign(y=y), {"y": ["first", "second"]})
    prior_sd = pm.draw(network["w_y"], 200, random_seed=0, **FAST_COMPILE_OPTIONS).std(axis=0)
    assert (prior_sd > np.abs(expected)).all()


@pytest.mark.parametrize("origin", [1_990, 2_012, -1e5])
@pytest.mark.parametrize("formula", ["x * arm + x**2", "x**3 + x**2 + x", "x * w * arm", "x * sign", "x * site"])
def test_the_prior_does_not_depend_on_the_origin(formula, origin):
    rng = np.random.default_rng(0)
    x, y = rng.integers(2000, 2025, 100), rng.normal(size=100)
    table = {"w": rng.normal(5, 1, 100), "arm": rng.integers(0, 2, 100), "sign": rng.choice([-1, 1], 100)}
    table["site"], covariances = rng.choice([*"abc"], 100), []
    for shift in (0, origin if "**3" not in formula else origin % 2_013):
        model = models.linear_regression(y, models.Formula.parse(formula).design(table | {"x": x - shift}))
        X, centre, scale, matrix = evaluate_expressions(
            [model[name] for name in ("X", "X_centre", "X_scale", "X_orthogonalization")]
        )
        features = (X - centre) @ matrix / scale
        covariances.append(features @ features.T)
    np.testing.assert_allclose(*covariances, atol=1e-4)


def test_ordinary_predictors_and_outliers_are_not_orthogonalized():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.multivariate_normal([0, 5], [[1, 0.9], [0.9, 1]], 200), rng.integers(0, 2, (200, 2))])
    X[0, :2] = 1e6
    assert compute_orthogonalization(np.column_stack([X, X[:, 2] * X[:, 3]])) is None


def simulate_room_counts():
    rng = np.random.default_rng(0)
    area = rng.normal(size=ROW_COUNT)
    return np.round(3 + 0.8 * area + 0.35 * rng.normal(size=ROW_COUNT)), area[:, None]


@pytest.mark.parametrize("name", ["linear_regression", "dp_anova", "hierarchical_anova", "dp_fda", "gp_fda", "hdp_fda"])
def test_a_shared_variance_of_rounded_data_is_that_of_least_squares(name):
    y, X = simulate_room_counts()
    sigma = fit_model(BUILDERS_WITH_SLOPES[name](y, X), **SHORT_RUN).posterior["sigma"]
    assert abs(sigma.mean() - fit_least_squares(y, X)[2]) < 2 * sigma.std()


@pytest.mark.parametrize(
    ("builder", "options"),
    [
        (models.linear_regression, {}),
        (models.linear_regression, {"residuals": "student_t"}),
        (models.dp_regression, {"residuals": "location"}),
        (models.gp_regression, {}),
    ],
)
def test_whole_numbers_on_the_log_scale_have_narrow_intervals(builder, options):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, ROW_COUNT)
    y = np.exp(x + 0.05 * rng.normal(size=ROW_COUNT)).round()
    model = builder(y, x, transform="log", **options)
    interval = posterior.predict(model, fit_model(model, **SHORT_RUN), X=[9.0]).iloc[0]
    expected = 2 * stats.norm.ppf(0.95) * fit_least_squares(np.log(y), x[:, None])[2]
    assert 0.5 * expected < np.log(interval["upper"] / interval["lower"]) < 1.2 * expected


def test_outliers_do_not_raise_the_floor_of_student_t():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    y = np.exp(x + 0.05 * rng.normal(size=400)) * np.where(np.arange(400) < 12, 100, 1)
    idata = fit_model(models.linear_regression(y.round(), x, residuals="student_t", transform="log"), **SHORT_RUN)
    assert idata.posterior["sigma"].mean() < 1.1 * np.std(np.log(y.round()[12:]) - x[12:])


@pytest.mark.parametrize(
    "build_model",
    [
        lambda y, x: models.linear_regression(y, x, residuals="student_t"),
        lambda y, x: models.dp_anova(y, np.arange(len(y)), X=x),
        lambda y, x: models.hierarchical_anova(y, y.cumsum() * y),
        lambda y, x: models.gp_regression(y, np.where(y, 0, np.sign(x))),
        lambda y, x: models.dp_fda(np.tile(y, 2), np.repeat([0, 1], len(y)), np.tile(np.arange(len(y)), 2)),
    ],
    ids=["student_t", "one row per subject", "constant within subjects", "a function of X", "repeated curves"],
)
def test_a_shared_variance_does_not_collapse(build_model):
    rng = np.random.default_rng(0)
    idata = fit_model(build_model(1.0 * (rng.random(100) < 0.3), rng.normal(size=100)), **SHORT_RUN)
    assert idata.posterior["sigma"].min() > 0.3


@pytest.mark.parametrize("gating", ["gp", "linear"])
@pytest.mark.parametrize("alpha", [0.3, 5.0])
def test_probit_sticks_have_the_mean_of_their_dirichlet_process(gating, alpha):
    rng = np.random.default_rng(0)
    model = models.probit_sbp(rng.normal(size=80), rng.normal(size=(80, 2)), gating=gating, alpha=alpha, truncation=9)
    scores = model["y"].owner.inputs[1].owner.inputs[0]
    means = special.ndtr(pm.draw(scores, 2_000, random_seed=1, **FAST_COMPILE_OPTIONS)).mean(axis=(1, 2))
    # The builder's own estimate rests on half as many draws, which doubles the variance of this one.
    assert abs(means.mean() - 1 / (1 + alpha)) < MAX_ABS_Z_SCORE * np.sqrt(3) * stats.sem(means)


def test_probit_sticks_with_alpha_one_are_centred():
    model = models.probit_sbp([0.1, 2.0, 1.3, 0.7], [1, 2, 3, 4], alpha=1.0)
    assert model["m"].get_value() == pytest.approx(0, abs=1e-9)
    assert sample_short_chains(model).posterior.attrs["engine"] == "gibbs"
