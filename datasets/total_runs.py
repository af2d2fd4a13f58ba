"""Candidates for total rows: which row may summarize which run of rows above it.

Runs follow the table's structure, so their number is linear in the number of rows. To find totals that stand above
their rows, the functions are applied to the reversed table.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

STACK_ROWS = 20
"""How many rows at the end of a table may be a stack of summaries."""
MAX_WINDOW_PAIRS = 30_000
MAX_LABEL_FAMILIES = 12
MIN_BLOCK_LENGTH = 2.0
CHAIN_PROBE_LINKS = 20

# Prior log10 odds that a table has a total row of each kind.
FINAL_ROW_PRIOR, INNER_ROW_PRIOR, FAMILY_PRIOR = -1.5, -2.0, -3.0


@dataclass(frozen=True)
class Runs:
    """Hypotheses that row `rows[i]` summarizes the other rows from `starts[i]` to before `stops[i]`.

    The members of a family hold or fail together, as the subtotals of all groups do, and share `log_prior`. Other
    hypotheses are independent. `direction` is -1 if the runs are above their rows and 1 if they are below.
    """

    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    log_prior: float
    is_family: bool = False
    direction: int = -1

    def select(self, selection: np.ndarray | slice) -> Self:
        """Return some of the hypotheses."""
        return replace(self, rows=self.rows[selection], starts=self.starts[selection], stops=self.stops[selection])

    def reverse(self, row_count: int) -> Self:
        """Return the hypotheses in the indices of the reversed table."""
        rows, starts, stops = row_count - 1 - self.rows, row_count - self.stops, row_count - self.starts
        return replace(self, rows=rows, starts=starts, stops=stops, direction=-self.direction)


def generate_runs(values: list[np.ndarray], labels: list[np.ndarray], unusual_rows: np.ndarray) -> Iterator[Runs]:
    """Yield all candidates, given the numeric columns, the integer codes of the labels, and rows that stand out."""
    row_count = len(values[0])
    last, all_rows = np.array([row_count - 1]), np.arange(row_count)
    yield Runs(last, np.array([0]), last, FINAL_ROW_PRIOR)
    stops, rows = np.add(np.triu_indices(min(STACK_ROWS, row_count)), max(row_count - STACK_ROWS, 0))
    yield Runs(rows, np.zeros_like(rows), stops, _compute_log_prior(len(rows)))
    inner_rows = unusual_rows[(unusual_rows > 0) & (unusual_rows < row_count - 1)]
    for stops in (inner_rows, np.full_like(inner_rows, row_count)):
        yield Runs(inner_rows, np.zeros_like(stops), stops, _compute_log_prior(row_count))
    for rows in (all_rows, unusual_rows):
        yield from _generate_windows(rows, row_count)
    for codes in labels:
        yield from _generate_block_runs(codes)
        yield from _generate_label_runs(codes)
    for column in values:
        yield from _generate_chain(np.nan_to_num(column))


def has_blocks(codes: np.ndarray) -> bool:
    """Return whether equal `codes` are adjacent, as in a table that is sorted by them."""
    block_count = np.count_nonzero(codes[1:] != codes[:-1]) + 1
    return bool(block_count > 1 and len(codes) / block_count > MIN_BLOCK_LENGTH)


def _compute_log_prior(hypothesis_count: int) -> float:
    return INNER_ROW_PRIOR - np.log10(max(hypothesis_count, 1))


def _generate_windows(rows: np.ndarray, row_count: int) -> Iterator[Runs]:
    """Pair `rows` with the runs of every length that end just above them, up to `MAX_WINDOW_PAIRS` pairs."""
    lengths = np.arange(2, min(row_count, MAX_WINDOW_PAIRS // max(len(rows), 1)))
    if len(lengths):
        rows, starts = np.repeat(rows, len(lengths)), np.subtract.outer(rows, lengths).ravel()
        yield Runs(rows, starts, rows, _compute_log_prior(row_count * len(lengths))).select(starts >= 0)


def _generate_families(rows: np.ndarray, starts: np.ndarray, row_count: int) -> Iterator[Runs]:
    """Yield the non-empty runs as a family, and as independent hypotheses."""
    runs = Runs(rows, starts, rows, _compute_log_prior(row_count)).select(starts < rows)
    yield runs.select(slice(MAX_WINDOW_PAIRS))
    if len(runs.rows) > 1:
        yield replace(runs, log_prior=FAMILY_PRIOR, is_family=True)


def _generate_block_runs(codes: np.ndarray) -> Iterator[Runs]:
    """A block of equal labels is summarized by its last row, or by a following row with a label of its own."""
    if has_blocks(codes):
        edges = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1], True])
        yield from _generate_families(edges[1:] - 1, edges[:-1], len(codes))
        # In a sequence of one-row blocks, groups of one row alternate with their totals.
        blocks = np.arange(len(edges) - 1)
        distance = blocks - np.maximum.accumulate(np.where(np.diff(edges) > 1, blocks, 0))
        totals = blocks[distance % 2 == 1]
        yield from _generate_families(edges[totals], edges[totals - 1], len(codes))


def _generate_label_runs(codes: np.ndarray) -> Iterator[Runs]:
    """Each row with some label summarizes the rows since the previous row with that label."""
    counts = np.bincount(codes)
    is_isolated = np.r_[True, codes[1:] != codes[:-1]] & np.r_[codes[1:] != codes[:-1], True]
    is_spaced = (np.bincount(codes, is_isolated) >= counts - 2) & (counts > 1) & (counts <= len(codes) / 2.5)
    for code in np.flatnonzero(is_spaced)[np.argsort(-counts[is_spaced], kind="stable")][:MAX_LABEL_FAMILIES]:
        rows = np.flatnonzero(codes == code)
        yield from _generate_families(rows, np.r_[0, rows[:-1] + 1], len(codes))


def _generate_chain(column: np.ndarray) -> Iterator[Runs]:
    """Unlabelled subtotals form a chain to the end of the table: each is the sum of the rows since the previous one."""
    rows, start, window = list[int](), 0, 64
    while start + 2 < len(column):
        values = column[start : start + window]
        is_sum = np.isclose(values[2:], np.cumsum(values)[1:-1], rtol=1e-9, atol=0) & (values[2:] != 0)
        if is_sum.any():
            rows.append(start + 2 + int(is_sum.argmax()))
            start, window = rows[-1] + 1, 64
            if len(rows) == CHAIN_PROBE_LINKS and len(set(column[rows])) == 1:
                return  # A repeated design, such as the visits 1, 2, 3.
        elif start + window >= len(column):
            return
        else:
            window *= 8
    if len(rows) > 1:
        yield Runs(np.array(rows), np.r_[0, np.add(rows[:-1], 1)], np.array(rows), FAMILY_PRIOR, is_family=True)
