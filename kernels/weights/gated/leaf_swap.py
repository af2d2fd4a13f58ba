"""A Metropolis-Hastings move that swaps two experts of a tree, with their rows, and refits the gates between them.

Given the labels, each gate is a binary regression whose posterior is close to its Laplace approximation. A
deterministic map transports the coefficients from the old approximation to the new one, preserving their whitened
values. Sticks do not use this move, since it did not improve their mixing.
"""

from math import log
from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.linear.coefficient_priors import get_unit_scales
from stickbreak.kernels.math.categorical import pad_to_vector_width
from stickbreak.kernels.math.linalg import project_onto_features
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.mcmc.hmc import (
    HMC_GRADIENT,
    HMC_MOMENTUM,
    HMC_START,
    compute_gate_gradient,
    factorize_metric,
    run_leapfrog_step,
)
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.trace import write_vector
from stickbreak.kernels.weights.gated.tree import (
    GATE_COMPLEMENT,
    GATE_FIRST_LIKELIHOOD,
    GATE_FRACTION,
    GATE_SCORE,
    GATE_SCRATCH,
    GATE_SECOND_LIKELIHOOD,
    GateTree,
    gather_features,
    get_node_rows,
)

FISHER_SCORING_STEP_COUNT = 6


@kernel
def _mark_sides(gate_tree: GateTree, gate: int) -> None:
    """Set `gate_tree.node_sides` to 1 or 2 for nodes under the first or second branch of `gate`, and 0 elsewhere."""
    sides, expert_count = gate_tree.node_sides, len(gate_tree.order)
    for node in range(len(sides)):
        sides[node] = 0
    for other_gate in gate_tree.order[:-1]:
        for branch in range(2):
            sides[gate_tree.branches[other_gate, branch]] = (
                branch + 1 if other_gate == gate else sides[expert_count + other_gate]
            )


@kernel
def _gather_marked_rows(gates: Any, gate_tree: GateTree) -> int:
    """Gather the features and branch indicators of the rows under the marked nodes, and return their padded count."""
    row_count, buffers = 0, gate_tree.buffers
    for expert in gate_tree.order:
        side, rows = gate_tree.node_sides[expert], get_node_rows(gate_tree, expert)
        for row in rows if side else rows[:0]:
            (
                gate_tree.scratch_rows[row_count],
                buffers[GATE_FIRST_LIKELIHOOD, row_count],
                buffers[GATE_SECOND_LIKELIHOOD, row_count],
                row_count,
            ) = row, side == 1, side == 2, row_count + 1
    for i in range(row_count, pad_to_vector_width(row_count)):
        buffers[GATE_FIRST_LIKELIHOOD, i] = buffers[GATE_SECOND_LIKELIHOOD, i] = 1.0
    gather_features(gates.features, gate_tree.scratch_rows[:row_count], gates.packed_features)
    return pad_to_vector_width(row_count)


@kernel
def _fit_laplace_approximation(gates: Any, gate_tree: GateTree, gate: int, padded_count: int) -> None:
    """Move the coefficients of `gate` from the prior mean to their mode by Fisher scoring, and factor the precision."""
    workspace, coefficient_block, buffers = gates.hmc_workspace, gates.coefficient_block, gate_tree.buffers
    weights, weighted_feature, momentum = buffers[GATE_SCORE], buffers[GATE_SCRATCH], workspace.vectors[HMC_MOMENTUM, 0]
    write_vector(coefficient_block.coefficients[gate], 0, coefficient_block.centres)
    for _ in range(FISHER_SCORING_STEP_COUNT):
        compute_gate_gradient(gates, gate_tree, gate, padded_count, workspace.vectors[HMC_GRADIENT], False)
        fractions, complements, is_first = (
            buffers[GATE_FRACTION],
            buffers[GATE_COMPLEMENT],
            buffers[GATE_FIRST_LIKELIHOOD],
        )
        for i in range(padded_count):
            probability, other_probability = (
                (fractions[i], complements[i]) if is_first[i] else (complements[i], fractions[i])
            )
            weights[i] = weights[i] * probability / other_probability * weights[i]
        for j in range(len(gates.packed_features)):
            feature = gates.packed_features[j]
            for i in range(padded_count):
                weighted_feature[i] = weights[i] * feature[i]
            for m in range(j + 1):
                workspace.gram_matrix[j, m] = 0.0
            momentum[j] = 0.0
            project_onto_features(
                gates.packed_features, j + 1, 0, weighted_feature, padded_count, workspace.gram_matrix[j]
            )
        factorize_metric(workspace, 0, get_unit_scales(coefficient_block, gate), 1.0)
        run_leapfrog_step(workspace, coefficient_block, gate, 1.0, 1.0)


@kernel
def _transform_coefficients(
    gates: Any, gate_tree: GateTree, gate: int, whitened: np.ndarray, is_forward: bool
) -> float:
    """Compute `whitened` from the coefficients of `gate` if `is_forward`, or else the coefficients from `whitened`.

    Return the unnormalized log posterior density of the whitened values.
    """
    workspace, coefficient_block, padded_count = (
        gates.hmc_workspace,
        gates.coefficient_block,
        _gather_marked_rows(gates, gate_tree),
    )
    coefficients, scales, saved = (
        coefficient_block.coefficients[gate],
        get_unit_scales(coefficient_block, gate),
        workspace.vectors[HMC_START, 0],
    )
    write_vector(saved, 0, coefficients)
    _fit_laplace_approximation(gates, gate_tree, gate, padded_count)
    log_density, coefficient_count = 0.0, len(scales)
    for j in range(coefficient_count):
        if is_forward:
            whitened[j] = 0.0
            for m in range(j, coefficient_count):
                whitened[j] += workspace.factor[j, m] * (saved[m] - coefficients[m]) / scales[m]
            coefficients[j] = saved[j]
        else:
            for m in range(j, coefficient_count):
                coefficients[j] += scales[j] * workspace.whitening[0, 1, j, m] * whitened[m]
        log_density -= (
            log(workspace.factor[j, j]) + ((coefficients[j] - coefficient_block.centres[j]) / scales[j]) ** 2 / 2
        )
    return log_density + compute_gate_gradient(
        gates, gate_tree, gate, padded_count, workspace.vectors[HMC_GRADIENT], True
    )


@inlined
def _swap_rows(table: np.ndarray, first: int, second: int) -> None:
    for j in range(table.shape[1]):
        table[first, j], table[second, j] = table[second, j], table[first, j]


@kernel
def try_leaf_swap(gates: Any, gate_tree: GateTree, rng: Generator) -> tuple[int, int]:
    """Propose to swap two random experts that have rows. Return their slots, or one slot twice if rejected."""
    first, second = sample_index(rng, len(gate_tree.order)), sample_index(rng, len(gate_tree.order))
    if not len(get_node_rows(gate_tree, first)) or not len(get_node_rows(gate_tree, second)):
        return first, first
    log_ratio, saved, whitened = 0.0, gates.saved_coefficients[0], gates.saved_coefficients[1]
    for is_forward in (True, False):
        for gate in range(len(saved)):
            _mark_sides(gate_tree, gate)
            if is_forward:
                write_vector(saved[gate], 0, gates.coefficient_block.coefficients[gate])
            if gate_tree.node_sides[first] != gate_tree.node_sides[second]:
                log_ratio += (-1 if is_forward else 1) * _transform_coefficients(
                    gates, gate_tree, gate, whitened[gate], is_forward
                )
        if not is_forward and accept_proposal(rng, log_ratio):
            return first, second
        _swap_rows(gate_tree.spans, first, second)
    for gate in range(len(saved)):
        write_vector(gates.coefficient_block.coefficients[gate], 0, saved[gate])
    return first, first
