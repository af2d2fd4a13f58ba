"""Parsing a (row, unit) expression as fixed features times coefficients. A unit is a gate or an expert."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.graph.queries import find_parents, get_core_op, split_terms


@dataclass(frozen=True)
class LinearPredictor:
    """``sum_t features_t @ coefficients_t``, optionally right-multiplied by fixed `loadings`.

    The row axis of `features` and the unit axis of `coefficients` may have length one, and are then broadcast.
    """

    features: list[Variable]
    coefficients: list[Variable]
    loadings: Variable | None = None

    def compute_design(self, n_rows: int, data: Mapping[Variable, Any]) -> np.ndarray:
        """Return the design matrix, of shape (feature, `n_rows`), with `data` substituted for the model's data."""
        blocks = [
            np.broadcast_to(features, (n_rows, features.shape[1])).T
            for features in evaluate_expressions(self.features, data)
        ]
        return np.ascontiguousarray(np.concatenate([np.empty((0, n_rows)), *blocks]))

    def get_loaded_coefficients(self) -> list[Variable]:
        """Return each term's coefficients, multiplied by `loadings` if there are any."""
        return [
            coefficients if self.loadings is None else coefficients @ self.loadings
            for coefficients in self.coefficients
        ]


def join_coefficients(term_draws: Sequence[np.ndarray], draw_count: int, unit_count: int) -> np.ndarray:
    """Concatenate draws of `LinearPredictor.get_loaded_coefficients` into an array of shape (draw, unit, feature)."""
    blocks = [
        np.broadcast_to(coefficients.mT, (draw_count, unit_count, coefficients.shape[1])) for coefficients in term_draws
    ]
    return np.ascontiguousarray(np.concatenate([np.empty((draw_count, unit_count, 0)), *blocks], axis=-1))


def split_linear(expression: Variable, free_rvs: Collection[Variable], description: str) -> LinearPredictor:
    """Parse the two-dimensional `expression`, or raise an `UnsupportedModelError` that names it by `description`."""
    if isinstance(get_core_op(expression), Dot) and not find_parents(expression.owner.inputs[1], free_rvs):
        inner = split_linear(expression.owner.inputs[0], free_rvs, description)
        if inner.loadings is None:
            return LinearPredictor(inner.features, inner.coefficients, expression.owner.inputs[1])
    pairs = [_split_term(term, free_rvs, description) for term in split_terms(expression)]
    return LinearPredictor([pair[0] for pair in pairs], [pair[1] for pair in pairs])


def _split_term(term: Variable, free_rvs: Collection[Variable], description: str) -> tuple[Variable, Variable]:
    if term.type.broadcastable[0]:
        return pt.ones((1, 1)), term
    if isinstance(get_core_op(term), scalar.Mul) and len(factors := term.owner.inputs) == 2:
        for column, row in (factors, factors[::-1]):
            if column.type.broadcastable[1] and row.type.broadcastable[0] and not find_parents(column, free_rvs):
                return column, row
    while isinstance(op := get_core_op(term), DimShuffle) and op.new_order[0] == 0:
        term = term.owner.inputs[0]
    if not isinstance(op, Dot) or find_parents(term.owner.inputs[0], free_rvs):
        raise UnsupportedModelError(f"{description} cannot vary by row, except as fixed features times coefficients")
    features, coefficients = term.owner.inputs
    return features, coefficients
