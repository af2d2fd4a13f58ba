"""Point estimation of a partition by greedy minimization of the posterior expected loss.

The loss between two partitions is the sum of `f` over the cluster sizes of both, minus twice its sum over the cells of
their contingency table. `f(n) = n log n` yields the variation of information, and `n^2` Binder's loss. No rows-by-rows
matrix is needed.
"""

import numba
import numpy as np
from scipy.special import xlogy

from stickbreak.kernels.jit.caching import cache_on_disk
from stickbreak.models.inputs.validation import check_choice

START_COUNT = 4
INITIAL_EMPTY_CLUSTERS, MAX_EMPTY_CLUSTERS = 3, 48
SUBSAMPLE_SIZE = 4_000
"""With over twice this many rows, the starts are run on a subsample, and only the best is refined on all rows."""


def minimize_expected_loss(draws: np.ndarray, loss: str = "vi") -> np.ndarray:
    """Return the labels that minimize the mean `loss` to `draws`, draws by rows. The largest cluster has label 0."""
    compact = np.stack([np.cumsum(np.bincount(labels) > 0)[labels] - 1 for labels in draws]).astype(np.int16)
    row_draws, n_rows = np.ascontiguousarray(compact.T), draws.shape[1]
    starts, f = (
        [np.zeros(n_rows), *compact[np.linspace(0, len(draws) - 1, START_COUNT).astype(int)]],
        _tabulate_loss_terms(n_rows, loss),
    )
    if is_subsampled := n_rows > 2 * SUBSAMPLE_SIZE:
        rows = np.random.default_rng(0).choice(n_rows, SUBSAMPLE_SIZE, replace=False)
        starts = [
            _extend_partition(compact[:: -(-len(draws) // 50)], rows, minimize_expected_loss(compact[:, rows], loss))
        ]
    best_labels, min_loss = np.zeros(n_rows, np.int64), np.inf
    for start in starts:
        labels, empty_count, is_full = start.astype(np.int64), INITIAL_EMPTY_CLUSTERS, True
        while is_full and empty_count <= MAX_EMPTY_CLUSTERS:
            contingency = np.zeros((len(draws), int(compact.max()) + 1, labels.max() + 1 + empty_count), np.int32)
            final_loss = _run_greedy_search(row_draws, labels, contingency, f)
            empty_count, is_full = 2 * empty_count, bool(contingency[0].any(axis=0).all()) and not is_subsampled
        if final_loss < min_loss:
            best_labels, min_loss = labels, final_loss
    _, first_rows, inverse, sizes = np.unique(best_labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first_rows, -sizes)))[inverse]


def compute_partition_distances(estimate: np.ndarray, draws: np.ndarray, loss: str) -> np.ndarray:
    """Return the `loss` from `estimate` to each draw: in bits, or as the fraction of ordered pairs that disagree."""
    f, cluster_count = _tabulate_loss_terms(len(estimate), loss), estimate.max() + 1
    sums = [
        f[np.bincount(labels)].sum() - 2 * f[np.bincount(labels.astype(int) * cluster_count + estimate)].sum()
        for labels in draws
    ]
    return (
        np.maximum(f[np.bincount(estimate)].sum() + np.array(sums), 0)
        / len(estimate)
        / (np.log(2) if loss == "vi" else len(estimate))
    )


def _extend_partition(draws: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Extend the `labels` of the subsample `rows` to all rows, by co-clustering frequency in `draws`."""
    inverse_sizes, votes = 1 / np.bincount(labels), np.zeros((draws.shape[1], labels.max() + 1), np.float32)
    for draw_labels in draws:
        overlaps = np.zeros((draw_labels.max() + 1, len(inverse_sizes)), np.float32)
        np.add.at(overlaps, (draw_labels[rows], labels), inverse_sizes[labels] ** 0.5)
        votes += overlaps[draw_labels]
    return votes.argmax(axis=1)


def _tabulate_loss_terms(n_rows: int, loss: str) -> np.ndarray:
    check_choice("loss", loss, ("vi", "binder"))
    sizes = np.arange(n_rows + 2.0)
    return xlogy(sizes, sizes) if loss == "vi" else sizes**2


@cache_on_disk
@numba.njit(nogil=True)
def _run_greedy_search(row_draws: np.ndarray, labels: np.ndarray, contingency: np.ndarray, f: np.ndarray) -> float:
    """Reassign rows and merge clusters in `labels` while the loss falls. Return the loss up to a constant."""
    sizes = np.zeros(contingency.shape[2], np.int64)
    for i in range(len(labels)):
        _update_counts(row_draws[i], labels[i], 1, contingency, sizes)
    while _reassign_rows(row_draws, labels, contingency, sizes, f) > len(labels) // 1_000 or _merge_best_pair(
        labels, contingency, sizes, f
    ):
        pass
    loss = 0.0
    for cluster in range(len(sizes)):
        loss += f[sizes[cluster]]
        for draw in range(contingency.shape[0]):
            for k in range(contingency.shape[1]):
                loss -= 2 * f[contingency[draw, k, cluster]] / len(contingency)
    return loss


@numba.njit(inline="always")
def _update_counts(
    row_labels: np.ndarray, cluster: int, change: int, contingency: np.ndarray, sizes: np.ndarray
) -> None:
    sizes[cluster] += change
    for draw in range(len(row_labels)):
        contingency[draw, row_labels[draw], cluster] += change


@numba.njit
def _reassign_rows(
    row_draws: np.ndarray, labels: np.ndarray, contingency: np.ndarray, sizes: np.ndarray, f: np.ndarray
) -> int:
    move_count, increments, overlap_terms = 0, np.diff(f), np.empty(len(sizes))
    for i in range(len(labels)):
        row_labels, current, current_term = row_draws[i], labels[i], 0.0
        overlap_terms[:] = 0
        for draw in range(len(row_labels)):
            counts = contingency[draw, row_labels[draw]]
            current_term += increments[counts[current] - 1]
            for cluster in range(len(sizes)):
                overlap_terms[cluster] += increments[np.uint32(counts[cluster])]
        best, min_cost = current, increments[sizes[current] - 1] - 2 * current_term / len(row_labels)
        for cluster in range(len(sizes)):
            cost = increments[sizes[cluster]] - 2 * overlap_terms[cluster] / len(row_labels)
            if cluster != current and cost < min_cost - 1e-9:
                best, min_cost = cluster, cost
        if best != current:
            _update_counts(row_labels, current, -1, contingency, sizes)
            _update_counts(row_labels, best, 1, contingency, sizes)
            labels[i], move_count = best, move_count + 1
    return move_count


@numba.njit
def _merge_best_pair(labels: np.ndarray, contingency: np.ndarray, sizes: np.ndarray, f: np.ndarray) -> bool:
    min_change, target, source = -1e-9, 0, 0
    for first in range(len(sizes)):
        for second in range(first if sizes[first] else 0):
            change = f[sizes[first] + sizes[second]] - f[sizes[first]] - f[sizes[second]]
            for draw in range(contingency.shape[0] if sizes[second] else 0):
                for k in range(contingency.shape[1]):
                    first_count, second_count = contingency[draw, k, first], contingency[draw, k, second]
                    change -= 2 * (f[first_count + second_count] - f[first_count] - f[second_count]) / len(contingency)
            if change < min_change:
                min_change, target, source = change, first, second
    if target == source:
        return False
    for i in range(len(labels)):
        labels[i] = target if labels[i] == source else labels[i]
    for draw in range(contingency.shape[0]):
        for k in range(contingency.shape[1]):
            contingency[draw, k, target], contingency[draw, k, source] = (
                contingency[draw, k, target] + contingency[draw, k, source],
                0,
            )
    sizes[target], sizes[source] = sizes[target] + sizes[source], 0
    return True
