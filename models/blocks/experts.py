"""The building block for components that are regressions."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from stickbreak.models.blocks.base_measures import base_scale, component_variance
from stickbreak.models.blocks.random_functions import feature_scales, linear_basis
from stickbreak.models.blocks.standardized_predictors import Predictors
from stickbreak.models.inputs.preparation import Data, Registered


class Experts(NamedTuple):
    """Each expert's mean at each row, and its standard deviation."""

    mean: TensorVariable
    sd: TensorVariable


def linear_experts(data: Data, registered: Registered, x: Predictors) -> Experts:
    """Add a normal linear regression for each component to the model in context.

        mean_k(x) = location + (1, x) beta_k,    beta_k ~ Normal(trend, scales^2),    variance_k ~ InverseGamma(1, b)

    The predictors are standardised. The shared ``trend`` and the ``scales`` about it are learned.
    The variances' prior has a heavy tail, since noise often differs tenfold between one region and another.
    """
    basis, response_sd = linear_basis(x), response_spread(data)
    model = pm.modelcontext(None)
    model.add_coord("term", ["(level)", *model.coords["predictor"]])
    trend = pm.Normal("trend", 0.0, response_sd, dims="term")
    beta = pm.Normal("beta", trend, feature_scales("beta", basis.orders, response_sd), dims=("component", "term"))
    b = base_scale("b", registered.scale, registered.floor)
    variance = component_variance("variance", 1.0, b, registered.floor, dims="component")
    return Experts(registered.location + pt.dot(basis.features, beta.T), pt.sqrt(variance))


def response_spread(data: Data) -> TensorVariable:
    """Add the response's standard deviation without extreme outliers, which sets the amplitude of random functions."""
    return pm.Data("bulk_spread", np.asarray(data.bulk_spread))
