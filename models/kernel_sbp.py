"""Density regression by kernel stick-breaking."""

import numpy as np
import pymc as pm

from stickbreak.models.blocks.experts import linear_experts
from stickbreak.models.blocks.gates import gated_coords, gated_truncation, kernel_sticks
from stickbreak.models.blocks.standardized_predictors import register_predictors
from stickbreak.models.blocks.stick_breaking import concentration
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Column, Table


def kernel_sbp(
    y: Column,
    X: Table,
    *,
    alpha: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a mixture of linear regressions, each with a stick-breaking variable that decays away from its centre.

        y_i ~ sum_k w_k(x_i) Normal(x_i beta_k, variance_k),    w_k(x) = v_k(x) prod_{l<k} (1 - v_l(x))
        v_k(x) = height_k exp(-|relevance (x - centre_k)|^2 / (2 width_k^2)),    height_k ~ Beta(1, alpha)

    Each predictor is scaled to [0, 1], and the relevance to length one. The limit of wide kernels is `ddp` with
    constant weights. Most ``v_k(x)`` are near zero at any row, so the default truncation is larger than elsewhere.

    Parameters
    ----------
    y, X, truncation, transform, location, scale, resolution
        As in `probit_sbp`.
    alpha
        The concentration. The default is to learn it under a Gamma(1, 1) prior.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> engine = datasets.load("ethanol")
    >>> model = models.kernel_sbp(engine["equivalence_ratio"], engine["nox"])
    >>> idata = sampling.sample(model, random_seed=1, extend=False, progressbar=False)
    >>> lean, between, rich = posterior.density(model, idata, [0.65, 0.9, 1.16], X=[1]).mean(["chain", "draw"])[0]
    >>> bool(between < min(lean, rich) / 10)
    True

    References
    ----------
    Dunson and Park (2008), Biometrika 95, 307-323. Gelman et al., *Bayesian Data Analysis*, 3rd edition, chapter 23.
    """
    data = prepare(y, X, transform=transform, location=location, scale=scale, resolution=resolution)
    truncation = gated_truncation("truncation", truncation, data.n_rows, 250, alpha)
    with pm.Model(coords=data.coords | gated_coords(truncation)) as model:
        registered, x = register(data), register_predictors(data)
        height = pm.Beta("height", 1.0, concentration("alpha", alpha), dims="gate")
        centre = pm.Normal("centre", 0.5, 0.3, dims=("gate", "predictor"))
        width = pm.LogNormal("width", np.log(0.2), 1.25, dims="gate")
        relevance = pm.LogNormal("relevance", 0.0, 1.5, dims="input")
        w = kernel_sticks(x, height, centre, width, relevance)
        mean, sd = linear_experts(data, registered, x)
        observe("y", pm.NormalMixture.dist(w, mean, sd), registered.response, transform)
    return model
