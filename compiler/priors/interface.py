"""The interface through which the sampler, the planner and the audit use a prior."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import logsumexp


class Prior(ABC):
    """A prior on a subset of a model's variables.

    A state is a tuple of arrays. Methods that take `state` expect each array to have a leading draw axis.
    """

    @abstractmethod
    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return a random state on the scale of the prior."""

    @abstractmethod
    def get_variables(self, *state: Any, **unused: Any) -> dict[str, np.ndarray]:
        """Return the values of the model's variables at each draw of `state`, by name."""

    @abstractmethod
    def compute_log_prior(self, *state: Any, **unused: Any) -> dict[str, np.ndarray]:
        """Return each variable's log prior at each draw of `state`, up to a constant."""

    @abstractmethod
    def describe_updates(self) -> dict[str, str]:
        """Return a description of each variable's update, by variable name."""


class ComponentPrior(Prior):
    """A prior on the parameters of components.

    Where rows are the unit of allocation, a state is the family's component `table` and a vector `shared` of the
    parameters that all components share.
    """

    is_ordered = False

    @property
    @abstractmethod
    def is_exchangeable(self) -> bool:
        """Whether the components are independent and identically distributed, given the shared parameters."""

    def compute_shifts(self, shared: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the shift of the mean at the indices `rows`, for each draw of `shared`."""
        return np.zeros((len(shared), 1))


def marginalize_levels(log_densities: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Marginalize the levels out of `log_densities`, of shape (draw, component, level), and sum over components.

    A level is one term of a mixture prior, and `probabilities` holds the levels' weights.
    """
    return logsumexp(log_densities, b=probabilities, axis=-1).sum(axis=-1)
