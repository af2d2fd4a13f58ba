"""The log density of groups whose rows share a class, and of each row given the other rows of its group."""

from math import log
from typing import Any, NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import inlined, reduction_kernel
from stickbreak.kernels.math.counter_rng import get_stream_uniform
from stickbreak.kernels.math.elementary import exp_negative


class GroupMixtureOutputs(NamedTuple):
    """For each draw: the log densities of rows and groups, and each group's class probabilities and sampled class."""

    rows: np.ndarray
    group_log_densities: np.ndarray
    probabilities: np.ndarray
    labels: np.ndarray

    @classmethod
    def create(
        cls, draw_count: int, row_count: int, group_count: int, class_count: int, keep_probabilities: bool = True
    ) -> GroupMixtureOutputs:
        """Allocate the outputs. Unless `keep_probabilities`, all draws and groups share one vector of probabilities."""
        shape = draw_count, group_count
        probabilities = np.empty((*(shape if keep_probabilities else (1, 1)), class_count))
        return cls(np.empty((draw_count, row_count)), np.empty(shape), probabilities, np.empty(shape, np.int32))


@reduction_kernel
def _compute_logsumexp_difference(scores: np.ndarray, subtrahend: np.ndarray, sign: float) -> float:
    """Return `log(sum(exp(scores - sign * subtrahend)))`."""
    max_score, total = -np.inf, 0.0
    for k in range(len(scores)):
        max_score = max(max_score, scores[k] - sign * subtrahend[k])
    for k in range(len(scores)):
        total += exp_negative(scores[k] - sign * subtrahend[k] - max_score)
    return max_score + log(total)


@inlined
def marginalize_classes(
    out: GroupMixtureOutputs,
    draw: int,
    group: int,
    rows: np.ndarray,
    scores: np.ndarray,
    loo_log_densities: np.ndarray,
    key: Any,
) -> None:
    """Marginalize the class of `group`, convert the log joint densities in `scores` to probabilities, and sample it.

    `loo_log_densities` holds each row's log density in each class, given the group's other rows. Subtracting it from
    `scores` yields the log joint density of those other rows.
    """
    group_log_density = out.group_log_densities[draw, group] = _compute_logsumexp_difference(
        scores, loo_log_densities[0], 0.0
    )
    for i in range(len(rows)):
        out.rows[draw, rows[i]] = group_log_density - _compute_logsumexp_difference(scores, loo_log_densities[i], 1.0)
    threshold, label = get_stream_uniform(key, -1 - group), 0
    for k in range(len(scores)):
        scores[k] = exp_negative(scores[k] - group_log_density)
        label = k if threshold >= 0 and scores[k] > 1e-30 else label
        threshold -= scores[k]
    out.labels[draw, group] = label
