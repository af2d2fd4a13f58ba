"""Rewrites that give a model's expressions the values that they have inside ``model.logp``."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.scalar as scalar
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from stickbreak.compiler.graph.evaluation import vectorize_expressions
from stickbreak.compiler.graph.queries import find_parents, get_core_op, unwrap_identity_ops


def rewrite_expressions(model: pm.Model, expressions: Sequence[Variable]) -> list[Variable]:
    """Return `expressions` as functions of the free variables of `model` alone, which keep their identity.

    Each observed variable is replaced by its data. A sum of booleans is a logical or, unless it is a term of a numeric
    sum: PyMC flattens the two into one numeric sum, and so does this function.
    """
    replacements = {rv: rv.type.filter_variable(model.rvs_to_values[rv]) for rv in model.observed_RVs}
    for node in toposort(expressions, blockers=model.basic_RVs):
        inputs, output = [replacements.get(variable, variable) for variable in node.inputs], node.outputs[0]
        if _is_sum(output) and output.dtype != "bool":
            inputs = [_count_booleans(term, output.dtype) if _is_boolean_sum(term) else term for term in inputs]
        if inputs != node.inputs:
            clone = node.clone_with_new_inputs(inputs, strict=False)
            replacements.update(zip(node.outputs, clone.outputs, strict=True))
    return [replacements.get(expression, expression) for expression in expressions]


def rewrite_parameters(model: pm.Model, rv: Variable) -> Variable:
    """Return a copy of the random variable `rv` with rewritten parameters, or `rv` itself if none changes."""
    inputs = rewrite_expressions(model, rv.owner.inputs)
    if inputs == rv.owner.inputs:
        return rv
    return rv.owner.clone_with_new_inputs(inputs).outputs[rv.index]


def has_free_parents(model: pm.Model, rv: Variable) -> bool:
    """Return whether the parameters of `rv` depend on a free variable, given the data."""
    return bool(find_parents(rewrite_parameters(model, rv), model.free_RVs))


def vectorize_over_draws(model: pm.Model, expressions: Sequence[Variable]) -> Callable[..., list[np.ndarray]]:
    """Return a function from draws of the free variables of `model` to draws of `expressions`, given the data."""
    return vectorize_expressions(rewrite_expressions(model, expressions), model.free_RVs)


def _is_sum(expression: Variable) -> bool:
    return isinstance(get_core_op(expression), scalar.Add) and isinstance(expression.owner.op, Elemwise)


def _is_boolean_sum(expression: Variable) -> bool:
    return expression.dtype == "bool" and _is_sum(unwrap_identity_ops(expression))


def _count_booleans(expression: Variable, dtype: str) -> Variable:
    """Return the boolean `expression` in `dtype`, with its sums computed in that dtype."""
    if _is_sum(expression) or isinstance(get_core_op(expression), DimShuffle | ViewOp):
        return expression.owner.op(*(_count_booleans(operand, dtype) for operand in expression.owner.inputs))
    return expression.astype(dtype)
