"""Parsing a column's cells as numbers, dates or categories."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from stickbreak.datasets.dates import parse_compact_dates, parse_dates
from stickbreak.datasets.labels import match_labels, merge_spellings, parse_labels
from stickbreak.datasets.missing import MISSING, is_na_label, mask_numeric_codes, reject_omitted_labels
from stickbreak.datasets.numbers import coerce_numbers, infer_decimal_mark, normalize_unicode, parse_numbers


@dataclass(frozen=True)
class ColumnParser:
    """The user's options and the conventions of one file, which `sample` shows: its first text cells, by column.

    A column has a native dtype, or is text, or mixes text with the floats of a workbook in the object dtype.
    """

    sample: pd.Series
    defaults_to_point: bool
    decimal: str | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)

    @cached_property
    def missing_markers(self) -> list[str]:
        """The strings that denote a missing value."""
        return [*MISSING, *self.missing]

    @cached_property
    def decimal_mark(self) -> str | None:
        """The file's decimal mark: ``""`` if it shows none and `defaults_to_point` is set, None if it is unknown."""
        present = self.sample[~self.sample.isin(self.missing_markers)]
        return self.decimal or infer_decimal_mark(present, "" if self.defaults_to_point else None)

    def parse_values(self, column: pd.Series) -> pd.Series:
        """Return `column` as numbers or dates, or else as categories."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return self._parse_categorical(column)
        values = self._parse_quantities(column)
        if values is None:
            return merge_spellings(self._mask_labels(column), self.notes)
        dates = parse_compact_dates(values.dropna()) if values.dtype.kind in "iuf" else None
        return values if dates is None else dates.reindex(column.index)

    def parse_labels(self, column: pd.Series) -> pd.Series:
        """Return `column` as categories, whatever its cells look like."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return self._parse_categorical(column)
        if _has_native_dtype(column):
            return mask_numeric_codes(column, self.missing)
        return parse_labels(self._mask_labels(column), self.notes)

    def parse_like(self, column: pd.Series, fitted: pd.Series, is_label: bool) -> pd.Series:
        """Return `column` with the type and the labels of `fitted`, whose integers are labels if `is_label` is set."""
        if fitted.dtype.kind in "mM" or pd.api.types.infer_dtype(fitted) in ("date", "datetime", "period"):
            return self._parse_fitted_dates(column)
        if fitted.dtype.kind in ("f" if is_label else "biuf"):
            values = self._parse_quantities(column, is_numeric=True)
            if values is not None and values.dtype.kind in "biuf":
                return values
            text = format_cells(column)
            text = text.mask(text.isin(self.missing_markers))
            flags = text.str.lower().map({"true": 1.0, "false": 0.0})
            return flags if flags.count() == text.count() else text
        labels = format_cells(fitted.dropna().drop_duplicates()).tolist()
        text = format_cells(mask_numeric_codes(column, self.missing))
        markers = set(self.missing_markers) - {*labels, *self.not_missing} | {"", *self.missing}
        matched = match_labels(text.mask(text.isin(markers)), labels, self.notes)
        if pd.api.types.infer_dtype(fitted.dropna().astype(object)) == "integer":
            return parse_labels(matched, self.notes)
        return matched

    def coerce_numbers(self, column: pd.Series) -> tuple[pd.Series, pd.Series]:
        """Return the numbers of `column` with NaN for other cells, and a mask of the cells that are not missing."""
        if _has_native_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
            column = mask_numeric_codes(column, self.missing)
            numbers = column.astype(float) if column.dtype.kind in "iuf" else pd.Series(float("nan"), column.index)
            return numbers, column.notna()
        stored, text = self._split_cells(column)
        parsed = coerce_numbers(text, self.decimal_mark)
        numbers = (pd.concat([stored, parsed]) if len(stored) else parsed).reindex(column.index)
        is_present = numbers.notna() if parsed.notna().all() else numbers.notna() | column.index.isin(text.index)
        return mask_numeric_codes(numbers, self.missing), is_present

    def _split_cells(self, column: pd.Series) -> tuple[pd.Series, pd.Series]:
        """Return the cells that are stored as numbers, and the text cells that are not missing."""
        stored = pd.Series(dtype=float)
        if column.dtype == object:
            is_stored = column.map(type).eq(float)
            stored, column = column[is_stored].astype(float).dropna(), column[~is_stored]
        text = format_cells(column)
        return stored, text[text.notna() & ~text.isin(self.missing_markers)]

    def _parse_quantities(self, column: pd.Series, is_numeric: bool = False) -> pd.Series | None:
        """Return numbers or dates, or None for categories. `is_numeric` says that numbers are expected."""
        if _has_native_dtype(column):
            return _convert_to_numpy(mask_numeric_codes(column, self.missing))
        stored, text = self._split_cells(column)
        if (dates := parse_dates(normalize_unicode(text, "NFKC"), self.date_order, self.sample)) is not None:
            for line, number in stored.head(1).items():
                raise ValueError(
                    f"Column {column.name!r} mixes dates with numbers, such as {number:g} in line {line}. "
                    "Format all its cells as dates."
                )
            return dates.reindex(column.index)
        if text.empty and column.isin(self.not_missing).any():
            return None
        numbers = parse_numbers(text, self.decimal, self.decimal_mark, self.notes, stored, is_numeric)
        if numbers is None:
            return None
        return _convert_to_numpy(mask_numeric_codes(numbers.reindex(column.index), self.missing))

    def _parse_fitted_dates(self, column: pd.Series) -> pd.Series:
        values = self._parse_quantities(column)
        if values is not None and values.dtype.kind in "mM":
            return values
        if values is not None and (dates := parse_compact_dates(values.dropna(), min_count=0)) is not None:
            return dates.reindex(column.index)
        line = (self._split_cells(column)[1] if values is None else values.dropna()).index[0]
        raise ValueError(
            f"Column {column.name!r} held dates or times in the fit, but line {line} has {column[line]!s:.40}. Write "
            "dates as 2024-03-31 and times as 08:30."
        )

    def _mask_labels(self, column: pd.Series) -> pd.Series:
        """Return `column` as text, with its missing values masked."""
        text = format_cells(column)
        reject_omitted_labels(text)
        markers = set(self.missing_markers) - set(self.not_missing)
        if "NA" in markers and "NA" not in self.missing and is_na_label(text, self._has_numeric_na):
            markers.remove("NA")
            self.notes.append(f"Column {column.name!r}: read 'NA' as a code. If it is missing, pass --missing NA.")
        return text.mask(text.isin(markers))

    def _parse_categorical(self, column: pd.Series) -> pd.Series:
        """Keep the stored order of the categories."""
        categories = column.cat.categories
        if not isinstance(categories.dtype, pd.StringDtype):
            return column
        labels = merge_spellings(self._mask_labels(column), self.notes)
        present = pd.Index(labels.dropna().unique())
        order = normalize_unicode(categories.to_series().str.strip(), "NFC").drop_duplicates()
        return labels.astype(pd.CategoricalDtype(order[order.isin(present)], column.cat.ordered))

    @cached_property
    def _has_numeric_na(self) -> bool:
        """Whether a numeric column of the sample has ``NA``."""
        columns = self.sample.loc[self.sample.index[self.sample == "NA"].unique()]
        present = columns[~columns.isin(self.missing_markers)]
        return bool(present.str.fullmatch(r"[-+\d.,eE]*\d").groupby(level=0).all().any())


def format_cells(column: pd.Series) -> pd.Series:
    """Return the cells of `column` as stripped text, in which the float 7.0 is ``7``."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype if column.notna().all() else object)
    if column.dtype.kind == "f":
        return column.astype(str).str.removesuffix(".0")
    if column.dtype == object:
        column = column.map(lambda cell: format_cell(cell) if isinstance(cell, float) else cell, na_action="ignore")
    return column.astype(str).str.strip()


def format_cell(cell: object) -> str:
    """Return one cell of a workbook as text."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _has_native_dtype(column: pd.Series) -> bool:
    return column.dtype.kind in "biufmM"


def _convert_to_numpy(column: pd.Series) -> pd.Series:
    """Convert a nullable dtype to its NumPy dtype, or to float if `column` has missing values."""
    numpy_dtype = getattr(column.dtype, "numpy_dtype", None)
    return column if numpy_dtype is None else column.astype(float if column.hasnans else numpy_dtype)
