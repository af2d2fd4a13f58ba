"""The log density of subjects whose rows are normal given their class, with the random effects marginalized.

Classes are the inner loop, and are padded to a multiple of the SIMD width. Residuals and loadings are divided by the
noise sd.
"""

from math import log, pi, sqrt
from typing import NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import entry_point, inlined
from stickbreak.kernels.likelihood.group_mixture import GroupMixtureOutputs, marginalize_classes
from stickbreak.kernels.likelihood.row_mixture import allocate_aligned
from stickbreak.kernels.math.linalg import cholesky, combine_features, invert_lower, project_onto_features
from stickbreak.kernels.math.segments import Segments, get_group_rows


class RandomEffectOutputs(NamedTuple):
    """The conditional distribution of each subject's random effects in each class.

    Divided by their prior sd, the effects are `inverse_factors.T @ (whitened + z)` for standard normal `z`. The first
    two axes are draws and subjects, or have length one if the results are not needed.
    """

    whitened: np.ndarray
    inverse_factors: np.ndarray


class SubjectScratch(NamedTuple):
    """Scratch space for one subject.

    Attributes
    ----------
    loadings, cross_products
        The loadings (effects by rows) and their cross-products. Both are the same at every draw.
    residuals, residual_products
        The residuals (rows by classes) and their inner products with the loadings.
    whitened_loadings
        Effects by rows: the loadings, whitened by the effects' posterior precision.
    """

    loadings: np.ndarray
    cross_products: np.ndarray
    residuals: np.ndarray
    residual_products: np.ndarray
    whitened_loadings: np.ndarray
    fitted: np.ndarray
    ones: np.ndarray
    vector: np.ndarray

    @classmethod
    def create(cls, max_row_count: int, effect_count: int, class_count: int) -> SubjectScratch:
        """Allocate scratch space for a subject with up to `max_row_count` rows."""
        loadings, whitened_loadings = (
            allocate_aligned(effect_count, max_row_count + -max_row_count % 8, np.float64) for _ in range(2)
        )
        residuals, residual_products, (fitted,) = (
            allocate_aligned(count, class_count, np.float64) for count in (max_row_count + 1, effect_count, 1)
        )
        cross_products = np.zeros((effect_count, effect_count))
        return cls(
            loadings,
            cross_products,
            residuals,
            residual_products,
            whitened_loadings,
            fitted,
            np.ones(effect_count),
            np.zeros(effect_count),
        )


@entry_point
def evaluate_subject_mixture(
    log_weights: np.ndarray,
    cohorts: np.ndarray,
    atoms: np.ndarray,
    sds: np.ndarray,
    effect_sds: np.ndarray,
    basis: np.ndarray,
    loadings: np.ndarray,
    groups: Segments,
    residuals: np.ndarray,
    keys: np.ndarray,
    out: GroupMixtureOutputs,
    effects: RandomEffectOutputs,
    scratch: SubjectScratch,
) -> None:
    """Fill `out` and `effects`. `atoms` has shape (draws, coefficients, classes)."""
    for group in range(len(cohorts)):
        rows = get_group_rows(groups, group)
        _load_subject_loadings(loadings, rows, scratch)
        for draw in range(len(keys)):
            output_index = min(draw, len(effects.inverse_factors) - 1), min(group, effects.inverse_factors.shape[1] - 1)
            scores, sd = out.probabilities[output_index], sds[draw]
            cohort_log_weights, log_peak = log_weights[draw, cohorts[group]], -log(sd * sqrt(2 * pi))
            for k in range(len(scores)):
                scores[k] = cohort_log_weights[k] + len(rows) * log_peak
            for i in range(len(rows)):
                _compute_class_residuals(
                    residuals[draw, rows[i]], basis[rows[i]], atoms[draw], 1 / sd, scratch.residuals[i], scores
                )
            _marginalize_effects(
                scratch,
                len(rows),
                effect_sds[draw],
                sd,
                effects.whitened[output_index],
                effects.inverse_factors[output_index],
                scores,
            )
            for i in range(len(rows)):
                _compute_loo_log_densities(scratch, i, effects.whitened[output_index], sd)
            marginalize_classes(out, draw, group, rows, scores, scratch.residuals, keys[draw])


@inlined
def _load_subject_loadings(loadings: np.ndarray, rows: np.ndarray, scratch: SubjectScratch) -> None:
    for h in range(len(scratch.cross_products)):
        for i in range(len(rows)):
            scratch.loadings[h, i] = loadings[rows[i], h]
        for g in range(h + 1):
            scratch.cross_products[h, g] = 0.0
        project_onto_features(scratch.loadings, h + 1, 0, scratch.loadings[h], len(rows), scratch.cross_products[h])


@inlined
def _compute_class_residuals(
    residual: float,
    basis: np.ndarray,
    atoms: np.ndarray,
    inverse_sd: float,
    class_residuals: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write one row's standardized residual in each class, and add its log-likelihood without effects to `scores`."""
    combine_features(atoms, basis, 0, class_residuals, len(class_residuals))
    for k in range(len(class_residuals)):
        class_residuals[k] = (residual - class_residuals[k]) * inverse_sd
        scores[k] -= 0.5 * class_residuals[k] ** 2


@inlined
def _marginalize_effects(
    scratch: SubjectScratch,
    row_count: int,
    effect_sds: np.ndarray,
    sd: float,
    whitened: np.ndarray,
    inverse_factor: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Correct `scores` for the random effects by the Woodbury identity.

    `inverse_factor` receives the inverse Cholesky factor of the standardized effects' posterior precision.
    """
    for h in range(len(inverse_factor)):
        for g in range(h + 1):
            inverse_factor[h, g] = (h == g) + scratch.cross_products[h, g] * effect_sds[h] * effect_sds[g] * (1 / sd**2)
    cholesky(inverse_factor, scratch.ones)
    invert_lower(inverse_factor)
    for h in range(len(inverse_factor)):
        combine_features(
            scratch.residuals, scratch.loadings[h, :row_count], 0, scratch.residual_products[h], len(scores)
        )
        for g in range(h + 1):
            scratch.vector[g] = inverse_factor[h, g] * effect_sds[g] * (1 / sd)
        combine_features(scratch.residual_products, scratch.vector[: h + 1], 0, whitened[h], len(scores))
        combine_features(
            scratch.loadings, scratch.vector[: h + 1], 0, scratch.whitened_loadings[h], row_count + -row_count % 8
        )
        whitened_effect, log_pivot = whitened[h], log(inverse_factor[h, h])
        for k in range(len(scores)):
            scores[k] += 0.5 * whitened_effect[k] ** 2 + log_pivot


@inlined
def _compute_loo_log_densities(scratch: SubjectScratch, row_index: int, whitened: np.ndarray, sd: float) -> None:
    """Replace the residuals of row `row_index` by its log densities given the subject's other rows."""
    residuals, leverage_complement = scratch.residuals[row_index], 1.0
    for h in range(len(whitened)):
        scratch.vector[h] = scratch.whitened_loadings[h, row_index]
        leverage_complement -= scratch.whitened_loadings[h, row_index] ** 2
    combine_features(whitened, scratch.vector, 0, scratch.fitted, len(residuals))
    leverage_complement = max(leverage_complement, 1e-16)
    log_peak, curvature = 0.5 * log(leverage_complement / (2 * pi * sd**2)), 0.5 / leverage_complement
    for k in range(len(residuals)):
        residuals[k] = log_peak - curvature * (residuals[k] - scratch.fitted[k]) ** 2
