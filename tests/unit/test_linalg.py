"""The vectorized products against NumPy, and the processor's subnormal mode after a sweep."""

import numba
import numpy as np
import pytest

from stickbreak import datasets, models
from stickbreak.compiler.likelihood.parser import parse_likelihood
from stickbreak.kernels.jit.decorators import JIT_OPTIONS
from stickbreak.kernels.jit.flush_to_zero import IS_X86, flush_subnormals, restore_subnormal_mode
from stickbreak.kernels.math.linalg import combine_features, project_onto_features
from stickbreak.kernels.sweep import Trace
from stickbreak.sampling.chains.gated import GatedChain
from stickbreak.sampling.planner import parse_model

SUBNORMAL = np.array([1e-310])


@numba.njit(**JIT_OPTIONS)
def compute_products(features, coefficients, start, buffer, size, sums):
    combine_features(features, coefficients, start, buffer, size)
    project_onto_features(features, len(coefficients), start, buffer, size, sums)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_products_of_any_size_are_correct_and_stay_in_bounds(precision):
    rng = np.random.default_rng(0)
    for size in range(150):
        count, start = rng.integers(10), rng.integers(20)
        features, coefficients = np.full((10, 200), np.nan, precision), rng.integers(-4, 5, count) * 1.0
        features[:count, start : start + size] = used = rng.integers(-4, 5, (count, size))
        buffer, sums = np.full(200, 7, precision), np.ones(12)
        compute_products(features, coefficients, start, buffer, size, sums)
        np.testing.assert_array_equal(buffer, [*coefficients @ used, *[7] * (200 - size)])
        np.testing.assert_array_equal(sums, [*1 + used @ (coefficients @ used), *[1] * (12 - count)])


@pytest.mark.skipif(not IS_X86, reason="Other processors keep their mode.")
def test_subnormals_are_flushed_until_the_mode_is_restored():
    restore = numba.njit(lambda mode: restore_subnormal_mode(mode))
    restore(mode := (flush := numba.njit(lambda: flush_subnormals()))())
    flush()
    flushed = SUBNORMAL * 2
    restore(mode)
    assert flushed[0] == 0 < (SUBNORMAL * 2)[0]


def test_a_sweep_restores_the_subnormal_mode():
    crash = datasets.load("mcycle")
    spec = parse_model(parse_likelihood(models.probit_sbp(crash["acceleration"], crash["time"])))
    chain = GatedChain(spec, (), 0, np.random.default_rng(0))
    chain.advance(Trace(np.empty((0, 0)), np.empty((0, 0), np.int32)), -2, 0, 1)
    assert (SUBNORMAL * 2)[0] > 0
