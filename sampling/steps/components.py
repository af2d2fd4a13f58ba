"""Blocks for conjugate components and their shared regression."""

import numpy as np

from stickbreak.compiler.priors.components.multivariate_normal import MultivariateNormalPrior
from stickbreak.compiler.priors.components.normal import NormalPrior
from stickbreak.compiler.priors.components.poisson import PoissonPrior
from stickbreak.compiler.priors.components.student_t import StudentTPrior
from stickbreak.compiler.priors.components.variances import VariancePrior
from stickbreak.compiler.priors.linear.shared_coefficients import SharedCoefficientPrior
from stickbreak.kernels.components import interface as component_interface
from stickbreak.kernels.components.multivariate_normal import MultivariateBlock
from stickbreak.kernels.components.normal import (
    VARIANCE_FIXED,
    VARIANCE_JOINT,
    VARIANCE_SEPARATE,
    VARIANCE_SHARED,
    NormalBlock,
)
from stickbreak.kernels.components.poisson import PoissonBlock
from stickbreak.kernels.components.student_t import StudentTBlock
from stickbreak.kernels.components.variances import VarianceBlock
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE, MultivariateKernel, NormalKernel, PoissonKernel
from stickbreak.kernels.likelihood.row_mixture import allocate_aligned
from stickbreak.kernels.linear.shared_coefficients import REGRESSION_RESPONSE, RegressionBlock


def create_variance_block(prior: VariancePrior, state: np.ndarray) -> VarianceBlock:
    """Create a block that updates the variances in `state` in place."""
    prior_table, statistics = np.column_stack([prior.shape, prior.scale, prior.floor]), np.zeros((len(prior.shape), 2))
    nonconjugate_parameters = (
        np.hstack([prior.factor, prior.power, prior.nonconjugate_prior.prior[0]])
        if prior.nonconjugate_prior
        else np.empty(0)
    )
    return VarianceBlock(
        state,
        prior_table,
        prior.base_scale.prior[0],
        statistics,
        np.arange(len(statistics)),
        nonconjugate_parameters,
        prior.rv is None,
        prior.is_shared,
    )


def create_regression_block(coefficients: SharedCoefficientPrior, y: np.ndarray) -> RegressionBlock:
    """Create the block for the regression of `y` on the design of `coefficients`."""
    coefficient_count, rows = len(coefficients.sd), np.zeros((3, len(y)))
    rows[REGRESSION_RESPONSE] = y - coefficients.offset
    prior_table = np.stack([coefficients.centre, coefficients.sd**-2.0])
    is_nonzero = (coefficients.design != 0).astype(np.float32)
    return RegressionBlock(
        coefficients.design,
        prior_table,
        rows,
        np.zeros((coefficient_count + 1, coefficient_count)),
        is_nonzero @ is_nonzero.T > 0,
    )


def create_normal_block(prior: NormalPrior, values: np.ndarray, table: np.ndarray, shared: np.ndarray) -> NormalBlock:
    """Create a block of normal components for `values`. It copies `table`, and updates `shared` in place."""
    means, variances, regression = prior.means, prior.variances, create_regression_block(prior.coefficients, values[0])
    return NormalBlock(
        NormalKernel(component_interface.append_proposal_slots(table)),
        (regression.rows[REGRESSION_RESPONSE] - shared[1:] @ regression.design)[None],
        shared,
        np.column_stack([means.centre, variances.shape, variances.scale, variances.floor, means.variance_factors]),
        variances.base_scale.prior[0],
        np.stack([np.log(means.probabilities)] * 2),
        np.zeros((len(table), 2 + len(shared))),
        np.full(3, np.nan),
        regression,
        VARIANCE_FIXED
        if variances.rv is None
        else VARIANCE_SHARED
        if variances.is_shared
        else VARIANCE_SEPARATE
        if prior.is_semiconjugate
        else VARIANCE_JOINT,
        means.scales_with_variance,
        prior.is_ordered,
    )


def create_multivariate_block(
    prior: MultivariateNormalPrior, values: np.ndarray, table: np.ndarray, shared: np.ndarray
) -> MultivariateBlock:
    """Create a block of multivariate normal components. It copies `table`, and updates `shared` in place."""
    covariance_prior, d = prior.covariances, len(values)
    return MultivariateBlock(
        MultivariateKernel(
            component_interface.append_proposal_slots(table), allocate_aligned(d + 1, ROW_BLOCK_SIZE, np.float64)
        ),
        values,
        shared,
        prior.centre,
        prior.variance_ratios,
        covariance_prior.nu,
        covariance_prior.scale,
        np.linalg.diagonal(np.linalg.cholesky(covariance_prior.scale)) ** 2,
        covariance_prior.floor,
        covariance_prior.base_scale.prior,
        np.stack([np.log(prior.probabilities)] * 2),
        np.zeros((d, d)),
        np.zeros((2, d)),
    )


def create_poisson_block(
    prior: PoissonPrior, values: np.ndarray, table: np.ndarray, shared: np.ndarray
) -> PoissonBlock:
    """Create a block of Poisson components for `values`, from a copy of `table`."""
    level_log_probabilities = np.stack([np.log(prior.probabilities)] * 2)
    return PoissonBlock(
        PoissonKernel(component_interface.append_proposal_slots(table)),
        values,
        shared,
        prior.shapes,
        prior.rates,
        level_log_probabilities,
    )


def create_student_t_block(
    prior: StudentTPrior, values: np.ndarray, table: np.ndarray, shared: np.ndarray
) -> StudentTBlock:
    """Create the block of a Student's t regression for `values`. It copies `table`, and updates `shared` in place."""
    normal = create_normal_block(prior.normal, values, table, shared)
    nu_prior = prior.nu.prior[0].copy()
    nu_prior[1:3] *= 1 / prior.nu_factor, prior.nu_factor
    return StudentTBlock(normal.kernel, normal.values, normal.shared, normal, nu_prior)
