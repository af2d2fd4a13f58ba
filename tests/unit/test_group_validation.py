"""The forms that groups and times come in, and bad input to models of subjects and groups."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stickbreak import diagnostics, models, posterior
from stickbreak.cli.main import main
from support.fitting import sample_short_chains
from support.model_cases import GROUP, GROUPED_CASES, GROUPED_Y, TIME

pytestmark = pytest.mark.filterwarnings("ignore::stickbreak.diagnostics.ConvergenceWarning")

DATES = pd.date_range("2020-01-31", periods=4, freq="ME")
DOSES = ["none", "low", "mid", "high"]


@pytest.mark.parametrize(
    "time",
    [
        np.array([2, 9, 10, 100])[GROUP],
        DATES[GROUP],
        pd.Series(DATES.tz_localize("UTC")[GROUP]),
        [timestamp.date() for timestamp in DATES[GROUP]],
        pd.Series(DATES.to_period("M")[GROUP]),
        pd.Categorical.from_codes(GROUP, DOSES, ordered=True),
        pl.Series(np.array(DOSES)[GROUP], dtype=pl.Enum(DOSES)),
    ],
    ids=["numbers", "dates", "zoned", "days", "periods", "ordered", "enum"],
)
def test_periods_sort_by_value_or_by_category_order(time):
    model = models.ar_mixture(GROUPED_Y, time)
    np.testing.assert_array_equal(model["group_index"].get_value(), GROUP)
    idata = sample_short_chains(model, draws=2)
    np.testing.assert_allclose(posterior.log_score(model, idata, GROUPED_Y, time=time), idata.pointwise["lppd"])


def test_curves_over_dates_are_those_over_days():
    dates = pd.Timestamp("2021-03-01") + pd.to_timedelta(TIME, unit="D")
    numeric, dated = (models.dp_fda(GROUPED_Y, time, GROUP) for time in (TIME, dates))
    np.testing.assert_allclose(numeric["basis"].get_value(), dated["basis"].get_value(), atol=1e-9)
    table = posterior.class_means(dated, sample_short_chains(dated))
    assert table.index.get_level_values("time")[[0, -1]].tolist() == [dates.min(), dates.max()]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: models.hdp_mixture(GROUPED_Y, ["a"] * 8), "group has the one value a.*dp_mixture"),
        (lambda: models.ar_mixture(GROUPED_Y, [1] * 8), "time has the one value 1.*dp_mixture"),
        (lambda: models.nested_dp(GROUPED_Y, GROUP[:5]), "y has 8 rows but group has 5"),
        (lambda: models.dp_anova(GROUPED_Y, None), "group must be a list"),
        (lambda: models.dp_anova(GROUPED_Y, [*GROUP[:7], None]), "group has missing values in row 7"),
        (lambda: models.dp_anova(pd.Series(GROUPED_Y), pd.Series(GROUP)[::-1]), "different indexes"),
        (lambda: models.dp_anova(GROUPED_Y, np.column_stack([GROUP, GROUP])), "group has 2 columns"),
        (lambda: models.dp_anova(np.column_stack([GROUPED_Y, TIME]), GROUP), "y has 2 columns"),
        (lambda: models.dp_anova(GROUPED_Y, GROUP, gamma=1), "residuals='dp'"),
        (lambda: models.ar_mixture(GROUPED_Y, np.array(DOSES)[GROUP]), "time must have an order"),
        (lambda: models.ar_mixture(np.arange(200.0), np.arange(200), atoms="fresh"), "limit for atoms='fresh' is 100"),
        (lambda: models.convex_mixture(GROUPED_Y, GROUP, pi=1), "pi must lie strictly between"),
        (lambda: models.nested_dp(GROUPED_Y, GROUP, atoms="common"), "atoms must be one of"),
        (lambda: models.nested_dp(GROUPED_Y, GROUP, inner_truncation=1), "inner_truncation must be"),
        (lambda: models.hdp_mixture(GROUPED_Y, GROUP, gamma=-1), "gamma must be a positive"),
        (lambda: models.hdp_mixture(np.arange(6e4), np.arange(60_000)), "limit is 50,000"),
        (lambda: models.dp_fda(GROUPED_Y, [1] * 8, GROUP), "time is constant.*dp_anova"),
        (lambda: models.dp_fda(GROUPED_Y, [*TIME[:7], np.nan], GROUP), "time has missing values in row 7"),
        (lambda: models.dp_fda(GROUPED_Y, TIME, GROUP, knots=[2, 9]), "knots must be a count, or"),
        (lambda: models.dp_fda(GROUPED_Y, TIME, GROUP, knots=-1), "knots must be a whole number"),
        (lambda: models.dp_fda(GROUPED_Y, TIME, GROUP, base="cauchy"), "base must be one of"),
        (lambda: models.dp_fda(GROUPED_Y, TIME, GROUP, X={"age": TIME + 3}), "'age' is a function of time"),
        (lambda: models.hdp_fda(GROUPED_Y, TIME, GROUP, TIME > 0), "cohort must be the same in all rows of a group"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "query", "message"),
    [
        ("hdp", lambda *fit: posterior.log_score(*fit, [1.0]), "group is missing"),
        ("hdp", lambda *fit: posterior.log_score(*fit, [1.0, 2.0], group=[0, 1, 2]), "y has 2 rows but group has 3"),
        ("hdp", lambda *fit: posterior.mean(*fit, time=1), "time was given, but this model has no times"),
        ("hdp", lambda *fit: posterior.mean(*fit, given={"y": [1]}), "given was given"),
        ("hdp", lambda *fit: posterior.partition(*fit, of="group"), "of must be 'row'"),
        ("hdp", lambda *fit: posterior.contrast(*fit, group=[0, 1, 2]), "group must have two rows"),
        ("hdp", lambda *fit: diagnostics.waic(fit[1], unit="group"), "no likelihood of a whole new subject or group"),
        ("hdp", posterior.class_means, "does not sort subjects"),
        ("hdp", posterior.share, "no mixing proportion to estimate"),
        ("convex_fresh", posterior.shared_atoms, "no groups that share atoms"),
        ("ar_fresh", lambda *fit: posterior.mean(*fit, time=1.5), "time 1.5 is not one of the 4 fitted periods"),
        ("ar_fresh", lambda *fit: posterior.mean(*fit, group=1), "Pass time instead"),
        ("anova", posterior.same_distribution, "not a nested DP"),
        ("anova", lambda *fit: posterior.mean(*fit, group=0), "X is missing"),
        ("fda_gp", posterior.mean, "time is missing"),
        ("fda_gp", lambda *fit: posterior.mean(*fit, time=[1, 9]), r"outside the fitted range in row 1 \(9\)"),
        ("fda_gp", lambda *fit: posterior.mean(*fit, time=1, given={"y": 1}), "time is missing"),
        ("fda_gp", lambda *fit: posterior.mean(*fit, time=1, group=0, given={"y": 1, "time": 0}), "one new subject"),
        ("fda_gp", lambda *fit: posterior.log_score(*fit, [1.0], time=1, group=0, unit="group"), "only unseen labels"),
        ("fda_heavy_tail", posterior.active_basis, "base='spike_slab'"),
        ("fda_cohorts", lambda *fit: posterior.mean(*fit, time=1), "cohort is missing"),
        ("fda_cohorts", lambda *fit: posterior.mean(*fit, time=1, cohort=7), "cohort 7 was not seen"),
    ],
)
def test_bad_queries_are_named(name, query, message):
    model = GROUPED_CASES[name]()
    with pytest.raises(ValueError, match=message):
        query(model, sample_short_chains(model, draws=2))


@pytest.mark.parametrize(
    ("time", "unseen"),
    [
        (10 * GROUP, 40),
        (pd.Timestamp("2021-03-01") + pd.to_timedelta(GROUP, unit="D"), "2021-03-05"),
    ],
)
def test_an_autoregressive_mixture_rejects_an_unseen_dose_or_date(time, unseen, tmp_path, capsys):
    recipe = posterior.Recipe.of(models.ar_mixture, pd.Series(GROUPED_Y, name="y"), pd.Series(time, name="time"))
    idata, message = (
        sample_short_chains(model := recipe.build()),
        f"time {unseen} is not one of the 4 fitted periods.*no trend",
    )
    with pytest.raises(ValueError, match=message):
        posterior.predict(model, idata, time=[time[0], unseen])
    posterior.save(tmp_path / "fit.nc", idata, recipe)
    pd.DataFrame({"time": [unseen]}).to_csv(tmp_path / "new.csv", index=False)
    assert main(["predict", str(tmp_path / "fit.nc"), str(tmp_path / "new.csv")]) == 2
    assert re.search(message, capsys.readouterr().err)
    ax = posterior.plot_groups(model, idata, time=[time[0], posterior.NEW])
    assert "no trend" in ax.get_yticklabels()[-1].get_text()
