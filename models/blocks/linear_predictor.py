"""The building block for the linear predictor of a regression."""

from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from stickbreak.models.blocks.orthogonalization import register_orthogonalization
from stickbreak.models.inputs.preparation import Data, register_design
from stickbreak.models.inputs.robust_statistics import robust_scale

PRIOR_WIDTH = 10.0


class Line(NamedTuple):
    """A linear predictor: its value at each row, and its intercept, the value where every predictor is zero."""

    rows: TensorVariable
    origin: TensorVariable


def linear_predictor(data: Data, location: TensorVariable) -> Line:
    """Add the predictors ``X`` and their slopes ``beta`` to the model in context.

        level + (X - median of X) beta,    level ~ Normal(location, (10 sd)^2),    beta_j ~ Normal(0, (10 sd / s_j)^2)

    Here ``sd`` is the standard deviation of the response and ``s_j`` the robust scale of predictor ``j``. Where
    ``X`` has products or nearly collinear terms, these are the priors in the basis of `register_orthogonalization`.
    """
    design, _, X = register_design(data)
    terms = register_orthogonalization(design)
    centre = pm.Data("X_centre", terms.restore_point(np.median(terms.design, axis=0)), dims="predictor")
    X_scale = pm.Data("X_scale", [robust_scale(column) for column in terms.design.T], dims="predictor")
    level = _add_level(data, location)
    slope_sd = PRIOR_WIDTH * pm.modelcontext(None)["spread"] / X_scale
    beta = terms.restore_slopes("beta", pm.Normal(terms.get_basis_name("beta"), 0.0, slope_sd, dims="predictor"))
    return Line(level + (X - centre) @ beta, level - (centre * beta).sum())


def fixed_effects(data: Data, location: TensorVariable, *, level: bool = False) -> Line:
    """Add `linear_predictor` if `data` has predictors, or else a constant: `location`, or with `level` a variable."""
    if data.X is not None:
        return linear_predictor(data, location)
    intercept = _add_level(data, location) if level else location
    return Line(intercept[None], intercept)


def _add_level(data: Data, location: TensorVariable) -> TensorVariable:
    return pm.Normal("level", location, PRIOR_WIDTH * pm.Data("spread", data.spread))
