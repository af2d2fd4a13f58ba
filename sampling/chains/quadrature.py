"""Compression of many values into a few weighted quadrature points that approximate any smooth sum over them."""

import heapq

import numpy as np

QUADRATURE_BIN_COUNT = 64


def compute_quadrature_points(values: np.ndarray) -> np.ndarray:
    """Return two quadrature points for each of up to `QUADRATURE_BIN_COUNT` bins: nodes in row 0 and weights in row 1.

    Each pair is a two-point Gaussian quadrature rule, which matches its bin's count and first three moments. The error
    is then proportional to ``count * width**4``, so the bin that maximizes this is bisected next.
    """
    bins = [(0.0, 0, np.sort(values))]
    while len(bins) < QUADRATURE_BIN_COUNT and (len(bins) == 1 or bins[0][0] < 0):
        _, bin_start, bin_values = heapq.heappop(bins)
        split_index = max(int(np.searchsorted(bin_values, (bin_values[0] + bin_values[-1]) / 2)), 1)
        for start, half in ((bin_start, bin_values[:split_index]), (bin_start + split_index, bin_values[split_index:])):
            heapq.heappush(bins, (-(len(half) ** 0.25) * (half[-1] - half[0]), start, half))
    points = np.hstack([_compute_two_point_rule(bin_values) for *_, bin_values in bins])
    return np.pad(points, ((0, 0), (0, -points.shape[1] % 16)))


def _compute_two_point_rule(values: np.ndarray) -> np.ndarray:
    mean, sd = values.mean(), values.std()
    skew = np.mean(((values - mean) / sd) ** 3) if sd else 0.0
    standardized_nodes = skew / 2 + np.array([-1, 1]) * np.sqrt(1 + skew**2 / 4)
    return np.array([mean + sd * standardized_nodes, len(values) / (1 + standardized_nodes**2)])
