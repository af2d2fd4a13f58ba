"""Validation and encoding of the user's prediction inputs as a `PredictionQuery`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from stickbreak.models.inputs.group_labels import as_labels, find_labels
from stickbreak.models.inputs.validation import Column, Table, as_response, as_table, check_same_rows
from stickbreak.posterior.prediction_inputs import PredictionInputs
from stickbreak.predictive.batches.base import BatchQuery, RowData
from stickbreak.predictive.fit_validation import get_group_coordinates

NEW = "(new)"
"""The label of a group, subject or cohort that was not seen, or of a period after the last fitted one."""


class NewGroupWarning(UserWarning):
    """A label was not seen in fitting, and is treated as a new group."""


class Where(TypedDict, total=False):
    """The inputs at which to predict. A single value is broadcast to all rows.

    Attributes
    ----------
    X
        The rows of predictors, if the model has any.
    group
        Each row's group or subject. By default, a model of groups predicts for all of them, and a model of subjects for
        a new one. An unseen label, or `NEW`, denotes a new group.
    time
        Each row's time on a curve, or for an autoregressive mixture a fitted period or `NEW`.
    cohort
        The cohort of a new subject.
    given
        Observed rows of new subjects to condition on: a dict with `y`, and `X`, `time` and `group` if required.
    """

    X: Table
    group: Column
    time: Column
    cohort: Column
    given: Mapping[str, Any]


@dataclass(frozen=True)
class PredictionQuery:
    """A `BatchQuery` and the coordinates of its result. `dim` is None if the result has no row or group axis."""

    batch_query: BatchQuery
    dim: str | None
    coords: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.coords[self.dim]) if self.dim else 1

    def format_row_labels(self, X: Table | None) -> list[str]:
        """Return a label for each row, built from the first three inputs that differ between rows."""
        parts = {name: self.coords[name] for name in ("group", "cohort", "time") if name in self.coords}
        if X is not None:
            parts |= {name: np.resize(column.to_numpy(), len(self)) for name, column in as_table("X", X).items()}
        table = pd.DataFrame({name: format_labels(values) for name, values in parts.items()}, range(len(self)))
        varying = table.loc[:, table.nunique() > min(len(table) - 1, 1)].iloc[:, :3]
        return [
            ", ".join(f"{name} " * (name != "group") + text for name, text in row.items())
            for _, row in varying.iterrows()
        ]

    def get_xarray_coords(self) -> dict[str, Any]:
        """Return `coords` in the format that xarray accepts."""
        return {name: (self.dim, values) if self.dim else values[0] for name, values in self.coords.items()}


def format_labels(labels: Any, max_length: int | None = 30) -> list[str]:
    """Format `labels` without midnight times or trailing zeros, eliding the middle of any over `max_length`."""
    values = pd.Series(labels).infer_objects()
    texts = values.map("{:.10g}".format) if values.dtype.kind == "f" else values.astype(str)
    return [
        text
        if max_length is None or len(text) <= max_length
        else f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
        for text in texts.str.removesuffix(" 00:00:00")
    ]


def build_prediction_query(
    inputs: PredictionInputs, where: Mapping[str, Any], y: Table | None, use_mean_predictors: bool, quiet: bool
) -> PredictionQuery:
    """Validate and encode `where`, broadcast to a common length, which is that of `y` if it is given.

    With `use_mean_predictors`, omitted predictors are set to their means. `quiet` suppresses the warnings about
    extrapolation and unseen groups.
    """
    where = {name: value for name, value in where.items() if value is not None}
    inputs.reject_unused_arguments(where)
    likelihood, given = inputs.likelihood, where.pop("given", None)
    if likelihood.groups and not likelihood.has_subjects and inputs.group_name not in where and given is None:
        if y is not None or ("X" in where and len(as_table("X", where["X"])) > 1):
            raise ValueError(f"{inputs.group_name} is missing. Pass each row's, or posterior.NEW for a new one.")
        where[inputs.group_name] = get_group_coordinates(likelihood)
    columns, row_labels = _align_arguments(where, y)
    data, coords = inputs.encode_inputs(columns, len(row_labels), use_mean_predictors), {}
    if inputs.support and not quiet:
        inputs.support.warn_if_extrapolating(data[inputs.design_variable].reshape(len(row_labels), -1), stacklevel=4)
    by_row = y is not None or ("X" in where and len(as_table("X", where["X"])) == len(row_labels)) or inputs.splines
    dim = "row" if by_row else "group" if {inputs.group_name, "cohort"} & set(where) else None
    if by_row:
        coords["row"] = np.asarray(row_labels)
    if inputs.splines:
        coords["time"] = inputs.splines.labels(
            np.resize(inputs.splines.validate_times("time", columns["time"]), len(row_labels))
        )
    if likelihood.groups is None:
        return PredictionQuery(BatchQuery(RowData(data)), dim, coords)
    groups = _QueryGroups(inputs, columns, len(row_labels))
    conditioning_rows = None if given is None else _encode_given_rows(inputs, given, groups)
    if not quiet:
        groups.warn_if_unseen(conditioning_rows)
    query = BatchQuery(
        RowData(inputs.add_group_index(data, groups.codes), groups.codes),
        groups.encode_unseen_groups(),
        conditioning_rows,
    )
    return PredictionQuery(query, dim, coords | groups.get_coords())


def _align_arguments(where: Mapping[str, Any], y: Table | None) -> tuple[dict[str, Any], pd.Index]:
    """Return `where` with scalars wrapped in lists, and the row labels."""
    columns = {name: [value] if name != "X" and np.ndim(value) == 0 else value for name, value in where.items()}
    tables = {name: as_table(name, value) for name, value in (columns | ({} if y is None else {"y": y})).items()}
    full_tables = {name: table for name, table in tables.items() if len(table) > 1 or name == "y"} or tables
    check_same_rows(
        {name: y if name == "y" else columns[name] for name in sorted(full_tables, key=lambda name: name != "y")}
    )
    indexes = [full_tables[name].index for name in ("y", "X", *full_tables) if name in full_tables] or [
        pd.RangeIndex(1)
    ]
    return columns, indexes[0] if indexes[0].nlevels == 1 else pd.RangeIndex(len(indexes[0]))


class _QueryGroups:
    """The group of each row to predict. Unseen groups are numbered after the fitted groups."""

    def __init__(self, inputs: PredictionInputs, columns: Mapping[str, Any], n_rows: int) -> None:
        self.inputs, self.name, self.fitted_labels = inputs, inputs.group_name, get_group_coordinates(inputs.likelihood)
        self.labels = _broadcast_labels(self.name, columns.get(self.name, [NEW]), n_rows)
        self.cohorts = _broadcast_labels("cohort", columns["cohort"], n_rows) if "cohort" in columns else None
        self.codes = find_labels(self.fitted_labels, self.labels)
        self.is_new = self.codes < 0
        # With no labels, the rows of each cohort are those of one new subject.
        keys = self.cohorts if self.name not in columns and self.cohorts is not None else self.labels
        self.codes[self.is_new] = len(self.fitted_labels) + pd.factorize(keys[self.is_new])[0]
        self.first_rows = np.flatnonzero(self.is_new)[np.unique(self.codes[self.is_new], return_index=True)[1]]
        self.unseen_labels = pd.Index(self.labels.iloc[self.first_rows])

    def warn_if_unseen(self, given: RowData | None) -> None:
        """Warn of labels that are treated as new groups, except `NEW` and those that have rows in `given`."""
        has_given_rows = np.isin(np.arange(len(self.unseen_labels)), () if given is None else given.group_index)
        labels = [str(label) for label in self.unseen_labels[~has_given_rows] if label != NEW]
        if labels and self.name == "group" and self.inputs.can_predict_new_groups:
            listing = ", ".join(labels[:5]) + ", ..." * (len(labels) > 5)
            message = f"group {listing}: not seen in fitting, so predicted as new. The result's 'new' marks such rows."
            warnings.warn(message, NewGroupWarning, stacklevel=5)

    def encode_unseen_groups(self) -> np.ndarray:
        """Return each unseen group's cohort, or for `NEW` as a period its distance from the last, which is 1."""
        if not len(self.unseen_labels):
            return np.zeros(0, np.int64)
        if not self.inputs.can_predict_new_groups:
            raise ValueError(
                f"{self.name} {self.unseen_labels[0]} was not seen in fitting, and this model cannot predict for a "
                f"new one. The fitted labels are {', '.join(map(str, self.fitted_labels[:10]))}"
                f"{', ...' * (len(self.fitted_labels) > 10)}."
            )
        if self.name == "time":
            self._reject_unseen_periods()
            return np.ones(len(self.unseen_labels), np.int64)
        return np.zeros(len(self.unseen_labels), np.int64) if self.inputs.cohorts is None else self._encode_cohorts()

    def _reject_unseen_periods(self) -> None:
        """Raise `ValueError` for any unseen time but `NEW`, since the model has no dependence on its value."""
        if labels := [label for label in self.unseen_labels if label != NEW]:
            first, last = format_labels(self.fitted_labels[[0, -1]])
            raise ValueError(
                f"time {format_labels(labels)[0]} is not one of the {len(self.fitted_labels)} fitted periods, "
                f"{first} to {last}. An autoregressive mixture uses only their order and has no trend, so it cannot "
                "predict at another dose or date. For that, fit a regression with the dose or date as a predictor."
            )

    def _encode_cohorts(self) -> np.ndarray:
        fitted_cohorts = self.inputs.cohorts
        if self.cohorts is None or fitted_cohorts is None:
            raise ValueError("cohort is missing. Pass a new subject's cohort, or posterior.NEW for a new cohort.")
        codes = find_labels(fitted_cohorts, self.cohorts)
        for label in self.cohorts[self.is_new & (codes < 0) & (self.cohorts != NEW)][:1]:
            raise ValueError(
                f"cohort {label} was not seen in fitting. The fitted cohorts are "
                f"{', '.join(map(str, fitted_cohorts[:10]))}. Pass posterior.NEW for a new cohort."
            )
        codes[codes < 0] = len(fitted_cohorts)
        if (codes[self.first_rows][self.codes[self.is_new] - len(self.fitted_labels)] != codes[self.is_new]).any():
            raise ValueError("cohort must be the same in all rows of a subject. Give each subject a label of its own.")
        return codes[self.first_rows]

    def get_coords(self) -> dict[str, np.ndarray]:
        """Return each row's group label (the fitted one if it matches), whether it is new, and any cohort."""
        matched_labels = np.asarray(self.fitted_labels)[np.where(self.is_new, 0, self.codes)]
        labels = (
            np.where(self.is_new, self.labels.astype(object), pd.Series(matched_labels).astype(object))
            if self.is_new.any()
            else matched_labels
        )
        return {"group": labels, "new": self.is_new} | (
            {} if self.cohorts is None else {"cohort": np.asarray(self.cohorts)}
        )


def _broadcast_labels(name: str, values: Column, n_rows: int) -> pd.Series:
    labels = as_labels(name, values)
    return pd.Series(np.resize(np.asarray(labels), n_rows))


def _encode_given_rows(inputs: PredictionInputs, given: Any, groups: _QueryGroups) -> RowData:
    """Encode `given`, the observed rows of the new subjects in `groups`."""
    if not isinstance(given, Mapping) or "y" not in given or set(given) - {"y", "X", "time", "group"}:
        raise ValueError(
            "given must be a dict with 'y', and the 'X', 'time' and 'group' of those rows if they need them."
        )
    where = {name: value for name, value in given.items() if name != "y" and value is not None}
    inputs.reject_unused_arguments(where)
    values = np.atleast_1d(given["y"]) if np.ndim(given["y"]) == 0 else given["y"]
    columns, row_labels = _align_arguments(where, values)
    y = as_response("given y", as_table("y", values), log=inputs.likelihood.is_log_scale)[:, 0]
    if "group" in columns:
        labels = _broadcast_labels("group", columns["group"], len(row_labels))
        codes = (
            find_labels(groups.unseen_labels, labels)
            if groups.unseen_labels.is_unique
            else np.full(len(row_labels), -1)
        )
        for label in labels[codes < 0][:1]:
            raise ValueError(f"given has rows of group {label}, which is not a new subject among those to predict.")
    elif len(groups.unseen_labels) == 1:
        codes = np.zeros(len(row_labels), np.int64)
    else:
        raise ValueError(
            f"given needs a 'group' unless one new subject is predicted, and there are {len(groups.unseen_labels)}."
        )
    return RowData(
        inputs.add_group_index(
            inputs.encode_inputs(columns, len(row_labels), False), codes + len(groups.fitted_labels)
        ),
        codes,
        y,
    )
