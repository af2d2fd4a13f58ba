"""Univariate slice sampling by stepping out and shrinkage: Neal (2003), Annals of Statistics 31, 705-767."""

from collections.abc import Callable
from math import exp, log
from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.mcmc.metropolis import sample_log_uniform

MIN_LOG_VALUE, MAX_LOG_VALUE = -300.0, 600.0
"""The range to which the log of a positive scalar is restricted, so that a vague prior cannot underflow or overflow."""
LOG_SCALE_WIDTH, LOG_SCALE_MAX_STEPS = 2.0, 1_000
STEP_OUT_PROBABILITY, TUNED_MAX_STEPS = 0.2, 10
"""An update with a tuned width seldom needs to step out, so it may do so only with this probability."""


def _make_slice_sampler(log_density: Callable[..., float]) -> Callable[[Generator, float, float, int, Any], float]:
    """Return an update of a scalar with density `log_density(value, *args)`, within `max_steps` times `width`.

    The loop has a single call of `log_density`, which limits compile time. Its last call is at the returned value.
    """

    def update(rng: Generator, value: float, width: float, max_steps: int, args: Any) -> float:
        lower, lower_steps = value - width * rng.random(), sample_index(rng, max_steps)
        upper, upper_steps = lower + width, max_steps - 1 - lower_steps
        point, log_level, is_first = value, -np.inf, True
        while True:
            point_log_density = log_density(point, *args)
            if is_first:
                is_first = False
                if point_log_density > -np.inf:
                    log_level = point_log_density + sample_log_uniform(rng)
            elif lower_steps:
                lower, lower_steps = (lower - width, lower_steps - 1) if point_log_density > log_level else (lower, 0)
            elif upper_steps:
                upper, upper_steps = (upper + width, upper_steps - 1) if point_log_density > log_level else (upper, 0)
            elif log_level < point_log_density < np.inf or not abs(point - value) > 0:
                return point
            else:
                lower, upper = (point, upper) if point < value else (lower, point)
            point = lower if lower_steps else upper if upper_steps else lower + (upper - lower) * rng.random()

    return inlined(_name_after(log_density, update))


def make_real_slice_sampler(log_density: Callable[..., float]) -> Callable[[Generator, float, float, Any], float]:
    """Return a slice update of a real scalar, given a tuned width. `log_density(value, *args)` may set state."""
    slice_sample = _make_slice_sampler(log_density)

    def update_real(rng: Generator, value: float, width: float, args: Any) -> float:
        return slice_sample(rng, value, width, TUNED_MAX_STEPS if rng.random() < STEP_OUT_PROBABILITY else 1, args)

    return inlined(_name_after(log_density, update_real))


def make_positive_slice_sampler(log_density: Callable[..., float]) -> Callable[[Generator, float, Any], float]:
    """Return a slice update, on the log scale, of a positive scalar with density `log_density(value, *args)`."""

    def compute_log_scale_density(log_value: float, args: Any) -> float:
        if not MIN_LOG_VALUE <= log_value <= MAX_LOG_VALUE:
            return -np.inf
        return log_density(exp(log_value), *args) + log_value

    slice_sample = _make_slice_sampler(inlined(_name_after(log_density, compute_log_scale_density)))

    def update_positive(rng: Generator, value: float, args: Any) -> float:
        log_value = min(max(log(value), MIN_LOG_VALUE), MAX_LOG_VALUE)
        return exp(slice_sample(rng, log_value, LOG_SCALE_WIDTH, LOG_SCALE_MAX_STEPS, (args,)))

    return kernel(_name_after(log_density, update_positive))


def _name_after[F: Callable[..., float]](log_density: Callable[..., float], closure: F) -> F:
    """Include the name of `log_density` in that of `closure`, from which numba derives its symbol."""
    closure.__qualname__ = f"{closure.__name__}_{log_density.__qualname__}"
    return closure
