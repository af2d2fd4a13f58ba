"""Normal components with priors evaluated from bytecode, and with optional censored rows and random effects.

The update is Metropolis-within-Gibbs. The latent value of a censored row is drawn from its truncated normal
conditional, which is the data augmentation of Chib (1992), Journal of Econometrics 51.
"""

from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.components.normal import VARIANCE_FIXED, VARIANCE_SEPARATE
from stickbreak.kernels.components.normal_updates import (
    build_collapsed_regression,
    sample_atoms,
    sample_collapsed_means,
    update_base_scale,
)
from stickbreak.kernels.constants import NO_SLOT
from stickbreak.kernels.generic import shared_variables
from stickbreak.kernels.generic.component_priors import sample_empty_components, update_parameters
from stickbreak.kernels.generic.gaussian_block import GaussianBlock, sample_gaussian_block
from stickbreak.kernels.generic.shared_variables import GenericState, recompute_predictors, update_shared_coordinates
from stickbreak.kernels.generic.surrogate_prior import (
    SurrogateComponents,
    compute_log_prior_ratio,
    update_surrogate_components,
)
from stickbreak.kernels.generic.tail_resampling import TailResampler, resample_tail
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE, NormalKernel
from stickbreak.kernels.math.random_variates import sample_truncated_normal
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, compute_mean, compute_scatter


class GenericNormalBlock(NamedTuple):
    """Normal components, with the state of their generic updates.

    Attributes
    ----------
    is_dependent
        Whether the components are non-exchangeable, so that the generic steps update every parameter.
    saved_values
        Each slot's parameter and `compute_log_prior_ratio`, saved before a proposal that may be rejected.
    censored_rows
        For each censored row: its index, its censoring side, and its bound minus the design's offset.
    """

    kernel: NormalKernel
    values: np.ndarray
    components: SurrogateComponents
    generic: GenericState
    tail_resampler: TailResampler
    gaussian_block: GaussianBlock
    is_dependent: bool
    saved_values: np.ndarray
    censored_rows: np.ndarray


@implements(shared_variables.prepare_rows, GenericNormalBlock, inline=True)
def _prepare_rows(block: GenericNormalBlock, clusters: Clusters, rows: np.ndarray) -> None:
    """Do nothing, since each row's label indexes its parameters directly."""


@inlined
def _compute_slot_log_likelihood(table: np.ndarray, moments: np.ndarray, slot: int) -> float:
    count, variance = moments[slot, MOMENTS_COUNT], table[slot, COMPONENT_VARIANCE]
    sum_of_squares = (
        max(compute_scatter(moments, slot, 0, 0, 1), 0.0)
        + count * (compute_mean(moments, slot, 0, 1) - table[slot, COMPONENT_MEAN]) ** 2
    )
    return -0.5 * (count * log(variance) + sum_of_squares / variance)


@implements(shared_variables.compute_rows_log_likelihood, GenericNormalBlock, inline=True)
def _compute_rows_log_likelihood(block: GenericNormalBlock, clusters: Clusters, slot: int, rows: np.ndarray) -> float:
    table, labels, total = block.kernel.table, clusters.labels, 0.0
    for i in rows:
        total -= (
            0.5 * (block.values[0, i] - table[labels[i], COMPONENT_MEAN]) ** 2 / table[labels[i], COMPONENT_VARIANCE]
        )
    for occupied_slot in get_slot_list(clusters, SLOTS_OCCUPIED)[: len(table) * (slot != NO_SLOT)]:
        if len(rows):
            total -= (
                0.5 * clusters.moments[occupied_slot, MOMENTS_COUNT] * log(table[occupied_slot, COMPONENT_VARIANCE])
            )
        elif slot < 0 or slot == occupied_slot:
            total += _compute_slot_log_likelihood(table, clusters.moments, occupied_slot)
    return total


@implements(atoms.update_atoms, GenericNormalBlock)
def _update_atoms(block: GenericNormalBlock, clusters: Clusters, rng: Generator) -> None:
    """Update the components and the shared variables. `clusters.moments` is valid until the rows' shift changes."""
    normal_block, generic, table = block.components.normal, block.generic, block.kernel.table
    updated_slots = clusters.order if normal_block.is_ordered else get_slot_list(clusters, SLOTS_OCCUPIED)
    if not block.is_dependent:
        update_surrogate_components(
            block.components, clusters.moments, updated_slots, block.saved_values, generic.sweep_counters, rng
        )
        update_base_scale(
            normal_block,
            updated_slots[:1] if VARIANCE_FIXED < normal_block.variance_mode < VARIANCE_SEPARATE else updated_slots,
            rng,
        )
    resample_tail(block, clusters, rng)
    for stage in range(2):
        if stage and len(block.gaussian_block.inputs):
            _update_gaussian_block(block, clusters, rng)
        update_shared_coordinates(block, clusters, generic.stage_ends[1] * stage, generic.stage_ends[2 * stage], rng)
    shared_variables.load_generic_weights(generic, clusters, rng)
    empty_slots = get_slot_list(clusters, SLOTS_REQUIRED_EMPTY)[: 0 if normal_block.is_ordered else len(table)]
    for slot in clusters.order[: len(table) * (normal_block.variance_mode == VARIANCE_FIXED)]:
        update_parameters(generic.bytecode, table, slot)
    # An empty component's variance is drawn first, since the prior of its mean may depend on it.
    for phase in range(0 if block.is_dependent else 3):
        if phase == 1:
            sample_empty_components(
                generic.bytecode, table, empty_slots[: len(empty_slots) * len(generic.bytecode.draw_registers)], rng
            )
        elif (
            (phase == 2 and not block.components.has_surrogate_means)
            if normal_block.has_surrogate_prior
            else phase == 0
        ):
            sample_atoms(normal_block, clusters.moments, empty_slots, rng)
    _impute_censored_rows(block.censored_rows, table, clusters.labels, generic.predictors, rng)


@kernel
def _impute_censored_rows(
    censored_rows: np.ndarray, table: np.ndarray, labels: np.ndarray, predictors: Any, rng: Generator
) -> None:
    """Draw the latent value of each of `censored_rows` from its truncated normal conditional."""
    for index in range(len(censored_rows)):
        i, side, bound = int(censored_rows[index, 0]), censored_rows[index, 1], censored_rows[index, 2]
        shift, sd = predictors.offset[i] - predictors.values[i], sqrt(table[labels[i], COMPONENT_VARIANCE])
        lower_bound = side * (bound - shift - table[labels[i], COMPONENT_MEAN]) / sd
        predictors.offset[i] = bound + side * sd * (sample_truncated_normal(rng, lower_bound) - lower_bound)
        predictors.values[i] = predictors.saved_values[i] = predictors.offset[i] - shift


@inlined
def _update_gaussian_block(block: GenericNormalBlock, clusters: Clusters, rng: Generator) -> None:
    """Draw the Gaussian block jointly with the means. Under a surrogate prior on the means, both may be rejected."""
    generic, table, occupied, log_ratio = (
        block.generic,
        block.kernel.table,
        get_slot_list(clusters, SLOTS_OCCUPIED),
        0.0,
    )
    corrected_slots, registers = (
        occupied[: len(occupied) * block.components.has_surrogate_means],
        block.generic.bytecode.registers,
    )
    for slot in corrected_slots:
        block.saved_values[slot, 0], log_ratio = (
            table[slot, COMPONENT_MEAN],
            log_ratio - compute_log_prior_ratio(block.components, slot),
        )
    for register in range(len(registers) * block.components.has_surrogate_means):
        block.tail_resampler.saved_registers[register] = registers[register]
    collapsed_count = build_collapsed_regression(block.components.normal, clusters)
    sample_gaussian_block(block.gaussian_block, generic, block.components.normal.regression.system, rng)
    sample_collapsed_means(block.components.normal, occupied[:collapsed_count], rng)
    for slot in corrected_slots:
        log_ratio += compute_log_prior_ratio(block.components, slot)
    if len(corrected_slots) and not accept_proposal(rng, log_ratio):
        for slot in corrected_slots:
            table[slot, COMPONENT_MEAN] = block.saved_values[slot, 0]
        for register in range(len(registers)):
            registers[register] = block.tail_resampler.saved_registers[register]
    recompute_predictors(generic.predictors, registers)
