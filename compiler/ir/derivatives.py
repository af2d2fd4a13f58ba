"""Rule-based symbolic differentiation and inversion of IR expressions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from stickbreak.compiler.ir.expressions import Node, list_ancestors

# By operation: its derivative, as a function of its result, its operands and their derivatives.
DERIVATIVE_RULES: dict[Any, Callable[..., Node]] = {
    np.add: lambda out, a, b, da, db: da + db,
    np.subtract: lambda out, a, b, da, db: da - db,
    np.multiply: lambda out, a, b, da, db: da * b + a * db,
    np.divide: lambda out, a, b, da, db: (da - out * db) / b,
    np.power: lambda out, a, b, da, db: out * (b * da / a + db * out.graph.apply(np.log, a)),
    np.exp: lambda out, a, da: out * da,
    np.log: lambda out, a, da: da / a,
    np.sqrt: lambda out, a, da: da / (2 * out),
    special.expit: lambda out, a, da: out * (1 - out) * da,
}


def differentiate(output: Node, input: Node) -> Node | None:
    """Return the derivative of `output` by `input`, which must have its own mask bit. None if an op has no rule."""
    graph = output.graph
    derivatives, zero = {input: graph.as_node(1.0)}, graph.as_node(0.0)
    for node in list_ancestors([output], input.dependency_mask):
        if node.op not in DERIVATIVE_RULES:
            return None
        derivatives[node] = DERIVATIVE_RULES[node.op](
            node, *node.operands, *(derivatives.get(operand, zero) for operand in node.operands)
        )
    return derivatives.get(output, zero)


def solve_for_input(output: Node, input: Node, value: Node) -> Node | None:
    """Return the `input` at which `output` equals `value`, or None unless every op between them is invertible."""
    graph = output.graph
    while output is not input:
        op, (a, *rest) = output.op, output.operands or (output,)
        b = rest[0] if rest else a
        is_first_operand = bool(a.dependency_mask & input.dependency_mask)
        if op is np.multiply and a is b and a.low >= 0:
            value = graph.apply(np.sqrt, value)
        elif op is np.sqrt and value.low >= 0:
            value = value * value
        elif op is np.exp:
            value = graph.apply(np.log, value)
        elif not rest or is_first_operand == bool(b.dependency_mask & input.dependency_mask):
            return None
        elif op is np.add:
            value = value - (b if is_first_operand else a)
        elif op is np.subtract:
            value = value + b if is_first_operand else a - value
        elif op is np.multiply:
            value = value / (b if is_first_operand else a)
        elif op is np.divide:
            value = value * b if is_first_operand else a / value
        elif op is np.power and is_first_operand and a.low >= 0 <= value.low:
            value = graph.apply(np.power, value, 1 / b)
        else:
            return None
        output = a if is_first_operand else b
    return value
