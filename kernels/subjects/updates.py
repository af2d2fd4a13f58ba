"""The sweep for classes of subjects with normal rows and a shared regression.

The partition, the weights and the regression are updated with the class coefficients and the random effects
marginalized. Those are then sampled from their normal conditionals. That is a partially collapsed Gibbs sampler: van
Dyk and Park (2008), JASA 103, 790-796.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.jit.decorators import implements, inlined, kernel
from stickbreak.kernels.likelihood.families import SubjectKernel
from stickbreak.kernels.linear.shared_coefficients import initialize_normal_equations, sample_coefficient_step
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, SLOTS_REQUIRED_EMPTY, Clusters, get_slot_list
from stickbreak.kernels.subjects.class_coefficients import (
    ClassCoefficientBlock,
    back_substitute,
    compute_class_log_evidence,
    eliminate_coefficients,
    update_class_base_measure,
    update_multipliers,
)
from stickbreak.kernels.subjects.collapsed_reassignment import reassign_subjects
from stickbreak.kernels.subjects.random_effects import (
    RandomEffectsBlock,
    compute_cross_products,
    marginalize_effects,
    update_effects_and_variances,
)
from stickbreak.kernels.sweep import MixtureSampler, run_sweep
from stickbreak.kernels.trace import write_ordered_rows, write_vector
from stickbreak.kernels.weights.interface import sample_labels, update_partition, update_weights


class ClassBlock(NamedTuple):
    """The state that the weights and cluster moves use. `values` holds the forms from `marginalize_effects`."""

    kernel: SubjectKernel
    values: np.ndarray
    coefficient_block: ClassCoefficientBlock


@implements(atoms.get_dimension, ClassBlock, inline=True)
def _get_dimension(block: ClassBlock) -> int:
    return 0


@implements(atoms.compute_log_evidence, ClassBlock, inline=True)
def _compute_log_evidence(block: ClassBlock, moments: np.ndarray, slot: int, prior_index: int, rng: Generator) -> float:
    return compute_class_log_evidence(
        block.coefficient_block, moments, slot, slot >= len(moments) - atoms.PROPOSAL_SLOT_COUNT, rng
    )


@implements(atoms.fit_proposal, ClassBlock, inline=True)
def _fit_proposal(block: ClassBlock, moments: np.ndarray, slot: int, rng: Generator) -> None:
    eliminate_coefficients(
        block.coefficient_block, moments, slot, 1 + len(block.coefficient_block.pivot_rows), True, True
    )
    back_substitute(block.coefficient_block, slot, block.coefficient_block.inclusion_probabilities[:0], 0.0, rng)


class SubjectBlock(NamedTuple):
    """The state and prior of a `SubjectPrior`.

    Attributes
    ----------
    prior, system
        As in `RegressionBlock`.
    design_map
        Features by coefficients: each column of the design matrix as a linear combination of the features.
    total_form, shift
        Scratch space: the quadratic form summed over the classes, and a linear combination of the features.
    """

    classes: ClassBlock
    random_effects: RandomEffectsBlock
    coefficients: np.ndarray
    prior: np.ndarray
    system: np.ndarray
    design_map: np.ndarray
    total_form: np.ndarray
    shift: np.ndarray


@inlined
def _set_shift(block: SubjectBlock, use_last_step: bool) -> None:
    """Set `block.shift` to `design_map` times the last step, or else times the coefficients minus their prior mean."""
    for a in range(len(block.shift)):
        block.shift[a] = 0.0
        for j in range(len(block.coefficients)):
            value = block.system[-1, j] if use_last_step else block.coefficients[j] - block.prior[0, j]
            block.shift[a] += block.design_map[a, j] * value


@kernel
def update_subject_coefficients(block: SubjectBlock, clusters: Clusters, rng: Generator) -> None:
    """Sample the regression with the occupied classes' coefficients marginalized, then those and their base measure."""
    coefficient_block, total_form, size, occupied = (
        block.classes.coefficient_block,
        block.total_form,
        len(block.total_form),
        get_slot_list(clusters, SLOTS_OCCUPIED),
    )
    for a in range(size):
        for b in range(size):
            total_form[a, b] = 0.0
    for slot in occupied:
        if coefficient_block.levels.shape[1] > 1 or coefficient_block.prior_kind:
            update_multipliers(coefficient_block, clusters.moments, slot, rng)
        eliminate_coefficients(coefficient_block, clusters.moments, slot, size, False, False)
        for a in range(size):
            for b in range(size):
                total_form[a, b] += coefficient_block.quadratic_form[a, b]
    _sample_regression(block, rng)
    _set_shift(block, True)
    for slot in occupied:
        eliminate_coefficients(coefficient_block, clusters.moments, slot, size, False, True)
        back_substitute(coefficient_block, slot, block.shift, 1.0, rng)
    update_class_base_measure(coefficient_block, occupied, get_slot_list(clusters, SLOTS_REQUIRED_EMPTY), rng)


@inlined
def _sample_regression(block: SubjectBlock, rng: Generator) -> None:
    system, design_map, coefficient_count = block.system, block.design_map, len(block.coefficients)
    initialize_normal_equations(system, block.prior, block.coefficients)
    for j in range(coefficient_count):
        for a in range(len(design_map)):
            system[coefficient_count, j] += design_map[a, j] * block.total_form[0, 1 + a]
            projection = 0.0
            for b in range(len(design_map)):
                projection += block.total_form[1 + a, 1 + b] * design_map[b, j]
            for m in range(j + 1):
                system[j, m] += projection * design_map[a, m]
    sample_coefficient_step(system, block.prior, block.coefficients, rng)


@inlined
def refresh_quadratic_forms(block: SubjectBlock) -> None:
    """Recompute `block.classes.values` from the current regression coefficients and variances."""
    _set_shift(block, False)
    marginalize_effects(block.random_effects, block.shift, block.classes.values)


@implements(run_sweep, SubjectBlock, inline=True)
def _run_sweep(block: SubjectBlock, sampler: MixtureSampler, full_sweep: bool, rng: Generator) -> None:
    update_partition_and_weights(block.classes, sampler, full_sweep, rng)
    _update_parameters(block, sampler.clusters, rng)
    sample_labels(sampler.weights, block.classes, sampler.clusters, sampler.scratch, rng)


@kernel
def update_partition_and_weights(
    classes: ClassBlock, sampler: MixtureSampler, full_sweep: bool, rng: Generator
) -> None:
    """Run the cluster moves, the weight update and the subject moves, with the class coefficients marginalized."""
    weights, clusters, moves = sampler.weights, sampler.clusters, sampler.moves
    update_partition(weights, classes, clusters, moves, rng)
    update_weights(weights, clusters, full_sweep, rng)
    if moves.group_move_count:
        reassign_subjects(
            weights,
            classes.coefficient_block,
            classes.values,
            clusters,
            moves.similarities,
            moves.group_move_count,
            rng,
        )


@kernel
def _update_parameters(block: SubjectBlock, clusters: Clusters, rng: Generator) -> None:
    update_subject_coefficients(block, clusters, rng)
    _set_shift(block, False)
    feature_coefficients, table = (
        block.random_effects.residual_coefficients[1 + len(block.random_effects.effect_variances.prior) :],
        block.classes.kernel.table,
    )
    for a in range(len(block.shift)):
        for i in range(len(clusters.labels)):
            feature_coefficients[a, i] = -block.shift[a] - (
                table[clusters.labels[i], a] if a < len(block.classes.coefficient_block.pivot_rows) else 0.0
            )
    update_effects_and_variances(block.random_effects, rng)
    refresh_quadratic_forms(block)


@implements(atoms.resume_atoms, SubjectBlock)
def _resume_atoms(block: SubjectBlock) -> None:
    compute_cross_products(block.random_effects)
    refresh_quadratic_forms(block)


@inlined
def write_subject_state(
    state: np.ndarray, offset: int, block: SubjectBlock, order: np.ndarray, coefficients: np.ndarray
) -> int:
    """Write the state of a `SubjectPrior` to `state` at `offset`, and return the end offset."""
    offset = write_vector(
        state,
        write_ordered_rows(state, offset, block.classes.kernel.table, order),
        block.classes.coefficient_block.variances.state,
    )
    offset = write_vector(
        state, write_vector(state, offset, block.classes.coefficient_block.inclusion_probabilities), coefficients
    )
    return write_vector(
        state,
        write_vector(state, offset, block.random_effects.noise_variance.state),
        block.random_effects.effect_variances.state,
    )


@implements(atoms.record_atoms, SubjectBlock)
def _record_atoms(block: SubjectBlock, order: np.ndarray, state: np.ndarray, offset: int) -> int:
    return write_subject_state(state, offset, block, order, block.coefficients)
