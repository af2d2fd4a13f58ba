"""The B-spline basis of curves over time."""

from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from stickbreak.models.inputs.group_labels import as_labels
from stickbreak.models.inputs.validation import Column, as_column, as_numbers, check_count, reject_rows

DEFAULT_KNOT_COUNT, MAX_KNOT_COUNT = 4, 40
DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Splines:
    """The knots, with each end repeated, and the time of each row. Dates are counted in days from 1970."""

    knots: np.ndarray
    times: np.ndarray
    dates: bool

    @classmethod
    def from_times(cls, time: Column, knots: ArrayLike | Splines | None) -> Self:
        """Return cubic splines, or a lower degree for under four distinct times. Knots default to quantiles of `time`.

        `knots` may also be the `Splines` of a superset of the rows, whose knots are then reused.
        """
        times, are_dates = as_times("time", time)
        if isinstance(knots, Splines):
            return cls(knots.knots, knots.validate_times("time", time), are_dates)
        distinct_times = np.unique(times)
        if len(distinct_times) == 1:
            raise ValueError("time is constant, so there are no curves to fit. Use dp_anova.")
        degree = min(3, len(distinct_times) - 1)
        if knots is None or isinstance(knots, Integral):
            knot_count = (
                min(DEFAULT_KNOT_COUNT, len(distinct_times) - degree - 1)
                if knots is None
                else check_count("knots", knots, 0, MAX_KNOT_COUNT)
            )
            interior_knots = _compute_quantile_knots(times, distinct_times, knot_count)
        else:
            interior_knots = _validate_knots(knots, distinct_times, are_dates)
        return cls(
            np.concatenate([[distinct_times[0]] * (degree + 1), interior_knots, [distinct_times[-1]] * (degree + 1)]),
            times,
            are_dates,
        )

    @property
    def degree(self) -> int:
        """The degree of the polynomial pieces."""
        return int((self.knots == self.knots[0]).sum()) - 1

    def basis(self, times: np.ndarray | None = None) -> np.ndarray:
        """Return the value of each spline at each of `times`, which default to those of the rows."""
        return BSpline.design_matrix(self.times if times is None else times, self.knots, self.degree).toarray()

    def validate_times(self, name: str, values: Column) -> np.ndarray:
        """Return the new times `values` as numbers. Raise `ValueError` if one is outside the range of the knots."""
        times, are_dates = as_times(name, values)
        if are_dates != self.dates:
            raise ValueError(f"{name} must hold {'dates' if self.dates else 'numbers'}, as it did in fitting.")
        first, last = self.labels(self.knots[[0, -1]])
        remedy = f"The curves run from {first} to {last} and do not extrapolate."
        tolerance = 1e-9 * np.ptp(self.knots) + 2e-8 * are_dates  # Labels of dates are rounded to milliseconds.
        is_outside = (times < self.knots[0] - tolerance) | (times > self.knots[-1] + tolerance)
        reject_rows(name, as_column(name, values), is_outside, "values outside the fitted range", remedy)
        return times.clip(self.knots[0], self.knots[-1])

    def labels(self, times: np.ndarray) -> np.ndarray:
        """Return numeric `times` in the user's type: as dates if the fitted times were dates."""
        return np.asarray(pd.to_datetime(times, unit="D").round("ms")) if self.dates else times

    def build_grid(self, steps: int) -> np.ndarray:
        """Return ``steps + 1`` equally spaced times from the first knot to the last, in the user's type."""
        return self.labels(np.linspace(self.knots[0], self.knots[-1], steps + 1))

    def compute_centres(self) -> np.ndarray:
        """Return the Greville abscissa of each spline: the mean of its interior knots."""
        return np.lib.stride_tricks.sliding_window_view(self.knots[1:-1], self.degree).mean(axis=1)

    def smooth_shapes(self) -> np.ndarray:
        """Return the spline coefficients of orthogonalized basis functions, one per column, by increasing frequency.

        They are orthogonal when all knot intervals have equal weight. Function ``h``, from zero, has a root mean square
        of ``1 / (1 + h)``, the rate of decay in the Karhunen-Loève expansion of Brownian motion.
        """
        grid = np.interp(np.linspace(0, 1, 500), np.linspace(0, 1, len(np.unique(self.knots))), np.unique(self.knots))
        values = self.basis(grid)
        whitening = np.linalg.inv(np.linalg.cholesky(values.T @ values / len(values))).T
        differences = np.diff(values @ whitening, axis=0)
        shapes = whitening @ np.linalg.eigh(differences.T @ differences).eigenvectors
        return shapes * np.sign(shapes[-1]) / (1 + np.arange(len(shapes)))

    def extend_design(self, design: np.ndarray | None, terms: list[str]) -> np.ndarray:
        """Prepend the mean curve's columns to `design`. Raise `ValueError` if the splines span one of `terms`."""
        basis = self.basis()
        if design is not None:
            centred = design - design.mean(axis=0)
            residual_norms = np.linalg.norm(centred - basis @ np.linalg.lstsq(basis, centred)[0], axis=0)
            for index in np.flatnonzero(residual_norms < 1e-8 * np.linalg.norm(centred, axis=0))[:1]:
                raise ValueError(
                    f"X column {terms[index]!r} is a function of time, which the mean curve fits. Drop it."
                )
        basis = basis[:, np.ptp(basis, axis=0) > 0][:, 1:]
        return basis if design is None else np.column_stack([basis, design])


def as_times(name: str, values: Column) -> tuple[np.ndarray, bool]:
    """Return `values` as numbers, with dates and durations in days, and whether they were dates."""
    column = as_column(name, values)
    if pd.api.types.infer_dtype(column) in ("date", "datetime", "datetime64", "period"):
        return ((as_labels(name, column) - pd.Timestamp(0)) / DAY).to_numpy(), True
    return as_numbers(name, column / DAY if column.dtype.kind == "m" else column), False


def _compute_quantile_knots(times: np.ndarray, distinct_times: np.ndarray, count: int) -> np.ndarray:
    """Return `count` interior knots at quantiles of `times`, or of `distinct_times` if two knots would coincide."""
    levels = np.linspace(0, 1, count + 2)
    knots = np.quantile(times, levels)
    return (knots if np.diff(knots).all() else np.quantile(distinct_times, levels))[1:-1]


def _validate_knots(knots: ArrayLike, distinct_times: np.ndarray, expects_dates: bool) -> np.ndarray:
    positions, are_dates = as_times("knots", knots)
    is_inside = (distinct_times[0] < positions) & (positions < distinct_times[-1])
    if (
        are_dates != expects_dates
        or not is_inside.all()
        or not len(np.unique(positions)) == len(positions) <= MAX_KNOT_COUNT
    ):
        raise ValueError(
            f"knots must be a count, or up to {MAX_KNOT_COUNT} distinct times that lie strictly between the first "
            f"time and the last, not {knots!r:.80}."
        )
    return np.sort(positions)
