"""A hash-consed DAG of scalar expressions, in which each node records its inputs and the range of its values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from scipy import special

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.ir.intervals import compute_range, fold_comparison, fold_min_max, has_point_mass
from stickbreak.kernels.math.interpreter import OPERATIONS

MAX_NODES = 1_000_000
RANDOM_MASK = 1
"""The dependency mask bit of a random draw. Inputs have the higher bits."""


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """An operation on earlier nodes, or an input or a constant if `op` is None.

    `register` is its index in the graph, and `dependency_mask` has the bit of every input on which it depends. Its
    value lies strictly between `low` and `high`, or equals both if it is a constant. `has_point_mass` is set if it may
    take a single value with positive probability, as anything computed from a comparison does.
    """

    graph: Graph
    register: int
    op: Any
    operands: tuple[Node, ...]
    dependency_mask: int
    low: float
    high: float
    has_point_mass: bool

    def equals(self, value: float) -> bool:
        """Return whether this node is the constant `value`."""
        return not self.dependency_mask and self.low == value

    def __add__(self, other: Any) -> Node:
        return self.graph.apply(np.add, self, other)

    def __sub__(self, other: Any) -> Node:
        return self.graph.apply(np.subtract, self, other)

    def __rsub__(self, other: Any) -> Node:
        return self.graph.apply(np.subtract, other, self)

    def __mul__(self, other: Any) -> Node:
        return self.graph.apply(np.multiply, self, other)

    def __truediv__(self, other: Any) -> Node:
        return self.graph.apply(np.divide, self, other)

    def __rtruediv__(self, other: Any) -> Node:
        return self.graph.apply(np.divide, other, self)

    def __neg__(self) -> Node:
        return self * -1.0

    __radd__, __rmul__ = __add__, __mul__


class Graph:
    """Creates nodes, with constant folding, algebraic simplification and common subexpression elimination."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.node_cache: dict[Any, Node] = {}
        self.last_input_mask = RANDOM_MASK

    def _add_node(self, op: Any, operands: tuple[Node, ...], mask: int, low: float, high: float) -> Node:
        if len(self.nodes) == MAX_NODES:
            raise UnsupportedModelError(f"it needs more than {MAX_NODES:,} scalar operations")
        self.nodes.append(Node(self, len(self.nodes), op, operands, mask, low, high, has_point_mass(op, operands)))
        return self.nodes[-1]

    def add_input(self, low: float = -inf, high: float = inf, mask: int | None = None) -> Node:
        """Add an input, whose dependency mask is `mask` or by default a new bit."""
        self.last_input_mask <<= mask is None
        return self._add_node(None, (), mask or self.last_input_mask, low, high)

    def as_node(self, value: Any) -> Node:
        """Return `value` if it is a node, and otherwise the constant node for it."""
        if isinstance(value, Node):
            return value
        if (key := float(value)) not in self.node_cache:
            self.node_cache[key] = self._add_node(None, (), 0, key, key)
        return self.node_cache[key]

    def add_draw(self, op: str, *operands: Any) -> Node:
        """Add a random draw. `op` is `"uniform"`, `"normal"`, or `"gamma"` with a shape and an upper bound."""
        nodes = tuple(map(self.as_node, operands))
        return self._add_node(op, nodes, RANDOM_MASK | merge_masks(nodes), -inf if op == "normal" else 0.0, inf)

    def apply(self, op: Any, *operands: Any) -> Node:
        """Return the node for `op`, one of `OPERATIONS`, applied to `operands`."""
        nodes = tuple(map(self.as_node, operands))
        if (key := (op, *nodes)) not in self.node_cache:
            with np.errstate(all="ignore"):
                mask = merge_masks(nodes)
                simplified = self._simplify(op, *nodes) if mask else op(*(operand.low for operand in nodes))
                result = (
                    self._add_node(op, nodes, mask, *compute_range(op, nodes))
                    if simplified is None
                    else self.as_node(simplified)
                )
            self.node_cache[key] = result
        return self.node_cache[key]

    def reduce_pairwise(self, operands: Iterable[Any], op: Any = np.add) -> Node:
        """Reduce `operands` by `op` in a balanced tree, so that a change in one re-evaluates few nodes."""
        level = list(operands) or [0.0]
        while len(level) > 1:
            level = [self.apply(op, *level[index : index + 2]) for index in range(0, len(level) - 1, 2)] + level[
                len(level) // 2 * 2 :
            ]
        return self.as_node(level[0])

    def _simplify(self, op: Any, a: Node, *rest: Node) -> Any:
        b = rest[0] if rest else a
        if op is np.where:
            return b if b is rest[1] else None if a.dependency_mask else b if a.low else rest[1]
        if op in (np.less, np.less_equal, np.equal):
            return fold_comparison(op, a, b)
        if op in (np.minimum, np.maximum):
            return fold_min_max(op, a, b)
        if op is np.power and not b.dependency_mask:
            return self._simplify_power(a, b.low)
        return self._simplify_binary(op, a, b) if rest else self._simplify_unary(op, a)

    def _simplify_binary(self, op: Any, a: Node, b: Node) -> Any:
        identity = {np.add: 0.0, np.subtract: 0.0, np.multiply: 1.0, np.divide: 1.0, np.logaddexp: -inf}.get(op, np.nan)
        if b.equals(identity):
            return a
        if a.equals(identity) and op not in (np.subtract, np.divide):
            return b
        if (op in (np.multiply, np.divide) and a.equals(0)) or (op is np.multiply and b.equals(0)):
            return 0.0
        if op is np.divide and not b.dependency_mask and b.low:
            return a * (1 / b.low)
        is_squared_root = op is np.multiply and a is b and a.op is np.sqrt and a.low >= 0
        return a.operands[0] if is_squared_root else None

    def _simplify_power(self, a: Node, exponent: float) -> Any:
        if exponent in (-0.5, -1, -2):
            return 1 / self.apply(np.power, a, -exponent)
        return a * a if exponent == 2 else a if exponent == 1 else self.apply(np.sqrt, a) if exponent == 0.5 else None

    def _simplify_unary(self, op: Any, a: Node) -> Any:
        """Cancel a function against its inverse, and rewrite log probabilities to stay accurate in the tails."""
        first, last = (a.operands[0], a.operands[-1]) if a.operands else (a, a)
        if (op is np.log and a.op is np.exp) or (op is np.exp and a.op is np.log and first.low >= 0):
            return first
        if op is np.abs and a.low >= 0:
            return a
        if op is np.sqrt and a.op is np.multiply and first is last:
            return self.apply(np.abs, first)
        if op is np.log and a.op is special.expit:
            return -self.apply(np.logaddexp, 0.0, -first)
        if op is np.log and a.op is np.subtract and first.equals(1) and last.op is special.expit:
            return -self.apply(np.logaddexp, 0.0, last.operands[0])
        if op is np.log1p and a.op is np.multiply and last.equals(-1) and first.op is special.expit:
            return self.apply(np.log, 1 - first)
        return None

    def create_registers(self) -> np.ndarray:
        """Return a register file with the constants filled in, and NaN elsewhere."""
        return np.array([np.nan if node.dependency_mask else node.low for node in self.nodes])


def merge_masks(nodes: Iterable[Node]) -> int:
    """Return the union of the dependency masks of `nodes`."""
    mask = 0
    for node in nodes:
        mask |= node.dependency_mask
    return mask


def index_dependents(nodes: Iterable[Node]) -> dict[int, list[int]]:
    """Map each input's mask bit to the indices of the `nodes` that depend on it."""
    dependents = defaultdict(list)
    for index, node in enumerate(nodes):
        mask = node.dependency_mask
        while mask:
            dependents[lowest_bit := mask & -mask].append(index)
            mask ^= lowest_bit
    return dependents


def get_registers(nodes: Any) -> np.ndarray:
    """Return the registers of the array `nodes`, in the same shape."""
    table = np.asarray(nodes, dtype=object)
    return np.array([node.register for node in table.flat], np.int64).reshape(table.shape)


def list_ancestors(outputs: Iterable[Node], mask: int = -1) -> list[Node]:
    """Return, in topological order, the operations among `outputs` and their ancestors that depend on `mask`."""
    visited, stack = set(), list(outputs)
    while stack:
        if (node := stack.pop()) not in visited and node.op is not None and node.dependency_mask & mask:
            visited.add(node)
            stack.extend(node.operands)
    return sorted(visited, key=lambda node: node.register)


OPCODES = {op: code for code, op in enumerate(OPERATIONS)}


def emit_bytecode(nodes: Sequence[Node]) -> np.ndarray:
    """Return the bytecode of `nodes`. An instruction's unused operand fields repeat its result register."""
    instructions = [
        [OPCODES[node.op], *(field.register for field in (node, *node.operands, node, node, node)[:4])]
        for node in nodes
    ]
    return np.array(instructions, np.uint32).ravel()


def evaluate_nodes(
    outputs: Sequence[Node] | np.ndarray, inputs: Mapping[Node, Any], sample_probabilities: Any = None
) -> list[np.ndarray]:
    """Evaluate `outputs` with NumPy, from `inputs` that broadcast together.

    A random draw evaluates to its quantiles at `sample_probabilities()`.
    """
    values = dict(inputs)

    def get_value(node: Node) -> Any:
        return values[node] if node.dependency_mask else np.float64(node.low)

    with np.errstate(all="ignore"):
        for node in list_ancestors(outputs):
            operands = [get_value(operand) for operand in node.operands]
            values[node] = (
                _compute_quantile(node.op, sample_probabilities(), *operands)
                if isinstance(node.op, str)
                else node.op(*operands) * 1.0
            )
    return [np.asarray(get_value(node)) for node in outputs]


def _compute_quantile(op: str, probabilities: np.ndarray, shape: Any = None, bound: Any = None) -> np.ndarray:
    if op == "gamma":
        return np.maximum(special.gammaincinv(shape, probabilities * special.gammainc(shape, bound)), 1e-150)
    return probabilities if op == "uniform" else special.ndtri(probabilities)
