"""Softmax gates of random functions, or of fixed linear combinations of them.

The coefficients of all functions are sampled jointly with the labels marginalized, by HMC or by `split_hmc`. The labels
are then sampled given the coefficients.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE
from stickbreak.kernels.likelihood.gated import apply_softmax
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.linear.coefficient_priors import (
    CoefficientBlock,
    refresh_scales,
    sample_centres,
    sample_scale_hyperparameters,
    shift_hyperparameter_noncentred,
    write_coefficient_state,
)
from stickbreak.kernels.math.categorical import sample_row_components
from stickbreak.kernels.math.counter_rng import sample_stream_key
from stickbreak.kernels.math.linalg import combine_features, project_onto_features
from stickbreak.kernels.mcmc.hmc import HmcWorkspace, compute_gate_gradient, run_hmc_step
from stickbreak.kernels.mcmc.split_hmc import (
    LaplaceApproximation,
    adapt_approximation,
    add_information,
    update_by_laplace,
)
from stickbreak.kernels.trace import write_vector
from stickbreak.kernels.weights.gated.tree import GateTree, sum_log_branch_mixture
from stickbreak.kernels.weights.gated.updates import perturb_hyperparameter, refresh_gates, swap_experts, update_gates
from stickbreak.kernels.weights.interface import record_weights, resume_weights

SOFTMAX_STEP_SIZE, SOFTMAX_LEAPFROG_COUNT = 0.35, 6
LAPLACE_FIT_PROBABILITY, STANDARD_HMC_PROBABILITY = 0.2, 0.1
"""With a Laplace approximation, the fractions of warm-up sweeps that adapt it and of all sweeps that bypass it."""


class SoftmaxGates(NamedTuple):
    """The state and prior of a `FunctionGatePrior` with a softmax, and the workspace for a block of rows.

    Attributes
    ----------
    loadings, transposed_loadings
        The matrix of shape (function, expert), and its transpose.
    values
        One row per function for its values, then two scratch rows, a row of ones and a row of zeros.
    loading_products
        The workspace for the elementwise product of two functions' loadings.
    """

    coefficient_block: CoefficientBlock
    alpha: np.ndarray
    features: np.ndarray
    loadings: np.ndarray
    transposed_loadings: np.ndarray
    units: np.ndarray
    hmc_workspace: HmcWorkspace
    values: np.ndarray
    scratch: MixtureScratch
    laplace: LaplaceApproximation
    loading_products: np.ndarray


@kernel
def _compute_block_weights(gates: SoftmaxGates, gate_tree: GateTree, start: int, block_size: int) -> None:
    """Write the weights of a block of rows to `scratch.scores`, and the rows' likelihoods to `scratch.row_sum`."""
    weights, likelihoods = gates.scratch.scores, gates.scratch.row_sum
    for unit in gates.units:
        combine_features(
            gates.features, gates.coefficient_block.coefficients[unit], start, gates.values[unit], block_size
        )
    for k in range(len(weights)):
        combine_features(gates.values, gates.transposed_loadings[k], 0, weights[k], block_size)
    apply_softmax(weights, len(weights), gates.scratch.row_max, likelihoods, block_size)
    for i in range(block_size):
        likelihoods[i] = 1e-37
    for k in range(len(weights)):
        expert_weights, density = weights[k], gate_tree.subtree_likelihoods[k, start:]
        for i in range(block_size):
            likelihoods[i] += expert_weights[i] * density[i]


@inlined
def _compute_block_log_likelihood(gates: SoftmaxGates, block_size: int) -> float:
    return sum_log_branch_mixture(
        gates.values[-2], gates.scratch.row_sum, gates.values[-1], gates.values[-1], block_size
    )


@implements(refresh_gates, SoftmaxGates)
def _refresh_gates(gates: SoftmaxGates, gate_tree: GateTree) -> float:
    total = 0.0
    for start in range(0, gate_tree.subtree_likelihoods.shape[1], ROW_BLOCK_SIZE):
        block_size = min(ROW_BLOCK_SIZE, gate_tree.subtree_likelihoods.shape[1] - start)
        _compute_block_weights(gates, gate_tree, start, block_size)
        total += _compute_block_log_likelihood(gates, block_size)
    return total


@implements(perturb_hyperparameter, SoftmaxGates)
def _perturb_hyperparameter(gates: SoftmaxGates, gate_tree: GateTree, index: int, step: float) -> float:
    return shift_hyperparameter_noncentred(gates.coefficient_block, index, step, gates.units[:0], gates.units)


@implements(compute_gate_gradient, SoftmaxGates)
def _compute_gate_gradient(
    gates: SoftmaxGates, gate_tree: GateTree, first_unit: int, row_count: int, gradient: np.ndarray, needs_value: bool
) -> float:
    weights, row_buffer, total = gates.scratch.scores, gates.scratch.row_sum, 0.0
    for unit in gates.units:
        for m in range(len(gates.features)):
            gradient[unit, m] = 0.0
    for start in range(0, row_count, ROW_BLOCK_SIZE):
        block_size = min(ROW_BLOCK_SIZE, row_count - start)
        _compute_block_weights(gates, gate_tree, start, block_size)
        total += _compute_block_log_likelihood(gates, block_size) if needs_value else 0.0
        for i in range(block_size):
            row_buffer[i] = np.float32(1.0) / row_buffer[i]
        for k in range(len(weights)):
            derivatives, density = weights[k], gate_tree.subtree_likelihoods[k, start:]
            for i in range(block_size):
                derivatives[i] *= density[i] * row_buffer[i] - np.float32(1.0)
        for unit in gates.units:
            combine_features(weights, gates.loadings[unit], 0, row_buffer, block_size)
            project_onto_features(gates.features, len(gates.features), start, row_buffer, block_size, gradient[unit])
    return total


@implements(add_information, SoftmaxGates)
def _add_information(gates: SoftmaxGates, gate_tree: GateTree, curvature: np.ndarray, weight: float) -> None:
    """Add `weight` times the Fisher information of the labels to the lower triangle of `curvature`.

    A row contributes the covariance of the loadings under its weights, times the outer product of its features.
    """
    weights, means, feature_count = gates.scratch.scores, gates.values, len(gates.features)
    covariance, weighted_feature = gates.values[-4], gates.values[-3]
    for start in range(0, gate_tree.subtree_likelihoods.shape[1], ROW_BLOCK_SIZE):
        block_size = min(ROW_BLOCK_SIZE, gate_tree.subtree_likelihoods.shape[1] - start)
        _compute_block_weights(gates, gate_tree, start, block_size)
        for unit in gates.units:
            combine_features(weights, gates.loadings[unit], 0, means[unit], block_size)
            for other_unit in range(unit + 1):
                for k in range(len(weights)):
                    gates.loading_products[k] = gates.loadings[unit, k] * gates.loadings[other_unit, k]
                combine_features(weights, gates.loading_products, 0, covariance, block_size)
                for i in range(block_size):
                    covariance[i] = np.float32(weight) * (covariance[i] - means[unit, i] * means[other_unit, i])
                for m in range(feature_count):
                    feature, out = (
                        gates.features[m, start:],
                        curvature[unit * feature_count + m, other_unit * feature_count :],
                    )
                    for i in range(block_size):
                        weighted_feature[i] = covariance[i] * feature[i]
                    project_onto_features(
                        gates.features,
                        m + 1 if other_unit == unit else feature_count,
                        start,
                        weighted_feature,
                        block_size,
                        out,
                    )


@inlined
def _sample_labels(gates: SoftmaxGates, gate_tree: GateTree, rng: Generator) -> None:
    scratch, key, spans, labels = gates.scratch, sample_stream_key(rng), gate_tree.spans, gate_tree.scratch_rows
    for k in range(len(spans)):
        spans[k, 1] = 0
    for start in range(0, len(labels), ROW_BLOCK_SIZE):
        block_size = min(ROW_BLOCK_SIZE, len(labels) - start)
        _compute_block_weights(gates, gate_tree, start, block_size)
        for k in range(len(spans)):
            for i in range(block_size):
                scratch.scores[k, i] = scratch.scores[k, i] * gate_tree.subtree_likelihoods[k, start + i] + (
                    scratch.scores[k - 1, i] if k else 0
                )
        sample_row_components(
            scratch.scores, scratch.row_sum, scratch.sampled_indices, len(spans), block_size, key, start
        )
        for i in range(block_size):
            labels[start + i] = scratch.sampled_indices[i]
            spans[scratch.sampled_indices[i], 1] += 1
    start = 0
    for k in range(len(spans)):
        spans[k, 0], spans[k, 1], start = start, start, start + spans[k, 1]
    for i in range(len(labels)):
        gate_tree.rows[spans[labels[i], 1]] = i
        spans[labels[i], 1] += 1


@implements(update_gates, SoftmaxGates)
def _update_gates(gates: SoftmaxGates, gate_tree: GateTree, adaptation_rate: float, rng: Generator) -> None:
    if adaptation_rate and len(gates.laplace.information) and rng.random() < LAPLACE_FIT_PROBABILITY:
        adapt_approximation(gates, gate_tree)
    if gates.laplace.point_count[0] and rng.random() > STANDARD_HMC_PROBABILITY:
        update_by_laplace(gates, gate_tree, adaptation_rate, rng)
    else:
        run_hmc_step(
            gates,
            gate_tree,
            0,
            gate_tree.subtree_likelihoods.shape[1],
            SOFTMAX_STEP_SIZE,
            SOFTMAX_LEAPFROG_COUNT,
            adaptation_rate,
            rng,
        )
        sample_centres(gates.coefficient_block, gates.units, rng)
        sample_scale_hyperparameters(gates.coefficient_block, gates.units, rng)
    _sample_labels(gates, gate_tree, rng)


@implements(swap_experts, SoftmaxGates, inline=True)
def _swap_experts(gates: SoftmaxGates, gate_tree: GateTree, rng: Generator) -> tuple[int, int]:
    return 0, 0


@implements(resume_weights, SoftmaxGates, inline=True)
def _resume_weights(gates: SoftmaxGates, gate_tree: GateTree) -> None:
    refresh_scales(gates.coefficient_block)


@implements(record_weights, SoftmaxGates, inline=True)
def _record_weights(gates: SoftmaxGates, gate_tree: GateTree, state: np.ndarray, labels: np.ndarray) -> int:
    return write_vector(state, write_coefficient_state(state, 0, gates.coefficient_block, gate_tree.order), gates.alpha)
