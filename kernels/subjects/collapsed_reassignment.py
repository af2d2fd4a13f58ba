"""Metropolis updates of single subjects' labels, with the classes' coefficients marginalized.

A small class's curve fits its few subjects closely, so given that curve they rarely move out, and others rarely move
in. Here the target is a label's conditional given the weights, the multipliers and the other labels. It is a Metropolis
variant of the collapsed Gibbs update in algorithm 3 of Neal (2000), JCGS 9, 249-265.
"""

from math import log
from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT
from stickbreak.kernels.subjects.class_coefficients import ClassCoefficientBlock, eliminate_coefficients
from stickbreak.kernels.weights.interface import get_unit_weight

MAX_SMALL_CLASS_SIZE = 8
"""Moves between two classes with more subjects than this are skipped, since the allocation step mixes as well."""


@inlined
def _add_subject(moments: np.ndarray, slot: int, values: np.ndarray, subject: int, sign: float) -> None:
    moments[slot, MOMENTS_COUNT] += sign
    for j in range(len(values)):
        moments[slot, 1 + j] += sign * values[j, subject]


@kernel
def _add_subject_and_score(
    coefficient_block: ClassCoefficientBlock,
    moments: np.ndarray,
    slot: int,
    values: np.ndarray,
    subject: int,
    sign: float,
) -> float:
    """Add `sign` times the `values` of `subject` to the moments of `slot`, and return its log evidence."""
    _add_subject(moments, slot, values, subject, sign)
    return eliminate_coefficients(coefficient_block, moments, slot, 1 + len(coefficient_block.pivot_rows), False, True)


@inlined
def reassign_subjects(
    weights: Any,
    coefficient_block: ClassCoefficientBlock,
    values: np.ndarray,
    clusters: Clusters,
    log_evidence: np.ndarray,
    attempt_count: int,
    rng: Generator,
) -> None:
    """Propose a random occupied class for a random subject, `attempt_count * (len(occupied) - 1)` times.

    No move empties a class, so the set of occupied classes is unchanged.
    """
    moments, labels, occupied = clusters.moments, clusters.labels, get_slot_list(clusters, SLOTS_OCCUPIED)
    for slot in occupied:
        log_evidence[slot] = _add_subject_and_score(coefficient_block, moments, slot, values, 0, 0.0)
    for _ in range(attempt_count * (len(occupied) - 1)):
        subject, new_slot = sample_index(rng, len(labels)), occupied[sample_index(rng, len(occupied))]
        old_slot = labels[subject]
        if (
            new_slot == old_slot
            or moments[old_slot, MOMENTS_COUNT] == 1
            or min(moments[new_slot, MOMENTS_COUNT] + 1, moments[old_slot, MOMENTS_COUNT]) > MAX_SMALL_CLASS_SIZE
        ):
            continue
        source_log_evidence, target_log_evidence = (
            _add_subject_and_score(coefficient_block, moments, old_slot, values, subject, -1.0),
            _add_subject_and_score(coefficient_block, moments, new_slot, values, subject, 1.0),
        )
        weight_ratio = get_unit_weight(weights, clusters, subject, new_slot) / get_unit_weight(
            weights, clusters, subject, old_slot
        )
        log_ratio = source_log_evidence + target_log_evidence - log_evidence[old_slot] - log_evidence[new_slot]
        if accept_proposal(rng, log_ratio + log(weight_ratio)):
            labels[subject], log_evidence[old_slot], log_evidence[new_slot] = (
                new_slot,
                source_log_evidence,
                target_log_evidence,
            )
        else:
            _add_subject(moments, old_slot, values, subject, 1.0)
            _add_subject(moments, new_slot, values, subject, -1.0)
