"""A Dirichlet process mixture for each group, the baseline that shares no components."""

import pymc as pm

from stickbreak.models.blocks.base_measures import shifted_components
from stickbreak.models.blocks.group_weights import own_atoms
from stickbreak.models.blocks.stick_breaking import concentration, stick_breaking, table_truncation
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table


def independent_dps(
    y: Column,
    group: Column,
    *,
    X: Table | None = None,
    alpha: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Estimate each group's density from its own rows, with group-specific atoms.

        y_ji ~ sum_k w_jk Normal(mu_jk, variance_jk),    w_j ~ stick-breaking(alpha)

    The groups share only the concentration, the base measure and any fixed effects.

    Parameters
    ----------
    y, group, X
        As in `hdp_mixture`.
    alpha, truncation, transform, location, scale, resolution
        As in `dp_mixture`. The truncation is that of each group.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> liver = datasets.load("liver_dose")
    >>> model = models.independent_dps(liver["alt"], liver["dose_level"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> bool(posterior.contrast(model, idata, group=[1, 4], of="quantile", at=0.5).mean() > 0)
    True

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, section 23.5.
    """
    data = prepare(y, X, group=group, transform=transform, location=location, scale=scale, resolution=resolution)
    truncation = table_truncation(
        "truncation",
        truncation,
        data.n_rows,
        alpha,
        data.n_groups,
        least=40,
        budget=10_000,
        cluster_count=data.count_clusters(per_group=True),
    )
    with pm.Model(coords=data.coords | {"component": range(data.n_groups * truncation)}) as model:
        registered, group_index = register(data), register_groups(data)
        w = stick_breaking("w", concentration("alpha", alpha), truncation, dims=("group", "atom"))
        components = shifted_components(data, registered, own_atoms(data.n_groups, truncation)[group_index])
        observe("y", pm.Mixture.dist(w[group_index], components), registered.response, transform)
    return model
