"""Linear regression with residuals of unknown shape."""

import pymc as pm
import pytensor.tensor as pt

from stickbreak.models.blocks.base_measures import base_scale, component_mean, component_shift, component_variance
from stickbreak.models.blocks.linear_predictor import linear_predictor
from stickbreak.models.blocks.noise_floor import register_noise_floor
from stickbreak.models.blocks.stick_breaking import concentration, default_truncation, stick_breaking
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Column, Table, check_choice, check_positive


def dp_regression(
    y: Column,
    X: Table,
    *,
    residuals: str = "scale",
    nu: float = 4.0,
    alpha: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a linear regression whose residuals are a Dirichlet process mixture of normals.

        y_i ~ sum_k w_k Normal(level + x_i beta + mu_k, variance_k),    w ~ stick-breaking(alpha)

    ``level`` and the mixture's mean are confounded, so use ``intercept``, which includes both.

    Parameters
    ----------
    y, X
        The response, and predictors with no intercept column. Text and categorical columns are encoded.
    residuals
        ``"scale"`` mixes over variances, ``sigma^2 / phi_k`` with ``phi_k ~ Gamma(nu/2, nu/2)``: symmetric, with
        heavy tails. ``"location"`` mixes over means: skewed or multimodal. ``"location_scale"`` mixes over both.
    nu
        The degrees of freedom of the Student's t on which ``"scale"`` is centred.
    alpha, truncation, transform, location, scale, resolution
        As in `dp_mixture`. The default scale is that of the residuals.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> wages = datasets.load("wages")
    >>> model = models.dp_regression(wages["wage"], wages[["education", "gender"]], residuals="location")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> list(posterior.coefficients(model, idata).index)
    ['intercept', 'education', 'gender[T.male]']

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, equation 23.10.
    """
    check_choice("residuals", residuals, ("scale", "location", "location_scale"))
    nu = check_positive("nu", nu)
    data = prepare(y, X, transform=transform, location=location, scale=scale, resolution=resolution)
    truncation = default_truncation(data.n_rows, alpha, truncation=truncation, cluster_count=data.count_clusters())
    with pm.Model(coords=data.coords | {"component": range(truncation)}) as model:
        response, centre, unit, floor = register(data)
        linear_term = linear_predictor(data, centre)
        w = stick_breaking("w", concentration("alpha", alpha), truncation, dims="component")
        if residuals == "location":
            floor = register_noise_floor(data, is_mixture=True)
        b = base_scale("b", unit, floor)
        if residuals == "scale":
            half_nu = pm.Data("nu", nu) / 2
            variance = component_variance("variance", half_nu, half_nu * b, floor, dims="component")
            mu = pt.zeros(())
            pm.Deterministic("sigma", pt.sqrt(b))
        elif residuals == "location":
            variance = component_variance("variance", 2.0, b, floor)
            mu = component_shift("mu", unit)
        else:
            variance = component_variance("variance", 2.0, b, floor, dims="component")
            mu = component_mean("mu", 0.0, variance)
        pm.Deterministic("intercept", linear_term.origin + (w * mu).sum())
        observe("y", pm.NormalMixture.dist(w, linear_term.rows[:, None] + mu, pt.sqrt(variance)), response, transform)
    return model
