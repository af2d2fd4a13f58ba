"""Classes of subjects or groups: membership probabilities and class means.

The classes are those of `partition`, numbered from the largest. Each draw is matched to them by membership.
"""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.models.inputs.validation import Column, Table, check_probability
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.partitions.allocations import estimate_partition, warn_if_clustering_unconverged
from stickbreak.posterior.partitions.label_matching import LabelMatch
from stickbreak.posterior.query import NEW, Where
from stickbreak.predictive.batches.base import BatchQuery
from stickbreak.predictive.fit_validation import get_group_coordinates

TIME_GRID_SIZE = 60


class GroupPartition:
    """The point estimate of the partition of a fit's groups."""

    def __init__(self, fit: FittedModel) -> None:
        if fit.likelihood.groups is None or not fit.likelihood.is_allocated_by_group or fit.likelihood.n_labels == 1:
            raise ValueError("model does not sort subjects or groups into classes. Fit dp_anova, dp_fda or nested_dp.")
        self.fit, self.group_index, self.labels = fit, fit.likelihood.groups.index, estimate_partition(fit, "group")
        self.sizes = pd.Series(np.bincount(self.labels)).rename_axis("class")

    def map_matched_batches(
        self, function: Callable[[Any, LabelMatch], np.ndarray], values_per_draw: int, query: BatchQuery | None = None
    ) -> np.ndarray:
        """Apply `function` to each batch of draws and its `LabelMatch` to the classes."""
        n_labels = self.fit.likelihood.n_labels
        values_per_draw = max(values_per_draw, len(self.sizes) * n_labels // 4)
        return self.fit.map_batches(
            lambda batch: function(batch, LabelMatch.from_labels(batch.labels, self.labels, n_labels)),
            values_per_draw,
            query,
        )

    def compute_probabilities(self) -> pd.DataFrame:
        """Return each fitted group's posterior probability of each class."""
        matched_labels = self.map_matched_batches(
            lambda batch, match: np.take_along_axis(match.clusters, batch.labels, axis=1), len(self.labels)
        )
        table = np.column_stack([(matched_labels == label).mean(axis=0) for label in self.sizes.index])
        return pd.DataFrame(table, get_group_coordinates(self.fit.likelihood), self.sizes.index)

    def summarize_means(self, time: Column | None, X: Table | None, prob: float) -> pd.DataFrame:
        """Return the table of `class_means`."""
        check_probability(prob)
        fit, splines = self.fit, self.fit.inputs.splines
        if splines and time is None:
            time = splines.build_grid(TIME_GRID_SIZE)
        where = {"time": time, "X": X, "group": NEW, "cohort": None if fit.inputs.cohorts is None else NEW}
        prediction_query = fit.build_query(where, use_mean_predictors=True)
        if not splines and len(prediction_query) > 1:
            raise ValueError(
                f"X must have one row, at which the classes are compared, but has {len(prediction_query)}."
            )

        def compute_matched_means(batch: Any, match: LabelMatch) -> np.ndarray:
            return np.take_along_axis(
                batch.compute_class_means(prediction_query.batch_query.rows), match.components[..., None], axis=1
            )

        draws = self.map_matched_batches(
            compute_matched_means, len(prediction_query) * fit.likelihood.n_labels // 4
        ).reshape(fit.n_draws, -1)
        draws = np.exp(draws) if fit.likelihood.is_log_scale else draws
        index = self.sizes.index
        if splines:
            index = pd.MultiIndex.from_product([index, prediction_query.coords["time"]], names=["class", "time"])
        lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        sizes = np.repeat(self.sizes.to_numpy(), len(prediction_query))
        return pd.DataFrame({"size": sizes, "mean": draws.mean(axis=0), "lower": lower, "upper": upper}, index)


def class_probabilities(model: pm.Model, idata: xr.DataTree, **where: Unpack[Where]) -> pd.DataFrame:
    """Return each subject's posterior probability of each class.

    With `given`, and `group` or `cohort` if the model requires them, the probabilities are for new subjects. A last
    column, `"other"`, is then the probability of a class that contains no fitted subject.
    """
    classes = GroupPartition(fit := FittedModel.from_idata(model, idata))
    warn_if_clustering_unconverged(idata)
    if not where:
        return classes.compute_probabilities()
    given, splines = where.get("given"), fit.inputs.splines
    if not isinstance(given, dict):
        raise ValueError("given is missing. Pass the new subjects' rows as a dict, or nothing for the fitted subjects.")
    subjects = pd.unique(np.atleast_1d(given.get("group", NEW)))
    default_inputs = {"group": subjects, "time": splines.labels(splines.knots[:1]) if splines else None}
    prediction_query = fit.build_query(default_inputs | dict(where), use_mean_predictors=True)
    query = prediction_query.batch_query
    probabilities = classes.map_matched_batches(
        lambda batch, match: match.sum_by_cluster(
            batch.compute_class_terms(query.conditioning_rows, query.new_groups, with_probabilities=True).probabilities
        ),
        len(query.new_groups),
        query,
    )
    table = probabilities.mean(axis=0)[query.rows.group_index - fit.likelihood.n_units]
    columns = pd.Index([*classes.sizes.index, "other"], name="class")
    return pd.DataFrame(table, pd.Index(prediction_query.coords["group"], name="group"), columns)


def class_means(
    model: pm.Model, idata: xr.DataTree, *, time: Column | None = None, X: Table | None = None, prob: float = 0.9
) -> pd.DataFrame:
    """Tabulate each class's `size`, and its `mean` with the `lower` and `upper` bounds of a credible interval.

    For curves there is a row for each class and `time`, which defaults to a grid. Predictors default to their means.
    With `transform="log"`, `mean` is the exponential of the class's mean of `log y`.
    """
    classes = GroupPartition(FittedModel.from_idata(model, idata))
    warn_if_clustering_unconverged(idata)
    return classes.summarize_means(time, X, prob)


def active_basis(model: pm.Model, idata: xr.DataTree) -> pd.DataFrame:
    """Return each class's inclusion probability for each spline, under the spike-and-slab base measure.

    It is the probability that the class deviates from the mean curve in that spline. The columns are the times at which
    the splines are centred.
    """
    fit = FittedModel.from_idata(model, idata)
    splines, indicator_indices = (
        fit.inputs.splines,
        [index for index, rv in enumerate(model.free_RVs) if "int" in rv.dtype],
    )
    if splines is None or len(indicator_indices) != 1:
        raise ValueError("model has no spike-and-slab curves. Fit dp_fda or hdp_fda with base='spike_slab'.")
    classes = GroupPartition(fit)
    warn_if_clustering_unconverged(idata)
    draws = classes.map_matched_batches(
        lambda batch, match: np.take_along_axis(batch.draws[indicator_indices[0]], match.components[..., None], 1), 1
    )
    return pd.DataFrame(
        draws.mean(axis=0), classes.sizes.index, pd.Index(splines.labels(splines.compute_centres()), name="time")
    )
