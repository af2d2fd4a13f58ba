"""Metropolis-Hastings moves that permute the sticks of a density regression, with the labels marginalized."""

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import kernel, reduction_kernel
from stickbreak.kernels.math.elementary import cast_like
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.weights.gated.tree import (
    DEPTH_ACTIVE,
    GATE_FIRST_LIKELIHOOD,
    GATE_FRACTION,
    GATE_SCRATCH,
    GATE_SECOND_LIKELIHOOD,
    GateTree,
    compute_subtree_likelihoods,
    get_stick_node,
    mix_branches,
    sum_log_branch_mixture,
)

MAX_MOVE_DISTANCE = 24
"""The maximum number of positions by which one proposal moves a stick."""

ATTEMPTS_PER_POSITION, MAX_TOTAL_ATTEMPTS = 2.0, 20.0
"""The mean number of attempts at each position, and the limit on their mean total over all positions."""


@kernel
def relink_branches(gate_tree: GateTree) -> None:
    """Set the second branch of each gate of a stick to the next node in `gate_tree.order`."""
    for position in range(len(gate_tree.branches)):
        gate_tree.branches[gate_tree.order[position], 1] = get_stick_node(gate_tree, position + 1)


@kernel
def _rotate_order(order: np.ndarray, low: int, high: int, to_front: bool) -> None:
    """Move the slot at `high` to `low` if `to_front`, or else the slot at `low` to `high`, shifting those between."""
    for i in range(high - low):
        position = high - 1 - i if to_front else low + i
        order[position], order[position + 1] = order[position + 1], order[position]


@reduction_kernel
def _accumulate_gate(gate_tree: GateTree, gate: int) -> float:
    """Add the expert of `gate` to the rows' prefix likelihoods, and return the expected number of rows beyond it."""
    prefix_likelihoods, remaining_weights, total = (
        gate_tree.buffers[GATE_FIRST_LIKELIHOOD],
        gate_tree.buffers[GATE_SECOND_LIKELIHOOD],
        cast_like(gate_tree.buffers[0, 0], 0.0),
    )
    fractions, complements, density = (
        gate_tree.fractions[gate],
        gate_tree.complements[gate],
        gate_tree.subtree_likelihoods[gate],
    )
    for i in range(len(remaining_weights)):
        prefix_likelihoods[i] += remaining_weights[i] * fractions[i] * density[i]
        remaining_weights[i] *= complements[i]
    for i in range(len(gate_tree.rows)):
        total += remaining_weights[i]
    return total


@kernel
def permute_sticks(gate_tree: GateTree, rng: Generator) -> None:
    """At each position in turn, propose to move a stick (its gate and expert) to or from that position.

    Sticks are exchangeable a priori, so the acceptance ratio is the likelihood ratio. An unused stick is a draw from
    the prior, so these moves include births and deaths. The stopping rule depends only on positions already visited.
    """
    prefix_likelihoods, remaining_weights, ones, proposed_likelihoods = (
        gate_tree.buffers[GATE_FIRST_LIKELIHOOD],
        gate_tree.buffers[GATE_SECOND_LIKELIHOOD],
        gate_tree.buffers[GATE_FRACTION],
        gate_tree.buffers[GATE_SCRATCH],
    )
    gate_count, padded_count, likelihoods, low = (
        gate_tree.depths[DEPTH_ACTIVE],
        len(prefix_likelihoods),
        gate_tree.subtree_likelihoods,
        0,
    )
    for i in range(padded_count):
        prefix_likelihoods[i], remaining_weights[i], ones[i] = 0.0, 1.0, 1.0
    current = sum_log_branch_mixture(
        ones, prefix_likelihoods, remaining_weights, likelihoods[get_stick_node(gate_tree, 0)], padded_count
    )
    for low in range(gate_count - 1):
        for _ in range(int(min(ATTEMPTS_PER_POSITION, MAX_TOTAL_ATTEMPTS / gate_count) + rng.random())):
            max_distance = min(gate_count - 1 - low, MAX_MOVE_DISTANCE if rng.random() < 0.3 else 2)
            high, to_front = low + 1 + sample_index(rng, max_distance), rng.random() < 0.5
            next_node = get_stick_node(gate_tree, high + 1)
            _rotate_order(gate_tree.order, low, high, to_front)
            for position in range(high, low - 1, -1):
                gate, second_likelihoods = (
                    gate_tree.order[position],
                    likelihoods[next_node] if position == high else gate_tree.buffers[GATE_SCRATCH - position % 2],
                )
                proposed_likelihoods = gate_tree.buffers[GATE_SCRATCH - 1 + position % 2]
                mix_branches(
                    gate_tree.fractions[gate],
                    likelihoods[gate],
                    gate_tree.complements[gate],
                    second_likelihoods,
                    proposed_likelihoods,
                )
            proposed = sum_log_branch_mixture(
                ones, prefix_likelihoods, remaining_weights, proposed_likelihoods, padded_count
            )
            if accept_proposal(rng, proposed - current):
                current = proposed
                relink_branches(gate_tree)
                compute_subtree_likelihoods(gate_tree, low + 2, high)  # Later attempts read no lower position.
            else:
                _rotate_order(gate_tree.order, low, high, not to_front)
        if _accumulate_gate(gate_tree, gate_tree.order[low]) < 0.5:
            break
    compute_subtree_likelihoods(gate_tree, 0, min(low + 1, gate_count - 1))
