"""The state of groups that share their atoms: unit and table counts, and the prior ratio of a split."""

from math import lgamma, log, log1p
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.math.random_variates import sample_beta, sample_gamma
from stickbreak.kernels.math.segments import Segments
from stickbreak.kernels.partition.allocation import CandidateSet
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, copy_row
from stickbreak.kernels.weights import interface as weights
from stickbreak.kernels.weights.hdp.table_counts import GroupCounts, sample_slot_table_count, sum_log_rising_factorials
from stickbreak.kernels.weights.stick_breaking import (
    SticksBlock,
    get_pitman_yor_parameters,
    get_truncation_log_ratio,
    try_relabel,
)


class HdpWeights(NamedTuple):
    """The state and prior of a `GroupWeightsPrior` with shared atoms.

    Attributes
    ----------
    table_clusters
        A view of the clusters whose moments are table counts. Column 1 saves the counts for a rollback.
    decay
        The powers of `1 - pi`.
    log_gammas
        The logarithms of the gamma variables that the model normalizes to local weights, of shape (group, slot).
    local_weights, group_weights
        Each group's Dirichlet weights, and its mixture weights after combination, of shape (slot, group).
    group_index, sources
        Each unit's group and source. The global source has the last index.
    counts, source_sizes
        The unit counts of shape (slot, source), and their totals by source.
    group_counts
        A view of `counts` and `source_sizes` without the global source.
    """

    global_sticks: SticksBlock
    table_clusters: Clusters
    alpha: np.ndarray
    alpha_prior: np.ndarray
    pi: np.ndarray
    pi_prior: np.ndarray
    decay: np.ndarray
    log_gammas: np.ndarray
    local_weights: np.ndarray
    group_weights: np.ndarray
    groups: Segments
    group_index: np.ndarray
    sources: np.ndarray
    counts: np.ndarray
    source_sizes: np.ndarray
    group_counts: GroupCounts
    candidates: CandidateSet
    kind: int


@kernel
def compute_source_counts(block: HdpWeights, clusters: Clusters, sources: np.ndarray) -> None:
    """Recompute `block.counts` for the occupied slots, and `block.source_sizes`, from the units' `sources`."""
    counts, source_sizes = block.counts, block.source_sizes
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        for source in range(len(source_sizes)):
            counts[slot, source] = 0
    for i in range(len(sources)):
        counts[clusters.labels[i], sources[i]] += 1
    for source in range(len(source_sizes)):
        source_sizes[source] = 0
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        for source in range(len(source_sizes)):
            source_sizes[source] += counts[slot, source]


@kernel
def sample_table_counts(block: HdpWeights, clusters: Clusters, rng: Generator) -> None:
    """Sample the table count of each occupied slot. Each unit from the global source adds one table."""
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        table_count = sample_slot_table_count(block.group_counts, slot, block.alpha[0] * clusters.weights[slot], rng)
        block.table_clusters.moments[slot, MOMENTS_COUNT] = table_count + block.counts[slot, -1]


@inlined
def clear_empty_table_counts(block: HdpWeights, clusters: Clusters) -> None:
    """Set the table count of every empty slot to zero."""
    for slot in range(len(clusters.order)):
        if clusters.moments[slot, MOMENTS_COUNT] == 0:
            block.table_clusters.moments[slot, MOMENTS_COUNT] = 0


@implements(weights.begin_split_merge, HdpWeights)
def _begin_split_merge(block: HdpWeights, clusters: Clusters, rng: Generator) -> float:
    """Sample the global weights of the occupied slots given the table counts, under the untruncated DP."""
    clear_empty_table_counts(block, clusters)
    table_counts, total = (
        block.table_clusters.moments,
        sample_gamma(rng, get_pitman_yor_parameters(block.global_sticks)[0]),
    )
    for slot in range(len(table_counts)):
        table_counts[slot, 1] = table_counts[slot, MOMENTS_COUNT]
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        clusters.weights[slot] = sample_gamma(rng, table_counts[slot, MOMENTS_COUNT])
        total += clusters.weights[slot]
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        clusters.weights[slot] /= total
    return get_truncation_log_ratio(block.global_sticks, block.table_clusters)


@inlined
def _estimate_table_count(concentration: float, counts: np.ndarray) -> float:
    total = float(counts[-1])
    for count in counts[:-1]:
        total += count if count < 2 else 1 + concentration * log1p((count - 1) / (concentration + 0.5))
    return total


@implements(weights.compute_split_log_prior, HdpWeights)
def _compute_split_log_prior(
    block: HdpWeights, clusters: Clusters, slots: Any, cluster_count: int, rng: Generator
) -> float:
    """Return the log prior ratio of a split, including the proposal that divides the cluster's global weight.

    The weight is divided by a beta variable fitted to the counts of the two sides. Under a DP with concentration
    `gamma`, each occupied weight `w` contributes a factor `gamma / w` to the density, besides that of the remainder.
    """
    global_weights, (first, second, merged), is_split = clusters.weights, slots, slots[0] >= len(clusters.order)
    first_counts, second_counts = block.counts[first], block.counts[second]
    if not is_split:
        global_weights[merged] = global_weights[first] + global_weights[second]
        for source in range(len(first_counts)):
            block.counts[merged, source] = first_counts[source] + second_counts[source]
    concentration = block.alpha[0] * global_weights[merged]
    row_fraction = clusters.moments[first, MOMENTS_COUNT] / clusters.moments[merged, MOMENTS_COUNT]
    a, b = (
        _estimate_table_count(concentration * row_fraction, first_counts),
        _estimate_table_count(concentration * (1 - row_fraction), second_counts),
    )
    a, b = a / (1 + (a + b) / 200), b / (1 + (a + b) / 200)  # Widen the proposal: large estimates are imprecise.
    fraction, complement = (
        sample_beta(rng, a, b)
        if is_split
        else (global_weights[first] / global_weights[merged], global_weights[second] / global_weights[merged])
    )
    if is_split:
        global_weights[first], global_weights[second] = (
            fraction * global_weights[merged],
            complement * global_weights[merged],
        )
    log_ratio = (
        log(get_pitman_yor_parameters(block.global_sticks)[0])
        + (first_counts[-1] - a) * log(fraction)
        + (second_counts[-1] - b) * log(complement)
    )
    log_ratio += lgamma(a) + lgamma(b) - lgamma(a + b)
    group_terms = sum_log_rising_factorials(concentration * fraction, first_counts[:-1]) + sum_log_rising_factorials(
        concentration * complement, second_counts[:-1]
    )
    return log_ratio + group_terms - sum_log_rising_factorials(concentration, block.counts[merged, :-1])


@implements(weights.commit_proposal_weights, HdpWeights, inline=True)
def _commit_proposal_weights(block: HdpWeights, clusters: Clusters, proposal_slot: int, slot: int) -> None:
    copy_row(block.counts, proposal_slot, slot)
    clusters.weights[slot] = clusters.weights[proposal_slot]


@implements(weights.end_split_merge, HdpWeights)
def _end_split_merge(
    block: HdpWeights, clusters: Clusters, truncation_log_ratio: float, labels_changed: bool, rng: Generator
) -> bool:
    if labels_changed:
        clear_empty_table_counts(block, clusters)
        sample_table_counts(block, clusters, rng)
    if try_relabel(block.global_sticks, block.table_clusters, truncation_log_ratio, rng):
        return True
    for slot in range(len(clusters.order)):
        block.table_clusters.moments[slot, MOMENTS_COUNT] = block.table_clusters.moments[slot, 1]
    return False
