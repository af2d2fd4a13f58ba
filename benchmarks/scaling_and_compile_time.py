"""Scaling with rows, with columns (against scikit-learn) and with cores, and first fits with empty caches.

Name benchmarks as arguments to run only those.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from mixture_fit_time import time_fit
from sklearn.mixture import BayesianGaussianMixture

from stickbreak import datasets, diagnostics, models, posterior

COMPILE_ONLY_OPTIONS = {"draws": 2, "tune": 0, "thin": 1, "extend": False}
FIRST_FIT_SCRIPT = """
import sys
from stickbreak import datasets, diagnostics, models, sampling
entry = models.CATALOGUE[sys.argv[1]]
model = getattr(models, sys.argv[1])(**entry.arguments(datasets.load(entry.data)))
idata = sampling.sample(model, random_seed=1, progressbar=False)
diagnostics.waic(idata)
print(idata["posterior"].attrs["sampling_time"])
"""


def create_example_builder(name):
    entry = models.CATALOGUE[name]
    return partial(getattr(models, name), **entry.arguments(datasets.load(entry.data)))


def time_full_fit(build_model, **options):
    """Time a default fit with its convergence diagnostics and WAIC, excluding compilation."""
    time_fit(build_model, **COMPILE_ONLY_OPTIONS)
    start_time = time.perf_counter()
    _, model, idata = time_fit(build_model, **{"random_seed": 1} | options)
    passed, _ = diagnostics.convergence(idata).ok, diagnostics.waic(idata)
    seconds, sampling_seconds = time.perf_counter() - start_time, idata["posterior"].attrs["sampling_time"]
    return (
        {"seconds": seconds, "sweeps_s": sampling_seconds, "other_s": seconds - sampling_seconds, "passed": passed},
        model,
        idata,
    )


def measure_overlapping_fit(row_count, seed):
    build_model = partial(models.dp_mixture, datasets.simulate_mixture(row_count, random_seed=seed).data)
    return time_full_fit(build_model)[0] | {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def measure_in_subprocesses(cases):
    """Fit each of `cases` in a separate process, to measure its peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return pd.DataFrame(
            {case: pool.submit(measure_overlapping_fit, *case).result() for case in cases}
        ).T.infer_objects()


def many_rows():
    return measure_in_subprocesses([(10_000, 11), (100_000, 11), (100_000, 12), (100_000, 13)])


def million_rows():
    return measure_in_subprocesses([(1_000_000, 14)])


def many_columns():
    """Fit 20,000 rows of 10 columns and score 10,000 more. scikit-learn uses 20 components and five initializations."""
    rows = {}
    for cluster_count, separation in ((8, 8.0), (12, 3.0)):
        options = {"clusters": cluster_count, "columns": 10, "separation": separation, "random_seed": 11}
        simulation = datasets.simulate_clusters(30_000, **options)
        train, test = simulation.data[:20_000], simulation.data[20_000:]
        start_time = time.perf_counter()
        baseline = BayesianGaussianMixture(n_components=20, n_init=5, random_state=1).fit(train)
        baseline_row = {"peer_s": time.perf_counter() - start_time, "peer_converged": baseline.converged_}
        stickbreak_row, model, idata = time_full_fit(partial(models.dp_mixture, train))
        scores = posterior.log_score(model, idata, test).values
        gains = pd.Series(scores - baseline.score_samples(test))
        score_row = {
            "gain": gains.mean(),
            "se": gains.sem(),
            "loss": np.mean(np.log(simulation.density(test)) - scores),
        }
        rows[cluster_count, separation] = (
            stickbreak_row
            | baseline_row
            | {"time_ratio": stickbreak_row["seconds"] / baseline_row["peer_s"]}
            | score_row
        )
    return pd.DataFrame.from_dict(rows, orient="index")


def two_cores():
    """Return the ratio of the time on one thread to the time on two."""
    builders = {
        name: create_example_builder(name)
        for name in ("dp_mixture", "dp_regression", "dp_fda", "nested_dp", "probit_sbp")
    }
    builders["10,000 rows"] = partial(models.dp_mixture, datasets.simulate_mixture(10_000, random_seed=11).data)
    rows = {}
    for name, build_model in builders.items():
        one_core, two_core = (time_full_fit(build_model, cores=cores)[0] for cores in (1, 2))
        rows[name] = {key: one_core[key] / two_core[key] for key in ("sweeps_s", "seconds")} | {
            "two_cores_s": two_core["seconds"]
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def overhead():
    return pd.DataFrame.from_dict(
        {name: time_full_fit(create_example_builder(name))[0] for name in models.CATALOGUE}, orient="index"
    )


def first_fits():
    """Time a process from its start to WAIC, for one model of each compiled sampler. Set ONLY to name others."""
    names, rows = "dp_mixture dp_anova hdp_fda hdp_mixture independent_dps nested_dp probit_sbp kernel_sbp ddp lda", {}
    for name in os.environ.get("ONLY", names).split():
        with tempfile.TemporaryDirectory() as cache_directory:
            cache_variables = {
                "NUMBA_CACHE_DIR": f"{cache_directory}/numba",
                "PYTENSOR_FLAGS": f"base_compiledir={cache_directory}/pytensor",
            }
            for key in ("empty caches", "later process"):
                start_time, command = time.perf_counter(), [sys.executable, "-c", FIRST_FIT_SCRIPT, name]
                process = subprocess.run(command, env=os.environ | cache_variables, check=True, capture_output=True)
                rows.setdefault(name, {"sweeps_s": float(process.stdout)})[key] = time.perf_counter() - start_time
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for benchmark in (many_rows, million_rows, many_columns, two_cores, overhead, first_fits):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{benchmark.__name__}\n{benchmark().round(4).to_string()}", flush=True)
