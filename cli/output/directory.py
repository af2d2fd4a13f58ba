"""Writing results: staged publication, protection of existing files, and escaping of spreadsheet formulas."""

import json
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pandas as pd

RESULT_FILENAME, REPORT_FILENAME = "result.json", "report.html"


class OutputDirectory:
    """Stages files in a hidden subdirectory of `path`, and moves them to `path` on success, the report last."""

    def __init__(self, path: str | Path, overwrite: bool) -> None:
        self.path, self.filenames, self.is_new = Path(path), list[str](), not Path(path).exists()
        self.overwrite = overwrite
        if not self.is_new and not self.path.is_dir():
            raise ValueError(f"{str(path)!r} is a file. Specify a directory for the results.")
        if not self.is_new and not overwrite and self._list_visible_names():
            raise ValueError(
                f"{str(path)!r} is not empty. Specify a new directory, or pass --overwrite (overwrite=True in Python)."
            )

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        self.staging_directory = Path(tempfile.mkdtemp(prefix=".partial-", dir=self.path))
        return self

    def __exit__(self, exception_type: type | None, *_: Any) -> None:
        if exception_type is None:
            self._publish_files()
        elif any(self.staging_directory.glob("*.nc")):
            print(f"The completed fits are kept in {self.staging_directory}", file=sys.stderr)
            return
        shutil.rmtree(self.staging_directory)
        if self.is_new and exception_type is not None:
            self.path.rmdir()

    def create_unique_stem(self, name: str) -> str:
        """Return a short, unused filename stem derived from the arbitrary text `name`."""
        stem = re.sub(r"[^a-z0-9]+", "_", name.partition(" [")[0].lower()).strip("_")[:60] or "model"
        return next(
            candidate
            for candidate in (stem, *(f"{stem}_{suffix}" for suffix in range(2, len(self.filenames) + 3)))
            if f"{candidate}.nc" not in self.filenames
        )

    def register_file(self, filename: str) -> Path:
        """Record `filename` as an output, and return its path in the staging directory."""
        self.filenames.append(filename)
        return self.staging_directory / filename

    def _list_visible_names(self) -> set[str]:
        """Return the non-hidden names in `path`, case-folded because many file systems are case-insensitive."""
        return {entry.name.casefold() for entry in self.path.iterdir() if not entry.name.startswith(".")}

    def _publish_files(self) -> None:
        """Move the staged files to `path`. With `overwrite`, remove the files of the previous result.

        If a staged name conflicts with any other file, publish to a new subdirectory instead.
        """
        previous_names, staged_paths = (
            list[str](),
            sorted(self.staging_directory.iterdir(), key=lambda path: path.name == REPORT_FILENAME),
        )
        if self.overwrite:
            with suppress(OSError, ValueError, KeyError, TypeError):
                previous_names = [
                    *map(str, json.loads((self.path / RESULT_FILENAME).read_text(encoding="utf-8"))["files"])
                ]
        if conflicts := (self._list_visible_names() - set(previous_names)) & {path.name for path in staged_paths}:
            self.path, previous_names = self.path / self.staging_directory.name.replace(".partial", "results"), []
            self.path.mkdir()
            print(f"{min(conflicts)} already exists, so the results are in {self.path}", file=sys.stderr)
        for path in staged_paths:
            path.replace(self.path / path.name)
        for path in self.path.iterdir():
            if path.name in previous_names and path.name not in self.filenames and path.is_file():
                path.unlink()


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV with its index. Text that a spreadsheet would evaluate is prefixed with an apostrophe."""

    def escape_formula(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell

    flat_table = table.reset_index(allow_duplicates=True)
    for column_index in (index for index, dtype in enumerate(flat_table.dtypes) if dtype.kind not in "biufM"):
        flat_table.isetitem(column_index, flat_table.iloc[:, column_index].astype(object).map(escape_formula))
    return flat_table.rename(columns=escape_formula).to_csv(index=False, lineterminator="\n")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path` with a byte order mark, so that Excel opens it as UTF-8."""
    path.write_text(format_csv(table), encoding="utf-8-sig")
