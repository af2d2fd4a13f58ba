"""Cluster allocations of rows, subjects or groups, their point estimate and their posterior similarity matrix."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.diagnostics.convergence_checks import CLUSTERING, convergence, get_group_dataset
from stickbreak.posterior.fitted_model import MAX_RESULT_SIZE, FittedModel
from stickbreak.posterior.partitions.point_estimate import minimize_expected_loss
from stickbreak.predictive.fit_validation import get_group_coordinates, get_row_coordinates

PARTITION_DRAWS = 400
MAX_PAIRWISE_UNITS = 5_000


def allocations(model: pm.Model, idata: xr.DataTree, *, of: str | None = None) -> xr.DataArray:
    """Return each unit's label at each draw, with dimensions `(chain, draw, row or group)`.

    Labels switch between draws, so only their equality within a draw is meaningful. They agree with `n_clusters` at
    every draw. The unit is the group if the model clusters entire groups. A nested DP also accepts `of="row"`.
    """
    fit = FittedModel.from_idata(model, idata)
    units = get_unit_index(fit, idata, of)
    if fit.n_draws * len(units) > 2 * MAX_RESULT_SIZE:
        raise ValueError(
            f"idata has too many draws to label {len(units):,} rows in each. Thin it with idata.isel(draw=...)."
        )
    coords = {dim: fit.posterior[dim].values for dim in ("chain", "draw")} | {units.name: np.asarray(units)}
    labels = collect_labels(fit, units.name).reshape([len(coord) for coord in coords.values()])
    return xr.DataArray(labels, coords, tuple(coords), name="allocation")


def partition(model: pm.Model, idata: xr.DataTree, *, loss: str = "vi", of: str | None = None) -> pd.Series:
    """Return one cluster label for each unit, numbered in decreasing order of cluster size.

    A greedy search minimizes the posterior expected `loss`: `"vi"` for the variation of information, or `"binder"` for
    the number of misclassified pairs, which puts uncertain units in small clusters. A warning is issued if the
    clustering has not converged. `of` is as in `allocations`.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior, sampling
    >>> model = models.dp_mixture(datasets.simulate_clusters(300, clusters=3, random_seed=1).data)
    >>> idata = sampling.sample(model, random_seed=1, until="clustering", progressbar=False)
    >>> posterior.partition(model, idata).nunique()
    3
    """
    fit = FittedModel.from_idata(model, idata)
    units = get_unit_index(fit, idata, of)
    warn_if_clustering_unconverged(idata)
    index = units if units.name == "group" else units.rename(None)
    return pd.Series(estimate_partition(fit, units.name, loss), index=index, name="cluster")


def co_clustering(model: pm.Model, idata: xr.DataTree, *, of: str | None = None) -> pd.DataFrame:
    """Return the posterior probability that each pair of units is in the same cluster, for at most 5,000 units.

    `of` is as in `allocations`.
    """
    fit = FittedModel.from_idata(model, idata)
    units = get_unit_index(fit, idata, of)
    if len(units) > MAX_PAIRWISE_UNITS:
        raise ValueError(
            f"A matrix for {len(units):,} units is over the limit of {MAX_PAIRWISE_UNITS:,}. Use partition."
        )
    warn_if_clustering_unconverged(idata)
    return pd.DataFrame(compute_similarity_matrix(collect_labels(fit, units.name)), units, units)


def compute_similarity_matrix(labels: np.ndarray) -> np.ndarray:
    """Return the fraction of draws in `labels`, draws by units, in which each pair of units has the same label."""
    pair_counts = np.zeros((labels.shape[1],) * 2)
    for chunk in np.array_split(labels, -(-len(labels) // 200)):
        clusters = np.unique(chunk + (int(chunk.max()) + 1) * np.arange(len(chunk))[:, None], return_inverse=True)[1]
        membership = np.zeros((clusters.max() + 1, labels.shape[1]), np.float32)
        membership[clusters, np.arange(labels.shape[1])] = 1
        pair_counts += membership.T @ membership
    return pair_counts / len(labels)


def warn_if_clustering_unconverged(idata: xr.DataTree) -> None:
    """Warn, at the caller's caller, if the convergence diagnostics of the clustering fail."""
    if "monitored" in idata.children:
        convergence(idata).warn(CLUSTERING, stacklevel=3, advice="Sample with until='clustering' to wait for it.")


def collect_labels(fit: FittedModel, unit: str) -> np.ndarray:
    """Return the labels, draws by units. `unit` is `"row"` or `"group"`."""
    labels = fit.map_batches(
        lambda batch: batch.compute_row_labels() if unit == "row" else batch.labels, len(fit.likelihood.y)
    )
    return labels.astype(np.int16 if labels.max() < 2**15 else np.int32)


def estimate_partition(fit: FittedModel, unit: str, loss: str = "vi") -> np.ndarray:
    """Return the labels that minimize the posterior expected `loss`. See `partition`."""
    return minimize_expected_loss(collect_labels(thin_for_partition(fit, unit), unit), loss)


def thin_for_partition(fit: FittedModel, unit: str) -> FittedModel:
    """Thin `fit` to about `PARTITION_DRAWS` draws, or to fewer if there are over 100,000 units."""
    unit_count = len(fit.likelihood.y) if unit == "row" else fit.likelihood.n_units
    return fit.thin_draws(np.clip(40_000_000 // unit_count, 40, PARTITION_DRAWS))


def get_unit_index(fit: FittedModel, idata: xr.DataTree, of: str | None) -> pd.Index:
    """Return the labels of the clustered units, as an index named `row` or `group`."""
    likelihood = fit.likelihood
    choices = ["group"] * likelihood.is_allocated_by_group + ["row"] * (not likelihood.has_subjects)
    if of not in (None, *choices):
        raise ValueError(f"of must be {' or '.join(map(repr, choices))}, which this model clusters, and not {of!r}.")
    if (of or choices[0]) == "group":
        return get_group_coordinates(likelihood)
    return get_row_coordinates(likelihood, get_group_dataset(idata, "observed_data")).rename("row")
