"""In-place dense linear algebra for small matrices, for which LAPACK would allocate and be slower."""

from math import sqrt
from typing import Any

import numpy as np

from stickbreak.kernels.jit.decorators import entry_point, inlined, kernel, reduction_kernel
from stickbreak.kernels.jit.simd import (
    broadcast_scalar,
    count_lanes,
    create_zero_vector,
    load_vector,
    multiply_add,
    store_vector,
    sum_lanes,
)


@reduction_kernel
def cholesky(matrix: np.ndarray, min_pivots: np.ndarray) -> None:
    """Replace the lower triangle of `matrix` by its Cholesky factor.

    Pivots are clamped to their known lower bounds `min_pivots`, which rounding could otherwise violate.
    """
    for j in range(len(matrix)):
        for m in range(j + 1):
            total = matrix[j, m]
            for k in range(m):
                total -= matrix[j, k] * matrix[m, k]
            matrix[j, m] = total / matrix[m, m] if m < j else sqrt(max(total, min_pivots[j]))


@kernel
def solve_lower(lower: np.ndarray, vector: np.ndarray) -> None:
    """Replace `vector` by `inv(lower) @ vector`."""
    for j in range(len(vector)):
        for m in range(j):
            vector[j] -= lower[j, m] * vector[m]
        vector[j] /= lower[j, j]


@kernel
def solve_transposed(lower: np.ndarray, vector: np.ndarray) -> None:
    """Replace `vector` by `inv(lower.T) @ vector`, using the first `len(vector)` rows and columns of `lower`."""
    for j in range(len(vector) - 1, -1, -1):
        vector[j] /= lower[j, j]
        for m in range(j):
            vector[m] -= lower[j, m] * vector[j]


@inlined
def add_scaled_vector(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    """Add `factor * source` to `target`."""
    if factor:
        for k in range(len(target)):
            target[k] += factor * source[k]


@inlined
def _combine_vectorized(
    offset: int, zero: Any, features: np.ndarray, coefficients: np.ndarray, start: int, out: np.ndarray, size: int
) -> int:
    """Process as many full SIMD vectors as fit from `offset` on, and return the offset after them."""
    while offset + count_lanes(zero) <= size:
        total = zero
        for m in range(len(coefficients)):
            total = multiply_add(
                total, broadcast_scalar(zero, coefficients[m]), load_vector(zero, features[m], start + offset)
            )
        store_vector(total, out, offset)
        offset += count_lanes(zero)
    return offset


@kernel
def combine_features(features: np.ndarray, coefficients: np.ndarray, start: int, out: np.ndarray, size: int) -> None:
    """Set `out[:size]` to `coefficients @ features[: len(coefficients), start : start + size]`."""
    offset = _combine_vectorized(0, create_zero_vector(out, 256), features, coefficients, start, out, size)
    offset = _combine_vectorized(offset, create_zero_vector(out, 64), features, coefficients, start, out, size)
    _combine_vectorized(offset, create_zero_vector(out, 0), features, coefficients, start, out, size)


@inlined
def _project_vectorized(
    offset: int, zero: Any, features: np.ndarray, count: int, start: int, vector: np.ndarray, size: int, out: np.ndarray
) -> int:
    """Process full SIMD vectors from `offset` on, four features at a time, and return the offset after them."""
    stop = size - (size - offset) % count_lanes(zero)
    for m in range(0, count * (stop > offset), 4):
        p, q = features[m], features[min(m + 1, count - 1)]
        r, s = features[min(m + 2, count - 1)], features[min(m + 3, count - 1)]
        a = b = c = d = zero
        for i in range(offset, stop, count_lanes(zero)):
            chunk = load_vector(zero, vector, i)
            a, b = (
                multiply_add(a, chunk, load_vector(zero, p, start + i)),
                multiply_add(b, chunk, load_vector(zero, q, start + i)),
            )
            c, d = (
                multiply_add(c, chunk, load_vector(zero, r, start + i)),
                multiply_add(d, chunk, load_vector(zero, s, start + i)),
            )
        sums = sum_lanes(a), sum_lanes(b), sum_lanes(c), sum_lanes(d)
        for j in range(4):
            if m + j < count:
                out[m + j] += sums[j]
    return stop


@kernel
def project_onto_features(
    features: np.ndarray, count: int, start: int, vector: np.ndarray, size: int, out: np.ndarray
) -> None:
    """Add `features[:count, start : start + size] @ vector[:size]` to `out[:count]`."""
    offset = _project_vectorized(0, create_zero_vector(vector, 64), features, count, start, vector, size, out)
    _project_vectorized(offset, create_zero_vector(vector, 0), features, count, start, vector, size, out)


@reduction_kernel
def weighted_dot(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return `sum(weights * first * second)`."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * first[i] * second[i]
    return total


@inlined
def invert_lower(lower: np.ndarray) -> None:
    """Invert the lower triangular matrix `lower` in place, and zero its upper triangle."""
    for j in range(len(lower)):
        lower[j, j] = reciprocal = 1 / lower[j, j]
        for m in range(j):
            total = 0.0
            for k in range(m, j):
                total += lower[j, k] * lower[k, m]
            lower[j, m] = -total * reciprocal
            lower[m, j] = 0.0


@entry_point
def compute_whitening_factors(matrices: np.ndarray, min_pivots: np.ndarray) -> None:
    """Replace each covariance in `matrices` by its inverse Cholesky factor. `min_pivots` holds tiny pivot bounds."""
    for index in range(len(matrices)):
        cholesky(matrices[index], min_pivots[index])
        invert_lower(matrices[index])


@entry_point
def restore_covariances(matrices: np.ndarray) -> None:
    """Invert `compute_whitening_factors` in place."""
    d = matrices.shape[1]
    for index in range(len(matrices)):
        matrix = matrices[index]
        invert_lower(matrix)
        for j in range(d - 1, -1, -1):
            for m in range(j, -1, -1):
                total = 0.0
                for k in range(m + 1):
                    total += matrix[j, k] * matrix[m, k]
                matrix[j, m] = matrix[m, j] = total
