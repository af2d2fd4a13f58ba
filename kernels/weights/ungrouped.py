"""The weights interface for a mixture without groups, in which all units have the same weights."""

from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import implements, kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.math.categorical import sample_row_components
from stickbreak.kernels.math.counter_rng import sample_stream_key
from stickbreak.kernels.math.elementary import log_positive
from stickbreak.kernels.partition.allocation import compute_cumulative_densities
from stickbreak.kernels.partition.label_swap import try_label_swap
from stickbreak.kernels.partition.split_merge import PartitionMoves, run_split_merge
from stickbreak.kernels.partition.state import (
    SLOTS_ACTIVE,
    Clusters,
    compute_statistics,
    get_slot_list,
    is_fully_active,
)
from stickbreak.kernels.trace import write_labels
from stickbreak.kernels.weights import interface as weights
from stickbreak.kernels.weights.stick_breaking import SticksBlock, sample_weights, update_alpha, write_sticks


@implements(weights.update_partition, SticksBlock, inline=True)
def _update_partition(
    block: SticksBlock, atoms: Any, clusters: Clusters, moves: PartitionMoves, rng: Generator
) -> None:
    compute_statistics(clusters, atoms, 0)
    if moves.attempt_count:
        run_split_merge(block, atoms, clusters, moves, moves.attempt_count, rng)
    for _ in range(moves.swap_count):
        try_label_swap(block, atoms, clusters, rng)


@implements(weights.update_weights, SticksBlock, inline=True)
def _update_weights(block: SticksBlock, clusters: Clusters, full_sweep: bool, rng: Generator) -> None:
    update_alpha(block, clusters, rng)
    sample_weights(block, clusters, full_sweep, 0, rng)


@implements(weights.sample_labels, SticksBlock, inline=True)
def _sample_labels(block: SticksBlock, atoms: Any, clusters: Clusters, scratch: MixtureScratch, rng: Generator) -> None:
    sample_row_labels(atoms, clusters, scratch, False, rng)


@kernel
def sample_row_labels(
    atoms: Any, clusters: Clusters, scratch: MixtureScratch, needs_log_density: bool, rng: Generator
) -> float:
    """Resample the labels of the rows in active slots, given the weights and atoms.

    If `needs_log_density` is set, return the log density of those rows with their labels marginalized, else zero.
    """
    active, key, log_density = get_slot_list(clusters, SLOTS_ACTIVE), sample_stream_key(rng), 0.0
    threshold = -1.0 if is_fully_active(clusters) else clusters.min_weight
    for start in range(0, len(clusters.labels) if len(active) > 1 else 0, ROW_BLOCK_SIZE):
        labels = clusters.labels[start : start + ROW_BLOCK_SIZE]
        compute_cumulative_densities(atoms.kernel, atoms.values, start, len(labels), active, clusters.weights, scratch)
        for i in range(len(labels) * needs_log_density):
            scratch.row_max[i] += log_positive(scratch.row_sum[i])
        sample_row_components(
            scratch.scores, scratch.row_sum, scratch.sampled_indices, len(active), len(labels), key, start
        )
        for i in range(len(labels)):
            if clusters.weights[labels[i]] > threshold:
                labels[i], log_density = (
                    active[scratch.sampled_indices[i]],
                    log_density + (scratch.row_max[i] if needs_log_density else 0.0),
                )
    return log_density


@implements(weights.get_unit_weight, SticksBlock, inline=True)
def _get_unit_weight(block: SticksBlock, clusters: Clusters, unit: int, slot: int) -> float:
    return clusters.weights[slot]


@implements(weights.resume_weights, SticksBlock, inline=True)
def _resume_weights(block: SticksBlock, clusters: Clusters) -> None:
    """Do nothing: a sweep samples the weights before it uses them."""


@implements(weights.record_weights, SticksBlock, inline=True)
def _record_weights(block: SticksBlock, clusters: Clusters, state: np.ndarray, labels: np.ndarray) -> int:
    write_labels(labels, clusters)
    return write_sticks(state, 0, block)
