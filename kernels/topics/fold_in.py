"""Fold-in Gibbs sampling of new documents' topic labels, with the topics' word probabilities fixed.

With the token excluded from the counts, its topic is `k` with probability proportional to

    (document_count[k] + concentrations[k]) * probabilities[word, k].

This is the collapsed Gibbs sampler of Griffiths and Steyvers (2004), PNAS 101, 5228-5235, given the topics.
"""

from typing import Any

import numpy as np

from stickbreak.kernels.jit.decorators import entry_point, inlined, kernel
from stickbreak.kernels.math.counter_rng import get_stream_uniform
from stickbreak.kernels.topics.sparse_counts import (
    SparseTopicCounts,
    decrement_topic_count,
    find_topic_index,
    increment_topic_count,
    search_document_terms,
    sum_document_terms,
)

RELABEL_PROPOSAL_COUNT = 3
"""The number of `_relabel_topic` proposals per document and sweep."""


@inlined
def _search_topics(probabilities: np.ndarray, concentrations: np.ndarray, threshold: float) -> Any:
    """Return the first topic at which the cumulative sum of `concentrations * probabilities` exceeds `threshold`."""
    topic, remainder = 0, threshold - concentrations[0] * probabilities[0]
    while remainder >= 0 and topic + 1 < len(concentrations):
        topic += 1
        remainder -= concentrations[topic] * probabilities[topic]
    return np.uint16(topic)


@inlined
def _sample_topic(
    document_topics: SparseTopicCounts,
    document: int,
    probabilities: np.ndarray,
    concentrations: np.ndarray,
    prior_sum: float,
    uniform: float,
) -> Any:
    """Sample a token's topic by inverting `uniform`. `prior_sum` must equal `concentrations @ probabilities`."""
    document_sum = sum_document_terms(
        document_topics.topics,
        document_topics.counts,
        document_topics.spans[document, 0],
        document_topics.spans[document, 1],
        probabilities,
        0,
    )[0]
    threshold = uniform * (document_sum + prior_sum)
    if threshold < document_sum:
        return document_topics.topics[search_document_terms(document_topics, document, probabilities, threshold)]
    return _search_topics(probabilities, concentrations, threshold - document_sum)


@kernel
def _relabel_topic(
    document_topics: SparseTopicCounts,
    document: int,
    words: np.ndarray,
    labels: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray, np.ndarray],
    key: Any,
    position: int,
) -> None:
    """Propose to move all of a document's tokens from one topic to a topic that it does not use (Metropolis-Hastings).

    Single-token updates rarely cross between similar topics when the concentrations are small. The source is the topic
    of a random anchor token. The target is drawn in proportion to concentration times the anchor's word probability,
    which cancels the anchor's factor in the acceptance ratio. It uses three uniforms of stream `key` from `position`.
    """
    (probabilities, concentrations, products), anchor = prior, int(get_stream_uniform(key, position) * len(words))
    source, word = labels[anchor], words[anchor]
    target = _search_topics(probabilities[word], concentrations, get_stream_uniform(key, position + 1) * products[word])
    if find_topic_index(document_topics, document, target) < document_topics.spans[document, 1]:
        return
    log_ratio, count = 0.0, 0
    for i in range(len(words)):
        if labels[i] == source and i != anchor:
            count += 1
            proposed = (concentrations[target] + count) * probabilities[words[i], target]
            log_ratio += np.log(proposed / ((concentrations[source] + count) * probabilities[words[i], source]))
    if np.log(get_stream_uniform(key, position + 2)) < log_ratio:
        document_topics.topics[find_topic_index(document_topics, document, source)] = target
        for i in range(len(words)):
            labels[i] = target if labels[i] == source else labels[i]


@entry_point
def fold_in_documents(
    document_topics: SparseTopicCounts,
    starts: np.ndarray,
    words: np.ndarray,
    labels: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray, np.ndarray],
    sweep_counts: tuple[np.ndarray, np.ndarray],
    keys: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each document's topic counts to `sums` at every sweep after its warm-up.

    `prior` holds the word probabilities (words by topics), the Dirichlet concentrations and their matrix product.
    `sweep_counts` holds each document's number of warm-up sweeps and of sweeps in total. A document's random numbers
    depend only on its entry of `keys`, not on its offset in `words`.
    """
    (probabilities, concentrations, products), (warm_up_counts, total_counts) = prior, sweep_counts
    for document in range(len(starts) - 1):
        start, stop, key, position = starts[document], starts[document + 1], keys[document], 0
        for sweep in range(total_counts[document] if stop > start else 0):
            for i in range(start, stop):
                if sweep:
                    decrement_topic_count(
                        document_topics, document, find_topic_index(document_topics, document, labels[i])
                    )
                word, uniform = words[i], get_stream_uniform(key, position)
                labels[i] = _sample_topic(
                    document_topics, document, probabilities[word], concentrations, products[word], uniform
                )
                increment_topic_count(document_topics, document, labels[i])
                position += 1
            for _ in range(RELABEL_PROPOSAL_COUNT):
                _relabel_topic(document_topics, document, words[start:stop], labels[start:stop], prior, key, position)
                position += 3
            if sweep >= warm_up_counts[document]:
                for index in range(document_topics.spans[document, 0], document_topics.spans[document, 1]):
                    sums[document, document_topics.topics[index]] += document_topics.counts[index]
