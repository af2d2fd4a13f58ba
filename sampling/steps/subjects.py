"""Blocks for models of subjects."""

import numpy as np

from stickbreak.compiler.likelihood.spec import Grouping
from stickbreak.compiler.model_spec import ModelState
from stickbreak.compiler.priors.components.subjects import SubjectPrior
from stickbreak.compiler.priors.linear.class_coefficients import ClassCoefficientPrior
from stickbreak.compiler.priors.linear.shared_coefficients import SharedCoefficientPrior
from stickbreak.kernels.components import interface as component_interface
from stickbreak.kernels.components.normal import NormalBlock
from stickbreak.kernels.constants import CLASS_PRIOR_SPIKE_SLAB
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE, SubjectKernel
from stickbreak.kernels.linear.shared_coefficients import REGRESSION_RESPONSE
from stickbreak.kernels.subjects.class_coefficients import ClassCoefficientBlock
from stickbreak.kernels.subjects.random_effects import RandomEffectsBlock
from stickbreak.kernels.subjects.residual_mixture import ResidualMixtureBlock
from stickbreak.kernels.subjects.updates import ClassBlock, SubjectBlock
from stickbreak.kernels.sweep import MixtureSampler
from stickbreak.sampling.steps.components import create_variance_block


def create_class_coefficients(
    prior: ClassCoefficientPrior, table: np.ndarray, variances: np.ndarray, inclusion: np.ndarray, feature_count: int
) -> ClassCoefficientBlock:
    """Create a block that updates `table`, `variances` and `inclusion` in place. `table` has its proposal slots."""
    variance_factors, probabilities = (
        (np.array([1.0, 0.0]), np.ones(2))
        if prior.kind == CLASS_PRIOR_SPIKE_SLAB
        else (prior.variance_factors, prior.probabilities)
    )
    scratch = np.zeros((feature_count + 1, feature_count + 1)), np.zeros((len(inclusion), feature_count + 2))
    levels = np.stack([variance_factors, np.log(probabilities), probabilities])
    return ClassCoefficientBlock(
        table, create_variance_block(prior.variances, variances), inclusion, prior.prior, levels, *scratch, prior.kind
    )


def create_subject_block(
    prior: SubjectPrior,
    state: ModelState,
    y: np.ndarray,
    groups: Grouping,
    regression: SharedCoefficientPrior,
    coefficients: np.ndarray,
) -> SubjectBlock:
    """Create the block for subjects from `state`. It updates `coefficients`, the values for `regression`, in place."""
    table, variances, inclusion, _, noise_variance, effect_variances = state
    features, design_to_features = _extend_basis(prior.basis, regression.design.T)
    feature_count, table = features.shape[1], component_interface.append_proposal_slots(table)
    target = (
        y - regression.offset - regression.centre @ regression.design - prior.basis @ prior.class_coefficients.centre
    )
    columns = np.ascontiguousarray(np.column_stack([prior.loadings, target, features]))
    variance_blocks = (
        create_variance_block(prior.noise_variance, noise_variance),
        create_variance_block(prior.effect_variances, effect_variances),
    )
    values = np.zeros(((feature_count + 1) * (feature_count + 2) // 2, groups.group_count))
    return SubjectBlock(
        ClassBlock(
            SubjectKernel(table, np.zeros(ROW_BLOCK_SIZE)),
            values,
            create_class_coefficients(prior.class_coefficients, table, variances, inclusion, feature_count),
        ),
        RandomEffectsBlock.create(columns, groups.index, groups.group_count, *variance_blocks),
        coefficients,
        np.stack([regression.centre, regression.sd**-2.0]),
        np.zeros((len(coefficients) + 1, len(coefficients))),
        design_to_features,
        np.zeros((feature_count + 1, feature_count + 1)),
        np.zeros(feature_count),
    )


def create_residual_mixture_block(
    classes: SubjectBlock, centre: float, residuals: NormalBlock, sampler: MixtureSampler
) -> ResidualMixtureBlock:
    """Combine the mixtures of `classes` and `residuals`. `centre` is the prior mean of the classes."""
    targets = np.stack([classes.random_effects.columns[:, 0], residuals.regression.rows[REGRESSION_RESPONSE] - centre])
    return ResidualMixtureBlock(classes, residuals, sampler, targets)


def _extend_basis(basis: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `basis` extended to span the columns of `design`, and the coordinates of those columns in it.

    A column that `basis` already spans, such as one of a mean curve, adds nothing.
    """
    design_to_features = np.linalg.lstsq(basis, design, rcond=1e-6)[0]
    residuals = design - basis @ design_to_features
    is_new = np.linalg.norm(residuals, axis=0) > 1e-12 * np.linalg.norm(design, axis=0)
    return np.column_stack([basis, residuals[:, is_new]]), np.ascontiguousarray(
        np.vstack([design_to_features, np.eye(len(is_new))[is_new]])
    )
