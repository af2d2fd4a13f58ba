"""Estimators of the location, scale and resolution of data that are robust to outliers and ties."""

import numpy as np

MAD_TO_SD = 1.4826
MIN_SD_PER_RESOLUTION = 0.75
"""The minimum standard deviation of a component, as a fraction of the data's resolution."""
OUTLIER_THRESHOLD = 30
"""The distance from the median, in robust scales, beyond which a value is an extreme outlier."""


def robust_scale(values: np.ndarray) -> float:
    """Estimate a standard deviation from the median absolute deviation of `values`.

    Values at the median are excluded, so the result is positive however many are tied there.
    """
    distances = np.abs(values - np.median(values))
    return MAD_TO_SD * float(np.median(distances[distances > 1e-14 * distances.max()]))


def find_inliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of the `values` within `OUTLIER_THRESHOLD` robust scales of the median.

    If over 5% lie beyond that, the mask selects all of them.
    """
    if np.ptp(values):
        is_inlier = np.abs(values - np.median(values)) <= OUTLIER_THRESHOLD * robust_scale(values)
        if is_inlier.sum() >= 0.95 * len(values) - 1:
            return is_inlier
    return np.ones(len(values), bool)


def remove_outliers(values: np.ndarray) -> np.ndarray:
    """Return the `values` that `find_inliers` selects."""
    return values[find_inliers(values)]


def compute_residuals(y: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return the least-squares residuals of `y`, a vector or a matrix, on an intercept and the columns of `X`."""
    centred, standardized = (
        y - y.mean(axis=0),
        (X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0), X.std(axis=0), np.inf),
    )
    return centred - standardized @ np.linalg.lstsq(standardized, centred)[0]


def compute_residual_sd(y: np.ndarray, X: np.ndarray) -> float:
    """Return the least-squares residual standard deviation, or that of `y` if there are too few rows."""
    degrees_of_freedom = len(y) - X.shape[1] - 1
    return float(
        np.linalg.norm(compute_residuals(y, X)) / degrees_of_freedom**0.5 if degrees_of_freedom > 0 else y.std()
    )


def estimate_residual_scale(y: np.ndarray, X: np.ndarray) -> float:
    """Estimate the robust scale of the residuals of `y` on `X`: the minimum with and without winsorizing `y`."""
    scale, centred = robust_scale(y), y - np.median(y)
    if len(y) <= X.shape[1] + 1:
        return scale
    residuals, clipped_residuals = compute_residuals(
        np.column_stack([centred, np.clip(centred, -10 * scale, 10 * scale)]), X
    ).T
    if np.abs(residuals).max() < 1e-11 * scale:
        raise ValueError("y is an exact linear function of X, which leaves no residuals. Drop the column that gives y.")
    return min(robust_scale(residuals), robust_scale(clipped_residuals))


def estimate_resolution(values: np.ndarray, *, log: bool = False) -> float:
    """Estimate the step to which `values` were rounded, or return zero if no two are tied.

    It is the median distance from a tied value to its nearest neighbour, with each value weighted by its number of
    tied pairs. An isolated repeated value is no evidence of rounding, so the median difference between consecutive
    distinct values is an upper bound. With `log` the step is converted to the log scale at the 0.1 quantile of the
    tied values, where it is coarse.
    """
    sorted_values = np.sort(values)
    tolerance = 1e-12 * (np.minimum(sorted_values, robust_scale(values)) if log else robust_scale(values))
    starts = np.flatnonzero(np.diff(sorted_values, prepend=-np.inf) > tolerance)
    counts = np.diff(starts, append=len(values)).astype(float)
    pair_counts = counts * (counts - 1)
    if not pair_counts.any():
        return 0.0
    differences = np.diff(sorted_values[starts])
    nearest_distances = np.minimum(np.append(differences, np.inf), np.append(np.inf, differences))
    step = min(_compute_weighted_quantile(nearest_distances, pair_counts, 0.5), float(np.median(differences)))
    return float(np.log1p(step / _compute_weighted_quantile(sorted_values[starts], pair_counts, 0.1))) if log else step


def _compute_weighted_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
