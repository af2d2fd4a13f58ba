"""Running the compiled sampler until the convergence diagnostics pass or the sweep budget is exhausted."""

from math import ceil
from typing import Any

import numpy as np
import xarray as xr

from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.model_spec import GatedModelSpec, ModelSpec
from stickbreak.compiler.priors.weights.gated import LAPLACE_MOVE
from stickbreak.diagnostics.convergence_checks import MIN_ESS, convergence
from stickbreak.sampling.chains.gated import GatedChain
from stickbreak.sampling.chains.generic import GenericChain
from stickbreak.sampling.chains.mixture import MixtureChain
from stickbreak.sampling.cost_model import estimate_sweep_cost
from stickbreak.sampling.monitoring.mixtures import monitor_mixture, monitor_selected_rows
from stickbreak.sampling.monitoring.pointwise_likelihood import MAX_STORED_POINTWISE_VALUES
from stickbreak.sampling.runner.chain_pool import ChainPool
from stickbreak.sampling.runner.inference_data import build_mixture_idata
from stickbreak.sampling.runner.round_loop import SamplerSettings, check_trace_size, run_rounds

# These four are in the units of `estimate_sweep_cost`: approximate nanoseconds.
WORK_BUDGET = 30e9
SEGMENT_WORK = 30e6
LONG_RUN_WORK = 1e9
EXPENSIVE_SWEEP_WORK = 1e5
TARGET_ESS, LONG_RUN_TARGET_ESS = 1_200, 600
MIXTURE_THIN = 10
DEFAULT_DRAWS, DEFAULT_TUNE = 1_000, 300
MIN_SWEEP_BUDGET = 2_500
"""The minimum sweep budget per chain, which allows a second round for data of any size."""
PRECHECK_SIZE_THRESHOLD = 5e6


def run_gibbs(spec: ModelSpec, settings: SamplerSettings, rng: np.random.Generator) -> xr.DataTree:
    """Sample in rounds, each longer and with a larger `thin` than the previous one."""
    cost, seed = estimate_sweep_cost(spec, settings.moves), int(rng.integers(2**31))
    pool = _create_chain_pool(spec, settings, rng, segment_length=max(int(SEGMENT_WORK / cost), 1))
    max_thin = max(_compute_sweep_budget(settings, cost) // (3 * (_get_tune(settings) + pool.draw_count)), 1)
    thin = settings.thin or min(_choose_default_thin(spec, settings, cost), max_thin)
    pool.start_first_round(thin, _get_tune(settings) * thin)

    def monitor_fit(fit: xr.DataTree, with_likelihood: bool = True) -> xr.DataTree:
        return monitor_mixture(spec.likelihood, fit, spec, settings.cores, with_likelihood)

    def monitor_precheck(fit: xr.DataTree) -> xr.DataTree | None:
        """If the pointwise likelihood is costly, monitor only cheap quantities, which usually converge more slowly."""
        if spec.likelihood.is_allocated_by_group:
            return monitor_fit(fit, with_likelihood=False) if "allocations" in fit.children else None
        is_large = (
            settings.until and settings.chains * pool.draw_count * spec.likelihood.n_units > PRECHECK_SIZE_THRESHOLD
        )
        return (
            monitor_selected_rows(spec, pool.get_completed_draws()[0], fit)
            if is_large and spec.likelihood.n_labels > 1
            else None
        )

    def finish_round() -> xr.DataTree | None:
        idata = build_mixture_idata(spec, *pool.get_completed_draws(), seed)
        is_extended = monitor_precheck(idata) is not None and _extend_run(pool, idata, settings, cost, is_final=False)
        return None if is_extended or _extend_run(pool, monitor_fit(idata), settings, cost) else idata

    return run_rounds(
        pool,
        settings.progressbar,
        finish_round,
        lambda: monitor_fit(build_mixture_idata(spec, *pool.get_completed_draws(), seed)),
    )


def _choose_default_thin(spec: ModelSpec, settings: SamplerSettings, cost: float) -> int:
    if "drift" in settings.moves:
        return 1
    if LAPLACE_MOVE in settings.moves:
        return 2
    return (
        MIXTURE_THIN
        if spec.likelihood.n_labels > 1 and not (isinstance(spec, GenericModelSpec) and cost > EXPENSIVE_SWEEP_WORK)
        else 2
    )


def _create_chain_pool(
    spec: ModelSpec, settings: SamplerSettings, rng: np.random.Generator, segment_length: int
) -> ChainPool:
    chain_class: Any = {GatedModelSpec: GatedChain, GenericModelSpec: GenericChain}.get(type(spec), MixtureChain)
    chains = [
        chain_class(spec, settings.moves, chain_index, chain_rng)
        for chain_index, chain_rng in enumerate(rng.spawn(settings.chains))
    ]
    draw_count, unit_count = settings.draws or DEFAULT_DRAWS, spec.likelihood.n_units
    check_trace_size(settings.chains, draw_count, sum(part.nbytes for part in chains[0].state))
    store_labels = (
        chain_class is not GatedChain
        and spec.likelihood.n_labels > 1
        and settings.chains * draw_count * unit_count <= MAX_STORED_POINTWISE_VALUES
    )
    return ChainPool(chains, draw_count, unit_count * store_labels, settings.cores, segment_length)


def _extend_run(
    pool: ChainPool, idata: xr.DataTree, settings: SamplerSettings, cost: float, is_final: bool = True
) -> bool:
    """Start another round if one is needed, within budget and able to pass, and return whether one was started.

    If one is needed but not started, warn if `is_final`.
    """
    if settings.until is None or not (verdict := convergence(idata)).problems(settings.until):
        return False
    rows, total_draws = verdict.rows(settings.until), settings.chains * pool.draw_count
    ess, r_hat = rows[["ess_bulk", "ess_tail"]].min(axis=None), rows["r_hat"].max()
    # A marginal failure after a long run is usually one rare excursion, so its ESS does not predict the sweeps needed.
    is_nearly_converged = (
        pool.total_sweeps > 2 * (_get_tune(settings) + pool.draw_count) * MIXTURE_THIN and r_hat < 1.03
    )
    # Once the run takes seconds, a lower ESS target and more frequent checks save time.
    target_ess, min_factor = (
        (LONG_RUN_TARGET_ESS, 1.3) if pool.total_sweeps * cost > LONG_RUN_WORK else (TARGET_ESS, 1.5)
    )
    factor = (
        min_factor
        if is_nearly_converged
        else np.clip(np.nan_to_num(min(target_ess, total_draws / 2) / ess), min_factor, 5)
    )
    # Chains with `r_hat` of 1.2 or more were still warming up, so none of their draws are reused.
    reused_fraction = 0.9 if r_hat < 1.2 else 0.0
    thin = min(
        ceil(pool.thin * factor),
        int(
            (_compute_sweep_budget(settings, cost) - pool.total_sweeps) / pool.draw_count + reused_fraction * pool.thin
        ),
    )
    if verdict.faults or total_draws < 2 * MIN_ESS or thin <= pool.thin:
        advice = "More draws and a larger max_sweeps may help." * (not verdict.faults)
        if is_final:
            verdict.warn(settings.until, stacklevel=6, advice=advice)
        return False
    pool.start_next_round(thin, reused_fraction)
    return True


def _compute_sweep_budget(settings: SamplerSettings, cost: float) -> int:
    """Return the maximum number of sweeps per chain, given the `cost` of one sweep."""
    return settings.max_sweeps or max(int(WORK_BUDGET / cost), MIN_SWEEP_BUDGET)


def _get_tune(settings: SamplerSettings) -> int:
    return DEFAULT_TUNE if settings.tune is None else settings.tune
