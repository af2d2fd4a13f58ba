"""The directed acyclic graph of a Bayesian network, and its number of free parameters."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.transforms import SimplexTransform

type Parents = Mapping[str, Sequence[str] | str]
"""Each node's parents. A column that is not a key has none."""

MAX_NODES = 50


def sort_topologically(table: pd.DataFrame, parents: Parents, reserved_names: str) -> dict[str, list[str]]:
    """Validate a graph on the columns of `table`, and return each node's parents, with nodes in topological order.

    `reserved_names` lists the names that the builder creates, separated by spaces, with ``{}`` for a node's name.
    """
    if not isinstance(parents, Mapping):
        raise ValueError("parents must be a dict from a column to the list of its parents.")
    if table.shape[1] > MAX_NODES:
        raise ValueError(f"table has {table.shape[1]} columns and the limit is {MAX_NODES}. Choose fewer.")
    declared = {str(node): [*map(str, [names] if isinstance(names, str) else names)] for node, names in parents.items()}
    for node, node_parents in declared.items():
        for name in (column for column in (node, *node_parents) if column not in table):
            raise ValueError(f"parents names {name!r}, which is not among the columns {', '.join(table)}.")
        if len(set(node_parents)) < len(node_parents):
            raise ValueError(f"parents lists a parent of {node!r} twice.")
    reserved = {"row", "chain", "draw", "", *(name.format(node) for name in reserved_names.split() for node in table)}
    for name in (column for column in table if "/" in column or "::" in column or column in reserved):
        raise ValueError(f"table has a column {name!r}, which this model cannot take as a variable's name. Rename it.")
    graph = {node: declared.get(node, []) for node in table}
    try:
        return {node: graph[node] for node in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        raise ValueError(f"parents has a cycle, {' -> '.join(error.args[1])}. Remove one of its links.") from None


def free_parameters(model: pm.Model) -> int:
    """Return the number of free scalar parameters of `model`. A simplex has one fewer than its length.

    Examples
    --------
    >>> from stickbreak import models
    >>> models.free_parameters(models.discrete_network({"a": [0, 1, 2], "b": [2, 0, 1]}, {"b": ["a"]}))
    8
    """
    shapes = {rv: tuple(rv.shape.eval(mode="FAST_COMPILE")) for rv in model.free_RVs}
    constraint_counts = [
        np.prod(shape[:-1]) for rv, shape in shapes.items() if isinstance(model.rvs_to_transforms[rv], SimplexTransform)
    ]
    return int(sum(map(np.prod, shapes.values())) - sum(constraint_counts))
