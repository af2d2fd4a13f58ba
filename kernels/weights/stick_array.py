"""An array of stick-breaking priors over disjoint slots. The ungrouped mixture's updates apply to each in turn."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.segments import Segments
from stickbreak.kernels.mcmc.hyperparameters import compute_log_hyperprior
from stickbreak.kernels.mcmc.slice import make_positive_slice_sampler
from stickbreak.kernels.partition.split_merge import PartitionMoves, run_split_merge
from stickbreak.kernels.partition.state import (
    SLOTS_OCCUPIED,
    SLOTS_REQUIRED_EMPTY,
    Clusters,
    append_slot,
    compute_statistics,
    get_slot_list,
)
from stickbreak.kernels.weights.stick_breaking import SticksBlock, compute_pitman_yor_log_prior


class StickArray(NamedTuple):
    """Sticks of `K` slots each, where stick `s` owns the slots from `s * K`.

    All but the first `global_count` sticks have the prior `sticks`.

    Attributes
    ----------
    fractions
        The stick-breaking variables of the sticks that are not global.
    stick_rows, row_sticks
        The rows of each stick, and the stick of each row.
    moments, weights, order, positions, slot_lists, list_lengths, min_weights
        The fields of `Clusters`, either for all slots or with a leading axis for the stick.
    """

    sticks: SticksBlock
    fractions: np.ndarray
    stick_rows: Segments
    row_sticks: np.ndarray
    moments: np.ndarray
    weights: np.ndarray
    order: np.ndarray
    positions: np.ndarray
    slot_lists: np.ndarray
    list_lengths: np.ndarray
    min_weights: np.ndarray
    global_count: int


@inlined
def get_stick_clusters(stick_array: StickArray, labels: np.ndarray, stick_index: int) -> Clusters:
    """Return a `Clusters` view of the stick `stick_index`."""
    rows = stick_array.stick_rows.rows[
        stick_array.stick_rows.starts[stick_index] : stick_array.stick_rows.starts[stick_index + 1]
    ]
    return Clusters(
        labels,
        rows,
        stick_array.moments,
        stick_array.weights,
        stick_array.order[stick_index],
        stick_array.positions,
        stick_array.slot_lists[stick_index],
        stick_array.list_lengths[stick_index],
        stick_array.min_weights[stick_index],
    )


@inlined
def get_stick_block(stick_array: StickArray, stick_index: int) -> SticksBlock:
    """Return a `SticksBlock` view of the stick `stick_index`, which must not be global."""
    sticks = stick_array.sticks
    return SticksBlock(
        sticks.alpha,
        stick_array.fractions[stick_index - stick_array.global_count],
        sticks.shapes,
        sticks.prior,
        sticks.proposal,
        True,
        True,
    )


@inlined
def reset_order(stick_array: StickArray) -> None:
    """Reset the order and positions of every stick to the identity."""
    slot_count = stick_array.order.shape[1]
    for slot in range(len(stick_array.positions)):
        stick_array.order[slot // slot_count, slot % slot_count], stick_array.positions[slot] = slot, slot % slot_count


@kernel
def sort_rows_by_stick(stick_array: StickArray) -> None:
    """Rebuild `stick_array.stick_rows` from `stick_array.row_sticks` by counting sort."""
    starts, row_sticks = stick_array.stick_rows.starts, stick_array.row_sticks
    for stick_index in range(len(starts)):
        starts[stick_index] = 0
    for row_stick in row_sticks:
        starts[row_stick] += 1
    for stick_index in range(1, len(starts)):
        starts[stick_index] += starts[stick_index - 1]
    for i in range(len(row_sticks) - 1, -1, -1):
        starts[row_sticks[i]] -= 1
        stick_array.stick_rows.rows[starts[row_sticks[i]]] = i


@inlined
def compute_stick_statistics(stick_array: StickArray, atoms: Any, labels: np.ndarray, stride: int) -> None:
    """Recompute the moments of all sticks. A row's slot is its label plus `stride` times its stick index."""
    for slot in range(len(stick_array.weights)):
        stick_array.moments[slot, 0] = 0
    for stick_index in range(len(stick_array.order)):
        compute_statistics(get_stick_clusters(stick_array, labels, stick_index), atoms, stick_index * stride)


@inlined
def run_stick_split_merge(
    sticks: SticksBlock, atoms: Any, stick_clusters: Clusters, moves: PartitionMoves, rng: Generator
) -> None:
    """Run split-merge within one stick, with one attempt plus a part of `moves.attempt_count` by its row count."""
    if len(stick_clusters.rows) and moves.attempt_count:
        run_split_merge(
            sticks,
            atoms,
            stick_clusters,
            moves,
            1 + int(moves.attempt_count * len(stick_clusters.rows) / (1 + len(stick_clusters.labels))),
            rng,
        )


@kernel
def _compute_alpha_log_density(
    alpha: float, sticks: SticksBlock, order: np.ndarray, moments: np.ndarray, starts: np.ndarray
) -> float:
    total = compute_log_hyperprior(alpha, sticks.prior)
    for stick_index in range(len(order)):
        row_count = float(starts[stick_index + 1] - starts[stick_index])
        if row_count > 0:
            total += compute_pitman_yor_log_prior(alpha, sticks.shapes, order[stick_index], moments, row_count)
    return total


_slice_sample_alpha = make_positive_slice_sampler(_compute_alpha_log_density)


@inlined
def update_shared_alpha(stick_array: StickArray, rng: Generator) -> None:
    """Slice sample the concentration shared by the sticks that are not global, with their weights marginalized."""
    if stick_array.sticks.prior[0]:
        arguments = (
            stick_array.sticks,
            stick_array.order[stick_array.global_count :],
            stick_array.moments,
            stick_array.stick_rows.starts[stick_array.global_count :],
        )
        stick_array.sticks.alpha[0] = _slice_sample_alpha(rng, stick_array.sticks.alpha[0], arguments)


@inlined
def append_stick_slots(stick_clusters: Clusters, clusters: Clusters) -> None:
    """Append the occupied and required empty slots of `stick_clusters` to the lists of `clusters`."""
    for list_index in (SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY):
        for slot in get_slot_list(stick_clusters, list_index):
            append_slot(clusters, list_index, slot)


@inlined
def assign_stick_positions(stick_array: StickArray, stick_index: int, clusters: Clusters, rank: int) -> None:
    """Assign the slots of stick `stick_index` to the `rank`-th range of the model's component indices in `clusters`."""
    slot_count = stick_array.order.shape[1]
    for position in range(slot_count):
        slot = stick_array.order[stick_index, position]
        clusters.order[rank * slot_count + position], clusters.positions[slot] = slot, rank * slot_count + position
