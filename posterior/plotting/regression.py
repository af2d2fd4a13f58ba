"""Plots of the conditional distribution of the response along one predictor, or over two."""

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from stickbreak.models.inputs.validation import Table, check_choice, check_probability
from stickbreak.posterior.coverage import CENTILES, coverage
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.plotting.axes import (
    COLOURS,
    add_legend,
    compute_central_interval,
    make_response_grid,
    prepare_axes,
    set_ticks,
)
from stickbreak.posterior.predictions import compute_named_summary, validate_quantile_levels
from stickbreak.posterior.predictor_grids import PredictorGrid, allow_extrapolation, choose_columns, thin_idata

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVE_GRID_SIZE, MAP_GRID_SIZE, MAP_DRAWS, MAX_SCATTER_POINTS = 80, 48, 100, 3_000
SCALAR_SUMMARIES = ("mean", "sd", "quantile", "cdf", "exceedance")


def plot_curve(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    of: str = "mean",
    at: float | None = None,
    along: str | None = None,
    X: Table | None = None,
    prob: float = 0.9,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a summary of the response along one predictor: its posterior median, with a pointwise band.

    Parameters
    ----------
    of, at
        `"mean"` or `"sd"`; `"quantile"` at a level; or `"cdf"` or `"exceedance"` at a value of the response.
    along
        The predictor. The default is the first numeric one.
    X
        Up to six settings of other predictors, with one curve each. Omitted predictors are fixed at their median or
        most frequent category.
    """
    fit = FittedModel.from_idata(model, idata)
    check_probability(prob)
    (name,), summary_label = choose_columns(fit, along, (1,)), _format_summary_label(fit, of, at)
    predictor_grid, ax = (
        PredictorGrid.from_fit(fit, [name], X, CURVE_GRID_SIZE, len(COLOURS)),
        prepare_axes(ax, height=4.0),
    )
    draws = _evaluate_on_grid(model, thin_idata(idata), predictor_grid, of, at).reshape(
        -1, len(predictor_grid.setting_labels), len(predictor_grid.grids[name])
    )
    if of in ("mean", "quantile") and not ax.collections:
        _draw_observations(ax, predictor_grid, name, fit.likelihood.y)
    for setting_index, setting in enumerate(predictor_grid.setting_labels):
        text = ", ".join(filter(None, [label, setting])) or f"posterior median, {prob:.0%} band"
        draw_curve(ax, predictor_grid, draws[:, setting_index], prob, COLOURS[len(ax.lines) % len(COLOURS)], text)
    ax.set_ylabel(summary_label, parse_math=False)
    if of not in ("mean", "quantile"):
        ax.set_ylim(bottom=0, auto=None)
    add_legend(ax)
    return ax


def plot_centiles(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    q: ArrayLike = CENTILES,
    along: str | None = None,
    X: Table | None = None,
    bands: int = 5,
    prob: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a centile chart over the data, with the `coverage` of its outermost curves in each band of the predictor.

    The curves are at one setting of the other predictors, as in `plot_curve`. Coverage is computed at each row's
    observed predictors.
    """
    fit, levels = FittedModel.from_idata(model, idata), np.unique(validate_quantile_levels(q))
    check_probability(prob)
    (name,) = choose_columns(fit, along, (1,))
    predictor_grid, table = (
        PredictorGrid.from_fit(fit, [name], X, CURVE_GRID_SIZE),
        coverage(model, idata, q=q, along=name, bands=bands)[:-1],
    )
    draws, ax = (
        _evaluate_on_grid(model, thin_idata(idata), predictor_grid, "quantile", levels),
        prepare_axes(ax, height=4.5),
    )
    _draw_observations(ax, predictor_grid, name, fit.likelihood.y)
    for index, level in reversed([*enumerate(levels)]):
        colour = COLOURS[min(index, len(levels) - 1 - index) % len(COLOURS)]
        draw_curve(
            ax, predictor_grid, draws[..., index], prob, colour, f"{100 * level:g}%", "--" if level < 0.5 else "-"
        )
    ax.set_ylabel(", ".join(filter(None, [fit.columns[0], *predictor_grid.setting_labels])), parse_math=False)
    add_legend(ax, loc="center left", bbox_to_anchor=(1, 0.5), title="centile")
    if len(levels) > 1:
        low, high = (
            predictor_grid.get_axis_positions(name, table[bound]).clip(
                *predictor_grid.get_axis_positions(name)[[0, -1]]
            )
            for bound in ("low", "high")
        )
        coverage_axis, is_crowded = (
            ax.secondary_xaxis("top"),
            np.diff((low + high) / 2).min(initial=np.inf) < np.ptp(ax.get_xlim()) / 11,
        )
        tick_labels = [
            f"{fraction:.0%}" + "\n" * (band_index % 2 * is_crowded)
            for band_index, fraction in enumerate(table["inside"])
        ]
        coverage_axis.set_xticks((low + high) / 2, tick_labels, fontsize="small")
        coverage_axis.set_xticks((high[:-1] + low[1:]) / 2, minor=True)
        coverage_axis.tick_params(length=0, pad=5)
        coverage_axis.tick_params(which="minor", length=4)
        coverage_axis.set_xlabel(f"rows between the outer curves in each band (nominal {levels[-1] - levels[0]:.0%})")
    return ax


def plot_conditional_density(
    model: pm.Model, idata: xr.DataTree, *, along: str | None = None, X: Table | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot a heatmap of the predictive density along one predictor, under the data. For bands, use `plot_density`."""
    from matplotlib.colors import PowerNorm

    fit = FittedModel.from_idata(model, idata)
    (name,), grid = choose_columns(fit, along, (1,)), make_response_grid(fit.likelihood.y, False, 150)
    predictor_grid, ax = PredictorGrid.from_fit(fit, [name], X, CURVE_GRID_SIZE), prepare_axes(ax, height=4.0)
    values = _evaluate_on_grid(model, thin_idata(idata, MAP_DRAWS), predictor_grid, "density", grid).mean(axis=0)
    image = ax.pcolormesh(
        predictor_grid.get_axis_positions(name), grid, values.T, cmap="Blues", norm=PowerNorm(0.5, vmin=0)
    )
    ax.figure.colorbar(image, ax=ax, label="density")
    _draw_observations(ax, predictor_grid, name, fit.likelihood.y)
    ax.set_ylabel(", ".join(filter(None, [fit.columns[0], *predictor_grid.setting_labels])), parse_math=False)
    return ax


def plot_map(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    of: str = "mean",
    at: float | None = None,
    along: Sequence[str] | None = None,
    X: Table | None = None,
    show: str = "median",
    prob: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a map of a summary of the response over two predictors, in the cells that are near fitted rows.

    The arguments are as in `plot_curve`. `show` selects the posterior `"median"`, or the `"lower"` or `"upper"` bound
    of the band.
    """
    fit = FittedModel.from_idata(model, idata)
    check_probability(prob)
    check_choice("show", show, ("median", "lower", "upper"))
    predictor_grid, summary_label = (
        PredictorGrid.from_fit(fit, choose_columns(fit, along, (2,)), X, MAP_GRID_SIZE),
        _format_summary_label(fit, of, at),
    )
    is_supported, ax = predictor_grid.find_supported_cells(), prepare_axes(ax, height=5.0)
    level = {"median": 0.5, "lower": (1 - prob) / 2, "upper": (1 + prob) / 2}[show]
    values = np.quantile(
        _evaluate_on_grid(model, thin_idata(idata, 2 * MAP_DRAWS), predictor_grid, of, at, is_supported), level, axis=0
    )
    image = draw_map(ax, predictor_grid, is_supported, values, cmap="viridis")
    text = summary_label if show == "median" else f"{summary_label}: {show} end of the {prob:.0%} band"
    ax.figure.colorbar(image, ax=ax).set_label(text, parse_math=False)
    return ax


def draw_curve(
    ax: "Axes", predictor_grid: PredictorGrid, draws: np.ndarray, prob: float, colour: str, label: str, style: str = "-"
) -> None:
    """Draw the median and band of `draws` along `predictor_grid`, or a point and interval for each category."""
    ((name, grid),) = predictor_grid.grids.items()
    positions, is_numeric = predictor_grid.get_axis_positions(name), grid.dtype.kind == "f"
    if is_numeric:
        ax.fill_between(positions, *compute_central_interval(draws, prob), color=colour, alpha=0.2, lw=0)
    else:
        positions = positions + 0.04 * len(ax.lines)
        ax.vlines(positions, *compute_central_interval(draws, prob), color=colour)
    ax.plot(positions, np.median(draws, axis=0), style if is_numeric else "o", color=colour, label=label)
    _label_x_axis(ax, predictor_grid, name)


def draw_map(
    ax: "Axes", predictor_grid: PredictorGrid, is_supported: np.ndarray, values: np.ndarray, **style: Any
) -> Any:
    """Draw `values` in the cells of `predictor_grid` where `is_supported`, under a scatter plot of the fitted rows."""
    (x_name, x_grid), (y_name, y_grid) = predictor_grid.grids.items()
    cell_values, displayed_rows = (
        np.full(len(is_supported), np.nan),
        predictor_grid.fitted_predictors[:: -(-len(predictor_grid.fitted_predictors) // MAX_SCATTER_POINTS)],
    )
    cell_values[is_supported] = values
    image = ax.pcolormesh(x_grid, y_grid, cell_values.reshape(len(x_grid), len(y_grid)).T, **style)
    ax.set(xlim=x_grid[[0, -1]], ylim=y_grid[[0, -1]])
    ax.scatter(displayed_rows[x_name], displayed_rows[y_name], s=4, color="black", alpha=0.5, lw=0)
    ax.set_xlabel(x_name, parse_math=False)
    ax.set_ylabel(y_name, parse_math=False)
    ax.set_title(predictor_grid.setting_labels[0], parse_math=False, fontsize="medium")
    return image


def _evaluate_on_grid(
    model: pm.Model,
    idata: xr.DataTree,
    predictor_grid: PredictorGrid,
    of: str,
    at: Any,
    rows: np.ndarray | slice = slice(None),
) -> np.ndarray:
    with allow_extrapolation():
        values = compute_named_summary(model, idata, of, at, {"X": predictor_grid.table[rows]}).values
    return values.reshape(-1, *values.shape[2:])


def _format_summary_label(fit: FittedModel, of: str, at: float | None) -> str:
    check_choice("of", of, SCALAR_SUMMARIES)
    if (at is None) != (of in ("mean", "sd")) or not isinstance(at, Real | None):
        raise ValueError("at must be omitted for a mean or sd, and be one number for a quantile, cdf or exceedance.")
    name, sign = fit.columns[0], ">" if of == "exceedance" else "≤"
    return (
        f"{of} of {name}"
        if at is None
        else f"{at} quantile of {name}"
        if of == "quantile"
        else f"Pr({name} {sign} {at})"
    )


def _draw_observations(ax: "Axes", predictor_grid: PredictorGrid, name: str, y: np.ndarray) -> None:
    """Draw a scatter plot of the data, excluding points outside the plotted range."""
    positions, x_grid, y_grid = (
        predictor_grid.get_axis_positions(name, predictor_grid.fitted_predictors[name]),
        predictor_grid.get_axis_positions(name),
        make_response_grid(y, False),
    )
    displayed_rows = np.flatnonzero(
        (x_grid[0] <= positions) & (positions <= x_grid[-1]) & (y_grid[0] <= y) & (y <= y_grid[-1])
    )
    displayed_rows = displayed_rows[:: -(-len(displayed_rows) // MAX_SCATTER_POINTS)]
    ax.scatter(
        positions[displayed_rows],
        y[displayed_rows],
        s=8,
        color="#555555",
        alpha=0.6 if len(displayed_rows) < 600 else 0.25,
        lw=0,
    )
    _label_x_axis(ax, predictor_grid, name)


def _label_x_axis(ax: "Axes", predictor_grid: PredictorGrid, name: str) -> None:
    ax.set_xlabel(name, parse_math=False)
    if predictor_grid.grids[name].dtype.kind != "f":
        set_ticks(ax.xaxis, list(predictor_grid.grids[name]))
