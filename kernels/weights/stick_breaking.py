"""Stick-breaking weights: their Gibbs update, their concentration, and the prior they induce on labels.

If `v[k] ~ Beta(a[k], b[k])`, then given the labels `v[k] ~ Beta(a[k] + n[k], b[k] + sum(n[k + 1:]))`, where `n` counts
the rows at each position. Ishwaran and James (2001), JASA 96, 161-173. The concentration `alpha` is slice sampled with
the weights marginalized.
"""

from math import lgamma, log
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.math.random_variates import sample_beta
from stickbreak.kernels.mcmc.hyperparameters import compute_log_hyperprior
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.mcmc.slice import make_positive_slice_sampler
from stickbreak.kernels.partition.state import (
    SLOTS_ACTIVE,
    SLOTS_OCCUPIED,
    SLOTS_REQUIRED_EMPTY,
    Clusters,
    append_slot,
    compute_total_count,
    get_slot_list,
    sample_is_exhaustive,
)
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT
from stickbreak.kernels.trace import write_table, write_vector
from stickbreak.kernels.weights import interface as weights


class SticksBlock(NamedTuple):
    """The state and prior of a `StickBreakingPrior`.

    Attributes
    ----------
    fractions
        The stick-breaking variable and its complement at each position but the last.
    shapes
        By position, the intercepts of the two beta parameters and then their slopes in `alpha`.
    prior
        The hyperprior of `alpha`.
    proposal
        The workspace for the positions that `try_relabel` proposes.
    """

    alpha: np.ndarray
    fractions: np.ndarray
    shapes: np.ndarray
    prior: np.ndarray
    proposal: np.ndarray
    is_truncated: bool
    is_pitman_yor: bool


@inlined
def compute_stick_shapes(shapes: np.ndarray, position: int, alpha: float) -> tuple[float, float]:
    """Return the two parameters of the beta prior of the stick-breaking variable at `position`."""
    return shapes[position, 0] + alpha * shapes[position, 2], shapes[position, 1] + alpha * shapes[position, 3]


@inlined
def _compute_log_beta_moment(a: float, b: float, count: float, tail_count: float) -> float:
    """Return `log E[v^count (1 - v)^tail_count]` for `v ~ Beta(a, b)`."""
    count_term = lgamma(a + count) - lgamma(a) if count else 0.0
    return count_term + lgamma(b + tail_count) - lgamma(b) + lgamma(a + b) - lgamma(a + b + count + tail_count)


@inlined
def compute_stick_log_prior(block: SticksBlock, position: int, count: float, tail_count: float) -> float:
    """Return the term of `compute_labels_log_prior` for `position`, which is zero for the last position."""
    if position == len(block.shapes):
        return 0.0
    a, b = compute_stick_shapes(block.shapes, position, block.alpha[0])
    return _compute_log_beta_moment(a, b, count, tail_count)


@inlined
def compute_expected_weights(
    block: SticksBlock, order: np.ndarray, moments: np.ndarray, row_count: float, out: np.ndarray
) -> None:
    """Fill `out` with each position's posterior mean weight, given counts in `moments` that sum to `row_count`."""
    remaining_weight = 1.0
    for position in range(len(block.shapes)):
        count, (a, b) = (
            moments[order[position], MOMENTS_COUNT],
            compute_stick_shapes(block.shapes, position, block.alpha[0]),
        )
        inverse_total, row_count = 1 / (a + b + row_count), row_count - count
        out[position], remaining_weight = (
            remaining_weight * ((a + count) * inverse_total),
            remaining_weight * ((b + row_count) * inverse_total),
        )
    out[len(block.shapes)] = remaining_weight


@kernel
def _compute_generic_log_prior(
    alpha: float, shapes: np.ndarray, order: np.ndarray, moments: np.ndarray, row_count: float
) -> float:
    total = 0.0
    for position in range(len(shapes)):
        if row_count == 0:
            break
        count, (a, b) = moments[order[position], MOMENTS_COUNT], compute_stick_shapes(shapes, position, alpha)
        row_count -= count
        total += _compute_log_beta_moment(a, b, count, row_count)
    return total


@inlined
def compute_pitman_yor_log_prior(
    alpha: float, shapes: np.ndarray, order: np.ndarray, moments: np.ndarray, row_count: float
) -> float:
    """Return the terms of `compute_labels_log_prior` that depend on `alpha`, under a Pitman-Yor prior.

    The gamma functions of consecutive positions telescope to one ratio per position.
    """
    a, b = compute_stick_shapes(shapes, 0, alpha)
    total, product = lgamma(a + b) - lgamma(a + b + row_count), 1.0
    row_count -= moments[order[0], MOMENTS_COUNT]
    for position in range(1, len(shapes)):
        if row_count == 0:
            break
        product *= b / (b + row_count)
        if product < 1e-150:
            total, product = total + log(product), 1.0
        b, row_count = (
            compute_stick_shapes(shapes, position, alpha)[1],
            row_count - moments[order[position], MOMENTS_COUNT],
        )
    return total + log(product) + (lgamma(b + row_count) - lgamma(b) if row_count else 0.0)


@kernel
def compute_labels_log_prior(block: SticksBlock, order: np.ndarray, moments: np.ndarray, row_count: float) -> float:
    """Return the log prior of the labels of `row_count` rows, with the weights marginalized."""
    if not (block.is_truncated and block.is_pitman_yor):
        return _compute_generic_log_prior(block.alpha[0], block.shapes, order, moments, row_count)
    total, a = compute_pitman_yor_log_prior(block.alpha[0], block.shapes, order, moments, row_count), block.shapes[0, 0]
    log_gamma_a = lgamma(a)
    for slot in order[:-1]:
        if moments[slot, MOMENTS_COUNT]:
            total += lgamma(a + moments[slot, MOMENTS_COUNT]) - log_gamma_a
    return total


@kernel
def _compute_alpha_log_density(
    alpha: float, block: SticksBlock, order: np.ndarray, moments: np.ndarray, row_count: float
) -> float:
    if block.is_truncated and block.is_pitman_yor:
        return compute_log_hyperprior(alpha, block.prior) + compute_pitman_yor_log_prior(
            alpha, block.shapes, order, moments, row_count
        )
    return compute_log_hyperprior(alpha, block.prior) + _compute_generic_log_prior(
        alpha, block.shapes, order, moments, row_count
    )


_slice_sample_alpha = make_positive_slice_sampler(_compute_alpha_log_density)


@kernel
def update_alpha(block: SticksBlock, clusters: Clusters, rng: Generator) -> None:
    """Slice sample the concentration given the labels, with the weights marginalized, unless it is fixed."""
    if block.prior[0]:
        arguments = block, clusters.order, clusters.moments, compute_total_count(clusters)
        block.alpha[0] = _slice_sample_alpha(rng, block.alpha[0], arguments)


@kernel
def sample_weights(
    block: SticksBlock, clusters: Clusters, full_sweep: bool, active_count: int, rng: Generator
) -> float:
    """Sample the weights given the counts, and rebuild the lists `SLOTS_ACTIVE` and `SLOTS_REQUIRED_EMPTY`.

    Return the total weight of the empty slots that are not listed. Unless `full_sweep` is set, stop when the remaining
    positions are empty and their total weight is at most `clusters.min_weight`; their fractions and atoms remain
    marginalized. If `active_count` is nonzero, the first `active_count` positions are active regardless of weight. In
    an exhaustive sweep all positions are active.
    """
    if sample_is_exhaustive(clusters, rng):
        active_count = len(clusters.order)
    row_count, remaining_weight, unlisted_weight = compute_total_count(clusters), 1.0, 0.0
    clusters.list_lengths[SLOTS_REQUIRED_EMPTY] = clusters.list_lengths[SLOTS_ACTIVE] = 0
    for position in range(len(clusters.order)):
        if (
            row_count == 0
            and (position >= active_count if active_count else remaining_weight <= clusters.min_weight)
            and not full_sweep
        ):
            break
        slot, fraction, complement = clusters.order[position], 1.0, 0.0
        count = clusters.moments[slot, MOMENTS_COUNT]
        row_count -= count
        if position < len(block.shapes):
            a, b = compute_stick_shapes(block.shapes, position, block.alpha[0])
            fraction, complement = sample_beta(rng, a + count, b + row_count)
            block.fractions[position, 0], block.fractions[position, 1] = fraction, complement
        clusters.weights[slot] = remaining_weight * fraction
        remaining_weight *= complement
        is_active = position < active_count if active_count else clusters.weights[slot] > clusters.min_weight
        if is_active:
            append_slot(clusters, SLOTS_ACTIVE, slot)
        if count == 0 and (full_sweep or is_active):
            append_slot(clusters, SLOTS_REQUIRED_EMPTY, slot)
        elif count == 0:
            unlisted_weight += clusters.weights[slot]
    return unlisted_weight + remaining_weight


@inlined
def get_pitman_yor_parameters(block: SticksBlock) -> tuple[float, float]:
    """Return the Pitman-Yor strength and discount. A symmetric Dirichlet prior has a negative discount."""
    a, b = compute_stick_shapes(block.shapes, 0, block.alpha[0])
    discount = 1 - a if block.is_truncated else -a
    return b - discount, discount


@inlined
def compute_truncation_log_ratio(block: SticksBlock, last_count: float) -> float:
    """Return the log ratio of the labels' truncated to untruncated prior, with `last_count` rows at the last stick."""
    if last_count == 0 or not block.is_truncated:
        return 0.0
    strength, discount = get_pitman_yor_parameters(block)
    return -_compute_log_beta_moment(1 - discount, strength + len(block.proposal) * discount, last_count, 0.0)


@inlined
def get_truncation_log_ratio(block: SticksBlock, clusters: Clusters) -> float:
    """Return `compute_truncation_log_ratio` for the current labels."""
    return compute_truncation_log_ratio(block, clusters.moments[clusters.order[-1], MOMENTS_COUNT])


@kernel
def try_relabel(block: SticksBlock, clusters: Clusters, previous_log_ratio: float, rng: Generator) -> bool:
    """Propose new stick positions for all clusters, and return whether they are accepted.

    The proposal is the untruncated prior of the positions given the partition: each position in turn remains empty or
    receives a cluster by size-biased sampling. A Metropolis-Hastings test corrects for the truncation. Under a
    Dirichlet prior the positions are exchangeable, and are not changed.
    """
    if not block.is_truncated:
        return True
    strength, discount = get_pitman_yor_parameters(block)
    occupied, row_count, assigned_count, position = (
        get_slot_list(clusters, SLOTS_OCCUPIED),
        compute_total_count(clusters),
        0,
        0,
    )
    while assigned_count < len(occupied):
        if position == len(clusters.order):
            return False
        threshold = rng.random() * (strength + position * discount + row_count)
        for index in range(assigned_count, len(occupied)):
            threshold -= clusters.moments[occupied[index], MOMENTS_COUNT] - discount
            if threshold < 0:
                occupied[assigned_count], occupied[index] = occupied[index], occupied[assigned_count]
                row_count -= clusters.moments[occupied[assigned_count], MOMENTS_COUNT]
                block.proposal[assigned_count] = position
                assigned_count += 1
                break
        position += 1
    last_count = clusters.moments[occupied[-1], MOMENTS_COUNT] if position == len(clusters.order) else 0.0
    log_ratio = compute_truncation_log_ratio(block, last_count) - previous_log_ratio
    if not accept_proposal(rng, log_ratio):
        return False
    for index in range(len(occupied)):
        slot, new_position = occupied[index], block.proposal[index]
        old_position, displaced_slot = clusters.positions[slot], clusters.order[new_position]
        clusters.order[old_position], clusters.positions[displaced_slot] = displaced_slot, old_position
        clusters.order[new_position], clusters.positions[slot] = slot, new_position
    return True


@inlined
def write_sticks(state: np.ndarray, offset: int, block: SticksBlock) -> int:
    """Write `block.alpha` and `block.fractions` to `state` at `offset`, and return the offset after them."""
    return write_table(state, write_vector(state, offset, block.alpha), block.fractions)


@implements(weights.begin_split_merge, SticksBlock, inline=True)
def _begin_split_merge(block: SticksBlock, clusters: Clusters, rng: Generator) -> float:
    return get_truncation_log_ratio(block, clusters)


@implements(weights.compute_split_log_prior, SticksBlock, inline=True)
def _compute_split_log_prior(
    block: SticksBlock, clusters: Clusters, slots: Any, cluster_count: int, rng: Generator
) -> float:
    (strength, discount), first_count, second_count = (
        get_pitman_yor_parameters(block),
        clusters.moments[slots[0], MOMENTS_COUNT],
        clusters.moments[slots[1], MOMENTS_COUNT],
    )
    size_terms = (
        lgamma(first_count - discount) + lgamma(second_count - discount) - lgamma(first_count + second_count - discount)
    )
    return log(strength + cluster_count * discount) + size_terms - lgamma(1 - discount)


@implements(weights.commit_proposal_weights, SticksBlock, inline=True)
def _commit_proposal_weights(block: SticksBlock, clusters: Clusters, proposal_slot: int, slot: int) -> None:
    """Do nothing: the weights are marginalized."""


@implements(weights.end_split_merge, SticksBlock, inline=True)
def _end_split_merge(
    block: SticksBlock, clusters: Clusters, truncation_log_ratio: float, labels_changed: bool, rng: Generator
) -> bool:
    return try_relabel(block, clusters, truncation_log_ratio, rng)
