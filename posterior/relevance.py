"""Predictor importance, measured by the loss of log score when a predictor is marginalized out."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import logsumexp

from stickbreak.models.inputs.validation import check_probability
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.plotting.axes import compute_central_interval
from stickbreak.posterior.predictor_grids import decode_predictors
from stickbreak.predictive.batches.base import BatchQuery, RowData

MAX_SCORED_ROWS, RELEVANCE_DRAWS, REPLACEMENT_COUNT = 500, 100, 16


def relevance(model: pm.Model, idata: xr.DataTree, *, prob: float = 0.9) -> pd.DataFrame:
    """Rank the predictors by the log score per row that is lost when each one is marginalized out.

    A row's density is averaged over its observed value and 16 evenly spaced quantiles of the column, so a loss is at
    most `log 17`. It includes a predictor's effect on the mean, variance and shape. The table has the posterior `mean`
    and the `lower` and `upper` bounds of an interval, from about 100 draws and at most 500 rows.
    """
    fit = FittedModel.from_idata(model, idata).thin_draws(RELEVANCE_DRAWS)
    check_probability(prob)
    predictors = decode_predictors(fit)
    rows = np.random.default_rng(0).permutation(len(predictors))[:MAX_SCORED_ROWS]
    losses = {}
    for name, column in predictors.items():
        quantiles = column.sort_values().iloc[
            ((np.arange(REPLACEMENT_COUNT) + 0.5) / REPLACEMENT_COUNT * len(column)).astype(int)
        ]
        distinct, counts = np.unique(quantiles.to_numpy(), return_counts=True)
        repeated_rows = np.tile(rows, 1 + len(counts))
        values = np.append(column.to_numpy()[rows], np.repeat(distinct, len(rows)))
        query = BatchQuery(
            RowData(
                {
                    fit.inputs.design_variable: fit.inputs.encode_predictors(
                        predictors.iloc[repeated_rows].assign(**{name: values})
                    )
                }
            )
        )
        losses[name] = _compute_score_loss(
            fit, query, fit.likelihood.y[repeated_rows], np.append(1, counts) / (REPLACEMENT_COUNT + 1)
        )
    draws = pd.DataFrame(losses)
    result = pd.DataFrame(
        compute_central_interval(draws.to_numpy(), prob).T, draws.columns.rename("predictor"), ["lower", "upper"]
    )
    result.insert(0, "mean", draws.mean())
    return result.sort_values("mean", ascending=False)


def _compute_score_loss(fit: FittedModel, query: BatchQuery, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scores = fit.map_batches(lambda batch: batch.compute_log_density(query, y), len(y)).reshape(
        fit.n_draws, len(weights), -1
    )
    return (scores[:, 0] - logsumexp(scores, axis=1, b=weights[:, None])).mean(axis=1)
