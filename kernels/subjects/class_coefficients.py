"""Marginalization and Gibbs updates of the coefficients of a class of subjects, and of their variance multipliers.

    coefficient_h ~ Normal(0, multiplier_h * variance_h)

The multipliers make this a discrete scale mixture, a spike-and-slab or a Student-t prior. A class's likelihood is a
quadratic form in the residual and the features, with the basis functions first. Given the multipliers, the coefficients
are jointly normal. They are eliminated from the form one at a time, as in a Cholesky factorization, and sampled by
back-substitution. Rue (2001), JRSS B 63, 325-338.
"""

from math import lgamma, log, log1p, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.variances import SUMS_COUNT, SUMS_SQUARES, VarianceBlock, update_variances
from stickbreak.kernels.constants import CLASS_PRIOR_NORMAL, CLASS_PRIOR_SPIKE_SLAB, CLASS_PRIOR_STUDENT_T
from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.random_variates import (
    log_sum_exp,
    sample_beta,
    sample_categorical,
    sample_gamma,
    sample_normal,
)


class ClassCoefficientBlock(NamedTuple):
    """The state and prior of a `ClassCoefficientPrior`.

    Attributes
    ----------
    levels
        Three rows: the possible multipliers, their log probabilities, and scratch space for scores.
    quadratic_form, pivot_rows
        Scratch space: the quadratic form, and for each coefficient the row that eliminated it, followed by its
        conditional posterior variance.
    """

    table: np.ndarray
    variances: VarianceBlock
    inclusion_probabilities: np.ndarray
    prior: np.ndarray
    levels: np.ndarray
    quadratic_form: np.ndarray
    pivot_rows: np.ndarray
    prior_kind: int


@inlined
def _score_levels(block: ClassCoefficientBlock, index: int, precision: float, information: float) -> None:
    """Write each multiplier's unnormalized log posterior to `block.levels[2]`, for coefficient `index`.

    `precision` and `information` are the natural parameters of the coefficient's normal likelihood.
    """
    levels = block.levels
    if block.prior_kind == CLASS_PRIOR_SPIKE_SLAB:
        levels[1, 0], levels[1, 1] = (
            log(block.inclusion_probabilities[index]),
            log1p(-block.inclusion_probabilities[index]),
        )
    for level in range(levels.shape[1]):
        levels[2, level] = levels[1, level] + _compute_log_bayes_factor(
            levels[0, level] * block.variances.state[1 + index], precision, information
        )


@inlined
def _compute_log_bayes_factor(variance: float, precision: float, information: float) -> float:
    return 0.5 * (information**2 * variance / (1 + variance * precision) - log1p(variance * precision))


@inlined
def _unpack_quadratic_form(block: ClassCoefficientBlock, moments: np.ndarray, slot: int, size: int) -> None:
    for a in range(size):
        for b in range(a + 1):
            block.quadratic_form[a, b] = block.quadratic_form[b, a] = moments[slot, 1 + a * (a + 1) // 2 + b]


@kernel
def eliminate_coefficients(
    block: ClassCoefficientBlock,
    moments: np.ndarray,
    slot: int,
    size: int,
    use_default_multiplier: bool,
    evidence_only: bool,
) -> float:
    """Marginalize the coefficients of `slot` out of the first `size` rows of its form, and return the log evidence.

    If `use_default_multiplier`, every multiplier is taken as `block.levels[0, 0]`. If `evidence_only`, the remaining
    quadratic form is incomplete, but `back_substitute` is still valid.
    """
    quadratic_form, basis_size, parameters, twice_log_evidence, determinant = (
        block.quadratic_form,
        len(block.pivot_rows),
        block.table[slot],
        0.0,
        1.0,
    )
    _unpack_quadratic_form(block, moments, slot, size)
    for h in range(basis_size):
        pivot_row, variance = (
            block.pivot_rows[h],
            (block.levels[0, 0] if use_default_multiplier else parameters[basis_size + h])
            * block.variances.state[1 + h],
        )
        for a in range(size):
            pivot_row[a] = quadratic_form[1 + h, a]
        precision_ratio = 1 + variance * max(pivot_row[1 + h], 0.0)
        pivot_row[-1] = posterior_variance = variance / precision_ratio
        twice_log_evidence, determinant = (
            twice_log_evidence + posterior_variance * pivot_row[0] ** 2,
            determinant * precision_ratio,
        )
        if determinant > 1e100:
            twice_log_evidence, determinant = twice_log_evidence - log(determinant), 1.0
        for a in range(2 + h if evidence_only else 0, size):
            form_row, factor = quadratic_form[a], posterior_variance * pivot_row[a]
            for b in range(size):
                form_row[b] -= factor * pivot_row[b]
    return (twice_log_evidence - log(determinant)) / 2


@kernel
def compute_class_log_evidence(
    block: ClassCoefficientBlock, moments: np.ndarray, slot: int, should_propose: bool, rng: Generator
) -> float:
    """Return the log evidence of `slot` as an importance weight of its multipliers, sampled first if `should_propose`.

    Each multiplier's proposal uses its coefficient's posterior under the default multiplier, with the later
    coefficients at their means. For a discrete multiplier of a single coefficient, that is the exact conditional.
    """
    basis_size, parameters, log_weight = len(block.pivot_rows), block.table[slot], 0.0
    if block.prior_kind == CLASS_PRIOR_NORMAL and block.levels.shape[1] == 1:
        for h in range(basis_size):
            parameters[basis_size + h] = block.levels[0, 0]
        return eliminate_coefficients(block, moments, slot, 1 + basis_size, True, True)
    eliminate_coefficients(block, moments, slot, 1 + basis_size, True, True)
    for h in range(basis_size - 1, -1, -1):
        pivot_row, variance = block.pivot_rows[h], block.variances.state[1 + h]
        precision, information = max(pivot_row[1 + h], 0.0), _compute_information(pivot_row, parameters, h, basis_size)
        if block.prior_kind == CLASS_PRIOR_STUDENT_T:
            shape, rate = block.prior[h, 0], block.prior[h, 1]
            rate_increment = (
                ((pivot_row[-1] * information) ** 2 + pivot_row[-1]) / (2 * variance) * (1 - pivot_row[-1] / variance)
            )
            shape_increment = 0.5 * (1 - pivot_row[-1] / variance)
            parameters[basis_size + h] = (
                (rate + rate_increment) / sample_gamma(rng, shape + shape_increment)
                if should_propose
                else parameters[basis_size + h]
            )
            log_weight += (
                shape * log(rate)
                - (shape + shape_increment) * log(rate + rate_increment)
                + lgamma(shape + shape_increment)
                - lgamma(shape)
            )
            log_weight += (
                shape_increment * log(parameters[basis_size + h]) + rate_increment / parameters[basis_size + h]
            )
        else:
            _score_levels(block, h, precision, information)
            parameters[basis_size + h] = (
                block.levels[0, sample_categorical(rng, block.levels[2])]
                if should_propose
                else parameters[basis_size + h]
            )
            log_weight += log_sum_exp(block.levels[2]) - _compute_log_bayes_factor(
                parameters[basis_size + h] * variance, precision, information
            )
        parameters[h] = (
            information
            * parameters[basis_size + h]
            * variance
            / (1 + parameters[basis_size + h] * variance * precision)
        )
    return log_weight + eliminate_coefficients(block, moments, slot, 1 + basis_size, False, True)


@inlined
def _compute_information(pivot_row: np.ndarray, parameters: np.ndarray, index: int, basis_size: int) -> float:
    information = pivot_row[0]
    for g in range(index + 1, basis_size):
        information -= pivot_row[1 + g] * parameters[g]
    return information


@kernel
def back_substitute(
    block: ClassCoefficientBlock, slot: int, shift_step: np.ndarray, add_noise: float, rng: Generator
) -> None:
    """After `eliminate_coefficients`, sample the coefficients of `slot` given `shift_step`, the change in the shift.

    If `add_noise` is zero, set them to their conditional mean instead.
    """
    parameters = block.table[slot]
    for h in range(len(block.pivot_rows) - 1, -1, -1):
        pivot_row = block.pivot_rows[h]
        information = _compute_information(pivot_row, parameters, h, len(block.pivot_rows))
        for a in range(len(shift_step)):
            information -= pivot_row[1 + a] * shift_step[a]
        parameters[h] = pivot_row[-1] * information + (sqrt(pivot_row[-1]) * sample_normal(rng) if add_noise else 0.0)


@kernel
def update_multipliers(block: ClassCoefficientBlock, moments: np.ndarray, slot: int, rng: Generator) -> None:
    """Update the multipliers of `slot`. Its coefficients need not be valid on entry, and are not valid on return."""
    basis_size, parameters = len(block.pivot_rows), block.table[slot]
    if block.prior_kind == CLASS_PRIOR_NORMAL:
        compute_class_log_evidence(block, moments, slot, True, rng)
        return
    eliminate_coefficients(block, moments, slot, 1 + basis_size, False, True)
    back_substitute(block, slot, parameters[:0], 1.0, rng)
    _unpack_quadratic_form(block, moments, slot, 1 + basis_size)
    for h in range(basis_size):
        if block.prior_kind == CLASS_PRIOR_STUDENT_T:
            rate = block.prior[h, 1] + parameters[h] ** 2 / (2 * block.variances.state[1 + h])
            parameters[basis_size + h] = rate / sample_gamma(rng, block.prior[h, 0] + 0.5)
            continue
        precision, information = max(block.quadratic_form[1 + h, 1 + h], 0.0), block.quadratic_form[1 + h, 0]
        for g in range(basis_size):
            information -= block.quadratic_form[1 + h, 1 + g] * parameters[g] * (g != h)
        _score_levels(block, h, precision, information)
        parameters[basis_size + h] = block.levels[0, sample_categorical(rng, block.levels[2])]
        variance = parameters[basis_size + h] * block.variances.state[1 + h]
        posterior_variance = variance / (1 + variance * precision)
        parameters[h] = posterior_variance * information + sqrt(posterior_variance) * sample_normal(rng)


@kernel
def update_class_base_measure(
    block: ClassCoefficientBlock, occupied: np.ndarray, required_empty: np.ndarray, rng: Generator
) -> None:
    """Update the variances and inclusion probabilities given the `occupied` classes.

    Then sample from the prior what that update marginalized, including the classes in `required_empty`.
    """
    table, basis_size, sums = block.table, len(block.pivot_rows), block.variances.sums
    for h in range(basis_size):
        sums[h, SUMS_COUNT] = sums[h, SUMS_SQUARES] = 0.0
        for slot in occupied:
            if table[slot, basis_size + h]:
                sums[h, SUMS_COUNT] += 1
                sums[h, SUMS_SQUARES] += table[slot, h] ** 2 / table[slot, basis_size + h]
        if block.prior_kind == CLASS_PRIOR_SPIKE_SLAB:
            included_count = sums[h, SUMS_COUNT]
            block.inclusion_probabilities[h] = sample_beta(
                rng, block.prior[h, 0] + included_count, block.prior[h, 1] + len(occupied) - included_count
            )[0]
    update_variances(block.variances, block.variances.all_indices, rng)
    for h in range(basis_size):
        sd = sqrt(block.variances.state[1 + h])
        _score_levels(block, h, 0.0, 0.0)
        for slot in required_empty:
            if block.prior_kind == CLASS_PRIOR_STUDENT_T:
                table[slot, basis_size + h] = block.prior[h, 1] / sample_gamma(rng, block.prior[h, 0])
            else:
                table[slot, basis_size + h] = block.levels[0, sample_categorical(rng, block.levels[2])]
            table[slot, 2 * basis_size + h] = sd * sample_normal(rng)
            table[slot, h] = table[slot, 2 * basis_size + h] * sqrt(table[slot, basis_size + h])
        for slot in occupied:
            table[slot, 2 * basis_size + h] = sd * sample_normal(rng)
