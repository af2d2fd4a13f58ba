"""Partitions with their uncertainty, replicates, and typical contrasts, against direct calculation."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.metrics import adjusted_rand_score, mutual_info_score

from stickbreak import datasets, diagnostics, models, posterior
from stickbreak.cli.report import write_report
from stickbreak.posterior.partitions.point_estimate import compute_partition_distances, minimize_expected_loss
from support.assertions import MAX_ABS_Z_SCORE, assert_mean
from support.fitting import fit_model, sample_short_chains


def compute_binder_distance(first, second):
    return ((first[:, None] == first) != (second[:, None] == second)).mean()


def compute_variation_of_information(first, second):
    return (
        mutual_info_score(first, first) + mutual_info_score(second, second) - 2 * mutual_info_score(first, second)
    ) / np.log(2)


@pytest.mark.parametrize("seed", range(3))
def test_the_binder_partition_is_optimal_and_distances_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    draws = np.where(rng.random((25, 5)) < 0.5, rng.integers(4, size=(25, 5)), [0, 0, 0, 1, 1])
    point, coclustering = minimize_expected_loss(draws, "binder"), (draws[:, :, None] == draws[:, None]).mean(axis=0)
    partitions = np.array([point, *product(range(5), repeat=5)])
    losses = np.abs((partitions[:, :, None] == partitions[:, None]) - coclustering).sum(axis=(1, 2))
    assert losses[0] == pytest.approx(losses.min())
    for loss, compute_distance in (("binder", compute_binder_distance), ("vi", compute_variation_of_information)):
        np.testing.assert_allclose(
            compute_partition_distances(point, draws[:6], loss),
            [compute_distance(point, draw) for draw in draws[:6]],
            atol=1e-12,
        )


def test_a_partition_of_100000_rows_needs_no_matrix():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=100_000)
    draws = np.stack(
        [
            rng.permutation(6)[np.where(rng.random(len(truth)) < 0.1, rng.integers(6, size=len(truth)), truth)]
            for _ in range(15)
        ]
    )
    minimize_expected_loss(draws[:, :9])
    tracemalloc.start()
    point, peak = minimize_expected_loss(draws), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000 * len(truth)
    assert adjusted_rand_score(truth, point) > 0.999


def test_clustering_has_parameters_a_credible_ball_and_row_uncertainties():
    levels = stats.norm.ppf((np.arange(60) + 0.5) / 60)
    y = pd.Series(np.r_[levels, levels + 7, 3.5], index=np.arange(121) + 100)
    idata = fit_model(model := models.finite_mixture(y, components=2), draws=200, extend=False).drop_nodes("monitored")
    clustering, draws = (
        posterior.clustering(model, idata, loss="binder"),
        posterior.allocations(model, idata).values[:, ::2],
    )
    assert clustering.units["cluster"].to_numpy().tolist() == posterior.partition(model, idata, loss="binder").tolist()
    assert clustering.units["uncertainty"].idxmax() == 220
    assert abs(clustering.units["uncertainty"][220] - 0.5) < MAX_ABS_Z_SCORE * 0.5 / np.sqrt(200)
    for row, mean in ((130, 0), (190, 7)):
        parameters = clustering.parameters.loc[clustering.units["cluster"][row]]
        assert (parameters["lower"] <= [0.5, mean, 1.05]).all()
        assert (parameters["upper"] >= [0.496, mean, 1.05]).all()
    distances = np.array(
        [compute_binder_distance(clustering.units["cluster"].to_numpy(), draw) for draw in draws.reshape(-1, 121)]
    )
    assert np.mean(distances < clustering.radius - 1e-12) < 0.9 <= np.mean(distances <= clustering.radius + 1e-12)
    assert compute_binder_distance(
        clustering.units["cluster"].to_numpy(), clustering.bounds["farthest"].to_numpy()
    ) == pytest.approx(clustering.radius)
    assert clustering.counts.to_dict() == {2: 1.0}


def test_replicates_follow_the_predictive_distribution_and_show_a_misfit(faithful):
    liver = datasets.load("liver_dose")
    idata = sample_short_chains(
        model := models.hdp_mixture(liver["alt"], liver["dose_level"], transform="log"), draws=100
    )
    values, probabilities = (
        posterior.replicates(model, idata)["replicated"].values,
        posterior.cdf(model, idata, 20).values.reshape(200, -1),
    )
    for group in range(4):
        assert_mean(
            ((values[:, liver["dose_level"] == group + 1] <= 20).mean(axis=1) - probabilities[:, group])[None], 0
        )
    normal = models.finite_mixture(faithful["duration"], components=1)
    replicated = posterior.replicates(normal, sample_short_chains(normal))
    # The tail probability of the upper quartile is within Monte Carlo error of 5%, so it needs a narrower interval.
    assert posterior.predictive_check(replicated)["outside"].drop("75% quantile").tolist() == [True] * 4 + [False]
    assert posterior.predictive_check(replicated, prob=0.5)["outside"].tolist() == [True] * 5 + [False]


def test_typical_contrasts_are_changes_in_the_median_and_do_not_extrapolate(wages):
    fitted = posterior.Recipe.of(models.linear_regression, wages["wage"], wages, formula="age + age**2 + gender").fit(
        draws=100, random_seed=1, progressbar=False
    )
    table, beta = posterior.typical_contrasts(fitted), fitted.idata["posterior"]["beta"].values
    assert list(table.index) == [("age", "28", "44"), ("gender", "female", "male")]
    np.testing.assert_allclose(table["median"], [np.median(beta @ [16, 44**2 - 28**2, 0]), np.median(beta[..., 2])])
    columns = np.random.default_rng(0).normal(size=(200, 3)) * [1, 0.02, 1]
    recipe = posterior.Recipe.of(
        models.gp_regression, columns[:, 2], {"a": columns[:, 0], "b": columns[:, 0] + columns[:, 1]}
    )
    assert np.isnan(
        posterior.typical_contrasts(posterior.Fitted(model := recipe.build(), sample_short_chains(model), recipe)).loc[
            "b", "median"
        ]
    ).all()


@pytest.mark.parametrize("step", [1, 0.1])
def test_rounding_alone_fails_no_predictive_check(step):
    rng, flags = np.random.default_rng(0), []
    for _ in range(20):
        observed, values = rng.normal(10.4, 3, 2_000).round() * step, rng.normal(10.4, 3, (200, 2_000)) * step
        replicated = xr.Dataset({"observed": ("row", observed.round(1)), "replicated": (("draw", "row"), values)})
        flags.append(posterior.predictive_check(replicated)["outside"].to_numpy())
    assert np.mean(flags, axis=0).max() < 0.1 + 4.5 * np.sqrt(0.1 * 0.9 / len(flags))


def test_a_repeated_index_is_preserved_so_that_results_align(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.concat([pd.DataFrame({"y": rng.normal(centre, 1, 8)}) for centre in (0, 50)])
    recipe = posterior.Recipe.of(models.finite_mixture, table["y"], components=2)
    fitted = recipe.fit(random_seed=1, until="clustering", progressbar=False)
    posterior.save(tmp_path / "fit.nc", fitted.idata, recipe)
    model, idata, _ = posterior.load(tmp_path / "fit.nc")
    table["cluster"] = posterior.partition(model, idata)
    table["again"] = posterior.clustering(model, idata).units["cluster"]
    assert table.groupby(table["y"] > 25).nunique()[["cluster", "again"]].eq(1).all(axis=None)
    assert table[["cluster", "again"]].nunique().tolist() == [2, 2]
    assert np.isfinite(diagnostics.compare({"one": idata, "two": fitted.idata})[["elpd", "elpd_loo"]]).all(axis=None)
    assert "Not available" not in write_report(tmp_path / "out", {"fit": fitted}).read_text(encoding="utf-8")
