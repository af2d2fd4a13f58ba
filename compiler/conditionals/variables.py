"""Component and shared variables whose priors are represented as IR nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stickbreak.compiler.conditionals.unused_components import TailSpec
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.ir.expressions import Graph, Node, evaluate_nodes
from stickbreak.compiler.ir.sparse_design import SparseDesign
from stickbreak.compiler.priors.components.normal import NormalPrior
from stickbreak.compiler.priors.interface import ComponentPrior
from stickbreak.kernels.constants import PROPOSAL_COLUMN_COUNT


@dataclass(frozen=True)
class VariableSet:
    """A subset of a model's variables, as IR nodes of their coordinates.

    Attributes
    ----------
    inputs, prior_sds
        The variables' coordinates by name, and the coordinates' prior standard deviations.
    values, terms
        By name, the variables' values, and the log density terms assigned to this set.
    extra_terms
        Log Jacobians, constraints and parameter checks.
    """

    inputs: dict[str, np.ndarray]
    prior_sds: np.ndarray
    values: dict[str, np.ndarray]
    terms: dict[str, np.ndarray]
    extra_terms: list[Node]

    @cached_property
    def coordinates(self) -> list[Node]:
        """All of `inputs`, flattened and concatenated."""
        return [node for nodes in self.inputs.values() for node in nodes.flat]

    @cached_property
    def all_terms(self) -> list[Node]:
        """All terms of the log density of the coordinates."""
        return [*(node for nodes in self.terms.values() for node in nodes.flat), *self.extra_terms]


@dataclass(frozen=True)
class GenericPrior(ComponentPrior):
    """A prior whose state is the kernel's table, and a vector of the base scale and the `shared` coordinates.

    If the components are exchangeable and nothing else depends on them, `component` describes any one of them, whose
    coordinates are the `columns` of its table row. Otherwise their coordinates are in `shared`, and `dependence_reason`
    gives the reason.

    Attributes
    ----------
    table
        The kernel's parameters: one row for all components, or one row per component.
    draws
        By column, the prior draw of an empty component's coordinate.
    component_coordinates
        Each component's coordinates, if the components are non-exchangeable.
    log_weights
        The log weights if they have no conjugate update, and otherwise empty.
    normal_prior
        For normal components: the conjugate priors, with a surrogate for proposals in place of each generic prior.
    """

    graph: Graph
    n_components: int
    shared: VariableSet
    initial_coordinates: np.ndarray
    component: VariableSet
    columns: list[int]
    table: np.ndarray
    draws: dict[int, Node]
    component_coordinates: np.ndarray
    dependence_reason: str
    design: SparseDesign
    log_weights: list[Node]
    normal_prior: NormalPrior | None
    tail: TailSpec

    @property
    def is_ordered(self) -> bool:  # type: ignore[override]
        return bool(self.normal_prior and self.normal_prior.is_ordered)

    @property
    def is_exchangeable(self) -> bool:
        return not self.dependence_reason and (self.normal_prior is None or self.normal_prior.is_exchangeable)

    def bind_inputs(self, table: np.ndarray, shared: np.ndarray) -> dict[Node, Any]:
        """Map each coordinate to its values in a batch of states, with axes for the draws and the components."""
        shared_inputs = {node: shared[:, 1 + index, None] for index, node in enumerate(self.shared.coordinates)}
        return shared_inputs | {
            node: table[..., column] for node, column in zip(self.component.coordinates, self.columns, strict=True)
        }

    def sample_initial_state(self, rng: np.random.Generator, radius: float = 0.25) -> tuple[np.ndarray, np.ndarray]:
        """Return a state within `radius` prior standard deviations of the initial point, or nearer if necessary.

        The components are drawn from the central quantiles of their prior.
        """
        width = PROPOSAL_COLUMN_COUNT + len(self.columns) + self.table.shape[1]
        table, base_scale = (
            self.normal_prior.sample_initial_state(rng)
            if self.normal_prior
            else (np.ones((self.n_components, width)), np.ones(1))
        )
        perturbations = self.shared.prior_sds * rng.uniform(-1, 1, len(self.initial_coordinates))
        for step_scale in radius * 0.25 ** np.arange(11):
            shared = np.append(base_scale, self.initial_coordinates + step_scale * perturbations)
            terms = evaluate_nodes(self.shared.all_terms, self.bind_inputs(table[None], shared[None]))
            if all(np.isfinite(value).all() for value in terms):
                break
        else:
            nonfinite_terms = {
                node for node, value in zip(self.shared.all_terms, terms, strict=True) if not np.isfinite(value)
            }
            names = [
                name for name, nodes in self.shared.terms.items() if nonfinite_terms & set(nodes.flat)
            ] or self.shared.inputs
            raise UnsupportedModelError(
                f"the log density of {', '.join(map(repr, names))} is not finite at the initial point"
            )
        inputs = self.bind_inputs(table[None], shared[None])
        draws = evaluate_nodes(list(self.draws.values()), inputs, lambda: rng.uniform(0.2, 0.8, self.n_components))
        for column, values in zip(self.draws, draws, strict=True):
            table[:, column] = values
        table[:, -self.table.shape[1] :] = self.compute_parameters(table[None], shared[None])[0]
        return table, shared

    def compute_parameters(self, table: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """Return the kernel's parameters at the coordinates, with shape (draws, components, parameters)."""
        values = _evaluate_node_array(
            self.table, self.bind_inputs(table, shared), (len(table), 1) if self.dependence_reason else table.shape[:2]
        )
        return np.broadcast_to(
            values[:, 0] if self.dependence_reason else values[:, :, 0], (*table.shape[:2], self.table.shape[1])
        )

    def compute_linear_predictors(self, shared: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the design's expressions at `rows`, with shape (expressions, draws, rows)."""
        inputs = self.bind_inputs(np.zeros((1, 1, PROPOSAL_COLUMN_COUNT + len(self.columns))), shared)
        coefficients = _evaluate_node_array(np.array(self.design.coefficients, object), inputs, (len(shared), 1))[:, 0]
        predictors = (self.design.matrix @ coefficients.T).reshape(*self.design.offset.shape, len(shared))
        return (predictors[:, rows] + self.design.offset[:, rows, None]).mT

    def compute_weights(self, table: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """Return the weights, if they have no conjugate update."""
        return np.exp(
            _evaluate_node_array(np.array(self.log_weights), self.bind_inputs(table, shared), (len(shared), 1))[:, 0]
        )

    def get_variables(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        inputs, variables = (
            self.bind_inputs(table, shared),
            self.normal_prior.get_variables(table, shared[:, :1]) if self.normal_prior else {},
        )
        variables |= {
            name: _evaluate_node_array(nodes, inputs, table.shape[:2]) for name, nodes in self.component.values.items()
        }
        return variables | {
            name: _evaluate_node_array(nodes, inputs, (len(table), 1))[:, 0]
            for name, nodes in self.shared.values.items()
        }

    def compute_log_prior(self, table: np.ndarray, shared: np.ndarray) -> dict[str, np.ndarray]:
        inputs, log_priors = (
            self.bind_inputs(table, shared),
            self.normal_prior.compute_log_prior(table, shared[:, :1]) if self.normal_prior else {},
        )
        for variable_set, shape in ((self.component, table.shape[:2]), (self.shared, (len(table), 1))):
            for name, nodes in variable_set.terms.items():
                log_priors[name] = _evaluate_node_array(nodes, inputs, shape).reshape(len(table), -1).sum(axis=1)
        return log_priors

    def describe_updates(self) -> dict[str, str]:
        proposal = "a conjugate proposal" if self.normal_prior else "a Newton step"
        updates = dict.fromkeys(self.component.values, f"general: Metropolis-Hastings from {proposal}, and slice")
        return (
            updates
            | dict.fromkeys(self.shared.values, "general: slice")
            | (self.normal_prior.describe_updates() if self.normal_prior else {})
        )


def _evaluate_node_array(nodes: np.ndarray, inputs: dict[Node, Any], shape: tuple[int, ...]) -> np.ndarray:
    """Evaluate `nodes` at `inputs`, returning an array of shape `(*shape, *nodes.shape)`."""
    result = np.empty((*shape, nodes.size))
    for index, values in enumerate(evaluate_nodes(nodes.ravel(), inputs)):
        result[..., index] = values
    return result.reshape(*shape, *nodes.shape)
