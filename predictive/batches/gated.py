"""A density regression at a batch of draws. The fitted rows are evaluated without storing their weights."""

from functools import cached_property

import numpy as np

from stickbreak.compiler.graph.linear_terms import join_coefficients
from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.kernels.likelihood.gated import GatedDraws, GatedOutputs, create_gated_scratch, evaluate_gated
from stickbreak.predictive.batches.base import (
    BatchQuery,
    DrawBatch,
    LikelihoodTerms,
    compute_cluster_sizes,
    restrict_to_occupied,
)
from stickbreak.predictive.families import NormalFamily
from stickbreak.predictive.row_mixtures import Mixtures

type FeatureTables = tuple[np.ndarray, np.ndarray]


class GatedBatch(DrawBatch[GatedLikelihoodSpec]):
    """A batch for a model whose weights and component means vary by row."""

    @cached_property
    def kernel_parameters(self) -> GatedDraws:
        """The draws as arguments for compiled code."""
        likelihood, draw_count, expert_count = self.likelihood, len(self.rng_keys), self.likelihood.n_components
        sd, alpha, copula_scales, *coefficients = likelihood.parameter_evaluator(self.draws)
        gate_term_count = len(likelihood.scores.features)
        return GatedDraws(
            likelihood.link,
            likelihood.build_branches(),
            join_coefficients(coefficients[:gate_term_count], draw_count, likelihood.n_gates),
            1.0 / alpha,
            np.array(copula_scales, float, order="C"),
            join_coefficients(coefficients[gate_term_count:], draw_count, expert_count),
            np.array(np.broadcast_to(sd**2, (draw_count, expert_count)), float, order="C"),
        )

    def _compute_terms(self) -> LikelihoodTerms:
        likelihood = self.likelihood
        outputs = evaluate_gated_rows(
            likelihood, self.kernel_parameters, likelihood.observed_designs, likelihood.y, self.rng_keys
        )
        return LikelihoodTerms(outputs.log_density, None, outputs.labels)

    def compute_log_density(self, query: BatchQuery, y: np.ndarray) -> np.ndarray:
        return evaluate_gated_rows(
            self.likelihood, self.kernel_parameters, self.get_feature_tables(query), y, self.rng_keys[:0]
        ).log_density

    def compute_weights(self, query: BatchQuery) -> np.ndarray:
        """Return the weights at the rows of `query`: draws by rows by experts."""
        return evaluate_gated_rows(
            self.likelihood, self.kernel_parameters, self.get_feature_tables(query), np.empty(0), self.rng_keys[:0]
        ).weights

    def predict(self, query: BatchQuery, occupied_only: bool = False) -> Mixtures:
        parameters, design, weights = (
            self.kernel_parameters,
            self.get_feature_tables(query)[1],
            self.compute_weights(query),
        )
        if occupied_only:
            weights = restrict_to_occupied(
                weights, compute_cluster_sizes(self.labels, self.likelihood.n_components)[:, None]
            )
        used_expert_count = np.flatnonzero(weights.any(axis=(0, 1)))[-1] + 1
        weights, coefficients, variances = (
            weights[..., :used_expert_count],
            parameters.expert_coefficients[:, :used_expert_count],
            parameters.variances[:, None, :used_expert_count],
        )
        experts = NormalFamily.from_parameters(mean=(coefficients @ design).mT, sd=variances**0.5)
        mixture_index, shifts = np.arange(weights.shape[1]), np.zeros((len(weights), 1))
        return Mixtures.from_disjoint_components(weights, experts, mixture_index, shifts, self.likelihood.is_log_scale)

    @staticmethod
    def estimate_draw_size(likelihood: GatedLikelihoodSpec, query: BatchQuery) -> int:
        return 2 * _count_query_rows(likelihood, query) * likelihood.n_components

    def get_feature_tables(self, query: BatchQuery) -> FeatureTables:
        """Return the design matrices of the gates and of the experts at the rows of `query`."""
        likelihood, rows = self.likelihood, query.rows
        if not rows.data:
            return likelihood.observed_designs
        if "tables" not in rows.cache:
            row_count = _count_query_rows(likelihood, query)
            rows.cache["tables"] = (
                likelihood.scores.compute_design(row_count, rows.data),
                likelihood.means.compute_design(row_count, rows.data),
            )
        return rows.cache["tables"]


def _count_query_rows(likelihood: GatedLikelihoodSpec, query: BatchQuery) -> int:
    return max(map(len, query.rows.data.values()), default=len(likelihood.y))


def evaluate_gated_rows(
    likelihood: GatedLikelihoodSpec, parameters: GatedDraws, tables: FeatureTables, y: np.ndarray, rng_keys: np.ndarray
) -> GatedOutputs:
    """Return the log density of `y` on its original scale and, given `rng_keys`, labels.

    If `y` is empty, return the weights instead.
    """
    (draw_count, expert_count), row_count = parameters.variances.shape, tables[0].shape[1]
    outputs = GatedOutputs(
        np.empty((draw_count, len(y))),
        np.empty((len(rng_keys), row_count), np.int32),
        np.zeros((draw_count, row_count * (not len(y)), expert_count)),
    )
    values = np.log(y) if likelihood.is_log_scale else np.array(y, float)
    evaluate_gated(parameters, *tables, values, rng_keys, outputs, create_gated_scratch(expert_count))
    if likelihood.is_log_scale:
        outputs.log_density[...] -= values
    return outputs
