"""Sparse storage of each document's token counts by topic."""

from typing import Any, NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import inlined, kernel, reduction_kernel

as_unsigned: Any = np.uint64  # Unsigned indices avoid numba's negative-index check.
UNSIGNED_ONE = as_unsigned(1)


class SparseTopicCounts(NamedTuple):
    """A document's nonzero `topics` and `counts`, unordered, from `spans[document, 0]` up to `spans[document, 1]`."""

    spans: np.ndarray
    topics: np.ndarray
    counts: np.ndarray

    @classmethod
    def create(cls, lengths: np.ndarray, n_topics: int) -> SparseTopicCounts:
        """Allocate empty spans for documents of `lengths` tokens.

        A span has one extra entry, because a new topic is incremented before the old one is decremented.
        """
        capacities = np.minimum(lengths + 1, n_topics)
        starts, total_capacity = (np.cumsum(capacities) - capacities).astype(np.uint32), int(capacities.sum())
        return cls(
            np.column_stack([starts, starts]), np.zeros(total_capacity, np.uint16), np.zeros(total_capacity, np.int32)
        )


@kernel
def clear_topic_counts(document_topics: SparseTopicCounts) -> None:
    """Empty the span of every document."""
    for document in range(len(document_topics.spans)):
        document_topics.spans[document, 1] = document_topics.spans[document, 0]


@inlined
def find_topic_index(document_topics: SparseTopicCounts, document: Any, topic: Any) -> Any:
    """Return the index of `topic` in the span of `document`, or the span's end if it is absent."""
    index, end = as_unsigned(document_topics.spans[document, 0]), as_unsigned(document_topics.spans[document, 1])
    while index < end and document_topics.topics[index] != topic:
        index += UNSIGNED_ONE
    return index


@inlined
def increment_topic_count(document_topics: SparseTopicCounts, document: Any, topic: Any) -> None:
    """Increment the count of `topic` in `document`, appending an entry if it has none."""
    index = find_topic_index(document_topics, document, topic)
    if index == document_topics.spans[document, 1]:
        document_topics.topics[index], document_topics.counts[index], document_topics.spans[document, 1] = (
            topic,
            0,
            index + UNSIGNED_ONE,
        )
    document_topics.counts[index] += 1


@inlined
def decrement_topic_count(document_topics: SparseTopicCounts, document: Any, index: Any) -> None:
    """Decrement the count at `index` in the span of `document`, and remove the entry if it reaches zero."""
    document_topics.counts[index] -= 1
    if document_topics.counts[index] == 0:
        last = document_topics.spans[document, 1] - UNSIGNED_ONE
        document_topics.topics[index], document_topics.counts[index] = (
            document_topics.topics[last],
            document_topics.counts[last],
        )
        document_topics.spans[document, 1] = last


@reduction_kernel
def sum_document_terms(
    topics: np.ndarray, counts: np.ndarray, start: Any, end: Any, probabilities: np.ndarray, current_topic: Any
) -> Any:
    """Return the sum of `counts * probabilities[topics]` from `start` to `end`, and the index of `current_topic`."""
    total, current_index = 0.0, as_unsigned(start)
    for index in range(as_unsigned(start), as_unsigned(end)):
        total += counts[index] * probabilities[topics[index]]
        current_index = index if topics[index] == current_topic else current_index
    return total, current_index


@inlined
def search_document_terms(
    document_topics: SparseTopicCounts, document: Any, probabilities: np.ndarray, threshold: float
) -> Any:
    """Return the first index at which the cumulative sum of the `sum_document_terms` terms exceeds `threshold`."""
    index, last = as_unsigned(document_topics.spans[document, 0]), document_topics.spans[document, 1] - UNSIGNED_ONE
    while index < last:
        threshold -= document_topics.counts[index] * probabilities[document_topics.topics[index]]
        if threshold < 0:
            break
        index += UNSIGNED_ONE
    return index
