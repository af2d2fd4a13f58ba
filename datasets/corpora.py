"""Reading word counts from an LDA-C file."""

import gzip
import re
import zlib
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from scipy import sparse

from stickbreak.datasets.formats import MAX_BYTES

MAX_WORDS = 5_000_000
DOCUMENT_PATTERN = re.compile(r"\s*[0-9]{1,9}(?:\s++[0-9]{1,9}+:[0-9]{1,9}+)*+\s*")
PROBE_LENGTH = 10_000
FIRST_DOCUMENT_PATTERN = re.compile(r"(?:\s*0[ \t]*\n)*+\s*[0-9]+[ \t]+[0-9]+:[0-9]+\s")


class Counts(NamedTuple):
    """A documents-by-words matrix, with the names of its columns if they are known. Topic models accept the tuple."""

    counts: sparse.csr_array
    vocabulary: list[str] | None


def read_ldac(path: str | Path, vocabulary: str | Path | None = None) -> Counts:
    """Read a file in which each line is a document: its number of distinct words, then ``word:count`` for each.

    Words are numbered from zero, as the lines of the `vocabulary` file are. An empty document is the line ``0``.
    Both files are UTF-8, and one whose name ends in ``.gz`` is decompressed.
    """
    file_name, word_names = (
        Path(path).name,
        None if vocabulary is None else [line.strip() for line in _read_lines(Path(vocabulary))],
    )
    documents = [
        _parse_document(line, f"Line {number} of {file_name}")
        for number, line in enumerate(_read_lines(Path(path)), start=1)
    ]
    offsets, (words, counts) = np.cumsum([0, *map(len, documents)]), np.concatenate(documents).T
    limit = MAX_WORDS if word_names is None else len(word_names)
    for index in np.flatnonzero(words >= limit)[:1]:
        bound = (
            f"the limit is {limit:,} words" if word_names is None else f"the vocabulary has {limit:,}, numbered from 0"
        )
        raise ValueError(
            f"Line {np.searchsorted(offsets, index, 'right')} of {file_name} has word {words[index]}, but {bound}."
        )
    column_count = words.max(initial=-1) + 1 if word_names is None else limit
    return Counts(sparse.csr_array((counts, words, offsets), (len(documents), column_count)), word_names)


def is_ldac(path: str | Path) -> bool:
    """Return whether `path` is named ``.ldac``, or is a file of any name whose first non-empty document is LDA-C."""
    if str(path).lower().endswith((".ldac", ".ldac.gz")):
        return True
    try:
        with _open_text(Path(path)) as file:
            return bool(FIRST_DOCUMENT_PATTERN.match(file.read(PROBE_LENGTH)))
    except OSError, ValueError, EOFError, zlib.error:
        return False  # The table reader reports what is wrong with the file.


def _open_text(path: Path) -> TextIO:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig")


def _read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r}.")
    try:
        with _open_text(path) as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeDecodeError:
        raise ValueError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path.name} is not a complete gzip file: {error}.") from None
    if len(text) > MAX_BYTES:
        raise ValueError(f"{path.name} holds more than the limit of {MAX_BYTES / 1e6:,.0f} MB. Use a sample.")
    if not text.strip():
        raise ValueError(f"{path.name} is empty.")
    return text.rstrip().split("\n")


def _parse_document(line: str, location: str) -> np.ndarray:
    if not DOCUMENT_PATTERN.fullmatch(line):
        raise ValueError(
            f"{location} is {line[:40]!r}, which is not LDA-C. Write the number of distinct words, then word:count for "
            "each, in whole numbers of at least zero. An empty document is the line 0."
        )
    numbers = np.array(line.replace(":", " ").split(), np.int64)
    if 2 * numbers[0] != len(numbers) - 1:
        raise ValueError(
            f"{location} declares {numbers[0]} words and has {len(numbers) // 2}. The file may be truncated."
        )
    return numbers[1:].reshape(-1, 2)
