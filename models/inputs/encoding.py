"""The encoding of a table of predictors as a design matrix, in a form that a model can store."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stickbreak.models.inputs.validation import (
    Table,
    as_numbers,
    as_table,
    as_text,
    has_names,
    reject_missing,
    reject_rows,
)

MAX_TERMS = 300


@dataclass(frozen=True)
class Encoding:
    """Each predictor's name with its categories, the reference first. A numeric predictor has none."""

    levels: dict[str, list[str]]

    @classmethod
    def from_table(cls, X: pd.DataFrame) -> Encoding:
        """Infer the encoding of `X`: text and categorical columns are categorical, and the others are numeric."""
        encoding = cls({name: _infer_levels(column) for name, column in X.items()})
        if len(encoding.terms) > MAX_TERMS:
            name, levels = max(encoding.levels.items(), key=lambda item: len(item[1]))
            cause = f"Column {name!r} alone has {len(levels)} categories. " if len(levels) > 20 else ""
            raise ValueError(f"X makes {len(encoding.terms)} terms and the limit is {MAX_TERMS}. {cause}Use fewer.")
        return encoding

    @classmethod
    def from_text(cls, entries: Iterable[str]) -> Encoding:
        """Restore an encoding from `to_text`."""
        return cls(dict(json.loads(entry) for entry in entries))

    def to_text(self) -> list[str]:
        """Return one JSON string for each predictor. As a coordinate, these are preserved by copying and saving."""
        return [json.dumps(item) for item in self.levels.items()]

    @property
    def terms(self) -> dict[str, str]:
        """The design matrix's column labels, each with its reference category, if it has one."""
        terms: dict[str, str] = {}
        for name, levels in self.levels.items():
            terms |= {f"{name}[T.{level}]": levels[0] for level in levels[1:]} if levels else {name: ""}
        return terms

    @property
    def membership(self) -> np.ndarray:
        """Terms by predictors: one where the term comes from the predictor."""
        widths = [max(len(levels) - 1, 1) for levels in self.levels.values()]
        return np.repeat(np.eye(len(widths)), widths, axis=0)

    def decode_design(self, design: np.ndarray) -> pd.DataFrame:
        """Return the table of predictors for `design`. This is the inverse of `encode_table`."""
        columns = {}
        for (name, levels), term_mask in zip(self.levels.items(), self.membership.T > 0, strict=True):
            codes = (design[:, term_mask] @ np.arange(1, len(levels))).astype(int) if levels else None
            columns[name] = (
                pd.Categorical.from_codes(codes, levels, ordered=True) if levels else design[:, term_mask][:, 0]
            )
        return pd.DataFrame(columns)

    def encode_table(self, X: Table) -> np.ndarray:
        """Return the design matrix of `X`. Named columns are matched by name, and others by position."""
        table = as_table("X", X)
        if not has_names(X):
            if table.shape[1] != len(self.levels):
                raise ValueError(
                    f"X needs {len(self.levels)} columns ({', '.join(self.levels)}) but has {table.shape[1]}. "
                    "Pass a table, or a list of rows."
                )
            table.columns = list(self.levels)
        if missing_names := [name for name in self.levels if name not in table]:
            raise ValueError(
                f"X has no column {missing_names[0]!r}. The model was fitted with {', '.join(self.levels)}."
            )
        return np.column_stack([_encode_column(table[name], levels) for name, levels in self.levels.items()])


def _infer_levels(column: pd.Series) -> list[str]:
    reject_missing("X", column)
    if column.dtype.kind in "biuf":
        return []
    if column.dtype.kind in "mM" or pd.api.types.infer_dtype(column) in ("date", "datetime", "period", "time"):
        raise ValueError(f"X column {column.name!r} holds dates or times. Convert it to a number, such as days.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = list(as_text(pd.Series(column.cat.remove_unused_categories().cat.categories)))
    else:
        is_non_numeric = pd.to_numeric(column, errors="coerce").isna()
        if not is_non_numeric.any() and not any(isinstance(value, str) for value in column):
            return []
        if is_non_numeric.mean() < 0.5:
            remedy = "Make it numeric, or give it a categorical dtype if its values are labels."
            reject_rows("X", column, is_non_numeric, "text among its numbers", remedy)
        levels = sorted(as_text(column).unique())
    if len(levels) == 1:
        raise ValueError(f"X column {column.name!r} is constant, so there is nothing to learn from it. Drop it.")
    return levels


def _encode_column(column: pd.Series, levels: list[str]) -> np.ndarray:
    if not levels:
        return as_numbers("X", column)
    from formulaic.transforms import encode_contrasts

    reject_missing("X", column)
    text = as_text(column)
    remedy = f"The fit knows {', '.join(levels[:10])}{', ...' * (len(levels) > 10)}."
    reject_rows("X", column, ~text.isin(levels), "a category not seen in fitting", remedy)
    return np.asarray(encode_contrasts(text, levels=levels, reduced_rank=True, output="numpy"), dtype=float)
