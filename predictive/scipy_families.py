"""Families without a built-in kernel. The density comes from PyMC, and moments and quantiles from SciPy."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from stickbreak.compiler.ir.row_program import RowProgram
from stickbreak.compiler.likelihood.families import FamilySpec
from stickbreak.predictive.families import BUILTIN_FAMILY_CLASSES, Family, UnivariateFamily

# Maps the name of a PyMC random op to a function from that op's parameters to a frozen SciPy distribution.
SCIPY_DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "bernoulli": stats.bernoulli,
    "beta": stats.beta,
    "beta_binomial": stats.betabinom,
    "binomial": stats.binom,
    "cauchy": stats.cauchy,
    "exponential": lambda scale: stats.expon(scale=scale),
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "geometric": stats.geom,
    "gumbel": stats.gumbel_r,
    "halfnormal": stats.halfnorm,
    "invgamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "laplace": stats.laplace,
    "logistic": stats.logistic,
    "lognormal": lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
    "negative_binomial": stats.nbinom,
    "skewnormal": lambda mean, sd, alpha: stats.skewnorm(alpha, mean, sd),
    "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
}


class ScipyFamily(UnivariateFamily):
    """Components whose `table` holds the parameters of a PyMC random op, in order. Each op has a subclass."""

    program: ClassVar[RowProgram]
    name: ClassVar[str]

    @classmethod
    def from_parameters(cls, **parameters: np.ndarray) -> Self:
        return cls(np.stack(np.broadcast_arrays(*parameters.values()), axis=-1, dtype=float))

    @classmethod
    def prepare_values(cls, y: np.ndarray) -> np.ndarray:
        return cls.program.prepare_values(y)

    def create_kernel(self) -> Any:
        return self.program.create_kernel(self._flatten_table(), len(self._flatten_table()))

    def compute_log_density_bounds(self) -> np.ndarray:
        return np.full(self.table.shape[:-1], 0.0 if self.is_discrete else np.inf)

    def _create_distribution(self) -> Any:
        if self.name not in SCIPY_DISTRIBUTIONS:
            raise ValueError(
                f"model has {self.name} components, for which only densities and log scores are available. Use "
                "pm.sample_posterior_predictive."
            )
        return SCIPY_DISTRIBUTIONS[self.name](*np.moveaxis(self.table, -1, 0))

    def mean(self) -> np.ndarray:
        return self._create_distribution().mean()

    def variance(self) -> np.ndarray:
        return self._create_distribution().var()

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._create_distribution().cdf(y)

    def quantile(self, level: ArrayLike) -> np.ndarray:
        return self._create_distribution().ppf(level)


@cache
def get_family_class(family: FamilySpec) -> type[Family]:
    """Return the class that evaluates components of `family`."""
    if family.program is None:
        return BUILTIN_FAMILY_CLASSES[family]
    return type(
        family.name, (ScipyFamily,), {"program": family.program, "name": family.name, "is_discrete": family.is_discrete}
    )
