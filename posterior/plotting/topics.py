"""Plots of a topic model's fit."""

from textwrap import shorten
from typing import TYPE_CHECKING

import pymc as pm
import xarray as xr

from stickbreak.models.inputs.validation import Column, as_column, check_count, reject_missing
from stickbreak.posterior.plotting.axes import COLOURS, draw_heatmap, prepare_axes, set_ticks
from stickbreak.posterior.topics.summaries import top_words, topic_shares, topic_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MATCH_FRACTION_THRESHOLD = 0.5


def plot_topics(model: pm.Model, idata: xr.DataTree, *, most: int = 20, n: int = 6, ax: "Axes | None" = None) -> "Axes":
    """Plot the token proportions of up to `most` largest topics, labelled by their `n` most probable words."""
    table = top_words(model, idata, n)
    displayed = table.head(min(check_count("most", most), 40))
    ax, is_recurrent = prepare_axes(ax, 1.3 + 0.23 * len(displayed)), displayed["found"] > MATCH_FRACTION_THRESHOLD
    for rows, style in (
        (is_recurrent, {"label": "found in most draws"}),
        (~is_recurrent, {"label": "in half or fewer", "alpha": 0.35}),
    ):
        if rows.any():
            ax.barh(displayed.index[rows], 100 * displayed["share"][rows], color=COLOURS[0], **style)
    set_ticks(
        ax.yaxis, [f"{topic}: {shorten(words, 60, placeholder='…')}" for topic, words in displayed["words"].items()]
    )
    ax.set(xlabel="share of tokens (%)", ylim=(len(displayed) - 0.4, -0.6))
    ax.set_ylabel(f"the {len(displayed)} largest of {len(table)} topics" if len(displayed) < len(table) else "topic")
    if not is_recurrent.all():
        ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, fontsize="small")
    return ax


def plot_top_words(
    model: pm.Model, idata: xr.DataTree, topic: int = 0, *, n: int = 15, ax: "Axes | None" = None
) -> "Axes":
    """Plot the probabilities of the `n` most probable words of `topic`."""
    table = topic_words(model, idata)
    probabilities = table.iloc[check_count("topic", topic, 0, len(table) - 1)].nlargest(check_count("n", n, 1, 40))
    ax = prepare_axes(ax, 1.2 + 0.2 * len(probabilities))
    ax.barh(range(len(probabilities)), 100 * probabilities, color=COLOURS[0])
    set_ticks(ax.yaxis, [str(word)[:40] for word in probabilities.index])
    ax.set(xlabel="probability in the topic (%)", title=f"Topic {topic}", ylim=(len(probabilities) - 0.4, -0.6))
    return ax


def plot_topic_shares(
    model: pm.Model, idata: xr.DataTree, *, by: Column | None = None, most: int = 15, ax: "Axes | None" = None
) -> "Axes":
    """Plot the proportions of up to `most` largest topics in each document, or their means at each value of `by`."""
    words = top_words(model, idata, 3)["words"].head(min(check_count("most", most), 40))
    proportions, name = topic_shares(model, idata).iloc[:, : len(words)], "document"
    if by is not None:
        reject_missing("by", column := as_column("by", by))
        if len(column) != len(proportions):
            raise ValueError(f"by has {len(column):,} values, but there are {len(proportions):,} documents.")
        proportions, name = (
            proportions.reset_index(drop=True).groupby(column.reset_index(drop=True)).mean(),
            str(column.name),
        )
    ax, row_labels = (
        prepare_axes(ax, 2 + 0.23 * len(words)),
        [f"{topic}: {shorten(text, 40, placeholder='…')}" for topic, text in words.items()],
    )
    draw_heatmap(
        ax,
        proportions.to_numpy().T,
        row_labels,
        list(map(str, proportions.index)),
        "share of a document",
        proportions.max(axis=None),
    )
    ax.set_xlabel(name, parse_math=False)
    return ax
