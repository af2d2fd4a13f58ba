"""PyMC's parameter checks, which the sampler must enforce for every component, even an empty one, at every row."""

import numpy as np

from stickbreak.compiler.conditionals.unconstrained import LoweredModel
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import find_parents
from stickbreak.compiler.ir.intervals import widen_bounds
from stickbreak.compiler.ir.lowering import Unroller
from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec
from stickbreak.compiler.likelihood.spec import LikelihoodSpec


def add_parameter_checks(lowered: LoweredModel, likelihood: LikelihoodSpec, table: np.ndarray) -> None:
    """Record the parameter checks for the rows of `table` that interval analysis cannot decide.

    Raise `UnsupportedModelError` if such a check depends on the data row.
    """
    graph = lowered.graph
    if not isinstance(likelihood, FormulaLikelihoodSpec):
        lowered.unroller.add_conditions(*(graph.apply(np.less, 0.0, sd) for sd in table[:, 1]))
        return
    program, row = likelihood.observed_program, graph.add_input()
    row_inputs = [
        graph.add_input(*_compute_data_bounds(row_values), mask=row.dependency_mask)
        for row_values in likelihood.fixed_row_values
    ]
    row_inputs += [graph.add_input(mask=row.dependency_mask) for _ in (*program.random_row_inputs, program.y)]
    for columns in table:
        bindings = zip((*program.inputs, program.value), map(np.asarray, (*columns, *row_inputs)), strict=True)
        (unroller := Unroller(graph, dict(bindings)))(program.expression)
        if any(node.dependency_mask & row.dependency_mask for node in unroller.conditions):
            expressions = *likelihood.parameters.values(), *likelihood.list_row_terms()
            names = {
                repr(rv.name)
                for expression in expressions
                for rv in find_parents(expression, likelihood.model.free_RVs)
            }
            raise UnsupportedModelError(
                f"{' or '.join(sorted(names))} may put a parameter of {likelihood.name!r} out of its range at some rows"
            )
        lowered.unroller.add_conditions(*unroller.conditions)


def _compute_data_bounds(row_values: np.ndarray) -> tuple[float, float]:
    """Return strict bounds on `row_values`, except that a minimum of zero is not widened.

    Zeros satisfy the checks that allow zero. Under a check that does not, the model has no density at all.
    """
    low, high = widen_bounds(float(row_values.min()), float(row_values.max()))
    return low if row_values.min() else 0.0, high
