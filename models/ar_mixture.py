"""The autoregressive mixture, for doses or periods in order."""

import pymc as pm

from stickbreak.models.blocks.base_measures import shifted_components
from stickbreak.models.blocks.group_weights import autoregress, dirichlet_weights, mixing_share
from stickbreak.models.blocks.stick_breaking import blend_truncation, concentration, stick_breaking
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table, check_choice


def ar_mixture(
    y: Column,
    time: Column,
    *,
    X: Table | None = None,
    atoms: str = "shared",
    pi: float | None = None,
    alpha: float | None = None,
    gamma: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Estimate the density at each observed period or dose, with partial pooling between neighbours.

        y_ti ~ integral Normal(mu, variance) dP_t,    P_t = (1 - pi) P_{t-1} + pi G_t,    P_0 = G_0 ~ DP(gamma, base)

    The model has no trend, so it does not extrapolate, and predicting at an unseen dose or date is an error.
    ``time=posterior.NEW`` gives ``(1 - pi) P_last + pi E[G_t]``: the last distribution, shrunk towards the global one.

    Parameters
    ----------
    time
        Each row's period. Numbers and dates sort by value, and ordered categories by their order. Only the order
        is used, and not the spacing.
    atoms
        ``"shared"`` has ``G_t ~ DP(alpha, G_0)``, which reuses the components. ``"fresh"`` has
        ``G_t ~ DP(alpha, base)``, whose components accumulate, so the cost is proportional to rows times periods.
    pi
        The mixing proportion of ``G_t`` in each period. By default it is learned, under a uniform prior.
    y, X, alpha, gamma, truncation, transform, location, scale, resolution
        As in `hdp_mixture`. With ``atoms="fresh"`` the truncation is that of each ``G``.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> liver = datasets.load("liver_dose")
    >>> model = models.ar_mixture(liver["alt"], liver["dose_level"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> posterior.density(model, idata, [10, 20], time=[4, posterior.NEW])["new"].values.tolist()
    [False, True]

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, equation 23.20.
    """
    check_choice("atoms", atoms, ("shared", "fresh"))
    data = prepare(y, X, time=time, transform=transform, location=location, scale=scale, resolution=resolution)
    disjoint_atoms, period_count = atoms == "fresh", data.n_groups
    truncation = blend_truncation(
        truncation,
        data.n_rows,
        period_count,
        alpha,
        gamma,
        disjoint_atoms,
        cluster_count=data.count_clusters(per_group=disjoint_atoms),
    )
    with pm.Model(coords=data.coords | {"component": range(truncation * (1 + period_count * disjoint_atoms))}) as model:
        registered, group_index = register(data), register_groups(data)
        global_weights = stick_breaking(
            "common", concentration("gamma", gamma), truncation, dims=None if disjoint_atoms else "component"
        )
        if disjoint_atoms:
            innovations = stick_breaking("own", concentration("alpha", alpha), truncation, dims=("group", "atom"))
        else:
            innovations = dirichlet_weights(
                "own", concentration("alpha", alpha) * global_weights, dims=("group", "component")
            )
        w = autoregress(mixing_share("pi", pi), global_weights, innovations, fresh=disjoint_atoms)
        observe(
            "y", pm.Mixture.dist(w[group_index], shifted_components(data, registered)), registered.response, transform
        )
    return model
