"""A model evaluated at a batch of posterior draws: the likelihood of its fitted rows, and predictions for new rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from stickbreak.compiler.likelihood.group_weights import GroupWeightsSpec
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.predictive.families import Family
from stickbreak.predictive.row_mixtures import Mixtures
from stickbreak.predictive.scipy_families import get_family_class

SINGLE_PRECISION_MIN_ROWS = 7_000
"""The row count from which fitted rows are evaluated in single precision: its error is far below Monte Carlo's."""


@dataclass(frozen=True)
class RowData:
    """A set of rows: replacement `data` for the model's variables, each row's group, and the response `y` if known."""

    data: Mapping[Variable, Any] = field(default_factory=dict)
    group_index: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    y: np.ndarray = field(default_factory=lambda: np.empty(0))
    cache: dict[str, Any] = field(default_factory=dict, init=False)
    """Values that depend only on the rows, and are shared by all batches."""


@dataclass(frozen=True)
class BatchQuery:
    """Rows to predict. The indices of new groups follow those of the fitted groups.

    Attributes
    ----------
    new_groups
        For each new group, its cohort, or its forecast horizon in periods.
    conditioning_rows
        Observed rows of the new groups.
    """

    rows: RowData = field(default_factory=RowData)
    new_groups: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    conditioning_rows: RowData | None = None


class LikelihoodTerms(NamedTuple):
    """Per draw: each row's log-likelihood, each group's if groups are the unit of allocation, and the units' labels."""

    rows: np.ndarray
    groups: np.ndarray | None
    labels: np.ndarray


@dataclass(frozen=True)
class DrawBatch[L: LikelihoodSpec](ABC):
    """Draws of a model's free variables, each with a random stream's key and, optionally, its stored labels."""

    likelihood: L
    draws: list[np.ndarray]
    rng_keys: np.ndarray
    stored_labels: np.ndarray | None

    @cached_property
    def terms(self) -> LikelihoodTerms:
        """The likelihood terms of the fitted data."""
        return self._compute_terms()

    @property
    def labels(self) -> np.ndarray:
        """Each unit's label: `stored_labels`, or else sampled given the parameters, reproducibly from `rng_keys`."""
        return self.terms.labels if self.stored_labels is None else self.stored_labels

    def compute_row_labels(self) -> np.ndarray:
        """Return each row's component: draws by rows."""
        return self.labels

    @cached_property
    def parameter_arrays(self) -> list[np.ndarray]:
        """The weights, draws by mixtures by positions, followed by the component parameters."""
        weights, *parameters = self.likelihood.parameter_evaluator(self.draws)
        table = weights.reshape(len(weights), -1, weights.shape[-1])
        return [np.broadcast_to(table, (len(weights), *self.likelihood.slots.shape)), *parameters]

    @cached_property
    def components(self) -> Family:
        """The components, draws by components."""
        shape, values = (len(self.rng_keys), self.likelihood.n_components), self.parameter_arrays[1:]
        broadcast_values = (np.broadcast_to(value, (*shape, *value.shape[2:])) for value in values)
        return get_family_class(self.likelihood.family).from_parameters(
            **dict(zip(self.likelihood.parameters, broadcast_values, strict=True))
        )

    def compute_shifts(self, rows: RowData) -> np.ndarray:
        """Return the location shift of `rows` at each draw."""
        return self.likelihood.shift_evaluator(self.draws, rows.data)[0]

    def compute_component_moments(self, indices: np.ndarray) -> np.ndarray:
        """Return the mean and sd of each response column in the components `indices`, averaged over the fitted rows.

        `indices` is draws by clusters, and the result has one more axis.
        """
        shift = self.compute_shifts(RowData()).mean(axis=1, keepdims=True)
        marginals = self.components.list_marginals()
        moments = [moment for marginal in marginals for moment in (marginal.mean() + shift, marginal.variance() ** 0.5)]
        return np.take_along_axis(np.dstack(moments), indices[..., None], axis=1)

    @abstractmethod
    def _compute_terms(self) -> LikelihoodTerms: ...

    @abstractmethod
    def predict(self, query: BatchQuery, occupied_only: bool = False) -> Mixtures:
        """Return the predictive mixtures for `query`. `occupied_only` excludes components that have no fitted rows.

        For a fitted group, each draw is a draw of that group's distribution. For a new group, it is the expectation.
        """

    def compute_log_density(self, query: BatchQuery, y: np.ndarray) -> np.ndarray:
        """Return the predictive log density of `y` at the rows of `query`: draws by rows."""
        return self.predict(query).compute_log_density(y)

    @staticmethod
    def estimate_draw_size(likelihood: Any, query: BatchQuery) -> int:
        """Estimate the number of array elements that `predict` allocates per draw for `query`."""
        return len(np.unique(query.rows.group_index)) * likelihood.slots.shape[1]


class RowBatch[L: LikelihoodSpec](DrawBatch[L]):
    """A batch for a model whose rows are allocated individually."""

    def _compute_terms(self) -> LikelihoodTerms:
        groups = self.likelihood.groups
        mixtures = self.predict(BatchQuery(RowData(group_index=groups.index) if groups else RowData()))
        y, rng_keys = self.likelihood.y, self.rng_keys if self.stored_labels is None else self.rng_keys[:0]
        use_single_precision = (
            len(y) >= SINGLE_PRECISION_MIN_ROWS
            and self.likelihood.n_labels > 1
            and not self.likelihood.family.is_discrete
        )
        log_density, labels = mixtures.evaluate_and_allocate(
            y, rng_keys, np.float32 if use_single_precision else np.float64
        )
        return LikelihoodTerms(log_density, None, labels)

    def predict(self, query: BatchQuery, occupied_only: bool = False) -> Mixtures:
        weights, slots, mixture_index = self.select_weights(query, occupied_only)
        return Mixtures(
            weights,
            slots,
            self.components,
            mixture_index,
            self.compute_shifts(query.rows),
            self.likelihood.is_log_scale,
        )

    def select_weights(
        self, query: BatchQuery, occupied_only: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the weights and slots of the groups in `query`, and each row's index among those groups."""
        weights, slots, mixture_index = self.parameter_arrays[0], self.likelihood.slots, query.rows.group_index
        if len(query.new_groups):
            weights_and_slots = GroupWeightsSpec.from_likelihood(self.likelihood).predict_new_group_weights(
                self.draws, weights, query.new_groups
            )
            weights, slots = (
                np.concatenate([weights, weights_and_slots[0]], axis=1),
                np.concatenate([slots, weights_and_slots[1]]),
            )
        if not (is_queried := np.bincount(mixture_index, minlength=len(slots)) > 0).all():
            weights, slots, mixture_index = (
                weights[:, is_queried],
                slots[is_queried],
                (np.cumsum(is_queried) - 1)[mixture_index],
            )
        if occupied_only:
            weights = restrict_to_occupied(
                weights, compute_cluster_sizes(self.labels, self.likelihood.n_components)[:, slots]
            )
        return weights, slots, mixture_index


def compute_cluster_sizes(labels: np.ndarray, n_labels: int) -> np.ndarray:
    """Count the units with each label: draws by `n_labels`."""
    flat_indices = labels + n_labels * np.arange(len(labels))[:, None]
    return np.bincount(flat_indices.ravel(), minlength=n_labels * len(labels)).reshape(-1, n_labels)


def restrict_to_occupied(weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Renormalize `weights` over the components with nonzero `sizes`, or over all if none is occupied."""
    occupied_weights = np.where(sizes > 0, np.maximum(weights, 1e-300), 0.0)
    occupied_weights = np.where(occupied_weights.any(axis=-1, keepdims=True), occupied_weights, weights)
    return occupied_weights / occupied_weights.sum(axis=-1, keepdims=True)
