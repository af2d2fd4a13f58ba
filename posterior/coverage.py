"""Calibration of predictive quantiles: the observed fraction of rows below each."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from stickbreak.models.inputs.validation import Column, Table, check_count
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.predictions import validate_quantile_levels
from stickbreak.posterior.predictor_grids import PLOT_DRAWS, choose_columns, decode_predictors
from stickbreak.posterior.univariate_mixtures import compute_row_cdf
from stickbreak.predictive.batches.base import BatchQuery, RowData

CENTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def coverage(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    q: ArrayLike = CENTILES,
    along: str | None = None,
    bands: int = 5,
    y: Column | None = None,
    X: Table | None = None,
) -> pd.DataFrame:
    """Tabulate the fraction of observations below each predictive quantile, in bands of one predictor.

    Each row is compared with the quantiles at its predictors. A band has its bounds `low` and `high`, its number of
    `rows`, a column for each level in `q`, and the fraction `inside` the outermost two. The last row is for all bands.

    Parameters
    ----------
    along, bands
        The predictor, by default the first numeric one, and the number of bands of about equal size.
    y, X
        The rows to check. The default is the fitted rows, which are optimistically biased for a flexible model.
    """
    fit, levels = FittedModel.from_idata(model, idata).thin_draws(PLOT_DRAWS), np.unique(validate_quantile_levels(q))
    (name,), predictors = choose_columns(fit, along, (1,)), decode_predictors(fit)
    check_count("bands", bands)
    if (y is None) != (X is None):
        raise ValueError("y and X must be given together, or both omitted to use the fitted rows.")
    values, query = fit.likelihood.y, BatchQuery(RowData())
    if y is not None:
        values, query = fit.validate_response("y", y, positive=True)[0], fit.build_query({"X": X}, y).batch_query
        predictors = decode_predictors(fit, query.rows.data[fit.inputs.design_variable])
    cdf_sums = fit.map_batches(
        lambda batch: compute_row_cdf(batch.predict(query), values).sum(axis=0)[None], 8 * len(values), query
    )
    cdf_values, column = cdf_sums.sum(axis=0) / fit.n_draws, predictors[name]
    indicators = pd.DataFrame({level: cdf_values <= level for level in levels.tolist()})
    indicators["inside"] = (cdf_values > levels[0]) & (cdf_values <= levels[-1])
    is_numeric = column.dtype.kind == "f"
    band_labels = _assign_bands(column, bands) if is_numeric and column.nunique() > bands else column
    records = [
        {"low": min(band), "high": max(band), "rows": len(band), **indicators.loc[band.index].mean()}
        for band in [*(band_values for _, band_values in column.groupby(band_labels, observed=True)), column]
    ]
    return pd.DataFrame(records, pd.Index([*map(str, range(1, len(records))), "all"], name="band"))


def _assign_bands(column: pd.Series, band_count: int) -> pd.Series:
    """Bin `column` by rank. Equal values stay in one band, and a value that would fill a band gets a separate one."""
    lower_rank, upper_rank = column.rank(method="min") - 1, column.rank(method="max")
    midpoint = (lower_rank + upper_rank) / 2 * band_count / len(column)
    return midpoint.where((upper_rank - lower_rank) * band_count >= len(column), np.floor(midpoint) + 0.5).rank(
        method="dense"
    )
