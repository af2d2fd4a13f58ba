"""One sweep of the Gibbs sampler, and the compiled loop that runs sweeps and records draws.

A mixture's sweep is the blocked Gibbs sampler of Ishwaran and James (2001), JASA 96, 161-173: the weights given the
labels, the atoms given the labels, and the labels given both. Collapsed moves on the partition come first.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.components.interface import record_atoms, resume_atoms, update_atoms
from stickbreak.kernels.components.multivariate_normal import MultivariateBlock
from stickbreak.kernels.components.normal import NormalBlock
from stickbreak.kernels.components.poisson import PoissonBlock
from stickbreak.kernels.components.student_t import StudentTBlock, update_student_t
from stickbreak.kernels.jit.decorators import entry_point, implements, inlined
from stickbreak.kernels.likelihood.row_mixture import MixtureScratch
from stickbreak.kernels.partition.split_merge import PartitionMoves
from stickbreak.kernels.partition.state import Clusters
from stickbreak.kernels.trace import write_ordered_rows, write_vector
from stickbreak.kernels.weights.interface import (
    record_weights,
    resume_weights,
    sample_labels,
    update_partition,
    update_weights,
)


class MixtureSampler(NamedTuple):
    """The state and workspace of a chain, except for its components."""

    weights: Any
    clusters: Clusters
    scratch: MixtureScratch
    moves: PartitionMoves


class Trace(NamedTuple):
    """Preallocated draws: the flattened `states`, and each unit's stick position in `labels` (may have no columns)."""

    states: np.ndarray
    labels: np.ndarray


def run_sweep(atoms: Any, sampler: MixtureSampler, full_sweep: bool, rng: Generator) -> None:
    """Update every block once. With `full_sweep`, also sample the weights and atoms of inactive empty slots."""
    raise NotImplementedError("Only compiled code calls this.")


@implements(run_sweep, (NormalBlock, MultivariateBlock, PoissonBlock), inline=True)
def _run_mixture_sweep(atoms: Any, sampler: MixtureSampler, full_sweep: bool, rng: Generator) -> None:
    update_partition(sampler.weights, atoms, sampler.clusters, sampler.moves, rng)
    update_weights(sampler.weights, sampler.clusters, full_sweep, rng)
    update_atoms(atoms, sampler.clusters, rng)
    sample_labels(sampler.weights, atoms, sampler.clusters, sampler.scratch, rng)


@implements(run_sweep, StudentTBlock, inline=True)
def _run_student_t_sweep(atoms: Any, sampler: MixtureSampler, full_sweep: bool, rng: Generator) -> None:
    update_student_t(atoms, sampler.clusters.order, rng)


ROW_BLOCKS = NormalBlock, MultivariateBlock, PoissonBlock, StudentTBlock


@implements(resume_atoms, ROW_BLOCKS, inline=True)
def _resume_atoms(block: Any) -> None:
    """Do nothing: the Python caller keeps `block.values` up to date."""


@implements(record_atoms, ROW_BLOCKS, inline=True)
def _record_atoms(block: Any, order: np.ndarray, state: np.ndarray, offset: int) -> int:
    return write_vector(state, write_ordered_rows(state, offset, block.kernel.table, order), block.shared)


@inlined
def record_draw(atoms: Any, sampler: MixtureSampler, state: np.ndarray, labels: np.ndarray) -> int:
    """Write the current draw to `state` and `labels`, and return the number of values written to `state`."""
    offset = record_weights(sampler.weights, sampler.clusters, state, labels)
    return record_atoms(atoms, sampler.clusters.order, state, offset)


@entry_point
def run_sweeps(
    atoms: Any, sampler: MixtureSampler, trace: Trace, start: int, stop: int, thin: int, resume: bool, rng: Generator
) -> None:
    """Run the sweeps in `range(start, stop)`, and record every `thin`-th in `trace`.

    Sweeps with a negative index are warm-up and are not recorded. Set `resume` if Python has changed the state.
    """
    if resume:
        resume_weights(sampler.weights, sampler.clusters)
        resume_atoms(atoms)
    for sweep_index in range(start, stop):
        full_sweep = sweep_index >= 0 and (sweep_index + 1) % thin == 0
        run_sweep(atoms, sampler, full_sweep, rng)
        if full_sweep:
            record_draw(atoms, sampler, trace.states[sweep_index // thin], trace.labels[sweep_index // thin])
