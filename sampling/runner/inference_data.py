"""Conversion of the sampler's trace to a `DataTree` like that of `pm.sample`."""

from collections.abc import Callable, Collection
from functools import partial
from importlib.metadata import version

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from stickbreak.compiler.graph.evaluation import vectorize_expressions
from stickbreak.compiler.graph.queries import find_parents
from stickbreak.compiler.graph.rewriting import rewrite_expressions
from stickbreak.compiler.model_spec import ModelSpec, ModelState
from stickbreak.predictive.batches.iteration import MAX_BATCH_ELEMENTS
from stickbreak.predictive.fit_validation import get_unit_coordinates

type NamedDraws = dict[str, np.ndarray]


def build_mixture_idata(spec: ModelSpec, states: ModelState, labels: np.ndarray, allocation_seed: int) -> xr.DataTree:
    """Build a mixture's `DataTree` from `states`, with an `allocations` group unless `labels` is empty."""
    likelihood = spec.likelihood
    idata = build_idata(
        likelihood.model, compute_named_draws(likelihood.model, spec.get_variables, states), allocation_seed
    )
    if labels.size:
        units, name = get_unit_coordinates(likelihood, idata["observed_data"].to_dataset()), likelihood.name
        compact_labels = labels.astype(np.int16 if likelihood.n_labels < 2**15 else np.int32)
        coords = {dim: idata["posterior"][dim] for dim in ("chain", "draw")} | {units.name: units.values}
        idata["allocations"] = xr.Dataset({name: (tuple(coords), compact_labels)}, coords)
    return idata


def build_idata(model: pm.Model, posterior: NamedDraws, allocation_seed: int) -> xr.DataTree:
    """Build a `DataTree` from the arrays of `posterior`, chains by draws, with the coordinates and data of `model`."""
    coords, dims = coords_and_dims_for_inferencedata(model)
    attrs = {"inference_library": "stickbreak", "inference_library_version": version("stickbreak")}
    to_dataset = partial(dict_to_dataset, coords=coords, dims=dims, check_conventions=False, attrs=attrs)
    groups = {"posterior": to_dataset(posterior).assign_attrs(allocation_seed=allocation_seed)}
    for group, data in (("observed_data", find_observations(model)), ("constant_data", find_constants(model))):
        if data:
            groups[group] = to_dataset(data, sample_dims=[])
    return xr.DataTree.from_dict(groups)


def compute_named_draws(
    model: pm.Model, get_variables: Callable[[ModelState], NamedDraws], states: ModelState
) -> NamedDraws:
    """Return the free variables and deterministics at `states`, computed in batches to bound temporary memory."""
    (chain_count, draw_count), add_deterministics = states[0].shape[:2], None
    batch_size, posterior = max(MAX_BATCH_ELEMENTS // sum(part[0, 0].size for part in states), 1), {}
    for chain in range(chain_count):
        for start in range(0, draw_count, batch_size):
            batch = get_variables([part[chain, start : start + batch_size] for part in states])
            add_deterministics = add_deterministics or create_deterministics_adder(model, batch.keys())
            for name, value in add_deterministics(batch).items():
                if name not in posterior:
                    posterior[name] = np.empty((chain_count, draw_count, *value.shape[1:]), value.dtype)
                posterior[name][chain, start : start + batch_size] = value
    return posterior


def create_deterministics_adder(
    model: pm.Model, available_names: Collection[str]
) -> Callable[[NamedDraws], NamedDraws]:
    """Return a function that adds to a batch of draws the deterministics that depend only on `available_names`."""
    available_rvs, missing_rvs = (
        [rv for rv in model.free_RVs if (rv.name in available_names) == is_available] for is_available in (True, False)
    )
    deterministics = zip(model.deterministics, rewrite_expressions(model, model.deterministics), strict=True)
    expressions = {
        deterministic.name: expression
        for deterministic, expression in deterministics
        if not set(find_parents(expression, model.free_RVs)) & set(missing_rvs)
    }
    evaluate = vectorize_expressions(list(expressions.values()), available_rvs)

    def add_deterministics(batch: NamedDraws) -> NamedDraws:
        if not (available_rvs and expressions):
            return batch
        return batch | dict(zip(expressions, evaluate([batch[rv.name] for rv in available_rvs]), strict=True))

    return add_deterministics
