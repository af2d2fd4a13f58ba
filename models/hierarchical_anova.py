"""Normal random effects, the baseline for `dp_anova` and for groups that differ by a shift."""

import pymc as pm
import pytensor.tensor as pt

from stickbreak.models.blocks.base_measures import base_scale, component_variance, noise_sd
from stickbreak.models.blocks.linear_predictor import fixed_effects
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.distributions.group_mixture import Deviation, observe_groups
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table


def hierarchical_anova(
    y: Column,
    group: Column,
    *,
    X: Table | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a normal effect for each subject or group. The effects are integrated out exactly.

        y_ij = intercept + x_ij beta + u_i + e_ij,    u_i ~ Normal(0, tau^2),    e_ij ~ Normal(0, sigma^2)

    Parameters
    ----------
    y, group, X, transform, location, scale, resolution
        As in `dp_anova`, whose priors this model shares. ``tau^2`` has the prior of ``sigma^2``.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> times = datasets.load("reaction_times")
    >>> model = models.hierarchical_anova(times["reaction_time"], times["child"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> bool(idata.posterior["tau"].mean() < 1)
    True

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, chapters 5 and 15.
    """
    data = prepare(y, X, group=group, transform=transform, location=location, scale=scale, resolution=resolution)
    with pm.Model(coords=data.coords) as model:
        registered, group_index = register(data), register_groups(data)
        linear_term = fixed_effects(data, registered.location, level=True)
        between_variance = component_variance("between_variance", 2.0, base_scale("between_b", registered.scale))
        random_effect = Deviation(
            pt.ones((group_index.shape[0], 1)), pm.Deterministic("tau", pt.sqrt(between_variance))[None]
        )
        pm.Deterministic("intercept", linear_term.origin)
        dist = pm.Normal.dist(linear_term.rows[:, None], noise_sd(registered, register_noise_floor(data)))
        observe_groups("y", None, dist, group_index, registered.response, transform, random_effect)
    return model
