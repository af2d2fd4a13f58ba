"""Flush-to-zero mode for subnormal numbers, on which Intel processors are about 100 times slower."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stickbreak.kernels.jit.decorators import inlined

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
MXCSR_FTZ_DAZ = 0x8040
"""The MXCSR register's flush-to-zero bit (for results) and denormals-are-zero bit (for operands)."""


@intrinsic
def _update_mxcsr(typing_context: Any, keep_mask: Any, set_mask: Any) -> Any:
    """Set this thread's MXCSR to `MXCSR & keep_mask | set_mask`, and return its old value. No-op unless on x86."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        if not IS_X86:
            return arguments[0]
        pointer = cgutils.alloca_once(builder, ir.IntType(32))
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse.stmxcsr"), [pointer])
        old_mode = builder.load(pointer)
        builder.store(builder.or_(builder.and_(old_mode, arguments[0]), arguments[1]), pointer)
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse.ldmxcsr"), [pointer])
        return old_mode

    return types.int32(types.int32, types.int32), codegen


@inlined
def flush_subnormals() -> int:
    """Enable flushing on this thread, and return the old mode, which the caller must restore before Python resumes."""
    return _update_mxcsr(-1, MXCSR_FTZ_DAZ)


@inlined
def restore_subnormal_mode(mode: int) -> None:
    """Restore the `mode` that `flush_subnormals` returned."""
    _update_mxcsr(0, mode)
