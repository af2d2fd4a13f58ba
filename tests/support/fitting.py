"""Sampling with the settings that tests share."""

from stickbreak import sampling

FAST_COMPILE_OPTIONS = {"mode": "FAST_COMPILE"}


def fit_model(model, **options):
    """Sample `model` with a fixed seed and no progress bar. `options` override the defaults."""
    return sampling.sample(model, **{"random_seed": 1, "progressbar": False} | options)


def sample_short_chains(model, **options):
    """Sample two short chains of `model`, for tests of shapes and errors."""
    return fit_model(model, **{"draws": 50, "chains": 2, "tune": 50, "extend": False} | options)


SHORT_CHAIN_OPTIONS = {"draws": 20, "chains": 2, "tune": 20, "extend": False, "progressbar": False}
