"""The Dirichlet process mixture."""

import pymc as pm
from numpy.typing import ArrayLike

from stickbreak.models.blocks.base_measures import kernel_components
from stickbreak.models.blocks.stick_breaking import concentration, default_truncation, stick_breaking
from stickbreak.models.distributions.exponentiated import observe
from stickbreak.models.inputs.preparation import prepare, register
from stickbreak.models.inputs.validation import Table, check_choice


def dp_mixture(
    y: Table,
    *,
    kernel: str = "normal",
    alpha: float | None = None,
    discount: float = 0.0,
    truncation: int | None = None,
    transform: str | None = None,
    location: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    resolution: ArrayLike | None = None,
) -> pm.Model:
    """Estimate a density, or find clusters, with a Dirichlet process mixture.

        y_i ~ sum_k w_k Kernel(theta_k),    w ~ stick-breaking(alpha, discount),    theta_k ~ base measure

    Parameters
    ----------
    y
        One column, or a table for multivariate normal components with full covariances.
    kernel
        ``"normal"``, or ``"poisson"`` for counts.
    alpha
        The concentration. By default it is learned, under a Gamma(1, 1) prior.
    discount
        Above zero, the weights are Pitman-Yor's, which favour many small clusters.
    truncation
        The number of components. The default is conservative.
    transform
        ``"log"`` models the logarithm of `y`. Results are still in the units of `y`.
    location, scale, resolution
        The centre, scale and rounding step that set the priors, on the modelled scale. They default to the data's.

    Examples
    --------
    >>> from stickbreak import datasets, diagnostics, models, sampling
    >>> model = models.dp_mixture(datasets.load("galaxies")["velocity"])
    >>> diagnostics.convergence(sampling.sample(model, random_seed=1, progressbar=False)).ok
    True

    References
    ----------
    Gelman et al., *Bayesian Data Analysis*, 3rd edition, equations 23.3 to 23.5.
    """
    check_choice("kernel", kernel, ("normal", "poisson"))
    is_poisson = kernel == "poisson"
    data = prepare(y, counts=is_poisson, transform=transform, location=location, scale=scale, resolution=resolution)
    truncation = default_truncation(data.n_rows, alpha, discount, truncation, cluster_count=data.count_clusters())
    with pm.Model(coords=data.coords | {"component": range(truncation)}) as model:
        registered = register(data)
        w = stick_breaking("w", concentration("alpha", alpha), truncation, discount=discount, dims="component")
        components = kernel_components(kernel, registered)
        observe("y", pm.Mixture.dist(w, components), registered.response, transform)
    return model
