"""Random variates and special functions that numba's `Generator` lacks."""

from math import exp, lgamma, log, log1p, sqrt

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel

MIN_GAMMA_VARIATE = 1e-150
"""The minimum gamma variate. Only tiny shapes produce smaller ones, whose squared reciprocals could overflow."""


@inlined
def sample_index(rng: Generator, size: int) -> int:
    """Draw an integer uniformly from `range(size)`."""
    return int(rng.random() * size)


@kernel
def sample_gamma(rng: Generator, shape: float) -> float:
    """Draw from `Gamma(shape, 1)`, clamped below at `MIN_GAMMA_VARIATE`."""
    return max(rng.standard_gamma(shape), MIN_GAMMA_VARIATE)


@kernel
def sample_log_gamma(rng: Generator, shape: float, floor: float) -> float:
    """Draw the logarithm of a `Gamma(shape, 1)` variate, for any `shape`. Return -inf if it is well below `floor`."""
    if shape >= 1:
        return log(sample_gamma(rng, shape))
    log_factor = -rng.standard_exponential() / max(shape, 1e-300)
    return log_factor + log(sample_gamma(rng, shape + 1)) if log_factor > floor else -np.inf


@kernel
def sample_normal(rng: Generator) -> float:
    """Draw from the standard normal distribution."""
    return rng.standard_normal()


@kernel
def sample_truncated_normal(rng: Generator, lower_bound: float) -> float:
    """Draw a standard normal variate above `lower_bound` by rejection, with an exponential envelope in the tail."""
    while True:
        value = sample_normal(rng) if lower_bound < 0.5 else lower_bound + sample_gamma(rng, 1.0) / lower_bound
        if not (value < lower_bound if lower_bound < 0.5 else sample_gamma(rng, 1.0) < (value - lower_bound) ** 2 / 2):
            return value


@kernel
def sample_beta(rng: Generator, a: float, b: float) -> tuple[float, float]:
    """Draw `v` from `Beta(a, b)`, and return `(v, 1 - v)` without cancellation."""
    if min(a, b) >= 0.5:
        gamma_a, gamma_b = sample_gamma(rng, a), sample_gamma(rng, b)
        return gamma_a / (gamma_a + gamma_b), gamma_b / (gamma_a + gamma_b)
    log_odds = log(sample_gamma(rng, a + 1) / sample_gamma(rng, b + 1))
    log_odds += sample_gamma(rng, 1.0) / b - sample_gamma(rng, 1.0) / a
    return 1 / (1 + exp(-log_odds)), 1 / (1 + exp(log_odds))


@kernel
def sample_truncated_gamma(rng: Generator, shape: float, bound: float) -> float:
    """Draw from `Gamma(shape, 1)` truncated above at `bound`, which may be infinite.

    If `bound` is below the bulk of the distribution, the rejection envelope is the tangent at `log(bound)` to the
    concave log density of the variate's logarithm.
    """
    if not shape - bound > 0.5 * sqrt(bound):
        while True:
            value = sample_gamma(rng, shape)
            if not value > bound:
                return value
    while True:
        step = -sample_gamma(rng, 1.0) / (shape - bound)
        if sample_gamma(rng, 1.0) >= bound * (exp(step) - 1 - step):
            return max(bound * exp(step), MIN_GAMMA_VARIATE)


@kernel
def log_gamma_cdf(shape: float, bound: float) -> float:
    """Return the log CDF of `Gamma(shape, 1)` at `bound`."""
    if bound > shape + 9 * sqrt(shape) + 36:
        return 0.0
    log_prefactor = shape * log(bound) - bound - lgamma(shape)
    if bound < shape + 1:
        term = total = 1 / shape
        while term > 1e-16 * total:
            shape += 1
            term *= bound / shape
            total += term
        return log_prefactor + log(total)
    # Legendre's continued fraction for the upper tail, evaluated forwards by Lentz's method.
    denominator = bound + 1 - shape
    lentz_c, lentz_d, iteration = 1e300, 1 / denominator, 0
    tail, factor = lentz_d, 0.0
    while abs(factor - 1) > 1e-15:
        iteration += 1
        numerator, denominator = iteration * (shape - iteration), denominator + 2
        lentz_c, lentz_d = denominator + numerator / lentz_c, 1 / (denominator + numerator * lentz_d)
        factor = lentz_c * lentz_d
        tail *= factor
    return log1p(-exp(log_prefactor) * tail)


@inlined
def log_inverse_gamma_integral(shape: float, scale: float, floor: float) -> float:
    """Return the log integral of `v**(-shape - 1) * exp(-scale / v)` over `v > floor`, minus `lgamma(shape)`.

    That term is the same at every level of a prior, so callers add it once.
    """
    return -shape * log(scale) + (log_gamma_cdf(shape, scale / floor) if floor else 0.0)


@kernel
def log_sum_exp(values: np.ndarray) -> float:
    """Return `log(sum(exp(values)))`."""
    if len(values) == 1:
        return values[0]
    maximum, total = values[0], 0.0
    for i in range(len(values)):
        maximum = max(maximum, values[i])
    for i in range(len(values)):
        total += exp(values[i] - maximum)
    return maximum + log(total)


@kernel
def sample_categorical(rng: Generator, log_weights: np.ndarray) -> int:
    """Draw an index with probability proportional to `exp(log_weights)`."""
    if len(log_weights) == 1:
        return 0
    log_total, target = log_sum_exp(log_weights), rng.random()
    for i in range(len(log_weights) - 1):
        target -= exp(log_weights[i] - log_total)
        if target < 0:
            return i
    return len(log_weights) - 1
