"""Priors of subject classes: class coefficients, noise variance, and the variances of subject-specific effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, SubjectLikelihoodSpec
from stickbreak.compiler.priors.components.normal import NormalPrior, parse_normal_prior
from stickbreak.compiler.priors.components.variances import (
    VariancePrior,
    create_fixed_variances,
    parse_any_variance_prior,
)
from stickbreak.compiler.priors.interface import ComponentPrior
from stickbreak.compiler.priors.linear.class_coefficients import ClassCoefficientPrior, parse_class_coefficient_prior
from stickbreak.compiler.priors.linear.shared_coefficients import SharedCoefficientPrior, parse_shared_coefficient_prior
from stickbreak.compiler.priors.parser import PriorParser
from stickbreak.compiler.priors.weights.stick_breaking import StickBreakingPrior, parse_stick_breaking_prior

MAX_CROSS_PRODUCTS = 100_000_000

type StateArray = np.ndarray


@dataclass(frozen=True)
class SubjectPrior(ComponentPrior):
    """The prior of a `SubjectLikelihoodSpec`, with the values of its `basis` and `loadings`.

    A state is that of `class_coefficients`, `coefficients`, `noise_variance` and `effect_variances`. Each of the last
    two is one array: the scale of its base measure, then the variances.
    """

    class_coefficients: ClassCoefficientPrior
    coefficients: SharedCoefficientPrior
    noise_variance: VariancePrior
    effect_variances: VariancePrior
    basis: np.ndarray
    loadings: np.ndarray

    @property
    def is_exchangeable(self) -> bool:
        return True

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[StateArray, ...]:
        shared_state = (
            self.coefficients.sample_initial_state(rng),
            self.noise_variance.sample_packed_state(rng),
            self.effect_variances.sample_packed_state(rng),
        )
        return *self.class_coefficients.sample_initial_state(rng), *shared_state

    def get_variables(self, *state: StateArray) -> dict[str, np.ndarray]:
        *class_state, coefficients, noise, effects = state
        variables = self.noise_variance.get_variables(noise[:, 1:], noise[:, :1]) | self.effect_variances.get_variables(
            effects[:, 1:], effects[:, :1]
        )
        return (
            variables
            | self.class_coefficients.get_variables(*class_state)
            | self.coefficients.get_variables(coefficients)
        )

    def compute_log_prior(self, *state: StateArray) -> dict[str, np.ndarray]:
        *class_state, coefficients, noise, effects = state
        log_priors = self.noise_variance.compute_log_prior(
            noise[:, 1:], noise[:, :1]
        ) | self.effect_variances.compute_log_prior(effects[:, 1:], effects[:, :1])
        return (
            log_priors
            | self.class_coefficients.compute_log_prior(*class_state)
            | self.coefficients.compute_log_prior(coefficients)
        )

    def describe_updates(self) -> dict[str, str]:
        suffix = f", jointly with {self.class_coefficients.name}" if self.class_coefficients.name else ""
        coefficients = dict.fromkeys(self.coefficients.dims, f"conjugate: multivariate normal{suffix}")
        effects = (
            {self.effect_variances.rv.name: "conjugate, then slice with the effects rescaled"}
            if self.effect_variances.rv is not None
            else {}
        )
        return (
            self.class_coefficients.describe_updates()
            | coefficients
            | self.noise_variance.describe_updates()
            | self.effect_variances.describe_updates()
            | effects
        )


@dataclass(frozen=True)
class ResidualMixturePrior(ComponentPrior):
    """Class means, and a residual mixture that all classes share. A state concatenates those of the three fields.

    The regression coefficients belong to `residuals`. `classes` has none, and its noise variance is fixed at one.
    """

    classes: SubjectPrior
    weights: StickBreakingPrior
    residuals: NormalPrior

    @property
    def is_exchangeable(self) -> bool:
        return True

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[StateArray, ...]:
        return (
            *self.classes.sample_initial_state(rng),
            *self.weights.sample_initial_state(rng),
            *self.residuals.sample_initial_state(rng),
        )

    @staticmethod
    def split_state(
        state: Sequence[StateArray],
    ) -> tuple[Sequence[StateArray], Sequence[StateArray], Sequence[StateArray]]:
        """Return the states of the classes, of the residuals' weights and of the residuals' components."""
        *class_state, alpha, fractions, table, shared = state
        return class_state, (alpha, fractions), (table, shared)

    def get_variables(self, *state: StateArray) -> dict[str, np.ndarray]:
        classes, weights, residuals = self.split_state(state)
        return (
            self.classes.get_variables(*classes)
            | self.weights.get_variables(*weights)
            | self.residuals.get_variables(*residuals)
        )

    def compute_log_prior(self, *state: StateArray) -> dict[str, np.ndarray]:
        classes, weights, residuals = self.split_state(state)
        return (
            self.classes.compute_log_prior(*classes)
            | self.weights.compute_log_prior(*weights)
            | self.residuals.compute_log_prior(*residuals)
        )

    def describe_updates(self) -> dict[str, str]:
        return self.classes.describe_updates() | self.weights.describe_updates() | self.residuals.describe_updates()


def parse_subject_prior(parser: PriorParser, likelihood: SubjectLikelihoodSpec) -> SubjectPrior:
    """Parse the priors of classes whose rows are normal."""
    observed, parameters = likelihood.model[likelihood.name], likelihood.parameters
    basis, loadings = (matrix.astype(float) for matrix in evaluate_expressions([likelihood.basis, likelihood.loadings]))
    class_coefficients = parse_class_coefficient_prior(
        parser, parameters["atoms"], observed, (likelihood.n_components, basis.shape[1])
    )
    noise = parse_any_variance_prior(parser, parameters["sd"], observed, 1)
    effects = parse_any_variance_prior(parser, parameters["effect_sds"], observed, loadings.shape[1])
    prior = SubjectPrior(
        class_coefficients, parse_shared_coefficient_prior(parser, likelihood), noise, effects, basis, loadings
    )
    _validate_size(observed, likelihood.n_units, basis.shape[1] + loadings.shape[1] + len(prior.coefficients.sd))
    return prior


def parse_residual_mixture_prior(parser: PriorParser, likelihood: ClassLikelihoodSpec) -> ResidualMixturePrior:
    """Parse the priors of classes that share one residual mixture and differ only in their offsets."""
    observed, row_count = likelihood.model[likelihood.name], len(likelihood.y)
    class_coefficients = parse_class_coefficient_prior(
        parser, likelihood.offsets[:, None], observed, (likelihood.n_labels, 1)
    )
    weights, residuals = (
        parse_stick_breaking_prior(parser, likelihood.weights, likelihood.name),
        parse_normal_prior(parser, likelihood),
    )
    if (
        not (weights.is_pitman_yor and residuals.is_exchangeable)
        or likelihood.slots.shape[1] != likelihood.n_components
    ):
        raise UnsupportedModelError(f"the components of the residuals of {likelihood.name!r} do not all have one prior")
    _validate_size(observed, likelihood.n_units, 1 + len(residuals.coefficients.sd))
    no_coefficients = SharedCoefficientPrior(
        {}, np.zeros(row_count), np.zeros((0, row_count)), np.zeros(0), np.zeros(0)
    )
    variances = create_fixed_variances(np.ones(1)), create_fixed_variances(np.ones(0))
    classes = SubjectPrior(
        class_coefficients, no_coefficients, *variances, np.ones((row_count, 1)), np.zeros((row_count, 0))
    )
    return ResidualMixturePrior(classes, weights, residuals)


def _validate_size(observed: Variable, subject_count: int, column_count: int) -> None:
    if subject_count * column_count**2 > MAX_CROSS_PRODUCTS:
        raise UnsupportedModelError(
            f"{observed.name!r} has too many terms, {column_count}, for its {subject_count:,} subjects"
        )
