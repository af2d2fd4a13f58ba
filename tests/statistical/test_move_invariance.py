"""Moves on whole clusters change the mixing rate of a chain, and not its stationary distribution.

Real data identify a concentration so weakly that a bias too small for the Geweke test accumulates over a long run.
"""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from stickbreak import datasets, diagnostics, models
from stickbreak.diagnostics.convergence_checks import get_monitored_draws
from support.assertions import find_failing_z_scores
from support.fitting import fit_model

pytestmark = pytest.mark.slow

WOMEN, LIVER, TIMES = datasets.load("pima_glucose")[:250], datasets.load("liver_dose"), datasets.load("reaction_times")
GLUCOSE, DOSES = (WOMEN["glucose"], WOMEN[["age", "bmi"]]), (np.log(LIVER["alt"]), LIVER["dose_level"])
CASES = {
    "kernel_sbp": (GLUCOSE, {}),
    "ddp": (GLUCOSE, {}),
    "ddp-copula": (GLUCOSE, {"weights": "copula"}),
    "probit_sbp": (GLUCOSE, {}),
    "mixture_of_experts": (GLUCOSE, {"gating": "tree"}),
    "logistic_gp_density": ((GLUCOSE[0], WOMEN["age"]), {"points": 12}),
    "dp_mixture": (GLUCOSE[:1], {}),
    "dp_regression": (GLUCOSE, {"residuals": "location_scale"}),
    "hdp_mixture": (DOSES, {}),
    "convex_mixture": (DOSES, {}),
    "ar_mixture": (DOSES, {}),
    "dp_anova": ((np.log(TIMES["reaction_time"]), TIMES["child"]), {}),
}


def compute_move_z_scores(name, thin):
    """Return z-scores of the differences in means with and without the moves, for quantities with an ESS above 50."""
    data, options = CASES[name]
    model = getattr(models, name.partition("-")[0])(*data, **options)
    fits = [fit_model(model, extend=False, thin=thin, moves=moves) for moves in (True, False)]
    ess = np.minimum(*(diagnostics.convergence(idata).rows("clustering")["ess_bulk"] for idata in fits))
    names = ess.index[ess > 50]
    assert len(names) > 0.75 * len(ess)
    with_moves, without_moves = (np.array([get_monitored_draws(idata)[key] for key in names]) for idata in fits)
    error = np.hypot(array_stats.mcse(with_moves), array_stats.mcse(without_moves))
    return dict(zip(names, (with_moves.mean(axis=(1, 2)) - without_moves.mean(axis=(1, 2))) / error, strict=True))


def test_stick_permutation_preserves_the_concentration():
    z_scores = compute_move_z_scores("ddp", 25)
    assert "alpha" in z_scores
    assert find_failing_z_scores(z_scores) == {}


@pytest.mark.calibration
@pytest.mark.parametrize("name", CASES)
def test_moves_preserve_the_posterior_of_real_data(name):
    assert find_failing_z_scores(compute_move_z_scores(name, 60)) == {}
