"""Decomposition of row-indexed expressions: ``table[index]`` lookups, and the additive terms of a mean."""

from collections.abc import Collection
from functools import reduce
from operator import add

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import find_parents, get_core_op, split_terms


def split_index(expression: Variable, free_rvs: Collection[Variable]) -> tuple[Variable, Variable | None]:
    """Return ``(table, index)`` if `expression` is ``table[index]`` with a constant index, else ``(expression, None)``.

    The lookup may be wrapped in leading axes of length one and in unary elementwise operations, such as a square root.
    """
    op, node = get_core_op(expression), expression.owner
    if isinstance(op, AdvancedSubtensor) and len(node.inputs) == 2:
        table, index = node.inputs
        is_leading_axis = expression.ndim == table.ndim - 1 + index.ndim and len(op.idx_list) == 1
        if is_leading_axis and index.dtype.startswith(("int", "uint")) and not find_parents(index, free_rvs):
            return table, index
    elif isinstance(op, DimShuffle) and op.is_left_expand_dims:
        table, index = split_index(node.inputs[0], free_rvs)
        if index is not None:
            return table, index
    elif node and isinstance(node.op, Elemwise) and len(node.inputs) == 1:
        table, index = split_index(node.inputs[0], free_rvs)
        if index is not None:
            return node.op(table), index
    return expression, None


def split_mean(mean: Variable) -> tuple[list[Variable], list[Variable]]:
    """Split `mean`, whose first axis is the row, into the terms that are constant along all other axes and the rest."""
    terms = split_terms(mean)
    shared_terms = [term for term in terms if all(term.type.broadcastable[1:])]
    return [term.dimshuffle(0) for term in shared_terms], [term for term in terms if term not in shared_terms]


def sum_terms(terms: list[Variable], ndim: int) -> Variable:
    """Return the sum of `terms`, or a zero with `ndim` axes if `terms` is empty."""
    return reduce(add, terms) if terms else pt.zeros((1,) * ndim)


def drop_leading_axes(expression: Variable, axis_count: int, description: str) -> Variable:
    """Drop the first `axis_count` axes of `expression`, or raise `UnsupportedModelError` if it can vary along them."""
    if not all(expression.type.broadcastable[:axis_count]):
        raise UnsupportedModelError(
            f"{description} cannot vary by row, except through an index of groups, or a shift of the mean that all "
            "components share"
        )
    return expression.squeeze(tuple(range(axis_count)))
