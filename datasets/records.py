"""Reading the records of delimited text. Those that a stray quote or delimiter may have corrupted are rejected."""

import csv
from collections.abc import Iterable, Iterator

MALFORMED_TABLE_MESSAGE = "is not a table with the same fields in every line"


def read_records(lines: Iterable[str], delimiter: str, file_name: str, header_index: int) -> Iterator[list[str]]:
    """Yield the records of `lines` after the one at `header_index`."""
    record_lines, width, first_long_line, has_blank_last_field = list[str](), 0, 0, False

    def capture_lines() -> Iterator[str]:
        for line in lines:
            record_lines.append(line)
            yield line

    for index, row in enumerate(csv.reader(capture_lines(), delimiter=delimiter, skipinitialspace=True)):
        if len(record_lines) > 1 and _has_stray_quote(record_lines, delimiter, width):
            raise ValueError(
                f"{file_name} {MALFORMED_TABLE_MESSAGE}: a quote in line {index + 1} runs on over the next "
                f"{len(record_lines) - 1:,}. Remove it, or double it and put quotes around its field."
            )
        record_lines.clear()
        if index <= header_index:
            width = len(row)
            continue
        if len(row) > width:
            first_long_line = first_long_line or index + 1
        elif len(row) == width and not row[-1].strip():
            has_blank_last_field = has_blank_last_field or any(row)
        # A trailing delimiter is harmless, unless the last field of other lines is empty.
        if first_long_line and (has_blank_last_field or "".join(row[width:]).strip()):
            raise ValueError(
                f"{file_name} {MALFORMED_TABLE_MESSAGE}: "
                f"line {first_long_line if has_blank_last_field else index + 1} has more than the header. "
                "Put quotes around a field that holds the delimiter."
            )
        yield row


def _has_stray_quote(lines: list[str], delimiter: str, width: int) -> bool:
    """Return whether the `lines` of one record are badly quoted, or resemble records with a ditto or inch mark."""
    normalized = [line.replace('" ' + delimiter, '"' + delimiter).rstrip(" \r\n") + "\n" for line in lines]
    try:
        list(csv.reader(normalized, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    rows = [line.rstrip("\r\n").split(delimiter) for line in lines]
    return (
        width > 1 and all(len(row) == width for row in rows) and (delimiter in "\t|" or '"' in map(str.strip, rows[0]))
    )
