"""A digest of everything that numba compiles into a kernel, other than its argument types.

numba checks only the source file of the cached function. Its callees are in other files, and every global that they
read, including a constant imported from outside `kernels`, is frozen into the machine code.
"""

import hashlib
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

PACKAGE_ROOT = Path(__file__).parents[2]
KERNEL_FILES = sorted((PACKAGE_ROOT / "kernels").rglob("[!.]*.py"))
# Read at import, so that a file edited while this process runs cannot label the old code with the new digest.
SOURCE_DIGEST = hashlib.sha256(b"".join(file.read_bytes() for file in KERNEL_FILES)).hexdigest()


def compute_kernel_digest() -> str:
    """Hash the source and the global values of all kernel modules, and the versions of the compiler's libraries."""
    global_values = [
        (module.__name__, name, describe_value(value))
        for module in import_kernel_modules()
        for name, value in vars(module).items()
        if not name.startswith("__") and not isinstance(value, ModuleType)
    ]
    versions = [library.__version__ for library in (numba, llvmlite, np)]
    return hashlib.sha256(repr((SOURCE_DIGEST, versions, global_values)).encode()).hexdigest()


def import_kernel_modules() -> list[ModuleType]:
    """Import every kernel module, so that the digest does not depend on which ones the process has imported."""
    paths = (file.relative_to(PACKAGE_ROOT).with_suffix("") for file in KERNEL_FILES)
    return [import_module(".".join(["stickbreak", *path.parts]).removesuffix(".__init__")) for path in paths]


def describe_value(value: Any) -> Any:
    """Return a description of a global or of a numba type whose `repr` is the same in every process.

    Functions and classes are described by name, and named tuple classes also by their fields.
    """
    match value:
        case None | int() | float() | complex() | str() | bytes() | slice() | Enum() | np.generic() | np.dtype():
            return repr(value)
        case np.ndarray():
            return value.dtype, value.shape, value.tolist()
        case tuple():
            return describe_value(type(value)), [describe_value(item) for item in value]
        case numba.types.BaseTuple():
            return describe_value(getattr(value, "instance_class", tuple)), describe_value(tuple(value.types))
        case numba.types.Type():
            return str(value)
        case type() if issubclass(value, tuple) and hasattr(value, "_fields"):
            defaults = tuple(vars(value).get("_field_defaults", {}).values())
            return value.__module__, value.__qualname__, value._fields, describe_value(defaults)
        case _:
            return getattr(value, "__module__", None), getattr(value, "__name__", None)
