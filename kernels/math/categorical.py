"""Vectorized normalization and categorical draws from log densities of shape (components, rows)."""

from typing import Any

import numpy as np

from stickbreak.kernels.jit.decorators import inlined
from stickbreak.kernels.math.counter_rng import get_stream_uniform
from stickbreak.kernels.math.elementary import exp_negative

MAX_UNIFORM = 1 - 2.0**-24
"""The largest factor whose product with a total is less than that total in single precision."""


@inlined
def pad_to_vector_width(size: int) -> int:
    """Round `size` up to a multiple of 16, which is faster than a remainder loop. The extra rows hold stale data."""
    return (size + 15) // 16 * 16


@inlined
def update_row_max(row_max: np.ndarray, log_densities: np.ndarray) -> None:
    """Set `row_max` to the elementwise maximum of itself and `log_densities`."""
    for i in range(len(log_densities)):
        row_max[i] = log_densities[i] if log_densities[i] > row_max[i] else row_max[i]


@inlined
def accumulate_probabilities(
    log_densities: np.ndarray, row_max: np.ndarray, totals: np.ndarray, component_count: int, row_count: int
) -> None:
    """Replace `log_densities` by cumulative sums of `exp(log_densities - row_max)` on axis 0, and fill `totals`."""
    for i in range(row_count):
        totals[i] = 0.0
    for k in range(component_count):
        buffer = log_densities[k]
        for i in range(row_count):
            totals[i] += exp_negative(buffer[i] - row_max[i])
            buffer[i] = totals[i]


@inlined
def sample_row_components(
    cumulative_sums: np.ndarray,
    totals: np.ndarray,
    labels: np.ndarray,
    component_count: int,
    row_count: int,
    key: Any,
    start: int,
) -> None:
    """Draw each row's component from `cumulative_sums` into `labels`, overwriting `totals`.

    The uniforms are those of stream `key`, from position `start` on.
    """
    for i in range(row_count):
        labels[i], totals[i] = 0, totals[i] * min(get_stream_uniform(key, start + i), MAX_UNIFORM)
    for k in range(component_count - 1):
        buffer = cumulative_sums[k]
        for i in range(row_count):
            labels[i] += buffer[i] <= totals[i]
