"""Scalar formulas for one row and one component, for components of any family, censored, or varying by row."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions, infer_shapes, vectorize_expressions
from stickbreak.compiler.graph.indexing import split_index
from stickbreak.compiler.graph.queries import find_parents, get_core_op, has_real_arithmetic, is_affine, split_terms
from stickbreak.compiler.ir.row_program import RowProgram
from stickbreak.compiler.likelihood.families import (
    get_family,
    rebuild_distribution,
)
from stickbreak.compiler.likelihood.spec import DrawEvaluator, LikelihoodSpec
from stickbreak.models.distributions.exponentiated import ExponentiatedRV


@dataclass(frozen=True)
class ScalarFormula:
    """Builds scalar expressions in which placeholders replace the model's array expressions.

    Attributes
    ----------
    component_inputs
        By placeholder, the expressions with one entry per component, or one entry shared by all components.
    fixed_row_inputs, random_row_inputs
        By placeholder, the expressions with one entry per row: those of data alone, and those that use `free_rvs`.
    component_indices
        The indices through which `component_inputs` are looked up, with None for an input that has no index.
    """

    free_rvs: Collection[Variable]
    component_inputs: dict[Variable, Variable] = field(default_factory=dict)
    fixed_row_inputs: dict[Variable, Variable] = field(default_factory=dict)
    random_row_inputs: dict[Variable, Variable] = field(default_factory=dict)
    component_indices: set[Variable | None] = field(default_factory=set)

    def scalarize_expression(self, expression: Variable) -> Variable:
        """Return the scalar form of the (row, component) `expression`, registering a placeholder for each input."""
        expression = _push_dimshuffle(expression)
        op, node, (is_row_invariant, is_component_invariant) = (
            get_core_op(expression),
            expression.owner,
            expression.type.broadcastable,
        )
        parents = find_parents(expression, self.free_rvs)
        table, index = split_index(expression, self.free_rvs)
        if is_row_invariant and is_component_invariant and not parents:
            return pt.constant(evaluate_expressions([expression])[0].item(), dtype=expression.dtype)
        if not is_component_invariant and (is_row_invariant or (index is not None and table.ndim == 1)):
            self.component_indices.add(None if is_row_invariant else index)
        if is_row_invariant or (not is_component_invariant and index is not None and table.ndim == 1):
            return _create_placeholder(self.component_inputs, expression.squeeze(0) if is_row_invariant else table)
        is_elementwise = node and isinstance(node.op, Elemwise)
        if is_component_invariant and (
            not is_elementwise
            or (is_affine(expression, self.free_rvs) and not _is_scaled_data(expression, self.free_rvs))
        ):
            return _create_placeholder(
                self.random_row_inputs if parents else self.fixed_row_inputs, expression.squeeze(1)
            )
        if is_elementwise:
            return node.op(*(self._scalarize_operand(operand, expression) for operand in node.inputs))
        if isinstance(op, Dot) and has_real_arithmetic(expression):
            left, right = node.inputs
            inner_indices = range(infer_shapes([left])[0][1])
            return pt.add(
                0.0,
                *(
                    self.scalarize_expression(left[:, k][:, None]) * self.scalarize_expression(right[k][None])
                    for k in inner_indices
                ),
            )
        raise UnsupportedModelError(
            f"a parameter varies by both row and component through the operation {type(op).__name__}"
        )

    def _scalarize_operand(self, operand: Variable, result: Variable) -> Variable:
        """Scalarize `operand`. Placeholders are float64, so restore its dtype if `result` is not a float."""
        return (
            self.scalarize_expression(operand)
            if result.dtype.startswith("float")
            else self.scalarize_expression(operand).astype(operand.dtype)
        )

    def build_program(self, dist: Variable, fixed_inputs: Mapping[Variable, Variable]) -> RowProgram:
        """Compile the log density of `dist`, whose parameters are functions of the placeholders."""
        return RowProgram(dist, list(self.component_inputs), list(fixed_inputs), list(self.random_row_inputs))


def _is_scaled_data(expression: Variable, free_rvs: Collection[Variable]) -> bool:
    """Return whether `expression` is data times row-invariant factors, whose range one placeholder would lose."""
    inputs = expression.owner.inputs
    return type(get_core_op(expression)).__name__ == "Mul" and all(
        operand.type.broadcastable[0] for operand in inputs if find_parents(operand, free_rvs)
    )


def _create_placeholder(inputs: dict[Variable, Variable], expression: Variable) -> Variable:
    inputs[placeholder := pt.dscalar()] = expression
    return placeholder


def _push_dimshuffle(expression: Variable) -> Variable:
    """Remove views from `expression`, and move a ``DimShuffle`` of an elementwise op onto that op's operands."""
    op, inner = get_core_op(expression), expression.owner.inputs[0] if expression.owner else None
    if isinstance(op, ViewOp):
        return _push_dimshuffle(inner)
    if not isinstance(op, DimShuffle) or inner is None or inner.owner is None:
        return expression
    inner = _push_dimshuffle(inner)
    if inner.owner and isinstance(inner.owner.op, Elemwise):
        return inner.owner.op(*(operand.dimshuffle(op.new_order) for operand in inner.owner.inputs))
    return inner.dimshuffle(op.new_order)


@dataclass(frozen=True)
class FormulaLikelihoodSpec(LikelihoodSpec):
    """A mixture whose `parameters` are the component inputs of `formula`.

    `shift_terms` only lists the additive terms of the formula's random row inputs.

    Attributes
    ----------
    dist
        The distribution of one component at one row, without censoring or the log scale.
    observed_program, uncensored_program
        The log densities of the response at the observed rows, and at new rows, which are never censored.
    censoring_inputs
        By placeholder, the row inputs of the censoring bounds.
    censoring_bounds
        The model's expressions for the lower and upper bounds, or an empty list without censoring.
    """

    formula: ScalarFormula
    dist: Variable
    observed_program: RowProgram
    uncensored_program: RowProgram
    censoring_inputs: dict[Variable, Variable]
    censoring_bounds: list[Variable]

    @cached_property
    def censoring_sides(self) -> np.ndarray:
        """For each observed row, 1 if it is right-censored, -1 if it is left-censored, and 0 otherwise."""
        lower, upper = evaluate_expressions(self.censoring_bounds) if self.censoring_bounds else (np.nan, np.nan)
        return (self.transformed_y == upper) * 1 - (self.transformed_y == lower)

    def list_row_terms(self) -> list[Variable]:
        return [*self.formula.fixed_row_inputs.values(), *self.formula.random_row_inputs.values()]

    @cached_property
    def fixed_row_values(self) -> list[np.ndarray]:
        """The values of the fixed row inputs and of `censoring_inputs` at the observed rows."""
        return [
            values * 1.0
            for values in evaluate_expressions(
                [*self.formula.fixed_row_inputs.values(), *self.censoring_inputs.values()]
            )
        ]

    @cached_property
    def row_input_evaluator(self) -> DrawEvaluator:
        """A function from draws of the free variables, and optional replacement data, to the random row inputs."""
        return vectorize_expressions(list(self.formula.random_row_inputs.values()), self.model.free_RVs)


def parse_formula(
    model: pm.Model, name: str, component: Variable, is_log_scale: bool, bounds: list[Variable]
) -> tuple[dict[str, Any], Variable | None]:
    """Return the fields of a `FormulaLikelihoodSpec`, and the index that selects the components, if there is one."""
    op, formula, bounds_formula = component.owner.op, ScalarFormula(model.free_RVs), ScalarFormula(model.free_RVs)
    try:
        if op.ndim_supp or any(op.ndims_params or ()) or not (isinstance(op, RandomVariable) or op.ndims_params):
            raise UnsupportedModelError("they are not scalar distributions with scalar parameters")
        parameters = [
            formula.scalarize_expression(pt.atleast_Nd(parameter, n=2)) for parameter in op.dist_params(component.owner)
        ]
        dist = rebuild_distribution(op, parameters)
        scalar_bounds = [bounds_formula.scalarize_expression(pt.atleast_1d(bound)[:, None]) for bound in bounds]
        if (
            bounds_formula.component_inputs
            or bounds_formula.random_row_inputs
            or len(formula.component_indices) > 1
            or not formula.component_inputs
        ):
            raise UnsupportedModelError("their censoring bounds are random, or their parameters use different indices")
        uncensored_dist, observed_dist = (
            ExponentiatedRV.rv_op(variant) if is_log_scale else variant
            for variant in (dist, _apply_censoring(dist, scalar_bounds))
        )
        fields = {
            "observed_program": formula.build_program(
                observed_dist, formula.fixed_row_inputs | bounds_formula.fixed_row_inputs
            ),
            "censoring_inputs": bounds_formula.fixed_row_inputs,
        }
        fields |= {
            "uncensored_program": formula.build_program(uncensored_dist, formula.fixed_row_inputs),
            "family": get_family(dist),
        }
    except (UnsupportedModelError, NotImplementedError, TypeError) as error:
        raise UnsupportedModelError(f"the components of {name!r} have no compiled form: {error}") from None
    shift_terms = [term for row_input in formula.random_row_inputs.values() for term in split_terms(row_input)]
    component_inputs = {str(index): expression for index, expression in enumerate(formula.component_inputs.values())}
    fields |= {
        "model": model,
        "name": name,
        "is_log_scale": is_log_scale,
        "parameters": component_inputs,
        "shift_terms": shift_terms,
        "formula": formula,
    }
    return fields | {"dist": dist, "censoring_bounds": bounds}, next(iter(formula.component_indices), None)


def _apply_censoring(dist: Variable, bounds: list[Variable]) -> Variable:
    return CensoredRV.rv_op(dist, *bounds) if bounds else dist
