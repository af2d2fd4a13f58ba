"""Decorators that compile functions, dispatch on a block's type, and cache machine code on disk."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable

from stickbreak.kernels.jit.caching import cache_on_disk
from stickbreak.kernels.jit.pipeline import DeferredCompiler, EntryCompiler

# Kernels never allocate, so numba's reference counting, which would double the cost of a small sweep, is off.
JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
KERNEL_JIT_OPTIONS = JIT_OPTIONS | {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": DeferredCompiler,
}
KERNEL_JIT_OPTIONS["forceinline"] = False  # If unset, the callees of an inlined function would inherit True.

# Slots are unsigned, which avoids numba's negative-index check. `as_index` casts one to int64 for arithmetic.
as_index: Any = np.int64


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Make `function` callable from compiled code."""
    return register_jitable(**KERNEL_JIT_OPTIONS)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but always inline `function`. Use it where passing the arguments costs more than the body."""
    return register_jitable(**KERNEL_JIT_OPTIONS | {"forceinline": True})(function)


def view_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a `function` that returns an array view. Without reference counts, numba must inline it."""
    return numba.njit(inline="always")(function)


def reduction_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but let LLVM reassociate the sums in `function` so that they vectorize."""
    return register_jitable(**KERNEL_JIT_OPTIONS | {"fastmath": {"contract", "reassoc", "nsz"}})(function)


def implements[F: Callable[..., Any]](
    generic: Callable[..., Any], block_class: type | tuple[type, ...], inline: bool = False
) -> Callable[[F], F]:
    """Register a function as the overload of `generic` for a first argument of named tuple type `block_class`."""

    def decorate(function: F) -> F:
        def select_implementation(block: Any, *arguments: Any) -> F | None:
            return function if issubclass(block.instance_class, block_class) else None

        overload(generic, jit_options=KERNEL_JIT_OPTIONS | {"forceinline": inline}, strict=False)(select_implementation)
        return function

    return decorate


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile `function` to be called from Python and run without the GIL, and cache it on disk."""
    return cache_on_disk(numba.njit(nogil=True, pipeline_class=EntryCompiler, **JIT_OPTIONS)(function))
