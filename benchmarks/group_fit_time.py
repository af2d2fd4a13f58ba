"""Subject and group models: default fits of real data, scaling with data size, and prediction of held-out subjects.

Name benchmarks as arguments to run only those. Set GESTATION to the Collaborative Perinatal Project's table, with the
columns hospital and gestational_age, to include it, and ONLY to a substring of the names of the models to time.
"""

import os
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from mixture_fit_time import time_fit

from stickbreak import datasets, diagnostics, models, posterior

SEEDS = range(1, 4)
GROUP_BUILDERS = models.hdp_mixture, models.nested_dp, models.convex_mixture
CURVE_COLUMNS = {
    "chick_weight": ("weight", "day", "chick", "diet"),
    "berkeley_growth": ("height", "age", "child", "sex"),
    "gapminder": ("life_expectancy", "year", "country", "continent"),
    "pbc_bilirubin": ("bilirubin", "day", "patient", "sex"),
}


def iterate_cases():
    times, liver, gapminder, schools = map(datasets.load, ("reaction_times", "liver_dose", "gapminder", "hsb_math"))
    for residuals in ("normal", "dp"):
        yield (
            f"reaction_times, dp_anova ({residuals})",
            partial(models.dp_anova, times["reaction_time"], times["child"], residuals=residuals),
        )
    for name, columns in CURVE_COLUMNS.items():
        *curves, cohort = (datasets.load(name)[column] for column in columns)
        transform = "log" if name == "pbc_bilirubin" else None
        yield f"{name}, dp_fda", partial(models.dp_fda, *curves, transform=transform)
        yield f"{name}, hdp_fda", partial(models.hdp_fda, *curves, cohort, transform=transform)
    grouped = {
        "liver_dose": (liver["alt"], liver["dose_level"], (*GROUP_BUILDERS, models.ar_mixture)),
        "gapminder by year": (gapminder["life_expectancy"], gapminder["year"], (*GROUP_BUILDERS, models.ar_mixture)),
        "hsb_math": (schools["math_score"], schools["school"], (models.dp_anova, *GROUP_BUILDERS)),
    }
    if path := os.environ.get("GESTATION"):
        births = pd.read_csv(path)
        grouped["gestation"] = births["gestational_age"], births["hospital"], GROUP_BUILDERS
    for name, (y, group, builders) in grouped.items():
        yield from ((f"{name}, {builder.__name__}", partial(builder, y, group)) for builder in builders)


def default_fits():
    """Time default fits. Where subjects or groups are clustered, passing requires the clustering to converge."""
    rows = {}
    for name, build_model in iterate_cases():
        if os.environ.get("ONLY", "") not in name:
            continue
        time_fit(build_model, draws=5, tune=0, extend=False)
        passed_count, seconds = 0, []
        for seed in SEEDS:
            elapsed, _, idata = time_fit(build_model, random_seed=seed)
            verdict = diagnostics.convergence(idata)
            passed_count += verdict.clustering_ok if "group_pointwise" in idata.children else verdict.ok
            seconds.append(elapsed)
        rows[name] = {
            "passed": passed_count,
            "fastest_s": min(seconds),
            "median_s": np.median(seconds),
            "slowest_s": max(seconds),
        }
        print(name, passed_count, np.round(seconds, 1), file=sys.stderr, flush=True)
    return pd.DataFrame.from_dict(rows, orient="index")


def create_scaling_builder(name, group_count, rows_per_group, is_unbalanced):
    has_curves = name == "dp_fda"
    data = (datasets.simulate_curves if has_curves else partial(datasets.simulate_groups, family="nested"))(
        group_count, rows=rows_per_group, random_seed=3
    ).data
    if is_unbalanced:  # Half of all rows go to one group.
        data.loc[data.index[1::2], "group"] = 0
    return partial(
        getattr(models, name), data["y"], *([data["time"]] if has_curves else []), data["group"], truncation=30
    )


def scaling():
    """Measure the wall time and peak allocated memory for 4 chains of 150 sweeps and 40 draws."""
    sizes = {
        "12,500 in 250": (250, 50, False),
        "100,000 in 250": (250, 400, False),
        "100,000 in 2,000": (2_000, 50, False),
    }
    options, rows = {"draws": 40, "tune": 10, "thin": 3, "extend": False, "random_seed": 1}, {}
    for name in ("dp_anova", "dp_fda", "hdp_mixture", "nested_dp", "convex_mixture", "ar_mixture", "independent_dps"):
        if os.environ.get("ONLY", "") not in name:
            continue
        time_fit(create_scaling_builder(name, 10, 10, False), **options)
        for label, size in (sizes | {"the same, unbalanced": (2_000, 50, True)}).items():
            seconds, _, idata = time_fit(build_model := create_scaling_builder(name, *size), **options)
            tracemalloc.start()
            time_fit(build_model, **options)
            rows[name, label] = {
                "seconds": seconds,
                "sweeps_s": idata.posterior.attrs["sampling_time"],
                "MB": tracemalloc.get_traced_memory()[1] / 1e6,
            }
            tracemalloc.stop()
    return pd.DataFrame.from_dict(rows, orient="index")


def held_out():
    """Return the three-fold log score of held-out subjects, relative to that of `gp_fda`."""
    builders = {"gp": models.gp_fda, "dp_fda": models.dp_fda, "no deviation": partial(models.dp_fda, deviation=False)}
    rows = {}
    for name, columns in CURVE_COLUMNS.items():
        data = datasets.load(name)[list(columns[:3])].set_axis(["y", "time", "group"], axis="columns")
        folds, scores = pd.factorize(data["group"])[0] % 3, {model_name: [] for model_name in builders}
        for fold in range(3):
            train = data[folds != fold]
            test = data[(folds == fold) & data["time"].between(train["time"].min(), train["time"].max())]
            for model_name, builder in builders.items():
                build_model = partial(
                    builder, train["y"], train["time"], train["group"], transform="log" if "pbc" in name else None
                )
                _, model, idata = time_fit(build_model, random_seed=1, extend=False, draws=250, tune=200, thin=4)
                scores[model_name].extend(
                    posterior.log_score(
                        model, idata, test["y"], time=test["time"], group=test["group"], unit="group"
                    ).values
                )
        differences = pd.DataFrame(scores).sub(scores["gp"], axis="index").drop(columns="gp")
        rows[name] = (
            pd.concat({"gain": differences.sum(), "se": differences.sem() * len(differences)}).swaplevel().sort_index()
        )
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    for benchmark in (default_fits, scaling, held_out):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{benchmark.__name__}\n{benchmark().round(2).to_string()}", flush=True)
