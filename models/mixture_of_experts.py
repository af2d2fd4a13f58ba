"""Density regression by a finite mixture of experts."""

import pymc as pm

from stickbreak.models.blocks.experts import linear_experts
from stickbreak.models.blocks.gates import gated_coords, gated_truncation, softmax_gate, tree_gate
from stickbreak.models.blocks.random_functions import linear_basis, random_functions
from stickbreak.models.blocks.standardized_predictors import register_predictors
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Column, Table, check_choice


def mixture_of_experts(
    y: Column,
    X: Table,
    *,
    experts: int | None = None,
    gating: str = "softmax",
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a few linear regressions, and a gate that chooses among them by the predictors.

        y_i ~ sum_k w_k(x_i) Normal(x_i beta_k, variance_k)

    Parameters
    ----------
    y, X, transform, location, scale, resolution
        As in `probit_sbp`.
    experts
        The number of regressions. The default is four. To choose, compare a few numbers by WAIC.
    gating
        ``"softmax"`` has ``w_k(x)`` in proportion to ``exp(x gamma_k)``. ``"tree"`` is the hierarchical mixture of
        experts: they are the leaves of a balanced binary tree, with a logistic regression at each node.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> crash = datasets.load("mcycle")
    >>> model = models.mixture_of_experts(crash["acceleration"], crash["time"])
    >>> idata = sampling.sample(model, random_seed=1, extend=False, progressbar=False)
    >>> posterior.expert_weights(model, idata, X=[5, 18]).mean(["chain", "draw"]).idxmax("expert").to_series().is_unique
    True

    References
    ----------
    Jordan and Jacobs (1994), Neural Computation 6, 181-214. Gelman et al., *Bayesian Data Analysis*, 3rd edition,
    equation 23.21.
    """
    check_choice("gating", gating, ("softmax", "tree"))
    data = prepare(y, X, transform=transform, location=location, scale=scale, resolution=resolution)
    experts = gated_truncation("experts", experts, data.n_rows, 4)
    with pm.Model(coords=data.coords | gated_coords(experts)) as model:
        registered, x = register(data), register_predictors(data)
        if gating == "softmax":
            w = softmax_gate(random_functions("gamma", linear_basis(x), 2.0, dims="component"))
        else:
            w = tree_gate(random_functions("gamma", linear_basis(x), 2.0, dims="gate"), experts)
        mean, sd = linear_experts(data, registered, x)
        observe("y", pm.NormalMixture.dist(w, mean, sd), registered.response, transform)
    return model
