"""Surrogate transition for normal mixtures of many rows, with the labels marginalized.

Given the labels, overlapping components of `m` rows move by about `1 / sqrt(m)` per sweep. Here one component takes a
random-walk step of any size, and a partner compensates so that the pair keeps its weight, mean and variance. Thousands
of these Metropolis-Hastings steps use a surrogate likelihood on quadrature points, whose cost does not grow with the
rows. They are reversible for the surrogate posterior, so one Metropolis-Hastings test on all rows makes the move exact
for the posterior of the active weights and atoms, however inaccurate the surrogate is.

The pair proposal is this project's own. The scheme is the surrogate transition method of Liu (2001), *Monte Carlo
Strategies in Scientific Computing*.
"""

from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.components.normal import NormalBlock, compute_atom_log_prior
from stickbreak.kernels.jit.decorators import implements, inlined, kernel, reduction_kernel
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE, NormalKernel, compute_log_density
from stickbreak.kernels.likelihood.row_mixture import allocate_aligned
from stickbreak.kernels.math.elementary import exp_negative, log_positive
from stickbreak.kernels.math.random_variates import sample_index, sample_normal
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.partition.state import SLOTS_ACTIVE, Clusters, get_slot_list
from stickbreak.kernels.sweep import MixtureSampler, run_sweep
from stickbreak.kernels.trace import write_vector
from stickbreak.kernels.weights.interface import update_partition, update_weights
from stickbreak.kernels.weights.stick_breaking import SticksBlock, compute_stick_shapes
from stickbreak.kernels.weights.ungrouped import sample_row_labels

COMPONENT_WEIGHT, QUADRATURE_POINTS, QUADRATURE_WEIGHTS = 2, 0, 1


class SurrogateTransitionBlock(NamedTuple):
    """Exchangeable normal components, and the workspace of their surrogate chain.

    Attributes
    ----------
    quadrature
        The points and weights that approximate the rows.
    max_log_density
        A log density that the mixture is not expected to exceed at any point. `densities` are relative to it.
    proposal
        A mean, variance and weight for each stick position. Row -3 holds the stick's remaining weight, and rows -2 and
        -1 the proposed pair.
    densities
        For each row of `proposal`, its weighted density at the points. Row -3 holds the sum over active positions.
    active_positions, labels
        The stick positions of the active components, and a copy of the labels to restore after a rejection.
    """

    normal: NormalBlock
    quadrature: np.ndarray
    max_log_density: float
    step_count: int
    proposal: NormalKernel
    densities: np.ndarray
    active_positions: np.ndarray
    labels: np.ndarray

    @classmethod
    def create(cls, block: NormalBlock, quadrature: np.ndarray, step_count: int) -> SurrogateTransitionBlock:
        """Allocate the workspace for `step_count` surrogate steps per sweep."""
        slot_count, points = len(block.prior), np.unique(quadrature[QUADRATURE_POINTS])
        workspace = (
            NormalKernel(np.ones((slot_count + 3, 3))),
            allocate_aligned(slot_count + 3, quadrature.shape[1], np.float64),
        )
        max_log_density = 20 - log(np.median(np.diff(points))) if len(points) > 1 else 0.0
        labels = np.zeros(block.values.shape[1], np.uint32)
        return cls(block, quadrature, max_log_density, step_count, *workspace, np.zeros(slot_count, np.int64), labels)


@inlined
def _update_density_row(block: SurrogateTransitionBlock, row: int) -> None:
    density = block.densities[row]
    compute_log_density(
        block.proposal,
        row,
        log(block.proposal.table[row, COMPONENT_WEIGHT]) - block.max_log_density,
        block.quadrature,
        0,
        density,
    )
    for i in range(len(density)):
        density[i] = exp_negative(min(density[i], 0.0))


@reduction_kernel
def _compute_surrogate_log_likelihood(block: SurrogateTransitionBlock, first: int, second: int) -> float:
    """Return the surrogate log-likelihood with the proposed pair replacing positions `first` and `second`."""
    densities, weights, log_likelihood = block.densities, block.quadrature[QUADRATURE_WEIGHTS], 0.0
    mixture, old, old_partner, new, new_partner = (
        densities[-3],
        densities[first],
        densities[second],
        densities[-2],
        densities[-1],
    )
    for i in range(len(weights)):
        log_likelihood += weights[i] * log_positive(
            max(mixture[i] - old[i] - old_partner[i] + new[i] + new_partner[i], 1e-300)
        )
    return log_likelihood


@kernel
def _compute_weights_log_prior(
    sticks: SticksBlock, table: np.ndarray, low: int, high: int, position_count: int
) -> float:
    """Return the terms of the weights' log prior that depend on how positions `low` to `high` divide their sum."""
    remaining_weight, log_prior = table[-3, COMPONENT_WEIGHT], 0.0
    for position in range(position_count - 1, low - 1, -1):
        weight = table[position, COMPONENT_WEIGHT]
        if position <= high and position < len(sticks.shapes):
            a, b = compute_stick_shapes(sticks.shapes, position, sticks.alpha[0])
            log_prior += (1 - a - b) * log(remaining_weight + weight) + ((a - 1) * log(weight) if a != 1 else 0.0)
            log_prior += (b - 1) * log(remaining_weight) if position < high else 0.0
        remaining_weight += weight
    return log_prior


@inlined
def _swap_rows(table: np.ndarray, first: int, second: int) -> None:
    for j in range(table.shape[1]):
        table[first, j], table[second, j] = table[second, j], table[first, j]


@inlined
def _try_adjacent_swap(
    block: SurrogateTransitionBlock, sticks: SticksBlock, active_positions: np.ndarray, rng: Generator
) -> None:
    """Propose to swap two adjacent active positions. The likelihood is unchanged, so only the weights' prior counts."""
    index, table = sample_index(rng, len(active_positions) - 1), block.proposal.table
    low, high, log_ratio = active_positions[index], active_positions[index + 1], 0.0
    for sign in (-1.0, 1.0):
        log_ratio += sign * _compute_weights_log_prior(sticks, table, low, high, active_positions[-1] + 1)
        _swap_rows(table, low, high)
    if accept_proposal(rng, log_ratio):
        _swap_rows(table, low, high)
        _swap_rows(block.densities, low, high)


@inlined
def _sample_partner(table: np.ndarray, active_positions: np.ndarray, first: int, rng: Generator) -> int:
    """Sample an active position other than `first`, with probability proportional to its weight."""
    total_weight, partner = 0.0, first
    for position in active_positions:
        total_weight += table[position, COMPONENT_WEIGHT] * (position != first)
    threshold = rng.random() * total_weight
    for position in active_positions:
        if position != first and threshold >= 0:
            partner, threshold = position, threshold - table[position, COMPONENT_WEIGHT]
    return partner


@inlined
def _propose_pair(
    block: SurrogateTransitionBlock,
    active_positions: np.ndarray,
    first: int,
    second: int,
    min_weight: float,
    rng: Generator,
) -> float:
    """Write the proposed pair to rows -2 and -1, and return its log Jacobian plus the log selection probability ratio.

    The weight of `second` and its first two weighted raw moments are translated. The Jacobian of the map to those
    coordinates is the squared weight. Return `-inf` if a weight is at most `min_weight` or a variance is not positive.
    """
    table, step_size = block.proposal.table, 2 * exp(rng.random() * log(0.5 / sqrt(len(block.labels))))
    old, old_partner, new, new_partner = table[first], table[second], table[-2], table[-1]
    log_weight_step, log_variance_step = step_size * sample_normal(rng), 0.7 * step_size * sample_normal(rng)
    new[COMPONENT_WEIGHT], new[COMPONENT_VARIANCE] = (
        old[COMPONENT_WEIGHT] * exp(log_weight_step),
        old[COMPONENT_VARIANCE] * exp(log_variance_step),
    )
    new[COMPONENT_MEAN] = old[COMPONENT_MEAN] + 0.7 * step_size * sample_normal(rng) * sqrt(
        old[COMPONENT_VARIANCE]
    ) * exp(log_variance_step / 4)
    new_partner[COMPONENT_WEIGHT] = old_partner[COMPONENT_WEIGHT] + old[COMPONENT_WEIGHT] - new[COMPONENT_WEIGHT]
    old_distance, new_distance = (
        old[COMPONENT_MEAN] - old_partner[COMPONENT_MEAN],
        new[COMPONENT_MEAN] - old_partner[COMPONENT_MEAN],
    )
    shift = (old[COMPONENT_WEIGHT] * old_distance - new[COMPONENT_WEIGHT] * new_distance) / new_partner[
        COMPONENT_WEIGHT
    ]
    moment_change = old[COMPONENT_WEIGHT] * (old[COMPONENT_VARIANCE] + old_distance**2) - new[COMPONENT_WEIGHT] * (
        new[COMPONENT_VARIANCE] + new_distance**2
    )
    new_partner[COMPONENT_MEAN] = old_partner[COMPONENT_MEAN] + shift
    new_partner[COMPONENT_VARIANCE] = (
        old_partner[COMPONENT_WEIGHT] * old_partner[COMPONENT_VARIANCE] + moment_change
    ) / new_partner[COMPONENT_WEIGHT] - shift**2
    if not (
        min(new[COMPONENT_WEIGHT], new_partner[COMPONENT_WEIGHT]) > min_weight and new_partner[COMPONENT_VARIANCE] > 0
    ):
        return -np.inf
    other_weight = 0.0
    for position in active_positions:
        other_weight += table[position, COMPONENT_WEIGHT] * (position != first and position != second)
    selection_ratio = (other_weight + old_partner[COMPONENT_WEIGHT]) / (other_weight + new_partner[COMPONENT_WEIGHT])
    return (
        log_weight_step
        + log_variance_step
        + log(selection_ratio * old_partner[COMPONENT_WEIGHT] / new_partner[COMPONENT_WEIGHT])
    )


@kernel
def _run_surrogate_chain(
    block: SurrogateTransitionBlock,
    sticks: SticksBlock,
    active_positions: np.ndarray,
    min_weight: float,
    rng: Generator,
) -> float:
    """Run `block.step_count` steps, and return the change in the surrogate log-likelihood.

    Every active weight stays above `min_weight`.
    """
    table, densities = block.proposal.table, block.densities
    mixture = densities[-3]
    for i in range(len(mixture)):
        mixture[i] = densities[-2, i] = densities[-1, i] = 0.0
    for position in active_positions:
        _update_density_row(block, position)
        for i in range(len(mixture)):
            mixture[i] += densities[position, i]
    initial = current = _compute_surrogate_log_likelihood(block, -2, -1)
    for _ in range(block.step_count):
        if rng.random() < 0.2:
            _try_adjacent_swap(block, sticks, active_positions, rng)
            continue
        first = active_positions[sample_index(rng, len(active_positions))]
        second = _sample_partner(table, active_positions, first, rng)
        log_ratio = _propose_pair(block, active_positions, first, second, min_weight, rng)
        if log_ratio == -np.inf:
            continue
        for sign in (-1.0, 1.0):
            log_ratio += sign * _compute_weights_log_prior(
                sticks, table, min(first, second), max(first, second), active_positions[-1] + 1
            )
            for row, proposal_row in ((first, -2), (second, -1)):
                log_ratio += sign * compute_atom_log_prior(
                    block.normal, table[row, COMPONENT_MEAN], table[row, COMPONENT_VARIANCE]
                )
                _swap_rows(table, row, proposal_row)
        for proposal_row in (-2, -1):
            _update_density_row(block, proposal_row)
        proposed = _compute_surrogate_log_likelihood(block, first, second)
        if accept_proposal(rng, log_ratio + proposed - current):
            current = proposed
            for row, proposal_row in ((first, -2), (second, -1)):
                write_vector(table[row], 0, table[proposal_row])
                old, new = densities[row], densities[proposal_row]
                for i in range(len(mixture)):
                    mixture[i], old[i] = mixture[i] + (new[i] - old[i]), new[i]
    return current - initial


@inlined
def _swap_with_proposal(block: SurrogateTransitionBlock, clusters: Clusters, active_positions: np.ndarray) -> None:
    """Swap the weights, means and variances of the active components with those in `block.proposal`."""
    table = block.normal.kernel.table
    for position in active_positions:
        proposed, slot = block.proposal.table[position], clusters.order[position]
        proposed[COMPONENT_WEIGHT], clusters.weights[slot] = clusters.weights[slot], proposed[COMPONENT_WEIGHT]
        for j in (COMPONENT_MEAN, COMPONENT_VARIANCE):
            proposed[j], table[slot, j] = table[slot, j], proposed[j]


@inlined
def _load_components(block: SurrogateTransitionBlock, sticks: SticksBlock, clusters: Clusters) -> int:
    """Copy the components up to the last active position to `block.proposal`, and return the number of active ones."""
    active_slots, table, remaining_weight = get_slot_list(clusters, SLOTS_ACTIVE), block.proposal.table, 1.0
    for index in range(len(active_slots)):
        block.active_positions[index] = clusters.positions[active_slots[index]]
    for position in range(block.active_positions[len(active_slots) - 1] + 1):
        slot = clusters.order[position]
        table[position, write_vector(table[position], 0, block.normal.kernel.table[slot])] = clusters.weights[slot]
        remaining_weight *= sticks.fractions[position, 1] if position < len(sticks.shapes) else 0.0
    table[-3, COMPONENT_WEIGHT] = remaining_weight
    return len(active_slots)


@inlined
def _set_fractions(sticks: SticksBlock, clusters: Clusters, position_count: int, remaining_weight: float) -> None:
    for position in range(position_count - 1, -1, -1):
        weight = clusters.weights[clusters.order[position]]
        if position < len(sticks.shapes):
            sticks.fractions[position, 0], sticks.fractions[position, 1] = (
                weight / (remaining_weight + weight),
                remaining_weight / (remaining_weight + weight),
            )
        remaining_weight += weight


@implements(run_sweep, SurrogateTransitionBlock, inline=True)
def _run_sweep(block: SurrogateTransitionBlock, sampler: MixtureSampler, full_sweep: bool, rng: Generator) -> None:
    """Run one sweep with a surrogate transition, whose test uses the log-likelihood from `sample_row_labels`.

    Rows in inactive components keep their labels, and are excluded from the test.
    """
    sticks, clusters, log_ratio = sampler.weights, sampler.clusters, 0.0
    update_partition(sticks, block.normal, clusters, sampler.moves, rng)
    update_weights(sticks, clusters, full_sweep, rng)
    atoms.update_atoms(block.normal, clusters, rng)
    active_positions, min_weight = block.active_positions[: _load_components(block, sticks, clusters)], 1.0
    for slot in get_slot_list(clusters, SLOTS_ACTIVE):
        min_weight = min(min_weight, clusters.weights[slot])
    # The surrogate chain is reversible only among weights above `clusters.min_weight`.
    if len(active_positions) < 2 or min_weight <= clusters.min_weight:
        sample_row_labels(block.normal, clusters, sampler.scratch, False, rng)
        return
    log_ratio -= sample_row_labels(block.normal, clusters, sampler.scratch, True, rng)
    log_ratio -= _run_surrogate_chain(block, sticks, active_positions, clusters.min_weight, rng)
    for i in range(len(block.labels)):
        block.labels[i] = clusters.labels[i]
    _swap_with_proposal(block, clusters, active_positions)
    if accept_proposal(rng, log_ratio + sample_row_labels(block.normal, clusters, sampler.scratch, True, rng)):
        _set_fractions(sticks, clusters, active_positions[-1] + 1, block.proposal.table[-3, COMPONENT_WEIGHT])
    else:
        _swap_with_proposal(block, clusters, active_positions)
        for i in range(len(block.labels)):
            clusters.labels[i] = block.labels[i]


@implements(atoms.resume_atoms, SurrogateTransitionBlock, inline=True)
def _resume_atoms(block: SurrogateTransitionBlock) -> None:
    """Do nothing, because Python keeps `block.normal.values` up to date."""


@implements(atoms.record_atoms, SurrogateTransitionBlock, inline=True)
def _record_atoms(block: SurrogateTransitionBlock, order: np.ndarray, state: np.ndarray, offset: int) -> int:
    return atoms.record_atoms(block.normal, order, state, offset)
