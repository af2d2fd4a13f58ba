"""Decomposition of an expression with one entry per row into an offset plus a sparse matrix times a few nodes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum
from scipy import sparse

from stickbreak.compiler.graph.queries import find_parents, get_core_op, has_real_arithmetic
from stickbreak.compiler.ir.expressions import MAX_NODES, Node, get_registers
from stickbreak.compiler.ir.lowering import DATA_MOVEMENT_OPS, FIRST_INPUT, Unroller, trace_source_indices


class AffineArray(NamedTuple):
    """An array as `offset` plus sparse `factors`, with one row per entry and one column per node register."""

    offset: np.ndarray
    factors: Any

    def select_entries(self, indices: np.ndarray) -> AffineArray:
        """Return the entries at the flat `indices`."""
        return AffineArray(self.offset.ravel()[indices], self.factors[indices.ravel()])

    def broadcast(self, shape: tuple[int, ...]) -> AffineArray:
        """Broadcast the entries to `shape`."""
        return self.select_entries(np.broadcast_to(np.arange(self.offset.size).reshape(self.offset.shape), shape))

    def apply_matrix(self, matrix: Any, shape: tuple[int, ...]) -> AffineArray:
        """Multiply the flattened entries by `matrix`, and reshape the result to `shape`."""
        return AffineArray((matrix @ self.offset.ravel()).reshape(shape), sparse.csr_array(matrix @ self.factors))


@dataclass(frozen=True)
class SparseDesign:
    """Concatenated expressions, as `offset + matrix @ coefficients`. `matrix` is in CSC format."""

    offset: np.ndarray
    matrix: Any
    coefficients: list[Node]

    @classmethod
    def from_expressions(
        cls, unroller: Unroller, expressions: Sequence[Variable], n_rows: int, free_rvs: Collection[Variable]
    ) -> SparseDesign:
        """Decompose `expressions`, each of which has `n_rows` entries or one for all rows."""
        parts = [_lower_affine(unroller, expression, free_rvs).broadcast((n_rows,)) for expression in expressions]
        matrix = sparse.vstack([sparse.csr_array((0, MAX_NODES)), *(part.factors for part in parts)], format="csr")
        matrix.eliminate_zeros()
        used_registers, columns = np.unique(matrix.indices, return_inverse=True)
        matrix = sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], len(used_registers))).tocsc()
        offset = np.array([part.offset for part in parts]).reshape(len(parts), n_rows)
        return cls(offset, matrix, [unroller.graph.nodes[register] for register in used_registers])


def _lower_affine(unroller: Unroller, expression: Variable, free_rvs: Collection[Variable]) -> AffineArray:
    """Decompose `expression` through its linear operations, and lower their operands to nodes."""
    if not find_parents(expression, free_rvs):
        offset = np.asarray(unroller(expression), dtype=float)
        return AffineArray(offset, sparse.csr_array((offset.size, MAX_NODES)))
    if (
        expression not in free_rvs
        and has_real_arithmetic(expression)
        and (affine := _lower_linear_op(unroller, expression, free_rvs))
    ):
        return affine
    registers = get_registers(unroller.lower_to_nodes(expression))
    factors = sparse.csr_array(
        (np.ones(registers.size), registers.ravel(), np.arange(registers.size + 1)), (registers.size, MAX_NODES)
    )
    return AffineArray(np.zeros(registers.shape), factors)


def _lower_linear_op(unroller: Unroller, expression: Variable, free_rvs: Collection[Variable]) -> AffineArray | None:
    node, name = expression.owner, type(get_core_op(expression)).__name__
    random_indices = [index for index, variable in enumerate(node.inputs) if find_parents(variable, free_rvs)]
    if isinstance(node.op, Elemwise) and name in ("Add", "Sub", "Neg"):
        parts = [_lower_affine(unroller, variable, free_rvs) for variable in node.inputs]
        shape, signs = np.broadcast_shapes(*(part.offset.shape for part in parts)), np.ones(len(parts))
        signs[-1], parts = (1 if name == "Add" else -1), [part.broadcast(shape) for part in parts]
        return AffineArray._make(
            sum(sign * part[index] for sign, part in zip(signs, parts, strict=True)) for index in range(2)
        )
    is_scaling = isinstance(node.op, Elemwise) and (name == "Mul" or (name == "TrueDiv" and random_indices == [0]))
    is_data_movement, is_matrix_product = (
        DATA_MOVEMENT_OPS.get(name) == FIRST_INPUT and random_indices == [0],
        name == "Dot" and expression.ndim == 2,
    )
    if len(random_indices) > 1 or not (is_scaling or is_data_movement or is_matrix_product or isinstance(node.op, Sum)):
        return None
    inner = _lower_affine(unroller, node.inputs[random_indices[0]], free_rvs)
    constant_inputs, shape = (
        [unroller(variable) for index, variable in enumerate(node.inputs) if index != random_indices[0]],
        inner.offset.shape,
    )
    if is_data_movement:
        return inner.select_entries(
            trace_source_indices(node, [inner.offset, *constant_inputs], FIRST_INPUT)[1][expression.index]
        )
    if is_scaling:
        *factors, _ = np.broadcast_arrays(*constant_inputs, inner.offset)
        factor = np.prod(factors, axis=0, dtype=float) ** (1 if name == "Mul" else -1)
        return inner.broadcast(factor.shape).apply_matrix(sparse.diags_array(factor.ravel()), factor.shape)
    if is_matrix_product and random_indices == [1]:
        return inner.apply_matrix(
            sparse.kron(constant_inputs[0], sparse.eye_array(shape[1])), (len(constant_inputs[0]), shape[1])
        )
    if is_matrix_product:
        return inner.apply_matrix(
            sparse.kron(sparse.eye_array(shape[0]), constant_inputs[0].T), (shape[0], constant_inputs[0].shape[1])
        )
    reduced = inner.offset.sum(axis=node.op.axis, keepdims=True)
    targets = np.broadcast_to(np.arange(reduced.size).reshape(reduced.shape), shape).ravel()
    summation_matrix = sparse.csr_array((np.ones(len(targets)), (targets, np.arange(len(targets)))))
    return inner.apply_matrix(summation_matrix, inner.offset.sum(axis=node.op.axis).shape)
