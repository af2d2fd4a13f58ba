"""Plots for any model: density, model comparison, effects, traces and number of clusters."""

from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec
from stickbreak.diagnostics.convergence_checks import get_monitored_draws
from stickbreak.diagnostics.significance import MIN_ELPD_DIFFERENCE
from stickbreak.models.inputs.robust_statistics import estimate_resolution
from stickbreak.models.inputs.validation import check_choice, check_probability
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.plotting.axes import (
    COLOURS,
    GREY,
    add_legend,
    adjust_to_mean_predictors,
    compute_central_interval,
    make_response_grid,
    prepare_axes,
)
from stickbreak.posterior.predictions import compute_grid_density
from stickbreak.posterior.query import Where, format_labels
from stickbreak.predictive.row_mixtures import Mixtures

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_density(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    column: str | None = None,
    prob: float = 0.9,
    label: str | None = None,
    ax: "Axes | None" = None,
    **where: Unpack[Where],
) -> "Axes":
    """Plot the fitted density, with a pointwise band, over a histogram of the data.

    Call it again on the same axes to overlay a competing model, which gets a new colour and no second histogram.

    Parameters
    ----------
    where
        Up to six rows of predictors, groups or times, with one curve each. Without `X` the curves are at the
        predictors' means, and each observation is adjusted to them by the fitted linear predictor.
    column
        The column to show for a multivariate response. The default is the first.
    """
    fit, X = FittedModel.from_idata(model, idata), where.get("X")
    check_probability(prob)
    check_choice("column", column, (None, *fit.columns))
    prediction_query, column_index = (
        fit.build_query(where, use_mean_predictors=True),
        fit.columns.index(column) if column else 0,
    )
    if len(prediction_query) > len(COLOURS):
        argument, remedy = ("X", "") if X is not None else (fit.inputs.group_name, ", or use plot_groups")
        raise ValueError(
            f"{argument} has {len(prediction_query)} rows, and one plot can show {len(COLOURS)}. Choose a few{remedy}."
        )
    y = (fit.likelihood.y if X is not None else adjust_to_mean_predictors(fit)).reshape(len(fit.likelihood.y), -1)[
        :, column_index
    ]
    x_label = fit.columns[column_index] + ", at typical predictors" * (X is None and fit.inputs.design is not None)
    is_default_query, ax = (
        len(prediction_query) == 1 and all(value is None for value in where.values()),
        prepare_axes(ax, height=4.0),
    )
    labels = [
        ", ".join(filter(None, [label, text]))
        for text in prediction_query.format_row_labels(fit.inputs.assign_column_names(X))
    ]
    grid = make_response_grid(y, fit.likelihood.family.is_discrete)
    if is_default_query:
        labels = [label or f"posterior mean, {prob:.0%} band"]
        if not ax.patches and not (isinstance(fit.likelihood, FormulaLikelihoodSpec) and fit.inputs.design is not None):
            draw_histogram(ax, y, grid)
        elif ax.lines and not fit.likelihood.family.is_discrete:
            grid = np.asarray(ax.lines[0].get_xdata())
    curves = fit.map_predictions(
        prediction_query,
        lambda mixtures: compute_grid_density(select_column(mixtures, column_index), grid),
        {"grid": grid},
        "density",
    )
    for text, draws in zip(labels, np.moveaxis(curves.values.reshape(-1, len(labels), len(grid)), 1, 0), strict=True):
        colour = COLOURS[len(ax.lines) % len(COLOURS)]
        ax.fill_between(grid, *compute_central_interval(draws, prob), color=colour, alpha=0.2, lw=0)
        ax.plot(grid, draws.mean(axis=0), color=colour, label=text)
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel("probability" if fit.likelihood.family.is_discrete else "density")
    ax.locator_params("x", integer=fit.likelihood.family.is_discrete)
    ax.set_ylim(bottom=0, auto=None)
    add_legend(ax)
    return ax


def plot_comparison(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each model's elpd difference from the best, from `diagnostics.compare`, with two standard errors.

    Hollow markers are models that are not clearly worse than the best. Differences in the shaded band are negligible.
    """
    if not isinstance(table, pd.DataFrame) or not {"elpd_diff", "dse", "converged"} <= set(table):
        raise ValueError("table must be the result of diagnostics.compare.")
    ax, positions = prepare_axes(ax, height=1.3 + 0.35 * len(table)), np.arange(len(table))
    ax.axvline(0, color=GREY, zorder=0)
    ax.errorbar(-table["elpd_diff"].abs(), positions, xerr=2 * table["dse"], fmt="o", color=COLOURS[0], capsize=3)
    ax.axvspan(-MIN_ELPD_DIFFERENCE, 0, color=GREY, alpha=0.15, lw=0, zorder=0)
    if (is_within_error := np.asarray(table.get("within_error", False))).any():
        style: dict[str, Any] = {"color": COLOURS[0], "markerfacecolor": "white", "zorder": 3}
        ax.plot(
            table["elpd_diff"][is_within_error],
            positions[is_within_error],
            "o",
            label="not clearly worse than the best",
            **style,
        )
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, frameon=False)
    names = [str(name) if converged else f"{name} (not converged)" for name, converged in table["converged"].items()]
    ax.set_yticks(positions, names, parse_math=False)
    ax.set_ylim(len(table) - 0.5, -0.5)
    criterion = "K-fold" if table.attrs.get("criterion") == "kfold" else "WAIC"
    ax.set_xlabel(f"{criterion} elpd less the best, with two standard errors")
    return ax


def plot_effects(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each row's `median` and its interval from `lower` to `upper`, grouped by the first index level."""
    if not isinstance(table, pd.DataFrame) or not {"median", "lower", "upper"} <= set(table):
        raise ValueError("table must have a median, lower and upper, as from posterior.coefficients.")
    is_multiindex, ax = table.index.nlevels > 1, prepare_axes(ax, height=1.3 + 0.25 * len(table))
    heading_codes, names = pd.factorize(table.index.get_level_values(0))
    positions, labels = (
        np.arange(len(table)) + 1.4 * is_multiindex * heading_codes,
        table.index.droplevel(0) if is_multiindex else table.index,
    )
    ax.axvline(0, color=GREY, zorder=0)
    ax.hlines(positions, table["lower"], table["upper"], color=COLOURS[0])
    ax.plot(table["median"], positions, "o", color=COLOURS[0], ms=4)
    ax.set_yticks(
        positions,
        [" to ".join(format_labels(np.atleast_1d(label), 70 // np.size(label))) for label in labels],
        parse_math=False,
        fontsize="small",
    )
    for code, name in enumerate(format_labels(names, 70) if is_multiindex else ()):
        style: dict[str, Any] = {
            "transform": ax.get_yaxis_transform(),
            "fontweight": "bold",
            "fontsize": "small",
            "backgroundcolor": "white",
        }
        ax.text(
            0.015, positions[heading_codes == code][0] - 1.1, name, va="center", parse_math=False, zorder=1, **style
        )
    ax.set(ylim=(positions[-1] + 0.7, -0.7 - 1.2 * is_multiindex), xlabel="posterior median and interval")
    return ax


def plot_trace(idata: xr.DataTree, name: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each chain's draws of a quantity in the table of `diagnostics.convergence`, by default the first."""
    traces = get_monitored_draws(idata)
    check_choice("name", name, (None, *traces))
    name, ax = name or next(iter(traces)), prepare_axes(ax, height=3.0)
    for chain, trace, colour in zip(idata["posterior"].coords["chain"].values, traces[name], cycle(COLOURS)):
        ax.plot(trace, color=colour, lw=0.6 if len(trace) > 100 else 1.2, alpha=0.8, label=str(chain))
    ax.set_xlabel("draw, after warm-up")
    ax.set_ylabel(name[:40], parse_math=False)
    add_legend(ax, title="chain", loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
    return ax


def plot_cluster_count(counts: pd.Series, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the probability of each number of clusters or topics, from `clustering` or `topic_count`."""
    if not isinstance(counts, pd.Series) or counts.name != "probability":
        raise ValueError("counts must be the counts of posterior.clustering, or the result of posterior.topic_count.")
    ax = prepare_axes(ax, height=3.0)
    ax.vlines(counts.index, 0, counts, color=COLOURS[0], lw=min(150 / (np.ptp(counts.index) + 3), 12))
    ax.set(xlim=(counts.index[0] - 1, counts.index[-1] + 1), ylim=(0, None), ylabel="posterior probability")
    ax.set_xlabel(f"number of {str(counts.index.name).removeprefix('n_')}")
    ax.locator_params("x", integer=True)
    return ax


def select_column(mixtures: Mixtures, column_index: int) -> Mixtures:
    """Return the marginal mixtures of the response column `column_index`."""
    return replace(mixtures, components=mixtures.components.list_marginals()[column_index])


def draw_histogram(ax: "Axes", y: np.ndarray, grid: np.ndarray) -> None:
    """Draw a density histogram of the values of `y` within the range of `grid`."""
    edges = compute_bin_edges(y, grid)
    ax.stairs(np.histogram(y, edges)[0] / (len(y) * np.diff(edges)), edges, fill=True, color=GREY, alpha=0.7, zorder=0)


def compute_bin_edges(y: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return bin edges spaced by a multiple of the resolution of `y`, so that rounding creates no spurious peaks."""
    width, resolution = (
        np.ptp(grid) / np.clip(2 * np.sqrt(len(y)), 10, 60) or 1.0,
        estimate_resolution(y) if np.ptp(y) else 0,
    )
    width = resolution * max(round(width / resolution), 1) if resolution else width
    return np.arange(y[y >= grid[0]].min() - resolution / 2, grid[-1] + 1.001 * width, width)
