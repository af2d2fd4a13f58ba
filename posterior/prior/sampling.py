"""Prior simulation of a model's variables and of its number of clusters."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.pytensorf import extract_obs_data
from pytensor.graph.traversal import ancestors

from stickbreak.compiler.graph.evaluation import vectorize_expressions
from stickbreak.compiler.priors.parser import PriorParser
from stickbreak.models.inputs.validation import check_count
from stickbreak.posterior.fitted_model import FittedModel, require_likelihood

PRIOR_DRAWS = 1_000


def sample_prior_variables(
    model: pm.Model, draws: int, random_seed: int | None, max_entries: float = np.inf
) -> xr.Dataset:
    """Sample the free variables from the prior. Those with more than `max_entries` entries may be omitted.

    Forward sampling would ignore a potential or a constraint, so a model with either is sampled by NUTS.
    """
    _check_model(model)
    check_count("draws", draws)
    model = _fix_observed_parents(model)
    if model.potentials or any(map(PriorParser(model).is_constrained, model.free_RVs)):
        prior_model = model.copy()
        prior_model.observed_RVs.clear()
        prior_model.deterministics.clear()
        options = {"chains": 1, "progressbar": False, "compute_convergence_checks": False, "nuts_sampler": "pymc"}
        return pm.sample(draws, model=prior_model, random_seed=random_seed, **options)["posterior"].to_dataset()
    selected_rvs = [rv for rv, shape in PriorParser(model).shapes.items() if np.prod(shape) <= max_entries]
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            values = (
                pm.draw(selected_rvs, draws + 1, random_seed=random_seed, mode="FAST_COMPILE") if selected_rvs else []
            )
    except NotImplementedError as error:
        raise ValueError(f"model has a prior that cannot be drawn from, such as a flat one: {error}") from None
    return dict_to_dataset({rv.name: rv_draws[None, 1:] for rv, rv_draws in zip(selected_rvs, values, strict=True)})


def _fix_observed_parents(model: pm.Model) -> pm.Model:
    """Return `model`, or if a prior or potential uses an observed variable, a copy in which that is fixed data."""
    parents = set(ancestors([*model.free_RVs, *model.potentials])).intersection(model.observed_RVs)
    return pm.do(model, {rv: extract_obs_data(model.rvs_to_values[rv]) for rv in parents}) if parents else model


def sample_prior_fit(model: pm.Model, draws: int, random_seed: int | None) -> FittedModel:
    """Return a `FittedModel` whose draws come from the prior."""
    _check_model(model)
    return FittedModel(require_likelihood(model), sample_prior_variables(model, draws, random_seed))


def _check_model(model: pm.Model) -> None:
    if not isinstance(model, pm.Model) or not model.free_RVs:
        raise ValueError(f"model must be a pm.Model with a variable to draw, not {model!r:.60}.")


def prior_clusters(model: pm.Model, *, draws: int = PRIOR_DRAWS, random_seed: int | None = 0) -> pd.Series:
    """Estimate the prior probability of each number of clusters among the model's rows or groups, by simulation.

    It accounts for the prior of the concentration and for the truncation. `attrs["mean"]` is the expected number.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior
    >>> model = models.dp_mixture(datasets.load("galaxies")["velocity"], alpha=1)
    >>> round(posterior.prior_clusters(model).attrs["mean"])
    5
    """
    fit, rng = sample_prior_fit(model, draws, random_seed), np.random.default_rng(random_seed)
    likelihood, counts = fit.likelihood, []
    evaluate_weights = vectorize_expressions([likelihood.label_weights], model.free_RVs)
    group_index = None if likelihood.groups is None else getattr(likelihood, "cohorts", likelihood.groups.index)
    for draw in range(draws):
        (weights,) = evaluate_weights([fit.posterior[rv.name].values[0, draw : draw + 1] for rv in model.free_RVs])
        table = np.atleast_2d(weights[0])
        sizes = (
            [likelihood.n_units]
            if len(table) == 1
            else 1
            if group_index is None
            else np.bincount(group_index, None, len(table))
        )
        is_occupied = rng.multinomial(sizes, table / table.sum(axis=1, keepdims=True)) > 0
        labels = np.arange(table.shape[1]) if likelihood.is_allocated_by_group else likelihood.slots
        counts.append(len(np.unique(np.broadcast_to(labels, is_occupied.shape)[is_occupied])))
    result = pd.Series(counts).value_counts(normalize=True).sort_index().rename("probability").rename_axis("n_clusters")
    result.attrs["mean"] = float(np.mean(counts))
    return result
