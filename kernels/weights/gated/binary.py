"""Binary gates of a stick or a tree whose scores are random functions, with a probit, copula or logistic link.

The coefficients of a gate are sampled given the rows that arrive at it, with their branches marginalized. The update is
HMC or, for a gate with few rows, the preconditioned Crank-Nicolson (pCN) algorithm of Cotter, Roberts, Stuart and White
(2013), Statistical Science 28, 424-446.
"""

from math import exp, sqrt
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.linear.coefficient_priors import (
    CoefficientBlock,
    compute_normal_log_ratio,
    get_unit_scales,
    refresh_scales,
    sample_centres,
    sample_prior_coefficients,
    sample_scale_hyperparameters,
    shift_hyperparameter_noncentred,
    write_coefficient_state,
)
from stickbreak.kernels.math.categorical import pad_to_vector_width
from stickbreak.kernels.math.linalg import combine_features, project_onto_features
from stickbreak.kernels.math.links import apply_link, compute_inverse_prior_sd
from stickbreak.kernels.math.random_variates import sample_normal
from stickbreak.kernels.mcmc.hmc import HmcWorkspace, compute_gate_gradient, compute_gram_matrix, run_hmc_step
from stickbreak.kernels.mcmc.hyperparameters import compute_log_hyperprior
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.trace import write_vector
from stickbreak.kernels.weights.gated.leaf_swap import try_leaf_swap
from stickbreak.kernels.weights.gated.tree import (
    DEPTH_DEFAULT,
    DEPTH_REQUIRED,
    GATE_COMPLEMENT,
    GATE_FIRST_LIKELIHOOD,
    GATE_FRACTION,
    GATE_SCORE,
    GATE_SECOND_LIKELIHOOD,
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

BINARY_STEP_SIZE, BINARY_LEAPFROG_COUNT = 0.75, 7
HMC_ROW_THRESHOLD, PCN_STEP_COUNT = 32.0, 3
SCORE_SHIFT_PER_LOG_ALPHA = 0.85
"""The approximate increase in a copula's scores that keeps the weights constant, per unit of `log(alpha)`."""


class BinaryGates(NamedTuple):
    """The state and prior of a `FunctionGatePrior` with binary gates.

    Attributes
    ----------
    raw_features, features, packed_features
        The features; those divided by the functions' standard deviation if `is_normalized`; and those of one gate's
        rows.
    saved_coefficients
        The workspace for the previous coefficients, and for their whitened values in a leaf swap.
    hmc_row_threshold
        A gate with `n` rows uses HMC with probability `min(n / hmc_row_threshold, 1)`, and otherwise pCN steps.
    """

    coefficient_block: CoefficientBlock
    alpha: np.ndarray
    alpha_prior: np.ndarray
    raw_features: np.ndarray
    features: np.ndarray
    packed_features: np.ndarray
    hmc_workspace: HmcWorkspace
    saved_coefficients: np.ndarray
    alpha_factor: float
    link: int
    is_normalized: bool
    hmc_row_threshold: float = HMC_ROW_THRESHOLD


@inlined
def _compute_copula_power(gates: BinaryGates) -> float:
    return 1 / (gates.alpha_factor * gates.alpha[0])


@kernel
def _normalize_features(gates: BinaryGates, inverse_sds: np.ndarray) -> None:
    compute_inverse_prior_sd(gates.raw_features, gates.coefficient_block.scales[0], 0, inverse_sds, len(inverse_sds))
    for m in range(len(gates.raw_features)):
        for i in range(len(inverse_sds)):
            gates.features[m, i] = gates.raw_features[m, i] * inverse_sds[i]


@implements(refresh_gates, BinaryGates)
def _refresh_gates(gates: BinaryGates, gate_tree: GateTree) -> float:
    scores = gate_tree.buffers[GATE_SCORE]
    if gates.is_normalized:
        _normalize_features(gates, scores)
    for gate in get_active_gates(gate_tree):
        combine_features(gates.features, gates.coefficient_block.coefficients[gate], 0, scores, len(scores))
        apply_link(
            gates.link,
            _compute_copula_power(gates),
            scores,
            gate_tree.fractions[gate],
            gate_tree.complements[gate],
            len(scores),
        )
    return compute_tree_log_likelihood(gates, gate_tree)


@implements(perturb_hyperparameter, BinaryGates)
def _perturb_hyperparameter(gates: BinaryGates, gate_tree: GateTree, index: int, step: float) -> float:
    """Move a scale hyperparameter with the coefficients (a non-centred step), or else `alpha`.

    Normalized functions have no update of the hyperparameters given the coefficients, so half of their steps keep the
    coefficients of the first two gates fixed.
    """
    hyperparameter_count, order = len(gates.coefficient_block.hyperparameters), gate_tree.order[:-1]
    if index < hyperparameter_count * (1 + gates.is_normalized):
        centred_count = 2 * (index >= hyperparameter_count)
        return shift_hyperparameter_noncentred(
            gates.coefficient_block, index % hyperparameter_count, step, order[:centred_count], order[centred_count:]
        )
    previous_log_prior = compute_log_hyperprior(gates.alpha[0], gates.alpha_prior)
    gates.alpha[0] *= exp(step)
    log_prior_ratio = (
        _shift_mean_scores(gates, gate_tree, SCORE_SHIFT_PER_LOG_ALPHA * step) if gates.is_normalized else 0.0
    )
    return log_prior_ratio + compute_log_hyperprior(gates.alpha[0], gates.alpha_prior) - previous_log_prior + step


@inlined
def _shift_mean_scores(gates: BinaryGates, gate_tree: GateTree, shift: float) -> float:
    """Add `shift` to the mean score of the gates within the default depth, and return the log prior ratio.

    The coefficients move in the direction of minimum norm under the prior.
    """
    _normalize_features(gates, gate_tree.buffers[GATE_SCORE])  # A rejected step makes `features` stale.
    coefficient_block, means, norm, log_prior_ratio = (
        gates.coefficient_block,
        gates.hmc_workspace.vectors[0, 0, : len(gates.raw_features)],
        0.0,
        0.0,
    )
    for m in range(len(means)):
        means[m] = 0.0
        for i in range(0, gates.features.shape[1], 4):
            means[m] += gates.features[m, i] * 4 / gates.features.shape[1]
        norm += (coefficient_block.scales[0, m] * means[m]) ** 2
    for gate in gate_tree.order[: gate_tree.depths[DEPTH_DEFAULT]]:
        for m in range(len(means)):
            scale = coefficient_block.scales[0, m]
            step = shift * scale**2 * means[m] / norm
            log_prior_ratio += compute_normal_log_ratio(
                coefficient_block.coefficients[gate, m], step, coefficient_block.centres[m], scale
            )
            coefficient_block.coefficients[gate, m] += step
    return log_prior_ratio


@kernel
def _evaluate_gate(gates: BinaryGates, gate_tree: GateTree, gate: int, padded_count: int) -> None:
    buffers = gate_tree.buffers
    combine_features(
        gates.packed_features, gates.coefficient_block.coefficients[gate], 0, buffers[GATE_SCORE], padded_count
    )
    apply_link(
        gates.link,
        _compute_copula_power(gates),
        buffers[GATE_SCORE],
        buffers[GATE_FRACTION],
        buffers[GATE_COMPLEMENT],
        padded_count,
    )


@implements(compute_gate_log_likelihood, BinaryGates)
def _compute_gate_log_likelihood(gates: BinaryGates, gate_tree: GateTree, gate: int, rows: np.ndarray) -> float:
    gather_features(gates.features, rows, gates.packed_features)
    _evaluate_gate(gates, gate_tree, gate, pad_to_vector_width(len(rows)))
    return compute_buffer_log_likelihood(gate_tree, len(rows))


@implements(compute_gate_gradient, BinaryGates)
def _compute_gate_gradient(
    gates: BinaryGates, gate_tree: GateTree, gate: int, padded_count: int, gradient: np.ndarray, needs_value: bool
) -> float:
    _evaluate_gate(gates, gate_tree, gate, padded_count)
    buffers, out = gate_tree.buffers, gradient[0, : len(gates.packed_features)]
    derivatives, fractions, complements, first_likelihoods, second_likelihoods = (
        buffers[GATE_SCORE],
        buffers[GATE_FRACTION],
        buffers[GATE_COMPLEMENT],
        buffers[GATE_FIRST_LIKELIHOOD],
        buffers[GATE_SECOND_LIKELIHOOD],
    )
    for i in range(padded_count):
        derivatives[i] = (
            derivatives[i]
            / (fractions[i] * first_likelihoods[i] + complements[i] * second_likelihoods[i])
            * (first_likelihoods[i] - second_likelihoods[i])
        )
    for m in range(len(out)):
        out[m] = 0.0
    project_onto_features(gates.packed_features, len(out), 0, derivatives, padded_count, out)
    return compute_buffer_log_likelihood(gate_tree, padded_count) if needs_value else 0.0


@inlined
def _run_pcn_steps(gates: BinaryGates, gate_tree: GateTree, gate: int, padded_count: int, rng: Generator) -> bool:
    """Run `PCN_STEP_COUNT` pCN steps on the coefficients of `gate`, and return whether the last was accepted."""
    coefficient_block, previous, accepted = gates.coefficient_block, gates.saved_coefficients[0, gate], True
    coefficients, scales, centres = (
        coefficient_block.coefficients[gate],
        get_unit_scales(coefficient_block, gate),
        coefficient_block.centres,
    )
    _evaluate_gate(gates, gate_tree, gate, padded_count)
    current = compute_buffer_log_likelihood(gate_tree, padded_count)
    for _ in range(PCN_STEP_COUNT):
        write_vector(previous, 0, coefficients)
        correlation = rng.random()
        for m in range(len(previous)):
            coefficients[m] = (
                centres[m]
                + correlation * (previous[m] - centres[m])
                + sqrt(1 - correlation**2) * scales[m] * sample_normal(rng)
            )
        _evaluate_gate(gates, gate_tree, gate, padded_count)
        proposed = compute_buffer_log_likelihood(gate_tree, padded_count)
        accepted = accept_proposal(rng, proposed - current)
        if accepted:
            current = proposed
        else:
            write_vector(coefficients, 0, previous)
    return accepted


@implements(update_gate, BinaryGates)
def _update_gate(
    gates: BinaryGates, gate_tree: GateTree, gate: int, rows: np.ndarray, adaptation_rate: float, rng: Generator
) -> None:
    padded_count = pad_to_vector_width(len(rows))
    gather_features(gates.features, rows, gates.packed_features)
    if len(rows) < gates.hmc_row_threshold * rng.random():
        accepted = _run_pcn_steps(gates, gate_tree, gate, padded_count, rng)
    else:
        compute_gram_matrix(gates.hmc_workspace, gates.packed_features, padded_count)
        accepted = run_hmc_step(
            gates, gate_tree, gate, padded_count, BINARY_STEP_SIZE, BINARY_LEAPFROG_COUNT, adaptation_rate / 4, rng
        )
    if not accepted:
        _evaluate_gate(gates, gate_tree, gate, padded_count)


@implements(update_gates, BinaryGates)
def _update_gates(gates: BinaryGates, gate_tree: GateTree, adaptation_rate: float, rng: Generator) -> None:
    occupied_count = update_gates_top_down(gates, gate_tree, adaptation_rate, rng)
    sample_centres(gates.coefficient_block, gate_tree.sorted_gates[:occupied_count], rng)
    if not gates.is_normalized:
        sample_scale_hyperparameters(gates.coefficient_block, gate_tree.sorted_gates[:occupied_count], rng)
    sample_prior_coefficients(
        gates.coefficient_block, gate_tree.sorted_gates[occupied_count : gate_tree.depths[DEPTH_REQUIRED]], rng
    )


@implements(swap_experts, BinaryGates, inline=True)
def _swap_experts(gates: BinaryGates, gate_tree: GateTree, rng: Generator) -> tuple[int, int]:
    return try_leaf_swap(gates, gate_tree, rng)


@implements(resume_weights, BinaryGates, inline=True)
def _resume_weights(gates: BinaryGates, gate_tree: GateTree) -> None:
    refresh_scales(gates.coefficient_block)


@implements(record_weights, BinaryGates, inline=True)
def _record_weights(gates: BinaryGates, gate_tree: GateTree, state: np.ndarray, labels: np.ndarray) -> int:
    return write_vector(state, write_coefficient_state(state, 0, gates.coefficient_block, gate_tree.order), gates.alpha)
