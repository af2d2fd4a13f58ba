"""Building blocks for dependent group-specific weights."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import exponential, gamma
from pytensor.tensor.random.utils import normalize_size_param

from stickbreak.models.blocks.stick_breaking import NamedOp
from stickbreak.models.inputs.validation import check_probability

MAX_FRESH_PERIODS = 100
MIN_POSITIVE = 1e-300
"""The lower bound on a gamma shape and on a weight. A weight of exactly zero would give NUTS a NaN gradient."""


class LogGammaRV(SymbolicRandomVariable):
    """The logarithm of a gamma variable of rate one. It stays finite at shapes for which the variable underflows."""

    name = "log_gamma"
    extended_signature = "[rng],[size],()->[rng],()"
    _print_name = ("LogGamma", "\\operatorname{LogGamma}")

    @classmethod
    def rv_op(cls, gamma_shape: TensorVariable, *, size: Any = None, rng: Any = None) -> TensorVariable:
        gamma_shape, rng, size = pt.as_tensor(gamma_shape), normalize_rng_param(rng), normalize_size_param(size)
        size = implicit_size_from_params(gamma_shape, ndims_params=(0,)) if rv_size_is_none(size) else size
        next_rng, boosted_gamma = gamma(gamma_shape + 1, scale=1.0, size=size, rng=rng, return_next_rng=True)
        next_rng, exponential_draws = exponential(1.0, size=size, rng=next_rng, return_next_rng=True)
        draws = pt.log(boosted_gamma) - exponential_draws / pt.maximum(gamma_shape, MIN_POSITIVE)
        return cls(inputs=[rng, size, gamma_shape], outputs=[next_rng, draws])(rng, size, gamma_shape)


class LogGamma(pm.Continuous):
    """The distribution of `LogGammaRV`."""

    rv_type = LogGammaRV
    rv_op = LogGammaRV.rv_op

    @classmethod
    def dist(cls, gamma_shape: Any, **options: Any) -> TensorVariable:
        return super().dist([pt.as_tensor(gamma_shape)], **options)

    def support_point(rv: Any, size: Any, gamma_shape: Any) -> TensorVariable:
        return pt.full(size, pt.log(pt.maximum(gamma_shape, MIN_POSITIVE)))

    def logp(value: Any, gamma_shape: Any) -> TensorVariable:
        gamma_shape = pt.maximum(gamma_shape, MIN_POSITIVE)
        return gamma_shape * value - pt.exp(value) - pt.gammaln(gamma_shape)


class NormalizeLogWeights(NamedOp):
    """Normalized weights from unnormalized log weights."""

    def build_inner_graph(self, log_weights: TensorVariable) -> list[TensorVariable]:
        unnormalized = pt.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
        return [pt.maximum(unnormalized / unnormalized.sum(axis=-1, keepdims=True), MIN_POSITIVE)]


class Blend(NamedOp):
    """The convex combination of global and group-specific weights. With ``fresh`` their atoms are concatenated."""

    __props__ = ("fresh",)
    fresh: bool

    def build_inner_graph(
        self, pi: TensorVariable, global_weights: TensorVariable, group_weights: TensorVariable
    ) -> list[TensorVariable]:
        parts = pi[..., None, None] * global_weights[..., None, :], (1 - pi[..., None, None]) * group_weights
        return [pt.concatenate(pt.broadcast_arrays(*parts), axis=-1) if self.fresh else parts[0] + parts[1]]


class Autoregress(NamedOp):
    """Each period's weights, as a convex combination of its innovation and the previous period's weights."""

    __props__ = ("fresh", "periods")
    fresh: bool
    periods: int

    def build_inner_graph(
        self, pi: TensorVariable, initial_weights: TensorVariable, innovations: TensorVariable
    ) -> list[TensorVariable]:
        pi, steps = pi[..., None, None], np.arange(1, self.periods + 1)[:, None]
        initial_term = (1 - pi) ** steps * initial_weights[..., None, :]
        if self.fresh:
            lags = steps - steps.T
            innovation_terms = (
                pt.where(lags >= 0, pi * (1 - pi) ** np.abs(lags), 0.0)[..., None] * innovations[..., None, :, :]
            )
            initial_term, innovation_terms = pt.broadcast_arrays(initial_term[..., None, :], innovation_terms)
            table = pt.concatenate([initial_term[..., :1, :], innovation_terms], axis=-2)
            return [pt.maximum(table.reshape((*tuple(table.shape)[:-2], -1)), MIN_POSITIVE)]
        total = pi * innovations
        for lag in 2 ** np.arange((self.periods - 1).bit_length()):  # Doubling the lag avoids a periods^2 matrix.
            total = total[..., lag:, :].inc((1 - pi) ** lag * total[..., :-lag, :])
        return [initial_term + total]


def mixing_share(name: str, value: float | None = None) -> TensorVariable:
    """Add a mixing proportion to the model in context: fixed at `value`, or else with a uniform prior."""
    if value is None:
        return pm.Beta(name, 1.0, 1.0)
    return pm.Data(name, check_probability(value, name))


def dirichlet_weights(name: str, masses: TensorVariable, *, dims: tuple[str, str]) -> TensorVariable:
    """Add a matrix of weights, each row of which is ``Dirichlet(masses)``.

    Most Dirichlet concentration parameters of a hierarchical DP are so small that ``pm.Dirichlet`` underflows. So the
    variable ``name + "_log_masses"`` holds the logarithms of gamma variables, and each row's softmax is its weights.
    """
    return NormalizeLogWeights()(LogGamma(f"{name}_log_masses", masses, dims=dims))


def blend(pi: TensorVariable, common: TensorVariable, own: TensorVariable, *, fresh: bool = False) -> TensorVariable:
    """Return each group's weights ``pi common + (1 - pi) own``. With `fresh`, the two terms have disjoint atoms."""
    return Blend(fresh=fresh)(pi, common, own)


def autoregress(
    pi: TensorVariable, first: TensorVariable, own: TensorVariable, *, fresh: bool = False
) -> TensorVariable:
    """Return the weights ``w_t = (1 - pi) w_{t-1} + pi own_t`` of each period ``t``, with ``w_0 = first``.

    With `fresh`, `first` and each ``own_t`` have disjoint atoms, which are concatenated in order of time.
    """
    periods = len(pm.modelcontext(None).coords["group"])
    if fresh and periods > MAX_FRESH_PERIODS:
        raise ValueError(
            f"time has {periods:,} periods, and the limit for atoms='fresh' is {MAX_FRESH_PERIODS}. Use atoms='shared'."
        )
    return Autoregress(fresh=fresh, periods=periods)(pi, first, own)


def own_atoms(sets: int, size: int, *, common: bool = False) -> TensorVariable:
    """Add component indices in `sets` disjoint rows of length `size`. `common` prepends a shared set to each row."""
    table = np.arange((sets + common) * size).reshape(-1, size)
    return pm.Data("atoms", np.hstack([np.tile(table[0], (sets, 1)), table[1:]]) if common else table)
