"""Gamma priors on the rates of Poisson components."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import unwrap_identity_ops
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.priors.interface import ComponentPrior, marginalize_levels
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal, broadcast_contiguous, get_gamma_parameters


@dataclass(frozen=True)
class PoissonPrior(ComponentPrior):
    """``rate_k ~ sum_l probabilities_l Gamma(shape=shapes_kl, rate=rates_kl)``."""

    name: str
    dims: tuple[int, ...]
    shapes: np.ndarray
    rates: np.ndarray
    probabilities: np.ndarray

    @property
    def is_exchangeable(self) -> bool:
        return all_rows_equal(self.shapes, self.rates)

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        prior_means = (self.shapes / self.rates)[:, [np.argmax(self.probabilities)]]
        return prior_means * rng.uniform(0.5, 2.0, prior_means.shape), np.empty(0)

    def get_variables(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: table.reshape(-1, *self.dims)}

    def compute_log_prior(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        return {
            self.name: marginalize_levels(
                stats.gamma.logpdf(table, self.shapes, scale=1 / self.rates), self.probabilities
            )
        }

    def describe_updates(self) -> dict[str, str]:
        return {self.name: "conjugate: gamma"}


def parse_poisson_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> PoissonPrior:
    """Parse the prior of the rates of Poisson components."""
    rv, component_count = unwrap_identity_ops(likelihood.parameters["rate"]), likelihood.n_components
    if rv not in parser.free_rvs or np.prod(parser.shapes[rv]) != component_count:
        raise UnsupportedModelError(
            f"the rates of {likelihood.name!r} are not one variable with an entry for each component"
        )
    distribution = parser.claim_variable(rv, allow_mixture=True)
    shape, scale = get_gamma_parameters(distribution, rv)
    shapes, rates = (
        np.ones(1) if shape is None else parser.evaluate_constant(shape, rv),
        1 / parser.evaluate_constant(scale, rv),
    )
    if distribution.probabilities is None:
        shapes, rates = shapes[..., None], rates[..., None]
    probabilities = np.ones(1) if distribution.probabilities is None else distribution.probabilities
    shapes, rates = (
        broadcast_contiguous(parameter, component_count, len(probabilities)) for parameter in (shapes, rates)
    )
    return PoissonPrior(rv.name, parser.shapes[rv], shapes, rates, probabilities)
