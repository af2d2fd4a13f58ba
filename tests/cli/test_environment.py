"""Running where the home directory is unwritable, or the standard output is not UTF-8."""

import ast
import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from stickbreak.cli.main import main

PRINT_COMPILE_DIRECTORY = """
import stickbreak.{package}, pytensor
print(directory := pytensor.config.base_compiledir, oct(directory.stat().st_mode & 0o777), sep="\\n")
"""


def import_with_unwritable_home(tmp_path, package, **variables):
    """Return PyTensor's compile directory and its permissions in a new process that imports `package`."""
    (home := tmp_path / "home").touch()  # A regular file in place of a directory is unwritable even for root.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTENSOR", "XDG_"))}
    environment |= {"HOME": str(home), "TMPDIR": str(tmp_path)} | variables
    command = [sys.executable, "-P", "-c", PRINT_COMPILE_DIRECTORY.format(package=package)]
    directory, permissions = subprocess.check_output(command, env=environment, text=True).splitlines()
    return Path(directory), permissions


@pytest.mark.parametrize("package", ["models", "sampling", "posterior"])
def test_an_unwritable_home_gets_a_private_temporary_compile_directory(package, tmp_path):
    directory, permissions = import_with_unwritable_home(tmp_path, package)
    assert (directory.parent, permissions) == (tmp_path, "0o700")
    assert not directory.exists()


def test_a_configured_compile_directory_overrides_the_temporary_one(tmp_path):
    (tmp_path / "scratch").mkdir()
    (config_file := tmp_path / "pytensorrc").write_text(f"[global]\nbase_compiledir = {tmp_path / 'scratch'}")
    assert import_with_unwritable_home(tmp_path, "models", PYTENSORRC=str(config_file))[0] == tmp_path / "scratch"


def run_with_cp1252_stdout(monkeypatch, *arguments, is_terminal=False):
    """Return the bytes that the command writes to a standard output that is opened as on Windows."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(stream, "isatty", lambda: is_terminal)
    monkeypatch.setattr(sys, "stdout", stream)
    assert main(list(map(str, arguments))) in (0, 3)
    return stream.buffer.getvalue()


def test_a_redirected_template_parses(monkeypatch):
    assert ast.parse(script := run_with_cp1252_stdout(monkeypatch, "template", "nested_dp"))
    assert "Rodríguez".encode() in script


def test_a_terminal_keeps_its_encoding(monkeypatch):
    output = run_with_cp1252_stdout(monkeypatch, "template", "nested_dp", is_terminal=True)
    assert "Rodríguez".encode("cp1252") in output


def test_redirected_predictions_keep_their_labels(tmp_path, monkeypatch):
    table = pd.DataFrame({"city": ["Łódź", "東京", "Köln"] * 10, "y": [0.37 * index % 2 for index in range(30)]})
    table.to_csv(data_file := tmp_path / "data.csv", index=False)
    options = ["--y", "y", "--x", "city", "--draws", 10, "--max-sweeps", 50, "--out", tmp_path / "results"]
    assert "東京".encode() in run_with_cp1252_stdout(monkeypatch, "fit", "linear_regression", data_file, *options)
    output = run_with_cp1252_stdout(monkeypatch, "predict", *(tmp_path / "results").glob("*.nc"), data_file)
    assert list(pd.read_csv(io.BytesIO(output))["city"]) == list(table["city"])
