"""Plots of classes of subjects or groups, and of a subject's predictions."""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pymc as pm
import xarray as xr

from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec
from stickbreak.models.inputs.splines import Splines
from stickbreak.models.inputs.validation import as_table
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.group_sharing import same_distribution
from stickbreak.posterior.partitions.allocations import (
    collect_labels,
    compute_similarity_matrix,
    get_unit_index,
    thin_for_partition,
    warn_if_clustering_unconverged,
)
from stickbreak.posterior.partitions.group_classes import (
    TIME_GRID_SIZE,
    GroupPartition,
    active_basis,
    class_probabilities,
)
from stickbreak.posterior.plotting.axes import (
    COLOURS,
    GREY,
    add_legend,
    adjust_to_mean_predictors,
    draw_heatmap,
    prepare_axes,
    set_ticks,
)
from stickbreak.posterior.predictions import compute_predictive_table
from stickbreak.posterior.query import Where, format_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SUBJECT_CURVES, MAX_HEATMAP_UNITS = 400, 300


def plot_classes(model: pm.Model, idata: xr.DataTree, *, prob: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """Plot each class's mean or curve, with its band, over those of its subjects. Predictors are at their means.

    The six largest classes of curves have a colour each, and the subjects of any other classes are grey.
    """
    classes = GroupPartition(fit := FittedModel.from_idata(model, idata))
    warn_if_clustering_unconverged(idata)
    table, y, group_index = (
        classes.summarize_means(None, None, prob),
        adjust_to_mean_predictors(fit),
        classes.group_index,
    )
    if fit.inputs.splines is None:
        ax, positions = (
            prepare_axes(ax, 1.5 + 0.4 * min(len(table), 16)),
            table["mean"].rank(method="first").to_numpy() - 1,
        )
        means = np.bincount(group_index, np.log(y) if fit.likelihood.is_log_scale else y) / np.bincount(group_index)
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(means))
        ax.plot(
            np.exp(means) if fit.likelihood.is_log_scale else means,
            positions[classes.labels] + jitter,
            ".",
            color=GREY,
            label="each subject's mean",
        )
        ax.hlines(positions, table["lower"], table["upper"], color=COLOURS[0], zorder=3)
        ax.plot(table["mean"], positions, "o", color=COLOURS[0], label=f"class's mean, {prob:.0%} interval")
        set_ticks(ax.yaxis, [f"class {class_label} ({size})" for class_label, size in table["size"].items()], positions)
        ax.set_xlabel(fit.columns[0], parse_math=False)
    else:
        ax = prepare_axes(ax, 4.6)
        _draw_subjects(
            ax,
            fit.inputs.splines,
            y,
            group_index,
            [(*COLOURS, GREY)[min(label, len(COLOURS))] for label in classes.labels],
        )
        for class_label, colour in zip(classes.sizes.index, COLOURS, strict=False):
            class_table = table.loc[class_label]
            ax.fill_between(
                class_table.index, class_table["lower"], class_table["upper"], color=colour, alpha=0.3, lw=0, zorder=3
            )
            ax.plot(
                class_table.index,
                class_table["mean"],
                color=colour,
                lw=2,
                zorder=4,
                label=f"class {class_label} ({classes.sizes[class_label]})",
            )
        if (remaining_count := len(classes.sizes) - len(COLOURS)) > 0:
            ax.plot([], [], color=GREY, label=f"{remaining_count} more ({classes.sizes.iloc[-remaining_count:].sum()})")
        ax.set_xlabel("time")
        ax.set_ylabel(fit.columns[0], parse_math=False)
    add_legend(ax, fontsize="small")
    return ax


def _draw_subjects(ax: "Axes", splines: Splines, y: np.ndarray, group_index: np.ndarray, colours: list[str]) -> None:
    order = np.lexsort((splines.times, group_index))
    subjects = np.split(order, np.cumsum(np.bincount(group_index))[:-1])
    for rows, colour in list(zip(subjects, colours, strict=True))[:: -(-len(subjects) // MAX_SUBJECT_CURVES)]:
        ax.plot(
            splines.labels(splines.times[rows]),
            y[rows],
            color=colour,
            alpha=0.35,
            lw=0.6,
            marker="." * (len(rows) == 1),
        )


def plot_prediction(
    model: pm.Model, idata: xr.DataTree, *, prob: float = 0.9, ax: "Axes | None" = None, **where: Unpack[Where]
) -> "Axes":
    """Plot one subject's predicted curve, with the predictive interval for a new row, over the fitted subjects.

    The subject is new, optionally conditioned on the rows in `given`, unless `group` names a fitted subject. Predictors
    default to those of the subject's first row, or to their means if it has no rows.
    """
    fit = FittedModel.from_idata(model, idata)
    splines, groups = fit.inputs.splines, fit.likelihood.groups
    if splines is None or groups is None:
        raise ValueError("model has no curves. Use plot_density, which takes the same group and given.")
    prediction_query = fit.build_query(
        {"time": splines.build_grid(TIME_GRID_SIZE)} | dict(where), use_mean_predictors=True
    )
    if len(codes := np.unique(prediction_query.batch_query.rows.group_index)) > 1:
        raise ValueError(f"group must be one subject, but names {len(codes)}. Call this for each on the same axes.")
    is_subject_row, encoding = groups.index == codes[0], fit.inputs.encoding
    if where.get("X") is None and encoding and fit.inputs.design is not None:
        rows = as_table("X", given["X"]) if (given := where.get("given")) is not None and "X" in given else None
        if len(rows := encoding.decode_design(fit.inputs.design[is_subject_row]) if rows is None else rows):
            prediction_query = fit.build_query(
                {"time": splines.build_grid(TIME_GRID_SIZE)} | dict(where) | {"X": rows.head(1)}
            )
    table, ax, times = (
        compute_predictive_table(fit, prediction_query, prob),
        prepare_axes(ax, 4.2),
        prediction_query.coords["time"],
    )
    colour, given = COLOURS[len(ax.collections) % len(COLOURS)], where.get("given")
    if not ax.collections:
        _draw_subjects(ax, splines, fit.likelihood.y, groups.index, [GREY] * groups.group_count)
    name = (
        "a new subject" if prediction_query.coords["new"][0] else format_labels(prediction_query.coords["group"][:1])[0]
    )
    ax.fill_between(times, table["lower"], table["upper"], color=colour, alpha=0.25, lw=0, zorder=3)
    ax.plot(times, table["median"], color=colour, zorder=4, label=f"{name}: median, {prob:.0%} of new rows")
    observations: Any = splines.times[is_subject_row], fit.likelihood.y[is_subject_row]
    if given is not None and prediction_query.batch_query.conditioning_rows:
        observations = (
            np.resize(
                splines.validate_times("time", np.atleast_1d(given["time"])),
                len(prediction_query.batch_query.conditioning_rows.y),
            ),
            prediction_query.batch_query.conditioning_rows.y,
        )
    ax.plot(splines.labels(observations[0]), observations[1], "o", color=colour, mec="white", zorder=5)
    ax.set_xlabel("time")
    ax.set_ylabel(fit.columns[0], parse_math=False)
    add_legend(ax)
    return ax


def plot_class_probabilities(model: pm.Model, idata: xr.DataTree, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each subject's probability of each class, with the subjects sorted by their most probable class."""
    table = class_probabilities(model, idata)
    table = table.iloc[np.lexsort((-table.max(axis=1), table.idxmax(axis=1)))]
    ax = prepare_axes(ax, min(2 + 0.2 * len(table), 7))
    draw_heatmap(ax, table.to_numpy(), format_labels(table.index), format_labels(table.columns), "probability")
    ax.set(xlabel="class", ylabel="subject or group")
    return ax


def plot_co_clustering(
    model: pm.Model, idata: xr.DataTree, *, of: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the posterior probability that each pair of units is in the same cluster, with similar units adjacent.

    With more than 300 units, 300 evenly spaced units are shown. For the groups of a nested DP the plot shows the
    probability of the same distribution, the group sizes and the prior probability.
    """
    from scipy.cluster.hierarchy import leaves_list, linkage

    likelihood = (fit := FittedModel.from_idata(model, idata)).likelihood
    is_nested = isinstance(likelihood, ClassLikelihoodSpec) and not likelihood.has_subjects and of != "row"
    nested_summary = same_distribution(model, idata) if is_nested else None
    units, ax = get_unit_index(fit, idata, of), prepare_axes(ax, 5.6)
    displayed = np.linspace(0, len(units) - 1, min(len(units), MAX_HEATMAP_UNITS)).astype(int)
    if nested_summary is None:
        warn_if_clustering_unconverged(idata)
        similarity = compute_similarity_matrix(
            collect_labels(thin_for_partition(fit, units.name), units.name)[:, displayed]
        )
    else:
        similarity, nested_summary = (
            nested_summary["probability"].values[np.ix_(displayed, displayed)],
            nested_summary.assign(size=("shown", nested_summary["size"].values[displayed])),
        )
    labels = np.array(format_labels(units[displayed]))
    ax.set_xlabel(units.name + f", {len(displayed)} of {len(units):,}" * (len(displayed) < len(units)))
    order = np.arange(len(similarity))
    if len(similarity) > 12:
        order = leaves_list(
            linkage(
                1 - similarity[np.triu_indices(len(similarity), 1)], "average", optimal_ordering=len(similarity) < 500
            )
        )
    row_labels = (
        labels
        if nested_summary is None
        else np.array([f"{text} ({size})" for text, size in zip(labels, nested_summary["size"].values, strict=True)])
    )
    colorbar_label = "probability of the same " + ("cluster" if nested_summary is None else "distribution")
    colorbar = draw_heatmap(
        ax, similarity[np.ix_(order, order)], list(row_labels[order]), list(labels[order]), colorbar_label
    )
    if nested_summary is not None:
        colorbar.ax.axhline(prior := float(nested_summary["prior"]), color=COLOURS[1], lw=2)
        ticks = [tick for tick in (0, 0.25, 0.5, 0.75, 1) if abs(tick - prior) > 0.04]
        colorbar.set_ticks([*ticks, prior], labels=[*map("{:g}".format, ticks), f"prior {prior:.2f}"])
        ax.set_ylabel("group (rows)")
    return ax


def plot_active_basis(model: pm.Model, idata: xr.DataTree, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the table of `active_basis`."""
    table = active_basis(model, idata)
    ax = prepare_axes(ax, min(2 + 0.3 * len(table), 7))
    times = table.columns.round("D") if table.columns.dtype.kind == "M" else [f"{time:.4g}" for time in table.columns]
    draw_heatmap(
        ax,
        table.to_numpy(),
        format_labels(table.index),
        format_labels(times),
        "probability of departing from the mean curve",
    )
    ax.set(xlabel="time at which the spline is centred", ylabel="class")
    return ax
