"""The predictive distribution of a new observation, at each posterior draw and in the units of the response."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from stickbreak.models.inputs.validation import Table, as_response, as_table, check_choice, check_probability
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.query import NEW, PredictionQuery, Where
from stickbreak.posterior.univariate_mixtures import build_marginal_mixtures, sample_predictive
from stickbreak.predictive.batches.base import RowData
from stickbreak.predictive.batches.iteration import map_chains
from stickbreak.predictive.families import UnivariateFamily
from stickbreak.predictive.row_mixtures import Mixtures

PREDICTIVE_SAMPLE_SIZE = 32_000


def density(model: pm.Model, idata: xr.DataTree, grid: Table, **where: Unpack[Where]) -> xr.DataArray:
    """Return the density, or for counts the probability, at each point of `grid` and each draw.

    Parameters
    ----------
    grid
        Values of the response. For a multivariate response, a table with one point in each row.
    where
        The `X`, `group`, `time`, `cohort` and `given` rows at which to predict, as the model requires.

    Returns
    -------
    xarray.DataArray
        Dimensions `(chain, draw, [row or group,] grid)`. Its mean over chains and draws is the predictive density.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> model = models.dp_mixture(datasets.load("faithful")["duration"])
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> int(posterior.density(model, idata, [2, 3, 4]).mean(["chain", "draw"]).idxmin())
    3
    """
    fit = FittedModel.from_idata(model, idata)
    prediction_query = fit.build_query(where)
    points, _ = fit.validate_response("grid", np.atleast_1d(grid) if np.isscalar(grid) else grid)
    labels = points if points.ndim == 1 else np.arange(len(points))
    return fit.map_predictions(
        prediction_query, lambda mixtures: compute_grid_density(mixtures, points), {"grid": labels}, "density"
    )


def compute_grid_density(mixtures: Mixtures, points: np.ndarray) -> np.ndarray:
    """Return the density, draws by rows by `points`. For a log-scale model it is zero at non-positive points."""
    row_count = mixtures.n_rows
    in_support = (points > 0).reshape(len(points), -1).all(axis=1) | (not mixtures.is_log_scale)
    result = np.zeros((len(mixtures.weights), row_count, len(points)))
    if in_support.any():
        log_density = mixtures.repeat_rows(int(in_support.sum())).compute_log_density(
            np.concatenate([points[in_support]] * row_count)
        )
        result[..., in_support] = np.exp(log_density).reshape(len(result), row_count, -1)
    return result


def log_score(
    model: pm.Model, idata: xr.DataTree, y: Table, *, unit: str = "row", **where: Unpack[Where]
) -> xr.DataArray:
    """Return the log predictive density of each row of `y`: the log of the mean of its density over the draws.

    With `unit="group"`, return the joint log predictive density of the rows of each new subject or group.
    """
    fit = FittedModel.from_idata(model, idata)
    check_choice("unit", unit, ("row", "group")[: 1 + fit.likelihood.is_allocated_by_group])
    values, prediction_query = (
        fit.validate_response("y", y, positive=True)[0],
        fit.build_query(where, y, quiet=unit == "group"),
    )
    query, labels = prediction_query.batch_query, prediction_query.get_xarray_coords()
    if unit == "group":
        if (
            where.get("given") is not None
            or not prediction_query.coords["new"].all()
            or NEW in list(prediction_query.coords["group"])
        ):
            raise ValueError("unit='group' scores whole new subjects. Pass as group only unseen labels, and no given.")
        rows = RowData(query.rows.data, query.rows.group_index - fit.likelihood.n_units, values)
        labels = {
            "group": ("group", prediction_query.coords["group"][np.unique(rows.group_index, return_index=True)[1]])
        }

    def sum_chain_densities(chain: int) -> np.ndarray:
        log_sum = -np.inf
        for batch in fit.iterate_batches(chain, len(values), query if fit.likelihood.groups else None):
            log_densities = (
                batch.compute_class_terms(rows, query.new_groups).group_log_densities
                if unit == "group"
                else batch.compute_log_density(query, values)
            )
            log_sum = np.logaddexp(log_sum, logsumexp(log_densities, axis=0))
        return np.asarray(log_sum)

    scores = logsumexp(map_chains(sum_chain_densities, fit.posterior), axis=0) - np.log(fit.n_draws)
    return xr.DataArray(scores, labels, unit, name="log_score")


def mean(model: pm.Model, idata: xr.DataTree, **where: Unpack[Where]) -> xr.DataArray:
    """Return the mean of the response at each draw, with dimensions `(chain, draw, [row or group,] [column])`.

    For a log-scale model it is the mean over the occupied components. An empty component is drawn from the base
    measure, whose exponential has no finite mean, so it would dominate however small its weight.
    """
    fit = FittedModel.from_idata(model, idata)
    return fit.map_predictions(
        fit.build_query(where),
        _compute_mean,
        _get_column_coords(fit),
        "mean",
        occupied_only=fit.likelihood.is_log_scale,
    )


def _compute_mean(mixtures: Mixtures) -> np.ndarray:
    weights, marginals = mixtures.weights, mixtures.gather_components().list_marginals()
    means = [
        _compute_log_moment(weights, marginal, 1) if mixtures.is_log_scale else np.vecdot(weights, marginal.mean())
        for marginal in marginals
    ]
    values = mixtures.shifts[..., None] + np.stack(means, axis=-1)[:, mixtures.mixture_index]
    return np.exp(values) if mixtures.is_log_scale else values


def _compute_log_moment(weights: np.ndarray, components: UnivariateFamily, power: int) -> np.ndarray:
    return logsumexp(np.where(weights > 0, components.compute_log_mgf(power), 0.0), b=weights, axis=-1)


def sd(model: pm.Model, idata: xr.DataTree, **where: Unpack[Where]) -> xr.DataArray:
    """Return the standard deviation of the response at each draw, with the dimensions and components of `mean`.

    A few draws have an empty component with a very large variance, so summarize the result by its median.
    """
    fit = FittedModel.from_idata(model, idata)
    return fit.map_predictions(
        fit.build_query(where), _compute_sd, _get_column_coords(fit), "sd", occupied_only=fit.likelihood.is_log_scale
    )


def _compute_sd(mixtures: Mixtures) -> np.ndarray:
    weights, variances = mixtures.weights, []
    for marginal in mixtures.gather_components().list_marginals():
        if mixtures.is_log_scale:
            with np.errstate(over="ignore"):
                variances.append(
                    np.expm1(_compute_log_moment(weights, marginal, 2) - 2 * _compute_log_moment(weights, marginal, 1))
                )
        else:
            deviations = marginal.mean() - np.vecdot(weights, marginal.mean())[..., None]
            variances.append(np.vecdot(weights, np.where(weights > 0, marginal.variance(), 0.0) + deviations**2))
    scales = _compute_mean(mixtures) if mixtures.is_log_scale else np.ones_like(mixtures.shifts[..., None])
    return scales * np.sqrt(np.stack(variances, axis=-1))[:, mixtures.mixture_index]


def quantile(model: pm.Model, idata: xr.DataTree, q: ArrayLike, **where: Unpack[Where]) -> xr.DataArray:
    """Return the quantiles `q` of the response, or of each of its columns, at each draw.

    The dimensions are `(chain, draw, [row or group,] [column,] quantile)`, without the last if `q` is a scalar.
    """
    fit, levels = FittedModel.from_idata(model, idata), validate_quantile_levels(q)

    def compute_quantiles(mixtures: Mixtures) -> np.ndarray:
        centred = np.array(
            [[marginal.compute_quantile(level) for level in levels] for marginal in build_marginal_mixtures(mixtures)]
        )
        row_quantiles = centred.transpose(2, 0, 1).reshape(*mixtures.weights.shape[:2], *centred.shape[:2])[
            :, mixtures.mixture_index
        ]
        values = mixtures.shifts[..., None, None] + row_quantiles
        return np.exp(values) if mixtures.is_log_scale else values

    result = fit.map_predictions(
        fit.build_query(where), compute_quantiles, _get_column_coords(fit) | {"quantile": levels}, "value"
    )
    return result if np.ndim(q) else result.squeeze("quantile")


def cdf(model: pm.Model, idata: xr.DataTree, grid: ArrayLike, **where: Unpack[Where]) -> xr.DataArray:
    """Return the probability that the response, or each of its columns, is at most each `grid` value, at each draw.

    The dimensions are `(chain, draw, [row or group,] [column,] grid)`, without the last if `grid` is a scalar.
    """
    fit, points = FittedModel.from_idata(model, idata), _validate_vector("grid", grid)
    with np.errstate(divide="ignore"):
        modelled_points = np.log(np.maximum(points, 0)) if fit.likelihood.is_log_scale else points

    def compute_probabilities(mixtures: Mixtures) -> np.ndarray:
        row_mixtures = mixtures.repeat_rows(1)
        values = [
            [marginal.compute_cdf(point - row_mixtures.shifts.ravel()) for point in modelled_points]
            for marginal in build_marginal_mixtures(row_mixtures, row_mixtures.mixture_index)
        ]
        return np.moveaxis(np.array(values), -1, 0).reshape(len(row_mixtures.weights), -1)

    result = fit.map_predictions(
        fit.build_query(where), compute_probabilities, _get_column_coords(fit) | {"grid": points}, "cdf"
    )
    return result if np.ndim(grid) else result.squeeze("grid")


def exceedance(model: pm.Model, idata: xr.DataTree, grid: ArrayLike, **where: Unpack[Where]) -> xr.DataArray:
    """Return the probability that the response exceeds each value of `grid`, at each draw: `1 - cdf`."""
    return (1 - cdf(model, idata, grid, **where)).rename("exceedance")


def compute_named_summary(
    model: pm.Model, idata: xr.DataTree, of: str, at: Any, where: Mapping[str, Any]
) -> xr.DataArray:
    """Call the summary function named `of`, with the levels or values `at` if it requires them."""
    functions: dict[str, Any] = {
        function.__name__: function for function in (mean, sd, quantile, cdf, exceedance, density)
    }
    check_choice("of", of, tuple(functions))
    if (at is None) != (of in ("mean", "sd")):
        raise ValueError("at must be omitted for a mean or sd, and given for a quantile, cdf, exceedance or density.")
    return functions[of](model, idata, *(() if at is None else (at,)), **where)


def predict(model: pm.Model, idata: xr.DataTree, *, prob: float = 0.9, **where: Unpack[Where]) -> pd.DataFrame:
    """Tabulate the `median` of a new observation, and the `lower` and `upper` bounds of its central interval.

    The interval includes posterior uncertainty as well as observation noise. It is estimated from 32,000 simulated
    values, so its bounds have a Monte Carlo error of about 0.01 standard deviations.
    """
    fit = FittedModel.from_idata(model, idata)
    return compute_predictive_table(fit, fit.build_query(where), prob)


def compute_predictive_table(fit: FittedModel, prediction_query: PredictionQuery, prob: float) -> pd.DataFrame:
    """Return the table of `predict` at `prediction_query`."""
    check_probability(prob)
    if fit.likelihood.y.ndim > 1:
        raise ValueError("model has a response of several columns. Use quantile or density.")
    samples_per_draw = -(-PREDICTIVE_SAMPLE_SIZE // fit.n_draws)
    fit.check_result_size({"draw": range(fit.n_draws * samples_per_draw), "row": range(len(prediction_query))})
    values_per_draw = len(prediction_query) * (samples_per_draw + fit.likelihood.slots.shape[1] // 4)
    values = fit.map_batches(
        lambda batch: sample_predictive(batch.predict(prediction_query.batch_query), batch.rng_keys, samples_per_draw),
        values_per_draw,
        prediction_query.batch_query,
    )
    row_samples, levels = values.swapaxes(0, 1).reshape(values.shape[1], -1), [0.5, (1 - prob) / 2, (1 + prob) / 2]
    row_samples.sort()  # NumPy's sort uses SIMD, and `np.quantile` does not.
    quantiles = row_samples[:, np.quantile(np.arange(row_samples.shape[1]), levels, method="inverted_cdf").astype(int)]
    quantiles[np.isnan(row_samples[:, -1])] = np.nan
    keys = (
        [name for name in ("row", "group", "cohort", "time") if name in prediction_query.coords]
        if prediction_query.dim
        else []
    )
    keys = [
        name
        for name in keys
        if name == prediction_query.dim or (name != "group" or not prediction_query.coords["new"].all())
    ]
    index = pd.DataFrame({name: prediction_query.coords[name] for name in keys}).set_index(keys).index if keys else None
    return pd.DataFrame(quantiles, index, ["median", "lower", "upper"])


def _get_column_coords(fit: FittedModel) -> dict[str, object]:
    return {"column": fit.columns} if fit.likelihood.y.ndim == 2 else {}


def validate_quantile_levels(q: ArrayLike) -> np.ndarray:
    """Return `q` as a vector, or raise `ValueError` unless every level is strictly between 0 and 1."""
    levels = _validate_vector("q", q)
    if not np.all((levels > 0) & (levels < 1)):
        raise ValueError(f"q must lie strictly between 0 and 1, not {q!r}.")
    return levels


def _validate_vector(name: str, values: ArrayLike) -> np.ndarray:
    if np.ndim(values) > 1:
        raise ValueError(f"{name} must be a number or a list of numbers, not a table.")
    return as_response(name, as_table(name, np.atleast_1d(values)))[:, 0]
