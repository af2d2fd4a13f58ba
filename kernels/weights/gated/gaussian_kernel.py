"""Gates of the kernel stick-breaking process, with Gaussian kernels. A constant fraction is a kernel of no predictors.

The model is from Dunson and Park (2008), Biometrika 95, 307-323. A gate's hazard, width and centre are sampled given
the rows that arrive at it, with their branches marginalized, by preconditioned Crank-Nicolson steps: Cotter, Roberts,
Stuart and White (2013), Statistical Science 28, 424-446.
"""

from math import exp, expm1, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import KERNEL_CENTRES, KERNEL_HAZARD, KERNEL_LOG_WIDTH
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.linear.coefficient_priors import compute_normal_log_ratio
from stickbreak.kernels.math.categorical import pad_to_vector_width
from stickbreak.kernels.math.links import LINK_EXPONENTIAL, apply_link
from stickbreak.kernels.math.random_variates import sample_normal
from stickbreak.kernels.mcmc.hyperparameters import compute_log_hyperprior, sample_base_scale
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.trace import write_ordered_rows, write_vector
from stickbreak.kernels.weights.gated.tree import (
    DEPTH_REQUIRED,
    GATE_COMPLEMENT,
    GATE_FRACTION,
    GATE_SCORE,
    GateTree,
    compute_buffer_log_likelihood,
    gather_features,
    get_active_gates,
)
from stickbreak.kernels.weights.gated.updates import (
    compute_gate_log_likelihood,
    compute_tree_log_likelihood,
    perturb_hyperparameter,
    refresh_gates,
    swap_experts,
    update_gate,
    update_gates,
    update_gates_top_down,
)
from stickbreak.kernels.weights.interface import record_weights, resume_weights


class KernelGateBlock(NamedTuple):
    """The state and prior of a `KernelGatePrior`.

    `packed_features` is the workspace for the predictors of one gate's rows, and `proposal` for a row of `table`.
    """

    table: np.ndarray
    relevance: np.ndarray
    alpha: np.ndarray
    prior: np.ndarray
    relevance_prior: np.ndarray
    alpha_prior: np.ndarray
    x: np.ndarray
    packed_features: np.ndarray
    columns: np.ndarray
    proposal: np.ndarray
    alpha_factor: float


@kernel
def evaluate_kernel_gate(
    gates: KernelGateBlock,
    parameters: np.ndarray,
    x: np.ndarray,
    scores: np.ndarray,
    fractions: np.ndarray,
    complements: np.ndarray,
    padded_count: int,
) -> None:
    """Fill `fractions` and `complements` at the predictors `x`, for `parameters` laid out as a row of `gates.table`."""
    if not len(x):
        fraction, complement = (
            np.float32(max(-expm1(-parameters[KERNEL_HAZARD]), 1e-35)),
            np.float32(max(exp(-parameters[KERNEL_HAZARD]), 1e-35)),
        )
        for i in range(padded_count):
            fractions[i], complements[i] = fraction, complement
        return
    log_height = (
        log(-expm1(-parameters[KERNEL_HAZARD])) if parameters[KERNEL_HAZARD] < 20 else -exp(-parameters[KERNEL_HAZARD])
    )
    for i in range(padded_count):
        scores[i] = log_height
    squared_norm = 0.0
    for column in gates.columns:
        squared_norm += gates.relevance[column] ** 2
    for j in range(len(x)):
        centre, predictor = np.float32(parameters[KERNEL_CENTRES + j]), x[j]
        curvature = np.float32(
            gates.relevance[gates.columns[j]] ** 2 * exp(-2 * parameters[KERNEL_LOG_WIDTH]) / (2 * squared_norm)
        )
        for i in range(padded_count):
            scores[i] -= curvature * (predictor[i] - centre) * (predictor[i] - centre)
    apply_link(LINK_EXPONENTIAL, 1.0, scores, fractions, complements, padded_count)


@implements(refresh_gates, KernelGateBlock)
def _refresh_gates(gates: KernelGateBlock, gate_tree: GateTree) -> float:
    scores = gate_tree.buffers[GATE_SCORE]
    for gate in get_active_gates(gate_tree):
        evaluate_kernel_gate(
            gates,
            gates.table[gate],
            gates.x,
            scores,
            gate_tree.fractions[gate],
            gate_tree.complements[gate],
            len(scores),
        )
    return compute_tree_log_likelihood(gates, gate_tree)


@implements(perturb_hyperparameter, KernelGateBlock)
def _perturb_hyperparameter(gates: KernelGateBlock, gate_tree: GateTree, index: int, step: float) -> float:
    if index < len(gates.relevance) > 1:
        mean, sd = gates.relevance_prior[0, index], gates.relevance_prior[1, index]
        gates.relevance[index] *= exp(step)
        return compute_normal_log_ratio(log(gates.relevance[index]) - step, step, mean, sd)
    previous_log_prior = compute_log_hyperprior(gates.alpha[0], gates.alpha_prior)
    gates.alpha[0] *= exp(step)
    for gate in range(len(gates.table)):
        gates.table[gate, KERNEL_HAZARD] *= exp(-step)
    return compute_log_hyperprior(gates.alpha[0], gates.alpha_prior) - previous_log_prior + step


@kernel
def _propose_parameters(gates: KernelGateBlock, parameter_index: int, proposal_scale: float, rng: Generator) -> None:
    """Apply a prior-reversible step to the hazard, log width or centre in `gates.proposal`.

    `parameter_index` is a `KERNEL_*` constant. A `proposal_scale` of 1 gives an independent draw from the prior.
    """
    proposal, prior = gates.proposal, gates.prior
    for j in range(parameter_index, len(proposal) if parameter_index == KERNEL_CENTRES else parameter_index + 1):
        if j == KERNEL_HAZARD:
            # A standard exponential variate is half the squared norm of two standard normal variates.
            concentration = gates.alpha_factor * gates.alpha[0]
            radial = sqrt(2 * concentration * proposal[j] * (1 - proposal_scale**2)) + proposal_scale * sample_normal(
                rng
            )
            proposal[j] = (radial**2 + (proposal_scale * sample_normal(rng)) ** 2) / (2 * concentration)
        else:
            proposal[j] = (
                prior[0, j]
                + sqrt(1 - proposal_scale**2) * (proposal[j] - prior[0, j])
                + proposal_scale * prior[1, j] * sample_normal(rng)
            )


@inlined
def _evaluate_parameters(
    gates: KernelGateBlock, gate_tree: GateTree, parameters: np.ndarray, padded_count: int
) -> float:
    evaluate_kernel_gate(
        gates,
        parameters,
        gates.packed_features,
        gate_tree.buffers[GATE_SCORE],
        gate_tree.buffers[GATE_FRACTION],
        gate_tree.buffers[GATE_COMPLEMENT],
        padded_count,
    )
    return compute_buffer_log_likelihood(gate_tree, padded_count)


@implements(compute_gate_log_likelihood, KernelGateBlock)
def _compute_gate_log_likelihood(gates: KernelGateBlock, gate_tree: GateTree, gate: int, rows: np.ndarray) -> float:
    gather_features(gates.x, rows, gates.packed_features)
    return _evaluate_parameters(gates, gate_tree, gates.table[gate], pad_to_vector_width(len(rows)))


@implements(update_gate, KernelGateBlock)
def _update_gate(
    gates: KernelGateBlock, gate_tree: GateTree, gate: int, rows: np.ndarray, adaptation_rate: float, rng: Generator
) -> None:
    """Update `gate` with random step sizes, from the prior's scale down to the posterior's, so that none is tuned."""
    padded_count, parameters, accepted = pad_to_vector_width(len(rows)), gates.table[gate], True
    current, log_scale_range = compute_gate_log_likelihood(gates, gate_tree, gate, rows), 0.5 * log(len(rows) + 10)
    for iteration in range(4 + len(gates.x) if len(gates.x) else 2):
        write_vector(gates.proposal, 0, parameters)
        proposal_scale = min(exp(log_scale_range * (0.2 - 1.2 * rng.random())), 1.0)
        _propose_parameters(gates, iteration % 3 if len(gates.x) else KERNEL_HAZARD, proposal_scale, rng)
        proposed = _evaluate_parameters(gates, gate_tree, gates.proposal, padded_count)
        accepted = accept_proposal(rng, proposed - current)
        if accepted:
            current = proposed
            write_vector(parameters, 0, gates.proposal)
    if not accepted:
        _evaluate_parameters(gates, gate_tree, parameters, padded_count)


@inlined
def _rescale_relevance(gates: KernelGateBlock, rng: Generator) -> None:
    """Sample a common factor of all relevances from its conditional. The kernels are invariant to this factor."""
    precision = information = 0.0
    for j in range(len(gates.relevance)):
        precision += gates.relevance_prior[1, j] ** -2
        information += (gates.relevance_prior[0, j] - log(gates.relevance[j])) / gates.relevance_prior[1, j] ** 2
    step = information / precision + sample_normal(rng) / sqrt(precision)
    for j in range(len(gates.relevance)):
        gates.relevance[j] *= exp(step)


@implements(update_gates, KernelGateBlock)
def _update_gates(gates: KernelGateBlock, gate_tree: GateTree, adaptation_rate: float, rng: Generator) -> None:
    occupied_count, total_hazard = update_gates_top_down(gates, gate_tree, adaptation_rate, rng), 0.0
    for gate in gate_tree.sorted_gates[:occupied_count]:
        total_hazard += gates.table[gate, KERNEL_HAZARD]
    gates.alpha[0] = sample_base_scale(
        rng, gates.alpha[0], gates.alpha_prior, occupied_count, gates.alpha_factor * total_hazard, 0, 1.0, np.inf
    )
    _rescale_relevance(gates, rng)
    for gate in gate_tree.sorted_gates[occupied_count : gate_tree.depths[DEPTH_REQUIRED]]:
        for parameter_index in range(KERNEL_CENTRES + 1):
            _propose_parameters(gates, parameter_index, 1.0, rng)
        write_vector(gates.table[gate], 0, gates.proposal)


@implements(swap_experts, KernelGateBlock, inline=True)
def _swap_experts(gates: KernelGateBlock, gate_tree: GateTree, rng: Generator) -> tuple[int, int]:
    return 0, 0


@implements(resume_weights, KernelGateBlock, inline=True)
def _resume_weights(gates: KernelGateBlock, gate_tree: GateTree) -> None:
    """Do nothing: the block caches no derived values between sweeps."""


@implements(record_weights, KernelGateBlock, inline=True)
def _record_weights(gates: KernelGateBlock, gate_tree: GateTree, state: np.ndarray, labels: np.ndarray) -> int:
    return write_vector(
        state,
        write_vector(state, write_ordered_rows(state, 0, gates.table, gate_tree.order[:-1]), gates.relevance),
        gates.alpha,
    )
