"""Blocked Gibbs sampling of classes of subjects whose residuals are a normal mixture.

Each of the two mixtures is swept conditionally on the other's labels and atoms.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components import interface as atoms
from stickbreak.kernels.components.normal import NormalBlock
from stickbreak.kernels.jit.decorators import implements, inlined
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE
from stickbreak.kernels.linear.shared_coefficients import REGRESSION_RESPONSE, compute_residuals
from stickbreak.kernels.subjects.random_effects import compute_cross_products
from stickbreak.kernels.subjects.updates import (
    SubjectBlock,
    refresh_quadratic_forms,
    update_partition_and_weights,
    update_subject_coefficients,
    write_subject_state,
)
from stickbreak.kernels.sweep import MixtureSampler, record_draw, run_sweep
from stickbreak.kernels.weights.interface import sample_labels


class ResidualMixtureBlock(NamedTuple):
    """The state and prior of a `ResidualMixturePrior`. Both mixtures update the regression.

    Row 0 of `responses` is the response for the classes, and row 1 for the residual mixture, each before the other
    mixture's component mean is subtracted.
    """

    subjects: SubjectBlock
    residuals: NormalBlock
    residual_sampler: MixtureSampler
    responses: np.ndarray


@implements(run_sweep, ResidualMixtureBlock, inline=True)
def _run_sweep(block: ResidualMixtureBlock, sampler: MixtureSampler, full_sweep: bool, rng: Generator) -> None:
    clusters, classes = sampler.clusters, block.subjects.classes
    update_partition_and_weights(classes, sampler, full_sweep, rng)
    update_subject_coefficients(block.subjects, clusters, rng)
    residuals, group_index = block.residuals, block.subjects.random_effects.group_index
    for row in range(len(group_index)):
        class_mean = classes.kernel.table[clusters.labels[group_index[row]], 0]
        residuals.regression.rows[REGRESSION_RESPONSE, row] = block.responses[1, row] - class_mean
    compute_residuals(residuals.regression, residuals.shared[1:], residuals.values[0])
    run_sweep(residuals, block.residual_sampler, full_sweep, rng)
    _condition_on_residual_labels(block)
    sample_labels(sampler.weights, classes, clusters, sampler.scratch, rng)


@inlined
def _condition_on_residual_labels(block: ResidualMixtureBlock) -> None:
    """Recompute the subjects' quadratic forms, given the mean and variance of each row's residual component."""
    random_effects, table, labels = (
        block.subjects.random_effects,
        block.residuals.kernel.table,
        block.residual_sampler.clusters.labels,
    )
    for row in range(len(labels)):
        random_effects.columns[row, 0] = block.responses[0, row] - table[labels[row], COMPONENT_MEAN]
        random_effects.precisions[row] = 1 / table[labels[row], COMPONENT_VARIANCE]
    compute_cross_products(random_effects)
    refresh_quadratic_forms(block.subjects)


@implements(atoms.resume_atoms, ResidualMixtureBlock)
def _resume_atoms(block: ResidualMixtureBlock) -> None:
    _condition_on_residual_labels(block)


@implements(atoms.record_atoms, ResidualMixtureBlock)
def _record_atoms(block: ResidualMixtureBlock, order: np.ndarray, state: np.ndarray, offset: int) -> int:
    offset = write_subject_state(state, offset, block.subjects, order, state[:0])
    return offset + record_draw(
        block.residuals, block.residual_sampler, state[offset:], block.residual_sampler.scratch.sampled_indices[:0]
    )
