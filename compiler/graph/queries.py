"""Queries on how a PyTensor expression depends on the variables of a model."""

from collections.abc import Collection
from typing import Any

import pytensor.scalar as scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg import MatrixInverse
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

# Ops that return their single value input unchanged, except possibly for its shape.
IDENTITY_OPS = (DimShuffle, ViewOp, SpecifyShape, Alloc, scalar.Second, scalar.Identity)


# The exponent of each unary op that is a power function. Abs and Sign are power functions of a positive input.
POWER_OP_EXPONENTS = {
    scalar.Sqrt: 0.5,
    scalar.Sqr: 2.0,
    scalar.Reciprocal: -1.0,
    MatrixInverse: -1.0,
    scalar.Abs: 1.0,
    scalar.Sign: 0.0,
}


def get_core_op(expression: Variable) -> Any:
    """Return the op that produces `expression`, without its ``Elemwise`` or ``Blockwise`` wrapper."""
    op = expression.owner.op if expression.owner else None
    return getattr(op, "scalar_op", None) or getattr(op, "core_op", op)


def get_value_inputs(expression: Variable) -> list[Variable]:
    """Return the inputs whose values `expression` depends on, excluding those that supply only a shape."""
    op = get_core_op(expression)
    if op is None or isinstance(op, Shape | Shape_i):
        return []
    inputs = expression.owner.inputs
    if isinstance(op, scalar.Second):
        return inputs[1:]
    return inputs[:1] if isinstance(op, Alloc | SpecifyShape | Reshape) else inputs


def find_parents(expression: Variable, variables: Collection[Variable]) -> list[Variable]:
    """Return the members of `variables` that `expression` depends on directly, not only through other members."""
    parents, visited, stack = [], set(), [expression]
    while stack:
        current = stack.pop()
        if current not in visited:
            visited.add(current)
            if current in variables:
                parents.append(current)
            else:
                stack.extend(reversed(get_value_inputs(current)))
    return parents


def unwrap_identity_ops(expression: Variable) -> Variable:
    """Return `expression` without its enclosing `IDENTITY_OPS`, such as named views and added axes."""
    while isinstance(get_core_op(expression), IDENTITY_OPS):
        (expression,) = get_value_inputs(expression)
    return expression


def has_real_arithmetic(expression: Variable) -> bool:
    """Return whether sums and products in the dtype of `expression` are those of real numbers.

    PyTensor adds booleans by logical or, and narrow or unsigned integers wrap around.
    """
    return expression.dtype.startswith("float") or expression.dtype == "int64"


def split_terms(expression: Variable) -> list[Variable]:
    """Return the additive terms of `expression`, each with the same number of axes as `expression`."""
    op, inputs = get_core_op(expression), get_value_inputs(expression)
    if not has_real_arithmetic(expression):  # Regrouped with other terms, it could be added in its own dtype.
        return [expression.astype("float64")]
    if isinstance(op, scalar.Add | ViewOp):
        return [term for operand in inputs for term in split_terms(operand)]
    if isinstance(op, scalar.Sub):
        return split_terms(inputs[0]) + [-term for term in split_terms(inputs[1])]
    if isinstance(op, DimShuffle):
        return [term.dimshuffle(op.new_order) for term in split_terms(inputs[0])]
    return [expression]


def find_exponents(expression: Variable, variables: Collection[Variable]) -> dict[Variable, float] | None:
    """Return the exponent of each variable if `expression` is an elementwise monomial in `variables`, else None.

    A monomial is a constant times a product of powers. The variables are assumed to be positive.
    """
    if expression in variables:
        return {expression: 1.0}
    if not find_parents(expression, variables):
        return {}
    op, inputs = get_core_op(expression), get_value_inputs(expression)
    if isinstance(op, (*IDENTITY_OPS, scalar.Mul)):
        exponents = [1.0] * len(inputs)
    elif isinstance(op, scalar.TrueDiv):
        exponents = [1.0, -1.0]
    elif type(op) in POWER_OP_EXPONENTS:
        exponents = [POWER_OP_EXPONENTS[type(op)]]
    elif (
        isinstance(op, scalar.Pow)
        and isinstance(unwrap_identity_ops(inputs[1]), Constant)
        and unwrap_identity_ops(inputs[1]).data.size == 1
    ):
        exponents = [unwrap_identity_ops(inputs[1]).data.item(), 0.0]
    else:
        return None
    total_exponents: dict[Variable, float] = {}
    for operand, exponent in zip(inputs, exponents, strict=True):
        if (operand_exponents := find_exponents(operand, variables)) is None:
            return None
        for variable, power in operand_exponents.items():
            total_exponents[variable] = total_exponents.get(variable, 0.0) + exponent * power
    return total_exponents


def is_affine(expression: Variable, variables: Collection[Variable]) -> bool:
    """Return whether `expression` is a constant plus a linear function of `variables`."""
    if expression in variables:
        return True
    op, inputs = get_core_op(expression), get_value_inputs(expression)
    random_indices = [index for index, operand in enumerate(inputs) if find_parents(operand, variables)]
    if random_indices and not has_real_arithmetic(expression):
        return False
    is_linear_op = (
        not random_indices
        or isinstance(op, (*IDENTITY_OPS, Reshape, Sum, scalar.Add, scalar.Sub, scalar.Neg))
        or (isinstance(op, scalar.Mul | Dot) and len(random_indices) == 1)
        or (isinstance(op, scalar.TrueDiv | Subtensor | AdvancedSubtensor) and random_indices == [0])
    )
    return is_linear_op and all(is_affine(inputs[index], variables) for index in random_indices)
