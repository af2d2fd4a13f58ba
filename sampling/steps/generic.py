"""Blocks for models that have generic updates."""

from dataclasses import replace
from typing import Any

import numpy as np

from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.ir.expressions import get_registers
from stickbreak.kernels.components import interface as component_interface
from stickbreak.kernels.components.normal import VARIANCE_SEPARATE
from stickbreak.kernels.generic.component_priors import Bytecode
from stickbreak.kernels.generic.formula_components import GenericFormulaBlock, NewtonComponents
from stickbreak.kernels.generic.gaussian_block import GaussianBlock
from stickbreak.kernels.generic.normal_components import GenericNormalBlock
from stickbreak.kernels.generic.shared_variables import GenericState, LinearPredictors
from stickbreak.kernels.generic.surrogate_prior import SurrogateComponents
from stickbreak.kernels.generic.tail_resampling import TailResampler
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE, ROW_BLOCK_SIZE
from stickbreak.kernels.mcmc.newton_proposal import ComponentEvaluator
from stickbreak.sampling.steps.components import create_normal_block


def create_generic_block(
    spec: GenericModelSpec, shared: np.ndarray, values: np.ndarray, response: Any = None
) -> GenericState:
    """Create the state of the generic updates, which keep the design's linear predictors in `values` up to date.

    If `response` is given, `values` holds `response` minus the linear predictors instead.
    """
    atoms, schedule, design = spec.atoms, spec.schedule, spec.atoms.design
    registers, shared_registers, sign = (
        atoms.graph.create_registers(),
        get_registers(atoms.shared.coordinates),
        1 if response is None else -1,
    )
    registers[shared_registers] = shared[1:]
    column_registers = np.column_stack([np.array(atoms.columns, np.int64), get_registers(atoms.component.coordinates)])
    draw_registers = np.column_stack([np.array(list(atoms.draws), np.int64), get_registers(list(atoms.draws.values()))])
    offset, matrix = (design.offset if response is None else response - design.offset).ravel(), design.matrix
    sparse_arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), sign * matrix.data
    coefficient_registers = get_registers(design.coefficients)
    return GenericState(
        Bytecode(
            registers,
            schedule.instructions,
            schedule.spans,
            column_registers,
            draw_registers,
            get_registers(atoms.table),
        ),
        LinearPredictors(
            values.ravel(),
            offset,
            *sparse_arrays,
            coefficient_registers,
            offset.copy(),
            np.zeros(len(coefficient_registers)),
        ),
        *(
            schedule.steps,
            schedule.stage_ends,
            schedule.index_pool.astype(np.uint32),
            schedule.widths.copy(),
            schedule.compensation_slopes,
        ),
        *(shared_registers, get_registers(atoms.log_weights), get_registers(atoms.component_coordinates)),
        *(np.zeros(atoms.n_components), np.zeros(2, np.int64)),
    )


def create_tail_resampler(spec: GenericModelSpec, bytecode: Bytecode) -> TailResampler:
    """Create the block that moves hyperparameters while resampling the unused components from their prior."""
    draws, step_indices = spec.atoms.tail.draws, spec.schedule.tail_step_indices
    copies = [
        [k, node.register, drawn.register]
        for k, component_draws in enumerate(draws)
        for node, drawn in component_draws.items()
    ]
    widths = spec.schedule.widths[step_indices] / 10
    return TailResampler(step_indices, widths, np.array(copies, np.int64).reshape(-1, 3), bytecode.registers.copy())


def create_gaussian_block(spec: GenericModelSpec) -> GaussianBlock:
    """Create the block for the jointly Gaussian coordinates of `spec`."""
    gaussian, nodes = spec.schedule.gaussian_block, spec.atoms.design.coefficients
    input_positions = {node: index for index, node in enumerate(gaussian.inputs)}
    coefficient_positions = {entry: index for index, entry in enumerate(gaussian.coefficient_indices)}
    hessian_entries = [
        [index, input_positions[node], entry.register]
        for (index, node), entry in gaussian.hessian.items()
        if index >= input_positions[node]
    ]
    jacobian_entries = [
        [coefficient_positions[index], input_positions[node], entry.register]
        for (index, node), entry in gaussian.jacobian.items()
    ]
    input_count, coefficient_count = len(input_positions), len(coefficient_positions)
    registers = (
        get_registers(list(input_positions)),
        get_registers([nodes[index] for index in coefficient_positions]),
        get_registers(gaussian.gradient),
    )
    entries = np.array(hessian_entries, np.int64).reshape(-1, 3), np.array(jacobian_entries, np.int64).reshape(-1, 3)
    scratch = (
        np.zeros((2, coefficient_count)),
        np.zeros((input_count, coefficient_count)),
        np.zeros((input_count + 1, input_count)),
        np.zeros(input_count),
    )
    return GaussianBlock(*registers, *entries, *scratch)


def create_generic_normal_block(spec: GenericModelSpec, table: np.ndarray, shared: np.ndarray) -> GenericNormalBlock:
    """Create a block of normal components with generic updates, initialized from `table` and `shared`."""
    normal_prior: Any = spec.atoms.normal_prior
    y, gaussian, has_surrogate_prior = (
        spec.sampled_likelihood.transformed_y.astype(float),
        spec.schedule.gaussian_block,
        COMPONENT_VARIANCE in spec.atoms.draws,
    )
    design = spec.atoms.design.matrix[:, gaussian.coefficient_indices].T.toarray("C")
    flat_prior = replace(
        normal_prior.coefficients, design=design, centre=np.zeros(len(design)), sd=np.full(len(design), np.inf)
    )
    base_scale = spec.approximate_residuals.var() / 30 or 1.0 if has_surrogate_prior else shared[0]
    block = create_normal_block(
        replace(normal_prior, coefficients=flat_prior), y[None], table, np.append(base_scale, flat_prior.centre)
    )
    block = block._replace(variance_mode=VARIANCE_SEPARATE, has_surrogate_prior=True) if has_surrogate_prior else block
    generic_state = create_generic_block(spec, shared, block.values, y)
    components = SurrogateComponents(
        block.kernel, block.values, block, generic_state.bytecode, COMPONENT_MEAN in spec.atoms.draws
    )
    censored = np.column_stack([np.arange(len(y)), spec.censoring_sides, generic_state.predictors.offset])[
        spec.censoring_sides != 0
    ]
    fields = (
        create_tail_resampler(spec, generic_state.bytecode),
        create_gaussian_block(spec),
        bool(spec.atoms.dependence_reason),
        np.zeros((len(table), 2)),
    )
    return GenericNormalBlock(block.kernel, block.values, components, generic_state, *fields, censored)


def create_formula_block(spec: GenericModelSpec, table: np.ndarray, shared: np.ndarray) -> GenericFormulaBlock:
    """Create a block of formula components with generic updates, initialized from `table` and `shared`."""
    likelihood: Any = spec.sampled_likelihood
    program, linear_predictors, prior_sds, d = (
        likelihood.observed_program,
        spec.atoms.design.offset,
        spec.atoms.component.prior_sds,
        len(spec.atoms.columns),
    )
    values, extended_table = (
        program.prepare_values(likelihood.y, likelihood.fixed_row_values, linear_predictors),
        component_interface.append_proposal_slots(table),
    )
    values[0] = spec.approximate_residuals
    generic_state, kernel = (
        create_generic_block(spec, shared, values[1 : 1 + len(linear_predictors)]),
        program.create_kernel(extended_table, len(table)),
    )
    scratch = np.ones((len(values), ROW_BLOCK_SIZE)), np.zeros((1 + d, ROW_BLOCK_SIZE)), np.zeros((d + 2, d))
    trial_kernel = kernel._replace(table=np.repeat(table[:1], 1 + d, axis=0))
    evaluator = ComponentEvaluator(
        trial_kernel,
        generic_state.bytecode,
        values,
        *scratch,
        np.stack([prior_sds, prior_sds**-2.0, 3 * prior_sds]),
        *_group_identical_rows(values, len(linear_predictors)),
    )
    sorted_rows, min_variance = np.zeros(values.shape[1], np.uint32), float(values[0].var() / 10 or 1.0)
    components = NewtonComponents(kernel, values, evaluator, sorted_rows, np.zeros(len(extended_table)), min_variance)
    return GenericFormulaBlock(
        kernel,
        values,
        components,
        generic_state,
        create_tail_resampler(spec, generic_state.bytecode),
        np.zeros((len(extended_table), 2), np.int64),
    )


def _group_identical_rows(
    values: np.ndarray, random_input_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    _, unique_rows, unique_inverse = np.unique(values[1:], axis=1, return_index=True, return_inverse=True)
    should_deduplicate = not random_input_count and len(unique_rows) <= min(ROW_BLOCK_SIZE, len(unique_inverse) / 3)
    index_arrays = (
        unique_inverse[: len(unique_inverse) * should_deduplicate].astype(np.uint32),
        unique_rows[: len(unique_rows) * should_deduplicate].astype(np.uint32),
    )
    return *index_arrays, np.zeros(ROW_BLOCK_SIZE, np.uint32), np.ones((3, ROW_BLOCK_SIZE))
