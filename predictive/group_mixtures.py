"""Numeric mixtures that allocate whole groups to classes, at a batch of posterior draws."""

from dataclasses import dataclass

import numpy as np

from stickbreak.kernels.likelihood.group_mixture import GroupMixtureOutputs
from stickbreak.kernels.likelihood.nested import ClassBounds, evaluate_nested_mixture
from stickbreak.kernels.likelihood.subjects import RandomEffectOutputs, SubjectScratch, evaluate_subject_mixture
from stickbreak.kernels.math.segments import Segments
from stickbreak.predictive.row_mixtures import Mixtures, compute_log_weights, ensure_contiguous


@dataclass(frozen=True)
class MixtureClasses:
    """Classes that are each one mixture of `inner`. `weights` and `offsets` are draws by classes."""

    weights: np.ndarray
    offsets: np.ndarray
    inner: Mixtures

    def compute_terms(
        self, y: np.ndarray, group_index: np.ndarray, group_count: int, rng_keys: np.ndarray
    ) -> GroupMixtureOutputs:
        """Return the log densities and sampled classes for the rows `y`, which `group_index` assigns to groups."""
        (kernel, *inner_parameters), (values, shifts) = (
            self.inner.prepare_kernel_parameters(),
            self.inner.prepare_kernel_rows(y),
        )
        outputs = GroupMixtureOutputs.create(len(rng_keys), len(y), group_count, self.weights.shape[1])
        offsets = ensure_contiguous(np.broadcast_to(self.offsets.astype(float), self.weights.shape))
        workspaces = (
            ClassBounds.create(values[0] - self.inner.shifts[0], group_count, self.weights.shape[1]),
            self.inner.create_scratch(1),
        )
        segments = Segments.from_group_index(group_index, group_count)
        evaluate_nested_mixture(
            kernel,
            compute_log_weights(self.weights),
            offsets,
            *inner_parameters,
            segments,
            values,
            shifts,
            rng_keys,
            outputs,
            *workspaces,
        )
        return _add_log_jacobian(outputs, y, group_index) if self.inner.is_log_scale else outputs


@dataclass(frozen=True)
class SubjectRowInputs:
    """The per-row inputs of a `SubjectLikelihoodSpec`. `shifts` is draws by rows."""

    shifts: np.ndarray
    basis: np.ndarray
    loadings: np.ndarray


@dataclass(frozen=True)
class NormalClasses:
    """The parameters of a `SubjectLikelihoodSpec`. `weights` is draws by cohorts by classes."""

    weights: np.ndarray
    atoms: np.ndarray
    sd: np.ndarray
    effect_sds: np.ndarray
    is_log_scale: bool

    def compute_terms(
        self,
        y: np.ndarray,
        inputs: SubjectRowInputs,
        group_index: np.ndarray,
        cohorts: np.ndarray,
        rng_keys: np.ndarray,
        store_conditionals: bool = False,
    ) -> tuple[GroupMixtureOutputs, RandomEffectOutputs]:
        """Return the log densities and sampled classes for the rows `y`. `cohorts` holds each subject's cohort.

        If `store_conditionals`, also return each subject's class probabilities and conditional random effects.
        """
        draw_count, class_count, effect_count = len(rng_keys), self.weights.shape[2], inputs.loadings.shape[1]
        weights, atoms = (
            np.pad(array, ((0, 0), (0, 0), (0, -class_count % 8))) for array in (self.weights, self.atoms.mT)
        )
        segments, shape = (
            Segments.from_group_index(group_index, len(cohorts)),
            (draw_count, len(cohorts)) if store_conditionals else (1, 1),
        )
        outputs = GroupMixtureOutputs.create(
            draw_count, len(y), len(cohorts), padded_class_count := weights.shape[2], store_conditionals
        )
        effects = RandomEffectOutputs(
            np.empty((*shape, effect_count, padded_class_count)), np.empty((*shape, effect_count, effect_count))
        )
        parameters = (
            atoms,
            self.sd.reshape(draw_count),
            np.broadcast_to(self.effect_sds, (draw_count, effect_count)),
            inputs.basis,
            inputs.loadings,
        )
        residuals = np.broadcast_to((np.log(y) if self.is_log_scale else y) - inputs.shifts, (draw_count, len(y)))
        evaluate_subject_mixture(
            compute_log_weights(weights),
            ensure_contiguous(cohorts),
            *(ensure_contiguous(part.astype(float, copy=False)) for part in parameters),
            segments,
            ensure_contiguous(residuals),
            rng_keys,
            outputs,
            effects,
            SubjectScratch.create(np.diff(segments.starts).max(), effect_count, padded_class_count),
        )
        outputs = outputs._replace(probabilities=outputs.probabilities[..., :class_count])
        return _add_log_jacobian(outputs, y, group_index) if self.is_log_scale else outputs, effects


def _add_log_jacobian(terms: GroupMixtureOutputs, y: np.ndarray, group_index: np.ndarray) -> GroupMixtureOutputs:
    log_y = np.log(y)
    group_log_y = np.bincount(group_index, log_y, terms.group_log_densities.shape[1])
    return terms._replace(rows=terms.rows - log_y, group_log_densities=terms.group_log_densities - group_log_y)
