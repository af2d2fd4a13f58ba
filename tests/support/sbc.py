"""Simulation-based calibration, through the public builders and `sampling.sample`.

Parameters and a response are drawn from PyMC's prior. Under a correct sampler, the true parameters are exchangeable
with the posterior draws, so the rank of any function of parameters and response is uniform. Unlike the Geweke test,
this uses the chains' default initialization, so it also detects a failure to converge.

Talts et al. (2018); Modrak et al. (2023), Bayesian Analysis, on the log-likelihood as a test quantity.
"""

import warnings
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants

from stickbreak import models, sampling
from stickbreak.diagnostics.convergence_checks import get_monitored_draws
from stickbreak.sampling import planner
from support.fitting import FAST_COMPILE_OPTIONS, fit_model

SBC_ROW_COUNT, DOCUMENT_COUNT, DOCUMENT_LENGTH, VOCABULARY_SIZE = 24, 6, 8, 5
FULL_CHECK_INTERVAL = 10
SBC_SAMPLE_OPTIONS = {"draws": 12, "tune": 25, "thin": 40, "extend": False, "cores": 1}
ROW_INDICES = np.arange(SBC_ROW_COUNT)
X, GROUP, TIME = (
    np.column_stack([np.sin(ROW_INDICES), ROW_INDICES % 2]),
    ROW_INDICES // 4,
    ROW_INDICES % 4 + ROW_INDICES % 3 / 4,
)
UNIT_SCALING = {"location": 0.0, "scale": 1.0, "resolution": 0.0}
ROUNDING_OPTIONS, LOG_OPTIONS = {"resolution": 0.3}, {"transform": "log", "scale": 0.1}
POISSON_OPTIONS = {"kernel": "poisson", "location": 2.0, "scale": 3.0, "resolution": None}


def create_case(builder, *columns, column_count=1, **options):
    """Return a function that builds the model from a response, and a valid example response."""
    y = 1 + np.random.default_rng(0).permuted(np.tile(ROW_INDICES, (column_count, 1)), axis=1).T.squeeze()
    return lambda y: builder(y, *columns, **UNIT_SCALING | options), y


def create_topic_case(builder, **options):
    def build_model(tokens):
        counts = (
            np.eye(VOCABULARY_SIZE, dtype=int)[tokens]
            .reshape(DOCUMENT_COUNT, DOCUMENT_LENGTH, VOCABULARY_SIZE)
            .sum(axis=1)
        )
        return builder(counts, **options)

    return build_model, np.arange(DOCUMENT_COUNT * DOCUMENT_LENGTH) % VOCABULARY_SIZE


create_truncated_case = partial(create_case, truncation=12)
SBC_CASES = {
    "dp_mixture": create_case(models.dp_mixture),
    "dp_mixture-pitman_yor": create_case(
        models.dp_mixture, alpha=1.0, discount=0.25, truncation=60, **ROUNDING_OPTIONS
    ),
    "dp_mixture-log": create_case(models.dp_mixture, truncation=4, **LOG_OPTIONS),
    "dp_mixture-columns": create_truncated_case(models.dp_mixture, column_count=2),
    "dp_mixture-columns_rounded": create_truncated_case(models.dp_mixture, column_count=3, **ROUNDING_OPTIONS),
    "dp_mixture-poisson": create_case(models.dp_mixture, **POISSON_OPTIONS),
    "finite_mixture": create_case(models.finite_mixture, components=3, weight_prior=0.5),
    "finite_mixture-one": create_case(models.finite_mixture, components=1, column_count=2),
    "finite_mixture-poisson": create_case(models.finite_mixture, components=2, **POISSON_OPTIONS),
    "dp_regression": create_case(models.dp_regression, X, nu=3.0),
    "dp_regression-location": create_case(models.dp_regression, X, residuals="location", **ROUNDING_OPTIONS),
    "dp_regression-location_scale": create_case(models.dp_regression, X, residuals="location_scale", **LOG_OPTIONS),
    "linear_regression": create_case(models.linear_regression, X, **LOG_OPTIONS),
    "linear_regression-student_t": create_case(models.linear_regression, X, residuals="student_t", **ROUNDING_OPTIONS),
    "dp_anova": create_truncated_case(models.dp_anova, GROUP, X=X),
    "dp_anova-dp": create_truncated_case(
        models.dp_anova, GROUP, residuals="dp", inner_truncation=10, gamma=1.0, **ROUNDING_OPTIONS
    ),
    "hierarchical_anova": create_case(models.hierarchical_anova, GROUP, X=X, **LOG_OPTIONS),
    "dp_fda": create_truncated_case(models.dp_fda, TIME, GROUP, knots=1, X=X[:, 0]),
    "dp_fda-spike_slab": create_truncated_case(models.dp_fda, TIME, GROUP, knots=0, base="spike_slab", deviation=False),
    "dp_fda-heavy_tail": create_truncated_case(
        models.dp_fda, TIME, GROUP, knots=0, base="heavy_tail", nu=3.0, **ROUNDING_OPTIONS
    ),
    "hdp_fda": create_truncated_case(models.hdp_fda, TIME, GROUP, GROUP % 2, knots=0),
    "hdp_fda-spike_slab": create_truncated_case(
        models.hdp_fda, TIME, GROUP, GROUP % 2, knots=0, base="spike_slab", alpha=2.0
    ),
    "gp_fda": create_case(models.gp_fda, TIME, GROUP, knots=1),
    "hdp_mixture": create_truncated_case(models.hdp_mixture, GROUP),
    "hdp_mixture-predictors": create_truncated_case(
        models.hdp_mixture, GROUP % 2, X=X, alpha=3.0, gamma=1.0, **LOG_OPTIONS
    ),
    "independent_dps": create_truncated_case(models.independent_dps, GROUP % 3, X=X[:, 0]),
    "nested_dp": create_case(models.nested_dp, GROUP, truncation=6, inner_truncation=8),
    "nested_dp-shared": create_case(
        models.nested_dp, GROUP, atoms="shared", truncation=6, inner_truncation=8, **ROUNDING_OPTIONS
    ),
    "convex_mixture": create_truncated_case(models.convex_mixture, GROUP % 3),
    "convex_mixture-fresh": create_truncated_case(models.convex_mixture, GROUP % 3, atoms="fresh", pi=0.4),
    "ar_mixture": create_truncated_case(models.ar_mixture, GROUP, **ROUNDING_OPTIONS),
    "ar_mixture-fresh": create_truncated_case(models.ar_mixture, GROUP // 2, atoms="fresh"),
    "probit_sbp": create_truncated_case(models.probit_sbp, X),
    "probit_sbp-linear": create_truncated_case(
        models.probit_sbp, X[:, 0], gating="linear", alpha=2.0, **ROUNDING_OPTIONS
    ),
    "kernel_sbp": create_truncated_case(models.kernel_sbp, X),
    "ddp": create_truncated_case(models.ddp, X[:, 0], **LOG_OPTIONS),
    "ddp-copula": create_truncated_case(models.ddp, X[:, 0], weights="copula"),
    "mixture_of_experts": create_case(models.mixture_of_experts, X[:, 0], experts=3),
    "mixture_of_experts-tree": create_case(models.mixture_of_experts, X[:, 0], gating="tree"),
    "gp_regression": create_case(models.gp_regression, X),
    "logistic_gp_density": create_case(models.logistic_gp_density, X[:, 0], points=8),
    "lda": create_topic_case(models.lda, topics=3),
    "hdp_lda": create_topic_case(models.hdp_lda, truncation=8),
}


def iterate_simulations(name, count, rebuild_interval=1):
    """Yield `count` models of responses drawn from the prior, each with the parameters that generated it.

    Building takes longer than fitting, so only every `rebuild_interval`-th model is built and checked to have the same
    priors. The others reuse it with new data. Constant or overflowing responses are skipped, which does not bias the
    ranks.
    """
    build_model, y = SBC_CASES[name]
    template = build_model(y)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        *values, responses = pm.draw(
            [*template.free_RVs, template["y"]], 2 * count + 5, random_seed=1, **FAST_COMPILE_OPTIONS
        )
    valid_indices = [
        index for index, response in enumerate(responses) if np.ptp(response) and _is_representable(response)
    ]
    for iteration in range(count):
        index = valid_indices[iteration]
        if iteration % rebuild_interval == 0 or "response" not in template.named_vars:
            assert_same_priors(model := build_model(responses[index]), template)
        else:
            pm.set_data({"response": responses[index]}, model)
        yield model, {rv.name: draws[index] for rv, draws in zip(template.free_RVs, values, strict=True)}


def _is_representable(y):
    return y.dtype.kind == "i" or np.all((np.abs(y) > 1e-100) & (np.abs(y) < 1e100))


def assert_same_priors(model, template):
    expected = find_constants(template)
    for name, values in find_constants(model).items():
        assert name == "response" or np.array_equal(values, expected[name]), f"{name} depends on the response"


def get_label_invariant_draws(model, idata):
    """Return the draws of each scalar variable and monitored quantity, with three log densities and no class sizes."""
    quantities = get_monitored_draws(idata)
    log_densities = [quantities.pop(name) for name in list(quantities) if name.startswith("log_density")]
    quantities = {name: draws for name, draws in quantities.items() if not name.startswith("class_size")}
    quantities |= {
        f"log_density {index}": log_densities[index * (len(log_densities) - 1) // 2]
        for index in range(3 * bool(log_densities))
    }
    return quantities | {rv.name: idata["posterior"][rv.name].values for rv in model.free_RVs if not rv.ndim}


def create_single_draw_fit(model, true_values, reference_fit):
    """Return a monitored fit whose only draw is `true_values`, with the coordinates and data of `reference_fit`."""
    draws = reference_fit["posterior"].to_dataset()
    posterior = xr.Dataset({name: (draws[name].dims, value[None, None]) for name, value in true_values.items()})
    posterior = posterior.assign_coords(draws.isel(chain=[0], draw=[0]).coords).assign_attrs(draws.attrs)
    data = {name: reference_fit[name].to_dataset() for name in ("observed_data", "constant_data")}
    return sampling.monitor(model, xr.DataTree.from_dict({"posterior": posterior} | data))


def compute_z_scores(name, replicate_count):
    """Return z-scores of each quantity's centred ranks and their squares against uniformity. Ties break randomly."""
    rng, ranks = np.random.default_rng(2), {}
    for seed, (model, true_values) in enumerate(iterate_simulations(name, replicate_count, FULL_CHECK_INTERVAL)):
        # The audit does not affect the draws and takes longer than sampling, so most replicates skip it.
        with patch.object(planner, "audit_model") if seed % FULL_CHECK_INTERVAL else nullcontext():
            idata = fit_model(model, random_seed=seed, engine="gibbs", **SBC_SAMPLE_OPTIONS)
        draws = get_label_invariant_draws(model, idata)
        for key, true_value in get_label_invariant_draws(
            model, create_single_draw_fit(model, true_values, idata)
        ).items():
            lower_count, equal_count = np.sum(draws[key] < true_value.item()), np.sum(draws[key] == true_value.item())
            assert np.isfinite(np.append(draws[key], true_value)).all(), (key, seed)
            ranks.setdefault(key, []).append(
                (lower_count + rng.random() * (equal_count + 1)) / (draws[key].size + 1) - 0.5
            )
    z_scores = {key: np.mean(values) * np.sqrt(12 * len(values)) for key, values in ranks.items()}
    return z_scores | {
        f"{key}^2": (np.mean(np.square(values)) - 1 / 12) * np.sqrt(180 * len(values)) for key, values in ranks.items()
    }
