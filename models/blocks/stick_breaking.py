"""Building blocks for a mixture's weights."""

from numbers import Real

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Apply
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorVariable

from stickbreak.models.inputs.validation import check_choice, check_count, check_positive

MAX_TRUNCATION = 2_000
MAX_STICK_LENGTH = 20_000
"""The limit on any truncation. Only topic models, whose empty components are almost free, exceed `MAX_TRUNCATION`."""
MAX_TABLE_SIZE = 2_000_000
TRUNCATION_MARGIN = 40
"""Components beyond those that the prior needs, since the data may show more clusters than it expects."""


class NamedOp(SymbolicOp):
    """A symbolic operation that the graph parser recognizes by its type. It must accept any leading batch axes."""

    inline = True


@_vectorize_node.register(NamedOp)
def _vectorize_named_op(op: NamedOp, node: Apply, *inputs: TensorVariable) -> Apply:
    return op(*inputs).owner


class BreakSticks(NamedOp):
    """Weights from stick-breaking variables."""

    def build_inner_graph(self, fractions: TensorVariable) -> list[TensorVariable]:
        return [compute_stick_weights(pt.log(fractions), pt.log1p(-fractions))]


def compute_stick_weights(log_fractions: TensorVariable, log_complements: TensorVariable) -> TensorVariable:
    """Return stick-breaking weights from `log_fractions`, ``log(v)``, and `log_complements`, ``log(1 - v)``."""
    zero = pt.zeros_like(log_fractions.sum(axis=-1, keepdims=True))
    log_remaining = pt.concatenate([zero, pt.cumsum(log_complements, axis=-1)], axis=-1)
    return pt.exp(pt.concatenate([log_fractions, zero], axis=-1) + log_remaining)


def concentration(name: str, value: float | None = None) -> TensorVariable:
    """Add a concentration to the model in context: fixed at `value`, or else with a Gamma(1, 1) prior."""
    if value is None:
        return pm.Gamma(name, 1.0, 1.0)
    return pm.Data(name, check_positive(name, value))


def stick_breaking(
    name: str,
    alpha: float | TensorVariable,
    truncation: int,
    *,
    discount: float = 0.0,
    dims: str | tuple[str, str] | None = None,
) -> TensorVariable:
    """Add truncated stick-breaking weights to the model in context.

        v_k ~ Beta(1 - discount, alpha + k discount),    w_k = v_k prod_{l<k} (1 - v_l),    the last v is 1

    Parameters
    ----------
    name
        The name of the weights. The stick-breaking variables ``v`` are called ``name + "_sticks"``.
    alpha
        The concentration: a number or a random variable.
    truncation
        The number of weights. They sum to one.
    discount
        Zero for the Dirichlet process, and between zero and one for the Pitman-Yor process.
    dims
        The model's dimension for the components. A pair, such as ``("group", "atom")``, gives a matrix with one
        stick in each row. A fit then stores only the stick-breaking variables, since a matrix's draws are large.
    """
    truncation = check_count("truncation", truncation, 2, MAX_STICK_LENGTH)
    check_discount(discount)
    if isinstance(alpha, Real):
        alpha = check_positive("alpha", alpha)
    stick_dim = f"{name}_stick"
    pm.modelcontext(None).add_coord(stick_dim, range(truncation - 1))
    d = pm.Data(f"{name}_discount", float(discount)) if discount else 0.0
    beta_a, beta_b = (1 - d, alpha + d * np.arange(1, truncation)) if discount else (1.0, alpha)
    if isinstance(dims, tuple):
        return BreakSticks()(pm.Beta(f"{name}_sticks", beta_a, beta_b, dims=(*dims[:-1], stick_dim)))
    fractions = pm.Beta(f"{name}_sticks", beta_a, beta_b, dims=stick_dim)
    return pm.Deterministic(name, BreakSticks()(fractions), dims=dims)


def default_truncation(
    n_rows: int,
    alpha: float | None = None,
    discount: float = 0.0,
    truncation: int | None = None,
    name: str = "alpha",
    *,
    cluster_count: int = 0,
) -> int:
    """Return `truncation` if it is given, or else a conservative number of components.

    That is `TRUNCATION_MARGIN` plus the number at which the prior expects 0.01 rows in the last component.
    ``alpha=None`` averages over a Gamma(1, 1) prior, and error messages call it `name`. The result also allows for
    `cluster_count` clusters found in the data.
    """
    if truncation is not None:
        return check_count("truncation", truncation, 2, MAX_TRUNCATION)
    check_discount(discount)
    if alpha is None:
        alphas, probabilities = np.polynomial.laguerre.laggauss(30)
    else:
        alphas, probabilities = np.array([check_positive(name, alpha)]), np.ones(1)
    required = compute_required_truncation(n_rows, alphas, probabilities, discount)
    if required is None:
        raise ValueError(
            f"truncation: with {name}={alpha} and discount={discount}, the weights of {n_rows:,} rows decay so slowly "
            f"that more than {MAX_TRUNCATION:,} components would be needed. Lower them, or pass truncation= to "
            "fit that finite model."
        )
    return min(max(required + TRUNCATION_MARGIN, _compute_min_truncation(n_rows, cluster_count)), MAX_TRUNCATION)


def _compute_min_truncation(unit_count: int, cluster_count: int) -> int:
    """Return the truncation for the approximate posterior mean of a concentration with a Gamma(1, 1) prior."""
    if not cluster_count:
        return 0
    alpha = cluster_count / (1 + np.log1p(unit_count / cluster_count))
    return compute_required_truncation(unit_count, np.array([alpha]), np.ones(1), 0.0) or MAX_TRUNCATION


def table_truncation(
    name: str,
    value: int | None,
    n_units: int,
    alpha: float | None,
    copies: int,
    *,
    least: int = 20,
    budget: int = 5_000,
    cluster_count: int = 0,
) -> int:
    """Return `value` if it is given, or else the number of components for a model with `copies` sets of weights.

    The cost of draws and WAIC is proportional to their product. So `default_truncation` is reduced to keep that within
    `budget`, but not below `least`, nor below what a fixed `alpha` or `cluster_count` clusters in the data require.
    """
    if value is None:
        default = default_truncation(n_units, alpha, name="alpha or gamma")
        value = max(min(default, budget // copies), least, 0 if alpha is None else default - TRUNCATION_MARGIN)
        value = max(value, min(_compute_min_truncation(n_units, cluster_count), MAX_TABLE_SIZE // copies))
    if check_count(name, value, 2, MAX_TRUNCATION) * copies > MAX_TABLE_SIZE:
        raise ValueError(
            f"{name}: the model would hold {copies:,} sets of {value:,} weights, and the limit is {MAX_TABLE_SIZE:,} "
            "in all. Use fewer groups or components."
        )
    return int(value)


def blend_truncation(
    value: int | None,
    n_rows: int,
    n_groups: int,
    alpha: float | None,
    gamma: float | None,
    fresh: bool,
    *,
    cluster_count: int = 0,
) -> int:
    """Return the truncation of a convex or autoregressive mixture. With `fresh` it must suit `alpha` and `gamma`."""
    if not fresh:
        return table_truncation("truncation", value, n_rows, gamma, n_groups, least=30, cluster_count=cluster_count)
    return max(
        table_truncation(
            "truncation", value, n_rows, stick_concentration, n_groups, least=40, budget=0, cluster_count=cluster_count
        )
        for stick_concentration in (alpha, gamma)
    )


def curve_truncation(
    value: int | None, n_subjects: int, alpha: float | None, deviation: bool, *, cohorts: bool = False
) -> int:
    """Return the truncation for clusters of curves.

    On real data a learned concentration far exceeds its prior mean: about 8 with `cohorts`, and 20 without `deviation`.
    """
    check_choice("deviation", deviation, (True, False))
    if alpha is None and (cohorts or not deviation):
        alpha = 8.0 if deviation else 20.0
    return default_truncation(n_subjects, alpha, truncation=value, name="gamma" if cohorts else "alpha")


def compute_required_truncation(
    n_rows: int, alphas: np.ndarray, probabilities: np.ndarray, discount: float
) -> int | None:
    """Return the smallest truncation whose last component has at most 0.01 expected rows, or None if over the limit.

    The concentration takes the values `alphas` with `probabilities`. The limit is `MAX_TRUNCATION`.
    """
    beta_b = alphas[:, None] + discount * np.arange(1, MAX_TRUNCATION)
    remaining_weight = probabilities @ np.cumprod(beta_b / (beta_b + 1 - discount), axis=1)
    sufficient_indices = np.flatnonzero(n_rows * remaining_weight <= 0.01)
    return int(sufficient_indices[0]) + 2 if len(sufficient_indices) else None


def check_discount(discount: object) -> None:
    """Raise `ValueError` unless `discount` is a number in [0, 1)."""
    if not isinstance(discount, Real) or not 0 <= float(discount) < 1:
        raise ValueError(f"discount must be a number from 0 up to, but not including, 1, not {discount!r}.")
