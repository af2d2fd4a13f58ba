"""The finite mixture, a baseline for the Dirichlet process mixture."""

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from stickbreak.models.blocks.base_measures import kernel_components
from stickbreak.models.blocks.stick_breaking import MAX_TRUNCATION
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Table, check_choice, check_count, check_positive


def finite_mixture(
    y: Table,
    *,
    components: int,
    kernel: str = "normal",
    weight_prior: float = 1.0,
    transform: str | None = None,
    location: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    resolution: ArrayLike | None = None,
) -> pm.Model:
    """Fit a mixture with a fixed number of components. One component is the parametric model.

        y_i ~ sum_k w_k Kernel(theta_k),    w ~ Dirichlet(weight_prior),    theta_k ~ base measure

    Parameters
    ----------
    y, kernel, transform, location, scale, resolution
        As in `dp_mixture`, whose base measure this model shares.
    components
        The number of components.
    weight_prior
        Each component's Dirichlet parameter. A small one, such as 0.01, empties those that are not needed.

    Examples
    --------
    >>> from stickbreak import datasets, models, sampling
    >>> model = models.finite_mixture(datasets.load("faithful"), components=2)
    >>> sampling.plan(model).engine
    'gibbs'

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, chapter 22.
    """
    check_choice("kernel", kernel, ("normal", "poisson"))
    components = check_count("components", components, 1, MAX_TRUNCATION)
    prior = np.full(components, check_positive("weight_prior", weight_prior))
    is_poisson = kernel == "poisson"
    data = prepare(y, counts=is_poisson, transform=transform, location=location, scale=scale, resolution=resolution)
    with pm.Model(coords=data.coords | {"component": range(components)}) as model:
        registered = register(data)
        if components == 1:
            w = np.ones(1)
        else:
            w = pm.Dirichlet("w", pm.Data("w_prior", prior, dims="component"), dims="component")
        observe("y", pm.Mixture.dist(w, kernel_components(kernel, registered)), registered.response, transform)
    return model
