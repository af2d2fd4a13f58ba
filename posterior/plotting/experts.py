"""Plots of the experts' gating probabilities and of predictor relevance."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.models.inputs.validation import Table, check_probability
from stickbreak.posterior.experts import ReferenceExperts
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.plotting.axes import COLOURS, GREY, add_legend, prepare_axes, set_ticks
from stickbreak.posterior.plotting.regression import CURVE_GRID_SIZE, MAP_GRID_SIZE, draw_curve, draw_map
from stickbreak.posterior.predictor_grids import PLOT_DRAWS, PredictorGrid, allow_extrapolation, choose_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXPERT_COLOURS = (*COLOURS, "#F0E442", "#882255", "#117733", "#332288")


def plot_experts(
    model: pm.Model,
    idata: xr.DataTree,
    *,
    along: str | Sequence[str] | None = None,
    X: Table | None = None,
    prob: float = 0.9,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the `expert_weights`: as curves with bands along one predictor, or as a map over two.

    The map colours each cell by the expert with the highest gating probability, paler where that probability is small.
    The default is a map if the model has at least two numeric predictors. `X` fixes the other predictors, as in
    `plot_curve`.
    """
    from matplotlib.colors import ListedColormap

    fit = FittedModel.from_idata(model, idata)
    check_probability(prob)
    reference, names = ReferenceExperts.from_fit(fit), choose_columns(fit, along, (2, 1))
    predictor_grid = PredictorGrid.from_fit(fit, names, X, CURVE_GRID_SIZE if len(names) == 1 else MAP_GRID_SIZE)
    is_supported, colours = (
        predictor_grid.find_supported_cells() if len(names) == 2 else slice(None),
        [*EXPERT_COLOURS[: reference.expert_count], GREY],
    )
    with allow_extrapolation():
        query = fit.build_query({"X": predictor_grid.table[is_supported]}).batch_query
    draws = fit.thin_draws(PLOT_DRAWS).map_batches(
        lambda batch: reference.compute_weights(batch, query), len(fit.likelihood.y), query
    )
    ax = prepare_axes(ax, height=3.0 + len(names))
    if isinstance(is_supported, np.ndarray):
        weights = draws.mean(axis=0)
        opacity = np.zeros(len(is_supported))
        opacity[is_supported] = 0.15 + 0.85 * weights.max(axis=1).clip(0, 1)
        style = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
        draw_map(
            ax,
            predictor_grid,
            is_supported,
            weights.argmax(axis=1),
            alpha=opacity.reshape(MAP_GRID_SIZE, -1).T,
            **style,
        )
    for index, (name, colour) in enumerate(zip(reference.names, colours, strict=True)):
        if len(names) == 1:
            draw_curve(ax, predictor_grid, draws[..., index], prob, colour, name)
            ax.set_ylabel(", ".join(filter(None, ["weight", *predictor_grid.setting_labels])), parse_math=False)
        else:
            ax.plot([], [], "s", color=colour, label=name)
    add_legend(ax, loc="center left", bbox_to_anchor=(1, 0.5), title="expert")
    return ax


def plot_relevance(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the table from `relevance`, with its intervals."""
    if not isinstance(table, pd.DataFrame) or list(table) != ["mean", "lower", "upper"]:
        raise ValueError("table must be the result of posterior.relevance.")
    ax, positions = prepare_axes(ax, height=1.3 + 0.3 * len(table)), np.arange(len(table))
    ax.axvline(0, color=GREY, zorder=0)
    ax.hlines(positions, table["lower"], table["upper"], color=COLOURS[0])
    ax.plot(table["mean"], positions, "o", color=COLOURS[0])
    set_ticks(ax.yaxis, list(table.index))
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.set_xlabel("log score lost per row when the predictor is unknown")
    return ax
