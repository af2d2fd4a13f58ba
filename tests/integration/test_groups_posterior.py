"""Summaries of fits of subjects and groups: tables, plots, new groups and edge-case data."""

import warnings

import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from matplotlib import pyplot
from sklearn.metrics import adjusted_rand_score

from stickbreak import datasets, diagnostics, models, posterior, sampling
from stickbreak.posterior import NEW
from support.fitting import FAST_COMPILE_OPTIONS, fit_model, sample_short_chains
from support.model_cases import GROUP, GROUPED_CASES, GROUPED_Y

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::stickbreak.diagnostics.ConvergenceWarning")]

SUBJECT = np.array(["207a", 12, "$x^$"] + [12] * 2 + ["$x^$"] * 14, dtype=object)
TIMES, VALUES = np.arange(19.0) % 7, np.round(np.exp(np.sin(np.arange(19.0) * 2.1)) + (SUBJECT == 12), 3)
BUILDERS = {
    "dp_anova": lambda y, group, **options: models.dp_anova(y, group, residuals="dp", **options),
    "hierarchical_anova": models.hierarchical_anova,
    "dp_fda": lambda y, group, **options: models.dp_fda(y, TIMES, group, **options),
    "hdp_fda": lambda y, group, **options: models.hdp_fda(y, TIMES, group, SUBJECT == 12, **options),
    "gp_fda": lambda y, group, **options: models.gp_fda(y, TIMES, group, **options),
    "hdp_mixture": models.hdp_mixture,
    "nested_dp": models.nested_dp,
    "convex_mixture": models.convex_mixture,
    "convex_fresh": lambda y, group, **options: models.convex_mixture(y, group, atoms="fresh", **options),
    "independent_dps": models.independent_dps,
}


def get_required_arguments(model):
    return ({"time": 3.0} if "knots" in model else {}) | ({"cohort": True} if "cohort_index" in model else {})


@pytest.mark.parametrize("name", BUILDERS)
def test_ragged_groups_with_text_labels_and_a_new_group(name, tmp_path):
    model = BUILDERS[name](VALUES, SUBJECT, transform="log")
    sample_short_chains(model).to_netcdf(tmp_path / "fit.nc")
    idata, grid = xr.load_datatree(tmp_path / "fit.nc"), np.exp(np.linspace(-12, 12, 3_000))
    seen = posterior.density(model, idata, grid, group=["207a", 12], **get_required_arguments(model))
    assert seen["group"].values.tolist() == ["207a", "12"]
    assert not seen["new"].any()
    inside = (
        posterior.cdf(model, idata, grid[[0, -1]], group=["207a", 12], **get_required_arguments(model))
        .diff("grid")
        .squeeze("grid")
    )
    np.testing.assert_allclose(seen.integrate("grid"), inside, atol=2e-3)
    assert inside.mean() > 0.98
    assert np.isfinite(posterior.mean(model, idata, group="207a", **get_required_arguments(model))).all()
    if name == "independent_dps":
        with pytest.raises(ValueError, match="group 13 was not seen in fitting, and this model cannot predict for a"):
            posterior.density(model, idata, grid, group=13)
        return
    with pytest.warns(posterior.NewGroupWarning, match="group 13: not seen"):
        mixed = posterior.density(model, idata, grid[::100], group=[12, 13], **get_required_arguments(model))
    assert mixed["new"].values.tolist() == [False, True]
    with warnings.catch_warnings(action="error"):
        new = posterior.density(model, idata, grid[::100], group=NEW, **get_required_arguments(model))
    np.testing.assert_allclose(mixed[:, :, 0], seen[:, :, 1, ::100], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(mixed[:, :, 1], new[:, :, 0], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", GROUPED_CASES)
def test_quantiles_means_and_scores_agree_with_the_density(name):
    model = GROUPED_CASES[name]()
    idata = sample_short_chains(model, draws=5)
    query = {"time" if name.startswith("ar") else "group": [1, 0]} | ({"X": [[0.5], [2.0]]} if "X" in model else {})
    query |= {"time": [0.5, 3.0]} if "knots" in model else {}
    first = idata.isel(chain=[0], draw=[0], missing_dims="ignore")
    medians = posterior.quantile(model, first, 0.5, **query).values.ravel()
    np.testing.assert_allclose(np.diag(posterior.cdf(model, first, medians, **query)[0, 0]), 0.5, atol=1e-8)
    density = posterior.density(model, idata, [1.0, 2.5], **query).mean(["chain", "draw"])
    np.testing.assert_allclose(np.log(np.diag(density)), posterior.log_score(model, idata, [1.0, 2.5], **query))
    table = posterior.predict(model, idata, prob=0.8, **query)
    cdf_at_upper = posterior.cdf(model, idata, table["upper"], **query).mean(["chain", "draw"])
    np.testing.assert_allclose(np.diag(cdf_at_upper), 0.9, atol=4.5 * np.sqrt(0.09 / 32_000))
    change = posterior.contrast(model, idata, of="exceedance", at=2.0, **query)
    np.testing.assert_allclose(change, -posterior.cdf(model, idata, 2.0, **query).values @ [-1, 1], atol=1e-12)


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_units_change_nothing_but_the_jacobian(name, factor, shift):
    fits = [
        fit_model(BUILDERS[name](y, SUBJECT), extend=False, draws=500, thin=4)
        for y in (VALUES, VALUES * factor + shift)
    ]
    totals = [idata.monitored["log_likelihood"] for idata in fits]
    error = np.hypot(*(float(arviz_stats.mcse(draws)) for draws in totals))
    assert abs(totals[1].mean() + len(VALUES) * np.log(factor) - totals[0].mean()) < 4.5 * error


@pytest.mark.parametrize("name", ["dp_anova", "hdp_mixture", "nested_dp", "convex_fresh"])
def test_an_outlying_subject_does_not_change_other_predictions(name):
    data = datasets.simulate_subjects(20, random_seed=1).data
    with_outlier = pd.concat(
        [data, pd.DataFrame({"group": 20, "y": 1e6 + np.array([-0.5, 0.2, 0.9])})], ignore_index=True
    )
    builder = models.dp_anova if name == "dp_anova" else BUILDERS[name]
    scores = []
    for table in (data, with_outlier):
        model = builder(table["y"], table["group"])
        scores.append(
            posterior.log_score(model, fit_model(model, extend=False, draws=300), data["y"], group=data["group"])
        )
    assert abs(scores[0].mean() - scores[1].mean()) < 0.1


@pytest.fixture(scope="module")
def curves():
    truth = datasets.simulate_curves(45, random_seed=2)
    data = truth.data.sample(frac=1, random_state=0)
    model = models.hdp_fda(data["y"].rename("$y^$"), data["time"], data["group"], data["cohort"], base="spike_slab")
    return truth, model, fit_model(model, extend=False, draws=300)


def test_classes_of_curves_are_recovered_and_described(curves):
    truth, model, idata = curves
    classes, probabilities = posterior.partition(model, idata), posterior.class_probabilities(model, idata)
    assert adjusted_rand_score(truth.labels, classes) > 0.9
    np.testing.assert_allclose(probabilities.sum(axis=1), 1.0)
    assert (probabilities.idxmax(axis=1) == classes).all()
    pairs = posterior.co_clustering(model, idata)
    assert np.abs(pairs.to_numpy() - (truth.labels[:, None] == truth.labels)).mean() < 0.05
    means = posterior.class_means(model, idata, time=truth.parameters["time"][5:-5:10], prob=0.999)
    assert posterior.class_means(model, idata).eval("upper - lower").loc[:2].median() < 1
    for number in range(3):
        class_mean, true_class = means.loc[number], np.bincount(truth.labels[classes == number]).argmax()
        assert class_mean["lower"].lt(truth.parameters["curves"][true_class, 5:-5:10]).all()
        assert class_mean["upper"].gt(truth.parameters["curves"][true_class, 5:-5:10]).all()
        given = {"y": truth.parameters["curves"][true_class, [20, 45, 70]], "time": [0.2, 0.45, 0.7]}
        assert posterior.class_probabilities(model, idata, given=given, cohort=NEW).loc[NEW, number] > 0.9
    weights = posterior.shared_atoms(model, idata)["weight"]
    np.testing.assert_allclose(weights, pd.crosstab(np.arange(45) % 2, classes, normalize="index"), atol=0.12)


def test_spike_and_slab_finds_where_a_class_departs():
    rng, time, group = np.random.default_rng(1), np.tile(np.linspace(0, 1, 12), 40), np.repeat(np.arange(40), 12)
    y = 5 * (group % 4 == 0) * np.maximum(time - 0.8, 0) ** 3 / 0.008 + rng.normal(0, 0.3, len(time))
    model = models.dp_fda(y, time, group, base="spike_slab", knots=[0.2, 0.4, 0.6, 0.8], deviation=False)
    active = posterior.active_basis(model, fit_model(model, extend=False, draws=300))
    # The mean curve may follow either class or neither, but the two cannot both follow it at the end.
    assert active.iloc[:2, -1].sum() >= 1
    assert active.iloc[:2, :-1].max(axis=None) < 0.5


@pytest.fixture(scope="module")
def group_fits():
    truth = datasets.simulate_groups(6, rows=60, family="nested", random_seed=1)
    y, group = truth.data["y"].rename("$y^$"), "_$" + truth.data["group"].astype(str) + "^$"
    candidates = {name: BUILDERS[name](y, group) for name in ("hdp_mixture", "nested_dp", "convex_mixture")}
    return truth, {
        name: (model, fit_model(model, extend=False, draws=300, thin=4)) for name, model in candidates.items()
    }


def test_groups_with_one_distribution_and_their_atoms_are_found(group_fits):
    truth, fits = group_fits
    same = posterior.same_distribution(*fits["nested_dp"])
    np.testing.assert_allclose(same["probability"], np.arange(6)[:, None] % 3 == np.arange(6) % 3, atol=0.1)
    assert same["size"].values.tolist() == np.bincount(truth.data["group"]).tolist()
    assert posterior.partition(*fits["nested_dp"], of="group").nunique() == 3
    assert len(posterior.partition(*fits["nested_dp"], of="row")) == len(truth.data)
    atoms = posterior.shared_atoms(*fits["hdp_mixture"]).isel(atom=slice(5)).sortby("mean")
    np.testing.assert_allclose(atoms["mean"], truth.parameters["means"][0], atol=0.4)
    np.testing.assert_allclose(
        atoms["weight"], pd.crosstab(truth.data["group"], truth.labels, normalize="index"), atol=0.08
    )
    assert ((atoms["used"] > 0.6) == (truth.parameters["weights"] > 0)).all()
    share = posterior.share(*fits["convex_mixture"])
    np.testing.assert_allclose(share.loc["prior"], [0.5, 12**-0.5, 0.05, 0.95])
    assert share.loc["posterior", "upper"] < 0.1
    difference = posterior.contrast(*fits["hdp_mixture"], group=["_$0^$", "_$1^$"])
    assert abs(difference.mean() - truth.data.groupby("group")["y"].mean().diff()[1]) < difference.std()


def test_every_plot_draws_users_labels_as_text(curves, group_fits):
    (_, *curve), (_, fits) = curves, group_fits
    given, pair = {"y": [0.0, 1.0], "time": [0.1, 0.2]}, ["_$0^$", "_$1^$"]
    plots = [
        lambda ax: posterior.plot_classes(*curve, ax=ax),
        lambda ax: posterior.plot_classes(*fits["nested_dp"], ax=ax),
        lambda ax: posterior.plot_class_probabilities(*fits["nested_dp"], ax=ax),
        lambda ax: posterior.plot_co_clustering(*curve, ax=ax),
        lambda ax: posterior.plot_co_clustering(*fits["nested_dp"], ax=ax),
        lambda ax: posterior.plot_active_basis(*curve, ax=ax),
        lambda ax: posterior.plot_prediction(*curve, given=given, cohort=1, ax=ax),
        lambda ax: posterior.plot_groups(*fits["hdp_mixture"], ax=ax),
        lambda ax: posterior.plot_shared_atoms(*fits["hdp_mixture"], ax=ax),
        lambda ax: posterior.plot_share(*fits["convex_mixture"], ax=ax),
        lambda ax: posterior.plot_contrast(posterior.contrast(*fits["hdp_mixture"], group=pair), ax=ax),
        lambda ax: posterior.plot_contrast(
            posterior.contrast(*fits["nested_dp"], group=pair, of="cdf", at=[0, 1]), ax=ax
        ),
        lambda ax: posterior.plot_density(*fits["hdp_mixture"], group=pair, ax=ax),
    ]
    for plot in plots:
        figure, ax = pyplot.subplots()
        assert plot(ax) is ax
        figure.canvas.draw()  # These labels are not valid mathematics, and would raise here if read as such.
        pyplot.close(figure)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == pair


def test_both_truncation_levels_of_a_nested_dp_are_diagnosed():
    data = datasets.simulate_groups(8, family="independent", random_seed=1).data
    verdict = diagnostics.convergence(
        sample_short_chains(models.nested_dp(data["y"], data["group"], truncation=3, inner_truncation=2))
    )
    assert not verdict.ok
    assert verdict.suggested["truncation"] > 3
    assert verdict.suggested["inner_truncation"] > 2


def test_the_table_says_which_question_it_answers():
    fits = {
        name: sample_short_chains(BUILDERS[name](VALUES, SUBJECT))
        for name in ("dp_anova", "hierarchical_anova", "nested_dp")
    }
    assert "a new row of a known group" in repr(diagnostics.compare(fits))
    assert diagnostics.compare(fits, unit="group").attrs["unit"] == "group"
    del fits["nested_dp"]
    table = diagnostics.compare(fits)
    assert "a whole new subject" in repr(table)
    assert table.loc["dp_anova", "elpd_loo"] == diagnostics.loo(fits["dp_anova"]).elpd
    assert diagnostics.waic(fits["dp_anova"]).elpd_i["group"].values.tolist() == ["$x^$", "12", "207a"]
    with pytest.raises(ValueError, match="put the rows in different groups"):
        diagnostics.compare(fits | {"other": sample_short_chains(models.dp_anova(VALUES, TIMES))})
    with pytest.raises(ValueError, match="unit must be 'row' for fit 'pooled'"):
        diagnostics.compare(fits | {"pooled": sample_short_chains(models.dp_mixture(VALUES))}, unit="group")


def test_pymcs_own_likelihood_of_subjects_is_scored_by_group_only():
    model = models.dp_anova(VALUES, SUBJECT)
    idata = sample_short_chains(model, draws=5)
    pymc_idata = xr.DataTree.from_dict({name: idata[name].to_dataset() for name in ("posterior", "observed_data")})
    pm.compute_log_likelihood(pymc_idata, model=model, progressbar=False, compile_kwargs=FAST_COMPILE_OPTIONS)
    assert diagnostics.waic(pymc_idata).elpd == pytest.approx(diagnostics.waic(idata).elpd)
    with pytest.raises(ValueError, match="unit must be 'group'"):
        diagnostics.waic(pymc_idata, unit="row")


def build_edited_hdp(change):
    with pm.Model(coords={"group": range(4), "component": range(3)}) as model:
        group_index = pm.Data("member", GROUP)
        global_weights, alpha = models.stick_breaking("common", 1.0, 3), pm.Gamma("alpha", 1, 1)
        concentrations = alpha * (global_weights**2 if change == "concentrations" else global_weights)
        w, mu = models.dirichlet_weights("w", concentrations, dims=("group", "component")), pm.Normal("mu", shape=3)
        mean = mu + (
            pm.Normal("u", shape=4)[group_index][:, None]
            if change == "intercepts"
            else alpha
            if change == "child"
            else 0
        )
        pm.NormalMixture("y", w[group_index], mean, 1.0, observed=GROUPED_Y)
    return model


@pytest.mark.parametrize(("change", "name"), [("concentrations", "common|weights"), ("child", "alpha")])
def test_an_edit_that_no_rule_covers_goes_to_nuts(change, name):
    plan = sampling.plan(build_edited_hdp(change))
    assert plan.engine == "nuts"
    assert any(word in plan.reason for word in name.split("|"))


def test_a_fixed_effect_for_each_group_stays_compiled_but_has_no_new_group():
    model = build_edited_hdp("intercepts")
    idata = sample_short_chains(model, engine="gibbs")
    np.testing.assert_allclose(posterior.log_score(model, idata, GROUPED_Y, group=GROUP), idata.pointwise["lppd"])
    with pytest.raises(ValueError, match="cannot predict for a new one"):
        posterior.mean(model, idata, group=NEW)


@pytest.mark.parametrize("name", ["hdp", "nested_fresh", "fda_cohorts"])
def test_a_seed_gives_the_same_draws_on_any_number_of_threads(name):
    one, two = (sample_short_chains(GROUPED_CASES[name](), cores=cores) for cores in (1, 2))
    xr.testing.assert_equal(one.monitored.to_dataset(), two.monitored.to_dataset())


def test_single_precision_labels_match_the_fitted_labels():
    dose = pd.Series(np.repeat([0.1, 0.2, 0.5], 10), dtype="float32")
    y = np.random.default_rng(0).normal(size=30)
    model = models.hierarchical_anova(y, dose, X={"arm": dose.sample(frac=1, random_state=0).astype("category").array})
    assert not posterior.mean(model, sample_short_chains(model), group=dose[::10], X={"arm": [0.1] * 3})["new"].any()


@pytest.mark.parametrize("argument", ["group", "given"])
def test_a_subjects_curve_is_drawn_at_its_own_predictors(argument):
    subject, time = np.repeat(np.arange(8), 5), np.tile(np.arange(5.0), 8)
    y = np.random.default_rng(0).normal(100 * (subject % 2) + time, 0.5)
    model = models.gp_fda(y, time, subject, X={"treated": subject % 2})
    query = {"group": 1, "given": {"y": y[5:8], "time": time[5:8], "X": {"treated": [1] * 3}}}
    ax = posterior.plot_prediction(model, sample_short_chains(model), **{argument: query[argument]})
    curve = next(line for line in ax.lines if "median" in line.get_label())
    assert abs(np.mean(curve.get_ydata()) - 102) < 5
