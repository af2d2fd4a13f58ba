"""Iteration over a fit's draws, in batches and on threads."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xarray as xr

from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec
from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, LikelihoodSpec, SubjectLikelihoodSpec
from stickbreak.predictive.batches.base import BatchQuery, DrawBatch, RowBatch
from stickbreak.predictive.batches.formula import FormulaBatch
from stickbreak.predictive.batches.gated import GatedBatch
from stickbreak.predictive.batches.groups import ClassBatch, SubjectBatch

LABELS_VARIABLE = "allocations__"
MAX_SAMPLE_NUMBER = 10_000_000
MAX_BATCH_ELEMENTS = 250_000
"""The approximate maximum number of array elements in one batch of draws, over rows or over components."""

BATCH_CLASSES: dict[type[LikelihoodSpec], type[DrawBatch]] = {
    LikelihoodSpec: RowBatch,
    ClassLikelihoodSpec: ClassBatch,
    SubjectLikelihoodSpec: SubjectBatch,
    GatedLikelihoodSpec: GatedBatch,
    FormulaLikelihoodSpec: FormulaBatch,
}


def iterate_batches(
    likelihood: LikelihoodSpec, posterior: xr.Dataset, chain: int, result_size: int, query: BatchQuery | None = None
) -> Iterator[Any]:
    """Yield the draws of `chain` in order, in batches sized for `result_size` outputs per draw and for `query`."""
    draws = [posterior[rv.name].transpose("chain", "draw", ...).values[chain] for rv in likelihood.model.free_RVs]
    batch_class, draw_count = BATCH_CLASSES[type(likelihood)], posterior.sizes["draw"]
    rng_keys = _compute_draw_keys(posterior, chain)
    labels = posterior[LABELS_VARIABLE].values[chain] if LABELS_VARIABLE in posterior else None
    sizes_per_draw = (
        result_size,
        sum(array[0].size for array in draws),
        batch_class.estimate_draw_size(likelihood, query) // 2 if query else 0,
    )
    batch_size = max(1, MAX_BATCH_ELEMENTS // max(sizes_per_draw))
    for start in range(0, draw_count, batch_size):
        draw_slice = slice(start, start + batch_size)
        yield batch_class(
            likelihood,
            [array[draw_slice] for array in draws],
            rng_keys[draw_slice],
            None if labels is None else labels[draw_slice],
        )


def get_sample_numbers(posterior: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the chain numbers and draw numbers, which slicing preserves.

    They are the coordinates, or the positions if the coordinates are not integers from 0 to `MAX_SAMPLE_NUMBER`.
    """
    chains, draws = (
        values
        if values.dtype.kind in "iu" and 0 <= values.min() <= values.max() <= MAX_SAMPLE_NUMBER
        else np.arange(len(values))
        for values in (posterior["chain"].values, posterior["draw"].values)
    )
    return chains, draws


def _compute_draw_keys(posterior: xr.Dataset, chain: int) -> np.ndarray:
    """Return a random key for each draw of `chain`. A draw has the same key in every slice of a fit."""
    chain_numbers, draw_numbers = get_sample_numbers(posterior)
    rng = np.random.default_rng([int(posterior.attrs.get("allocation_seed", 0)), chain_numbers[chain]])
    return rng.bit_generator.random_raw(int(draw_numbers.max()) + 1)[draw_numbers]


def get_posterior_with_labels(idata: xr.DataTree) -> xr.Dataset:
    """Return the posterior together with the stored labels of its draws, if `idata` has labels for all of them."""
    posterior = idata["posterior"].to_dataset()
    if "allocations" not in idata.children:
        return posterior
    (labels,) = idata["allocations"].to_dataset().values()
    for dim in ("chain", "draw"):
        stored, required = labels.get_index(dim), posterior.get_index(dim)
        if not stored.equals(required):
            if not (stored.is_unique and required.isin(stored).all()):
                return posterior
            labels = labels.isel({dim: stored.get_indexer(required)})
    return posterior.assign({LABELS_VARIABLE: (("chain", "draw", LABELS_VARIABLE + "unit"), labels.values)})


def map_chains[T](function: Callable[[int], T], posterior: xr.Dataset, cores: int | None = None) -> list[T]:
    """Apply `function` to each chain index of `posterior`, on `cores` threads."""
    with ThreadPoolExecutor(cores or os.process_cpu_count()) as pool:
        return list(pool.map(function, range(posterior.sizes["chain"])))
