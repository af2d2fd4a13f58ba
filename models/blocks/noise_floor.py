"""The lower bound on a standard deviation that all rows share, for the data and models that need one."""

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from stickbreak.models.inputs.preparation import MIN_SCALE_PER_RESOLUTION, Data
from stickbreak.models.inputs.robust_statistics import MIN_SD_PER_RESOLUTION, compute_residual_sd, compute_residuals
from stickbreak.models.inputs.saved_constants import register_optional_constant

MAX_RESIDUAL_FRACTION = 0.8
MAX_OUTLIER_FRACTION = 0.1


def register_noise_floor(data: Data, *, is_mixture: bool = False) -> TensorVariable | None:
    """Add a floor for a shared standard deviation to the model in context, if its posterior could collapse to zero.

    That needs a response with ties, and either a mean that can fit every row exactly or, with `is_mixture`, residuals
    from a location or scale mixture such as Student's t. The floor is that of a mixture's components, but at most
    `MAX_RESIDUAL_FRACTION` of the least-squares residual standard deviation without outliers.
    """
    return register_optional_constant("noise_floor", lambda: _compute_noise_floor(data, is_mixture))


def _compute_noise_floor(data: Data, is_mixture: bool) -> np.ndarray | None:
    if not data.resolution or not (is_mixture or _can_interpolate(data)):
        return None
    y, X = data.modelled_response, np.empty((data.n_rows, 0)) if data.X is None else data.X
    residuals = compute_residuals(y, X)
    deviations = np.abs(residuals - np.median(residuals))
    # A neighbouring recorded value is never an outlier, however many rows are tied.
    is_inlier = deviations <= max(
        np.quantile(deviations, 1 - MAX_OUTLIER_FRACTION), 5 * data.scale, 1.5 * data.resolution
    )
    floor = MAX_RESIDUAL_FRACTION * compute_residual_sd(y[is_inlier], X[is_inlier])
    return np.asarray(
        np.clip(floor, MIN_SCALE_PER_RESOLUTION * data.resolution, MIN_SD_PER_RESOLUTION * data.resolution)
    )


def _can_interpolate(data: Data) -> bool:
    """Return whether the rows are exact replicates of at most half as many, so that they hold no estimate of noise."""
    if data.groups is None:
        inputs = pd.DataFrame(np.zeros(data.n_rows) if data.X is None else data.X)
        distinct_count = len(inputs.assign(y=data.y).drop_duplicates())
        return distinct_count <= data.n_rows / 2 and distinct_count == len(inputs.drop_duplicates())
    times = 0.0 if data.splines is None else data.splines.times
    points = pd.DataFrame({"group": data.groups.index, "time": times, "y": data.y}).drop_duplicates()
    if len(points.drop_duplicates(["group", "y"])) == data.n_groups:
        return True
    if points.duplicated(["group", "time"]).any():
        return False
    # A sum of row hashes identifies a subject's curve. Subjects with equal curves can share a class.
    hashes = pd.util.hash_pandas_object(points[["time", "y"]], index=False).groupby(points["group"])
    return hashes.size()[~hashes.sum().duplicated()].sum() <= data.n_rows / 2
