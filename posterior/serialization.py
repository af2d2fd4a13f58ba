"""Saving and loading of fits as netCDF. A file contains only numbers and text, so loading runs no code from it."""

import inspect
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import xarray as xr
from scipy import sparse

from stickbreak import models
from stickbreak.diagnostics.convergence_checks import get_group_dataset
from stickbreak.models.inputs.group_labels import as_labels
from stickbreak.posterior.recipes import Fitted, Recipe
from stickbreak.posterior.restoration import migrate_format_1
from stickbreak.predictive.fit_validation import check_fit
from stickbreak.sampling.runner.topic_parameters import add_table_placeholders

FORMAT_VERSION = 2
MAX_LOADED_BYTES = 8e9


def save(path: str | Path, idata: xr.DataTree, recipe: Recipe | None = None, *, overwrite: bool = False) -> None:
    """Write `idata` atomically to `path`, as a netCDF file that ArviZ can open.

    With the `recipe` of a builder in the catalogue, `load` also returns the model. An existing file is replaced only
    with `overwrite`.
    """
    get_group_dataset(idata, "posterior")
    tree = idata.filter(lambda node: node.name != "recipe").map_over_datasets(_convert_coords_for_netcdf)
    tree.attrs = idata.attrs | {"stickbreak_format": FORMAT_VERSION, "stickbreak_version": version("stickbreak")}
    if recipe is not None and recipe.name in models.CATALOGUE and recipe.builder is getattr(models, recipe.name):
        tree["recipe"] = _serialize_recipe(recipe)
        check_fit(recipe.build(), idata)
        check_fit(_deserialize_recipe(tree["recipe"].to_dataset()).bind_fit(idata).build(), idata)
    tree.attrs["stickbreak_checksums"] = json.dumps(_compute_checksums(tree))
    with write_atomically(Path(path), overwrite) as temporary_path:
        tree.to_netcdf(temporary_path, engine="h5netcdf")


def load(path: str | Path, recipe: Recipe | None = None) -> Fitted:
    """Read a file written by `save`, and build its model with the constants that it was sampled with.

    For an edited model, pass the `recipe` of your builder. Without a recipe here or in the file, `model` is None.
    """
    idata = _read_tree(path := Path(path))
    stored = idata["recipe"].to_dataset() if "recipe" in idata.children else None
    idata = idata.drop_nodes("recipe", errors="ignore")
    if recipe is not None:
        model = (recipe := recipe.bind_fit(idata)).build()
    elif stored is None:
        return Fitted(None, idata)
    else:
        try:
            model = (recipe := _deserialize_recipe(stored).bind_fit(idata)).build()
        except (KeyError, TypeError, AttributeError, OSError, json.JSONDecodeError, pyarrow.ArrowException) as error:
            raise ValueError(f"{path.name} has a damaged recipe: {error}.") from None
    check_fit(model, idata)
    return Fitted(model, idata, recipe)


def _read_tree(path: Path) -> xr.DataTree:
    """Return the contents of `path` in the current format."""
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r}.")
    with (
        _reject_damaged_file(path),
        xr.open_datatree(path, engine="h5netcdf", create_default_indexes=False) as lazy_tree,
    ):
        file_format, byte_count = str(lazy_tree.attrs.get("stickbreak_format")), lazy_tree.nbytes
    if file_format not in map(str, range(1, FORMAT_VERSION + 1)):
        upgrade_message = f"has format {file_format}, and this release reads up to {FORMAT_VERSION}. Upgrade stickbreak"
        raise ValueError(
            f"{path.name} {'was not written by stickbreak' if file_format == 'None' else upgrade_message}."
        )
    if byte_count > MAX_LOADED_BYTES:
        raise ValueError(
            f"{path.name} holds {byte_count / 1e9:.0f} GB, and the limit is {MAX_LOADED_BYTES / 1e9:.0f} GB."
        )
    with _reject_damaged_file(path):
        idata = xr.load_datatree(path, engine="h5netcdf")
        get_group_dataset(idata, "posterior")
        _verify_checksums(idata)
        if file_format == "1":
            migrate_format_1(idata)
    add_table_placeholders(idata)
    return idata


def _compute_checksums(tree: xr.DataTree) -> dict[str, int]:
    """Return the CRC-32 of each variable and coordinate, keyed by its path and shape."""
    return {
        f"{node.path}/{name}{variable.shape}": zlib.crc32(_get_canonical_bytes(variable.values))
        for node in tree.subtree
        for name, variable in node.variables.items()
    }


def _get_canonical_bytes(values: np.ndarray) -> Any:
    """Return a buffer that survives a round trip, which may change a text dtype or the unit of a time."""
    if values.dtype.kind in "OSTU":
        return "\0".join(map(str, values.flat)).encode(errors="replace")
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[s]").astype(np.int64)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<"))


def _verify_checksums(tree: xr.DataTree) -> None:
    """Remove the checksums from `tree`, and raise `ValueError` if one differs. HDF5 does not check the values."""
    expected = json.loads(tree.attrs.pop("stickbreak_checksums", "{}"))
    if any(expected.get(key, checksum) != checksum for key, checksum in _compute_checksums(tree).items()):
        raise ValueError("A checksum differs.")


@contextmanager
def _reject_damaged_file(path: Path) -> Iterator[None]:
    """Raise `ValueError` for any of the exceptions by which h5py and h5netcdf report corrupt metadata."""
    try:
        yield
    except OSError, ValueError, LookupError, RuntimeError, TypeError, AttributeError:
        raise ValueError(f"{path.name} is not a netCDF file, or is damaged.") from None


@contextmanager
def write_atomically(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` if the block succeeds."""
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{str(path)!r} must be a file in a directory that exists.")
    if path.exists() and not overwrite:
        raise ValueError(f"{str(path)!r} exists. Choose another name, or pass --overwrite (overwrite=True in Python).")
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _convert_coords_for_netcdf(data: xr.Dataset) -> xr.Dataset:
    """Convert coordinates with pandas extension types, which netCDF lacks, to numbers or text."""
    labels = {name: np.asarray(coord.values) for name, coord in data.coords.items() if coord.dims == (name,)}
    text_labels = {
        name: np.array([*map(str, values)], object) for name, values in labels.items() if values.dtype.kind in "OT"
    }
    return data.assign_coords(labels | text_labels)


def _serialize_recipe(recipe: Recipe) -> xr.Dataset:
    """Return `recipe` with explicit defaults, and its tables as Arrow bytes, which preserve pandas dtypes."""
    parameters = inspect.signature(recipe.builder).parameters
    defaults = {
        name: parameter.default
        for name, parameter in parameters.items()
        if parameter.default not in (None, parameter.empty)
    }
    options, tables = defaults | recipe.options, dict(recipe.data)
    for name in tables.keys() & {"group", "cohort"} or tables.keys() & {"time"}:  # With a group, times are numeric.
        tables[name] = as_labels(name, tables[name])
    if words := tables.pop("corpus", None):
        entries = words.counts.tocoo()
        tables["cells"] = pd.DataFrame({"document": entries.row, "word": entries.col, "count": entries.data})
        tables |= {"documents": pd.Series(0, words.documents), "vocabulary": pd.Series(0, words.vocabulary)}
    tables |= {f"option_{name}": pd.Series(np.ravel(value)) for name, value in options.items() if np.ndim(value)}
    scalar_options = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in options.items()
        if not np.ndim(value)
    }
    call = {"builder": recipe.name, "options": scalar_options, "formula": recipe.formula}
    return xr.Dataset(
        {name: (f"{name}_byte", _serialize_table(table)) for name, table in tables.items()},
        attrs={"call": json.dumps(call)},
    )


def _deserialize_recipe(stored: xr.Dataset) -> Recipe:
    call, tables = (
        json.loads(stored.attrs["call"]),
        {str(name): _deserialize_table(variable.values) for name, variable in stored.items()},
    )
    models.check_choice("the recipe's builder", call["builder"], tuple(models.CATALOGUE))
    array_options = {
        name[7:]: tables.pop(name).iloc[:, 0].to_numpy() for name in [*tables] if name.startswith("option_")
    }
    data: dict[str, Any] = {name: table if name == "X" else table.squeeze("columns") for name, table in tables.items()}
    if "cells" in tables:
        entries, documents, vocabulary = tables["cells"], tables["documents"].index, tables["vocabulary"].index
        counts = sparse.csr_array(
            (entries["count"], (entries["document"], entries["word"])), (len(documents), len(vocabulary))
        )
        data = {"corpus": models.Words(counts, documents, vocabulary)}
    return Recipe(getattr(models, call["builder"]), data, call["options"] | array_options, call["formula"])


def _serialize_table(values: pd.Series | pd.DataFrame) -> np.ndarray:
    """Return `values` as the bytes of an Arrow file."""
    table = pd.DataFrame(values).rename(columns=str)
    index = pd.Index(_convert_to_arrow_type(table.index.to_flat_index().to_series()).array)
    table = pd.DataFrame({name: _convert_to_arrow_type(column).array for name, column in table.items()}, index)
    arrow, sink = pyarrow.Table.from_pandas(table), pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_file(sink, arrow.schema) as writer:
        writer.write(arrow)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _convert_to_arrow_type(column: pd.Series) -> pd.Series:
    """Convert labels that Arrow cannot restore, such as intervals and mixed types, to text, as the builders do."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        is_native = categories.dtype.kind in "biufm" or pd.api.types.is_datetime64_dtype(categories)
        return column if is_native else column.cat.rename_categories(categories.astype(str))
    kind = pd.api.types.infer_dtype(np.asarray(column))
    return column.astype(object).map(str) if kind.startswith(("mixed", "interval", "unknown")) else column


def _deserialize_table(content: np.ndarray) -> pd.DataFrame:
    (table := pyarrow.ipc.open_file(pyarrow.py_buffer(content.tobytes())).read_all()).validate(full=True)
    return table.to_pandas()
