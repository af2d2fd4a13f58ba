"""Base measures for the components of a mixture, robust to outliers and tied values."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from stickbreak.models.blocks.linear_predictor import fixed_effects
from stickbreak.models.distributions.inverse_gamma import TruncatableInverseGamma
from stickbreak.models.distributions.inverse_wishart import InverseWishart
from stickbreak.models.inputs.preparation import Data, Registered

KAPPAS = np.array([0.1, 1e-3, 1e-5])
KAPPA_PROBABILITIES = np.array([0.9, 0.09, 0.01])
"""The prior sd of a component's mean is about 3, 30 or 300 times the component's standard deviation."""

WIDTHS = np.array([1.0, 1e2, 1e4, 1e6])
WIDTH_PROBABILITIES = np.array([1 - 1.0101e-3, 1e-3, 1e-5, 1e-7])
"""A scale mixture that gives a fixed-scale base measure a heavy tail, so that an extreme outlier can be a singleton."""


def base_scale(name: str, scale: TensorVariable, floor: TensorVariable | None = None) -> TensorVariable:
    """Add the hyperparameter ``b``, which sets the typical variance of a component.

        b ~ Gamma(1/2, rate 2.5 / scale^2)

    If `floor` is given, ``b`` is truncated below at ``floor^2 / 100``. Lower values have no effect on the
    components, and PyMC cannot sample the components' truncated prior at them.
    """
    dims = "column" if scale.ndim else None
    if floor is None:
        return pm.Gamma(name, 0.5, 2.5 / scale**2, dims=dims)
    return pm.Truncated(name, pm.Gamma.dist(0.5, 2.5 / scale**2), lower=floor**2 / 100, dims=dims)


def component_variance(
    name: str, shape: float, scale: TensorVariable, floor: TensorVariable | None = None, *, dims: str | None = None
) -> TensorVariable:
    """Add variances that are ``InverseGamma(shape, scale)``, with no standard deviation below `floor`."""
    if floor is None:
        return pm.InverseGamma(name, shape, scale, dims=dims)
    return pm.Truncated(name, TruncatableInverseGamma.dist(shape, scale), lower=floor**2, dims=dims)


def noise_sd(data: Registered, noise_floor: TensorVariable | None = None) -> TensorVariable:
    """Add the residual standard deviation ``sigma``, bounded below by a `noise_floor` from `register_noise_floor`."""
    variance = component_variance("variance", 2.0, base_scale("b", data.scale, noise_floor), noise_floor)
    return pm.Deterministic("sigma", pt.sqrt(variance))


def component_mean(
    name: str, location: float | TensorVariable, variance: TensorVariable, *, dims: str = "component"
) -> TensorVariable:
    """Add means that are ``Normal(location, variance / kappa)``, with each component's ``kappa`` marginalized out."""
    return pm.NormalMixture(name, KAPPA_PROBABILITIES, location, pt.sqrt(variance[:, None] / KAPPAS), dims=dims)


def component_shift(name: str, scale: TensorVariable, *, dims: str = "component") -> TensorVariable:
    """Add means that are ``Normal(0, (2 scale)^2)``, or with probability 0.001 at least 100 times as dispersed."""
    return pm.NormalMixture(name, WIDTH_PROBABILITIES, 0.0, 2 * scale * WIDTHS, dims=dims)


def normal_components(data: Registered) -> TensorVariable:
    """Add normal components under a normal-inverse-gamma base measure, and return their distribution."""
    b = base_scale("b", data.scale, data.floor)
    variance = component_variance("variance", 2.0, b, data.floor, dims="component")
    mu = component_mean("mu", data.location, variance)
    return pm.Normal.dist(mu, pt.sqrt(variance))


def shifted_components(
    data: Data, registered: Registered, which: TensorVariable | None = None, *, classes: bool = False
) -> TensorVariable:
    """Add `normal_components`, shifted by any fixed effects, and return their distribution.

    `which` holds the component indices of each row. With `classes` it holds those of each class of an
    `observe_groups` model, and the distribution has the shape rows by classes by components.
    """
    b = base_scale("b", registered.scale, registered.floor)
    variance = component_variance("variance", 2.0, b, registered.floor, dims="component")
    mu, sd = component_mean("mu", registered.location if data.X is None else 0.0, variance), pt.sqrt(variance)
    mu, sd = (mu, sd) if which is None else (mu[which], sd[which])
    if data.X is None:
        return pm.Normal.dist(mu, sd)
    return pm.Normal.dist(pt.shape_padright(fixed_effects(data, registered.location).rows, 1 + classes) + mu, sd)


def multivariate_components(data: Registered) -> TensorVariable:
    """Add multivariate normal components under a normal-inverse-Wishart base measure, and return their distribution.

    Each column's variance has the same prior as in `normal_components`.
    """
    model = pm.modelcontext(None)
    columns = model.coords["column"]
    model.add_coord("column_bis", columns)
    b = base_scale("b", data.scale, data.floor)
    covariance = InverseWishart(
        "covariance", len(columns) + 3.0, 2 * b, floor=data.floor, dims=("component", "column", "column_bis")
    )
    mean_priors = pm.MvNormal.dist(data.location, cov=covariance[:, None] / KAPPAS[:, None, None])
    mu = pm.Mixture("mu", KAPPA_PROBABILITIES, mean_priors, dims=("component", "column"))
    return pm.MvNormal.dist(mu, cov=covariance)


def poisson_components(data: Registered) -> TensorVariable:
    """Add Poisson components with exponential rates of mean ``location + scale``, and return their distribution."""
    mean_rate = data.location + data.scale
    rate = pm.Mixture("rate", WIDTH_PROBABILITIES, pm.Gamma.dist(1.0, 1 / (mean_rate * WIDTHS)), dims="component")
    return pm.Poisson.dist(rate)


def kernel_components(kernel: str, data: Registered) -> TensorVariable:
    """Add the components for `kernel` and the response's number of columns, and return their distribution."""
    if kernel == "poisson":
        return poisson_components(data)
    return multivariate_components(data) if data.response.ndim == 2 else normal_components(data)
