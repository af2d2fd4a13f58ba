"""Gibbs updates of the nested Dirichlet process: one stick over classes of groups, and one stick within each class.

The sweep extends the blocked Gibbs sampler of Rodríguez, Dunson and Gelfand (2008), JASA 103, 1131-1154, with collapsed
moves. The model with shared atoms is from Denti, Camerlenghi, Guindani and Mira (2023), JASA 118, 405-416.
"""

from math import log
from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import as_index, implements, inlined, kernel
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.math.counter_rng import sample_stream_key
from stickbreak.kernels.math.random_variates import sample_categorical
from stickbreak.kernels.math.segments import get_group_rows
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.partition.allocation import (
    add_candidate,
    clear_candidates,
    compute_candidate_log_density,
    sample_candidate_labels,
)
from stickbreak.kernels.partition.split_merge import PartitionMoves
from stickbreak.kernels.partition.state import (
    SLOTS_ACTIVE,
    SLOTS_OCCUPIED,
    SLOTS_REQUIRED_EMPTY,
    Clusters,
    append_slot,
    compute_statistics,
    get_slot_list,
    is_fully_active,
)
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT
from stickbreak.kernels.trace import write_labels, write_table, write_vector
from stickbreak.kernels.weights import interface as weights
from stickbreak.kernels.weights.nested.group_moves import try_group_move
from stickbreak.kernels.weights.nested.marginal_fractions import update_fractions_and_labels
from stickbreak.kernels.weights.nested.state import BUFFER_PROPOSAL_SCORE, NestedDpWeights
from stickbreak.kernels.weights.stick_array import (
    append_stick_slots,
    assign_stick_positions,
    compute_stick_statistics,
    get_stick_block,
    get_stick_clusters,
    reset_order,
    run_stick_split_merge,
    sort_rows_by_stick,
    update_shared_alpha,
)
from stickbreak.kernels.weights.stick_breaking import (
    compute_stick_log_prior,
    get_pitman_yor_parameters,
    get_truncation_log_ratio,
    sample_weights,
    try_relabel,
    update_alpha,
    write_sticks,
)

REASSIGNMENT_ROW_THRESHOLD = 8
"""A larger group rarely changes class, so its class is resampled with probability this value over its row count."""


@kernel
def _compute_class_statistics(block: NestedDpWeights, atoms: Any, labels: np.ndarray) -> None:
    classes = block.classes
    for slot in range(len(classes.order)):
        classes.moments[slot, MOMENTS_COUNT], block.move_workspace.class_log_marginals[slot] = 0, np.nan
    classes.list_lengths[SLOTS_OCCUPIED] = 0
    for group in range(len(classes.labels)):
        slot = classes.labels[group]
        if classes.moments[slot, MOMENTS_COUNT] == 0:
            append_slot(classes, SLOTS_OCCUPIED, slot)
        classes.moments[slot, MOMENTS_COUNT] += 1
        for row in get_group_rows(block.groups, group):
            block.stick_array.row_sticks[row] = slot
    sort_rows_by_stick(block.stick_array)
    compute_stick_statistics(block.stick_array, atoms, labels, block.stride)


@implements(weights.update_partition, NestedDpWeights, inline=True)
def _update_partition(
    block: NestedDpWeights, atoms: Any, clusters: Clusters, moves: PartitionMoves, rng: Generator
) -> None:
    classes, classes_changed = block.classes, False
    _compute_class_statistics(block, atoms, clusters.labels)
    for attempt in range(moves.group_move_count):
        classes_changed |= try_group_move(block, atoms, clusters.labels, attempt % 4 == 0, rng)
    if classes_changed:
        _compute_class_statistics(block, atoms, clusters.labels)
    if moves.group_move_count:
        try_relabel(block.class_sticks, classes, get_truncation_log_ratio(block.class_sticks, classes), rng)
    if block.stride:
        compute_statistics(clusters, atoms, 0)
        for position in range(block.stride - 1 if moves.swap_count else 0):
            _try_adjacent_swap(block, position, rng)
    else:
        for slot in get_slot_list(classes, SLOTS_OCCUPIED):
            run_stick_split_merge(
                get_stick_block(block.stick_array, slot),
                atoms,
                get_stick_clusters(block.stick_array, clusters.labels, slot),
                moves,
                rng,
            )


@kernel
def _try_adjacent_swap(block: NestedDpWeights, position: int, rng: Generator) -> None:
    """Propose to swap the shared atoms at `position` and `position + 1` on the sticks of all classes."""
    stick_array, log_ratio = block.stick_array, 0.0
    for class_slot in get_slot_list(block.classes, SLOTS_OCCUPIED):
        count, next_count = (
            stick_array.moments[stick_array.order[class_slot, position], MOMENTS_COUNT],
            stick_array.moments[stick_array.order[class_slot, position + 1], MOMENTS_COUNT],
        )
        if count != next_count:
            tail_count = 0.0
            for slot in stick_array.order[class_slot, position + 2 :]:
                tail_count += stick_array.moments[slot, MOMENTS_COUNT]
            log_ratio += compute_stick_log_prior(
                stick_array.sticks, position, next_count, count + tail_count
            ) + compute_stick_log_prior(stick_array.sticks, position + 1, count, tail_count)
            log_ratio -= compute_stick_log_prior(
                stick_array.sticks, position, count, next_count + tail_count
            ) + compute_stick_log_prior(stick_array.sticks, position + 1, next_count, tail_count)
    if log_ratio and accept_proposal(rng, log_ratio):
        for class_slot in range(len(stick_array.order)):
            first_slot, second_slot = (
                stick_array.order[class_slot, position],
                stick_array.order[class_slot, position + 1],
            )
            stick_array.order[class_slot, position], stick_array.order[class_slot, position + 1] = (
                second_slot,
                first_slot,
            )
            stick_array.positions[first_slot], stick_array.positions[second_slot] = position + 1, position


@implements(weights.update_weights, NestedDpWeights)
def _update_weights(block: NestedDpWeights, clusters: Clusters, full_sweep: bool, rng: Generator) -> None:
    """Update both levels of weights. All shared atoms are required, since a group move can allocate rows to any."""
    update_alpha(block.class_sticks, block.classes, rng)
    sample_weights(block.class_sticks, block.classes, full_sweep or block.is_blocked_gibbs, 0, rng)
    update_shared_alpha(block.stick_array, rng)
    # The prior's expected number of positions that hold a row, plus a margin.
    active_count = (
        0
        if block.is_blocked_gibbs
        else 4 + int(get_pitman_yor_parameters(block.stick_array.sticks)[0] * log(3 * len(clusters.labels)))
    )
    clusters.list_lengths[SLOTS_OCCUPIED] = clusters.list_lengths[SLOTS_REQUIRED_EMPTY] = 0
    for class_slot in range(len(block.stick_array.order)):
        if full_sweep or block.is_blocked_gibbs or block.classes.moments[class_slot, MOMENTS_COUNT]:
            stick_clusters = get_stick_clusters(block.stick_array, clusters.labels, class_slot)
            sample_weights(
                get_stick_block(block.stick_array, class_slot), stick_clusters, full_sweep, active_count, rng
            )
            if not block.stride:
                append_stick_slots(stick_clusters, clusters)
    for slot in range(block.stride):
        append_slot(clusters, SLOTS_OCCUPIED if clusters.moments[slot, MOMENTS_COUNT] else SLOTS_REQUIRED_EMPTY, slot)


@inlined
def _set_class_candidates(block: NestedDpWeights, labels: np.ndarray, class_slot: int, unit_count: int) -> None:
    clear_candidates(block.candidates)
    clusters = get_stick_clusters(block.stick_array, labels, class_slot)
    for slot in get_slot_list(clusters, SLOTS_ACTIVE):
        add_candidate(
            block.candidates,
            slot - class_slot * block.stride,
            block.stick_array.weights[slot],
            unit_count,
            is_fully_active(clusters),
        )


@implements(weights.sample_labels, NestedDpWeights)
def _sample_labels(
    block: NestedDpWeights, atoms: Any, clusters: Clusters, scratch: MixtureScratch, rng: Generator
) -> None:
    """Resample the rows' labels, then the classes of a random subset of groups jointly with their rows' labels.

    Unless `block.is_blocked_gibbs`, only occupied classes are candidates. The only group of a class then stays in it,
    so that the set of occupied classes is invariant. A group with a row outside the candidate slots also stays, so that
    the Gibbs step is over a fixed set of states.
    """
    classes, labels, stick_array = block.classes, clusters.labels, block.stick_array
    candidate_classes = classes.order if block.is_blocked_gibbs else get_slot_list(classes, SLOTS_OCCUPIED)
    log_probabilities = block.move_workspace.buffers[BUFFER_PROPOSAL_SCORE, : len(candidate_classes)]
    for slot in candidate_classes[:0] if block.is_blocked_gibbs else candidate_classes:
        update_fractions_and_labels(
            get_stick_block(stick_array, slot),
            atoms,
            get_stick_clusters(stick_array, labels, slot),
            slot * block.stride,
            block.fraction_workspace,
            scratch,
            rng,
        )
    for group in range(len(classes.labels)):
        rows, old_class = get_group_rows(block.groups, group), as_index(classes.labels[group])
        can_move = block.is_blocked_gibbs or (
            len(candidate_classes) > 1 and classes.moments[old_class, MOMENTS_COUNT] > 1
        )
        if not (block.is_blocked_gibbs or (can_move and rng.random() * len(rows) < REASSIGNMENT_ROW_THRESHOLD)):
            continue
        _set_class_candidates(block, labels, old_class, len(rows))
        for row in rows:
            can_move &= block.candidates.weights[labels[row]] > 0
        if can_move:
            for k in range(len(candidate_classes)):
                _set_class_candidates(block, labels, as_index(candidate_classes[k]), len(rows))
                log_probabilities[k] = log(classes.weights[candidate_classes[k]]) + compute_candidate_log_density(
                    atoms, rows, block.candidates, scratch
                )
            new_class = classes.labels[group] = candidate_classes[sample_categorical(rng, log_probabilities)]
            classes.moments[old_class, MOMENTS_COUNT] -= 1
            classes.moments[new_class, MOMENTS_COUNT] += 1
            _set_class_candidates(block, labels, as_index(new_class), len(rows))
            for row in rows:
                labels[row] = block.candidates.slots[0]
        sample_candidate_labels(atoms, labels, rows, block.candidates, scratch, sample_stream_key(rng))


@implements(weights.resume_weights, NestedDpWeights)
def _resume_weights(block: NestedDpWeights, clusters: Clusters) -> None:
    reset_order(block.stick_array)


@implements(weights.record_weights, NestedDpWeights)
def _record_weights(block: NestedDpWeights, clusters: Clusters, state: np.ndarray, labels: np.ndarray) -> int:
    write_labels(labels, block.classes)
    offset = write_vector(state, write_sticks(state, 0, block.class_sticks), block.stick_array.sticks.alpha)
    for rank, slot in enumerate(block.classes.order):
        offset = write_table(state, offset, block.stick_array.fractions[slot])
        if not block.stride:
            assign_stick_positions(block.stick_array, slot, clusters, rank)
    if block.stride:
        assign_stick_positions(block.stick_array, 0, clusters, 0)
    return offset
