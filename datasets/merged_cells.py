"""Merged cells of a workbook, which store their value in the top left cell only."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

type CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The zero-based row and column of the first and of the last cell."""

ODS_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_merged_ranges(path: Path, sheet: Any) -> list[CellRange]:
    """Return the merged ranges of a calamine `sheet`. calamine does not report those of an ODS file."""
    return list(_read_ods_ranges(path, sheet.name)) if path.suffix.lower() == ".ods" else sheet.merged_cell_ranges


def fill_merged_cells(grid: list[list[Any]], ranges: Iterable[CellRange], data_start: int) -> list[list[Any]]:
    """Copy the value of each range down `grid` in place, and from row `data_start` on also sideways. Return `grid`.

    A row with no other content, such as a heading or a footnote, is not filled.
    """
    for (top, left), (bottom, right) in ranges:
        if top >= len(grid) or left >= len(grid[top]):
            continue
        value = grid[top][left]
        for row in grid[top : bottom + 1]:
            if any(cell != "" for cell in row[:left] + row[right + 1 :]):
                stop = left + 1 if top < data_start else min(right + 1, len(row))
                row[left:stop] = [value] * (stop - left)
    return grid


def find_data_start(ranges: Iterable[CellRange], header_index: int, positions: Iterable[int]) -> int:
    """Return the index of the first row under the header cells at `positions`, which may be merged downwards."""
    bottoms = {left: bottom for (top, left), (bottom, _) in ranges if top <= header_index <= bottom}
    return 1 + min(bottoms.get(position, header_index) for position in positions)


def _read_ods_ranges(path: Path, sheet_name: str) -> Iterator[CellRange]:
    def get_count(element: Any, attribute: str) -> int:
        return int(element.get(f"{ODS_NAMESPACE}number-{attribute}", 1))

    row_index, is_selected = 0, False
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        for event, element in iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{ODS_NAMESPACE}table":
                row_index, is_selected = 0, element.get(f"{ODS_NAMESPACE}name") == sheet_name
            elif event == "end" and element.tag == f"{ODS_NAMESPACE}table-row":
                column_index = 0
                for cell in element if is_selected else ():
                    height, width = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
                    if height * width > 1:
                        yield (row_index, column_index), (row_index + height - 1, column_index + width - 1)
                    column_index += get_count(cell, "columns-repeated")
                row_index += get_count(element, "rows-repeated")
                element.clear()
