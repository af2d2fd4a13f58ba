"""The experts of a density regression: their parameters and gating probabilities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.models.inputs.validation import Table
from stickbreak.posterior.fitted_model import FittedModel
from stickbreak.posterior.partitions.allocations import collect_labels
from stickbreak.posterior.partitions.label_matching import LabelMatch, select_central_partition
from stickbreak.predictive.batches.base import BatchQuery, RowData
from stickbreak.predictive.batches.gated import GatedBatch

OTHER_LABEL = "other"
MIN_EXPERT_FRACTION = 0.02
MAX_NAMED_EXPERTS = 10


@dataclass(frozen=True)
class ReferenceExperts:
    """The row partition of a central draw, which identifies the experts in all draws despite label switching."""

    fit: FittedModel
    labels: np.ndarray
    expert_count: int

    @classmethod
    def from_fit(cls, fit: FittedModel) -> ReferenceExperts:
        """Select up to `MAX_NAMED_EXPERTS` experts that each have at least `MIN_EXPERT_FRACTION` of the rows."""
        likelihood = fit.likelihood
        if (
            not isinstance(likelihood, GatedLikelihoodSpec)
            or likelihood.n_components == 1
            or likelihood.find_name("grid")
        ):
            raise ValueError("model has no experts. Use mixture_of_experts, ddp, kernel_sbp or probit_sbp.")
        labels = select_central_partition(collect_labels(fit.thin_draws(40), "row"))
        return cls(
            fit,
            labels,
            int(np.clip((np.bincount(labels) >= MIN_EXPERT_FRACTION * len(labels)).sum(), 1, MAX_NAMED_EXPERTS)),
        )

    @property
    def names(self) -> list[str]:
        """The expert numbers in decreasing order of size, followed by `OTHER_LABEL` for all other experts."""
        return [*map(str, range(1, self.expert_count + 1)), OTHER_LABEL]

    def match_components(self, batch: GatedBatch) -> LabelMatch:
        """Match the components of `batch` to the reference experts."""
        return LabelMatch.from_labels(batch.labels, self.labels, self.fit.likelihood.n_components)

    def compute_weights(self, batch: GatedBatch, query: BatchQuery) -> np.ndarray:
        """Return the named experts' weights at the rows of `query`, followed by the total weight of the others."""
        pooled = self.match_components(batch).sum_by_cluster(batch.compute_weights(query))
        return np.dstack([pooled[..., : self.expert_count], pooled[..., self.expert_count :].sum(axis=-1)])


def expert_weights(model: pm.Model, idata: xr.DataTree, *, X: Table) -> xr.DataArray:
    """Return each expert's weight at the predictors `X`, with dimensions `(chain, draw, row, expert)`.

    Because of label switching, the experts are those of a central draw, numbered from the largest. In every other draw,
    a component is assigned to the expert whose rows it overlaps most. Small and empty experts are pooled as `"other"`.
    """
    fit = FittedModel.from_idata(model, idata)
    reference, prediction_query = ReferenceExperts.from_fit(fit), fit.build_query({"X": X})
    coords = (
        {dim: fit.posterior[dim].values for dim in ("chain", "draw")}
        | prediction_query.coords
        | {"expert": reference.names}
    )
    fit.check_result_size(coords)
    values_per_draw = max(len(fit.likelihood.y), fit.likelihood.n_components * reference.labels.max())
    values = fit.map_batches(
        lambda batch: reference.compute_weights(batch, prediction_query.batch_query),
        values_per_draw,
        prediction_query.batch_query,
    )
    return xr.DataArray(values.reshape([*map(len, coords.values())]), coords, tuple(coords), name="weight")


def experts(model: pm.Model, idata: xr.DataTree) -> pd.DataFrame:
    """Tabulate the experts of `expert_weights`: the fraction of rows (`share`), `intercept`, slopes and `sd`.

    The parameters are posterior medians, in the units of the data, or of `log y` with `transform="log"`.
    """
    fit = FittedModel.from_idata(model, idata)
    reference, (names, extract_parameters), row_count = (
        ReferenceExperts.from_fit(fit),
        make_expert_extractor(fit),
        len(fit.likelihood.y),
    )
    draws = fit.thin_draws(1_000).map_batches(
        lambda batch: extract_parameters(
            batch, reference.match_components(batch).components[:, : reference.expert_count]
        ),
        row_count,
    )
    row_fractions = np.bincount(reference.labels)[: reference.expert_count] / row_count
    index = pd.Index(reference.names[:-1], name="expert")
    return pd.DataFrame(np.column_stack([row_fractions, np.median(draws, axis=0)]), index, ["share", *names])


def make_expert_extractor(fit: FittedModel) -> tuple[list[str], Callable[[GatedBatch, np.ndarray], np.ndarray]]:
    """Return an expert's parameter names, and a function that evaluates them for given components at each draw."""
    design, encoding = fit.inputs.design, fit.inputs.encoding
    if design is None or encoding is None:
        raise ValueError("model must register its predictors as a builder does, so that their slopes have names.")
    centre, ranges = np.median(design, axis=0), np.ptp(design, axis=0)
    query = BatchQuery(RowData({fit.inputs.design_variable: np.vstack([centre, centre + np.diag(ranges)])}))

    def extract_parameters(batch: GatedBatch, components: np.ndarray) -> np.ndarray:
        indices = np.arange(len(batch.rng_keys))[:, None], components
        means = batch.kernel_parameters.expert_coefficients[indices] @ batch.get_feature_tables(query)[1]
        slopes = (means[..., 1:] - means[..., :1]) / ranges
        return np.dstack([means[..., 0] - slopes @ centre, slopes, batch.kernel_parameters.variances[indices] ** 0.5])

    return ["intercept", *encoding.terms, "sd"], extract_parameters
