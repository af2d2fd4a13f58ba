"""The special functions and random variates against SciPy, and the behaviour of numba that the kernels rely on."""

import numba
import numpy as np
import pytest
from scipy import special, stats

from stickbreak.kernels.jit import decorators
from stickbreak.kernels.jit.pipeline import DeferredLibrary
from stickbreak.kernels.math import random_variates
from stickbreak.kernels.math.counter_rng import get_stream_uniform
from stickbreak.kernels.math.elementary import exp_negative

MIN_P_VALUE = 1e-5


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 5e-14)])
def test_the_vectorised_exponential(dtype, tolerance):
    x = -np.linspace(0, 79, 10_001).astype(dtype)
    exp = numba.njit(lambda values: np.array([exp_negative(value) for value in values]))
    np.testing.assert_allclose(exp(x), np.exp(x.astype(float)), rtol=tolerance)
    np.testing.assert_allclose(
        exp(np.array([-np.inf, np.nan], dtype)), np.exp(-80.0 if dtype is np.float32 else -690.0), rtol=tolerance
    )


def test_a_stream_is_uniform_and_uncorrelated():
    stream = numba.njit(lambda key, n: np.array([get_stream_uniform(key, index) for index in range(n)]))
    first, second = stream(np.uint64(1), 100_000), stream(np.uint64(2), 100_000)
    assert stats.kstest(first, "uniform").pvalue > MIN_P_VALUE
    assert min(stats.pearsonr(first[1:], other).pvalue for other in (first[:-1], second[1:])) > MIN_P_VALUE


@pytest.mark.parametrize("shape", [0.3, 2.0, 17.5, 400.0, 50_000.5])
def test_the_incomplete_gamma_function(shape):
    bounds = stats.gamma.ppf([1e-40, 1e-8, 0.1, 0.5, 0.9, 1 - 1e-9], shape)
    actual = [random_variates.log_gamma_cdf(shape, bound) for bound in [*bounds, 50 * shape + 50]]
    np.testing.assert_allclose(actual, [*np.log(special.gammainc(shape, bounds)), 0], atol=1e-9)


@pytest.mark.parametrize("probability", [1.0, 0.5, 0.2, 1e-3, 1e-30])
@pytest.mark.parametrize("shape", [0.5, 3.0, 5_000.0])
def test_truncated_gamma_draws(shape, probability):
    rng, bound = np.random.default_rng(0), stats.gamma.ppf(probability, shape)
    values = [random_variates.sample_truncated_gamma(rng, shape, bound) for _ in range(5_000)]
    assert stats.kstest(stats.gamma.cdf(values, shape) / probability, "uniform").pvalue > MIN_P_VALUE


def test_beta_draws_resolve_a_tiny_complement():
    rng = np.random.default_rng(0)
    complements = [random_variates.sample_beta(rng, 1.0, 0.05)[1] for _ in range(5_000)]
    assert stats.kstest(complements, stats.beta(0.05, 1).cdf).pvalue > MIN_P_VALUE


def test_a_kernel_gets_machine_code_only_inside_its_caller():
    """This depends on numba's internals. If it fails, first fits still work but take twice as long."""
    inner = numba.njit(**decorators.KERNEL_JIT_OPTIONS)(lambda x: x + 1)
    assert numba.njit(lambda x: 2 * inner(x))(3) == 8
    (compiled,) = inner.overloads.values()
    assert isinstance(compiled.library, DeferredLibrary)
    assert not compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
