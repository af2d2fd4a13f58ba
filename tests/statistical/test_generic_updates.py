"""An edited model stays on the compiled sampler, and its draws are those of the model as written."""

import arviz_stats
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from stickbreak import diagnostics, models, posterior, sampling
from support.assertions import MAX_ABS_Z_SCORE, assert_mean
from support.edited_model_cases import CENSORING_LIMITS, EDITED_CASES, EXPOSURE
from support.fitting import FAST_COMPILE_OPTIONS, fit_model, sample_short_chains
from support.importance_sampling import compute_reference, select_test_statistics
from support.model_cases import COUNTS, Y

pytestmark = pytest.mark.slow


def get_test_statistics(model, idata):
    shape = idata.posterior.sizes["chain"], idata.posterior.sizes["draw"], -1
    named = {rv.name: idata.posterior[rv.name] for rv in model.free_RVs}
    named["log_likelihood"] = idata.monitored["log_likelihood"]
    return select_test_statistics({name: draws.values.reshape(shape) for name, draws in named.items()})


def compute_mean_and_mcse(events):
    return events.mean(), float(arviz_stats.mcse(xr.DataArray(events * 1.0, dims=("chain", "draw"), name="x")))


def find_mismatches(model, idata, reference):
    draws, z_scores = get_test_statistics(model, idata), {}
    for (name, threshold), (probability, reference_error) in reference.items():
        estimate, estimate_error = compute_mean_and_mcse(draws[name] < threshold)
        z_scores[name, round(float(threshold), 2)] = round(
            (estimate - probability) / np.hypot(reference_error, estimate_error), 1
        )
    return {key: z_score for key, z_score in z_scores.items() if not abs(z_score) < MAX_ABS_Z_SCORE}


@pytest.mark.parametrize("size", [1, pytest.param(12, marks=pytest.mark.calibration)])
@pytest.mark.parametrize("name", EDITED_CASES)
def test_an_edit_has_the_exact_posterior(name, size):
    model = EDITED_CASES[name]()
    idata = fit_model(model, engine="gibbs", draws=1_500 * size, thin=8, extend=False)
    assert find_mismatches(model, idata, compute_reference(model, 400_000 * min(size, 6))) == {}


@pytest.mark.parametrize(("name", "attribute"), [("potential", "potentials"), ("second_observed", "observed_RVs")])
def test_an_omitted_density_term_is_caught(name, attribute):
    model, reduced_model = EDITED_CASES[name](), EDITED_CASES[name]()
    getattr(reduced_model, attribute).pop()
    assert find_mismatches(
        model, fit_model(reduced_model, draws=1_500, thin=8, extend=False), compute_reference(model, 100_000)
    )


@pytest.mark.parametrize("name", EDITED_CASES)
def test_pointwise_likelihood_matches_pymc(name):
    model = EDITED_CASES[name]()
    idata = sample_short_chains(model, draws=5)
    expected = pm.compute_log_likelihood(
        idata,
        model=model,
        var_names=["y"],
        extend_inferencedata=False,
        progressbar=False,
        compile_kwargs=FAST_COMPILE_OPTIONS,
    )
    np.testing.assert_allclose(idata.log_likelihood["y"], expected["y"], rtol=1e-9, atol=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["log_normal_scale", "student_t", "hdp_intercept", "smooth_mean", "second_observed"])
def test_a_long_run_of_nuts_agrees(name):
    model = EDITED_CASES[name]()
    nuts_draws = get_test_statistics(
        model, fit_model(model, engine="nuts", draws=3_000, target_accept=0.95, cores=1, nuts_sampler="pymc")
    )
    reference = {
        (name, threshold := np.median(draws)): compute_mean_and_mcse(draws < threshold)
        for name, draws in nuts_draws.items()
    }
    assert find_mismatches(model, fit_model(model, draws=10_000, extend=False), reference) == {}


def test_unedited_variables_keep_their_conjugate_updates():
    scale, means = (sampling.plan(EDITED_CASES[name]()) for name in ("half_normal_scale", "student_t_means"))
    assert [text.split(":")[0] for text in map(scale.updates.get, ("sigma", "mu"))] == ["general", "conjugate"]
    assert [text.split(":")[0] for text in map(means.updates.get, ("variance", "mu"))] == ["conjugate", "general"]
    assert scale.moves == means.moves == sampling.plan(EDITED_CASES["gamma"]()).moves == ("split-merge", "relabelling")
    assert "'apart' makes the components non-exchangeable" in sampling.plan(EDITED_CASES["potential"]()).reason


def test_eye_tracking():
    """The BUGS example of Congdon (2001), with the published means and their Monte Carlo errors."""
    counts = [46, 14, 9, 4, 2, 3, 3, 3, 1, 2, 2, 2, 2, 1, 2, 2, 1, 1, 1]
    y = np.repeat([*range(13), 14, 15, 17, 22, 24, 34], counts)
    with pm.Model() as model:
        rate = pm.Gamma("rate", pm.Exponential("A", 0.1), pm.Gamma("B", 0.1, 0.1), shape=10)
        pm.Mixture("y", models.stick_breaking("w", 1.0, 10), pm.Poisson.dist(rate), observed=y)
    idata = fit_model(model, engine="gibbs", draws=2_000, extend=False)
    row_rates = np.take_along_axis(
        idata.posterior["rate"].values, posterior.allocations(model, idata).values[..., [91]], -1
    )
    for draws, published, error in ((idata.posterior["A"], 0.689, 0.014), (idata.posterior["B"], 0.0863, 0.0015)):
        assert_mean(draws, published, rounding=MAX_ABS_Z_SCORE * error)
    assert_mean(row_rates[..., 0], 11.10, rounding=MAX_ABS_Z_SCORE * 0.03)


@pytest.mark.parametrize("name", ["student_t", "gamma", "bernoulli", "potential", "second_observed"])
def test_summaries_need_no_registration(name):
    model = EDITED_CASES[name]()
    idata, discrete = sample_short_chains(model), name == "bernoulli"
    grid = np.arange(2) if discrete else np.linspace(0.5, 3, 501)
    density, cdf_limits = posterior.density(model, idata, grid), posterior.cdf(model, idata, grid[[0, -1]]).values
    area = density.isel(grid=1) if discrete else density.integrate("grid")
    np.testing.assert_allclose(area, np.diff(cdf_limits)[..., 0], atol=1e-4)
    np.testing.assert_allclose(
        posterior.log_score(model, idata, grid[[0, -1]]), np.log(density.mean(["chain", "draw"])[[0, -1]])
    )
    assert np.isfinite(diagnostics.waic(idata).elpd)
    assert "log_likelihood" in diagnostics.convergence(idata).table.index
    with pytest.warns(diagnostics.ConvergenceWarning):
        assert len(posterior.partition(model, idata)) == len(Y)


def test_predictions_follow_new_exposures():
    model = EDITED_CASES["exposures"]()
    idata = sample_short_chains(model)
    w, rate = idata.posterior["w"].values, idata.posterior["rate"].values
    np.testing.assert_allclose(posterior.mean(model, idata, X=[2.0, 7.0]), np.vecdot(w, rate)[..., None] * [2, 7])
    probabilities = np.vecdot(w, stats.poisson.pmf(3, 7 * rate))
    np.testing.assert_allclose(posterior.density(model, idata, [3], X=[2.0, 7.0])[:, :, 1, 0], probabilities)
    scores = posterior.log_score(model, idata, COUNTS, X=EXPOSURE)
    np.testing.assert_allclose(scores, np.log(np.exp(idata.log_likelihood["y"]).mean(["chain", "draw"])))


def test_a_censored_row_has_a_probability_on_the_log_scale_too():
    data = models.prepare(Y, transform="log")
    with pm.Model(coords=data.coords | {"component": range(3)}) as model:
        registered = models.register(data)
        mixture = pm.Mixture.dist(models.stick_breaking("w", 1.0, 3), models.normal_components(registered))
        models.observe("y", pm.Censored.dist(mixture, None, pm.math.log(CENSORING_LIMITS)), registered.response, "log")
    idata = sample_short_chains(model, engine="gibbs")
    rows = np.exp(idata.log_likelihood["y"])
    np.testing.assert_allclose(rows[..., 2], posterior.exceedance(model, idata, Y[2]), atol=1e-12)
    np.testing.assert_allclose(rows[..., 0], posterior.density(model, idata, Y[:1])[..., 0])
    first_draw = idata.isel(chain=[0], draw=[0], missing_dims="ignore").drop_nodes("log_likelihood")
    pymc_terms = pm.compute_log_likelihood(
        first_draw, model=model, progressbar=False, compile_kwargs=FAST_COMPILE_OPTIONS
    )
    np.testing.assert_allclose(np.exp(pymc_terms.log_likelihood["y"]), rows[:1, :1], atol=1e-9)


def test_a_success_probability_of_zero_or_one_gives_a_finite_likelihood():
    dose = np.array([0, 1, 2, 90.0])
    with pm.Model() as model:
        probability = 1 - pm.math.exp(-pm.LogNormal("rate", 0.5, 0.2, shape=3) * dose[:, None])
        pm.Mixture("y", models.stick_breaking("w", 1.0, 3), pm.Binomial.dist(10, probability), observed=[0, 8, 9, 10])
    terms = sample_short_chains(model, engine="gibbs").log_likelihood["y"].values
    np.testing.assert_allclose(terms[..., [0, 3]], 0, atol=1e-9)


def test_a_prior_truncated_far_in_its_tail_is_not_drawn_as_a_constant():
    with pm.Model() as model:
        rate = pm.Truncated("rate", pm.Exponential.dist(1), lower=40, shape=3, initval=np.full(3, 41.0))
        pm.Mixture("y", models.stick_breaking("w", 1.0, 3), pm.Poisson.dist(rate), observed=[38, 44, 41])
    plan = sampling.plan(model)
    assert plan.engine == "nuts" or "no compiled draw" in plan.spec.atoms.dependence_reason
