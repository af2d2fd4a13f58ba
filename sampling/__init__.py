"""Fitting a model: the plan, its audit, and the compiled sampler."""

import stickbreak.models.compile_directory  # noqa: F401  (must precede any import of PyTensor)
from stickbreak.sampling.api import sample
from stickbreak.sampling.monitoring.mixtures import monitor
from stickbreak.sampling.planner import Plan, plan

__all__ = ["Plan", "monitor", "plan", "sample"]
