"""Priors on group-specific weights: hierarchical and nested Dirichlet processes, and convex combinations of DPs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import signal, special, stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import find_parents
from stickbreak.compiler.likelihood.group_weights import GroupWeightsSpec
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, LikelihoodSpec
from stickbreak.compiler.priors.parser import PriorParser, create_conjugacy_error
from stickbreak.compiler.priors.positive_scalar import Hyperparameter
from stickbreak.compiler.priors.weights.dirichlet_table import DirichletTablePrior, split_concentrations
from stickbreak.compiler.priors.weights.stick_breaking import (
    BELOW_ONE,
    TINY,
    StickBreakingPrior,
    WeightsPrior,
    parse_stick_breaking_prior,
)
from stickbreak.kernels.constants import SHARING_CONVEX, SHARING_NONE
from stickbreak.models.blocks.group_weights import MIN_POSITIVE

type StateArray = np.ndarray


@dataclass(frozen=True)
class MixingProportionPrior:
    """``pi ~ Beta(*prior)``, or ``pi = fixed_value`` if `name` is None."""

    name: str | None
    prior: np.ndarray
    fixed_value: float

    @classmethod
    def from_expression(cls, parser: PriorParser, pi: Variable) -> MixingProportionPrior:
        """Parse the prior of the mixing proportion `pi`."""
        if not find_parents(pi, parser.free_rvs):
            return cls(None, np.zeros(2), float(parser.evaluate_at_value(pi)))
        if pi not in parser.free_rvs or (distribution := parser.claim_variable(pi)).name != "beta":
            raise create_conjugacy_error(find_parents(pi, parser.free_rvs)[0], "a beta on the mixing proportion itself")
        return cls(
            pi.name,
            np.array([parser.evaluate_constant(parameter, pi).item() for parameter in distribution.parameters]),
            np.nan,
        )


class GroupWeightsState(NamedTuple):
    """The state of `GroupWeightsPrior`. `group_table` holds each group's stick fractions or log-gamma variables."""

    global_alpha: StateArray
    global_fractions: StateArray
    group_alpha: StateArray
    group_table: StateArray
    pi: StateArray

    @property
    def global_sticks(self) -> tuple[StateArray, StateArray]:
        """The state of the global sticks."""
        return self.global_alpha, self.global_fractions

    @property
    def group_sticks(self) -> tuple[StateArray, StateArray]:
        """The state of the group-specific sticks, if the groups have them."""
        return self.group_alpha, self.group_table


@dataclass(frozen=True)
class GroupWeightsPrior(WeightsPrior):
    """The prior of a `GroupWeightsSpec`. A state is a `GroupWeightsState`."""

    kind: int
    global_sticks: StickBreakingPrior
    local_prior: StickBreakingPrior | DirichletTablePrior
    mixing_proportion: MixingProportionPrior

    def list_moves(self, is_exchangeable: bool) -> tuple[str, ...]:
        is_dirichlet_process = (
            self.global_sticks.is_pitman_yor
            and self.global_sticks.is_truncated
            and self.global_sticks.intercepts[0, 0] == 1
        )
        is_valid = is_exchangeable and (isinstance(self.local_prior, StickBreakingPrior) or is_dirichlet_process)
        return ("split-merge", "relabelling") if is_valid else ()

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[StateArray, ...]:
        global_state, pi = (
            self.global_sticks.sample_initial_state(rng),
            rng.uniform(0.2, 0.8, 1) if self.mixing_proportion.name else [self.mixing_proportion.fixed_value],
        )
        if isinstance(self.local_prior, StickBreakingPrior):
            return *global_state, *self.local_prior.sample_initial_state(rng), np.array(pi)
        log_weights = rng.normal(size=(self.local_prior.group_count, len(self.global_sticks.intercepts) + 1))
        return (
            *global_state,
            self.local_prior.fixed_alpha * self.local_prior.alpha.sample_initial_state(rng),
            log_weights,
            np.array(pi),
        )

    def compute_weights(self, *arrays: StateArray) -> np.ndarray:
        state = GroupWeightsState(*arrays)
        global_weights, pi = self.global_sticks.compute_weights(*state.global_sticks)[:, None], state.pi[..., None]
        has_disjoint_atoms = isinstance(self.local_prior, StickBreakingPrior)
        local_weights = (
            self.local_prior.compute_weights(*state.group_sticks)
            if isinstance(self.local_prior, StickBreakingPrior)
            else special.softmax(state.group_table, axis=-1)
        )
        if self.kind == SHARING_NONE:
            return local_weights
        if self.kind == SHARING_CONVEX:
            arrays = np.broadcast_arrays(pi * global_weights, (1 - pi) * local_weights)
            return np.concatenate(arrays, axis=-1) if has_disjoint_atoms else arrays[0] + arrays[1]
        innovations = np.concatenate([global_weights, pi * local_weights], axis=1)
        if has_disjoint_atoms:
            innovations = (np.eye(innovations.shape[1])[..., None] * innovations[:, None]).reshape(
                *innovations.shape[:2], -1
            )
        pairs = zip(innovations, pi.ravel(), strict=True)
        table = np.stack([signal.lfilter([1], [1, proportion - 1], series, axis=0)[1:] for series, proportion in pairs])
        # As in the model's graph, the atoms of later groups have weight `MIN_POSITIVE` instead of exactly zero.
        return np.maximum(table, MIN_POSITIVE) if has_disjoint_atoms else table

    def get_variables(self, *arrays: StateArray) -> dict[str, np.ndarray]:
        state = GroupWeightsState(*arrays)
        variables = self.global_sticks.get_variables(*state.global_sticks)
        if isinstance(self.local_prior, StickBreakingPrior):
            variables |= self.local_prior.get_variables(*state.group_sticks)
        else:
            variables |= self.local_prior.alpha.get_variables(state.group_alpha) | {
                self.local_prior.name: self.local_prior.compute_table(state.group_table)
            }
        return variables | (
            {self.mixing_proportion.name: np.clip(state.pi[:, 0], TINY, BELOW_ONE)}
            if self.mixing_proportion.name
            else {}
        )

    def compute_log_prior(self, *arrays: StateArray) -> dict[str, np.ndarray]:
        state = GroupWeightsState(*arrays)
        log_priors = self.global_sticks.compute_log_prior(*state.global_sticks)
        if isinstance(self.local_prior, StickBreakingPrior):
            log_priors |= self.local_prior.compute_log_prior(*state.group_sticks)
        else:
            concentrations = (
                state.group_alpha[..., None] * self.global_sticks.compute_weights(*state.global_sticks)[:, None]
            )
            log_priors |= self.local_prior.alpha.compute_log_prior(state.group_alpha) | {
                self.local_prior.name: self.local_prior.compute_log_density(concentrations, state.group_table)
            }
        pi_log_prior = (
            {self.mixing_proportion.name: stats.beta.logpdf(state.pi[:, 0], *self.mixing_proportion.prior)}
            if self.mixing_proportion.name
            else {}
        )
        return log_priors | pi_log_prior

    def describe_updates(self) -> dict[str, str]:
        description = (
            "conjugate: beta"
            if isinstance(self.local_prior, StickBreakingPrior)
            else "slice, with the rows' sources summed out"
        )
        pi_updates = {self.mixing_proportion.name: description} if self.mixing_proportion.name else {}
        if isinstance(self.local_prior, StickBreakingPrior):
            return self.global_sticks.describe_updates() | self.local_prior.describe_updates() | pi_updates
        global_updates = {
            name: description.replace("the counts", "the table counts")
            for name, description in self.global_sticks.describe_updates().items()
        }
        alpha_updates = self.local_prior.alpha.describe_updates("slice, with the groups' weights integrated out")
        return global_updates | alpha_updates | {self.local_prior.name: "conjugate: Dirichlet"} | pi_updates


@dataclass(frozen=True)
class NestedWeightsPrior(WeightsPrior):
    """`outer` sticks over classes, and per-class `inner` sticks over components that all classes may share."""

    outer: StickBreakingPrior
    inner: StickBreakingPrior
    has_shared_atoms: bool

    def list_moves(self, is_exchangeable: bool) -> tuple[str, ...]:
        return "regrouping", "relabelling", "label swaps" if self.has_shared_atoms else "split-merge"

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[StateArray, ...]:
        return *self.outer.sample_initial_state(rng), *self.inner.sample_initial_state(rng)

    @staticmethod
    def split_state(state: Sequence[StateArray]) -> tuple[tuple[StateArray, StateArray], tuple[StateArray, StateArray]]:
        """Return the states of the outer and of the inner sticks."""
        outer_alpha, outer_fractions, inner_alpha, inner_fractions = state
        return (outer_alpha, outer_fractions), (inner_alpha, inner_fractions)

    def compute_weights(self, *state: StateArray) -> np.ndarray:
        _, inner = self.split_state(state)
        return self.inner.compute_weights(*inner)

    def get_variables(self, *state: StateArray) -> dict[str, np.ndarray]:
        outer, inner = self.split_state(state)
        return self.outer.get_variables(*outer) | self.inner.get_variables(*inner)

    def compute_log_prior(self, *state: StateArray) -> dict[str, np.ndarray]:
        outer, inner = self.split_state(state)
        return self.outer.compute_log_prior(*outer) | self.inner.compute_log_prior(*inner)

    def describe_updates(self) -> dict[str, str]:
        inner_updates = (
            {self.inner.name: "conjugate, then Metropolis with the rows' labels summed out"} if self.inner.name else {}
        )
        return self.outer.describe_updates() | self.inner.describe_updates() | inner_updates


def parse_group_weights_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> GroupWeightsPrior:
    """Parse the prior of a table of weights with a row for each group or cohort."""
    spec, name, group_count = GroupWeightsSpec.from_likelihood(likelihood), likelihood.name, len(likelihood.slots)
    mixing_proportion, concentrations = MixingProportionPrior.from_expression(parser, spec.pi), spec.concentrations
    if spec.has_disjoint_atoms:
        global_sticks = parse_stick_breaking_prior(
            parser, pt.ones(1) if spec.global_weights is None else spec.global_weights, name
        )
        local_sticks = _parse_stick_array(parser, spec.local_weights, name, group_count)
        truncation, component_indices = len(local_sticks.intercepts) + 1, np.arange(likelihood.n_components)
        is_compatible = global_sticks.name is None or (
            global_sticks.is_truncated
            and global_sticks.is_pitman_yor
            and len(global_sticks.intercepts) + 1 == truncation
        )
        if not is_compatible or len(component_indices) != truncation * (group_count + (spec.kind != SHARING_NONE)):
            raise UnsupportedModelError(
                f"the sticks of {name!r} do not each have the same number of separate components"
            )
        table = component_indices.reshape(-1, truncation)
        layouts = table, np.hstack([np.tile(table[0], (len(table) - 1, 1)), table[1:]]), component_indices
        _validate_slots(likelihood, layouts[spec.kind])
        return GroupWeightsPrior(spec.kind, global_sticks, local_sticks, mixing_proportion)
    if concentrations is None or spec.dirichlet_variable not in parser.free_rvs:
        raise UnsupportedModelError(
            f"the groups' weights in {name!r} are neither Dirichlet, nor sticks over group-specific atoms"
        )
    _validate_slots(likelihood, np.arange(likelihood.n_components))
    rv, (global_weights, factor) = spec.dirichlet_variable, split_concentrations(concentrations)
    parser.claim_variable(rv)
    value, alpha, power = parser.parse_monomial(factor, rv)
    is_compatible = spec.global_weights is None or spec.global_weights is global_weights
    if (
        not find_parents(global_weights, parser.free_rvs)
        or not is_compatible
        or (alpha is not None and (power, value) != (1, 1))
    ):
        raise create_conjugacy_error(rv, "Dirichlet, with parameters equal to a concentration times the global weights")
    local_prior = DirichletTablePrior(
        rv.name, rv is not spec.local_weights, group_count, Hyperparameter.from_variable(parser, alpha), value.item()
    )
    return GroupWeightsPrior(
        spec.kind, parse_stick_breaking_prior(parser, global_weights, name), local_prior, mixing_proportion
    )


def parse_nested_weights_prior(parser: PriorParser, likelihood: ClassLikelihoodSpec) -> NestedWeightsPrior:
    """Parse the two levels of a nested Dirichlet process."""
    (class_count, slot_count), name = likelihood.slots.shape, likelihood.name
    outer, inner = (
        parse_stick_breaking_prior(parser, likelihood.class_weights, name),
        _parse_stick_array(parser, likelihood.weights, name, class_count),
    )
    if (
        not outer.is_pitman_yor
        or find_parents(likelihood.offsets, parser.free_rvs)
        or parser.evaluate_at_value(likelihood.offsets).any()
    ):
        raise UnsupportedModelError(f"the classes of {name!r} differ a priori, or in more than their mixtures")
    has_shared_atoms = likelihood.n_components == slot_count
    _validate_slots(likelihood, np.arange(likelihood.n_components).reshape(-1, slot_count))
    return NestedWeightsPrior(outer, inner, has_shared_atoms)


def _parse_stick_array(parser: PriorParser, weights: Variable, name: str, process_count: int) -> StickBreakingPrior:
    sticks = parse_stick_breaking_prior(parser, weights, name, (process_count,))
    if not (sticks.is_truncated and sticks.is_pitman_yor):
        raise UnsupportedModelError(f"the table of weights in {name!r} does not come from stick_breaking")
    return sticks


def _validate_slots(likelihood: LikelihoodSpec, expected: np.ndarray) -> None:
    """Raise `UnsupportedModelError` unless `likelihood.slots` equals `expected`, which may be a single row."""
    slots = likelihood.slots
    if expected.shape not in (slots.shape, slots.shape[1:], (1, slots.shape[1])) or (slots != expected).any():
        raise UnsupportedModelError(
            f"the components of {likelihood.name!r} are not indexed in the order of models.own_atoms"
        )
