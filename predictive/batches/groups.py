"""Batches of draws for models in which all of a group's rows share a class."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.likelihood.group_weights import GroupWeightsSpec
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, GroupedLikelihoodSpec, SubjectLikelihoodSpec
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN
from stickbreak.kernels.likelihood.group_mixture import GroupMixtureOutputs
from stickbreak.predictive.batches.base import (
    BatchQuery,
    DrawBatch,
    LikelihoodTerms,
    RowData,
    compute_cluster_sizes,
    restrict_to_occupied,
)
from stickbreak.predictive.families import NormalFamily
from stickbreak.predictive.group_mixtures import MixtureClasses, NormalClasses, SubjectRowInputs
from stickbreak.predictive.row_mixtures import Mixtures


class GroupedBatch[L: GroupedLikelihoodSpec](DrawBatch[L]):
    """The base of `ClassBatch` and `SubjectBatch`."""

    @abstractmethod
    def compute_class_terms(
        self, rows: RowData, cohorts: np.ndarray, with_probabilities: bool = False
    ) -> GroupMixtureOutputs:
        """Evaluate `rows` as the complete data of groups numbered from zero. `cohorts` holds each group's cohort.

        The class probabilities are a large array, and may be omitted unless `with_probabilities`.
        """

    @abstractmethod
    def compute_class_means(self, rows: RowData) -> np.ndarray:
        """Return each class's mean at `rows`, on the transformed scale: draws by classes by rows."""

    def get_fitted_rows(self) -> RowData:
        """Return the rows to which the model was fitted."""
        return RowData(group_index=self.likelihood.groups.index, y=self.likelihood.y)

    def _compute_terms(self) -> LikelihoodTerms:
        cohorts = getattr(self.likelihood, "cohorts", np.zeros(self.likelihood.groups.group_count, np.int64))
        terms = self.compute_class_terms(self.get_fitted_rows(), cohorts)
        return LikelihoodTerms(terms.rows, terms.group_log_densities, terms.labels)

    def _compute_class_weights(
        self, groups: np.ndarray, probabilities: np.ndarray, occupied_only: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the possible classes of the sorted `groups`, and their weights: draws by groups by classes.

        A fitted group has the class of its label. New groups come last, and have `probabilities`.
        """
        fitted_groups = groups[groups < self.likelihood.groups.group_count]
        fitted_labels = (
            self.labels[:, fitted_groups, None]
            if len(fitted_groups)
            else np.empty((len(self.rng_keys), 0, 1), np.int64)
        )
        if len(fitted_groups) == len(groups):
            return fitted_labels, np.ones(fitted_labels.shape)
        all_classes = np.arange(self.likelihood.n_labels)
        if occupied_only:
            probabilities = restrict_to_occupied(
                probabilities, compute_cluster_sizes(self.labels, len(all_classes))[:, None]
            )
        weights = np.concatenate([fitted_labels == all_classes, probabilities], axis=1)
        return np.broadcast_to(all_classes, weights.shape), weights


class ClassBatch(GroupedBatch[ClassLikelihoodSpec]):
    """A batch for a model whose classes are mixtures."""

    @cached_property
    def _class_parameters(self) -> tuple[np.ndarray, ...]:
        return np.broadcast_arrays(*self.likelihood.class_evaluator(self.draws))

    def compute_class_terms(
        self, rows: RowData, cohorts: np.ndarray, with_probabilities: bool = False
    ) -> GroupMixtureOutputs:
        shifts, is_log_scale = self.compute_shifts(rows), self.likelihood.is_log_scale
        inner = Mixtures(
            self.parameter_arrays[0], self.likelihood.slots, self.components, rows.group_index, shifts, is_log_scale
        )
        return MixtureClasses(self._class_parameters[0], self._class_parameters[1], inner).compute_terms(
            rows.y, rows.group_index, len(cohorts), self.rng_keys
        )

    def compute_class_means(self, rows: RowData) -> np.ndarray:
        means = (self.parameter_arrays[0] * self.components.table[:, self.likelihood.slots, COMPONENT_MEAN]).sum(
            axis=-1
        )
        return (means + self._class_parameters[1])[..., None] + self.compute_shifts(rows)[:, None]

    def compute_row_labels(self) -> np.ndarray:
        group_index, slots = self.likelihood.groups.index, self.likelihood.slots
        _, positions = self.predict(BatchQuery(self.get_fitted_rows())).evaluate_and_allocate(
            self.likelihood.y, self.rng_keys
        )
        return slots[self.labels[:, group_index], positions % slots.shape[1]]

    def predict(self, query: BatchQuery, occupied_only: bool = False) -> Mixtures:
        groups, mixture_index = np.unique(query.rows.group_index, return_inverse=True)
        probabilities = np.repeat(self._class_parameters[0][:, None], len(query.new_groups), axis=1)
        if query.conditioning_rows:
            probabilities = self.compute_class_terms(
                query.conditioning_rows, query.new_groups, with_probabilities=True
            ).probabilities
        classes, weights = self._compute_class_weights(groups, probabilities, occupied_only)
        draw_index, inner_weights = np.arange(len(self.rng_keys))[:, None, None], self.parameter_arrays[0]
        if occupied_only:
            sizes = compute_cluster_sizes(self.compute_row_labels(), self.likelihood.n_components)
            inner_weights = restrict_to_occupied(inner_weights, sizes[:, self.likelihood.slots])
        table = self.components.table[draw_index[..., None], self.likelihood.slots[classes]]
        table[..., COMPONENT_MEAN] += self._class_parameters[1][draw_index, classes, None]
        weights = (weights[..., None] * inner_weights[draw_index, classes]).reshape(*weights.shape[:2], -1)
        return Mixtures.from_disjoint_components(
            weights, NormalFamily(table), mixture_index, self.compute_shifts(query.rows), self.likelihood.is_log_scale
        )

    @staticmethod
    def estimate_draw_size(likelihood: Any, query: BatchQuery) -> int:
        return DrawBatch.estimate_draw_size(likelihood, query) * (likelihood.n_labels if len(query.new_groups) else 1)


class SubjectBatch(GroupedBatch[SubjectLikelihoodSpec]):
    """A batch for a model whose classes are normal, with each subject's random effects marginalized."""

    @cached_property
    def _class_parameters(self) -> NormalClasses:
        weights, atoms, sd, effect_sds = self.parameter_arrays
        return NormalClasses(weights, atoms, sd, effect_sds, self.likelihood.is_log_scale)

    def _add_new_cohort(self, cohorts: np.ndarray) -> NormalClasses:
        """Return the class parameters, with the weights of a new cohort appended if `cohorts` includes one."""
        if cohorts.max() < len(self.likelihood.slots):
            return self._class_parameters
        new_weights, _ = GroupWeightsSpec.from_likelihood(self.likelihood).predict_new_group_weights(
            self.draws, self.parameter_arrays[0], np.ones(1)
        )
        return replace(self._class_parameters, weights=np.concatenate([self.parameter_arrays[0], new_weights], axis=1))

    def _compute_row_inputs(self, rows: RowData) -> SubjectRowInputs:
        if "tables" not in rows.cache:
            rows.cache["tables"] = (
                self.likelihood.compute_designs(rows.data) if rows.data else self.likelihood.observed_designs
            )
        basis, loadings = rows.cache["tables"]
        return SubjectRowInputs(
            np.broadcast_to(self.compute_shifts(rows), (len(self.rng_keys), len(basis))), basis, loadings
        )

    def compute_class_terms(
        self, rows: RowData, cohorts: np.ndarray, with_probabilities: bool = False
    ) -> GroupMixtureOutputs:
        return self._add_new_cohort(cohorts).compute_terms(
            rows.y, self._compute_row_inputs(rows), rows.group_index, cohorts, self.rng_keys, with_probabilities
        )[0]

    def compute_class_means(self, rows: RowData) -> np.ndarray:
        inputs = self._compute_row_inputs(rows)
        return self._class_parameters.atoms @ inputs.basis.T + inputs.shifts[:, None]

    def predict(self, query: BatchQuery, occupied_only: bool = False) -> Mixtures:
        groups, group_index = np.unique(query.rows.group_index, return_inverse=True)
        is_fitted, inputs, parameters = (
            groups < self.likelihood.groups.group_count,
            self._compute_row_inputs(query.rows),
            self._class_parameters,
        )
        terms, effects = self._condition_on_rows(groups[is_fitted], query)
        classes, weights = self._compute_class_weights(groups, terms.probabilities[:, ~is_fitted], occupied_only)
        draw_index, classes = np.arange(len(self.rng_keys))[:, None, None], classes[:, group_index]
        loadings = inputs.loadings * parameters.effect_sds[:, None]
        # A fitted subject's random effect is sampled from its conditional. A new subject's adds to the variance.
        whitened_loadings = np.vecdot(effects.inverse_factors[:, group_index], loadings[:, :, None])
        whitened_effects = effects.whitened.mT[draw_index, group_index[:, None], classes]
        whitened_effects += self._sample_effect_noise(groups[is_fitted], effects.inverse_factors.shape[1:3])[
            :, group_index, None
        ]
        means = np.vecdot(parameters.atoms[draw_index, classes], inputs.basis[:, None]) + np.vecdot(
            whitened_effects, whitened_loadings[:, :, None]
        )
        sds = np.sqrt(parameters.sd**2 + np.vecdot(whitened_loadings, whitened_loadings) * ~is_fitted[group_index])
        components = NormalFamily.from_parameters(mean=means, sd=sds[..., None])
        return Mixtures.from_disjoint_components(
            weights[:, group_index], components, np.arange(len(group_index)), inputs.shifts, parameters.is_log_scale
        )

    def _condition_on_rows(self, fitted_groups: np.ndarray, query: BatchQuery) -> Any:
        """Condition `fitted_groups` on their fitted rows, followed by the new subjects on `query.conditioning_rows`."""
        fitted_inputs = self._compute_row_inputs(fitted_rows := _select_fitted_rows(self.likelihood, query.rows))
        row_arrays, group_indices = (
            [(fitted_rows.y, fitted_inputs.shifts.T, fitted_inputs.basis, fitted_inputs.loadings)],
            [np.searchsorted(fitted_groups, fitted_rows.group_index)],
        )
        if query.conditioning_rows:
            new_inputs = self._compute_row_inputs(query.conditioning_rows)
            row_arrays.append((query.conditioning_rows.y, new_inputs.shifts.T, new_inputs.basis, new_inputs.loadings))
            group_indices.append(len(fitted_groups) + query.conditioning_rows.group_index)
        y, shifts, basis, loadings = map(np.concatenate, zip(*row_arrays, strict=True))
        cohorts, inputs = (
            np.append(self.likelihood.cohorts[fitted_groups], query.new_groups),
            SubjectRowInputs(shifts.T, basis, loadings),
        )
        return self._add_new_cohort(cohorts).compute_terms(
            y, inputs, np.concatenate(group_indices), cohorts, self.rng_keys, store_conditionals=True
        )

    def _sample_effect_noise(self, fitted_groups: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Return standard normal variates that depend only on the draw and the subject, and zeros for new subjects."""
        noise = np.zeros((len(self.rng_keys), *shape))
        for draw_index, key in enumerate(self.rng_keys if len(fitted_groups) and shape[1] else ()):
            noise[draw_index, : len(fitted_groups)] = np.random.default_rng(key).standard_normal(
                (fitted_groups[-1] + 1, shape[1])
            )[fitted_groups]
        return noise

    @staticmethod
    def estimate_draw_size(likelihood: Any, query: BatchQuery) -> int:
        observed_row_count = len(_select_fitted_rows(likelihood, query.rows).y) + (
            len(query.conditioning_rows.y) if query.conditioning_rows else 0
        )
        return observed_row_count + len(query.rows.group_index) * likelihood.n_labels


def _select_fitted_rows(likelihood: GroupedLikelihoodSpec, query_rows: RowData) -> RowData:
    """Return the fitted rows of the subjects that occur in `query_rows`."""
    if "fitted" not in query_rows.cache:
        row_indices = np.flatnonzero(np.isin(likelihood.groups.index, query_rows.group_index))
        data = {
            variable: value[row_indices]
            for variable, value in zip(query_rows.data, evaluate_expressions(list(query_rows.data)), strict=True)
        }
        query_rows.cache["fitted"] = RowData(data, likelihood.groups.index[row_indices], likelihood.y[row_indices])
    return query_rows.cache["fitted"]
