"""Normal components with a shared regression: the prior, and the marginal likelihood that cluster moves use.

    y_i - shift_i ~ Normal(mean_k, variance_k),    mean_k ~ Normal(centre_k, ratio_k * variance_k)

The prior of a mean is a discrete scale mixture, and `ratio_k` comes from one of its levels. If `scales_with_variance`,
the ratio is constant (normal-inverse-gamma), and both mean and variance can be marginalized. A fixed mean has a ratio
of zero.
"""

from math import exp, lgamma, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE, NormalKernel
from stickbreak.kernels.linear.shared_coefficients import RegressionBlock
from stickbreak.kernels.math.random_variates import log_inverse_gamma_integral, log_sum_exp, sample_truncated_gamma
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, compute_mean, compute_scatter

# Values of `variance_mode`: fixed, shared by all components, sampled given the mean, or sampled jointly with it.
VARIANCE_FIXED, VARIANCE_SHARED, VARIANCE_SEPARATE, VARIANCE_JOINT = range(4)
# Columns of `NormalBlock.prior`. From `NORMAL_PRIOR_LEVELS` on, each holds one level's prior variance of the mean,
# relative to the component's variance if `scales_with_variance`.
NORMAL_PRIOR_CENTRE, NORMAL_PRIOR_SHAPE, NORMAL_PRIOR_SCALE, NORMAL_PRIOR_FLOOR, NORMAL_PRIOR_LEVELS = range(5)


class NormalBlock(NamedTuple):
    """The state and prior of a `NormalPrior`.

    Attributes
    ----------
    values
        The response minus the regression's shift.
    shared
        The base measure's scale, followed by the regression coefficients.
    levels
        Row 0 holds the log probability of each level of the means' prior. Row 1 is scratch space for scores.
    slots
        Scratch space: for each slot, the variance of its sampled level, followed by its sums for the regression.
    normalizer_cache
        A prior index, a base scale, and the log normalizing constant of the variance's prior at those values.
    has_surrogate_prior
        Whether the variances' prior is only a proposal, so that an empty component's variance is sampled elsewhere.
    """

    kernel: NormalKernel
    values: np.ndarray
    shared: np.ndarray
    prior: np.ndarray
    base_scale_prior: np.ndarray
    levels: np.ndarray
    slots: np.ndarray
    normalizer_cache: np.ndarray
    regression: RegressionBlock
    variance_mode: int
    scales_with_variance: bool
    is_ordered: bool
    has_surrogate_prior: bool = False


@inlined
def get_slot_statistics(
    block: NormalBlock, moments: np.ndarray, slot: int, prior_index: int
) -> tuple[float, float, float]:
    """Return the row count of `slot`, its sample mean minus the prior centre, and its centred sum of squares."""
    deviation = compute_mean(moments, slot, 0, 1) - block.prior[prior_index, NORMAL_PRIOR_CENTRE]
    return moments[slot, MOMENTS_COUNT], deviation, max(compute_scatter(moments, slot, 0, 0, 1), 0.0)


@inlined
def compute_variance_ratio(block: NormalBlock, level_variance: float, variance: float) -> float:
    """Return the prior variance of a component's mean divided by the component's `variance`."""
    return level_variance if block.scales_with_variance else level_variance / variance


@inlined
def sample_variance(block: NormalBlock, prior_index: int, count: float, sum_squares: float, rng: Generator) -> float:
    """Sample a variance from its truncated inverse gamma conditional, given `sum_squares` of `count` terms."""
    scale = block.shared[0] * block.prior[prior_index, NORMAL_PRIOR_SCALE] + sum_squares / 2
    return scale / sample_truncated_gamma(
        rng,
        block.prior[prior_index, NORMAL_PRIOR_SHAPE] + count / 2,
        scale / block.prior[prior_index, NORMAL_PRIOR_FLOOR],
    )


@inlined
def _compute_log_integral(block: NormalBlock, prior_index: int, count: float, sum_squares: float) -> float:
    scale = block.shared[0] * block.prior[prior_index, NORMAL_PRIOR_SCALE] + sum_squares / 2
    return log_inverse_gamma_integral(
        block.prior[prior_index, NORMAL_PRIOR_SHAPE] + count / 2, scale, block.prior[prior_index, NORMAL_PRIOR_FLOOR]
    )


@inlined
def score_levels(
    block: NormalBlock, prior_index: int, count: float, deviation: float, sum_squares: float, variance: float
) -> None:
    """Write each level's unnormalized log posterior to `block.levels[1]`.

    The mean is marginalized, and under `VARIANCE_JOINT` so is the variance.
    """
    scores = block.levels[1]
    for level in range(len(scores)):
        precision_ratio = count * compute_variance_ratio(
            block, block.prior[prior_index, NORMAL_PRIOR_LEVELS + level], variance
        )
        mean_sum_squares = count * deviation**2 / (1 + precision_ratio)
        scores[level] = block.levels[0, level] - 0.5 * log(1 + precision_ratio)
        if count:
            is_joint = block.variance_mode == VARIANCE_JOINT
            scores[level] += (
                _compute_log_integral(block, prior_index, count, sum_squares + mean_sum_squares)
                if is_joint
                else -mean_sum_squares / (2 * variance)
            )


@kernel
def compute_atom_log_prior(block: NormalBlock, mean: float, variance: float) -> float:
    """Return the log prior of `mean` and `variance`, up to a constant.

    All components must have the same prior, and neither parameter may be fixed.
    """
    prior, mean_density = block.prior[0], 0.0
    for level in range(block.levels.shape[1]):
        prior_variance = variance * compute_variance_ratio(block, prior[NORMAL_PRIOR_LEVELS + level], variance)
        mean_density += exp(
            block.levels[0, level] - (mean - prior[NORMAL_PRIOR_CENTRE]) ** 2 / (2 * prior_variance)
        ) / sqrt(prior_variance)
    variance_log_prior = (
        -(prior[NORMAL_PRIOR_SHAPE] + 1) * log(variance) - block.shared[0] * prior[NORMAL_PRIOR_SCALE] / variance
    )
    return variance_log_prior + log(mean_density) if variance >= prior[NORMAL_PRIOR_FLOOR] else -np.inf


@implements(atoms.get_dimension, NormalBlock, inline=True)
def _get_dimension(block: NormalBlock) -> int:
    return 1


@implements(atoms.compute_log_evidence, NormalBlock, inline=True)
def _compute_log_evidence(
    block: NormalBlock, moments: np.ndarray, slot: int, prior_index: int, rng: Generator
) -> float:
    count, deviation, sum_squares = get_slot_statistics(block, moments, slot, prior_index)
    if block.variance_mode == VARIANCE_SEPARATE and slot >= len(block.prior):
        block.kernel.table[slot, COMPONENT_VARIANCE] = sample_variance(block, prior_index, count - 1, sum_squares, rng)
    variance = block.kernel.table[slot, COMPONENT_VARIANCE]
    score_levels(block, prior_index, count, deviation, sum_squares, variance)
    log_evidence = log_sum_exp(block.levels[1])
    if block.variance_mode <= VARIANCE_SHARED:
        return log_evidence - count / 2 * log(variance) - sum_squares / (2 * variance)
    if block.variance_mode == VARIANCE_SEPARATE:
        count -= 1
        log_evidence += _compute_log_integral(block, prior_index, count, sum_squares) - 0.5 * log(variance)
    shape = block.prior[prior_index, NORMAL_PRIOR_SHAPE]
    if block.normalizer_cache[0] != prior_index or block.normalizer_cache[1] != block.shared[0]:
        block.normalizer_cache[0], block.normalizer_cache[1] = prior_index, block.shared[0]
        block.normalizer_cache[2] = lgamma(shape) + _compute_log_integral(block, prior_index, 0.0, 0.0)
    return log_evidence + lgamma(shape + count / 2) - block.normalizer_cache[2]


@implements(atoms.fit_proposal, NormalBlock, inline=True)
def _fit_proposal(block: NormalBlock, moments: np.ndarray, slot: int, rng: Generator) -> None:
    count, deviation, sum_squares = get_slot_statistics(block, moments, slot, 0)
    if block.prior[0, NORMAL_PRIOR_LEVELS] == 0:
        deviation, sum_squares = 0.0, sum_squares + count * deviation**2
    block.kernel.table[slot, COMPONENT_MEAN] = block.prior[0, NORMAL_PRIOR_CENTRE] + deviation
    if block.variance_mode > VARIANCE_SHARED:
        variance = (2 * block.shared[0] * block.prior[0, NORMAL_PRIOR_SCALE] + sum_squares) / (
            2 * block.prior[0, NORMAL_PRIOR_SHAPE] + count - 1
        )
        block.kernel.table[slot, COMPONENT_VARIANCE] = max(
            variance * (1 + 1 / count), block.prior[0, NORMAL_PRIOR_FLOOR]
        )


@inlined
def approximate_predictive(block: NormalBlock, moments: np.ndarray, slot: int) -> tuple[float, float, float]:
    """Return the location, squared scale and degrees of freedom of a Student-t close to the predictive of `slot`."""
    count, deviation, sum_squares = get_slot_statistics(block, moments, slot, 0)
    variance, nu = block.kernel.table[0, COMPONENT_VARIANCE], 1e6
    ratio = compute_variance_ratio(block, block.prior[0, NORMAL_PRIOR_LEVELS], variance)
    posterior_ratio = ratio / (1 + count * ratio)
    if block.variance_mode == VARIANCE_JOINT:
        nu, sum_squares = (
            2 * block.prior[0, NORMAL_PRIOR_SHAPE] + count,
            sum_squares + count * deviation**2 * (1 - count * posterior_ratio),
        )
        variance = max(
            (2 * block.shared[0] * block.prior[0, NORMAL_PRIOR_SCALE] + sum_squares) / nu,
            block.prior[0, NORMAL_PRIOR_FLOOR],
        )
    return (
        block.prior[0, NORMAL_PRIOR_CENTRE] + count * posterior_ratio * deviation,
        variance * (1 + posterior_ratio),
        nu,
    )
