"""The split proposal: sequential allocation of a cluster's rows to two new clusters.

Two random rows seed the two sides. The other rows are allocated in batches of increasing size, so that the densities
vectorize, and each batch is scored with parameters fitted to the preceding rows. A merge replays the allocation to
compute the probability of the reverse split. This is a batched form of the proposal of Dahl and Newcomb (2022), Journal
of Statistical Computation and Simulation 92, 1487-1511.
"""

from math import exp, log
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.interface import PROPOSAL_SLOT_COUNT, fit_proposal, get_dimension
from stickbreak.kernels.jit.decorators import as_index, inlined, kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE, compute_log_density
from stickbreak.kernels.math.counter_rng import get_stream_uniform, sample_stream_key
from stickbreak.kernels.math.elementary import exp_negative
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.math.segments import gather_rows
from stickbreak.kernels.partition.state import Clusters
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, add_observation, copy_row

STRIDE_PRIMES = np.array(
    [15_485_863, 32_452_843, 49_979_687, 67_867_967, 86_028_121, 104_395_301, 122_949_823, 141_650_939]
)
"""Primes above the maximum row count, so that a stride of any of them visits every row once in a scrambled order."""


class SequentialAllocator(NamedTuple):
    """The workspace of `allocate_sequentially`.

    Attributes
    ----------
    rows, sides
        The rows being allocated, and the side (0 or 1) of each.
    values, scores
        The values of one batch, and their unnormalized probabilities on each side.
    sources, counts, alpha
        The arrays of `HdpWeights`, whose prior favours the side with more rows of the same source. Otherwise empty.
    """

    rows: np.ndarray
    sides: np.ndarray
    values: np.ndarray
    scores: np.ndarray
    sources: np.ndarray
    counts: np.ndarray
    alpha: np.ndarray

    @classmethod
    def create(cls, values: np.ndarray, weights: Any) -> SequentialAllocator:
        """Allocate the workspace for `values` of shape (column, row), sharing the arrays of HDP `weights`."""
        column_count, row_count = values.shape
        batch_buffers = np.zeros((column_count, ROW_BLOCK_SIZE)), np.zeros((2, ROW_BLOCK_SIZE), np.float32)
        empty_arrays = np.zeros(0, np.int32), np.zeros((0, 0), np.int32), np.zeros(0)
        hdp_arrays = (weights.sources, weights.counts, weights.alpha) if hasattr(weights, "counts") else empty_arrays
        return cls(np.zeros(row_count + 1, np.uint32), np.zeros(row_count, np.uint8), *batch_buffers, *hdp_arrays)


@inlined
def _collect_rows(
    clusters: Clusters, first_slot: int, second_slot: int, allocator: SequentialAllocator, rng: Generator
) -> int:
    """Write the rows of both slots to `allocator.rows`, with the two seeds first, and return their number.

    Given the seeds, a split and its reverse merge use the same order.
    """
    labels, rows, collected_count, row_count = (
        clusters.labels,
        allocator.rows,
        np.uint64(0),
        np.uint64(len(clusters.rows)),
    )
    index, stride = (
        np.uint64(sample_index(rng, len(clusters.rows))),
        np.uint64(STRIDE_PRIMES[sample_index(rng, len(STRIDE_PRIMES))]) % row_count,
    )
    for _ in range(len(clusters.rows)):
        row, index = clusters.rows[index], min(index + stride, index + stride - row_count)
        rows[collected_count] = row
        collected_count += np.uint64((labels[row] == first_slot) | (labels[row] == second_slot))
    for side, slot in ((0, first_slot), (1, second_slot)):
        seed = side + sample_index(rng, as_index(collected_count) - side)
        while labels[rows[seed]] != slot:
            seed = side + sample_index(rng, as_index(collected_count) - side)
        rows[side], rows[seed] = rows[seed], rows[side]
    return as_index(collected_count)


@inlined
def _score_batch(
    atoms: Any,
    moments: np.ndarray,
    proposal_slot: int,
    rows: np.ndarray,
    allocator: SequentialAllocator,
    rng: Generator,
) -> None:
    """Set `allocator.scores` to each side's count times each row's density, divided by the row's larger density."""
    scores = allocator.scores
    gather_rows(atoms.values, rows, allocator.values)
    for side in range(2):
        fit_proposal(atoms, moments, proposal_slot + side, rng)
        compute_log_density(atoms.kernel, proposal_slot + side, 0.0, allocator.values, 0, scores[side, : len(rows)])
    side_counts = (
        np.float32(moments[proposal_slot, MOMENTS_COUNT]),
        np.float32(moments[proposal_slot + 1, MOMENTS_COUNT]),
    )
    for i in range(len(rows)):
        log_density_difference = scores[1, i] - scores[0, i]
        density_ratio = exp_negative(-abs(log_density_difference))
        scores[0, i], scores[1, i] = (
            (side_counts[0] * density_ratio, side_counts[1])
            if log_density_difference > 0
            else (side_counts[0], side_counts[1] * density_ratio)
        )


@kernel
def allocate_sequentially(
    atoms: Any,
    clusters: Clusters,
    allocator: SequentialAllocator,
    first_slot: int,
    second_slot: int,
    min_log_probability: float,
    rng: Generator,
) -> float:
    """Allocate rows to the first two proposal slots, and return the log probability of the allocation.

    If `second_slot == first_slot`, the sides are sampled (a split). Otherwise the current labels are replayed (a
    merge). The probability only decreases, so the loop exits once its logarithm is below `min_log_probability`.
    """
    moments, proposal_slot, scores, d = (
        clusters.moments,
        len(clusters.moments) - PROPOSAL_SLOT_COUNT,
        allocator.scores,
        get_dimension(atoms),
    )
    row_count = _collect_rows(clusters, first_slot, second_slot, allocator, rng)
    for side in range(2):
        moments[proposal_slot + side, MOMENTS_COUNT], allocator.sides[side] = 0, side
        copy_row(atoms.kernel.table, first_slot, proposal_slot + side)
        add_observation(moments, proposal_slot + side, atoms.values, allocator.rows[side], d)
        if len(allocator.sources):
            for source in range(allocator.counts.shape[1]):
                allocator.counts[proposal_slot + side, source] = source == allocator.sources[allocator.rows[side]]
    concentration = (
        allocator.alpha[0]
        * (clusters.weights[first_slot] + clusters.weights[second_slot] * (second_slot != first_slot))
        if len(allocator.alpha)
        else 0.0
    )
    allocated_count, log_factor, probability, key, min_probability = (
        2,
        0.0,
        1.0,
        sample_stream_key(rng),
        exp(min_log_probability),
    )
    while allocated_count < row_count and probability >= min_probability:
        rows, sides = (
            allocator.rows[allocated_count : min(row_count, allocated_count + min(allocated_count, ROW_BLOCK_SIZE))],
            allocator.sides[allocated_count:],
        )
        _score_batch(atoms, moments, proposal_slot, rows, allocator, rng)
        inverse_fractions = (
            allocated_count / moments[proposal_slot, MOMENTS_COUNT],
            allocated_count / moments[proposal_slot + 1, MOMENTS_COUNT],
        )
        for i in range(len(rows)):
            first_score, second_score = np.float64(scores[0, i]), np.float64(scores[1, i])
            source = allocator.sources[rows[i]] if len(allocator.sources) else -1
            if 0 <= source < allocator.counts.shape[1] - 1:
                first_score *= concentration + allocator.counts[proposal_slot, source] * inverse_fractions[0]
                second_score *= concentration + allocator.counts[proposal_slot + 1, source] * inverse_fractions[1]
            sampled_side = get_stream_uniform(key, allocated_count + i) * (first_score + second_score) < second_score
            sides[i] = sampled_side if second_slot == first_slot else clusters.labels[rows[i]] == second_slot
            add_observation(moments, proposal_slot + sides[i], allocator.values, i, d)
            if source >= 0:
                allocator.counts[proposal_slot + sides[i], source] += 1
            probability *= (second_score if sides[i] else first_score) / (first_score + second_score)
            if probability < 1e-200:
                log_factor, probability = log_factor + log(probability), 1.0
                min_probability = exp(min_log_probability - log_factor)
        allocated_count += len(rows)
    return log_factor + log(probability)
