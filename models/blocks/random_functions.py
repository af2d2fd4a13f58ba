"""Building blocks for random functions of the predictors: linear ones, and low-rank Gaussian processes."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from stickbreak.models.blocks.cosine_waves import MAX_PRODUCT_ORDER, add_interaction_waves, select_lowest_frequencies
from stickbreak.models.blocks.standardized_predictors import Predictors
from stickbreak.models.blocks.stick_breaking import NamedOp
from stickbreak.models.inputs.interactions import find_interactions

MIN_LOG_SCALE = -250.0
DEFAULT_DECAY = 0.4
"""The default decrease in a cosine's log scale from one order to the next."""


class Spectrum(NamedOp):
    """The prior scales of features: ``amplitude prod_j relevance_j^uses_j exp(-decay_j excess_j)``."""

    def build_inner_graph(self, *inputs: TensorVariable) -> list[TensorVariable]:
        amplitude, relevance, decay, uses, excess = inputs
        feature_axes = tuple(range(-uses.ndim, -1))
        log_factors = uses * pt.expand_dims(pt.log(relevance), feature_axes) - excess * pt.expand_dims(
            decay, feature_axes
        )
        log_scales = pt.shape_padright(pt.log(amplitude), len(feature_axes)) + log_factors.sum(axis=-1)
        return [pt.exp(pt.maximum(log_scales, MIN_LOG_SCALE))]


class Normalised(NamedOp):
    """Function values, rows by functions, divided by their prior standard deviation at each row."""

    def build_inner_graph(self, *inputs: TensorVariable) -> list[TensorVariable]:
        values, features, scales = inputs
        return [values / pt.sqrt(pt.square(features) @ pt.square(scales)[..., None])]


class Basis(NamedTuple):
    """Features at each row, of which the first is constant, and each one's order in each column of ``X``."""

    features: TensorVariable
    orders: np.ndarray


def linear_basis(x: Predictors) -> Basis:
    """Return the basis of a constant and the standardized terms of `x`."""
    features = pt.concatenate([pt.ones_like(x.standard[:, :1]), x.standard], axis=1)
    return Basis(features, np.vstack([np.zeros(x.columns.shape[1]), x.columns]))


def cosine_basis(x: Predictors, size: tuple[int, int, int] = (8, 20, 46), name: str = "cosine") -> Basis:
    """Return a constant, cosines of each term, and products of two or three cosines.

    `size` is the number of lowest-frequency features for one, two and more columns. Those that `find_interactions`
    selects are added to them.
    """
    feature_count, term_columns = size[min(x.columns.shape[1], 3) - 1], x.columns.argmax(axis=1)
    max_orders = np.minimum(x.distinct - 1, feature_count)
    waves = select_lowest_frequencies(max_orders, term_columns, feature_count, min(size[0], MAX_PRODUCT_ORDER))
    interactions = find_interactions(x.clipped_design, term_columns, x.response)
    waves = add_interaction_waves(waves, interactions, max_orders, term_columns, feature_count)
    factors = np.zeros((max(2, *map(len, waves)), len(term_columns), len(waves)))
    for wave_index, wave in enumerate(waves):
        for factor_index, (term, order) in enumerate(wave):
            factors[factor_index, term, wave_index] = order
    frequencies = pm.Data(f"{name}_frequencies", np.pi * factors, dims=(f"{name}_factor", "predictor", f"{name}_wave"))
    return Basis(pt.cos(x.unit @ frequencies).prod(axis=0), factors.sum(axis=0).T @ x.columns)


def feature_scales(
    name: str,
    orders: np.ndarray,
    amplitude: float | TensorVariable | None,
    *,
    decay: float | None = DEFAULT_DECAY,
    doubt: float = 1.0,
) -> TensorVariable:
    """Add the prior scales of features with the given `orders` to the model in context.

        scale = amplitude prod_{j: order_j > 0} relevance_j exp(-decay_j (order_j - 1))

    The amplitude is log-normal with median `amplitude`, or one if that is None. Each column's relevance is log-normal
    with median ``1 / sqrt(columns)``. `doubt` is the sd of their logarithms. With ``decay=None`` the decay is learned.
    """
    column_count = orders.shape[-1]
    dims = "input" if column_count == len(pm.modelcontext(None).coords["input"]) else "input_or_response"
    overall_scale = pt.ones(()) if amplitude is None else pm.LogNormal(f"{name}_amplitude", pt.log(amplitude), doubt)
    relevance = pm.LogNormal(f"{name}_relevance", -np.log(column_count) / 2, doubt, dims=dims)
    decay_rates = (
        pm.LogNormal(f"{name}_decay", np.log(DEFAULT_DECAY), 1.0, dims=dims)
        if decay is None
        else pt.full(column_count, decay)
    )
    uses, excess = pm.Data(f"{name}_uses", 1.0 * (orders > 0)), pm.Data(f"{name}_excess", (orders - 1.0).clip(0))
    pm.modelcontext(None).add_coord(f"{name}_feature", range(orders.shape[-2]))
    return Spectrum()(overall_scale, relevance, decay_rates, uses, excess)


def random_functions(
    name: str,
    basis: Basis,
    amplitude: float | TensorVariable | None,
    *,
    decay: float | None = DEFAULT_DECAY,
    doubt: float = 1.0,
    dims: str | None = None,
) -> TensorVariable:
    """Add a Gaussian random function, or one for each of `dims`, and return its values: rows by functions.

        f(x) = sum_m features_m(x) scale_m e_m,    e_m ~ Normal(0, 1)

    The variable `name` holds ``e``, and the scales are `feature_scales`. With ``amplitude=None`` each function has
    variance one at every ``x``.
    """
    scales = feature_scales(name, basis.orders, amplitude, decay=decay, doubt=doubt)
    weights = pm.Normal(name, 0.0, 1.0, dims=(*([dims] if dims else []), f"{name}_feature"))
    values = pt.dot(basis.features, (weights * scales).T)
    return Normalised()(values, basis.features, scales) if amplitude is None else values
