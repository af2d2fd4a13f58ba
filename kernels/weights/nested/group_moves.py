"""Metropolis-Hastings moves of groups between the classes of a nested Dirichlet process, or into an empty class.

A class sampled from the prior fits no group, so Gibbs sampling almost never occupies a new class. These collapsed
reassignment and split-merge moves select the groups and their new class with the weights marginalized, and
`row_reallocation` proposes the labels of their rows in that class.
"""

from math import log, sqrt
from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import as_index, inlined, kernel
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.math.segments import get_group_rows
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.partition.merge_selection import sample_weighted_index
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT
from stickbreak.kernels.weights.nested.row_reallocation import (
    collect_moved_rows,
    commit_group_move,
    propose_reallocation,
)
from stickbreak.kernels.weights.nested.state import BUFFER_PROPOSAL_SCORE, BUFFER_WEIGHT, NestedDpWeights
from stickbreak.kernels.weights.stick_breaking import compute_expected_weights, compute_labels_log_prior

MAX_MEAN_REALLOCATED_ROWS = 150
"""Moves of many rows are skipped at random, so that an attempt reallocates at most this many rows on average."""

MOVED_GROUP_THRESHOLD = 5
"""Moves of more groups than this are thinned, and single moves between two larger classes are left to Gibbs steps."""

DISTANCE_OFFSET = 0.01
"""Added to squared distances between groups, to keep their ratios and reciprocals finite."""


@inlined
def _compute_squared_distance(quantiles: np.ndarray, first: int, second: int) -> float:
    total = 0.0
    for j in range(quantiles.shape[1]):
        total += (quantiles[first, j] - quantiles[second, j]) ** 2
    return total


@inlined
def _select_moved_groups(
    block: NestedDpWeights, moved_group: int, anchor_group: int, rng: Generator
) -> tuple[int, float]:
    """Append the groups that move with `moved_group` to `moved_groups` in the workspace.

    Return the number of moved groups, and the log probability that a split selects exactly those.
    """
    labels, workspace, moved_count, log_probability, product = block.classes.labels, block.move_workspace, 1, 0.0, 1.0
    is_split = labels[moved_group] == labels[anchor_group]
    for group in range(len(labels)):
        if (
            group != moved_group
            and group != anchor_group
            and (labels[group] == labels[moved_group] or labels[group] == labels[anchor_group])
        ):
            moved_distance, anchor_distance = (
                _compute_squared_distance(workspace.quantiles, group, moved_group),
                _compute_squared_distance(workspace.quantiles, group, anchor_group),
            )
            probability = 0.02 + 0.96 / (
                1 + ((moved_distance + DISTANCE_OFFSET) / (anchor_distance + DISTANCE_OFFSET)) ** 2
            )
            is_moved = rng.random() < probability if is_split else labels[group] == labels[moved_group]
            workspace.moved_groups[moved_count] = group
            moved_count, product = moved_count + is_moved, product * (probability if is_moved else 1 - probability)
            if product < 1e-200:
                log_probability, product = log_probability + log(product), 1.0
    return moved_count, log_probability + log(product)


@inlined
def _compute_class_log_prior(block: NestedDpWeights) -> float:
    classes, class_sticks = block.classes, block.class_sticks
    return compute_labels_log_prior(class_sticks, classes.order, classes.moments, float(len(classes.labels)))


@inlined
def _select_empty_class(
    block: NestedDpWeights, forced_class: int, group_count: float, rng: Generator
) -> tuple[int, float]:
    """Sample an empty class in proportion to its expected weight, and return it with its log probability.

    If `forced_class` is not negative, use it instead of sampling. The class is -1 if no empty class has weight.
    """
    classes, probabilities, total = (
        block.classes,
        block.move_workspace.buffers[BUFFER_WEIGHT, : len(block.classes.order)],
        0.0,
    )
    compute_expected_weights(block.class_sticks, classes.order, classes.moments, group_count, probabilities)
    for position in range(len(probabilities)):
        probabilities[position] *= classes.moments[classes.order[position], MOMENTS_COUNT] == 0
        total += probabilities[position]
    position = (
        sample_weighted_index(probabilities, total, rng)
        if forced_class < 0
        else as_index(classes.positions[forced_class])
    )
    return as_index(classes.order[position]) if total else -1, log(probabilities[position] / total)


@inlined
def _sample_group(block: NestedDpWeights, rng: Generator) -> int:
    """Sample a group uniformly or, with probability 1/2, from a uniformly sampled class, to favour small classes."""
    classes, group = block.classes, sample_index(rng, len(block.classes.labels))
    if rng.random() < 0.5:
        while rng.random() * classes.moments[classes.labels[group], MOMENTS_COUNT] >= 1:
            group = sample_index(rng, len(classes.labels))
    return group


@inlined
def _compute_group_log_probability(block: NestedDpWeights, class_size: float, occupied_count: int) -> float:
    """Return the log probability, up to a constant, that `_sample_group` returns a given group of a class."""
    return log(1 / len(block.classes.labels) + 1 / (occupied_count * class_size))


@inlined
def _propose_target_class(block: NestedDpWeights, moved_group: int, rng: Generator) -> tuple[int, float]:
    """Sample a class for `moved_group` by similarity, and return it with the log ratio of reverse to forward proposal.

    The group's current class stands for a move to an empty class.
    """
    labels, class_moments, quantiles = block.classes.labels, block.classes.moments, block.move_workspace.quantiles
    similarities, old_class, total, other_class_count = (
        block.move_workspace.buffers[BUFFER_PROPOSAL_SCORE, : len(block.classes.order)],
        as_index(labels[moved_group]),
        0.0,
        0,
    )
    for slot in range(len(similarities)):
        similarities[slot] = 0.0
    for group in range(len(labels)):
        similarities[labels[group]] += (group != moved_group) / (
            _compute_squared_distance(quantiles, group, moved_group) + DISTANCE_OFFSET
        ) ** 2
    for slot in range(len(similarities)):
        if similarities[slot]:
            similarities[slot] = sqrt(similarities[slot] / (class_moments[slot, MOMENTS_COUNT] - (slot == old_class)))
            total, other_class_count = total + similarities[slot], other_class_count + 1
    # A singleton class is one more option. Probabilities are normalized over all options but the current one.
    singleton_weight, remaining_count = total / 3, class_moments[old_class, MOMENTS_COUNT] - 1
    current_weight, similarities[old_class] = (
        similarities[old_class] if remaining_count else singleton_weight,
        singleton_weight if remaining_count else 0.0,
    )
    new_class = sample_weighted_index(similarities, total + singleton_weight - current_weight, rng)
    log_selection_ratio = (
        _compute_group_log_probability(block, 1.0, other_class_count + 1)
        if new_class == old_class
        else _compute_group_log_probability(block, class_moments[new_class, MOMENTS_COUNT] + 1, other_class_count)
    )
    log_selection_ratio -= _compute_group_log_probability(
        block, remaining_count + 1, other_class_count + (remaining_count == 0)
    )
    return new_class, log_selection_ratio + log(
        current_weight
        * (total + singleton_weight - current_weight)
        / (similarities[new_class] * (total + singleton_weight - similarities[new_class]))
    )


@kernel
def try_group_move(
    block: NestedDpWeights, atoms: Any, labels: np.ndarray, is_split_merge: bool, rng: Generator
) -> bool:
    """Propose to move one group to another or an empty class, and return whether the move is accepted.

    With `is_split_merge`, sample two groups instead, and propose to split their common class or merge their two
    classes.
    """
    classes, group_count, class_moments = block.classes, len(block.classes.labels), block.classes.moments
    moved_group, moved_count, row_count = (
        sample_index(rng, group_count) if is_split_merge else _sample_group(block, rng),
        1,
        0,
    )
    block.move_workspace.moved_groups[0], old_class = moved_group, as_index(classes.labels[moved_group])
    if is_split_merge:
        anchor_group = (moved_group + 1 + sample_index(rng, group_count - 1)) % group_count
        new_class, (moved_count, log_selection) = (
            as_index(classes.labels[anchor_group]),
            _select_moved_groups(block, moved_group, anchor_group, rng),
        )
        log_ratio = -log_selection if new_class == old_class else log_selection
    else:
        new_class, log_ratio = _propose_target_class(block, moved_group, rng)
    for group in block.move_workspace.moved_groups[:moved_count]:
        row_count += len(get_group_rows(block.groups, group))
    # Both early exits are symmetric in a move and its reverse, so they preserve detailed balance.
    if row_count * max(moved_count / MOVED_GROUP_THRESHOLD, 1.0) * rng.random() > MAX_MEAN_REALLOCATED_ROWS:
        return False
    if (
        not is_split_merge
        and old_class != new_class
        and min(class_moments[old_class, MOMENTS_COUNT] - 1, class_moments[new_class, MOMENTS_COUNT])
        > MOVED_GROUP_THRESHOLD
    ):
        return False
    collect_moved_rows(block, labels, old_class, moved_count, rng)
    log_ratio -= _compute_class_log_prior(block)
    class_moments[old_class, MOMENTS_COUNT] -= moved_count
    if old_class == new_class:
        new_class, log_class_probability = _select_empty_class(block, -1, float(group_count - moved_count), rng)
        log_ratio -= log_class_probability
    elif class_moments[old_class, MOMENTS_COUNT] == 0:
        log_ratio += _select_empty_class(block, old_class, float(group_count - moved_count), rng)[1]
    if new_class >= 0:
        class_moments[new_class, MOMENTS_COUNT] += moved_count
        log_ratio += _compute_class_log_prior(block)
        log_ratio += propose_reallocation(block, atoms, old_class, new_class, row_count, rng)
        if accept_proposal(rng, log_ratio):
            commit_group_move(block, labels, old_class, new_class, moved_count, row_count)
            return True
        class_moments[new_class, MOMENTS_COUNT] -= moved_count
    class_moments[old_class, MOMENTS_COUNT] += moved_count
    return False
