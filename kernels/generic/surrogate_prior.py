"""Metropolis-Hastings updates of normal components, with proposals from a conjugate surrogate prior.

The target is the conditional of a component's mean and variance given its rows. Each is proposed from its conditional
under the surrogate prior, and accepted on the ratio of the true prior to the surrogate. This is an independence
sampler: Tierney (1994), Annals of Statistics 22. Occasional slice updates cover regions that the surrogate seldom
proposes.
"""

from math import exp, log, pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.components.normal import (
    NORMAL_PRIOR_CENTRE,
    NORMAL_PRIOR_LEVELS,
    VARIANCE_FIXED,
    VARIANCE_JOINT,
    VARIANCE_SEPARATE,
    NormalBlock,
)
from stickbreak.kernels.components.normal_updates import compute_variance_statistics, sample_atoms, sample_variances
from stickbreak.kernels.generic.component_priors import Bytecode, compute_component_log_prior
from stickbreak.kernels.generic.shared_variables import SWEEPS_COMPLETED, SWEEPS_WARMUP_REMAINING
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE, NormalKernel
from stickbreak.kernels.math.random_variates import sample_normal
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.mcmc.slice import make_real_slice_sampler
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, compute_mean

NORMAL_SLICE_PROBABILITY = 0.1
"""The probability that a sweep also slice samples the components."""


class SurrogateComponents(NamedTuple):
    """A `NormalBlock` and the bytecode of the true prior: the component state that partition moves need.

    `has_surrogate_means` is set if the block's prior on the means is a surrogate.
    """

    kernel: NormalKernel
    values: np.ndarray
    normal: NormalBlock
    bytecode: Bytecode
    has_surrogate_means: bool


@kernel
def _compute_log_prior_ratio(
    bytecode: Any, table: np.ndarray, slot: int, centre: float, prior_variance: float, scale: float
) -> float:
    total = compute_component_log_prior(bytecode, table, slot)
    if prior_variance:
        total += 0.5 * (log(2 * pi * prior_variance) + (table[slot, COMPONENT_MEAN] - centre) ** 2 / prior_variance)
    if scale:
        total += log(table[slot, COMPONENT_VARIANCE] ** 2 / scale) + scale / table[slot, COMPONENT_VARIANCE]
    return total


@inlined
def compute_log_prior_ratio(block: SurrogateComponents, slot: int) -> float:
    """Return the log ratio of the true prior of `slot` to the surrogate prior.

    The surrogate is normal for a mean, and inverse gamma with shape 1 for a variance.
    """
    prior, scale = block.normal.prior, block.normal.shared[0] * block.normal.has_surrogate_prior
    prior_variance = prior[0, NORMAL_PRIOR_LEVELS] * block.has_surrogate_means
    return _compute_log_prior_ratio(
        block.bytecode, block.kernel.table, slot, prior[0, NORMAL_PRIOR_CENTRE], prior_variance, scale
    )


@implements(atoms.get_dimension, SurrogateComponents, inline=True)
def _get_dimension(block: SurrogateComponents) -> int:
    return 1


@implements(atoms.fit_proposal, SurrogateComponents, inline=True)
def _fit_proposal(block: SurrogateComponents, moments: np.ndarray, slot: int, rng: Generator) -> None:
    atoms.fit_proposal(block.normal, moments, slot, rng)


@implements(atoms.compute_log_evidence, SurrogateComponents)
def _compute_log_evidence(
    block: SurrogateComponents, moments: np.ndarray, slot: int, owner: int, rng: Generator
) -> float:
    total, table, prior = (
        atoms.compute_log_evidence(block.normal, moments, slot, owner, rng),
        block.kernel.table,
        block.normal.prior,
    )
    if block.has_surrogate_means and slot >= len(prior):
        gain = 1 / (moments[slot, MOMENTS_COUNT] + table[slot, COMPONENT_VARIANCE] / prior[0, NORMAL_PRIOR_LEVELS])
        deviation = (
            moments[slot, MOMENTS_COUNT] * gain * (compute_mean(moments, slot, 0, 1) - prior[0, NORMAL_PRIOR_CENTRE])
        )
        table[slot, COMPONENT_MEAN] = (
            prior[0, NORMAL_PRIOR_CENTRE]
            + deviation
            + sqrt(gain * table[slot, COMPONENT_VARIANCE]) * sample_normal(rng)
        )
    return (
        total + compute_log_prior_ratio(block, slot)
        if block.has_surrogate_means or block.normal.has_surrogate_prior
        else total
    )


@kernel
def update_surrogate_components(
    block: SurrogateComponents,
    moments: np.ndarray,
    slots: np.ndarray,
    saved_values: np.ndarray,
    sweep_counters: np.ndarray,
    rng: Generator,
) -> None:
    """Update the means and variances of `slots`."""
    normal_block, table = block.normal, block.kernel.table
    needs_correction = (
        block.has_surrogate_means,
        normal_block.has_surrogate_prior
        or (block.has_surrogate_means and normal_block.variance_mode == VARIANCE_SEPARATE),
    )
    for column in range(
        1 if normal_block.variance_mode == VARIANCE_FIXED or normal_block.variance_mode == VARIANCE_JOINT else 2
    ):
        for slot in slots[: len(slots) * needs_correction[column]]:
            saved_values[slot, 0] = table[slot, column]
            saved_values[slot, 1] = (
                saved_values[slot, 1]
                if column and needs_correction[COMPONENT_MEAN]
                else compute_log_prior_ratio(block, slot)
            )
        if column == COMPONENT_MEAN:
            sample_atoms(normal_block, moments, slots, rng)
        else:
            sample_variances(normal_block, moments, slots, rng)
        for slot in slots[: len(slots) * needs_correction[column]]:
            log_ratio = compute_log_prior_ratio(block, slot)
            if accept_proposal(rng, log_ratio - saved_values[slot, 1]):
                saved_values[slot, 1] = log_ratio
            else:
                table[slot, column] = saved_values[slot, 0]
    if len(block.bytecode.draw_registers) and (
        rng.random() < NORMAL_SLICE_PROBABILITY
        or sweep_counters[SWEEPS_WARMUP_REMAINING] > 0 == sweep_counters[SWEEPS_COMPLETED]
    ):
        _slice_sample_components(block, moments, slots, rng)
    if normal_block.has_surrogate_prior and sweep_counters[SWEEPS_WARMUP_REMAINING] > 0:
        for slot in slots:  # The surrogate's scale tracks a quarter of the geometric mean of the variances.
            normal_block.shared[0] *= (table[slot, COMPONENT_VARIANCE] / 4 / normal_block.shared[0]) ** (
                0.02 / len(slots)
            )


@inlined
def _compute_log_conditional(
    value: float, block: SurrogateComponents, moments: np.ndarray, slot: int, column: int
) -> float:
    """Write `value` to `table[slot, column]` and return its log conditional. A variance is on the log scale."""
    table = block.kernel.table
    table[slot, column] = exp(value) if column == COMPONENT_VARIANCE else value
    term_count, sum_of_squares = compute_variance_statistics(block.normal, moments, slot)
    log_likelihood = -0.5 * (
        term_count * log(table[slot, COMPONENT_VARIANCE]) + sum_of_squares / table[slot, COMPONENT_VARIANCE]
    )
    return (
        log_likelihood
        + compute_component_log_prior(block.bytecode, table, slot)
        + value * (column == COMPONENT_VARIANCE)
    )


_slice_sample_coordinate = make_real_slice_sampler(_compute_log_conditional)


@kernel
def _slice_sample_components(
    block: SurrogateComponents, moments: np.ndarray, slots: np.ndarray, rng: Generator
) -> None:
    table, draw_registers = block.kernel.table, block.bytecode.draw_registers
    for slot in slots:
        for j in range(len(draw_registers)):
            column, width = draw_registers[j, 0], 6 / sqrt(moments[slot, MOMENTS_COUNT])
            value = (
                log(table[slot, COMPONENT_VARIANCE]) if column == COMPONENT_VARIANCE else table[slot, COMPONENT_MEAN]
            )
            width *= 1.0 if column == COMPONENT_VARIANCE else sqrt(table[slot, COMPONENT_VARIANCE])
            _slice_sample_coordinate(rng, value, width, (block, moments, slot, column))
