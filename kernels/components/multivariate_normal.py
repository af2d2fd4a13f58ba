"""Conjugate Gibbs updates of multivariate normal components under a normal-inverse-Wishart prior with a floor.

If the posterior scale matrix is `C C'`, a component's whitening matrix is `A C^-1`. `A` is the lower triangular factor
of the Bartlett decomposition: normal below the diagonal, and chi-distributed on it. A floor on a conditional variance
is an upper bound on that chi variate. Smith and Hocking (1972), Applied Statistics 21, 341-345.
"""

from math import lgamma, log, log1p, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.families import MultivariateKernel
from stickbreak.kernels.math.linalg import cholesky, solve_transposed
from stickbreak.kernels.math.random_variates import (
    log_inverse_gamma_integral,
    log_sum_exp,
    sample_categorical,
    sample_normal,
    sample_truncated_gamma,
)
from stickbreak.kernels.mcmc.hyperparameters import sample_base_scale
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, compute_mean, compute_scatter


class MultivariateBlock(NamedTuple):
    """The state and prior of a `MultivariateNormalPrior`.

    Attributes
    ----------
    pivots
        The squared diagonal of the Cholesky factor of each matrix in `scale`.
    levels
        Row 0 holds the log probability of each level of the means' prior. Row 1 is scratch space for scores.
    cholesky_factor, buffers
        Scratch space: one matrix, and two vectors.
    """

    kernel: MultivariateKernel
    values: np.ndarray
    shared: np.ndarray
    centre: np.ndarray
    variance_ratios: np.ndarray
    nu: np.ndarray
    scale: np.ndarray
    pivots: np.ndarray
    floor: np.ndarray
    base_scale_prior: np.ndarray
    levels: np.ndarray
    cholesky_factor: np.ndarray
    buffers: np.ndarray


@kernel
def _factorize_posterior_scale(
    block: MultivariateBlock, moments: np.ndarray, slot: int, prior_index: int, variance_ratio: float
) -> None:
    """Write the Cholesky factor of the posterior scale matrix of `slot` to `block.cholesky_factor`.

    `block.buffers[0]` receives the sample mean minus the prior centre.
    """
    d, count, deviations, min_pivots = (
        len(block.cholesky_factor),
        moments[slot, MOMENTS_COUNT],
        block.buffers[0],
        block.buffers[1],
    )
    for j in range(d):
        deviations[j], min_pivots[j] = (
            compute_mean(moments, slot, j, d) - block.centre[prior_index, j],
            block.shared[j] * block.pivots[prior_index, j],
        )
        for m in range(j + 1):
            prior_scale = block.scale[prior_index, j, m] * (block.shared[j] if m == j else 1.0)
            block.cholesky_factor[j, m] = (
                prior_scale
                + compute_scatter(moments, slot, j, m, d)
                + count / (1 + count * variance_ratio) * deviations[j] * deviations[m]
            )
    cholesky(block.cholesky_factor, min_pivots)


@inlined
def _compute_log_integral(nu: float, j: int, d: int, pivot: float, floor: float) -> float:
    """Return the term of column `j` in an inverse Wishart's log normalizing constant, without its `lgamma`."""
    return log_inverse_gamma_integral((nu - d + 1 + j) / 2, pivot / 2, floor) - (d - 1 - j) / 2 * log(pivot)


@kernel
def _score_levels(block: MultivariateBlock, moments: np.ndarray, slot: int, prior_index: int) -> None:
    scores, d, count = block.levels[1], len(block.cholesky_factor), moments[slot, MOMENTS_COUNT]
    for level in range(len(scores)):
        scores[level] = block.levels[0, level] - d / 2 * log1p(count * block.variance_ratios[prior_index, level])
        if count:
            _factorize_posterior_scale(block, moments, slot, prior_index, block.variance_ratios[prior_index, level])
            for j in range(d):
                scores[level] += _compute_log_integral(
                    block.nu[prior_index] + count, j, d, block.cholesky_factor[j, j] ** 2, block.floor[j]
                )


@implements(atoms.get_dimension, MultivariateBlock, inline=True)
def _get_dimension(block: MultivariateBlock) -> int:
    return len(block.cholesky_factor)


@implements(atoms.compute_log_evidence, MultivariateBlock)
def _compute_log_evidence(
    block: MultivariateBlock, moments: np.ndarray, slot: int, prior_index: int, rng: Generator
) -> float:
    _score_levels(block, moments, slot, prior_index)
    log_evidence, d = log_sum_exp(block.levels[1]), len(block.cholesky_factor)
    for j in range(d):
        shape = (block.nu[prior_index] - d + 1 + j) / 2
        log_evidence += lgamma(shape + moments[slot, MOMENTS_COUNT] / 2) - lgamma(shape)
        log_evidence -= _compute_log_integral(
            block.nu[prior_index], j, d, block.shared[j] * block.pivots[prior_index, j], block.floor[j]
        )
    return log_evidence


@implements(atoms.fit_proposal, MultivariateBlock)
def _fit_proposal(block: MultivariateBlock, moments: np.ndarray, slot: int, rng: Generator) -> None:
    d, count, parameters = len(block.cholesky_factor), moments[slot, MOMENTS_COUNT], block.kernel.table[slot]
    _factorize_posterior_scale(block, moments, slot, 0, np.inf)
    for j in range(d):
        parameters[j], whitening_row = compute_mean(moments, slot, j, d), parameters[d + j * d : d + j * d + j + 1]
        for m in range(j):
            whitening_row[m] = 0.0
        whitening_row[j] = sqrt(
            min(
                (block.nu[0] + count - d + j) / (1 + (1 + j) / count), block.cholesky_factor[j, j] ** 2 / block.floor[j]
            )
        )
        solve_transposed(block.cholesky_factor, whitening_row)


@implements(atoms.update_atoms, MultivariateBlock)
def _update_atoms(block: MultivariateBlock, clusters: Clusters, rng: Generator) -> None:
    d, occupied = len(block.cholesky_factor), get_slot_list(clusters, SLOTS_OCCUPIED)
    _sample_atoms(block, clusters.moments, occupied, rng)
    for j in range(d):
        nu, half_scale, count, precision = block.nu[0], block.scale[0, j, j] / 2, len(occupied), 0.0
        for slot in occupied:
            for m in range(j, d):
                precision += block.kernel.table[slot, d + m * d + j] ** 2
        power, rate, shape, bound = (
            count * nu / 2,
            half_scale * precision,
            (nu - d + 1 + j) / 2,
            half_scale / block.floor[j],
        )
        block.shared[j] = sample_base_scale(
            rng, block.shared[j], block.base_scale_prior[j], power, rate, count, shape, bound
        )
    _sample_atoms(block, clusters.moments, get_slot_list(clusters, SLOTS_REQUIRED_EMPTY), rng)


@kernel
def _sample_atoms(block: MultivariateBlock, moments: np.ndarray, slots: np.ndarray, rng: Generator) -> None:
    d, deviations, noise = len(block.cholesky_factor), block.buffers[0], block.buffers[1]
    for slot in slots:
        count, parameters = moments[slot, MOMENTS_COUNT], block.kernel.table[slot]
        _score_levels(block, moments, slot, slot)
        variance_ratio = block.variance_ratios[slot, sample_categorical(rng, block.levels[1])]
        posterior_ratio = variance_ratio / (1 + count * variance_ratio)
        _factorize_posterior_scale(block, moments, slot, slot, variance_ratio)
        for j in range(d):
            whitening_row = parameters[d + j * d : d + j * d + j + 1]
            for m in range(j):
                whitening_row[m] = sample_normal(rng)
            bound = block.cholesky_factor[j, j] ** 2 / (2 * block.floor[j])
            whitening_row[j] = sqrt(2 * sample_truncated_gamma(rng, (block.nu[slot] + count - d + 1 + j) / 2, bound))
            solve_transposed(block.cholesky_factor, whitening_row)
            noise[j] = sqrt(posterior_ratio) * sample_normal(rng)
            for m in range(j):
                noise[j] -= whitening_row[m] * noise[m]
            noise[j] /= whitening_row[j]
            parameters[j] = block.centre[slot, j] + count * posterior_ratio * deviations[j] + noise[j]
