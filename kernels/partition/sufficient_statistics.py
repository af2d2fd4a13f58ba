"""The sufficient statistics of a cluster: one row of (count, origin, sums, sums of products) for `d` columns.

The sums are of deviations from the origin, which is the first value added. This shifted-data algorithm avoids
cancellation in a narrow cluster far from zero. With `d = 0`, a row is the count and the unshifted sums of the values.
"""

import numpy as np

from stickbreak.kernels.jit.decorators import inlined

MOMENTS_COUNT = 0


def get_moments_width(d: int) -> int:
    """Return the length of a row of moments for `d` columns."""
    return 1 + 2 * d + d * d


@inlined
def add_observation(moments: np.ndarray, slot: int, values: np.ndarray, i: int, d: int) -> None:
    """Add `values[:, i]` to the moments of `slot`. If its count is zero, the other entries are stale and are reset."""
    for j in range(0 if d else len(values)):
        moments[slot, 1 + j] = values[j, i] + (moments[slot, 1 + j] if moments[slot, MOMENTS_COUNT] else 0.0)
    if moments[slot, MOMENTS_COUNT] == 0:
        for j in range(d):
            moments[slot, 1 + j] = values[j, i]
        for j in range(d + d * d):
            moments[slot, 1 + d + j] = 0.0
    moments[slot, MOMENTS_COUNT] += 1
    for j in range(d):
        deviation = values[j, i] - moments[slot, 1 + j]
        moments[slot, 1 + d + j] += deviation
        for m in range(j + 1):
            moments[slot, 1 + 2 * d + j * d + m] += deviation * (values[m, i] - moments[slot, 1 + m])


@inlined
def remove_observation(moments: np.ndarray, slot: int, value: float) -> None:
    """Remove the univariate observation `value` from the moments of `slot`."""
    deviation = value - moments[slot, 1]
    moments[slot, MOMENTS_COUNT] -= 1
    moments[slot, 2] -= deviation
    moments[slot, 3] -= deviation**2


@inlined
def copy_row(table: np.ndarray, source: int, target: int) -> None:
    """Copy `table[source]` to `table[target]`."""
    for j in range(table.shape[1]):
        table[target, j] = table[source, j]


@inlined
def merge_moments(moments: np.ndarray, first: int, second: int, target: int, d: int) -> None:
    """Write the moments of the union of the slots `first` and `second` to the slot `target`."""
    copy_row(moments, first, target)
    second_count = moments[second, MOMENTS_COUNT]
    moments[target, MOMENTS_COUNT] += second_count
    for j in range(1, 1 if d else moments.shape[1]):
        moments[target, j] += moments[second, j]
    for j in range(d):
        shift_j, second_sum = moments[second, 1 + j] - moments[first, 1 + j], moments[second, 1 + d + j]
        moments[target, 1 + d + j] += second_sum + second_count * shift_j
        for m in range(j + 1):
            shift_m, product_index = moments[second, 1 + m] - moments[first, 1 + m], 1 + 2 * d + j * d + m
            moments[target, product_index] += (
                moments[second, product_index]
                + shift_j * moments[second, 1 + d + m]
                + shift_m * (second_sum + second_count * shift_j)
            )


@inlined
def compute_mean(moments: np.ndarray, slot: int, j: int, d: int) -> float:
    """Return the mean of column `j` in `slot`, or zero if the slot is empty."""
    count = moments[slot, MOMENTS_COUNT]
    return moments[slot, 1 + j] + moments[slot, 1 + d + j] / count if count else 0.0


@inlined
def compute_scatter(moments: np.ndarray, slot: int, j: int, m: int, d: int) -> float:
    """Return the centred sum of products of columns `j` and `m <= j` in `slot`, or zero if the slot is empty."""
    count, products = moments[slot, MOMENTS_COUNT], moments[slot, 1 + 2 * d + j * d + m]
    return products - moments[slot, 1 + d + j] * moments[slot, 1 + d + m] / count if count else 0.0


@inlined
def compute_mean_and_variance(moments: np.ndarray, slot: int, j: int, d: int) -> tuple[float, float]:
    """Return the mean and variance of column `j` in the occupied `slot`, using one division."""
    inverse_count = 1 / moments[slot, MOMENTS_COUNT]
    mean_deviation = inverse_count * moments[slot, 1 + d + j]
    return moments[slot, 1 + j] + mean_deviation, abs(
        inverse_count * moments[slot, 1 + 2 * d + j * d + j] - mean_deviation**2
    )
