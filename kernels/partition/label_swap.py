"""A collapsed Metropolis-Hastings move that swaps the rows of two components whose priors differ.

Updates of single labels would almost never make this transition. It is a label-switching move in the sense of
Papaspiliopoulos and Roberts (2008), Biometrika 95, 169-186, with the weights and atoms marginalized.
"""

from typing import Any

from numpy.random import Generator

from stickbreak.kernels.components.interface import compute_log_evidence, has_moment_evidence
from stickbreak.kernels.jit.decorators import as_index, inlined, kernel
from stickbreak.kernels.math.random_variates import sample_index
from stickbreak.kernels.mcmc.metropolis import accept_proposal
from stickbreak.kernels.partition.split_merge import commit_proposal
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT, copy_row
from stickbreak.kernels.weights.stick_breaking import SticksBlock, compute_labels_log_prior


@kernel
def try_label_swap(weights: SticksBlock, atoms: Any, clusters: Clusters, rng: Generator) -> None:
    """Propose to swap the rows of a random occupied slot with those of any other slot, and accept or reject.

    In these models `clusters.order` remains the identity, so a slot is also the index of its prior. Atoms that cannot
    be marginalized have a common prior, and are swapped with their rows.
    """
    moments, proposal_slot, (occupied_index, pair) = (
        clusters.moments,
        len(clusters.order),
        sample_swap_pair(clusters, rng),
    )
    log_ratio = compute_swap_log_prior_ratio(weights, clusters, pair)
    for side in range(2):
        slot = pair[side]
        copy_row(moments, pair[1 - side], proposal_slot + side)
        copy_row(atoms.kernel.table, slot if has_moment_evidence(atoms) else pair[1 - side], proposal_slot + side)
        for source, sign in ((proposal_slot + side, 1.0), (slot, -1.0)):
            if moments[source, MOMENTS_COUNT] and has_moment_evidence(atoms):
                log_ratio += sign * compute_log_evidence(atoms, moments, source, slot, rng)
    if accept_proposal(rng, log_ratio):
        swap_labels(clusters, occupied_index, pair)
        for side in range(2):
            commit_proposal(atoms, moments, proposal_slot + side, pair[side])


@inlined
def sample_swap_pair(clusters: Clusters, rng: Generator) -> tuple[int, tuple[int, int]]:
    """Return a random index into the occupied list, and the pair of its slot and another random slot."""
    occupied, slot_count = get_slot_list(clusters, SLOTS_OCCUPIED), len(clusters.order)
    occupied_index = sample_index(rng, len(occupied))
    return occupied_index, (
        as_index(occupied[occupied_index]),
        (occupied[occupied_index] + 1 + sample_index(rng, slot_count - 1)) % slot_count,
    )


@inlined
def compute_swap_log_prior_ratio(weights: SticksBlock, clusters: Clusters, pair: tuple[int, int]) -> float:
    """Return the change in the log prior of the labels if the slots in `pair` are swapped."""
    order, log_ratio = clusters.order, 0.0
    for sign in (1.0, -1.0):
        order[pair[0]], order[pair[1]] = order[pair[1]], order[pair[0]]
        log_ratio += sign * compute_labels_log_prior(weights, order, clusters.moments, float(len(clusters.labels)))
    return log_ratio


@inlined
def swap_labels(clusters: Clusters, occupied_index: int, pair: tuple[int, int]) -> None:
    """Swap the two labels in `pair`, and update the occupied list. Call this before the moments are swapped."""
    if clusters.moments[pair[1], MOMENTS_COUNT] == 0:
        clusters.slot_lists[SLOTS_OCCUPIED, occupied_index] = pair[1]
    for i in range(len(clusters.labels)):
        label = clusters.labels[i]
        clusters.labels[i] = pair[1] if label == pair[0] else pair[0] if label == pair[1] else label
