"""Chains neither share a wrong mode nor leave rows in a component that they cannot escape."""

import numba
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from stickbreak import diagnostics, models, posterior
from stickbreak.kernels.math.categorical import sample_row_components
from stickbreak.kernels.math.counter_rng import get_stream_uniform
from stickbreak.models.inputs.separated_clusters import find_separated_clusters
from support.assertions import assert_mean
from support.fitting import fit_model

pytestmark = pytest.mark.slow

CLUSTER_COUNT, ROW_COUNT, CLUSTER_SD = 60, 900, 0.03
SHORT_RUN = {"draws": 50, "tune": 50, "thin": 4, "extend": False}
GROUP = np.arange(ROW_COUNT) // CLUSTER_COUNT % 3


def simulate_lattice(cluster_count=CLUSTER_COUNT, column_count=1):
    labels = np.arange(15 * cluster_count) % cluster_count
    centres = labels[:, None] if column_count == 1 else np.column_stack(np.divmod(labels, 8))
    return np.squeeze(centres + CLUSTER_SD * np.random.default_rng(0).normal(size=centres.shape))


def assert_every_chain_fits(idata, y, log_likelihood):
    """The wide mode scores 2 less per value than `log_likelihood`, and estimation costs under 0.3."""
    assert (idata["monitored"]["log_likelihood"].mean("draw") > log_likelihood - 0.3 * y.size).all()
    assert diagnostics.convergence(idata).suggested == {}


@pytest.mark.parametrize(
    "build_model",
    [
        models.dp_mixture,
        lambda y: models.dp_mixture(np.exp(y), transform="log"),
        lambda y: models.finite_mixture(y, components=70),
        lambda y: models.hdp_mixture(y, GROUP),
        lambda y: models.independent_dps(y, GROUP),
        lambda y: models.convex_mixture(y, GROUP),
        lambda y: models.ar_mixture(y, GROUP),
        lambda y: models.nested_dp(y, GROUP),
        lambda y: models.nested_dp(y, GROUP, atoms="shared"),
    ],
    ids=["dp", "log", "finite", "hdp", "independent", "convex", "ar", "nested", "nested shared"],
)
def test_every_chain_finds_sixty_narrow_clusters(build_model):
    model = build_model(y := simulate_lattice())
    jacobian = y.sum() if model["response"].get_value().max() > 100 else 0.0
    expected = -ROW_COUNT * (np.log(CLUSTER_COUNT) + stats.norm(0, CLUSTER_SD).entropy()) - jacobian
    assert_every_chain_fits(fit_model(model, **SHORT_RUN), y, expected)


@pytest.mark.parametrize(("cluster_count", "column_count"), [(8, 1), (200, 1), (64, 2)])
def test_every_chain_finds_other_lattices(cluster_count, column_count):
    y = simulate_lattice(cluster_count, column_count)
    expected = -len(y) * np.log(cluster_count) - y.size * stats.norm(0, CLUSTER_SD).entropy()
    assert_every_chain_fits(fit_model(models.dp_mixture(y), **SHORT_RUN), y, expected)


@pytest.mark.parametrize("builder", [models.independent_dps, models.hdp_mixture])
def test_every_chain_finds_lattices_that_pooling_hides(builder):
    y = simulate_lattice(20)
    group = np.arange(len(y)) // 100
    idata = fit_model(builder(y + group / 3 + 0.5 * (y - y.round()), group), **SHORT_RUN)
    expected = -len(y) * (np.log(20) + stats.norm(0, 1.5 * CLUSTER_SD).entropy())
    assert (idata["monitored"]["log_likelihood"].mean("draw") > expected - 0.5 * len(y)).all()


def test_every_chain_of_a_density_regression_finds_the_clusters():
    y, x = simulate_lattice(30), np.random.default_rng(1).normal(size=450)
    expected = -len(y) * (np.log(30) + stats.norm(0, CLUSTER_SD).entropy())
    assert_every_chain_fits(fit_model(models.ddp(y, x), **SHORT_RUN), y, expected)
    assert fit_model(models.ddp(y, y.round()), **SHORT_RUN).posterior["n_clusters"].mean() < 10


def test_every_chain_finds_sixty_classes_of_subjects():
    y = np.sort(simulate_lattice())
    model = models.dp_anova(y, np.arange(ROW_COUNT) // 3)
    assert (fit_model(model, **SHORT_RUN).posterior["sigma"].mean("draw") < 2 * CLUSTER_SD).all()


def test_an_edited_model_with_too_few_components_does_not_pass():
    data = models.prepare(simulate_lattice())
    with pm.Model(coords=data.coords | {"component": range(62)}) as model:
        registered = models.register(data)
        w = models.stick_breaking("w", 20.0, 62, dims="component")
        models.observe("y", pm.Mixture.dist(w, models.normal_components(registered)), registered.response)
    assert diagnostics.convergence(fit_model(model, **SHORT_RUN)).suggested_truncation > 62


@pytest.mark.parametrize("row_count", [30, 1_000])
def test_smooth_and_rounded_data_have_no_separated_clusters(row_count):
    rng = np.random.default_rng(0)
    for y in (rng.random((row_count, 1)), rng.normal(0, 10, (row_count, 1)).round(), rng.normal(size=(row_count, 5))):
        assert not find_separated_clusters(y).is_decisive


@pytest.mark.parametrize("first_weight", [0.0, 1e-4])
def test_rows_leave_a_component_of_tiny_weight(first_weight):
    y = np.repeat([-3.0, 3.0], 50) + np.random.default_rng(0).normal(size=100)
    weights = np.array([first_weight, 0.5, 0.5 - first_weight])
    with pm.Model() as model:
        pm.NormalMixture("y", weights, pm.Normal("mu", 0, 5, shape=3), 1.0, observed=y)
    idata = fit_model(model, extend=False)
    expected = np.log(stats.norm.pdf(y[:, None], [y[:50].mean(), y[50:].mean()]).mean(axis=1)).sum() - 2
    assert diagnostics.waic(idata).elpd == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("kind", ["fixed", "dirichlet", "hdp"])
def test_a_row_enters_a_component_of_tiny_weight_with_its_posterior_probability(kind):
    y, weights, means = np.array([9.0, 0.5, -0.5, 0.0]), np.array([1e-4, 1 - 1e-4]), np.array([9.0, 4.6])
    with pm.Model(coords={"group": range(2), "component": range(2)}) as model:
        w = weights if kind == "fixed" else pm.Dirichlet("w", 1e10 * weights)
        if kind == "hdp":
            w = models.dirichlet_weights("group_w", 1e10 * w, dims=("group", "component"))[[0, 0, 1, 1]]
        pm.NormalMixture("y", w, pm.Normal("mu", means, 1e-4), 1.0, observed=y)
    labels = posterior.allocations(model, fit_model(model, extend=False)).values
    assert_mean(labels[..., 0] == 0, special.softmax(np.log(weights) + stats.norm.logpdf(y[0], means))[0])


@numba.njit
def pick_at_largest_uniform(key, sums, total, picks):
    position = 0
    while get_stream_uniform(key, position) < 1 - 2.0**-26:
        position += 1
    sample_row_components(sums, total, picks, len(sums), 1, key, position)


def test_a_component_of_zero_probability_is_never_drawn():
    sums, picks = np.full((3, 1), 1.5, np.float32), np.ones(1, np.int32)
    pick_at_largest_uniform(np.uint64(1), sums, sums[-1].copy(), picks)
    assert picks[0] == 0
