"""A seeded simulator for density regression."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from stickbreak.datasets.simulate import Simulation

SHAPES = ("smooth", "spread", "branches")


def simulate_density_regression(
    rows: int, *, shape: str = "branches", predictors: int = 1, random_seed: int | None = None
) -> Simulation:
    """Draw predictors ``x0, x1, ...``, uniform from 0 to 1, and a response ``y`` whose distribution changes with them.

    Only ``x0`` and ``x1`` matter, and with one predictor ``x0`` is used for both. The result's ``density`` takes a
    value for each row.

    Parameters
    ----------
    shape
        ``"smooth"`` is ``sin(2 pi x0)`` with normal noise of sd 0.3. In ``"spread"`` the sd grows with ``x1`` from
        0.1 to 0.8. In ``"branches"`` a row follows a straight line instead of the curve with probability ``x1``.
    """
    from scipy import stats

    if shape not in SHAPES:
        raise ValueError(f"shape must be one of {', '.join(SHAPES)}, not {shape!r}.")
    if predictors < 1:
        raise ValueError(f"predictors must be at least 1, not {predictors!r}.")
    rng = np.random.default_rng(random_seed)
    X = rng.uniform(size=(rows, predictors))
    x0, x1 = X[:, 0], X[:, min(1, predictors - 1)]
    probability = x1 * (shape == "branches")
    weights, means = (
        np.column_stack([1 - probability, probability]),
        np.column_stack([np.sin(2 * np.pi * x0), 2 * x0 - 0.5]),
    )
    sds = np.column_stack([0.1 * 8**x1 if shape == "spread" else np.full(rows, 0.3), np.full(rows, 0.15)])
    labels = (rng.uniform(size=rows) < probability).astype(int)
    y = rng.normal(means, sds)[np.arange(rows), labels]

    def compute_density(values: ArrayLike) -> np.ndarray:
        return (weights * stats.norm.pdf(np.asarray(values)[..., None], means, sds)).sum(axis=-1)

    parameters = {"weights": weights, "means": means, "sds": sds}
    return Simulation(pd.DataFrame(X).add_prefix("x").assign(y=y), labels, parameters, compute_density)
