"""The tail: entries past the last occupied component that cannot be integrated out of the conditionals.

It arises from non-exchangeable components or a non-conjugate prior on the weights. Its many entries would make the
conditionals of their hyperparameters very narrow, so each hyperparameter also moves with the tail redrawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from stickbreak.compiler.conditionals.unconstrained import LoweredModel
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.ir.expressions import Node, merge_masks
from stickbreak.compiler.ir.random_variates import SamplingUnroller
from stickbreak.compiler.likelihood.spec import LikelihoodSpec


@dataclass(frozen=True)
class TailSpec:
    """For each component: a prior draw of each coordinate, and the log prior density at the current coordinates."""

    draws: list[dict[Node, Node]] = field(default_factory=list)
    log_densities: list[Node] = field(default_factory=list)

    @property
    def nodes(self) -> list[Node]:
        """All nodes that tail resampling evaluates."""
        return [*self.log_densities, *(node for component_draws in self.draws for node in component_draws.values())]


def find_tail(
    lowered: LoweredModel, likelihood: LikelihoodSpec, shared: Sequence[Variable], excluded_mask: int
) -> TailSpec:
    """Return the tail of the `shared` variables that have one entry per component or stick.

    It is empty unless their entries are independent a priori and outside `excluded_mask`.
    """
    space, n_components = lowered.unconstrained_model, likelihood.n_components
    upstream_variables = set(ancestors([likelihood.weights, *likelihood.parameters.values()]))
    tail_rvs = [
        rv
        for rv in shared
        if rv in upstream_variables
        and n_components > 2
        and lowered.inputs[rv].shape[:1] in ((n_components,), (n_components - 1,))
    ]
    tail_mask = merge_masks(node for rv in tail_rvs for node in lowered.inputs[rv].flat)
    if not tail_rvs or tail_mask & excluded_mask or any(map(space.parser.is_constrained, tail_rvs)):
        return TailSpec()
    sampler = SamplingUnroller(
        lowered.graph, {rv: nodes for rv, nodes in lowered.bindings.items() if rv not in tail_rvs}
    )
    draws, terms, density_terms = (
        [dict[Node, Node]() for _ in range(n_components)],
        lowered.lower_terms(),
        [list[Node]() for _ in range(n_components)],
    )
    for rv in tail_rvs:
        inputs = lowered.inputs[rv]
        try:
            sampler.values[rv] = sampler.sample_variable(rv)
        except UnsupportedModelError:
            return TailSpec()
        drawn_nodes, log_jacobians = (
            sampler.lower_to_nodes(space.transforms[rv].forward),
            np.broadcast_to(lowered.log_jacobians[rv], inputs.shape),
        )
        for k in range(len(inputs)):
            draws[k] |= zip(np.ravel(inputs[k]), np.ravel(drawn_nodes[k]), strict=True)
            density_terms[k] += [*np.ravel(terms[rv.name][k]), *np.ravel(log_jacobians[k])]
    log_densities = [lowered.graph.reduce_pairwise(component_terms) for component_terms in density_terms]
    is_independent = not any(
        log_density.dependency_mask & tail_mask & ~merge_masks(component_draws)
        for log_density, component_draws in zip(log_densities, draws, strict=True)
    )
    return TailSpec(draws, log_densities) if is_independent else TailSpec()
