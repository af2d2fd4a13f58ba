"""Whether one model's lead over another in pointwise elpd is clear.

The usual test, a sum of differences over two standard errors, fails in two ways. It passes a negligible lead that is
consistent across units. And one unit with a huge difference raises the standard error as much as the sum, so the test
fails however large that difference is.
"""

import numpy as np
from scipy.special import ndtr, stdtrit

MIN_ELPD_DIFFERENCE = 4.0
"""ArviZ's threshold, below which two models make similar predictions."""
MIN_UNIT_COUNT = 100
"""ArviZ's threshold, below which the standard error of a difference is poorly calibrated."""
CONFIDENCE = float(ndtr(2))
"""One-sided, for two standard errors."""
MIN_OUTLIER_RATE = -np.log(CONFIDENCE)
"""The lower confidence limit, 0.023, of the mean of a Poisson count that was observed to be 1."""
MAX_ABS_DIFFERENCE = 1e100
"""Differences are clipped to this, so that their squares are finite."""


def is_clear_lead(differences: np.ndarray) -> bool:
    """Return whether pointwise `differences`, the leader's elpd minus another model's, show a clear lead.

    For any cap, the sum of the differences capped from above is a lower bound on the lead, with a smaller standard
    error. The excess over the cap may come from a single unit, so only `MIN_OUTLIER_RATE` of it is added. The lead is
    clear if, for some cap, that bound reaches `MIN_ELPD_DIFFERENCE` and passes a t-test. Every difference is tried
    as the cap, and the largest gives the plain test. Differences against the leader always count in full.
    """
    caps = np.sort(np.clip(np.nan_to_num(np.ravel(differences)), -MAX_ABS_DIFFERENCE, MAX_ABS_DIFFERENCE))
    if (unit_count := len(caps)) < 2:
        return False
    capped_counts = np.arange(unit_count)[::-1]
    sums = np.cumsum(caps) + capped_counts * caps
    square_sums = np.cumsum(caps**2) + capped_counts * caps**2
    variances = np.maximum(square_sums - sums**2 / unit_count, 0) / (unit_count - 1)
    margins = stdtrit(unit_count - 1, CONFIDENCE) * np.sqrt(unit_count * variances)
    lower_bounds = sums + MIN_OUTLIER_RATE * (sums[-1] - sums)
    return bool(((lower_bounds >= MIN_ELPD_DIFFERENCE) & (lower_bounds > margins)).any())
