"""Weights of groups with group-specific atoms: independent DPs, and their convex and autoregressive combinations.

In a combination, stick 0 has the global weights and group `j` owns stick `j + 1`. A row's label determines its stick.
Given the labels, each stick is updated as an ungrouped mixture, and the mixing proportion `pi` has a beta conditional.
The convex combination is the model of Müller, Quintana and Rosner (2004), JRSS B 66, 735-749.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import SHARING_CONVEX, SHARING_NONE
from stickbreak.kernels.jit.decorators import implements, inlined
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.math.counter_rng import sample_stream_key
from stickbreak.kernels.math.random_variates import sample_beta
from stickbreak.kernels.math.segments import Segments, get_group_rows
from stickbreak.kernels.partition.allocation import (
    CandidateSet,
    add_candidate,
    clear_candidates,
    sample_candidate_labels,
)
from stickbreak.kernels.partition.split_merge import PartitionMoves
from stickbreak.kernels.partition.state import (
    SLOTS_ACTIVE,
    SLOTS_OCCUPIED,
    SLOTS_REQUIRED_EMPTY,
    Clusters,
    get_slot_list,
    is_fully_active,
)
from stickbreak.kernels.trace import write_labels, write_table, write_vector
from stickbreak.kernels.weights import interface as weights
from stickbreak.kernels.weights.stick_array import (
    StickArray,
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
from stickbreak.kernels.weights.stick_breaking import SticksBlock, sample_weights, update_alpha, write_sticks

ALL_PERIODS_PROBABILITY = 1 / 16
"""The probability that a period's candidates include slots of every earlier stick, however small its proportion."""


class GroupSpecificWeights(NamedTuple):
    """The state and prior of a `GroupWeightsPrior` with group-specific atoms.

    `group_index` is each row's group, `slot_sticks` is each slot's stick, and `kind` is a `SHARING_*` constant.
    """

    global_sticks: SticksBlock
    stick_array: StickArray
    pi: np.ndarray
    pi_prior: np.ndarray
    groups: Segments
    group_index: np.ndarray
    slot_sticks: np.ndarray
    candidates: CandidateSet
    kind: int


@inlined
def _get_sticks(block: GroupSpecificWeights, stick_index: int) -> SticksBlock:
    return (
        block.global_sticks
        if stick_index < block.stick_array.global_count
        else get_stick_block(block.stick_array, stick_index)
    )


@inlined
def _sort_rows(block: GroupSpecificWeights, labels: np.ndarray) -> None:
    for i in range(len(labels)):
        block.stick_array.row_sticks[i] = block.slot_sticks[labels[i]]
    sort_rows_by_stick(block.stick_array)


@implements(weights.update_partition, GroupSpecificWeights, inline=True)
def _update_partition(
    block: GroupSpecificWeights, atoms: Any, clusters: Clusters, moves: PartitionMoves, rng: Generator
) -> None:
    if block.kind != SHARING_NONE:
        _sort_rows(block, clusters.labels)
    compute_stick_statistics(block.stick_array, atoms, clusters.labels, 0)
    for stick_index in range(len(block.stick_array.order)):
        run_stick_split_merge(
            _get_sticks(block, stick_index),
            atoms,
            get_stick_clusters(block.stick_array, clusters.labels, stick_index),
            moves,
            rng,
        )


@inlined
def _update_pi(block: GroupSpecificWeights, rng: Generator) -> None:
    """Sample `pi` from its beta conditional.

    Starting at its group's stick, a row selects or skips each stick in turn, and each choice is a Bernoulli trial.
    """
    row_sticks, global_row_count = block.stick_array.row_sticks, block.stick_array.stick_rows.starts[1]
    success_count, failure_count = global_row_count, len(row_sticks) - global_row_count
    if block.kind != SHARING_CONVEX:
        success_count, failure_count = failure_count, 0
        for i in range(len(row_sticks)):
            failure_count += block.group_index[i] + 1 - row_sticks[i]
    block.pi[0] = sample_beta(rng, block.pi_prior[0] + success_count, block.pi_prior[1] + failure_count)[0]


@implements(weights.update_weights, GroupSpecificWeights)
def _update_weights(block: GroupSpecificWeights, clusters: Clusters, full_sweep: bool, rng: Generator) -> None:
    if block.pi_prior[0]:
        _update_pi(block, rng)
    if block.stick_array.global_count:
        update_alpha(block.global_sticks, get_stick_clusters(block.stick_array, clusters.labels, 0), rng)
    update_shared_alpha(block.stick_array, rng)
    clusters.list_lengths[SLOTS_OCCUPIED] = clusters.list_lengths[SLOTS_REQUIRED_EMPTY] = 0
    for stick_index in range(len(block.stick_array.order)):
        stick_clusters = get_stick_clusters(block.stick_array, clusters.labels, stick_index)
        sample_weights(_get_sticks(block, stick_index), stick_clusters, full_sweep, 0, rng)
        append_stick_slots(stick_clusters, clusters)


@inlined
def _add_stick_candidates(
    block: GroupSpecificWeights,
    labels: np.ndarray,
    stick_index: int,
    proportion: float,
    unit_count: int,
    ignore_proportion: bool,
) -> None:
    """Add the active slots of stick `stick_index` to the candidates, with their weights scaled by `proportion`.

    With `ignore_proportion`, `unit_count` is divided by `proportion`, to include the slots that would be candidates if
    this were the group's only stick.
    """
    clusters, effective_count = (
        get_stick_clusters(block.stick_array, labels, stick_index),
        unit_count / (proportion if ignore_proportion else 1.0),
    )
    for slot in get_slot_list(clusters, SLOTS_ACTIVE):
        add_candidate(
            block.candidates,
            slot,
            proportion * block.stick_array.weights[slot],
            effective_count,
            is_fully_active(clusters),
        )


@implements(weights.sample_labels, GroupSpecificWeights)
def _sample_labels(
    block: GroupSpecificWeights, atoms: Any, clusters: Clusters, scratch: MixtureScratch, rng: Generator
) -> None:
    """Resample the labels of each group over the sticks that contribute to its weights.

    Rows cannot enter or exit a stick that has no candidates, so every stick is included with positive probability.
    """
    labels, pi = clusters.labels, block.pi[0]
    for group in range(len(block.stick_array.fractions)):
        rows, remaining_weight, include_all_periods = (
            get_group_rows(block.groups, group),
            1.0,
            rng.random() < ALL_PERIODS_PROBABILITY,
        )
        proportion = 1.0 if block.kind == SHARING_NONE else 1 - pi if block.kind == SHARING_CONVEX else pi
        clear_candidates(block.candidates)
        for source in range(group, group - 1 if block.kind <= SHARING_CONVEX else -1, -1):
            _add_stick_candidates(
                block,
                labels,
                source + block.stick_array.global_count,
                remaining_weight * proportion,
                len(rows),
                include_all_periods or source == group,
            )
            remaining_weight *= 1 - proportion
        if block.stick_array.global_count:
            _add_stick_candidates(block, labels, 0, remaining_weight, len(rows), True)
        sample_candidate_labels(atoms, labels, rows, block.candidates, scratch, sample_stream_key(rng))


@implements(weights.resume_weights, GroupSpecificWeights)
def _resume_weights(block: GroupSpecificWeights, clusters: Clusters) -> None:
    reset_order(block.stick_array)
    _sort_rows(block, clusters.labels)


@implements(weights.record_weights, GroupSpecificWeights)
def _record_weights(block: GroupSpecificWeights, clusters: Clusters, state: np.ndarray, labels: np.ndarray) -> int:
    stick_array = block.stick_array
    for rank in range(len(stick_array.order)):
        assign_stick_positions(stick_array, rank, clusters, rank)
    write_labels(labels, clusters)
    offset = write_vector(state, write_sticks(state, 0, block.global_sticks), stick_array.sticks.alpha)
    for group in range(len(stick_array.fractions)):
        offset = write_table(state, offset, stick_array.fractions[group])
    return write_vector(state, offset, block.pi)
