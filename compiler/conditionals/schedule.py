"""The steps that update a model's shared coordinates, each with bytecode for only the nodes that depend on it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from stickbreak.compiler.conditionals.gaussian_block import GaussianBlockSpec, find_gaussian_block
from stickbreak.compiler.conditionals.variables import GenericPrior
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.ir.expressions import (
    RANDOM_MASK,
    Node,
    emit_bytecode,
    index_dependents,
    list_ancestors,
    merge_masks,
)
from stickbreak.kernels.constants import ALL_SLOTS, NO_SLOT, SPAN_PRIOR, CoordinateStep
from stickbreak.kernels.math.interpreter import INSTRUCTION_SIZE

MAX_INSTRUCTION_COUNT = 5_000_000


@dataclass(frozen=True)
class Schedule:
    """The steps of the shared coordinates, in three stages that end at `stage_ends`.

    The stages hold the steps that change no row's linear predictor, the scales of the Gaussian block, and the rest.

    Attributes
    ----------
    spans
        One row per span: its start and stop in `instructions`, and the register of its result.
    compensation_slopes
        For each step, the change in its partner column per unit change in its coordinate.
    tail_step_indices
        The steps of the tail's hyperparameters.
    """

    instructions: np.ndarray
    spans: np.ndarray
    steps: np.ndarray
    stage_ends: np.ndarray
    index_pool: np.ndarray
    widths: np.ndarray
    compensation_slopes: np.ndarray
    tail_step_indices: np.ndarray
    gaussian_block: GaussianBlockSpec
    updates: dict[str, str]

    @property
    def instruction_cost(self) -> float:
        """The instruction count of one evaluation of every step's conditional, with ten components occupied."""
        lengths, steps = np.append(np.diff(self.spans[:, :2]), 0) / INSTRUCTION_SIZE, CoordinateStep(*self.steps.T)
        return float((lengths[steps.shared_span] + 10 * lengths[steps.component_span]).sum())


class _ScheduleBuilder:
    """Accumulates bytecode spans, and lists of coefficient and row indices."""

    def __init__(self, prior: GenericPrior, gaussian_block: GaussianBlockSpec) -> None:
        self.atoms, self.local_mask, self.n_rows = (
            prior,
            merge_masks(prior.component.coordinates) | RANDOM_MASK,
            prior.design.offset.shape[1],
        )
        outputs = [
            *prior.shared.all_terms,
            prior.graph.reduce_pairwise(prior.component.all_terms),
            *prior.table.flat,
            *prior.draws.values(),
        ]
        outputs += [*prior.design.coefficients, *prior.log_weights, *gaussian_block.nodes, *prior.tail.nodes]
        self.shared_nodes = [node for node in list_ancestors(outputs) if not node.dependency_mask & self.local_mask]
        self.dependent_nodes, self.dependent_terms = (
            index_dependents(self.shared_nodes),
            index_dependents(prior.shared.all_terms),
        )
        self.dependent_coefficients = index_dependents(prior.design.coefficients)
        self.dependent_slots = index_dependents(prior.graph.reduce_pairwise(row) for row in prior.table)
        self.owners = {node: k for k, row in enumerate(prior.component_coordinates) for node in row}
        self.instruction_chunks, self.spans, self.index_chunks = (
            [np.empty(0, np.uint32)],
            list[list[int]](),
            [np.arange(self.n_rows)],
        )
        self.index_count = self.n_rows

    def add_span(self, nodes: Sequence[Node], result: Node) -> int:
        start = self.spans[-1][1] if self.spans else 0
        self.instruction_chunks.append(emit_bytecode(nodes))
        self.spans.append([start, start + len(self.instruction_chunks[-1]), result.register])
        if start > MAX_INSTRUCTION_COUNT * INSTRUCTION_SIZE:
            raise UnsupportedModelError(
                f"the conditionals of {', '.join(map(repr, self.atoms.shared.inputs))} exceed the bytecode size limit"
            )
        return len(self.spans) - 1

    def add_component_span(self, outputs: Iterable[Node], result: Node) -> int:
        return self.add_span(list_ancestors(outputs, self.local_mask), result)

    def _add_indices(self, values: Sequence[int] | np.ndarray) -> tuple[int, int]:
        self.index_chunks.append(np.asarray(values, np.int64))
        self.index_count += len(values)
        return self.index_count - len(values), self.index_count

    def build_step(self, node: Node) -> CoordinateStep:
        prior, mask = self.atoms, node.dependency_mask
        shared_term = prior.graph.reduce_pairwise(prior.shared.all_terms[index] for index in self.dependent_terms[mask])
        component_term = prior.graph.reduce_pairwise(
            term for term in prior.component.all_terms if term.dependency_mask & mask
        )
        changed_nodes = {self.shared_nodes[index] for index in self.dependent_nodes[mask]}
        changed_nodes |= {
            ancestor
            for ancestor in list_ancestors([shared_term, component_term], mask)
            if not ancestor.dependency_mask & self.local_mask
        }
        shared_span = self.add_span(sorted(changed_nodes, key=lambda changed_node: changed_node.register), shared_term)
        slots, coefficients = self.dependent_slots[mask], self.dependent_coefficients[mask]
        slot = NO_SLOT if not slots else slots[0] if prior.dependence_reason and len(slots) == 1 else ALL_SLOTS
        rows = np.unique(prior.design.matrix[:, coefficients].indices % self.n_rows) if coefficients else np.empty(0)
        affects_all_rows = coefficients and (slots or len(rows) == self.n_rows)
        return CoordinateStep(
            *(
                node.register,
                shared_span,
                self.add_component_span([component_term], component_term) if component_term.dependency_mask else -1,
                slot,
                self.owners.get(node, -1),
                -1,
            ),
            int(bool(merge_masks(prior.log_weights) & mask)),
            *(*self._add_indices(coefficients), *((0, self.n_rows) if affects_all_rows else self._add_indices(rows))),
        )


def build_schedule(
    prior: GenericPrior, compute_log_density: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Schedule:
    """Build the schedule of the shared coordinates of `prior`.

    `compute_log_density(table, shared)` returns the log densities of a subsample of rows under one component, at a
    batch of states.
    """
    gaussian_block, graph, coordinates = find_gaussian_block(prior), prior.graph, prior.shared.coordinates
    component_log_prior, shared_log_density = (
        graph.reduce_pairwise(prior.component.all_terms),
        graph.reduce_pairwise(prior.shared.all_terms),
    )
    builder = _ScheduleBuilder(prior, gaussian_block)
    sum_nodes = [node for node in list_ancestors([shared_log_density]) if not node.dependency_mask & builder.local_mask]
    builder.add_component_span(prior.table.flat, component_log_prior)
    builder.add_component_span([component_log_prior], component_log_prior)
    builder.add_component_span(prior.draws.values(), component_log_prior)
    builder.add_span(sorted({*builder.shared_nodes, *sum_nodes}, key=lambda node: node.register), shared_log_density)
    builder.add_span(
        [node for node in builder.shared_nodes if node.dependency_mask & merge_masks(gaussian_block.inputs)],
        shared_log_density,
    )
    for draws, log_density in zip(prior.tail.draws, prior.tail.log_densities, strict=True):
        builder.add_span(list_ancestors(draws.values(), RANDOM_MASK), log_density)
    stages: dict[int, list[tuple[int, CoordinateStep]]] = defaultdict(list)
    for index, node in enumerate(coordinates):
        if node not in gaussian_block.inputs:
            step = builder.build_step(node)
            stages[1 if node in gaussian_block.scales else 2 * (step.stop_row > step.start_row)].append((index, step))
    coordinate_indices, steps = (
        [index for stage in range(3) for index, _ in stages[stage]],
        [step for stage in range(3) for _, step in stages[stage]],
    )
    hyperparameter_mask = merge_masks(prior.tail.log_densities) & ~merge_masks(
        node for component_draws in prior.tail.draws for node in component_draws
    )
    tail_step_indices = [
        index
        for index in range(len(stages[0]))
        if coordinates[coordinate_indices[index]].dependency_mask & hyperparameter_mask
        and steps[index].component_span < 0
    ]
    compensation_slopes = np.zeros(len(steps))
    for index, step in enumerate(steps):
        if prior.normal_prior is None and prior.columns and step.stop_row - step.start_row > builder.n_rows / 2:
            partner_column, compensation_slopes[index] = _find_compensation(
                prior, coordinate_indices[index], compute_log_density
            )
            steps[index] = (
                step._replace(
                    partner_column=partner_column,
                    component_span=SPAN_PRIOR,
                    slot=ALL_SLOTS,
                    start_row=0,
                    stop_row=builder.n_rows,
                )
                if compensation_slopes[index]
                else step
            )
    return Schedule(
        instructions=np.concatenate(builder.instruction_chunks),
        spans=np.array(builder.spans),
        steps=np.array(steps, np.int64).reshape(-1, len(CoordinateStep._fields)),
        stage_ends=np.cumsum([len(stages[stage]) for stage in range(3)]),
        index_pool=np.concatenate(builder.index_chunks),
        widths=3 * prior.shared.prior_sds[coordinate_indices],
        compensation_slopes=compensation_slopes,
        tail_step_indices=np.array(tail_step_indices, np.int64),
        gaussian_block=gaussian_block,
        updates=gaussian_block.describe_updates(prior),
    )


def _find_compensation(
    prior: GenericPrior, index: int, compute_log_density: Callable[..., np.ndarray]
) -> tuple[int, float]:
    """Return the component column that best offsets shared coordinate `index` in the likelihood, and the slope.

    The slope is 0 if no column is correlated enough. A regression's intercept and the components' means lie on a
    posterior ridge, along which neither could move alone.
    """
    table, shared = (
        np.repeat(array[None], 2 + len(prior.columns), axis=0)
        for array in prior.sample_initial_state(np.random.default_rng(0))
    )
    steps = 1e-5 * np.append(prior.shared.prior_sds[index] / 10, prior.component.prior_sds)
    shared[1, 1 + index] += steps[0]
    table[2 + np.arange(len(prior.columns)), :, prior.columns] += steps[1:, None]
    with np.errstate(all="ignore"):
        values = compute_log_density(table, shared)
        shared_gradient, *component_gradients = np.nan_to_num(
            (values[1:] - values[0]) / steps[:, None], posinf=0, neginf=0
        )
        r_squared = np.nan_to_num(
            [
                (shared_gradient @ gradient) ** 2 / (shared_gradient @ shared_gradient) / (gradient @ gradient)
                for gradient in component_gradients
            ]
        )
    best = int(np.argmax(r_squared))
    return prior.columns[best], -float(
        shared_gradient @ component_gradients[best] / (component_gradients[best] @ component_gradients[best])
    ) if r_squared[best] > 0.3 else 0.0
