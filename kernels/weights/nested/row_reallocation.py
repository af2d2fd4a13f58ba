"""The proposal that reallocates the rows of moved groups to the components of another class of a nested DP.

The classes' weights are marginalized, and so are class-specific atoms. This is sequential allocation: each row's label
is sampled from its predictive distribution given the preceding rows. Replaying the allocation in the old class gives
the probability of the reverse move.
"""

from math import log, sqrt
from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.interface import compute_log_evidence
from stickbreak.kernels.components.normal import approximate_predictive
from stickbreak.kernels.jit.decorators import as_index, inlined, kernel, reduction_kernel
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE
from stickbreak.kernels.math.elementary import exp_negative
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.math.segments import get_group_rows
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, add_observation, remove_observation
from stickbreak.kernels.weights.nested.state import (
    BUFFER_CENTRE,
    BUFFER_CURVATURE,
    BUFFER_EXPONENT,
    BUFFER_PEAK,
    BUFFER_PROPOSAL_SCORE,
    BUFFER_WEIGHT,
    CLASS_NEW,
    CLASS_OLD,
    CLASS_SCRATCH,
    VECTOR_LOOP_STRIDE,
    NestedDpWeights,
)
from stickbreak.kernels.weights.stick_breaking import compute_expected_weights, compute_labels_log_prior


@inlined
def collect_moved_rows(
    block: NestedDpWeights, labels: np.ndarray, old_class: int, moved_count: int, rng: Generator
) -> None:
    """Write the rows of the `moved_count` moved groups to the workspace in random order, with their old positions."""
    workspace, row_count = block.move_workspace, 0
    for group in workspace.moved_groups[:moved_count]:
        for row in get_group_rows(block.groups, group):
            index = sample_index(rng, row_count + 1)
            workspace.rows[row_count] = workspace.rows[index]
            workspace.rows[index], row_count = row, row_count + 1
    for index in range(row_count):
        workspace.row_positions[CLASS_OLD, index] = block.stick_array.positions[
            labels[workspace.rows[index]] + old_class * block.stride
        ]


@inlined
def _copy_rows(source: np.ndarray, source_indices: np.ndarray, target: np.ndarray, target_indices: np.ndarray) -> None:
    for i in range(len(source_indices)):
        for j in range(source.shape[1]):
            target[target_indices[i], j] = source[source_indices[i], j]


@inlined
def propose_reallocation(
    block: NestedDpWeights, atoms: Any, old_class: int, new_class: int, row_count: int, rng: Generator
) -> float:
    """Allocate the moved rows, and return the log acceptance ratio without the prior and proposal of the classes."""
    workspace, stick_array = block.move_workspace, block.stick_array
    _copy_rows(
        stick_array.moments, stick_array.order[old_class], workspace.moments[CLASS_OLD], workspace.identity_order
    )
    _copy_rows(
        stick_array.moments, stick_array.order[new_class], workspace.moments[CLASS_NEW], workspace.identity_order
    )
    for side, slot in ((CLASS_OLD, old_class), (CLASS_NEW, new_class)):
        if np.isnan(workspace.class_log_marginals[slot]):
            workspace.class_log_marginals[slot] = _compute_class_log_marginal(block, atoms, side, rng)
    log_ratio = -workspace.class_log_marginals[old_class] - workspace.class_log_marginals[new_class]
    for i in range(row_count):
        remove_observation(
            workspace.moments[CLASS_OLD], workspace.row_positions[CLASS_OLD, i], atoms.values[0, workspace.rows[i]]
        )
    _copy_rows(
        workspace.moments[CLASS_OLD],
        workspace.identity_order,
        workspace.moments[CLASS_SCRATCH],
        workspace.identity_order,
    )
    log_ratio += _allocate_moved_rows(block, atoms, CLASS_SCRATCH, row_count, rng)
    if log_ratio == -np.inf:
        return log_ratio
    log_ratio -= _allocate_moved_rows(block, atoms, CLASS_NEW, row_count, rng)
    return (
        log_ratio
        + _compute_class_log_marginal(block, atoms, CLASS_OLD, rng)
        + _compute_class_log_marginal(block, atoms, CLASS_NEW, rng)
    )


@kernel
def _compute_class_log_marginal(block: NestedDpWeights, atoms: Any, side: int, rng: Generator) -> float:
    """Return the log prior of the labels in the class `side`, plus its log evidence if atoms are class-specific."""
    moments, sticks, row_count, total = block.move_workspace.moments[side], block.stick_array.sticks, 0.0, 0.0
    for position in range(len(moments)):
        row_count += moments[position, MOMENTS_COUNT]
        if moments[position, MOMENTS_COUNT] and not block.stride:
            total += compute_log_evidence(atoms, moments, position, 0, rng)
    return total + compute_labels_log_prior(sticks, block.move_workspace.identity_order, moments, row_count)


@inlined
def _fit_predictive(block: NestedDpWeights, atoms: Any, moments: np.ndarray, position: int) -> None:
    buffers = block.move_workspace.buffers
    if block.stride:
        atom = atoms.kernel.table[block.stick_array.order[0, position]]
        buffers[BUFFER_CENTRE, position], buffers[BUFFER_CURVATURE, position] = (
            atom[COMPONENT_MEAN],
            0.5 / atom[COMPONENT_VARIANCE],
        )
        buffers[BUFFER_PEAK, position] = 1 / sqrt(atom[COMPONENT_VARIANCE])
    else:
        centre, squared_scale, nu = approximate_predictive(atoms, moments, position)
        buffers[BUFFER_CENTRE, position], buffers[BUFFER_CURVATURE, position] = centre, 1 / (nu * squared_scale)
        buffers[BUFFER_EXPONENT, position], buffers[BUFFER_PEAK, position] = (
            (nu + 1) / 2,
            (1 - 1 / (4 * nu + 1)) / sqrt(squared_scale),
        )


@reduction_kernel
def _score_row(buffers: np.ndarray, position_count: int, y: float, has_shared_atoms: bool) -> float:
    """Compute the proposal scores of `y` at the first `position_count` positions, and return their sum.

    The density is normal with `has_shared_atoms`, and otherwise Student-t. The latter uses an approximate logarithm,
    which vectorizes and is sufficient for a proposal.
    """
    total, scores = 0.0, buffers[BUFFER_PROPOSAL_SCORE]
    centres, curvatures, exponents, peaks, weights = (
        buffers[BUFFER_CENTRE],
        buffers[BUFFER_CURVATURE],
        buffers[BUFFER_EXPONENT],
        buffers[BUFFER_PEAK],
        buffers[BUFFER_WEIGHT],
    )
    for k in range(-(-position_count // VECTOR_LOOP_STRIDE) * VECTOR_LOOP_STRIDE):
        log_drop = curvatures[k] * (y - centres[k]) ** 2
        if not has_shared_atoms:
            root = sqrt(1 + log_drop)
            ratio = (root - 1) / (root + 1)
            log_drop = exponents[k] * 4 * ratio * (1 + ratio**2 * (1 / 3 + ratio**2 * 0.3))
        scores[k] = weights[k] * peaks[k] * exp_negative(-log_drop) + 1e-300
        total += scores[k] if k < position_count else 0.0
    return total


@inlined
def _compute_proposal_weights(block: NestedDpWeights, moments: np.ndarray) -> int:
    """Set each position's proposal weight to its expected weight in units of rows.

    Return the number of leading positions that the proposal includes.
    """
    weights, sticks, row_count, used_count = (
        block.move_workspace.buffers[BUFFER_WEIGHT],
        block.stick_array.sticks,
        0.0,
        0,
    )
    for position in range(len(moments)):
        row_count += moments[position, MOMENTS_COUNT]
        used_count = position + 1 if moments[position, MOMENTS_COUNT] else used_count
    compute_expected_weights(sticks, block.move_workspace.identity_order, moments, row_count, weights)
    for position in range(len(moments)):
        weights[position] *= row_count + 1 + sticks.alpha[0]
    return min(len(moments), (used_count + 15) // 8 * 8)


@kernel
def _allocate_moved_rows(block: NestedDpWeights, atoms: Any, side: int, row_count: int, rng: Generator) -> float:
    """Sample the moved rows' positions if `side` is `CLASS_NEW`, or else replay their old positions.

    Return the log probability of the allocation, minus the rows' log density if the atoms are shared.
    """
    workspace, moments, buffers = block.move_workspace, block.move_workspace.moments[side], block.move_workspace.buffers
    position_count, fitted_count, log_probability, product = _compute_proposal_weights(block, moments), 0, 0.0, 1.0
    for i in range(row_count):
        while fitted_count < position_count:
            _fit_predictive(block, atoms, moments, fitted_count)
            fitted_count += 1
        y, position = atoms.values[0, workspace.rows[i]], as_index(workspace.row_positions[CLASS_OLD, i])
        total_score = _score_row(buffers, position_count, y, block.stride > 0)
        if side == CLASS_NEW:
            position, threshold = 0, rng.random() * total_score - buffers[BUFFER_PROPOSAL_SCORE, 0]
            while threshold >= 0 and position < position_count - 1:
                position += 1
                threshold -= buffers[BUFFER_PROPOSAL_SCORE, position]
            workspace.row_positions[CLASS_NEW, i] = position
        if position >= position_count:
            return -np.inf
        probability = buffers[BUFFER_PROPOSAL_SCORE, position] / total_score
        add_observation(moments, position, atoms.values, workspace.rows[i], 1)
        buffers[BUFFER_WEIGHT, position] += 1
        if moments[position, MOMENTS_COUNT] == 1:
            position_count = _compute_proposal_weights(block, moments)
        if block.stride:
            log_probability += buffers[BUFFER_CURVATURE, position] * (y - buffers[BUFFER_CENTRE, position]) ** 2
            probability /= buffers[BUFFER_PEAK, position]
        elif moments[position, MOMENTS_COUNT] < 16 or int(moments[position, MOMENTS_COUNT]) % 4 == 0:
            _fit_predictive(block, atoms, moments, position)
        if not (1e-100 < product < 1e100 and 1e-100 < probability < 1e100):
            log_probability, product = log_probability + log(product), 1.0
        product *= probability
    return log_probability + log(product)


@inlined
def commit_group_move(
    block: NestedDpWeights, labels: np.ndarray, old_class: int, new_class: int, moved_count: int, row_count: int
) -> None:
    """Apply an accepted move: update the moments, the classes of the moved groups, and the labels of their rows."""
    workspace, stick_array = block.move_workspace, block.stick_array
    _copy_rows(
        workspace.moments[CLASS_OLD], workspace.identity_order, stick_array.moments, stick_array.order[old_class]
    )
    _copy_rows(
        workspace.moments[CLASS_NEW], workspace.identity_order, stick_array.moments, stick_array.order[new_class]
    )
    workspace.class_log_marginals[old_class] = workspace.class_log_marginals[new_class] = np.nan
    for group in workspace.moved_groups[:moved_count]:
        block.classes.labels[group] = new_class
    for i in range(row_count):
        labels[workspace.rows[i]] = (
            stick_array.order[new_class, workspace.row_positions[CLASS_NEW, i]] - new_class * block.stride
        )
