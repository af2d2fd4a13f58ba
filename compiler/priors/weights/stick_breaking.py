"""Priors on weights, all represented by stick-breaking with beta fractions, including the Dirichlet distribution."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from scipy import stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import infer_shapes
from stickbreak.compiler.graph.queries import find_parents, get_core_op, is_affine, unwrap_identity_ops
from stickbreak.compiler.priors.interface import Prior
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal, create_conjugacy_error
from stickbreak.compiler.priors.positive_scalar import Hyperparameter
from stickbreak.models.blocks.stick_breaking import BreakSticks

TINY, BELOW_ONE = np.finfo(float).tiny, np.nextafter(1.0, 0.0)


class WeightsPrior(Prior):
    """A prior on mixture weights."""

    @abstractmethod
    def compute_weights(self, *state: np.ndarray) -> np.ndarray:
        """Return the weights of the likelihood's components at each draw of `state`."""

    @abstractmethod
    def list_moves(self, is_exchangeable: bool) -> tuple[str, ...]:
        """Return the names of the valid cluster-level moves. `is_exchangeable` describes the components' prior."""


@dataclass(frozen=True)
class StickBreakingPrior(WeightsPrior):
    """Fraction ``k`` is ``Beta(*(intercepts[k] + alpha * slopes[k]))``. The last component has the remaining weight.

    A state is ``alpha`` and ``fractions``, whose last axis holds each stick-breaking variable and its complement.

    Attributes
    ----------
    distribution_name
        ``"beta"`` if the model's variable is the fractions, else the name of the distribution of the weights.
    batch_shape
        The batch shape: ``(count,)`` for an array of independent processes, or empty for a single one.
    """

    name: str | None
    distribution_name: str
    intercepts: np.ndarray
    slopes: np.ndarray
    alpha: Hyperparameter
    batch_shape: tuple[int, ...]

    @property
    def is_truncated(self) -> bool:
        """Whether the prior is a truncation of an infinite process."""
        return self.distribution_name in ("beta", "stick_breaking_weights")

    @property
    def is_pitman_yor(self) -> bool:
        """Whether partitions have a Pitman-Yor prior, which includes the DP and the symmetric Dirichlet."""
        if self.name is None or not all_rows_equal(self.intercepts[:, 0], self.slopes[:, 0]):
            return False
        if not self.is_truncated:
            return bool(self.intercepts[-1, 0] == self.intercepts[-1, 1] and self.slopes[-1, 0] == self.slopes[-1, 1])
        discount = 1 - self.intercepts[0, 0]
        has_constant_discount = all_rows_equal(self.slopes) and self.slopes[0, 0] == 0
        return (
            has_constant_discount
            and discount >= 0
            and np.allclose(np.diff(self.intercepts[:, 1]), discount, rtol=0, atol=1e-9)
        )

    def compute_coclustering_probability(self) -> float:
        """Return the prior probability that two units have the same label."""
        alphas = self.alpha.compute_quantiles((np.arange(4_000) + 0.5) / 4_000)
        shapes = self.intercepts + alphas[:, None, None] * self.slopes
        total = shapes.sum(axis=-1, keepdims=True)
        return float(self.compute_weights(alphas, shapes * (shapes + 1) / (total * (total + 1))).sum(axis=1).mean())

    def list_moves(self, is_exchangeable: bool) -> tuple[str, ...]:
        if self.name is None:
            return ()
        if not (is_exchangeable and self.is_pitman_yor):
            return ("label swaps",)
        return ("split-merge", "relabelling") if self.is_truncated else ("split-merge",)

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        unnormalized_weights = rng.uniform(0.5, 2.0, (*self.batch_shape, len(self.intercepts) + 1))
        fractions = (unnormalized_weights / np.cumsum(unnormalized_weights[..., ::-1], axis=-1)[..., ::-1])[..., :-1]
        return self.alpha.sample_initial_state(rng), np.stack([fractions, 1 - fractions], axis=-1)

    def compute_weights(self, *state: np.ndarray) -> np.ndarray:
        _, fractions = state
        weights = np.ones((*fractions.shape[:-2], len(self.intercepts) + 1))
        np.cumprod(fractions[..., 1], axis=-1, out=weights[..., 1:])
        weights[..., :-1] *= fractions[..., 0]
        return weights

    def get_variables(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        """Return the model's variables by name, with fractions or weights clipped to the open interval (0, 1)."""
        if self.name is None:
            return {}
        alpha, fractions = state
        value = fractions[..., 0] if self.distribution_name == "beta" else self.compute_weights(*state)
        return self.alpha.get_variables(alpha) | {self.name: np.clip(value, TINY, BELOW_ONE)}

    def compute_log_prior(self, *state: np.ndarray) -> dict[str, np.ndarray]:
        if self.name is None:
            return {}
        alpha, fractions = state
        fractions = fractions.reshape(len(alpha), -1, *self.intercepts.shape)
        shapes = self.intercepts + alpha[..., None, None] * self.slopes
        log_density = stats.beta.logpdf(fractions[..., 0], shapes[..., 0], shapes[..., 1]).sum(axis=(1, 2))
        if self.distribution_name != "beta":
            log_density -= np.cumsum(np.log(fractions[..., :-1, 1]), axis=-1).sum(axis=(1, 2))
        return self.alpha.compute_log_prior(alpha) | {self.name: log_density}

    def describe_updates(self) -> dict[str, str]:
        fraction_updates = {self.name: "conjugate: beta fractions, given the counts"} if self.name else {}
        return self.alpha.describe_updates("slice, with the weights integrated out") | fraction_updates


def parse_stick_breaking_prior(
    parser: PriorParser, weights: Variable, name: str, batch_shape: tuple[int, ...] = ()
) -> StickBreakingPrior:
    """Parse `weights` from `stick_breaking`, ``pm.StickBreakingWeights`` or ``pm.Dirichlet``, of `batch_shape`."""
    rv, ((*_, component_count),) = unwrap_identity_ops(weights), infer_shapes([weights])
    if component_count == 1 and not find_parents(rv, parser.free_rvs):
        return StickBreakingPrior(
            None, "", np.empty((0, 2)), np.empty((0, 2)), Hyperparameter.from_variable(parser, None), batch_shape
        )
    has_explicit_fractions = isinstance(get_core_op(rv), BreakSticks)
    rv = rv.owner.inputs[0] if has_explicit_fractions else rv
    if rv not in parser.free_rvs or parser.shapes[rv] != (*batch_shape, component_count - has_explicit_fractions):
        raise UnsupportedModelError(
            f"the weights of {name!r} do not come straight from stick_breaking, pm.StickBreakingWeights or pm.Dirichlet"
        )
    distribution = parser.claim_variable(rv)
    if distribution.name not in (("beta",) if has_explicit_fractions else ("stick_breaking_weights", "dirichlet")):
        raise create_conjugacy_error(rv, "stick-breaking or Dirichlet")
    parents = {parent for parameter in distribution.parameters for parent in find_parents(parameter, parser.free_rvs)}
    if len(parents) > 1 or not all(is_affine(parameter, parser.free_rvs) for parameter in distribution.parameters):
        raise create_conjugacy_error(rv, "linear in one concentration")
    if batch_shape and not all(parameter.type.broadcastable[0] for parameter in distribution.parameters):
        raise create_conjugacy_error(rv, "the same in every row")
    intercepts, unit_alpha_shapes = (
        _evaluate_beta_parameters(parser, distribution.name, distribution.parameters, component_count, alpha)
        for alpha in (0.0, 1.0)
    )
    slopes = unit_alpha_shapes - intercepts
    if np.allclose(slopes, slopes[:1], rtol=1e-9, atol=0):
        slopes[:] = slopes[:1]  # Undo the rounding of the subtraction.
    return StickBreakingPrior(
        rv.name,
        distribution.name,
        intercepts,
        slopes,
        Hyperparameter.from_variable(parser, next(iter(parents), None)),
        batch_shape,
    )


def _evaluate_beta_parameters(
    parser: PriorParser, distribution_name: str, parameters: list[Variable], component_count: int, alpha: float
) -> np.ndarray:
    """Return the two beta parameters of each fraction at the concentration `alpha`."""
    beta_a, beta_b = (
        parser.evaluate_at_value(parameter, alpha).ravel() for parameter in (parameters[0], parameters[-1])
    )
    if distribution_name == "dirichlet":
        concentrations = np.broadcast_to(beta_a, component_count)
        beta_a, beta_b = concentrations[:-1], np.cumsum(concentrations[::-1])[::-1][1:]
    elif distribution_name == "stick_breaking_weights":
        beta_a, beta_b = np.ones(1), beta_a
    return np.column_stack([np.broadcast_to(beta_a, component_count - 1), np.broadcast_to(beta_b, component_count - 1)])
