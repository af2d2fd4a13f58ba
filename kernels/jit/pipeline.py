"""Compiler pipelines that optimize a kernel only as part of the entry point that calls it.

numba optimizes each function together with its callees, and emits machine code for all of them. So a kernel five calls
deep is compiled six times, which took 80% of the compile time of a first fit. Python never calls a kernel directly, so
here its LLVM IR is only retained for linking.
"""

import gc
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

MAX_INLINE_INSTRUCTIONS = 300
"""A kernel with more instructions is marked `noinline`, since LLVM's time is superlinear in a function's size."""


class DeferredLibrary(JITCodeLibrary):
    """A code library that is linked into its callers without module optimization, and emits no machine code."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for shared_function, function in zip(self._shared_module.functions, self._final_module.functions, strict=True):
            if not function.is_declaration:
                shared_function.linkage = (
                    Linkage.linkonce_odr if function.linkage == Linkage.external else function.linkage
                )
                function.linkage = Linkage.available_externally


class EntryLibrary(JITCodeLibrary):
    """The code library of an entry point. Its kernels get private linkage, so that LLVM removes unused arguments.

    Internal linkage would expose their symbols in the process, and other compiled code would call them with the
    original argument list.
    """

    def _optimize_final_module(self) -> None:
        for function in (
            candidate for candidate in self._final_module.functions if candidate.linkage == Linkage.linkonce_odr
        ):
            function.linkage, instruction_count = (
                Linkage.private,
                sum(len([*block.instructions]) for block in function.blocks),
            )
            if instruction_count > MAX_INLINE_INSTRUCTIONS and b"alwaysinline" not in b" ".join(function.attributes):
                function.add_function_attribute("noinline")
        super()._optimize_final_module()


class DeferredCompiler(Compiler):
    """numba's compiler pipeline, with a `DeferredLibrary` as its output."""

    library_class: type[JITCodeLibrary] = DeferredLibrary

    def compile_extra(self, func: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()  # As numba does for the libraries that it creates.
        return super().compile_extra(func)


class EntryCompiler(DeferredCompiler):
    """The pipeline for an `EntryLibrary`. It disables garbage collection, which would add 10% to the compile time."""

    library_class = EntryLibrary

    def compile_extra(self, func: Any) -> Any:
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if was_gc_enabled:
                gc.enable()
