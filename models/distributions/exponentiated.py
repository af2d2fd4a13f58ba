"""Attaching a distribution to the response, on its own scale or the log scale."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size
from pymc.logprob.abstract import _logprob
from pymc.logprob.censoring import MeasurableClip
from pytensor.tensor import TensorVariable


class ExponentiatedRV(SymbolicRandomVariable):
    """The exponential of a distribution. Its density includes the Jacobian."""

    _print_name = ("Exp", "\\operatorname{Exp}")

    @classmethod
    def rv_op(cls, dist: TensorVariable) -> TensorVariable:
        core_shape = "(d)" if dist.owner.op.ndim_supp else "()"
        inner = dist.type()
        return cls(inputs=[inner], outputs=[pt.exp(inner)], extended_signature=f"{core_shape}->{core_shape}")(dist)


@_logprob.register(ExponentiatedRV)
def _compute_log_density(
    op: ExponentiatedRV, values: list[TensorVariable], dist: TensorVariable, **_: Any
) -> TensorVariable:
    (value,) = values
    log_value = pt.log(pt.where(value > 0, value, 1.0))
    jacobian = pt.where(value > 0, -log_value, -np.inf)
    # In model.logp a censored distribution has become a clip, in which the base variable replaces an absent bound.
    base, *bounds = dist.owner.inputs if isinstance(dist.owner.op, CensoredRV | MeasurableClip) else [None]
    for bound in (bound for bound in bounds if bound is not base):
        jacobian = pt.where(pt.eq(log_value, bound), 0.0, jacobian)  # A censored row has a probability, in any units.
    return pm.logp(dist, log_value) + (jacobian.sum(axis=-1) if op.ndim_supp else jacobian)


@_change_dist_size.register(ExponentiatedRV)
def _change_size(op: ExponentiatedRV, rv: TensorVariable, new_size: Any, expand: bool = False) -> TensorVariable:
    return op.rv_op(change_dist_size(rv.owner.inputs[0], new_size, expand))


@_support_point.register(ExponentiatedRV)
def _get_support_point(op: ExponentiatedRV, rv: TensorVariable, dist: TensorVariable) -> TensorVariable:
    return pt.exp(support_point(dist))


def observe(name: str, dist: TensorVariable, response: TensorVariable, transform: str | None = None) -> TensorVariable:
    """Add the observed variable `name`: each row of `response`, or with ``transform="log"`` its log, follows `dist`.

    In both cases the variable, its likelihood and its predictions are in the original units of `response`.
    """
    model = pm.modelcontext(None)
    rv = change_dist_size(dist, (model.dim_lengths["row"],))
    if transform == "log":
        rv = ExponentiatedRV.rv_op(rv)
    return model.register_rv(rv, name, observed=response, dims=("row", "column")[: response.ndim])
