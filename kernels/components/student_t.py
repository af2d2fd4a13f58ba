"""Gibbs sampling of a regression with Student-t residuals, as a gamma scale mixture of normals.

Row `i` has a latent precision with conditional `Gamma((nu + 1) / 2, (nu + residual_i**2 / variance) / 2)`. Geweke
(1993), Journal of Applied Econometrics 8, S19-S40.
"""

from math import lgamma, log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.normal import VARIANCE_FIXED, NormalBlock, sample_variance
from stickbreak.kernels.components.normal_updates import update_base_scale
from stickbreak.kernels.jit.decorators import kernel
from stickbreak.kernels.likelihood.families import COMPONENT_NU, COMPONENT_VARIANCE, NormalKernel
from stickbreak.kernels.linear.shared_coefficients import (
    REGRESSION_PRECISION,
    REGRESSION_RESIDUAL,
    build_normal_equations,
    sample_shared_coefficients,
)
from stickbreak.kernels.math.random_variates import sample_gamma
from stickbreak.kernels.mcmc.hyperparameters import compute_log_hyperprior
from stickbreak.kernels.mcmc.slice import make_positive_slice_sampler


class StudentTBlock(NamedTuple):
    """The state and prior of a `StudentTPrior`. `kernel`, `values` and `shared` are those of `normal`."""

    kernel: NormalKernel
    values: np.ndarray
    shared: np.ndarray
    normal: NormalBlock
    nu_prior: np.ndarray


@kernel
def _compute_nu_log_density(nu: float, prior: np.ndarray, residuals: np.ndarray, variance: float) -> float:
    log_product, product, inverse_scale = 0.0, 1.0, 1 / (nu * variance)
    for i in range(len(residuals)):
        product *= 1 + residuals[i] ** 2 * inverse_scale
        if product > 1e100:
            log_product, product = log_product + log(product), 1.0
    log_normalizer = lgamma((nu + 1) / 2) - lgamma(nu / 2) - 0.5 * log(nu)
    return (
        compute_log_hyperprior(nu, prior)
        + len(residuals) * log_normalizer
        - (nu + 1) / 2 * (log_product + log(product))
    )


_slice_sample_nu = make_positive_slice_sampler(_compute_nu_log_density)


@kernel
def update_student_t(block: StudentTBlock, slots: np.ndarray, rng: Generator) -> None:
    """Slice sample `nu` with the latent precisions marginalized, then sample the precisions.

    The variance and the coefficients then have conjugate updates. `slots` lists the only component.
    """
    normal, parameters, residuals = block.normal, block.kernel.table[0], block.values[0]
    rows, sum_squares = normal.regression.rows, 0.0
    if block.nu_prior[0]:
        parameters[COMPONENT_NU] = _slice_sample_nu(
            rng, parameters[COMPONENT_NU], (block.nu_prior, residuals, parameters[COMPONENT_VARIANCE])
        )
    for i in range(len(residuals)):
        rows[REGRESSION_RESIDUAL, i] = residuals[i]
        rows[REGRESSION_PRECISION, i] = (
            2
            * sample_gamma(rng, (parameters[COMPONENT_NU] + 1) / 2)
            / (parameters[COMPONENT_NU] + residuals[i] ** 2 / parameters[COMPONENT_VARIANCE])
        )
        sum_squares += rows[REGRESSION_PRECISION, i] * residuals[i] ** 2
    if normal.variance_mode != VARIANCE_FIXED:
        parameters[COMPONENT_VARIANCE] = sample_variance(normal, 0, float(len(residuals)), sum_squares, rng)
        update_base_scale(normal, slots, rng)
    for i in range(len(residuals)):
        rows[REGRESSION_PRECISION, i] /= parameters[COMPONENT_VARIANCE]
    build_normal_equations(normal.regression, block.shared[1:])
    sample_shared_coefficients(normal.regression, block.shared[1:], residuals, rng)
