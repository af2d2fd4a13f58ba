"""Priors of a regression with Student's t residuals."""

from dataclasses import dataclass

import numpy as np

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.priors.components.normal import NormalPrior, parse_normal_prior
from stickbreak.compiler.priors.interface import ComponentPrior
from stickbreak.compiler.priors.parser import PriorParser
from stickbreak.compiler.priors.positive_scalar import Hyperparameter
from stickbreak.kernels.likelihood.families import COMPONENT_NU


@dataclass(frozen=True)
class StudentTPrior(ComponentPrior):
    """The priors of one `normal` component, with degrees of freedom equal to ``nu_factor * nu``."""

    normal: NormalPrior
    nu: Hyperparameter
    nu_factor: float

    @property
    def is_exchangeable(self) -> bool:
        return True

    def sample_initial_state(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        table, shared = self.normal.sample_initial_state(rng)
        return np.column_stack([table, self.nu_factor * self.nu.sample_initial_state(rng)]), shared

    def get_variables(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        return self.normal.get_variables(table, shared) | self.nu.get_variables(
            table[..., COMPONENT_NU] / self.nu_factor
        )

    def compute_log_prior(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        return self.normal.compute_log_prior(table, shared) | self.nu.compute_log_prior(
            table[..., COMPONENT_NU] / self.nu_factor
        )

    def describe_updates(self) -> dict[str, str]:
        return self.normal.describe_updates() | self.nu.describe_updates(
            "slice, with each row's precision integrated out"
        )

    def compute_shifts(self, shared: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.normal.compute_shifts(shared, rows)


def parse_student_t_prior(parser: PriorParser, likelihood: LikelihoodSpec) -> StudentTPrior:
    """Parse the priors of a single Student's t distribution whose mean is a linear regression."""
    normal = parse_normal_prior(parser, likelihood)
    if likelihood.n_components > 1 or normal.means.name or normal.means.centre.any():
        raise UnsupportedModelError(f"no rule covers the Student's t components of {likelihood.name!r}")
    factor, rv, power = parser.parse_monomial(likelihood.parameters["nu"], likelihood.model[likelihood.name])
    if rv is not None and power != 1:
        raise UnsupportedModelError(f"the degrees of freedom are not proportional to {rv.name!r}")
    if (nu := Hyperparameter.from_variable(parser, rv)).density and factor != 1:
        raise UnsupportedModelError(f"the degrees of freedom are not {nu.name!r} itself, and its prior is not a gamma")
    return StudentTPrior(normal, nu, factor.item())
