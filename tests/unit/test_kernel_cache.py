"""The disk cache of compiled kernels: its key, concurrent writers, damaged files and unwritable directories."""

import ast
import inspect
import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

from support.repository import ROOT, SOURCE_FILES

KERNEL_DIRECTORY = ROOT / "kernels"
IMPORTS = "from stickbreak.kernels.jit.decorators import entry_point, kernel\n"
CALL_ENTRY = """
from stickbreak.kernels.caller import scale
print(*[scale(value) for value in {arguments}], sum(scale.stats.cache_hits.values()))
"""
PAUSE_BEFORE_EACH_WRITE = """
import os, sys
def pause_and_replace(*paths, replace=os.replace):
    print("paused", flush=True)
    sys.stdin.readline()
    replace(*paths)
os.replace = pause_and_replace
"""


class ToyPackage:
    """A `stickbreak` with the real cache, and an entry point that multiplies by a callee's constant."""

    def __init__(self, directory):
        self.directory, self.package_root = directory, directory / "stickbreak"
        self.write_module("__init__", "")
        self.write_module("constants", "FACTOR = 2")
        for name in ("decorators", "pipeline", "caching", "cache_key"):
            self.write_module(f"kernels/jit/{name}", (KERNEL_DIRECTORY / "jit" / f"{name}.py").read_text())
        self.write_callee("FACTOR")
        source = "from .nested.callee import get_factor\n@entry_point\ndef scale(x): return x * get_factor()"
        self.write_module("kernels/caller", IMPORTS + source)

    def write_module(self, name, source):
        file = self.package_root / f"{name}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)

    def write_callee(self, expression):
        source = f"from stickbreak.constants import FACTOR\n@kernel\ndef get_factor(): return {expression}"
        self.write_module("kernels/nested/callee", IMPORTS + source)

    def start_process(self, arguments, setup="", **environment):
        command = [sys.executable, "-B", "-c", setup + CALL_ENTRY.format(arguments=arguments)]
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | environment
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.directory, env=environment, text=True, **pipes)

    def call_entry(self, arguments=(1,), setup="", **environment):
        """Return the results, followed by the number of cache hits, from a new process."""
        return self.start_process(arguments, setup, **environment).communicate(timeout=120)[0].strip()


@pytest.fixture
def toy_package(tmp_path):
    return ToyPackage(tmp_path)


def test_an_edited_callee_is_not_served_from_the_cache(toy_package):
    assert [toy_package.call_entry(), toy_package.call_entry()] == ["2 0", "2 1"]
    toy_package.write_callee("FACTOR + 1")
    assert toy_package.call_entry() == "3 0"


def test_an_edited_constant_outside_the_kernel_directories_is_not_served_from_the_cache(toy_package):
    assert toy_package.call_entry() == "2 0"
    toy_package.write_module("constants", "FACTOR = 5")
    assert toy_package.call_entry() == "5 0"
    toy_package.write_module("constants", "FACTOR = 5\nUNRELATED = 1")
    assert toy_package.call_entry() == "5 1"


def test_interleaved_first_compilations_keep_both_signatures(toy_package):
    first, second = (toy_package.start_process([value], PAUSE_BEFORE_EACH_WRITE) for value in (1, 0.25))
    assert [first.stdout.readline(), second.stdout.readline()] == ["paused\n"] * 2
    print(file=first.stdin, flush=True)
    first.stdout.readline()
    second.communicate(timeout=120)
    first.communicate(timeout=120)
    assert toy_package.call_entry([0.25, 1]) == "0.5 2 2"


def test_damaged_cache_files_are_replaced(toy_package):
    toy_package.call_entry([1, 0.25])
    truncated, zeroed = sorted(toy_package.package_root.rglob("*.nbc"))
    truncated.write_bytes(truncated.read_bytes()[:100])
    zeroed.write_bytes((content := zeroed.read_bytes())[:500] + bytes(500) + content[1000:])
    assert [toy_package.call_entry([1, 0.25]), toy_package.call_entry([1, 0.25])] == ["2 0.5 0", "2 0.5 2"]


def test_a_failed_cache_write_does_not_fail_the_call(toy_package):
    setup = "import os\ndef fail(*paths): raise OSError(28, 'No space left on device')\nos.replace = fail"
    assert toy_package.call_entry(setup=setup) == "2 0"


def test_kernels_run_without_a_writable_cache_directory(toy_package):
    # A regular file in place of a directory is unwritable even for root.
    (blocker := toy_package.package_root / "kernels" / "__pycache__").touch()
    assert toy_package.call_entry(HOME=str(blocker), XDG_CACHE_HOME=str(blocker)) == "2 0"


def test_every_kernel_is_in_a_kernel_directory_and_uses_the_kernel_cache():
    sources = {file: file.read_text() for file in SOURCE_FILES}
    kernel_files = [file for file, source in sources.items() if "kernels.jit.decorators import" in source]
    assert kernel_files
    assert all(file.is_relative_to(KERNEL_DIRECTORY) for file in kernel_files)
    assert [file.name for file, source in sources.items() if "cache=True" in source] == ["caching.py"]


def find_kernel_globals(module):
    """Return the globals that the compiled functions of `module` read, annotations excluded."""
    nodes = ast.walk(ast.parse(Path(module.__file__).read_text()))
    functions = [
        node
        for node in nodes
        if isinstance(node, ast.FunctionDef)
        and set(map(ast.unparse, node.decorator_list)) - {"classmethod", "staticmethod", "property"}
    ]
    roots = [root for function in functions for root in (*function.body, *function.args.defaults)]
    names = {node.id for root in roots for node in ast.walk(root) if isinstance(node, ast.Name)}
    return {name: value for name, value in vars(module).items() if name in names}


def perturb_constant(value):
    """Return a value that differs slightly from `value`, or None if `value` is not a constant."""
    if isinstance(value, tuple):
        return (*value[:-1], perturb_constant(value[-1]))
    if inspect.isclass(value) and hasattr(value, "_fields"):
        return namedtuple(value.__name__, (*value._fields, "extra"), module=value.__module__)
    return value + 1 if isinstance(value, int | float | np.number | np.ndarray) else None


def test_the_cache_key_covers_every_global_that_a_kernel_reads(monkeypatch):
    from stickbreak.kernels.jit import cache_key

    modules, constant_count = cache_key.import_kernel_modules(), 0
    module_names = {module.__name__ for module in modules}
    for module in modules:
        monkeypatch.setattr(cache_key, "import_kernel_modules", lambda module=module: [module])
        digest = cache_key.compute_kernel_digest()
        for name, value in find_kernel_globals(module).items():
            if (perturbed := perturb_constant(value)) is None:
                # Code, or a namespace: only the name is hashed, so it must be a library's or in a kernel directory.
                origin = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
                assert origin in module_names or not origin.startswith("stickbreak"), (module.__name__, name)
                continue
            constant_count += 1
            with monkeypatch.context() as patch:
                patch.setattr(module, name, perturbed)
                assert cache_key.compute_kernel_digest() != digest, (module.__name__, name)
    assert constant_count > 100


def test_the_cache_key_is_the_same_in_every_process():
    from stickbreak.kernels.jit.cache_key import compute_kernel_digest

    code = "from stickbreak.kernels.jit.cache_key import *; print(compute_kernel_digest())"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == compute_kernel_digest()
