"""Simulation-based calibration (Talts et al. 2018) of each builder, and the reliability of the diagnostics."""

import warnings

import numpy as np
import pytest
from arviz_stats.base import array_stats

from stickbreak import diagnostics, models
from stickbreak.compiler import model_spec
from stickbreak.compiler.likelihood.families import NORMAL
from stickbreak.diagnostics.convergence_checks import get_monitored_draws
from stickbreak.sampling.chains import mixture
from stickbreak.sampling.steps.weights import create_sticks_block
from support import sbc
from support.assertions import find_failing_z_scores
from support.fitting import fit_model

REPLICATES = 250


def find_failures(name):
    z_scores = sbc.compute_z_scores(name, REPLICATES)
    assert {"log_likelihood", "perplexity"} & set(z_scores)
    return find_failing_z_scores(z_scores)


def test_every_model_has_a_case():
    assert {name.partition("-")[0] for name in sbc.SBC_CASES} == set(models.CATALOGUE)


@pytest.mark.calibration
@pytest.mark.parametrize("name", sbc.SBC_CASES)
def test_the_truth_has_uniform_ranks(name):
    assert find_failures(name) == {}


@pytest.mark.calibration
def test_the_truth_has_uniform_ranks_with_surrogate_transitions(monkeypatch):
    monkeypatch.setattr(model_spec, "MIN_SURROGATE_ROWS", 0)
    assert find_failures("dp_mixture") == {}


@pytest.mark.calibration
def test_a_sampler_that_ignores_rows_is_caught(monkeypatch):
    """If all rows were ignored, the ranks of each variable would be uniform, but not those of the log-likelihood."""
    create_block = mixture.COMPONENT_BLOCK_FACTORIES[NORMAL]

    def create_block_with_half_the_rows(spec, values, *state):
        return create_block(spec, np.tile(values[:, : sbc.SBC_ROW_COUNT // 2], 2), *state)

    monkeypatch.setitem(mixture.COMPONENT_BLOCK_FACTORIES, NORMAL, create_block_with_half_the_rows)
    assert "log_likelihood" in find_failures("dp_regression")


@pytest.mark.calibration
def test_a_sampler_with_another_prior_is_caught(monkeypatch):
    prior = np.array([2.0, 1, 0])
    monkeypatch.setattr(
        mixture, "create_sticks_block", lambda *state: create_sticks_block(*state)._replace(prior=prior)
    )
    assert "alpha" in find_failures("dp_mixture")


def compute_max_z_score(first, second):
    """Return the largest difference between the means of two fits' predictive quantities, in Monte Carlo errors."""
    names = diagnostics.convergence(first).rows("predictions").index
    first_draws, second_draws = (
        np.array([get_monitored_draws(idata)[name] for name in names]) for idata in (first, second)
    )
    error = np.hypot(array_stats.mcse(first_draws), array_stats.mcse(second_draws))
    return np.max(np.abs(first_draws.mean(axis=(1, 2)) - second_draws.mean(axis=(1, 2))) / error)


@pytest.mark.calibration
def test_the_diagnostics_seldom_pass_fits_that_disagree():
    """Monte Carlo errors are estimated, so more pairs may fail than the nominal one in 10,000."""
    z_scores, pair_count = {}, 0
    for name in (case for case in sbc.SBC_CASES if "lda" not in case):
        for replicate, (model, _) in enumerate(sbc.iterate_simulations(name, 3)):
            with warnings.catch_warnings(action="ignore", category=diagnostics.ConvergenceWarning):
                fits = [fit_model(model, random_seed=seed, max_sweeps=30_000, until="predictions") for seed in (1, 2)]
            pair_count += 1
            if all(diagnostics.convergence(idata).ok for idata in fits):
                z_scores[name, replicate] = compute_max_z_score(*fits)
    failures = find_failing_z_scores(z_scores)
    summary = (
        f"Of {pair_count} pairs of seeds, {len(z_scores)} passed, and {len(failures)} of those disagree: {failures}"
    )
    warnings.warn(f"{summary}. The largest difference is {max(z_scores.values()):.1f} errors.", stacklevel=1)
    assert len(z_scores) > pair_count / 2
    assert len(failures) <= 0.02 * len(z_scores)
