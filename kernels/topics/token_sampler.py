"""Sparse collapsed Gibbs sampling of each token's topic.

With the token excluded from the counts, its topic is `k` with probability proportional to

    (document_count[k] + concentrations[k]) * probabilities[k],
    probabilities[k] = (word_counts[k] + eta) / (sizes[k] + n_words * eta).

Tokens are processed word by word, so that they share one vector of `probabilities` and no topics-by-words table is
stored. The normalizing constant has four parts: the token's current topic, which most tokens keep at no further cost;
the document terms of the other topics; their word terms, `concentrations * word_counts`; and their smoothing terms,
`concentrations * eta`. Only the document terms are summed for each token.

Griffiths and Steyvers (2004), PNAS 101, 5228-5235; Yao, Mimno and McCallum (2009), KDD, 937-946.
"""

from typing import Any, NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.counter_rng import get_stream_uniform
from stickbreak.kernels.math.segments import Segments
from stickbreak.kernels.topics.sparse_counts import (
    SparseTopicCounts,
    clear_topic_counts,
    decrement_topic_count,
    increment_topic_count,
    search_document_terms,
    sum_document_terms,
)
from stickbreak.kernels.weights.hdp.table_counts import GroupCounts

TOPIC_BUCKET_SIZE = np.uint64(32)
"""The smoothing terms are summed in buckets of this many topics, which shortens the search through them."""


class TokenState(NamedTuple):
    """The tokens sorted by word, with their topic labels and the counts derived from them.

    Attributes
    ----------
    topic_counts
        `sizes` holds each topic's token count. `counts` holds the last sweep's nonzero word-topic counts, as one slot.
    word_counts, word_topics, is_listed
        The current word's count in each topic, the topics in which it has occurred, and a mask of those topics.
    inverse_denominators, probabilities, smoothing_terms
        For each topic: `1 / (size + n_words * eta)`, the current word's probability, and the smoothing term.
    bucket_sums
        The sum of `smoothing_terms` in each bucket of `TOPIC_BUCKET_SIZE` topics.
    """

    starts: np.ndarray
    documents: np.ndarray
    labels: np.ndarray
    document_topics: SparseTopicCounts
    topic_counts: GroupCounts
    concentrations: np.ndarray
    word_counts: np.ndarray
    word_topics: np.ndarray
    is_listed: np.ndarray
    inverse_denominators: np.ndarray
    probabilities: np.ndarray
    smoothing_terms: np.ndarray
    bucket_sums: np.ndarray

    @classmethod
    def create(cls, by_word: Segments, documents: np.ndarray, lengths: np.ndarray, n_topics: int) -> TokenState:
        """Allocate the state for `n_topics` topics. `documents` must be in the token order of `by_word`."""
        word_topic_counts = np.zeros(np.minimum(np.diff(by_word.starts), n_topics).sum(), np.int32)
        topic_counts = GroupCounts(
            word_topic_counts, np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(n_topics, np.int32)
        )
        labels_and_counts = (
            np.zeros(len(documents), np.uint16),
            SparseTopicCounts.create(lengths, n_topics),
            topic_counts,
        )
        word_buffers = np.zeros(n_topics, np.int32), np.zeros(n_topics, np.uint16), np.zeros(n_topics, np.bool_)
        term_buffers = *np.zeros((3, n_topics)), np.zeros(n_topics // int(TOPIC_BUCKET_SIZE) + 1)
        return cls(
            by_word.starts.astype(np.uint32),
            documents,
            *labels_and_counts,
            np.zeros(n_topics),
            *word_buffers,
            *term_buffers,
        )


@kernel
def recount_tokens(tokens: TokenState) -> None:
    """Recompute the document counts and the topic sizes from `tokens.labels`."""
    clear_topic_counts(tokens.document_topics)
    for topic in range(len(tokens.concentrations)):
        tokens.topic_counts.sizes[topic] = 0
    for i in range(len(tokens.labels)):
        tokens.topic_counts.sizes[tokens.labels[i]] += 1
        increment_topic_count(tokens.document_topics, tokens.documents[i], tokens.labels[i])


@inlined
def _refresh_topic_terms(tokens: TokenState, topic: Any, eta: float, inverse_denominator: float) -> float:
    """Recompute the cached terms of `topic`, and return the change in its smoothing term."""
    smoothing_term = tokens.concentrations[topic] * eta * inverse_denominator
    change = smoothing_term - tokens.smoothing_terms[topic]
    tokens.inverse_denominators[topic], tokens.smoothing_terms[topic] = inverse_denominator, smoothing_term
    tokens.probabilities[topic] = (tokens.word_counts[topic] + eta) * inverse_denominator
    tokens.bucket_sums[topic // TOPIC_BUCKET_SIZE] += change
    return change


@inlined
def _increment_word_count(tokens: TokenState, topic: Any, listed_count: int) -> int:
    """Increment the current word's count in `topic`, and return the new length of `tokens.word_topics`."""
    tokens.word_counts[topic] += 1
    if tokens.is_listed[topic]:
        return listed_count
    tokens.is_listed[topic], tokens.word_topics[listed_count] = True, topic
    return listed_count + 1


@inlined
def _search_word_terms(tokens: TokenState, listed_count: int, old_topic: Any, threshold: float) -> Any:
    """Return the topic at which the cumulative word terms exceed `threshold`, or `old_topic` on rounding error."""
    for index in range(listed_count):
        topic = tokens.word_topics[index]
        threshold -= (
            tokens.concentrations[topic] * tokens.word_counts[topic] * tokens.inverse_denominators[topic]
            if topic != old_topic
            else 0.0
        )
        if threshold < 0:
            return topic
    return old_topic


@inlined
def _search_smoothing_terms(tokens: TokenState, old_topic: Any, threshold: float) -> Any:
    """Return the topic at which the cumulative smoothing terms exceed `threshold`, or `old_topic` on rounding error."""
    for bucket in range(len(tokens.bucket_sums)):
        bucket_sum = tokens.bucket_sums[bucket] - (
            tokens.smoothing_terms[old_topic] if bucket == old_topic // TOPIC_BUCKET_SIZE else 0.0
        )
        if threshold < bucket_sum:
            for topic in range(
                bucket * int(TOPIC_BUCKET_SIZE), min((bucket + 1) * int(TOPIC_BUCKET_SIZE), len(tokens.smoothing_terms))
            ):
                threshold -= tokens.smoothing_terms[topic] if topic != old_topic else 0.0
                if threshold < 0:
                    return np.uint16(topic)
            break
        threshold -= bucket_sum
    return old_topic


@kernel
def sample_token_topics(tokens: TokenState, eta: float, key: Any, normalizers: np.ndarray) -> None:
    """Sample every token's topic.

    If `normalizers` is not empty, write each token's normalizing constant to it instead, and change no label.
    """
    document_topics, sizes, concentrations, probabilities = (
        tokens.document_topics,
        tokens.topic_counts.sizes,
        tokens.concentrations,
        tokens.probabilities,
    )
    word_counts, inverses, eta_sum, smoothing_sum, entry_count = (
        tokens.word_counts,
        tokens.inverse_denominators,
        eta * (len(tokens.starts) - 1),
        0.0,
        0,
    )
    for bucket in range(len(tokens.bucket_sums)):
        tokens.bucket_sums[bucket] = 0
    for topic in range(np.uint64(len(concentrations))):
        tokens.smoothing_terms[topic] = 0
        smoothing_sum += _refresh_topic_terms(tokens, topic, eta, 1 / (sizes[topic] + eta_sum))
    for word in range(len(tokens.starts) - 1):
        word_start, word_stop, listed_count, word_sum = (
            np.uint64(tokens.starts[word]),
            np.uint64(tokens.starts[word + 1]),
            0,
            0.0,
        )
        for i in range(word_start, word_stop):
            listed_count = _increment_word_count(tokens, tokens.labels[i], listed_count)
        for index in range(listed_count):
            listed_topic = tokens.word_topics[index]
            probabilities[listed_topic] = (word_counts[listed_topic] + eta) * inverses[listed_topic]
            word_sum += concentrations[listed_topic] * word_counts[listed_topic] * inverses[listed_topic]
        for i in range(word_start, word_stop):
            old_topic, document = tokens.labels[i], tokens.documents[i]
            old_probability, old_inverse, probabilities[old_topic] = (
                probabilities[old_topic],
                1 / (sizes[old_topic] - 1 + eta_sum),
                0.0,
            )
            start, end = document_topics.spans[document, 0], document_topics.spans[document, 1]
            document_sum, old_index = sum_document_terms(
                document_topics.topics, document_topics.counts, start, end, probabilities, old_topic
            )
            old_term = (
                (document_topics.counts[old_index] - 1 + concentrations[old_topic])
                * (word_counts[old_topic] - 1 + eta)
                * old_inverse
            )
            other_word_sum = word_sum - concentrations[old_topic] * word_counts[old_topic] * inverses[old_topic]
            normalizer = (
                old_term + document_sum + max(other_word_sum + (smoothing_sum - tokens.smoothing_terms[old_topic]), 0.0)
            )
            threshold = get_stream_uniform(key, i) * normalizer - old_term
            if len(normalizers):
                normalizers[i], threshold = normalizer, -1.0
            if threshold < 0:
                probabilities[old_topic] = old_probability
                continue
            if threshold < document_sum:
                new_index = search_document_terms(document_topics, document, probabilities, threshold)
                new_topic = document_topics.topics[new_index]
                document_topics.counts[new_index] += 1
            else:
                threshold -= document_sum
                new_topic = (
                    _search_word_terms(tokens, listed_count, old_topic, threshold)
                    if threshold < other_word_sum
                    else _search_smoothing_terms(tokens, old_topic, threshold - other_word_sum)
                )
                increment_topic_count(document_topics, document, new_topic)
            decrement_topic_count(document_topics, document, old_index)
            sizes[old_topic], word_counts[old_topic], tokens.labels[i] = (
                sizes[old_topic] - 1,
                word_counts[old_topic] - 1,
                new_topic,
            )
            smoothing_sum += _refresh_topic_terms(tokens, old_topic, eta, old_inverse)
            word_sum = (
                other_word_sum
                + concentrations[old_topic] * word_counts[old_topic] * old_inverse
                - concentrations[new_topic] * word_counts[new_topic] * inverses[new_topic]
            )
            sizes[new_topic], listed_count = (
                sizes[new_topic] + 1,
                _increment_word_count(tokens, new_topic, listed_count),
            )
            smoothing_sum += _refresh_topic_terms(tokens, new_topic, eta, 1 / (sizes[new_topic] + eta_sum))
            word_sum += concentrations[new_topic] * word_counts[new_topic] * inverses[new_topic]
        for index in range(listed_count):
            listed_topic = tokens.word_topics[index]
            if word_counts[listed_topic]:
                tokens.topic_counts.counts[entry_count], entry_count = word_counts[listed_topic], entry_count + 1
            word_counts[listed_topic], tokens.is_listed[listed_topic], probabilities[listed_topic] = (
                0,
                False,
                eta * inverses[listed_topic],
            )
    tokens.topic_counts.stops[0] = entry_count
