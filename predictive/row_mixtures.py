"""Numeric mixtures that allocate single rows, at a batch of posterior draws."""

from dataclasses import dataclass, replace

import numpy as np

from stickbreak.kernels.likelihood.row_mixture import MixtureScratch, evaluate_row_mixture
from stickbreak.kernels.math.segments import Segments
from stickbreak.predictive.families import Family


@dataclass(frozen=True)
class Mixtures:
    """A set of mixtures at each draw, and rows that each follow one of them.

    Attributes
    ----------
    weights
        Draws by mixtures by positions.
    slots
        Mixtures by positions: the index into `components` of each weight.
    mixture_index
        Each row's mixture, or a single entry for all rows.
    shifts
        Draws by rows, or draws by 1.
    """

    weights: np.ndarray
    slots: np.ndarray
    components: Family
    mixture_index: np.ndarray
    shifts: np.ndarray
    is_log_scale: bool

    @classmethod
    def from_disjoint_components(
        cls, weights: np.ndarray, components: Family, mixture_index: np.ndarray, shifts: np.ndarray, is_log_scale: bool
    ) -> Mixtures:
        """Create mixtures that share no components. The leading axes of `components.table` match `weights`."""
        slots = np.arange(weights[0].size).reshape(weights.shape[1:])
        flat_components = type(components)(components.table.reshape(len(weights), slots.size, -1))
        return cls(weights, slots, flat_components, mixture_index, shifts, is_log_scale)

    @property
    def n_rows(self) -> int:
        """The number of rows, which is 1 if `mixture_index` and `shifts` are both broadcast."""
        return max(len(self.mixture_index), self.shifts.shape[1])

    def repeat_rows(self, repeat_count: int) -> Mixtures:
        """Return a copy with each row repeated `repeat_count` times."""
        mixture_index, shifts = np.broadcast_arrays(self.mixture_index, self.shifts)
        return replace(
            self,
            mixture_index=np.repeat(mixture_index[0], repeat_count),
            shifts=np.repeat(shifts, repeat_count, axis=1),
        )

    def gather_components(self) -> Family:
        """Return `components` indexed by `slots`: draws by mixtures by positions."""
        return type(self.components)(self.components.table[:, self.slots])

    def compute_log_density(self, y: np.ndarray) -> np.ndarray:
        """Return the log density of each row of `y`, on the original scale of `y`: draws by rows."""
        return self.evaluate_and_allocate(y, np.empty(0, np.uint64))[0]

    def evaluate_and_allocate(
        self, y: np.ndarray, rng_keys: np.ndarray, precision: type[np.floating] = np.float64
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log density and, if `rng_keys` has a key per draw, a sample of each row's component."""
        values, shifts = self.prepare_kernel_rows(y)
        log_density, labels = (
            np.empty((len(self.weights), len(y)), precision),
            np.empty((len(rng_keys), len(y)), np.int32),
        )
        segments = Segments.from_group_index(np.broadcast_to(self.mixture_index, len(y)), len(self.slots))
        scratch = self.create_scratch(len(values), precision)
        evaluate_row_mixture(
            *self.prepare_kernel_parameters(), segments, values, shifts, rng_keys, log_density, labels, scratch
        )
        if self.is_log_scale:
            log_density -= values.sum(axis=0)
        return log_density, labels

    def prepare_kernel_parameters(self) -> tuple[object, np.ndarray, np.ndarray, np.ndarray]:
        """Return the kernel, log weights, log density bounds and slots, as arguments for compiled code."""
        return (
            self.components.create_kernel(),
            compute_log_weights(self.weights),
            self.components.compute_log_density_bounds(),
            ensure_contiguous(self.slots),
        )

    def prepare_kernel_rows(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `y` and their shifts, as arguments for compiled code. All-zero shifts become empty."""
        shifts = np.broadcast_to(self.shifts, (len(self.weights), len(y))) if self.shifts.any() else np.empty((0, 0))
        return self.components.prepare_values(np.log(y) if self.is_log_scale else y), ensure_contiguous(
            shifts.astype(float, copy=False)
        )

    def create_scratch(self, column_count: int, precision: type[np.floating] = np.float64) -> MixtureScratch:
        """Allocate scratch buffers for values with `column_count` columns."""
        return MixtureScratch.create(column_count, self.slots.shape[1], precision)


def ensure_contiguous(array: np.ndarray) -> np.ndarray:
    """Return `array`, copied unless it is C-contiguous, writeable and not a view. Kernels compile for one layout."""
    return array if array.flags.c_contiguous and array.flags.writeable and array.base is None else array.copy("C")


def compute_log_weights(weights: np.ndarray) -> np.ndarray:
    """Return the logarithm of `weights`, without a warning for zeros."""
    with np.errstate(divide="ignore"):
        return np.log(weights, dtype=float, order="C")
