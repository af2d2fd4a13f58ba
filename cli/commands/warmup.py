"""``stickbreak warmup``: compile every sampler, and the kernels that summarize its draws."""

import sys
import time
from argparse import Namespace
from typing import Any

from stickbreak import datasets, models, posterior, sampling

# Options and data that need kernels which the catalogue's example does not compile.
WARMUP_VARIANTS: dict[str, list[dict[str, Any]]] = {
    "dp_mixture": [
        {"kernel": "poisson", "y": [0, 3, 1, 9, 4]},
        {"y": [[0, 1.5], [2, 0.3], [1, 4.1], [5, 2.2]]},
        {"y": range(10_000)},
    ],
    "linear_regression": [{"residuals": "student_t"}],
    "dp_anova": [{"residuals": "dp"}],
    "nested_dp": [{"atoms": "shared"}],
    "convex_mixture": [{"atoms": "fresh"}],
    "ddp": [{"weights": "copula"}],
    "mixture_of_experts": [{"gating": "tree"}],
}


def run(options: Namespace) -> bool:
    """Sample a few draws from each model, to populate the compilation cache."""
    for name in options.models:
        models.check_choice("MODEL", name, tuple(models.CATALOGUE))
    for name in options.models or models.CATALOGUE:
        entry, start_time = models.CATALOGUE[name], time.perf_counter()
        data = entry.arguments(datasets.load(entry.data))
        for variant in (dict[str, Any](), *WARMUP_VARIANTS.get(name, ())):
            model = getattr(models, name)(**data | variant)
            idata = sampling.sample(model, draws=4, chains=2, tune=0, thin=1, extend=False, progressbar=False)
            if "corpus" in data:
                posterior.topic_shares(model, idata, data["corpus"][:2])
            else:
                posterior.replicates(model, idata)
            if "n_clusters" in idata["posterior"].data_vars and "corpus" not in data:
                posterior.partition(model, idata.drop_nodes("monitored"))
        print(f"{name}: ready after {time.perf_counter() - start_time:.0f} s", file=sys.stderr, flush=True)
    return True
