"""Priors on normal components: their means, their variances and their shared regression coefficients."""

from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from scipy import stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import find_parents, unwrap_identity_ops
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.priors.components.variances import VariancePrior, parse_variance_prior
from stickbreak.compiler.priors.interface import ComponentPrior, marginalize_levels
from stickbreak.compiler.priors.linear.shared_coefficients import SharedCoefficientPrior, parse_shared_coefficient_prior
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal, broadcast_contiguous, create_conjugacy_error
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_VARIANCE


@dataclass(frozen=True)
class MeanPrior:
    """``mean_k ~ sum_l probabilities_l Normal(centre_k, variance_factors_kl)``.

    If `scales_with_variance`, the factors are multiplied by ``variance_k``. Without a `name`, the means are fixed and
    `variance_factors` is zero.
    """

    name: str | None
    centre: np.ndarray
    variance_factors: np.ndarray
    probabilities: np.ndarray
    scales_with_variance: bool
    is_ordered: bool

    def compute_sds(self, variances: np.ndarray) -> np.ndarray:
        """Return the prior standard deviation of each mean at each level, given the components' `variances`."""
        return np.sqrt(self.variance_factors * (variances[..., None] if self.scales_with_variance else 1.0))


@dataclass(frozen=True)
class NormalPrior(ComponentPrior):
    """The prior of normal components. A state's `shared` array is the base measure's scale, then the coefficients."""

    means: MeanPrior
    variances: VariancePrior
    coefficients: SharedCoefficientPrior
    is_ordered: bool = False

    @property
    def is_exchangeable(self) -> bool:
        return (
            self.variances.is_identical
            and all_rows_equal(self.means.centre, self.means.variance_factors)
            and not self.is_ordered
        )

    @property
    def is_semiconjugate(self) -> bool:
        """Whether each component has a variance that cannot be integrated out together with its mean."""
        return (
            self.variances.rv is not None
            and not self.variances.is_shared
            and (self.is_ordered or not self.means.scales_with_variance)
        )

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        base_scale = self.variances.base_scale.sample_initial_state(rng)
        variances = self.variances.sample_initial_state(rng, base_scale)
        means = rng.normal(self.means.centre, self.means.compute_sds(variances).min(axis=-1))
        table = np.column_stack([np.sort(means) if self.is_ordered else means, variances])
        return table, np.append(base_scale, self.coefficients.sample_initial_state(rng))

    def get_variables(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        means = {self.means.name: table[..., COMPONENT_MEAN]} if self.means.name else {}
        variances = self.variances.get_variables(table[..., COMPONENT_VARIANCE], shared[:, :1])
        return variances | means | self.coefficients.get_variables(shared[:, 1:])

    def compute_log_prior(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        log_priors = self.variances.compute_log_prior(table[..., COMPONENT_VARIANCE], shared[:, :1])
        if self.means.name:
            sds = self.means.compute_sds(table[..., COMPONENT_VARIANCE])
            log_densities = stats.norm.logpdf(table[..., COMPONENT_MEAN, None], self.means.centre[:, None], sds)
            log_priors[self.means.name] = marginalize_levels(log_densities, self.means.probabilities)
        return log_priors | self.coefficients.compute_log_prior(shared[:, 1:])

    def describe_updates(self) -> dict[str, str]:
        description = "slice, between its neighbours" if self.is_ordered else "conjugate: normal"
        means = {self.means.name: description} if self.means.name else {}
        suffix = f", jointly with {self.means.name}" if means and not self.is_ordered else ""
        coefficients = dict.fromkeys(self.coefficients.dims, f"conjugate: multivariate normal{suffix}")
        return self.variances.describe_updates() | means | coefficients

    def compute_shifts(self, shared: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.coefficients.compute_shifts(shared[:, 1:], rows)


def parse_normal_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> NormalPrior:
    """Parse the priors of the variances, means and shared coefficients of normal components."""
    observed, component_count = likelihood.model[likelihood.name], likelihood.n_components
    variances = parse_variance_prior(parser, likelihood.parameters["sd"], observed, component_count)
    means = parse_mean_prior(parser, likelihood.parameters["mean"], variances, component_count)
    return NormalPrior(means, variances, parse_shared_coefficient_prior(parser, likelihood), means.is_ordered)


def parse_mean_prior(parser: PriorParser, mean: Variable, variances: VariancePrior, component_count: int) -> MeanPrior:
    """Parse the prior of the component means `mean`, whose variance may be proportional to `variances`."""
    parents, rv = find_parents(mean, parser.free_rvs), unwrap_identity_ops(mean)
    if not parents:
        return MeanPrior(
            None,
            broadcast_contiguous(parser.evaluate_at_value(mean), component_count),
            np.zeros((component_count, 1)),
            np.ones(1),
            True,
            False,
        )
    if rv not in parser.free_rvs or parser.shapes[rv] != (component_count,):
        names = ", ".join(repr(parent.name) for parent in parents)
        raise UnsupportedModelError(
            f"the components' means are not one variable with an entry for each, but come from {names}"
        )
    is_ordered = parser.is_ordered(rv)
    distribution = parser.claim_variable(rv, allow_mixture=not is_ordered, allow_ordered=True)
    if distribution.name != "normal":
        raise create_conjugacy_error(rv, "a normal")
    centre, (sds, parent, power) = (
        parser.evaluate_constant(distribution.parameters[0], rv),
        parser.parse_monomial(distribution.parameters[1], rv),
    )
    if parent is not None and (parent is not variances.rv or 2 * power != variances.power):
        raise UnsupportedModelError(f"no rule covers how {rv.name!r} depends on {parent.name!r}")
    if distribution.probabilities is None:
        centre, sds = centre[..., None], sds[..., None]
    elif np.ptp(centre, axis=-1).any():
        raise create_conjugacy_error(rv, "a mixture of normals with one centre")
    probabilities = np.ones(1) if distribution.probabilities is None else distribution.probabilities
    variance_factors = broadcast_contiguous(
        sds**2 / (1.0 if parent is None else variances.factor[:, None]), component_count, len(probabilities)
    )
    return MeanPrior(
        rv.name,
        broadcast_contiguous(centre[..., 0], component_count),
        variance_factors,
        probabilities,
        parent is not None,
        is_ordered,
    )
