"""Models of subjects and groups against enumerated posteriors, and their priors against known identities."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from stickbreak import models, posterior
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.likelihood.parser import parse_likelihood
from stickbreak.compiler.priors.parser import PriorParser
from stickbreak.compiler.priors.weights.stick_breaking import parse_stick_breaking_prior
from support.assertions import MAX_ABS_Z_SCORE, assert_mean
from support.fitting import FAST_COMPILE_OPTIONS, fit_model

Y, GROUP = np.array([-1.2, -0.9, 0.4, -1.0, 1.1]), np.array([0, 0, 1, 2, 2])
LONG_RUN_OPTIONS = {"draws": 4_000, "thin": 3, "extend": False, "engine": "gibbs"}
WITH_AND_WITHOUT_MOVES = pytest.mark.parametrize("moves", [True, False])


def compute_log_label_prior(labels, size, alpha):
    """Return the log prior of `labels` under stick-breaking truncated at `size` components."""
    counts = np.bincount(labels, minlength=size)
    tail_counts = len(labels) - np.cumsum(counts)
    return (special.betaln(1 + counts, alpha + tail_counts) - special.betaln(1, alpha))[:-1].sum()


def compute_log_evidence(labels):
    """Return the log marginal likelihood of `Y` given `labels`, under the base measure of `create_atoms`."""
    clusters = [Y[np.equal(labels, label)] for label in set(labels)]
    return sum(stats.multivariate_t(np.zeros(len(y)), 0.2 * (np.eye(len(y)) + 4), df=6).logpdf(y) for y in clusters)


def create_atoms(size):
    variance = pm.InverseGamma("variance", 3, 0.6, shape=size)
    return pm.Normal("mu", 0, pt.sqrt(4 * variance), shape=size), pt.sqrt(variance)


def assert_partition_distribution(labels, states, log_probabilities):
    """Assert that the cluster count and the co-clustering indicators have their enumerated distributions."""
    states, probabilities = np.array(states), special.softmax(log_probabilities)
    for first, second in zip(*np.triu_indices(states.shape[1], 1), strict=True):
        assert_mean(labels[..., first] == labels[..., second], probabilities @ (states[:, first] == states[:, second]))
    counts = [(np.diff(np.sort(partitions), axis=-1) > 0).sum(axis=-1) for partitions in (labels, states)]
    for count in np.unique(counts[1]):
        assert_mean(counts[0] == count, probabilities @ (counts[1] == count))


@pytest.mark.slow
@WITH_AND_WITHOUT_MOVES
@pytest.mark.parametrize("tau", [0.0, 0.4])
def test_dp_anova(tau, moves):
    y, group = np.append(Y, [0.2, 1.6]), np.append(GROUP, [1, 3])
    data = models.prepare(y, group=group)
    with pm.Model(coords=data.coords) as model:
        w, variance = models.stick_breaking("w", 1.3, 4), pm.InverseGamma("variance", 3, 0.6)
        dist = pm.Normal.dist(pm.Normal("level", 0, 0.7) + pm.Normal("mu", 0, 1, shape=4), pt.sqrt(variance))
        effect = models.Deviation(pt.ones((len(y), 1)), pt.constant([tau])) if tau else None
        models.observe_groups("y", w, dist, models.register_groups(data), y, deviation=effect)
    idata = fit_model(model, moves=moves, **LONG_RUN_OPTIONS)

    states, variances = (
        list(product(range(4), repeat=4)),
        stats.invgamma(3, scale=0.6).ppf((np.arange(2_000) + 0.5) / 2_000),
    )
    log_joint = []
    for labels in states:
        row_labels = np.array(labels)[group]
        eigenvalues, eigenvectors = np.linalg.eigh(
            0.49 + (row_labels[:, None] == row_labels) + tau**2 * (group[:, None] == group)
        )
        log_likelihood = stats.norm.logpdf(y @ eigenvectors, scale=np.sqrt(eigenvalues + variances[:, None])).sum(
            axis=1
        )
        log_joint.append(compute_log_label_prior(labels, 4, 1.3) + log_likelihood)
    assert_partition_distribution(
        posterior.allocations(model, idata).values, states, special.logsumexp(log_joint, axis=1)
    )
    assert_mean(
        np.log(idata.posterior["variance"]), special.softmax(special.logsumexp(log_joint, axis=0)) @ np.log(variances)
    )


@pytest.mark.slow
@WITH_AND_WITHOUT_MOVES
def test_hdp(moves):
    with pm.Model(coords={"group": range(3), "component": range(3)}) as model:
        w = models.dirichlet_weights("w", 1.5 * models.stick_breaking("b", 2.0, 3), dims=("group", "component"))
        pm.NormalMixture("y", w[GROUP], *create_atoms(3), observed=Y)
    idata = fit_model(model, moves=moves, **LONG_RUN_OPTIONS)

    # The labels' prior is a polynomial in the two stick-breaking variables, so this quadrature is exact.
    nodes, node_weights = np.polynomial.legendre.leggauss(8)
    first, second = np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2)
    global_weights = np.stack([first, (1 - first) * second, (1 - first) * (1 - second)], axis=-1)
    density = np.outer(node_weights, node_weights) * (1 - first) * (1 - second)
    states, joint = list(product(range(3), repeat=len(Y))), []
    for labels in states:
        counts = np.array([np.bincount(np.array(labels)[group == GROUP], minlength=3) for group in range(3)])
        joint.append(
            density
            * special.poch(1.5 * global_weights[..., None, :], counts).prod(axis=(2, 3))
            * np.exp(compute_log_evidence(labels))
        )
    assert_partition_distribution(
        posterior.allocations(model, idata).values, states, np.log(np.sum(joint, axis=(1, 2)))
    )
    assert_mean(idata.posterior["b"][..., 0], np.sum(joint * first) / np.sum(joint))


@pytest.mark.slow
@WITH_AND_WITHOUT_MOVES
@pytest.mark.parametrize("has_disjoint_atoms", [True, False])
def test_nested_dp(has_disjoint_atoms, moves):
    data = models.prepare(Y, group=GROUP)
    with pm.Model(coords=data.coords | {"class": range(3)}) as model:
        w, v = models.stick_breaking("w", 0.8, 3), models.stick_breaking("v", 1.5, 2, dims=("class", "atom"))
        atom_indices = models.own_atoms(3, 2)
        parameters = (
            [parameter[atom_indices] for parameter in create_atoms(6)] if has_disjoint_atoms else create_atoms(2)
        )
        models.observe_groups("y", w, pm.NormalMixture.dist(v, *parameters), models.register_groups(data), Y)
    idata = fit_model(model, moves=moves, **LONG_RUN_OPTIONS)

    classes, rows, log_joint = [], [], []
    for outer, inner in product(product(range(3), repeat=3), product(range(2), repeat=len(Y))):
        row_classes, inner = np.array(outer)[GROUP], np.array(inner)
        classes.append(outer)
        rows.append(inner + 2 * row_classes * has_disjoint_atoms)
        log_row_prior = sum(
            compute_log_label_prior(inner[row_classes == class_index], 2, 1.5) for class_index in set(outer)
        )
        log_joint.append(compute_log_label_prior(outer, 3, 0.8) + log_row_prior + compute_log_evidence(rows[-1]))
    assert_partition_distribution(posterior.allocations(model, idata).values, classes, log_joint)
    assert_partition_distribution(posterior.allocations(model, idata, of="row").values, rows, log_joint)


def sample_variables(variables, draw_count=4_000):
    return pm.draw(variables, draw_count, random_seed=1, **FAST_COMPILE_OPTIONS)


def get_weights(model):
    return parse_likelihood(model).weights


def assert_iid_mean(draws, expected):
    assert abs(np.mean(draws) - expected) <= MAX_ABS_Z_SCORE * stats.sem(draws)


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "exact"), [(None, np.e * special.exp1(1)), (0.5, 2 / 3), (3.0, 1 / 4)])
def test_nested_groups_are_the_same_with_probability_one_over_one_plus_alpha(alpha, exact):
    model = models.nested_dp(Y, GROUP, alpha=alpha)
    assert_iid_mean(np.square(sample_variables(model["w"])).sum(axis=1), exact)
    assert parse_stick_breaking_prior(
        PriorParser(model), model["w"], "y"
    ).compute_coclustering_probability() == pytest.approx(exact, abs=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [1e-4, 2.0, 1e4])
def test_hdp_groups_go_from_one_atom_to_equal_with_alpha(alpha):
    model = models.hdp_mixture(Y, GROUP, alpha=alpha, gamma=1.0)
    global_weights, w = sample_variables([model["common"], get_weights(model)])
    np.testing.assert_allclose(w.sum(axis=-1), 1.0)
    assert_iid_mean(w[:, 0, 0] - global_weights[:, 0], 0.0)
    # Two rows share an atom with probability 1/2 across groups, and within one also by sharing a table.
    assert_iid_mean((w[:, 0] * w[:, 1]).sum(axis=-1), 0.5)
    assert np.square(w[:, 0]).sum(axis=-1).mean() == pytest.approx(
        (1 + alpha / 2) / (1 + alpha), abs=MAX_ABS_Z_SCORE * 0.25 / 4_000**0.5
    )
    assert (
        np.abs(w - global_weights[:, None]).max() < 0.03
        if alpha > 100
        else np.abs(w - global_weights[:, None]).max() > 0.9
    )


@pytest.mark.parametrize("atoms", ["shared", "fresh"])
def test_ar_weights_fall_geometrically(atoms):
    time = np.arange(7)
    model = models.ar_mixture(np.sqrt(time), time, atoms=atoms, pi=0.3, truncation=4)
    table = get_weights(model)
    w, global_weights, local_weights = (draws[0] for draws in sample_variables([table, *table.owner.inputs[1:]], 2))
    for t in time + 1:
        terms = [0.7**t * global_weights, *(0.3 * 0.7 ** (t - s) * local_weights[s - 1] * (s <= t) for s in time + 1)]
        np.testing.assert_allclose(w[t - 1], np.concatenate(terms) if atoms == "fresh" else sum(terms), atol=1e-14)
    np.testing.assert_allclose(w.sum(axis=1), 1.0)


def test_a_convex_mixture_with_zero_mixing_proportion_is_the_hdp():
    hdp, convex = models.hdp_mixture(Y, GROUP), models.convex_mixture(Y, GROUP, pi=1e-14)
    point = {
        name: value + np.random.default_rng(0).normal(size=value.shape) for name, value in hdp.initial_point().items()
    }
    renamed = {name.replace("w_log", "own_log"): value for name, value in point.items()}
    log_densities = [
        evaluate_expressions([model.logp()], {variable: values[variable.name] for variable in model.value_vars})
        for model, values in ((hdp, point), (convex, renamed))
    ]
    np.testing.assert_allclose(*log_densities, rtol=1e-9)
