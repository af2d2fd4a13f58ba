"""Dependence between groups' distributions: equality, shared atoms and the mixing proportion."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import stats

from stickbreak.compiler.likelihood.group_weights import GroupWeightsSpec
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, SubjectLikelihoodSpec
from stickbreak.compiler.priors.parser import PriorParser
from stickbreak.compiler.priors.weights.grouped import MixingProportionPrior
from stickbreak.compiler.priors.weights.stick_breaking import parse_stick_breaking_prior
from stickbreak.kernels.constants import SHARING_CONVEX, SHARING_NONE
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE
from stickbreak.models.inputs.validation import check_probability
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.partitions.allocations import co_clustering, collect_labels, estimate_partition
from stickbreak.posterior.partitions.label_matching import LabelMatch, select_central_partition
from stickbreak.predictive.batches.base import DrawBatch, RowData, compute_cluster_sizes
from stickbreak.predictive.fit_validation import get_group_coordinates

CANDIDATE_DRAWS, ATOM_SUMMARY_DRAWS = 40, 1_000


def same_distribution(model: pm.Model, idata: xr.DataTree) -> xr.Dataset:
    """Return, for a nested DP, the posterior `probability` that each pair of groups has the same distribution.

    The result also has the `prior` probability and each group's `size`: for small groups the posterior stays near the
    prior.
    """
    likelihood = FittedModel.from_idata(model, idata).likelihood
    if not isinstance(likelihood, ClassLikelihoodSpec) or likelihood.has_subjects:
        raise ValueError("model is not a nested DP. For classes of subjects, use co_clustering.")
    similarity, labels = co_clustering(model, idata), np.asarray(get_group_coordinates(likelihood))
    variables = {
        "probability": (("group", "other"), similarity.to_numpy()),
        "prior": parse_stick_breaking_prior(
            PriorParser(model), likelihood.class_weights, likelihood.name
        ).compute_coclustering_probability(),
        "size": ("group", np.bincount(likelihood.groups.index, minlength=len(labels))),
    }
    return xr.Dataset(variables, {"group": labels, "other": labels})


def shared_atoms(model: pm.Model, idata: xr.DataTree) -> xr.Dataset:
    """Summarize which atoms each group, period or cohort uses, in a model whose atoms are shared.

    `weight` is the group's expected weight on the atom, and `used` the probability that at least one of its rows or
    subjects is allocated to it. `size` is the atom's number of units. An atom of rows has a `mean` and `sd` on the
    modelled scale, at the means of any predictors.

    Atoms of subjects are the classes of `partition`. Atoms of rows overlap, and are those of one central draw. In every
    other draw, each component is assigned to the atom whose units it overlaps most.
    """
    fit = FittedModel.from_idata(model, idata)
    likelihood = fit.likelihood
    if (
        likelihood.label_weights.ndim != 2
        or GroupWeightsSpec.from_likelihood(likelihood).has_disjoint_atoms
        or likelihood.groups is None
    ):
        raise ValueError(
            "model has no groups that share atoms. Fit hdp_mixture, hdp_fda, or a convex combination with shared atoms."
        )
    if isinstance(likelihood, SubjectLikelihoodSpec):
        reference, group_index, group_labels = estimate_partition(fit, "group"), likelihood.cohorts, fit.inputs.cohorts
    else:
        reference = select_central_partition(collect_labels(fit.thin_draws(CANDIDATE_DRAWS), "row"))
        group_index, group_labels = likelihood.groups.index, get_group_coordinates(likelihood)
    shape, has_normal_atoms = (
        (len(likelihood.slots), reference.max() + 1),
        "sd" in likelihood.parameters and not likelihood.is_allocated_by_group,
    )

    def summarize_batch(batch: DrawBatch) -> np.ndarray:
        match = LabelMatch.from_labels(batch.labels, reference, likelihood.n_labels)
        flat_index = group_index * shape[1] + np.take_along_axis(match.clusters, batch.labels, axis=1)
        parts = [
            match.sum_by_cluster(batch.parameter_arrays[0])[..., :-1],
            compute_cluster_sizes(flat_index, shape[0] * shape[1]).reshape(-1, *shape) > 0,
        ]
        if has_normal_atoms:
            atom_parameters = np.take_along_axis(batch.components.table, match.components[..., None], axis=1)
            mean_shift = batch.compute_shifts(RowData()).mean(axis=1, keepdims=True)
            parts += [
                (atom_parameters[..., COMPONENT_MEAN] + mean_shift)[:, None],
                np.sqrt(atom_parameters[:, None, :, COMPONENT_VARIANCE]),
            ]
        return np.concatenate(parts, axis=1)

    draws = fit.thin_draws(ATOM_SUMMARY_DRAWS).map_batches(summarize_batch, len(likelihood.y))
    dim = "cohort" if likelihood.is_allocated_by_group else "group"
    weight, used = draws[:, : 2 * shape[0]].mean(axis=0).reshape(2, *shape)
    variables = {
        "weight": ((dim, "atom"), weight),
        "used": ((dim, "atom"), used),
        "size": ("atom", np.bincount(reference)),
    }
    if has_normal_atoms:
        variables |= {name: ("atom", np.median(draws[:, index], axis=0)) for name, index in (("mean", -2), ("sd", -1))}
    return xr.Dataset(variables, {dim: np.asarray(group_labels), "atom": range(shape[1])})


def share(model: pm.Model, idata: xr.DataTree, *, prob: float = 0.9) -> pd.DataFrame:
    """Summarize the posterior and prior of the mixing proportion `pi`.

    It is the proportion that is common to all groups in a convex mixture, or new in each period in an AR mixture.
    `attrs["meaning"]` states which.
    """
    check_probability(prob)
    meaning, draws, prior = get_mixing_proportion(FittedModel.from_idata(model, idata))
    levels = [(1 - prob) / 2, (1 + prob) / 2]
    rows = [[draws.mean(), draws.std(), *np.quantile(draws, levels)], [prior.mean(), prior.std(), *prior.ppf(levels)]]
    table = pd.DataFrame(rows, ["posterior", "prior"], ["mean", "sd", "lower", "upper"])
    table.attrs = {"meaning": meaning, "prob": prob}
    return table


def get_mixing_proportion(fit: FittedModel) -> tuple[str, np.ndarray, Any]:
    """Return a description of the mixing proportion `pi`, its posterior draws, and its prior distribution."""
    weights_spec = GroupWeightsSpec.from_likelihood(fit.likelihood)
    pi = MixingProportionPrior.from_expression(PriorParser(fit.likelihood.model), weights_spec.pi)
    if weights_spec.kind == SHARING_NONE or pi.name is None:
        raise ValueError(
            "model has no mixing proportion to estimate. Fit convex_mixture or ar_mixture, without fixing pi."
        )
    meaning = (
        "share common to all groups" if weights_spec.kind == SHARING_CONVEX else "share that is new in each period"
    )
    return meaning, fit.posterior[pi.name].values.ravel(), stats.beta(*pi.prior)
