"""Reading the columns that a user names from a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from stickbreak.datasets.cells import ColumnParser, format_cells
from stickbreak.datasets.data_rows import select_data_rows
from stickbreak.datasets.dates import DATE_ORDERS
from stickbreak.datasets.formats import ColumnRequest, read_cells


def read_table(
    path: str | Path,
    columns: Sequence[str],
    *,
    labels: Sequence[str] = (),
    texts: Sequence[str] = (),
    optional: Sequence[str] = (),
    like: Mapping[str, pd.Series] | pd.DataFrame | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    missing: Sequence[str] = (),
    not_missing: Sequence[str] = (),
    sheet: str | None = None,
    footer: int | None = None,
) -> pd.DataFrame:
    """Read `columns` of a CSV, TSV, Excel or Parquet file. Rows are labelled by their numbers in it.

    Names match without regard to case or spaces, and the header is the first row that has them all. Missing values
    stay in the table, and total rows are removed. ``attrs["notes"]`` lists the assumptions made. Ambiguous input
    raises `ValueError`, which names the option that resolves it.

    Parameters
    ----------
    labels, texts
        The columns that hold categories, which may mix words and numbers, and those that hold documents.
    optional
        The columns that may be absent.
    like
        For new rows, the fitted columns. Columns of the same names get their types and their spellings of labels.
    encoding, decimal, sheet
        A text file's encoding, such as ``"cp1252"``; ``"."`` or ``","``; and the name of a workbook's sheet.
    date_order
        ``"dmy"``, ``"mdy"`` or ``"ymd"``, for dates such as 01/02/03.
    missing, not_missing
        Additional missing-value markers, and markers such as ``"NA"`` that are labels in this file.
    footer
        The number of trailing rows that are not data. Zero keeps every row, even one that looks like a total.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if date_order not in (None, *DATE_ORDERS):
        raise ValueError(f"date_order must be one of {', '.join(DATE_ORDERS)}, not {date_order!r}.")
    if footer is not None and not (isinstance(footer, int) and footer >= 0):
        raise ValueError(f"footer must be a whole number of at least 0, not {footer!r}.")
    cells = read_cells(Path(path), ColumnRequest(list(columns), list(optional)), encoding, sheet)
    if len(cells.table) <= (footer or 0):
        raise ValueError(f"{Path(path).name} has no rows under its header.")
    missing, not_missing = ([word.strip() for word in words] for words in (missing, not_missing))
    parser = ColumnParser(
        cells.sample, cells.defaults_to_point, decimal, date_order, missing, not_missing, list(cells.notes)
    )
    table = select_data_rows(cells.table, parser, footer, include_means=like is None)
    parsed = {}
    for name, position in cells.positions.items():
        column = table[position].rename(name)
        if name in texts:
            parsed[name] = format_cells(column).fillna("")
        elif like is not None and name in like:
            parsed[name] = parser.parse_like(column, like[name], is_label=name in labels)
        else:
            parsed[name] = parser.parse_labels(column) if name in labels else parser.parse_values(column)
    result = pd.DataFrame(parsed)
    result.attrs["notes"] = parser.notes
    return result
