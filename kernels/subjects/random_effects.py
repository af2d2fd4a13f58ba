"""Marginalization and Gibbs updates of normal random effects, their variances and the noise variance.

A subject's rows enter only through the cross-products of their columns: the loadings, the response, and then the
features, of which every mean is a linear combination. So the cost of a sweep does not depend on the row count. Subjects
are the inner loop. The effects are marginalized while the means are updated, and then sampled from their normal
conditional. Chib and Carlin (1999), Statistics and Computing 9, 17-26.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.variances import (
    SUMS_COUNT,
    SUMS_SQUARES,
    VarianceBlock,
    update_noncentred_variance,
    update_variances,
)
from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.linalg import add_scaled_vector, weighted_dot
from stickbreak.kernels.math.random_variates import sample_normal


class RandomEffectsBlock(NamedTuple):
    """The subjects' data, and the variances of the noise and the random effects.

    Attributes
    ----------
    columns, precisions, group_index
        The data (rows by columns), each row's relative precision, and each row's subject.
    cross_products
        Columns by columns by subjects: the lower triangle of the precision-weighted cross-products.
    reduced_products
        `cross_products` divided by the noise variance, after Cholesky elimination of the effects. The effects' diagonal
        entries are stored as reciprocals.
    residual_coefficients
        Columns by subjects: the linear combination of columns that equals a row's residual. An extra last row is ones.
    """

    columns: np.ndarray
    precisions: np.ndarray
    group_index: np.ndarray
    cross_products: np.ndarray
    reduced_products: np.ndarray
    residual_coefficients: np.ndarray
    noise_variance: VarianceBlock
    effect_variances: VarianceBlock

    @classmethod
    def create(
        cls, columns: np.ndarray, group_index: np.ndarray, subject_count: int, *variances: VarianceBlock
    ) -> RandomEffectsBlock:
        """Allocate the workspace for `subject_count` subjects. `variances` are those of the noise and the effects."""
        column_count = columns.shape[1]
        workspace = (
            np.zeros((column_count, column_count, subject_count)),
            np.zeros((column_count, column_count, subject_count)),
            np.ones((column_count + 1, subject_count)),
        )
        return cls(columns, np.ones(len(group_index)), group_index, *workspace, *variances)


@inlined
def _add_elementwise_product(target: np.ndarray, sign: float, first: np.ndarray, second: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += sign * first[i] * second[i]


@inlined
def _copy_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = factor * source[i]


@kernel
def compute_cross_products(block: RandomEffectsBlock) -> None:
    """Recompute `block.cross_products` from `block.columns` and `block.precisions`."""
    products, column_count = block.cross_products, len(block.cross_products)
    for a in range(column_count):
        for b in range(a + 1):
            for i in range(products.shape[2]):
                products[a, b, i] = 0.0
            for row in range(len(block.group_index)):
                products[a, b, block.group_index[row]] += (
                    block.precisions[row] * block.columns[row, a] * block.columns[row, b]
                )


@kernel
def marginalize_effects(block: RandomEffectsBlock, shift: np.ndarray, values: np.ndarray) -> None:
    """Marginalize the effects, and write each subject's quadratic form in its residual and features to `values`.

    The residual is the response minus `shift @ features`. The form's lower triangle is packed by rows.
    """
    reduced, column_count, effect_count = (
        block.reduced_products,
        len(block.reduced_products),
        len(block.effect_variances.prior),
    )
    for a in range(column_count):
        for b in range(a + 1):
            _copy_scaled(reduced[a, b], 1 / block.noise_variance.state[1], block.cross_products[a, b])
    for h in range(effect_count):
        pivots, prior_precision = reduced[h, h], 1 / block.effect_variances.state[1 + h]
        for i in range(len(pivots)):
            pivots[i] = 1 / sqrt(max(pivots[i], 0.0) + prior_precision)
        for a in range(h + 1, column_count):
            factor_entries = reduced[a, h]
            for i in range(len(pivots)):
                factor_entries[i] *= pivots[i]
            for b in range(h + 1, a + 1):
                _add_elementwise_product(reduced[a, b], -1.0, factor_entries, reduced[b, h])
    _copy_scaled(values[0], 1.0, reduced[effect_count, effect_count])
    for a in range(len(shift)):
        start, row = (a + 1) * (a + 2) // 2, effect_count + 1 + a
        _copy_scaled(values[start], 1.0, reduced[row, effect_count])
        for b in range(len(shift)):
            add_scaled_vector(
                values[start], -shift[b], reduced[max(row, effect_count + 1 + b), min(row, effect_count + 1 + b)]
            )
        add_scaled_vector(values[0], -shift[a], reduced[row, effect_count])
        add_scaled_vector(values[0], -shift[a], values[start])
        for b in range(a + 1):
            _copy_scaled(values[start + 1 + b], 1.0, reduced[row, effect_count + 1 + b])


@inlined
def _sum_residual_products(block: RandomEffectsBlock, column: int) -> float:
    """Return the weighted sum over all rows of the residual times the term that `column` contributes to it."""
    total = 0.0
    for b in range(len(block.cross_products)):
        total += weighted_dot(
            block.residual_coefficients[column],
            block.cross_products[max(column, b), min(column, b)],
            block.residual_coefficients[b],
        )
    return total


@kernel
def update_effects_and_variances(block: RandomEffectsBlock, rng: Generator) -> None:
    """Sample the effects given the features' `residual_coefficients`, then update the effect and noise variances."""
    coefficients, variances, column_count = (
        block.residual_coefficients,
        block.effect_variances,
        len(block.cross_products),
    )
    for h in range(len(variances.prior) - 1, -1, -1):
        negated_effects = coefficients[h]
        for i in range(len(negated_effects)):
            negated_effects[i] = sample_normal(rng)
        for a in range(h + 1, column_count):
            _add_elementwise_product(negated_effects, -1.0, block.reduced_products[a, h], coefficients[a])
        for i in range(len(negated_effects)):
            negated_effects[i] *= block.reduced_products[h, h, i]
        variances.sums[h, SUMS_COUNT], variances.sums[h, SUMS_SQUARES] = (
            len(negated_effects),
            weighted_dot(coefficients[column_count], negated_effects, negated_effects),
        )
    update_variances(variances, variances.all_indices, rng)
    precision, sum_squares = 1 / block.noise_variance.state[1], 0.0
    for h in range(0 if variances.is_fixed or variances.shared else len(variances.prior)):
        curvature = weighted_dot(block.cross_products[h, h], coefficients[h], coefficients[h])
        sd_ratio = update_noncentred_variance(
            variances, h, -precision * _sum_residual_products(block, h), precision * curvature, rng
        )
        _copy_scaled(coefficients[h], sd_ratio, coefficients[h])
    for a in range(0 if block.noise_variance.is_fixed else column_count):
        sum_squares += _sum_residual_products(block, a)
    block.noise_variance.sums[0, SUMS_COUNT], block.noise_variance.sums[0, SUMS_SQUARES] = (
        len(block.group_index),
        max(sum_squares, 0.0),
    )
    update_variances(block.noise_variance, block.noise_variance.all_indices, rng)
