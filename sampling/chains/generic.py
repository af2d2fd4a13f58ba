"""One Markov chain on a mixture that has generic updates."""

from typing import Any

import numpy as np

import stickbreak.kernels.generic.sweep  # noqa: F401  (This import registers the generic blocks' sweep.)
from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.model_spec import ModelState
from stickbreak.compiler.priors.weights.stick_breaking import WeightsPrior
from stickbreak.kernels.constants import CoordinateStep
from stickbreak.kernels.generic.shared_variables import SWEEPS_WARMUP_REMAINING
from stickbreak.kernels.math.interpreter import INSTRUCTION_SIZE
from stickbreak.kernels.sweep import MixtureSampler, Trace
from stickbreak.sampling.chains.initialization import InitialLabels
from stickbreak.sampling.chains.mixture import MixtureChain
from stickbreak.sampling.steps.generic import create_formula_block, create_generic_normal_block


class GenericChain(MixtureChain):
    """A chain whose slice widths and surrogate priors are tuned during warm-up, and fixed afterwards."""

    spec: GenericModelSpec

    def advance(self, trace: Trace, start: int, stop: int, thin: int) -> None:
        self.atoms.generic.sweep_counters[SWEEPS_WARMUP_REMAINING] = -start
        super().advance(trace, start, stop, thin)

    def _fit_parameters(self, labels: InitialLabels, trace: Trace) -> None:
        """Do nothing: the first generic sweep of warm-up already fits the parameters to `labels`."""

    def _create_atoms_block(self, state: ModelState) -> Any:
        return (create_generic_normal_block if self.spec.atoms.normal_prior else create_formula_block)(
            self.spec, *state
        )

    def _create_sampler(self, prior: WeightsPrior, state: ModelState, atoms: Any) -> MixtureSampler:
        with np.errstate(invalid="ignore"):  # A formula's row inputs, which no move reads, may be infinite.
            return super()._create_sampler(prior, state, atoms)

    def _choose_move_counts(self, weights: Any, atoms: Any) -> tuple[int, int, int]:
        """Return the move counts. Non-exchangeable swaps use the last. A formula's costly splits are limited to 1."""
        splits, swaps, _ = super()._choose_move_counts(weights, atoms)
        if self.spec.atoms.dependence_reason:
            return 0, 0, swaps
        return splits if self.spec.atoms.normal_prior else min(splits, 1), swaps, 0


def estimate_generic_cost(spec: GenericModelSpec, conjugate_cost: float) -> float:
    """Estimate the cost of one sweep, given `conjugate_cost`, that of the conjugate blocks."""
    schedule, row_count, sampled_likelihood = spec.schedule, len(spec.likelihood.y), spec.sampled_likelihood
    steps: Any = CoordinateStep(*schedule.steps.T)
    gaussian_size = len(schedule.gaussian_block.inputs)
    cost = (
        conjugate_cost
        + 20 * schedule.instruction_cost
        + 3 * spec.atoms.design.matrix.nnz
        + 2 * gaussian_size * row_count
        + gaussian_size**3 * (1 + len(schedule.gaussian_block.scales))
    )
    affected_row_count = float((steps.stop_row - steps.start_row).sum())
    if spec.atoms.normal_prior:
        return cost + 25 * affected_row_count + 500 * len(steps.register)
    cost_per_row = 3 + 0.6 * len(sampled_likelihood.observed_program.instructions) / INSTRUCTION_SIZE  # type: ignore[attr-defined]
    pass_count = (
        15 + 8 * (1 + len(spec.atoms.columns)) + 5 * np.sum((steps.slot == -1) & (steps.stop_row == steps.start_row))
    )
    return float(cost + cost_per_row * ((row_count + 200) * pass_count + 5 * affected_row_count))
