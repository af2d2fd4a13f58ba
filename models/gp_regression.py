"""Gaussian process regression, a baseline for density regression."""

import pymc as pm
import pytensor.tensor as pt

from stickbreak.models.blocks.base_measures import noise_sd
from stickbreak.models.blocks.experts import response_spread
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.blocks.random_functions import cosine_basis, random_functions
from stickbreak.models.blocks.standardized_predictors import register_predictors
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Column, Table


def gp_regression(
    y: Column,
    X: Table,
    *,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a smooth mean with homoscedastic normal noise.

        y_i ~ Normal(location + x_i slope + f(x_i), sigma^2),    f ~ Gaussian process

    The process is a sum of cosines of each predictor and of their products, from `cosine_basis`. Its amplitude is
    learned, as are a relevance and a smoothness for each column.

    Parameters
    ----------
    y, X, transform, location, scale, resolution
        As in `probit_sbp`.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> crash = datasets.load("mcycle")
    >>> model = models.gp_regression(crash["acceleration"], crash["time"])
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> round(float(posterior.mean(model, idata, X=[21]).mean()), -1)
    -120.0

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, chapter 21.
    """
    data = prepare(y, X, transform=transform, location=location, scale=scale, resolution=resolution)
    with pm.Model(coords=data.coords) as model:
        registered, x, response_sd = register(data), register_predictors(data), response_spread(data)
        linear_term = pt.dot(x.standard, pm.Normal("slope", 0.0, response_sd, dims="predictor"))
        f = random_functions("f", cosine_basis(x, (40, 120, 140)), response_sd, decay=None)
        sigma = noise_sd(registered, register_noise_floor(data))
        observe("y", pm.Normal.dist(registered.location + linear_term + f, sigma), registered.response, transform)
    return model
