"""Linear regression with parametric residuals, a baseline for `dp_regression`."""

import pymc as pm

from stickbreak.models.blocks.base_measures import noise_sd
from stickbreak.models.blocks.linear_predictor import linear_predictor
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Column, Table, check_choice


def linear_regression(
    y: Column,
    X: Table,
    *,
    residuals: str = "normal",
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a linear regression with normal or Student's t residuals.

        y_i ~ Normal(intercept + x_i beta, sigma^2)    or    StudentT(nu, intercept + x_i beta, sigma)

    Parameters
    ----------
    y, X, transform, location, scale, resolution
        As in `dp_regression`, whose priors this model shares.
    residuals
        ``"normal"``, or ``"student_t"`` with degrees of freedom learned under a Gamma(2, rate 0.1) prior.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> wages = datasets.load("wages")
    >>> model = models.linear_regression(wages["wage"], wages["education"], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> print(posterior.coefficients(model, idata).loc["education", "mean"].round(2))
    0.08

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, chapters 14 and 17.
    """
    check_choice("residuals", residuals, ("normal", "student_t"))
    data = prepare(y, X, transform=transform, location=location, scale=scale, resolution=resolution)
    with pm.Model(coords=data.coords) as model:
        registered = register(data)
        linear_term = linear_predictor(data, registered.location)
        sigma = noise_sd(registered, register_noise_floor(data, is_mixture=residuals == "student_t"))
        pm.Deterministic("intercept", linear_term.origin)
        if residuals == "normal":
            dist = pm.Normal.dist(linear_term.rows, sigma)
        else:
            dist = pm.StudentT.dist(pm.Gamma("nu", 2.0, 0.1), mu=linear_term.rows, sigma=sigma)
        observe("y", dist, registered.response, transform)
    return model
