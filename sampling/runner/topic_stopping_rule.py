"""Running a topic model's chains until perplexity is stable or the sweep budget is exhausted."""

import numpy as np
import xarray as xr

from stickbreak.compiler.likelihood.topics import TopicModelSpec
from stickbreak.diagnostics.convergence_checks import convergence
from stickbreak.sampling.chains.topics import FIXED_HYPERPARAMETER_SWEEPS, TokenLayout, TopicChain
from stickbreak.sampling.monitoring.topics import monitor_topics
from stickbreak.sampling.runner.chain_pool import ChainPool
from stickbreak.sampling.runner.inference_data import build_idata, compute_named_draws
from stickbreak.sampling.runner.round_loop import SamplerSettings, check_trace_size, run_rounds
from stickbreak.sampling.runner.topic_parameters import (
    MAX_STORED_TABLE_ENTRIES,
    add_table_placeholders,
    count_table_entries,
    sample_topic_tables,
)

# Cost is counted in token visits, not in time, so that a seed determines the draws.
TOKEN_VISIT_BUDGET, SEGMENT_TOKEN_VISITS = 300_000_000, 1_000_000
MIN_TOPIC_SWEEP_BUDGET, DEFAULT_TOPIC_SWEEPS = 600, 4_000
MIN_TOPIC_DRAWS, MAX_TOPIC_DRAWS, TARGET_STORED_LABELS = 10, 250, 40_000_000


def run_topics(spec: TopicModelSpec, settings: SamplerSettings, rng: np.random.Generator) -> xr.DataTree:
    """Store draws from the second half of a run. A further round is as long as all earlier ones and replaces them."""
    n_tokens, seed = len(spec.words), int(rng.integers(2**31))
    cost = n_tokens + 4 * spec.n_topics + 100
    budget = settings.max_sweeps or max(TOKEN_VISIT_BUDGET // cost, MIN_TOPIC_SWEEP_BUDGET)
    half_run_sweeps = max(min(budget, DEFAULT_TOPIC_SWEEPS) // 2, 1)
    draws = settings.draws or min(
        max(TARGET_STORED_LABELS // (settings.chains * n_tokens), MIN_TOPIC_DRAWS), MAX_TOPIC_DRAWS, half_run_sweeps
    )
    thin = settings.thin or max(round(half_run_sweeps / draws), 1)
    warmup_sweeps = max(half_run_sweeps, draws * thin) if settings.tune is None else settings.tune * thin
    check_trace_size(settings.chains, draws, 2 * n_tokens + 16 * spec.n_topics)
    layout, fixed_hyperparameter_sweeps = (
        TokenLayout.from_spec(spec),
        min(FIXED_HYPERPARAMETER_SWEEPS, warmup_sweeps // 2),
    )
    chains = [
        TopicChain(spec, layout, settings.moves, chain_index, fixed_hyperparameter_sweeps, chain_rng)
        for chain_index, chain_rng in enumerate(rng.spawn(settings.chains))
    ]
    pool = ChainPool(list(chains), draws, n_tokens, settings.cores, max(SEGMENT_TOKEN_VISITS // cost, 1), np.int16)
    pool.start_first_round(thin, warmup_sweeps)

    def build_monitored_fit() -> xr.DataTree:
        states, labels = pool.get_completed_draws()
        # If all hyperparameters are fixed, this is the only variable that defines the chain and draw dimensions.
        placeholder = {"n_clusters": np.zeros(labels.shape[:2], int)}
        idata = build_idata(spec.model, compute_named_draws(spec.model, spec.get_variables, states) | placeholder, seed)
        return monitor_topics(spec, idata, settings.cores, labels, layout)

    def add_tables(idata: xr.DataTree) -> xr.DataTree:
        if settings.chains * draws * count_table_entries(spec) <= MAX_STORED_TABLE_ENTRIES:
            return sample_topic_tables(spec, idata)
        idata["posterior"].attrs["integrated_out"] = [spec.document_prior.name, spec.topic_prior.name]
        add_table_placeholders(idata)
        return idata

    def finish_round() -> xr.DataTree | None:
        verdict = convergence(idata := build_monitored_fit())
        if settings.until is None or not verdict.problems(settings.until):
            return add_tables(idata)
        if verdict.faults or 2 * pool.total_sweeps > budget:
            verdict.warn(settings.until, stacklevel=5, advice="A larger max_sweeps may help." * (not verdict.faults))
            return add_tables(idata)
        pool.start_next_round(max(pool.total_sweeps // draws, 1), 0.0)
        return None

    return run_rounds(pool, settings.progressbar, finish_round, lambda: add_tables(build_monitored_fit()))
