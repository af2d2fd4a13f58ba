"""The group, subject or period of each row, with the user's labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stickbreak.models.inputs.validation import Column, as_column, as_text, reject_missing, reject_rows, widen_floats

MAX_GROUPS = 50_000


@dataclass(frozen=True)
class Groups:
    """The distinct `labels` in order, and each row's `index` into them."""

    labels: pd.Index
    index: np.ndarray

    @classmethod
    def from_column(cls, name: str, values: Column, *, ordered: bool = False) -> Self:
        """Factorize `values`, sorted by value or in a categorical's order. With `ordered`, reject unordered labels."""
        column = as_labels(name, values)
        if ordered and column.dtype.kind not in "biufmM" and not getattr(column.dtype, "ordered", False):
            raise ValueError(
                f"{name} must have an order, but holds labels such as {column.iloc[0]!r:.40}. Pass numbers, dates or "
                "an ordered pandas categorical."
            )
        index, labels = pd.factorize(column, sort=True)
        if len(labels) > MAX_GROUPS:
            raise ValueError(
                f"{name} has {len(labels):,} labels and the limit is {MAX_GROUPS:,}. Use a sample of them."
            )
        return cls(pd.Index(np.asarray(labels)), index.astype(np.int64))

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each group."""
        return np.bincount(self.index, minlength=len(self.labels))

    def map_subgroups(self, name: str, subgroups: Groups) -> Self:
        """Return the group of each of `subgroups`. Raise `ValueError` if the rows of one belong to two groups."""
        index = self.index[np.unique(subgroups.index, return_index=True)[1]]
        for row in np.flatnonzero(index[subgroups.index] != self.index)[:1]:
            first, second = self.labels[[index[subgroups.index[row]], self.index[row]]]
            raise ValueError(
                f"{name} must be the same in all rows of a group, but group {subgroups.labels[subgroups.index[row]]} "
                f"has both {first} and {second}. If those are two subjects, give them different labels."
            )
        return type(self)(self.labels, index)


def as_labels(name: str, values: Column) -> pd.Series:
    """Return `values` as a column of one type, which can be sorted and saved. Mixed types are converted to text."""
    column = widen_floats(as_column(name, values))
    reject_missing(name, column)
    if column.dtype.kind == "f":
        reject_rows(name, column, np.isinf(column), "infinite values", "Drop or fix those rows first.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.rename_categories(_unify_dtype(pd.Series(column.cat.categories)).to_numpy())
    return _unify_dtype(column)


def _unify_dtype(column: pd.Series) -> pd.Series:
    kind = pd.api.types.infer_dtype(column)
    if kind == "period":
        return column.dt.to_timestamp()
    if kind in ("date", "datetime", "datetime64"):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    if column.dtype.kind not in "biufm":
        return column.astype(str)
    return pd.Series(np.asarray(column), column.index, name=column.name)


def find_labels(labels: pd.Index, queries: pd.Series) -> np.ndarray:
    """Return the index in `labels` of each of `queries`, or -1. As in a file, 12, 12.0 and "12" are one label."""
    if labels.dtype.kind == "M":
        return labels.get_indexer(pd.to_datetime(queries.astype(object), errors="coerce", format="ISO8601"))
    names, text = pd.Index(as_text(labels.to_series())), as_text(queries)
    if labels.dtype.kind in "iuf":
        numbers = pd.to_numeric(text, errors="coerce").astype(float)
        keys, query_keys = labels.astype(float), numbers.where(numbers.abs() < 2**53)
    else:
        keys, query_keys = names.str.removesuffix(".0"), text.str.removesuffix(".0")
    exact_indices = names.get_indexer(text)
    return np.where(exact_indices < 0, keys.get_indexer(query_keys), exact_indices) if keys.is_unique else exact_indices
