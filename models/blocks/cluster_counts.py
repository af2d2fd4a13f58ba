"""Conversion between a concentration and the prior expected number of clusters."""

import numpy as np
from scipy import optimize, special

from stickbreak.models.blocks.stick_breaking import check_discount
from stickbreak.models.inputs.validation import check_count, check_positive


def expected_clusters(n_rows: int, alpha: float, discount: float = 0.0) -> float:
    """Return the prior mean of the number of clusters among `n_rows` rows, without truncation.

    Examples
    --------
    >>> from stickbreak import models
    >>> round(models.expected_clusters(1_000, alpha=1), 2)
    7.49
    """
    n_rows, alpha = check_count("n_rows", n_rows), check_positive("alpha", alpha)
    check_discount(discount)
    if discount < 1e-7:
        return float(alpha * (special.digamma(alpha + n_rows) - special.digamma(alpha)))
    return float(alpha / discount * (special.poch(alpha + n_rows, discount) / special.poch(alpha, discount) - 1))


def alpha_for_clusters(n_rows: int, clusters: float, discount: float = 0.0) -> float:
    """Return the concentration at which the expected number of clusters among `n_rows` rows is `clusters`.

    Examples
    --------
    >>> from stickbreak import models
    >>> round(models.alpha_for_clusters(82, clusters=5), 2)
    1.0
    """
    log_bounds = np.log([1e-8, 1e4 * check_count("n_rows", n_rows, 2)])
    min_clusters, max_clusters = (expected_clusters(n_rows, alpha, discount) for alpha in np.exp(log_bounds))
    if not min_clusters < check_positive("clusters", clusters) < max_clusters:
        raise ValueError(
            f"clusters must lie between {min_clusters:.3g} and {n_rows:,}, which is what {n_rows:,} rows can be "
            f"expected to form with discount={discount}, not {clusters!r}."
        )
    return float(
        np.exp(
            optimize.brentq(
                lambda log_alpha: expected_clusters(n_rows, np.exp(log_alpha), discount) - clusters, *log_bounds
            )
        )
    )
