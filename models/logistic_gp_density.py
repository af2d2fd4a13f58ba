"""The logistic Gaussian process, a baseline for density regression."""

import pymc as pm

from stickbreak.models.blocks.gates import gated_truncation, softmax_gate
from stickbreak.models.blocks.random_functions import cosine_basis
from stickbreak.models.blocks.response_grid import grid_experts, grid_scores
from stickbreak.models.blocks.standardized_predictors import register_predictors
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Column, Table


def logistic_gp_density(
    y: Column,
    X: Table,
    *,
    points: int = 64,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a Gaussian process to the log of the conditional density, normalised over a grid of the response.

        y_i ~ sum_g w_g(x_i) Normal(grid_g, (0.6 step)^2),    w_g(x) = exp(f(x, grid_g)) / sum_h exp(f(x, grid_h))

    A normal kernel smooths each grid point's probability, so that the density is smooth, and positive off the grid too.

    Parameters
    ----------
    y, X, transform, location, scale, resolution
        As in `probit_sbp`. Given a scale, the grid covers three times that on each side of the location.
    points
        The size of the grid, which covers the data except extreme outliers. Its step limits the resolution.
        On a grid that is coarser than the density, single points compete for rows, and the posterior has many modes.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> engine = datasets.load("ethanol")
    >>> model = models.logistic_gp_density(engine["equivalence_ratio"], engine["nox"])
    >>> idata = sampling.sample(model, random_seed=1, extend=False, progressbar=False)
    >>> low, high = posterior.sd(model, idata, X=[1, 3.8]).mean(["chain", "draw"]).values
    >>> bool(low > 2 * high)
    True

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, section 21.5.
    """
    data = prepare(y, X, transform=transform, location=location, scale=scale, resolution=resolution)
    points = gated_truncation("points", points, data.n_rows, points, least=4)
    with pm.Model(coords=data.coords | {"component": range(points)}) as model:
        registered, x = register(data), register_predictors(data)
        w = softmax_gate(grid_scores("f", cosine_basis(x, (8, 15, 24)), points))
        mean, sd = grid_experts(data, points)
        observe("y", pm.NormalMixture.dist(w, mean, sd), registered.response, transform)
    return model
