"""Prior predictive plots and prior sensitivity plots."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.models.inputs.validation import check_choice
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.plotting.axes import COLOURS, GREY, add_legend, make_response_grid, prepare_axes
from stickbreak.posterior.plotting.common import draw_histogram, plot_density, select_column
from stickbreak.posterior.predictions import compute_grid_density
from stickbreak.posterior.prior.sampling import prior_clusters, sample_prior_fit
from stickbreak.posterior.query import Where

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTTED_PRIOR_DRAWS, AVERAGED_PRIOR_DRAWS = 10, 400


def plot_prior(
    model: pm.Model,
    *,
    column: str | None = None,
    random_seed: int | None = 0,
    ax: "Axes | None" = None,
    **where: Unpack[Where],
) -> "Axes":
    """Plot ten densities drawn from the prior, and the prior predictive density, over a histogram of the data.

    They are evaluated at the first row of `where`, which is as in `plot_density`.
    """
    fit = sample_prior_fit(model, AVERAGED_PRIOR_DRAWS, random_seed)
    check_choice("column", column, (None, *fit.columns))
    column_index, is_discrete = fit.columns.index(column) if column else 0, fit.likelihood.family.is_discrete
    y, prediction_query, ax = (
        fit.likelihood.y.reshape(len(fit.likelihood.y), -1)[:, column_index],
        fit.build_query(where, use_mean_predictors=True),
        prepare_axes(ax, 4.0),
    )
    data_grid = make_response_grid(y, is_discrete)
    low, high = data_grid[0] - np.ptp(data_grid) / 2, data_grid[-1] + np.ptp(data_grid) / 2
    grid = np.unique(np.linspace(max(low, 0), high, 300).round()) if is_discrete else np.linspace(low, high, 500)
    curves = fit.map_predictions(
        prediction_query,
        lambda mixtures: compute_grid_density(select_column(mixtures, column_index), grid),
        {"grid": grid},
        "density",
    )
    draws = curves.values.reshape(AVERAGED_PRIOR_DRAWS, -1, len(grid))[:, 0]
    draw_histogram(ax, y, data_grid)
    max_density = max(ax.get_ylim()[1], np.nanmedian(draws[:PLOTTED_PRIOR_DRAWS].max(axis=1)))
    ax.plot(grid, draws[:PLOTTED_PRIOR_DRAWS].T, color=COLOURS[0], lw=0.7, alpha=0.5)[0].set_label(
        "draws from the prior"
    )
    ax.plot(grid, np.nanmean(draws, axis=0), color=COLOURS[1], lw=2, label="prior predictive")
    ax.set_xlabel(fit.columns[column_index], parse_math=False)
    ax.set(ylabel="probability" if is_discrete else "density", ylim=(0, 1.3 * max_density))
    add_legend(ax)
    return ax


def plot_prior_clusters(
    model: pm.Model, idata: xr.DataTree | None = None, *, random_seed: int | None = 0, ax: "Axes | None" = None
) -> "Axes":
    """Plot `prior_clusters`, and with `idata` also the posterior distribution of the number of clusters."""
    prior, ax = prior_clusters(model, random_seed=random_seed), prepare_axes(ax, 3.6)
    _draw_count_distribution(
        ax, prior, f"prior, mean {prior.attrs['mean']:.1f}", GREY if idata is not None else COLOURS[0]
    )
    if idata is not None:
        draws = _get_scalar_draws("idata", FittedModel.from_idata(model, idata).posterior, "n_clusters")
        _draw_count_distribution(
            ax, draws.value_counts(normalize=True), f"posterior, mean {draws.mean():.1f}", COLOURS[0]
        )
    add_legend(ax)
    return ax


def plot_sensitivity(
    fits: Mapping[str, tuple[pm.Model, xr.DataTree]],
    *,
    of: str = "density",
    ax: "Axes | None" = None,
    **where: Unpack[Where],
) -> "Axes":
    """Overlay the results of up to six models. `fits` maps each name to `(model, idata)`.

    `of` is `"density"`, `"n_clusters"`, or the name of a scalar variable.
    """
    has_pairs = isinstance(fits, Mapping) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in fits.values())
    if not has_pairs or not 1 <= len(fits) <= len(COLOURS):
        raise ValueError(f"fits must be a dict that maps up to {len(COLOURS)} names to pairs (model, idata).")
    ax = prepare_axes(ax, 4.0)
    for (name, (model, idata)), colour in zip(fits.items(), COLOURS, strict=False):
        if of == "density":
            plot_density(model, idata, label=str(name), ax=ax, **where)
            continue
        draws = _get_scalar_draws(f"fits[{name!r}]", FittedModel.from_idata(model, idata).posterior, of)
        if of == "n_clusters":
            _draw_count_distribution(ax, draws.value_counts(normalize=True), str(name), colour)
        else:
            heights, edges = np.histogram(draws, 40, tuple(draws.quantile([0.001, 0.999])), density=True)
            ax.plot((edges[1:] + edges[:-1]) / 2, heights, color=colour, label=str(name))
            ax.set_xlabel(of, parse_math=False)
            ax.set_ylabel("posterior density")
    ax.set_ylim(bottom=0)
    add_legend(ax)
    return ax


def _get_scalar_draws(argument: str, posterior: xr.Dataset, name: str) -> pd.Series:
    scalars = [str(variable_name) for variable_name, values in posterior.items() if values.ndim == 2]
    if name not in scalars:
        raise ValueError(f"{argument} has no scalar variable named {name!r}. It has {', '.join(scalars) or 'none'}.")
    return pd.Series(posterior[name].values.ravel())


def _draw_count_distribution(ax: "Axes", probabilities: pd.Series, label: str, colour: str) -> None:
    probabilities = probabilities.reindex(
        range(probabilities.index.min(), probabilities.index.max() + 1), fill_value=0.0
    )
    ax.plot(probabilities.index, probabilities.to_numpy(), "o-", ms=4, color=colour, label=label)
    ax.set(xlabel="number of clusters", ylabel="probability")
    ax.locator_params("x", integer=True)
