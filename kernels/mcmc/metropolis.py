"""The Metropolis-Hastings acceptance test, and the warm-up adaptation of step sizes.

The adaptation is a Robbins-Monro recursion on the log step size: Andrieu and Thoms (2008), Statistics and Computing
18, 343-373. Its rate is zero after warm-up, so the stored draws come from a fixed kernel.
"""

from math import exp

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined
from stickbreak.kernels.math.random_variates import sample_gamma

ADAPTATION_RATE = 0.1
"""The gain of the warm-up adaptation in the samplers that use a constant one."""


@inlined
def sample_log_uniform(rng: Generator) -> float:
    """Draw the log of a uniform variate: the threshold that a log acceptance ratio must exceed."""
    return -sample_gamma(rng, 1.0)


@inlined
def accept_proposal(rng: Generator, log_ratio: float) -> bool:
    """Return True with probability `min(1, exp(log_ratio))`. A NaN `log_ratio` is rejected."""
    return log_ratio >= 0 or log_ratio > sample_log_uniform(rng)


@inlined
def tune_step_size(
    step_sizes: np.ndarray, index: int, statistic: float, target: float, rate: float, max_step_size: float = 10.0
) -> None:
    """Adapt `step_sizes[index]` so that the mean of `statistic`, such as an acceptance indicator, tends to `target`."""
    step_sizes[index] = min(step_sizes[index] * exp(rate * (statistic - target)), max_step_size)
