"""The log density of one row, compiled to bytecode that the interpreter runs on blocks of rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from stickbreak.compiler.ir.expressions import (
    OPCODES,
    Graph,
    Node,
    emit_bytecode,
    evaluate_nodes,
    get_registers,
    list_ancestors,
    merge_masks,
)
from stickbreak.compiler.ir.lowering import Unroller
from stickbreak.kernels.likelihood.families import ROW_BLOCK_SIZE
from stickbreak.kernels.likelihood.row_mixture import allocate_aligned
from stickbreak.kernels.math.interpreter import OP_FILL, OP_LOAD, FormulaKernel


class RowProgram:
    """The log density of `dist`, whose scalar inputs are a component's `columns` and a row's fixed and random inputs.

    Terms that depend only on the component are evaluated once per block of rows. Terms that depend only on the response
    and `fixed_row_inputs` are precomputed and appended to the values. Parameter checks are left to the caller.
    """

    def __init__(
        self, dist: Variable, columns: Sequence[Variable], fixed: Sequence[Variable], random: Sequence[Variable]
    ) -> None:
        graph, self.value, self.inputs = Graph(), pt.dscalar(), [*columns, *fixed, *random]
        self.expression = pm.logp(dist, self.value, warn_rvs=False)
        self.columns, self.fixed_row_inputs, self.random_row_inputs = (
            [graph.add_input() for _ in variables] for variables in (columns, fixed, random)
        )
        self.y = graph.add_input()
        nodes = map(np.asarray, (*self.columns, *self.fixed_row_inputs, *self.random_row_inputs, self.y))
        self.result = (
            Unroller(graph, dict(zip((*self.inputs, self.value), nodes, strict=True)))
            .lower_to_nodes(self.expression)
            .item()
        )
        data_mask, row_mask = (
            merge_masks([self.y, *self.fixed_row_inputs]),
            merge_masks([self.y, *self.fixed_row_inputs, *self.random_row_inputs]),
        )
        row_nodes = [node for node in list_ancestors([self.result], row_mask) if node.dependency_mask & ~data_mask]
        operands = dict.fromkeys([*(operand for node in row_nodes for operand in node.operands), self.result])
        self.derived = [
            node for node in operands if node.dependency_mask & data_mask and not node.dependency_mask & ~data_mask
        ]
        self.prelude = emit_bytecode(list_ancestors(node for node in operands if not node.dependency_mask & row_mask))
        self.instructions, self.n_buffers = _emit_buffer_bytecode(
            row_nodes, self.result, [*self.random_row_inputs, *self.derived]
        )
        self.registers = graph.create_registers()

    def prepare_values(self, y: np.ndarray, fixed: Sequence[Any] = (), random: Sequence[Any] = ()) -> np.ndarray:
        """Return the kernel's values: the response, `random_row_inputs`, and the terms precomputed from the data."""
        derived = evaluate_nodes(
            self.derived, {self.y: y.astype(float)} | dict(zip(self.fixed_row_inputs, fixed, strict=True))
        )
        return np.array(np.broadcast_arrays(y, *random, *derived), dtype=float, order="C")

    def create_kernel(self, table: np.ndarray, n_components: int) -> FormulaKernel:
        """Return a `FormulaKernel` for `table`, with its own registers and buffers."""
        buffers = allocate_aligned(self.n_buffers, ROW_BLOCK_SIZE, np.float64)
        return FormulaKernel(
            table,
            n_components,
            get_registers(self.columns),
            self.prelude,
            self.registers.copy(),
            self.instructions,
            buffers,
        )

    def compute_log_density(
        self, y: Any, columns: Iterable[Any], fixed: Iterable[Any], random: Iterable[Any]
    ) -> np.ndarray:
        """Evaluate the log density with NumPy."""
        inputs = zip(
            [self.y, *self.columns, *self.fixed_row_inputs, *self.random_row_inputs],
            [y * 1.0, *columns, *fixed, *random],
            strict=True,
        )
        return evaluate_nodes([self.result], dict(inputs))[0]


def _emit_buffer_bytecode(nodes: list[Node], result: Node, loaded_nodes: list[Node]) -> tuple[np.ndarray, int]:
    """Return bytecode on row buffers, and the buffer count. A buffer is reused after its last use."""
    last_use = {operand: node for node in nodes for operand in node.operands}
    instructions, buffers, free_buffers = list[list[int]](), dict[Node, int](), list[int]()

    def emit_instruction(node: Node, op: int, *operands: int) -> None:
        buffers[node] = free_buffers.pop() if free_buffers else len(buffers) + len(free_buffers)
        instructions.append([op, buffers[node], *(*operands, *operands, *operands)[:3]])

    def ensure_buffer(node: Node) -> int:
        if node not in buffers:
            emit_instruction(
                node, *((OP_LOAD, 1 + loaded_nodes.index(node)) if node in loaded_nodes else (OP_FILL, node.register))
            )
        return buffers[node]

    for node in nodes:
        emit_instruction(node, OPCODES[node.op], *[ensure_buffer(operand) for operand in node.operands])
        free_buffers.extend(
            buffers.pop(operand) for operand in dict.fromkeys(node.operands) if last_use[operand] is node
        )
    ensure_buffer(result)
    return np.array(instructions, np.uint32).ravel(), len(buffers) + len(free_buffers)
