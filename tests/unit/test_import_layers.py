"""Imports between packages run one way, and no directory grows past a readable size."""

import ast
from collections import Counter

from stickbreak.kernels import constants
from stickbreak.models.blocks import random_functions
from support.repository import ALLOWED_IMPORTS, ROOT, SOURCE_FILES

MAX_FILE_COUNT = 32


def find_imported_packages(file):
    modules = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, file
            modules |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
    return {module.split(".")[1] for module in modules if module.startswith("stickbreak.")}


def test_each_package_imports_only_lower_layers():
    for file in SOURCE_FILES:
        package = file.relative_to(ROOT).parts[0]
        assert find_imported_packages(file) <= ALLOWED_IMPORTS[package] | {package}, file


def test_no_source_directory_is_too_large():
    assert max(Counter(file.parent for file in SOURCE_FILES).values()) <= MAX_FILE_COUNT


def test_kernels_and_models_agree_on_the_minimum_log_scale():
    """Neither package imports the other."""
    assert constants.MIN_LOG_SCALE == random_functions.MIN_LOG_SCALE
