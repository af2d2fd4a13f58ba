"""The spec of a row-level mixture in which some variables have generic updates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.graph.traversal import ancestors
from scipy import special, stats

from stickbreak.compiler.conditionals.schedule import Schedule, build_schedule
from stickbreak.compiler.conditionals.variables import GenericPrior
from stickbreak.compiler.graph.queries import find_parents
from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.model_spec import ModelSpec, ModelState, broadcast_weights

MAX_SUBSAMPLE_ROWS = 3_000


@dataclass(frozen=True)
class GenericModelSpec(ModelSpec):
    """A model with generic updates.

    `sampled_likelihood` is the likelihood that the sweep uses: normal, or otherwise a formula even for a built-in
    family.
    """

    atoms: GenericPrior
    sampled_likelihood: LikelihoodSpec

    @property
    def is_exchangeable(self) -> bool:
        return self.atoms.is_exchangeable if self.atoms.log_weights else super().is_exchangeable

    @property
    def monitored_names(self) -> list[str]:
        """The names of the scalar shared variables, except those in the shift or the weights.

        An intercept is confounded with the components' means, and a concentration is monitored with the clustering.
        """
        likelihood = self.sampled_likelihood
        excluded_names = {
            rv.name
            for rv in (
                *find_parents(likelihood.sum_shift_terms(), likelihood.model.free_RVs),
                *ancestors([likelihood.weights]),
            )
        }
        return [
            name for name, nodes in self.atoms.shared.values.items() if nodes.size == 1 and name not in excluded_names
        ]

    @property
    def censoring_sides(self) -> np.ndarray:
        """Each row's censoring side, or 0 if it is uncensored. Normal components impute the latent values."""
        return getattr(self.likelihood, "censoring_sides", np.zeros(len(self.likelihood.y), int))

    @cached_property
    def schedule(self) -> Schedule:
        """The steps that update the shared coordinates."""
        return build_schedule(self.atoms, self._compute_subsample_log_density)

    def describe_updates(self) -> dict[str, str]:
        return super().describe_updates() | self.schedule.updates

    def list_moves(self) -> tuple[str, ...]:
        return super().list_moves() if self.atoms.component_coordinates.size or not self.atoms.dependence_reason else ()

    def log_likelihood(self, states: ModelState, rows: np.ndarray) -> np.ndarray:
        (weight_state, state), likelihood = self.split_state(states), self.sampled_likelihood
        weights = (
            self.atoms.compute_weights(*state)
            if self.atoms.log_weights
            else self.weights.compute_weights(*weight_state)
        )
        group_index = likelihood.groups.index[rows] if likelihood.groups else np.zeros(1, np.int64)
        log_densities = self._compute_log_densities(
            self.atoms.compute_parameters(*state)[:, likelihood.slots[group_index]], state[1], rows
        )
        return special.logsumexp(log_densities, b=broadcast_weights(weights, likelihood)[:, group_index], axis=-1)

    def _compute_log_densities(self, parameters: np.ndarray, shared: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return log densities of shape (draws, rows, components). `parameters` has one further, trailing axis."""
        likelihood, predictors = self.sampled_likelihood, self.atoms.compute_linear_predictors(shared, rows)[..., None]
        if isinstance(likelihood, FormulaLikelihoodSpec):
            fixed = [
                np.broadcast_to(row_values, len(likelihood.y))[rows, None] for row_values in likelihood.fixed_row_values
            ]
            return likelihood.observed_program.compute_log_density(
                likelihood.y[rows, None], np.moveaxis(parameters, -1, 0), fixed, predictors
            )
        y, sides, sd = likelihood.transformed_y[rows, None], self.censoring_sides[rows, None], parameters[..., 1] ** 0.5
        z_scores = (y - predictors[0] - parameters[..., 0]) / sd
        return np.where(
            sides,
            special.log_ndtr(-sides * z_scores),
            stats.norm.logpdf(z_scores) - np.log(sd) - likelihood.is_log_scale * y,
        )

    def _compute_subsample_log_density(self, table: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """Return the log density of `_subsample_rows` under the first component, at each of a batch of states."""
        return self._compute_log_densities(
            self.atoms.compute_parameters(table, shared)[:, None, :1], shared, self._subsample_rows
        )[..., 0]

    @property
    def _subsample_rows(self) -> np.ndarray:
        return np.unique(np.linspace(0, len(self.sampled_likelihood.y) - 1, MAX_SUBSAMPLE_ROWS).astype(int))

    @cached_property
    def approximate_residuals(self) -> np.ndarray:
        """The residuals of a least-squares fit of the response on the inputs that vary by row.

        Initialization and split proposals use them as the rows' locations.
        """
        likelihood, design, y = (
            self.sampled_likelihood,
            self.atoms.design,
            self.sampled_likelihood.transformed_y.astype(float),
        )
        is_formula = isinstance(likelihood, FormulaLikelihoodSpec)
        fixed = likelihood.fixed_row_values[: len(likelihood.formula.fixed_row_inputs)] if is_formula else []  # type: ignore[attr-defined]
        if is_formula and (fixed or design.offset.size) and y.min() >= 0 and not likelihood.is_log_scale:
            y = np.log(y + (y.mean() or 1.0) / 10)
        covariates = [
            np.log(row_values) if row_values.min() > 0 else row_values
            for row_values in (*fixed, *design.offset)
            if np.ptp(row_values)
        ]
        densest_columns = design.matrix[:, np.argsort(-np.diff(design.matrix.indptr))[:100]]
        design_blocks = [
            densest_columns[index * len(y) : (index + 1) * len(y)].toarray() for index in range(len(design.offset))
        ]
        X = np.column_stack([np.zeros(len(y)), *covariates, *design_blocks])
        X, rows = (X - X.mean(axis=0)) / np.where(np.ptp(X, axis=0), X.std(axis=0), np.inf), self._subsample_rows
        return y - X @ np.linalg.lstsq(X[rows], np.clip(y, *np.quantile(y, [0.01, 0.99]))[rows] - y.mean())[0]
