"""The spec of a model in which every variable has a compiled update, and the parsing of its priors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.likelihood.families import (
    MULTIVARIATE_NORMAL,
    NORMAL,
    POISSON,
    STUDENT_T,
    FamilySpec,
)
from stickbreak.compiler.likelihood.formula import FormulaLikelihoodSpec
from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, LikelihoodSpec, SubjectLikelihoodSpec
from stickbreak.compiler.priors.components.linear_experts import ExpertPrior, parse_expert_prior
from stickbreak.compiler.priors.components.multivariate_normal import parse_multivariate_prior
from stickbreak.compiler.priors.components.normal import NormalPrior, parse_normal_prior
from stickbreak.compiler.priors.components.poisson import parse_poisson_prior
from stickbreak.compiler.priors.components.student_t import parse_student_t_prior
from stickbreak.compiler.priors.components.subjects import (
    SubjectPrior,
    parse_residual_mixture_prior,
    parse_subject_prior,
)
from stickbreak.compiler.priors.interface import ComponentPrior
from stickbreak.compiler.priors.parser import PriorParser
from stickbreak.compiler.priors.weights.gated import parse_gate_prior
from stickbreak.compiler.priors.weights.grouped import (
    NestedWeightsPrior,
    parse_group_weights_prior,
    parse_nested_weights_prior,
)
from stickbreak.compiler.priors.weights.stick_breaking import (
    StickBreakingPrior,
    WeightsPrior,
    parse_stick_breaking_prior,
)

COMPONENT_PRIOR_PARSERS: dict[FamilySpec, Callable[[PriorParser, LikelihoodSpec], ComponentPrior]] = {
    NORMAL: parse_normal_prior,
    MULTIVARIATE_NORMAL: parse_multivariate_prior,
    POISSON: parse_poisson_prior,
    STUDENT_T: parse_student_t_prior,
}

MIN_SURROGATE_ROWS = 5_000
"""The row count from which the surrogate transition, which marginalizes the labels, is worth its cost."""

type ModelState = Sequence[np.ndarray]
"""The arrays of the weights, then those of the atoms. With a leading draw axis, a batch of states."""


@dataclass(frozen=True)
class ModelSpec:
    """The input of the compiled sampler: a likelihood, and the priors of its weights and of its atoms."""

    likelihood: LikelihoodSpec
    weights: WeightsPrior
    atoms: ComponentPrior

    @property
    def is_exchangeable(self) -> bool:
        """Whether components are exchangeable, so that split-merge and relabelling moves are valid."""
        return self.atoms.is_exchangeable and (
            self.weights.is_pitman_yor if isinstance(self.weights, StickBreakingPrior) else True
        )

    @property
    def monitored_names(self) -> list[str]:
        """The variables that convergence diagnostics must monitor, besides those derived from the likelihood."""
        return []

    def describe_updates(self) -> dict[str, str]:
        """Return a description of each variable's update, by variable name."""
        return self.weights.describe_updates() | self.atoms.describe_updates()

    def list_moves(self) -> tuple[str, ...]:
        """Return the names of the cluster-level moves that are valid for this model."""
        moves = () if self.atoms.is_ordered else self.weights.list_moves(self.atoms.is_exchangeable)
        return (
            moves
            + ("regrouping",) * (bool(moves) and self.likelihood.has_subjects)
            + ("drift",) * self.has_surrogate_transition
        )

    @property
    def has_surrogate_transition(self) -> bool:
        """Whether the surrogate transition applies.

        It requires an ungrouped mixture of exchangeable normals, each with a random mean and variance, with no
        regression and at least `MIN_SURROGATE_ROWS` rows.
        """
        atoms, is_ungrouped_mixture = (
            self.atoms,
            isinstance(self.weights, StickBreakingPrior) and self.likelihood.n_components > 1,
        )
        if not (
            is_ungrouped_mixture
            and isinstance(atoms, NormalPrior)
            and self.is_exchangeable
            and self.likelihood.n_units >= MIN_SURROGATE_ROWS
        ):
            return False
        has_component_parameters = atoms.means.name and atoms.variances.rv is not None and not atoms.variances.is_shared
        return bool(has_component_parameters) and not atoms.coefficients.dims

    @cached_property
    def _weight_array_count(self) -> int:
        return len(self.weights.sample_initial_state(np.random.default_rng(0)))

    def split_state(self, state: ModelState) -> tuple[ModelState, ModelState]:
        """Split `state` into the arrays of the weights and those of the atoms."""
        return state[: self._weight_array_count], state[self._weight_array_count :]

    def sample_initial_state(self, rng: np.random.Generator) -> ModelState:
        """Return a random state in the interior of the support."""
        return *self.weights.sample_initial_state(rng), *self.atoms.sample_initial_state(rng)

    def get_variables(self, states: ModelState) -> dict[str, np.ndarray]:
        """Return the values of the model's free variables at each of `states`, by name."""
        weights, atoms = self.split_state(states)
        return self.weights.get_variables(*weights) | self.atoms.get_variables(*atoms)

    def compute_log_prior(self, states: ModelState) -> dict[str, np.ndarray]:
        """Return each free variable's log prior at each of `states`, up to a constant."""
        weights, atoms = self.split_state(states)
        return self.weights.compute_log_prior(*weights) | self.atoms.compute_log_prior(*atoms)


@dataclass(frozen=True)
class GatedModelSpec(ModelSpec):
    """The spec of a density regression."""

    likelihood: GatedLikelihoodSpec
    weights: Any
    atoms: ExpertPrior

    @property
    def is_exchangeable(self) -> bool:
        """Whether the experts are exchangeable, or entirely fixed so that no variable depends on their labels."""
        return self.atoms.is_exchangeable or not self.atoms.describe_updates()


def broadcast_weights(weights: np.ndarray, likelihood: LikelihoodSpec) -> np.ndarray:
    """Broadcast draws of `weights` to the shape ``(draw, *likelihood.slots.shape)``."""
    return np.broadcast_to(
        weights.reshape(len(weights), -1, weights.shape[-1]), (len(weights), *likelihood.slots.shape)
    )


def parse_priors(likelihood: LikelihoodSpec) -> ModelSpec:
    """Match every free variable of `likelihood.model` to a conjugacy rule, or raise `UnsupportedModelError`."""
    parser = PriorParser(likelihood.model)
    if isinstance(likelihood, FormulaLikelihoodSpec):
        raise UnsupportedModelError(f"no rule covers the components of {likelihood.name!r}")
    if isinstance(likelihood, GatedLikelihoodSpec):
        gated_spec = GatedModelSpec(
            likelihood, parse_gate_prior(parser, likelihood), parse_expert_prior(parser, likelihood)
        )
        parser.validate_complete()
        return gated_spec
    spec = ModelSpec(likelihood, parse_weights_prior(parser, likelihood), _parse_component_prior(parser, likelihood))
    parser.validate_complete()
    has_stick_array = isinstance(spec.weights, NestedWeightsPrior) or isinstance(
        getattr(spec.weights, "local_prior", None), StickBreakingPrior
    )
    if has_stick_array and not spec.atoms.is_exchangeable:
        raise UnsupportedModelError(f"the components of {likelihood.name!r} do not all have one prior")
    if has_stick_array and isinstance(spec.atoms, SubjectPrior):
        raise UnsupportedModelError(f"the cohorts of {likelihood.name!r} do not share their classes")
    if (
        isinstance(spec.weights, NestedWeightsPrior)
        and isinstance(spec.atoms, NormalPrior)
        and spec.atoms.is_semiconjugate
    ):
        raise UnsupportedModelError(
            f"the means of {likelihood.name!r} do not have a prior that scales with their variances"
        )
    return spec


def parse_weights_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> WeightsPrior:
    """Parse the nested, grouped or ungrouped prior on the weights of `likelihood`."""
    if isinstance(likelihood, ClassLikelihoodSpec) and not likelihood.has_subjects:
        return parse_nested_weights_prior(parser, likelihood)
    if likelihood.label_weights.ndim == 2:
        return parse_group_weights_prior(parser, likelihood)
    return parse_stick_breaking_prior(parser, likelihood.label_weights, likelihood.name)


def _parse_component_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> ComponentPrior:
    if isinstance(likelihood, SubjectLikelihoodSpec):
        return parse_subject_prior(parser, likelihood)
    if isinstance(likelihood, ClassLikelihoodSpec) and likelihood.has_subjects:
        return parse_residual_mixture_prior(parser, likelihood)
    return COMPONENT_PRIOR_PARSERS[likelihood.family](parser, likelihood)
