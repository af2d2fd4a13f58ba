"""The log density of a mixture at many rows and draws, and a sample of each row's label."""

from typing import Any, NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import entry_point, inlined
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE, compute_log_density
from stickbreak.kernels.math.categorical import (
    accumulate_probabilities,
    pad_to_vector_width,
    sample_row_components,
    update_row_max,
)
from stickbreak.kernels.math.elementary import log_positive
from stickbreak.kernels.math.segments import Segments, gather_rows

MIN_MAJOR_LOG_WEIGHT = -6.0
PRUNING_MARGIN = 27.0
"""A component whose log density is this far below every row's maximum changes no result by more than 1e-11."""

PRUNING_MARGIN_FLOAT32 = 16.0
"""The pruning margin in single precision, for a tolerance of 1e-7."""


class MixtureScratch(NamedTuple):
    """Scratch space for one block of `ROW_BLOCK_SIZE` rows."""

    values: np.ndarray
    scores: np.ndarray
    row_max: np.ndarray
    row_sum: np.ndarray
    sampled_indices: np.ndarray
    evaluated_slots: np.ndarray

    @classmethod
    def create(cls, column_count: int, component_count: int, dtype: type[np.floating]) -> MixtureScratch:
        """Allocate scratch space, with scores of type `dtype`."""
        scores, (row_max, row_sum), (sampled_indices,) = (
            _allocate_buffers(component_count, dtype),
            _allocate_buffers(2, dtype),
            _allocate_buffers(1, np.int32),
        )
        return cls(
            _allocate_buffers(column_count, np.float64),
            scores,
            row_max,
            row_sum,
            sampled_indices,
            np.empty(component_count, np.int64),
        )


def allocate_aligned(count: int, length: int, dtype: type[np.number]) -> np.ndarray:
    """Return zeros of shape `(count, length)` aligned to 64 bytes, so that vector loads do not cross cache lines."""
    byte_count = count * length * np.dtype(dtype).itemsize
    memory = np.zeros(byte_count + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:byte_count].view(dtype).reshape(count, length)


def _allocate_buffers(count: int, dtype: type[np.number]) -> np.ndarray:
    return allocate_aligned(count, ROW_BLOCK_SIZE, dtype)


@entry_point
def evaluate_row_mixture(
    kernel: Any,
    log_weights: np.ndarray,
    log_peaks: np.ndarray,
    slots: np.ndarray,
    groups: Segments,
    values: np.ndarray,
    shifts: np.ndarray,
    keys: np.ndarray,
    out: np.ndarray,
    labels: np.ndarray,
    scratch: MixtureScratch,
) -> None:
    """Write the log densities to `out`, draws by rows. `shifts` may be empty.

    If `keys` holds a random stream key for each draw, also sample `labels`.
    """
    for draw in range(len(out)):
        for group in range(len(slots)):
            for start in range(groups.starts[group], groups.starts[group + 1], ROW_BLOCK_SIZE):
                rows = groups.rows[start : min(start + ROW_BLOCK_SIZE, groups.starts[group + 1])]
                load_rows(values, rows, shifts, draw, 0.0, scratch.values)
                evaluated_count = score_rows(
                    kernel, log_weights[draw, group], log_peaks, draw, slots[group], len(rows), scratch
                )
                for i in range(len(rows)):
                    scratch.row_max[i] += log_positive(scratch.row_sum[i])
                for i in range(len(rows)):
                    out[draw, rows[i]] = scratch.row_max[i]
                if len(keys):
                    sample_row_components(
                        scratch.scores,
                        scratch.row_sum,
                        scratch.sampled_indices,
                        evaluated_count,
                        len(rows),
                        keys[draw],
                        start,
                    )
                    for i in range(len(rows)):
                        labels[draw, rows[i]] = scratch.evaluated_slots[scratch.sampled_indices[i]]


@inlined
def load_rows(
    values: np.ndarray, rows: np.ndarray, shifts: np.ndarray, draw: int, offset: float, buffer: np.ndarray
) -> None:
    """Copy `rows` of `values` to `buffer`, subtracting `offset` and their `shifts` at `draw`."""
    gather_rows(values, rows, buffer)
    if len(shifts) or offset:
        for i in range(len(rows)):
            buffer[0, i] -= offset + (shifts[draw, rows[i]] if len(shifts) else 0.0)


@inlined
def score_rows(
    kernel: Any,
    log_weights: np.ndarray,
    log_peaks: np.ndarray,
    draw: int,
    slots: np.ndarray,
    size: int,
    scratch: MixtureScratch,
) -> int:
    """Accumulate the weighted densities of `size` rows in `scratch`, and return the number of components evaluated.

    A component with a log weight below `MIN_MAJOR_LOG_WEIGHT` is skipped if it is negligible beside the major ones.
    """
    evaluated_count, threshold, row_count, size = 0, -np.inf, size, pad_to_vector_width(size)
    for i in range(size):
        scratch.row_max[i] = -np.inf
    for is_minor in range(2):
        for k in range(len(slots)):
            if (log_weights[k] < MIN_MAJOR_LOG_WEIGHT) == is_minor and not (
                is_minor and log_weights[k] + log_peaks[draw, slots[k]] < threshold
            ):
                scores = scratch.scores[evaluated_count, :size]
                compute_log_density(
                    kernel, draw * log_peaks.shape[1] + slots[k], log_weights[k], scratch.values, 0, scores
                )
                update_row_max(scratch.row_max, scores)
                scratch.evaluated_slots[evaluated_count] = slots[k]
                evaluated_count += 1
        if not is_minor:
            threshold = np.inf
            for i in range(row_count):
                threshold = min(threshold, scratch.row_max[i])
            threshold -= PRUNING_MARGIN if scratch.row_max.itemsize == 8 else PRUNING_MARGIN_FLOAT32
    accumulate_probabilities(scratch.scores, scratch.row_max, scratch.row_sum, evaluated_count, size)
    return evaluated_count
