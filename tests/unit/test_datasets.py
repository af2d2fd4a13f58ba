import numpy as np
import pytest
from scipy import integrate, stats

from stickbreak import datasets
from stickbreak.datasets import bundled

SIMULATORS = [
    datasets.simulate_mixture,
    datasets.simulate_counts,
    datasets.simulate_clusters,
    datasets.simulate_regression,
]


def test_every_bundled_file_has_a_source_units_and_a_licence():
    catalogue = datasets.catalogue()
    assert set(catalogue.index) == {file.stem for file in bundled.DATA_DIRECTORY.glob("*.csv")}
    assert (catalogue[["title", "units", "source", "licence"]].map(len) >= 3).all(axis=None)
    assert not {"reuters", "stock_returns"} & set(catalogue.index)
    assert all(len(datasets.load(name)) > 50 for name in catalogue.index)


@pytest.mark.parametrize("simulate", SIMULATORS)
def test_simulators_are_seeded(simulate):
    first, again, other = (simulate(50, random_seed=seed) for seed in (1, 1, 2))
    assert first.data.equals(again.data)
    assert not first.data.equals(other.data)
    assert len(first.labels) == 50


def test_simulated_data_follow_their_truth():
    grid = np.linspace(-20, 20, 4_001)
    mixture, regression = (
        datasets.simulate_mixture(3_000, random_seed=0),
        datasets.simulate_regression(3_000, random_seed=0),
    )
    linear_predictor = (
        regression.parameters["intercept"] + regression.data[["x0", "x1"]] @ regression.parameters["slopes"]
    )
    for truth, values in ((mixture, mixture.data["y"]), (regression, regression.data["y"] - linear_predictor)):
        cdf = integrate.cumulative_trapezoid(truth.density(grid), grid, initial=0)
        assert stats.kstest(np.interp(values, grid, cdf), "uniform").pvalue > 1e-5
    clusters = datasets.simulate_clusters(6_000, random_seed=0)
    np.testing.assert_allclose(
        clusters.data[clusters.labels == 1].cov(), clusters.parameters["covariances"][1], atol=0.15
    )


@pytest.mark.parametrize("family", ["hdp", "nested", "convex", "ar", "independent", "pooled", "shift"])
def test_simulated_groups_follow_their_densities(family):
    truth = datasets.simulate_groups(4, rows=2_000, family=family, random_seed=1)
    grid = np.linspace(-25, 25, 5_001)
    for (_, y), density in zip(truth.data.groupby("group")["y"], truth.density(grid), strict=True):
        uniforms = np.interp(y, grid + 0.005, np.cumsum(density) * 0.01)
        assert stats.kstest(uniforms, "uniform").pvalue > 1e-5
