"""Posterior predictive checks: comparisons of the data with replicates simulated from the fit."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.models.distributions.token_mixture import has_words
from stickbreak.models.inputs.robust_statistics import estimate_resolution
from stickbreak.models.inputs.validation import check_choice, check_probability
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.plotting.axes import (
    COLOURS,
    GREY,
    add_legend,
    compute_central_interval,
    make_response_grid,
    prepare_axes,
)
from stickbreak.posterior.plotting.common import compute_bin_edges
from stickbreak.posterior.topics.fitted_model import FittedTopicModel
from stickbreak.predictive.batches.base import BatchQuery, RowData
from stickbreak.predictive.topic_draws import TopicDraw

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_REPLICATES, MIN_REPLICATES, TARGET_VALUE_COUNT = 200, 20, 500_000
CHECK_QUANTILES = 0.01, 0.25, 0.5, 0.75, 0.99


def replicates(
    model: pm.Model, idata: xr.DataTree, *, column: str | None = None, random_seed: int | None = 0
) -> xr.Dataset:
    """Return the `observed` response, or one `column` of it, and `replicated` responses at 20 to 200 draws.

    Rows keep their predictors and groups. For a topic model the response is the number of distinct words in each
    document, which is lower than replicated if words are bursty within documents.
    """
    rng = np.random.default_rng(random_seed)
    if has_words(model):
        topic_fit = FittedTopicModel.from_idata(model, idata)
        name, observed = "distinct words in a document", _count_distinct_words(topic_fit, topic_fit.spec.words)
        draw_indices = topic_fit.draws.select_evenly_spaced(_choose_replicate_count(len(topic_fit.spec.words) // 4))
        values = np.stack(
            [
                _count_distinct_words(topic_fit, _sample_words(topic_fit.draws.get_draw(*draw_index), rng))
                for draw_index in draw_indices
            ]
        )
    else:
        fit = FittedModel.from_idata(model, idata)
        check_choice("column", column, (None, *fit.columns))
        column_index, row_count = fit.columns.index(column) if column else 0, len(fit.likelihood.y)
        name, observed, groups = (
            fit.columns[column_index],
            fit.likelihood.y.reshape(row_count, -1)[:, column_index],
            fit.likelihood.groups,
        )
        query, thinned_fit = (
            BatchQuery(RowData(group_index=groups.index) if groups else RowData()),
            fit.thin_draws(_choose_replicate_count(row_count)),
        )
        batches = (
            batch
            for chain in range(thinned_fit.posterior.sizes["chain"])
            for batch in thinned_fit.iterate_batches(chain, row_count, query)
        )
        values = np.concatenate(
            [_sample_responses(batch.predict(query), column_index, row_count, rng) for batch in batches]
        )
    return xr.Dataset({"observed": ("row", observed), "replicated": (("draw", "row"), values)}, attrs={"of": name})


def predictive_check(replicated: xr.Dataset, *, prob: float = 0.9) -> pd.DataFrame:
    """Tabulate the quantiles and sd of the data with their intervals over `replicates`, and flag those `outside`.

    If the data were rounded to a fixed resolution, the replicates are rounded to it too.
    """
    check_probability(prob)
    observed, values = _unpack_replicates(replicated)
    values = np.vstack([observed, _round_to_resolution(observed, values)])
    with np.errstate(over="ignore", invalid="ignore"):
        statistics = np.vstack(
            [np.quantile(values, CHECK_QUANTILES, axis=1, method="inverted_cdf"), values.std(axis=1)]
        ).T
    lower, upper = np.quantile(
        np.nan_to_num(statistics[1:], nan=np.inf), [(1 - prob) / 2, (1 + prob) / 2], axis=0, method="inverted_cdf"
    )
    index = pd.Index([*(f"{level:.0%} quantile" for level in CHECK_QUANTILES), "sd"], name="statistic")
    table = pd.DataFrame({"observed": statistics[0], "lower": lower, "upper": upper}, index)
    return table.assign(outside=~table["observed"].between(lower, upper))


def plot_check(replicated: xr.Dataset, *, prob: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """Plot a histogram of the data, with the interval of each bar's height over `replicates`."""
    check_probability(prob)
    (observed, values), ax = _unpack_replicates(replicated), prepare_axes(ax, 3.6)
    edges = compute_bin_edges(observed, make_response_grid(observed, observed.dtype.kind in "iu"))
    heights, bin_centres = (
        np.array([np.histogram(replicate, edges)[0] for replicate in values]),
        (edges[1:] + edges[:-1]) / 2,
    )
    ax.stairs(np.histogram(observed, edges)[0], edges, fill=True, color=GREY)
    ax.plot([], [], "s", color=GREY, label="data")
    ax.vlines(bin_centres, *compute_central_interval(heights, prob), color=COLOURS[0], lw=1)
    ax.plot(bin_centres, np.median(heights, axis=0), ".", color=COLOURS[0], label=f"replicates, {prob:.0%} interval")
    ax.set_xlabel(replicated.attrs["of"], parse_math=False)
    ax.set_ylabel("count")
    add_legend(ax)
    return ax


def plot_fitted(replicated: xr.Dataset, *, prob: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """Plot up to 500 rows, each against the median of its `replicates`, with their interval."""
    check_probability(prob)
    (observed, values), ax = _unpack_replicates(replicated), prepare_axes(ax, 4.2)
    displayed_rows = slice(None, None, -(-len(observed) // 500))
    medians, (lower, upper) = np.median(values[:, displayed_rows], axis=0), compute_central_interval(values, prob)
    covered_fraction, y_limits = (
        np.mean((lower <= observed) & (observed <= upper)),
        make_response_grid(observed, False)[[0, -1]],
    )
    ax.vlines(medians, lower[displayed_rows], upper[displayed_rows], color=COLOURS[0], alpha=0.25, lw=1)
    ax.plot(
        [],
        [],
        color=COLOURS[0],
        alpha=0.5,
        label=f"{prob:.0%} interval, which holds {covered_fraction:.0%} of the rows",
    )
    ax.plot(medians, observed[displayed_rows], ".", color="black", ms=3, label="data")
    ax.set_ylim(*y_limits)
    ax.set_xlabel(f"fitted median of {replicated.attrs['of']}", parse_math=False)
    ax.set_ylabel(replicated.attrs["of"], parse_math=False)
    add_legend(ax)
    return ax


def _unpack_replicates(replicated: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(replicated, xr.Dataset) or set(replicated) != {"observed", "replicated"}:
        raise ValueError("replicated must be the result of posterior.replicates.")
    return replicated["observed"].values, replicated["replicated"].values


def _round_to_resolution(observed: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Round `values` to the resolution of `observed`, reusing observed values to avoid floating-point mismatches."""
    if (
        not np.ptp(observed)
        or (values % 1 == 0).all()
        or not (resolution := estimate_resolution(observed.astype(float)))
    ):
        return values
    distinct, origin = np.unique(observed), np.quantile(observed, 0.5, method="inverted_cdf")
    if np.mean(np.abs(((distinct - origin) / resolution + 0.5) % 1 - 0.5) < 0.01) < 0.95:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = origin + resolution * np.round((values - origin) / resolution)
        nearest = distinct[np.searchsorted(distinct, rounded - resolution / 100).clip(max=len(distinct) - 1)]
        return np.where(np.abs(nearest - rounded) < resolution / 100, nearest, rounded)


def _choose_replicate_count(value_count: int) -> int:
    return min(max(TARGET_VALUE_COUNT // max(value_count, 1), MIN_REPLICATES), MAX_REPLICATES)


def _sample_responses(mixtures: Any, column_index: int, row_count: int, rng: np.random.Generator) -> np.ndarray:
    (draw_count, _, slot_count), mixture_index = (
        mixtures.weights.shape,
        np.broadcast_to(mixtures.mixture_index, row_count),
    )
    uniforms, levels = rng.uniform(1e-9, 1 - 1e-9, (2, draw_count, row_count))
    # The mixtures are concatenated, so the cumulative weights of mixture t run from t to t + 1.
    cumulative_weights = np.cumsum(
        (mixtures.weights / mixtures.weights.sum(axis=-1, keepdims=True)).reshape(draw_count, -1), axis=1
    )
    slot_indices = (
        np.stack(
            [
                np.searchsorted(draw_cumulative, mixture_index + draw_uniforms)
                for draw_cumulative, draw_uniforms in zip(cumulative_weights, uniforms, strict=True)
            ]
        )
        - mixture_index * slot_count
    )
    table = mixtures.components.table[
        np.arange(draw_count)[:, None], mixtures.slots[mixture_index, slot_indices.clip(0, slot_count - 1)]
    ]
    values = mixtures.shifts + type(mixtures.components)(table).list_marginals()[column_index].quantile(levels)
    with np.errstate(over="ignore"):
        return np.exp(values) if mixtures.is_log_scale else values


def _sample_words(draw: TopicDraw, rng: np.random.Generator) -> np.ndarray:
    """Resample each token's word given its topic: copy a token of that topic, or draw uniformly, as `eta` sets."""
    spec, topic_sizes, topic_starts = (
        draw.spec,
        draw.topic_sizes[draw.labels],
        (np.cumsum(draw.topic_sizes) - draw.topic_sizes)[draw.labels],
    )
    token_offsets = (rng.random(len(topic_sizes)) * (topic_sizes + draw.eta * spec.n_words)).astype(int)
    copied_words = spec.words[np.argsort(draw.labels, kind="stable")][
        topic_starts + np.minimum(token_offsets, topic_sizes - 1)
    ]
    return np.where(token_offsets < topic_sizes, copied_words, rng.integers(spec.n_words, size=len(topic_sizes)))


def _count_distinct_words(fit: FittedTopicModel, words: np.ndarray) -> np.ndarray:
    pair_keys = np.sort(fit.spec.documents.astype(np.int64) * fit.spec.n_words + words)
    return np.bincount(
        pair_keys[np.diff(pair_keys, prepend=-1) > 0] // fit.spec.n_words, minlength=fit.spec.n_documents
    )
