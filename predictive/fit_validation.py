"""Validation that a fit was sampled from a given model, and the coordinates of its rows and groups."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from pytensor.graph.traversal import ancestors

from stickbreak.compiler.graph.evaluation import infer_shapes
from stickbreak.compiler.likelihood.spec import LikelihoodSpec


def check_fit(model: pm.Model, idata: xr.DataTree) -> None:
    """Raise `ValueError` unless `idata` has the variables, data and hyperparameters of `model`.

    A fit from a file may predate the current default priors, so only the constants of its likelihood must match.
    """
    if not isinstance(model, pm.Model) or not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ValueError("model and idata must be a pm.Model and then its fit, as from sampling.sample or pm.sample.")
    for rv, shape in zip(model.free_RVs, infer_shapes(model.free_RVs), strict=True):
        if rv.name in idata["posterior"].attrs.get("integrated_out", ()):
            continue
        if rv.name not in idata["posterior"].data_vars:
            raise create_model_mismatch_error(f"it has no draws of {rv.name!r}")
        if idata["posterior"][rv.name].shape[2:] != shape:
            raise create_model_mismatch_error(f"its {rv.name!r} has another shape")
    for group, values in (("observed_data", find_observations(model)), ("constant_data", find_constants(model))):
        stored = idata[group].data_vars if group in idata.children else {}
        names = {*values, *map(str, stored)}
        if group == "constant_data" and "stickbreak_format" in idata.attrs:
            names &= {variable.name for variable in ancestors(model.observed_RVs, blockers=model.free_RVs)}
        for name in sorted(names):
            if name not in values or name not in stored or not are_equal(values[name], stored[name].values):
                raise create_model_mismatch_error(f"its {name!r} differs")


def get_row_coordinates(likelihood: LikelihoodSpec, observed: xr.Dataset) -> pd.Index:
    """Return the coordinates of the rows in `observed`, named after their dimension."""
    response = observed[likelihood.name]
    return response.get_index(response.dims[0])


def get_group_coordinates(likelihood: LikelihoodSpec) -> pd.Index:
    """Return the model's `group` coordinates, or a range if they are missing or have another length."""
    group_count, coordinates = (
        likelihood.groups.group_count if likelihood.groups else 0,
        likelihood.model.coords.get("group"),
    )
    return pd.Index(
        range(group_count) if coordinates is None or len(coordinates) != group_count else coordinates, name="group"
    )


def get_unit_coordinates(likelihood: LikelihoodSpec, observed: xr.Dataset) -> pd.Index:
    """Return the coordinates of the units of allocation: groups or rows."""
    return (
        get_group_coordinates(likelihood)
        if likelihood.is_allocated_by_group
        else get_row_coordinates(likelihood, observed)
    )


def create_model_mismatch_error(reason: str) -> ValueError:
    """Return the error for a fit that was not sampled from the model, stating `reason`."""
    return ValueError(
        f"idata was made from another model or other data: {reason}. Pass the model that was sampled. For a saved fit, "
        "posterior.load(path, recipe) builds it."
    )


def are_equal(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether two constants agree up to rounding, which may differ between machines."""
    actual, expected = np.ravel(actual), np.ravel(expected)
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-12, atol=0, equal_nan=True)
