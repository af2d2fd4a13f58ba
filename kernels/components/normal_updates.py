"""Gibbs updates of normal components, their base measure and their shared regression, given the labels.

Means have normal conditionals, and variances truncated inverse gamma ones, as in the blocked Gibbs sampler of Ishwaran
and James (2001), JASA 96, 161-173. The coefficients are sampled with the occupied means marginalized, and the base
scale with the empty atoms marginalized. That is a partially collapsed Gibbs sampler: van Dyk and Park (2008), JASA 103,
790-796.
"""

from math import sqrt
from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.components.normal import (
    NORMAL_PRIOR_CENTRE,
    NORMAL_PRIOR_FLOOR,
    NORMAL_PRIOR_LEVELS,
    NORMAL_PRIOR_SCALE,
    NORMAL_PRIOR_SHAPE,
    VARIANCE_JOINT,
    VARIANCE_SEPARATE,
    VARIANCE_SHARED,
    NormalBlock,
    compute_variance_ratio,
    get_slot_statistics,
    sample_variance,
    score_levels,
)
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE
from stickbreak.kernels.linear.shared_coefficients import (
    REGRESSION_PRECISION,
    REGRESSION_RESIDUAL,
    build_normal_equations,
    sample_shared_coefficients,
)
from stickbreak.kernels.math.random_variates import sample_categorical, sample_gamma, sample_normal
from stickbreak.kernels.mcmc.hyperparameters import sample_base_scale
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY, Clusters, get_slot_list


@implements(atoms.update_atoms, NormalBlock)
def _update_atoms(block: NormalBlock, clusters: Clusters, rng: Generator) -> None:
    """Update all parameters. Ordered atoms constrain one another, so their empty slots are never marginalized."""
    slots = clusters.order if block.is_ordered else get_slot_list(clusters, SLOTS_OCCUPIED)
    sample_atoms(block, clusters.moments, slots, rng)
    if block.variance_mode == VARIANCE_SHARED or block.variance_mode == VARIANCE_SEPARATE:
        sample_variances(block, clusters.moments, slots, rng)
    if len(block.shared) > 1:
        _sample_regression(block, clusters, rng)
    update_base_scale(block, slots[:1] if block.variance_mode == VARIANCE_SHARED else slots, rng)
    if not block.is_ordered:
        sample_atoms(block, clusters.moments, get_slot_list(clusters, SLOTS_REQUIRED_EMPTY), rng)


@kernel
def sample_atoms(block: NormalBlock, moments: np.ndarray, slots: np.ndarray, rng: Generator) -> None:
    """For each of `slots`, sample the level, the variance if its conditional is free of the mean, and the mean."""
    table = block.kernel.table
    for slot in slots:
        count, deviation, sum_squares = get_slot_statistics(block, moments, slot, slot)
        level = 0
        if block.levels.shape[1] > 1:
            score_levels(block, slot, count, deviation, sum_squares, table[slot, COMPONENT_VARIANCE])
            level = sample_categorical(rng, block.levels[1])
        level_variance = block.slots[slot, 0] = block.prior[slot, NORMAL_PRIOR_LEVELS + level]
        is_prior_draw = (
            block.variance_mode == VARIANCE_SEPARATE
            and count == 0
            and not (block.is_ordered or block.has_surrogate_prior)
        )
        if block.variance_mode == VARIANCE_JOINT or is_prior_draw:
            table[slot, COMPONENT_VARIANCE] = sample_variance(
                block, slot, count, sum_squares + count * deviation**2 / (1 + count * level_variance), rng
            )
        ratio = compute_variance_ratio(block, level_variance, table[slot, COMPONENT_VARIANCE])
        posterior_ratio = ratio / (1 + count * ratio)
        mean, sd = (
            block.prior[slot, NORMAL_PRIOR_CENTRE] + count * posterior_ratio * deviation,
            sqrt(posterior_ratio * table[slot, COMPONENT_VARIANCE]),
        )
        table[slot, COMPONENT_MEAN] = (
            _slice_sample_ordered_mean(block, slot, mean, sd, rng)
            if block.is_ordered
            else mean + sd * sample_normal(rng)
        )


@inlined
def _slice_sample_ordered_mean(block: NormalBlock, slot: int, mean: float, sd: float, rng: Generator) -> float:
    """Slice sample `Normal(mean, sd)` truncated to the means of the adjacent slots. The slice is an exact interval."""
    table = block.kernel.table
    half_width = sqrt((table[slot, COMPONENT_MEAN] - mean) ** 2 + 2 * sd**2 * sample_gamma(rng, 1.0))
    lower = max(mean - half_width, table[slot - 1, COMPONENT_MEAN] if slot > 0 else -np.inf)
    upper = min(mean + half_width, table[slot + 1, COMPONENT_MEAN] if slot + 1 < len(block.prior) else np.inf)
    return lower + (upper - lower) * rng.random()


@inlined
def compute_variance_statistics(block: NormalBlock, moments: np.ndarray, slot: int) -> tuple[float, float]:
    """Return the count and the sum of squares of the normal terms with the variance of `slot`, given its mean."""
    count, deviation, sum_squares = get_slot_statistics(block, moments, slot, slot)
    mean_deviation = block.kernel.table[slot, COMPONENT_MEAN] - block.prior[slot, NORMAL_PRIOR_CENTRE]
    sum_squares += count * (deviation - mean_deviation) ** 2
    if block.scales_with_variance and block.slots[slot, 0]:
        return count + 1, sum_squares + mean_deviation**2 / block.slots[slot, 0]
    return count, sum_squares


@kernel
def sample_variances(block: NormalBlock, moments: np.ndarray, slots: np.ndarray, rng: Generator) -> None:
    """Sample the variance of each of `slots`, or the shared variance, given the means."""
    table, count, sum_squares = block.kernel.table, 0.0, 0.0
    for slot in slots:
        statistics = compute_variance_statistics(block, moments, slot)
        count, sum_squares = count + statistics[0], sum_squares + statistics[1]
        if block.variance_mode == VARIANCE_SEPARATE:
            table[slot, COMPONENT_VARIANCE], count, sum_squares = (
                sample_variance(block, slot, count, sum_squares, rng),
                0.0,
                0.0,
            )
    if block.variance_mode == VARIANCE_SHARED:
        variance = sample_variance(block, 0, count, sum_squares, rng)
        for slot in range(len(table)):
            table[slot, COMPONENT_VARIANCE] = variance


@inlined
def update_base_scale(block: Any, slots: np.ndarray, rng: Generator) -> None:
    """Update the base measure's scale, `block.shared[0]`, given the variances of `slots`."""
    if block.base_scale_prior[0]:
        shape, scale, rate = block.prior[0, NORMAL_PRIOR_SHAPE], block.prior[0, NORMAL_PRIOR_SCALE], 0.0
        for slot in slots:
            rate += scale / block.kernel.table[slot, COMPONENT_VARIANCE]
        count, bound = len(slots), scale / block.prior[0, NORMAL_PRIOR_FLOOR]
        block.shared[0] = sample_base_scale(
            rng, block.shared[0], block.base_scale_prior, count * shape, rate, count, shape, bound
        )


@kernel
def _sample_regression(block: NormalBlock, clusters: Clusters, rng: Generator) -> None:
    """Sample the coefficients with the occupied means marginalized, then those means given the coefficients."""
    collapsed_count = build_collapsed_regression(block, clusters)
    sample_shared_coefficients(block.regression, block.shared[1:], block.values[0], rng)
    sample_collapsed_means(block, get_slot_list(clusters, SLOTS_OCCUPIED)[:collapsed_count], rng)


@inlined
def build_collapsed_regression(block: NormalBlock, clusters: Clusters) -> int:
    """Build the normal equations of the coefficients' step, and return the number of marginalized means."""
    regression, table, sums, coefficient_count = (
        block.regression,
        block.kernel.table,
        block.slots,
        len(block.shared) - 1,
    )
    system, occupied = regression.system, get_slot_list(clusters, SLOTS_OCCUPIED)
    for i in range(len(clusters.labels)):
        regression.rows[REGRESSION_RESIDUAL, i] = block.values[0, i] - table[clusters.labels[i], COMPONENT_MEAN]
        regression.rows[REGRESSION_PRECISION, i] = 1 / table[clusters.labels[i], COMPONENT_VARIANCE]
    build_normal_equations(regression, block.shared[1:])
    collapsed_slots = occupied[:0] if block.is_ordered or block.prior[0, NORMAL_PRIOR_LEVELS] == 0 else occupied
    if len(collapsed_slots):
        _sum_by_slot(regression.design, clusters.labels, collapsed_slots, sums[:, 3:])
    for slot in collapsed_slots:
        # Given the coefficients' step, the mean's step is
        # Normal(posterior_ratio * (information - sums[slot, 3:] @ step), posterior_ratio * variance).
        count, deviation, _ = get_slot_statistics(block, clusters.moments, slot, slot)
        variance, mean_deviation = (
            table[slot, COMPONENT_VARIANCE],
            table[slot, COMPONENT_MEAN] - block.prior[slot, NORMAL_PRIOR_CENTRE],
        )
        ratio = compute_variance_ratio(block, sums[slot, 0], variance)
        posterior_ratio, information = (
            ratio / (1 + count * ratio),
            count * (deviation - mean_deviation) - mean_deviation / ratio,
        )
        sums[slot, 1], sums[slot, 2] = posterior_ratio, information
        for j in range(coefficient_count):
            system[coefficient_count, j] -= posterior_ratio / variance * sums[slot, 3 + j] * information
            for m in range(j + 1):
                system[j, m] -= posterior_ratio / variance * sums[slot, 3 + j] * sums[slot, 3 + m]
    return len(collapsed_slots)


@inlined
def sample_collapsed_means(block: NormalBlock, collapsed_slots: np.ndarray, rng: Generator) -> None:
    """Sample the means of `collapsed_slots`, given the coefficients' step in the last row of `regression.system`."""
    table, sums, coefficient_count, system = (
        block.kernel.table,
        block.slots,
        len(block.shared) - 1,
        block.regression.system,
    )
    for slot in collapsed_slots:
        posterior_ratio, information = sums[slot, 1], sums[slot, 2]
        for j in range(coefficient_count):
            information -= sums[slot, 3 + j] * system[coefficient_count, j]
        table[slot, COMPONENT_MEAN] += posterior_ratio * information + sqrt(
            posterior_ratio * table[slot, COMPONENT_VARIANCE]
        ) * sample_normal(rng)


@inlined
def _sum_by_slot(design: np.ndarray, labels: np.ndarray, slots: np.ndarray, sums: np.ndarray) -> None:
    for slot in slots:
        for j in range(len(design)):
            sums[slot, j] = 0.0
    for i in range(len(labels)):
        for j in range(len(design)):
            sums[labels[i], j] += design[j, i]
