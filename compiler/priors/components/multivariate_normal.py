"""Normal-inverse-Wishart priors on multivariate normal components."""

from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from scipy import special

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.queries import unwrap_identity_ops
from stickbreak.compiler.likelihood.multivariate_table import MultivariateTable
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.priors.components.variances import describe_base_scale_update
from stickbreak.compiler.priors.interface import ComponentPrior, marginalize_levels
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal, broadcast_contiguous, create_conjugacy_error
from stickbreak.compiler.priors.positive_scalar import Hyperparameter


@dataclass(frozen=True)
class CovariancePrior:
    """``covariance_k = rv_k ** power ~ InverseWishart(nu_k, scale_k)``, with the scale's diagonal times `base_scale`.

    Each column's variance, conditional on the preceding columns, is at least its `floor`.
    """

    rv: Variable
    power: float
    nu: np.ndarray
    scale: np.ndarray
    floor: np.ndarray
    base_scale: Hyperparameter

    def compute_scale_matrices(self, base_scale: np.ndarray) -> np.ndarray:
        """Return the inverse Wishart scale matrices at the values `base_scale`."""
        return self.scale * np.sqrt(base_scale[..., None, :, None] * base_scale[..., None, None, :])


@dataclass(frozen=True)
class MultivariateNormalPrior(ComponentPrior):
    """``mean_k ~ sum_l probabilities_l Normal(centre_k, variance_ratios_kl * covariance_k)``.

    The `shared` array of a state is the base measure's scale.
    """

    name: str
    centre: np.ndarray
    variance_ratios: np.ndarray
    probabilities: np.ndarray
    covariances: CovariancePrior

    @property
    def is_exchangeable(self) -> bool:
        return all_rows_equal(self.centre, self.variance_ratios, self.covariances.nu, self.covariances.scale)

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        prior, (component_count, d) = self.covariances, self.centre.shape
        base_scale = prior.base_scale.sample_initial_state(rng)
        cholesky_factor = np.linalg.cholesky(
            prior.compute_scale_matrices(base_scale) / prior.nu[:, None, None] + np.diag(prior.floor)
        )
        cholesky_factor = cholesky_factor @ (np.tril(rng.uniform(0.1, 0.5, (component_count, d, d))) + np.eye(d))
        means = self.centre + (cholesky_factor @ rng.normal(size=(component_count, d, 1)))[..., 0] * np.sqrt(
            self.variance_ratios[:, :1]
        )
        return MultivariateTable.from_parameters(
            mean=means, covariance=cholesky_factor @ cholesky_factor.mT
        ).table, base_scale

    def get_variables(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        components, prior = MultivariateTable(table), self.covariances
        matrices = (
            components.compute_covariances()
            if prior.power > 0
            else components.get_whitening_matrices().mT @ components.get_whitening_matrices()
        )
        return prior.base_scale.get_variables(shared) | {prior.rv.name: matrices, self.name: components.get_means()}

    def compute_log_prior(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        components, prior = MultivariateTable(table), self.covariances
        whitening, d, scales = (
            components.get_whitening_matrices(),
            components.dimension,
            prior.compute_scale_matrices(shared),
        )
        log_det = -2 * np.log(np.linalg.diagonal(whitening)).sum(axis=-1)
        with np.errstate(divide="ignore"):
            bounds = np.linalg.diagonal(scales) / (2 * prior.floor)
        log_normalizer = np.log(special.gammainc((prior.nu[:, None] - d + 1 + np.arange(d)) / 2, bounds)).sum(axis=-1)
        trace = np.linalg.trace(whitening @ scales @ whitening.mT)
        exponent = prior.nu + prior.power * (d + 1)
        covariance_terms = (
            prior.nu * np.linalg.slogdet(scales).logabsdet - exponent * log_det - trace
        ) / 2 - log_normalizer
        distances = ((whitening @ (components.get_means() - self.centre)[..., None]) ** 2).sum(axis=-2)
        mean_terms = -(distances / self.variance_ratios + d * np.log(self.variance_ratios) + log_det[..., None]) / 2
        log_priors = {
            prior.rv.name: covariance_terms.sum(axis=-1),
            self.name: marginalize_levels(mean_terms, self.probabilities),
        }
        return prior.base_scale.compute_log_prior(shared) | log_priors

    def describe_updates(self) -> dict[str, str]:
        prior = self.covariances
        family_name = ("truncated " if prior.floor.any() else "") + (
            "inverse Wishart" if prior.power > 0 else "Wishart"
        )
        updates = {prior.rv.name: f"conjugate: {family_name}", self.name: "conjugate: multivariate normal"}
        return prior.base_scale.describe_updates(describe_base_scale_update(prior.floor, prior.base_scale)) | updates


def parse_multivariate_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> MultivariateNormalPrior:
    """Parse the priors of the means and covariances of multivariate normal components."""
    component_count, d = likelihood.n_components, likelihood.y.shape[1]
    covariances, rv = _parse_covariance_prior(parser, likelihood), unwrap_identity_ops(likelihood.parameters["mean"])
    if rv not in parser.free_rvs or parser.shapes[rv] != (component_count, d):
        raise UnsupportedModelError(
            f"the means of {likelihood.name!r} are not one variable with a row for each component"
        )
    distribution = parser.claim_variable(rv, allow_mixture=True)
    if distribution.name != "multivariate_normal":
        raise create_conjugacy_error(rv, "a multivariate normal")
    centre, (matrices, parent, power) = (
        parser.evaluate_constant(distribution.parameters[0], rv),
        parser.parse_monomial(distribution.parameters[1], rv),
    )
    if parent is not covariances.rv or power != covariances.power:
        raise create_conjugacy_error(rv, "a multivariate normal whose covariance is proportional to the component's")
    probabilities, variance_ratios = distribution.probabilities, matrices[..., 0, 0]
    if probabilities is None:
        probabilities, centre, variance_ratios = np.ones(1), centre[..., None, :], variance_ratios[..., None]
    centre, variance_ratios = (
        broadcast_contiguous(centre[..., 0, :], component_count, d),
        broadcast_contiguous(variance_ratios, component_count, len(probabilities)),
    )
    return MultivariateNormalPrior(rv.name, centre, variance_ratios, probabilities, covariances)


def _parse_covariance_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> CovariancePrior:
    component_count, d = likelihood.n_components, likelihood.y.shape[1]
    factor, rv, power = parser.parse_monomial(likelihood.parameters["covariance"], likelihood.model[likelihood.name])
    if rv is None or parser.shapes[rv] != (component_count, d, d) or not np.allclose(factor, np.eye(d)):
        raise UnsupportedModelError(
            f"the covariances of {likelihood.name!r} are not one variable with a matrix for each component"
        )
    distribution, parent, floor = parser.claim_variable(rv), None, np.zeros(d)
    if distribution.name == "wishart" and power == -1:
        cholesky_factor = parser.evaluate_constant(distribution.parameters[1], rv)
        scale = np.linalg.inv(cholesky_factor @ cholesky_factor.mT)
    elif distribution.name == "inverse_wishart" and power == 1:
        diagonal, parent, parent_power = parser.parse_monomial(distribution.parameters[1], rv)
        scale, floor = diagonal[..., None] * np.eye(d), parser.evaluate_constant(distribution.parameters[2], rv) ** 2
        if floor.size != d or (
            parent is not None and (parent_power != 1 or distribution.parameters[0].type.shape != (1,))
        ):
            raise create_conjugacy_error(
                rv, "the same for all components, with a scale proportional to its hyperparameter"
            )
    else:
        raise create_conjugacy_error(rv, "an inverse Wishart on the covariance, or a Wishart on the precision")
    nu, base_scale = (
        broadcast_contiguous(parser.evaluate_constant(distribution.parameters[0], rv), component_count),
        Hyperparameter.from_variable(parser, parent, d),
    )
    return CovariancePrior(rv, power, nu, broadcast_contiguous(scale, component_count, d, d), floor.ravel(), base_scale)
