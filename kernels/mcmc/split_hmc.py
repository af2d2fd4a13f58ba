"""Split HMC for a softmax's coefficients, and Metropolis updates of their scales, with the labels summed out.

Warm-up fits a normal approximation to the likelihood. Its product with the prior defines whitened coefficients that are
nearly independent of each other and of the scales. Metropolis-Hastings tests on the true likelihood keep each step
exact. Shahbaba, Lan, Johnson and Neal (2014), Statistics and Computing 24, 339-349.
"""

from math import cos, log, sin
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.linalg import null_space

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.linear.coefficient_priors import CoefficientBlock, get_unit_scales, shift_hyperparameter
from stickbreak.kernels.math.linalg import cholesky, solve_lower, solve_transposed
from stickbreak.kernels.math.random_variates import sample_index, sample_normal
from stickbreak.kernels.mcmc.hmc import HMC_GRADIENT, compute_gate_gradient
from stickbreak.kernels.mcmc.metropolis import accept_proposal, tune_step_size
from stickbreak.kernels.trace import write_table, write_vector
from stickbreak.kernels.weights.gated.tree import GateTree
from stickbreak.kernels.weights.gated.updates import refresh_gates

MEAN_LEAPFROG_COUNT, HYPERPARAMETER_ATTEMPT_COUNT = 3, 2
(
    LAPLACE_MEAN_POINT,
    LAPLACE_MEAN_GRADIENT,
    LAPLACE_INFORMATION_VECTOR,
    LAPLACE_ONES,
    LAPLACE_SCALES,
    LAPLACE_MODE,
    LAPLACE_WHITENED,
    LAPLACE_TRIAL,
    LAPLACE_SCALED,
    LAPLACE_MOMENTUM,
    LAPLACE_GRADIENT,
    LAPLACE_SAVED,
) = range(12)


class LaplaceApproximation(NamedTuple):
    """A normal approximation to the likelihood of all units' concatenated coefficients, whose prior means are zero.

    Attributes
    ----------
    information, factor
        Lower triangles: the likelihood's mean Fisher information, and the Cholesky factor of the posterior precision in
        units of the prior scales.
    vectors
        The running means of the coefficients and of the gradient, the information vector (the approximation's gradient
        at zero), and scratch rows.
    step_sizes
        The tuned step size of each hyperparameter, and then the leapfrog step size.
    null_directions
        Orthogonal directions in the standardized log hyperparameters along which no scale changes.
    point_count
        The number of points in the running means.
    """

    information: np.ndarray
    factor: np.ndarray
    vectors: np.ndarray
    step_sizes: np.ndarray
    null_directions: np.ndarray
    point_count: np.ndarray

    @classmethod
    def create(cls, coefficient_block: CoefficientBlock, is_enabled: bool) -> LaplaceApproximation:
        """Return an approximation with a flat likelihood, over no coefficients unless `is_enabled` is set."""
        size, hyperparameter_count = (
            coefficient_block.coefficients.size * is_enabled,
            len(coefficient_block.hyperparameters),
        )
        sensitivities = (
            coefficient_block.powers.reshape(hyperparameter_count, coefficient_block.base_log_scales.size).T
            * coefficient_block.hyperprior[1]
        )
        nonlinear_rows = np.diag(coefficient_block.rates.any(axis=(1, 2)))
        null_directions = np.ascontiguousarray(null_space(np.vstack([sensitivities, nonlinear_rows])).T)
        arrays = (
            np.zeros((size, size)),
            np.zeros((size, size)),
            np.ones((LAPLACE_SAVED + 1, size)),
            np.full(hyperparameter_count + 1, 0.3),
        )
        return cls(*arrays, null_directions, np.zeros(1, np.int64))


def add_information(gates: Any, gate_tree: GateTree, information: np.ndarray, weight: float) -> None:
    """Add `weight` times the coefficients' complete-data Fisher information to the lower triangle of `information`."""
    raise NotImplementedError("Only compiled code calls this.")


@inlined
def _compute_flat_gradient(gates: Any, gate_tree: GateTree, out: np.ndarray, needs_value: bool) -> float:
    gradient, feature_count = gates.hmc_workspace.vectors[HMC_GRADIENT], len(gates.features)
    log_likelihood = compute_gate_gradient(
        gates, gate_tree, 0, gate_tree.subtree_likelihoods.shape[1], gradient, needs_value
    )
    for unit in range(len(gradient)):
        write_vector(out, unit * feature_count, gradient[unit, :feature_count])
    return log_likelihood


@kernel
def adapt_approximation(gates: Any, gate_tree: GateTree) -> None:
    """Add the current coefficients to the running means, which weight later points more heavily."""
    laplace, vectors, information = gates.laplace, gates.laplace.vectors, gates.laplace.information
    weight, laplace.point_count[0] = 3 / (laplace.point_count[0] + 3), laplace.point_count[0] + 1
    write_table(vectors[LAPLACE_SAVED], 0, gates.coefficient_block.coefficients)
    _compute_flat_gradient(gates, gate_tree, vectors[LAPLACE_GRADIENT], False)
    for j in range(len(information)):
        vectors[LAPLACE_MEAN_POINT, j] += weight * (vectors[LAPLACE_SAVED, j] - vectors[LAPLACE_MEAN_POINT, j])
        vectors[LAPLACE_MEAN_GRADIENT, j] += weight * (vectors[LAPLACE_GRADIENT, j] - vectors[LAPLACE_MEAN_GRADIENT, j])
        for m in range(j + 1):
            information[j, m] *= 1 - weight
    add_information(gates, gate_tree, information, weight)
    for j in range(len(information)):
        vectors[LAPLACE_INFORMATION_VECTOR, j] = vectors[LAPLACE_MEAN_GRADIENT, j]
        for m in range(len(information)):
            vectors[LAPLACE_INFORMATION_VECTOR, j] += information[max(j, m), min(j, m)] * vectors[LAPLACE_MEAN_POINT, m]


@kernel
def _factorize_precision(laplace: LaplaceApproximation, coefficient_block: CoefficientBlock) -> float:
    """Approximate the posterior at the current scales, and return the log ratio of its volume to the prior's."""
    factor, scales, mode, log_volume = (
        laplace.factor,
        laplace.vectors[LAPLACE_SCALES],
        laplace.vectors[LAPLACE_MODE],
        0.0,
    )
    for unit in range(len(coefficient_block.coefficients)):
        write_vector(scales, unit * len(coefficient_block.centres), get_unit_scales(coefficient_block, unit))
    for j in range(len(scales)):
        factor_row, information = factor[j], laplace.information[j]
        for m in range(j + 1):
            factor_row[m] = scales[j] * scales[m] * information[m]
        factor_row[j], mode[j] = factor_row[j] + 1, scales[j] * laplace.vectors[LAPLACE_INFORMATION_VECTOR, j]
    cholesky(factor, laplace.vectors[LAPLACE_ONES])
    solve_lower(factor, mode)
    for j in range(len(scales)):
        log_volume -= log(factor[j, j])
    return log_volume


@inlined
def _whiten_coefficients(laplace: LaplaceApproximation, coefficient_block: CoefficientBlock) -> None:
    """Save the coefficients, and compute their whitened values."""
    vectors = laplace.vectors
    write_table(vectors[LAPLACE_SAVED], 0, coefficient_block.coefficients)
    for j in range(len(laplace.factor)):
        vectors[LAPLACE_WHITENED, j], scaled = (
            -vectors[LAPLACE_MODE, j],
            vectors[LAPLACE_SAVED, j] / vectors[LAPLACE_SCALES, j],
        )
        for m in range(j + 1):
            vectors[LAPLACE_WHITENED, m] += laplace.factor[j, m] * scaled


@kernel
def _unwhiten_coefficients(
    laplace: LaplaceApproximation, coefficient_block: CoefficientBlock, whitened: np.ndarray
) -> float:
    """Set the coefficients from `whitened`, and return their log prior."""
    scaled, feature_count, log_prior = laplace.vectors[LAPLACE_SCALED], len(coefficient_block.centres), 0.0
    for j in range(len(scaled)):
        scaled[j] = whitened[j] + laplace.vectors[LAPLACE_MODE, j]
    solve_transposed(laplace.factor, scaled)
    for j in range(len(scaled)):
        coefficient_block.coefficients[j // feature_count, j % feature_count] = (
            scaled[j] * laplace.vectors[LAPLACE_SCALES, j]
        )
        log_prior -= scaled[j] ** 2 / 2
    return log_prior


@kernel
def _run_split_hmc_step(gates: Any, gate_tree: GateTree, adaptation_rate: float, rng: Generator) -> float:
    """Run one HMC transition that integrates the approximation exactly, and return the log posterior after it."""
    laplace, vectors = gates.laplace, gates.laplace.vectors
    trial, momentum, gradient, kinetic_decrease = (
        vectors[LAPLACE_TRIAL],
        vectors[LAPLACE_MOMENTUM],
        vectors[LAPLACE_GRADIENT],
        0.0,
    )
    step_size, leapfrog_count = (
        laplace.step_sizes[-1] * (0.5 + rng.random()),
        1 + sample_index(rng, 2 * MEAN_LEAPFROG_COUNT - 1),
    )
    for j in range(len(trial)):
        trial[j], momentum[j] = vectors[LAPLACE_WHITENED, j], sample_normal(rng)
        kinetic_decrease += momentum[j] ** 2 / 2
    initial_log_posterior = log_posterior = 0.0
    for iteration in range(leapfrog_count + 1):
        is_endpoint = iteration == 0 or iteration == leapfrog_count
        log_posterior = _unwhiten_coefficients(laplace, gates.coefficient_block, trial) + _compute_flat_gradient(
            gates, gate_tree, gradient, is_endpoint
        )
        initial_log_posterior, momentum_step, angle = (
            log_posterior if iteration == 0 else initial_log_posterior,
            step_size / 2 if is_endpoint else step_size,
            step_size * (iteration < leapfrog_count),
        )
        for j in range(len(trial)):
            gradient[j] = gradient[j] * vectors[LAPLACE_SCALES, j] - vectors[LAPLACE_SCALED, j]
        solve_lower(laplace.factor, gradient)
        for j in range(len(trial)):
            new_momentum = momentum[j] + momentum_step * (gradient[j] + trial[j])
            trial[j], momentum[j] = (
                trial[j] * cos(angle) + new_momentum * sin(angle),
                new_momentum * cos(angle) - trial[j] * sin(angle),
            )
    for j in range(len(trial)):
        kinetic_decrease -= momentum[j] ** 2 / 2
    is_accepted = accept_proposal(rng, kinetic_decrease + log_posterior - initial_log_posterior)
    tune_step_size(laplace.step_sizes, len(laplace.step_sizes) - 1, is_accepted, 0.7, adaptation_rate, 1.0)
    if is_accepted:
        write_vector(vectors[LAPLACE_WHITENED], 0, trial)
        write_table(vectors[LAPLACE_SAVED], 0, gates.coefficient_block.coefficients)
    return log_posterior if is_accepted else initial_log_posterior


@inlined
def _sample_null_directions(laplace: LaplaceApproximation, coefficient_block: CoefficientBlock, rng: Generator) -> None:
    """Draw the hyperparameters from their prior along each of `laplace.null_directions`."""
    for direction in laplace.null_directions:
        step, (means, sds) = sample_normal(rng), (coefficient_block.hyperprior[0], coefficient_block.hyperprior[1])
        for h in range(len(direction)):
            step -= direction[h] * (log(coefficient_block.hyperparameters[h]) - means[h]) / sds[h]
        for h in range(len(direction)):
            shift_hyperparameter(coefficient_block, h, step * direction[h] * sds[h])


@kernel
def update_by_laplace(gates: Any, gate_tree: GateTree, adaptation_rate: float, rng: Generator) -> None:
    """Update the whitened coefficients, and then randomly chosen hyperparameters with the whitened values fixed."""
    laplace, coefficient_block, feature_count = (
        gates.laplace,
        gates.coefficient_block,
        len(gates.coefficient_block.centres),
    )
    _sample_null_directions(laplace, coefficient_block, rng)
    log_volume = _factorize_precision(laplace, coefficient_block)
    _whiten_coefficients(laplace, coefficient_block)
    current = log_volume + _run_split_hmc_step(gates, gate_tree, adaptation_rate, rng)
    for _ in range(HYPERPARAMETER_ATTEMPT_COUNT if len(coefficient_block.hyperparameters) else 0):
        h = sample_index(rng, len(coefficient_block.hyperparameters))
        step = laplace.step_sizes[h] * sample_normal(rng)
        log_prior_ratio = shift_hyperparameter(coefficient_block, h, step)
        proposed = _factorize_precision(laplace, coefficient_block) + _unwhiten_coefficients(
            laplace, coefficient_block, laplace.vectors[LAPLACE_WHITENED]
        )
        proposed += refresh_gates(gates, gate_tree)
        is_accepted = accept_proposal(rng, log_prior_ratio + proposed - current)
        tune_step_size(laplace.step_sizes, h, is_accepted, 0.44, adaptation_rate, 2.0)
        if is_accepted:
            current = proposed
            write_table(laplace.vectors[LAPLACE_SAVED], 0, coefficient_block.coefficients)
        else:
            shift_hyperparameter(coefficient_block, h, -step)
    for unit in range(len(coefficient_block.coefficients)):
        write_vector(
            coefficient_block.coefficients[unit],
            0,
            laplace.vectors[LAPLACE_SAVED, unit * feature_count : (unit + 1) * feature_count],
        )
