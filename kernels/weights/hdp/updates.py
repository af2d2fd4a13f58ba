"""Gibbs updates of the hierarchical DP, and of its convex and autoregressive combinations.

The global weights are sampled given the table counts, as in Teh, Jordan, Beal and Blei (2006), JASA 101, 1566-1581.
Each group's local weights are then `Dirichlet(alpha * global_weights + counts)`. In a combination each unit has a
latent *source*: the group or period whose local weights generated its label, or the global weights.
"""

from math import exp, log, log1p
from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import SHARING_CONVEX, SHARING_NONE
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.math.counter_rng import get_stream_uniform, sample_stream_key
from stickbreak.kernels.math.random_variates import log_sum_exp, sample_log_gamma
from stickbreak.kernels.math.segments import get_group_rows
from stickbreak.kernels.mcmc.slice import make_positive_slice_sampler
from stickbreak.kernels.partition.allocation import add_candidate, clear_candidates, sample_candidate_labels
from stickbreak.kernels.partition.split_merge import PartitionMoves, run_split_merge
from stickbreak.kernels.partition.state import (
    SLOTS_ACTIVE,
    SLOTS_OCCUPIED,
    SLOTS_REQUIRED_EMPTY,
    Clusters,
    compute_statistics,
    get_slot_list,
    is_fully_active,
)
from stickbreak.kernels.trace import write_labels, write_vector
from stickbreak.kernels.weights import interface as weights
from stickbreak.kernels.weights.hdp.state import (
    HdpWeights,
    clear_empty_table_counts,
    compute_source_counts,
    sample_table_counts,
)
from stickbreak.kernels.weights.hdp.table_counts import slice_sample_concentration
from stickbreak.kernels.weights.stick_breaking import sample_weights, update_alpha, write_sticks

LOG_GAMMA_CUTOFF = 60.0
"""Outside full sweeps, a gamma variate below `exp(-LOG_GAMMA_CUTOFF)` may be rounded to zero."""
ALPHA_GROUP_THRESHOLD = 30
"""With more groups than this, `alpha` is expensive and well determined, so only a fraction of sweeps update it."""


@implements(weights.update_partition, HdpWeights, inline=True)
def _update_partition(block: HdpWeights, atoms: Any, clusters: Clusters, moves: PartitionMoves, rng: Generator) -> None:
    compute_statistics(clusters, atoms, 0)
    _update_given_labels(block, clusters, rng)
    if moves.attempt_count and not run_split_merge(block, atoms, clusters, moves, moves.attempt_count, rng):
        compute_source_counts(block, clusters, block.sources)


@kernel
def _update_given_labels(block: HdpWeights, clusters: Clusters, rng: Generator) -> None:
    """Update `pi` and the sources, then `alpha` with the local weights marginalized, then the table counts."""
    occupied = get_slot_list(clusters, SLOTS_OCCUPIED)
    if block.kind != SHARING_NONE:
        if block.pi_prior[0]:
            compute_source_counts(block, clusters, block.group_index)
            odds = _slice_sample_odds(rng, block.pi[0] / (1 - block.pi[0]), (block, clusters.weights, occupied))
            block.pi[0] = min(odds / (1 + odds), 1 - 1e-16)
        for slot in occupied:
            _compute_group_weights(block, slot, clusters.weights[slot], block.pi[0])
        _sample_sources(block, clusters, rng)
    compute_source_counts(block, clusters, block.sources)
    if block.alpha_prior[0] and rng.random() * len(block.source_sizes) < ALPHA_GROUP_THRESHOLD:
        arguments = block.alpha_prior, block.group_counts, clusters.weights, 1.0, occupied
        block.alpha[0] = slice_sample_concentration(rng, block.alpha[0], arguments)
    sample_table_counts(block, clusters, rng)


@inlined
def _compute_group_weights(block: HdpWeights, slot: int, global_weight: float, pi: float) -> None:
    """Set `block.group_weights[slot]` from the local weights, `global_weight` and the mixing proportion `pi`."""
    local_weights, group_weights, previous_weight = block.local_weights[slot], block.group_weights[slot], global_weight
    for group in range(len(local_weights)):
        if block.kind == SHARING_NONE:
            group_weights[group] = local_weights[group]
        elif block.kind == SHARING_CONVEX:
            group_weights[group] = pi * global_weight + (1 - pi) * local_weights[group]
        else:
            group_weights[group] = previous_weight = (1 - pi) * previous_weight + pi * local_weights[group]


@kernel
def _compute_odds_log_density(
    odds: float, block: HdpWeights, global_weights: np.ndarray, occupied: np.ndarray
) -> float:
    total = (block.pi_prior[0] - 1) * log(odds) - (block.pi_prior[0] + block.pi_prior[1]) * log1p(odds)
    for slot in occupied:
        _compute_group_weights(block, slot, global_weights[slot], odds / (1 + odds))
        for group in range(block.local_weights.shape[1]):
            if block.counts[slot, group]:
                total += block.counts[slot, group] * log(block.group_weights[slot, group])
    return total


_slice_sample_odds = make_positive_slice_sampler(_compute_odds_log_density)


@inlined
def _sample_sources(block: HdpWeights, clusters: Clusters, rng: Generator) -> None:
    key, labels, global_source, pi = sample_stream_key(rng), clusters.labels, block.local_weights.shape[1], block.pi[0]
    for lag in range(1, len(block.decay)):
        block.decay[lag] = block.decay[lag - 1] * (1 - pi)
    for i in range(len(labels)):
        group, group_weights = block.group_index[i], block.group_weights[labels[i]]
        threshold = get_stream_uniform(key, i) * group_weights[group]
        if block.kind == SHARING_CONVEX:
            block.sources[i] = group if threshold < (1 - pi) * block.local_weights[labels[i], group] else global_source
        elif threshold < block.decay[group + 1] * clusters.weights[labels[i]]:
            block.sources[i] = global_source
        else:
            block.sources[i] = _find_source_period(group_weights, block.decay, group, threshold)


@inlined
def _find_source_period(group_weights: np.ndarray, decay: np.ndarray, period: int, threshold: float) -> int:
    """Return the first `p` with `decay[period - p] * group_weights[p] > threshold`, by bisection."""
    low, high = -1, period
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if decay[period - middle] * group_weights[middle] > threshold else (middle, high)
    return high


@implements(weights.update_weights, HdpWeights)
def _update_weights(block: HdpWeights, clusters: Clusters, full_sweep: bool, rng: Generator) -> None:
    """Sample the global weights given the table counts, then each group's local weights given those and its counts."""
    clear_empty_table_counts(block, clusters)
    update_alpha(block.global_sticks, block.table_clusters, rng)
    unlisted_weight = sample_weights(block.global_sticks, block.table_clusters, full_sweep, 0, rng)
    for group in range(block.local_weights.shape[1]):
        _sample_local_weights(block, clusters, group, unlisted_weight, full_sweep, rng)
    for list_index in (SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY):
        for slot in get_slot_list(clusters, list_index):
            _compute_group_weights(block, slot, clusters.weights[slot], block.pi[0])


@inlined
def _sample_local_weights(
    block: HdpWeights, clusters: Clusters, group: int, unlisted_weight: float, full_sweep: bool, rng: Generator
) -> None:
    """Sample the Dirichlet weights of `group` by normalizing gamma variates in log space.

    The categories are the occupied slots, the required empty slots, and one for all other slots, whose global weights
    sum to `unlisted_weight`. Unless `full_sweep` is set or the group has no units, variates below
    `exp(-LOG_GAMMA_CUTOFF)`, which are negligible beside those with counts, are rounded to zero.
    """
    log_gammas, alpha = block.log_gammas[group], block.alpha[0]
    min_log_gamma = -LOG_GAMMA_CUTOFF if block.source_sizes[group] and not full_sweep else -np.inf
    max_log_gamma = unlisted_log_gamma = (
        sample_log_gamma(rng, alpha * unlisted_weight, min_log_gamma) if unlisted_weight else -np.inf
    )
    for list_index in (SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY):
        for slot in get_slot_list(clusters, list_index):
            count = block.counts[slot, group] if list_index == SLOTS_OCCUPIED else 0
            log_gammas[slot] = sample_log_gamma(rng, alpha * clusters.weights[slot] + count, min_log_gamma)
            max_log_gamma = max(max_log_gamma, log_gammas[slot])
    total = exp(unlisted_log_gamma - max_log_gamma)
    for list_index in (SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY):
        for slot in get_slot_list(clusters, list_index):
            block.local_weights[slot, group] = (
                exp(log_gammas[slot] - max_log_gamma) if log_gammas[slot] > -np.inf else 0.0
            )
            total += block.local_weights[slot, group]
    # The sum of the model's gamma variables is Gamma(alpha), independent of the counts.
    shift = sample_log_gamma(rng, alpha, -np.inf) - log(total) if full_sweep else 0.0
    for list_index in (SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY):
        for slot in get_slot_list(clusters, list_index):
            block.local_weights[slot, group] /= total
            log_gammas[slot] = log_gammas[slot] - max_log_gamma + shift


@implements(weights.sample_labels, HdpWeights)
def _sample_labels(block: HdpWeights, atoms: Any, clusters: Clusters, scratch: MixtureScratch, rng: Generator) -> None:
    for group in range(block.local_weights.shape[1]):
        rows = get_group_rows(block.groups, group)
        clear_candidates(block.candidates)
        for slot in get_slot_list(clusters, SLOTS_ACTIVE):
            add_candidate(
                block.candidates, slot, block.group_weights[slot, group], len(rows), is_fully_active(clusters)
            )
        sample_candidate_labels(atoms, clusters.labels, rows, block.candidates, scratch, sample_stream_key(rng))


@implements(weights.get_unit_weight, HdpWeights, inline=True)
def _get_unit_weight(block: HdpWeights, clusters: Clusters, unit: int, slot: int) -> float:
    return block.group_weights[slot, block.group_index[unit]]


@implements(weights.resume_weights, HdpWeights)
def _resume_weights(block: HdpWeights, clusters: Clusters) -> None:
    remaining_weight, fractions = 1.0, block.global_sticks.fractions
    for slot in range(len(fractions)):
        clusters.weights[slot], remaining_weight = (
            remaining_weight * fractions[slot, 0],
            remaining_weight * fractions[slot, 1],
        )
    clusters.weights[len(fractions)] = remaining_weight
    for group in range(len(block.log_gammas)):
        log_total = log_sum_exp(block.log_gammas[group])
        for slot in range(len(block.local_weights)):
            block.local_weights[slot, group] = exp(block.log_gammas[group, slot] - log_total)


@implements(weights.record_weights, HdpWeights)
def _record_weights(block: HdpWeights, clusters: Clusters, state: np.ndarray, labels: np.ndarray) -> int:
    write_labels(labels, clusters)
    offset = write_vector(state, write_sticks(state, 0, block.global_sticks), block.alpha)
    for group in range(len(block.log_gammas)):
        for slot in clusters.order:
            state[offset] = block.log_gammas[group, slot]
            offset += 1
    return write_vector(state, offset, block.pi)
