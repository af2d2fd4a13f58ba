"""An inverse Wishart distribution with a floor, which PyMC does not have.

Write a covariance as ``L D L'``, with ``L`` unit lower triangular. ``D`` holds each column's variance given
the columns before it. Under an inverse Wishart with a diagonal scale these are independent inverse gammas,
so a floor under each of them leaves the distribution conjugate, with a known normalising constant.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable


class InverseWishartRV(RandomVariable):
    """Random draws of `InverseWishart`."""

    name = "inverse_wishart"
    signature = "(),(d),(d)->(d,d)"
    dtype = "floatX"
    _print_name = ("InverseWishart", "\\operatorname{InverseWishart}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, nu: Any, scale: Any, floor: Any, size: Any) -> np.ndarray:
        from scipy.special import gammainc, gammaincinv

        d = scale.shape[-1]
        batch_shape = np.broadcast_shapes(nu.shape, scale.shape[:-1], floor.shape[:-1], () if size is None else size)
        shapes = (nu[..., None] - d + 1 + np.arange(d)) / 2
        with np.errstate(divide="ignore"):
            tail_probability = gammainc(shapes, scale / (2 * floor**2))
        variances = scale / (2 * gammaincinv(shapes, tail_probability * rng.random((*batch_shape, d))))
        slopes = rng.normal(size=(*batch_shape, d, d)) * np.sqrt(variances[..., :, None] / scale[..., None, :])
        lower = np.linalg.inv(np.eye(d) - np.tril(slopes, -1))
        return (lower * variances[..., None, :]) @ lower.mT


class InverseWishart(Continuous):
    """Covariance matrices from an inverse Wishart distribution with a diagonal scale matrix.

    Parameters
    ----------
    nu
        Degrees of freedom, greater than the number of columns minus one.
    scale
        The diagonal of the scale matrix.
    floor
        For each column, its minimum standard deviation given the columns before it.
    """

    rv_op = InverseWishartRV()

    @classmethod
    def dist(cls, nu: Any, scale: Any, *, floor: Any = None, **kwargs: Any) -> TensorVariable:
        scale = pt.as_tensor_variable(scale)
        floor = pt.as_tensor_variable(np.zeros(1) if floor is None else floor)
        return super().dist([pt.as_tensor_variable(nu), scale, pt.broadcast_arrays(floor, scale)[0]], **kwargs)

    def support_point(rv: Any, size: Any, nu: Any, scale: Any, floor: Any) -> TensorVariable:
        matrix = (scale / nu[..., None] + floor**2)[..., None] * pt.eye(scale.shape[-1])
        return matrix if rv_size_is_none(size) else pt.full((*size, *matrix.shape[-2:]), matrix)

    def logp(value: Any, nu: Any, scale: Any, floor: Any) -> TensorVariable:
        d = value.shape[-1]
        cholesky = pt.linalg.cholesky(value)
        sds = pt.diagonal(cholesky, axis1=-2, axis2=-1)
        precisions = (pt.linalg.solve_triangular(cholesky, pt.eye(d), lower=True) ** 2).sum(axis=-2)
        nu = nu[..., None]
        shapes = (nu - d + 1 + pt.arange(d)) / 2
        bound = scale / (2 * pt.where(floor > 0, floor, 1.0) ** 2)
        log_tail_probability = pt.where(floor > 0, pt.log(pt.gammainc(shapes, bound)), 0.0)
        constant = nu / 2 * pt.log(scale / 2) - pt.gammaln(shapes) - (d - 1) / 4 * np.log(np.pi) - log_tail_probability
        total = (constant - (nu + d + 1) * pt.log(sds) - scale * precisions / 2).sum(axis=-1)
        return pt.where(pt.all(sds >= floor, axis=-1), total, -np.inf)


class FlooredCovariance(Transform):
    """Maps a covariance to the lower triangle of its Cholesky factor, with ``log(sd - floor)`` on the diagonal."""

    name = "floored-cholesky"
    ndim_supp = 2

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        cholesky, diagonal = pt.linalg.cholesky(value), pt.arange(value.shape[-1])
        unconstrained = cholesky[..., diagonal, diagonal].set(pt.log(cholesky[..., diagonal, diagonal] - inputs[-1]))
        return unconstrained[(..., *pt.tril_indices(value.shape[-1]))]

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        d = inputs[-1].shape[-1]
        unconstrained = pt.zeros((*value.shape[:-1], d, d))[(..., *pt.tril_indices(d))].set(value)
        cholesky = unconstrained[..., pt.arange(d), pt.arange(d)].set(pt.exp(self._get_diagonal(value, d)) + inputs[-1])
        return cholesky @ cholesky.mT

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        d = inputs[-1].shape[-1]
        log_diagonal = self._get_diagonal(value, d)
        return (np.log(2.0) + (d - pt.arange(d)) * pt.log(pt.exp(log_diagonal) + inputs[-1]) + log_diagonal).sum(
            axis=-1
        )

    @staticmethod
    def _get_diagonal(packed: TensorVariable, d: TensorVariable) -> TensorVariable:
        return packed[..., pt.cumsum(pt.arange(1, d + 1)) - 1]


@_default_transform.register(InverseWishartRV)
def _get_default_transform(op: InverseWishartRV, rv: TensorVariable) -> Transform:
    return FlooredCovariance()
