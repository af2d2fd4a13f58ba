"""Seeded simulators of subjects and of related groups, which return the true parameters with the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stickbreak.datasets.simulate import RESIDUAL_DISTRIBUTIONS, Simulation, simulate_mixture

FAMILIES = ("hdp", "nested", "convex", "ar", "independent", "pooled", "shift")
ATOMS, ATOM_SD = np.array([-6.0, -3.0, 0.0, 3.0, 6.0]), 0.6
NESTED_WEIGHTS = np.array([[0.5, 0.0, 0.5, 0.0, 0.0], [0.0, 0.3, 0.0, 0.7, 0.0], [0.2, 0.0, 0.0, 0.3, 0.5]])


def simulate_subjects(
    subjects: int,
    *,
    rows: int = 6,
    weights: Sequence[float] = (0.5, 0.3, 0.2),
    means: Sequence[float] = (0.0, 4.0, 10.0),
    spread: float = 0.0,
    residuals: str = "normal",
    random_seed: int | None = None,
) -> Simulation:
    """Draw a ``group`` and ``y`` for subjects in classes, each with `rows` rows on average and at least one.

    A subject's mean is normal about its class's mean, with standard deviation `spread`. `residuals` is as in
    `simulate_regression`. The labels are the subjects' classes, and the density is that of the residuals.
    """
    if residuals not in RESIDUAL_DISTRIBUTIONS:
        raise ValueError(f"residuals must be one of {', '.join(RESIDUAL_DISTRIBUTIONS)}, not {residuals!r}.")
    rng = np.random.default_rng(random_seed)
    subject_means = simulate_mixture(
        subjects, weights=weights, means=means, sds=[spread] * len(means), random_seed=_sample_seed(rng)
    )
    group, residual_parameters = (
        _sample_group_index(subjects, rows, rng),
        dict(zip(("weights", "means", "sds"), RESIDUAL_DISTRIBUTIONS[residuals], strict=True)),
    )
    noise, effects = (
        simulate_mixture(len(group), **residual_parameters, random_seed=_sample_seed(rng)),
        subject_means.data["y"].to_numpy(),
    )
    data = pd.DataFrame({"group": group, "y": effects[group] + noise.data["y"]})
    return Simulation(data, subject_means.labels, subject_means.parameters | {"effects": effects}, noise.density)


def simulate_curves(
    subjects: int, *, rows: int = 8, clusters: int = 3, deviation: float = 0.3, random_seed: int | None = None
) -> Simulation:
    """Draw a ``group``, ``cohort``, ``time`` and ``y`` for curves in clusters, at irregular times from 0 to 1.

    Cluster ``k`` has the curve ``3 t + 2 sin(2 pi (t + k / clusters))``. Each subject adds a random intercept and slope
    of sd `deviation`, and each row normal noise of sd 0.3, whose density is returned. The first of two cohorts favours
    low ``k`` and the second high ``k``. The parameters hold the curves on a grid of times.
    """
    from scipy import stats

    def evaluate_curves(time: np.ndarray, cluster: np.ndarray) -> np.ndarray:
        return 3 * time + 2 * np.sin(2 * np.pi * (time + cluster / clusters))

    rng = np.random.default_rng(random_seed)
    cohort, group = np.arange(subjects) % 2, _sample_group_index(subjects, rows, rng)
    labels = (rng.beta(1 + cohort, 2 - cohort) * clusters).astype(int)
    time, random_effects = rng.random(len(group)), rng.normal(0, deviation, (subjects, 2))[group]
    y = (
        evaluate_curves(time, labels[group])
        + random_effects[:, 0]
        + random_effects[:, 1] * (2 * time - 1)
        + rng.normal(0, 0.3, len(group))
    )
    grid, data = np.linspace(0, 1, 101), {"group": group, "cohort": cohort[group], "time": time, "y": y}
    parameters = {"time": grid, "curves": evaluate_curves(grid, np.arange(clusters)[:, None])}
    return Simulation(pd.DataFrame(data), labels, parameters, stats.norm(0, 0.3).pdf)


def simulate_groups(groups: int, *, rows: int = 50, family: str = "hdp", random_seed: int | None = None) -> Simulation:
    """Draw a ``group`` and ``y`` for groups of `rows` rows on average, whose densities are mixtures of normals.

    `family` sets their dependence: ``"hdp"``, five shared atoms with group-specific weights; ``"nested"``, three
    distributions that are assigned cyclically; ``"convex"``, 60% global and the rest on a group-specific atom;
    ``"ar"``, 30% of the weight moved to one of the five atoms in each period; ``"independent"``, two atoms for each
    group; ``"pooled"``, identical distributions; or ``"shift"``, one normal each.

    The labels are the rows' atoms. The parameters ``weights`` and ``means``, and the result of the density, have a row
    for each group.
    """
    from scipy import stats

    if family not in FAMILIES:
        raise ValueError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}.")
    rng = np.random.default_rng(random_seed)
    weights, means = np.broadcast_arrays(*_sample_group_mixtures(family, groups, rng))
    group = _sample_group_index(groups, rows, rng)
    labels = (rng.random((len(group), 1)) > np.cumsum(weights, axis=1)[group, :-1]).sum(axis=1)

    def compute_density(points: ArrayLike) -> np.ndarray:
        return (weights[..., None] * stats.norm.pdf(np.ravel(points), means[..., None], ATOM_SD)).sum(axis=1)

    data = pd.DataFrame({"group": group, "y": rng.normal(means[group, labels], ATOM_SD)})
    return Simulation(data, labels, {"weights": weights, "means": means}, compute_density)


def _sample_group_mixtures(family: str, groups: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    group_atoms = rng.normal(0, 4, (groups, 2))
    if family == "hdp":
        return rng.dirichlet(np.full(len(ATOMS), 0.4), groups), ATOMS
    if family in ("nested", "pooled"):
        return NESTED_WEIGHTS[np.arange(groups) % len(NESTED_WEIGHTS) * (family == "nested")], ATOMS
    if family == "convex":
        return np.array([0.3, 0.3, 0.4]), np.column_stack([np.full((groups, 2), [-3.0, 3.0]), group_atoms[:, 0]])
    if family != "ar":
        return np.array([0.6, 0.4] if family == "independent" else [1.0, 0.0]), group_atoms
    weights = [np.full(len(ATOMS), 1 / len(ATOMS))]
    for atom in rng.integers(len(ATOMS), size=groups):
        weights.append(0.7 * weights[-1] + 0.3 * (np.arange(len(ATOMS)) == atom))
    return np.array(weights[1:]), ATOMS


def _sample_group_index(groups: int, rows: int, rng: np.random.Generator) -> np.ndarray:
    return np.repeat(np.arange(groups), 1 + rng.poisson(rows - 1, groups))


def _sample_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
