"""Density regression by the dependent Dirichlet process."""

import pymc as pm

from stickbreak.models.blocks.experts import linear_experts
from stickbreak.models.blocks.gates import copula_sticks, gated_coords, gated_truncation
from stickbreak.models.blocks.random_functions import cosine_basis, random_functions
from stickbreak.models.blocks.standardized_predictors import register_predictors
from stickbreak.models.blocks.stick_breaking import concentration, stick_breaking
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Column, Table, check_choice


def ddp(
    y: Column,
    X: Table,
    *,
    weights: str = "constant",
    alpha: float | None = None,
    truncation: int | None = None,
    transform: str | None = None,
    location: float | None = None,
    scale: float | None = None,
    resolution: float | None = None,
) -> pm.Model:
    """Fit a mixture of linear regressions whose mixing measure is a Dirichlet process at each value of the predictors.

        y_i ~ sum_k w_k(x_i) Normal(x_i beta_k, variance_k),    w_k(x) = v_k(x) prod_{l<k} (1 - v_l(x))

    Parameters
    ----------
    y, X, truncation, transform, location, scale, resolution
        As in `probit_sbp`.
    weights
        ``"constant"`` has ``v_k ~ Beta(1, alpha)``: the ANOVA-DDP, whose mean is linear in the predictors.
        ``"copula"`` has ``v_k(x) = 1 - (1 - Phi(Z_k(x)))^(1 / alpha)``, for Gaussian processes of unit variance.
    alpha
        The concentration. The default is to learn it under a Gamma(1, 1) prior.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> women = datasets.load("pima_glucose")
    >>> model = models.ddp(women["glucose"], women[["age", "bmi"]])
    >>> idata = sampling.sample(model, random_seed=1, extend=False, progressbar=False)
    >>> risk = posterior.exceedance(model, idata, 140, X={"age": [25, 55], "bmi": [25, 40]})
    >>> (abs(risk.mean(["chain", "draw"]).values - [0.1, 0.55]) < 0.05).tolist()
    [True, True]

    References
    ----------
    De Iorio, Müller, Rosner and MacEachern (2004), JASA 99, 205-215. Gelman et al., *Bayesian Data Analysis*, 3rd
    edition, chapter 23.
    """
    check_choice("weights", weights, ("constant", "copula"))
    data = prepare(y, X, transform=transform, location=location, scale=scale, resolution=resolution)
    truncation = gated_truncation("truncation", truncation, data.n_rows, 130, alpha)
    with pm.Model(coords=data.coords | gated_coords(truncation)) as model:
        registered, x, dp_concentration = register(data), register_predictors(data), concentration("alpha", alpha)
        if weights == "constant":
            w = stick_breaking("w", dp_concentration, truncation, dims="component")
        else:
            w = copula_sticks(random_functions("Z", cosine_basis(x), None, dims="gate"), dp_concentration)
        mean, sd = linear_experts(data, registered, x)
        observe("y", pm.NormalMixture.dist(w, mean, sd), registered.response, transform)
    return model
