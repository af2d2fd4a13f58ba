"""Polynomial regression, whose posterior is known exactly."""

import numpy as np
import pymc as pm

from stickbreak.models.blocks.base_measures import noise_sd
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register, register_design
from stickbreak.models.inputs.validation import Column, as_column, check_count, check_positive

MAX_DEGREE = 20


def polynomial_regression(
    y: Column, X: Column, *, degree: int, noise: float | None = None, weight_sd: float | None = None
) -> pm.Model:
    """Fit a polynomial with normal weights and noise.

        y_i ~ Normal(location + sum_j w_j u_i^j, noise^2),    w_j ~ Normal(0, weight_sd^2),    j = 0 .. degree

    Here ``u`` is `X` scaled to [-1, 1], and ``location`` is the median of `y`. Given the noise,
    the posterior and the predictive are normal. Predict at new values with ``X=``.

    Parameters
    ----------
    noise
        The standard deviation of the noise. By default it is learned.
    weight_sd
        The default is five standard deviations of `y`.

    Examples
    --------
    >>> from stickbreak import models, posterior, sampling
    >>> model = models.polynomial_regression([4.0, 1.0, 0.0, 1.0, 4.0], [-2, -1, 0, 1, 2], degree=2, noise=0.01)
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> round(float(posterior.mean(model, idata, X=[3]).mean()), 1)
    9.0

    References
    ----------
    Bishop (2006), *Pattern Recognition and Machine Learning*, sections 3.3 and 8.1.1.
    """
    if as_column("X", X).dtype.kind not in "iuf":
        raise ValueError("X must hold numbers.")
    scale = None if noise is None else prepare(y).spread  # With the noise given, the rows may lie exactly on a line.
    powers, data = np.arange(check_count("degree", degree, 0, MAX_DEGREE) + 1), prepare(y, X, scale=scale)
    with pm.Model(coords=data.coords | {"power": powers}) as model:
        registered, (design, _, x) = register(data), register_design(data)
        u = (x[:, 0, None] - pm.Data("X_centre", (design.max() + design.min()) / 2)) / pm.Data(
            "X_scale", np.ptp(design) / 2
        )
        prior_sd = 5 * data.spread if weight_sd is None else check_positive("weight_sd", weight_sd)
        w = pm.Normal("w", 0.0, pm.Data("weight_sd", prior_sd), dims="power")
        if noise is None:
            sigma = noise_sd(registered, register_noise_floor(data))
        else:
            sigma = pm.Data("noise", check_positive("noise", noise))
        observe("y", pm.Normal.dist(registered.location + u**powers @ w, sigma), registered.response)
    return model
