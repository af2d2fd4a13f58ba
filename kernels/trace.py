"""Serialization of the arrays of a sampler state into one flat vector."""

import numpy as np

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.partition.state import Clusters


@kernel
def write_vector(state: np.ndarray, offset: int, values: np.ndarray) -> int:
    """Copy `values` into `state` at `offset`, and return the offset after them."""
    for j in range(len(values)):
        state[offset + j] = values[j]
    return offset + len(values)


@inlined
def write_table(state: np.ndarray, offset: int, table: np.ndarray) -> int:
    """Copy `table` into `state` at `offset` in row-major order, and return the offset after it."""
    for row in range(len(table)):
        for j in range(table.shape[1]):
            state[offset + row * table.shape[1] + j] = table[row, j]
    return offset + table.size


@inlined
def write_ordered_rows(state: np.ndarray, offset: int, table: np.ndarray, order: np.ndarray) -> int:
    """Copy the rows `table[order]` into `state` at `offset`, and return the offset after them."""
    for row in range(len(order)):
        for j in range(table.shape[1]):
            state[offset + row * table.shape[1] + j] = table[order[row], j]
    return offset + len(order) * table.shape[1]


@inlined
def write_labels(labels: np.ndarray, clusters: Clusters) -> None:
    """Fill `labels`, which may be empty, with the stick position of each unit's cluster."""
    for i in range(len(labels)):
        labels[i] = clusters.positions[clusters.labels[i]]
