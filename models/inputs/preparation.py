"""Validation and summaries of a user's data, and their registration in a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from stickbreak.models.inputs.encoding import Encoding
from stickbreak.models.inputs.group_labels import Groups
from stickbreak.models.inputs.robust_statistics import (
    MIN_SD_PER_RESOLUTION,
    estimate_residual_scale,
    estimate_resolution,
    remove_outliers,
    robust_scale,
)
from stickbreak.models.inputs.saved_constants import register_optional_constant
from stickbreak.models.inputs.separated_clusters import find_clusters_by_group, find_separated_clusters
from stickbreak.models.inputs.splines import Splines
from stickbreak.models.inputs.validation import (
    Column,
    Table,
    as_response,
    as_table,
    check_choice,
    check_independent,
    check_same_rows,
)

MAX_COLUMNS = 30
MIN_SCALE_PER_RESOLUTION = 0.05
"""Where most rows are tied and the slopes are small, most residuals are nearly equal and underestimate the scale."""


@dataclass(frozen=True)
class Data:
    """Validated data. With ``transform="log"``, all but ``y`` describe its logarithm.

    Attributes
    ----------
    y
        The response: a vector, or rows by columns.
    location, scale, resolution
        Its median, robust scale and rounding step, for each column. In a regression the scale is
        that of the residuals.
    spread
        Its ordinary standard deviation, which sets the priors of regression coefficients.
    bulk_spread, bulk_range
        The standard deviation and the range of its first column, without extreme outliers.
    X, encoding
        The design matrix and its encoding, if there are predictors.
    groups, cohorts
        Each row's group or period, and each group's cohort, if there are any.
    splines
        The basis of curves over time, if there are any.
    """

    y: np.ndarray
    rows: pd.Index
    columns: list[str]
    transform: str | None
    location: np.ndarray
    scale: np.ndarray
    resolution: np.ndarray
    spread: np.ndarray
    bulk_spread: float
    bulk_range: tuple[float, float]
    X: np.ndarray | None = None
    encoding: Encoding | None = None
    groups: Groups | None = None
    cohorts: Groups | None = None
    splines: Splines | None = None

    @property
    def n_rows(self) -> int:
        """The number of observations."""
        return len(self.y)

    @property
    def modelled_response(self) -> np.ndarray:
        """The response on the scale that the model describes."""
        return np.log(self.y) if self.transform == "log" else self.y

    @property
    def n_groups(self) -> int:
        """The number of groups, subjects or periods."""
        return 1 if self.groups is None else len(self.groups.labels)

    @property
    def coords(self) -> dict[str, Any]:
        """Coordinates for the model: the user's labels of rows, columns, groups and cohorts."""
        groupings = {"group": self.groups, "cohort": self.cohorts}
        return {"row": self.rows, "column": self.columns} | {
            dim: groups.labels for dim, groups in groupings.items() if groups
        }

    def count_clusters(self, *, per_group: bool = False) -> int:
        """Return the number of well-separated clusters in a continuous response: in total, or the maximum by group."""
        if self.y.dtype.kind != "f":
            return 0
        values, log = self.y.reshape(self.n_rows, -1), self.transform == "log"
        if self.groups and (partitions := find_clusters_by_group(values, self.groups.index, log=log)):
            counts = [partition.cluster_count for partition in partitions]
            return max(counts) if per_group else sum(counts)
        clusters = find_separated_clusters(values, log=log)
        return clusters.cluster_count if clusters.is_decisive else 0


class Registered(NamedTuple):
    """The data as variables of a model. ``floor`` is None unless the response was rounded."""

    response: TensorVariable
    location: TensorVariable
    scale: TensorVariable
    floor: TensorVariable | None


def prepare(
    y: Table,
    X: Table | None = None,
    *,
    knots: ArrayLike | None = None,
    counts: bool = False,
    transform: str | None = None,
    location: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    resolution: ArrayLike | None = None,
    **columns: Column,
) -> Data:
    """Validate a builder's arguments, and estimate whichever of `location`, `scale` and `resolution` is None.

    The other `columns` may be ``group``, ``time`` and ``cohort``. With ``group``, ``time`` is the argument of curves,
    whose splines have `knots`. Without ``group``, it holds periods, which are ordered groups.
    """
    for name in columns:
        check_choice("a column's name", name, ("group", "time", "cohort"))
    check_choice("transform", transform, (None, "log"))
    table, log = as_table("y", y), transform == "log"
    _check_column_count(table, one_column=counts or X is not None or bool(columns))
    if counts and (log or resolution is not None):
        raise ValueError("transform and resolution are for a continuous y. Leave them out with kernel='poisson'.")
    raw = as_response("y", table, counts=counts, log=log)
    values = np.log(raw) if log else raw
    check_independent("y", values, list(table.columns))
    design, encoding = (None, None) if X is None else _build_design(y, X)
    check_same_rows({"y": y} | ({} if X is None else {"X": X}) | columns)
    groups, cohorts = _parse_groups(columns)
    splines = Splines.from_times(columns["time"], knots) if {"group", "time"} <= set(columns) else None
    mean_design = design if splines is None else splines.extend_design(design, list(encoding.terms) if encoding else [])
    inliers, has_fixed_scale = remove_outliers(values[:, 0]), scale is not None
    if resolution is None:
        resolution = [0.0 if counts else estimate_resolution(column, log=log) for column in raw.T]
    shape = () if table.shape[1] == 1 else (table.shape[1],)
    resolution = _broadcast_to_columns("resolution", resolution, shape, lower_bound=0.0)
    if scale is not None:
        sd = scale
    else:
        sd = values.std(axis=0)
        scale = [
            robust_scale(column) if mean_design is None else estimate_residual_scale(column, mean_design)
            for column in values.T
        ]
        scale = np.maximum(scale, MIN_SCALE_PER_RESOLUTION * resolution)
    if location is None:
        location = np.median(values, axis=0)
    location = _broadcast_to_columns("location", location, shape, lower_bound=0.0 if counts else -np.inf)
    scale = _broadcast_to_columns("scale", scale, shape, lower_bound=1e-100)
    centre, half_width = location.flat[0], 3 * scale.flat[0]
    return Data(
        y=raw.reshape(-1, *shape).astype(np.int64 if counts else float),
        rows=_get_row_labels(y, X, table),
        columns=list(table.columns),
        transform=transform,
        location=location,
        scale=scale,
        resolution=resolution,
        spread=_broadcast_to_columns("scale", sd, shape),
        bulk_spread=scale.flat[0] if has_fixed_scale else inliers.std(),
        bulk_range=(centre - half_width, centre + half_width) if has_fixed_scale else (inliers.min(), inliers.max()),
        X=design,
        encoding=encoding,
        groups=groups,
        cohorts=cohorts,
        splines=splines,
    )


def register(data: Data) -> Registered:
    """Add the data, and the hyperparameters derived from them, to the model in context.

    They are ``pm.Data``, so that a new data set needs no recompilation.
    """
    dims = ("column",) if data.y.ndim == 2 else ()
    return Registered(
        pm.Data("response", data.y, dims=("row", *dims)),
        pm.Data("location", data.location, dims=dims),
        pm.Data("scale", data.scale, dims=dims),
        register_optional_constant(
            "floor", lambda: MIN_SD_PER_RESOLUTION * data.resolution if data.resolution.any() else None, dims
        ),
    )


def register_design(data: Data) -> tuple[np.ndarray, Encoding, TensorVariable]:
    """Add ``X`` and its encoding to the model in context. Return the design matrix, the encoding and the variable."""
    if data.X is None or data.encoding is None:
        raise ValueError("X is missing. Pass the predictors, or use dp_mixture for a response alone.")
    pm.modelcontext(None).add_coords({"predictor": list(data.encoding.terms), "encoding": data.encoding.to_text()})
    # A saved fit keeps only the coordinates that some variable uses.
    pm.Data("X_categories", [len(levels) for levels in data.encoding.levels.values()], dims="encoding")
    return data.X, data.encoding, pm.Data("X", data.X, dims=("row", "predictor"))


def register_groups(data: Data) -> TensorVariable:
    """Add the groups to the model in context, and return each row's group index."""
    if data.groups is None:
        raise ValueError("group is missing. Pass each row's group to prepare.")
    pm.Data("group_size", data.groups.sizes, dims="group")
    return pm.Data("group_index", data.groups.index, dims="row")


def register_cohorts(data: Data) -> TensorVariable:
    """Add the cohorts to the model in context, and return each group's cohort index."""
    if data.cohorts is None:
        raise ValueError("cohort is missing. Pass each row's cohort to prepare.")
    return pm.Data("cohort_index", data.cohorts.index, dims="group")


def _parse_groups(columns: Mapping[str, Column]) -> tuple[Groups | None, Groups | None]:
    if not columns:
        return None, None
    name = "time" if set(columns) == {"time"} else "group"
    if name not in columns:
        raise ValueError("group is missing. Cohorts are sets of subjects, so pass each row's subject as group.")
    groups = Groups.from_column(name, columns[name], ordered=name == "time")
    if len(groups.labels) == 1:
        raise ValueError(
            f"{name} has the one value {groups.labels[0]}, so there is nothing to relate. For a single group, use "
            "dp_mixture, or dp_regression if there are predictors."
        )
    return groups, Groups.from_column("cohort", columns["cohort"]).map_subgroups(
        "cohort", groups
    ) if "cohort" in columns else None


def _check_column_count(table: pd.DataFrame, one_column: bool) -> None:
    column_count = table.shape[1]
    if one_column and column_count > 1:
        raise ValueError(f"y has {column_count} columns, but this model takes one. Pass a single column.")
    if column_count > MAX_COLUMNS:
        raise ValueError(
            f"y has {column_count} columns and the limit is {MAX_COLUMNS}. Choose fewer, or reduce them first."
        )


def _build_design(y: Table, X: Table) -> tuple[np.ndarray, Encoding]:
    table = as_table("X", X)
    check_same_rows({"y": y, "X": X})
    encoding = Encoding.from_table(table)
    design = encoding.encode_table(table)
    check_independent("X", design, list(encoding.terms))
    return design, encoding


def _get_row_labels(y: Table, X: Table | None, table: pd.DataFrame) -> pd.Index:
    """Return the user's index if it can be a coordinate, or else a range."""
    pandas_types = pd.Series | pd.DataFrame
    index = (
        X.index if X is not None and isinstance(X, pandas_types) and not isinstance(y, pandas_types) else table.index
    )
    return pd.RangeIndex(len(index)) if isinstance(index[0], tuple) else index


def _broadcast_to_columns(
    name: str, value: ArrayLike, shape: tuple[int, ...], lower_bound: float = -np.inf
) -> np.ndarray:
    try:
        array = np.broadcast_to(np.squeeze(np.asarray(value, dtype=float)), shape).copy()
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a number, or one for each column of y, not {value!r}.") from None
    if not np.all(np.isfinite(array) & (array >= lower_bound)):
        bound = f" and at least {lower_bound:g}" if np.isfinite(lower_bound) else ""
        raise ValueError(f"{name} must be finite{bound}, not {array}.")
    return array
