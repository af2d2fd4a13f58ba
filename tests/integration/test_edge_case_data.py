"""Valid data that are hard for mixtures: extreme units, ties, outliers and many clusters."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from stickbreak import datasets, diagnostics, models, posterior
from support.assertions import MAX_ABS_Z_SCORE
from support.fitting import fit_model, sample_short_chains

DRAWS = ("chain", "draw")
UNITS = [(1e9, 0.0), (1e-9, 0.0), (1.0, 1e9)]
RESIDUAL_KINDS = ["scale", "location", "location_scale"]


def assert_finite(idata):
    assert all(np.isfinite(values).all() for values in idata.posterior.data_vars.values())
    assert np.isfinite(diagnostics.waic(idata).elpd)


def assert_same_mean(first, second):
    """Assert equal means within Monte Carlo error, at the 400 effective draws that a converged fit has at least."""
    error = np.hypot(first.std(DRAWS).values, second.std(DRAWS).values) / np.sqrt(400)
    assert np.all(np.abs(first.mean(DRAWS).values - second.mean(DRAWS).values) <= MAX_ABS_Z_SCORE * error)


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "offset"), UNITS)
@pytest.mark.parametrize("columns", [["duration"], ["duration", "waiting"]])
def test_units_of_the_response_change_only_the_jacobian(faithful, columns, factor, offset):
    data = faithful[columns]
    original, rescaled = models.dp_mixture(data), models.dp_mixture(data * factor + offset)
    first, second = fit_model(original, until="clustering"), fit_model(rescaled, until="clustering")
    jacobian = len(columns) * np.log(factor)
    assert second.posterior.attrs["engine"] == "gibbs"
    assert_same_mean(first["monitored"]["log_likelihood"], second["monitored"]["log_likelihood"] + len(data) * jacobian)
    assert_same_mean(first.posterior["n_clusters"], second.posterior["n_clusters"])
    points = data[:8]
    moved_density = posterior.density(rescaled, second, points * factor + offset)
    assert_same_mean(posterior.density(original, first, points), moved_density * np.exp(jacobian))
    assert adjusted_rand_score(posterior.partition(original, first), posterior.partition(rescaled, second)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "offset"), UNITS)
def test_units_of_a_regression_keep_the_effects_and_the_ranking(factor, offset):
    data = datasets.simulate_regression(200, random_seed=0).data
    results = []
    for table in (data, data * factor + offset):
        y, X = table["y"], table[["x0", "x1"]]
        candidates = {"dp": models.dp_regression(y, X, residuals="location"), "normal": models.linear_regression(y, X)}
        candidates["t"] = models.linear_regression(y, X, residuals="student_t")
        results.append({name: fit_model(model) for name, model in candidates.items()})
    for name in candidates:
        assert results[1][name].posterior.attrs["engine"] == "gibbs"
        assert_same_mean(results[0][name].posterior["beta"], results[1][name].posterior["beta"])
    before, after = map(diagnostics.compare, results)
    assert list(before.index) == list(after.index)
    np.testing.assert_allclose(after["elpd"] + 200 * np.log(factor), before["elpd"], atol=1.0)


@pytest.mark.slow
def test_a_mixture_gains_no_waic_from_rounding():
    y = np.random.default_rng(0).normal(0, 3, 20_000).round()
    model = models.dp_mixture(y)
    fits = {
        "dp": fit_model(model, draws=250, extend=False),
        "normal": fit_model(models.finite_mixture(y, components=1), draws=250),
    }
    gains = diagnostics.waic(fits["dp"]).elpd_i - diagnostics.waic(fits["normal"]).elpd_i
    assert gains.sum() <= 2 * gains.std() * np.sqrt(len(y))
    grid = np.arange(-6, 6, 0.25)
    np.testing.assert_allclose(
        posterior.density(model, fits["dp"], grid).mean(DRAWS), stats.norm.pdf(grid, 0, 3), rtol=0.06
    )


@pytest.mark.slow
def test_no_waic_is_gained_from_rounding_in_two_columns_or_on_the_log_scale():
    rng = np.random.default_rng(0)
    pairs = rng.multivariate_normal([0, 0], [[4, 3], [3, 4]], 3_000).round()
    positive = np.ceil(rng.lognormal(1.5, 0.8, 3_000))
    for y, transform in ((pairs, None), (positive, "log")):
        idata = fit_model(models.dp_mixture(y, transform=transform), draws=250, extend=False)
        _, counts = np.unique(y, axis=0, return_counts=True)
        # No distribution on the whole numbers can score above their own frequencies, but spikes of density can.
        assert diagnostics.waic(idata).elpd < counts @ np.log(counts / len(y))


@pytest.mark.slow
@pytest.mark.parametrize(
    "y",
    [np.repeat([1.0, 2.0], 50), np.append(np.zeros(120), np.random.default_rng(0).gamma(2, 2, 80))],
    ids=["two values", "mostly zeros"],
)
def test_ties_do_not_collapse_a_variance(y):
    X = np.random.default_rng(1).normal(size=len(y))
    for model in (
        models.dp_mixture(y),
        *(models.dp_regression(y, X, residuals=residuals) for residuals in RESIDUAL_KINDS),
    ):
        idata = fit_model(model, draws=250, extend=False)
        assert_finite(idata)
        floor = model["noise_floor" if "noise_floor" in model else "floor"].get_value()
        assert idata.posterior["variance"].min() >= floor**2 * (1 - 1e-9) > 1e-6
    assert "WAIC rewards a spike" in " ".join(diagnostics.compare({"dp": idata}).attrs["notes"])


def test_a_repeated_outlier_does_not_inflate_the_resolution():
    y = np.append(np.random.default_rng(0).normal(size=200), [9999.0] * 3)
    assert models.prepare(y).resolution < 0.05


def test_resolution_of_data_timed_in_seconds(faithful):
    np.testing.assert_allclose(models.prepare(faithful).resolution, [1 / 60, 1], rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["normal", "multivariate", "poisson"])
def test_a_far_outlier_is_a_singleton_and_does_not_change_other_predictions(kind):
    y = {
        "normal": datasets.simulate_mixture(300, random_seed=0).data,
        "multivariate": datasets.simulate_clusters(300, random_seed=0).data,
        "poisson": datasets.simulate_counts(300, random_seed=0).data,
    }[kind]
    with_outlier = pd.concat([y, (y.mean() + 1e6 * y.std()).round().to_frame().T], ignore_index=True)
    clean, contaminated = (
        models.dp_mixture(table, kernel="poisson" if kind == "poisson" else "normal") for table in (y, with_outlier)
    )
    idata = fit_model(contaminated)
    assert_finite(idata)
    labels = posterior.allocations(contaminated, idata).values
    assert ((labels == labels[..., -1:]).sum(axis=-1) == 1).all()
    differences = posterior.log_score(contaminated, idata, y) - posterior.log_score(clean, fit_model(clean), y)
    assert np.abs(differences).mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("residuals", RESIDUAL_KINDS)
def test_a_far_outlier_does_not_change_a_regression(residuals):
    data = datasets.simulate_regression(300, residuals="skewed", random_seed=0).data
    with_outlier = data.copy()
    with_outlier.loc[299, "y"] = 1e6 * data["y"].std()
    clean, contaminated = (
        models.dp_regression(table["y"], table[["x0", "x1"]], residuals=residuals)
        for table in (data[:-1], with_outlier)
    )
    first, second = fit_model(clean), fit_model(contaminated)
    assert_finite(second)
    y, X = data["y"][:-1], data[["x0", "x1"]][:-1]
    assert (
        np.abs(posterior.log_score(contaminated, second, y, X=X) - posterior.log_score(clean, first, y, X=X)).mean()
        < 0.04
    )
    np.testing.assert_allclose(second.posterior["beta"].mean(DRAWS), first.posterior["beta"].mean(DRAWS), atol=0.02)


def test_a_rare_category_with_a_huge_effect_is_not_shrunk_away():
    rng = np.random.default_rng(0)
    rare = np.arange(500) < 25
    model = models.linear_regression(1e4 * rare + rng.normal(size=500), {"rare": rare})
    assert posterior.coefficients(model, fit_model(model)).loc["rare", "mean"] == pytest.approx(1e4, abs=1)


def test_two_rows():
    y, X = [1.0, 3.0], {"a": [0.0, 1.0], "b": [5.0, 2.0]}
    candidates = [models.dp_mixture(y), models.dp_mixture(X), models.dp_mixture([0, 4], kernel="poisson")]
    candidates += [models.dp_regression(y, X, residuals=residuals) for residuals in RESIDUAL_KINDS]
    for model in (*candidates, models.linear_regression(y, X, residuals="student_t")):
        idata = sample_short_chains(model)
        assert idata.posterior.attrs["engine"] == "gibbs"
        assert_finite(idata)


@pytest.mark.parametrize("noise", [1e-3, 1e-5])
def test_nearly_collinear_columns(noise):
    rng = np.random.default_rng(0)
    first = np.append(rng.normal(-4, 1, 100), rng.normal(4, 1, 100))
    model = models.dp_mixture(np.column_stack([first, 2 * first + noise * rng.normal(size=200)]))
    idata = fit_model(model, until="clustering")
    assert idata.posterior.attrs["engine"] == "gibbs"
    assert_finite(idata)
    assert adjusted_rand_score(first > 0, posterior.partition(model, idata)) > 0.95


@pytest.mark.parametrize("options", [{"alpha": 0.01}, {"alpha": 50}, {"truncation": 2}, {"alpha": 50, "truncation": 2}])
def test_extreme_weights(velocity, options):
    idata = sample_short_chains(models.dp_mixture(velocity, **options))
    assert_finite(idata)
    np.testing.assert_allclose(idata.posterior["w"].sum("component"), 1.0, atol=1e-12)


def test_a_tiny_dirichlet_parameter(velocity):
    idata = sample_short_chains(models.finite_mixture(velocity, components=10, weight_prior=1e-4))
    assert_finite(idata)
    np.testing.assert_allclose(idata.posterior["w"].sum("component"), 1.0, atol=1e-12)


def test_a_truncation_level_that_is_too_low_fails_and_the_suggested_one_passes():
    y = datasets.simulate_clusters(300, clusters=10, columns=1, separation=12, random_seed=0).data
    with pytest.warns(diagnostics.ConvergenceWarning, match="truncation level is too low"):
        verdict = diagnostics.convergence(fit_model(models.dp_mixture(y, truncation=3)))
    assert not verdict.ok
    assert f"truncation={verdict.suggested_truncation}" in str(verdict)
    assert diagnostics.convergence(fit_model(models.dp_mixture(y, truncation=verdict.suggested_truncation))).ok


@pytest.mark.slow
@pytest.mark.parametrize("columns", [1, 2])
def test_thirty_clear_clusters(columns):
    truth = datasets.simulate_clusters(1_500, clusters=30, columns=columns, random_seed=0)
    model = models.dp_mixture(truth.data)
    idata = fit_model(model)
    labels = posterior.partition(model, idata)
    assert diagnostics.convergence(idata).ok
    assert (labels.value_counts(normalize=True) >= 0.01).sum() == 30
    assert adjusted_rand_score(truth.labels, labels) >= 0.95
    assert idata.posterior["n_clusters"].mean() > 30
