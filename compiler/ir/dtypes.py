"""Boolean and integer semantics for nodes, whose values are always stored as float64."""

from math import inf

import numpy as np

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.ir.expressions import Node

MAX_EXACT_INTEGER = 2.0**53
"""The magnitude up to which float64 represents every integer."""


def is_within(node: Node, lower: float, upper: float) -> bool:
    """Return whether the range of the integer-valued `node` proves `lower <= node <= upper`."""
    return node.low > lower - 0.5 and node.high < upper + 0.5


def cast_node(node: Node, source: np.dtype, target: np.dtype) -> Node:
    """Convert `node` from dtype `source` to dtype `target`. Floats of every width stay in double precision."""
    apply = node.graph.apply
    if target.kind == "f":
        return node
    if source.kind != "f":
        return apply_overflow(node, target)
    if target.kind == "b":
        return 1 - apply(np.equal, node, 0)
    truncated = apply(np.where, apply(np.less, node, 0), -apply(np.floor, -node), apply(np.floor, node))
    if target == np.int64:
        return truncated
    # Casting a float outside the limits is undefined in PyTensor, so clipping only gives the node a finite range.
    return _clip_to_limits(truncated, target)


def apply_overflow(node: Node, dtype: np.dtype) -> Node:
    """Reduce the exact integer result `node` to `dtype`: non-zero is true, and integers wrap around.

    An int64 with an unbounded range is assumed not to overflow. Raise `UnsupportedModelError` if float64 cannot
    represent the result.
    """
    apply = node.graph.apply
    if dtype.kind == "b":
        return node if is_within(node, 0, 1) else 1 - apply(np.equal, node, 0)
    lower, upper = np.iinfo(dtype).min, np.iinfo(dtype).max
    is_exact = all(abs(bound) <= MAX_EXACT_INTEGER for bound in (node.low, node.high))
    if is_exact and is_within(node, lower, upper):
        return node
    if dtype == np.int64 and node.high - node.low == inf:
        return node
    if not is_exact or dtype.itemsize == 8:
        raise UnsupportedModelError(f"it uses {dtype} arithmetic that may overflow; cast the operands to float64")
    modulus = upper - lower + 1
    return _clip_to_limits(node - modulus * apply(np.floor, (node - lower) / modulus), dtype)


def _clip_to_limits(node: Node, dtype: np.dtype) -> Node:
    limits, apply = np.iinfo(dtype), node.graph.apply
    return apply(np.minimum, apply(np.maximum, node, limits.min), limits.max)
