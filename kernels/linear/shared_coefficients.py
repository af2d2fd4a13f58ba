"""Gibbs update of the regression coefficients that all components share.

Given each row's precision, the conditional is the normal distribution of weighted least squares with a normal prior. It
is sampled through the Cholesky factor of its precision matrix: Rue (2001), JRSS B 63, 325-338. The unknown is the step
from the current coefficients, which stays accurate for a response far from zero.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE
from stickbreak.kernels.math.linalg import cholesky, solve_lower, solve_transposed, weighted_dot
from stickbreak.kernels.math.random_variates import sample_normal


class RegressionBlock(NamedTuple):
    """The prior and design matrix of a `SharedCoefficientPrior`, with scratch space.

    Attributes
    ----------
    prior
        Row 0 holds the coefficients' prior means, and row 1 their precisions.
    rows
        For each data row: the response minus the offset, the current residual, and the precision.
    system
        The step's precision matrix. The last row is its information vector, the precision times the mean.
    has_overlap
        Whether two features are both nonzero in any row. Most pairs of group indicators are not.
    """

    design: np.ndarray
    prior: np.ndarray
    rows: np.ndarray
    system: np.ndarray
    has_overlap: np.ndarray


REGRESSION_RESPONSE, REGRESSION_RESIDUAL, REGRESSION_PRECISION = 0, 1, 2
REGRESSION_BLOCK_SIZE = 8 * ROW_BLOCK_SIZE


@inlined
def initialize_normal_equations(system: np.ndarray, prior: np.ndarray, coefficients: np.ndarray) -> None:
    """Set `system` to the normal equations of the step from `coefficients` under `prior` alone."""
    for j in range(len(coefficients)):
        for m in range(j):
            system[j, m] = 0.0
        system[j, j] = prior[1, j]
        system[-1, j] = prior[1, j] * (prior[0, j] - coefficients[j])


@kernel
def build_normal_equations(block: RegressionBlock, coefficients: np.ndarray) -> None:
    """Build `block.system` from the prior, and from the residuals and precisions in `block.rows`."""
    coefficient_count, system = len(coefficients), block.system
    initialize_normal_equations(system, block.prior, coefficients)
    for start in range(0, block.rows.shape[1], REGRESSION_BLOCK_SIZE):
        precisions = block.rows[REGRESSION_PRECISION, start : start + REGRESSION_BLOCK_SIZE]
        for j in range(coefficient_count):
            column = block.design[j, start:]
            system[coefficient_count, j] += weighted_dot(precisions, column, block.rows[REGRESSION_RESIDUAL, start:])
            for m in range(j + 1):
                if block.has_overlap[j, m]:
                    system[j, m] += weighted_dot(precisions, column, block.design[m, start:])


@kernel
def sample_coefficient_step(system: np.ndarray, prior: np.ndarray, coefficients: np.ndarray, rng: Generator) -> None:
    """Sample a step from the normal equations in `system`, add it to `coefficients`, and store it in `system[-1]`."""
    cholesky_factor, step = system[:-1], system[-1]
    cholesky(cholesky_factor, prior[1])
    solve_lower(cholesky_factor, step)
    for j in range(len(step)):
        step[j] += sample_normal(rng)
    solve_transposed(cholesky_factor, step)
    for j in range(len(step)):
        coefficients[j] += step[j]


@kernel
def compute_residuals(block: RegressionBlock, coefficients: np.ndarray, residuals: np.ndarray) -> None:
    """Write the response minus `coefficients @ block.design` to `residuals`."""
    for i in range(len(residuals)):
        residuals[i] = block.rows[REGRESSION_RESPONSE, i]
    for j in range(len(coefficients)):
        coefficient, column = coefficients[j], block.design[j]
        for i in range(len(residuals)):
            residuals[i] -= coefficient * column[i]


@inlined
def sample_shared_coefficients(
    block: RegressionBlock, coefficients: np.ndarray, residuals: np.ndarray, rng: Generator
) -> None:
    """Update `coefficients` with `sample_coefficient_step`, and recompute `residuals`."""
    sample_coefficient_step(block.system, block.prior, coefficients, rng)
    compute_residuals(block, coefficients, residuals)
