"""Priors on gates: random functions under a link, or Gaussian kernels."""

from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from scipy import stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions, infer_shapes
from stickbreak.compiler.graph.indexing import split_index
from stickbreak.compiler.graph.queries import find_parents, get_core_op, unwrap_identity_ops
from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.compiler.priors.interface import Prior
from stickbreak.compiler.priors.linear.basis_coefficients import BasisCoefficientPrior, parse_basis_prior
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal, create_conjugacy_error
from stickbreak.compiler.priors.positive_scalar import Hyperparameter
from stickbreak.compiler.priors.weights.stick_breaking import BELOW_ONE, TINY
from stickbreak.kernels.constants import KERNEL_CENTRES, KERNEL_HAZARD, KERNEL_LOG_WIDTH
from stickbreak.kernels.math.links import LINK_COPULA, LINK_EXPONENTIAL, LINK_LOGISTIC, LINK_PROBIT, LINK_SOFTMAX
from stickbreak.models.blocks.gates import KernelSticks

STICK_MOVES = ("reordering",)
LAPLACE_MOVE, MAX_LAPLACE_COEFFICIENTS = "Laplace steps", 512


@dataclass(frozen=True)
class FunctionGatePrior(Prior):
    """Gates whose scores have the prior `basis_prior`.

    A state is that of `basis_prior`, then `alpha`: the copula's concentration divided by `alpha_factor`.
    """

    basis_prior: BasisCoefficientPrior
    alpha: Hyperparameter
    alpha_factor: float
    link: int

    def list_moves(self, is_exchangeable: bool) -> tuple[str, ...]:
        """Return the names of the valid moves.

        Exchangeable experts get no Laplace steps, since no single approximation fits all their permutations.
        """
        if self.link == LINK_SOFTMAX:
            coefficient_count, has_zero_mean = (
                self.basis_prior.unit_count * len(self.basis_prior.random_features),
                not self.basis_prior.centre_prior.any(),
            )
            return (LAPLACE_MOVE,) * (
                has_zero_mean and coefficient_count <= MAX_LAPLACE_COEFFICIENTS and not is_exchangeable
            )
        if self.link == LINK_LOGISTIC:
            return ("exchanges",) * is_exchangeable
        return STICK_MOVES * (
            is_exchangeable and self.link in (LINK_PROBIT, LINK_COPULA) and len(self.basis_prior.base_log_scales) == 1
        )

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        return *self.basis_prior.sample_initial_state(rng), self.alpha.sample_initial_state(rng)

    def get_variables(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        *basis_state, alpha = state
        return self.basis_prior.get_variables(*basis_state) | self.alpha.get_variables(alpha)

    def compute_log_prior(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        *basis_state, alpha = state
        return self.basis_prior.compute_log_prior(*basis_state) | self.alpha.compute_log_prior(alpha)

    def describe_updates(self) -> dict[str, str]:
        suffix = "with the labels summed out"
        basis_updates = self.basis_prior.describe_updates(
            f"Hamiltonian, {suffix}", f"Metropolis {suffix}, and given the coefficients"
        )
        return basis_updates | self.alpha.describe_updates(f"Metropolis, {suffix}")


@dataclass(frozen=True)
class KernelGatePrior(Prior):
    """Gaussian kernel gates with heights ``Beta(1, alpha_factor * alpha)``. Without predictors they are constant.

    A state is a table, the relevance of each column, and `alpha`. Each row of the table is a gate's hazard, which is
    ``-log(1 - height)``, its log width, and its centre.

    Attributes
    ----------
    names
        The variable names of the heights, widths, centres and relevances, or of the heights alone.
    prior, relevance_prior
        The prior means (row 0) and sds (row 1) of the table's normal columns and of the log relevances.
    x, columns
        The predictors, of shape (term, row), and each term's column index.
    """

    names: list[str]
    gate_count: int
    alpha: Hyperparameter
    alpha_factor: float
    prior: np.ndarray
    relevance_prior: np.ndarray
    x: np.ndarray
    columns: np.ndarray

    def list_moves(self, is_exchangeable: bool) -> tuple[str, ...]:
        """Return the names of the valid expert-level moves."""
        return STICK_MOVES * is_exchangeable

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        table = rng.normal(self.prior[0], self.prior[1] / 2, (self.gate_count, self.prior.shape[1]))
        table[:, KERNEL_HAZARD] = rng.uniform(0.1, 1.0, self.gate_count)
        return (
            table,
            rng.lognormal(self.relevance_prior[0], self.relevance_prior[1] / 2),
            self.alpha.sample_initial_state(rng),
        )

    def get_variables(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        table, relevance, alpha = state
        heights = np.clip(-np.expm1(-table[..., KERNEL_HAZARD]), TINY, BELOW_ONE)
        values = heights, np.exp(table[..., KERNEL_LOG_WIDTH]), table[..., KERNEL_CENTRES:], relevance
        return dict(zip(self.names, values, strict=False)) | self.alpha.get_variables(alpha)

    def compute_log_prior(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        table, relevance, alpha = state
        concentration, normal_terms = self.alpha_factor * alpha, stats.norm.logpdf(table, *self.prior)
        log_densities = (
            np.log(concentration) - (concentration - 1) * table[..., KERNEL_HAZARD],
            normal_terms[..., KERNEL_LOG_WIDTH] - table[..., KERNEL_LOG_WIDTH],
            normal_terms[..., KERNEL_CENTRES:].sum(axis=-1),
            stats.norm.logpdf(np.log(relevance), *self.relevance_prior) - np.log(relevance),
        )
        log_priors = {name: terms.sum(axis=1) for name, terms in zip(self.names, log_densities, strict=False)}
        return log_priors | self.alpha.compute_log_prior(alpha)

    def describe_updates(self) -> dict[str, str]:
        kernel_updates = dict.fromkeys(self.names, "Metropolis, with the labels summed out")
        return kernel_updates | self.alpha.describe_updates("conjugate: gamma, given the gates in use; and Metropolis")


def parse_gate_prior(parser: PriorParser, likelihood: GatedLikelihoodSpec) -> FunctionGatePrior | KernelGatePrior:
    """Parse the prior of the gates that define the weights of `likelihood`."""
    if likelihood.link == LINK_EXPONENTIAL:
        return _parse_kernel_gate_prior(parser, likelihood)
    loadings, owner = likelihood.scores.loadings, likelihood.model[likelihood.name]
    unit_count = likelihood.n_gates if loadings is None else infer_shapes([loadings])[0][0]
    basis_prior = parse_basis_prior(parser, likelihood.scores, unit_count)
    if basis_prior.fixed_coefficients.any():
        raise UnsupportedModelError(f"the gates of {likelihood.name!r} have a fixed offset")
    if infer_shapes([likelihood.feature_scales])[0][0] if likelihood.link == LINK_SOFTMAX else loadings is not None:
        raise UnsupportedModelError(f"no rule covers this link of the functions that gate {likelihood.name!r}")
    return FunctionGatePrior(basis_prior, *_parse_concentration(parser, likelihood.alpha, owner), likelihood.link)


def _parse_concentration(parser: PriorParser, alpha: Variable, owner: Variable) -> tuple[Hyperparameter, float]:
    factor, parent, power = parser.parse_monomial(alpha, owner)
    if np.ptp(factor) or (parent is not None and power != 1):
        raise create_conjugacy_error(owner, "the same for all gates, and proportional to one concentration")
    return Hyperparameter.from_variable(parser, parent), float(factor.flat[0])


def _parse_kernel_gate_prior(parser: PriorParser, likelihood: GatedLikelihoodSpec) -> KernelGatePrior:
    inputs, gate_count = likelihood.weights.owner.inputs, likelihood.n_gates
    if isinstance(get_core_op(likelihood.weights), KernelSticks):
        relevance, index = split_index(inputs[4], parser.free_rvs)
        rvs, x = [inputs[1], inputs[3], inputs[2], relevance], parser.evaluate_constant(inputs[0], inputs[1]).T
        columns = np.arange(len(x)) if index is None else evaluate_expressions([index])[0]
    else:
        rvs, x, columns = inputs[:1], np.empty((0, len(likelihood.y))), np.empty(0)
    distributions, expected_families = [], zip(rvs, ("beta", "lognormal", "normal", "lognormal"), strict=False)
    expected_shapes = (gate_count,), (gate_count,), (gate_count, len(x))
    for rv, family_name in expected_families:
        if unwrap_identity_ops(rv) not in parser.free_rvs:
            names = ", ".join(repr(parent.name) for parent in find_parents(rv, parser.free_rvs)) or "constants"
            raise UnsupportedModelError(
                f"the gates of {likelihood.name!r} are computed from {names}, not directly from a {family_name}"
            )
        distributions.append(parser.claim_variable(rv := unwrap_identity_ops(rv)))
        if distributions[-1].name != family_name or (
            len(distributions) < 4 and parser.shapes[rv] != expected_shapes[len(distributions) - 1]
        ):
            raise create_conjugacy_error(rv, f"a {family_name} for each gate" + " and term" * (family_name == "normal"))
    rvs = [*map(unwrap_identity_ops, rvs)]
    if (parser.evaluate_constant(distributions[0].parameters[0], rvs[0]) != 1).any():
        raise create_conjugacy_error(rvs[0], "Beta(1, alpha)")
    tables = [
        np.stack(
            [
                np.broadcast_to(parser.evaluate_constant(parameter, rv), parser.shapes[rv])
                for parameter in distribution.parameters
            ],
            axis=1,
        )
        for rv, distribution in zip(rvs[1:], distributions[1:], strict=True)
    ]
    if not all_rows_equal(*tables[:2]):
        raise UnsupportedModelError(f"the gates of {likelihood.name!r} do not all have one prior")
    prior = np.column_stack([[0.0, 1.0], *([tables[0][0], tables[1][0]] if tables else [[0.0, 1.0]])])
    relevance_prior = tables[2].T.copy() if tables else np.empty((2, 0))
    alpha = _parse_concentration(parser, distributions[0].parameters[1], rvs[0])
    return KernelGatePrior(
        [rv.name for rv in rvs], gate_count, *alpha, prior, relevance_prior, x, columns.astype(np.int64)
    )
