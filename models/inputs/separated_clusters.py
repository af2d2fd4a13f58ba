"""A search for well-separated clusters, which gives chains their initial labels and builders their truncation.

With many narrow clusters, one wide component is a local mode that no single split improves on. The search prunes
Ward's tree to the partition of highest marginal likelihood, as in Heller and Ghahramani (2005), Bayesian hierarchical
clustering, *ICML*.
"""

from hashlib import sha256
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from scipy import special

from stickbreak.models.inputs.robust_statistics import MIN_SD_PER_RESOLUTION, estimate_resolution, find_inliers

MAX_ROW_COUNT = 3_000
BASE_SCALES = np.logspace(-9, 0, 10)
"""Candidates for the typical variance of a cluster, as fractions of the variance of the data."""

COARSE_CLUSTER_COUNT = 3
MIN_GAIN_PER_VALUE = 0.25
"""Overlapping components can fit better than a partition does: by 0.18 per value if the density is uniform."""


class SeparatedClusters(NamedTuple):
    """A partition of a sample of rows.

    Attributes
    ----------
    points, labels
        The sampled rows, on the modelled scale and divided by ``scales``, and their clusters. Similar clusters have
        adjacent labels.
    is_decisive
        Whether the partition is clearly more probable than any mixture of `COARSE_CLUSTER_COUNT` components.
    log_evidence
        The partition's log marginal likelihood per row, in the units of the modelled values.
    """

    points: np.ndarray
    scales: np.ndarray
    labels: np.ndarray
    is_decisive: bool
    log_evidence: float

    @property
    def cluster_count(self) -> int:
        """The number of clusters."""
        return int(self.labels.max()) + 1

    def assign_labels(self, values: np.ndarray) -> np.ndarray:
        """Return, for each row of `values` on the modelled scale, the label of the nearest sampled row."""
        from scipy.spatial import KDTree

        return self.labels[KDTree(self.points).query(values / self.scales)[1]]


def find_separated_clusters(values: np.ndarray, *, log: bool = False) -> SeparatedClusters:
    """Partition `values`, rows by columns, or with `log` their logarithms. Ties from rounding do not form clusters."""
    if len(values) > MAX_ROW_COUNT:
        values = values[np.random.default_rng(0).choice(len(values), MAX_ROW_COUNT, replace=False)]
    return _partition_sample(np.asarray(values, float), log)


def find_clusters_by_group(values: np.ndarray, index: np.ndarray, *, log: bool = False) -> list[SeparatedClusters]:
    """Return a partition of each group, if the largest has many clusters that pooling hides, or else an empty list.

    `index` holds the group of each row of `values`.
    """
    sizes = np.bincount(index)
    largest = find_separated_clusters(values[index == sizes.argmax()], log=log)
    min_count = max(find_separated_clusters(values, log=log).cluster_count, COARSE_CLUSTER_COUNT)
    if not largest.is_decisive or largest.cluster_count <= min_count or not sizes.all():
        return []
    return [find_separated_clusters(values[index == group], log=log) for group in range(len(sizes))]


@cached(LRUCache(8), key=lambda values, log: (values.shape, sha256(values.tobytes()).digest(), log), lock=Lock())
def _partition_sample(recorded: np.ndarray, log: bool) -> SeparatedClusters:
    """Search all rows of `recorded`. The result is cached, since the builder and every chain request it."""
    from scipy.cluster.hierarchy import linkage

    values = np.log(recorded) if log else recorded
    inliers = values[np.all([find_inliers(column) for column in values.T], axis=0)]
    if len(inliers) < 2 * COARSE_CLUSTER_COUNT or not np.ptp(inliers, axis=0).all():
        return SeparatedClusters(values[:1], np.ones(values.shape[1]), np.zeros(1, int), False, -np.inf)
    min_sd = MIN_SD_PER_RESOLUTION * np.array([estimate_resolution(column, log=log) for column in recorded.T])
    points = inliers / (scales := inliers.std(axis=0))
    tree, row_count = linkage(points, "ward"), len(points)
    children, sizes = tree[:, :2].astype(int).tolist(), np.append(np.ones(row_count, int), tree[:, 3].astype(int))
    starts = _compute_leaf_offsets(children, sizes.tolist())
    points = points[np.argsort(starts[:row_count])]
    scores = _compute_log_evidence(points - points.mean(axis=0), starts, sizes, min_sd / scales)
    coarse, best = (_prune_tree(scores, children, count) for count in (COARSE_CLUSTER_COUNT - 1, len(children)))
    scale_index = best[-1].argmax()
    is_first, pending = np.zeros(row_count, int), [len(sizes) - 1]
    while pending:
        node = pending.pop()
        if best[node, scale_index] > scores[node, scale_index]:
            pending += children[node - row_count]
        else:
            is_first[starts[node]] = 1
    is_decisive = best[-1].max() - coarse[-1].max() > MIN_GAIN_PER_VALUE * points.size
    log_evidence = (best[-1].max() - special.gammaln(row_count + 1)) / row_count - np.log(scales).sum()
    return SeparatedClusters(points, scales, is_first.cumsum() - 1, bool(is_decisive), log_evidence)


def _compute_leaf_offsets(children: list[list[int]], sizes: list[int]) -> np.ndarray:
    """Return the index of each node's first leaf, in an order of the leaves that keeps every node contiguous."""
    offsets, leaf_count = [0] * len(sizes), len(children) + 1
    for node in range(len(sizes) - 1, leaf_count - 1, -1):
        left, right = children[node - leaf_count]
        offsets[left], offsets[right] = offsets[node], offsets[node] + sizes[left]
    return np.array(offsets)


def _compute_log_evidence(points: np.ndarray, starts: np.ndarray, sizes: np.ndarray, min_sd: np.ndarray) -> np.ndarray:
    """Return each node's log score as one cluster, nodes by `BASE_SCALES`.

    The mean is uniform over the range of `points`, the covariance is inverse Wishart, and the partition has the prior
    of a Dirichlet process with concentration one.
    """
    dimension, counts = points.shape[1], sizes[:, None]
    sums, products = (
        np.cumulative_sum(terms, axis=0, include_initial=True)
        for terms in (points, points[:, None] * points[..., None])
    )
    sums, products = sums[starts + sizes] - sums[starts], products[starts + sizes] - products[starts]
    scatter = products - sums[:, None] * (sums / counts)[..., None] + counts[..., None] * np.diag(min_sd**2)
    eigenvalues = np.linalg.eigvalsh(scatter).clip(0)
    prior_df, posterior_df = dimension + 3, dimension + 2 + counts
    return (
        special.gammaln(counts)
        + special.multigammaln(posterior_df / 2, dimension)
        - special.multigammaln(prior_df / 2, dimension)
        - dimension / 2 * ((counts - 1) * np.log(np.pi) + np.log(counts) - prior_df * np.log(2 * BASE_SCALES))
        - posterior_df / 2 * np.log(eigenvalues[..., None] + 2 * BASE_SCALES).sum(axis=1)
        - np.log(np.ptp(points, axis=0)).sum()
    )


def _prune_tree(scores: np.ndarray, children: list[list[int]], split_count: int) -> np.ndarray:
    """Return the highest score of any partition of each node, where only the top `split_count` nodes may be split."""
    best = scores.copy()
    for node, (left, right) in enumerate(children[-split_count:], len(scores) - split_count):
        np.maximum(best[node], best[left] + best[right], out=best[node])
    return best
