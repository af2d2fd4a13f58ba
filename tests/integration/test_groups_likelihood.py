"""The likelihoods and predictions of subjects and groups, against PyMC and against direct calculation."""

import arviz_stats
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from stickbreak import datasets, diagnostics, models, posterior, sampling
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from support.assertions import MAX_ABS_Z_SCORE
from support.fitting import FAST_COMPILE_OPTIONS, sample_short_chains
from support.model_cases import GROUP, GROUPED_CASES, GROUPED_Y, TIME

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", GROUPED_CASES)
def test_pymc_can_draw_from_the_model_and_take_its_gradient(name):
    model = GROUPED_CASES[name]()
    assert not np.isnan(pm.draw(model["y"], 20, random_seed=1, **FAST_COMPILE_OPTIONS)).any()
    point = {variable: model.initial_point()[variable.name] for variable in model.value_vars}
    assert np.isfinite(np.hstack(evaluate_expressions([model.logp(), model.dlogp()], point))).all()


@pytest.mark.parametrize("name", ["hdp", "ar_fresh", "nested_fresh", "anova_normal", "fda_cohorts"])
def test_pymcs_prior_and_posterior_predictive_sampling_work(name):
    model, options = GROUPED_CASES[name](), {"random_seed": 1, "compile_kwargs": FAST_COMPILE_OPTIONS}
    prior = pm.sample_prior_predictive(5, model=model, **options)
    predictive = pm.sample_posterior_predictive(
        sample_short_chains(model, draws=3), model=model, progressbar=False, **options
    )
    assert prior.prior_predictive["y"].shape == (1, 5, len(GROUPED_Y))
    assert predictive.posterior_predictive["y"].dims == ("chain", "draw", "row")


@pytest.mark.parametrize("name", ["nested_shared", "anova_dp", "anova_normal", "fda_cohorts"])
def test_pymcs_predictions_follow_a_new_subjects_distribution(name):
    """PyMC draws each group's class and effects afresh."""
    model = GROUPED_CASES[name]()
    idata = sample_short_chains(model, draws=1, chains=1)
    point = {rv: idata.posterior[rv.name].values[0, 0] for rv in model.free_RVs}
    values = pm.draw(pm.do(model, point)["y"], 1_000, random_seed=1, **FAST_COMPILE_OPTIONS)
    query = {"X": [0.0] if "X" in model else None} | ({"time": 0.0, "cohort": 0} if "fda" in name else {})
    uniforms = posterior.cdf(model, idata, values[:, 0], group=posterior.NEW, **query).values.ravel()
    assert stats.kstest(uniforms, "uniform").pvalue > 2 * stats.norm.sf(MAX_ABS_Z_SCORE)


def compute_curve_log_density(model, draw, y, rows):
    """Return the joint log density of `rows` of one subject under `dp_fda`, using dense matrices."""
    basis, orthogonalization = model["basis"].get_value()[rows], model["shapes"].get_value()
    means = (
        draw["level"]
        + basis @ orthogonalization[:, 1:] @ draw["curve"]
        + model["scale"].get_value() * draw["theta"] @ basis.T
    )
    covariance = (basis @ orthogonalization * draw["deviation_variance"]) @ (basis @ orthogonalization).T + draw[
        "variance"
    ] * np.eye(len(rows))
    class_terms = [stats.multivariate_normal(mean, covariance).logpdf(np.log(y[rows])) for mean in means]
    return special.logsumexp(class_terms, b=draw["w"]) - np.log(y[rows]).sum()


def compute_nested_log_density(model, draw, y, rows):
    stick_fractions = np.pad(draw["v_sticks"], ((0, 0), (0, 1)), constant_values=1)
    v = stick_fractions * np.cumprod(np.pad(1 - stick_fractions[:, :-1], ((0, 0), (1, 0)), constant_values=1), axis=1)
    distributions = stats.lognorm(
        np.sqrt(draw["variance"]).reshape(v.shape), scale=np.exp(draw["mu"].clip(-600, 600)).reshape(v.shape)
    )
    return special.logsumexp(
        special.logsumexp(distributions.logpdf(y[rows, None, None]), b=v, axis=-1).sum(axis=0), b=draw["w"]
    )


@pytest.fixture(scope="module", params=["curves", "nested"])
def reference_fit(request):
    """Return a model, its one-draw fit, the groups, and functions from rows to their log density and their data."""
    data = datasets.simulate_curves(12, rows=20 if request.param == "nested" else 4, random_seed=1).data.sample(
        frac=1, random_state=1
    )
    y, time, group = np.exp(data["y"].to_numpy()), data["time"].to_numpy(), data["group"].to_numpy()
    if request.param == "curves":
        model, joint_log_density = models.dp_fda(y, time, group, transform="log"), compute_curve_log_density
    else:
        model, joint_log_density, time = models.nested_dp(y, group, transform="log"), compute_nested_log_density, None
    idata = sample_short_chains(model, draws=1, chains=1)
    draw = {name: values.values[0, 0] for name, values in idata.posterior.data_vars.items()}

    def select_rows(rows):
        return {"y": y[rows]} | ({} if time is None else {"time": time[rows]})

    return model, idata, group, lambda rows: joint_log_density(model, draw, y, rows) if len(rows) else 0.0, select_rows


def test_a_rows_term_is_its_density_given_the_others_of_its_group(reference_fit):
    _, idata, group, joint_log_density, _ = reference_fit
    for row in range(15):
        group_rows = np.flatnonzero(group == group[row])
        assert idata.log_likelihood["y"].sel(group=group[row]).item() == pytest.approx(
            joint_log_density(group_rows), abs=1e-8
        )
        assert idata.row_log_likelihood["y"][0, 0, row] == pytest.approx(
            joint_log_density(group_rows) - joint_log_density(group_rows[group_rows != row]), abs=1e-8
        )


def test_a_new_subject_is_predicted_from_none_some_or_all_of_its_rows(reference_fit):
    model, idata, group, joint_log_density, select_rows = reference_fit
    group_rows = np.flatnonzero(group == np.bincount(group).argmax())
    alone = posterior.log_score(model, idata, **select_rows(group_rows[:1]), group=posterior.NEW)
    assert alone.item() == pytest.approx(joint_log_density(group_rows[:1]), abs=1e-8)
    later = posterior.log_score(
        model, idata, **select_rows(group_rows[2:4]), group="z", given=select_rows(group_rows[:2])
    )
    np.testing.assert_allclose(
        later,
        [joint_log_density(group_rows[[0, 1, row]]) - joint_log_density(group_rows[:2]) for row in (2, 3)],
        atol=1e-8,
    )
    group_scores = posterior.log_score(
        model, idata, **select_rows(np.arange(len(group))), group=group + 100, unit="group"
    )
    assert group_scores.sel(group=103).item() == pytest.approx(joint_log_density(np.flatnonzero(group == 3)), abs=1e-8)


def test_several_new_subjects_each_use_their_own_rows(reference_fit):
    model, idata, _, joint_log_density, select_rows = reference_fit
    given = select_rows([0, 1, 2]) | {"group": ["b", "a", "b"]}
    scores = posterior.log_score(model, idata, **select_rows([3, 4]), group=["a", "b"], given=given)
    np.testing.assert_allclose(
        scores,
        [joint_log_density([1, 3]) - joint_log_density([1]), joint_log_density([0, 2, 4]) - joint_log_density([0, 2])],
        atol=1e-8,
    )


def test_a_fitted_subjects_draws_average_to_its_prediction():
    """Its class and effects are drawn, where those of a new subject with the same rows are integrated out."""
    model = models.dp_fda(GROUPED_Y, TIME, GROUP, knots=0)
    idata = sample_short_chains(model, draws=2_000)
    given = {"y": GROUPED_Y[GROUP == 0], "time": TIME[GROUP == 0]}
    sampled, marginalized = (
        posterior.cdf(model, idata, [1.0, 3.0], time=2.5, **query) for query in ({"group": 0}, {"given": given})
    )
    differences = (sampled.values - marginalized.values).reshape(-1, 2)
    assert np.all(np.abs(differences.mean(axis=0)) < MAX_ABS_Z_SCORE * stats.sem(differences))
    assert np.all(sampled.std(["chain", "draw"]).values > marginalized.std(["chain", "draw"]).values)


def compute_mixture_density(draw, weights, points):
    return stats.norm(draw["mu"], np.sqrt(draw["variance"])).pdf(np.array(points)[:, None]) @ weights


@pytest.mark.parametrize("builder", [models.hdp_mixture, models.convex_mixture, models.ar_mixture])
def test_a_new_group_and_a_new_period_follow_the_global_weights(builder):
    model, name = builder(GROUPED_Y, 10 * GROUP), "time" if builder is models.ar_mixture else "group"
    idata = sample_short_chains(model, draws=1, chains=1)
    draw = {key: values.values[0, 0] for key, values in idata.posterior.data_vars.items()}
    last, new = posterior.density(model, idata, [0, 2], **{name: [30, posterior.NEW]})[0, 0]
    global_term = compute_mixture_density(draw, draw["common"], [0, 2])
    last_weight = 1 - draw["pi"] if name == "time" else 0
    np.testing.assert_allclose(new, last_weight * last + (1 - last_weight) * global_term, rtol=1e-9)


@pytest.mark.parametrize(("builder", "name"), [(models.convex_mixture, "group"), (models.ar_mixture, "time")])
def test_group_specific_atoms_of_a_new_group_follow_the_base_measure(builder, name):
    model = builder(GROUPED_Y, GROUP, atoms="fresh", pi=0.4)
    idata = sample_short_chains(model, draws=500)
    draws, point = idata.posterior, 3.0
    last, new = posterior.cdf(model, idata, point, **{name: [3, posterior.NEW]}).transpose("group", ...).values
    size, deviations = draws["common"].shape[-1], point - model["location"].get_value()
    base = sum(
        probability * stats.t.cdf(deviations / np.sqrt(draws["b"].values / 2 * (1 + 1 / kappa)), 4)
        for probability, kappa in ((0.9, 0.1), (0.09, 1e-3), (0.01, 1e-5))
    )
    global_term = (
        draws["common"].values * stats.norm.cdf(point, draws["mu"][..., :size], np.sqrt(draws["variance"][..., :size]))
    ).sum(axis=-1)
    errors = (new - (0.6 * last + 0.4 * base if name == "time" else 0.4 * global_term + 0.6 * base)).ravel()
    assert abs(errors.mean()) < MAX_ABS_Z_SCORE * stats.sem(errors)


def test_nuts_fits_get_the_same_monitoring_and_waic():
    data = datasets.simulate_subjects(30, weights=[1], means=[0], spread=1.0, random_seed=1).data
    model = models.hierarchical_anova(data["y"], data["group"])
    gibbs_fit = sampling.sample(model, random_seed=1, progressbar=False)
    nuts_fit = sampling.sample(model, engine="nuts", chains=2, cores=1, random_seed=1, progressbar=False)
    for name in ("tau", "sigma", "intercept"):
        errors = [float(arviz_stats.mcse(idata.posterior[name])) for idata in (gibbs_fit, nuts_fit)]
        assert abs(gibbs_fit.posterior[name].mean() - nuts_fit.posterior[name].mean()) < MAX_ABS_Z_SCORE * np.hypot(
            *errors
        )
    for unit in ("row", "group"):
        assert diagnostics.waic(nuts_fit, unit=unit).elpd == pytest.approx(
            diagnostics.waic(gibbs_fit, unit=unit).elpd, abs=0.6
        )


@pytest.mark.parametrize("builder", [models.ar_mixture, models.convex_mixture])
def test_a_far_outlier_keeps_group_specific_atoms_on_the_compiled_sampler(builder):
    """Its density under every atom that it may use is then smaller than the floor of the others' weights."""
    y = np.append(-1e4, np.random.default_rng(0).normal(size=23))
    assert sampling.plan(builder(y, np.arange(24) // 4, atoms="fresh", truncation=3)).engine == "gibbs"
