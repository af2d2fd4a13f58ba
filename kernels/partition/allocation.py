"""The allocation step: Gibbs sampling of labels over a set of candidate components.

A unit's label is `k` with probability proportional to `weight[k] * density(value | atom[k])`, as in Ishwaran and James
(2001), JASA 96, 161-173. The candidate set depends only on the weights. Resampling the units that are in a candidate,
among the candidates, is therefore an exact Gibbs step on a subset of the labels, and its cost is independent of the
truncation level. A random fraction of sweeps is exhaustive: they include every component, so that the chain is
irreducible under any weights.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE, compute_log_density
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.math.categorical import (
    accumulate_probabilities,
    pad_to_vector_width,
    sample_row_components,
    update_row_max,
)
from stickbreak.kernels.math.segments import gather_rows
from stickbreak.kernels.partition.state import MIN_EXPECTED_COUNT


class CandidateSet(NamedTuple):
    """The candidate slots of one group, `slots[: slot_count[0]]`. `weights` is indexed by slot, and zero for others."""

    slots: np.ndarray
    slot_count: np.ndarray
    weights: np.ndarray

    @classmethod
    def create(cls, capacity: int) -> CandidateSet:
        """Return an empty set for slots in `range(capacity)`."""
        return cls(np.zeros(capacity, np.uint32), np.zeros(1, np.int64), np.zeros(capacity))


@inlined
def clear_candidates(candidates: CandidateSet) -> None:
    """Remove all slots from `candidates`."""
    for index in range(candidates.slot_count[0]):
        candidates.weights[candidates.slots[index]] = 0.0
    candidates.slot_count[0] = 0


@inlined
def add_candidate(candidates: CandidateSet, slot: int, weight: float, unit_count: float, is_exhaustive: bool) -> None:
    """Append `slot` to `candidates` if `weight * (unit_count + 20)` exceeds `MIN_EXPECTED_COUNT`.

    With `is_exhaustive`, append it if `weight` is positive.
    """
    if weight * (unit_count + 20) > (0.0 if is_exhaustive else MIN_EXPECTED_COUNT):
        candidates.slots[candidates.slot_count[0]], candidates.weights[slot] = slot, weight
        candidates.slot_count[0] += 1


@inlined
def compute_cumulative_densities(
    components: Any,
    values: np.ndarray,
    start: int,
    unit_count: int,
    slots: np.ndarray,
    weights: np.ndarray,
    scratch: MixtureScratch,
) -> None:
    """Fill `scratch.scores` with cumulative weighted densities over `slots`, for `unit_count` units from `start`.

    Each unit's densities are divided by `exp(scratch.row_max)`, and their total is in `scratch.row_sum`.
    """
    for i in range(unit_count):
        scratch.row_max[i] = -np.inf
    for k in range(len(slots)):
        log_densities = scratch.scores[k, :unit_count]
        compute_log_density(components, slots[k], log(weights[slots[k]]), values, start, log_densities)
        update_row_max(scratch.row_max, log_densities)
    accumulate_probabilities(scratch.scores, scratch.row_max, scratch.row_sum, len(slots), unit_count)


@kernel
def _score_candidates(
    components: Any, values: np.ndarray, rows: np.ndarray, candidates: CandidateSet, scratch: MixtureScratch
) -> None:
    gather_rows(values, rows, scratch.values)
    compute_cumulative_densities(
        components,
        scratch.values,
        0,
        pad_to_vector_width(len(rows)),
        candidates.slots[: candidates.slot_count[0]],
        candidates.weights,
        scratch,
    )


@inlined
def sample_candidate_labels(
    atoms: Any, labels: np.ndarray, rows: np.ndarray, candidates: CandidateSet, scratch: MixtureScratch, key: Any
) -> None:
    """Resample the label of each unit in `rows` whose current slot is in `candidates`."""
    for start in range(0, len(rows) if candidates.slot_count[0] > 1 else 0, ROW_BLOCK_SIZE):
        block_rows = rows[start : start + ROW_BLOCK_SIZE]
        _score_candidates(atoms.kernel, atoms.values, block_rows, candidates, scratch)
        sample_row_components(
            scratch.scores,
            scratch.row_sum,
            scratch.sampled_indices,
            candidates.slot_count[0],
            pad_to_vector_width(len(block_rows)),
            key,
            start,
        )
        for i in range(len(block_rows)):
            if candidates.weights[labels[block_rows[i]]]:
                labels[block_rows[i]] = candidates.slots[scratch.sampled_indices[i]]


@inlined
def compute_candidate_log_density(
    atoms: Any, rows: np.ndarray, candidates: CandidateSet, scratch: MixtureScratch
) -> float:
    """Return the log density of the units in `rows`, with each label marginalized over `candidates`."""
    total = 0.0 if candidates.slot_count[0] else -np.inf
    for start in range(0, len(rows) if candidates.slot_count[0] else 0, ROW_BLOCK_SIZE):
        block_rows, product = rows[start : start + ROW_BLOCK_SIZE], 1.0
        _score_candidates(atoms.kernel, atoms.values, block_rows, candidates, scratch)
        for i in range(len(block_rows)):
            total, product = total + scratch.row_max[i], product * scratch.row_sum[i]
            if product > 1e200:
                total, product = total + log(product), 1.0
        total += log(product)
    return total
