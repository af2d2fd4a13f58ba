"""Grids over one or two predictors, on which a regression is plotted."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from stickbreak.models.inputs.robust_statistics import remove_outliers
from stickbreak.models.inputs.validation import Table, as_table, check_choice, has_names
from stickbreak.posterior.extrapolation import ExtrapolationWarning, PredictorSupport
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.query import format_labels

PLOT_DRAWS = 400


@dataclass(frozen=True)
class PredictorGrid:
    """A grid over one or two columns, with the other columns fixed.

    Attributes
    ----------
    grids
        The values of each varying column.
    table
        The rows to predict at: the full grid for each setting of the fixed columns.
    setting_labels
        A label for each setting.
    fitted_predictors
        The predictors of the fitted rows.
    """

    grids: dict[str, np.ndarray]
    table: pd.DataFrame
    setting_labels: list[str]
    fitted_predictors: pd.DataFrame

    @classmethod
    def from_fit(
        cls, fit: FittedModel, along: Sequence[str], X: Table | None, point_count: int, max_settings: int = 1
    ) -> PredictorGrid:
        """Build a grid over the columns `along`, with `point_count` values of each numeric one.

        `X` has up to `max_settings` settings of other columns. The remaining columns are fixed at their median or mode.
        """
        predictors = decode_predictors(fit)
        grids = {name: _make_column_grid(predictors[name], point_count) for name in along}
        settings = pd.DataFrame(index=[0]) if X is None else as_table("X", X)
        if X is not None and (not has_names(X) or not set(settings) <= set(predictors) - set(grids)):
            others = ", ".join(name for name in predictors if name not in grids) or "none"
            raise ValueError(f"X must name the columns to fix, such as a dict. This plot can fix: {others}.")
        if len(settings) > max_settings:
            raise ValueError(f"X has {len(settings)} rows, and this plot can show {max_settings}. Choose fewer.")
        default_values = {
            name: _get_median_or_mode(column)
            for name, column in predictors.items()
            if name not in grids and name not in settings
        }
        _reject_derived_columns(along, default_values)
        table = settings.assign(**default_values).merge(
            pd.MultiIndex.from_product(grids.values(), names=along).to_frame(), "cross"
        )
        if fit.inputs.support and len(settings.columns):
            setting_rows = table.assign(
                **{name: _get_median_or_mode(predictors[name]) for name in grids}
            ).drop_duplicates()
            fit.inputs.support.warn_if_extrapolating(
                fit.inputs.encode_predictors(setting_rows), stacklevel=3, check_neighbors=False
            )
        names = [[f"{name} {text}" for text in format_labels(column)] for name, column in settings.items()]
        return cls(grids, table, [", ".join(parts) for parts in zip(*names, strict=True)] or [""], predictors)

    def find_supported_cells(self) -> np.ndarray:
        """Return a mask of the grid cells that are near a fitted row in the varying columns."""
        names = list(self.grids)
        support = PredictorSupport(self.fitted_predictors[names].to_numpy(), names, np.ones(len(names), bool))
        return ~support.compute_neighbor_offsets(self.table[names].to_numpy(), min_distance=0.25, factor=1.0).any(
            axis=1
        )

    def get_axis_positions(self, name: str, values: pd.Series | None = None) -> np.ndarray:
        """Return the axis positions of the grid of column `name`, or of `values`. Categories are at 0, 1, 2, ..."""
        grid = self.grids[name]
        if grid.dtype.kind == "f":
            return grid if values is None else np.asarray(values, float)
        return np.arange(len(grid)) if values is None else pd.Index(grid).get_indexer(values)


def decode_predictors(fit: FittedModel, design: np.ndarray | None = None) -> pd.DataFrame:
    """Return the fitted design matrix, or `design`, decoded to the original predictor columns."""
    if fit.inputs.encoding is None or fit.inputs.design is None or fit.likelihood.groups:
        raise ValueError("model must be a regression without groups, with predictors as a builder registers them.")
    return fit.inputs.encoding.decode_design(fit.inputs.design if design is None else design)


def choose_columns(fit: FittedModel, along: str | Sequence[str] | None, allowed_counts: tuple[int, ...]) -> list[str]:
    """Validate and return the names of the columns to vary, whose number must be in `allowed_counts`.

    The default for `along` is the leading numeric columns, as many as the first count that the model has enough for.
    """
    predictors = decode_predictors(fit)
    numeric_names = [name for name, column in predictors.items() if column.dtype.kind == "f"]
    if along is None:
        along = (numeric_names or list(predictors))[
            : next((count for count in allowed_counts if count <= len(numeric_names)), 1)
        ]
    names = [along] if isinstance(along, str) else list(along)
    for name in names:
        check_choice("along", name, tuple(predictors))
    if len(names) not in allowed_counts or (len(names) == 2 and len(set(names) & set(numeric_names)) < 2):
        expected = " or ".join(("one column", "two numeric columns")[count - 1] for count in allowed_counts)
        raise ValueError(f"along must name {expected}, not {', '.join(names)}.")
    return names


def thin_idata(idata: xr.DataTree, min_draws: int = PLOT_DRAWS) -> xr.DataTree:
    """Return `idata` with at least `min_draws` evenly spaced draws, or with all if there are fewer."""
    sizes = idata["posterior"].sizes
    return idata.isel(draw=slice(None, None, max(sizes["chain"] * sizes["draw"] // min_draws, 1)))


@contextmanager
def allow_extrapolation() -> Iterator[None]:
    """Suppress `ExtrapolationWarning`, for predictions at inputs that the user did not choose."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExtrapolationWarning)
        yield


def _reject_derived_columns(along: Sequence[str], fixed_names: Iterable[str]) -> None:
    """Raise `ValueError` if a fixed column is a formula term of a varying one, such as `age**2`, judging by name."""
    for name, fixed_name in product(along, fixed_names):
        if re.search(rf"(^|[:(]| [-+*/] ){re.escape(name)}($|[:)[]|\*\*| [-+*/] )", fixed_name):
            raise ValueError(
                f"Column {fixed_name!r} seems to be derived from {name!r}, so it cannot be fixed while that varies. "
                "Plot posterior.mean at the formula's design of a grid, or name the column in X to fix it anyway."
            )


def _make_column_grid(column: pd.Series, point_count: int) -> np.ndarray:
    if column.dtype.kind != "f":
        return np.asarray(column.cat.categories, object)
    inliers = remove_outliers(column.to_numpy())
    return np.linspace(inliers.min(), inliers.max(), point_count)


def _get_median_or_mode(column: pd.Series) -> object:
    return column.median() if column.dtype.kind == "f" else column.mode().iloc[0]
