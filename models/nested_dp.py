"""The nested Dirichlet process, which clusters whole groups."""

import pymc as pm

from stickbreak.models.blocks.base_measures import shifted_components
from stickbreak.models.blocks.group_weights import own_atoms
from stickbreak.models.blocks.stick_breaking import concentration, stick_breaking, table_truncation
from stickbreak.models.distributions.group_mixture import observe_groups
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table, check_choice


def nested_dp(
    y: Column,
    group: Column,
    *,
    X: Table | None = None,
    atoms: str = "fresh",
    alpha: float | None = None,
    gamma: float | None = None,
    truncation: int | None = None,
    inner_truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Find which groups have the same distribution.

        P_j = P*_h with probability w_h,    w ~ stick-breaking(alpha)
        y_ji ~ sum_l v_hl Normal(mu_hl, variance_hl),    v_h ~ stick-breaking(gamma)

    A priori, two groups have the same distribution with probability ``1 / (1 + alpha)``.

    Parameters
    ----------
    atoms
        With ``"fresh"`` each distribution has separate atoms, and groups that share one mode tend to be merged
        entirely. With ``"shared"``, the common-atoms model, they differ in their weights alone.
    alpha, truncation
        The concentration and number of the distributions.
    gamma, inner_truncation
        Those of the components within each. Both concentrations are learned by default, under Gamma(1, 1) priors.
    y, group, X, transform, location, scale, resolution
        As in `hdp_mixture`.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> liver = datasets.load("liver_dose")
    >>> model = models.nested_dp(liver["alt"], liver["dose_level"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> round(float(posterior.same_distribution(model, idata)["prior"]), 3)
    0.596

    References
    ----------
    Rodríguez, Dunson and Gelfand (2008), The nested Dirichlet process, *JASA* 103, 1131-1154. Shared atoms are from
    Denti, Camerlenghi, Guindani and Mira (2023), *JASA* 118, 405-416.
    """
    check_choice("atoms", atoms, ("fresh", "shared"))
    data = prepare(y, X, group=group, transform=transform, location=location, scale=scale, resolution=resolution)
    class_count = table_truncation(
        "truncation", truncation, data.n_groups, alpha, 1, budget=min(20 + data.n_groups // 10, 40)
    )
    atom_count = table_truncation(
        "inner_truncation",
        inner_truncation,
        data.n_rows,
        gamma,
        class_count,
        least=50,
        budget=0,
        cluster_count=data.count_clusters(per_group=atoms == "fresh"),
    )
    disjoint_atoms = atoms == "fresh"
    coords = {
        "distribution": range(class_count),
        "component": range(atom_count * class_count if disjoint_atoms else atom_count),
    }
    with pm.Model(coords=data.coords | coords) as model:
        registered, group_index = register(data), register_groups(data)
        w = stick_breaking("w", concentration("alpha", alpha), class_count, dims="distribution")
        v = stick_breaking("v", concentration("gamma", gamma), atom_count, dims=("distribution", "atom"))
        components = shifted_components(
            data, registered, own_atoms(class_count, atom_count) if disjoint_atoms else None, classes=True
        )
        observe_groups("y", w, pm.Mixture.dist(v, components), group_index, registered.response, transform)
    return model
