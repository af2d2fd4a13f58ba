"""When a ranking is called clear, and how the table, the answer and the JSON word it."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from stickbreak import diagnostics, posterior
from stickbreak.cli.output.formatting import serialize_analysis
from stickbreak.cli.results import Analysis
from stickbreak.diagnostics.criteria import ELPDDataKFold
from support.assertions import MAX_ABS_Z_SCORE

REPLICATE_COUNT = 1_000
CONSISTENT_NOISE = np.random.default_rng(0).normal(0, 0.001, 200)
WIDE_NOISE = stats.zscore(np.random.default_rng(0).normal(size=200))
# The pointwise lead of the better model, and whether it is clear.
CASES = {
    "difference of 0.4": (CONSISTENT_NOISE + 0.4 / 200, False),
    "difference of 1.1": (CONSISTENT_NOISE + 1.1 / 200, False),
    "difference of 5": (CONSISTENT_NOISE + 5 / 200, True),
    "difference of one standard error": (WIDE_NOISE + 0.07, False),
    "difference of three standard errors": (WIDE_NOISE + 0.21, True),
    "the same with an outlier": (np.append(WIDE_NOISE + 0.21, 100), True),
    "only a moderate outlier": (np.append(CONSISTENT_NOISE, 20), False),
    "only a huge outlier": (np.append(WIDE_NOISE - 0.1, 1e8), True),
    "a huge outlier for each model": (np.append(WIDE_NOISE, [1e8, -5e7]), False),
}


def create_fit(elpd_i, y=None):
    """Return a converged fit whose pointwise WAIC is `elpd_i`."""
    # In single precision the mean over draws is exact, so the penalties are zero and `compare` skips LOO.
    rng, elpd_i = np.random.default_rng(0), elpd_i.astype(np.float32).astype(float)
    groups = {
        "posterior": {"x": rng.normal(size=(4, 500))},
        "log_likelihood": {"y": np.broadcast_to(elpd_i, (4, 500, len(elpd_i)))},
        "observed_data": {"y": np.arange(float(len(elpd_i))) if y is None else y},
    }
    return az.from_dict(groups)


def create_kfold_result(elpd_i):
    indices = np.arange(len(elpd_i))
    return ELPDDataKFold.from_pointwise(
        xr.DataArray(elpd_i, {"row": indices}, "row"), indices % 5, indices.astype(float), 0
    )


def compare_pair(create_result, differences):
    return diagnostics.compare({"better": create_result(0 * differences), "worse": create_result(-differences)})


@pytest.mark.parametrize("create_result", [create_fit, create_kfold_result])
@pytest.mark.parametrize("case", CASES)
def test_a_lead_is_clear_only_if_it_is_large_and_certain(case, create_result):
    differences, is_clear = CASES[case]
    table = compare_pair(create_result, differences)
    assert table["within_error"].to_dict() == {"better": False, "worse": not is_clear}
    assert ("better clearly predicts best" in str(table)) == is_clear
    assert bool(table.loc["worse", "flags"]) != is_clear
    hollow_markers = [line for line in posterior.plot_comparison(table).lines if line.get_markerfacecolor() == "white"]
    assert bool(hollow_markers) != is_clear


def estimate_clear_rate(draw_differences):
    from stickbreak.diagnostics.significance import is_clear_lead

    rng = np.random.default_rng(0)
    return np.mean([is_clear_lead(draw_differences(rng)) for _ in range(REPLICATE_COUNT)])


def compute_tolerance(rate):
    return MAX_ABS_Z_SCORE * np.sqrt(rate * (1 - rate) / REPLICATE_COUNT)


@pytest.mark.parametrize("unit_count", [8, 100, 1_000])
@pytest.mark.parametrize("degrees_of_freedom", [2, 1_000])
def test_equal_models_rarely_have_a_clear_lead(unit_count, degrees_of_freedom):
    rate, expected = estimate_clear_rate(lambda rng: 3 * rng.standard_t(degrees_of_freedom, unit_count)), 0.023
    assert rate < expected + compute_tolerance(expected)


@pytest.mark.parametrize("outlier", [0, 50, 1e8])
def test_a_lead_of_three_standard_errors_is_usually_clear(outlier):
    rate, expected = estimate_clear_rate(lambda rng: np.append(rng.normal(0.3, 1, 100), outlier)), stats.norm.cdf(1)
    assert rate > expected - compute_tolerance(expected)


def test_a_better_score_for_the_leader_never_makes_its_lead_unclear():
    from stickbreak.diagnostics.significance import is_clear_lead

    samples = [sample for sample in np.random.default_rng(0).normal(0.4, 1, (200, 30)) if is_clear_lead(sample)]
    assert len(samples) > 50
    for sample in samples:
        for gain in (1, 30, 1e8, np.inf):
            assert is_clear_lead(np.where(sample == sample.max(), sample + gain, sample))


def test_standard_errors_match_arviz():
    fit = create_fit(WIDE_NOISE[:10])
    fit["log_likelihood"]["y"] = fit["log_likelihood"]["y"] + np.random.default_rng(0).normal(0, 1e-4, (4, 500, 10))
    waic, expected = diagnostics.waic(fit), diagnostics.loo(fit).se
    assert [waic.se, create_kfold_result(waic.elpd_i.values).se] == pytest.approx([expected] * 2, rel=1e-4)


@pytest.mark.parametrize("has_folds", [False, True])
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("difference of 1.1", ["not clearly", "or that an effect is absent"]),
        ("only a huge outlier", ["clearly predicts", "inflated"]),
    ],
)
def test_the_answer_and_the_json_carry_the_notes_of_the_ranking(case, expected, has_folds):
    differences, analysis = CASES[case][0], Analysis("", [])
    y = np.maximum(np.arange(float(len(differences))), 50)
    for name, elpd_i in {"better": 0 * differences, "worse": -differences}.items():
        analysis.add_fit(name, posterior.Fitted(pm.Model(), create_fit(elpd_i, y), None))
        analysis.kfold_results |= {name: create_kfold_result(elpd_i)} if has_folds else {}
    result = serialize_analysis(analysis)
    assert all(phrase in " ".join(result["answer"]) for phrase in [*expected, "WAIC rewards a spike"])
    assert result["waic_notes"] == analysis.waic_ranking.attrs["notes"]
    assert "weight is the stacking weight" in " ".join(result["kfold_notes" if has_folds else "waic_notes"])
