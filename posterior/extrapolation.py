"""The support of a density regression's predictors, outside which its predictions depend mainly on the prior."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from stickbreak.models.inputs.robust_statistics import remove_outliers

RANGE_TOLERANCE = 0.05
"""The distance by which a value may exceed a column's range, as a fraction of that range."""

MAX_TREE_ROWS = 4_000


class ExtrapolationWarning(UserWarning):
    """New predictors lie outside the support of the fitted rows."""


class PredictorSupport:
    """The ranges of the numeric columns, and the neighbourhood of the fitted rows in standardized units."""

    def __init__(
        self, design: np.ndarray, names: list[str], is_numeric: np.ndarray, category_masks: Sequence[np.ndarray] = ()
    ) -> None:
        """Compute the ranges of `design`. `category_masks` has one mask of terms for each categorical column."""
        self.is_numeric, self.names, values = is_numeric, np.array(names)[is_numeric], design[:, is_numeric]
        inlier_columns = [remove_outliers(column) for column in values.T]
        self.lower_bounds, self.upper_bounds, self.scale = (
            np.array([statistic(inliers) for inliers in inlier_columns]) for statistic in (np.min, np.max, np.std)
        )
        self.design, self.category_masks = design, category_masks

    def find_out_of_range(self, design: np.ndarray) -> np.ndarray:
        """Return a mask, rows by numeric columns, of the values of `design` that are outside their column's range."""
        values, tolerance = design[:, self.is_numeric], RANGE_TOLERANCE * (self.upper_bounds - self.lower_bounds)
        return (values < self.lower_bounds - tolerance) | (values > self.upper_bounds + tolerance)

    def compute_neighbor_offsets(
        self, design: np.ndarray, min_distance: float = 0.75, factor: float = 2.0
    ) -> np.ndarray:
        """Return each row's standardized offset from the nearest fitted row, or zeros if it is within a threshold.

        The threshold is the larger of `min_distance` and `factor` times the 99th percentile of the fitted rows'
        nearest-neighbour distances. For each categorical column only rows of the same category are searched, and the
        longest offset over those columns is returned.
        """
        offsets = np.zeros((len(design), self.is_numeric.sum()))
        if not self.is_numeric.any():
            return offsets
        for mask in self.category_masks or [np.zeros_like(self.is_numeric)]:
            fitted_levels, new_levels = (
                matrix[:, mask] @ np.arange(1, mask.sum() + 1) for matrix in (self.design, design)
            )
            for level in np.intersect1d(fitted_levels, new_levels):
                rows = np.flatnonzero(new_levels == level)
                level_offsets = self._compute_offsets(
                    self.design[fitted_levels == level], design[rows], min_distance, factor
                )
                is_longer = np.square(level_offsets).sum(axis=1) > np.square(offsets[rows]).sum(axis=1)
                offsets[rows[is_longer]] = level_offsets[is_longer]
        return offsets

    def _compute_offsets(
        self, fitted_design: np.ndarray, new_design: np.ndarray, min_distance: float, factor: float
    ) -> np.ndarray:
        rows = np.unique((fitted_design[:, self.is_numeric] - self.lower_bounds) / self.scale, axis=0)
        rows = rows[:: -(-len(rows) // (MAX_TREE_ROWS * (25 if rows.shape[1] < 4 else 1)))]
        tree, points = KDTree(rows), (new_design[:, self.is_numeric] - self.lower_bounds) / self.scale
        neighbor_distance = (
            np.quantile(tree.query(rows[:: -(-len(rows) // 500)], 2)[0][:, 1], 0.99) if len(rows) > 1 else 0.0
        )
        distances, nearest = tree.query(points)
        return (points - rows[nearest]) * (distances > max(min_distance, factor * neighbor_distance))[:, None]

    def warn_if_extrapolating(self, design: np.ndarray, stacklevel: int, check_neighbors: bool = True) -> None:
        """Warn of rows outside a column's range, and with `check_neighbors` also of rows far from all fitted rows."""
        out_of_range, values = self.find_out_of_range(design), design[:, self.is_numeric]
        problems = [
            f"column {name!r} is outside the range of the fitted rows without far outliers, {low:.6g} to "
            f"{high:.6g}, in {is_outside.sum():,} of {len(design):,} rows, such as at {column[is_outside][0]:.6g}"
            for name, low, high, is_outside, column in zip(
                self.names.tolist(), self.lower_bounds, self.upper_bounds, out_of_range.T, values.T, strict=True
            )
            if is_outside.any()
        ]
        if check_neighbors and (offsets := self.compute_neighbor_offsets(design[~out_of_range.any(axis=1)])).any():
            name, row_count = self.names.tolist()[np.square(offsets).sum(axis=0).argmax()], offsets.any(axis=1).sum()
            problems.append(
                f"no fitted row is near {row_count:,} of {len(design):,} rows, mostly because of column {name!r}"
            )
        if problems:
            message = f"X: {'; '.join(problems)}. Predictions there depend mainly on the prior."
            warnings.warn(message, ExtrapolationWarning, stacklevel=stacklevel + 1)
