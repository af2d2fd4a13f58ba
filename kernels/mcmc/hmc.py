"""Hamiltonian Monte Carlo on the conditional of gate coefficients, with the labels summed out.

The metric is the prior precision plus a tuned multiple of the features' Gram matrix. It does not depend on the
coefficients, so it can be rebuilt for each update. Neal (2011), Handbook of Markov Chain Monte Carlo, 113-162.
"""

from math import exp, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.likelihood.row_mixture import allocate_aligned
from stickbreak.kernels.linear.coefficient_priors import CoefficientBlock, get_unit_scales
from stickbreak.kernels.math.linalg import combine_features, project_onto_features
from stickbreak.kernels.math.random_variates import sample_index, sample_normal
from stickbreak.kernels.mcmc.metropolis import accept_proposal, tune_step_size
from stickbreak.kernels.trace import write_vector

HMC_START, HMC_MOMENTUM, HMC_GRADIENT, HMC_SCRATCH = range(4)


class HmcWorkspace(NamedTuple):
    """Scratch arrays for the units that are updated jointly, padded to the SIMD width.

    Attributes
    ----------
    whitening
        For each unit, the inverse `W` of the metric's Cholesky factor, and then its transpose.
    factor
        The rows of the transposed factor, each followed by the same row of `W`.
    gram_divisor
        The tuned parameter: the weight of `gram_matrix` in the metric is inversely proportional to it.
    """

    gram_matrix: np.ndarray
    whitening: np.ndarray
    factor: np.ndarray
    vectors: np.ndarray
    gram_divisor: np.ndarray

    @classmethod
    def create(cls, unit_count: int, feature_count: int) -> HmcWorkspace:
        """Allocate a workspace for `unit_count` units with `feature_count` coefficients each."""
        width = feature_count + -feature_count % 8
        whitening = allocate_aligned(unit_count * 2 * feature_count, width, np.float64).reshape(
            unit_count, 2, feature_count, width
        )
        vectors = allocate_aligned(4 * unit_count, width, np.float64).reshape(4, unit_count, width)
        return cls(
            np.zeros((feature_count, feature_count)),
            whitening,
            allocate_aligned(feature_count + 1, 2 * width, np.float64),
            vectors,
            np.full(1, 0.1),
        )


def compute_gate_gradient(
    gates: Any, gate_tree: Any, first_unit: int, row_count: int, gradient: np.ndarray, needs_value: bool
) -> float:
    """Fill `gradient` for the units from `first_unit` on. Return the log likelihood only if `needs_value` is set."""
    raise NotImplementedError("Only compiled code calls this.")


@kernel
def compute_gram_matrix(workspace: HmcWorkspace, features: np.ndarray, row_count: int) -> None:
    """Compute the lower triangle of `workspace.gram_matrix` from the first `row_count` rows of the data."""
    for j in range(len(features)):
        for m in range(j + 1):
            workspace.gram_matrix[j, m] = 0.0
        project_onto_features(features, j + 1, 0, features[j], row_count, workspace.gram_matrix[j])


@inlined
def _compute_log_prior_and_momentum(
    workspace: HmcWorkspace, coefficient_block: CoefficientBlock, first_unit: int
) -> float:
    """Return the log density of the momenta plus the log prior of the coefficients, up to a constant."""
    total = 0.0
    for unit in range(len(workspace.whitening)):
        scales, coefficients = (
            get_unit_scales(coefficient_block, first_unit + unit),
            coefficient_block.coefficients[first_unit + unit],
        )
        for m in range(len(scales)):
            total -= (
                workspace.vectors[HMC_MOMENTUM, unit, m] ** 2
                + ((coefficients[m] - coefficient_block.centres[m]) / scales[m]) ** 2
            )
    return total / 2


@kernel
def factorize_metric(workspace: HmcWorkspace, unit: int, scales: np.ndarray, gram_weight: float) -> None:
    """Factorize the metric of `unit` and invert the factor, by elimination on the metric augmented with the identity.

    Each row is zero outside a band, so the inner loop can be vectorized.
    """
    count, width, factor, whitening = (
        len(scales),
        workspace.vectors.shape[2],
        workspace.factor,
        workspace.whitening[unit],
    )
    column = factor[count]
    for j in range(count):
        for k in range(j):
            column[k] = -factor[k, j]
        row, start = factor[j], j - j % 8
        combine_features(factor, column[:j], start, row[start:], width + 8)
        for m in range(j, count):
            row[m] += gram_weight * scales[j] * scales[m] * workspace.gram_matrix[m, j]
        row[j], row[width + j] = row[j] + 1, 1.0
        reciprocal = 1 / sqrt(max(row[j], 1.0))
        for m in range(j, count):
            row[m] *= reciprocal
        for m in range(j + 1):
            row[width + m] *= reciprocal
            whitening[0, j, m] = whitening[1, m, j] = row[width + m]


@kernel
def run_leapfrog_step(
    workspace: HmcWorkspace,
    coefficient_block: CoefficientBlock,
    first_unit: int,
    momentum_step: float,
    position_step: float,
) -> None:
    """Update the momenta by `momentum_step` and then the coefficients by `position_step`, overwriting the gradient."""
    for unit in range(len(workspace.whitening)):
        scales, coefficients = (
            get_unit_scales(coefficient_block, first_unit + unit),
            coefficient_block.coefficients[first_unit + unit],
        )
        momentum, gradient = workspace.vectors[HMC_MOMENTUM, unit], workspace.vectors[HMC_GRADIENT, unit]
        change, count = workspace.vectors[HMC_SCRATCH, unit], len(scales)
        for m in range(count):
            gradient[m] = gradient[m] * scales[m] - (coefficients[m] - coefficient_block.centres[m]) / scales[m]
        combine_features(workspace.whitening[unit, 1], gradient[:count], 0, change, len(change))
        for m in range(len(change)):
            momentum[m] += momentum_step * change[m]
        combine_features(workspace.whitening[unit, 0], momentum[:count], 0, change, len(change))
        for m in range(count):
            coefficients[m] += position_step * scales[m] * change[m]


@kernel
def run_hmc_step(
    gates: Any,
    gate_tree: Any,
    first_unit: int,
    row_count: int,
    step_size: float,
    leapfrog_count: int,
    adaptation_rate: float,
    rng: Generator,
) -> bool:
    """Update as many units as the workspace holds, from `first_unit` on, and return whether the move was accepted.

    The step size, the leapfrog count and the metric are jittered around their nominal values, since gates differ.
    """
    workspace, coefficient_block = gates.hmc_workspace, gates.coefficient_block
    gram_weight = 0.025 / workspace.gram_divisor[0] * exp(0.7 * sample_normal(rng))
    step_size, leapfrog_count = step_size * (0.5 + rng.random()), 1 + sample_index(rng, 2 * leapfrog_count)
    for unit in range(len(workspace.whitening)):
        write_vector(workspace.vectors[HMC_START, unit], 0, coefficient_block.coefficients[first_unit + unit])
        factorize_metric(workspace, unit, get_unit_scales(coefficient_block, first_unit + unit), gram_weight)
        for m in range(len(coefficient_block.centres)):
            workspace.vectors[HMC_MOMENTUM, unit, m] = sample_normal(rng)
    log_ratio = -_compute_log_prior_and_momentum(workspace, coefficient_block, first_unit)
    for iteration in range(leapfrog_count + 1):
        is_endpoint = iteration == 0 or iteration == leapfrog_count
        log_likelihood = compute_gate_gradient(
            gates, gate_tree, first_unit, row_count, workspace.vectors[HMC_GRADIENT], is_endpoint
        )
        log_ratio += log_likelihood if iteration == leapfrog_count else -log_likelihood if iteration == 0 else 0.0
        run_leapfrog_step(
            workspace,
            coefficient_block,
            first_unit,
            step_size / 2 if is_endpoint else step_size,
            step_size * (iteration < leapfrog_count),
        )
    is_accepted = accept_proposal(
        rng, log_ratio + _compute_log_prior_and_momentum(workspace, coefficient_block, first_unit)
    )
    tune_step_size(workspace.gram_divisor, 0, is_accepted, 0.65, adaptation_rate)
    for unit in range(0 if is_accepted else len(workspace.whitening)):
        write_vector(
            coefficient_block.coefficients[first_unit + unit],
            0,
            workspace.vectors[HMC_START, unit, : len(coefficient_block.centres)],
        )
    return is_accepted
