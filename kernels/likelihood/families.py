"""The log density of each component family, for one component and a contiguous range of data rows.

A kernel's `table` has one row of parameters per component. `values` has shape (columns, rows), so that the inner loop
is over data rows and vectorizes.
"""

from math import lgamma, log, log1p, pi
from typing import Any, NamedTuple

import numpy as np

from stickbreak.kernels.jit.decorators import implements
from stickbreak.kernels.math.linalg import combine_features

ROW_BLOCK_SIZE = 256
"""The maximum number of rows per block, so that an array of components by rows fits in the CPU cache."""

COMPONENT_MEAN, COMPONENT_VARIANCE, COMPONENT_NU = 0, 1, 2


class NormalKernel(NamedTuple):
    """Normal components. A row of `table` is (mean, variance)."""

    table: np.ndarray


class StudentTKernel(NamedTuple):
    """Student-t components. A row of `table` is (mean, squared scale, degrees of freedom)."""

    table: np.ndarray


class PoissonKernel(NamedTuple):
    """Poisson components. A row of `table` is (rate,), and `values` holds the counts and their log factorials."""

    table: np.ndarray


class MultivariateKernel(NamedTuple):
    """Multivariate normal components.

    A row of `table` is the mean, followed by the flattened lower triangular `W` for which `W' W` is the precision.
    `scratch` has one buffer per response column, and one more.
    """

    table: np.ndarray
    scratch: np.ndarray


class SubjectKernel(NamedTuple):
    """Classes of subjects. The first third of a row of `table` is the class's coefficients.

    A subject's `values` are the packed lower triangle of a quadratic form in its residual and the basis functions. The
    log density omits terms that are equal in all classes.
    """

    table: np.ndarray
    scratch: np.ndarray


def compute_log_density(
    kernel: Any, component: int, log_weight: float, values: np.ndarray, start: int, out: np.ndarray
) -> None:
    """Fill `out` with `log_weight` plus the log density of `component`, at the rows of `values` from `start` on."""
    raise NotImplementedError("Only compiled code calls this.")


@implements(compute_log_density, NormalKernel, inline=True)
def _compute_normal_log_density(
    kernel: Any, component: int, log_weight: float, values: np.ndarray, start: int, out: np.ndarray
) -> None:
    mean, variance = kernel.table[component, COMPONENT_MEAN], kernel.table[component, COMPONENT_VARIANCE]
    log_peak, curvature = log_weight - 0.5 * log(2 * pi * variance), 0.5 / variance
    y = values[0, start:]
    for i in range(len(out)):
        out[i] = log_peak - curvature * (y[i] - mean) ** 2


@implements(compute_log_density, StudentTKernel)
def _compute_student_t_log_density(
    kernel: Any, component: int, log_weight: float, values: np.ndarray, start: int, out: np.ndarray
) -> None:
    mean, nu = kernel.table[component, COMPONENT_MEAN], kernel.table[component, COMPONENT_NU]
    scaled_variance = nu * kernel.table[component, COMPONENT_VARIANCE]
    log_peak = log_weight + lgamma((nu + 1) / 2) - lgamma(nu / 2) - 0.5 * log(pi * scaled_variance)
    y = values[0, start:]
    for i in range(len(out)):
        out[i] = log_peak - (nu + 1) / 2 * log1p((y[i] - mean) ** 2 / scaled_variance)


@implements(compute_log_density, PoissonKernel, inline=True)
def _compute_poisson_log_density(
    kernel: Any, component: int, log_weight: float, values: np.ndarray, start: int, out: np.ndarray
) -> None:
    rate = kernel.table[component, COMPONENT_MEAN]
    log_rate = log(rate)
    y, log_factorial = values[0, start:], values[1, start:]
    for i in range(len(out)):
        out[i] = log_weight - rate + y[i] * log_rate - log_factorial[i]


@implements(compute_log_density, MultivariateKernel)
def _compute_multivariate_log_density(
    kernel: Any, component: int, log_weight: float, values: np.ndarray, start: int, out: np.ndarray
) -> None:
    d, parameters, whitened = len(values), kernel.table[component], kernel.scratch[-1]
    log_peak = log_weight - d / 2 * log(2 * pi)
    for j in range(d):
        log_peak += log(parameters[d + j * d + j])
    for i in range(len(out)):
        out[i] = log_peak
    for j in range(d):
        centred, mean, y = kernel.scratch[j], parameters[j], values[j, start:]
        for i in range(len(out)):
            centred[i] = y[i] - mean
        combine_features(kernel.scratch, parameters[d + j * d : d + j * d + j + 1], 0, whitened, len(out))
        for i in range(len(out)):
            out[i] -= 0.5 * whitened[i] ** 2


@implements(compute_log_density, SubjectKernel)
def _compute_subject_log_density(
    kernel: Any, component: int, log_weight: float, values: np.ndarray, start: int, out: np.ndarray
) -> None:
    parameters, log_density, packed_index = kernel.table[component], kernel.scratch, 0
    for i in range(len(out)):
        log_density[i] = log_weight
    for a in range(1 + len(parameters) // 3):
        for b in range(a + 1):
            factor = (
                (-parameters[a - 1] if a else 1.0) * (-parameters[b - 1] if b else 1.0) * (-0.5 if a == b else -1.0)
            )
            form_entries, packed_index = values[packed_index, start:], packed_index + 1
            for i in range(len(out) if factor else 0):
                log_density[i] += factor * form_entries[i]
    for i in range(len(out)):
        out[i] = log_density[i]
