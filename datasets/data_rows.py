"""Separating the rows of data from a row of units, total rows and a footer."""

import pandas as pd

from stickbreak.datasets.cells import ColumnParser, format_cells
from stickbreak.datasets.totals import find_total_rows

UNIT_CELL = r"[(\[].*[)\]]|[-%$€£¥₩]|°[CF]|[kmµc]?[gmsL]|[^\d\s]+/[^\s]+"
MAX_LISTED_LINES = 10


def select_data_rows(
    table: pd.DataFrame, parser: ColumnParser, footer: int | None, include_means: bool
) -> pd.DataFrame:
    """Return the rows of `table` that are data, and add a note on the others to `parser.notes`.

    The last `footer` rows are not data. If `footer` is zero, all rows are. Rows of means are data unless
    `include_means` is set.
    """
    if footer == 0:
        return table
    table = table.iloc[: len(table) - (footer or 0)]
    numbers, labels = _split_columns(table, parser)
    excluded = list[int]()
    if _has_units_row(numbers, labels):
        excluded.append(table.index[0])
        parser.notes.append(f"Left out line {table.index[0]}, which holds units.")
        numbers, labels = numbers.iloc[1:], labels.iloc[1:]
    if total_lines := find_total_rows(numbers, labels, include_means, footer or 0):
        listed = ", ".join(map(str, total_lines[:MAX_LISTED_LINES]))
        more = f" and {len(total_lines) - MAX_LISTED_LINES:,} more" * (len(total_lines) > MAX_LISTED_LINES)
        parser.notes.append(
            f"Left out the totals in line{'s' * (len(total_lines) > 1)} {listed}{more}. "
            "Pass --footer 0 to keep all rows."
        )
    return table.drop(excluded + total_lines) if excluded or total_lines else table


def _split_columns(table: pd.DataFrame, parser: ColumnParser) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the columns that are mostly numbers, as floats, and all cells that are not numbers, as text."""
    numbers, labels = {}, {}
    for position, column in table.items():
        values, is_present = parser.coerce_numbers(column)
        if is_numeric := values.count() > is_present.sum() / 2:
            numbers[position] = values
        if (is_label := is_present & (values.isna() | (not is_numeric))).any():
            labels[position] = format_cells(column[is_label])
    return pd.DataFrame(numbers, table.index), pd.DataFrame(labels, table.index)


def _has_units_row(numbers: pd.DataFrame, labels: pd.DataFrame) -> bool:
    """Return whether the first row has no number, and has units or different words above the numeric columns."""
    text = labels.filter(numbers.columns)
    if text.empty or numbers.iloc[0].notna().any() or text.iloc[1:].isin(text.iloc[0].dropna().tolist()).any(axis=None):
        return False
    words = text.iloc[0].dropna().astype(str)
    is_unit = words.str.fullmatch(UNIT_CELL) & (words != "-")
    return bool(is_unit.any() or (words.nunique() > 1 and not words.str.contains(r"^\W*\d").any()))
