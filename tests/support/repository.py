"""The repository's packages and source files."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


ALLOWED_IMPORTS = {
    "datasets": set(),
    "models": set(),
    "diagnostics": set(),
    "kernels": set(),
    "compiler": {"models", "kernels"},
    "predictive": {"models", "kernels", "compiler"},
    "sampling": {"models", "diagnostics", "kernels", "compiler", "predictive"},
    "posterior": {"models", "diagnostics", "kernels", "compiler", "predictive", "sampling"},
    "cli": {"datasets", "models", "diagnostics", "sampling", "posterior"},
}


SOURCE_FILES = sorted(path for package in ALLOWED_IMPORTS for path in (ROOT / package).rglob("*.py"))
