"""Decomposition of a table of group weights, and the predictive weights of unobserved groups."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from stickbreak.compiler.graph.queries import get_core_op, unwrap_identity_ops
from stickbreak.compiler.graph.rewriting import vectorize_over_draws
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.kernels.constants import SHARING_AUTOREGRESSIVE, SHARING_CONVEX, SHARING_NONE
from stickbreak.models.blocks.group_weights import Autoregress, Blend, NormalizeLogWeights


@dataclass(frozen=True)
class GroupWeightsSpec:
    """Each group has `local_weights`, optionally combined with `global_weights` or with the previous group's weights.

    `kind` selects the combination, and `pi` is its mixing proportion. If `has_disjoint_atoms`, each vector of weights
    has a separate set of components.
    """

    likelihood: LikelihoodSpec
    kind: int
    has_disjoint_atoms: bool
    pi: Variable
    global_weights: Variable | None
    local_weights: Variable

    @classmethod
    def from_likelihood(cls, likelihood: LikelihoodSpec) -> GroupWeightsSpec:
        """Decompose the table `likelihood.weights`."""
        table = unwrap_identity_ops(likelihood.weights)
        op = get_core_op(table)
        if isinstance(op, Blend | Autoregress):
            kind = SHARING_CONVEX if isinstance(op, Blend) else SHARING_AUTOREGRESSIVE
            return cls(likelihood, kind, op.fresh, *map(unwrap_identity_ops, table.owner.inputs))
        return cls(
            likelihood, SHARING_NONE, likelihood.slots.shape[1] != likelihood.n_components, pt.zeros(()), None, table
        )

    @property
    def dirichlet_variable(self) -> Variable:
        """The random variable that defines `local_weights`, if those are Dirichlet."""
        return get_dirichlet_variable(self.local_weights)

    @property
    def concentrations(self) -> Variable | None:
        """The concentration parameters of the Dirichlet prior that all rows of `local_weights` share, or None."""
        return get_dirichlet_concentrations(self.local_weights)

    @property
    def can_predict_new_groups(self) -> bool:
        """Whether the observed groups are informative about an unobserved group."""
        return self.kind != SHARING_NONE if self.has_disjoint_atoms else self.concentrations is not None

    def predict_new_group_weights(
        self, draws: list[np.ndarray], table: np.ndarray, horizons: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected weights of unobserved groups, of shape (draw, group, component), and their slots.

        `horizons` holds each new period's number of steps after the last observed one. Group-specific atoms come from
        the base measure. The last atom of each stick represents such a draw, since it has no rows unless the
        truncation level is too low.
        """
        expressions = [
            pt.ones(1) if expression is None else expression
            for expression in (self.pi, self.global_weights, self.concentrations)
        ]
        pi, global_weights, concentrations = vectorize_over_draws(self.likelihood.model, expressions)(draws)
        pi, truncation, slots = pi[:, None, None], global_weights.shape[1], self.likelihood.slots[-1].copy()
        inherited = table[:, -1] if self.kind == SHARING_AUTOREGRESSIVE else global_weights
        inherited_fraction = (
            (1 - pi) ** horizons[:, None] if self.kind == SHARING_AUTOREGRESSIVE else pi * np.ones((len(horizons), 1))
        )
        innovation = concentrations / concentrations.sum(axis=1, keepdims=True)
        if self.has_disjoint_atoms and self.kind == SHARING_CONVEX:
            slots[truncation:] = np.resize(
                np.arange(truncation - 1, self.likelihood.n_components, truncation), truncation
            )
            inherited, innovation = (
                np.pad(inherited, ((0, 0), (0, truncation))),
                np.repeat([[0.0, 1 / truncation]], truncation, axis=1),
            )
        elif self.has_disjoint_atoms:
            innovation = (slots[None] % truncation == truncation - 1) * truncation / len(slots)
        return inherited_fraction * inherited[:, None] + (1 - inherited_fraction) * innovation[:, None], np.tile(
            slots, (len(horizons), 1)
        )


def get_dirichlet_variable(table: Variable) -> Variable:
    """Return the log-gamma variable that `table` normalizes if it comes from `dirichlet_weights`, else `table`."""
    return table.owner.inputs[0] if isinstance(get_core_op(table), NormalizeLogWeights) else table


def get_dirichlet_concentrations(table: Variable) -> Variable | None:
    """Return the concentration parameters of the Dirichlet prior that all rows of `table` share, or None."""
    op = get_core_op(variable := get_dirichlet_variable(table))
    if getattr(op, "name", None) != ("dirichlet" if variable is table else "log_gamma"):
        return None
    concentrations = pt.atleast_2d(op.dist_params(variable.owner)[0])
    return concentrations.squeeze(0) if concentrations.type.broadcastable[0] else None
