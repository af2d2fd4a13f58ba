"""One Markov chain on a density regression."""

from typing import Any

import numpy as np

from stickbreak.compiler.graph.evaluation import evaluate_expressions, infer_shapes
from stickbreak.compiler.model_spec import GatedModelSpec, ModelState
from stickbreak.compiler.priors.weights.gated import LAPLACE_MOVE, KernelGatePrior
from stickbreak.kernels.math.links import LINK_COPULA, LINK_EXPONENTIAL, LINK_SOFTMAX
from stickbreak.kernels.sweep import Trace
from stickbreak.kernels.weights.gated.tree import GateTree
from stickbreak.kernels.weights.gated.updates import COUNTER_COMPLETED, COUNTER_WARMUP_REMAINING, GatedSampler
from stickbreak.predictive.state_likelihood import compute_state_log_likelihood
from stickbreak.sampling.chains.expert_initialization import ExpertInitializer
from stickbreak.sampling.chains.mixture import BaseChain
from stickbreak.sampling.steps.gated import (
    create_binary_gates,
    create_expert_block,
    create_kernel_gates,
    create_softmax_gates,
)

INITIAL_STICK_DEPTH = 20.0
"""The initial value of the tuned depth: the number of sticks that a typical sweep updates."""

CONCENTRATION_MOVE_COUNT = 8
"""The number of move entries for a copula's concentration, which has no other update and takes small steps."""

RESTART_BUDGET, MAX_RESTARTS, SWEEPS_PER_RESTART = 3e9, 200, 100
"""Limits of the search for an initial state: total sweep cost, number of restarts, and sweeps per restart."""


class GatedChain(BaseChain):
    """A chain whose state holds only the model's variables, because each sweep resamples the labels."""

    def __init__(
        self, spec: GatedModelSpec, moves: tuple[str, ...], chain_index: int, rng: np.random.Generator
    ) -> None:
        self.spec, self.initializer, likelihood = spec, ExpertInitializer(spec, rng), spec.likelihood
        super().__init__(self.initializer.create_initial_state(chain_index), rng)
        (gate_state, expert_state), gate_count = (
            spec.split_state(self.state),
            (likelihood.n_components - 1) * (likelihood.link != LINK_SOFTMAX),
        )
        self.atoms = create_expert_block(
            spec.atoms, expert_state, likelihood.observed_designs[1], likelihood.transformed_y
        )
        gate_tree = GateTree.create(
            likelihood.n_components, likelihood.build_branches()[:gate_count], len(likelihood.y)
        )
        gates_block, move_count = _create_gates_block(spec, gate_state, moves)
        tuning_state = (
            np.full(move_count, 0.2),
            np.full(int(likelihood.is_stick_breaking), min(gate_count, INITIAL_STICK_DEPTH)),
            np.zeros(2, np.int64),
        )
        move_period = 16 if LAPLACE_MOVE in moves else 3 if likelihood.link == LINK_SOFTMAX else 8
        move_rates = move_count / move_period, 0.6 * ("exchanges" in moves)
        self.sampler = GatedSampler(gates_block, gate_tree, *tuning_state, *move_rates, "reordering" in moves)
        needs_restarts = not likelihood.is_stick_breaking and likelihood.n_components > 1 and spec.atoms.is_exchangeable
        self.restart_count = (
            min(
                len(likelihood.y) // 5,
                int(RESTART_BUDGET / (SWEEPS_PER_RESTART * estimate_gated_cost(spec))),
                MAX_RESTARTS,
            )
            * needs_restarts
        )

    def set_state(self, state: ModelState) -> None:
        """Continue from `state`, with each slot's position reset to its index."""
        for destination, source in zip(self.state, state, strict=True):
            destination[...] = source
        gate_tree, self.needs_resume, self.sampler.sweep_counters[COUNTER_COMPLETED] = self.sampler.clusters, True, 0
        gate_tree.order[:], gate_tree.branches[:] = (
            np.arange(len(gate_tree.order)),
            self.spec.likelihood.build_branches()[: len(gate_tree.branches)],
        )

    def advance(self, trace: Trace, start: int, stop: int, thin: int) -> None:
        if start < 0 and self.restart_count:
            self._search_initial_state(trace)
        self.sampler.sweep_counters[COUNTER_WARMUP_REMAINING] = -start
        super().advance(trace, start, stop, thin)

    def _search_initial_state(self, trace: Trace) -> None:
        """Continue from the best of `restart_count` short runs, each from a new state or a perturbation of the best.

        With few experts none is empty, so a chain would stay in the first mode of the partition that it finds.
        """
        restart_count, self.restart_count, best_state, best_log_likelihood = self.restart_count, 0, self.state, -np.inf
        for restart_index in range(restart_count):
            self.set_state(
                self.initializer.create_initial_state(1)
                if restart_index < restart_count / 4
                else self.initializer.perturb_state(best_state)
            )
            self.advance(trace, -SWEEPS_PER_RESTART, 0, 1)
            if (
                log_likelihood := compute_state_log_likelihood(
                    self.spec, [part[None] for part in self.state], self.initializer.rows
                ).sum()
            ) > best_log_likelihood:
                best_state, best_log_likelihood = [part.copy() for part in self.state], log_likelihood
        self.set_state(best_state)


def _create_gates_block(spec: GatedModelSpec, state: ModelState, moves: tuple[str, ...]) -> tuple[Any, int]:
    """Return the gates block, and its number of moves on the shared hyperparameters."""
    likelihood, prior, is_alpha_learned = spec.likelihood, spec.weights, bool(spec.weights.alpha.name)
    if isinstance(prior, KernelGatePrior):
        _, relevance, _ = state
        return create_kernel_gates(prior, state), len(relevance) * (len(relevance) > 1) + is_alpha_learned
    _, _, hyperparameters, _ = state
    features, loadings = likelihood.observed_designs[0][prior.basis_prior.random_features], likelihood.scores.loadings
    if likelihood.link == LINK_SOFTMAX:
        loading_matrix = (
            np.eye(likelihood.n_components) if loadings is None else evaluate_expressions([loadings])[0].astype(float)
        )
        return create_softmax_gates(prior, state, features, loading_matrix, LAPLACE_MOVE in moves), len(hyperparameters)
    is_normalized = infer_shapes([likelihood.feature_scales])[0][0] > 0
    move_count = len(hyperparameters) * (1 + is_normalized) + is_alpha_learned * CONCENTRATION_MOVE_COUNT
    return create_binary_gates(prior, state, features, is_normalized), move_count


def estimate_gated_cost(spec: GatedModelSpec) -> float:
    """Estimate the cost of one sweep, in approximate nanoseconds."""
    likelihood, expert_count, term_count = (
        spec.likelihood,
        spec.likelihood.n_components,
        len(spec.atoms.basis_prior.random_features),
    )
    feature_count, row_count = len(likelihood.observed_designs[0]), len(likelihood.y)
    if expert_count == 1:
        return 20_000 + 0.25 * term_count**3
    if likelihood.link == LINK_SOFTMAX:
        return 10_000 + (row_count + 100) * (
            expert_count * (12 + term_count) + 0.7 * spec.weights.basis_prior.unit_count * feature_count
        )
    if likelihood.link == LINK_EXPONENTIAL:
        return 25_000 + row_count * (60 + 10 * term_count + (100 + 10 * feature_count) * (feature_count > 1))
    gate_count = (
        4 + 4 * np.log10(row_count) + 5 * (likelihood.link == LINK_COPULA)
        if likelihood.is_stick_breaking
        else expert_count
    )
    return 5_000 + gate_count * (1_000 + 4 * feature_count**2 + row_count * (3 + term_count / 2 + 0.6 * feature_count))


def estimate_laplace_cost(spec: GatedModelSpec) -> float:
    """Estimate the cost that the moves based on the Laplace approximation add to one sweep."""
    return 0.2 * (spec.weights.basis_prior.unit_count * len(spec.weights.basis_prior.random_features)) ** 3
