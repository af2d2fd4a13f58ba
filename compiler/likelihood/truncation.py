"""Finding a model's truncated stick-breaking processes, and suggesting a higher truncation level."""

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.multivariate import StickBreakingWeightsRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.graph.queries import find_parents, get_core_op
from stickbreak.compiler.graph.rewriting import rewrite_expressions
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.models.blocks.gates import CopulaSticks, KernelSticks, ProbitSticks
from stickbreak.models.blocks.stick_breaking import (
    MAX_TRUNCATION,
    TRUNCATION_MARGIN,
    BreakSticks,
    compute_required_truncation,
)

STICK_BREAKING_OPS = BreakSticks, StickBreakingWeightsRV, ProbitSticks, CopulaSticks, KernelSticks


def find_sticks(weights: Variable) -> list[Variable]:
    """Return the truncated stick-breaking weights among the ancestors of `weights`, for a model of any structure."""
    return [ancestor for ancestor in ancestors([weights]) if isinstance(get_core_op(ancestor), STICK_BREAKING_OPS)]


def suggest_truncation(
    likelihood: LikelihoodSpec, sticks: Variable, truncation: int, unit_count: int, posterior: xr.Dataset
) -> int:
    """Return a level above `truncation`, from the first fraction's prior at its parents' 0.9 posterior quantiles.

    The level is at least twice `truncation`, unless that exceeds `MAX_TRUNCATION`.
    """
    has_explicit_fractions = isinstance(get_core_op(sticks), BreakSticks)
    node, required = (sticks.owner.inputs[0] if has_explicit_fractions else sticks).owner, 0
    if getattr(node.op, "name", None) in ("beta", "stick_breaking_weights"):
        parameters = (
            node.op.dist_params(node) if has_explicit_fractions else (pt.ones(()), node.op.dist_params(node)[0])
        )
        parameters = rewrite_expressions(likelihood.model, parameters)
        parents = {rv for parameter in parameters for rv in find_parents(parameter, likelihood.model.free_RVs)}
        upper_quantiles = {rv: np.asarray(np.quantile(posterior[rv.name].values, 0.9, axis=(0, 1))) for rv in parents}
        beta_a, beta_b = (float(value.flat[0]) for value in evaluate_expressions(parameters, upper_quantiles))
        discount = min(max(1 - beta_a, 0.0), 0.99)
        required = (
            compute_required_truncation(unit_count, np.array([beta_b - discount]), np.ones(1), discount)
            or MAX_TRUNCATION
        )
    return min(max(required + TRUNCATION_MARGIN * (likelihood.groups is None), 2 * truncation), MAX_TRUNCATION)
