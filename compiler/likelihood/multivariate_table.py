"""The layout of multivariate normal components: ``d`` means, then the inverse Cholesky factor of the covariance."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.kernels.math.linalg import compute_whitening_factors, restore_covariances


@dataclass(frozen=True)
class MultivariateTable:
    """A `table` whose last axis has the ``d + d^2`` entries of one component."""

    table: np.ndarray

    @classmethod
    def from_parameters(cls, **parameters: np.ndarray) -> Self:
        means, d = parameters["mean"], parameters["mean"].shape[-1]
        matrices = np.array(parameters["covariance"], dtype=float, order="C").reshape(-1, d, d)
        compute_whitening_factors(matrices, np.finfo(float).eps * np.linalg.diagonal(matrices))
        return cls(np.concatenate([means, matrices.reshape(*means.shape[:-1], -1)], axis=-1))

    @property
    def dimension(self) -> int:
        """The dimension ``d`` of the response, where a row of `table` has ``d + d^2`` entries."""
        return int(np.sqrt(self.table.shape[-1]))

    def get_means(self) -> np.ndarray:
        """Return each component's mean."""
        return self.table[..., : self.dimension]

    def get_whitening_matrices(self) -> np.ndarray:
        """Return the inverse Cholesky factor of each component's covariance."""
        return self.table[..., self.dimension :].reshape(*self.table.shape[:-1], self.dimension, self.dimension)

    def compute_covariances(self) -> np.ndarray:
        """Return each component's covariance."""
        matrices = np.array(self.get_whitening_matrices(), order="C")
        restore_covariances(matrices.reshape(-1, self.dimension, self.dimension))
        return matrices
