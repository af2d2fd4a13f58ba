"""The sweep of a density regression, and the generic functions that a block of gates implements.

The sweep is a partially collapsed Gibbs sampler: the gates are updated with the labels marginalized, then the labels
are sampled given the gates, and then the experts given the labels.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.linear_experts import (
    ExpertBlock,
    compute_expert_densities,
    compute_expert_moments,
    update_experts,
)
from stickbreak.kernels.components.variances import SUMS_COUNT
from stickbreak.kernels.jit.decorators import implements, inlined
from stickbreak.kernels.jit.flush_to_zero import flush_subnormals, restore_subnormal_mode
from stickbreak.kernels.math.random_variates import sample_index, sample_normal
from stickbreak.kernels.mcmc.metropolis import ADAPTATION_RATE, accept_proposal, tune_step_size
from stickbreak.kernels.sweep import run_sweep
from stickbreak.kernels.weights.gated.stick_permutation import permute_sticks
from stickbreak.kernels.weights.gated.tree import (
    DEPTH_ACTIVE,
    DEPTH_DEFAULT,
    DEPTH_FROZEN_ROW_COUNT,
    DEPTH_OCCUPIED,
    DEPTH_REQUIRED,
    GateTree,
    compute_root_log_likelihood,
    count_experts_within,
    count_rows_beyond,
    gather_branch_likelihoods,
    get_node_rows,
    mask_frozen_rows,
    sample_branches,
    set_branch_indicators,
)

DEPTH_DOUBLING_PERIOD, FULL_DEPTH_PERIOD = 4, 256
"""The active depth doubles once for each factor `DEPTH_DOUBLING_PERIOD` of the sweep index.

Every `FULL_DEPTH_PERIOD`-th sweep activates all gates.
"""

MAX_DEEP_ROW_FRACTION, EXTRA_GATE_COUNT = 0.02, 3
"""The default depth is `EXTRA_GATE_COUNT` more than the depth that all but this fraction of the rows are within."""

COUNTER_WARMUP_REMAINING, COUNTER_COMPLETED = range(2)
"""Indices into `GatedSampler.sweep_counters`."""


class GatedSampler(NamedTuple):
    """The state and workspace of a chain, except for its experts.

    Attributes
    ----------
    step_sizes, tuned_depth
        The values adapted in warm-up: the step sizes of `perturb_hyperparameter`, and the default depth of a stick.
    sweep_counters
        The numbers of remaining warm-up sweeps and of completed sweeps.
    hyperparameter_step_rate, leaf_swap_rate
        The mean numbers of hyperparameter proposals and of leaf swap proposals per sweep.
    has_stick_permutation
        Whether the sweep calls `permute_sticks`.
    """

    weights: Any
    clusters: GateTree
    step_sizes: np.ndarray
    tuned_depth: np.ndarray
    sweep_counters: np.ndarray
    hyperparameter_step_rate: float
    leaf_swap_rate: float
    has_stick_permutation: bool


def refresh_gates(gates: Any, gate_tree: GateTree) -> float:
    """Recompute the tables of `gate_tree`, and return the log likelihood with the labels marginalized."""
    raise NotImplementedError("Only compiled code calls this.")


def perturb_hyperparameter(gates: Any, gate_tree: GateTree, hyperparameter_index: int, step: float) -> float:
    """Move one hyperparameter by `step`, jointly with the gates, and return the log prior ratio plus log Jacobian.

    A call with `-step` reverts the move.
    """
    raise NotImplementedError("Only compiled code calls this.")


def update_gates(gates: Any, gate_tree: GateTree, adaptation_rate: float, rng: Generator) -> None:
    """Update the gates with the labels marginalized, sample the labels, and update the gates' hyperparameters."""
    raise NotImplementedError("Only compiled code calls this.")


def swap_experts(gates: Any, gate_tree: GateTree, rng: Generator) -> tuple[int, int]:
    """Propose to swap the rows of two experts. Return their slots, or one slot twice if rejected or unsupported."""
    raise NotImplementedError("Only compiled code calls this.")


def update_gate(
    gates: Any, gate_tree: GateTree, gate: int, rows: np.ndarray, adaptation_rate: float, rng: Generator
) -> None:
    """Update `gate` given its `rows`, and write their branch probabilities to `gate_tree.buffers`."""
    raise NotImplementedError("Only compiled code calls this.")


def compute_gate_log_likelihood(gates: Any, gate_tree: GateTree, gate: int, rows: np.ndarray) -> float:
    """Return the log likelihood of `rows` at `gate`, given their subtree likelihoods in `gate_tree.buffers`."""
    raise NotImplementedError("Only compiled code calls this.")


@inlined
def compute_tree_log_likelihood(gates: Any, gate_tree: GateTree) -> float:
    """Return the log likelihood at the active gates, plus that of the frozen rows' labels beyond them."""
    total = compute_root_log_likelihood(gate_tree)
    for gate in gate_tree.order[gate_tree.depths[DEPTH_ACTIVE] : gate_tree.depths[DEPTH_OCCUPIED]]:
        set_branch_indicators(gate_tree, gate)
        total += compute_gate_log_likelihood(
            gates, gate_tree, gate, get_node_rows(gate_tree, len(gate_tree.order) + gate)
        )
    return total


@inlined
def update_gates_top_down(gates: Any, gate_tree: GateTree, adaptation_rate: float, rng: Generator) -> int:
    """Update each active gate with the branches below it marginalized, then sample the branches of its rows.

    Return the number of gates that have rows, which are listed first in `gate_tree.sorted_gates`.
    """
    expert_count, depths, occupied_count, empty_index = (
        len(gate_tree.order),
        gate_tree.depths,
        0,
        gate_tree.depths[DEPTH_REQUIRED],
    )
    gate_tree.spans[expert_count + gate_tree.order[0], 0], gate_tree.spans[expert_count + gate_tree.order[0], 1] = (
        0,
        len(gate_tree.rows),
    )
    for position in range(depths[DEPTH_REQUIRED]):
        gate = gate_tree.order[position]
        rows = get_node_rows(gate_tree, expert_count + gate)
        occupied_count, empty_index = occupied_count + (len(rows) > 0), empty_index - (len(rows) == 0)
        gate_tree.sorted_gates[occupied_count - 1 if len(rows) else empty_index] = gate
        if not len(rows):
            for node in gate_tree.branches[gate]:
                gate_tree.spans[node, 0] = gate_tree.spans[node, 1] = 0
        elif position < depths[DEPTH_ACTIVE]:
            gather_branch_likelihoods(gate_tree, gate, rows)
            update_gate(gates, gate_tree, gate, rows, adaptation_rate, rng)
            sample_branches(gate_tree, gate, rng)
    return occupied_count


@inlined
def _update_hyperparameters(sampler: GatedSampler, adaptation_rate: float, rng: Generator) -> None:
    gates, gate_tree = sampler.weights, sampler.clusters
    current, accepted = refresh_gates(gates, gate_tree), True
    for _ in range(int(sampler.hyperparameter_step_rate + rng.random())):
        hyperparameter_index = sample_index(rng, len(sampler.step_sizes))
        step = sampler.step_sizes[hyperparameter_index] * sample_normal(rng)
        log_prior_ratio = perturb_hyperparameter(gates, gate_tree, hyperparameter_index, step)
        proposed = refresh_gates(gates, gate_tree)
        accepted = accept_proposal(rng, log_prior_ratio + proposed - current)
        tune_step_size(sampler.step_sizes, hyperparameter_index, accepted, 0.45, adaptation_rate)
        if accepted:
            current = proposed
        else:
            perturb_hyperparameter(gates, gate_tree, hyperparameter_index, -step)
    if not accepted and len(gate_tree.branches):
        refresh_gates(gates, gate_tree)


@inlined
def _sweep_gates(atoms: ExpertBlock, sampler: GatedSampler, adaptation_rate: float, rng: Generator) -> None:
    gate_tree, depths = sampler.clusters, sampler.clusters.depths
    compute_expert_densities(
        atoms, gate_tree.order[: count_experts_within(gate_tree, depths[DEPTH_ACTIVE])], gate_tree.subtree_likelihoods
    )
    mask_frozen_rows(gate_tree)
    _update_hyperparameters(sampler, adaptation_rate, rng)
    if sampler.has_stick_permutation:
        permute_sticks(gate_tree, rng)
    update_gates(sampler.weights, gate_tree, adaptation_rate, rng)
    for _ in range(int(sampler.leaf_swap_rate + rng.random())):
        (first, second), variances = swap_experts(sampler.weights, gate_tree, rng), atoms.variances.state[1:]
        variances[first], variances[second] = variances[second], variances[first]  # Coefficients are resampled.
    for position in range(count_experts_within(gate_tree, depths[DEPTH_REQUIRED])):
        rows = get_node_rows(gate_tree, gate_tree.order[position])
        compute_expert_moments(atoms, gate_tree.order[position], rows)
        depths[DEPTH_OCCUPIED] = min(position + 1, len(gate_tree.branches)) if len(rows) else depths[DEPTH_OCCUPIED]


@inlined
def _get_scheduled_depth(gate_tree: GateTree, sweep_index: int) -> int:
    depth = gate_tree.depths[DEPTH_DEFAULT] if sweep_index % FULL_DEPTH_PERIOD else len(gate_tree.branches)
    while sweep_index % DEPTH_DOUBLING_PERIOD == 0 and depth < len(gate_tree.branches):
        depth, sweep_index = 2 * depth, sweep_index // DEPTH_DOUBLING_PERIOD
    return min(depth, len(gate_tree.branches))


@inlined
def _tune_depth(sampler: GatedSampler, adaptation_rate: float) -> None:
    gate_tree, gate_count = sampler.clusters, len(sampler.clusters.branches)
    is_too_shallow = count_rows_beyond(
        gate_tree, max(gate_tree.depths[DEPTH_DEFAULT] - EXTRA_GATE_COUNT, 0)
    ) > MAX_DEEP_ROW_FRACTION * len(gate_tree.rows)
    tune_step_size(sampler.tuned_depth, 0, is_too_shallow, 0.05, adaptation_rate / 8, gate_count)
    gate_tree.depths[DEPTH_DEFAULT] = max(int(sampler.tuned_depth[0] + 0.5), min(2, gate_count))


@implements(run_sweep, ExpertBlock, inline=True)
def _run_sweep(atoms: ExpertBlock, sampler: GatedSampler, full_sweep: bool, rng: Generator) -> None:
    """Run one sweep. Most sweeps update only a prefix of a stick, conditional on the labels of the rows beyond it.

    Gates and experts without rows are marginalized, and are sampled only for a deeper sweep or a recorded draw.
    """
    gate_tree, adaptation_rate, sweep_index = (
        sampler.clusters,
        ADAPTATION_RATE * (sampler.sweep_counters[COUNTER_WARMUP_REMAINING] > 0),
        sampler.sweep_counters[COUNTER_COMPLETED],
    )
    sampler.sweep_counters[COUNTER_WARMUP_REMAINING], sampler.sweep_counters[COUNTER_COMPLETED], depths = (
        sampler.sweep_counters[COUNTER_WARMUP_REMAINING] - 1,
        sweep_index + 1,
        gate_tree.depths,
    )
    depths[DEPTH_ACTIVE] = _get_scheduled_depth(gate_tree, sweep_index)
    depths[DEPTH_FROZEN_ROW_COUNT] = count_rows_beyond(gate_tree, depths[DEPTH_ACTIVE])
    if adaptation_rate and sweep_index and len(sampler.tuned_depth):
        _tune_depth(sampler, adaptation_rate)
    required_depth = max(depths[DEPTH_ACTIVE], depths[DEPTH_OCCUPIED], _get_scheduled_depth(gate_tree, sweep_index + 1))
    depths[DEPTH_REQUIRED] = len(gate_tree.branches) if full_sweep else required_depth
    saved_mode = flush_subnormals()  # Steep gates and distant experts produce many subnormals.
    if len(gate_tree.order) > 1:
        _sweep_gates(atoms, sampler, adaptation_rate, rng)
    elif not atoms.variances.sums[0, SUMS_COUNT]:
        compute_expert_moments(atoms, 0, gate_tree.rows)
    update_experts(
        atoms, gate_tree.order[: count_experts_within(gate_tree, depths[DEPTH_REQUIRED])], adaptation_rate, rng
    )
    restore_subnormal_mode(saved_mode)
