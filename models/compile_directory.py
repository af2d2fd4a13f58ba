"""A temporary compile directory for PyTensor, whose import fails if its default directory is not writable.

Each package that imports PyTensor imports this module first.
"""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

CONFIG_FILE_NAME = "stickbreak.pytensorrc"


def is_default_directory_writable() -> bool:
    """Return whether PyTensor can create or write its default ``base_compiledir``."""
    directory = Path(os.path.expanduser("~/.pytensor"))
    if sys.platform == "win32" and "LOCALAPPDATA" in os.environ:
        directory = Path(os.environ["LOCALAPPDATA"], "PyTensor")
    return os.access(next(filter(os.path.exists, [directory, *directory.parents]), directory), os.W_OK | os.X_OK)


def configure_temporary_directory() -> None:
    """Make the default ``base_compiledir`` a new directory that only this user can access, and delete it at exit.

    The setting goes in the configuration file of lowest precedence, so the user's own files and ``PYTENSOR_FLAGS``
    override it. Child processes inherit it through ``PYTENSORRC``.
    """
    directory = tempfile.mkdtemp(prefix="stickbreak-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    config_file = Path(directory, CONFIG_FILE_NAME)
    config_file.write_text(f"[global]\nbase_compiledir = {directory}\n", encoding="locale")
    default_files = ["~/.pytensorrc", *["~/.pytensorrc.txt"] * (sys.platform == "win32")]
    user_files = os.environ.get("PYTENSORRC", os.pathsep.join(default_files))
    os.environ["PYTENSORRC"] = os.pathsep.join([str(config_file), user_files])


if CONFIG_FILE_NAME not in os.environ.get("PYTENSORRC", "") and not is_default_directory_writable():
    configure_temporary_directory()
