"""Building blocks for weights that depend on the predictors. All are computed in log space, and sum to one."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pytensor.tensor import TensorVariable
from scipy import optimize, special

from stickbreak.models.blocks.standardized_predictors import Predictors
from stickbreak.models.blocks.stick_breaking import MAX_TRUNCATION, NamedOp, compute_stick_weights, default_truncation
from stickbreak.models.inputs.validation import check_count, check_positive

MAX_GATED_WEIGHT_COUNT = 30_000_000
"""The limit on the number of rows times the number of experts."""
PRIOR_ROW_COUNT, PRIOR_DRAW_COUNT = 50, 1_000


class ProbitSticks(NamedOp):
    """Stick-breaking with the stick-breaking variables ``Phi(scores)``."""

    def build_inner_graph(self, scores: TensorVariable) -> list[TensorVariable]:
        return [compute_stick_weights(_compute_log_phi(scores), _compute_log_phi(-scores))]


class CopulaSticks(NamedOp):
    """Stick-breaking with the stick-breaking variables ``1 - (1 - Phi(scores))^(1 / alpha)``."""

    def build_inner_graph(self, scores: TensorVariable, alpha: TensorVariable) -> list[TensorVariable]:
        alpha = alpha[..., None, None]
        # Below -10 the variable equals Phi / alpha to machine precision, and the direct formula would underflow.
        log_direct = pt.log1mexp(_compute_log_phi(-pt.maximum(scores, -10.0)) / alpha)
        log_fractions = pt.where(scores > -10.0, log_direct, _compute_log_phi(scores) - pt.log(alpha))
        return [compute_stick_weights(log_fractions, _compute_log_phi(-scores) / alpha)]


class KernelSticks(NamedOp):
    """Stick-breaking with the stick-breaking variables ``heights exp(-|r (x - centres)|^2 / (2 widths^2))``.

    ``r`` is the relevance, normalized to length one. Otherwise all kernels could be too narrow for any truncation.
    """

    def build_inner_graph(self, *inputs: TensorVariable) -> list[TensorVariable]:
        x, heights, centres, widths, relevance = inputs
        differences = (x[:, None, :] - centres[..., None, :, :]) * normalize_length(relevance)[..., None, None, :]
        log_fractions = pt.log(heights)[..., None, :] - pt.square(differences).sum(axis=-1) / (
            2 * widths[..., None, :] ** 2
        )
        return [compute_stick_weights(log_fractions, pt.log1mexp(log_fractions))]


class SoftmaxGate(NamedOp):
    """Weights in proportion to ``exp(scores)``."""

    def build_inner_graph(self, scores: TensorVariable) -> list[TensorVariable]:
        return [pt.exp(pt.special.log_softmax(scores, axis=-1))]


class TreeGate(NamedOp):
    """The leaf probabilities of a binary tree, whose nodes choose their first child with log-odds ``scores``."""

    def build_inner_graph(self, scores: TensorVariable, paths: TensorVariable) -> list[TensorVariable]:
        return [pt.exp(-pt.softplus(-scores) @ paths[0] - pt.softplus(scores) @ paths[1])]


def normalize_length(vector: TensorVariable) -> TensorVariable:
    """Return `vector` scaled to Euclidean length one along its last axis."""
    return vector / pt.sqrt(pt.square(vector).sum(axis=-1, keepdims=True))


def _compute_log_phi(scores: TensorVariable) -> TensorVariable:
    # The argument of each branch is clipped to its domain, outside which its gradient is not finite.
    lower_branch, upper_branch = (
        normal_lcdf(0.0, 1.0, pt.minimum(scores, 0.0)),
        pt.log1p(-pt.erfc(scores / np.sqrt(2)).clip(0, 1) / 2),
    )
    return pt.where(scores < 0, lower_branch, upper_branch)


def probit_sticks(scores: TensorVariable) -> TensorVariable:
    """Return each row's weights from the stick-breaking variables ``Phi(scores)``: one more weight than `scores`."""
    return ProbitSticks()(scores)


def probit_location(name: str, alpha: float | None = None, f: TensorVariable | None = None) -> TensorVariable:
    """Add the mean ``m`` of probit sticks' intercepts ``a ~ Normal(m, 1)`` to the model in context.

    It is ``Normal(0, 0.4^2)``. Given `alpha` it is fixed, so that ``Phi(a + f)`` has the prior mean ``1 / (1 + alpha)``
    of that Dirichlet process, on average over the rows. At ``alpha=1`` without `f` the two processes are the same.
    """
    if alpha is None:
        return pm.Normal(name, 0.0, 0.4)
    return pm.Data(name, compute_probit_location(alpha, f))


def compute_probit_location(alpha: float, f: TensorVariable | None = None) -> float:
    """Return the ``m`` at which ``Phi(a + f)`` has the prior mean ``1 / (1 + alpha)``, from prior draws of `f`."""
    mean = 1 / (1 + check_positive("alpha", alpha))
    shifts = np.zeros(1) if f is None else _sample_symmetric_prior(f)
    # E Phi(a + shift) = Phi((m + shift) / sqrt(2)), so the root lies within the largest shift of the root without f.
    bracket = np.sqrt(2) * special.ndtri(mean) + np.array([-1, 1]) * (shifts.max() + 1)
    return optimize.brentq(lambda m: special.ndtr((m + shifts) / np.sqrt(2)).mean() - mean, *bracket)


def _sample_symmetric_prior(f: TensorVariable) -> np.ndarray:
    """Return prior draws of `f`, rows by gates, at a sample of the rows of ``X``, together with their negatives."""
    X = pm.modelcontext(None)["X"]
    rows = np.random.default_rng(0).permutation(X.get_value(borrow=True))[:PRIOR_ROW_COUNT]
    draws = pm.draw(f[:, :4], PRIOR_DRAW_COUNT, random_seed=0, givens={X: pt.as_tensor(rows)}, mode="FAST_COMPILE")
    return np.append(draws, -draws)


def copula_sticks(scores: TensorVariable, alpha: float | TensorVariable) -> TensorVariable:
    """Return each row's weights from stick-breaking variables that are ``Beta(1, alpha)`` for N(0, 1) `scores`."""
    return CopulaSticks()(scores, pt.as_tensor(alpha).astype(float))


def kernel_sticks(
    x: Predictors, heights: TensorVariable, centres: TensorVariable, widths: TensorVariable, relevance: TensorVariable
) -> TensorVariable:
    """Return each row's weights from Gaussian kernels. `centres` and `widths` are on the scale of ``x.unit``."""
    return KernelSticks()(x.unit, heights, centres, widths, relevance[pm.Data("X_input", x.columns.argmax(axis=1))])


def softmax_gate(scores: TensorVariable) -> TensorVariable:
    """Return each row's weights, proportional to ``exp(scores)``."""
    return SoftmaxGate()(scores)


def tree_gate(scores: TensorVariable, experts: int) -> TensorVariable:
    """Return each row's leaf probabilities in a balanced binary tree whose nodes have the log-odds `scores`."""
    children, paths = build_tree_children(experts), np.zeros((2, experts - 1, experts))
    leaf_masks = np.eye(2 * experts - 1, experts)
    for node in range(experts - 2, -1, -1):
        paths[:, node] = leaf_masks[children[node]]
        leaf_masks[experts + node] = paths[:, node].sum(axis=0)
    return TreeGate()(scores, pt.as_tensor(paths))


def build_tree_children(experts: int) -> np.ndarray:
    """Return the two children of each node. An index below `experts` is a leaf, and ``experts + j`` is node ``j``."""
    return (np.arange(1, 2 * experts - 1).reshape(-1, 2) + experts) % (2 * experts - 1)


def gated_truncation(
    name: str, value: int | None, n_rows: int, usual: int, alpha: float | None = None, least: int = 2
) -> int:
    """Return the number of experts: `value`, or else `usual` plus the extra components that a fixed `alpha` needs."""
    if value is None:
        value = usual + (
            0 if alpha is None else max(default_truncation(n_rows, alpha) - default_truncation(n_rows, 1), 0)
        )
    if check_count(name, value, least, MAX_TRUNCATION) * n_rows > MAX_GATED_WEIGHT_COUNT:
        raise ValueError(
            f"{name}: {n_rows:,} rows by {value:,} experts are more than the limit of {MAX_GATED_WEIGHT_COUNT:,} "
            "weights. Use fewer rows, or lower it."
        )
    return int(value)


def gated_coords(experts: int) -> dict[str, range]:
    """Return the coordinates of the experts and of the gates that choose among them."""
    return {"component": range(experts), "gate": range(experts - 1)}
