"""Density regression: default fits of real data, scaling with the row count, and held-out prediction.

Name benchmarks as arguments to run only those. Set GESTATION to the Collaborative Perinatal Project's table, with the
columns dde and gestational_age, to include it, and ONLY to a pattern that the names of the timed fits must match.
"""

import os
import re
import sys
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from mixture_fit_time import time_fit

from stickbreak import datasets, diagnostics, models, posterior

SEEDS, FOLD_COUNT = range(1, 4), 5
BUILDERS = {
    "probit_sbp": models.probit_sbp,
    "probit_sbp, linear": partial(models.probit_sbp, gating="linear"),
    "kernel_sbp": models.kernel_sbp,
    "ddp": models.ddp,
    "ddp, copula": partial(models.ddp, weights="copula"),
    "mixture_of_experts": models.mixture_of_experts,
    "mixture_of_experts, tree": partial(models.mixture_of_experts, gating="tree"),
    "gp_regression": models.gp_regression,
    "logistic_gp_density": models.logistic_gp_density,
}
COMPARED_MODELS = "gp_regression", "probit_sbp", "kernel_sbp"
DATASET_COLUMNS = {
    "mcycle": ("acceleration", "time"),
    "ethanol": ("equivalence_ratio", "nox"),
    "meuse": ("zinc", "x", "y"),
    "pima_glucose": ("glucose", "age", "bmi"),
    "gestation": ("gestational_age", "dde"),
    "quakes": ("depth", "latitude", "longitude"),
}
HELD_OUT_SAMPLE_OPTIONS = {"random_seed": 1, "extend": False, "draws": 250, "tune": 150, "thin": 15}


def load_dataset(name):
    table = pd.read_csv(os.environ["GESTATION"]) if name == "gestation" else datasets.load(name)
    return table[DATASET_COLUMNS[name][0]], table[list(DATASET_COLUMNS[name][1:])]


def default_fits():
    rows = {}
    for dataset_name in (name for name in DATASET_COLUMNS if name != "gestation" or "GESTATION" in os.environ):
        for name in (name for name in BUILDERS if re.search(os.environ.get("ONLY", ""), f"{dataset_name} {name}")):
            time_fit(build_model := partial(BUILDERS[name], *load_dataset(dataset_name)), draws=5, tune=0, extend=False)
            runs = []
            for seed in SEEDS:
                seconds, _, idata = time_fit(build_model, random_seed=seed)
                table = (verdict := diagnostics.convergence(idata)).rows("predictions")
                runs.append((verdict.ok, seconds, table["r_hat"].max(), table["ess_bulk"].min()))
                if not verdict.ok:  # It exhausted the sweep budget, as the other seeds would.
                    break
            passed, seconds, r_hat, ess = np.transpose(runs)
            rows[dataset_name, name] = {
                "passed": passed.sum(),
                "slowest_s": max(seconds),
                "r_hat": max(r_hat),
                "ess": min(ess),
            }
            print(dataset_name, name, np.round(runs, 3).tolist(), file=sys.stderr, flush=True)
    return pd.DataFrame.from_dict(rows, orient="index")


def scaling():
    """Measure the wall time and peak allocated memory for 4 chains of 400 sweeps and 100 draws."""
    options, rows = {"draws": 100, "tune": 100, "thin": 2, "extend": False, "random_seed": 1}, {}
    for name, builder in BUILDERS.items():
        for row_count in (100, 3_125, 12_500, 50_000):
            data = datasets.simulate_density_regression(row_count, predictors=2, random_seed=7).data
            tracemalloc.start()
            seconds, _, idata = time_fit(partial(builder, data["y"], data[["x0", "x1"]]), **options)
            timings = {"s": seconds, "sweeps_s": idata.posterior.attrs["sampling_time"]}
            rows[name, row_count] = timings | {"MB": tracemalloc.get_traced_memory()[1] / 1e6}
            tracemalloc.stop()
    return pd.DataFrame.from_dict(rows, orient="index").drop(index=100, level=1).unstack()


def held_out():
    """Return the five-fold log score per row, relative to that of `gp_regression`."""
    rows = {}
    for dataset_name in ("mcycle", "ethanol", "quakes"):
        (y, X), scores = load_dataset(dataset_name), {name: [] for name in COMPARED_MODELS}
        folds = np.random.default_rng(0).permutation(len(y)) % FOLD_COUNT
        for fold in range(FOLD_COUNT):
            for name in COMPARED_MODELS:
                _, model, idata = time_fit(
                    partial(BUILDERS[name], y[folds != fold], X[folds != fold]), **HELD_OUT_SAMPLE_OPTIONS
                )
                scores[name].extend(posterior.log_score(model, idata, y[folds == fold], X=X[folds == fold]).values)
        differences = (
            pd.DataFrame(scores).sub(scores[COMPARED_MODELS[0]], axis="index").drop(columns=COMPARED_MODELS[0])
        )
        rows[dataset_name] = pd.concat({"gain": differences.mean(), "se": differences.sem()}).swaplevel().sort_index()
    return pd.DataFrame(rows).T


def simulated():
    """Fit 500 rows and score 5,000: log-score loss against the true density, 90% coverage, and top predictors."""
    rows = {}
    for shape, predictor_count in (("smooth", 1), ("spread", 1), ("branches", 1), ("spread", 10), ("branches", 10)):
        simulation = datasets.simulate_density_regression(5_500, shape=shape, predictors=predictor_count, random_seed=1)
        y, X = simulation.data["y"], simulation.data.drop(columns="y")
        for name in COMPARED_MODELS:
            seconds, model, idata = time_fit(partial(BUILDERS[name], y[:500], X[:500]), random_seed=1)
            score = posterior.log_score(model, idata, y[500:], X=X[500:]).values
            rows[f"{shape}, {predictor_count}", name] = {
                "loss": np.mean(np.log(simulation.density(y))[500:] - score),
                "covered": posterior.coverage(model, idata, y=y[500:], X=X[500:]).loc["all", "inside"],
                "first": " ".join(posterior.relevance(model, idata).index[:2]),
                "passed": diagnostics.convergence(idata).ok,
                "seconds": seconds,
            }
    return pd.DataFrame.from_dict(rows, orient="index").sort_index()


if __name__ == "__main__":
    warnings.simplefilter("ignore", posterior.ExtrapolationWarning)
    warnings.simplefilter("ignore", diagnostics.ConvergenceWarning)
    for benchmark in (default_fits, scaling, held_out, simulated):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{benchmark.__name__}\n{benchmark().round(3).to_string()}", flush=True)
