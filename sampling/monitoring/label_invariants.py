"""The label-invariant quantities for convergence diagnostics, other than those of the likelihood."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from stickbreak.compiler.graph.evaluation import infer_shapes
from stickbreak.compiler.graph.queries import find_parents
from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, LikelihoodSpec, SubjectLikelihoodSpec
from stickbreak.compiler.likelihood.truncation import find_sticks, suggest_truncation
from stickbreak.diagnostics.convergence_checks import CLUSTERING, PREDICTIONS
from stickbreak.predictive.batches.base import compute_cluster_sizes
from stickbreak.predictive.fit_validation import get_group_coordinates

MONITORED_POINT_COUNT = 12
SAMPLE_DIMS = ("chain", "draw")

type MonitoredQuantities = dict[str, xr.DataArray]


class LabelMonitor:
    """Summarizes the labels of one likelihood, batch by batch, and selects the variables to monitor."""

    def __init__(self, likelihood: LikelihoodSpec) -> None:
        self.likelihood, self.truncated_sticks = likelihood, {"last_stick": find_sticks(likelihood.label_weights)}
        if isinstance(likelihood, ClassLikelihoodSpec):
            self.truncated_sticks["last_inner_stick"] = find_sticks(likelihood.weights)
        self.truncation_levels = {
            name: infer_shapes(sticks[:1])[0][-1] for name, sticks in self.truncated_sticks.items() if sticks
        }
        self.monitored_groups = np.zeros(0, int)
        if likelihood.groups and likelihood.is_allocated_by_group:
            group_index, group_count = likelihood.groups.index, likelihood.groups.group_count
            self.monitored_groups = select_quantile_rows(
                np.bincount(group_index, likelihood.transformed_y, group_count)
                / np.bincount(group_index, None, group_count).clip(1)
            )

    def summarize_batch(self, batch: Any) -> dict[str, np.ndarray]:
        """Return label-invariant summaries of the labels at each draw of `batch`."""
        likelihood, labels = self.likelihood, batch.labels
        sizes = compute_cluster_sizes(labels, likelihood.n_labels)
        summaries = {
            "n_clusters": (sizes > 0).sum(axis=1),
            "co_clustering": np.square(sizes / likelihood.n_units).sum(axis=1),
        }
        if len(self.monitored_groups):
            summaries["class_size"] = np.take_along_axis(sizes, labels[:, self.monitored_groups], axis=1)
        if truncation_level := self.truncation_levels.get("last_stick"):
            summaries["last_stick"] = sizes[:, truncation_level - 1 :: truncation_level].sum(axis=1)
        if "last_inner_stick" in self.truncation_levels and likelihood.groups:
            last_weights = np.take_along_axis(batch.parameter_arrays[0][..., -1], labels, axis=1)
            summaries["last_inner_stick"] = last_weights @ np.bincount(
                likelihood.groups.index, minlength=likelihood.n_units
            )
        return summaries

    def build_quantities(
        self, posterior: xr.Dataset, summaries: dict[str, np.ndarray], include_components: bool
    ) -> MonitoredQuantities:
        """Return `summaries` with coordinates, and the monitored variables of `posterior`.

        If `include_components`, the variables of individual components are monitored too.
        """
        likelihood, free_rvs = self.likelihood, self.likelihood.model.free_RVs
        is_gated = isinstance(likelihood, GatedLikelihoodSpec)
        if likelihood.n_labels == 1 and is_gated:
            return select_monitored_variables(
                posterior, [rv.name for rv in find_parents(likelihood.parameters["sd"], free_rvs)], PREDICTIONS
            )
        if likelihood.n_labels == 1 and not isinstance(likelihood, ClassLikelihoodSpec):
            names = [rv.name for rv in (*free_rvs, *likelihood.find_coefficients(likelihood.sum_shift_terms()))]
            return select_monitored_variables(posterior, [likelihood.find_name("intercept"), *names], PREDICTIONS)
        shared_names, quantities = [] if is_gated else self._list_shared_variables(), {}
        for name, values in summaries.items():
            group_coords = (
                {"monitored_group": get_group_coordinates(likelihood)[self.monitored_groups].astype(str)}
                if values.ndim > 2
                else {}
            )
            attrs = (
                self._build_truncation_attrs(name, posterior)
                if name in self.truncation_levels
                else {"verdict": CLUSTERING}
            )
            quantities[name] = xr.DataArray(
                values,
                {dim: list(coordinates) for dim, coordinates in group_coords.items()},
                (*SAMPLE_DIMS, *group_coords),
                attrs=attrs,
            )
        weight_ancestors = set(ancestors([likelihood.weights, likelihood.label_weights]))
        clustering_names = [
            rv.name
            for rv in free_rvs
            if rv.name not in shared_names and (include_components or (rv in weight_ancestors and not rv.ndim))
        ]
        return (
            select_monitored_variables(posterior, shared_names, PREDICTIONS)
            | quantities
            | select_monitored_variables(posterior, clustering_names, CLUSTERING)
        )

    def _list_shared_variables(self) -> list[str]:
        """List the intercept at centred covariates, the slopes, any mixing proportion and the subjects' variances.

        A constant shift term is excluded, because it is confounded with the component means.
        """
        likelihood, free_rvs = self.likelihood, self.likelihood.model.free_RVs
        terms: list[Variable] = [term for term in likelihood.shift_terms if not term.type.broadcastable[0]]
        if isinstance(likelihood, SubjectLikelihoodSpec):
            terms += [likelihood.parameters["sd"], likelihood.parameters["effect_sds"]]
        proportions = [rv for rv in find_parents(likelihood.weights, free_rvs) if not rv.ndim]
        slopes = [slope for term in terms for slope in likelihood.find_coefficients(term)]
        return [likelihood.find_name("intercept"), *(variable.name for variable in (*slopes, *proportions))]

    def _build_truncation_attrs(self, name: str, posterior: xr.Dataset) -> dict[str, Any]:
        likelihood, is_inner, truncation_level = self.likelihood, name != "last_stick", self.truncation_levels[name]
        unit_count = len(likelihood.y) if is_inner else likelihood.n_units
        return {
            "argument": "inner_truncation" if is_inner else "truncation",
            "units": "groups" if likelihood.is_allocated_by_group and not is_inner else "rows",
            "truncation": truncation_level,
            "suggested": max(
                suggest_truncation(likelihood, stick, truncation_level, unit_count, posterior)
                for stick in self.truncated_sticks[name]
            ),
        }


def select_monitored_variables(posterior: xr.Dataset, names: Iterable[str], verdict: str) -> MonitoredQuantities:
    """Return the variables in `names` that `posterior` has, each with its `verdict` attribute set."""
    return {name: posterior[name].assign_attrs(verdict=verdict) for name in names if name in posterior}


def select_quantile_rows(y: np.ndarray) -> np.ndarray:
    """Return the indices of rows with distinct values at evenly spaced quantiles of the first column of `y`."""
    first_column = y.reshape(len(y), -1)[:, 0]
    rows = np.argsort(first_column, kind="stable")[
        ((np.arange(MONITORED_POINT_COUNT) + 0.5) / MONITORED_POINT_COUNT * len(y)).astype(int)
    ]
    return rows[np.unique(first_column[rows], return_index=True)[1]]
