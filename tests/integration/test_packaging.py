"""The dependency bounds, and installation from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from support.repository import ALLOWED_IMPORTS, ROOT


def test_dependency_bounds_admit_the_tested_versions_and_exclude_incompatible_ones():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    specifiers = {requirement.name: requirement.specifier for requirement in map(Requirement, dependencies)}
    assert all(version(name) in specifier for name, specifier in specifiers.items())
    assert "2025.8.0" not in specifiers["xarray"]
    major, minor, *_ = version("numba").split(".")
    assert f"{major}.{int(minor) + 1}" not in specifiers["numba"]


@pytest.mark.slow
def test_the_wheel_is_complete_and_runs_outside_the_checkout(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info"))
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(installed)
    expected = {
        file.relative_to(source)
        for package in ALLOWED_IMPORTS
        for file in (source / package).rglob("*")
        if file.is_file()
    }
    assert {
        file.relative_to(installed / "stickbreak") for file in installed.glob("stickbreak/**/*") if file.is_file()
    } == expected
    assert {path.name.split("-")[0] for path in installed.iterdir()} == {"stickbreak"}

    code = "import sys, stickbreak.cli.main as m; print(m.__file__); sys.exit(m.main())"
    command = [sys.executable, "-c", code, "template", "dp_mixture", "--priors"]
    process = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(installed)}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(str(installed))
    assert "pm.InverseGamma" in process.stdout


@pytest.mark.slow
def test_the_command_runs_after_installation_from_a_git_url(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        subprocess.run(["git", *arguments], cwd=source, check=True, capture_output=True)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", installed]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *options, f"git+{source.as_uri()}"], check=True)
    process = subprocess.run(
        [installed / "bin" / "stickbreak", "fit", "linear_regression", "wages", "--y", "wage", "--x", "age"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(installed)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "Predictions: converged" in process.stdout
    assert any(installed.rglob("*.nbc")), "the kernels of the installed copy were not compiled"
