"""Vectorizable elementary functions, accurate to the rounding error of their argument's precision."""

from math import factorial, log, pi, sqrt
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from stickbreak.kernels.jit.decorators import KERNEL_JIT_OPTIONS, inlined

LOG_2 = log(2.0)
INLINE_OVERLOAD_OPTIONS = {"jit_options": KERNEL_JIT_OPTIONS | {"forceinline": True}, "strict": False}
# By precision: float type, integer type, exponent bias, mantissa bits, and the minimum logarithm of a result.
FLOAT_FORMATS: dict[Any, tuple[Any, Any, int, int, float]] = {
    types.float32: (np.float32, np.int32, 127, 23, -80.0),
    types.float64: (np.float64, np.int64, 1023, 52, -690.0),
}


def cast_like(x: float, value: float) -> float:
    """Return `value` in the precision of `x`. A plain constant would promote float32 to float64."""
    raise NotImplementedError("Only compiled code calls this.")


@overload(cast_like, **INLINE_OVERLOAD_OPTIONS)
def _cast_like(x: Any, value: Any) -> Any:
    real = FLOAT_FORMATS[x][0]
    return lambda x, value: real(value)


@inlined
def _evaluate_polynomial(coefficients: Any, x: float) -> float:
    total = coefficients[0]
    for i in range(1, len(coefficients)):
        total = total * x + coefficients[i]
    return total


def exp_negative(x: float) -> float:
    """Return `exp(x)` for `x <= 0`. NaN, and `x` below the minimum in `FLOAT_FORMATS`, are clamped to that minimum."""
    raise NotImplementedError("Only compiled code calls this.")


@overload(exp_negative, **INLINE_OVERLOAD_OPTIONS)
def _exp_negative(x: Any) -> Any:
    real, integer, bias, mantissa_bits, min_log = FLOAT_FORMATS[x]
    degree = 6 if real is np.float32 else 11
    series = tuple(real(LOG_2**power / factorial(power)) for power in range(degree, -1, -1))

    def exp(x: Any) -> Any:
        exponent = (x if x > real(min_log) else real(min_log)) * real(1 / LOG_2)
        rounded = np.rint(exponent)
        return _evaluate_polynomial(series, exponent - rounded) * integer(
            (np.int32(rounded) + bias) << mantissa_bits
        ).view(real)

    return exp


def one_minus_exp(x: float) -> float:
    """Return `1 - exp(x)` for `x <= 0`, without cancellation. The result is strictly positive."""
    raise NotImplementedError("Only compiled code calls this.")


@overload(one_minus_exp, **INLINE_OVERLOAD_OPTIONS)
def _one_minus_exp(x: Any) -> Any:
    real, *_, min_log = FLOAT_FORMATS[x]
    series = tuple(real(1 / factorial(power)) for power in range(5 if real is np.float32 else 9, 0, -1))
    tiny = real(np.exp(min_log))

    def compute_complement(x: Any) -> Any:
        series_value, direct_value = -x * _evaluate_polynomial(series, x), real(1.0) - exp_negative(x)
        return (series_value if series_value > tiny else tiny) if x > real(-0.1) else direct_value

    return compute_complement


def split_exponent(x: float) -> tuple[int, float]:
    """Return `(e, m)` with `x = m * 2**e` and `0.7 < m < 1.42`, for a finite `x` that is not subnormal."""
    raise NotImplementedError("Only compiled code calls this.")


@overload(split_exponent, **INLINE_OVERLOAD_OPTIONS)
def _split_exponent(x: Any) -> Any:
    real, integer, _, mantissa_bits, _ = FLOAT_FORMATS[x]
    sqrt_half_bits = real(sqrt(0.5)).view(integer)

    def split_bits(x: Any) -> Any:
        bits = real(x).view(integer)
        exponent = integer(integer(bits - sqrt_half_bits) >> mantissa_bits)
        return np.int32(exponent), integer(bits - integer(exponent << mantissa_bits)).view(real)

    return split_bits


def log_positive(x: float) -> float:
    """Return `log(x)` for a finite, positive `x` that is not subnormal."""
    raise NotImplementedError("Only compiled code calls this.")


@overload(log_positive, **INLINE_OVERLOAD_OPTIONS)
def _log_positive(x: Any) -> Any:
    real = FLOAT_FORMATS[x][0]
    series = tuple(real(2 / power) for power in range(9 if real is np.float32 else 19, 0, -2))

    def compute_log(x: Any) -> Any:
        exponent, mantissa = split_exponent(x)
        ratio = (mantissa - real(1.0)) / (mantissa + real(1.0))
        return real(exponent) * real(LOG_2) + ratio * _evaluate_polynomial(series, ratio * ratio)

    return compute_log


def mills_ratio(z: float) -> float:
    """Return the standard normal survival function divided by the density, for `z >= 0`."""
    raise NotImplementedError("Only compiled code calls this.")


@overload(mills_ratio, **INLINE_OVERLOAD_OPTIONS)
def _mills_ratio(z: Any) -> Any:
    real = FLOAT_FORMATS[z][0]

    def compute_scaled_ratio(u: np.ndarray) -> np.ndarray:
        """Return the Mills ratio times `z + 4`, as a function of `u = (z - 4) / (z + 4)`."""
        points = 4 * (1 + u) / (1 - u)
        return (points + 4) * sqrt(pi / 2) * erfcx(points / sqrt(2))

    interpolant = Chebyshev.interpolate(compute_scaled_ratio, 9 if real is np.float32 else 20).convert(kind=Polynomial)
    # A single loop over all coefficients would be too long to unroll, and so would not be vectorized.
    even, odd = (tuple(real(coefficient) for coefficient in interpolant.coef[parity::2][::-1]) for parity in range(2))

    def compute_ratio(z: Any) -> Any:
        inverse = real(1.0) / (z + real(4.0))
        u = real(1.0) - real(8.0) * inverse
        return inverse * (_evaluate_polynomial(even, u * u) + u * _evaluate_polynomial(odd, u * u))

    return compute_ratio


@inlined
def log_full_range(x: float) -> float:
    """Return `log(x)` for any float64. A subnormal `x` is treated as zero."""
    return log_positive(x) if (x > 2.3e-308) & (x < np.inf) else x if x > 1 else -np.inf if x >= 0 else np.nan


@inlined
def exp_full_range(x: float) -> float:
    """Return `exp(x)` for any float64. For `abs(x) >= 690` the result is zero or infinite."""
    decay = exp_negative(-abs(x)) if abs(x) < 690 else 0.0
    return 1 / decay if x > 0 else decay if x <= 0 else np.nan


STIRLING_COEFFICIENTS = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


@inlined
def lgamma_full_range(x: float) -> float:
    """Return `log(gamma(x))` to 1e-14 by Stirling's series, shifting `x < 8` up by 8. Return NaN for `x < 0`."""
    rising_factorial = x * (x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7) if x < 8 else 1.0
    z = x + 8 if x < 8 else x
    series = (
        (z - 0.5) * log_positive(z)
        - z
        + 0.5 * log(2 * pi)
        + _evaluate_polynomial(STIRLING_COEFFICIENTS, 1 / (z * z)) / z
    )
    return x if x == np.inf else series - log_full_range(rising_factorial) if x >= 0 else np.nan
