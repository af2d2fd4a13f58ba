"""Density regression by probit stick-breaking."""

import pymc as pm

from stickbreak.models.blocks.experts import linear_experts
from stickbreak.models.blocks.gates import gated_coords, gated_truncation, probit_location, probit_sticks
from stickbreak.models.blocks.random_functions import cosine_basis, linear_basis, random_functions
from stickbreak.models.blocks.standardized_predictors import register_predictors
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Column, Table, check_choice


def probit_sbp(
    y: Column,
    X: Table,
    *,
    gating: str = "gp",
    alpha: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a mixture of linear regressions whose stick-breaking variables are probit functions of the predictors.

        y_i ~ sum_k w_k(x_i) Normal(x_i beta_k, variance_k),    w_k(x) = v_k(x) prod_{l<k} (1 - v_l(x))
        v_k(x) = Phi(a_k + f_k(x)),    a_k ~ Normal(m, 1)

    Parameters
    ----------
    y, X
        The response, and predictors with no intercept column. Text and categorical columns are encoded.
    gating
        Whether each ``f_k`` is a low-rank Gaussian process, ``"gp"``, or ``"linear"``. In both cases its amplitude
        is learned, as is a relevance for each column.
    alpha
        Fixes ``m`` so that the prior mean of ``v_k(x)``, averaged over the rows, is that of a Dirichlet process of this
        concentration. By default ``m`` is learned.
    truncation, transform, location, scale, resolution
        As in `dp_mixture`. The default scale is that of the residuals about a straight line.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> crash = datasets.load("mcycle")
    >>> model = models.probit_sbp(crash["acceleration"], crash["time"])
    >>> idata = sampling.sample(model, random_seed=1, extend=False, progressbar=False)
    >>> before, during = posterior.sd(model, idata, X=[8, 32]).median(["chain", "draw"]).values
    >>> bool(during > 5 * before)
    True

    References
    ----------
    Rodriguez and Dunson (2011), Bayesian Analysis 6, 145-177. Gelman et al., *Bayesian Data Analysis*, 3rd edition,
    chapter 23.
    """
    check_choice("gating", gating, ("gp", "linear"))
    data = prepare(y, X, transform=transform, location=location, scale=scale, resolution=resolution)
    truncation = gated_truncation("truncation", truncation, data.n_rows, 50, alpha)
    with pm.Model(coords=data.coords | gated_coords(truncation)) as model:
        registered, x = register(data), register_predictors(data)
        if gating == "gp":
            f = random_functions("f", cosine_basis(x), 1.0, doubt=0.5, dims="gate")
        else:
            f = random_functions("f", linear_basis(x), 1.0, dims="gate")
        a = pm.Normal("a", probit_location("m", alpha, f), 1.0, dims="gate")
        mean, sd = linear_experts(data, registered, x)
        observe("y", pm.NormalMixture.dist(probit_sticks(a + f), mean, sd), registered.response, transform)
    return model
