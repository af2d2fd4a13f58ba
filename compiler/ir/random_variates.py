"""Random draws as IR nodes. An empty component can be integrated out only if it can be redrawn from its prior."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from scipy import special

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import infer_shapes
from stickbreak.compiler.ir.expressions import RANDOM_MASK, Graph, Node
from stickbreak.compiler.ir.lowering import Unroller


def _sample_gamma(g: Graph, shape: Any, bound: Any = inf) -> Node:
    return g.add_draw("gamma", shape, bound)


def _sample_beta(g: Graph, a: Node, b: Node) -> Node:
    """Draw through the log odds, which stay finite where the value rounds to 1."""
    return g.apply(special.expit, g.apply(np.log, _sample_gamma(g, a) / _sample_gamma(g, b)))


def _sample_truncated_normal(g: Graph, mean: Node, sd: Node, lower: Node, upper: Node) -> Node:
    """Draw by inverting the CDF, on the side of the mean where that is accurate."""
    side = g.apply(np.where, g.apply(np.less, mean, lower), -1.0, 1.0)
    lower_cdf, upper_cdf = (
        g.apply(special.erfc, side * (mean - bound) / (sd * 2**0.5)) / 2 for bound in (lower, upper)
    )
    return mean + side * sd * g.apply(special.ndtri, lower_cdf + g.add_draw("uniform") * (upper_cdf - lower_cdf))


# By the name of PyTensor's operation: a function of the graph and that operation's parameters.
VARIATE_RULES: dict[str, Callable[..., Node]] = {
    "normal": lambda g, mean, sd: mean + sd * g.add_draw("normal"),
    "halfnormal": lambda g, start, sd: start + sd * g.apply(np.abs, g.add_draw("normal")),
    "lognormal": lambda g, mean, sd: g.apply(np.exp, mean + sd * g.add_draw("normal")),
    "truncated_normal": _sample_truncated_normal,
    "t": lambda g, nu, mean, sd: mean + sd * g.add_draw("normal") / g.apply(np.sqrt, 2 * _sample_gamma(g, nu / 2) / nu),
    "cauchy": lambda g, mean, scale: mean + scale * g.add_draw("normal") / g.add_draw("normal"),
    "laplace": lambda g, mean, scale: mean + scale * (_sample_gamma(g, 1) - _sample_gamma(g, 1)),
    "logistic": lambda g, mean, scale: mean + scale * g.apply(np.log, _sample_gamma(g, 1) / _sample_gamma(g, 1)),
    "gumbel": lambda g, mean, scale: mean - scale * g.apply(np.log, _sample_gamma(g, 1)),
    "uniform": lambda g, lower, upper: lower + (upper - lower) * g.add_draw("uniform"),
    "exponential": lambda g, scale: scale * _sample_gamma(g, 1),
    "gamma": lambda g, shape, scale: scale * _sample_gamma(g, shape),
    "invgamma": lambda g, shape, scale: scale / _sample_gamma(g, shape),
    "weibull": lambda g, shape: g.apply(np.power, _sample_gamma(g, 1), 1 / shape),
    "pareto": lambda g, shape, lower: lower * g.apply(np.exp, _sample_gamma(g, 1) / shape),
    "beta": _sample_beta,
}


class SamplingUnroller(Unroller):
    """An `Unroller` that lowers each random variable that is not in `values` to a draw."""

    def sample_variable(self, rv: Variable) -> np.ndarray:
        """Return the nodes of a new draw of `rv`, given the `values` of its parents."""
        draws = self.lower_random_variable(rv.owner)[rv.index]
        if not all(getattr(entry, "dependency_mask", 0) & RANDOM_MASK for entry in np.ravel(draws)):
            raise UnsupportedModelError("it is truncated so far in a tail that its draws round to one value")
        return draws

    def lower_random_variable(self, node: Any) -> Sequence[Any]:
        op, graph = node.op, self.graph
        if isinstance(op, MixtureRV):
            return None, self._sample_mixture(node)
        if isinstance(op, TruncatedRV) and op.base_rv_op.name == "invgamma" and np.all(self(node.inputs[-1]) == inf):
            parameters = np.broadcast_arrays(
                *map(self, node.inputs[2:-1]), np.empty(infer_shapes(node.outputs[:1])[0])
            )[:-1]
            return self.map_entries(
                lambda shape, scale, lower: scale / _sample_gamma(graph, shape, scale / lower), *parameters
            ), None
        if isinstance(op, OpFromGraph):
            return self.lower_inner_graph(
                node, [self(variable) if hasattr(variable, "ndim") else np.asarray(None) for variable in node.inputs]
            )
        if op.name not in VARIATE_RULES:
            raise UnsupportedModelError(f"it cannot be drawn from {op.name}")
        size = self(op.size_param(node)) if hasattr(op.size_param(node), "ndim") else ()
        parameters = np.broadcast_arrays(*map(self, op.dist_params(node)), np.empty(size))[:-1]
        return None, self.map_entries(lambda *entries: VARIATE_RULES[op.name](graph, *entries), *parameters)

    def _sample_mixture(self, node: Any) -> np.ndarray:
        _, weights, *components = node.inputs
        if node.op.ndim_supp:
            raise UnsupportedModelError("it cannot be drawn from a mixture of vectors")
        draws = np.stack([*map(self, components)], axis=-1) if len(components) > 1 else self(components[0])
        apply, cumulative_weights = self.graph.apply, np.cumsum(self.lower_to_nodes(weights), axis=-1)
        result, uniforms = draws[..., -1], self.map_entries(lambda _: self.graph.add_draw("uniform"), draws[..., -1])
        for index in range(draws.shape[-1] - 2, -1, -1):
            is_selected = self.map_entries(
                lambda uniform, threshold: apply(np.less, uniform, threshold), uniforms, cumulative_weights[..., index]
            )
            result = self.map_entries(
                lambda *operands: apply(np.where, *operands), is_selected, draws[..., index], result
            )
        return result
