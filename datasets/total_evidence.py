"""Evidence from one numeric column that a cell is the sum or the mean of a run of other cells.

The evidence is a log10 likelihood ratio: the probability of the match in a total row, over its probability in a row of
data. That 3 follows 1 and 2 among small counts is therefore no evidence, and a match to six digits is strong evidence.
"""

from typing import NamedTuple

import numpy as np

from stickbreak.datasets.total_runs import Runs

# The probabilities that a cell of a total row is an exact sum, a sum of unrounded values, a mean, or something else.
EXACT_SUM, ROUNDED_SUM, MEAN, MISMATCH = 0.4, 0.05, 0.2, 0.35
MAX_DECIMALS = 9
RELATIVE_TOLERANCE = 2e-7
"""The error of a sum that was computed in single precision."""
SAMPLE_SIZE = 20_000
ROUND_MULTIPLES = 5, 10, 50, 100, 500, 1_000, 5_000, 10_000, 100_000, 1_000_000


class Evidence(NamedTuple):
    """For each hypothesis, the log10 likelihood ratio and how the cell relates to its run."""

    log_ratio: np.ndarray
    is_sum: np.ndarray
    is_mean: np.ndarray
    is_mismatch: np.ndarray


class NumericColumn:
    """A column of floats, with NaN for missing values, and the prefix sums that give any run's sum in constant time."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, is_present = values, ~np.isnan(values)
        present = values[is_present]
        self.sample = np.sort(present[:: len(present) // SAMPLE_SIZE + 1])
        self.counts, self.sums = _compute_prefix_sums(is_present), _compute_prefix_sums(np.nan_to_num(values))
        self.center = np.median(self.sample)
        self.squares = _compute_prefix_sums(np.nan_to_num(values - self.center) ** 2)
        self.sum_error = 1e-14 * np.abs(present).sum()
        self.resolution = float(np.quantile(_compute_resolution(self.sample), 0.4, method="lower"))
        self.lattice_step = _compute_lattice_step(self.sample, self.resolution)

    def evaluate(self, runs: Runs) -> Evidence:
        """Compare the cell of each hypothesis with the sum and the mean of its run."""
        cell, is_inside = self.values[runs.rows], (runs.starts <= runs.rows) & (runs.rows < runs.stops)
        count, total, squares = (
            prefix[runs.stops] - prefix[runs.starts] - np.where(is_inside, term, 0)
            for prefix, term in ((self.counts, 1), (self.sums, cell), (self.squares, (cell - self.center) ** 2))
        )
        is_valid, count = (count > 0) & ~np.isnan(cell), np.maximum(count, 1)
        mean = total / count
        variance = np.maximum(squares / count - (mean - self.center) ** 2, 0)
        sum_ratio, mean_ratio = self._score_sums(cell, total, count), self._score_means(cell, mean, variance, count)
        is_sum, is_mean = is_valid & (sum_ratio > 0), is_valid & (mean_ratio > sum_ratio) & (count > 1)
        is_expected = self._continues_sequence(runs)
        has_one_term = np.isclose(count * (variance + mean**2), total**2, rtol=1e-9, atol=0)
        is_neutral = ~is_valid | is_expected | ((is_sum | is_mean) & has_one_term)
        log_ratio = np.where(is_neutral, 0, np.log10(np.maximum(np.maximum(sum_ratio, mean_ratio), MISMATCH)))
        return Evidence(log_ratio, is_sum & ~is_mean, is_mean, ~(is_neutral | is_sum | is_mean))

    def _score_sums(self, cell: np.ndarray, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Return the likelihood ratio of each match, and zero elsewhere."""
        error, ratio = np.abs(cell - total), np.zeros(len(cell))
        exact_tolerance = self.resolution / 2 + RELATIVE_TOLERANCE * np.abs(cell) + self.sum_error
        rounding = np.minimum(self.resolution * np.sqrt(count), 0.01 * np.abs(cell))
        near = np.flatnonzero(error <= exact_tolerance + rounding + 0.5)
        display_error = np.minimum(_compute_resolution(cell[near]) / 2, 0.01 * np.abs(cell[near]))
        near = near[error[near] <= exact_tolerance[near] + rounding[near] + display_error]
        width = np.maximum(2 * np.maximum(error, exact_tolerance)[near], self.lattice_step)
        probability = self._estimate_probability(cell[near], width, self._estimate_density(cell[near]))
        ratio[near] = np.where(error[near] <= exact_tolerance[near], EXACT_SUM, ROUNDED_SUM) / probability
        return ratio

    def _score_means(self, cell: np.ndarray, mean: np.ndarray, variance: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Return the likelihood ratio of each match, and zero elsewhere. Data tend to resemble their neighbours."""
        error, ratio = np.abs(cell - mean), np.zeros(len(cell))
        tolerance = RELATIVE_TOLERANCE * np.abs(cell) + (self.resolution < 1) * self.resolution / 2 / np.sqrt(count)
        near = np.flatnonzero(error <= tolerance + 0.5)
        display_error = np.minimum(_compute_resolution(cell[near]), 10 * self.resolution) / 2
        is_match = error[near] <= tolerance[near] + display_error
        near, display_error = near[is_match], display_error[is_match]
        width = np.maximum(2 * np.maximum(error[near], display_error), self.lattice_step)
        local_density = 1 / np.maximum(2 * np.sqrt(variance[near]), width)
        density = np.maximum(local_density, self._estimate_density(cell[near]))
        ratio[near] = MEAN / self._estimate_probability(cell[near], width, density)
        return ratio

    def _estimate_density(self, cell: np.ndarray) -> np.ndarray:
        """Estimate the density of the data at `cell` from the nearest neighbours, with a Pareto tail."""
        size = len(self.sample)
        rank, neighbour_count = np.searchsorted(self.sample, cell), int(np.sqrt(size)) + 1
        lower, upper = np.maximum(rank - neighbour_count, 0), np.minimum(rank + neighbour_count, size - 1)
        extent = np.maximum(self.sample[upper], cell) - np.minimum(self.sample[lower], cell)
        second_largest = np.sort(np.abs(self.sample))[max(size - 2, 0)]
        tail_factor = np.minimum((second_largest + self.resolution) / (np.abs(cell) + self.resolution), 1)
        return (upper - lower + 1) / size / np.maximum(extent, self.resolution) * tail_factor

    def _estimate_probability(self, cell: np.ndarray, width: np.ndarray, density: np.ndarray) -> np.ndarray:
        """Estimate the probability that a data cell is within `width` of `cell`, given ties and round numbers."""
        ties = np.searchsorted(self.sample, cell + width / 2) - np.searchsorted(self.sample, cell - width / 2) - 1
        for step in np.multiply(ROUND_MULTIPLES, self.resolution):
            if not (is_round := _is_multiple(cell, step)).any():
                break
            round_fraction = (np.count_nonzero(_is_multiple(self.sample, step)) - 1) / len(self.sample)
            width = np.where(is_round, np.maximum(width, step * round_fraction), width)
        return np.clip(np.maximum(width * density, ties / len(self.sample)), 1e-12, 1)

    def _continues_sequence(self, runs: Runs) -> np.ndarray:
        """Return which cells continue a constant, arithmetic, doubling or Fibonacci sequence."""
        padded = [runs.rows + offset * runs.direction for offset in range(-1, 4)]
        following, cell, first, second, third = (
            np.where((index >= 0) & (index < len(self.values)), self.values.take(index, mode="clip"), np.nan)
            for index in padded
        )

        def is_equal(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return np.abs(left - right) <= 1e-9 * np.abs(left)

        is_fibonacci = is_equal(first, second + third) | is_equal(following, cell + first)
        is_regular = is_equal(cell, first) | is_equal(cell, 2 * first - second) | is_equal(2 * cell, first + following)
        return is_regular | is_equal(cell, 2 * first) | (is_equal(cell, first + second) & is_fibonacci)


def _compute_prefix_sums(values: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(values, dtype=float, include_initial=True)


def _is_multiple(values: np.ndarray, step: float, tolerance: float = 1e-6) -> np.ndarray:
    ratio = values / step
    return np.abs(ratio - np.rint(ratio)) < tolerance + 1e-15 * np.abs(ratio)


def _compute_resolution(values: np.ndarray) -> np.ndarray:
    """Return the unit of the last decimal of each value, which is 1 for an integer."""
    magnitude = 10 ** np.floor(np.log10(np.clip(np.abs(np.where(values == 0, 1, values)), 1e-200, 1)))
    resolution = magnitude * 10.0**-MAX_DECIMALS
    for decimals in reversed(range(MAX_DECIMALS)):
        unit = magnitude * 10.0**-decimals
        resolution = np.where(_is_multiple(values, unit), unit, resolution)
    return resolution


def _compute_lattice_step(sample: np.ndarray, resolution: float) -> float:
    """Return the step of the lattice on which all of the sorted `sample` lies, as for counts divided by 7, or zero."""
    differences = np.diff(sample)
    differences = differences[differences > 1.5 * resolution * (resolution < 1)]
    if len(differences) == 0:
        return 0.0
    step = float(differences.min())
    return step if _is_multiple(differences, step, min(0.1, 4 * resolution / step)).all() else 0.0
