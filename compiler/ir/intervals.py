"""Interval arithmetic on IR nodes, which decides most of a log density's parameter checks at compile time."""

from collections.abc import Sequence
from math import copysign, inf, isnan, nextafter
from typing import Any

import numpy as np
from scipy import special

INCREASING_OPS = (np.log, np.exp, np.log1p, np.expm1, np.sqrt, special.expit, special.erf, np.add, np.logaddexp)
PIECEWISE_OPS = (np.less, np.less_equal, np.equal, np.minimum, np.maximum, np.where, np.floor)
UNBOUNDED = -inf, inf
BELOW_ZERO = nextafter(0.0, -inf)


def has_point_mass(op: Any, operands: Sequence[Any]) -> bool:
    """Return whether the result of `op` may take a single value with positive probability."""
    if op in (np.add, np.subtract):
        return all(operand.has_point_mass or not operand.dependency_mask for operand in operands)
    return op in PIECEWISE_OPS or any(operand.has_point_mass for operand in operands)


def compute_range(op: Any, operands: Sequence[Any]) -> tuple[float, float]:
    """Return bounds that the result of `op` does not attain. A result that may be NaN is unbounded.

    An operand with a point mass can lie one ulp inside its bound, so that rounding gives both the same result. A bound
    that is not zero is therefore widened by one ulp, unless it is the limit of `op` at infinity.
    """
    low, high = _compute_bounds(op, operands)
    if op in PIECEWISE_OPS or not has_point_mass(op, operands):
        return low, high
    is_monotone = op in INCREASING_OPS and len(operands) == 1
    return (
        nextafter(low, -inf) if low and not (is_monotone and operands[0].low == -inf) else low,
        nextafter(high, inf) if high and not (is_monotone and operands[0].high == inf) else high,
    )


def _compute_bounds(op: Any, operands: Sequence[Any]) -> tuple[float, float]:
    a, b = operands[0], operands[-1]
    can_be_zero = a.low == BELOW_ZERO or a.equals(0) or (a.has_point_mass and a.low < 0 < a.high)
    zero = BELOW_ZERO if can_be_zero else 0.0
    if op in INCREASING_OPS:
        low, high = (
            float(op(*(operand.low for operand in operands))),
            float(op(*(operand.high for operand in operands))),
        )
        return UNBOUNDED if isnan(low) or isnan(high) else (low, high)
    if op is np.subtract:
        return UNBOUNDED if isnan(a.low - b.high) or isnan(a.high - b.low) else (a.low - b.high, a.high - b.low)
    if op is np.multiply:
        low, high = _multiply_bounds((a.low, a.high), (b.low, b.high))
        return max(low, zero) if a is b else low, high
    if op is np.divide and b.low >= 0:
        return _multiply_bounds((a.low, a.high), (1 / b.high if b.high else inf, 1 / b.low if b.low else inf))
    if op is np.abs:
        return zero, max(-a.low, a.high)
    if op is np.power and a.low >= 0:
        return zero, inf
    if op is np.floor:
        return widen_bounds(float(np.floor(a.low)), float(np.floor(a.high)))
    if op in (np.less, np.less_equal, np.equal):
        return widen_bounds(0.0, 1.0)
    if op in (np.minimum, np.maximum):
        return widen_bounds(float(op(a.low, b.low)), float(op(a.high, b.high)))
    return widen_bounds(min(operands[1].low, b.low), max(operands[1].high, b.high)) if op is np.where else UNBOUNDED


def widen_bounds(low: float, high: float) -> tuple[float, float]:
    """Return the inclusive bounds `low` and `high` as strict bounds, by widening each by one ulp."""
    return nextafter(low, -inf), nextafter(high, inf)


def _multiply_bounds(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    """Return the bounds of a product. One that underflows keeps its sign, so that it stays strict."""
    corners = [(a * b or copysign(BELOW_ZERO, a * b)) if a and b else 0.0 for a in first for b in second]
    return min(corners), max(corners)


def fold_comparison(op: Any, a: Any, b: Any) -> bool | None:
    """Return the result of comparison `op` if the ranges of `a` and `b` decide it, and otherwise None.

    Rounding can attain an infinite bound, so an equality of two ranges that share one is never decided.
    """
    if op is np.equal and (a.low == b.low == -inf or a.high == b.high == inf):
        return None
    if a.high <= b.low:
        return op is not np.equal
    return False if b.high <= a.low else None


def fold_min_max(op: Any, a: Any, b: Any) -> Any:
    """Return the operand that `op` selects if the ranges decide it, and otherwise None. A boolean lies in [0, 1]."""
    for lower, higher in ((a, b), (b, a)):
        are_booleans = max(abs(bound - 0.5) for bound in (a.low, a.high, b.low, b.high)) < 0.5 + 1e-14
        if a is b or lower.high <= higher.low or (are_booleans and (lower.equals(0) or higher.equals(1))):
            return lower if op is np.minimum else higher
    return None
