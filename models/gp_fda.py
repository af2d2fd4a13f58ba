"""A Gaussian process for each subject, the baseline for `dp_fda`."""

import pymc as pm
from numpy.typing import ArrayLike

from stickbreak.models.blocks.base_measures import noise_sd
from stickbreak.models.blocks.curves import mean_curve, subject_deviation
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.distributions.group_mixture import observe_groups
from stickbreak.models.inputs.preparation import prepare, register, register_groups
from stickbreak.models.inputs.validation import Column, Table


def gp_fda(
    y: Column,
    time: Column,
    group: Column,
    *,
    X: Table | None = None,
    knots: ArrayLike | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a smooth mean curve, with a Gaussian process around it for each subject, integrated out.

        y_ij ~ Normal(mean(t_ij) + x_ij beta + u_i(t_ij), sigma^2)

    It is `dp_fda` with one cluster. The process uses the same spline basis, and its spectrum is learned.

    Parameters
    ----------
    y, time, group, X, knots, transform, location, scale, resolution
        As in `dp_fda`.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> chicks = datasets.load("chick_weight")
    >>> model = models.gp_fda(chicks["weight"], chicks["day"], chicks["chick"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> early = {"y": [41, 55, 70], "time": [0, 2, 4]}
    >>> list(posterior.predict(model, idata, time=[10, 21], given=early))
    ['median', 'lower', 'upper']

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, chapter 21.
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
    with pm.Model(coords=data.coords) as model:
        registered, group_index = register(data), register_groups(data)
        curve = mean_curve(data, registered.location)
        dist = pm.Normal.dist(curve.mean[:, None], noise_sd(registered, register_noise_floor(data)))
        random_effect = subject_deviation(curve, registered.scale)
        observe_groups("y", None, dist, group_index, registered.response, transform, random_effect)
    return model
