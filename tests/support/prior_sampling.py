"""Vectorized draws from a model's prior by PyMC's distributions. `pm.draw` makes one call per draw, which is slow."""

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pymc.pytensorf import normalize_rng_param
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from stickbreak.compiler.graph.evaluation import infer_shapes, vectorize_expressions
from support.fitting import FAST_COMPILE_OPTIONS


def sample_prior(model, draw_count, rng):
    """Sample `draw_count` values of each free variable in one call, conditional on its parents."""
    values = {}
    for rv in model.free_RVs:
        values[rv] = pm.draw(replicate_distribution(rv, values, draw_count), random_seed=rng, **FAST_COMPILE_OPTIONS)
    return values


def replicate_distribution(dist, values, draw_count):
    """Return `dist` with a leading axis of `draw_count`, and its parameters evaluated at `values`."""
    op, inputs, (shape,) = dist.owner.op, dist.owner.inputs, infer_shapes([dist])
    if isinstance(op, MixtureRV):
        return pm.Mixture.dist(inputs[1], replicate_distribution(inputs[2], values, draw_count))
    if isinstance(op, TruncatedRV):
        base = replicate_distribution(op.base_rv_op.make_node(*inputs[:-2]).default_output(), values, draw_count)
        return pm.Truncated.dist(base, *(evaluate_parameter(bound, len(shape), values) for bound in inputs[-2:]))
    batch_shape = shape[: len(shape) - op.ndim_supp]
    parameters = [
        evaluate_parameter(parameter, len(batch_shape) + core_ndim, values)
        for parameter, core_ndim in zip(op.dist_params(dist.owner), op.ndims_params, strict=True)
    ]
    if isinstance(op, RandomVariable):
        return op(*parameters, size=(draw_count, *batch_shape), rng=normalize_rng_param(None), return_next_rng=True)[1]
    return op.rv_op(*parameters, size=(draw_count, *batch_shape))


def evaluate_parameter(parameter, ndim, values):
    """Return `parameter` at each draw in `values`, with `ndim` axes after the first, or unchanged if it is constant."""
    if values.keys().isdisjoint(ancestors([parameter])):
        return parameter
    return vectorize_expressions([pt.atleast_Nd(parameter, n=ndim)], list(values))(list(values.values()))[0]
