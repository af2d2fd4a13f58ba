"""Seeded simulators that return the true parameters with the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# Weights, means and standard deviations of residual distributions with mean zero.
RESIDUAL_DISTRIBUTIONS = {
    "normal": ([1.0], [0.0], [1.0]),
    "heavy_tailed": ([0.85, 0.15], [0.0, 0.0], [0.5, 3.0]),
    "bimodal": ([0.6, 0.4], [-1.2, 1.8], [0.5, 0.5]),
    "skewed": ([0.75, 0.25], [-0.5, 1.5], [0.35, 1.5]),
}


@dataclass(frozen=True)
class Simulation:
    """Simulated data, with the true labels, parameters and density.

    Attributes
    ----------
    data
        The observed table, which is the input of a model.
    labels
        The component that generated each row, or the class of each subject.
    parameters
        The true parameters, by name.
    density
        The true density or mass function: of ``y``, or in a regression of the residuals.
    """

    data: pd.DataFrame
    labels: np.ndarray
    parameters: dict[str, np.ndarray]
    density: Callable[[ArrayLike], np.ndarray]


def simulate_mixture(
    rows: int,
    *,
    weights: Sequence[float] = (0.4, 0.3, 0.2, 0.1),
    means: Sequence[float] = (-2.0, 0.0, 1.5, 5.0),
    sds: Sequence[float] = (0.7, 0.4, 1.0, 0.5),
    random_seed: int | None = None,
) -> Simulation:
    """Draw a column ``y`` from a mixture of normals, by default four that overlap."""
    from scipy import stats

    parameters = _validate_parameters(weights=weights, means=means, sds=sds)
    rng = np.random.default_rng(random_seed)
    labels = rng.choice(len(weights), rows, p=weights)
    y = rng.normal(parameters["means"][labels], parameters["sds"][labels])
    components = stats.norm(means, sds)
    return Simulation(
        pd.DataFrame({"y": y}), labels, parameters, _build_mixture_density(components.pdf, parameters["weights"])
    )


def simulate_counts(
    rows: int,
    *,
    weights: Sequence[float] = (0.5, 0.35, 0.15),
    rates: Sequence[float] = (1.0, 8.0, 30.0),
    random_seed: int | None = None,
) -> Simulation:
    """Draw a column ``y`` from a mixture of Poisson distributions."""
    from scipy import stats

    parameters = _validate_parameters(weights=weights, rates=rates)
    rng = np.random.default_rng(random_seed)
    labels = rng.choice(len(weights), rows, p=weights)
    y = rng.poisson(parameters["rates"][labels])
    return Simulation(
        pd.DataFrame({"y": y}),
        labels,
        parameters,
        _build_mixture_density(stats.poisson(rates).pmf, parameters["weights"]),
    )


def simulate_clusters(
    rows: int, *, clusters: int = 3, columns: int = 2, separation: float = 8.0, random_seed: int | None = None
) -> Simulation:
    """Draw columns ``y0, y1, ...`` from equally likely normal clusters, each with its own covariance.

    Neighbouring centres lie `separation` apart, and no cluster has a standard deviation over one.
    """
    from scipy import stats

    rng = np.random.default_rng(random_seed)
    steps = np.abs(rng.normal(size=(clusters, columns)))
    means = np.cumsum(separation * steps / np.linalg.norm(steps, axis=1, keepdims=True), axis=0)
    rotations = np.linalg.qr(rng.normal(size=(clusters, columns, columns))).Q
    covariance_factors = rotations * rng.uniform(0.5, 1.0, size=(clusters, 1, columns))
    labels = rng.integers(clusters, size=rows)
    y = means[labels] + np.einsum("rij,rj->ri", covariance_factors[labels], rng.normal(size=(rows, columns)))
    parameters = _validate_parameters(
        weights=np.full(clusters, 1 / clusters), means=means, covariances=covariance_factors @ covariance_factors.mT
    )

    def compute_density(points: ArrayLike) -> np.ndarray:
        pairs = zip(means, parameters["covariances"], strict=True)
        return np.mean([stats.multivariate_normal.pdf(points, *pair) for pair in pairs], axis=0)

    return Simulation(pd.DataFrame(y).add_prefix("y"), labels, parameters, compute_density)


def simulate_regression(
    rows: int,
    *,
    residuals: str = "bimodal",
    intercept: float = 1.0,
    slopes: Sequence[float] = (2.0, -1.0),
    random_seed: int | None = None,
) -> Simulation:
    """Draw standard normal predictors ``x0, x1, ...`` and a response ``y`` that is linear in them.

    `residuals` is ``"normal"``, ``"heavy_tailed"``, ``"bimodal"`` or ``"skewed"``. Each has mean zero.
    """
    if residuals not in RESIDUAL_DISTRIBUTIONS:
        raise ValueError(f"residuals must be one of {', '.join(RESIDUAL_DISTRIBUTIONS)}, not {residuals!r}.")
    weights, means, sds = RESIDUAL_DISTRIBUTIONS[residuals]
    rng = np.random.default_rng(random_seed)
    X = rng.normal(size=(rows, len(slopes)))
    noise = simulate_mixture(rows, weights=weights, means=means, sds=sds, random_seed=int(rng.integers(2**63)))
    data = pd.DataFrame(X).add_prefix("x").assign(y=intercept + X @ np.asarray(slopes) + noise.data["y"])
    parameters = noise.parameters | {"intercept": np.asarray(intercept), "slopes": np.asarray(slopes)}
    return Simulation(data, noise.labels, parameters, noise.density)


def _validate_parameters(**values: ArrayLike) -> dict[str, np.ndarray]:
    arrays = {name: np.asarray(value, dtype=float) for name, value in values.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        raise ValueError(f"{', '.join(arrays)} must have the same length: one entry for each component.")
    return arrays


def _build_mixture_density(
    component_density: Callable[[np.ndarray], np.ndarray], weights: np.ndarray
) -> Callable[[ArrayLike], np.ndarray]:
    return lambda points: component_density(np.asarray(points)[..., None]) @ weights
