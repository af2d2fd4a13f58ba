"""Priors of positive hyperparameters, and the Gibbs or slice update of a base measure's scale."""

from math import log

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.interpreter import run_packed_bytecode
from stickbreak.kernels.math.random_variates import log_gamma_cdf, sample_gamma
from stickbreak.kernels.mcmc.slice import make_positive_slice_sampler


@inlined
def compute_log_hyperprior(value: float, prior: np.ndarray) -> float:
    """Return the log density of a `Hyperparameter`'s `prior` at `value`, up to a constant."""
    if len(prior) > 3:
        return run_packed_bytecode(prior[3:], value)
    return (prior[0] - 1) * log(value) - prior[1] * value if value >= prior[2] else -np.inf


@kernel
def _compute_base_scale_log_density(
    base_scale: float, prior: np.ndarray, power: float, rate: float, count: int, shape: float, bound: float
) -> float:
    log_normalizer = log_gamma_cdf(shape, base_scale * bound)
    return (
        compute_log_hyperprior(base_scale, prior) + power * log(base_scale) - rate * base_scale - count * log_normalizer
    )


_slice_sample_base_scale = make_positive_slice_sampler(_compute_base_scale_log_density)


@kernel
def sample_base_scale(
    rng: Generator,
    base_scale: float,
    prior: np.ndarray,
    power: float,
    rate: float,
    count: int,
    shape: float,
    bound: float,
) -> float:
    """Update the scale of a base measure from its conditional given `count` variances.

    The variances contribute `base_scale**power * exp(-rate * base_scale)`. If they have a floor, each density is
    divided by the prior probability above the floor, which is the CDF of `Gamma(shape, 1)` at `base_scale * bound`.
    """
    if prior[0] == 0:
        return base_scale
    if bound == np.inf and prior[2] == 0 and len(prior) == 3:
        return sample_gamma(rng, prior[0] + power) / (prior[1] + rate)
    return _slice_sample_base_scale(rng, base_scale, (prior, power, rate, count, shape, bound))
