"""A parsed likelihood with its posterior draws, and batched evaluation of predictions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.likelihood.parser import parse_likelihood
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.models.inputs.validation import Table, as_response, as_table, has_names
from stickbreak.posterior.prediction_inputs import PredictionInputs
from stickbreak.posterior.query import PredictionQuery, build_prediction_query
from stickbreak.predictive.batches.base import BatchQuery
from stickbreak.predictive.batches.iteration import get_posterior_with_labels, iterate_batches, map_chains
from stickbreak.predictive.fit_validation import check_fit, create_model_mismatch_error
from stickbreak.predictive.row_mixtures import Mixtures

MAX_RESULT_SIZE = 250_000_000
"""The maximum number of elements in one result: 2 GB of float64."""


def require_likelihood(model: pm.Model) -> LikelihoodSpec:
    """Parse the likelihood of `model`, or raise `ValueError` with the reason that it is unsupported."""
    try:
        return parse_likelihood(model)
    except UnsupportedModelError as reason:
        raise ValueError(f"model cannot be summarised, because {reason}. Use PyMC's predictive sampling.") from None


@dataclass(frozen=True)
class FittedModel:
    """A likelihood spec and its posterior draws."""

    likelihood: LikelihoodSpec
    posterior: xr.Dataset

    @classmethod
    def from_idata(cls, model: pm.Model, idata: xr.DataTree) -> Self:
        """Pair `model` with its fit `idata`, and reject a fit of another model."""
        check_fit(model, idata)
        fit = cls(require_likelihood(model), get_posterior_with_labels(idata))
        if "monitored" in idata.children and "log_likelihood" in idata["monitored"].data_vars:
            first_draw = fit.posterior.isel(chain=[0], draw=[0])
            (batch,) = iterate_batches(fit.likelihood, first_draw, 0, 1)
            stored = (
                idata["monitored"]["log_likelihood"].reindex(chain=first_draw["chain"], draw=first_draw["draw"]).item()
            )
            terms = batch.terms.groups if fit.likelihood.is_allocated_by_group else batch.terms.rows
            error_count = terms.size if terms.dtype == np.float32 else 1  # In single precision, each row adds an error.
            if abs(terms.sum(dtype=float) - stored) > 1e-6 * (error_count + abs(stored)):
                raise create_model_mismatch_error("its log-likelihood is not this model's")
        return fit

    @property
    def columns(self) -> list[str]:
        """The names of the response's columns."""
        model, y = self.likelihood.model, self.likelihood.y
        dims = model.named_vars_to_dims.get(self.likelihood.name, ())
        names = model.coords.get(dims[-1] if y.ndim == 2 and dims else "column")
        column_count = y.size // len(y)
        if names is not None and len(names) == column_count:
            return list(map(str, names))
        return (
            [f"{self.likelihood.name}{index}" for index in range(column_count)]
            if y.ndim == 2
            else [self.likelihood.name]
        )

    @cached_property
    def inputs(self) -> PredictionInputs:
        """The inputs that the model requires for a new row."""
        return PredictionInputs(self.likelihood)

    @property
    def n_draws(self) -> int:
        """The number of draws in all chains."""
        return self.posterior.sizes["chain"] * self.posterior.sizes["draw"]

    def thin_draws(self, min_draws: int) -> Self:
        """Return a copy with at least `min_draws` evenly spaced draws, or with all if there are fewer."""
        return replace(self, posterior=self.posterior.isel(draw=slice(None, None, max(self.n_draws // min_draws, 1))))

    def build_query(
        self, where: Mapping[str, Any], y: Table | None = None, use_mean_predictors: bool = False, quiet: bool = False
    ) -> PredictionQuery:
        """Validate and encode the prediction inputs `where`. See `build_prediction_query`."""
        return build_prediction_query(self.inputs, where, y, use_mean_predictors, quiet)

    def validate_response(self, name: str, values: Table, *, positive: bool = False) -> tuple[np.ndarray, pd.Index]:
        """Validate new `values` of the response, and return them as an array with their row labels."""
        table, columns = as_table(name, values), self.columns
        if self.likelihood.y.ndim == 2 and has_names(values) and set(columns) & set(table):
            if missing := [column for column in columns if column not in table]:
                raise ValueError(f"{name} has no column {missing[0]!r}. The response has {', '.join(columns)}.")
            table = table[columns]
        if table.shape[1] != len(columns):
            raise ValueError(
                f"{name} has {table.shape[1]} columns, but the response has {len(columns)}: {', '.join(columns)}."
            )
        array = as_response(
            name, table, counts=self.likelihood.family.is_discrete, log=positive and self.likelihood.is_log_scale
        )
        return array.reshape(-1, *self.likelihood.y.shape[1:]), table.index

    def iterate_batches(self, chain: int, values_per_draw: int, query: BatchQuery | None = None) -> Iterator[Any]:
        """Iterate over the draws of `chain`, in batches sized for `values_per_draw` results at each draw."""
        return iterate_batches(self.likelihood, self.posterior, chain, values_per_draw, query)

    def map_batches(
        self, function: Callable[[Any], np.ndarray], values_per_draw: int, query: BatchQuery | None = None
    ) -> np.ndarray:
        """Apply `function` to every batch, and concatenate the results in order of chain, then draw."""
        chain_results = map_chains(
            lambda chain: [*map(function, self.iterate_batches(chain, values_per_draw, query))], self.posterior
        )
        return np.concatenate([result for results in chain_results for result in results])

    @staticmethod
    def check_result_size(coords: Mapping[str, Any]) -> None:
        """Raise `ValueError` if an array with `coords` would have more than `MAX_RESULT_SIZE` elements."""
        if np.prod([len(labels) for labels in coords.values()], dtype=float) > MAX_RESULT_SIZE:
            sizes = " by ".join(f"{len(labels):,} {dim}" for dim, labels in coords.items())
            raise ValueError(
                f"A result of {sizes} has more than {MAX_RESULT_SIZE:,} numbers. "
                "Ask for fewer rows or points at a time."
            )

    def map_predictions(
        self,
        prediction_query: PredictionQuery,
        function: Callable[[Mixtures], np.ndarray],
        coords: Mapping[str, Any],
        name: str,
        occupied_only: bool = False,
    ) -> xr.DataArray:
        """Apply `function` to the predictive mixtures at `prediction_query`, and label the result.

        `function` returns an array of draws by rows by the lengths of `coords`. With `occupied_only`, the mixtures
        exclude empty components.
        """
        row_coords = (
            {prediction_query.dim: prediction_query.coords[prediction_query.dim]} if prediction_query.dim else {}
        )
        coords = {dim: self.posterior[dim].values for dim in ("chain", "draw")} | row_coords | dict(coords)
        shape = [len(labels) for labels in coords.values()]
        self.check_result_size(coords)
        result = np.empty(shape)
        values_per_draw = max(
            result[0, 0].size,
            len(prediction_query) * self.likelihood.slots.shape[1] // 8,
            len(self.likelihood.y) * occupied_only,
        )

        def fill_chain(chain: int) -> None:
            offset = 0
            for batch in self.iterate_batches(chain, values_per_draw, prediction_query.batch_query):
                values = function(batch.predict(prediction_query.batch_query, occupied_only))
                result[chain, offset : offset + len(values)] = values.reshape(len(values), *shape[2:])
                offset += len(values)

        map_chains(fill_chain, self.posterior)
        return xr.DataArray(result, coords, tuple(coords), name=name).assign_coords(
            prediction_query.get_xarray_coords()
        )
