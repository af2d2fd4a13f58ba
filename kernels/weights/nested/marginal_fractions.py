"""Metropolis-Hastings updates of a stick's fractions with the labels marginalized, followed by a draw of the labels.

Given the labels, the weight of a component with `m` rows changes by a relative `1 / sqrt(m)` per sweep. The number of
medium-sized components, and hence the concentration, then takes hundreds of sweeps to mix. The data constrain a weight
much less than the labels do, so in this partially collapsed step it can double or halve at once.
"""

from math import exp, log, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel, reduction_kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE, compute_log_density
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.math.categorical import (
    accumulate_probabilities,
    pad_to_vector_width,
    sample_row_components,
    update_row_max,
)
from stickbreak.kernels.math.counter_rng import sample_stream_key
from stickbreak.kernels.math.random_variates import sample_normal
from stickbreak.kernels.math.segments import gather_rows
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.partition.state import SLOTS_ACTIVE, Clusters, get_slot_list
from stickbreak.kernels.weights.stick_breaking import SticksBlock, compute_stick_shapes

BUFFER_INVERSE_TOTAL, BUFFER_IS_FROZEN, BUFFER_TAIL_DENSITY = range(3)
"""Indices into the second axis of `FractionWorkspace.buffers`."""


class FractionWorkspace(NamedTuple):
    """The workspace of `update_fractions_and_labels`. The first two arrays have a leading axis for blocks of rows.

    Attributes
    ----------
    cumulative_densities
        Zeros, followed by each row's cumulative weighted density over the active positions.
    buffers
        For each row: the reciprocal of its total density (0 if frozen), 1 if it is frozen (else 0), and its density at
        the later positions. A row is frozen if it is padding or its label is not active.
    weight_factors
        The factor by which each position's weight has changed.
    """

    cumulative_densities: np.ndarray
    buffers: np.ndarray
    weight_factors: np.ndarray

    @classmethod
    def create(cls, row_count: int, position_count: int) -> FractionWorkspace:
        """Allocate the workspace for `row_count` rows and `position_count` positions."""
        block_count = -(-row_count // ROW_BLOCK_SIZE)
        return cls(
            np.zeros((block_count, position_count + 1, ROW_BLOCK_SIZE), np.float32),
            np.zeros((block_count, 3, ROW_BLOCK_SIZE), np.float32),
            np.ones(position_count),
        )


@inlined
def _get_block_size(row_count: int, block_index: int) -> int:
    return pad_to_vector_width(min(row_count - block_index * ROW_BLOCK_SIZE, ROW_BLOCK_SIZE))


@inlined
def _compute_densities(
    atoms: Any, clusters: Clusters, offset: int, workspace: FractionWorkspace, scratch: MixtureScratch
) -> int:
    """Initialize `workspace`, and return the number of rows whose labels are beyond the active positions."""
    active, frozen_count = get_slot_list(clusters, SLOTS_ACTIVE), 0
    for block_index in range(-(-len(clusters.rows) // ROW_BLOCK_SIZE)):
        rows, block_size = (
            clusters.rows[block_index * ROW_BLOCK_SIZE : (block_index + 1) * ROW_BLOCK_SIZE],
            _get_block_size(len(clusters.rows), block_index),
        )
        cumulative, buffers = workspace.cumulative_densities[block_index, 1:], workspace.buffers[block_index]
        gather_rows(atoms.values, rows, scratch.values)
        for i in range(block_size):
            scratch.row_max[i] = -np.inf
        for k in range(len(active)):
            compute_log_density(
                atoms.kernel,
                active[k] - offset,
                log(clusters.weights[active[k]]),
                scratch.values,
                0,
                cumulative[k, :block_size],
            )
            update_row_max(scratch.row_max, cumulative[k, :block_size])
        accumulate_probabilities(cumulative, scratch.row_max, scratch.row_sum, len(active), block_size)
        for i in range(block_size):
            is_free = i < len(rows) and clusters.positions[clusters.labels[rows[i]] + offset] < len(active)
            buffers[BUFFER_INVERSE_TOTAL, i], buffers[BUFFER_IS_FROZEN, i], buffers[BUFFER_TAIL_DENSITY, i] = (
                1 / scratch.row_sum[i] if is_free else 0.0,
                not is_free,
                0.0,
            )
            frozen_count += i < len(rows) and not is_free
    return frozen_count


@reduction_kernel
def _compute_log_likelihood_ratio(
    workspace: FractionWorkspace, row_count: int, position: int, weight_factor: np.float32, tail_factor: np.float32
) -> float:
    """Return the change in the rows' log likelihood since `_compute_densities`.

    The weight at `position` is multiplied by `weight_factor`, and all later weights by `tail_factor`.
    """
    total = 0.0
    for block_index in range(-(-row_count // ROW_BLOCK_SIZE)):
        lower_sums, upper_sums, buffers, product = (
            workspace.cumulative_densities[block_index, position],
            workspace.cumulative_densities[block_index, position + 1],
            workspace.buffers[block_index],
            1.0,
        )
        inverse_total, is_frozen, tail_density = (
            buffers[BUFFER_INVERSE_TOTAL],
            buffers[BUFFER_IS_FROZEN],
            buffers[BUFFER_TAIL_DENSITY],
        )
        for i in range(_get_block_size(row_count, block_index)):
            product *= is_frozen[i] + inverse_total[i] * (
                lower_sums[i] + weight_factor * (upper_sums[i] - lower_sums[i]) + tail_factor * tail_density[i]
            )
        total += log(product)
    return total


@inlined
def _compute_step_size(weight: float, row_count: int) -> float:
    return min(1.6, 1.5 / (weight * sqrt(row_count)))


@inlined
def _propose_fraction(
    sticks: SticksBlock, position: int, remaining_weight: float, row_count: int, frozen_count: int, rng: Generator
) -> Any:
    """Propose a random-walk step on the logit of the fraction at `position`.

    Return the factors of its weight and of the later weights, and the log acceptance ratio without the likelihood.
    """
    fraction, complement = sticks.fractions[position, 0], sticks.fractions[position, 1]
    step_size, noise = _compute_step_size(remaining_weight * fraction * complement, row_count), sample_normal(rng)
    tail_factor = 1 / (1 + fraction * (exp(step_size * noise) - 1))
    weight_factor, (a, b) = (
        tail_factor * exp(step_size * noise),
        compute_stick_shapes(sticks.shapes, position, sticks.alpha[0]),
    )
    step_ratio = step_size / _compute_step_size(
        remaining_weight * fraction * complement * weight_factor * tail_factor, row_count
    )
    log_prior = a * step_size * noise + (a + b + frozen_count) * log(tail_factor)
    return weight_factor, tail_factor, log_prior + log(step_ratio) + noise**2 * (1 - step_ratio**2) / 2


@kernel
def update_fractions_and_labels(
    sticks: SticksBlock,
    atoms: Any,
    clusters: Clusters,
    offset: int,
    workspace: FractionWorkspace,
    scratch: MixtureScratch,
    rng: Generator,
) -> None:
    """Update the fractions at the active positions in reverse order, then resample the labels.

    The active positions must be a prefix of the stick whose length does not depend on the weights.
    """
    active, row_count, current, weight_factors = (
        get_slot_list(clusters, SLOTS_ACTIVE),
        len(clusters.rows),
        0.0,
        workspace.weight_factors,
    )
    frozen_count = _compute_densities(atoms, clusters, offset, workspace, scratch)
    for position in range(len(active) - 1, -1, -1):
        weight_factor = tail_factor = 1.0
        if position < len(sticks.shapes) and sticks.fractions[position, 0] > 0:
            remaining_weight = clusters.weights[active[position]] / sticks.fractions[position, 0]
            weight_factor, tail_factor, log_ratio = _propose_fraction(
                sticks, position, remaining_weight, row_count, frozen_count, rng
            )
            proposed = _compute_log_likelihood_ratio(
                workspace, row_count, position, np.float32(weight_factor), np.float32(tail_factor)
            )
            if proposed < np.inf and accept_proposal(rng, log_ratio + proposed - current):
                sticks.fractions[position, 0] *= weight_factor
                sticks.fractions[position, 1] *= tail_factor
                current = proposed
            else:
                weight_factor = tail_factor = 1.0
        weight_factors[position] = weight_factor
        for later_position in range(position + 1, len(active)):
            weight_factors[later_position] *= tail_factor
        for block_index in range(-(-row_count // ROW_BLOCK_SIZE)):
            lower_sums, upper_sums, tail_density = (
                workspace.cumulative_densities[block_index, position],
                workspace.cumulative_densities[block_index, position + 1],
                workspace.buffers[block_index, BUFFER_TAIL_DENSITY],
            )
            for i in range(_get_block_size(row_count, block_index)):
                upper_sums[i] -= lower_sums[i]
                tail_density[i] = np.float32(weight_factor) * upper_sums[i] + np.float32(tail_factor) * tail_density[i]
    for position in range(len(active)):
        clusters.weights[active[position]] *= weight_factors[position]
    _sample_labels(clusters, offset, workspace, scratch, sample_stream_key(rng))


@inlined
def _sample_labels(
    clusters: Clusters, offset: int, workspace: FractionWorkspace, scratch: MixtureScratch, key: Any
) -> None:
    """Recompute the cumulative densities under the new weights, and sample the labels of unfrozen rows."""
    active = get_slot_list(clusters, SLOTS_ACTIVE)
    for block_index in range(-(-len(clusters.rows) // ROW_BLOCK_SIZE)):
        rows, block_size, cumulative = (
            clusters.rows[block_index * ROW_BLOCK_SIZE : (block_index + 1) * ROW_BLOCK_SIZE],
            _get_block_size(len(clusters.rows), block_index),
            workspace.cumulative_densities[block_index],
        )
        for position in range(len(active)):
            lower_sums, upper_sums, weight_factor = (
                cumulative[position],
                cumulative[position + 1],
                np.float32(workspace.weight_factors[position]),
            )
            for i in range(block_size):
                upper_sums[i] = lower_sums[i] + weight_factor * upper_sums[i]
        for i in range(block_size):
            scratch.row_sum[i] = cumulative[len(active), i]
        sample_row_components(
            cumulative[1:],
            scratch.row_sum,
            scratch.sampled_indices,
            len(active),
            block_size,
            key,
            block_index * ROW_BLOCK_SIZE,
        )
        for i in range(len(rows)):
            if not workspace.buffers[block_index, BUFFER_IS_FROZEN, i]:
                clusters.labels[rows[i]] = active[scratch.sampled_indices[i]] - offset
