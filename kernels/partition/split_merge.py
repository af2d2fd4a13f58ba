"""Split-merge Metropolis-Hastings on the partition, with the weights and atoms marginalized.

See Jain and Neal (2004), Journal of Computational and Graphical Statistics 13, 158-182, for the move, and
`sequential_allocation` for the proposal. An attempt starts from the cluster of a random row, because the allocation
step already creates and removes small clusters. The chain is lifted: it repeats splits, or merges, until one is
rejected, which mixes the cluster count faster than a random choice of direction.

The attempts are exact for the untruncated prior of the partition, and so is the subsequent draw of positions. Together
they form one proposal, which `end_split_merge` corrects for the truncation.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.interface import (
    PROPOSAL_SLOT_COUNT,
    compute_log_evidence,
    get_dimension,
    prepare_evidence,
)
from stickbreak.kernels.jit.decorators import as_index, inlined
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.mcmc.metropolis import accept_proposal, sample_log_uniform
from stickbreak.kernels.partition.merge_selection import (
    compute_similarities,
    compute_similarity,
    compute_variance_offsets,
    sample_weighted_index,
)
from stickbreak.kernels.partition.sequential_allocation import SequentialAllocator, allocate_sequentially
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, Clusters, append_slot, compute_statistics, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, copy_row, merge_moments
from stickbreak.kernels.weights.interface import (
    begin_split_merge,
    commit_proposal_weights,
    compute_split_log_prior,
    end_split_merge,
)


class PartitionMoves(NamedTuple):
    """The number of attempts per sweep of each partition move, and the workspace of the moves.

    Attributes
    ----------
    attempt_count, swap_count, group_move_count
        The numbers of split-merge attempts, label swaps, and moves of groups between classes.
    flags
        Whether the next attempt is a split, and whether an attempt has changed the labels.
    allocator, variance_offsets, similarities
        The workspace of `sequential_allocation` and `merge_selection`.
    labels, table
        Copies of the labels and the component table, for a rollback.
    """

    attempt_count: int
    swap_count: int
    group_move_count: int
    flags: np.ndarray
    allocator: SequentialAllocator
    variance_offsets: np.ndarray
    similarities: np.ndarray
    labels: np.ndarray
    table: np.ndarray

    @classmethod
    def create(cls, counts: tuple[int, int, int], atoms: Any, weights: Any) -> PartitionMoves:
        """Allocate the workspace for the blocks `atoms` and `weights`. `counts` holds the first three fields."""
        values, table = atoms.values, atoms.kernel.table
        buffers = (
            compute_variance_offsets(values),
            np.zeros(len(table)),
            np.zeros(values.shape[1], np.uint32),
            table.copy(),
        )
        return cls(*counts, np.ones(2, bool), SequentialAllocator.create(values, weights), *buffers)


FLAG_SPLITTING, FLAG_CHANGED = range(2)


@inlined
def run_split_merge(
    weights: Any, atoms: Any, clusters: Clusters, moves: PartitionMoves, attempt_count: int, rng: Generator
) -> bool:
    """Run `attempt_count` split or merge attempts, propose stick positions, and return whether those are accepted.

    On rejection, roll back all attempts and reverse the initial direction.
    """
    truncation_log_ratio, flags, was_splitting = (
        begin_split_merge(weights, clusters, rng),
        moves.flags,
        moves.flags[FLAG_SPLITTING],
    )
    flags[FLAG_CHANGED] = False
    _copy_atoms(clusters, atoms.kernel.table, moves.table)
    for _ in range(attempt_count):
        slot = as_index(clusters.labels[clusters.rows[sample_index(rng, len(clusters.rows))]])
        if flags[FLAG_SPLITTING]:
            flags[FLAG_SPLITTING] = _try_split(weights, atoms, clusters, moves, slot, rng)
        else:
            flags[FLAG_SPLITTING] = not _try_merge(weights, atoms, clusters, moves, slot, rng)
    if end_split_merge(weights, clusters, truncation_log_ratio, flags[FLAG_CHANGED], rng):
        return True
    flags[FLAG_SPLITTING] = not was_splitting
    if flags[FLAG_CHANGED]:
        for i in clusters.rows:
            clusters.labels[i] = moves.labels[i]
        compute_statistics(clusters, atoms, 0)
        _copy_atoms(clusters, moves.table, atoms.kernel.table)
    return False


@inlined
def _save_labels(clusters: Clusters, moves: PartitionMoves) -> None:
    if not moves.flags[FLAG_CHANGED]:
        moves.flags[FLAG_CHANGED] = True
        for i in clusters.rows:
            moves.labels[i] = clusters.labels[i]


@inlined
def _copy_atoms(clusters: Clusters, source: np.ndarray, target: np.ndarray) -> None:
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        for j in range(source.shape[1]):
            target[slot, j] = source[slot, j]


@inlined
def _try_split(weights: Any, atoms: Any, clusters: Clusters, moves: PartitionMoves, slot: int, rng: Generator) -> bool:
    """Propose to split `slot`, and return whether it is accepted. The second side moves to a random empty slot."""
    moments, cluster_count, proposal_slot, d = (
        clusters.moments,
        clusters.list_lengths[SLOTS_OCCUPIED],
        len(clusters.moments) - PROPOSAL_SLOT_COUNT,
        get_dimension(atoms),
    )
    row_count = moments[slot, MOMENTS_COUNT]
    if cluster_count == len(clusters.order) or row_count < 2:
        return False
    log_proposal = allocate_sequentially(atoms, clusters, moves.allocator, slot, slot, -np.inf, rng)
    partner_probability = compute_similarity(moments, proposal_slot + 1, proposal_slot, moves.variance_offsets, d)
    partner_probability /= partner_probability + compute_similarities(
        clusters, proposal_slot, slot, moves.variance_offsets, d, moves.similarities
    )
    log_ratio = _compute_split_log_ratio(
        weights,
        atoms,
        clusters,
        moves,
        (proposal_slot, proposal_slot + 1, slot),
        cluster_count,
        partner_probability,
        rng,
    )
    if not accept_proposal(rng, log_ratio - log_proposal):
        return False
    other_slot = slot
    while moments[other_slot, MOMENTS_COUNT]:
        other_slot = as_index(clusters.order[sample_index(rng, len(clusters.order))])
    append_slot(clusters, SLOTS_OCCUPIED, other_slot)
    for side_slot, target_slot in ((proposal_slot, slot), (proposal_slot + 1, other_slot)):
        commit_proposal(atoms, moments, side_slot, target_slot)
        commit_proposal_weights(weights, clusters, side_slot, target_slot)
    _save_labels(clusters, moves)
    for i in range(int(row_count)):
        clusters.labels[moves.allocator.rows[i]] = other_slot if moves.allocator.sides[i] else slot
    return True


@inlined
def _try_merge(weights: Any, atoms: Any, clusters: Clusters, moves: PartitionMoves, slot: int, rng: Generator) -> bool:
    """Propose to merge a similar cluster into `slot`, and return whether it is accepted."""
    moments, cluster_count, merged_slot, d = (
        clusters.moments,
        clusters.list_lengths[SLOTS_OCCUPIED],
        len(clusters.moments) - 1,
        get_dimension(atoms),
    )
    if cluster_count < 2:
        return False
    total_similarity = compute_similarities(clusters, slot, slot, moves.variance_offsets, d, moves.similarities)
    index = sample_weighted_index(moves.similarities[:cluster_count], total_similarity, rng)
    other_slot, partner_probability = (
        as_index(clusters.slot_lists[SLOTS_OCCUPIED, index]),
        moves.similarities[index] / total_similarity,
    )
    merge_moments(moments, slot, other_slot, merged_slot, d)
    copy_row(atoms.kernel.table, slot, merged_slot)
    min_log_proposal = sample_log_uniform(rng) + _compute_split_log_ratio(
        weights, atoms, clusters, moves, (slot, other_slot, merged_slot), cluster_count - 1, partner_probability, rng
    )
    # The reverse split has probability at most 1, so many merges are rejected without replaying it.
    if not (
        min_log_proposal < 0
        and min_log_proposal
        < allocate_sequentially(atoms, clusters, moves.allocator, slot, other_slot, min_log_proposal, rng)
    ):
        return False
    moments[other_slot, MOMENTS_COUNT], clusters.slot_lists[SLOTS_OCCUPIED, index] = (
        0,
        clusters.slot_lists[SLOTS_OCCUPIED, cluster_count - 1],
    )
    clusters.list_lengths[SLOTS_OCCUPIED] -= 1
    commit_proposal(atoms, moments, merged_slot, slot)
    commit_proposal_weights(weights, clusters, merged_slot, slot)
    _save_labels(clusters, moves)
    for index in range(int(moments[slot, MOMENTS_COUNT])):
        clusters.labels[moves.allocator.rows[index]] = slot
    return True


@inlined
def commit_proposal(atoms: Any, moments: np.ndarray, proposal_slot: int, slot: int) -> None:
    """Copy the moments and parameters of an accepted proposal from `proposal_slot` to `slot`."""
    copy_row(moments, proposal_slot, slot)
    copy_row(atoms.kernel.table, proposal_slot, slot)


@inlined
def _compute_split_log_ratio(
    weights: Any,
    atoms: Any,
    clusters: Clusters,
    moves: PartitionMoves,
    slots: Any,
    cluster_count: int,
    partner_probability: float,
    rng: Generator,
) -> float:
    """Return the log acceptance ratio of splitting `slots[2]` into `slots[:2]`, without the allocation probability.

    `cluster_count` is the number of clusters before the split. `partner_probability` is the probability that a merge
    into `slots[0]` selects `slots[1]`. With `n` rows, a split selects its cluster and seeds with probability
    `1 / (n (first_count + second_count - 1))`, and a merge with `partner_probability / (n second_count)`.
    """
    moments = clusters.moments
    first_count, second_count = moments[slots[0], MOMENTS_COUNT], moments[slots[1], MOMENTS_COUNT]
    log_ratio = compute_split_log_prior(weights, clusters, slots, cluster_count, rng) + log(
        partner_probability * (first_count + second_count - 1) / second_count
    )
    prepare_evidence(atoms, clusters, moves.allocator, slots, rng)
    for k in range(3):
        log_ratio += (1.0 if k < 2 else -1.0) * compute_log_evidence(atoms, moments, slots[k], 0, rng)
    return log_ratio
