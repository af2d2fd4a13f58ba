"""The functions that a component family implements for the sweep and the cluster moves.

A block has a `kernel` and the `values` that it reads. `kernel.table` has one row per slot, followed by
`PROPOSAL_SLOT_COUNT` rows for proposals. A block depends on the clusters only through their moments.
"""

from typing import Any

import numpy as np
from numba.extending import overload
from numpy.random import Generator

from stickbreak.kernels.jit.decorators import KERNEL_JIT_OPTIONS

PROPOSAL_SLOT_COUNT = 3
_ROW_EVIDENCE_CLASSES: set[type] = set()


def get_dimension(block: Any) -> int:
    """Return the number of columns whose moments are tracked, or zero if `values` are only summed."""
    raise NotImplementedError("Only compiled code calls this.")


def compute_log_evidence(block: Any, moments: np.ndarray, slot: int, prior_index: int, rng: Generator) -> float:
    """Return the log marginal likelihood of the rows in `slot`, under the prior of component `prior_index`.

    Factors that depend on a single row may be omitted. A parameter that cannot be marginalized is read from row `slot`
    of `kernel.table`, and the result is then its log importance weight. In a proposal slot it is sampled first.
    """
    raise NotImplementedError("Only compiled code calls this.")


def prepare_evidence(block: Any, clusters: Any, allocator: Any, slots: Any, rng: Generator) -> None:
    """Prepare `compute_log_evidence` for two clusters and their union, in a family that needs more than moments."""
    raise NotImplementedError("Only compiled code calls this.")


def declare_row_evidence[T: type](block_class: T) -> T:
    """Declare that the evidence of `block_class` needs the rows, so that it implements `prepare_evidence`."""
    _ROW_EVIDENCE_CLASSES.add(block_class)
    return block_class


@overload(prepare_evidence, jit_options=KERNEL_JIT_OPTIONS | {"forceinline": True}, strict=False)
def _overload_prepare_evidence(block: Any, *arguments: Any) -> Any:
    return (
        None if block.instance_class in _ROW_EVIDENCE_CLASSES else lambda block, clusters, allocator, slots, rng: None
    )


def has_moment_evidence(block: Any) -> bool:
    """Return whether `compute_log_evidence` needs only the moments, and no call to `prepare_evidence`."""
    raise NotImplementedError("Only compiled code calls this.")


@overload(has_moment_evidence, jit_options=KERNEL_JIT_OPTIONS | {"forceinline": True}, strict=False)
def _overload_has_moment_evidence(block: Any) -> Any:
    uses_moments = block.instance_class not in _ROW_EVIDENCE_CLASSES
    return lambda block: uses_moments


def fit_proposal(block: Any, moments: np.ndarray, slot: int, rng: Generator) -> None:
    """Set the parameters of proposal `slot` to estimates from its `moments`. A split uses them to allocate rows."""
    raise NotImplementedError("Only compiled code calls this.")


def update_atoms(block: Any, clusters: Any, rng: Generator) -> None:
    """Update the occupied atoms, the shared parameters with empty atoms marginalized, and the required empty atoms."""
    raise NotImplementedError("Only compiled code calls this.")


def resume_atoms(block: Any) -> None:
    """Recompute all derived values of `block` after Python has set its state."""
    raise NotImplementedError("Only compiled code calls this.")


def record_atoms(block: Any, order: np.ndarray, state: np.ndarray, offset: int) -> int:
    """Write the state of `block` to `state` at `offset`, with the slots in `order`, and return the end offset."""
    raise NotImplementedError("Only compiled code calls this.")


def append_proposal_slots(table: np.ndarray) -> np.ndarray:
    """Return `table` with `PROPOSAL_SLOT_COUNT` copies of its first row appended."""
    return np.concatenate([table, np.repeat(table[:1], PROPOSAL_SLOT_COUNT, axis=0)])
