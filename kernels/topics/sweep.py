"""The sweep of LDA and HDP-LDA: the tokens' topics, the concentrations, and the global weights.

The global weights are sampled given auxiliary table counts, as in the direct assignment sampler of Teh, Jordan, Beal
and Blei (2006), JASA 101, 1566-1581, here under a truncated stick-breaking prior.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import entry_point, kernel
from stickbreak.kernels.math.counter_rng import sample_stream_key
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, Clusters, append_slot, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT
from stickbreak.kernels.topics.token_sampler import TokenState, recount_tokens, sample_token_topics
from stickbreak.kernels.weights.hdp.table_counts import GroupCounts, sample_slot_table_count, slice_sample_concentration
from stickbreak.kernels.weights.stick_breaking import (
    SticksBlock,
    get_truncation_log_ratio,
    sample_weights,
    try_relabel,
    update_alpha,
)


class TopicHyperparameters(NamedTuple):
    """The state and prior of a `TopicModelSpec`, except for the labels.

    Attributes
    ----------
    word_weight, word_slots
        A word's Dirichlet concentration divided by `eta`, and the list of the single slot that holds all word counts.
    table_clusters
        The topics as clusters of tables. Their weights are the global weights, or all ones.
    document_counts
        For each topic, its nonzero token counts in the documents.
    update_interval
        The number of sweeps between updates of `alpha` and `eta`.
    """

    alpha: np.ndarray
    alpha_prior: np.ndarray
    eta: np.ndarray
    eta_prior: np.ndarray
    word_weight: np.ndarray
    word_slots: np.ndarray
    fixed_concentrations: np.ndarray
    global_sticks: SticksBlock
    table_clusters: Clusters
    document_counts: GroupCounts
    update_interval: int
    has_label_swaps: bool


@kernel
def _sort_counts_by_topic(tokens: TokenState, hyperparameters: TopicHyperparameters) -> None:
    """Counting-sort `tokens.document_topics` by topic into `document_counts`, and list the occupied topics."""
    document_topics, by_topic, offset = tokens.document_topics, hyperparameters.document_counts, 0
    for topic in range(len(by_topic.stops)):
        by_topic.stops[topic] = 0
    for document in range(len(document_topics.spans)):
        for index in range(document_topics.spans[document, 0], document_topics.spans[document, 1]):
            by_topic.stops[document_topics.topics[index]] += 1
    hyperparameters.table_clusters.list_lengths[SLOTS_OCCUPIED] = 0
    for topic in range(len(by_topic.stops)):
        count = by_topic.stops[topic]
        if count:
            append_slot(hyperparameters.table_clusters, SLOTS_OCCUPIED, topic)
        by_topic.starts[topic], by_topic.stops[topic], offset = offset, offset, offset + count
    for document in range(len(document_topics.spans)):
        for index in range(document_topics.spans[document, 0], document_topics.spans[document, 1]):
            by_topic.counts[by_topic.stops[document_topics.topics[index]]] = document_topics.counts[index]
            by_topic.stops[document_topics.topics[index]] += 1


@kernel
def _set_topic_concentrations(tokens: TokenState, hyperparameters: TopicHyperparameters, alpha: float) -> float:
    """Set `tokens.concentrations` to `alpha` times the fixed and global weights, and return their sum."""
    total = 0.0
    for topic in range(len(hyperparameters.fixed_concentrations)):
        tokens.concentrations[topic] = (
            alpha * hyperparameters.fixed_concentrations[topic] * hyperparameters.table_clusters.weights[topic]
        )
        total += tokens.concentrations[topic]
    return total


@kernel
def _update_concentrations(tokens: TokenState, hyperparameters: TopicHyperparameters, rng: Generator) -> None:
    if hyperparameters.alpha_prior[0]:
        total_weight, occupied = (
            _set_topic_concentrations(tokens, hyperparameters, 1.0),
            get_slot_list(hyperparameters.table_clusters, SLOTS_OCCUPIED),
        )
        arguments = (
            hyperparameters.alpha_prior,
            hyperparameters.document_counts,
            tokens.concentrations,
            total_weight,
            occupied,
        )
        hyperparameters.alpha[0] = slice_sample_concentration(rng, hyperparameters.alpha[0], arguments)
    if hyperparameters.eta_prior[0]:
        total_weight = hyperparameters.word_weight[0] * (len(tokens.starts) - 1)
        arguments = (
            hyperparameters.eta_prior,
            tokens.topic_counts,
            hyperparameters.word_weight,
            total_weight,
            hyperparameters.word_slots,
        )
        hyperparameters.eta[0] = slice_sample_concentration(rng, hyperparameters.eta[0], arguments)


@kernel
def _update_global_weights(tokens: TokenState, hyperparameters: TopicHyperparameters, rng: Generator) -> None:
    """Sample the table counts, the stick positions and `gamma` with the weights marginalized, and then the weights."""
    tables = hyperparameters.table_clusters
    _set_topic_concentrations(tokens, hyperparameters, hyperparameters.alpha[0])
    for topic in range(len(hyperparameters.fixed_concentrations)):
        is_occupied = tokens.topic_counts.sizes[topic] > 0
        tables.moments[topic, MOMENTS_COUNT] = (
            sample_slot_table_count(hyperparameters.document_counts, topic, tokens.concentrations[topic], rng)
            if is_occupied
            else 0
        )
    if hyperparameters.has_label_swaps:
        try_relabel(
            hyperparameters.global_sticks,
            tables,
            get_truncation_log_ratio(hyperparameters.global_sticks, tables),
            rng,
        )
    update_alpha(hyperparameters.global_sticks, tables, rng)
    sample_weights(hyperparameters.global_sticks, tables, True, 0, rng)


@entry_point
def compute_token_normalizers(tokens: TokenState, eta: float, normalizers: np.ndarray) -> None:
    """Write the normalizing constant of each token's conditional to `normalizers`, without changing any label."""
    recount_tokens(tokens)
    sample_token_topics(tokens, eta, np.uint64(0), normalizers)


@entry_point
def run_topic_sweeps(
    tokens: TokenState, hyperparameters: TopicHyperparameters, start: int, stop: int, resume: bool, rng: Generator
) -> None:
    """Run sweeps `start` to `stop`. Those with a negative index update only the tokens."""
    if resume:
        recount_tokens(tokens)
    for sweep in range(start, stop):
        _set_topic_concentrations(tokens, hyperparameters, hyperparameters.alpha[0])
        sample_token_topics(
            tokens,
            hyperparameters.eta[0] * hyperparameters.word_weight[0],
            sample_stream_key(rng),
            hyperparameters.eta[:0],
        )
        has_global_weights, is_update_due = (
            len(hyperparameters.global_sticks.shapes) > 0,
            sweep % hyperparameters.update_interval == 0,
        )
        if sweep >= 0 and (has_global_weights or is_update_due):
            _sort_counts_by_topic(tokens, hyperparameters)
            if is_update_due:
                _update_concentrations(tokens, hyperparameters, rng)
            if has_global_weights:
                _update_global_weights(tokens, hyperparameters, rng)
