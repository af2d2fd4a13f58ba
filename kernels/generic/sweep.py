"""The Metropolis-within-Gibbs sweep of a mixture with generic updates, and a swap of non-exchangeable components.

The swap is a label-switching move as in Papaspiliopoulos and Roberts (2008), Biometrika 95, whose acceptance ratio
includes the joint prior of the components.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.interface import record_atoms, resume_atoms, update_atoms
from stickbreak.kernels.constants import SPAN_ALL_SHARED
from stickbreak.kernels.generic.component_priors import run_span, update_parameters
from stickbreak.kernels.generic.formula_components import GenericFormulaBlock
from stickbreak.kernels.generic.normal_components import GenericNormalBlock
from stickbreak.kernels.generic.shared_variables import (
    SWEEPS_COMPLETED,
    SWEEPS_WARMUP_REMAINING,
    GenericState,
    recompute_predictors,
)
from stickbreak.kernels.jit.decorators import implements, inlined
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.partition.label_swap import compute_swap_log_prior_ratio, sample_swap_pair, swap_labels
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, add_observation, copy_row
from stickbreak.kernels.sweep import MixtureSampler, run_sweep
from stickbreak.kernels.trace import write_ordered_rows
from stickbreak.kernels.weights.group_specific import GroupSpecificWeights
from stickbreak.kernels.weights.hdp.state import HdpWeights
from stickbreak.kernels.weights.interface import sample_labels, update_partition, update_weights
from stickbreak.kernels.weights.stick_breaking import SticksBlock

GENERIC_BLOCKS = GenericNormalBlock, GenericFormulaBlock
INITIAL_UPDATE_COUNT = 40
"""The number of component updates in a chain's first sweep, which fit the components to the initial labels."""


@implements(run_sweep, GENERIC_BLOCKS, inline=True)
def _run_sweep(atoms: Any, sampler: MixtureSampler, full_sweep: bool, rng: Generator) -> None:
    clusters, sweep_counters = sampler.clusters, atoms.generic.sweep_counters
    update_partition(sampler.weights, atoms.components, clusters, sampler.moves, rng)
    for _ in range(sampler.moves.group_move_count):
        swap_dependent_components(sampler.weights, atoms.generic, atoms.kernel.table, clusters, rng)
    update_weights(sampler.weights, clusters, full_sweep, rng)
    for iteration in range(
        INITIAL_UPDATE_COUNT if sweep_counters[SWEEPS_WARMUP_REMAINING] > 0 == sweep_counters[SWEEPS_COMPLETED] else 1
    ):
        if iteration:
            _recompute_moments(clusters, atoms.values)
        update_atoms(atoms, clusters, rng)
    sample_labels(sampler.weights, atoms.components, clusters, sampler.scratch, rng)
    sweep_counters[SWEEPS_WARMUP_REMAINING], sweep_counters[SWEEPS_COMPLETED] = (
        sweep_counters[SWEEPS_WARMUP_REMAINING] - 1,
        sweep_counters[SWEEPS_COMPLETED] + 1,
    )


@inlined
def _recompute_moments(clusters: Clusters, values: np.ndarray) -> None:
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        clusters.moments[slot, MOMENTS_COUNT] = 0
    for i in range(len(clusters.labels)):
        add_observation(clusters.moments, clusters.labels[i], values, i, 1)


def swap_dependent_components(
    weights: Any, generic: GenericState, table: np.ndarray, clusters: Clusters, rng: Generator
) -> None:
    """Propose to swap two components' coordinates together with their rows, which preserves the likelihood."""
    raise NotImplementedError("Only compiled code calls this.")


@implements(swap_dependent_components, (HdpWeights, GroupSpecificWeights), inline=True)
def _skip_swap(weights: Any, generic: GenericState, table: np.ndarray, clusters: Clusters, rng: Generator) -> None:
    """Do nothing, since grouped weights have no swap move."""


@implements(swap_dependent_components, SticksBlock)
def _swap_dependent_components(
    weights: SticksBlock, generic: GenericState, table: np.ndarray, clusters: Clusters, rng: Generator
) -> None:
    moments, (list_index, pair) = clusters.moments, sample_swap_pair(clusters, rng)
    bytecode, predictors, log_ratio = (
        generic.bytecode,
        generic.predictors,
        compute_swap_log_prior_ratio(weights, clusters, pair),
    )
    first_column, old_log_density = (
        table.shape[1] - bytecode.parameter_registers.shape[1],
        run_span(bytecode, SPAN_ALL_SHARED),
    )
    for slot in pair:
        update_parameters(bytecode, table, slot)
    _swap_registers(generic, pair)
    log_ratio += run_span(bytecode, SPAN_ALL_SHARED) - old_log_density
    is_invariant = True  # The swap must preserve the coefficients and every row's parameters.
    for m in range(len(predictors.coefficients)):
        is_invariant &= bytecode.registers[predictors.coefficients[m]] == predictors.saved_coefficients[m]
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        swapped_slot = pair[0] + pair[1] - slot if slot == pair[0] or slot == pair[1] else np.int64(slot)
        for j in range(bytecode.parameter_registers.shape[1]):
            is_invariant &= (
                bytecode.registers[bytecode.parameter_registers[swapped_slot, j]] == table[slot, first_column + j]
            )
    if is_invariant and accept_proposal(rng, log_ratio):
        swap_labels(clusters, list_index, pair)
        for source, target in ((pair[0], len(moments) - 1), (pair[1], pair[0]), (len(moments) - 1, pair[1])):
            copy_row(moments, source, target)
        for slot in pair:
            update_parameters(bytecode, table, slot)
    else:
        _swap_registers(generic, pair)
        run_span(bytecode, SPAN_ALL_SHARED)


@inlined
def _swap_registers(generic: GenericState, pair: tuple[int, int]) -> None:
    registers = generic.bytecode.registers
    for j in range(generic.component_registers.shape[1]):
        first, second = generic.component_registers[pair[0], j], generic.component_registers[pair[1], j]
        registers[first], registers[second] = registers[second], registers[first]


@implements(resume_atoms, GENERIC_BLOCKS, inline=True)
def _resume_atoms(block: Any) -> None:
    run_span(block.generic.bytecode, SPAN_ALL_SHARED)
    recompute_predictors(block.generic.predictors, block.generic.bytecode.registers)


@inlined
def _write_shared_state(generic: GenericState, state: np.ndarray, offset: int, base_scale: float) -> int:
    state[offset] = base_scale
    for j in range(len(generic.coordinates)):
        state[offset + 1 + j] = generic.bytecode.registers[generic.coordinates[j]]
    return offset + 1 + len(generic.coordinates)


@implements(record_atoms, GenericNormalBlock, inline=True)
def _record_normal(block: GenericNormalBlock, order: np.ndarray, state: np.ndarray, offset: int) -> int:
    return _write_shared_state(
        block.generic,
        state,
        write_ordered_rows(state, offset, block.kernel.table, order),
        block.components.normal.shared[0],
    )


@implements(record_atoms, GenericFormulaBlock, inline=True)
def _record_formula(block: GenericFormulaBlock, order: np.ndarray, state: np.ndarray, offset: int) -> int:
    return _write_shared_state(block.generic, state, write_ordered_rows(state, offset, block.kernel.table, order), 1.0)
