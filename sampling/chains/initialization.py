"""Overdispersed initial states, so that agreement between chains is evidence of convergence."""

from typing import Any, NamedTuple

import numpy as np

from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.model_spec import ModelSpec, ModelState
from stickbreak.compiler.priors.components.normal import NormalPrior
from stickbreak.compiler.priors.components.subjects import SubjectPrior
from stickbreak.compiler.priors.linear.shared_coefficients import SharedCoefficientPrior
from stickbreak.compiler.priors.weights.grouped import GroupWeightsState
from stickbreak.compiler.priors.weights.stick_breaking import StickBreakingPrior
from stickbreak.kernels.constants import SHARING_NONE
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN
from stickbreak.models.inputs.separated_clusters import (
    SeparatedClusters,
    find_clusters_by_group,
    find_separated_clusters,
)
from stickbreak.predictive.scipy_families import get_family_class

INITIAL_CLUSTER_COUNTS = (1, 30, 3, 10)
"""The initial number of row clusters, cycled by chain index."""

MAX_SURROGATE_INITIAL_CLUSTERS = 10
"""The limit with surrogate transitions (large data), where 30 narrow clusters would persist for many sweeps."""

INITIAL_CLASS_COUNTS = (1, np.inf, 3, 10)
"""The initial number of classes of groups, cycled by chain index. Infinity means as many as truncation allows."""


NARROW_START_INDEX = 1
"""The index into the two tuples of counts whose chain always starts from narrow components fitted to the data."""


class InitialLabels(NamedTuple):
    """Each row's component and each group's class. A model may use only one of the two."""

    rows: np.ndarray
    groups: np.ndarray


def initialize_chain(
    spec: ModelSpec, chain_index: int, rng: np.random.Generator, has_surrogate_transition: bool = False
) -> tuple[ModelState, InitialLabels, bool]:
    """Return a random state with any regression fitted to the data, labels, and whether those include narrow clusters.

    The number of random clusters depends on `chain_index`. Their boundaries are added to those of
    `find_separated_clusters` in every chain if that partition is decisive, and otherwise in one chain of four.
    """
    likelihood, state, start_index = (
        spec.likelihood,
        spec.sample_initial_state(rng),
        chain_index % len(INITIAL_CLUSTER_COUNTS),
    )
    if isinstance(spec, GenericModelSpec):
        values = spec.approximate_residuals[None]
    else:
        values = get_family_class(likelihood.family).prepare_values(likelihood.transformed_y)[
            : 1 if likelihood.family.is_discrete else None
        ]
        values[0] -= _fit_regression(spec.atoms, state, values[0], rng)
    weight_state, atom_state = spec.split_state(state)
    component_count = (
        GroupWeightsState(*weight_state).group_table.shape[1] + 1
        if _has_disjoint_atoms(spec)
        else likelihood.slots.shape[1]
    )
    max_cluster_count = component_count if likelihood.groups is None else max(component_count // 2, 1)
    max_cluster_count = (
        min(max_cluster_count, MAX_SURROGATE_INITIAL_CLUSTERS) if has_surrogate_transition else max_cluster_count
    )
    # Non-exchangeable components all start with rows, because no split move could fill an empty one.
    row_labels, group_labels = (
        assign_to_random_centers(
            values,
            min(INITIAL_CLUSTER_COUNTS[start_index], max_cluster_count) if spec.is_exchangeable else component_count,
            rng,
        ),
        np.zeros(0, int),
    )
    is_narrow, can_refine = (
        start_index == NARROW_START_INDEX,
        spec.is_exchangeable and not likelihood.family.is_discrete,
    )
    if can_refine and component_count > 1 and not isinstance(spec.atoms, SubjectPrior):
        is_regression = not likelihood.sum_shift_terms().type.broadcastable[0]
        points, is_log_scale = (
            (values.T, False) if is_regression else (likelihood.y.reshape(len(row_labels), -1), likelihood.is_log_scale)
        )
        optional_group_index = None if likelihood.groups is None else likelihood.groups.index
        if optional_group_index is not None and (
            partitions := find_clusters_by_group(points, optional_group_index, log=is_log_scale)
        ):
            is_shared = likelihood.n_components == component_count
            row_labels, is_narrow = (
                _label_by_group(
                    partitions, np.log(points) if is_log_scale else points, optional_group_index, is_shared
                ),
                True,
            )
            row_labels = _merge_adjacent_labels(row_labels, component_count)
        else:
            row_labels, is_narrow = _refine_labels(row_labels, points, is_log_scale, component_count, is_narrow)
    if spec.atoms.is_ordered:
        table, _ = atom_state
        _initialize_ordered_means(table, values[0], row_labels)
    if likelihood.groups and likelihood.is_allocated_by_group:
        group_index, group_count = likelihood.groups.index, likelihood.groups.group_count
        group_means = np.bincount(group_index, values[0], group_count) / np.maximum(
            np.bincount(group_index, minlength=group_count), 1
        )
        group_labels = assign_to_random_centers(
            group_means[None], int(min(INITIAL_CLASS_COUNTS[start_index], max(2 * likelihood.n_labels // 3, 1))), rng
        )
        if can_refine and likelihood.has_subjects and likelihood.n_labels > 1:
            group_labels, is_narrow = _refine_labels(
                group_labels, group_means[:, None], False, likelihood.n_labels, is_narrow
            )
        row_labels = likelihood.slots[
            group_labels[group_index] % len(likelihood.slots), row_labels % likelihood.slots.shape[1]
        ]
    elif likelihood.groups and _has_disjoint_atoms(spec):
        has_global_stick = getattr(spec.weights, "kind", SHARING_NONE) != SHARING_NONE
        row_labels = row_labels + component_count * (likelihood.groups.index + has_global_stick) * (
            not has_global_stick or start_index % 2
        )
    return state, InitialLabels(row_labels, group_labels), is_narrow


def _refine_labels(
    labels: np.ndarray, points: np.ndarray, is_log_scale: bool, max_count: int, is_narrow: bool
) -> tuple[np.ndarray, bool]:
    """Return `labels` split by the separated clusters of `points` if those are decisive or `is_narrow`, and a flag.

    The flag is whether they were split. To stay within `max_count` clusters, the random boundaries are dropped, and
    then adjacent clusters are merged.
    """
    clusters = find_separated_clusters(points, log=is_log_scale)
    if not (is_narrow or clusters.is_decisive):
        return labels, False
    fitted_labels = clusters.assign_labels(np.log(points) if is_log_scale else points)
    distinct, refined = np.unique(fitted_labels * (labels.max() + 1) + labels, return_inverse=True)
    return refined if len(distinct) <= max_count else _merge_adjacent_labels(fitted_labels, max_count), True


def _label_by_group(
    partitions: list[SeparatedClusters], points: np.ndarray, group_index: np.ndarray, is_shared: bool
) -> np.ndarray:
    """Label each group's `points` by its own partition. Where atoms are shared, groups get disjoint labels."""
    labels, offset = np.zeros(len(points), int), 0
    for group, partition in enumerate(partitions):
        labels[group_index == group] = offset + partition.assign_labels(points[group_index == group])
        offset += partition.cluster_count * is_shared
    return labels


def _merge_adjacent_labels(labels: np.ndarray, max_count: int) -> np.ndarray:
    return labels * min(max_count, labels.max() + 1) // (labels.max() + 1)


def _has_disjoint_atoms(spec: ModelSpec) -> bool:
    return isinstance(getattr(spec.weights, "local_prior", None), StickBreakingPrior)


def _fit_regression(atoms: Any, state: ModelState, y: np.ndarray, rng: np.random.Generator) -> np.ndarray | float:
    """Fit any shared regression coefficients in `state` to `y`, in place, and return each row's shift."""
    prior = getattr(atoms, "normal", getattr(atoms, "residuals", atoms))
    if isinstance(prior, NormalPrior):
        *_, shared = state
        coefficients, centre = shared[1:], prior.means.centre.mean()
    elif isinstance(prior, SubjectPrior):
        *_, coefficients, _noise, _effects = state
        centre = prior.basis @ prior.class_coefficients.centre
    else:
        return 0.0
    if prior.coefficients.dims:
        coefficients[:] = _fit_robust_coefficients(prior.coefficients, y - centre, rng)
    return prior.coefficients.compute_shifts(coefficients, np.arange(len(y)))


def _fit_robust_coefficients(prior: SharedCoefficientPrior, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fit least absolute deviations, which resists outliers, to a resample of `y` by reweighted least squares."""
    rows = rng.integers(len(y), size=min(len(y), 2_000))
    design = prior.design[:, rows].T * prior.sd
    target = y[rows] - prior.offset[rows] - prior.centre @ prior.design[:, rows]
    whitened_coefficients = np.zeros(len(prior.sd))
    for _ in range(8):
        abs_residuals = np.abs(target - design @ whitened_coefficients)
        weights = np.maximum(abs_residuals, 0.1 * np.median(abs_residuals) or 1.0) ** -0.5
        whitened_coefficients = np.linalg.lstsq(design * weights[:, None], target * weights)[0]
    return prior.centre + whitened_coefficients * prior.sd


def assign_to_random_centers(points: np.ndarray, center_count: int, rng: np.random.Generator) -> np.ndarray:
    """Label each of `points`, columns by points, by the nearest of up to `center_count` centers.

    Centers are chosen by k-means++ seeding (Arthur and Vassilvitskii, 2007), and numbered by their first coordinate.
    """
    points = (points - points.mean(axis=1, keepdims=True)) / np.maximum(points.std(axis=1, keepdims=True), 1e-300)
    center_indices = [rng.integers(points.shape[1])]
    labels, min_distances = np.zeros(points.shape[1], int), ((points - points[:, center_indices]) ** 2).sum(axis=0)
    while len(center_indices) < center_count and min_distances.any():
        center_indices.append(rng.choice(len(min_distances), p=min_distances / min_distances.sum()))
        distances = ((points - points[:, center_indices[-1:]]) ** 2).sum(axis=0)
        labels[distances < min_distances] = len(center_indices) - 1
        min_distances = np.minimum(min_distances, distances)
    return np.argsort(np.argsort(points[0, center_indices]))[labels]


def _initialize_ordered_means(table: np.ndarray, y: np.ndarray, labels: np.ndarray) -> None:
    """Set the ordered means in `table` to the cluster means of `y`: each can move only between its neighbours."""
    cluster_means = np.bincount(labels, y) / np.bincount(labels)
    spacing = np.ptp(y) or 1.0
    table[: len(cluster_means), COMPONENT_MEAN] = cluster_means
    table[len(cluster_means) :, COMPONENT_MEAN] = cluster_means[-1] + spacing * np.arange(
        1, len(table) - len(cluster_means) + 1
    )
