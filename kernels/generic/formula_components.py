"""Components of any scalar family, whose log density and prior are evaluated from bytecode.

The conditional of a component's coordinates given its rows has no closed form, so they are updated by
Metropolis-Hastings with a proposal from Newton steps. Split-merge moves fit each half's proposal starting from the
merged component, and the merged component's starting from the larger half. They are a variant of the nonconjugate
split-merge sampler of Jain and Neal (2007), Bayesian Analysis 2.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.generic import shared_variables
from stickbreak.kernels.generic.component_priors import sample_empty_components
from stickbreak.kernels.generic.shared_variables import SWEEPS_COMPLETED, SWEEPS_WARMUP_REMAINING, GenericState
from stickbreak.kernels.generic.tail_resampling import TailResampler, resample_tail
from stickbreak.kernels.jit.decorators import implements, kernel
from stickbreak.kernels.math.interpreter import FormulaKernel
from stickbreak.kernels.mcmc.newton_proposal import (
    ComponentEvaluator,
    compute_proposal_log_density,
    compute_trial_log_likelihood,
    compute_trial_log_posterior,
    fit_newton_proposal,
    load_trial_row,
    sample_newton_proposal,
    slice_sample_component,
    store_trial_row,
    update_component_by_newton,
)
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, compute_mean, compute_scatter

NEWTON_STEP_COUNT, FORMULA_SLICE_PROBABILITY = 3, 0.25


@atoms.declare_row_evidence
class NewtonComponents(NamedTuple):
    """The component state that partition moves need.

    Attributes
    ----------
    sorted_rows
        Row indices, grouped by slot.
    log_evidences
        Each slot's log importance weight in a split or merge.
    min_variance
        A variance added to the scatter, which keeps the initial normal approximations of a split wide.
    """

    kernel: FormulaKernel
    values: np.ndarray
    evaluator: ComponentEvaluator
    sorted_rows: np.ndarray
    log_evidences: np.ndarray
    min_variance: float


class GenericFormulaBlock(NamedTuple):
    """Formula components. `row_ranges` holds each slot's start and stop in `components.sorted_rows`."""

    kernel: FormulaKernel
    values: np.ndarray
    components: NewtonComponents
    generic: GenericState
    tail_resampler: TailResampler
    row_ranges: np.ndarray


@implements(atoms.get_dimension, NewtonComponents, inline=True)
def _get_dimension(block: NewtonComponents) -> int:
    return 1


@implements(atoms.fit_proposal, NewtonComponents, inline=True)
def _fit_proposal(block: NewtonComponents, moments: np.ndarray, slot: int, rng: Generator) -> None:
    count, row = moments[slot, MOMENTS_COUNT], block.kernel.table[slot]
    row[0], row[1] = (
        compute_mean(moments, slot, 0, 1),
        (block.min_variance + abs(compute_scatter(moments, slot, 0, 0, 1))) / count,
    )


@implements(atoms.prepare_evidence, NewtonComponents)
def _prepare_evidence(block: NewtonComponents, clusters: Clusters, allocator: Any, slots: Any, rng: Generator) -> None:
    """Fill `log_evidences` for both halves and the merged slot: the proposed state first, then the current one."""
    table, evaluator, moments, sorted_rows = block.kernel.table, block.evaluator, clusters.moments, block.sorted_rows
    is_split, first_count, merged_count = (
        slots[0] >= block.kernel.n_components,
        int(moments[slots[0], MOMENTS_COUNT]),
        int(moments[slots[2], MOMENTS_COUNT]),
    )
    first_offset, second_offset = 0, first_count
    for index in range(merged_count if is_split else len(clusters.rows)):
        row = allocator.rows[index] if is_split else clusters.rows[index]
        slot = slots[allocator.sides[index]] if is_split else np.int64(clusters.labels[row])
        if slot == slots[0]:
            sorted_rows[first_offset], first_offset = row, first_offset + 1
        elif slot == slots[1]:
            sorted_rows[second_offset], second_offset = row, second_offset + 1
    for iteration in range(3):
        index = iteration if is_split else (iteration + 2) % 3
        rows = sorted_rows[first_count * (index == 1) : merged_count if index else first_count]
        load_trial_row(
            evaluator, table, slots[2] if index < 2 else slots[0] if 2 * first_count >= merged_count else slots[1]
        )
        fit_newton_proposal(evaluator, rows, NEWTON_STEP_COUNT)
        if slots[index] >= block.kernel.n_components:
            sample_newton_proposal(evaluator, rng)
        else:
            load_trial_row(evaluator, table, slots[index])
        block.log_evidences[slots[index]] = compute_trial_log_posterior(evaluator, rows) - compute_proposal_log_density(
            evaluator.proposal, evaluator.kernel.table[0]
        )
        store_trial_row(evaluator, table, slots[index])


@implements(atoms.compute_log_evidence, NewtonComponents, inline=True)
def _compute_log_evidence(block: NewtonComponents, moments: np.ndarray, slot: int, owner: int, rng: Generator) -> float:
    return block.log_evidences[slot]


@implements(shared_variables.prepare_rows, GenericFormulaBlock, inline=True)
def _prepare_rows(block: GenericFormulaBlock, clusters: Clusters, rows: np.ndarray) -> None:
    _sort_rows_by_slot(
        block.components.sorted_rows, block.row_ranges, clusters.labels, get_slot_list(clusters, SLOTS_OCCUPIED), rows
    )


@kernel
def _sort_rows_by_slot(
    sorted_rows: np.ndarray, row_ranges: np.ndarray, labels: np.ndarray, slots: np.ndarray, rows: np.ndarray
) -> None:
    offset = 0
    for slot in slots:
        row_ranges[slot, 1] = 0
    for i in rows:
        row_ranges[labels[i], 1] += 1
    for slot in slots:
        row_ranges[slot, 0], row_ranges[slot, 1], offset = offset, offset, offset + row_ranges[slot, 1]
    for i in rows:
        sorted_rows[row_ranges[labels[i], 1]] = i
        row_ranges[labels[i], 1] += 1


@implements(shared_variables.compute_rows_log_likelihood, GenericFormulaBlock, inline=True)
def _compute_rows_log_likelihood(block: GenericFormulaBlock, clusters: Clusters, slot: int, rows: np.ndarray) -> float:
    total = 0.0
    for occupied_slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        if (slot < 0 or slot == occupied_slot or len(rows) > 0) and block.row_ranges[
            occupied_slot, 1
        ] > block.row_ranges[occupied_slot, 0]:
            load_trial_row(block.components.evaluator, block.kernel.table, occupied_slot)
            total += compute_trial_log_likelihood(
                block.components.evaluator,
                block.components.sorted_rows[block.row_ranges[occupied_slot, 0] : block.row_ranges[occupied_slot, 1]],
                0,
            )
    return total


@implements(atoms.update_atoms, GenericFormulaBlock)
def _update_atoms(block: GenericFormulaBlock, clusters: Clusters, rng: Generator) -> None:
    generic, table, sweep_counters = block.generic, block.kernel.table, block.generic.sweep_counters
    shared_variables.prepare_rows(block, clusters, generic.index_pool[: len(clusters.labels)])
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED)[: len(table) * len(generic.bytecode.draw_registers)]:
        rows = block.components.sorted_rows[block.row_ranges[slot, 0] : block.row_ranges[slot, 1]]
        update_component_by_newton(block.components.evaluator, table, slot, rows, rng)
        if (
            rng.random() < FORMULA_SLICE_PROBABILITY
            or sweep_counters[SWEEPS_WARMUP_REMAINING] > 0 == sweep_counters[SWEEPS_COMPLETED]
        ):
            slice_sample_component(block.components.evaluator, table, slot, rows, sweep_counters, rng)
    resample_tail(block, clusters, rng)
    shared_variables.update_shared_coordinates(block, clusters, 0, len(generic.steps), rng)
    shared_variables.load_generic_weights(generic, clusters, rng)
    sample_empty_components(generic.bytecode, table, get_slot_list(clusters, SLOTS_REQUIRED_EMPTY), rng)
