"""On simulated data, chains with opposite initial partitions agree, and WAIC selects the generating family."""

from functools import partial

import arviz_stats
import numpy as np
import pytest

from stickbreak import datasets, diagnostics, models, sampling
from stickbreak.sampling.chains.initialization import initialize_chain
from support.assertions import MAX_ABS_Z_SCORE
from support.fitting import fit_model

pytestmark = pytest.mark.slow

SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.calibration) for seed in (2, 3))]


def build_nested_model(atoms):
    data = datasets.simulate_groups(12, rows=25, family="nested", random_seed=1).data
    return models.nested_dp(data["y"], data["group"], atoms=atoms)


def build_curve_model(**options):
    data = datasets.simulate_curves(30, deviation=0.6, random_seed=1).data
    return models.dp_fda(data["y"], data["time"], data["group"], **options)


@pytest.mark.parametrize(
    "build",
    [
        partial(build_nested_model, "fresh"),
        partial(build_nested_model, "shared"),
        build_curve_model,
        partial(build_curve_model, base="spike_slab"),
        partial(build_curve_model, base="heavy_tail"),
        partial(build_curve_model, deviation=False),
    ],
    ids=["nested", "common_atoms", "curves", "spike_slab", "heavy_tail", "no_deviation"],
)
def test_chains_initialized_with_one_class_and_with_singletons_agree(build):
    model = build()
    spec = sampling.plan(model).spec
    merged, singletons = (initialize_chain(spec, chain, np.random.default_rng(0))[1].groups for chain in range(2))
    assert (len(set(merged)), len(set(singletons))) == (1, spec.likelihood.n_units)
    monitored = fit_model(model, chains=2, draws=1_500, extend=False).monitored
    for name in ("n_clusters", "co_clustering", "log_likelihood"):
        chains = [monitored[name].isel(chain=[chain]) for chain in range(2)]
        errors = [float(arviz_stats.mcse(draws)) if np.ptp(draws.values) else 0.0 for draws in chains]
        assert abs(chains[0].mean() - chains[1].mean()) <= MAX_ABS_Z_SCORE * np.hypot(*errors)
        assert max(errors) <= 0.15 * monitored[name].std()  # Otherwise the comparison has no power.


def assert_ranking(candidates, truth, misspecified, unit):
    fits = {name: fit_model(model, extend=False, draws=400, thin=5, chains=2) for name, model in candidates.items()}
    table = diagnostics.compare(fits, unit=unit)
    assert table.loc[truth, "rank"] == 0 or table.loc[truth, "within_error"], table
    for competitor in misspecified:
        differences = (
            diagnostics.waic(fits[truth], unit=unit).elpd_i - diagnostics.waic(fits[competitor], unit=unit).elpd_i
        )
        assert differences.sum() > 2 * np.sqrt(differences.size * differences.var()), (competitor, table)


# With enough rows, each flexible family can represent any group distributions. These baselines cannot.
MISSPECIFIED = {"pooled": ["shift"], "shift": ["pooled"]}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", ["hdp", "nested", "convex", "ar", "independent", "pooled", "shift"])
def test_waic_by_row_finds_how_groups_are_related(family, seed):
    data = datasets.simulate_groups(12, rows=40, family=family, random_seed=seed).data
    y, group = data["y"], data["group"]
    candidates = {
        "hdp": models.hdp_mixture(y, group),
        "nested": models.nested_dp(y, group),
        "convex": models.convex_mixture(y, group, atoms="fresh"),
        "ar": models.ar_mixture(y, group),
        "independent": models.independent_dps(y, group),
        "pooled": models.dp_mixture(y),
        "shift": models.hierarchical_anova(y, group),
    }
    assert_ranking(candidates, family, MISSPECIFIED.get(family, ["pooled", "shift"]), "row")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("truth", "options", "misspecified"),
    [
        ("normal", {"weights": [1], "means": [0], "spread": 2.0}, []),
        ("dp", {}, ["normal"]),
        ("dp_residuals", {"residuals": "bimodal"}, ["normal", "dp"]),
    ],
)
def test_waic_by_subject_tells_dp_from_normal_effects(truth, options, misspecified, seed):
    data = datasets.simulate_subjects(80, random_seed=seed, **options).data
    y, group = data["y"], data["group"]
    candidates = {"normal": models.hierarchical_anova(y, group), "dp": models.dp_anova(y, group)}
    assert_ranking(
        candidates | {"dp_residuals": models.dp_anova(y, group, residuals="dp")}, truth, misspecified, "group"
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("truth", "clusters", "misspecified"), [("gp", 1, ["flat"]), ("hdp", 3, ["gp", "flat"])])
def test_waic_by_subject_finds_clusters_of_curves(truth, clusters, misspecified, seed):
    data = datasets.simulate_curves(60, clusters=clusters, random_seed=seed).data
    columns = data["y"], data["time"], data["group"]
    candidates = {
        "gp": models.gp_fda(*columns),
        "dp": models.dp_fda(*columns),
        "hdp": models.hdp_fda(*columns, data["cohort"]),
    }
    assert_ranking(candidates | {"flat": models.dp_anova(data["y"], data["group"])}, truth, misspecified, "group")


@pytest.mark.parametrize(("periods", "pi"), [(15, 0.5), (40, None)])
def test_rows_leave_a_stick_with_a_negligible_mixing_proportion(periods, pi):
    """One chain starts with all rows on the global stick, and the other with each row on its period's stick."""
    time = np.repeat(np.arange(periods), 30)
    y = np.random.default_rng(0).normal(time // 3, 0.4)
    model = models.ar_mixture(y, time, atoms="fresh", pi=pi, truncation=12)
    idata = fit_model(model, chains=2, draws=400, thin=5, extend=False)
    chains = [idata.monitored["log_likelihood"].isel(chain=[chain]) for chain in range(2)]
    errors = [float(arviz_stats.mcse(draws)) for draws in chains]
    assert abs(chains[0].mean() - chains[1].mean()) <= MAX_ABS_Z_SCORE * np.hypot(*errors)
    assert max(errors) <= 0.5 * min(draws.std() for draws in chains)
