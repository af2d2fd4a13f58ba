"""The convex combination of a global distribution and group-specific ones."""

import pymc as pm

from stickbreak.models.blocks.base_measures import shifted_components
from stickbreak.models.blocks.group_weights import blend, dirichlet_weights, mixing_share, own_atoms
from stickbreak.models.blocks.stick_breaking import blend_truncation, concentration, stick_breaking
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table, check_choice


def convex_mixture(
    y: Column,
    group: Column,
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
    """Estimate related densities, each a convex combination of a global and a group-specific distribution.

        y_ji ~ integral Normal(mu, variance) dP_j,    P_j = pi G_0 + (1 - pi) G_j,    G_0 ~ DP(gamma, base)

    Parameters
    ----------
    atoms
        ``"shared"`` has ``G_j ~ DP(alpha, G_0)``, so that `pi` and `alpha` trade off and ``pi = 0`` is
        `hdp_mixture`. ``"fresh"`` has ``G_j ~ DP(alpha, base)``, with group-specific atoms.
    pi
        The mixing proportion of ``G_0``. By default it is learned, under a uniform prior.
    y, group, X, alpha, gamma, truncation, transform, location, scale, resolution
        As in `hdp_mixture`. With ``atoms="fresh"`` the truncation is that of each ``G``.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> liver = datasets.load("liver_dose")
    >>> model = models.convex_mixture(liver["alt"], liver["dose_level"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> list(posterior.share(model, idata).index)
    ['posterior', 'prior']

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, equation 23.19. Group-specific atoms are from
    Müller, Quintana and Rosner (2004), *JRSS B* 66, 735-749.
    """
    check_choice("atoms", atoms, ("shared", "fresh"))
    data = prepare(y, X, group=group, transform=transform, location=location, scale=scale, resolution=resolution)
    disjoint_atoms, group_count = atoms == "fresh", data.n_groups
    truncation = blend_truncation(
        truncation,
        data.n_rows,
        group_count,
        alpha,
        gamma,
        disjoint_atoms,
        cluster_count=data.count_clusters(per_group=disjoint_atoms),
    )
    with pm.Model(coords=data.coords | {"component": range(truncation * (1 + group_count * disjoint_atoms))}) as model:
        registered, group_index = register(data), register_groups(data)
        global_weights = stick_breaking(
            "common", concentration("gamma", gamma), truncation, dims=None if disjoint_atoms else "component"
        )
        if disjoint_atoms:
            group_weights = stick_breaking("own", concentration("alpha", alpha), truncation, dims=("group", "atom"))
        else:
            group_weights = dirichlet_weights(
                "own", concentration("alpha", alpha) * global_weights, dims=("group", "component")
            )
        w = blend(mixing_share("pi", pi), global_weights, group_weights, fresh=disjoint_atoms)
        component_indices = own_atoms(group_count, truncation, common=True)[group_index] if disjoint_atoms else None
        components = shifted_components(data, registered, component_indices)
        observe("y", pm.Mixture.dist(w[group_index], components), registered.response, transform)
    return model
