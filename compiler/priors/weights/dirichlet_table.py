"""The prior on a table of weights whose rows are Dirichlet with the same concentration parameters."""

from dataclasses import dataclass

import numpy as np
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import special, stats

from stickbreak.compiler.graph.queries import get_core_op, unwrap_identity_ops
from stickbreak.compiler.priors.positive_scalar import Hyperparameter
from stickbreak.compiler.priors.weights.stick_breaking import BELOW_ONE, TINY


@dataclass(frozen=True)
class DirichletTablePrior:
    """Each of `group_count` groups has weights ``Dirichlet(alpha * global_weights)``.

    A state holds the unnormalized log weights. `fixed_alpha` is the value of a constant concentration.
    """

    name: str
    is_log_gamma: bool
    group_count: int
    alpha: Hyperparameter
    fixed_alpha: float

    def compute_table(self, log_weights: np.ndarray) -> np.ndarray:
        """Return the value of the model's variable: `log_weights` if `is_log_gamma`, else the normalized weights."""
        return log_weights if self.is_log_gamma else np.clip(special.softmax(log_weights, axis=-1), TINY, BELOW_ONE)

    def compute_log_density(self, concentrations: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        """Return the variable's log prior at each draw of `log_weights`, which has shape (draw, group, component)."""
        if self.is_log_gamma:
            return stats.loggamma.logpdf(log_weights, concentrations).sum(axis=(-2, -1))
        terms = (concentrations - 1) * special.log_softmax(log_weights, axis=-1) - special.gammaln(concentrations)
        return (terms.sum(axis=-1) + special.gammaln(concentrations.sum(axis=-1))).sum(axis=-1)


def split_concentrations(concentrations: Variable) -> tuple[Variable, Variable]:
    """Return the vector and the scalar whose product is `concentrations`. The scalar defaults to one."""
    concentrations = unwrap_identity_ops(concentrations)
    factors = concentrations.owner.inputs if isinstance(get_core_op(concentrations), scalar.Mul) else []
    scalars = [factor for factor in factors if all(factor.type.broadcastable)]
    if len(factors) != 2 or len(scalars) != 1:
        return concentrations, pt.ones(())
    return unwrap_identity_ops(factors[factors[0] is scalars[0]]), scalars[0]
