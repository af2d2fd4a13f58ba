"""The surrogate transition, which is used only for many rows, forced on a few."""

import numpy as np
import pytest

from stickbreak import datasets, diagnostics, models, posterior, sampling
from stickbreak.compiler import model_spec
from stickbreak.predictive.batches import base as batches
from stickbreak.sampling.chains.quadrature import compute_quadrature_points
from support.assertions import MAX_ABS_Z_SCORE, find_failing_z_scores
from support.fitting import fit_model
from support.geweke import compute_z_scores
from support.model_cases import MIXTURE_CASES

SURROGATE_CASES = (
    "dp_mixture",
    "dp_mixture_rounded_log",
    "finite_sparse",
    "independent_precision_truncated",
    "pitman_yor",
)


@pytest.mark.slow
@pytest.mark.parametrize("replicates", [2_500, pytest.param(40_000, marks=pytest.mark.calibration)])
@pytest.mark.parametrize("quadrature_rows", ["same", "other"])
@pytest.mark.parametrize("name", SURROGATE_CASES)
def test_the_surrogate_transition_is_invariant(name, quadrature_rows, replicates, monkeypatch):
    """Quadrature on the same rows gives a high acceptance rate; on other rows, the final correction is large."""

    def configure_chain(chain):
        chain.atoms, set_labels = (
            chain.atoms._replace(step_count=100 if quadrature_rows == "same" else 30),
            chain.set_labels,
        )

        def set_quadrature_and_labels(labels):
            if quadrature_rows == "same":
                chain.atoms.quadrature[:] = np.pad([chain.atoms.normal.values[0], np.ones(6)], ((0, 0), (0, 10)))
            set_labels(labels)

        chain.set_labels = set_quadrature_and_labels

    monkeypatch.setattr(model_spec, "MIN_SURROGATE_ROWS", 0)
    z_scores = compute_z_scores(MIXTURE_CASES[name](), replicates, modify_chain=configure_chain)
    assert find_failing_z_scores(z_scores) == {}


def test_only_large_univariate_mixtures_use_the_surrogate_transition():
    y, x = np.random.default_rng(0).normal(size=(2, model_spec.MIN_SURROGATE_ROWS))
    assert "drift" in sampling.plan(models.dp_mixture(y)).moves
    assert "drift" not in sampling.plan(models.dp_mixture(y[1:])).moves
    assert "drift" not in sampling.plan(models.dp_regression(y, x, residuals="location_scale")).moves


@pytest.mark.parametrize("shift", [0, 1e9])
def test_quadrature_preserves_moments_and_outliers(shift):
    y = np.append(np.random.default_rng(0).gamma(2, size=20_000), 1e3)
    points, weights = compute_quadrature_points(y + shift)
    for power in range(4):
        assert weights @ (points - shift) ** power == pytest.approx(np.sum(y**power), rel=1e-6)
    assert weights[np.isclose(points - shift, 1e3)].sum() == pytest.approx(1)
    assert weights @ np.cos(2 * (points - shift)) == pytest.approx(np.cos(2 * y).sum(), abs=0.5)


def test_quadrature_of_few_distinct_values_is_exact():
    points, weights = compute_quadrature_points(np.repeat([0.1, 0.7, np.nextafter(0.7, 1)], [30, 50, 20]))
    assert [weights[np.isclose(points, value)].sum() for value in (0.1, 0.7)] == pytest.approx([30, 70])
    assert weights.sum() == pytest.approx(100)


@pytest.mark.slow
def test_many_rows_converge_and_are_scored_as_in_double_precision():
    truth = datasets.simulate_mixture(2 * batches.SINGLE_PRECISION_MIN_ROWS, random_seed=3)
    idata = fit_model(model := models.dp_mixture(truth.data))
    assert diagnostics.convergence(idata).ok
    expected = posterior.log_score(model, idata, truth.data).values
    assert idata["pointwise"]["lppd"].values == pytest.approx(expected, abs=1e-6)
    # Fitting eleven parameters gains half a chi-squared on the truth, whose mean is 5.5 and whose sd is 2.3.
    assert abs(expected.sum() - np.log(truth.density(truth.data)).sum() - 5.5) < MAX_ABS_Z_SCORE * 2.3
