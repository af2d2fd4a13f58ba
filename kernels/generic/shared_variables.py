"""Coordinate-wise slice sampling of shared variables without a conjugate update, on conditionals in bytecode.

A generic block holds a `GenericState`, and implements the log likelihood of its rows and the update of its components'
coordinates. Empty components are integrated out of each conditional, unless the components are non-exchangeable. Neal
(2003), Annals of Statistics 31, 705-767.
"""

from math import exp, log, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import ALL_SLOTS, NO_SLOT, CoordinateStep
from stickbreak.kernels.generic.component_priors import Bytecode, load_coordinates, run_span, update_parameters
from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.mcmc.metropolis import tune_step_size
from stickbreak.kernels.mcmc.slice import make_real_slice_sampler
from stickbreak.kernels.partition.state import (
    SLOTS_ACTIVE,
    SLOTS_OCCUPIED,
    SLOTS_REQUIRED_EMPTY,
    Clusters,
    append_slot,
    get_slot_list,
    sample_is_exhaustive,
)
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT

(
    STEP_REGISTER,
    STEP_SHARED_SPAN,
    STEP_COMPONENT_SPAN,
    STEP_SLOT,
    STEP_OWNER,
    STEP_PARTNER_COLUMN,
    STEP_CHANGES_WEIGHTS,
    STEP_START_COEFFICIENT,
    STEP_STOP_COEFFICIENT,
    STEP_START_ROW,
    STEP_STOP_ROW,
) = range(len(CoordinateStep._fields))
SWEEPS_WARMUP_REMAINING, SWEEPS_COMPLETED = range(2)
ACTIVE_TAIL_LENGTH = 5
"""Non-exchangeable components up to this many slots past the last occupied one are updated in every sweep.

The others are updated with probability 0.1.
"""


class LinearPredictors(NamedTuple):
    """The random part of the kernel's values, `offset + design @ coefficients`, with `design` in CSC format.

    `saved_values` and `saved_coefficients` hold the values and the coefficients at the start of the current step.
    """

    values: np.ndarray
    offset: np.ndarray
    column_starts: np.ndarray
    row_indices: np.ndarray
    design: np.ndarray
    coefficients: np.ndarray
    saved_values: np.ndarray
    saved_coefficients: np.ndarray


class GenericState(NamedTuple):
    """The shared coordinates, and the arrays of their `Schedule`.

    Attributes
    ----------
    saved_values
        Each slot's value in the step's partner column, at the start of the current step.
    sweep_counters
        The number of warm-up sweeps remaining, and the number of sweeps completed.
    """

    bytecode: Bytecode
    predictors: LinearPredictors
    steps: np.ndarray
    stage_ends: np.ndarray
    index_pool: np.ndarray
    widths: np.ndarray
    compensation_slopes: np.ndarray
    coordinates: np.ndarray
    log_weights: np.ndarray
    component_registers: np.ndarray
    saved_values: np.ndarray
    sweep_counters: np.ndarray


def prepare_rows(block: Any, clusters: Clusters, rows: np.ndarray) -> None:
    """Prepare `block` for calls of `compute_rows_log_likelihood` on `rows`."""
    raise NotImplementedError("Only compiled code calls this.")


def compute_rows_log_likelihood(block: Any, clusters: Clusters, slot: int, rows: np.ndarray) -> float:
    """Return the log likelihood of `rows`, or if `rows` is empty that of `slot`, which may be `ALL_SLOTS`."""
    raise NotImplementedError("Only compiled code calls this.")


@kernel
def recompute_predictors(predictors: LinearPredictors, registers: np.ndarray) -> None:
    """Recompute `predictors.values` from the coefficients in `registers`, and reset the saved copies."""
    for i in range(len(predictors.values)):
        predictors.values[i] = predictors.offset[i]
    for m in range(len(predictors.coefficients)):
        predictors.saved_coefficients[m] = value = registers[predictors.coefficients[m]]
        for entry in range(predictors.column_starts[m], predictors.column_starts[m + 1]):
            predictors.values[predictors.row_indices[np.uint64(entry)]] += value * predictors.design[np.uint64(entry)]
    for i in range(len(predictors.values)):
        predictors.saved_values[i] = predictors.values[i]


@inlined
def _copy_affected_rows(
    predictors: LinearPredictors, coefficient_indices: np.ndarray, source: np.ndarray, target: np.ndarray
) -> None:
    for m in coefficient_indices:
        for row in predictors.row_indices[predictors.column_starts[m] : predictors.column_starts[m + 1]]:
            target[row] = source[row]


@inlined
def _update_predictors(predictors: LinearPredictors, registers: np.ndarray, coefficient_indices: np.ndarray) -> None:
    """Apply the change in `coefficient_indices` to `saved_values`, which an extreme proposal cannot have corrupted."""
    _copy_affected_rows(predictors, coefficient_indices, predictors.saved_values, predictors.values)
    for m in coefficient_indices:
        change = registers[predictors.coefficients[m]] - predictors.saved_coefficients[m]
        for entry in range(predictors.column_starts[m], predictors.column_starts[m + 1]):
            predictors.values[predictors.row_indices[np.uint64(entry)]] += change * predictors.design[np.uint64(entry)]


@inlined
def _compute_log_conditional(
    value: float, block: Any, clusters: Clusters, step_index: int, initial_value: float
) -> float:
    generic, table, step = block.generic, block.kernel.table, block.generic.steps[step_index]
    bytecode, occupied = generic.bytecode, get_slot_list(clusters, SLOTS_OCCUPIED)
    bytecode.registers[step[STEP_REGISTER]] = value
    total = run_span(bytecode, step[STEP_SHARED_SPAN])
    for slot in occupied:
        if step[STEP_PARTNER_COLUMN] >= 0:
            table[slot, step[STEP_PARTNER_COLUMN]] = generic.saved_values[slot] + generic.compensation_slopes[
                step_index
            ] * (value - initial_value)
        if step[STEP_SLOT] == ALL_SLOTS or step[STEP_SLOT] == slot:
            update_parameters(bytecode, table, slot)
        if step[STEP_COMPONENT_SPAN] >= 0:
            load_coordinates(bytecode, table, slot)
            total += run_span(bytecode, step[STEP_COMPONENT_SPAN])
        if step[STEP_CHANGES_WEIGHTS]:
            total += clusters.moments[slot, MOMENTS_COUNT] * bytecode.registers[generic.log_weights[slot]]
    _update_predictors(
        generic.predictors,
        bytecode.registers,
        generic.index_pool[step[STEP_START_COEFFICIENT] : step[STEP_STOP_COEFFICIENT]],
    )
    if total > -np.inf and (step[STEP_SLOT] != NO_SLOT or step[STEP_STOP_COEFFICIENT] > step[STEP_START_COEFFICIENT]):
        total += compute_rows_log_likelihood(
            block, clusters, step[STEP_SLOT], generic.index_pool[step[STEP_START_ROW] : step[STEP_STOP_ROW]]
        )
    return total


_slice_sample_shared = make_real_slice_sampler(_compute_log_conditional)


@kernel
def update_shared_coordinates(block: Any, clusters: Clusters, start_step: int, stop_step: int, rng: Generator) -> None:
    """Slice sample the coordinate of each step in `range(start_step, stop_step)`."""
    generic, registers, max_active_slot = block.generic, block.generic.bytecode.registers, 0
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        max_active_slot = max(max_active_slot, slot + ACTIVE_TAIL_LENGTH)
    for step_index in range(start_step, stop_step):
        step, predictors = generic.steps[step_index], generic.predictors
        if step[STEP_OWNER] > max_active_slot and rng.random() > 0.1:
            continue
        for slot in get_slot_list(clusters, SLOTS_OCCUPIED)[
            : len(generic.saved_values) * (step[STEP_PARTNER_COLUMN] >= 0)
        ]:
            generic.saved_values[slot] = block.kernel.table[slot, step[STEP_PARTNER_COLUMN]]
        if step[STEP_STOP_COEFFICIENT] > step[STEP_START_COEFFICIENT]:
            prepare_rows(block, clusters, generic.index_pool[step[STEP_START_ROW] : step[STEP_STOP_ROW]])
        initial_value, width = registers[step[STEP_REGISTER]], generic.widths[step_index]
        width /= sqrt(1 + clusters.moments[step[STEP_OWNER], MOMENTS_COUNT]) if step[STEP_OWNER] >= 0 else 1.0
        displacement = (
            _slice_sample_shared(rng, initial_value, width, (block, clusters, step_index, initial_value))
            - initial_value
        )
        tune_slice_width(generic.widths, step_index, displacement / width, generic.sweep_counters)
        coefficient_indices = generic.index_pool[step[STEP_START_COEFFICIENT] : step[STEP_STOP_COEFFICIENT]]
        _copy_affected_rows(predictors, coefficient_indices, predictors.values, predictors.saved_values)
        for m in coefficient_indices:
            predictors.saved_coefficients[m] = registers[predictors.coefficients[m]]


@inlined
def compute_adaptation_rate(sweep_counters: np.ndarray) -> float:
    """Return the gain of `tune_step_size`, which decreases during warm-up and is zero after it."""
    return (sweep_counters[SWEEPS_WARMUP_REMAINING] > 0) / sqrt(4 + sweep_counters[SWEEPS_COMPLETED])


@inlined
def tune_slice_width(widths: np.ndarray, index: int, relative_move: float, sweep_counters: np.ndarray) -> None:
    """In warm-up, adapt `widths[index]` towards ten times the typical move. `relative_move` is move over width."""
    if sweep_counters[SWEEPS_WARMUP_REMAINING] > 0 and relative_move:
        log_ratio = max(log(10 * abs(relative_move)), -8.0)
        tune_step_size(widths, index, log_ratio, 0.0, compute_adaptation_rate(sweep_counters), np.inf)


@inlined
def load_generic_weights(generic: GenericState, clusters: Clusters, rng: Generator) -> None:
    """Load weights without a conjugate update from their registers, and list every empty slot as required."""
    if not len(generic.log_weights):
        return
    clusters.list_lengths[SLOTS_REQUIRED_EMPTY] = clusters.list_lengths[SLOTS_ACTIVE] = 0
    is_exhaustive = sample_is_exhaustive(clusters, rng)
    for slot in range(len(generic.log_weights)):
        clusters.weights[slot] = exp(generic.bytecode.registers[generic.log_weights[slot]])
        if is_exhaustive or clusters.weights[slot] > clusters.min_weight:
            append_slot(clusters, SLOTS_ACTIVE, slot)
        if clusters.moments[slot, MOMENTS_COUNT] == 0:
            append_slot(clusters, SLOTS_REQUIRED_EMPTY, slot)
