"""Functional data under a Dirichlet process, which clusters curves."""

import pymc as pm
from numpy.typing import ArrayLike

from stickbreak.models.blocks.base_measures import noise_sd
from stickbreak.models.blocks.curves import curve_atoms, mean_curve, subject_deviation
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.blocks.stick_breaking import concentration, curve_truncation, stick_breaking
from stickbreak.models.distributions.group_mixture import observe_groups
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table


def dp_fda(
    y: Column,
    time: Column,
    group: Column,
    *,
    X: Table | None = None,
    knots: ArrayLike | None = None,
    base: str = "normal",
    nu: float = 1.0,
    deviation: bool = True,
    alpha: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Cluster subjects' curves. Times may be irregular, and may differ between subjects.

        y_ij ~ Normal(mean(t_ij) + x_ij beta + scale b(t_ij) theta_k + u_i(t_ij), sigma^2)  with probability w_k

    Here ``b`` are B-splines, ``w ~ stick-breaking(alpha)``, and ``u_i`` is a subject-specific random effect.

    Parameters
    ----------
    y, time, group
        The response, its time as a number or a date, and its subject under any labels.
    X
        Predictors with fixed effects, as in `dp_regression`.
    knots
        The number of interior knots, which are placed at quantiles of time, or their positions. The default is four.
    base
        The prior of a cluster's coefficients ``theta_k``: ``"normal"``; ``"spike_slab"``, under which each may be
        exactly zero; or ``"heavy_tail"``, Student's t with `nu` degrees of freedom. See `curve_atoms`.
    deviation
        Whether each subject has a Gaussian process around its cluster's curve, which is integrated out. Without it,
        real data need a cluster for every few subjects.
    alpha, truncation, transform, location, scale, resolution
        As in `dp_mixture`. The default scale is that of the residuals from the mean curve.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> chicks = datasets.load("chick_weight")
    >>> model = models.dp_fda(chicks["weight"], chicks["day"], chicks["chick"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> posterior.class_means(model, idata, time=[0, 10, 21]).index.names
    FrozenList(['class', 'time'])

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, equation 23.14.
    """
    data = prepare(
        y,
        X,
        group=group,
        time=time,
        knots=knots,
        transform=transform,
        location=location,
        scale=scale,
        resolution=resolution,
    )
    truncation = curve_truncation(truncation, data.n_groups, alpha, deviation)
    with pm.Model(coords=data.coords | {"component": range(truncation)}) as model:
        registered, group_index = register(data), register_groups(data)
        w = stick_breaking("w", concentration("alpha", alpha), truncation, dims="component")
        curve = mean_curve(data, registered.location)
        mean = curve.mean[:, None] + (registered.scale * curve.basis) @ curve_atoms(base, nu).T
        random_effect = subject_deviation(curve, registered.scale) if deviation else None
        dist = pm.Normal.dist(mean, noise_sd(registered, register_noise_floor(data)))
        observe_groups("y", w, dist, group_index, registered.response, transform, random_effect)
    return model
