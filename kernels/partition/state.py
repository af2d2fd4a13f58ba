"""The partition of units (rows or subjects) into clusters.

A cluster is stored in a *slot*, which indexes its parameters and moments. Its *position* is its index in the
stick-breaking order, which is the model's label. Relabelling changes only positions, so it has no cost per row.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.interface import PROPOSAL_SLOT_COUNT, get_dimension
from stickbreak.kernels.jit.decorators import inlined, kernel, view_kernel
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, add_observation

SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY, SLOTS_ACTIVE = 0, 1, 2
"""Row indices of `Clusters.slot_lists`."""
MIN_EXPECTED_COUNT = 0.05
"""A component is active if its weight times the number of units exceeds this value."""
EXHAUSTIVE_COST = 0.25
"""The mean number of components that exhaustive sweeps add to the cost of an allocation step."""


class Clusters(NamedTuple):
    """A partition, with the moments and weight of each slot.

    Attributes
    ----------
    labels, rows
        Each unit's slot, and the units in this partition. In one stick of a `StickArray`, `rows` is a subset.
    order, positions
        The slot at each position, and the position of each slot.
    slot_lists, list_lengths
        Three lists of slots and their lengths: occupied slots, empty slots whose atoms must be sampled, and active
        slots, which are the candidates of the allocation step.
    min_weight
        The weight above which a slot is active.
    """

    labels: np.ndarray
    rows: np.ndarray
    moments: np.ndarray
    weights: np.ndarray
    order: np.ndarray
    positions: np.ndarray
    slot_lists: np.ndarray
    list_lengths: np.ndarray
    min_weight: float

    @classmethod
    def create(cls, unit_count: int, slot_count: int, moments_width: int) -> Clusters:
        """Allocate a partition of `unit_count` units into `slot_count` slots, with `order` set to the identity."""
        labels, rows = np.zeros(unit_count, np.uint32), np.arange(unit_count, dtype=np.uint32)
        order, positions = np.tile(np.arange(slot_count, dtype=np.uint32), (2, 1))  # Unsigned indices need no wrapping.
        list_arrays, min_weight = (
            (np.zeros((3, slot_count), np.uint32), np.zeros(3, np.int64)),
            compute_min_weight(unit_count, slot_count),
        )
        return cls(
            labels,
            rows,
            np.zeros((slot_count + PROPOSAL_SLOT_COUNT, moments_width)),
            np.ones(slot_count + PROPOSAL_SLOT_COUNT),
            order,
            positions,
            *list_arrays,
            min_weight,
        )

    def load_labels(self, labels: np.ndarray) -> None:
        """Copy `labels` into the partition, and reset `order` and `positions` to the identity."""
        self.labels[:] = labels
        self.order[:] = self.positions[:] = np.arange(len(self.order))


@view_kernel
def get_slot_list(clusters: Clusters, list_index: int) -> np.ndarray:
    """Return a view of the slot list `list_index`, one of the `SLOTS_*` constants."""
    return clusters.slot_lists[list_index, : clusters.list_lengths[list_index]]


@inlined
def append_slot(clusters: Clusters, list_index: int, slot: int) -> None:
    """Append `slot` to the slot list `list_index`."""
    clusters.slot_lists[list_index, clusters.list_lengths[list_index]] = slot
    clusters.list_lengths[list_index] += 1


def compute_min_weight(unit_count: int, slot_count: int) -> float:
    """Return the weight above which a slot is active. It is below `1 / slot_count`, so one slot always is."""
    return MIN_EXPECTED_COUNT / max(unit_count, slot_count * 2 * MIN_EXPECTED_COUNT)


@inlined
def sample_is_exhaustive(clusters: Clusters, rng: Generator) -> bool:
    """Return whether this sweep makes every slot active, so that rows can enter and exit slots of tiny weight."""
    return rng.random() * len(clusters.order) < EXHAUSTIVE_COST


@inlined
def is_fully_active(clusters: Clusters) -> bool:
    """Return whether every slot is active."""
    return clusters.list_lengths[SLOTS_ACTIVE] == len(clusters.order)


@kernel
def compute_total_count(clusters: Clusters) -> float:
    """Return the sum of the counts of the occupied slots."""
    total = 0.0
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        total += clusters.moments[slot, MOMENTS_COUNT]
    return total


@kernel
def compute_statistics(clusters: Clusters, atoms: Any, offset: int) -> None:
    """Recompute the moments and the list of occupied slots. A unit's slot is its label plus `offset`."""
    moments, labels, values = clusters.moments, clusters.labels, atoms.values
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        moments[slot, MOMENTS_COUNT] = 0
    clusters.list_lengths[SLOTS_OCCUPIED] = 0
    for i in clusters.rows:
        slot = labels[i] + np.uint32(offset)
        if moments[slot, MOMENTS_COUNT] == 0:
            append_slot(clusters, SLOTS_OCCUPIED, slot)
        add_observation(moments, slot, values, i, get_dimension(atoms))
