"""Utilities for all plots. User-supplied names are drawn as plain text, never as mathtext."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stickbreak.models.inputs.robust_statistics import remove_outliers
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.predictive.batches.base import RowData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#C8C8C8"
RESPONSE_GRID_SIZE = 300
MAX_TICKS = 40


def prepare_axes(ax: "Axes | None", height: float) -> "Axes":
    """Return `ax`, or new axes in a figure of `height` inches if it is None, without the top and right spines."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7.0, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: "Axes", **options: Any) -> None:
    """Add a legend of the labelled lines, including labels with a leading underscore, which Matplotlib would hide."""
    artists = [artist for artist in ax.lines if not str(artist.get_label()).startswith("_child")]
    for entry in ax.legend(
        artists, [str(artist.get_label()) for artist in artists], frameon=False, **options
    ).get_texts():
        entry.set_parse_math(False)


def compute_central_interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """Return the bounds of the central `prob` intervals of `draws` along the first axis."""
    return np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)


def set_ticks(axis: Any, labels: Sequence[str], positions: Any = None, **style: Any) -> None:
    """Set `labels` at `positions` on `axis`, or an evenly spaced subset if there are more than `MAX_TICKS`."""
    step = -(-len(labels) // (MAX_TICKS if len(labels) <= 2 * MAX_TICKS else MAX_TICKS // 4))
    positions = np.arange(len(labels)) if positions is None else np.asarray(positions)
    font_size = "x-small" if len(labels) > 20 else "small"
    axis.set_ticks(positions[::step], labels[::step], parse_math=False, fontsize=font_size, **style)


def draw_heatmap(
    ax: "Axes",
    values: np.ndarray,
    row_labels: Sequence[str],
    column_labels: Sequence[str],
    colorbar_label: str,
    max_value: float = 1,
) -> Any:
    """Draw a heatmap of the probabilities `values`, annotated if it is small, and return its colour bar."""
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=max_value, aspect="auto", interpolation="nearest")
    set_ticks(ax.yaxis, row_labels)
    set_ticks(ax.xaxis, column_labels, rotation=90 * (sum(map(len, column_labels)) + len(column_labels) > 55))
    for (row, column), value in np.ndenumerate(values) if len(row_labels) <= 20 and len(column_labels) <= 12 else ():
        colour = "white" if value > 0.6 * max_value else "black"
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize="x-small", color=colour)
    return ax.figure.colorbar(image, ax=ax, label=colorbar_label)


def make_response_grid(y: np.ndarray, is_discrete: bool, point_count: int = RESPONSE_GRID_SIZE) -> np.ndarray:
    """Return a grid over the range of `y`, excluding far outliers that would compress the rest of the plot."""
    inliers = remove_outliers(y)
    low, high = inliers.min(), inliers.max()
    if is_discrete:
        return np.unique(np.linspace(low, high, point_count).round())
    return np.linspace(low - 0.06 * (high - low), high + 0.06 * (high - low), point_count)


def adjust_to_mean_predictors(fit: FittedModel) -> np.ndarray:
    """Return the response adjusted to the mean of every predictor."""
    design, y, thinned_fit = fit.inputs.design, fit.likelihood.y, fit.thin_draws(100)
    if design is None:
        return y
    mean_rows = RowData({fit.inputs.design_variable: np.broadcast_to(design.mean(axis=0), design.shape)})
    differences = thinned_fit.map_batches(
        lambda batch: (batch.compute_shifts(RowData()) - batch.compute_shifts(mean_rows)).sum(axis=0)[None], len(y)
    )
    differences = differences.sum(axis=0) / thinned_fit.n_draws
    return y * np.exp(-differences) if fit.likelihood.is_log_scale else y - differences
