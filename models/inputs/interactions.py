"""Screening for interactions of two or three predictors, which a low-rank Gaussian process then gets features for.

Forty columns have 780 pairs and 9,880 triples, and a sweep's cost grows at least linearly with the features. So
interactions are chosen by forward selection with F-tests, at the thresholds of Benjamini and Gavrilov (2009),
*Annals of Applied Statistics* 3, 179-198.
"""

from functools import reduce
from itertools import combinations

import numpy as np
from scipy import linalg, special, stats

from stickbreak.models.inputs.robust_statistics import remove_outliers

MAX_ROW_COUNT = 5_000
MAX_INTERACTION_COUNT = 800
FALSE_DISCOVERY_RATE = 0.05
SHORTLIST_LENGTH = 10
MAX_MAIN_EFFECT_ORDER = 6
MIN_DEGREES_OF_FREEDOM = 10

type Interaction = tuple[int, ...]


def find_interactions(design: np.ndarray, term_columns: np.ndarray, y: np.ndarray) -> list[Interaction]:
    """Return the sets of columns that interact in the mean or the scale of `y`, in order of selection.

    `term_columns` holds the column that each term of `design` encodes.
    """
    rows = np.random.default_rng(0).permutation(len(y))[:MAX_ROW_COUNT]
    angles = np.pi * (design[rows] - design.min(axis=0)) / np.ptp(design, axis=0)
    columns = [angles[:, term_columns == column] for column in range(term_columns.max() + 1)]
    if len(columns) == 1:
        return []
    main_effect_order = int(np.clip(len(rows) // (5 * len(columns)), 1, MAX_MAIN_EFFECT_ORDER))
    main_effects = [
        np.ones((len(rows), 1)),
        angles,
        *(_compute_cosines(column, main_effect_order) for column in columns),
    ]
    basis, inliers = linalg.orth(np.hstack(main_effects), rcond=1e-8), remove_outliers(y)
    factors = {
        2: [_compute_cosines(column, 2) for column in columns],
        3: [_compute_cosines(column, 1) for column in columns],
    }
    in_mean, residuals = _select_interactions(factors, basis, y[rows].clip(inliers.min(), inliers.max()))
    in_scale, _ = _select_interactions(factors, basis, stats.rankdata(np.abs(residuals)))
    return list(dict.fromkeys(in_mean + in_scale))


def _compute_cosines(angles: np.ndarray, max_order: int) -> np.ndarray:
    """Return an orthonormal basis, without the constant, of the cosines of one column's terms."""
    cosines = np.hstack([np.cos(order * angles) for order in range(1, max_order + 1)])
    return linalg.orth(cosines - cosines.mean(axis=0), rcond=1e-8)


def _select_interactions(
    factors: dict[int, list[np.ndarray]], basis: np.ndarray, target: np.ndarray
) -> tuple[list[Interaction], np.ndarray]:
    """Return the interactions that explain `target` beyond the orthonormal `basis`, and the final residuals."""
    selected: list[Interaction] = []
    residuals, previous_count = target - basis @ (basis.T @ target), -1
    correlated_pairs = _find_correlated_pairs(factors[3])
    while previous_count < len(selected) < MAX_INTERACTION_COUNT:
        previous_count = len(selected)
        for degree, cosines in factors.items():
            candidates = _rank_candidates(cosines, degree, residuals)
            shortlist = [candidate for candidate in candidates if candidate not in selected][:SHORTLIST_LENGTH]
            for candidate in shortlist + (correlated_pairs if degree == 2 else []):
                features = _compute_new_features([cosines[column] for column in candidate], basis)
                degrees_of_freedom = len(target) - basis.shape[1] - features.shape[1]
                if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM or not features.size or not residuals.any():
                    continue
                remainder = residuals - features @ (features.T @ residuals)
                unexplained = min(remainder @ remainder / (residuals @ residuals), 1.0)
                p_value = special.betainc(degrees_of_freedom / 2, features.shape[1] / 2, unexplained)
                discovery_count = 1 + sum(len(interaction) == degree for interaction in selected)
                if p_value < FALSE_DISCOVERY_RATE * discovery_count / len(candidates):
                    selected.append(candidate)
                    basis, residuals = np.hstack([basis, features]), remainder
    return selected, residuals


def _find_correlated_pairs(cosines: list[np.ndarray]) -> list[Interaction]:
    """Return the most correlated pairs of columns. Their products are nearly additive, and so rank too low."""
    pairs: list[Interaction] = list(combinations(range(len(cosines)), 2))
    return sorted(pairs, key=lambda pair: -np.linalg.norm(cosines[pair[0]].T @ cosines[pair[1]]))[:SHORTLIST_LENGTH]


def _compute_new_features(factors: list[np.ndarray], basis: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of what the row-wise products of `factors` add to `basis`."""
    products = reduce(linalg.khatri_rao, [factor.T for factor in factors]).T
    vectors, singular_values, _ = np.linalg.svd(products - basis @ (basis.T @ products), full_matrices=False)
    return vectors[:, singular_values > 1e-6 * np.linalg.norm(products)]


def _rank_candidates(cosines: list[np.ndarray], degree: int, residuals: np.ndarray) -> list[Interaction]:
    """Sort all sets of `degree` columns by a score test that treats their products as orthogonal."""
    candidates, widths = list(combinations(range(len(cosines)), degree)), np.array([part.shape[1] for part in cosines])
    if not candidates:
        return []
    features, membership = np.hstack(cosines), np.repeat(np.eye(len(cosines)), widths, axis=0)
    weights = residuals[None] if degree == 2 else residuals * features.T
    sums = np.array([(weight * features.T) @ features for weight in weights])
    variances = np.array([(weight * features.T) ** 2 @ features**2 for weight in weights])
    statistics = membership.T @ (sums**2 / np.maximum(variances, 1e-300)) @ membership
    statistics = statistics[0] if degree == 2 else np.tensordot(membership.T, statistics, 1)
    degrees_of_freedom = widths[np.array(candidates)].prod(axis=1)
    order = np.argsort(special.chdtrc(degrees_of_freedom, statistics[*np.transpose(candidates)]), kind="stable")
    return [candidates[index] for index in order]
