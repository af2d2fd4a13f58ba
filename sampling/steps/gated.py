"""Blocks for the gates and experts of a density regression."""

import numpy as np

from stickbreak.compiler.model_spec import ModelState
from stickbreak.compiler.priors.components.linear_experts import ExpertPrior
from stickbreak.compiler.priors.linear.basis_coefficients import BasisCoefficientPrior
from stickbreak.compiler.priors.weights.gated import FunctionGatePrior, KernelGatePrior
from stickbreak.kernels.components.linear_experts import ExpertBlock
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch, allocate_aligned
from stickbreak.kernels.linear.coefficient_priors import CoefficientBlock
from stickbreak.kernels.mcmc.hmc import HmcWorkspace
from stickbreak.kernels.mcmc.split_hmc import LaplaceApproximation
from stickbreak.kernels.weights.gated.binary import BinaryGates
from stickbreak.kernels.weights.gated.gaussian_kernel import KernelGateBlock
from stickbreak.kernels.weights.gated.softmax import SoftmaxGates
from stickbreak.kernels.weights.gated.tree import allocate_padded_table
from stickbreak.sampling.steps.components import create_variance_block


def create_coefficient_block(prior: BasisCoefficientPrior, state: ModelState) -> CoefficientBlock:
    """Create a block that updates the basis coefficients, centres and hyperparameters of `state` in place."""
    log_scales, scales, sums_of_squares = (
        np.zeros_like(prior.base_log_scales),
        np.ones_like(prior.base_log_scales),
        np.zeros((2, *prior.base_log_scales.shape)),
    )
    prior_arrays = prior.centre_prior, prior.hyperprior, prior.base_log_scales, prior.powers, prior.rates
    coefficients, centres, hyperparameters, *_ = state
    return CoefficientBlock(coefficients, centres, hyperparameters, *prior_arrays, log_scales, scales, sums_of_squares)


def create_expert_block(prior: ExpertPrior, state: ModelState, design: np.ndarray, y: np.ndarray) -> ExpertBlock:
    """Create a block that updates the experts of `state` in place, for the regression of `y` on `design`."""
    basis_prior, feature_count, padding = prior.basis_prior, len(prior.basis_prior.random_features), (0, -len(y) % 16)
    *_, hyperparameters, variances = state
    return ExpertBlock(
        create_coefficient_block(basis_prior, state),
        create_variance_block(prior.variances, variances),
        np.pad(design[basis_prior.random_features], ((0, 0), padding)),
        np.pad(y.astype(float), padding),
        basis_prior.fixed_coefficients @ design[:, 0],
        np.zeros((basis_prior.unit_count, feature_count + 1, feature_count + 1)),
        np.arange(basis_prior.unit_count),
        np.full(len(hyperparameters), 0.5),
        np.zeros((feature_count + 1, feature_count)),
        np.zeros((4, feature_count + 1)),
        allocate_aligned(feature_count + 2, ROW_BLOCK_SIZE, np.float64),
        np.zeros(ROW_BLOCK_SIZE, np.float32),
        len(y),
    )


def create_binary_gates(
    prior: FunctionGatePrior, state: ModelState, features: np.ndarray, is_normalized: bool
) -> BinaryGates:
    """Create a block that updates the probit, copula or logistic gates of `state` in place."""
    coefficients, *_, alpha = state
    padded_features, packed_features = allocate_padded_table(*features.shape), allocate_padded_table(*features.shape)
    padded_features[:, : features.shape[1]] = features
    gate_fields = (
        padded_features,
        allocate_padded_table(*features.shape) if is_normalized else padded_features,
        packed_features,
        HmcWorkspace.create(1, len(features)),
        np.zeros((2, *coefficients.shape)),
    )
    coefficient_block = create_coefficient_block(prior.basis_prior, state)
    return BinaryGates(
        coefficient_block, alpha, prior.alpha.prior[0], *gate_fields, prior.alpha_factor, prior.link, is_normalized
    )


def create_softmax_gates(
    prior: FunctionGatePrior, state: ModelState, features: np.ndarray, loadings: np.ndarray, use_laplace: bool
) -> SoftmaxGates:
    """Create a block that updates the softmax gates of `state` in place."""
    *_, alpha = state
    padded_features, (unit_count, expert_count) = allocate_padded_table(*features.shape), loadings.shape
    padded_features[:, : features.shape[1]] = features
    values, hmc_workspace = (
        allocate_padded_table(unit_count + 4, ROW_BLOCK_SIZE),
        HmcWorkspace.create(unit_count, len(features)),
    )
    values[-2], hmc_workspace.gram_matrix[:] = 1.0, features @ features.T
    gate_fields = padded_features, loadings.copy(), loadings.T.copy(), np.arange(unit_count), hmc_workspace, values
    coefficient_block, scratch = (
        create_coefficient_block(prior.basis_prior, state),
        MixtureScratch.create(0, expert_count, np.float32),
    )
    return SoftmaxGates(
        coefficient_block,
        alpha,
        *gate_fields,
        scratch,
        LaplaceApproximation.create(coefficient_block, use_laplace),
        np.zeros(expert_count),
    )


def create_kernel_gates(prior: KernelGatePrior, state: ModelState) -> KernelGateBlock:
    """Create a block that updates the kernel gates of `state` in place."""
    x, packed_features = allocate_padded_table(*prior.x.shape), allocate_padded_table(*prior.x.shape)
    x[:, : prior.x.shape[1]] = prior.x
    prior_arrays = np.ascontiguousarray(prior.prior), prior.relevance_prior, prior.alpha.prior[0]
    gate_table, relevance, alpha = state
    return KernelGateBlock(
        gate_table,
        relevance,
        alpha,
        *prior_arrays,
        x,
        packed_features,
        prior.columns,
        gate_table[0].copy(),
        prior.alpha_factor,
    )
