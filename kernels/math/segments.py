"""Row indices sorted by group, so that ragged groups need no padding."""

from typing import NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import inlined, view_kernel


class Segments(NamedTuple):
    """The row indices sorted by group, and the offset of each group in `rows`."""

    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_group_index(cls, group_index: np.ndarray, group_count: int) -> Segments:
        """Sort rows by `group_index`, cast to a small integer dtype that NumPy sorts in linear time."""
        rows = np.argsort(group_index.astype(np.min_scalar_type(group_count)), kind="stable").astype(np.uint32)
        return cls(rows, np.append(0, np.cumsum(np.bincount(group_index, minlength=group_count))))


@view_kernel
def get_group_rows(segments: Segments, group: int) -> np.ndarray:
    """Return the row indices of `group`."""
    return segments.rows[segments.starts[group] : segments.starts[group + 1]]


@inlined
def gather_rows(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Copy `values[:, rows]` to `out[:, : len(rows)]`."""
    for column in range(len(values)):
        for i in range(len(rows)):
            out[column, i] = values[column, rows[i]]
