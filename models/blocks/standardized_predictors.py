"""Standardized predictors, the inputs of experts and gates."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from stickbreak.models.blocks.orthogonalization import register_orthogonalization
from stickbreak.models.inputs.preparation import Data, register_design
from stickbreak.models.inputs.robust_statistics import remove_outliers

MAX_GATED_TERMS = 40
RANGE_MARGIN = 0.15
"""The fraction of the data's range by which kernels and Gaussian processes extrapolate. Beyond it they are constant."""


class Predictors(NamedTuple):
    """The terms of ``X``, which are its numeric columns and the indicators of its categories.

    Attributes
    ----------
    standard
        Rows by terms, with mean zero and standard deviation one.
    unit
        The terms scaled to [0, 1], with a margin around the data.
    columns
        Terms by columns of ``X``: one where the term belongs to the column.
    distinct
        The number of distinct values of each term.
    clipped_design, response
        The fitted terms, with extreme outliers clipped, and the response, in which `cosine_basis` finds interactions.
    """

    standard: TensorVariable
    unit: TensorVariable
    columns: np.ndarray
    distinct: np.ndarray
    clipped_design: np.ndarray
    response: np.ndarray


def register_predictors(data: Data) -> Predictors:
    """Add the predictors to the model in context. Extreme outliers do not affect their standardization.

    Products are first replaced by residuals, as in `compute_orthogonalization`. So are nearly collinear terms in
    ``standard``, but not in ``unit``, where a smooth function of such a term would become an interaction.
    """
    design, encoding, X = register_design(data)
    if design.shape[1] > MAX_GATED_TERMS:
        raise ValueError(
            f"X makes {design.shape[1]} terms, and a density regression takes at most {MAX_GATED_TERMS}. "
            "Use fewer columns, or merge categories."
        )
    pm.modelcontext(None).add_coord("input", list(encoding.levels))
    linear, smooth = register_orthogonalization(design), register_orthogonalization(design, products_only=True)
    inlier_columns = [remove_outliers(column) for column in linear.design.T]
    centre = pm.Data("X_centre", [inliers.mean() for inliers in inlier_columns], dims="predictor")
    scale = pm.Data("X_scale", [inliers.std() for inliers in inlier_columns], dims="predictor")
    inlier_columns = [remove_outliers(column) for column in smooth.design.T]
    low = pm.Data("X_low", [inliers.min() for inliers in inlier_columns], dims="predictor")
    high = pm.Data("X_high", [inliers.max() for inliers in inlier_columns], dims="predictor")
    distinct_counts = np.array([len(np.unique(inliers)) for inliers in inlier_columns])
    clipped = smooth.design.clip(low.get_value(), high.get_value())
    standard, unit = (
        (linear.transform_terms(X) - centre) / scale,
        scale_to_unit_interval(smooth.transform_terms(X), low, high),
    )
    return Predictors(standard, unit, encoding.membership, distinct_counts, clipped, data.modelled_response)


def scale_to_unit_interval(values: TensorVariable, low: TensorVariable, high: TensorVariable) -> TensorVariable:
    """Map the range from `low` to `high`, extended by `RANGE_MARGIN`, to [0, 1], and clip `values` outside it."""
    return pt.clip(((values - low) / (high - low) + RANGE_MARGIN) / (1 + 2 * RANGE_MARGIN), 0.0, 1.0)
