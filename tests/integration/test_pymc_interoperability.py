"""The builders are plain PyMC models, and our fits and densities are interchangeable with PyMC's."""

import numpy as np
import pymc as pm
import pytest
from pymc.logprob.transforms import Transform
from scipy import stats

from stickbreak import diagnostics, models, posterior, sampling
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from support.assertions import assert_mean
from support.fitting import FAST_COMPILE_OPTIONS, fit_model, sample_short_chains
from support.model_cases import BUILDER_CASES, GATED_CASES, MIXTURE_CASES, Y

SHORT_NUTS = {
    "draws": 4,
    "tune": 4,
    "chains": 2,
    "cores": 1,
    "progressbar": False,
    "random_seed": 1,
    "nuts_sampler": "pymc",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MIXTURE_CASES | GATED_CASES)
def test_pointwise_likelihood_matches_pymc(name):
    model = (MIXTURE_CASES | GATED_CASES)[name]()
    idata = sample_short_chains(model)
    expected = pm.compute_log_likelihood(
        idata, model=model, extend_inferencedata=False, progressbar=False, compile_kwargs=FAST_COMPILE_OPTIONS
    )
    (actual,) = idata.log_likelihood.data_vars.values()
    assert actual.dims == expected[actual.name].dims or actual.dims[-1] == "group"  # PyMC has no labels for the groups.
    np.testing.assert_allclose(actual, expected[actual.name], rtol=1e-9, atol=1e-9)


def test_pointwise_likelihood_matches_pymc_on_real_data(wages):
    model = models.dp_regression(
        wages["wage"], wages[["education", "union"]], residuals="location_scale", transform="log"
    )
    idata = sample_short_chains(model)
    actual = idata.log_likelihood["y"].copy()
    del idata["log_likelihood"]
    pm.compute_log_likelihood(idata, model=model, progressbar=False, compile_kwargs=FAST_COMPILE_OPTIONS)
    np.testing.assert_allclose(actual, idata.log_likelihood["y"], rtol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*BUILDER_CASES, *(name for name in GATED_CASES if "by_hand" not in name)])
def test_builders_work_with_plain_pymc(name):
    with (BUILDER_CASES | GATED_CASES)[name]() as model:
        prior = pm.sample_prior_predictive(20, random_seed=1, compile_kwargs=FAST_COMPILE_OPTIONS)
        options = {
            "compute_convergence_checks": False,
            "compile_kwargs": FAST_COMPILE_OPTIONS,
            "nuts": {"max_treedepth": 2},
        }
        idata = pm.sample(**SHORT_NUTS, **options)
        pm.compute_log_likelihood(idata, progressbar=False, compile_kwargs=FAST_COMPILE_OPTIONS)
        predicted = pm.sample_posterior_predictive(
            sample_short_chains(model), progressbar=False, compile_kwargs=FAST_COMPILE_OPTIONS
        )
    shape = idata.observed_data["y"].shape
    assert prior.prior_predictive["y"].shape[2:] == predicted.posterior_predictive["y"].shape[2:] == shape
    assert not np.isnan(prior.prior_predictive["y"]).any()
    expected = diagnostics.waic(idata).elpd
    assert diagnostics.waic(sampling.monitor(model, idata)).elpd == pytest.approx(expected, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("resolution", [1e-4, 5.0])
@pytest.mark.parametrize("name", ["dp_mixture", "dp_multivariate", "residual_scale", "linear_student_t"])
def test_gradients_are_finite_however_fine_or_coarse_the_rounding(name, resolution):
    model, rng = BUILDER_CASES[name](resolution=resolution), np.random.default_rng(0)
    gradient, start = model.compile_dlogp(**FAST_COMPILE_OPTIONS), model.initial_point()
    for _ in range(5):
        point = {key: value + rng.uniform(-3, 3, value.shape) for key, value in start.items()}
        assert np.isfinite(gradient(point)).all()


def test_posterior_predictive_draws_follow_our_cdf(wages):
    model = models.dp_regression(wages["wage"][:40], wages[["education"]][:40], residuals="location", transform="log")
    idata = fit_model(model, draws=500, extend=False)
    drawn = pm.sample_posterior_predictive(
        idata, model, random_seed=1, progressbar=False, compile_kwargs=FAST_COMPILE_OPTIONS
    )
    expected = posterior.cdf(model, idata, 8.0, X=wages[["education"]][:40])
    assert_mean(((drawn.posterior_predictive["y"] <= 8.0) - expected).mean("row"), 0.0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit has not converged. the truncation level is too low")
def test_nuts_and_gibbs_agree():
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 4, 6, shape=2)
        w = models.stick_breaking("w", pm.Gamma("alpha", 6, 4), 2)
        pm.NormalMixture("y", w, pm.Normal("mu", 2, 1, shape=2), variance**0.5, observed=Y)
    fits = [
        fit_model(model, engine="nuts", cores=1, nuts_sampler="pymc", target_accept=0.9),
        fit_model(model, draws=20_000, extend=False),
    ]
    assert [idata.posterior.attrs["engine"] for idata in fits] == ["nuts", "gibbs"]
    for name in ("log_likelihood", "n_clusters", "alpha"):  # The long run's error is a small part of the short one's.
        reference = fits[1]["monitored"][name]
        assert_mean(
            fits[0]["monitored"][name],
            float(reference.mean()),
            rounding=4 * float(reference.std()) / np.sqrt(reference.size),
        )


@pytest.mark.filterwarnings("ignore:The fit has not converged")
def test_an_unsupported_prior_uses_nuts_and_keeps_all_summaries():
    with pm.Model() as model:
        w = models.stick_breaking("w", 1.0, 3)
        pm.NormalMixture("y", w, pm.Normal("mu", 2, 2, shape=3), sigma := pm.HalfNormal("sigma", shape=3), observed=Y)
        pm.Potential("angle", pm.math.arctan(sigma).sum())
    with pytest.warns(UserWarning, match="Sampling with NUTS, because 'angle' has no compiled form"):
        idata = sampling.sample(model, **SHORT_NUTS, compile_kwargs=FAST_COMPILE_OPTIONS, max_treedepth=2)
    counts = [[len(set(labels)) for labels in chain] for chain in posterior.allocations(model, idata).values]
    assert counts == idata.posterior["n_clusters"].values.tolist()
    assert posterior.density(model, idata, [1.0, 2.0]).shape == (2, 4, 2)
    assert not any(name.startswith("mu") for name in diagnostics.convergence(idata).table.index)


def test_an_unsupported_likelihood_uses_nuts_and_has_diagnostics_and_waic():
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("centre", initval=1.0), 1.0, observed=Y)
    with pytest.warns(UserWarning, match="Sampling with NUTS"):
        idata = fit_model(model, cores=1, nuts_sampler="pymc")
    assert diagnostics.convergence(idata).table.loc["centre", "status"] == "ok"
    assert diagnostics.waic(idata).n_data_points == len(Y)
    with pytest.raises(ValueError, match="model cannot be summarised"):
        posterior.density(model, idata, [1.0])


def test_inverse_wishart_matches_scipy():
    scale, reference = np.array([1.0, 2.0, 5.0]), stats.invwishart(6.5, np.diag([1.0, 2.0, 5.0]), seed=0)
    dist, values = models.InverseWishart.dist(6.5, scale), reference.rvs(5)
    np.testing.assert_allclose(evaluate_expressions([pm.logp(dist, values)])[0], reference.logpdf(values.T))
    drawn = pm.draw(models.InverseWishart.dist(6.5, scale, size=4_000), random_seed=0, **FAST_COMPILE_OPTIONS)
    for j, m in ((0, 0), (2, 2), (1, 2)):
        assert stats.ks_2samp(drawn[:, j, m], reference.rvs(4_000)[:, j, m]).pvalue > 1e-5


def test_a_floor_conditions_the_inverse_wishart():
    scale, floor = np.array([1.0, 2.0]), np.array([0.5, 0.6])
    untruncated = stats.invwishart(5, np.diag(scale), seed=0)
    values = untruncated.rvs(40_000)
    allowed = (np.linalg.diagonal(np.linalg.cholesky(values)) >= floor).all(axis=1)
    (log_density,) = evaluate_expressions([pm.logp(models.InverseWishart.dist(5, scale, floor=floor), values[:200])])
    assert np.array_equal(np.isfinite(log_density), allowed[:200])
    normalizers = np.exp(untruncated.logpdf(values[:200].T)[allowed[:200]] - log_density[allowed[:200]])
    np.testing.assert_allclose(normalizers, normalizers[0])
    assert_mean(allowed.reshape(4, -1), normalizers[0])


def test_the_covariance_transform_has_the_right_jacobian():
    with pm.Model() as model:
        rv = models.InverseWishart("covariance", 5, [1.0, 2.0, 3.0], floor=[0.1, 0.0, 0.4])
    transform: Transform = model.rvs_to_transforms[rv]

    def apply_transform(method, value):
        return evaluate_expressions([getattr(transform, method)(pm.math.constant(value), *rv.owner.inputs)])[0]

    unconstrained, lower = np.random.default_rng(0).normal(size=6), np.tril_indices(3)
    steps = [
        (apply_transform("backward", unconstrained + step) - apply_transform("backward", unconstrained - step))[lower]
        / 2e-6
        for step in 1e-6 * np.eye(6)
    ]
    assert apply_transform("log_jac_det", unconstrained) == pytest.approx(np.linalg.slogdet(steps).logabsdet, abs=1e-6)
    np.testing.assert_allclose(apply_transform("forward", apply_transform("backward", unconstrained)), unconstrained)
