"""A mixture whose component density is a formula, at a batch of draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stickbreak.compiler.graph.evaluation import evaluate_expressions, vectorize_expressions
from stickbreak.compiler.ir.row_program import RowProgram
from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec
from stickbreak.predictive.batches.base import BatchQuery, LikelihoodTerms, RowBatch, RowData
from stickbreak.predictive.families import Family
from stickbreak.predictive.row_mixtures import Mixtures
from stickbreak.predictive.scipy_families import get_family_class


@dataclass(frozen=True)
class FormulaComponents:
    """A formula's component inputs, with the `Family` methods that densities need. `y` must be prepared already."""

    table: np.ndarray
    program: RowProgram
    is_discrete: bool

    @staticmethod
    def prepare_values(y: np.ndarray) -> np.ndarray:
        return y.T

    def create_kernel(self) -> Any:
        return self.program.create_kernel(flat_table := self.table.reshape(-1, self.table.shape[-1]), len(flat_table))

    def compute_log_density_bounds(self) -> np.ndarray:
        return np.full(self.table.shape[:-1], 0.0 if self.is_discrete else np.inf)


class FormulaBatch(RowBatch[FormulaLikelihoodSpec]):
    """A batch for a formula likelihood. Predictions are of the uncensored response."""

    @cached_property
    def columns(self) -> np.ndarray:
        """The formula's component inputs: draws by components by inputs."""
        shape = len(self.rng_keys), self.likelihood.n_components
        return np.stack([np.broadcast_to(array, shape) for array in self.parameter_arrays[1:]], axis=-1, dtype=float)

    def compute_shifts(self, rows: RowData) -> np.ndarray:
        return np.zeros((len(self.rng_keys), 1))

    def _compute_terms(self) -> LikelihoodTerms:
        likelihood, rng_keys = self.likelihood, self.rng_keys if self.stored_labels is None else self.rng_keys[:0]
        query = BatchQuery(RowData(group_index=likelihood.groups.index) if likelihood.groups else RowData())
        log_density, labels = self._evaluate_program(
            likelihood.observed_program, query, likelihood.y, likelihood.fixed_row_values, rng_keys
        )
        return LikelihoodTerms(log_density, None, labels)

    def compute_log_density(self, query: BatchQuery, y: np.ndarray) -> np.ndarray:
        fixed_inputs = evaluate_expressions(list(self.likelihood.formula.fixed_row_inputs.values()), query.rows.data)
        return self._evaluate_program(self.likelihood.uncensored_program, query, y, fixed_inputs, self.rng_keys[:0])[0]

    def _evaluate_program(
        self,
        program: RowProgram,
        query: BatchQuery,
        y: np.ndarray,
        fixed_inputs: list[np.ndarray],
        rng_keys: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log densities and labels of `y`, one draw at a time if any row input is random."""
        random_inputs, (weights, slots, mixture_index) = (
            self.likelihood.row_input_evaluator(self.draws, query.rows.data),
            self.select_weights(query),
        )
        values, results = program.prepare_values(y, fixed_inputs, [row_input[0] for row_input in random_inputs]), []
        for draw_slice in (
            (slice(index, index + 1) for index in range(len(weights))) if random_inputs else [slice(None)]
        ):
            for index, row_input in enumerate(random_inputs):
                values[1 + index] = row_input[draw_slice]
            components: Any = FormulaComponents(self.columns[draw_slice], program, self.likelihood.family.is_discrete)
            mixtures = Mixtures(weights[draw_slice], slots, components, mixture_index, np.zeros((1, 1)), False)
            results.append(mixtures.evaluate_and_allocate(values.T, rng_keys[draw_slice]))
        log_density, labels = map(np.concatenate, zip(*results, strict=True))
        return log_density, labels

    def predict(self, query: BatchQuery, occupied_only: bool = False) -> Mixtures:
        likelihood, (weights, slots, mixture_index) = self.likelihood, self.select_weights(query, occupied_only)
        if not (row_inputs := self._compute_row_inputs(query.rows)):
            return Mixtures(
                weights,
                slots,
                self._create_family(self.columns, []),
                mixture_index,
                self.compute_shifts(query.rows),
                likelihood.is_log_scale,
            )
        mixture_index = np.broadcast_to(
            mixture_index, max(len(mixture_index), *(row_input.shape[1] for row_input in row_inputs))
        )
        components = self._create_family(
            self.columns[:, slots[mixture_index]], [row_input[..., None] for row_input in row_inputs]
        )
        row_indices = np.arange(len(mixture_index))
        return Mixtures.from_disjoint_components(
            weights[:, mixture_index], components, row_indices, self.compute_shifts(query.rows), likelihood.is_log_scale
        )

    def compute_component_moments(self, indices: np.ndarray) -> np.ndarray:
        row_inputs, moments = self._compute_row_inputs(RowData()), []
        for index in indices.T:  # One cluster at a time, to keep the arrays at draws by rows.
            family: Any = self._create_family(
                np.take_along_axis(self.columns, index[:, None, None], axis=1), row_inputs
            )
            moments.append(np.column_stack([family.mean().mean(axis=1), family.variance().mean(axis=1) ** 0.5]))
        return np.stack(moments, axis=1)

    def _compute_row_inputs(self, rows: RowData) -> list[np.ndarray]:
        """Return the formula's inputs that vary by row, each broadcastable to draws by rows."""
        fixed_inputs = evaluate_expressions(list(self.likelihood.formula.fixed_row_inputs.values()), rows.data)
        return [*(values[None] for values in fixed_inputs), *self.likelihood.row_input_evaluator(self.draws, rows.data)]

    def _create_family(self, columns: np.ndarray, row_inputs: list[np.ndarray]) -> Family:
        """Return the family whose distribution parameters are computed from `columns` and `row_inputs`."""
        formula, node, family = self.likelihood.formula, self.likelihood.dist.owner, self.likelihood.family
        arrays = np.broadcast_arrays(*np.moveaxis(columns, -1, 0), *row_inputs)
        inputs = [array.ravel() for array in arrays]
        values = vectorize_expressions(
            node.op.dist_params(node),
            [*formula.component_inputs, *formula.fixed_row_inputs, *formula.random_row_inputs],
        )(inputs)
        named_values = zip(family.parameter_names, values, strict=True)
        return get_family_class(family).from_parameters(
            **{name: value.reshape(arrays[0].shape) for name, value in named_values}
        )

    @staticmethod
    def estimate_draw_size(likelihood: Any, query: BatchQuery) -> int:
        row_count = max([len(query.rows.group_index), *map(len, query.rows.data.values())])
        return 4 * row_count * likelihood.slots.shape[1]
