"""Inverse gamma priors on variances, whether the model parameterizes them as variances or as precisions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy import special, stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.priors.parser import (
    PriorParser,
    all_rows_equal,
    broadcast_contiguous,
    create_conjugacy_error,
    get_gamma_parameters,
)
from stickbreak.compiler.priors.positive_scalar import Hyperparameter


@dataclass(frozen=True)
class VariancePrior:
    """``variance_k = factor_k * rv_k ** power ~ InverseGamma(shape_k, base_scale * scale_k)``, at least ``floor_k``.

    If `rv` is None, the variances are fixed at `factor`. If `is_shared`, `rv` has one entry for all components.
    A single variance may instead be any power of a variable with an arbitrary `nonconjugate_prior`.
    """

    rv: Variable | None
    dims: tuple[int, ...]
    is_shared: bool
    power: float
    factor: np.ndarray
    shape: np.ndarray
    scale: np.ndarray
    floor: np.ndarray
    base_scale: Hyperparameter
    nonconjugate_prior: Hyperparameter | None = None

    @property
    def is_identical(self) -> bool:
        """Whether all components have the same prior."""
        return all_rows_equal(self.factor, self.shape, self.scale, self.floor)

    def sample_initial_state(self, rng: np.random.Generator, base_scale: np.ndarray) -> np.ndarray:
        """Return random variances on the scale of the prior, given `base_scale`."""
        if self.rv is None:
            return self.factor.copy()
        if self.nonconjugate_prior:
            return self.factor * self.nonconjugate_prior.sample_initial_state(rng) ** self.power
        return self.floor + base_scale * self.scale / self.shape * rng.uniform(
            0.5, 2.0, 1 if self.is_shared else len(self.shape)
        )

    def sample_packed_state(self, rng: np.random.Generator) -> np.ndarray:
        """Return one array of a random base measure scale followed by random variances."""
        base_scale = self.base_scale.sample_initial_state(rng)
        return np.append(base_scale, self.sample_initial_state(rng, base_scale))

    def get_variables(self, variances: np.ndarray, base_scale: np.ndarray) -> dict[str, np.ndarray]:
        """Return the values of the model's variables at each draw of `variances` and `base_scale`, by name."""
        if self.rv is None:
            return {}
        values = self._select_distinct((variances / self.factor) ** (1 / self.power))
        return self.base_scale.get_variables(base_scale) | {self.rv.name: values.reshape(-1, *self.dims)}

    def compute_log_prior(self, variances: np.ndarray, base_scale: np.ndarray) -> dict[str, np.ndarray]:
        """Return each variable's log prior at each draw, up to a constant."""
        if self.rv is None:
            return {}
        if self.nonconjugate_prior:
            return self.nonconjugate_prior.compute_log_prior((variances / self.factor) ** (1 / self.power))
        scale = base_scale * self.scale
        with np.errstate(divide="ignore"):
            log_normalizer = np.log(special.gammainc(self.shape, scale / self.floor))
        log_jacobian = (1 - self.power) * np.log(variances)
        log_densities = stats.invgamma.logpdf(variances, self.shape, scale=scale) - log_normalizer + log_jacobian
        return self.base_scale.compute_log_prior(base_scale) | {
            self.rv.name: self._select_distinct(log_densities).sum(axis=-1)
        }

    def describe_updates(self) -> dict[str, str]:
        """Return a description of each variable's update, by variable name."""
        if self.rv is None:
            return {}
        if self.nonconjugate_prior:
            return self.nonconjugate_prior.describe_updates("general: slice")
        family_name = ("truncated " if self.floor.any() else "") + ("inverse gamma" if self.power > 0 else "gamma")
        return self.base_scale.describe_updates(describe_base_scale_update(self.floor, self.base_scale)) | {
            self.rv.name: f"conjugate: {family_name}"
        }

    def _select_distinct(self, values: np.ndarray) -> np.ndarray:
        return values[:, :1] if self.is_shared else values


def describe_base_scale_update(floor: np.ndarray, base_scale: Hyperparameter) -> str:
    """Return a description of the update of `base_scale`, which is conjugate only for a gamma prior and no `floor`."""
    return f"{'slice' if floor.any() or base_scale.density else 'conjugate: gamma'}, given the components in use"


def create_fixed_variances(values: np.ndarray) -> VariancePrior:
    """Return the prior of variances that are fixed at `values`."""
    ones = np.ones(len(values))
    return VariancePrior(None, (), False, 1.0, values, ones, ones, 0 * ones, Hyperparameter(None, (), np.zeros((1, 3))))


def parse_any_variance_prior(parser: PriorParser, sd: Variable, observed: Variable, size: int) -> VariancePrior:
    """Parse `sd` as `parse_variance_prior` does, but if `size` is 1 accept any prior with constant parameters."""
    previously_claimed = set(parser.claimed_rvs)
    try:
        return parse_variance_prior(parser, sd, observed, size)
    except UnsupportedModelError:
        sd_factor, rv, half_power = parser.parse_monomial(sd, observed)
        if size != 1 or rv in previously_claimed:
            raise
    parser.claimed_rvs = previously_claimed
    fields: dict[str, Any] = {
        "rv": rv,
        "dims": parser.shapes[rv],
        "power": 2 * half_power,
        "nonconjugate_prior": Hyperparameter.from_variable(parser, rv),
    }
    return replace(create_fixed_variances(broadcast_contiguous(sd_factor**2, 1)), **fields)


def parse_variance_prior(parser: PriorParser, sd: Variable, observed: Variable, size: int) -> VariancePrior:
    """Parse the prior of `size` variances from `sd`, the standard deviation parameter of `observed`."""
    sd_factor, rv, half_power = parser.parse_monomial(sd, observed)
    factor, power = broadcast_contiguous(sd_factor**2, size), 2 * half_power
    if rv is None:
        return create_fixed_variances(factor)
    distribution, dims = parser.claim_variable(rv, allow_truncated=True), parser.shapes[rv]
    if distribution.name == "invgamma" and power == 1 and np.all(distribution.upper == np.inf):
        shape, scale, lower_bound = (
            distribution.parameters[0],
            distribution.parameters[1],
            np.maximum(distribution.lower, 0),
        )
    elif distribution.name in ("gamma", "exponential") and power == -1 and np.all(distribution.lower <= 0):
        (shape, scale), lower_bound = get_gamma_parameters(distribution, rv), 1 / distribution.upper
    else:
        raise create_conjugacy_error(rv, "an inverse gamma on the variance, or a gamma on the precision")
    coefficient, parent, parent_power = parser.parse_monomial(scale, rv)
    shapes = broadcast_contiguous(1.0 if shape is None else parser.evaluate_constant(shape, rv), size)
    is_shared = size > 1 and np.prod(dims) == 1
    base_scale = Hyperparameter.from_variable(parser, parent)
    prior = VariancePrior(
        rv, dims, bool(is_shared), power, factor, shapes, factor * coefficient**power, factor * lower_bound, base_scale
    )
    if np.prod(dims) not in (1, size) or (parent is not None and parent_power != power):
        raise create_conjugacy_error(rv, "one for each component, with a scale proportional to its hyperparameter")
    if (is_shared or parent is not None) and not prior.is_identical:
        raise create_conjugacy_error(rv, "the same for all the components that share it, or share its scale")
    return prior
