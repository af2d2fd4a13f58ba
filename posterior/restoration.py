"""Rebuilding the model of a saved fit with the sizes and constants that it was sampled with."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants

from stickbreak.compiler.graph.scopes import get_local_name
from stickbreak.models.inputs.saved_constants import use_saved_constants
from stickbreak.predictive.fit_validation import are_equal, create_model_mismatch_error

INPUT_NAMES = "X", "group_index", "cohort_index", "time"
"""The constants that hold the user's data. All others are derived from them."""


@dataclass(frozen=True)
class SavedDefaults:
    """The `constants` and dimension `sizes` that a builder derived from its data when a fit was sampled."""

    constants: xr.Dataset
    sizes: dict[Any, int]

    @classmethod
    def from_fit(cls, idata: xr.DataTree) -> Self:
        """Read the constants and dimension sizes from `idata`."""
        constants = idata["constant_data"].to_dataset() if "constant_data" in idata.children else xr.Dataset()
        return cls(constants, {**constants.sizes, **idata["posterior"].sizes})

    def build_model(self, builder: Callable[..., pm.Model], arguments: dict[str, Any]) -> pm.Model:
        """Call `builder`, and replace every default that it derives by the saved value."""
        with use_saved_constants({name: constant.values for name, constant in self.constants.items()}):
            model = builder(**arguments | self._get_size_options(builder, arguments))
        for dim, length in model.dim_lengths.items():
            if dim in self.sizes and hasattr(length, "get_value") and length.get_value() != self.sizes[dim]:
                model.set_dim(dim, self.sizes[dim], range(self.sizes[dim]))
        for name, value in find_constants(model).items():
            if name in self.constants:
                saved = self.constants[name].values
                if get_local_name(name) in INPUT_NAMES and not are_equal(value, saved):
                    raise create_model_mismatch_error(f"its {name!r} differs")
                model[name].set_value(saved.astype(value.dtype))
        return model

    def _get_size_options(self, builder: Callable[..., pm.Model], arguments: dict[str, Any]) -> dict[str, int]:
        sizes = self.sizes
        stick_dims = [dim for dim in ("w_stick", "common_stick", "own_stick", "gate") if dim in sizes]
        options = {
            "truncation": sizes[stick_dims[0]] + 1 if stick_dims else None,
            "inner_truncation": sizes["v_stick"] + 1 if "v_stick" in sizes else None,
            "experts": sizes.get("component"),
        }
        parameters = inspect.signature(builder).parameters
        return {name: size for name, size in options.items() if size and name in parameters and not arguments.get(name)}


def migrate_format_1(idata: xr.DataTree) -> None:
    """Convert `idata` to format 2 in place. In format 1 a shared variance had the floor of a mixture's components."""
    variance = idata["posterior"].data_vars.get("variance")
    has_floor = "constant_data" in idata.children and "floor" in idata["constant_data"].data_vars
    if has_floor and variance is not None and variance.dims == ("chain", "draw"):
        idata["constant_data"]["noise_floor"] = idata["constant_data"]["floor"]
