"""Updates of the centres and scale hyperparameters of a `BasisCoefficientPrior`, given the coefficients.

    coefficients[unit, m] ~ Normal(centre_m, scale_m**2),    log(scale) = base + powers @ log(h) - rates @ h

A centre has a conjugate normal conditional. Each log-normal hyperparameter `h` is slice sampled: Neal (2003), Annals of
Statistics 31, 705-767.
"""

from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import MIN_LOG_SCALE
from stickbreak.kernels.jit.decorators import inlined, kernel, view_kernel
from stickbreak.kernels.math.random_variates import sample_normal
from stickbreak.kernels.mcmc.slice import make_positive_slice_sampler
from stickbreak.kernels.trace import write_ordered_rows, write_vector


class CoefficientBlock(NamedTuple):
    """The state and prior of a `BasisCoefficientPrior`.

    Attributes
    ----------
    log_scales, scales
        The log scales before the floor `MIN_LOG_SCALE` is applied, and the scales after it.
    scale_statistics
        Scratch space: for each scale, the count and the sum of squared deviations of the coefficients that use it.
    """

    coefficients: np.ndarray
    centres: np.ndarray
    hyperparameters: np.ndarray
    centre_prior: np.ndarray
    hyperprior: np.ndarray
    base_log_scales: np.ndarray
    powers: np.ndarray
    rates: np.ndarray
    log_scales: np.ndarray
    scales: np.ndarray
    scale_statistics: np.ndarray


@view_kernel
def get_unit_scales(block: CoefficientBlock, unit: int) -> np.ndarray:
    """Return the prior scales of the coefficients of `unit`."""
    return block.scales[unit % len(block.scales)]


@kernel
def refresh_scales(block: CoefficientBlock) -> None:
    """Recompute `block.log_scales` and `block.scales` from the hyperparameters."""
    for row in range(len(block.log_scales)):
        log_scales = block.log_scales[row]
        for m in range(len(log_scales)):
            log_scales[m] = block.base_log_scales[row, m]
        for h in range(len(block.hyperparameters)):
            value, log_value = block.hyperparameters[h], log(block.hyperparameters[h])
            for m in range(len(log_scales)):
                log_scales[m] += block.powers[h, row, m] * log_value - block.rates[h, row, m] * value
        for m in range(len(log_scales)):
            block.scales[row, m] = exp(max(log_scales[m], MIN_LOG_SCALE))


@inlined
def compute_normal_log_ratio(value: float, step: float, mean: float, sd: float) -> float:
    """Return the change in the log density of `Normal(mean, sd)` from `value` to `value + step`."""
    return -step * (value - mean + step / 2) / sd**2


@kernel
def shift_hyperparameter(block: CoefficientBlock, index: int, step: float) -> float:
    """Add `step` to the log of hyperparameter `index`, and return the change in its log prior."""
    log_ratio = compute_normal_log_ratio(
        log(block.hyperparameters[index]), step, block.hyperprior[0, index], block.hyperprior[1, index]
    )
    block.hyperparameters[index] *= exp(step)
    refresh_scales(block)
    return log_ratio


@kernel
def shift_hyperparameter_noncentred(
    block: CoefficientBlock, index: int, step: float, centred_units: np.ndarray, noncentred_units: np.ndarray
) -> float:
    """Apply `shift_hyperparameter` in a partially non-centred parameterization, and return the log prior ratio.

    `centred_units` keep their coefficients, and `noncentred_units` keep `(coefficients - centres) / scales`.
    """
    old_scales, log_ratio = block.scale_statistics[0], 0.0
    for row in range(len(old_scales)):
        write_vector(old_scales[row], 0, block.scales[row])
    log_ratio += shift_hyperparameter(block, index, step)
    ratios, centres = block.scale_statistics[1], block.centres
    for row in range(len(old_scales)):
        for m in range(len(centres)):
            ratios[row, m] = block.scales[row, m] / old_scales[row, m]
    for unit in centred_units:
        coefficients, ratio, scales = (
            block.coefficients[unit],
            ratios[unit % len(old_scales)],
            get_unit_scales(block, unit),
        )
        for m in range(len(centres)):
            log_ratio += ((coefficients[m] - centres[m]) / scales[m]) ** 2 * (ratio[m] ** 2 - 1) / 2 - log(ratio[m])
    for unit in noncentred_units:
        coefficients, ratio = block.coefficients[unit], ratios[unit % len(old_scales)]
        for m in range(len(centres)):
            coefficients[m] = centres[m] + ratio[m] * (coefficients[m] - centres[m])
    return log_ratio


@kernel
def _compute_hyperparameter_log_density(value: float, block: CoefficientBlock, index: int) -> float:
    log_step, difference = log(value / block.hyperparameters[index]), value - block.hyperparameters[index]
    log_density = -log(value) - 0.5 * ((log(value) - block.hyperprior[0, index]) / block.hyperprior[1, index]) ** 2
    for row in range(len(block.log_scales)):
        for m in range(len(block.centres)):
            if block.powers[index, row, m] or block.rates[index, row, m]:
                log_scale = (
                    block.log_scales[row, m]
                    + block.powers[index, row, m] * log_step
                    - block.rates[index, row, m] * difference
                )
                log_scale = max(log_scale, MIN_LOG_SCALE)
                log_density -= (
                    block.scale_statistics[0, row, m] * log_scale
                    + block.scale_statistics[1, row, m] * exp(-2 * log_scale) / 2
                )
    return log_density


_slice_sample_hyperparameter = make_positive_slice_sampler(_compute_hyperparameter_log_density)


@kernel
def sample_scale_hyperparameters(block: CoefficientBlock, units: np.ndarray, rng: Generator) -> None:
    """Slice sample each hyperparameter given the coefficients of `units`."""
    counts, sum_squares = block.scale_statistics[0], block.scale_statistics[1]
    for m in range(len(block.centres)):
        for row in range(len(counts)):
            counts[row, m] = sum_squares[row, m] = 0.0
        for unit in units:
            counts[unit % len(counts), m] += 1
            sum_squares[unit % len(counts), m] += (block.coefficients[unit, m] - block.centres[m]) ** 2
    for h in range(len(block.hyperparameters)):
        block.hyperparameters[h] = _slice_sample_hyperparameter(rng, block.hyperparameters[h], (block, h))
        refresh_scales(block)


@kernel
def sample_centres(block: CoefficientBlock, units: np.ndarray, rng: Generator) -> None:
    """Sample each centre with a nonzero prior sd, given the coefficients of `units`."""
    for m in range(len(block.centres)):
        if block.centre_prior[1, m]:
            precision = block.centre_prior[1, m] ** -2
            information = precision * block.centre_prior[0, m]
            for unit in units:
                precision += get_unit_scales(block, unit)[m] ** -2
                information += block.coefficients[unit, m] * get_unit_scales(block, unit)[m] ** -2
            block.centres[m] = information / precision + sample_normal(rng) / sqrt(precision)


@kernel
def sample_prior_coefficients(block: CoefficientBlock, units: np.ndarray, rng: Generator) -> None:
    """Sample the coefficients of `units`, which have no rows, from the prior."""
    for unit in units:
        scales = get_unit_scales(block, unit)
        for m in range(len(scales)):
            block.coefficients[unit, m] = block.centres[m] + scales[m] * sample_normal(rng)


@inlined
def write_coefficient_state(state: np.ndarray, offset: int, block: CoefficientBlock, order: np.ndarray) -> int:
    """Write the state of `block` to `state` at `offset`, with the units in `order`, and return the end offset."""
    offset = write_ordered_rows(state, offset, block.coefficients, order[: len(block.coefficients)])
    return write_vector(state, write_vector(state, offset, block.centres), block.hyperparameters)
