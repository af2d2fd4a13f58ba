"""Models in which an observed variable is an ancestor of the response or of a prior."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from stickbreak import diagnostics, models, posterior, sampling
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from support.fitting import sample_short_chains
from support.model_cases import MIXTURE_CASES

RNG = np.random.default_rng(0)
X = RNG.normal(3, 1, 40)
Y = 2 * X + RNG.choice([-1, 1], 40) + RNG.normal(0, 0.3, 40)


def build_regression(source):
    """Return a mixture whose mean uses the random variable x, which `source` fixes at `X`."""
    with pm.Model() as model:
        x_mean = 3.0 if source == "fixed prior" else pm.Normal("x_mean", 0, 5)
        observed = {"pm.observe": None, "pm.do": None, "pm.Data": pm.Data("X", X)}.get(source, X)
        x = pm.Normal("x", x_mean, 1, observed=observed, shape=model["X"].shape if source == "pm.Data" else len(X))
        mean = pm.Deterministic("line", pm.Normal("beta", 0, 3) * x)[:, None] + pm.Normal("mu", 0, 2, shape=2)
        sd = pm.InverseGamma("variance", 2, 0.2, shape=2) ** 0.5
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mean, sd, observed=Y)
    transform = {"pm.observe": pm.observe, "pm.do": pm.do}.get(source)
    return transform(model, {"x": X}) if transform else model


def compute_log_likelihood(idata, x, y):
    names = "w", "beta", "mu", "variance"
    w, beta, mu, variance = (np.atleast_3d(idata["posterior"][name].values)[:, :, None] for name in names)
    return special.logsumexp(stats.norm.logpdf(y[:, None], beta * x[:, None] + mu, variance**0.5), b=w, axis=-1)


@pytest.mark.parametrize("source", ["observed", "fixed prior", "pm.Data", "pm.observe", "pm.do"])
def test_waic_uses_the_data_of_an_observed_predictor(source):
    idata = sample_short_chains(model := build_regression(source), engine="gibbs")
    expected = compute_log_likelihood(idata, X, Y)
    np.testing.assert_allclose(idata["log_likelihood"]["y"], expected, rtol=1e-6)
    lppd, penalty = np.log(np.exp(expected).mean(axis=(0, 1))), expected.var(axis=(0, 1), ddof=1)
    assert diagnostics.waic(idata).elpd == pytest.approx((lppd - penalty).sum())
    np.testing.assert_allclose(idata["posterior"]["line"], idata["posterior"]["beta"].values[..., None] * X)
    assert np.corrcoef(posterior.replicates(model, idata)["replicated"].mean("draw"), X)[0, 1] > 0.99
    # A fit without stored labels or scores, as from pm.sample, is monitored alike.
    external = idata.drop_nodes(["allocations", "log_likelihood", "pointwise", "monitored"])
    np.testing.assert_allclose(sampling.monitor(model, external)["log_likelihood"]["y"], expected, rtol=1e-6)


def test_predictions_replace_the_data_of_an_observed_predictor():
    idata, x, y = sample_short_chains(model := build_regression("pm.Data")), np.array([0.0, 5.0]), np.array([1.0, 9.0])
    expected = np.log(np.exp(compute_log_likelihood(idata, x, y)).mean(axis=(0, 1)))
    np.testing.assert_allclose(posterior.log_score(model, idata, y, X=x), expected, rtol=1e-6)


def test_priors_use_the_data_of_an_observed_parent():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("x_mean", 0, 100), 1, observed=X)
        mu = pm.Uniform("mu", x.min(), x.max(), shape=2)
        sd = pm.InverseGamma("variance", 2, x.var(), shape=2) ** 0.5
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, sd, observed=Y)
    assert sampling.plan(model).engine == "gibbs"
    table = posterior.priors(model, draws=100)
    assert X.min() < table.loc["mu", "lower"] < table.loc["mu", "upper"] < X.max()
    assert f"{X.var():.4g}" in table.loc["variance", "prior"]


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (MIXTURE_CASES["dp_mixture"], "alpha"),
        (MIXTURE_CASES["hdp"], "alpha"),
        (MIXTURE_CASES["hdp"], "gamma"),
        (lambda: models.lda([[5, 4, 0], [0, 1, 6]], topics=2), "eta"),
    ],
)
def test_observing_a_hyperparameter_equals_fixing_it(build, name):
    observed, fixed = (transform(build(), {name: np.array(0.7)}) for transform in (pm.observe, pm.do))
    actual, expected = (sample_short_chains(model, engine="gibbs", draws=10, tune=5) for model in (observed, fixed))
    assert diagnostics.waic(actual).elpd == pytest.approx(diagnostics.waic(expected).elpd)
    if "group" in observed.coords:
        means = (posterior.mean(*fit, group=posterior.NEW) for fit in ((observed, actual), (fixed, expected)))
        np.testing.assert_allclose(*means)


def test_evaluate_never_returns_a_random_draw():
    rv = pm.Normal.dist(shape=3)
    assert evaluate_expressions([pt.ones_like(rv).sum()])[0] == 3
    with pytest.raises(UnsupportedModelError, match="value of the random variable"):
        evaluate_expressions([rv.sum()])
