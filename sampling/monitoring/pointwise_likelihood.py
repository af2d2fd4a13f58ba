"""Collection of a fit's pointwise log-likelihood."""

import numpy as np
import pandas as pd
import xarray as xr

from stickbreak.diagnostics.criteria import WaicAccumulator
from stickbreak.sampling.monitoring.label_invariants import SAMPLE_DIMS

MAX_STORED_POINTWISE_VALUES = 25_000_000
"""The maximum number of pointwise log-likelihood values that a fit stores per kind of unit: 200 MB."""


class LogLikelihoodCollector:
    """Collects the log-likelihood of `units`: WAIC statistics per chain, and all values if they are few enough."""

    def __init__(self, units: pd.Index, posterior: xr.Dataset, store_values: bool = True) -> None:
        shape = posterior.sizes["chain"], posterior.sizes["draw"], len(units)
        self.units, self.accumulators = units, dict[int, WaicAccumulator]()
        self.stored_values = np.empty(shape) if store_values and np.prod(shape) <= MAX_STORED_POINTWISE_VALUES else None

    def add_draws(self, chain: int, values: np.ndarray) -> None:
        """Accumulate `values`, the next draws of `chain` by units."""
        previous = self.accumulators.get(chain)
        self.accumulators[chain] = (
            previous + WaicAccumulator.from_log_likelihood(values)
            if previous
            else WaicAccumulator.from_log_likelihood(values)
        )
        if self.stored_values is not None:
            self.stored_values[
                chain, self.accumulators[chain].draw_count - len(values) : self.accumulators[chain].draw_count
            ] = values

    def write_groups(self, idata: xr.DataTree, name: str, waic_group: str, values_group: str) -> None:
        """Add to `idata` the WAIC terms of response `name` as `waic_group`, and any stored values as `values_group`."""
        first, *others = (self.accumulators[chain] for chain in sorted(self.accumulators))
        template = xr.DataArray(np.zeros(len(self.units)), {self.units.name: self.units}, (self.units.name,))
        idata[waic_group] = sum(others, first).to_dataset(template).assign_attrs(response=name)
        if self.stored_values is not None:
            coords = {dim: idata["posterior"][dim] for dim in SAMPLE_DIMS} | dict(template.coords)
            idata[values_group] = xr.Dataset({name: ((*SAMPLE_DIMS, *template.dims), self.stored_values)}, coords)
