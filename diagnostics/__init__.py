"""Convergence diagnostics, WAIC, LOO and model comparison. All take a fit alone, without its model."""

from stickbreak.diagnostics.comparison import Comparison, compare
from stickbreak.diagnostics.convergence_checks import ConvergenceWarning, Verdict, convergence
from stickbreak.diagnostics.criteria import loo, waic

__all__ = ["Comparison", "ConvergenceWarning", "Verdict", "compare", "convergence", "loo", "waic"]
