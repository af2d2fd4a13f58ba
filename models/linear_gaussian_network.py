"""A Bayesian network in which each node is a linear regression on its parents."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from stickbreak.models.blocks.orthogonalization import compute_orthogonalization
from stickbreak.models.inputs.dag import Parents, sort_topologically
from stickbreak.models.inputs.robust_statistics import compute_residual_sd
from stickbreak.models.inputs.validation import Table, as_response, as_table, check_independent

RESERVED_NAMES = "mean covariance node other_node {}_parent standard_w_{} standard_level_{} w_{} b_{} v_{}"


def linear_gaussian_network(table: Table, parents: Parents) -> pm.Model:
    """Learn the weights and variances of a given acyclic graph of continuous variables.

        x_i = b_i + sum_j w_ij x_j + sqrt(v_i) e_i,    e_i ~ Normal(0, 1)

    The variables are ``b_<node>``, ``w_<node>`` and ``v_<node>``, with weak priors in the columns' own units. The
    joint ``mean`` and ``covariance`` follow by recursion in topological order, which their coordinates give.

    Parameters
    ----------
    table, parents
        A column for each node, and a dict from a node to its parents.

    Examples
    --------
    >>> from stickbreak import datasets, models
    >>> models.free_parameters(models.linear_gaussian_network(datasets.load("faithful"), {"waiting": ["duration"]}))
    5

    References
    ----------
    Bishop (2006), *Pattern Recognition and Machine Learning*, section 8.1.4.
    """
    graph = sort_topologically(table := as_table("table", table), parents, RESERVED_NAMES)
    nodes, values = list(graph), as_response("table", table[list(graph)])
    check_independent("table", values, nodes)
    centres, scales = values.mean(axis=0), values.std(axis=0)
    with pm.Model(coords={"row": range(len(table)), "node": nodes, "other_node": nodes}) as model:
        mean, covariance = pt.zeros(len(nodes)), pt.zeros((len(nodes),) * 2)
        for i, (node, node_parents) in enumerate(graph.items()):
            parent_indices, w = np.array([nodes.index(parent) for parent in node_parents], int), pt.zeros(0)
            if node_parents:
                model.add_coord(f"{node}_parent", node_parents)
                standardized_w = pm.Normal(f"standard_w_{node}", 0.0, 2.5, dims=f"{node}_parent")
                w = pt.dot(scales[i] * _compute_standardization(values[:, parent_indices]), standardized_w)
                pm.Deterministic(f"w_{node}", w, dims=f"{node}_parent")
            centred_intercept = centres[i] + scales[i] * pm.Normal(f"standard_level_{node}", 0.0, 2.5)
            b = pm.Deterministic(f"b_{node}", centred_intercept - (w * centres[parent_indices]).sum())
            v = pm.InverseGamma(
                f"v_{node}", 1.0, 0.01 * compute_residual_sd(values[:, i], values[:, parent_indices]) ** 2
            )
            node_mean = centred_intercept + sum(
                w[position] * (model[nodes[j]] - centres[j]) for position, j in enumerate(parent_indices)
            )
            pm.Normal(node, node_mean, pt.sqrt(v), observed=values[:, i], dims="row")
            mean, cross_covariance = (
                mean[i].set(b + (w * mean[parent_indices]).sum()),
                (w[:, None] * covariance[parent_indices]).sum(axis=0),
            )
            covariance = (
                covariance[i]
                .set(cross_covariance)[:, i]
                .set(cross_covariance)[i, i]
                .set((w * cross_covariance[parent_indices]).sum() + v)
            )
        pm.Deterministic("mean", mean, dims="node")
        pm.Deterministic("covariance", covariance, dims=("node", "other_node"))
    return model


def _compute_standardization(parents: np.ndarray) -> np.ndarray:
    """Return the matrix that gives `parents` unit variances, after any `compute_orthogonalization`."""
    matrix = compute_orthogonalization(parents)
    matrix = np.eye(parents.shape[1]) if matrix is None else matrix
    return matrix / (parents @ matrix).std(axis=0)
