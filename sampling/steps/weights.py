"""Blocks for mixture weights."""

import numpy as np

from stickbreak.compiler.model_spec import ModelState
from stickbreak.compiler.priors.weights.grouped import GroupWeightsPrior, GroupWeightsState, NestedWeightsPrior
from stickbreak.compiler.priors.weights.stick_breaking import StickBreakingPrior
from stickbreak.kernels.components.interface import PROPOSAL_SLOT_COUNT
from stickbreak.kernels.math.segments import Segments
from stickbreak.kernels.partition.allocation import CandidateSet
from stickbreak.kernels.partition.state import Clusters, compute_min_weight
from stickbreak.kernels.weights.group_specific import GroupSpecificWeights
from stickbreak.kernels.weights.hdp.state import HdpWeights
from stickbreak.kernels.weights.hdp.table_counts import GroupCounts
from stickbreak.kernels.weights.nested.marginal_fractions import FractionWorkspace
from stickbreak.kernels.weights.nested.state import GroupMoveWorkspace, NestedDpWeights
from stickbreak.kernels.weights.stick_array import StickArray
from stickbreak.kernels.weights.stick_breaking import SticksBlock


def create_sticks_block(prior: StickBreakingPrior, alpha: np.ndarray, fractions: np.ndarray) -> SticksBlock:
    """Create a block that updates `alpha` and the stick-breaking variables `fractions` in place."""
    beta_parameters, proposal = np.hstack([prior.intercepts, prior.slopes]), np.zeros(len(fractions) + 1, np.int64)
    return SticksBlock(
        alpha, fractions, beta_parameters, prior.alpha.prior[0], proposal, prior.is_truncated, prior.is_pitman_yor
    )


def create_stick_array(
    prior: StickBreakingPrior,
    alpha: np.ndarray,
    fractions: np.ndarray,
    moments: np.ndarray,
    eligible_row_counts: np.ndarray,
    row_count: int,
) -> StickArray:
    """Create a stick array on `alpha` and `fractions`. Stick `i` is available to ``eligible_row_counts[i]`` rows."""
    stick_count, truncation_level = len(eligible_row_counts), fractions.shape[1] + 1
    return StickArray(
        create_sticks_block(prior, alpha, fractions[0]),
        fractions,
        Segments.from_group_index(np.zeros(row_count, int), stick_count),
        np.zeros(row_count, np.int32),
        moments,
        np.zeros(stick_count * truncation_level),
        np.zeros((stick_count, truncation_level), np.uint32),
        np.zeros(stick_count * truncation_level, np.uint32),
        np.zeros((stick_count, 3, truncation_level), np.uint32),
        np.zeros((stick_count, 3), np.int64),
        np.array([compute_min_weight(eligible_count, truncation_level) for eligible_count in eligible_row_counts]),
        stick_count - len(fractions),
    )


def create_group_specific_weights(
    prior: GroupWeightsPrior, state: GroupWeightsState, clusters: Clusters, group_index: np.ndarray
) -> GroupSpecificWeights:
    """Create a block that updates `state` in place, for group-specific atoms. `group_index` is each row's group."""
    groups, slot_count = Segments.from_group_index(group_index, len(state.group_table)), len(clusters.order)
    group_sizes = np.diff(groups.starts)
    eligible_row_counts = (
        group_sizes,
        np.append(len(group_index), group_sizes),
        len(group_index) - np.append(0, groups.starts[:-1]),
    )
    assert isinstance(prior.local_prior, StickBreakingPrior)
    stick_array = create_stick_array(
        prior.local_prior,
        state.group_alpha,
        state.group_table,
        clusters.moments,
        eligible_row_counts[prior.kind],
        len(group_index),
    )
    stick_index, global_sticks = (
        np.arange(slot_count, dtype=np.int32) // stick_array.order.shape[1],
        create_sticks_block(prior.global_sticks, *state.global_sticks),
    )
    return GroupSpecificWeights(
        global_sticks,
        stick_array,
        state.pi,
        prior.mixing_proportion.prior,
        groups,
        group_index,
        stick_index,
        CandidateSet.create(slot_count),
        prior.kind,
    )


def create_hdp_weights(
    prior: GroupWeightsPrior, state: GroupWeightsState, clusters: Clusters, group_index: np.ndarray
) -> HdpWeights:
    """Create a block that updates `state` in place, for shared atoms. `group_index` is each unit's group."""
    (group_count, component_count), group_index = state.group_table.shape, group_index.astype(np.int32)
    counts, source_sizes = (
        np.zeros((component_count + PROPOSAL_SLOT_COUNT, group_count + 1), np.int32),
        np.zeros(group_count + 1, np.int32),
    )
    starts = np.arange(component_count) * (group_count + 1)
    return HdpWeights(
        create_sticks_block(prior.global_sticks, *state.global_sticks),
        clusters._replace(moments=np.zeros((component_count, 2))),
        state.group_alpha,
        prior.local_prior.alpha.prior[0],
        state.pi,
        prior.mixing_proportion.prior,
        np.ones(group_count + 1),
        state.group_table,
        np.zeros((component_count, group_count)),
        np.zeros((component_count, group_count)),
        Segments.from_group_index(group_index, group_count),
        group_index,
        group_index.copy(),
        counts,
        source_sizes,
        GroupCounts(counts.reshape(-1), starts, starts + group_count, source_sizes[:-1]),
        CandidateSet.create(component_count),
        prior.kind,
    )


def create_nested_weights(
    prior: NestedWeightsPrior,
    state: ModelState,
    clusters: Clusters,
    groups: Segments,
    values: np.ndarray,
    without_moves: bool,
) -> NestedDpWeights:
    """Create a block that updates the nested DP's `state` in place. `groups` lists each group's rows."""
    outer_state, (alpha, fractions) = prior.split_state(state)
    class_count, inner_truncation, moments_width = len(fractions), fractions.shape[1] + 1, clusters.moments.shape[1]
    moments = np.zeros((class_count * inner_truncation, moments_width)) if prior.has_shared_atoms else clusters.moments
    return NestedDpWeights(
        create_sticks_block(prior.outer, *outer_state),
        Clusters.create(len(groups.starts) - 1, class_count, 1),
        create_stick_array(prior.inner, alpha, fractions, moments, np.full(class_count, len(values)), len(values)),
        groups,
        CandidateSet.create(len(clusters.order)),
        GroupMoveWorkspace.create(groups, values, inner_truncation, moments_width, class_count),
        FractionWorkspace.create(len(values), inner_truncation),
        inner_truncation * prior.has_shared_atoms,
        without_moves,
    )
