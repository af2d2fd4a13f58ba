"""Selection of the second cluster of a merge proposal, with probability proportional to a similarity.

Any rule that depends only on the partition and the data would be valid. The rule affects only the acceptance rate.
"""

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import compute_mean_and_variance


def compute_variance_offsets(values: np.ndarray) -> np.ndarray:
    """Return a variance per column to add to the clusters' variances, so that singletons have finite distances."""
    return np.maximum(values.var(axis=1) / 20, 1e-200)


@inlined
def compute_similarity(moments: np.ndarray, first: int, second: int, variance_offsets: np.ndarray, d: int) -> float:
    """Return the similarity of the slots `first` and `second`: 1 for equal means, decreasing but always positive."""
    distance = 0.0
    for j in range(d):
        first_stats, second_stats = (
            compute_mean_and_variance(moments, first, j, d),
            compute_mean_and_variance(moments, second, j, d),
        )
        distance += (first_stats[0] - second_stats[0]) ** 2 / (
            1.5 * d * (variance_offsets[j] + first_stats[1] + second_stats[1])
        )
    return 1 / (1 + min(distance, 1e6) ** 2)


@inlined
def compute_similarities(
    clusters: Clusters, slot: int, excluded_slot: int, variance_offsets: np.ndarray, d: int, out: np.ndarray
) -> float:
    """Fill `out` with each occupied slot's similarity to `slot` (zero for `excluded_slot`), and return the sum."""
    total, occupied = 0.0, get_slot_list(clusters, SLOTS_OCCUPIED)
    for index in range(len(occupied)):
        out[index] = compute_similarity(clusters.moments, occupied[index], slot, variance_offsets, d) * (
            occupied[index] != excluded_slot
        )
        total += out[index]
    return total


@inlined
def sample_weighted_index(weights: np.ndarray, total: float, rng: Generator) -> int:
    """Sample an index in proportion to `weights`, which sum to `total`. An index of weight zero is never returned."""
    selected_index, threshold = 0, rng.random() * total
    for index in range(len(weights)):
        selected_index = index if (weights[index] > 0) & (threshold >= 0) else selected_index
        threshold -= weights[index]
    return selected_index
