"""Addition of the pointwise log-likelihood and the monitored quantities to a topic model's fit."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stickbreak.compiler.likelihood.topics import TopicModelSpec
from stickbreak.diagnostics.convergence_checks import CLUSTERING
from stickbreak.kernels.topics.sweep import compute_token_normalizers
from stickbreak.models.blocks.stick_breaking import MAX_STICK_LENGTH
from stickbreak.models.distributions.token_mixture import topic_truncation
from stickbreak.predictive.batches.iteration import MAX_BATCH_ELEMENTS, map_chains
from stickbreak.predictive.topic_draws import TopicDraw, TopicDraws
from stickbreak.sampling.chains.topics import TokenLayout
from stickbreak.sampling.monitoring.label_invariants import SAMPLE_DIMS, MonitoredQuantities, select_monitored_variables
from stickbreak.sampling.monitoring.pointwise_likelihood import LogLikelihoodCollector

MAX_STORED_TOKENS = 5_000
"""Above this token count the pointwise log-likelihood is not stored, because LOO takes a millisecond per token."""


def monitor_topics(
    spec: TopicModelSpec,
    idata: xr.DataTree,
    cores: int | None,
    labels: np.ndarray | None = None,
    layout: TokenLayout | None = None,
) -> xr.DataTree:
    """Add the monitored quantities to `idata` in place, after storing `labels`, if given, as its allocations."""
    coords = {dim: idata["posterior"][dim] for dim in SAMPLE_DIMS}
    if labels is not None:
        idata["allocations"] = xr.Dataset({spec.name: ((*SAMPLE_DIMS, "token"), labels)}, coords)
    draws, token_layout = TopicDraws(spec, idata), layout or TokenLayout.from_spec(spec)
    collector = LogLikelihoodCollector(
        pd.RangeIndex(len(spec.words), name="token"), draws.posterior, len(spec.words) <= MAX_STORED_TOKENS
    )

    def summarize_chain(chain: int) -> list[tuple[Any, ...]]:
        summaries, batch, batch_size = [], [], max(8 * MAX_BATCH_ELEMENTS // len(spec.words), 1)
        for draw_count, (draw, values) in enumerate(iterate_token_log_likelihoods(draws, chain, token_layout), start=1):
            summaries.append((values.mean(), np.count_nonzero(draw.topic_sizes), draw.topic_sizes[-1]))
            batch.append(values)
            if draw_count % batch_size == 0 or draw_count == draws.n_draws:
                collector.add_draws(chain, np.stack(batch))
                batch.clear()
        return summaries

    mean_log_likelihood, topic_counts, last_stick_counts = np.moveaxis(
        np.array(map_chains(summarize_chain, draws.posterior, cores)), -1, 0
    )
    collector.write_groups(idata, spec.name, "pointwise", "log_likelihood")
    idata["posterior"]["n_clusters"] = xr.DataArray(topic_counts.astype(int), dims=SAMPLE_DIMS)
    names = ["n_clusters", *(rv.name for rv in spec.model.free_RVs if not rv.ndim)]
    monitored = {"perplexity": xr.DataArray(np.exp(-mean_log_likelihood), dims=SAMPLE_DIMS)}
    monitored |= select_monitored_variables(idata["posterior"].to_dataset(), names, CLUSTERING) | _monitor_last_stick(
        draws, last_stick_counts
    )
    idata["monitored"], idata["topic_match"] = xr.Dataset(monitored, coords), _compute_chain_similarities(draws)
    return idata


def iterate_token_log_likelihoods(
    draws: TopicDraws, chain: int, layout: TokenLayout
) -> Iterator[tuple[TopicDraw, np.ndarray]]:
    """Yield each draw with every token's log probability given the other labels, marginalizing topics and weights."""
    tokens, rows, normalizers = (
        layout.create_token_block(draws.spec.n_topics),
        layout.by_word.rows,
        np.empty(len(layout.documents)),
    )
    for draw_index in range(draws.n_draws):
        draw, values = draws.get_draw(chain, draw_index), np.empty(len(normalizers))
        tokens.labels[:], tokens.concentrations[:] = draw.labels[rows], draw.concentrations
        compute_token_normalizers(tokens, draw.eta, normalizers)
        values[rows] = np.log(normalizers / (layout.document_lengths - 1 + draw.concentrations.sum())[layout.documents])
        yield draw, values


def _monitor_last_stick(draws: TopicDraws, last_stick_counts: np.ndarray) -> MonitoredQuantities:
    spec = draws.spec
    if not spec.global_sticks.is_truncated:
        return {}
    suggested = min(max(2 * spec.n_topics, topic_truncation(None, len(spec.words), None)), MAX_STICK_LENGTH)
    attrs = {"argument": "truncation", "units": "tokens", "truncation": spec.n_topics, "suggested": suggested}
    return {"last_stick": xr.DataArray(last_stick_counts, dims=SAMPLE_DIMS, attrs=attrs)}


def _compute_chain_similarities(draws: TopicDraws) -> xr.Dataset:
    """Match the topics of each chain's last draw to each chain's first, and average the similarities by topic size."""
    table, chains = np.empty((draws.n_chains,) * 2), draws.posterior["chain"].values
    first_draws, last_draws = (
        [draws.get_draw(chain, draw_index) for chain in range(draws.n_chains)] for draw_index in (0, -1)
    )
    for i, j in combinations_with_replacement(range(draws.n_chains), 2):
        topics = last_draws[i].list_largest_topics()
        similarity = last_draws[i].match_topics(topics, first_draws[j])[1]
        table[i, j] = table[j, i] = np.average(similarity, weights=last_draws[i].topic_sizes[topics])
    return xr.Dataset({"similarity": (("chain", "other_chain"), table)}, {"chain": chains, "other_chain": chains})
