"""The command's entry point and exit codes. Slow imports are deferred until the arguments are parsed."""

import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from stickbreak.cli.arguments import COMMANDS_WITH_BUILDER_OPTIONS, create_parser

EXIT_BAD_INPUT, EXIT_NOT_CONVERGED, EXIT_INTERRUPTED = 2, 3, 130
COMMAND_MODULES = {"fit": "fit", "compare": "fit", "predict": "predict", "warmup": "warmup"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    configure_output_encoding()
    try:
        options, extra_arguments = create_parser().parse_known_args(arguments)
        if extra_arguments and options.command not in COMMANDS_WITH_BUILDER_OPTIONS:
            raise ValueError(f"unrecognized arguments: {' '.join(extra_arguments)}")
        options.extra_arguments = extra_arguments
        command = import_and_freeze(f"stickbreak.cli.commands.{COMMAND_MODULES.get(options.command, 'template')}")
        return 0 if command.run(options) else EXIT_NOT_CONVERGED
    except (ValueError, OSError) as error:
        print(f"stickbreak: {' '.join(str(error).split())}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def configure_output_encoding() -> None:
    """Write UTF-8 to files and pipes, whatever the locale. A terminal keeps its encoding and shows escapes."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def import_and_freeze(name: str) -> ModuleType:
    """Import the module `name`, and exclude the imported objects from later garbage collections."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
            import_module("pytensor").config.traceback__limit = 0  # Tracebacks take 10% of graph construction time.
        finally:
            gc.freeze()
            gc.set_threshold(20_000)
            gc.enable()
    return sys.modules[name]
