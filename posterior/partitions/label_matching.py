"""Matching of each draw's labels to a reference partition, to undo label switching."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class LabelMatch:
    """The correspondence, at each draw, between mixture components and reference clusters.

    Attributes
    ----------
    clusters
        For each component, the cluster with the largest overlap relative to the square root of the cluster's size, or
        -1 if the component is empty.
    components
        For each cluster, the component that contains the largest number of its units.
    """

    clusters: np.ndarray
    components: np.ndarray

    @classmethod
    def from_labels(cls, labels: np.ndarray, reference: np.ndarray, n_labels: int) -> LabelMatch:
        """Match `labels`, draws by units, to the partition `reference`."""
        sizes = np.bincount(reference)
        flat_index = (np.arange(len(labels))[:, None] * n_labels + labels) * len(sizes) + reference
        counts = np.bincount(flat_index.ravel(), minlength=len(labels) * n_labels * len(sizes))
        overlaps = counts.reshape(len(labels), n_labels, len(sizes))
        clusters = np.where(overlaps.any(axis=2), (overlaps / np.sqrt(sizes)).argmax(axis=2), -1)
        return cls(clusters, overlaps.argmax(axis=1))

    def sum_by_cluster(self, weights: np.ndarray) -> np.ndarray:
        """Sum `weights`, draws by any axis by components, for each cluster. The last sum is of empty components."""
        cluster_ids = np.append(np.arange(self.components.shape[1]), -1)
        return weights @ (self.clusters[..., None] == cluster_ids)


def select_central_partition(labels: np.ndarray) -> np.ndarray:
    """Return the draw in `labels` with the lowest mean Binder loss to all draws, relabelled by decreasing size."""
    compact = np.stack([np.unique(draw_labels, return_inverse=True)[1] for draw_labels in labels])
    label_count = compact.max() + 1
    agreement = np.array(
        [[np.square(np.bincount(first * label_count + second)).sum() for second in compact] for first in compact]
    )
    central = compact[np.argmin(np.diag(agreement) - 2 * agreement.mean(axis=1))]
    return np.argsort(np.argsort(-np.bincount(central), kind="stable"))[central]
