"""Contrasts: differences in a summary of the response between two inputs, defined for every model."""

from collections.abc import Iterator
from itertools import compress
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.models.inputs.validation import Table, check_probability
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.plotting.axes import compute_central_interval
from stickbreak.posterior.predictions import compute_named_summary, quantile
from stickbreak.posterior.predictor_grids import allow_extrapolation, thin_idata
from stickbreak.posterior.query import NEW, Where, format_labels
from stickbreak.posterior.recipes import Fitted, Recipe

MAX_CATEGORIES = 8
CONTRAST_DRAWS = 1_000

type InputRows = list[dict[tuple[str, Any], Any]]


def typical_contrasts(fit: Fitted, *, prob: float = 0.9) -> pd.DataFrame:
    """Tabulate the change in the median response, in its units, for each predictor, group, period or cohort.

    A numeric column changes from its lower to its upper quartile. For a categorical column, the eight most frequent
    categories are compared with the first of them. Other columns are fixed at their median or mode, and a curve is that
    of a new subject. The change is NaN if the formula is undefined at either endpoint, or if a density regression has
    no fitted rows near it.
    """
    check_probability(prob)
    if fit.recipe is None:
        raise ValueError("fit has no recipe, so its columns are not known. Use contrast.")
    data, index_names = fit.recipe.data, ["column", "from", "to"]
    columns = {("X", name): column for name, column in data.get("X", pd.DataFrame()).items()}
    has_curves = {"group", "time"} <= set(data)
    columns |= {
        (key, data[key].name): data[key]
        for key in ("group", "time", "cohort")
        if key in data and not (has_curves and key == "group")
    }
    contrasts = [
        (key, *endpoints)
        for key, column in columns.items()
        for endpoints in _iterate_endpoints(column, key[0] == "X" or (has_curves and key[0] == "time"))
    ]
    reference_values = {key: _get_reference_value(column) for key, column in columns.items()}
    pairs = [[reference_values | {key: value} for value in endpoints] for key, *endpoints in contrasts]
    all_finite = _has_finite_design(fit.recipe, [row for pair in pairs for row in pair])
    is_finite, table = (
        [all_finite or _has_finite_design(fit.recipe, pair) for pair in pairs],
        np.full((len(contrasts), 3), np.nan),
    )
    if any(is_finite):
        table[is_finite] = _compute_median_changes(
            fit, fit.recipe, [row for pair in compress(pairs, is_finite) for row in pair], prob
        )
    labels = pd.DataFrame(
        [(str(key[1]), *format_labels(endpoints, max_length=None)) for key, *endpoints in contrasts],
        columns=index_names,
    )
    return pd.DataFrame(table, pd.MultiIndex.from_frame(labels), ["median", "lower", "upper"])


def _build_design(recipe: Recipe, rows: InputRows) -> Table:
    return recipe.design(pd.DataFrame({name: [row["X", name] for row in rows] for name in recipe.data["X"]}))


def _has_finite_design(recipe: Recipe, rows: InputRows) -> bool:
    """Return whether the formula is finite at `rows`. Reference values can conflict, as in `log(end - start)`."""
    if not recipe.formula:
        return True
    try:
        design = pd.DataFrame(_build_design(recipe, rows))
    except ValueError:
        return False
    return bool(np.isfinite(design.select_dtypes("number").to_numpy(float)).all())


def _compute_median_changes(fit: Fitted, recipe: Recipe, rows: InputRows, prob: float) -> np.ndarray:
    """Return the posterior median and interval of the change in the median response within each pair of `rows`."""
    where: dict[str, Any] = {key[0]: [row[key] for row in rows] for key in rows[0] if key[0] != "X"}
    if {"group", "time"} <= set(recipe.data) and "cohort" not in recipe.data:
        where["group"] = NEW
    if "X" in recipe.data:
        where["X"] = _build_design(recipe, rows)
    with allow_extrapolation():
        medians = quantile(fit.model, thin_idata(fit.idata, CONTRAST_DRAWS), 0.5, **where).values.reshape(
            -1, len(rows) // 2, 2
        )
    changes, inputs = medians[..., 1] - medians[..., 0], FittedModel.from_idata(fit.model, fit.idata).inputs
    summaries = np.vstack([np.median(changes, axis=0), compute_central_interval(changes, prob)]).T
    if inputs.support:
        is_unsupported = inputs.support.compute_neighbor_offsets(
            inputs.encode_predictors(where["X"]), min_distance=0.25, factor=1.0
        ).any(axis=1)
        summaries[is_unsupported.reshape(-1, 2).any(axis=1)] = np.nan
    return summaries


def _is_ordered(column: pd.Series) -> bool:
    return column.dtype.kind in "iufM"


def _get_reference_value(column: pd.Series) -> Any:
    return column.sort_values().iloc[len(column) // 2] if _is_ordered(column) else column.mode().iloc[0]


def _iterate_endpoints(column: pd.Series, by_quartile: bool) -> Iterator[tuple[Any, Any]]:
    if by_quartile and _is_ordered(column):
        minimum, baseline, upper_quartile, maximum = column.sort_values().iloc[
            [0, len(column) // 4, 3 * len(column) // 4, -1]
        ]
        yield (baseline, upper_quartile) if baseline < upper_quartile else (minimum, maximum)
        return
    counts = column.value_counts(sort=False)
    baseline, *others = counts[counts > 0].sort_index().nlargest(MAX_CATEGORIES).sort_index().index
    yield from ((baseline, category) for category in others)


def contrast(
    model: pm.Model, idata: xr.DataTree, *, of: str = "mean", at: Any = None, **where: Unpack[Where]
) -> xr.DataArray:
    """Return posterior draws of the change in a summary of the response from the first input to the second.

    Parameters
    ----------
    of
        `"mean"`, `"sd"`, `"quantile"`, `"cdf"`, `"exceedance"` or `"density"`.
    at
        The levels for `"quantile"`, or the response values for `"cdf"`, `"exceedance"` and `"density"`.
    where
        Two rows of `X`, two groups or two times, with one value of every other input that the model requires.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> wages = datasets.load("wages")
    >>> model = models.dp_regression(wages["wage"], wages[["education"]], transform="log")
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> gain = posterior.contrast(model, idata, X={"education": [12, 16]}, of="quantile", at=0.5)
    >>> round(float(gain.mean()))
    3
    """
    if (row_count := len(prediction_query := FittedModel.from_idata(model, idata).build_query(where, quiet=True))) != 2:
        name = " and ".join(name for name, value in where.items() if value is not None) or "X, group or time"
        raise ValueError(f"{name} must have two rows, the one to start from and the one to go to, but has {row_count}.")
    summaries = compute_named_summary(model, idata, of, at, where)
    first, second = (summaries.isel({summaries.dims[2]: index}, drop=True) for index in range(2))
    change = (second - first).rename(f"{of}_difference")
    start, end = prediction_query.format_row_labels(where.get("X"))
    return change.assign_attrs(between=f"{end} less {start}")
