"""A change of basis for products and nearly collinear terms, under which their slopes can have independent priors.

With years from 2000, the slopes of ``year`` and ``year**2`` must be huge and nearly cancel, which independent priors
rule out. So such a term is replaced by its least-squares residual on the terms that it depends on.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from stickbreak.models.inputs.robust_statistics import find_inliers
from stickbreak.models.inputs.saved_constants import register_optional_constant

MAX_VARIANCE_INFLATION = 50.0
FINGERPRINT_ROW_COUNT = 1_000


class Orthogonalization(NamedTuple):
    """The change of basis ``X @ matrix``, and its result ``design`` at the fitted rows. None is the identity."""

    matrix: TensorVariable | None
    design: np.ndarray

    def get_basis_name(self, name: str) -> str:
        """Return what the slopes called `name` are called in the new basis."""
        return name if self.matrix is None else f"{name}_orthogonal"

    def transform_terms(self, X: TensorVariable) -> TensorVariable:
        """Return the rows of `X` in the new basis."""
        return X if self.matrix is None else X @ self.matrix

    def restore_point(self, point: np.ndarray) -> np.ndarray:
        """Return the values of the user's terms at a `point` in the new basis."""
        return point if self.matrix is None else np.linalg.solve(self.matrix.get_value().T, point)

    def restore_slopes(self, name: str, slopes: TensorVariable) -> TensorVariable:
        """Return the variable `name`, the slopes of the user's terms, from the `slopes` in the new basis."""
        return slopes if self.matrix is None else pm.Deterministic(name, self.matrix @ slopes, dims="predictor")


def register_orthogonalization(design: np.ndarray, *, products_only: bool = False) -> Orthogonalization:
    """Add the result of `compute_orthogonalization` to the model in context, if `design` needs one."""
    name = "X_product_orthogonalization" if products_only else "X_orthogonalization"
    matrix = register_optional_constant(name, lambda: compute_orthogonalization(design, products_only))
    return Orthogonalization(matrix, design if matrix is None else design @ matrix.get_value())


def compute_orthogonalization(design: np.ndarray, products_only: bool = False) -> np.ndarray | None:
    """Return a matrix such that ``design @ matrix`` holds residuals in place of some columns, or None for none.

    A product of other columns is regressed on the terms that a change of its factors' origins would add to it. A column
    whose variance inflation factor then exceeds `MAX_VARIANCE_INFLATION` is regressed on all earlier columns,
    unless `products_only`. Indicators stay as they are, and rows with an extreme outlier do not enter the regressions.
    """
    is_indicator = ((design == 0) | (design == 1)).all(axis=0)
    if design.shape[1] == 1 or is_indicator.all():
        return None
    inliers = design[np.all([find_inliers(column) for column in design.T[~is_indicator]], axis=0)]
    (row_count, term_count), matrix = inliers.shape, np.eye(design.shape[1])
    if row_count <= term_count + 1:
        return None
    root = np.linalg.qr(inliers - inliers.mean(axis=0), mode="r")
    lower_order_terms = _find_lower_order_terms(design, is_indicator)
    for term, regressors in lower_order_terms.items():
        matrix[regressors, term] = -_regress(root[:, regressors], root[:, term])
    order = [*np.flatnonzero(is_indicator), *(term for term in range(term_count) if not is_indicator[term])]
    order = [term for term in order if term not in lower_order_terms] + list(lower_order_terms)
    basis = matrix[:, order]
    root = np.linalg.qr(root @ basis, mode="r")
    variances = np.square(root).sum(axis=0) / (row_count - 1)
    residual_variances = np.diag(root) ** 2 / (row_count - 1 - np.arange(term_count))
    is_collinear = (variances > MAX_VARIANCE_INFLATION * residual_variances) & ~is_indicator[order]
    for index in () if products_only else np.flatnonzero(is_collinear):
        matrix[:, order[index]] -= basis[:, :index] @ _regress(root[:, :index], root[:, index])
    return None if np.array_equal(matrix, np.eye(term_count)) else matrix


def _regress(regressors: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return least-squares coefficients, whatever the units of the `regressors`. Rounding noise becomes zero."""
    norms = np.linalg.norm(regressors, axis=0)
    norms[norms == 0] = 1.0
    coefficients = np.linalg.lstsq(regressors / norms, target)[0]
    return np.where(np.abs(coefficients) > 1e-11 * np.linalg.norm(target), coefficients / norms, 0.0)


def _find_lower_order_terms(design: np.ndarray, is_indicator: np.ndarray) -> dict[int, list[int]]:
    """Map each product ``a * b`` to ``b`` and its lower-order terms, for each ``a`` that is not an indicator.

    Columns are compared by a randomly weighted sum over rows. The result lists lower-order products first.
    """
    rng = np.random.default_rng(0)
    # The extremes of each column are included, so that no indicator is zero in the whole sample.
    sample = rng.choice(len(design), min(len(design), FINGERPRINT_ROW_COUNT), replace=False)
    rows = design[np.concatenate([sample, np.abs(design).argmax(axis=0)])]
    weights = rng.uniform(1.0, 2.0, len(rows))
    column_sums, product_sums = weights @ rows, (weights * rows.T) @ rows
    cofactors = np.zeros((design.shape[1],) * 2, bool)
    for term in np.flatnonzero(~is_indicator).tolist():
        is_match = np.isclose(product_sums, column_sums[term], rtol=1e-10, atol=0)
        is_match[term] = is_match[:, term] = False
        cofactors[term] = is_match[~is_indicator].any(axis=0)
    for term in range(len(cofactors)):  # Warshall's transitive closure.
        cofactors[cofactors[:, term]] |= cofactors[term]
    # With a factor of -1 and 1, two columns are each a multiple of the other. The earlier one counts as the factor.
    cofactors &= ~np.triu(cofactors.T)
    counts = cofactors.sum(axis=1)
    return {
        term: np.flatnonzero(cofactors[term]).tolist() for term in np.argsort(counts, kind="stable") if counts[term]
    }
