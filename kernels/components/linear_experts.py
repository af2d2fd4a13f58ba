"""Gibbs updates of experts that are normal linear regressions, from the cross-products of their rows.

Given the labels, an expert's coefficients have a normal conditional, and its variance an inverse gamma one. The scale
hyperparameters take random-walk Metropolis steps with the coefficients marginalized. That is a partially collapsed
Gibbs sampler: van Dyk and Park (2008), JASA 103, 790-796.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.interface import record_atoms, resume_atoms
from stickbreak.kernels.components.variances import SUMS_COUNT, SUMS_SQUARES, VarianceBlock, update_variances
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE
from stickbreak.kernels.linear.coefficient_priors import (
    CoefficientBlock,
    get_unit_scales,
    refresh_scales,
    sample_centres,
    sample_prior_coefficients,
    shift_hyperparameter,
    write_coefficient_state,
)
from stickbreak.kernels.linear.shared_coefficients import sample_coefficient_step
from stickbreak.kernels.math.categorical import update_row_max
from stickbreak.kernels.math.elementary import exp_negative
from stickbreak.kernels.math.linalg import cholesky, project_onto_features, solve_lower
from stickbreak.kernels.math.links import compute_expert_log_density
from stickbreak.kernels.math.random_variates import sample_index, sample_normal
from stickbreak.kernels.math.segments import gather_rows
from stickbreak.kernels.mcmc.metropolis import accept_proposal, tune_step_size
from stickbreak.kernels.trace import write_vector


class ExpertBlock(NamedTuple):
    """The state and prior of an `ExpertPrior`.

    Attributes
    ----------
    design, y, offsets
        The design matrix (features by rows), the response, and the fixed part of each expert's mean. Rows are padded
        beyond `n_rows`.
    moments
        For each expert, the lower triangle of the cross-products of its rows' features and response, in that order.
    slots
        The occupied experts, followed by the required empty ones.
    """

    coefficient_block: CoefficientBlock
    variances: VarianceBlock
    design: np.ndarray
    y: np.ndarray
    offsets: np.ndarray
    moments: np.ndarray
    slots: np.ndarray
    step_sizes: np.ndarray
    system: np.ndarray
    vectors: np.ndarray
    buffers: np.ndarray
    row_max: np.ndarray
    n_rows: int


@kernel
def compute_expert_densities(block: ExpertBlock, experts: np.ndarray, densities: np.ndarray) -> None:
    """Write the density of each of `experts` to `densities`, relative to each row's maximum. Padding is set to one."""
    row_max, response, variances = block.row_max, block.buffers[1], block.variances.state[1:]
    for start in range(0, len(block.y), ROW_BLOCK_SIZE):
        row_count, y = min(ROW_BLOCK_SIZE, len(block.y) - start), block.y[start:]
        for i in range(row_count):
            row_max[i] = -np.inf
        for k in experts:
            density, offset = densities[k, start:], block.offsets[k]
            for i in range(row_count):
                response[i] = y[i] - offset
            compute_expert_log_density(
                block.design,
                block.coefficient_block.coefficients[k],
                variances[k],
                response,
                start,
                block.buffers[0],
                density,
                row_count,
            )
            update_row_max(row_max, density[:row_count])
        for k in experts:
            density = densities[k, start:]
            for i in range(row_count):
                density[i] = exp_negative(density[i] - row_max[i])
    for k in experts:
        for i in range(block.n_rows, len(block.y)):
            densities[k, i] = 1.0


@kernel
def compute_expert_moments(block: ExpertBlock, expert: int, rows: np.ndarray) -> None:
    """Compute the cross-products and the row count of `expert` from its `rows`."""
    moments, buffers, feature_count = block.moments[expert], block.buffers, len(block.design)
    block.variances.sums[expert, SUMS_COUNT] = len(rows)
    for j in range(feature_count + 1 if len(rows) else 0):
        for m in range(j + 1):
            moments[j, m] = 0.0
    for start in range(0, len(rows), ROW_BLOCK_SIZE):
        block_rows = rows[start : start + ROW_BLOCK_SIZE]
        gather_rows(block.design, block_rows, buffers)
        for i in range(len(block_rows)):
            buffers[feature_count, i] = block.y[block_rows[i]] - block.offsets[expert]
        for j in range(feature_count + 1):
            project_onto_features(buffers, j + 1, 0, buffers[j], len(block_rows), moments[j])


@kernel
def _compute_residual_sums(moments: np.ndarray, coefficients: np.ndarray, products: np.ndarray) -> float:
    """Write the features' inner products with the residuals to `products`, and return the residual sum of squares."""
    feature_count, sum_squares = len(coefficients), moments[-1, -1]
    for j in range(feature_count):
        products[j] = moments[feature_count, j]
    for j in range(feature_count):
        products[j] -= moments[j, j] * coefficients[j]
        for m in range(j):
            products[j] -= moments[j, m] * coefficients[m]
            products[m] -= moments[j, m] * coefficients[j]
    for j in range(feature_count):
        sum_squares -= coefficients[j] * (moments[feature_count, j] + products[j])
    return max(sum_squares, 0.0)


@kernel
def _build_expert_system(block: ExpertBlock, expert: int) -> None:
    """Build the normal equations for the standardized coefficients of `expert`, `(coefficients - centres) / scales`."""
    system, scales, precision = (
        block.system,
        get_unit_scales(block.coefficient_block, expert),
        1 / block.variances.state[1 + expert],
    )
    _compute_residual_sums(block.moments[expert], block.coefficient_block.centres, system[-1])
    for j in range(len(scales)):
        system_row, cross_products, factor = system[j], block.moments[expert, j], precision * scales[j]
        for m in range(j + 1):
            system_row[m] = factor * scales[m] * cross_products[m]
        system_row[j], block.vectors[1, j], system[-1, j] = system_row[j] + 1, 1.0, system[-1, j] * factor


@kernel
def _compute_log_evidence(block: ExpertBlock, occupied: np.ndarray) -> float:
    """Return the terms of the log marginal likelihood of the `occupied` experts that depend on the scales."""
    log_evidence, system = 0.0, block.system
    for k in occupied:
        _build_expert_system(block, k)
        cholesky(system[:-1], block.vectors[1])
        solve_lower(system[:-1], system[-1])
        for j in range(len(system) - 1):
            log_evidence += system[-1, j] ** 2 / 2 - log(system[j, j])
    return log_evidence


@inlined
def _update_scale_hyperparameters(
    block: ExpertBlock, occupied: np.ndarray, adaptation_rate: float, rng: Generator
) -> None:
    hyperparameter_count, start = len(block.step_sizes), sample_index(rng, len(block.step_sizes))
    current = _compute_log_evidence(block, occupied) if hyperparameter_count else 0.0
    for iteration in range(min(hyperparameter_count, 5 if len(block.slots) == 1 else 1 + hyperparameter_count // 5)):
        index = (start + iteration) % hyperparameter_count
        step = block.step_sizes[index] * sample_normal(rng)
        log_prior_ratio = shift_hyperparameter(block.coefficient_block, index, step)
        proposed = _compute_log_evidence(block, occupied)
        is_accepted = accept_proposal(rng, log_prior_ratio + proposed - current)
        tune_step_size(block.step_sizes, index, is_accepted, 0.4, adaptation_rate)
        if is_accepted:
            current = proposed
        else:
            shift_hyperparameter(block.coefficient_block, index, -step)


@inlined
def _sample_expert_coefficients(block: ExpertBlock, expert: int, rng: Generator) -> None:
    coefficient_block, feature_count = block.coefficient_block, len(block.design)
    _build_expert_system(block, expert)
    sample_coefficient_step(block.system, block.vectors, block.vectors[2, :feature_count], rng)
    for j in range(feature_count):
        coefficient_block.coefficients[expert, j] = (
            coefficient_block.centres[j] + get_unit_scales(coefficient_block, expert)[j] * block.system[-1, j]
        )


@inlined
def _update_noncentred_centres(block: ExpertBlock, occupied: np.ndarray, rng: Generator) -> None:
    """Sample a common translation of each random centre and the `occupied` experts' coefficients.

    This mixes well where the prior scales are small, so that the centred update is slow.
    """
    coefficient_block, products = block.coefficient_block, block.vectors[0]
    for j in range(len(coefficient_block.centres)):
        if coefficient_block.centre_prior[1, j]:
            precision = coefficient_block.centre_prior[1, j] ** -2
            information = precision * (coefficient_block.centre_prior[0, j] - coefficient_block.centres[j])
            for k in occupied:
                moments, products[j] = block.moments[k], block.moments[k, -1, j]
                for m in range(len(coefficient_block.centres)):
                    products[j] -= moments[max(j, m), min(j, m)] * coefficient_block.coefficients[k, m]
                precision += moments[j, j] / block.variances.state[1 + k]
                information += products[j] / block.variances.state[1 + k]
            step = information / precision + sample_normal(rng) / precision**0.5
            coefficient_block.centres[j] += step
            for k in occupied:
                coefficient_block.coefficients[k, j] += step


@kernel
def update_experts(block: ExpertBlock, required: np.ndarray, adaptation_rate: float, rng: Generator) -> None:
    """Update the occupied experts, the shared parameters with empty experts marginalized, and then the empty experts.

    `required` lists every occupied expert, and the empty ones to sample.
    """
    coefficient_block, sums, occupied_count, empty_index = (
        block.coefficient_block,
        block.variances.sums,
        0,
        len(required),
    )
    for k in required:
        occupied_count, empty_index = (
            occupied_count + (sums[k, SUMS_COUNT] > 0),
            empty_index - (sums[k, SUMS_COUNT] == 0),
        )
        block.slots[occupied_count - 1 if sums[k, SUMS_COUNT] else empty_index], sums[k, SUMS_SQUARES] = k, 0.0
    occupied = block.slots[:occupied_count]
    if len(coefficient_block.centres):
        _update_scale_hyperparameters(block, occupied, adaptation_rate, rng)
        for k in occupied:
            _sample_expert_coefficients(block, k, rng)
        _update_noncentred_centres(block, occupied, rng)
        sample_centres(coefficient_block, occupied, rng)
        sample_prior_coefficients(coefficient_block, block.slots[occupied_count : len(required)], rng)
    for k in occupied:
        sums[k, SUMS_SQUARES] = _compute_residual_sums(
            block.moments[k], coefficient_block.coefficients[k], block.vectors[0]
        )
    update_variances(block.variances, required, rng)


@implements(resume_atoms, ExpertBlock, inline=True)
def _resume_atoms(block: ExpertBlock) -> None:
    refresh_scales(block.coefficient_block)
    block.variances.sums[0, SUMS_COUNT] = 0.0


@implements(record_atoms, ExpertBlock, inline=True)
def _record_atoms(block: ExpertBlock, order: np.ndarray, state: np.ndarray, offset: int) -> int:
    offset = write_vector(
        state, write_coefficient_state(state, offset, block.coefficient_block, order), block.variances.state[:1]
    )
    for position in range(len(order)):
        state[offset + position] = block.variances.state[1 + order[position]]
    return offset + len(order)
