"""Addition of the pointwise log-likelihood and the label-invariant monitored quantities to a fit."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pymc as pm
import xarray as xr

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.likelihood.parser import is_mixture, parse_likelihood
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, LikelihoodSpec
from stickbreak.compiler.likelihood.topics import parse_topic_model
from stickbreak.compiler.model_spec import ModelSpec, ModelState
from stickbreak.diagnostics.convergence_checks import PREDICTIONS, get_group_dataset
from stickbreak.models.distributions.token_mixture import has_words
from stickbreak.predictive.batches.iteration import (
    MAX_BATCH_ELEMENTS,
    get_posterior_with_labels,
    iterate_batches,
    map_chains,
)
from stickbreak.predictive.fit_validation import check_fit, get_group_coordinates, get_row_coordinates
from stickbreak.predictive.state_likelihood import compute_state_log_likelihood
from stickbreak.sampling.monitoring.label_invariants import (
    SAMPLE_DIMS,
    LabelMonitor,
    MonitoredQuantities,
    select_monitored_variables,
    select_quantile_rows,
)
from stickbreak.sampling.monitoring.pointwise_likelihood import LogLikelihoodCollector
from stickbreak.sampling.monitoring.topics import monitor_topics
from stickbreak.sampling.planner import parse_model


def monitor(model: pm.Model, idata: xr.DataTree) -> xr.DataTree:
    """Add to `idata`, a fit from `pm.sample`, everything that `sample` adds, in place, and return it.

    That is `n_clusters`, the pointwise log-likelihood, and the quantities that `diagnostics.convergence` checks.
    """
    check_fit(model, idata)
    try:
        if has_words(model):
            return monitor_topics(parse_topic_model(model), idata, cores=None)
        likelihood = parse_likelihood(model)
    except UnsupportedModelError:
        return _monitor_unsupported_model(model, idata)
    spec = None
    with suppress(UnsupportedModelError):
        spec = parse_model(likelihood)
    return monitor_mixture(likelihood, idata, spec, cores=None)


def monitor_mixture(
    likelihood: LikelihoodSpec,
    idata: xr.DataTree,
    spec: ModelSpec | None,
    cores: int | None,
    with_likelihood: bool = True,
) -> xr.DataTree:
    """Add the monitored quantities to `idata`, including each component's variables if `spec` is not exchangeable.

    Unless `with_likelihood`, everything that requires the pointwise likelihood is omitted.
    """
    posterior, label_monitor, monitored_rows = (
        get_posterior_with_labels(idata),
        LabelMonitor(likelihood),
        select_quantile_rows(likelihood.y),
    )
    row_collector = LogLikelihoodCollector(
        get_row_coordinates(likelihood, get_group_dataset(idata, "observed_data")), posterior
    )
    group_collector = (
        LogLikelihoodCollector(get_group_coordinates(likelihood), posterior)
        if likelihood.is_allocated_by_group
        else row_collector
    )
    probability_count = likelihood.n_units * likelihood.n_labels * isinstance(likelihood, ClassLikelihoodSpec)
    # Accumulating a batch for WAIC costs as much as several draws, so a batch has several at any row count.
    result_size = max(min(len(likelihood.y), MAX_BATCH_ELEMENTS // 8), probability_count // 4)

    def summarize_chain(chain: int) -> dict[str, np.ndarray]:
        batch_summaries = []
        for batch in iterate_batches(
            likelihood, posterior, chain, result_size if with_likelihood else likelihood.n_units
        ):
            batch_summaries.append(label_monitor.summarize_batch(batch))
            if with_likelihood:
                row_collector.add_draws(chain, unit_terms := batch.terms.rows)
                if likelihood.is_allocated_by_group:
                    group_collector.add_draws(chain, unit_terms := batch.terms.groups)
                batch_summaries[-1] |= {
                    "total": unit_terms.sum(axis=1, dtype=float),
                    "points": batch.terms.rows[:, monitored_rows].astype(float),
                }
        return {name: np.concatenate([summary[name] for summary in batch_summaries]) for name in batch_summaries[0]}

    chain_summaries, monitored = map_chains(summarize_chain, posterior, cores), {}
    summaries = {name: np.stack([chain[name] for chain in chain_summaries]) for name in chain_summaries[0]}
    if with_likelihood:
        monitored = _build_likelihood_quantities(
            summaries.pop("total"), summaries.pop("points"), row_collector.units[monitored_rows]
        )
        row_collector.write_groups(
            idata, likelihood.name, "pointwise", "row_" * likelihood.is_allocated_by_group + "log_likelihood"
        )
        if likelihood.is_allocated_by_group:
            group_collector.write_groups(idata, likelihood.name, "group_pointwise", "log_likelihood")
            idata["group_pointwise"].attrs["subjects"] = int(likelihood.has_subjects)
    monitored |= label_monitor.build_quantities(posterior, summaries, bool(spec and not spec.is_exchangeable))
    monitored |= select_monitored_variables(posterior, spec.monitored_names if spec else [], PREDICTIONS)
    if "n_clusters" in monitored and "n_clusters" not in likelihood.model.named_vars:
        idata["posterior"]["n_clusters"] = xr.DataArray(summaries["n_clusters"], dims=SAMPLE_DIMS)
    idata["monitored"] = xr.Dataset(monitored, {dim: posterior[dim] for dim in SAMPLE_DIMS})
    return idata


def monitor_selected_rows(spec: ModelSpec, states: ModelState, idata: xr.DataTree) -> xr.DataTree:
    """Monitor only the log densities of a few rows, computed from the sampler's `states`."""
    monitored_rows, chains = select_quantile_rows(spec.likelihood.y), range(len(states[0]))
    densities = np.stack(
        [compute_state_log_likelihood(spec, [part[chain] for part in states], monitored_rows) for chain in chains]
    )
    idata["monitored"] = xr.Dataset({"log_density": ((*SAMPLE_DIMS, "monitored_row"), densities)})
    return idata


def _build_likelihood_quantities(
    totals: np.ndarray, densities: np.ndarray, labels: Iterable[object]
) -> MonitoredQuantities:
    names = [f"row {label}" for label in labels]
    coords = {"monitored_row": [name + "'" * names[:index].count(name) for index, name in enumerate(names)]}
    return {
        "log_likelihood": xr.DataArray(totals, dims=SAMPLE_DIMS),
        "log_density": xr.DataArray(densities, coords, (*SAMPLE_DIMS, *coords)),
    }


def _monitor_unsupported_model(model: pm.Model, idata: xr.DataTree) -> xr.DataTree:
    """Compute the log-likelihood with PyMC. Free variables are monitored too, unless a mixture's labels may switch.

    Several observed variables whose only dimension is `row` form one table, so their terms are summed by row.
    """
    posterior = get_group_dataset(idata, "posterior")
    has_label_switching = has_words(model) or any(map(is_mixture, model.observed_RVs))
    monitored = select_monitored_variables(
        posterior, [] if has_label_switching else [rv.name for rv in model.free_RVs], PREDICTIONS
    )
    if model.observed_RVs:
        if "log_likelihood" not in idata.children:
            _compute_log_likelihood(model, idata)
        terms = get_group_dataset(idata, "log_likelihood")
        if len(terms) > 1 and all(term.dims == (*SAMPLE_DIMS, "row") for term in terms.values()):
            idata["log_likelihood"] = (
                terms.to_dataarray().sum("variable", skipna=False).to_dataset(name=" and ".join(map(str, terms)))
            )
        flat_terms = [
            term.values.reshape(*term.shape[:2], -1) for term in get_group_dataset(idata, "log_likelihood").values()
        ]
        values = np.concatenate(flat_terms, axis=-1)
        monitored_rows = select_quantile_rows(values.mean(axis=(0, 1)))
        monitored |= _build_likelihood_quantities(values.sum(axis=-1), values[..., monitored_rows], monitored_rows)
    idata["monitored"] = xr.Dataset(monitored, {dim: posterior[dim] for dim in SAMPLE_DIMS})
    return idata


def _compute_log_likelihood(model: pm.Model, idata: xr.DataTree) -> None:
    """Call `pm.compute_log_likelihood` with any `initval` hidden: PyMC rejects it, though it has no effect here."""
    initial_values = model.rvs_to_initial_values
    model.rvs_to_initial_values = dict.fromkeys(initial_values)
    try:
        pm.compute_log_likelihood(idata, model=model, progressbar=False)
    finally:
        model.rvs_to_initial_values = initial_values
