"""Functional data under a hierarchical Dirichlet process."""

import pymc as pm
from numpy.typing import ArrayLike

from stickbreak.models.blocks.base_measures import noise_sd
from stickbreak.models.blocks.curves import curve_atoms, mean_curve, subject_deviation
from stickbreak.models.blocks.group_weights import dirichlet_weights
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.blocks.stick_breaking import concentration, curve_truncation, stick_breaking
from stickbreak.models.distributions.group_mixture import observe_groups
from stickbreak.models.inputs.preparation import prepare, register, register_cohorts, register_groups
from stickbreak.models.inputs.validation import Column, Table


def hdp_fda(
    y: Column,
    time: Column,
    group: Column,
    cohort: Column,
    *,
    X: Table | None = None,
    knots: ArrayLike | None = None,
    base: str = "normal",
    nu: float = 1.0,
    deviation: bool = True,
    alpha: float | None = None,
    gamma: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Cluster curves, where cohorts of subjects share the clusters and differ in their weights.

        y_ij ~ Normal(mean(t_ij) + x_ij beta + scale b(t_ij) theta_k + u_i(t_ij), sigma^2)  with probability w_ck
        w_c ~ Dirichlet(alpha common) for cohort c,    common ~ stick-breaking(gamma)

    Here ``b`` are B-splines and ``u_i`` is a subject-specific random effect, as in `dp_fda`.

    Parameters
    ----------
    cohort
        Each row's cohort, such as a treatment. It must be the same in all of a subject's rows.
    alpha, gamma
        As in `hdp_mixture`.
    y, time, group, X, knots, base, nu, deviation, truncation, transform, location, scale, resolution
        As in `dp_fda`.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> chicks = datasets.load("chick_weight")
    >>> model = models.hdp_fda(chicks["weight"], chicks["day"], chicks["chick"], chicks["diet"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> posterior.predict(model, idata, time=[21, 21], cohort=[1, 3]).shape
    (2, 3)

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, equation 23.14 and section 23.5.
    """
    columns = {"group": group, "time": time, "cohort": cohort}
    data = prepare(
        y, X, knots=knots, transform=transform, location=location, scale=scale, resolution=resolution, **columns
    )
    truncation = curve_truncation(truncation, data.n_groups, gamma, deviation, cohorts=True)
    with pm.Model(coords=data.coords | {"component": range(truncation)}) as model:
        registered, group_index = register(data), register_groups(data)
        global_weights = stick_breaking("common", concentration("gamma", gamma), truncation, dims="component")
        w = dirichlet_weights("w", concentration("alpha", alpha) * global_weights, dims=("cohort", "component"))
        curve = mean_curve(data, registered.location)
        mean = curve.mean[:, None] + (registered.scale * curve.basis) @ curve_atoms(base, nu).T
        random_effect = subject_deviation(curve, registered.scale) if deviation else None
        dist = pm.Normal.dist(mean, noise_sd(registered, register_noise_floor(data)))
        observe_groups("y", w[register_cohorts(data)], dist, group_index, registered.response, transform, random_effect)
    return model
