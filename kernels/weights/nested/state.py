"""The state of a nested Dirichlet process, and the workspace of its moves."""

from typing import NamedTuple

import numpy as np

from stickbreak.kernels.math.segments import Segments
from stickbreak.kernels.partition.allocation import CandidateSet
from stickbreak.kernels.partition.state import Clusters
from stickbreak.kernels.weights.nested.marginal_fractions import FractionWorkspace
from stickbreak.kernels.weights.stick_array import StickArray
from stickbreak.kernels.weights.stick_breaking import SticksBlock

BUFFER_CENTRE, BUFFER_CURVATURE, BUFFER_EXPONENT, BUFFER_PEAK, BUFFER_WEIGHT, BUFFER_PROPOSAL_SCORE = range(6)
"""Row indices of `GroupMoveWorkspace.buffers`."""
CLASS_OLD, CLASS_NEW, CLASS_SCRATCH = range(3)
"""Indices into the first axis of `GroupMoveWorkspace.moments`."""
VECTOR_LOOP_STRIDE = 32
"""The vectorized body of a loop runs only on complete chunks of this many elements."""


class GroupMoveWorkspace(NamedTuple):
    """The workspace of `try_group_move`.

    Attributes
    ----------
    quantiles
        Five standardized quantiles of each group, which define the distance between groups.
    moved_groups, rows, row_positions
        The groups that move, their rows, and the old and new stick positions of those rows.
    moments
        By position, the moments of the old class without the moved rows, of the new class, and of a scratch copy.
    buffers
        By position, the four parameters of the predictive density, then the proposal weights and scores.
    class_log_marginals
        Each class's cached log prior of the labels plus log evidence, or NaN if it is not computed yet.
    """

    quantiles: np.ndarray
    moved_groups: np.ndarray
    rows: np.ndarray
    row_positions: np.ndarray
    moments: np.ndarray
    buffers: np.ndarray
    class_log_marginals: np.ndarray
    identity_order: np.ndarray

    @classmethod
    def create(
        cls, groups: Segments, values: np.ndarray, component_count: int, moments_width: int, class_count: int
    ) -> GroupMoveWorkspace:
        """Allocate the workspace for `class_count` classes of `component_count` components."""
        sorted_values = np.concatenate(
            [np.sort(group_values) for group_values in np.split(values[groups.rows], groups.starts[1:-1])]
        )
        ranks = groups.starts[:-1, None] + np.diff(groups.starts)[:, None] * np.linspace(0.1, 0.9, 5)
        quantiles, rows = (
            sorted_values[np.minimum(ranks.astype(int), len(values) - 1)],
            np.zeros(len(values), np.uint32),
        )
        quantiles = (quantiles - quantiles.mean(axis=0)) / (quantiles.std(axis=0).mean() or 1.0)
        buffers = (
            np.zeros((2, len(values)), np.int32),
            np.zeros((3, component_count, moments_width)),
            np.zeros((6, max(component_count, class_count) + VECTOR_LOOP_STRIDE)),
        )
        return cls(
            quantiles,
            np.zeros(len(quantiles), np.uint32),
            rows,
            *buffers,
            np.zeros(class_count),
            np.arange(component_count, dtype=np.uint32),
        )


class NestedDpWeights(NamedTuple):
    """The state and prior of a `NestedWeightsPrior`. A class is a slot of `classes`, and owns the stick of that index.

    With shared atoms, a row's label is its atom, and its slot in `stick_array` is the label plus `stride` times its
    class. With class-specific atoms, `stride` is zero. `is_blocked_gibbs` selects blocked Gibbs sampling without moves.
    """

    class_sticks: SticksBlock
    classes: Clusters
    stick_array: StickArray
    groups: Segments
    candidates: CandidateSet
    move_workspace: GroupMoveWorkspace
    fraction_workspace: FractionWorkspace
    stride: int
    is_blocked_gibbs: bool
