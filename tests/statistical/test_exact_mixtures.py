"""Mixtures and regressions against exact posteriors, through the public interface."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from stickbreak import models, posterior, sampling
from stickbreak.sampling.chains import mixture
from stickbreak.sampling.steps.weights import create_sticks_block
from support.assertions import NEAL_DATA, assert_mean
from support.fitting import fit_model
from support.model_cases import ORDERED

pytestmark = pytest.mark.slow

LONG_RUN_OPTIONS = {"draws": 20_000, "thin": 3, "extend": False}
# The probabilities of 3 to 7 clusters among Neal's (2000) nine points, and the mean, by enumeration.
DP = [0.06392, 0.49231, 0.35821, 0.07762, 0.00719], 4.47145
PITMAN_YOR = [0.01984, 0.24693, 0.40876, 0.24313, 0.07035], 5.13031
TRUNCATED = [0.13763, 0.86147, 0, 0, 0], 3.86058
WEIGHTS = {
    "dp": (lambda: models.stick_breaking("w", 1.0, 30), DP),
    "pymc_sticks": (lambda: pm.StickBreakingWeights("w", 1.0, 29), DP),
    "pitman_yor": (lambda: models.stick_breaking("w", 1.0, 150, discount=0.25), PITMAN_YOR),
    "truncated": (lambda: models.stick_breaking("w", 1.0, 4), TRUNCATED),
}


def build_neal_model(create_weights):
    with pm.Model() as model:
        w = create_weights()
        pm.NormalMixture("y", w, pm.Normal("theta", 0, 1, shape=w.shape), 0.1, observed=NEAL_DATA)
    return model


def assert_cluster_counts(idata, expected):
    counts, (probabilities, mean) = idata.posterior["n_clusters"].values, expected
    for k, probability in enumerate(probabilities, start=3):
        assert_mean(counts == k, probability, rounding=5e-6)
    assert_mean(counts, mean, rounding=5e-6)


@pytest.mark.parametrize("moves", [True, False])
@pytest.mark.parametrize("prior", WEIGHTS)
def test_cluster_counts_of_neals_points(prior, moves):
    create_weights, expected = WEIGHTS[prior]
    idata = fit_model(
        build_neal_model(create_weights), **LONG_RUN_OPTIONS | ({} if moves else {"moves": False, "thin": 20})
    )
    assert idata.posterior.attrs["engine"] == "gibbs"
    assert_cluster_counts(idata, expected)


def test_posterior_mean_and_coclustering_of_the_first_point():
    model = build_neal_model(WEIGHTS["dp"][0])
    idata = fit_model(model, **LONG_RUN_OPTIONS)
    labels = posterior.allocations(model, idata).values
    assert_mean(np.take_along_axis(idata.posterior["theta"].values, labels[..., :1], axis=-1)[..., 0], -1.39856)
    assert_mean(labels[..., 0] == labels[..., 1], 0.87525)


def test_moves_that_ignore_the_truncation_are_caught(monkeypatch):
    """Omitting the truncation correction of the stick positions must fail the exact posterior."""
    monkeypatch.setattr(
        mixture, "create_sticks_block", lambda *state: create_sticks_block(*state)._replace(is_truncated=False)
    )
    with pytest.raises(AssertionError):
        assert_cluster_counts(fit_model(build_neal_model(WEIGHTS["truncated"][0]), **LONG_RUN_OPTIONS), TRUNCATED)


def test_normal_inverse_gamma_mixture_by_enumerating_labels():
    y, size, alpha = np.array([-1.9, -1.2, 0.1, 0.4, 1.8, 2.5]), 3, 2.0
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 2, 0.5, shape=size)
        mu = pm.Normal("mu", 0, (4 * variance) ** 0.5)
        pm.NormalMixture("y", models.stick_breaking("w", alpha, size), mu, variance**0.5, observed=y)

    def compute_log_joint(labels):
        counts = np.bincount(labels, minlength=size)
        total = special.betaln(1 + counts, alpha + len(y) - np.cumsum(counts))[:-1].sum()
        for k in np.unique(labels):
            total += stats.multivariate_t(shape=0.25 * (np.eye(counts[k]) + 4), df=4).logpdf(y[labels == k])
        return total

    all_labels = np.array(list(product(range(size), repeat=len(y))))
    probabilities = special.softmax([compute_log_joint(labels) for labels in all_labels])
    sampled_labels = posterior.allocations(model, fit_model(model, **LONG_RUN_OPTIONS)).values
    for k in range(size):
        assert_mean((sampled_labels == k).sum(axis=-1), probabilities @ (all_labels == k).sum(axis=-1))
    for i in range(1, len(y)):
        assert_mean(
            sampled_labels[..., i] == sampled_labels[..., i - 1],
            probabilities @ (all_labels[:, i] == all_labels[:, i - 1]),
        )


@pytest.mark.parametrize(("centres", "ordered"), [((0, 0), True), ((1, -1), True), ((-0.3, 0.2), False)])
def test_labelled_means_by_quadrature(centres, ordered):
    """The two modes of the unordered model are well separated, so only label swaps mix between them."""
    y = np.array([-2.2, -2.0, -1.7, -1.9, 1.8, 2.3])
    with pm.Model() as model:
        mu = pm.Normal("mu", centres, 1.5, **{"transform": ORDERED} if ordered else {})
        pm.NormalMixture("y", models.stick_breaking("w", 2.0, 2), mu, 0.6, observed=y)
    assert sampling.plan(model).engine == "gibbs"
    grid = np.linspace(-8, 8, 321)
    nodes, node_weights = special.roots_sh_legendre(8)
    first, second, w = np.meshgrid(grid, grid, nodes, indexing="ij")
    density = node_weights * (1 - w) * stats.norm.pdf(first, centres[0], 1.5) * stats.norm.pdf(second, centres[1], 1.5)
    for value in y:
        density *= w * stats.norm.pdf(value, first, 0.6) + (1 - w) * stats.norm.pdf(value, second, 0.6)
    density *= np.heaviside(second - first, 0.5) if ordered else 1
    draws = fit_model(model, **LONG_RUN_OPTIONS).posterior
    for sampled, value in ((draws["mu"][..., 0], first), (draws["mu"][..., 1], second), (draws["w"][..., 0], w)):
        assert_mean(sampled, np.average(value, weights=density))


def test_regression_with_known_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 2)), rng.normal(size=20)
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("beta", 1.0, 0.5, shape=2) - 3, 2.0, observed=y)
    covariance = np.linalg.inv(X.T @ X / 4 + 4 * np.eye(2))
    mean = covariance @ (X.T @ (y + 3) / 4 + 4)
    errors = fit_model(model, **LONG_RUN_OPTIONS).posterior["beta"].values - mean
    for j, m in ((0, 0), (0, 1), (1, 1)):
        assert_mean(errors[..., j], 0.0)
        assert_mean(errors[..., j] * errors[..., m], covariance[j, m])
