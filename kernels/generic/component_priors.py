"""Component priors in bytecode: their log density, the parameters that they determine, and prior draws."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stickbreak.kernels.constants import SPAN_PARAMETERS, SPAN_PRIOR, SPAN_PRIOR_DRAW
from stickbreak.kernels.jit.decorators import as_index, inlined, kernel
from stickbreak.kernels.math.interpreter import INSTRUCTION_SIZE, OP_SAMPLE_NORMAL, OP_SAMPLE_UNIFORM, run_bytecode
from stickbreak.kernels.math.random_variates import sample_normal, sample_truncated_gamma


class Bytecode(NamedTuple):
    """The register file of a model's IR graph, and the instructions that operate on it.

    Attributes
    ----------
    spans
        One row per span: its start and stop in `instructions`, and the register of its result.
    coordinate_registers, draw_registers
        One row per component coordinate, and per coordinate with a prior draw: its table column and its register.
    parameter_registers
        The registers of the table's last columns: one row for all components, or one row per component.
    """

    registers: np.ndarray
    instructions: np.ndarray
    spans: np.ndarray
    coordinate_registers: np.ndarray
    draw_registers: np.ndarray
    parameter_registers: np.ndarray


@inlined
def run_span(bytecode: Bytecode, span: int) -> float:
    """Run the instructions of `span` and return its result. NaN and +inf become -inf, a density of zero."""
    run_bytecode(bytecode.instructions, bytecode.spans[span, 0], bytecode.spans[span, 1], bytecode.registers)
    result = bytecode.registers[bytecode.spans[span, 2]]
    return result if result < np.inf else -np.inf


@inlined
def load_coordinates(bytecode: Bytecode, table: np.ndarray, slot: int) -> None:
    """Copy the coordinates of `slot` from `table` into their registers."""
    for j in range(len(bytecode.coordinate_registers)):
        bytecode.registers[bytecode.coordinate_registers[j, 1]] = table[slot, bytecode.coordinate_registers[j, 0]]


@kernel
def compute_component_log_prior(bytecode: Bytecode, table: np.ndarray, slot: int) -> float:
    """Return the log prior density of the coordinates of `slot`."""
    load_coordinates(bytecode, table, slot)
    return run_span(bytecode, SPAN_PRIOR)


@kernel
def update_parameters(bytecode: Bytecode, table: np.ndarray, slot: int) -> None:
    """Recompute the parameter columns of `table[slot]` from its coordinates."""
    load_coordinates(bytecode, table, slot)
    run_span(bytecode, SPAN_PARAMETERS)
    row, parameter_count = (
        min(as_index(slot), len(bytecode.parameter_registers) - 1),
        bytecode.parameter_registers.shape[1],
    )
    for j in range(parameter_count):
        table[slot, table.shape[1] - parameter_count + j] = bytecode.registers[bytecode.parameter_registers[row, j]]


@kernel
def run_random_instructions(bytecode: Bytecode, start: int, stop: int, rng: Generator) -> None:
    """Run the instructions from offset `start` to `stop`, including those that draw random variates."""
    registers, instructions = bytecode.registers, bytecode.instructions
    for offset in range(start, stop, INSTRUCTION_SIZE):
        if instructions[offset] >= OP_SAMPLE_UNIFORM:
            run_bytecode(instructions, start, offset, registers)
            start = offset + INSTRUCTION_SIZE
            if instructions[offset] <= OP_SAMPLE_NORMAL:
                registers[instructions[offset + 1]] = (
                    sample_normal(rng) if instructions[offset] == OP_SAMPLE_NORMAL else rng.random()
                )
            else:
                shape, bound = registers[instructions[offset + 2]], registers[instructions[offset + 3]]
                registers[instructions[offset + 1]] = (
                    sample_truncated_gamma(rng, shape, bound) if 0 < shape < np.inf and bound > 0 else np.nan
                )
    run_bytecode(instructions, start, stop, registers)


@kernel
def sample_empty_components(bytecode: Bytecode, table: np.ndarray, slots: np.ndarray, rng: Generator) -> None:
    """Draw the coordinates of `slots` from their prior, if they have any, and update their parameters."""
    for slot in slots:
        load_coordinates(bytecode, table, slot)
        run_random_instructions(bytecode, bytecode.spans[SPAN_PRIOR_DRAW, 0], bytecode.spans[SPAN_PRIOR_DRAW, 1], rng)
        for j in range(len(bytecode.draw_registers)):
            table[slot, bytecode.draw_registers[j, 0]] = bytecode.registers[bytecode.draw_registers[j, 1]]
        update_parameters(bytecode, table, slot)
