"""Reference posteriors of small models, by importance sampling from the prior.

The densities and draws come from PyMC alone, and each estimate has a standard error.
"""

import numpy as np
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph

from stickbreak.compiler.graph.evaluation import vectorize_expressions
from support.model_cases import ORDERED
from support.prior_sampling import sample_prior

DRAWS_PER_BATCH = 20_000
"""Limits memory: evaluation retains all intermediate arrays, 10 kB per draw for a censored mixture."""


def compute_log_weights(model, values):
    """Return the log-likelihood of `y` and the log importance weights at `values`.

    The weights include all that forward sampling ignores: observed variables, potentials and order constraints.
    """
    placeholders = {rv: rv.type() for rv in model.free_RVs}
    data = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    terms = [
        *map(conditional_logp(placeholders | data).get, data.values()),
        *(vectorize_graph(potential, placeholders) for potential in model.potentials),
    ]
    terms = [term.sum() for term in terms]
    terms = rewrite_graph(terms, include=(), custom_rewrite=in2out(local_remove_check_parameter), clone=False)
    evaluate_terms, draws = (
        vectorize_expressions(terms, list(placeholders.values())),
        [values[rv] for rv in placeholders],
    )
    with np.errstate(all="ignore"):
        batches = [
            evaluate_terms([array[offset : offset + DRAWS_PER_BATCH] for array in draws])
            for offset in range(0, len(draws[0]), DRAWS_PER_BATCH)
        ]
    term_values = np.hstack(batches)
    log_weights = np.nan_to_num(sum(term_values), nan=-np.inf)
    for rv in model.free_RVs:
        if model.rvs_to_transforms[rv] is ORDERED:
            log_weights = np.where((np.diff(values[rv]) > 0).all(axis=1), log_weights, -np.inf)
    return term_values[0], log_weights


def select_test_statistics(variables):
    """Return the first and last entries along the final axis of each array in `variables`."""
    return {
        f"{name}[{index}]": values[..., index]
        for name, values in variables.items()
        for index in {0, values.shape[-1] - 1}
    }


def compute_reference(model, draw_count):
    """Return posterior CDF values and their standard errors, keyed by statistic and threshold near a quartile."""
    values = sample_prior(model, draw_count, np.random.default_rng(0))
    log_likelihood, log_weights = compute_log_weights(model, values)
    weights, estimates = np.exp(log_weights - log_weights.max()), {}
    weights /= weights.sum()
    assert 1 / (weights @ weights) > 300, "effective sample size must exceed 300 for reliable standard errors"
    variables = {rv.name: draws.reshape(draw_count, -1) for rv, draws in values.items()} | {
        "log_likelihood": log_likelihood[:, None]
    }
    selected_indices = np.flatnonzero(weights > 1e-5 / draw_count)
    for name, statistic in select_test_statistics(variables).items():
        statistic, selected_weights = statistic[selected_indices], weights[selected_indices]
        for threshold in np.quantile(statistic, [0.25, 0.75], weights=selected_weights, method="inverted_cdf"):
            probability = selected_weights @ (statistic < threshold)
            estimates[name, threshold] = (
                probability,
                np.linalg.norm(selected_weights * ((statistic < threshold) - probability)),
            )
    return estimates
