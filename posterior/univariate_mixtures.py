"""CDFs, quantiles and samples of univariate mixtures, vectorized over draws."""

import numpy as np
from scipy.optimize.elementwise import find_root

from stickbreak.predictive.families import UnivariateFamily
from stickbreak.predictive.row_mixtures import Mixtures

MIN_COMPONENT_WEIGHT = 1e-13
FULL_SLICE = slice(None)


class MarginalMixture:
    """One column's unshifted mixtures, as a ragged array of the components above `MIN_COMPONENT_WEIGHT`."""

    def __init__(self, weights: np.ndarray, components: UnivariateFamily) -> None:
        is_selected = weights > MIN_COMPONENT_WEIGHT
        self.counts = is_selected.sum(axis=1)
        self.starts = np.cumsum(self.counts) - self.counts
        self.weights = weights[is_selected] / np.repeat(np.add.reduceat(weights[is_selected], self.starts), self.counts)
        self.components = type(components)(components.table[is_selected])

    def compute_cdf(self, values: np.ndarray, draws: np.ndarray | slice = FULL_SLICE) -> np.ndarray:
        """Return the CDF of each mixture in `draws` at its entry of `values`."""
        counts, weights, components = self.counts[draws], self.weights, self.components
        starts = np.cumsum(counts) - counts
        if len(counts) < len(self.counts):
            indices = np.repeat(self.starts[draws] - starts, counts) + np.arange(counts.sum())
            weights, components = weights[indices], type(components)(components.table[indices])
        return np.minimum(np.add.reduceat(weights * components.cdf(np.repeat(values, counts)), starts), 1.0)

    def compute_quantile(self, level: float) -> np.ndarray:
        """Return, for each draw, the smallest value at which the CDF is at least `level`."""
        quantiles = self.components.quantile(level)
        low, high = np.minimum.reduceat(quantiles, self.starts), np.maximum.reduceat(quantiles, self.starts)
        if self.components.is_discrete:
            return self._bisect_quantile(level, low - 1, high)
        result = find_root(
            lambda values, draws: self.compute_cdf(values, draws.astype(int)) - level,
            (low, high),
            args=(np.arange(len(low)),),
            tolerances={"fatol": 1e-10 * min(level, 1 - level)},
        )
        # Where one component has all the weight, rounding can put both bracket ends on the same side of the root.
        return np.where(result.success, result.x, np.where(result.f_bracket[0] > 0, low, high))

    def _bisect_quantile(self, level: float, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        while np.any((low < (middle := np.ceil((low + high) / 2))) & (middle < high)):
            is_upper_bound = self.compute_cdf(middle) >= level
            low, high = np.where(is_upper_bound, low, middle), np.where(is_upper_bound, middle, high)
        return high


def build_marginal_mixtures(mixtures: Mixtures, index: np.ndarray | slice = FULL_SLICE) -> list[MarginalMixture]:
    """Return each column's mixtures, with the draws and the mixtures selected by `index` flattened to one axis."""
    weights, table = mixtures.weights[:, index], mixtures.components.table[:, mixtures.slots[index]]
    components = type(mixtures.components)(table.reshape(-1, *table.shape[2:]))
    return [
        MarginalMixture(weights.reshape(-1, weights.shape[-1]), marginal) for marginal in components.list_marginals()
    ]


def compute_row_cdf(mixtures: Mixtures, y: np.ndarray) -> np.ndarray:
    """Return each row's CDF at its entry of `y`, draws by rows."""
    centred = (np.log(y) if mixtures.is_log_scale else y) - mixtures.shifts
    (marginal,) = build_marginal_mixtures(mixtures, np.broadcast_to(mixtures.mixture_index, len(y)))
    return marginal.compute_cdf(centred.ravel()).reshape(centred.shape)


def sample_predictive(mixtures: Mixtures, rng_keys: np.ndarray, sample_count: int) -> np.ndarray:
    """Sample `sample_count` values per row and draw. Rows use common random numbers, so that curves are smooth."""
    uniforms, levels = np.random.default_rng(rng_keys).uniform(1e-12, 1 - 1e-12, (2, len(rng_keys), 1, sample_count))
    cumulative_weights, draw_index = np.cumsum(mixtures.weights, axis=-1), np.arange(len(rng_keys))[:, None, None]
    slot_indices = (
        cumulative_weights[:, :, None, :-1] <= uniforms[..., None] * cumulative_weights[:, :, None, -1:]
    ).sum(axis=-1)
    table = mixtures.components.table[draw_index, np.take_along_axis(mixtures.slots[None], slot_indices, axis=-1)]
    (components,) = type(mixtures.components)(table).list_marginals()
    values = mixtures.shifts[..., None] + components.quantile(levels)[:, mixtures.mixture_index]
    with np.errstate(over="ignore"):
        return np.exp(values) if mixtures.is_log_scale else values
