"""A point estimate of the partition, with its credible ball and cluster parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.models.inputs.validation import check_probability
from stickbreak.posterior.experts import make_expert_extractor
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.partitions.allocations import (
    collect_labels,
    get_unit_index,
    thin_for_partition,
    warn_if_clustering_unconverged,
)
from stickbreak.posterior.partitions.label_matching import LabelMatch
from stickbreak.posterior.partitions.point_estimate import compute_partition_distances, minimize_expected_loss
from stickbreak.posterior.plotting.axes import compute_central_interval
from stickbreak.posterior.query import NEW, format_labels

type ParameterExtractor = Callable[[Any, np.ndarray], np.ndarray]
"""Maps a batch and its component indices, draws by clusters, to an array of draws by clusters by parameters."""


@dataclass(frozen=True)
class Clustering:
    """The result of `clustering`.

    Attributes
    ----------
    units
        Each unit's `cluster`, and its `uncertainty`: the probability that it belongs to another cluster.
    parameters
        For each cluster and parameter, the `median` and the `lower` and `upper` bounds of a credible interval.
    counts
        The posterior probability of each number of clusters, including very small clusters.
    radius
        The credible ball's radius: in bits of variation of information, or as the fraction of pairs that disagree.
    bounds
        Three partitions in the ball: the `farthest`, and the farthest among the `coarsest` and the `finest`.
    """

    units: pd.DataFrame
    parameters: pd.DataFrame
    counts: pd.Series
    radius: float
    bounds: pd.DataFrame


def clustering(
    model: pm.Model, idata: xr.DataTree, *, loss: str = "vi", prob: float = 0.9, of: str | None = None
) -> Clustering:
    """Summarize a mixture's clusters, based on the `partition` for the same `loss` and `of`.

    The credible ball is the smallest ball around that partition that contains a fraction `prob` of the draws (Wade and
    Ghahramani, 2018). In each draw, a cluster has the parameters of the component that contains most of its units. They
    are on the modelled scale, with predictors at their means. A mean or variance that varies by row in another way is
    averaged over the rows.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> model = models.dp_mixture(datasets.load("faithful")["waiting"])
    >>> idata = sampling.sample(model, random_seed=1, until="clustering", progressbar=False)
    >>> round(posterior.clustering(model, idata).parameters.loc[(0, "mean of waiting"), "median"])
    80
    """
    full_fit = FittedModel.from_idata(model, idata)
    check_probability(prob)
    index = get_unit_index(full_fit, idata, of)
    if full_fit.likelihood.n_labels == 1 or full_fit.likelihood.find_name("grid"):
        raise ValueError("model has no clusters to summarise. Fit a mixture, such as dp_mixture.")
    warn_if_clustering_unconverged(idata)
    fit, by_row = thin_for_partition(full_fit, index.name), index.name == "row"
    estimate = minimize_expected_loss(draws := collect_labels(fit, index.name), loss)
    n_labels = fit.likelihood.n_components if by_row else fit.likelihood.n_labels
    (names, extract_parameters), sizes, agreement_counts = (
        _make_parameter_extractor(fit, by_row),
        np.bincount(estimate),
        [],
    )

    def summarize_batch(batch: Any) -> np.ndarray:
        match = LabelMatch.from_labels(
            labels := batch.compute_row_labels() if by_row else batch.labels, estimate, n_labels
        )
        matched_labels = np.take_along_axis(match.clusters, labels, axis=1)
        agreement_counts.append((matched_labels == estimate).sum(axis=0, dtype=np.int16))
        proportions = np.stack(
            [np.bincount(draw_labels, minlength=len(sizes)) for draw_labels in matched_labels]
        ) / len(estimate)
        return np.dstack([proportions, extract_parameters(batch, match.components)])

    values = fit.map_batches(summarize_batch, max(len(fit.likelihood.y), n_labels * len(sizes))).reshape(len(draws), -1)
    table_index = pd.MultiIndex.from_product([range(len(sizes)), ["share", *names]], names=["cluster", "parameter"])
    table = pd.DataFrame(
        np.vstack([np.median(values, axis=0), compute_central_interval(values, prob)]).T,
        table_index,
        ["median", "lower", "upper"],
    )
    table.insert(0, "size", np.repeat(sizes, 1 + len(names)))
    radius, bounds = _compute_credible_ball(estimate, draws, loss, prob)
    units = pd.DataFrame({"cluster": estimate, "uncertainty": 1 - np.sum(agreement_counts, axis=0) / len(draws)}, index)
    stored_counts = (
        full_fit.posterior.get("n_clusters") if by_row != full_fit.likelihood.is_allocated_by_group else None
    )
    counts = pd.Series(_count_clusters(draws) if stored_counts is None else stored_counts.values.ravel()).value_counts(
        normalize=True
    )
    return Clustering(
        units,
        table,
        counts.sort_index().rename("probability").rename_axis("n_clusters"),
        radius,
        bounds.set_axis(index),
    )


def _count_clusters(draws: np.ndarray) -> np.ndarray:
    return np.array([np.count_nonzero(np.bincount(labels)) for labels in draws])


def _compute_credible_ball(
    estimate: np.ndarray, draws: np.ndarray, loss: str, prob: float
) -> tuple[float, pd.DataFrame]:
    distances, counts = compute_partition_distances(estimate, draws, loss), _count_clusters(draws)
    is_inside = distances <= (radius := float(np.quantile(distances, prob, method="inverted_cdf")))
    masks = {
        "farthest": is_inside,
        "coarsest": counts == counts[is_inside].min(),
        "finest": counts == counts[is_inside].max(),
    }
    bounds = {name: draws[np.argmax(np.where(is_inside & mask, distances, -1))] for name, mask in masks.items()}
    return radius, pd.DataFrame({name: pd.factorize(labels)[0] for name, labels in bounds.items()})


def _make_parameter_extractor(fit: FittedModel, by_row: bool) -> tuple[list[str], ParameterExtractor]:
    columns = ["log " * fit.likelihood.is_log_scale + name for name in fit.columns]
    if isinstance(fit.likelihood, GatedLikelihoodSpec):
        return make_expert_extractor(fit)

    if by_row:
        names = [f"{statistic} of {name}" for name in columns for statistic in ("mean", "sd")]
        return names, lambda batch, indices: batch.compute_component_moments(indices)
    times = fit.inputs.splines.build_grid(2) if fit.inputs.splines else None
    prediction_query = fit.build_query(
        {"time": times, "group": NEW, "cohort": None if fit.inputs.cohorts is None else NEW}, use_mean_predictors=True
    )
    names = [
        f"mean of {columns[0]}{suffix}"
        for suffix in ([""] if times is None else [f" at {text}" for text in format_labels(times)])
    ]
    return names, lambda batch, classes: np.take_along_axis(
        batch.compute_class_means(prediction_query.batch_query.rows), classes[..., None], axis=1
    )
