"""A register-based interpreter for the bytecode that is generated from parts of a model's graph.

Bytecode is data, so one compiled interpreter serves every model. Each instruction is five numbers: the opcode, the
result register, and three operand registers, of which the operation may use fewer.
"""

from math import cos, erf, erfc, expm1, floor, log1p, pi
from typing import Any, NamedTuple

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from scipy import special
from scipy.special import cython_special

from stickbreak.kernels.jit.decorators import as_index, implements, inlined, kernel
from stickbreak.kernels.likelihood.families import compute_log_density
from stickbreak.kernels.math.elementary import exp_full_range, lgamma_full_range, log_full_range

INSTRUCTION_SIZE, MAX_PACKED_REGISTERS = 5, 256

# The operation of each opcode. Opcodes below OP_SQRT can be vectorized.
OPERATIONS: tuple[Any, ...] = (
    *(np.add, np.subtract, np.multiply, np.divide, np.less, np.less_equal, np.equal, np.minimum, np.maximum),
    *(np.where, np.log, np.exp, np.log1p, special.gammaln, np.sqrt, np.abs, np.power, np.expm1, special.expit),
    *(np.logaddexp, np.floor, np.cos, special.erf, special.erfc, special.erfcx, special.ndtri, special.i0e),
    *(special.gammainc, special.gammaincc, special.gammaincinv, special.betainc, special.betaincinv),
    *("uniform", "normal", "gamma", "fill", "load"),
)
(
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_EQUAL,
    OP_MINIMUM,
    OP_MAXIMUM,
    OP_WHERE,
    OP_LOG,
    OP_EXP,
    OP_LOG1P,
    OP_GAMMALN,
) = range(14)
(
    OP_SQRT,
    OP_ABS,
    OP_POWER,
    OP_EXPM1,
    OP_EXPIT,
    OP_LOGADDEXP,
    OP_FLOOR,
    OP_COS,
    OP_ERF,
    OP_ERFC,
    OP_ERFCX,
    OP_NDTRI,
    OP_I0E,
) = range(14, 27)
(
    OP_GAMMAINC,
    OP_GAMMAINCC,
    OP_GAMMAINCINV,
    OP_BETAINC,
    OP_BETAINCINV,
    OP_SAMPLE_UNIFORM,
    OP_SAMPLE_NORMAL,
    OP_SAMPLE_GAMMA,
    OP_FILL,
    OP_LOAD,
) = range(27, 37)


def _link_scipy_function(name: str, operand_count: int) -> Any:
    """Link SciPy's function `name` by symbol, so that cached code resolves it. Pass 0 as its extra last argument."""
    expected_signature = f'"double ({"double, " * operand_count}int'
    for exported_name, capsule in cython_special.__pyx_capi__.items():
        if exported_name.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name and expected_signature in repr(
            capsule
        ):
            add_symbol(f"stickbreak_{name}", get_cython_function_address(cython_special.__name__, exported_name))
    return types.ExternalFunction(f"stickbreak_{name}", types.float64(*[types.float64] * operand_count, types.intc))


_erfcx, _ndtri, _i0e = (_link_scipy_function(name, 1) for name in ("erfcx", "ndtri", "i0e"))
_gammainc, _gammaincc, _gammaincinv = (
    _link_scipy_function(name, 2) for name in ("gammainc", "gammaincc", "gammaincinv")
)
_betainc, _betaincinv = (_link_scipy_function(name, 3) for name in ("betainc", "betaincinv"))


@inlined
def _apply_vectorizable_op(op: int, a: float, b: float, c: float) -> float:
    if op == OP_ADD:
        return a + b
    if op == OP_SUBTRACT:
        return a - b
    if op == OP_MULTIPLY:
        return a * b
    if op == OP_DIVIDE:
        return a / b
    if op == OP_LESS:
        return 1.0 if a < b else 0.0
    if op == OP_LESS_EQUAL:
        return 1.0 if a <= b else 0.0
    if op == OP_EQUAL:
        return 1.0 if a == b else 0.0
    if op == OP_MINIMUM:
        return a if (a < b) | (a != a) else b
    if op == OP_MAXIMUM:
        return a if (a > b) | (a != a) else b
    if op == OP_WHERE:
        return b if a != 0 else c
    if op == OP_LOG:
        return log_full_range(a)
    if op == OP_EXP:
        return exp_full_range(a)
    if op == OP_LOG1P:
        return log_full_range(1 + a) + (((a - ((1 + a) - 1)) / (1 + a)) if abs(a) < 0.5 else 0.0)
    return lgamma_full_range(a)


@kernel
def _apply_scalar_op(op: int, a: float, b: float, c: float) -> float:
    if op == OP_SQRT:
        return np.sqrt(a)
    if op == OP_ABS:
        return abs(a)
    if op == OP_POWER:
        return a**b
    if op == OP_EXPM1:
        return expm1(a)
    if op == OP_EXPIT:
        return 1 / (1 + np.exp(-a))
    if op == OP_LOGADDEXP:
        return a if a == b and abs(a) == np.inf else max(a, b) + log1p(np.exp(-abs(a - b)))
    if op == OP_FLOOR:
        return float(floor(a)) if abs(a) < 1e18 else a
    if op == OP_COS:
        return cos(a)
    if op == OP_ERF:
        return erf(a)
    if op == OP_ERFC:
        return erfc(a)
    if op == OP_ERFCX:
        return _erfcx(a, 0)
    if op == OP_NDTRI:
        return _ndtri(a, 0)
    if op == OP_I0E:
        return _i0e(a, 0)
    if op == OP_GAMMAINC:
        return _gammainc(a, b, 0)
    if op == OP_GAMMAINCC:
        return _gammaincc(a, b, 0)
    if op == OP_GAMMAINCINV:
        return _gammaincinv(a, b, 0)
    return _betainc(a, b, c, 0) if op == OP_BETAINC else _betaincinv(a, b, c, 0)


@kernel
def run_bytecode(instructions: np.ndarray, start: int, stop: int, registers: Any) -> None:
    """Run `instructions`, which may have any numeric dtype, from offset `start` to `stop`."""
    for offset in range(start, stop, INSTRUCTION_SIZE):
        unsigned_offset = np.uint64(offset)
        op, a = (
            as_index(instructions[unsigned_offset]),
            registers[np.uint32(instructions[unsigned_offset + np.uint64(2)])],
        )
        b, c = (
            registers[np.uint32(instructions[unsigned_offset + np.uint64(3)])],
            registers[np.uint32(instructions[unsigned_offset + np.uint64(4)])],
        )
        registers[np.uint32(instructions[unsigned_offset + np.uint64(1)])] = (
            _apply_vectorizable_op(op, a, b, c) if op < OP_SQRT else _apply_scalar_op(op, a, b, c)
        )


@intrinsic
def _allocate_stack_registers(typing: Any) -> Any:
    def allocate(context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(types.float64), size=MAX_PACKED_REGISTERS)

    return types.CPointer(types.float64)(), allocate


@kernel
def run_packed_bytecode(packed: np.ndarray, value: float) -> float:
    """Evaluate the scalar function in `packed` at `value`. NaN and +inf become -inf.

    `packed` holds the register count, the result register, the registers and the instructions. Register 0 is the input.
    The registers are copied to the stack, since chains share `packed`.
    """
    registers, register_count = _allocate_stack_registers(), int(packed[0])
    for register in range(register_count):
        registers[register] = packed[2 + register] if register else value
    run_bytecode(packed, 2 + register_count, len(packed), registers)
    return registers[int(packed[1])] if registers[int(packed[1])] < np.inf else -np.inf


class FormulaKernel(NamedTuple):
    """The log density of any family, as a scalar `prelude` for row-invariant terms and `instructions` on row buffers.

    Attributes
    ----------
    table
        One row per slot, ending with the formula's inputs. Rows from `n_components` on are proposal slots, which start
        with the mean and variance of a normal approximation to `values[0]`.
    input_registers
        The register of each of those inputs.
    instructions
        Bytecode whose operands are `buffers`. `OP_FILL` fills a buffer from a register, and `OP_LOAD` from `values`.
    """

    table: np.ndarray
    n_components: int
    input_registers: np.ndarray
    prelude: np.ndarray
    registers: np.ndarray
    instructions: np.ndarray
    buffers: np.ndarray


@implements(compute_log_density, FormulaKernel)
def _compute_formula_log_density(
    kernel: Any, component: int, log_weight: float, values: np.ndarray, start: int, out: np.ndarray
) -> None:
    row, y = kernel.table[component], values[0, start:]
    if component >= kernel.n_components:
        log_peak, half_precision = log_weight - 0.5 * np.log(2 * pi * row[1]), 0.5 / row[1]
        for i in range(len(out)):
            out[i] = log_peak - half_precision * (y[i] - row[0]) ** 2
    else:
        buffer = kernel.buffers[run_row_program(kernel, component, values, start, len(out))]
        for i in range(len(out)):
            out[i] = log_weight + buffer[i] if buffer[i] < np.inf else -np.inf


@kernel
def run_row_program(kernel: Any, component: int, values: np.ndarray, start: int, row_count: int) -> int:
    """Compute the log density of `component` at `row_count` rows from `start` on, and return its buffer's index."""
    instructions, buffers, first_column = (
        kernel.instructions,
        kernel.buffers,
        kernel.table.shape[1] - len(kernel.input_registers),
    )
    for index in range(len(kernel.input_registers)):
        kernel.registers[kernel.input_registers[index]] = kernel.table[component, first_column + index]
    run_bytecode(kernel.prelude, 0, len(kernel.prelude), kernel.registers)
    for index in range(0, len(instructions), INSTRUCTION_SIZE):
        op, out = instructions[index], buffers[instructions[index + 1]]
        if op == OP_FILL:
            value = kernel.registers[instructions[index + 2]]
            for i in range(row_count):
                out[i] = value
        elif op == OP_LOAD:
            source = values[instructions[index + 2], start:]
            for i in range(row_count):
                out[i] = source[i]
        else:
            _apply_op_to_buffers(
                op,
                row_count,
                out,
                buffers[instructions[index + 2]],
                buffers[instructions[index + 3]],
                buffers[instructions[index + 4]],
            )
    return instructions[len(instructions) - INSTRUCTION_SIZE + 1]


@inlined
def _map_op(op: int, row_count: int, out: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    for i in range(row_count):
        out[i] = _apply_vectorizable_op(op, a[i], b[i], c[i])


@inlined
def _apply_op_to_buffers(op: int, row_count: int, out: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """Dispatch on `op` outside the loop, which is vectorized only if its opcode is a compile-time constant."""
    args, opcode = (row_count, out, a, b, c), as_index(op)
    if opcode == OP_ADD:
        _map_op(OP_ADD, *args)
    elif opcode == OP_SUBTRACT:
        _map_op(OP_SUBTRACT, *args)
    elif opcode == OP_MULTIPLY:
        _map_op(OP_MULTIPLY, *args)
    elif opcode == OP_DIVIDE:
        _map_op(OP_DIVIDE, *args)
    elif opcode == OP_WHERE:
        _map_op(OP_WHERE, *args)
    elif opcode == OP_LESS:
        _map_op(OP_LESS, *args)
    elif opcode == OP_LESS_EQUAL:
        _map_op(OP_LESS_EQUAL, *args)
    elif opcode == OP_EQUAL:
        _map_op(OP_EQUAL, *args)
    elif opcode == OP_MAXIMUM:
        _map_op(OP_MAXIMUM, *args)
    elif opcode == OP_MINIMUM:
        _map_op(OP_MINIMUM, *args)
    elif opcode == OP_LOG:
        _map_op(OP_LOG, *args)
    elif opcode == OP_EXP:
        _map_op(OP_EXP, *args)
    elif opcode == OP_LOG1P:
        _map_op(OP_LOG1P, *args)
    elif opcode == OP_GAMMALN:
        _map_op(OP_GAMMALN, *args)
    else:
        for i in range(row_count):
            out[i] = _apply_scalar_op(opcode, a[i], b[i], c[i])
