"""Finding the total and subtotal rows of a table by their arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from stickbreak.datasets.total_evidence import NumericColumn
from stickbreak.datasets.total_runs import STACK_ROWS, Runs, generate_runs, has_blocks

SUM_WORDS = "totals?|summe|gesamt|gesamtergebnis|totaal|totale|合計|総計|小計|合计|합계|총계"
TOTAL_WORDS = f"{SUM_WORDS}|sum|somme|mean|average|平均|평균"
TOTAL_LABEL = rf"(?i)((grand|sub) ?)?({SUM_WORDS})\s*:?"
POSSIBLE_TOTAL_LABEL = rf"(?i)all|((grand|sub) ?)?({TOTAL_WORDS})([ (:].{{0,20}})?|.{{1,30}} total"

REJECT_LOG_ODDS, REMOVE_LOG_ODDS = 0.5, 2.5
"""The posterior log10 odds from which a row is reported as ambiguous, and from which it is a total."""
WORD_LOG_RATIO = 3.0
MIN_FAMILY_FRACTION, FAMILY_PROBE_SIZE = 0.6, 1_000
MAX_NESTING_DEPTH = 6
MAX_UNUSUAL_ROWS = 20
EMPTY_CODE, UNIQUE_CODE = 0, 1


class Match(NamedTuple):
    """A line that equals the `statistic` of the lines from `first_line` to `last_line`."""

    line: int
    first_line: int
    last_line: int
    statistic: str
    is_certain: bool


@dataclass(frozen=True)
class Table:
    """The line numbers, numeric columns and integer label codes of the rows that are still taken for data."""

    lines: np.ndarray
    columns: list[NumericColumn]
    labels: list[np.ndarray]
    label_log_ratio: np.ndarray
    has_total_word: np.ndarray


def find_total_rows(numbers: pd.DataFrame, labels: pd.DataFrame, include_means: bool, footer: int) -> list[int]:
    """Return the lines of the total rows and of any notes under a final total. Raise `ValueError` if in doubt.

    `numbers` has the numeric columns as floats, and `labels` has the text cells, both with NaN for any other cell.
    `footer` is the number of rows that the user has already removed from the end.
    """
    named = _find_total_labels(numbers, labels)
    has_total_word = numbers.index.isin(named.index[~named.duplicated(keep=False)])
    blank_line_blocks = np.cumsum(np.diff(numbers.index, prepend=0) > 1)
    is_data, totals, suspects = np.ones(len(numbers), bool), dict[int, Match](), list[Match]()
    for _ in range(MAX_NESTING_DEPTH):
        table = _build_table(numbers[is_data], labels[is_data], blank_line_blocks[is_data], has_total_word[is_data])
        matches = [match for match in _find_matches(table) if include_means or match.statistic != "mean"]
        suspects += [match for match in matches if not match.is_certain]
        if not (certain := {match.line: match for match in sorted(matches, key=_rank_match) if match.is_certain}):
            break
        totals |= certain
        is_data = ~numbers.index.isin(totals)
        suspects = [match for match in suspects if match.statistic == "summary"]
    for match in sorted(match for match in suspects if match.line not in totals)[:1]:
        raise ValueError(
            f"Line {match.line} looks like the {match.statistic} of lines {match.first_line} to {match.last_line}, "
            "so it may not be data. Remove it and any rows like it, or pass --footer 0 to keep all rows."
        )
    lines = sorted([*totals, *_find_footnotes(numbers, list(totals.values()), footer)])
    _reject_total_labels(named[~named.index.isin(lines)], numbers.index[-STACK_ROWS:], footer)
    return lines


def _find_total_labels(numbers: pd.DataFrame, labels: pd.DataFrame) -> pd.Series:
    """Return the labels that name a total, by line. After a row's first cell, only a unique one like Total counts."""
    named, has_earlier_cell = [pd.Series(dtype=str)], np.zeros(len(labels), bool)
    for position in sorted({*numbers, *labels}):
        if position in labels:
            column = labels[position]
            words = column[column.str.fullmatch(POSSIBLE_TOTAL_LABEL)]
            is_unique_total = ~words.duplicated(keep=False) & words.str.fullmatch(TOTAL_LABEL)
            named.append(words[is_unique_total | ~has_earlier_cell[labels.index.get_indexer(words.index)]])
            has_earlier_cell |= column.notna().to_numpy()
        if position in numbers:
            has_earlier_cell |= numbers[position].notna().to_numpy()
    return pd.concat(named).sort_index()


def _reject_total_labels(named: pd.Series, last_lines: pd.Index, footer: int) -> None:
    """Reject a row that is `named` a total although its arithmetic does not show one."""
    is_final = named.index.isin(last_lines) & ~named.duplicated(keep=False)
    for line, label in named[is_final | named.str.fullmatch(TOTAL_LABEL)].head(1).items():
        remedy = f"--footer {footer + (last_lines >= line).sum()} to leave out the rows from there on, or "
        raise ValueError(
            f"Line {line} begins with {label!r}, so it may not be data. Remove it, or pass "
            f"{remedy * (line in last_lines)}--footer 0 to keep all."
        )


def _rank_match(match: Match) -> tuple[bool, int]:
    """Of several runs with the same total, the longest one beside the total ranks highest."""
    return not match.first_line <= match.line <= match.last_line, match.last_line - match.first_line


def _find_footnotes(numbers: pd.DataFrame, totals: Sequence[Match], footer: int) -> list[int]:
    """Return the lines without numbers under a grand total. Reject other rows beside one, such as a minimum."""
    lines, footnotes = numbers.index, list[int]()
    is_other = ~lines.isin([match.line for match in totals])
    for match in totals if len(totals) <= STACK_ROWS else [min(totals), max(totals)]:
        is_outside = is_other & ((lines < match.first_line) | (lines > match.last_line))
        is_beside = is_outside & (
            (lines > match.last_line) if match.line > match.last_line else (lines < match.first_line)
        )
        if is_beside.sum() < is_outside.sum() or is_outside.sum() > min(STACK_ROWS, is_other.sum() / 2 - 1):
            continue
        for line in lines[is_outside & numbers.notna().any(axis="columns")][:1]:
            remedy = f", or pass --footer {footer + (lines > match.last_line).sum()}" * (match.line > match.last_line)
            raise ValueError(
                f"Line {match.line} is the {match.statistic} of lines {match.first_line} to {match.last_line}, so line "
                f"{line} may not be data either. Remove the rows that are not data{remedy}."
            )
        footnotes += lines[is_outside].tolist()
    return list(set(footnotes))


def _build_table(numbers: pd.DataFrame, labels: pd.DataFrame, blocks: np.ndarray, has_word: np.ndarray) -> Table:
    columns = list[NumericColumn]()
    for _, column in numbers.items():
        values = np.where(np.abs(column) < 1e100, column, np.nan)
        if np.count_nonzero(~np.isnan(values)) > 2 and not any(
            _is_proportional(values, other.values) for other in columns
        ):
            columns.append(NumericColumn(values))
    label_codes, log_ratio = [blocks], has_word * WORD_LOG_RATIO
    for _, column in labels.items():
        codes = pd.factorize(column)[0]
        counts = np.bincount(codes + 1, minlength=1)[1:]
        codes = np.r_[np.where(counts == 1, UNIQUE_CODE, np.arange(len(counts)) + 2), EMPTY_CODE][codes]
        label_codes.append(codes)
        log_ratio = np.maximum(log_ratio, _score_labels(codes))
    for column in columns:
        if has_blocks(values := np.nan_to_num(column.values, nan=np.inf)):
            label_codes.append(pd.factorize(values)[0])
    return Table(numbers.index.to_numpy(), columns, label_codes, log_ratio, has_word)


def _is_proportional(left: np.ndarray, right: np.ndarray) -> bool:
    """Return whether two columns are one quantity in two units, as a count and its percentage, and so count once."""
    left, right = (np.nan_to_num(values[:: len(values) // 1_000 + 1]) for values in (left, right))
    left, right = left * np.abs(right).sum(), right * np.abs(left).sum()
    return bool(np.abs(left - right).sum() < 0.02 * np.abs(left).sum())


def _score_labels(codes: np.ndarray) -> np.ndarray:
    """Return the log10 likelihood ratio of labels that stand out: empty or unique ones, or ones between blocks."""
    masks = [codes == EMPTY_CODE, codes == UNIQUE_CODE]
    if has_blocks(codes):
        masks.append(np.r_[True, codes[1:] != codes[:-1]] & np.r_[codes[1:] != codes[:-1], True])
    log_ratio = np.zeros(len(codes))
    for mask in (mask for mask in masks if mask.any()):
        log_ratio[mask] = np.maximum(log_ratio[mask], np.log10(0.5 / mask.mean()))
    return log_ratio


def _find_unusual_rows(table: Table) -> np.ndarray:
    """Return the rows with the most unusual labels, and those with the largest value of a column."""
    marked = np.flatnonzero(table.label_log_ratio > 0)
    marked = marked[np.argsort(-table.label_log_ratio[marked], kind="stable")[:MAX_UNUSUAL_ROWS]]
    return np.union1d(marked, [np.nanargmax(np.abs(column.values)) for column in table.columns])


def _find_matches(table: Table) -> Iterator[Match]:
    if not table.columns:
        return
    row_count, unusual_rows = len(table.lines), _find_unusual_rows(table)
    values = [column.values for column in table.columns]
    for runs in generate_runs(values, table.labels, unusual_rows):
        yield from _test_runs(table, runs)
    reversed_values, reversed_labels = ([column[::-1] for column in group] for group in (values, table.labels))
    for runs in generate_runs(reversed_values, reversed_labels, row_count - 1 - unusual_rows):
        yield from _test_runs(table, runs.reverse(row_count))


def _test_runs(table: Table, runs: Runs) -> Iterator[Match]:
    """Yield the hypotheses whose posterior odds reach `REJECT_LOG_ODDS`."""
    is_long_family = runs.is_family and len(runs.rows) > FAMILY_PROBE_SIZE
    if is_long_family and not any(_test_runs(table, runs.select(slice(FAMILY_PROBE_SIZE)))):
        return
    evidence = [column.evaluate(runs) for column in table.columns]
    log_ratios, are_sums, are_means, are_mismatches = map(np.array, zip(*evidence, strict=True))
    arithmetic, label_log_ratio = log_ratios.sum(axis=0), table.label_log_ratio[runs.rows]
    has_label, has_word, is_complete = label_log_ratio > 0, table.has_total_word[runs.rows], ~are_mismatches.any(axis=0)
    is_informative = (log_ratios > 0) | runs.is_family | has_word
    is_sum, mean_count = (are_sums & is_informative).any(axis=0), (are_means & is_informative).sum(axis=0)
    # A mean in one cell of an ordinary row is an imputed value.
    is_outer = np.isin(runs.rows, [0, len(table.lines) - 1]) | runs.is_family | (mean_count > 1)
    is_mostly_means = has_word | (mean_count >= are_mismatches.sum(axis=0))
    is_match = is_sum | ((mean_count > 0) & ((has_label & is_mostly_means) | (is_complete & is_outer)))
    is_supported = np.where(is_sum, has_label | is_complete, is_complete & (has_label | (mean_count > 1)))
    if runs.is_family:
        if is_match.mean() < MIN_FAMILY_FRACTION or arithmetic.sum() <= 0:
            return
        log_odds = np.full(len(runs.rows), runs.log_prior + arithmetic.sum() + label_log_ratio.min())
        is_supported |= is_sum | (is_complete & (is_supported.mean() >= 0.5))
    else:
        log_odds = runs.log_prior + arithmetic + label_log_ratio
    is_certain = is_match & ((is_supported & (log_odds >= REMOVE_LOG_ODDS)) | (has_word & (is_sum | (arithmetic > 1))))
    for index in np.flatnonzero((is_match | runs.is_family) & (log_odds >= REJECT_LOG_ODDS)):
        line, first_line, last_line = table.lines[
            [runs.rows[index], runs.starts[index], runs.stops[index] - 1]
        ].tolist()
        statistic = "sum" if is_sum[index] else "mean" if is_match[index] else "summary"
        yield Match(line, first_line, last_line, statistic, bool(is_certain[index]))
