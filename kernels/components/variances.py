"""Conjugate Gibbs updates of a vector of variances with inverse gamma priors.

Given `count` zero-mean normal terms and their `sum_squares`, a variance has the conditional

    InverseGamma(shape + count / 2, base_scale * scale + sum_squares / 2),

truncated below at `floor`. A single variance may instead have a non-conjugate prior, and is then slice sampled. Neal
(2003), Annals of Statistics 31, 705-767.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.random_variates import sample_truncated_gamma
from stickbreak.kernels.mcmc.hyperparameters import compute_log_hyperprior, sample_base_scale
from stickbreak.kernels.mcmc.slice import make_positive_slice_sampler

VARIANCE_PRIOR_SHAPE, VARIANCE_PRIOR_SCALE, VARIANCE_PRIOR_FLOOR = range(3)
SUMS_COUNT, SUMS_SQUARES = range(2)


class VarianceBlock(NamedTuple):
    """The state and prior of a `VariancePrior`.

    Attributes
    ----------
    state
        The base measure's scale, followed by the variances.
    sums
        For each variance, the count and the sum of squares of its normal terms.
    nonconjugate_prior
        Empty, or for a single variance `factor * x ** power`: `factor`, `power`, and the hyperprior of `x`.
    """

    state: np.ndarray
    prior: np.ndarray
    base_scale_prior: np.ndarray
    sums: np.ndarray
    all_indices: np.ndarray
    nonconjugate_prior: np.ndarray
    is_fixed: bool
    shared: bool


@kernel
def _compute_nonconjugate_log_density(variance: float, prior: np.ndarray, count: float, sum_squares: float) -> float:
    value = (variance / prior[0]) ** (1 / prior[1])
    return (
        compute_log_hyperprior(value, prior[2:])
        + log(value / variance)
        - (count * log(variance) + sum_squares / variance) / 2
    )


_slice_sample_nonconjugate = make_positive_slice_sampler(_compute_nonconjugate_log_density)


@kernel
def update_variances(block: VarianceBlock, required_indices: np.ndarray, rng: Generator) -> None:
    """Sample the variances with data, the base scale with the others marginalized, and then those others.

    `required_indices` lists every variance with a nonzero count in `block.sums`, and any others that must be sampled.
    """
    if len(block.nonconjugate_prior):
        arguments = block.nonconjugate_prior, block.sums[0, SUMS_COUNT], block.sums[0, SUMS_SQUARES]
        block.state[1] = _slice_sample_nonconjugate(rng, block.state[1], arguments)
    if block.is_fixed or len(block.nonconjugate_prior):
        return
    state, prior, sums, separate_indices = (
        block.state,
        block.prior,
        block.sums,
        required_indices[:0] if block.shared else required_indices,
    )
    observed_count, rate, shape, bound = (
        0,
        0.0,
        prior[0, VARIANCE_PRIOR_SHAPE],
        prior[0, VARIANCE_PRIOR_SCALE] / prior[0, VARIANCE_PRIOR_FLOOR],
    )
    if block.shared:
        count = sum_squares = 0.0
        for index in required_indices:
            count, sum_squares = count + sums[index, SUMS_COUNT], sum_squares + sums[index, SUMS_SQUARES]
        observed_count, rate = 1, prior[0, VARIANCE_PRIOR_SCALE] / _sample_variance(block, 0, count, sum_squares, rng)
        for index in range(len(prior)):
            state[1 + index] = state[1]
    for index in separate_indices:
        if sums[index, SUMS_COUNT]:
            observed_count += 1
            rate += prior[index, VARIANCE_PRIOR_SCALE] / _sample_variance(
                block, index, sums[index, SUMS_COUNT], sums[index, SUMS_SQUARES], rng
            )
    state[0] = sample_base_scale(
        rng, state[0], block.base_scale_prior, observed_count * shape, rate, observed_count, shape, bound
    )
    for index in separate_indices:
        if not sums[index, SUMS_COUNT]:
            _sample_variance(block, index, 0.0, 0.0, rng)


@inlined
def _sample_variance(block: VarianceBlock, index: int, count: float, sum_squares: float, rng: Generator) -> float:
    prior, scale = block.prior[index], block.state[0] * block.prior[index, VARIANCE_PRIOR_SCALE] + sum_squares / 2
    block.state[1 + index] = scale / sample_truncated_gamma(
        rng, prior[VARIANCE_PRIOR_SHAPE] + count / 2, scale / prior[VARIANCE_PRIOR_FLOOR]
    )
    return block.state[1 + index]


@kernel
def _compute_noncentred_log_density(
    variance: float, old_variance: float, block: VarianceBlock, index: int, gradient: float, curvature: float
) -> float:
    step, prior = sqrt(variance / old_variance) - 1, block.prior[index]
    log_prior = (
        -(prior[VARIANCE_PRIOR_SHAPE] + 1) * log(variance) - block.state[0] * prior[VARIANCE_PRIOR_SCALE] / variance
    )
    log_prior = (
        _compute_nonconjugate_log_density(variance, block.nonconjugate_prior, 0.0, 0.0)
        if len(block.nonconjugate_prior)
        else log_prior
    )
    return log_prior + step * (gradient - step * curvature / 2) if variance >= prior[VARIANCE_PRIOR_FLOOR] else -np.inf


_slice_sample_noncentred = make_positive_slice_sampler(_compute_noncentred_log_density)


@inlined
def update_noncentred_variance(
    block: VarianceBlock, index: int, gradient: float, curvature: float, rng: Generator
) -> float:
    """Slice sample variance `index` given its standardized effects, and return the ratio of the new sd to the old.

    Scaling the effects by `1 + step` adds `step * gradient - step**2 * curvature / 2` to the log-likelihood. This is
    the non-centred step of ancillarity-sufficiency interweaving. It mixes well where the conjugate update is slow, for
    weakly identified effects. Yu and Meng (2011), JCGS 20, 531-570.
    """
    old_variance = block.state[1 + index]
    block.state[1 + index] = _slice_sample_noncentred(
        rng, old_variance, (old_variance, block, index, gradient, curvature)
    )
    return sqrt(block.state[1 + index] / old_variance)
