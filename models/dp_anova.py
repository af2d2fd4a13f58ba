"""Random effects from a Dirichlet process, which clusters subjects into latent classes."""

import pymc as pm
import pytensor.tensor as pt

from stickbreak.models.blocks.base_measures import (
    base_scale,
    component_mean,
    component_shift,
    component_variance,
    noise_sd,
)
from stickbreak.models.blocks.linear_predictor import fixed_effects
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.blocks.stick_breaking import concentration, stick_breaking, table_truncation
from stickbreak.models.distributions.group_mixture import observe_groups
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table, check_choice


def dp_anova(
    y: Column,
    group: Column,
    *,
    X: Table | None = None,
    residuals: str = "normal",
    alpha: float | None = None,
    gamma: float | None = None,
    truncation: int | None = None,
    inner_truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Cluster subjects into latent classes with different means. All of a subject's rows share one class.

        y_ij = level + x_ij beta + mu_k + e_ij  with probability w_k,    w ~ stick-breaking(alpha)

    ``level``, ``mu`` and the residuals' mean are confounded. So use ``class_mean``, which includes all three and
    leaves the residuals centred, and ``intercept``, its weighted average.

    Parameters
    ----------
    y, group
        The response, and each row's subject under any labels.
    X
        Predictors with fixed effects, as in `dp_regression`.
    residuals
        ``"normal"``, or ``"dp"`` for a DP mixture of normals with the concentration `gamma` and
        `inner_truncation` components.
    alpha, truncation, transform, location, scale, resolution
        As in `dp_mixture`.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> times = datasets.load("reaction_times")
    >>> model = models.dp_anova(times["reaction_time"], times["child"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> len(posterior.partition(model, idata))
    197

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, equations 23.11 to 23.13.
    """
    check_choice("residuals", residuals, ("normal", "dp"))
    if residuals == "normal" and (gamma is not None or inner_truncation is not None):
        raise ValueError("gamma and inner_truncation describe DP residuals. Pass residuals='dp', or leave them out.")
    data = prepare(y, X, group=group, transform=transform, location=location, scale=scale, resolution=resolution)
    truncation = table_truncation(
        "truncation",
        truncation,
        data.n_groups,
        alpha,
        1,
        budget=50 if residuals == "dp" else 100,
        cluster_count=data.count_clusters(),
    )
    with pm.Model(coords=data.coords | {"component": range(truncation)}) as model:
        registered, group_index = register(data), register_groups(data)
        linear_term = fixed_effects(data, registered.location, level=True)
        w = stick_breaking("w", concentration("alpha", alpha), truncation, dims="component")
        mu = component_shift("mu", registered.scale)
        mean, offset = linear_term.rows[:, None] + mu, linear_term.origin
        if residuals == "normal":
            dist = pm.Normal.dist(mean, noise_sd(registered, register_noise_floor(data)))
        else:
            residual_truncation = table_truncation(
                "inner_truncation", inner_truncation, data.n_rows, gamma, truncation, least=45, budget=0
            )
            model.add_coord("residual", range(residual_truncation))
            v = stick_breaking("v", concentration("gamma", gamma), residual_truncation, dims="residual")
            b = base_scale("b", registered.scale, registered.floor)
            variance = component_variance("variance", 2.0, b, registered.floor, dims="residual")
            residual_mu = component_mean("residual_mu", 0.0, variance, dims="residual")
            dist, offset = (
                pm.NormalMixture.dist(v, mean[..., None] + residual_mu, pt.sqrt(variance)),
                offset + (v * residual_mu).sum(),
            )
        pm.Deterministic("intercept", (w * pm.Deterministic("class_mean", offset + mu, dims="component")).sum())
        observe_groups("y", w, dist, group_index, registered.response, transform)
    return model
