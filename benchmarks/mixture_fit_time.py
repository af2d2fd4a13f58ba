"""Wall time of default fits of the bundled data, of high truncation levels and of a large regression."""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from stickbreak import datasets, diagnostics, models, posterior, sampling

SEEDS = range(5)
PENGUINS = datasets.load("penguins").dropna(subset="body_mass_g")


def iterate_cases():
    faithful, wages, quakes = map(datasets.load, ("faithful", "wages", "quakes"))
    yield "galaxies", partial(models.dp_mixture, datasets.load("galaxies")["velocity"])
    for name, columns in {"duration": "duration", "waiting": "waiting", "both": list(faithful)}.items():
        yield f"faithful, {name}", partial(models.dp_mixture, faithful[columns])
    yield "penguins", partial(models.dp_mixture, PENGUINS.loc[:, "bill_length_mm":"body_mass_g"])
    yield "school_absence", partial(models.dp_mixture, datasets.load("school_absence")["days_absent"], kernel="poisson")
    regressions = {
        "wages": (wages["wage"], wages[["education", "experience"]]),
        "quakes": (quakes["depth"], quakes["magnitude"]),
    }
    for name, (y, X) in regressions.items():
        yield name, partial(models.dp_mixture, y)
        for residuals in ("scale", "location", "location_scale"):
            for transform, suffix in ((None, ""), ("log", " (log)")):
                yield (
                    f"{name}, {residuals}{suffix}",
                    partial(models.dp_regression, y, X, residuals=residuals, transform=transform),
                )


def time_fit(build_model, **options):
    """Return the seconds to build and sample a model, the model, and its draws."""
    start_time = time.perf_counter()
    model = build_model()
    idata = sampling.sample(model, progressbar=False, **options)
    return time.perf_counter() - start_time, model, idata


def default_fits():
    rows = {}
    for name, build_model in iterate_cases():
        time_fit(build_model, draws=5, tune=0, extend=False)
        seconds, built_models, fits = zip(*(time_fit(build_model, random_seed=seed) for seed in SEEDS), strict=True)
        rows[name] = {
            "passed": sum(diagnostics.convergence(fit).ok for fit in fits),
            "median_s": np.median(seconds),
            "slowest_s": max(seconds),
            "on_last_stick": max(float(fit["monitored"]["last_stick"].mean()) for fit in fits),
        }
        if name == "penguins":
            partitions = map(posterior.partition, built_models, fits, strict=True)
            rows[name]["min_ari"] = min(adjusted_rand_score(PENGUINS["species"], partition) for partition in partitions)
    return pd.DataFrame.from_dict(rows, orient="index")


def truncation_cost():
    """Time the same number of sweeps with 100 components and with 25."""
    rows, selected_names = (
        {},
        ("galaxies", "faithful, both", "penguins", "school_absence", "wages, location", "quakes, location_scale"),
    )
    for name, build_model in iterate_cases():
        if name in selected_names:
            runs = {
                truncation: [
                    time_fit(partial(build_model, truncation=truncation), random_seed=seed, extend=False)
                    for seed in SEEDS
                ]
                for truncation in (25, 100)
            }
            total_seconds = {
                truncation: np.median([run[0] for run in seed_runs]) for truncation, seed_runs in runs.items()
            }
            sampling_seconds = {
                truncation: np.median([run[2].posterior.attrs["sampling_time"] for run in seed_runs])
                for truncation, seed_runs in runs.items()
            }
            rows[name] = {
                "sweeps_ratio": sampling_seconds[100] / sampling_seconds[25],
                "whole_fit_ratio": total_seconds[100] / total_seconds[25],
            }
    return pd.DataFrame.from_dict(rows, orient="index")


def large_data():
    regression = datasets.simulate_regression(20_000, residuals="skewed", slopes=np.ones(10), random_seed=2).data
    builders = {
        "10 predictors, 20,000": partial(
            models.dp_regression, regression["y"], regression.drop(columns="y"), residuals="location_scale"
        ),
    }
    rows = {}
    for name, build_model in builders.items():
        seconds, _, idata = time_fit(build_model, random_seed=1)
        verdict = diagnostics.convergence(idata)
        rows[name] = {
            "seconds": seconds,
            "sweeps_s": idata.posterior.attrs["sampling_time"],
            "predictions": verdict.ok,
            "clustering": verdict.clustering_ok,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


if __name__ == "__main__":
    for benchmark in (default_fits, truncation_cost, large_data):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{benchmark.__name__}\n{benchmark().round(2).to_string(na_rep='')}", flush=True)
