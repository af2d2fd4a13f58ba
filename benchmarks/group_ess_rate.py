"""Subject and group models: effective samples per CPU-second, compared with JAGS, NIMBLE and NUTS.

All samplers run the builder's model at a low truncation level, since the baselines' cost grows with it. The metric is
the minimum bulk ESS over the label-invariant quantities of the diagnostics for predictions and for clustering. The time
includes warm-up, and excludes compilation and monitoring. Name builders as arguments to run only those.
"""

import sys

import numpy as np

from baselines import bugs_group_models as bugs
from baselines import runners
from stickbreak import datasets, models

BUILDERS = ("ar_mixture", "convex_mixture", "hdp_mixture", "nested_dp", "dp_anova", "dp_fda")


def build_model(name):
    options = {"truncation": 12, "resolution": 0}
    if name == "dp_anova":
        times = datasets.load("reaction_times")
        return models.dp_anova(np.log(times["reaction_time"]), times["child"], **options | {"truncation": 20})
    if name == "dp_fda":
        chicks = datasets.load("chick_weight")
        return models.dp_fda(chicks["weight"], chicks["day"], chicks["chick"], **options)
    asia = datasets.load("gapminder").query("continent == 'Asia' and year % 10 == 7")
    options |= {"truncation": 8, "inner_truncation": 10} if name == "nested_dp" else {}
    return getattr(models, name)(asia["life_expectancy"], asia["year"], **options)


if __name__ == "__main__":
    runners.SamplerComparison(
        build_model, bugs.generate_code, bugs.extract_data, bugs.sample_initial_values, "clustering", thin=5
    ).compare_samplers(sys.argv[1:] or BUILDERS)
