"""Plots of group distributions, contrasts, shared atoms and the mixing proportion."""

from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.models.inputs.validation import check_probability
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.group_sharing import get_mixing_proportion, shared_atoms
from stickbreak.posterior.plotting.axes import (
    COLOURS,
    GREY,
    add_legend,
    adjust_to_mean_predictors,
    compute_central_interval,
    draw_heatmap,
    make_response_grid,
    prepare_axes,
    set_ticks,
)
from stickbreak.posterior.predictions import compute_grid_density
from stickbreak.posterior.query import NEW, Where, format_labels
from stickbreak.predictive.fit_validation import get_group_coordinates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_RIDGES = 25


def plot_groups(
    model: pm.Model, idata: xr.DataTree, *, prob: float = 0.9, ax: "Axes | None" = None, **where: Unpack[Where]
) -> "Axes":
    """Draw a ridgeline plot of each group's density, with its band and a rug of its rows. New groups are orange.

    `group`, or `time` for periods, selects up to 25. By default all are shown, or 25 that span the range of the groups'
    medians. Predictors default to their means.
    """
    fit = FittedModel.from_idata(model, idata)
    check_probability(prob)
    groups, name = fit.likelihood.groups, fit.inputs.group_name
    if groups is None or fit.inputs.splines or fit.likelihood.y.ndim > 1:
        raise ValueError("model has no groups with one density each. Use plot_density, or plot_classes for curves.")
    y, selected, note = adjust_to_mean_predictors(fit), np.arange(groups.group_count), ""
    if where.get(name) is None and groups.group_count > MAX_RIDGES:
        order = selected if name == "time" else pd.Series(y).groupby(groups.index).median().sort_values().index
        selected = np.asarray(order)[np.linspace(0, len(order) - 1, MAX_RIDGES).round().astype(int)]
        note = f", {MAX_RIDGES} of {groups.group_count:,}"
    arguments = {key: value for key, value in where.items() if value is not None}
    prediction_query = fit.build_query(
        {name: get_group_coordinates(fit.likelihood)[selected]} | arguments, use_mean_predictors=True
    )
    if len(prediction_query) > MAX_RIDGES + 1:
        raise ValueError(
            f"{name} has {len(prediction_query)} entries, and one plot can show {MAX_RIDGES}. Choose fewer."
        )
    grid, ax = (
        make_response_grid(y, fit.likelihood.family.is_discrete, 200),
        prepare_axes(ax, 1.6 + 0.42 * len(prediction_query)),
    )
    curves = fit.thin_draws(1_000).map_predictions(
        prediction_query, lambda mixtures: compute_grid_density(mixtures, grid), {"grid": grid}, "density"
    )
    draws = curves.values.reshape(-1, len(prediction_query), len(grid))
    height = np.quantile(draws.mean(axis=0).max(axis=1), 0.8) / 1.1
    for offset, code in enumerate(prediction_query.batch_query.rows.group_index):
        colour, scaled_draws = COLOURS[int(code >= groups.group_count)], draws[:, offset] / height
        ax.fill_between(grid, *(compute_central_interval(scaled_draws, prob) - offset), color=colour, alpha=0.25, lw=0)
        ax.plot(grid, scaled_draws.mean(axis=0) - offset, color=colour, lw=1.2)
        observations = y[groups.index == code][: 500 * ("X" not in arguments)]
        ax.vlines(observations, -offset - 0.08, -offset, color="black", alpha=0.3, lw=0.6)
    tick_labels = format_labels(prediction_query.coords["group"])
    if name == "time":
        tick_labels = [f"{NEW}\nno trend" if label == NEW else label for label in tick_labels]
    set_ticks(ax.yaxis, tick_labels, -np.arange(len(prediction_query)))
    ax.set_xlim(grid[0], grid[-1])
    ax.set_xlabel(
        fit.columns[0] + ", at typical predictors" * (y is not fit.likelihood.y and "X" not in arguments),
        parse_math=False,
    )
    ax.set_ylabel(f"density by {name}{note}, with {prob:.0%} bands")
    return ax


def plot_contrast(draws: xr.DataArray, *, prob: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """Plot a result of `contrast`: a histogram if it is scalar, and otherwise a curve with its band."""
    check_probability(prob)
    if not isinstance(draws, xr.DataArray) or draws.dims[:2] != ("chain", "draw") or draws.ndim > 3:
        raise ValueError("draws must be a result of posterior.contrast, for one column of the response.")
    ax, values = prepare_axes(ax, 3.6), draws.values.reshape(-1, *draws.shape[2:])
    name = ", ".join([str(draws.name).replace("_", " "), *filter(None, [draws.attrs.get("between")])])
    if values.ndim == 1:
        ax.hist(
            values, 60, range=tuple(compute_central_interval(values, 0.999)), density=True, color=COLOURS[0], alpha=0.35
        )
        ax.plot(
            compute_central_interval(values, prob),
            [0, 0],
            color=COLOURS[0],
            lw=6,
            solid_capstyle="butt",
            label=f"{prob:.0%} interval",
        )
        ax.axvline(0, color=GREY, zorder=0)
        ax.set_xlabel(name, parse_math=False)
        ax.set_ylabel("posterior density")
    else:
        x_values = draws[draws.dims[2]].values
        ax.fill_between(x_values, *compute_central_interval(values, prob), color=COLOURS[0], alpha=0.2, lw=0)
        ax.plot(x_values, values.mean(axis=0), color=COLOURS[0], label=f"posterior mean, {prob:.0%} band")
        ax.axhline(0, color=GREY, zorder=0)
        ax.set_xlabel("quantile" if draws.dims[2] == "quantile" else "value of the response")
        ax.set_ylabel(name, parse_math=False)
    add_legend(ax)
    return ax


def plot_shared_atoms(model: pm.Model, idata: xr.DataTree, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each group's weight on each atom of `shared_atoms` that has a weight of at least 2% in some group."""
    atoms = shared_atoms(model, idata)
    dim = str(atoms["weight"].dims[0])
    atoms = atoms.isel(atom=(atoms["weight"] >= 0.02).any(dim).values)
    columns, ax = format_labels(atoms["atom"].values), prepare_axes(ax, min(2.4 + 0.25 * atoms.sizes[dim], 8))
    if "mean" in atoms:
        atoms = atoms.sortby("mean")
        columns = [f"{mean:.3g} ± {sd:.2g}" for mean, sd in zip(atoms["mean"].values, atoms["sd"].values, strict=True)]
        if atoms.sizes[dim] > MAX_RIDGES:
            atoms = atoms.sortby((atoms["weight"] * atoms["mean"]).sum("atom"))
    draw_heatmap(
        ax, atoms["weight"].values, format_labels(atoms[dim].values), columns, "weight", float(atoms["weight"].max())
    )
    ax.set_xlabel("atom's mean ± sd, on the modelled scale" if "mean" in atoms else "class")
    ax.set_ylabel(dim)
    return ax


def plot_share(model: pm.Model, idata: xr.DataTree, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the posterior of a convex or autoregressive mixture's `pi` over its prior."""
    (meaning, draws, prior), grid, ax = (
        get_mixing_proportion(FittedModel.from_idata(model, idata)),
        np.linspace(0, 1, 51),
        prepare_axes(ax, 3.4),
    )
    heights = np.histogram(draws, grid, density=True)[0]
    ax.stairs(heights, grid, fill=True, color=COLOURS[0], alpha=0.3)
    ax.step(grid, np.append(heights, heights[-1]), where="post", color=COLOURS[0], label="posterior")
    ax.plot(grid, prior.pdf(grid.clip(0.005, 0.995)), color="black", ls="--", lw=1, label="prior")
    ax.set(xlabel=f"pi, the {meaning}", ylabel="density", xlim=(0, 1))
    add_legend(ax)
    return ax
