"""Component families, each holding a `table` of draws by components by parameters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from stickbreak.compiler.likelihood.families import (
    MULTIVARIATE_NORMAL,
    NORMAL,
    POISSON,
    STUDENT_T,
    FamilySpec,
)
from stickbreak.compiler.likelihood.multivariate_table import MultivariateTable
from stickbreak.kernels.likelihood import families as family_kernels
from stickbreak.kernels.likelihood.families import COMPONENT_MEAN, COMPONENT_NU, COMPONENT_VARIANCE, ROW_BLOCK_SIZE
from stickbreak.kernels.likelihood.row_mixture import allocate_aligned


@dataclass(frozen=True)
class Family(ABC):
    """Components of one family. `table` has the layout of the family's compiled kernel."""

    table: np.ndarray
    is_discrete: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def from_parameters(cls, **parameters: np.ndarray) -> Self:
        """Build `table` from draws of the PyMC distribution's `parameters`."""

    @staticmethod
    def prepare_values(y: np.ndarray) -> np.ndarray:
        """Return the observations `y` in the kernel's layout: columns by rows."""
        return np.array(y.reshape(len(y), -1).T, dtype=float, order="C")

    @abstractmethod
    def create_kernel(self) -> Any:
        """Return the compiled kernel for `table`, with draws and components flattened into one axis."""

    @abstractmethod
    def compute_log_density_bounds(self) -> np.ndarray:
        """Return an upper bound on each component's log density."""

    @abstractmethod
    def list_marginals(self) -> list[UnivariateFamily]:
        """Return the marginal components of each column of the response."""

    def _flatten_table(self) -> np.ndarray:
        return self.table.reshape(-1, self.table.shape[-1])


class UnivariateFamily(Family):
    """Components of a univariate response."""

    def list_marginals(self) -> list[UnivariateFamily]:
        return [self]

    def mean(self) -> np.ndarray:
        """Return each component's mean."""
        return self.table[..., COMPONENT_MEAN]

    @abstractmethod
    def variance(self) -> np.ndarray:
        """Return each component's variance."""

    def compute_log_mgf(self, power: int = 1) -> np.ndarray:
        """Return each component's log moment-generating function, ``log E[exp(power * y)]``."""
        raise ValueError("model: with these residuals on the log scale, y has no finite mean. Use quantile instead.")

    @abstractmethod
    def cdf(self, y: np.ndarray) -> np.ndarray:
        """Return each component's cumulative distribution function at `y`."""

    @abstractmethod
    def quantile(self, level: ArrayLike) -> np.ndarray:
        """Return each component's quantile at probability `level`."""


def _stack_parameters(*columns: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=float)


class NormalFamily(UnivariateFamily):
    """Normal components."""

    @classmethod
    def from_parameters(cls, **parameters: np.ndarray) -> Self:
        return cls(_stack_parameters(parameters["mean"], np.square(parameters["sd"], dtype=float)))

    def create_kernel(self) -> Any:
        return family_kernels.NormalKernel(self._flatten_table())

    def compute_log_density_bounds(self) -> np.ndarray:
        return -0.5 * np.log(2 * np.pi * self.table[..., COMPONENT_VARIANCE])

    def variance(self) -> np.ndarray:
        return self.table[..., COMPONENT_VARIANCE]

    def compute_log_mgf(self, power: int = 1) -> np.ndarray:
        return power * self.table[..., COMPONENT_MEAN] + power**2 * self.table[..., COMPONENT_VARIANCE] / 2

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._compute_standard_cdf(
            (y - self.table[..., COMPONENT_MEAN]) / np.sqrt(self.table[..., COMPONENT_VARIANCE])
        )

    def quantile(self, level: ArrayLike) -> np.ndarray:
        return self.table[..., COMPONENT_MEAN] + np.sqrt(
            self.table[..., COMPONENT_VARIANCE]
        ) * self._compute_standard_quantile(level)

    def _compute_standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(z)

    def _compute_standard_quantile(self, level: ArrayLike) -> np.ndarray:
        return special.ndtri(level)


class StudentTFamily(NormalFamily):
    """Student's t components. The peak density of the normal with the same scale is an upper bound on theirs."""

    @classmethod
    def from_parameters(cls, **parameters: np.ndarray) -> Self:
        return cls(_stack_parameters(parameters["mean"], np.square(parameters["sd"], dtype=float), parameters["nu"]))

    def create_kernel(self) -> Any:
        return family_kernels.StudentTKernel(self._flatten_table())

    def variance(self) -> np.ndarray:
        return self.table[..., COMPONENT_VARIANCE] * np.nan_to_num(
            stats.t.var(self.table[..., COMPONENT_NU]), nan=np.inf, posinf=np.inf
        )

    def compute_log_mgf(self, power: int = 1) -> np.ndarray:
        return UnivariateFamily.compute_log_mgf(self)

    def _compute_standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.stdtr(self.table[..., COMPONENT_NU], z)

    def _compute_standard_quantile(self, level: ArrayLike) -> np.ndarray:
        return special.stdtrit(self.table[..., COMPONENT_NU], level)


class PoissonFamily(UnivariateFamily):
    """Poisson components."""

    is_discrete = True

    @classmethod
    def from_parameters(cls, **parameters: np.ndarray) -> Self:
        return cls(_stack_parameters(np.maximum(parameters["rate"], np.finfo(float).tiny, dtype=float)))

    @staticmethod
    def prepare_values(y: np.ndarray) -> np.ndarray:
        return np.stack([y, special.gammaln(y + 1.0)], dtype=float)

    def create_kernel(self) -> Any:
        return family_kernels.PoissonKernel(self._flatten_table())

    def compute_log_density_bounds(self) -> np.ndarray:
        return np.zeros(self.table.shape[:-1])

    def variance(self) -> np.ndarray:
        return self.table[..., COMPONENT_MEAN]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 0.0, special.pdtr(np.floor(np.maximum(y, 0)), self.table[..., COMPONENT_MEAN]))

    def quantile(self, level: ArrayLike) -> np.ndarray:
        return stats.poisson.ppf(level, self.table[..., COMPONENT_MEAN])


class MultivariateNormalFamily(MultivariateTable, Family):
    """Multivariate normal components."""

    def create_kernel(self) -> Any:
        return family_kernels.MultivariateKernel(
            self._flatten_table(), allocate_aligned(self.dimension + 1, ROW_BLOCK_SIZE, np.float64)
        )

    def compute_log_density_bounds(self) -> np.ndarray:
        return np.log(np.linalg.diagonal(self.get_whitening_matrices()) / np.sqrt(2 * np.pi)).sum(axis=-1)

    def list_marginals(self) -> list[UnivariateFamily]:
        variances = np.linalg.diagonal(self.compute_covariances())
        return [
            NormalFamily(_stack_parameters(self.get_means()[..., j], variances[..., j])) for j in range(self.dimension)
        ]


BUILTIN_FAMILY_CLASSES: dict[FamilySpec, type[Family]] = {
    NORMAL: NormalFamily,
    STUDENT_T: StudentTFamily,
    MULTIVARIATE_NORMAL: MultivariateNormalFamily,
    POISSON: PoissonFamily,
}
