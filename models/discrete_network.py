"""A Bayesian network of categorical variables."""

from collections.abc import Collection
from functools import reduce

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from stickbreak.models.inputs.dag import Parents, sort_topologically
from stickbreak.models.inputs.group_labels import Groups, as_labels
from stickbreak.models.inputs.validation import Table, as_table, check_positive

MAX_CELLS = 100_000
RESERVED_NAMES = "p_shared p_{} w_{} {}_state {}_term"


def discrete_network(
    table: Table, parents: Parents, *, prior: float = 1.0, shared: bool = False, logistic: Collection[str] = ()
) -> pm.Model:
    """Learn the conditional probability tables of a given acyclic graph.

        x_node | parents ~ Categorical(p_node[parents]),    each row of p_node ~ Dirichlet(prior)

    A node's states are its column's declared categories, or else its values in order, and the variable holds their
    indices. Its table is called ``p_<node>``, with an axis for each parent and then one for the node.

    Parameters
    ----------
    table, parents
        A column for each node, and a dict from a node to its parents.
    shared
        Whether all nodes that have a parent share one table, ``p_shared``, as along a Markov chain. Its states are
        the union of those of these nodes and their parents.
    logistic
        Binary nodes with binary parents that get ``Pr(second state) = logistic(w_0 + sum_j w_j x_j)``, with
        ``w_<node> ~ Normal(0, 2.5^2)``, in place of a table.

    Examples
    --------
    >>> from stickbreak import models
    >>> table = {"rain": ["no", "yes", "no"], "grass": ["dry", "wet", "wet"]}
    >>> models.discrete_network(table, {"grass": ["rain"]}).named_vars_to_dims["p_grass"]
    ('rain_state', 'grass_state')

    References
    ----------
    Bishop (2006), *Pattern Recognition and Machine Learning*, section 8.1.3.
    """
    graph, prior = (
        sort_topologically(table := as_table("table", table), parents, RESERVED_NAMES),
        check_positive("prior", prior),
    )
    states = _infer_states(table, graph, shared)
    _check_options(graph, states, shared, logistic := [logistic] if isinstance(logistic, str) else logistic)
    coords = {"row": range(len(table))} | {f"{node}_state": groups.labels for node, groups in states.items()}
    with pm.Model(coords=coords) as model:
        for node, node_parents in graph.items():
            parent_variables, name = (
                [model[parent] for parent in node_parents],
                "p_shared" if shared and node_parents else f"p_{node}",
            )
            if node in logistic:
                model.add_coord(f"{node}_term", ["(intercept)", *node_parents])
                w = pm.Normal(f"w_{node}", 0.0, 2.5, dims=f"{node}_term")
                score = w[0] + pt.sum(
                    [w[index] * parent for index, parent in enumerate(parent_variables, start=1)], axis=0
                )
                pm.Bernoulli(node, logit_p=score, observed=states[node].index, dims="row")
                continue
            if name not in model:
                pm.Dirichlet(
                    name,
                    np.full(len(states[node].labels), prior),
                    dims=[f"{axis}_state" for axis in (*node_parents, node)],
                )
            pm.Categorical(node, model[name][tuple(parent_variables)], observed=states[node].index, dims="row")
    return model


def _infer_states(table: pd.DataFrame, graph: dict[str, list[str]], shared: bool) -> dict[str, Groups]:
    columns = {node: as_labels(f"table column {node!r}", table[node]).astype("category") for node in graph}
    if linked_nodes := [
        name for node, node_parents in graph.items() if shared and node_parents for name in (node, *node_parents)
    ]:
        category_sets = [columns[node].cat.categories for node in linked_nodes]
        if (
            max(map(len, graph.values())) > 1
            or len({categories.dtype.kind in "biuf" for categories in category_sets}) > 1
        ):
            raise ValueError(
                "shared=True needs chains: at most one parent for each node, and one kind of state in all."
            )
        columns |= {
            node: columns[node].cat.set_categories(reduce(pd.Index.union, category_sets)) for node in linked_nodes
        }
    return {
        node: Groups(column.cat.categories, column.cat.codes.to_numpy(np.int64)) for node, column in columns.items()
    }


def _check_options(
    graph: dict[str, list[str]], states: dict[str, Groups], shared: bool, logistic: Collection[str]
) -> None:
    sizes = {node: len(groups.labels) for node, groups in states.items()}
    for node in logistic:
        if shared or node not in graph or any(sizes[name] != 2 for name in (node, *graph[node])):
            raise ValueError(
                f"logistic names {node!r}, which must be a binary column with binary parents, and not shared."
            )
    for node, node_parents in graph.items():
        if sizes[node] == 1:
            raise ValueError(f"table column {node!r} is constant, so there is nothing to learn from it. Drop it.")
        if (
            node not in logistic
            and (cell_count := np.prod([sizes[name] for name in (node, *node_parents)], dtype=float)) > MAX_CELLS
        ):
            raise ValueError(
                f"The table of {node!r} would have {cell_count:,.0f} cells, and the limit is {MAX_CELLS:,}."
            )
