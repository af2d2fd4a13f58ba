"""One Markov chain on a mixture: its blocks, its random generator, and the draws that it records."""

from collections.abc import Callable
from typing import Any

import numpy as np

import stickbreak.kernels.components.normal_updates
import stickbreak.kernels.weights.hdp.updates
import stickbreak.kernels.weights.ungrouped  # noqa: F401  (These three imports register their blocks' updates.)
from stickbreak.compiler.likelihood.families import (
    MULTIVARIATE_NORMAL,
    NORMAL,
    POISSON,
    STUDENT_T,
    FamilySpec,
)
from stickbreak.compiler.model_spec import ModelSpec, ModelState
from stickbreak.compiler.priors.components.subjects import ResidualMixturePrior, SubjectPrior
from stickbreak.compiler.priors.weights.grouped import GroupWeightsState, NestedWeightsPrior
from stickbreak.compiler.priors.weights.stick_breaking import StickBreakingPrior, WeightsPrior
from stickbreak.kernels.components.interface import PROPOSAL_SLOT_COUNT
from stickbreak.kernels.components.surrogate_transition import SurrogateTransitionBlock
from stickbreak.kernels.likelihood.families import SubjectKernel
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.math.segments import Segments
from stickbreak.kernels.partition.split_merge import PartitionMoves
from stickbreak.kernels.partition.state import Clusters
from stickbreak.kernels.partition.sufficient_statistics import get_moments_width
from stickbreak.kernels.subjects.residual_mixture import ResidualMixtureBlock
from stickbreak.kernels.subjects.updates import SubjectBlock
from stickbreak.kernels.sweep import MixtureSampler, Trace, run_sweeps
from stickbreak.kernels.weights.hdp.state import HdpWeights
from stickbreak.kernels.weights.nested.state import NestedDpWeights
from stickbreak.predictive.scipy_families import get_family_class
from stickbreak.sampling.chains.initialization import InitialLabels, initialize_chain
from stickbreak.sampling.chains.quadrature import compute_quadrature_points
from stickbreak.sampling.steps.components import (
    create_multivariate_block,
    create_normal_block,
    create_poisson_block,
    create_student_t_block,
)
from stickbreak.sampling.steps.subjects import create_residual_mixture_block, create_subject_block
from stickbreak.sampling.steps.weights import (
    create_group_specific_weights,
    create_hdp_weights,
    create_nested_weights,
    create_sticks_block,
)

COMPONENT_BLOCK_FACTORIES: dict[FamilySpec, Callable[..., Any]] = {
    NORMAL: create_normal_block,
    MULTIVARIATE_NORMAL: create_multivariate_block,
    POISSON: create_poisson_block,
    STUDENT_T: create_student_t_block,
}
# Attempts per sweep: split-merge, label swap and regrouping. Any counts are valid; they affect only efficiency.
(
    DEFAULT_MOVE_COUNTS,
    MANY_GROUPS_MOVE_COUNTS,
    SUBJECT_MEAN_MOVE_COUNTS,
    SUBJECT_CURVE_MOVE_COUNTS,
    COHORT_MOVE_COUNTS,
) = (3, 2, 8), (1, 2, 0), (5, 2, 1), (10, 2, 3), (25, 0, 3)
SURROGATE_MOVE_COUNTS = 1, 0, 0
GROUP_COUNT_THRESHOLD = 8
FIXED_LABEL_SWEEP_COUNT = 20
ROWS_PER_SURROGATE_STEP, MIN_SURROGATE_STEPS = 25, 200
"""Chosen so that a surrogate transition takes about as long as the rest of its sweep."""


class BaseChain:
    """Blocks that update the arrays of `state` in place, and a random generator."""

    atoms: Any
    sampler: Any

    def __init__(self, state: ModelState, rng: np.random.Generator) -> None:
        self.state, self.needs_resume = state, True
        self.rng = np.random.Generator(np.random.SFC64(rng.bit_generator.random_raw(4)))  # NumPy's fastest.

    def advance(self, trace: Trace, start: int, stop: int, thin: int) -> None:
        """Run sweeps `start` to `stop` without the GIL. Sweep ``thin * (draw + 1) - 1`` is recorded as `draw`."""
        run_sweeps(self.atoms, self.sampler, trace, start, stop, thin, self.needs_resume, self.rng)
        self.needs_resume = False

    def unpack_states(self, states: np.ndarray) -> ModelState:
        """Split the flat recorded `states` into arrays whose trailing shapes are those of `state`."""
        parts = np.split(states, np.cumsum([part.size for part in self.state]), axis=-1)
        return [
            part.reshape(*states.shape[:-1], *template.shape) for part, template in zip(parts, self.state, strict=False)
        ]


class MixtureChain(BaseChain):
    """A chain on a parsed mixture. `chain_index` selects the initialization.

    The blocks hold copies of the atoms' tables, with proposal slots appended.
    """

    def __init__(self, spec: ModelSpec, moves: tuple[str, ...], chain_index: int, rng: np.random.Generator) -> None:
        self.spec, self.moves = spec, moves
        state, labels, is_narrow = initialize_chain(spec, chain_index, rng, "drift" in moves)
        self.labels_to_fit = labels if is_narrow else None
        super().__init__(state, rng)
        weight_state, atom_state = spec.split_state(self.state)
        self.atoms = self._create_atoms_block(atom_state)
        subjects = self.atoms.subjects if isinstance(self.atoms, ResidualMixtureBlock) else self.atoms
        self.clustered_block = subjects.classes if isinstance(subjects, SubjectBlock) else self.atoms
        self.sampler = self._create_sampler(spec.weights, weight_state, self.clustered_block)
        if "drift" in moves:
            step_count = max(spec.likelihood.n_units // ROWS_PER_SURROGATE_STEP, MIN_SURROGATE_STEPS)
            self.atoms = SurrogateTransitionBlock.create(
                self.atoms, compute_quadrature_points(self.atoms.values[0]), step_count
            )
        self.set_labels(labels)

    def advance(self, trace: Trace, start: int, stop: int, thin: int) -> None:
        if start < 0 and self.labels_to_fit is not None:
            labels, self.labels_to_fit = self.labels_to_fit, None
            self._fit_parameters(labels, trace)
        super().advance(trace, start, stop, thin)

    def _fit_parameters(self, labels: InitialLabels, trace: Trace) -> None:
        """Run sweeps with `labels` fixed. The base measure's initial scale is so wide that it would randomize them."""
        sampler = self.sampler._replace(
            moves=self.sampler.moves._replace(attempt_count=0, swap_count=0, group_move_count=0)
        )
        for _ in range(FIXED_LABEL_SWEEP_COUNT):
            run_sweeps(self.atoms, sampler, trace, -1, 0, 1, True, self.rng)
            self.set_labels(labels)

    def set_labels(self, labels: InitialLabels) -> None:
        """Continue from `labels` and the current `state`, with each slot's position reset to its index."""
        self.needs_resume, weights = True, self.sampler.weights
        if isinstance(weights, NestedDpWeights):
            weights.classes.load_labels(labels.groups)
        elif isinstance(self.atoms, ResidualMixtureBlock):
            self.atoms.residual_sampler.clusters.load_labels(labels.rows)
        is_by_group = isinstance(self.spec.atoms, SubjectPrior | ResidualMixturePrior)
        self.sampler.clusters.load_labels(labels.groups if is_by_group else labels.rows)

    def _create_atoms_block(self, state: ModelState) -> Any:
        likelihood, prior = self.spec.likelihood, self.spec.atoms
        values, groups = get_family_class(likelihood.family).prepare_values(likelihood.transformed_y), likelihood.groups
        if isinstance(prior, SubjectPrior) and groups:
            *_, coefficients, _noise, _effects = state
            return create_subject_block(prior, state, values[0], groups, prior.coefficients, coefficients)
        if isinstance(prior, ResidualMixturePrior) and groups:
            class_state, weight_state, residual_state = prior.split_state(state)
            residuals, regression = (
                create_normal_block(prior.residuals, values, *residual_state),
                prior.residuals.coefficients,
            )
            classes = create_subject_block(
                prior.classes, class_state, values[0], groups, regression, residuals.shared[1:]
            )
            sampler = self._create_sampler(prior.weights, weight_state, residuals)
            return create_residual_mixture_block(
                classes, prior.classes.class_coefficients.centre[0], residuals, sampler
            )
        return COMPONENT_BLOCK_FACTORIES[likelihood.family](prior, values, *state)

    def _create_sampler(self, prior: WeightsPrior, state: ModelState, atoms: Any) -> MixtureSampler:
        (column_count, unit_count), slot_count = atoms.values.shape, len(atoms.kernel.table) - PROPOSAL_SLOT_COUNT
        is_subject_kernel = isinstance(atoms.kernel, SubjectKernel)
        clusters = Clusters.create(
            unit_count, slot_count, 1 + column_count if is_subject_kernel else get_moments_width(column_count)
        )
        weights = self._create_weights_block(prior, state, clusters, atoms)
        move_counts = self._choose_move_counts(weights, atoms)
        max_candidate_count = slot_count if is_subject_kernel else self.spec.likelihood.slots.shape[1]
        return MixtureSampler(
            weights,
            clusters,
            MixtureScratch.create(column_count, max_candidate_count, np.float32),
            PartitionMoves.create(move_counts, atoms, weights),
        )

    def _choose_move_counts(self, weights: Any, atoms: Any) -> tuple[int, int, int]:
        """Return the move counts. A split must fit all groups' weights at once, so with many groups few succeed."""
        counts = (
            MANY_GROUPS_MOVE_COUNTS
            if isinstance(weights, HdpWeights) and len(weights.source_sizes) > GROUP_COUNT_THRESHOLD
            else DEFAULT_MOVE_COUNTS
        )
        if "drift" in self.moves:
            counts = SURROGATE_MOVE_COUNTS
        elif isinstance(atoms.kernel, SubjectKernel):
            counts = (
                COHORT_MOVE_COUNTS
                if isinstance(weights, HdpWeights)
                else SUBJECT_CURVE_MOVE_COUNTS
                if len(atoms.coefficient_block.pivot_rows) > 1
                else SUBJECT_MEAN_MOVE_COUNTS
            )
        has_splits, has_swaps, has_group_moves = (
            name in self.moves for name in ("split-merge", "label swaps", "regrouping")
        )
        return counts[0] * has_splits, counts[1] * has_swaps, counts[2] * has_group_moves

    def _create_weights_block(self, prior: Any, state: ModelState, clusters: Clusters, atoms: Any) -> Any:
        likelihood: Any = self.spec.likelihood
        if isinstance(prior, StickBreakingPrior):
            return create_sticks_block(prior, *state)
        if isinstance(prior, NestedWeightsPrior):
            groups = Segments.from_group_index(likelihood.groups.index, likelihood.groups.group_count)
            return create_nested_weights(prior, state, clusters, groups, atoms.values[0], not self.moves)
        group_index = likelihood.cohorts if likelihood.is_allocated_by_group else likelihood.groups.index
        create_weights = (
            create_group_specific_weights if isinstance(prior.local_prior, StickBreakingPrior) else create_hdp_weights
        )
        return create_weights(prior, GroupWeightsState(*state), clusters, group_index)
