"""Building blocks for a density that is given by its logarithm on a grid of the response."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from stickbreak.models.blocks.experts import Experts
from stickbreak.models.blocks.random_functions import Basis, feature_scales
from stickbreak.models.blocks.standardized_predictors import RANGE_MARGIN
from stickbreak.models.inputs.preparation import Data
from stickbreak.models.inputs.robust_statistics import MIN_SD_PER_RESOLUTION


def grid_experts(data: Data, points: int) -> Experts:
    """Add fixed normals at `points` equally spaced means, just wide enough that equal weights give a flat density."""
    low, high = data.bulk_range
    grid = np.linspace(low - RANGE_MARGIN * (high - low), high + RANGE_MARGIN * (high - low), points)
    sd = max(0.6 * (grid[1] - grid[0]), MIN_SD_PER_RESOLUTION * float(data.resolution))
    return Experts(pm.Data("grid", grid, dims="component"), pm.Data("grid_sd", sd))


def grid_scores(name: str, basis: Basis, points: int, orders: int = 12) -> TensorVariable:
    """Add a Gaussian process of the predictors and the response, and return its values: rows by grid `points`.

    Its basis is the tensor product of `basis` and the response's first `orders` cosines, which have a separate decay.
    """
    model, response_orders = pm.modelcontext(None), np.arange(1, min(orders, points - 1) + 1)
    model.add_coords({"wave": response_orders, "input_or_response": [*model.coords["input"], "(response)"]})
    joint_orders = np.stack(
        [np.column_stack([basis.orders, np.full(len(basis.orders), order)]) for order in response_orders]
    )
    scales = feature_scales(name, joint_orders, 4.0, decay=None)
    weights = pm.Normal(name, 0.0, 1.0, dims=("wave", f"{name}_feature"))
    cosines = pm.Data("grid_cosines", np.cos(np.pi * np.outer(response_orders, np.arange(points) + 0.5) / points))
    return pt.dot(pt.dot(basis.features, (weights * scales).T), cosines)
