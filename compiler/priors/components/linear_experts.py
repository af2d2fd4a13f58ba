"""Priors on experts: components whose means are linear regressions."""

from dataclasses import dataclass

import numpy as np

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.compiler.priors.components.variances import VariancePrior, parse_variance_prior
from stickbreak.compiler.priors.interface import ComponentPrior
from stickbreak.compiler.priors.linear.basis_coefficients import BasisCoefficientPrior, parse_basis_prior
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal


@dataclass(frozen=True)
class ExpertPrior(ComponentPrior):
    """A state is that of `basis_prior`, then one array of the base measure's scale followed by the variances."""

    basis_prior: BasisCoefficientPrior
    variances: VariancePrior

    @property
    def is_exchangeable(self) -> bool:
        return (
            self.variances.is_identical
            and all_rows_equal(self.basis_prior.fixed_coefficients)
            and len(self.basis_prior.base_log_scales) == 1
        )

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        return *self.basis_prior.sample_initial_state(rng), self.variances.sample_packed_state(rng)

    def get_variables(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        *basis_state, variances = state
        return self.basis_prior.get_variables(*basis_state) | self.variances.get_variables(
            variances[:, 1:], variances[:, :1]
        )

    def compute_log_prior(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        *basis_state, variances = state
        return self.basis_prior.compute_log_prior(*basis_state) | self.variances.compute_log_prior(
            variances[:, 1:], variances[:, :1]
        )

    def describe_updates(self) -> dict[str, str]:
        descriptions = "conjugate: multivariate normal", "Metropolis, with the coefficients integrated out"
        return self.basis_prior.describe_updates(*descriptions) | self.variances.describe_updates()


def parse_expert_prior(parser: PriorParser, likelihood: GatedLikelihoodSpec) -> ExpertPrior:
    """Parse the priors of the experts' coefficients and variances."""
    observed, expert_count, means = likelihood.model[likelihood.name], likelihood.n_components, likelihood.means
    basis_prior = parse_basis_prior(parser, means, expert_count)
    if (
        means.loadings is not None
        or likelihood.observed_designs[1][basis_prior.fixed_coefficients.any(axis=0)].std(axis=1).any()
    ):
        raise UnsupportedModelError(
            f"the experts of {likelihood.name!r} share coefficients, or have an offset that varies by row"
        )
    return ExpertPrior(basis_prior, parse_variance_prior(parser, likelihood.parameters["sd"], observed, expert_count))
