"""Priors on positive scalars: concentrations, base measure scales and degrees of freedom."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Variable
from scipy import stats

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.graph.rewriting import rewrite_parameters
from stickbreak.compiler.ir.expressions import Graph, Node, emit_bytecode, evaluate_nodes, list_ancestors
from stickbreak.compiler.ir.lowering import Unroller
from stickbreak.compiler.priors.parser import PriorParser, create_conjugacy_error, get_gamma_parameters
from stickbreak.kernels.math.interpreter import MAX_PACKED_REGISTERS


class ScalarDensity(NamedTuple):
    """A prior of any form: the IR nodes of its log density and of its argument, and values near its support point."""

    log_density_node: Node
    input_node: Node
    typical_values: np.ndarray

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        """Return the log density at `values`."""
        return np.broadcast_to(evaluate_nodes([self.log_density_node], {self.input_node: values})[0], values.shape)


@dataclass(frozen=True)
class Hyperparameter:
    """A variable with a gamma prior and a lower bound, or with any other `density`. Without a `name`, it equals one."""

    name: str | None
    dims: tuple[int, ...]
    prior: np.ndarray
    """One row of (shape, rate, lower bound) per entry, where the shape is zero for a fixed value. For any other
    density, the row continues with the packed bytecode that `run_packed_bytecode` executes."""
    density: ScalarDensity | None = None

    @classmethod
    def from_variable(cls, parser: PriorParser, rv: Variable | None, size: int = 1) -> Hyperparameter:
        """Claim `rv`, which must have `size` entries, and parse its prior. If `rv` is None, the value is fixed."""
        if rv is None:
            return cls(None, (), np.zeros((size, 3)))
        distribution = parser.claim_variable(rv, allow_truncated=True)
        is_gamma = distribution.name in ("gamma", "exponential") and not np.isfinite(distribution.upper).any()
        if np.prod(parser.shapes[rv]) != size or (size > 1 and not is_gamma):
            raise create_conjugacy_error(rv, "on a scalar, or a gamma for each column")
        if not is_gamma:
            return cls(rv.name, parser.shapes[rv], *_compile_generic_prior(parser, rv))
        shape, scale = get_gamma_parameters(distribution, rv)
        columns = (
            1.0 if shape is None else parser.evaluate_constant(shape, rv),
            1 / parser.evaluate_constant(scale, rv),
            distribution.lower,
        )
        prior = np.column_stack([np.broadcast_to(np.ravel(column), size) for column in columns])
        return cls(rv.name, parser.shapes[rv], np.maximum(prior, 0.0))

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        """Return a random value on the scale of the prior."""
        if self.density:
            return rng.choice(self.density.typical_values, 1)
        shape, rate, lower = self.prior.T
        return lower + shape / rate * rng.uniform(0.5, 2.0, len(shape)) if self.name else np.ones(len(shape))

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the prior's quantiles at the probabilities `levels`, or the fixed value."""
        if self.density:
            grid = np.median(self.density.typical_values) * np.exp(np.linspace(-25, 25, 200_001))
            unnormalized_cdf = np.cumsum(np.nan_to_num(np.exp(self.density.compute_log_density(grid)) * grid))
            return grid[np.searchsorted(unnormalized_cdf, levels * unnormalized_cdf[-1])]
        shape, rate, lower = self.prior[0]
        distribution = stats.gamma(shape, scale=1 / rate) if self.name else None
        return distribution.isf(distribution.sf(lower) * (1 - levels)) if distribution else np.ones(1)

    def get_variables(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the draws `values` under the variable's name, or an empty dict if it is fixed."""
        return {self.name: values.reshape(-1, *self.dims)} if self.name else {}

    def compute_log_prior(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the log prior at each draw in `values`, up to a constant."""
        if self.name is None:
            return {}
        shape, rate = self.prior.T[:2]
        log_densities = (
            self.density.compute_log_density(values)
            if self.density
            else stats.gamma.logpdf(values, shape, scale=1 / rate)
        )
        return {self.name: log_densities.sum(axis=-1)}

    def describe_updates(self, description: str) -> dict[str, str]:
        """Return `description` under the variable's name, or an empty dict if it is fixed."""
        return {self.name: description} if self.name else {}


def _compile_generic_prior(parser: PriorParser, rv: Variable) -> tuple[np.ndarray, ScalarDensity]:
    """Return the packed bytecode and the `ScalarDensity` of `rv`, a positive variable with constant parameters."""
    prior = rewrite_parameters(parser.model, rv)
    for parameter in prior.owner.op.dist_params(prior.owner):
        if not hasattr(parameter.owner and parameter.owner.op, "ndim_supp") or parameter in parser.free_rvs:
            parser.evaluate_constant(parameter, rv)
    transform, value, graph, shape = parser.model.rvs_to_transforms[rv], rv.type(), Graph(), parser.shapes[rv]
    node, support_graph = graph.add_input(0.0), Graph()
    try:
        constrained = None if transform is None else transform.backward(value, *prior.owner.inputs)
        if (
            constrained is None
            or not Unroller(support_graph, {value: np.full(shape, support_graph.add_input())})(constrained).item().low
            >= 0
        ):
            raise UnsupportedModelError("its support is not restricted to positive values")
        unroller = Unroller(graph, {value: np.full(shape, node)})
        log_density = unroller.lower_to_nodes(pm.logp(prior, value, warn_rvs=False)).item()
        if unroller.conditions or len(graph.nodes) > MAX_PACKED_REGISTERS:
            raise UnsupportedModelError("its density has parameter checks or needs too many registers")
    except (UnsupportedModelError, NotImplementedError) as error:
        raise UnsupportedModelError(f"the prior of {rv.name!r} has no compiled form: {error}") from None
    (centre,) = evaluate_expressions(
        [transform.forward(pt.broadcast_to(support_point(prior), shape), *prior.owner.inputs)]
    )
    typical_values = np.ravel(
        [evaluate_expressions([constrained], {value: np.asarray(centre + step)}) for step in np.linspace(-0.7, 0.7, 15)]
    )
    packed = [
        1,
        1,
        0,
        len(graph.nodes),
        log_density.register,
        *graph.create_registers(),
        *emit_bytecode(list_ancestors([log_density])),
    ]
    return np.array([packed], dtype=float), ScalarDensity(log_density, node, typical_values)
