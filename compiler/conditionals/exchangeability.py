"""Tests that a mixture's components are i.i.d. given the shared variables, so that empty ones can be integrated out."""

from collections.abc import Collection, Sequence

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from stickbreak.compiler.conditionals.unconstrained import LoweredModel, UnconstrainedModel
from stickbreak.compiler.ir.expressions import Node, merge_masks


class NotExchangeableError(Exception):
    """The components cannot be updated independently under one common prior. The message gives the reason."""


def find_component_variables(model: UnconstrainedModel, columns: Sequence[Variable]) -> list[Variable]:
    """Return the free variables among the ancestors of `columns` that have one entry per component."""
    upstream_variables, n_components = set(ancestors(columns)), model.likelihood.n_components
    return [
        rv
        for rv, transform in model.transforms.items()
        if rv in upstream_variables and n_components > 1 and transform.initial_value.shape[:1] == (n_components,)
    ]


def validate_independence(
    lowered: LoweredModel, component_rvs: Collection[Variable], table: np.ndarray, other_nodes: Sequence[Node]
) -> None:
    """Raise `NotExchangeableError` unless each component's variables affect only its prior and its row of `table`."""
    n_components, terms = len(table), lowered.lower_terms()
    component_masks = [
        merge_masks(node for rv in component_rvs for node in np.ravel(lowered.inputs[rv][k]))
        for k in range(n_components)
    ]
    combined_mask, names = (
        merge_masks(node for rv in component_rvs for node in lowered.inputs[rv].flat),
        {rv.name for rv in component_rvs},
    )
    for rv in component_rvs:
        if lowered.unconstrained_model.parser.is_constrained(rv):
            raise NotExchangeableError(f"{rv.name!r} has a constraint")
    for name, nodes in (terms | {lowered.unconstrained_model.likelihood.name: table}).items():
        if name in names or nodes is table:
            is_independent = nodes.shape[:1] == (n_components,)
            is_independent = is_independent and not any(
                merge_masks(np.ravel(nodes[k])) & combined_mask & ~component_masks[k] for k in range(n_components)
            )
        else:
            is_independent = not merge_masks(nodes.flat) & combined_mask
        if not is_independent:
            raise NotExchangeableError(f"{name!r} makes the components non-exchangeable")
    if dependent_nodes := [
        node for node in (*other_nodes, *lowered.unroller.conditions) if node.dependency_mask & combined_mask
    ]:
        raise NotExchangeableError(
            f"{lowered.format_dependencies(dependent_nodes)} has a constraint, or enters the weights or the regression"
        )


def get_common_nodes(nodes: np.ndarray, description: str) -> np.ndarray:
    """Return `nodes[0]`, or raise `NotExchangeableError` if another component's nodes differ from it.

    All components must have been bound to the coordinates of the first.
    """
    if nodes.ndim == 0 or (nodes != nodes[:1]).any():
        raise NotExchangeableError(f"{description} differs between components")
    return nodes[0, ...]
