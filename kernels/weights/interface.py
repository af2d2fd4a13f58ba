"""The generic functions that a block of weights implements for the sweep and for the split-merge move."""

from typing import Any

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.partition.state import Clusters


def update_partition(weights: Any, atoms: Any, clusters: Clusters, moves: Any, rng: Generator) -> None:
    """Recompute the moments of `clusters`, and run the moves that marginalize the weights and atoms."""
    raise NotImplementedError("Only compiled code calls this.")


def update_weights(weights: Any, clusters: Clusters, full_sweep: bool, rng: Generator) -> None:
    """Update the weights and their hyperparameters, and list the slots whose atoms must be sampled.

    Unless `full_sweep` is set, the weights and atoms to which no unit can be allocated remain marginalized.
    """
    raise NotImplementedError("Only compiled code calls this.")


def sample_labels(weights: Any, atoms: Any, clusters: Clusters, scratch: MixtureScratch, rng: Generator) -> None:
    """Resample the labels given the weights and atoms."""
    raise NotImplementedError("Only compiled code calls this.")


def get_unit_weight(weights: Any, clusters: Clusters, unit: int, slot: int) -> float:
    """Return the mixture weight of the occupied `slot` for `unit`. Valid after `update_weights`."""
    raise NotImplementedError("Only compiled code calls this.")


def resume_weights(weights: Any, clusters: Clusters) -> None:
    """Recompute derived values after Python has set the state, with `clusters.order` equal to the identity."""
    raise NotImplementedError("Only compiled code calls this.")


def record_weights(weights: Any, clusters: Clusters, state: np.ndarray, labels: np.ndarray) -> int:
    """Serialize the weights to `state`, fill `labels` (which may be empty), and return the length written to `state`.

    On return, `clusters.order` and `clusters.positions` map between slots and the model's component indices.
    """
    raise NotImplementedError("Only compiled code calls this.")


def begin_split_merge(weights: Any, clusters: Clusters, rng: Generator) -> float:
    """Switch to the untruncated prior, and return the log ratio of the labels' truncated to untruncated prior."""
    raise NotImplementedError("Only compiled code calls this.")


def compute_split_log_prior(weights: Any, clusters: Clusters, slots: Any, cluster_count: int, rng: Generator) -> float:
    """Return the log prior ratio of splitting `slots[2]` into `slots[:2]`, from `cluster_count` clusters.

    Also set whatever state `weights` has for the proposal slots among `slots`.
    """
    raise NotImplementedError("Only compiled code calls this.")


def commit_proposal_weights(weights: Any, clusters: Clusters, proposal_slot: int, slot: int) -> None:
    """Copy the state that `weights` has for an accepted proposal from `proposal_slot` to `slot`."""
    raise NotImplementedError("Only compiled code calls this.")


def end_split_merge(
    weights: Any, clusters: Clusters, truncation_log_ratio: float, labels_changed: bool, rng: Generator
) -> bool:
    """Propose stick positions, and return whether the truncation correction accepts them and all the attempts."""
    raise NotImplementedError("Only compiled code calls this.")
