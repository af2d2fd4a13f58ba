"""A mixture in which all the rows of a subject, or of a group, share one class."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NormalRV, categorical, normal


class Deviation(NamedTuple):
    """A subject-specific random effect: ``loadings @ u`` at the subject's rows, with ``u ~ Normal(0, sd^2)``."""

    loadings: TensorVariable
    sd: TensorVariable


class ClassMixtureRV(SymbolicRandomVariable):
    """A mixture in which all rows of a group have one latent class. The log density has one term for each group.

    The inputs are the class weights, the rows' distribution in each class, each row's group index, the group sizes,
    and optionally the two fields of a `Deviation`.
    """

    default_output = 1
    log = False
    _print_name = ("ClassMixture", "\\operatorname{ClassMixture}")

    @classmethod
    def rv_op(cls, *parameters: TensorVariable) -> TensorVariable:
        outer_inputs = normalize_rng_param(None), *parameters
        rng, weights, values, group, sizes, *deviation = inner_inputs = [variable.type() for variable in outer_inputs]
        rng, classes = categorical(weights, size=sizes.shape, rng=rng, return_next_rng=True)
        draws = values[pt.arange(group.shape[0]), classes[group]]
        if deviation:
            loadings, sd = deviation
            rng, effects = normal(0.0, sd, size=(sizes.shape[0], loadings.shape[1]), rng=rng, return_next_rng=True)
            draws += (loadings * effects[group]).sum(axis=1)
        return cls(inputs=inner_inputs, outputs=[rng, pt.exp(draws) if cls.log else draws], ndim_supp=0)(*outer_inputs)


class LogClassMixtureRV(ClassMixtureRV):
    """The exponential of a `ClassMixtureRV`. Its density includes the Jacobian."""

    log = True


@_logprob.register(ClassMixtureRV)
def _compute_log_density(op: ClassMixtureRV, values: list[TensorVariable], *inputs: Any, **_: Any) -> TensorVariable:
    (value,), (weights, dist, group, sizes, *deviation) = values, inputs[1:]

    def sum_by_group(rows: TensorVariable) -> TensorVariable:
        return pt.zeros((sizes.shape[0], *tuple(rows.shape)[1:]))[group].inc(rows)

    modelled = pt.log(pt.where(value > 0, value, 1.0)) if op.log else value
    log_joint = pt.log(weights) + sum_by_group(pm.logp(dist, modelled[:, None]))
    if deviation:  # Woodbury's identity, on rows and loadings in units of the noise.
        mean, sigma = dist.owner.op.dist_params(dist.owner)
        loadings, residuals = deviation[0] * deviation[1] / sigma, (modelled[:, None] - mean) / sigma
        cholesky = pt.linalg.cholesky(
            pt.eye(loadings.shape[1]) + sum_by_group(loadings[:, :, None] * loadings[:, None])
        )
        whitened_information = pt.linalg.solve_triangular(
            cholesky, sum_by_group(loadings[:, :, None] * residuals[:, None]), lower=True, b_ndim=2
        )
        log_joint += (whitened_information**2).sum(axis=1) / 2 - pt.log(pt.diagonal(cholesky, axis1=1, axis2=2)).sum(
            axis=1, keepdims=True
        )
    total = pt.logsumexp(log_joint, axis=1)
    return total + sum_by_group(pt.where(value > 0, -modelled, -np.inf)) if op.log else total


@_support_point.register(ClassMixtureRV)
def _get_support_point(op: ClassMixtureRV, rv: TensorVariable, *inputs: Any) -> TensorVariable:
    first_class_point = support_point(inputs[2])[:, 0]
    return pt.exp(first_class_point) if op.log else first_class_point


def observe_groups(
    name: str,
    weights: TensorVariable | None,
    dist: TensorVariable,
    group: TensorVariable,
    response: TensorVariable,
    transform: str | None = None,
    deviation: Deviation | None = None,
) -> TensorVariable:
    """Add the observed variable `name`, in which each group has one latent class, whose distribution its rows follow.

        p(rows of group j) = sum_k weights_k prod_i dist(y_ji | k)

    Parameters
    ----------
    weights
        The classes' weights, or a row of them for each group. None means a single class.
    dist
        An unnamed distribution, rows by classes.
    group
        From `register_groups`.
    deviation
        Group-specific normal random effects, which are integrated out. `dist` must then be normal, with one sd.
    """
    model, weights = pm.modelcontext(None), pt.ones(1) if weights is None else weights
    if deviation is not None:
        node = dist.owner
        if not isinstance(node.op, NormalRV) or not all(node.op.dist_params(node)[1].type.broadcastable):
            raise ValueError("deviation needs dist to be a normal distribution with one sd for all rows and classes.")
    class_count = weights.type.shape[-1] or weights.shape[-1]
    dist = change_dist_size(dist, (model.dim_lengths["row"], class_count))
    op_class = LogClassMixtureRV if transform == "log" else ClassMixtureRV
    rv = op_class.rv_op(weights, dist, group, model["group_size"], *(deviation or ()))
    return model.register_rv(rv, name, observed=response, dims=("row",))
