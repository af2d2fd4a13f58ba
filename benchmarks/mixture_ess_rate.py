"""Effective samples of the cluster count per CPU-second, compared with NIMBLE and NUTS.

The model has standardized data, alpha = 1, 25 components, variance ~ InverseGamma(2, 0.2) and mu ~ Normal(0, variance /
0.1). Each sampler's time covers warm-up, sweeps and storing draws on one thread, and excludes compilation. "whole call"
adds the rest of `sample`, which has no counterpart in the baselines: parsing and auditing the graph, the pointwise
likelihood, WAIC's sums and the monitored quantities.
"""

import time

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from arviz_stats.base import array_stats

from baselines import runners
from stickbreak import datasets, models, sampling

SEED = 1
FIT_COUNT = 25


def build_benchmark_model(y):
    with pm.Model() as model:
        w = models.stick_breaking("w", 1.0, 25)
        variance = pm.InverseGamma("variance", 2.0, 0.2, shape=25)
        mu = pm.Normal("mu", 0.0, pt.sqrt(variance / 0.1), shape=25)
        pm.NormalMixture("y", w, mu, pt.sqrt(variance), observed=pm.Data("response", y))
    return model


def run_stickbreak(model, thin):
    """Pool `FIT_COUNT` fits of the default size. Return the cluster counts, sampling seconds and total seconds."""
    options = {"tune": 50, "thin": thin, "extend": False, "progressbar": False, "cores": 1}
    sampling.sample(model, **options)
    counts, sampling_seconds, start_time = [], 0.0, time.process_time()
    for seed in range(FIT_COUNT):
        draws = sampling.sample(model, random_seed=seed, **options).posterior
        counts.append(draws["n_clusters"].values)
        sampling_seconds += draws.attrs["sampling_time"]
    return np.concatenate(counts), sampling_seconds, time.process_time() - start_time


def compute_ess_rate(counts, seconds):
    ess = float(array_stats.ess(counts, method="bulk"))
    return {
        "mean": counts.mean(),
        "mcse": counts.std() / np.sqrt(ess),
        "r_hat": float(array_stats.rhat(counts)),
        "ess": ess,
        "cpu_s": seconds,
        "ess_per_s": ess / seconds,
    }


def standardize_column(column):
    return ((column - column.mean()) / column.std()).to_numpy()


# For each data set: the data, stickbreak's thinning, and NIMBLE's sweep count. Both discard about 5% as warm-up.
CASES = {
    "galaxies": (standardize_column(datasets.load("galaxies")["velocity"]), 2, 40_000),
    "overlapping, n = 1,000": (
        standardize_column(datasets.simulate_mixture(1_000, random_seed=SEED).data["y"]),
        10,
        10_000,
    ),
}


def main():
    for name, (y, thin, sweep_count) in CASES.items():
        model = build_benchmark_model(y)
        counts, sampling_seconds, total_seconds = run_stickbreak(model, thin)
        runs = {"stickbreak": (counts, sampling_seconds), "stickbreak, whole call": (counts, total_seconds)}
        runs["NIMBLE"], (idata, seconds) = (
            runners.run_nimble_crp(y, sweep_count, sweep_count // 20, SEED),
            runners.run_nuts(model, SEED),
        )
        runs["NUTS"] = idata.posterior["n_clusters"].values, seconds
        table = pd.DataFrame({sampler: compute_ess_rate(*run) for sampler, run in runs.items()}).T
        table["our_ratio"] = table.loc["stickbreak", "ess_per_s"] / table["ess_per_s"]
        differences = table["mean"] - table.loc["stickbreak", "mean"]
        table["z_of_mean"] = differences / np.hypot(table["mcse"], table.loc["stickbreak", "mcse"])
        print(f"\n{name}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
