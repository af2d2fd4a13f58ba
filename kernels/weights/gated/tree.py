"""The tree of gates that routes rows to experts. A stick is a tree in which each gate's first branch is an expert.

The *nodes* are numbered with the experts first and then the gates. A row's *subtree likelihood* at a node is its
density given that it arrives at that node. An upward pass computes these, and a downward pass samples each row's
branches from them. All tables are in single precision, with the rows padded to a multiple of the vector width.
"""

from math import log
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel, reduction_kernel, view_kernel
from stickbreak.kernels.likelihood.row_mixture import allocate_aligned
from stickbreak.kernels.math.categorical import pad_to_vector_width
from stickbreak.kernels.math.counter_rng import get_stream_uniform, sample_stream_key
from stickbreak.kernels.math.elementary import LOG_2, cast_like, split_exponent

GATE_FIRST_LIKELIHOOD, GATE_SECOND_LIKELIHOOD, GATE_SCORE, GATE_FRACTION, GATE_COMPLEMENT, GATE_SCRATCH = range(6)
"""Row indices of `GateTree.buffers`. The first two hold the subtree likelihoods of the current gate's branches."""

DEPTH_ACTIVE, DEPTH_REQUIRED, DEPTH_DEFAULT, DEPTH_OCCUPIED, DEPTH_FROZEN_ROW_COUNT = range(5)
"""Indices into `GateTree.depths`."""


class GateTree(NamedTuple):
    """The tree, its tables, and the rows at each node.

    Attributes
    ----------
    order
        The slot at each position. Permuting a stick changes `order` and `branches`, and copies no table.
    fractions, complements
        The probabilities of each gate's first and second branch, of shape (gate, row).
    rows, spans
        The rows, sorted so that those of a node are contiguous, and each node's start and stop in `rows`.
    sorted_gates
        The gates that have rows, followed by the others.
    node_sides
        The workspace of a leaf swap: the branch of a given gate that contains each node.
    depths
        Four numbers of leading gates of a stick: those that this sweep updates (active), that must have valid values
        after it (required), that are active in most sweeps (default), and that had rows in the last sweep (occupied).
        The last entry is the number of *frozen* rows, which are beyond the active gates and keep their labels.
    """

    order: np.ndarray
    branches: np.ndarray
    fractions: np.ndarray
    complements: np.ndarray
    subtree_likelihoods: np.ndarray
    rows: np.ndarray
    spans: np.ndarray
    sorted_gates: np.ndarray
    depths: np.ndarray
    buffers: np.ndarray
    scratch_rows: np.ndarray
    node_sides: np.ndarray

    @classmethod
    def create(cls, expert_count: int, branches: np.ndarray, row_count: int) -> GateTree:
        """Allocate the tables for `expert_count` experts and `row_count` rows. For a softmax, `branches` is empty."""
        gate_count, rows = len(branches), np.arange(row_count, dtype=np.uint32)
        fractions, complements, likelihoods, buffers = (
            allocate_padded_table(count, row_count)
            for count in (gate_count, gate_count, expert_count + gate_count, GATE_SCRATCH + 1)
        )
        spans = np.zeros((expert_count + gate_count, 2), np.int64)
        return cls(
            np.arange(expert_count),
            branches.copy(),
            fractions,
            complements,
            likelihoods,
            rows,
            spans,
            np.arange(gate_count),
            np.array([gate_count] * DEPTH_FROZEN_ROW_COUNT + [0]),
            buffers,
            rows * 0,
            np.zeros(expert_count + gate_count, np.int8),
        )


def allocate_padded_table(buffer_count: int, row_count: int) -> np.ndarray:
    """Return float32 zeros of shape (`buffer_count`, `row_count` rounded up to a multiple of 16)."""
    return allocate_aligned(buffer_count, row_count + -row_count % 16, np.float32)


@view_kernel
def get_node_rows(gate_tree: GateTree, node: int) -> np.ndarray:
    """Return a view of the rows that arrive at `node`."""
    return gate_tree.rows[gate_tree.spans[node, 0] : gate_tree.spans[node, 1]]


@view_kernel
def get_active_gates(gate_tree: GateTree) -> np.ndarray:
    """Return a view of the gates that are active in this sweep."""
    return gate_tree.order[: gate_tree.depths[DEPTH_ACTIVE]]


@inlined
def count_experts_within(gate_tree: GateTree, depth: int) -> int:
    """Return the number of experts that the first `depth` gates lead to."""
    return len(gate_tree.order) if depth == len(gate_tree.branches) else depth


@view_kernel
def get_frozen_rows(gate_tree: GateTree) -> np.ndarray:
    """Return a view of the rows that are beyond the active gates."""
    return gate_tree.rows[len(gate_tree.rows) - gate_tree.depths[DEPTH_FROZEN_ROW_COUNT] :]


@inlined
def count_rows_beyond(gate_tree: GateTree, depth: int) -> int:
    """Return the number of rows beyond the first `depth` gates of a stick, or zero if `depth` includes all gates."""
    return (
        len(get_node_rows(gate_tree, get_stick_node(gate_tree, depth)))
        if depth < gate_tree.depths[DEPTH_OCCUPIED]
        else 0
    )


@kernel
def mask_frozen_rows(gate_tree: GateTree) -> None:
    """Mask the subtree likelihoods so that exactly the frozen rows pass all active gates, and sort the other rows."""
    depth, rows, free_count = gate_tree.depths[DEPTH_ACTIVE], gate_tree.rows, 0
    if depth < len(gate_tree.branches):
        tail_likelihoods = gate_tree.subtree_likelihoods[get_stick_node(gate_tree, depth)]
        for i in range(len(tail_likelihoods)):
            tail_likelihoods[i] = i >= len(rows)
        for row in get_frozen_rows(gate_tree):
            tail_likelihoods[row] = 1.0
            for expert in gate_tree.order[:depth]:
                gate_tree.subtree_likelihoods[expert, row] = 0.0
    for i in range(len(rows) if len(gate_tree.branches) else 0):
        if depth == len(gate_tree.branches) or not gate_tree.subtree_likelihoods[get_stick_node(gate_tree, depth), i]:
            rows[free_count], free_count = i, free_count + 1


@inlined
def mix_branches(
    fractions: np.ndarray,
    first_likelihoods: np.ndarray,
    complements: np.ndarray,
    second_likelihoods: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with a gate's subtree likelihoods: those of its branches, weighted by the branch probabilities."""
    for i in range(len(out)):
        out[i] = fractions[i] * first_likelihoods[i] + complements[i] * second_likelihoods[i]


@reduction_kernel
def sum_log_branch_mixture(
    fractions: np.ndarray,
    first_likelihoods: np.ndarray,
    complements: np.ndarray,
    second_likelihoods: np.ndarray,
    row_count: int,
) -> float:
    """Return the sum of `log(a * p + b * q)`, the result of `mix_branches`, over the first `row_count` rows.

    Multiplying mantissas is faster than taking logarithms, and a product of 1,024 of them cannot overflow a double.
    """
    total = 0.0
    for start in range(0, row_count, 1024):
        a, p, b, q, exponent_sum, product = (
            fractions[start:],
            first_likelihoods[start:],
            complements[start:],
            second_likelihoods[start:],
            cast_like(fractions[0], 0.0),
            1.0,
        )
        for i in range(min(1024, row_count - start)):
            exponent, mantissa = split_exponent(max(a[i] * p[i] + b[i] * q[i], cast_like(exponent_sum, 1e-37)))
            exponent_sum, product = exponent_sum + cast_like(exponent_sum, exponent), product * mantissa
        total += exponent_sum * LOG_2 + log(product)
    return total


@kernel
def compute_subtree_likelihoods(gate_tree: GateTree, low: int, high: int) -> None:
    """Recompute the subtree likelihoods of the gates from position `high` down to `low`, inclusive."""
    for position in range(high, low - 1, -1):
        gate, likelihoods = gate_tree.order[position], gate_tree.subtree_likelihoods
        first_node, second_node = gate_tree.branches[gate, 0], gate_tree.branches[gate, 1]
        mix_branches(
            gate_tree.fractions[gate],
            likelihoods[first_node],
            gate_tree.complements[gate],
            likelihoods[second_node],
            likelihoods[len(gate_tree.order) + gate],
        )


@inlined
def compute_root_log_likelihood(gate_tree: GateTree) -> float:
    """Recompute all subtree likelihoods, and return the log likelihood up to a term constant in the gates."""
    compute_subtree_likelihoods(gate_tree, 0, gate_tree.depths[DEPTH_ACTIVE] - 1)
    root = gate_tree.order[0]
    first_likelihoods, second_likelihoods = (
        gate_tree.subtree_likelihoods[gate_tree.branches[root, 0]],
        gate_tree.subtree_likelihoods[gate_tree.branches[root, 1]],
    )
    return sum_log_branch_mixture(
        gate_tree.fractions[root],
        first_likelihoods,
        gate_tree.complements[root],
        second_likelihoods,
        len(first_likelihoods),
    )


@inlined
def get_stick_node(gate_tree: GateTree, position: int) -> int:
    """Return the node of the gate at `position` of a stick, or of the last expert at the last position."""
    return gate_tree.order[position] + len(gate_tree.order) * (position < len(gate_tree.branches))


@kernel
def gather_branch_likelihoods(gate_tree: GateTree, gate: int, rows: np.ndarray) -> None:
    """Copy the subtree likelihoods of the branches of `gate` at `rows` to the first two buffers, padded with ones."""
    first_likelihoods, second_likelihoods = (
        gate_tree.subtree_likelihoods[gate_tree.branches[gate, 0]],
        gate_tree.subtree_likelihoods[gate_tree.branches[gate, 1]],
    )
    for i in range(len(rows)):
        gate_tree.buffers[GATE_FIRST_LIKELIHOOD, i], gate_tree.buffers[GATE_SECOND_LIKELIHOOD, i] = (
            first_likelihoods[rows[i]],
            second_likelihoods[rows[i]],
        )
    for i in range(len(rows), pad_to_vector_width(len(rows))):
        gate_tree.buffers[GATE_FIRST_LIKELIHOOD, i] = gate_tree.buffers[GATE_SECOND_LIKELIHOOD, i] = 1.0


@kernel
def set_branch_indicators(gate_tree: GateTree, gate: int) -> None:
    """Fill the first two buffers with indicators of the current branch of each row at `gate`, padded with ones."""
    first_count, row_count = (
        len(get_node_rows(gate_tree, gate_tree.branches[gate, 0])),
        len(get_node_rows(gate_tree, len(gate_tree.order) + gate)),
    )
    for i in range(pad_to_vector_width(row_count)):
        gate_tree.buffers[GATE_FIRST_LIKELIHOOD, i], gate_tree.buffers[GATE_SECOND_LIKELIHOOD, i] = (
            (i < first_count) | (i >= row_count),
            i >= first_count,
        )


@kernel
def gather_features(features: np.ndarray, rows: np.ndarray, packed_features: np.ndarray) -> None:
    """Copy `features[:, rows]` to the start of `packed_features`, padded with zeros."""
    for m in range(len(features)):
        source, target = features[m], packed_features[m]
        for i in range(len(rows)):
            target[i] = source[rows[i]]
        for i in range(len(rows), pad_to_vector_width(len(rows))):
            target[i] = 0.0


@inlined
def compute_buffer_log_likelihood(gate_tree: GateTree, row_count: int) -> float:
    """Return the log likelihood of the `row_count` rows of a gate from `gate_tree.buffers`."""
    buffers = gate_tree.buffers
    return sum_log_branch_mixture(
        buffers[GATE_FRACTION],
        buffers[GATE_FIRST_LIKELIHOOD],
        buffers[GATE_COMPLEMENT],
        buffers[GATE_SECOND_LIKELIHOOD],
        pad_to_vector_width(row_count),
    )


@kernel
def sample_branches(gate_tree: GateTree, gate: int, rng: Generator) -> None:
    """Sample the branch of each row at `gate` that is not frozen from the buffers, and partition the rows stably."""
    node, buffers, key = len(gate_tree.order) + gate, gate_tree.buffers, sample_stream_key(rng)
    start, stop, first_count, second_count = gate_tree.spans[node, 0], gate_tree.spans[node, 1], 0, 0
    rows = gate_tree.rows[start : stop - gate_tree.depths[DEPTH_FROZEN_ROW_COUNT]]
    fractions, first_likelihoods, complements, second_likelihoods, choices = (
        buffers[GATE_FRACTION],
        buffers[GATE_FIRST_LIKELIHOOD],
        buffers[GATE_COMPLEMENT],
        buffers[GATE_SECOND_LIKELIHOOD],
        buffers[GATE_SCORE],
    )
    for i in range(pad_to_vector_width(len(rows))):
        first = fractions[i] * first_likelihoods[i]
        choices[i] = get_stream_uniform(key, i) * (first + complements[i] * second_likelihoods[i]) <= first
    for i in range(len(rows)):
        is_first = choices[i] > 0
        rows[first_count] = gate_tree.scratch_rows[second_count] = rows[i]
        first_count, second_count = first_count + is_first, second_count + 1 - is_first
    for i in range(second_count):
        rows[first_count + i] = gate_tree.scratch_rows[i]
    first, second = gate_tree.branches[gate, 0], gate_tree.branches[gate, 1]
    gate_tree.spans[first, 0], gate_tree.spans[first, 1] = start, start + first_count
    gate_tree.spans[second, 0], gate_tree.spans[second, 1] = start + first_count, stop
