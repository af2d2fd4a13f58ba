"""Joint Metropolis-Hastings update of a hyperparameter and the unused components of a `TailSpec`.

The hyperparameter takes a random-walk step, and the components past the last occupied one are proposed from their prior
at its new value. Their prior density cancels, so the move targets the conditional with them integrated out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import ALL_SLOTS, SPAN_ALL_SHARED, SPAN_TAIL
from stickbreak.kernels.generic.component_priors import run_random_instructions, run_span, update_parameters
from stickbreak.kernels.generic.shared_variables import (
    STEP_REGISTER,
    STEP_SHARED_SPAN,
    compute_adaptation_rate,
    compute_rows_log_likelihood,
)
from stickbreak.kernels.jit.decorators import inlined
from stickbreak.kernels.math.random_variates import sample_index, sample_normal
from stickbreak.kernels.mcmc.metropolis import accept_proposal, tune_step_size
from stickbreak.kernels.partition.state import SLOTS_OCCUPIED, Clusters, get_slot_list
from stickbreak.kernels.partition.sufficient_statistics import MOMENTS_COUNT


class TailResampler(NamedTuple):
    """The schedule steps of the tail's hyperparameters, and the scales of their random-walk proposals.

    Attributes
    ----------
    draw_registers
        One row per tail coordinate: its component, its register, and the register of its prior draw.
    saved_registers
        The registers before the proposal.
    """

    step_indices: np.ndarray
    proposal_scales: np.ndarray
    draw_registers: np.ndarray
    saved_registers: np.ndarray


@inlined
def _compute_log_target(block: Any, clusters: Clusters, tail_start: int) -> float:
    """Return the log posterior minus the log prior density of the components from `tail_start` on."""
    generic, bytecode = block.generic, block.generic.bytecode
    total = run_span(bytecode, SPAN_ALL_SHARED)
    for k in range(tail_start, len(clusters.order)):
        total -= bytecode.registers[bytecode.spans[SPAN_TAIL + k, 2]]
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        update_parameters(bytecode, block.kernel.table, slot)
        if len(generic.log_weights):
            total += clusters.moments[slot, MOMENTS_COUNT] * bytecode.registers[generic.log_weights[slot]]
    return total + compute_rows_log_likelihood(block, clusters, ALL_SLOTS, generic.index_pool[:0])


@inlined
def resample_tail(block: Any, clusters: Clusters, rng: Generator) -> None:
    """Update one randomly chosen hyperparameter jointly with the tail."""
    generic, resampler, bytecode, tail_start = block.generic, block.tail_resampler, block.generic.bytecode, 0
    if not len(resampler.step_indices):
        return
    for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
        tail_start = max(tail_start, slot + 1)
    index, log_ratio = sample_index(rng, len(resampler.step_indices)), 0.0
    for is_proposed in range(2):
        log_ratio = _compute_log_target(block, clusters, tail_start) - log_ratio
        if not is_proposed:
            for register in range(len(bytecode.registers)):
                resampler.saved_registers[register] = bytecode.registers[register]
            bytecode.registers[generic.steps[resampler.step_indices[index], STEP_REGISTER]] += (
                resampler.proposal_scales[index] * sample_normal(rng)
            )
            run_span(bytecode, generic.steps[resampler.step_indices[index], STEP_SHARED_SPAN])
            run_random_instructions(
                bytecode,
                bytecode.spans[SPAN_TAIL + tail_start - 1, 1],
                bytecode.spans[SPAN_TAIL + len(clusters.order) - 1, 1],
                rng,
            )
            for row in range(len(resampler.draw_registers)):
                if resampler.draw_registers[row, 0] >= tail_start:
                    bytecode.registers[resampler.draw_registers[row, 1]] = bytecode.registers[
                        resampler.draw_registers[row, 2]
                    ]
    is_accepted = log_ratio < np.inf and accept_proposal(rng, log_ratio)
    if not is_accepted:
        for register in range(len(bytecode.registers)):
            bytecode.registers[register] = resampler.saved_registers[register]
        for slot in get_slot_list(clusters, SLOTS_OCCUPIED):
            update_parameters(bytecode, block.kernel.table, slot)
    adaptation_rate = compute_adaptation_rate(generic.sweep_counters)
    tune_step_size(resampler.proposal_scales, index, is_accepted, 0.25, adaptation_rate, np.inf)
