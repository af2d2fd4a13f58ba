"""The weights and densities of density regressions: limiting cases, extreme scores and link functions."""

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from stickbreak import datasets, models, posterior, sampling
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.likelihood.parser import parse_likelihood
from stickbreak.kernels.math.links import LINK_COPULA, LINK_EXPONENTIAL, LINK_LOGISTIC, LINK_PROBIT, apply_link
from stickbreak.models.blocks.gates import KernelSticks
from stickbreak.models.blocks.stick_breaking import BreakSticks
from support.assertions import MAX_ABS_Z_SCORE, assert_mean
from support.fitting import FAST_COMPILE_OPTIONS, fit_model, sample_short_chains
from support.model_cases import GATED_CASES, X, Y

pytestmark = pytest.mark.filterwarnings("ignore::stickbreak.posterior.ExtrapolationWarning")
BUILDER_CASES = [name for name in GATED_CASES if "by_hand" not in name]


@pytest.mark.parametrize(("dtype", "max_score", "tolerance"), [(np.float32, 12, 3e-5), (np.float64, 36, 1e-11)])
def test_links_are_exact_to_their_precision(dtype, max_score, tolerance):
    run = numba.njit(lambda *arguments: apply_link(*arguments))
    scores = np.linspace(-max_score, max_score, 4_001).astype(dtype)
    x, negative_scores = scores.astype(float), -np.logspace(-8, np.log10(max_score), 4_001).astype(dtype)
    log_complement = special.log_ndtr(-x) / 3
    exact = {
        LINK_PROBIT: (special.ndtr(x), special.ndtr(-x), stats.norm.pdf(x)),
        LINK_COPULA: (
            -np.expm1(log_complement),
            np.exp(log_complement),
            np.exp(-2 * log_complement + stats.norm.logpdf(x)) / 3,
        ),
        LINK_LOGISTIC: (special.expit(x), special.expit(-x), stats.logistic.pdf(x)),
        LINK_EXPONENTIAL: (np.exp(negative_scores), -np.expm1(negative_scores), np.exp(negative_scores)),
    }
    for link, expected in exact.items():
        slope, fraction, complement = (
            (negative_scores if link == LINK_EXPONENTIAL else scores).copy(),
            scores * 0,
            scores * 0,
        )
        run(link, 1 / 3, slope, fraction, complement, len(scores))
        np.testing.assert_allclose([fraction, complement, slope], expected, rtol=tolerance, err_msg=str(link))


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILDER_CASES)
def test_weights_sum_to_one_and_densities_integrate_to_one(name):
    model = GATED_CASES[name]()
    idata, likelihood = sample_short_chains(model, draws=5), parse_likelihood(model)
    new = np.array([[-1e6, 0], [-3, 1], [2.5, 0.5], [9, 1], [1e6, -40]])[:, : model["X"].get_value().shape[1]]
    for draw in range(5):
        point = {rv: idata.posterior[rv.name].values[0, draw] for rv in model.free_RVs}
        with np.errstate(divide="ignore"):
            (weights,) = evaluate_expressions([likelihood.weights], point | {model["X"]: new})
        np.testing.assert_allclose(weights.sum(axis=-1), 1, rtol=1e-9)
    grid = np.exp(np.linspace(-60, 60, 30_001)) if likelihood.is_log_scale else np.sinh(np.linspace(-9, 9, 30_001))
    density = posterior.density(model, idata, grid, X=new[1:4])
    np.testing.assert_allclose(density.integrate("grid"), 1, atol=1e-4)


GATES = {
    "probit": models.probit_sticks,
    "copula": lambda scores: models.copula_sticks(scores, pm.Gamma("alpha", 1, 1)),
    "softmax": lambda scores: models.softmax_gate(pt.concatenate([scores, 0 * scores[:, :1]], axis=1)),
    "tree": lambda scores: models.tree_gate(scores, 4),
    "kernel": lambda scores: KernelSticks()(
        pt.as_tensor(X), pm.Beta("height", 1, 1, shape=3), pt.outer(scores[0], pt.ones(2)), pt.full(3, 0.1), pt.ones(2)
    ),
}


@pytest.mark.filterwarnings("ignore:Loop fusion")
@pytest.mark.parametrize("gate", GATES)
def test_the_log_density_and_its_gradient_are_finite_at_scores_of_forty(gate):
    """For kernels the scores are the centres, which then lie 400 widths from all rows."""
    with pm.Model(coords={"row": range(len(Y))}) as model:
        w = GATES[gate](pm.Normal("a", shape=3) + np.zeros((len(Y), 1)))
        models.observe("y", pm.NormalMixture.dist(w, pm.Normal("mu", shape=4), 1.0), pm.Data("response", Y, dims="row"))
    with pytensor.config.change_flags(linker="py"):
        logp_and_gradient = model.compile_fn(
            [model.logp(), model.dlogp()], mode=pytensor.compile.Mode("py", "fast_run")
        )
    for signs in ([1, 1, 1], [-1, -1, -1], [-1, 1, -1], [1, -1, 1]):
        start = {
            value.name: np.full(rv.type.shape, 0.3) for rv, value in model.rvs_to_values.items() if rv in model.free_RVs
        }
        value, gradient = logp_and_gradient(start | {"a": 40.0 * np.array(signs)})
        assert np.isfinite([value, *gradient]).all(), signs


def test_flat_kernels_are_the_dirichlet_process():
    heights = pt.as_tensor(np.random.default_rng(0).beta(1, 2, 9))
    flat = KernelSticks()(pt.as_tensor(X), heights, pt.ones((9, 2)), pt.full(9, 1e9), pt.ones(2))
    weights, dp_weights = evaluate_expressions([flat, BreakSticks()(heights)])
    np.testing.assert_allclose(weights, np.tile(dp_weights, (len(X), 1)), rtol=1e-12)


def test_probit_sticks_without_predictors_are_the_dirichlet_process():
    """The two models state the prior differently, and their samplers share no update of the weights."""

    def build_model(probit):
        with pm.Model() as model:
            if probit:
                w = models.probit_sticks(
                    pm.Normal("a", models.probit_location("m", 1.0), 1, shape=11) + np.zeros((1, 1))
                )
            else:
                w = models.stick_breaking("w", 1.0, 12)
            tau = pm.Gamma("tau", 2, 0.5, shape=12)
            pm.NormalMixture("y", w, pm.Normal("mu", 2, 2, shape=12), tau=tau, observed=Y)
        return model

    gated, dp = (fit_model(build_model(probit), engine="gibbs", extend=False, draws=4_000) for probit in (True, False))
    for name in ("n_clusters", "log_likelihood", "co_clustering"):
        assert_mean(gated.monitored[name] - dp.monitored[name], 0)


@pytest.mark.parametrize("alpha", [0.3, 4.0])
def test_the_copula_is_a_dirichlet_process_at_each_row(alpha):
    model = models.ddp(Y, X, weights="copula", alpha=alpha, truncation=3)
    weights = pm.draw(parse_likelihood(model).weights, 1_500, random_seed=1, **FAST_COMPILE_OPTIONS)
    for row in (0, 3):
        assert stats.kstest(weights[:, row, 0], stats.beta(1, alpha).cdf).pvalue > 2 * stats.norm.sf(MAX_ABS_Z_SCORE)
    assert 0.1 < np.corrcoef(weights[:, 0, 0], weights[:, 3, 0])[0, 1] < 0.99


def test_a_long_stick_keeps_the_expert_that_only_an_outlier_needs():
    with pm.Model() as model:
        w = models.probit_sticks(pm.Normal("a", 6, 0.01, shape=5) + np.zeros((1, 1)))
        pm.NormalMixture(
            "y", w, pm.Normal("mu", 0, 0.1, shape=6) + np.array([0, 0, 0, 0, 0, 50]), 1.0, observed=[0.0, 50]
        )
    idata = sample_short_chains(model, engine="gibbs")
    expected = pm.compute_log_likelihood(
        idata, model=model, extend_inferencedata=False, progressbar=False, compile_kwargs=FAST_COMPILE_OPTIONS
    )
    np.testing.assert_allclose(idata.log_likelihood["y"], expected["y"], rtol=1e-9)
    assert idata.log_likelihood["y"][..., 1].min() > -120


def test_gp_regression_is_the_exact_posterior_at_fixed_scales():
    data = datasets.simulate_density_regression(40, shape="smooth", random_seed=1).data
    prepared = models.prepare(data["y"], data["x0"])
    with pm.Model(coords=prepared.coords) as model:
        registered, basis = models.register(prepared), models.cosine_basis(models.register_predictors(prepared))
        f = models.random_functions("f", basis, 1.0, doubt=1e-4)
        models.observe("y", pm.Normal.dist(f, 0.3), registered.response)
    features = evaluate_expressions([basis.features])[0] * np.exp(-0.4 * (basis.orders[:, 0] - 1).clip(0))
    kernel = features @ features.T
    exact = kernel @ np.linalg.solve(kernel + 0.09 * np.eye(40), data["y"])
    draws = posterior.mean(model, fit_model(model, engine="gibbs"), X=data["x0"][:5])
    for row in range(5):
        assert_mean(draws[..., row], exact[row], rounding=1e-4)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda x: pm.StudentT("slope", 3, shape=2) * x, "'slope' is not a normal"),
        (lambda x: pt.tanh(pm.Normal("slope", shape=2) * x), "cannot vary by row"),
        (lambda x: pm.Normal("slope", shape=2) * x + 1.0, "fixed offset"),
        (lambda x: pm.Normal("slope", shape=2) ** 2 * x, "'slope' are not one variable"),
        (lambda x: pm.Normal("slope", [0, 1], shape=2) * x, "centred at the same value"),
    ],
)
def test_an_unsupported_gate_goes_to_nuts_with_its_reason(edit, reason):
    with pm.Model() as model:
        w = models.probit_sticks(edit(pm.Data("X", X[:, 0])[:, None]))
        pm.NormalMixture("y", w, pm.Normal("mu", shape=3), 1.0, observed=Y)
    plan = sampling.plan(model)
    assert (plan.engine, reason in plan.reason) == ("nuts", True), plan.reason


def test_kernels_with_one_centre_for_two_terms_go_to_nuts():
    data = models.prepare(Y, X)
    with pm.Model(coords=data.coords) as model:
        x, heights = models.register_predictors(data), pm.Beta("height", 1, 1, shape=3)
        sizes = pm.LogNormal("width", shape=3), pm.LogNormal("relevance", shape=2)
        w = models.kernel_sticks(x, heights, pm.Normal("centre", shape=(3, 1)), *sizes)
        pm.NormalMixture("y", w, pm.Normal("mu", shape=4), 1.0, observed=Y)
    plan = sampling.plan(model)
    assert (plan.engine, "each gate and term" in plan.reason) == ("nuts", True), plan.reason
