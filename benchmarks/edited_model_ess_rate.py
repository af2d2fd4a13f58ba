"""The cost of editing the DP mixture's template, in effective samples per CPU-second and in compile time.

The metric is the bulk effective sample size of the number of clusters, as in `mixture_ess_rate.py`. An edited prior is
compared with the unedited model, and an edited family with NUTS. Name benchmarks as arguments to run only those.
"""

import os
import subprocess
import sys
import tempfile
import time

import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from mixture_ess_rate import compute_ess_rate

from baselines import runners
from stickbreak import datasets, diagnostics, models, sampling

COMPONENT_DIMS = {"dims": "component"}
SAMPLE_OPTIONS = {"extend": False, "progressbar": False, "cores": 1, "random_seed": 1}


def build_mixture(
    y, create_components, truncation=None, is_count_data=False, alpha=lambda: pm.Gamma("alpha", 1.0, 1.0)
):
    data = models.prepare(y, counts=is_count_data)
    truncation = models.default_truncation(data.n_rows, truncation=truncation)
    with pm.Model(coords=data.coords | {"component": range(truncation)}) as model:
        registered = models.register(data)
        w = models.stick_breaking("w", alpha(), truncation, **COMPONENT_DIMS)
        models.observe("y", pm.Mixture.dist(w, create_components(registered)), registered.response)
    return model


def create_variance(registered):
    return models.component_variance(
        "variance", 2.0, models.base_scale("b", registered.scale, registered.floor), registered.floor, **COMPONENT_DIMS
    )


def create_normal_with_sd(registered, sd):
    return pm.Normal.dist(models.component_mean("mu", registered.location, sd**2), sd)


def create_normal_with_mean(registered, mean):
    return pm.Normal.dist(mean, pt.sqrt(create_variance(registered)))


PRIOR_EDITS = {
    "unedited": models.normal_components,
    "half-normal scale": lambda registered: create_normal_with_sd(
        registered, pm.HalfNormal("sigma", registered.scale, **COMPONENT_DIMS)
    ),
    "log-normal scale": lambda registered: create_normal_with_sd(
        registered, pm.LogNormal("sigma", pt.log(registered.scale / 2), 1.0, **COMPONENT_DIMS)
    ),
    "Student's t means": lambda registered: create_normal_with_mean(
        registered, pm.StudentT("mu", 4, mu=registered.location, sigma=2 * registered.scale, **COMPONENT_DIMS)
    ),
    "learned base": lambda registered: create_normal_with_mean(
        registered,
        pm.Normal(
            "mu",
            pm.Normal("centre", registered.location, registered.scale),
            pm.HalfNormal("width", 3 * registered.scale),
            **COMPONENT_DIMS,
        ),
    ),
    "log-normal alpha": models.normal_components,
}
FAMILY_EDITS = {
    "Student's t": lambda registered: pm.StudentT.dist(
        4,
        mu=pm.Normal("mu", registered.location, 2 * registered.scale, **COMPONENT_DIMS),
        sigma=pm.LogNormal("sigma", pt.log(registered.scale / 2), 1, **COMPONENT_DIMS),
    ),
    "gamma": lambda registered: pm.Gamma.dist(
        shape := pm.LogNormal("shape", 3, 1.5, **COMPONENT_DIMS),
        shape / pm.LogNormal("mean", pt.log(registered.location), 1, **COMPONENT_DIMS),
    ),
    "negative binomial": lambda registered: pm.NegativeBinomial.dist(
        pm.LogNormal("mean", pt.log(registered.location + registered.scale), 1.5, **COMPONENT_DIMS),
        pm.LogNormal("size", 1.5, 1, **COMPONENT_DIMS),
    ),
}
GALAXIES = datasets.load("galaxies")["velocity"]
OVERLAPPING = datasets.simulate_mixture(1_000, random_seed=1).data["y"] + 6
COUNT_DATASETS = datasets.load("school_absence")["days_absent"], datasets.load("biochemists")["articles"]


def measure_stickbreak(model, sweep_count):
    sampling.sample(model, draws=5, tune=0, engine="gibbs", **SAMPLE_OPTIONS)
    draws = sampling.sample(model, draws=2_500, tune=125, thin=sweep_count // 2_500, **SAMPLE_OPTIONS).posterior
    return compute_ess_rate(draws["n_clusters"].values, draws.attrs["sampling_time"])


def priors():
    rows = {}
    for y in (GALAXIES, OVERLAPPING):
        for name, create_components in PRIOR_EDITS.items():
            alpha_option = {"alpha": lambda: pm.LogNormal("alpha", 0, 1)} if "alpha" in name else {}
            row = rows[len(y), name] = measure_stickbreak(build_mixture(y, create_components, **alpha_option), 25_000)
            row["relative_rate"] = row["ess_per_s"] / rows[len(y), "unedited"]["ess_per_s"]
    return pd.DataFrame.from_dict(rows, orient="index")


def families():
    """Compare edited families with NUTS, at truncation 20 because the cost of NUTS grows with every component."""
    rows = {}
    for name, create_components in FAMILY_EDITS.items():
        is_count_data = name == "negative binomial"
        for y, draws in zip(COUNT_DATASETS if is_count_data else (GALAXIES, OVERLAPPING), (500, 150), strict=True):
            model = build_mixture(y, create_components, 20, is_count_data)
            row, (idata, seconds) = measure_stickbreak(model, 5_000), runners.run_nuts(model, 1, draws)
            nuts_row = compute_ess_rate(idata.posterior["n_clusters"].values, seconds)
            rows[name, len(y)] = row | {f"nuts_{key}": nuts_row[key] for key in ("mean", "r_hat", "ess_per_s")}
            rows[name, len(y)]["ratio"] = row["ess_per_s"] / nuts_row["ess_per_s"]
    return pd.DataFrame.from_dict(rows, orient="index")


def default_fits():
    """Time complete calls with default settings, on all cores."""
    rows = {}
    for name, create_components in (PRIOR_EDITS | FAMILY_EDITS).items():
        is_count_data = name == "negative binomial"
        for y in COUNT_DATASETS if is_count_data else (GALAXIES, OVERLAPPING):
            start_time = time.perf_counter()
            idata = sampling.sample(
                build_mixture(y, create_components, is_count_data=is_count_data), random_seed=1, progressbar=False
            )
            rows[name, len(y)] = {"seconds": time.perf_counter() - start_time, "ok": diagnostics.convergence(idata).ok}
    return pd.DataFrame.from_dict(rows, orient="index")


def compiling():
    """Time successive first fits in a subprocess whose compilation cache starts empty."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "first_fits"]
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)


def first_fits():
    for name in ("unedited", "half-normal scale", "Student's t means", "gamma", "Student's t"):
        start_time = time.perf_counter()
        sampling.sample(build_mixture(GALAXIES, (PRIOR_EDITS | FAMILY_EDITS)[name]), draws=5, tune=0, **SAMPLE_OPTIONS)
        print(f"{name}: {time.perf_counter() - start_time:.1f} s", flush=True)


if __name__ == "__main__":
    for benchmark in sys.argv[1:] or ("priors", "families", "default_fits", "compiling"):
        if (table := globals()[benchmark]()) is not None:
            print(f"\n{benchmark}\n{table.round(3).to_string()}", flush=True)
