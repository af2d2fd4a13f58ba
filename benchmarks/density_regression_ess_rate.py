"""Density regression of `mcycle`: effective samples per CPU-second, compared with JAGS, NIMBLE and NUTS.

The metric is that of `group_ess_rate.py`, on the quantities of the convergence diagnostics for predictions. Name models
as arguments to run only those.
"""

import sys
from functools import partial

import numpy as np

from baselines import bugs_density_models as density_bugs
from baselines import runners
from stickbreak import datasets, models

BUILDERS = {
    "probit_sbp": partial(models.probit_sbp, truncation=10),
    "probit_sbp, linear": partial(models.probit_sbp, gating="linear", truncation=10),
    "kernel_sbp": partial(models.kernel_sbp, truncation=20),
    "ddp": partial(models.ddp, truncation=20),
    "mixture_of_experts": models.mixture_of_experts,
}


def build_model(name):
    mcycle = datasets.load("mcycle")
    # The baselines have no variance floor, so with constant weights an expert could collapse onto repeated values.
    jitter = np.random.default_rng(0).uniform(-0.65, 0.65, len(mcycle)) * (name == "ddp")
    return BUILDERS[name](mcycle["acceleration"] + jitter, mcycle["time"], resolution=0)


if __name__ == "__main__":
    comparison = runners.SamplerComparison(
        build_model,
        density_bugs.generate_code,
        density_bugs.extract_data,
        density_bugs.sample_initial_values,
        "predictions",
        thin=40,
    )
    comparison.compare_samplers(sys.argv[1:] or BUILDERS)
