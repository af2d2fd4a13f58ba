"""The hierarchical Dirichlet process mixture."""

import pymc as pm

from stickbreak.models.blocks.base_measures import shifted_components
from stickbreak.models.blocks.group_weights import dirichlet_weights
from stickbreak.models.blocks.stick_breaking import concentration, stick_breaking, table_truncation
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table


def hdp_mixture(
    y: Column,
    group: Column,
    *,
    X: Table | None = None,
    alpha: float | None = None,
    gamma: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Estimate related densities with shared components and group-specific weights.

        y_ji ~ sum_k w_jk Normal(mu_k, variance_k),    w_j ~ Dirichlet(alpha common),    common ~ stick-breaking(gamma)

    Parameters
    ----------
    y, group
        The response, and each row's group under any labels.
    X
        Predictors whose effects all groups share, as in `dp_regression`.
    alpha
        The groups' concentration. A small value gives each group one component, and a large one makes them equal.
    gamma
        The concentration of the global weights ``common``. Both are learned by default, under Gamma(1, 1) priors.
    truncation, transform, location, scale, resolution
        As in `dp_mixture`.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> liver = datasets.load("liver_dose")
    >>> model = models.hdp_mixture(liver["alt"], liver["dose_level"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> posterior.density(model, idata, [10, 20, 40]).dims
    ('chain', 'draw', 'group', 'grid')

    References
    ----------
    Teh, Jordan, Beal and Blei (2006), Hierarchical Dirichlet processes, *JASA* 101, 1566-1581.
    """
    data = prepare(y, X, group=group, transform=transform, location=location, scale=scale, resolution=resolution)
    truncation = table_truncation(
        "truncation", truncation, data.n_rows, gamma, data.n_groups, least=30, cluster_count=data.count_clusters()
    )
    with pm.Model(coords=data.coords | {"component": range(truncation)}) as model:
        registered, group_index = register(data), register_groups(data)
        global_weights = stick_breaking("common", concentration("gamma", gamma), truncation, dims="component")
        w = dirichlet_weights("w", concentration("alpha", alpha) * global_weights, dims=("group", "component"))
        observe(
            "y", pm.Mixture.dist(w[group_index], shifted_components(data, registered)), registered.response, transform
        )
    return model
