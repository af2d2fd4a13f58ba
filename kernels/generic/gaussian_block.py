"""Collapsed Gibbs update of the jointly Gaussian coordinates of a shift, and of the scales of their prior.

The scales are slice sampled with the coordinates integrated out, and the coordinates are then drawn from their
multivariate normal conditional: Liu (1994), Journal of the American Statistical Association 89. This covers random
effects, splines and Gaussian processes, in centred or non-centred parameterization.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import SPAN_GAUSSIAN_BLOCK
from stickbreak.kernels.generic.component_priors import run_span
from stickbreak.kernels.generic.shared_variables import STEP_REGISTER, STEP_SHARED_SPAN, GenericState, tune_slice_width
from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.linalg import add_scaled_vector, cholesky, solve_lower, solve_transposed
from stickbreak.kernels.math.random_variates import sample_normal
from stickbreak.kernels.mcmc.slice import make_real_slice_sampler


class GaussianBlock(NamedTuple):
    """The registers of a `GaussianBlockSpec`, with scratch arrays.

    Attributes
    ----------
    hessian, jacobian
        Sparse entries, as rows of two indices and a register. The first index of a `jacobian` entry refers to
        `coefficients`, and all other indices refer to `inputs`.
    coefficient_state
        Row 0 holds the coefficients at which the normal equations were built, and row 1 their change since then.
    system
        The precision of the inputs, or its Cholesky factor. The last row holds the gradient, or the step.
    """

    inputs: np.ndarray
    coefficients: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    jacobian: np.ndarray
    coefficient_state: np.ndarray
    cross_products: np.ndarray
    system: np.ndarray
    min_pivots: np.ndarray


@kernel
def _marginalize_inputs(block: GaussianBlock, registers: np.ndarray, normal_equations: np.ndarray) -> float:
    """Factorize `block.system`, and return the log likelihood with the inputs integrated out.

    The result omits the log prior at the current inputs.
    """
    system, cross_products, change, total = block.system, block.cross_products, block.coefficient_state[1], 0.0
    for m in range(len(change)):
        change[m] = registers[block.coefficients[m]] - block.coefficient_state[0, m]
    for j in range(len(cross_products)):
        system[-1, j], block.min_pivots[j] = registers[block.gradient[j]], 1e-300
        for m in range(j + 1):
            system[j, m] = 0.0
        for m in range(len(change)):
            cross_products[j, m] = 0.0
    for entry in range(len(block.hessian)):
        system[block.hessian[entry, 0], block.hessian[entry, 1]] = -registers[block.hessian[entry, 2]]
    for entry in range(len(block.jacobian)):
        add_scaled_vector(
            cross_products[block.jacobian[entry, 1]],
            registers[block.jacobian[entry, 2]],
            normal_equations[block.jacobian[entry, 0]],
        )
    for entry in range(len(block.jacobian)):
        m, j, slope = block.jacobian[entry, 0], block.jacobian[entry, 1], registers[block.jacobian[entry, 2]]
        system[-1, j] += slope * normal_equations[-1, m]
        for k in range(j + 1):
            system[j, k] += slope * cross_products[k, m]
    for m in range(len(change)):
        if change[m]:
            for k in range(len(change)):
                total -= change[m] * normal_equations[m, k] * change[k] / 2
            for j in range(len(cross_products)):
                system[-1, j] -= cross_products[j, m] * change[m]
            total += change[m] * normal_equations[-1, m]
    for j in range(len(cross_products)):
        block.min_pivots[j] = max(1e-15 * system[j, j], 1e-300)
    cholesky(system[:-1], block.min_pivots)
    solve_lower(system[:-1], system[-1])
    for j in range(len(cross_products)):
        total += system[-1, j] ** 2 / 2 - log(system[j, j])
    return total


@inlined
def _compute_scale_log_density(
    value: float, block: GaussianBlock, generic: GenericState, normal_equations: np.ndarray, step_index: int
) -> float:
    """Return the collapsed log conditional of a scale at `value`.

    Terms that do not depend on the scale are constant, since the inputs are unchanged.
    """
    generic.bytecode.registers[generic.steps[step_index, STEP_REGISTER]] = value
    total = run_span(generic.bytecode, generic.steps[step_index, STEP_SHARED_SPAN])
    return (
        total + _marginalize_inputs(block, generic.bytecode.registers, normal_equations) if total > -np.inf else total
    )


_slice_sample_scale = make_real_slice_sampler(_compute_scale_log_density)


@kernel
def sample_gaussian_block(
    block: GaussianBlock, generic: GenericState, normal_equations: np.ndarray, rng: Generator
) -> None:
    """Update the scales and draw the inputs, given the data's `normal_equations` for the change in the coefficients.

    That change is written to the last row of `normal_equations`. The scales are scanned forwards or backwards at
    random, which makes the whole update reversible.
    """
    registers, step, first_step, scale_count = (
        generic.bytecode.registers,
        block.system[-1],
        generic.stage_ends[0],
        generic.stage_ends[1] - generic.stage_ends[0],
    )
    for m in range(len(block.coefficients)):
        block.coefficient_state[0, m] = registers[block.coefficients[m]]
        for k in range(m):
            normal_equations[k, m] = normal_equations[m, k]
    is_reversed = rng.random() < 0.5
    for iteration in range(scale_count):
        step_index = first_step + (scale_count - 1 - iteration if is_reversed else iteration)
        start, width = registers[generic.steps[step_index, STEP_REGISTER]], generic.widths[step_index]
        tune_slice_width(
            generic.widths,
            step_index,
            (_slice_sample_scale(rng, start, width, (block, generic, normal_equations, step_index)) - start) / width,
            generic.sweep_counters,
        )
    if not scale_count:
        _marginalize_inputs(block, registers, normal_equations)
    for j in range(len(step)):
        step[j] += sample_normal(rng)
    solve_transposed(block.system[:-1], step)
    for j in range(len(step)):
        registers[block.inputs[j]] += step[j]
    run_span(generic.bytecode, SPAN_GAUSSIAN_BLOCK)
    for m in range(len(block.coefficients)):
        normal_equations[-1, m] = registers[block.coefficients[m]] - block.coefficient_state[0, m]
