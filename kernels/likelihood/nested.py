"""The log density of groups whose class is a mixture, as in the nested Dirichlet process.

Evaluating every component of every class at every row would cost more than sampling. So each class's density is first
bounded from above on `BOUND_BIN_COUNT` bins, and a class is evaluated only at the groups where it is not negligible.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import entry_point, inlined, reduction_kernel
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE, ROW_BLOCK_SIZE
from stickbreak.kernels.likelihood.group_mixture import GroupMixtureOutputs, marginalize_classes
from stickbreak.kernels.likelihood.row_mixture import PRUNING_MARGIN, MixtureScratch, load_rows, score_rows
from stickbreak.kernels.math.elementary import exp_negative
from stickbreak.kernels.math.segments import Segments, get_group_rows

BOUND_BIN_COUNT = 32


class ClassBounds(NamedTuple):
    """Scratch space for pruning classes by upper bounds on their log densities.

    Attributes
    ----------
    edges, bounds
        The bin edges, of which the outer two are infinite, and the upper bounds, bins by classes.
    log_densities
        Rows (sorted by group) by classes: initially the bounds, then the exact values for classes that are not pruned.
    best_classes, score_thresholds
        Each group's class with the highest score, and the score below which another class is pruned.
    min_log_densities
        Groups by classes: the minimum of `log_densities` over the group's rows.
    queue
        The rows to evaluate: their indices in group order, and their indices in the data.
    """

    edges: np.ndarray
    bounds: np.ndarray
    log_densities: np.ndarray
    best_classes: np.ndarray
    score_thresholds: np.ndarray
    min_log_densities: np.ndarray
    queue: np.ndarray

    @classmethod
    def create(cls, values: np.ndarray, group_count: int, class_count: int) -> ClassBounds:
        """Allocate scratch space, with equal bins between the 0.5% and 99.5% quantiles of `values`."""
        low, high = np.quantile(values[:: len(values) // 2_000 + 1], [0.005, 0.995])
        edges = np.concatenate([[-np.inf], np.linspace(low, max(high, low + 1e-100), BOUND_BIN_COUNT - 1), [np.inf]])
        workspace = (
            np.zeros((BOUND_BIN_COUNT, class_count)),
            np.zeros((len(values) + 1, class_count)),
            np.zeros(group_count, np.int64),
        )
        return cls(
            edges,
            *workspace,
            np.zeros(group_count),
            np.zeros((group_count, class_count)),
            np.zeros((2, len(values)), np.uint32),
        )


@entry_point
def evaluate_nested_mixture(
    kernel: Any,
    log_class_weights: np.ndarray,
    offsets: np.ndarray,
    log_weights: np.ndarray,
    log_peaks: np.ndarray,
    slots: np.ndarray,
    groups: Segments,
    values: np.ndarray,
    shifts: np.ndarray,
    keys: np.ndarray,
    out: GroupMixtureOutputs,
    class_bounds: ClassBounds,
    scratch: MixtureScratch,
) -> None:
    """Fill `out` for classes that are mixtures of normals."""
    for draw in range(len(keys)):
        table, scores = kernel.table[draw * log_peaks.shape[1] :], out.probabilities[draw]
        for class_index in range(len(slots)):
            _compute_bin_bounds(
                table,
                log_weights[draw, class_index],
                log_peaks[draw],
                slots[class_index],
                offsets[draw, class_index],
                class_bounds,
                class_index,
                scratch.row_sum,
            )
        _look_up_row_bounds(values[0], shifts, draw, groups, class_bounds)
        _sum_group_scores(log_class_weights[draw], groups, class_bounds, scores)
        for is_second_pass in range(2):
            for class_index in range(len(slots)):
                queued_count = _enqueue_rows(groups, class_bounds, scores, class_index, is_second_pass)
                for start in range(0, queued_count, ROW_BLOCK_SIZE):
                    sorted_indices, rows = (
                        class_bounds.queue[0, start:],
                        class_bounds.queue[1, start : min(start + ROW_BLOCK_SIZE, queued_count)],
                    )
                    load_rows(values, rows, shifts, draw, offsets[draw, class_index], scratch.values)
                    score_rows(
                        kernel, log_weights[draw, class_index], log_peaks, draw, slots[class_index], len(rows), scratch
                    )
                    for i in range(len(rows)):
                        class_bounds.log_densities[sorted_indices[i], class_index] = scratch.row_max[i] + log(
                            scratch.row_sum[i]
                        )
            if not is_second_pass:
                _set_score_thresholds(log_class_weights[draw], groups, class_bounds)
        _sum_group_scores(log_class_weights[draw], groups, class_bounds, scores)
        for group in range(len(scores)):
            rows, log_densities = get_group_rows(groups, group), class_bounds.log_densities[groups.starts[group] :]
            marginalize_classes(out, draw, group, rows, scores[group], log_densities, keys[draw])


@reduction_kernel
def _compute_bin_bounds(
    table: np.ndarray,
    log_weights: np.ndarray,
    log_peaks: np.ndarray,
    slots: np.ndarray,
    offset: float,
    class_bounds: ClassBounds,
    class_index: int,
    bin_sums: np.ndarray,
) -> None:
    """Bound the log density of a class on each bin, by evaluating each component at the point nearest to its mean."""
    max_log_peak, edges = -np.inf, class_bounds.edges
    for k in range(len(slots)):
        max_log_peak = max(max_log_peak, log_weights[k] + log_peaks[slots[k]])
    for bin_index in range(BOUND_BIN_COUNT):
        bin_sums[bin_index] = 0.0
    for k in range(len(slots)):
        mean, curvature = table[slots[k], COMPONENT_MEAN] + offset, 0.5 / table[slots[k], COMPONENT_VARIANCE]
        log_peak = log_weights[k] + log_peaks[slots[k]] - max_log_peak
        for bin_index in range(BOUND_BIN_COUNT):
            bin_sums[bin_index] += exp_negative(
                log_peak - curvature * max(edges[bin_index] - mean, mean - edges[bin_index + 1], 0.0) ** 2
            )
    for bin_index in range(BOUND_BIN_COUNT):
        class_bounds.bounds[bin_index, class_index] = max_log_peak + log(bin_sums[bin_index])


@inlined
def _look_up_row_bounds(
    values: np.ndarray, shifts: np.ndarray, draw: int, groups: Segments, class_bounds: ClassBounds
) -> None:
    low, inverse_bin_width = (
        class_bounds.edges[1],
        (BOUND_BIN_COUNT - 2) / (class_bounds.edges[-2] - class_bounds.edges[1]),
    )
    for sorted_index, row in enumerate(groups.rows):
        value = values[row] - (shifts[draw, row] if len(shifts) else 0.0)
        bounds = class_bounds.bounds[
            int(min(1 + (value - low) * inverse_bin_width, BOUND_BIN_COUNT - 1.0)) if value >= low else 0
        ]
        for class_index in range(len(bounds)):
            class_bounds.log_densities[sorted_index, class_index] = bounds[class_index]


@inlined
def _sum_group_scores(
    log_class_weights: np.ndarray, groups: Segments, class_bounds: ClassBounds, scores: np.ndarray
) -> None:
    for group in range(len(scores)):
        group_scores, minima, best_class = scores[group], class_bounds.min_log_densities[group], 0
        for k in range(len(group_scores)):
            group_scores[k], minima[k] = (
                log_class_weights[k],
                0.0 if groups.starts[group] == groups.starts[group + 1] else np.inf,
            )
        for sorted_index in range(groups.starts[group], groups.starts[group + 1]):
            log_densities = class_bounds.log_densities[sorted_index]
            for k in range(len(group_scores)):
                group_scores[k] += log_densities[k]
                minima[k] = log_densities[k] if log_densities[k] < minima[k] else minima[k]
        for k in range(len(group_scores)):
            best_class = k if group_scores[k] > group_scores[best_class] else best_class
        class_bounds.best_classes[group] = best_class


@inlined
def _set_score_thresholds(log_class_weights: np.ndarray, groups: Segments, class_bounds: ClassBounds) -> None:
    """Set each group's threshold to `PRUNING_MARGIN` below its best class's lowest leave-one-row-out score."""
    for group in range(len(class_bounds.best_classes)):
        best_score, max_log_density = log_class_weights[class_bounds.best_classes[group]], -np.inf
        for sorted_index in range(groups.starts[group], groups.starts[group + 1]):
            best_score += class_bounds.log_densities[sorted_index, class_bounds.best_classes[group]]
            max_log_density = max(
                max_log_density, class_bounds.log_densities[sorted_index, class_bounds.best_classes[group]]
            )
        class_bounds.score_thresholds[group] = best_score - max_log_density - PRUNING_MARGIN


@inlined
def _enqueue_rows(
    groups: Segments, class_bounds: ClassBounds, scores: np.ndarray, class_index: int, is_second_pass: int
) -> int:
    """Queue the rows at which to evaluate `class_index`, and return their count.

    The first pass queues the groups whose best class it is. The second queues the others, unless it is pruned there.
    """
    queued_count = 0
    for group in range(len(scores)):
        is_best = class_bounds.best_classes[group] == class_index
        if (
            (
                not is_best
                and not scores[group, class_index] - class_bounds.min_log_densities[group, class_index]
                < class_bounds.score_thresholds[group]
            )
            if is_second_pass
            else is_best
        ):
            for sorted_index in range(groups.starts[group], groups.starts[group + 1]):
                class_bounds.queue[0, queued_count], class_bounds.queue[1, queued_count] = (
                    sorted_index,
                    groups.rows[sorted_index],
                )
                queued_count += 1
    return queued_count
