"""Link functions from a gate's scores to its branch probabilities and their complements, in float32 or float64."""

from math import log, pi, sqrt

import numpy as np

from stickbreak.kernels.jit.decorators import inlined, kernel
from stickbreak.kernels.math.elementary import cast_like, exp_negative, log_positive, mills_ratio, one_minus_exp
from stickbreak.kernels.math.linalg import combine_features

LINK_PROBIT, LINK_COPULA, LINK_LOGISTIC, LINK_EXPONENTIAL, LINK_SOFTMAX = range(5)
INV_SQRT_2PI = 1 / sqrt(2 * pi)
LOG_INV_SQRT_2PI = log(INV_SQRT_2PI)


@kernel
def compute_inverse_prior_sd(features: np.ndarray, scales: np.ndarray, start: int, out: np.ndarray, size: int) -> None:
    """Fill `out` with the reciprocal of a function's prior standard deviation at `size` rows from `start` on."""
    for i in range(size):
        out[i] = 1e-30
    for m in range(len(scales)):
        scale, feature = cast_like(out[0], scales[m]), features[m, start:]
        for i in range(size):
            out[i] += (scale * feature[i]) * (scale * feature[i])
    for i in range(size):
        out[i] = cast_like(out[i], 1.0) / np.sqrt(out[i])


@inlined
def _apply_probit(score: float) -> tuple[float, float, float]:
    density = cast_like(score, INV_SQRT_2PI) * exp_negative(cast_like(score, -0.5) * score * score)
    tail = density * mills_ratio(min(abs(score), cast_like(score, 40.0)))
    bulk = cast_like(score, 1.0) - tail
    return (bulk if score > 0 else tail), (tail if score > 0 else bulk), density


@inlined
def _apply_copula(score: float, power: float) -> tuple[float, float, float]:
    """Take the logarithm of a far tail term by term, since `tail**power` can be large where `tail` underflows."""
    cdf, survival, density = _apply_probit(score)
    ratio, half = mills_ratio(abs(score)), cast_like(score, 0.5)
    log_complement = log_positive(ratio if score > 0 else survival)
    # Rounding error in `survival` would dominate a small `cdf`. `correction` cancels it in the log, to first order.
    log_density, correction = (
        cast_like(score, LOG_INV_SQRT_2PI) - half * score * score,
        (cast_like(score, 1.0) - survival - cdf) / survival,
    )
    log_complement = power * (log_complement + (log_density if score > 0 else correction))
    complement = exp_negative(log_complement)
    return (
        one_minus_exp(log_complement),
        complement,
        complement * power * (cast_like(score, 1.0) / ratio if score > 0 else density / survival),
    )


@inlined
def _apply_logistic(score: float) -> tuple[float, float, float]:
    odds = exp_negative(-abs(score))
    bulk = cast_like(score, 1.0) / (cast_like(score, 1.0) + odds)
    return (bulk if score > 0 else odds * bulk), (odds * bulk if score > 0 else bulk), odds * bulk * bulk


@kernel
def apply_link(
    link: int, power: float, scores: np.ndarray, fractions: np.ndarray, complements: np.ndarray, size: int
) -> None:
    """Fill `fractions` and `complements` from `scores`, and replace each score by the derivative of its fraction."""
    if link == LINK_PROBIT:
        for i in range(size):
            fractions[i], complements[i], scores[i] = _apply_probit(scores[i])
    elif link == LINK_COPULA:
        exponent = cast_like(scores[0], power)
        for i in range(size):
            fractions[i], complements[i], scores[i] = _apply_copula(scores[i], exponent)
    elif link == LINK_LOGISTIC:
        for i in range(size):
            fractions[i], complements[i], scores[i] = _apply_logistic(scores[i])
    else:
        for i in range(size):
            score = min(scores[i], cast_like(scores[i], 0.0))
            fractions[i], complements[i], scores[i] = exp_negative(score), one_minus_exp(score), exp_negative(score)


@inlined
def compute_expert_log_density(
    design: np.ndarray,
    coefficients: np.ndarray,
    variance: float,
    y: np.ndarray,
    start: int,
    scratch: np.ndarray,
    out: np.ndarray,
    size: int,
) -> None:
    """Fill `out` with an expert's log density at `size` rows from `start` on. `y[0]` is the response of row `start`."""
    combine_features(design, coefficients, start, scratch, size)
    log_peak, half_precision = LOG_INV_SQRT_2PI - 0.5 * log(variance), 0.5 / variance
    for i in range(size):
        out[i] = log_peak - half_precision * (y[i] - scratch[i]) ** 2
