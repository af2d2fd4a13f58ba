"""Assertions with Monte Carlo tolerances, and reference data."""

import arviz_stats
import numpy as np
import xarray as xr

MAX_ABS_Z_SCORE = 4.5
"""The tolerance in Monte Carlo standard errors. A correct sampler fails about 1 in 150,000 such checks."""

NEAL_DATA = np.array([-1.48, -1.40, -1.16, -1.08, -1.02, 0.14, 0.51, 0.53, 0.78])


def find_failing_z_scores(z_scores):
    """Return the entries of `z_scores` that are NaN or at least `MAX_ABS_Z_SCORE` in magnitude."""
    return {name: round(z_score, 1) for name, z_score in z_scores.items() if not abs(z_score) < MAX_ABS_Z_SCORE}


def assert_mean(draws, expected, rounding=0.0):
    """Assert that the mean of `draws` (chain, draw) equals `expected`, within Monte Carlo error plus `rounding`."""
    draws = np.asarray(draws, dtype=float)
    mcse = float(arviz_stats.mcse(xr.DataArray(draws, dims=("chain", "draw"), name="x"))) if np.ptp(draws) else 0.0
    if set(np.unique(draws)) <= {0.0, 1.0}:  # The empirical MCSE is unreliable for a rare event.
        mcse = max(mcse, np.sqrt(expected * (1 - expected) / draws.size))
    assert abs(draws.mean() - expected) <= MAX_ABS_Z_SCORE * mcse + rounding, (
        f"{draws.mean():.5f} +- {mcse:.5f}, not {expected:.5f}"
    )
