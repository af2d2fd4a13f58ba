"""Finding a table's header and cells in a text file, a workbook or a Parquet file."""

import csv
import io
import unicodedata
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import batched, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stickbreak.datasets.cells import format_cell
from stickbreak.datasets.merged_cells import fill_merged_cells, find_data_start, read_merged_ranges
from stickbreak.datasets.records import MALFORMED_TABLE_MESSAGE, read_records

MAX_BYTES, MAX_ROWS, MAX_SHEET_CELLS = 500_000_000, 5_000_000, 20_000_000
CODE_FENCE = "```"
DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS, SAMPLE_ROWS, CHUNK_ROWS = 100, 1_000, 50_000
"""The number of rows searched for the header, sampled to infer a file's conventions, and read in one chunk."""
MAX_CONTEXT_COLUMNS, MIN_CONTEXT_COLUMNS = 30, 1
"""The number of leading columns read besides the named ones: for a file under `CHUNK_ROWS` rows, and for others."""
WORKBOOK_SUFFIXES, PARQUET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (".parquet", ".pq")
ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"
"""A table has too little non-ASCII text to tell code pages apart, so any other one must be named."""


@dataclass(frozen=True)
class ColumnRequest:
    """The column `names` that a user requested, of which those in `optional` may be absent."""

    names: list[str]
    optional: list[str]

    def count_matches(self, row: Sequence[str]) -> tuple[int, int]:
        """Return the number of required names that occur in `row`, and the number of all names that do."""
        matched = [name for name in self.names if _find_matching_columns(name, row)]
        return len(set(matched) - set(self.optional)), len(matched)

    def find_positions(self, header: Sequence[str], source: str) -> dict[str, int]:
        """Return the position in `header` of each name, omitting absent optional ones. Errors name the `source`."""
        present = [
            name for name in self.names if name not in self.optional or _find_matching_columns(name, header)
        ] or self.names
        return dict(zip(present, find_columns(present, header, source), strict=True))


@dataclass(frozen=True)
class Cells:
    """The non-blank rows under the header, indexed by line number, with columns labelled by position.

    `table` has the named columns, whose positions are in `positions`, and some leading columns, which show whether a
    row is data. `sample` has the text cells of the first rows, indexed by column. `defaults_to_point` says whether the
    format usually has decimal points.
    """

    table: pd.DataFrame
    positions: dict[str, int]
    sample: pd.Series
    defaults_to_point: bool
    notes: Sequence[str] = ()


def read_cells(path: Path, request: ColumnRequest, encoding: str | None, sheet: str | None) -> Cells:
    """Read the file at `path` in the format that its suffix indicates."""
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r}.")
    _check_size(path, path.stat().st_size / 1e6, MAX_BYTES / 1e6, "MB")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _read_workbook(path, request, sheet)
    if sheet is not None:
        raise ValueError(f"{path.name} is not a workbook, so leave out --sheet.")
    return (
        _read_parquet(path, request) if path.suffix.lower() in PARQUET_SUFFIXES else _read_text(path, request, encoding)
    )


def find_columns(wanted: Sequence[str], present: Sequence[str], where: str) -> list[int]:
    """Return the position in `present` of each name in `wanted`. Raise `ValueError` unless it has a unique match."""
    positions: list[int] = []
    for name in wanted:
        matches = _find_matching_columns(name, present)
        if len(matches) != 1:
            names = ", ".join(f"{column[:40]!r}" for column in present[:30]) or "none"
            raise ValueError(
                f"{where} has {'more than one' if matches else 'no'} column {name!r}. Its columns are {names}."
            )
        if matches[0] in positions:
            raise ValueError(f"Column {name!r} is named twice. Name each once.")
        positions += matches
    return positions


def _find_matching_columns(name: str, header: Sequence[str]) -> list[int]:
    def normalize_name(text: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", text).casefold().split())

    exact = [index for index, column in enumerate(header) if column.strip() == name.strip()]
    return exact or [index for index, column in enumerate(header) if normalize_name(column) == normalize_name(name)]


def _check_size(path: Path, size: float, limit: float, unit: str) -> None:
    if size > limit:
        raise ValueError(
            f"{path.name} has {size:,.0f} {unit} or more, and the limit is {limit:,.0f} {unit}. Use a sample."
        )


def _find_header_index(rows: Sequence[Sequence[str]], request: ColumnRequest) -> int:
    """Return the index of the first row with the most requested names. Ties favour wide rows, which are not titles."""
    max_width = max((sum(map(bool, row)) for row in rows), default=0)
    return max(
        range(len(rows)),
        key=lambda index: (request.count_matches(rows[index]), sum(map(bool, rows[index])) > max_width / 2),
        default=0,
    )


def _read_text(path: Path, request: ColumnRequest, encoding: str | None) -> Cells:
    text, notes = _decode_file(path, encoding)
    prefix, candidates = text[:2_000_000], list[Any]()
    csv.field_size_limit(MAX_BYTES)
    try:
        for delimiter in DELIMITERS:
            rows = list(
                islice(
                    csv.reader(io.StringIO(prefix, newline=""), delimiter=delimiter, skipinitialspace=True),
                    HEADER_SEARCH_ROWS,
                )
            ) or [[]]
            header_index = _find_header_index(rows, request)
            candidates.append(
                (
                    request.count_matches(rows[header_index]),
                    len(rows[header_index]),
                    -len(candidates),
                    delimiter,
                    header_index,
                    rows[header_index],
                )
            )
        *_, delimiter, header_index, header = max(candidates)
        positions, content = (
            request.find_positions(header, f"{notes[0]} It" if notes else path.name),
            io.BytesIO(text.encode()),
        )
        _check_size(path, max(text.count("\n"), text.count("\r")) - HEADER_SEARCH_ROWS, 4 * MAX_ROWS, "lines")
        del text
        lines = io.TextIOWrapper(content, "utf-8", newline="")
        rows_under_header = enumerate(read_records(lines, delimiter, path.name, header_index), header_index + 2)
        non_blank = ((line, row) for line, row in rows_under_header if "".join(row).strip() not in ("", CODE_FENCE))
        return Cells(*_collect_rows(path, non_blank, header, positions, str), delimiter != ";", notes)
    except csv.Error as error:
        raise ValueError(f"{path.name} {MALFORMED_TABLE_MESSAGE}: {error}") from None


def _decode_file(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    """Return the text of the file, and a note if chardet chose an encoding other than Unicode."""
    import chardet

    content = path.read_bytes()
    name = encoding or str(chardet.detect(content, max_bytes=MAX_BYTES, include_encodings=ENCODINGS)["encoding"])
    try:
        text = content.decode(name).removeprefix("\ufeff").replace("\0", "")
    except UnicodeError, LookupError:
        raise ValueError(
            f"{path.name} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Name its encoding with "
            "--encoding, such as cp1251, cp949 or cp932, or save it as UTF-8."
        ) from None
    if encoding or name.lower().startswith("utf") or text.isascii():
        return text, []
    return text, [f"{path.name} was read as {name} text. If its words look wrong, pass --encoding."]


def _collect_rows(
    path: Path, rows: Iterable[tuple[int, list[Any]]], header: list[Any], positions: dict[str, int], dtype: type
) -> tuple[pd.DataFrame, dict[str, int], pd.Series]:
    """Return the `table`, `positions` and `sample` of `Cells`, from numbered `rows`, without repeated headers."""
    parts, sample, row_count = list[pd.DataFrame](), pd.Series(dtype=str), 0
    first_column = next((index for index, name in enumerate(header) if name != ""), 0)
    selected = sorted(set(positions.values()))
    if sum(str(name)[:1].isalpha() for name in header) > 1:  # No row of data equals such a header.
        rows = ((line, row) for line, row in rows if row != header)
    for chunk in batched(rows, CHUNK_ROWS, strict=False):
        if not parts:
            context_count = MAX_CONTEXT_COLUMNS if len(chunk) < CHUNK_ROWS else MIN_CONTEXT_COLUMNS
            selected = sorted({*selected, *range(min(first_column + context_count, len(header)))})
            sample = _sample_text_cells([row for _, row in chunk[:SAMPLE_ROWS]])
        columns = {index: [row[index] if index < len(row) else "" for _, row in chunk] for index in selected}
        parts.append(pd.DataFrame(columns, np.array([line for line, _ in chunk]), dtype=dtype))
        _check_size(path, row_count := row_count + len(chunk), MAX_ROWS, "rows")
    return pd.concat(parts) if parts else pd.DataFrame(columns=selected), positions, sample


def _sample_text_cells(rows: Sequence[Sequence[Any]]) -> pd.Series:
    cells = [(index, cell) for row in rows for index, cell in enumerate(row) if isinstance(cell, str)]
    return pd.Series([cell.strip() for _, cell in cells], [index for index, _ in cells], dtype=str)


def _read_workbook(path: Path, request: ColumnRequest, sheet: str | None) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(
                    path, sum(entry.file_size for entry in archive.infolist()) / 1e6, MAX_BYTES / 1e6, "MB unpacked"
                )
        with CalamineWorkbook.from_path(path) as book:
            if sheet not in (None, *book.sheet_names):
                raise ValueError(
                    f"{path.name} has no sheet {sheet!r}. Its sheets are {', '.join(map(repr, book.sheet_names))}."
                )
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
                for name in ([sheet] if sheet else book.sheet_names)
            }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path.name} cannot be read as a workbook: {error}. If it is text, name it .csv.") from None
    _check_size(
        path,
        max(worksheet.total_height * worksheet.total_width for worksheet in sheets.values()),
        MAX_SHEET_CELLS,
        "cells",
    )
    ranges = {name: read_merged_ranges(path, worksheet) for name, worksheet in sheets.items()}
    leading_rows = {
        name: fill_merged_cells(
            [[*map(format_cell, row)] for row in worksheet.to_python(False, HEADER_SEARCH_ROWS)],
            ranges[name],
            HEADER_SEARCH_ROWS,
        )
        or [[]]
        for name, worksheet in sheets.items()
    }
    headers = {name: rows[_find_header_index(rows, request)] for name, rows in leading_rows.items()}
    best, *other_sheets = sorted(headers, key=lambda name: request.count_matches(headers[name]), reverse=True)
    positions, header_index = (
        request.find_positions(headers[best], f"Sheet {best!r} of {path.name}"),
        _find_header_index(leading_rows[best], request),
    )
    for name in (
        other for other in other_sheets if request.count_matches(headers[other]) == request.count_matches(headers[best])
    ):
        raise ValueError(
            f"Sheets {best!r} and {name!r} of {path.name} both have those columns. Choose one with --sheet."
        )
    grid = [[*map(_convert_cell, row)] for row in sheets[best].to_python(False)]
    start = find_data_start(ranges[best], header_index, positions.values())
    fill_merged_cells(grid, ranges[best], start)
    rows = ((line, row) for line, row in enumerate(grid[start:], start + 1) if any(cell != "" for cell in row))
    return Cells(*_collect_rows(path, rows, grid[header_index], positions, object), True)


def _convert_cell(cell: Any) -> float | str:
    """Keep a workbook's number, whose value no decimal mark can change, and convert any other cell to text."""
    if isinstance(cell, timedelta) and cell.days > 0:
        return f"{cell // timedelta(hours=1)}{str(cell % timedelta(hours=1)).removeprefix('0')}"
    return float(cell) if type(cell) in (int, float) else str(cell).strip()


def _read_parquet(path: Path, request: ColumnRequest) -> Cells:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            names, metadata = file.schema_arrow.names, file.metadata
            positions = request.find_positions(names, path.name)
            selected = [names[index] for index in positions.values()]
            _check_size(path, metadata.num_rows, MAX_ROWS, "rows")
            chunks = (
                metadata.row_group(row_group).column(index)
                for row_group in range(metadata.num_row_groups)
                for index in range(metadata.num_columns)
            )
            size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in selected)
            _check_size(path, max(size, 2 * metadata.num_rows * len(selected)) / 1e6, MAX_BYTES / 1e6, "MB unpacked")
            arrow_table = file.read(selected)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} cannot be read as Parquet: {str(error).splitlines()[0]}") from None
    columns = {index: _convert_arrow_column(arrow_table[names[index]]) for index in sorted(positions.values())}
    table = pd.DataFrame(columns).set_axis(pd.RangeIndex(1, arrow_table.num_rows + 1))
    return Cells(table, positions, _sample_text_cells(table.head(SAMPLE_ROWS).to_numpy(object)), True)


def _convert_arrow_column(column: Any) -> pd.Series:
    """Use nullable dtypes for integers and booleans with nulls, since a float cannot hold every 64-bit identifier."""
    import pyarrow
    from pyarrow import types

    if types.is_decimal(column.type) and column.type.scale:
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    elif types.is_dictionary(column.type) and types.is_integer(column.type.value_type):
        column = column.cast(column.type.value_type)
    if column.null_count and (types.is_integer(column.type) or types.is_boolean(column.type)):
        nullable_dtype = pd.array(np.zeros(0, column.type.to_pandas_dtype())).dtype
        return column.to_pandas(types_mapper={column.type: nullable_dtype}.get)
    return column.to_pandas(date_as_object=False)
