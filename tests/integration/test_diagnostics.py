import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import stats

from stickbreak import diagnostics, models
from support.fitting import fit_model, sample_short_chains


def create_tree(groups):
    return az.from_dict(groups)


@pytest.fixture
def iid_draws():
    return np.random.default_rng(0).normal(size=(4, 1_000))


@pytest.fixture(scope="module")
def fits(faithful):
    y = faithful["waiting"]
    candidates = {"one": models.finite_mixture(y, components=1), "two": models.finite_mixture(y, components=2)}
    return {name: fit_model(model) for name, model in (candidates | {"dp": models.dp_mixture(y)}).items()}


def test_convergence_diagnostics_match_arviz(iid_draws):
    verdict = diagnostics.convergence(create_tree({"posterior": {"x": iid_draws}}))
    assert verdict.ok is True
    expected = [
        az.rhat(iid_draws),
        az.ess(iid_draws, method="bulk"),
        az.ess(iid_draws, method="tail", prob=(0.05, 0.95)),
    ]
    np.testing.assert_allclose(verdict.table.loc["x", ["r_hat", "ess_bulk", "ess_tail"]].astype(float), expected)


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda x: x + np.arange(4)[:, None], "R-hat of x"),
        (lambda x: np.repeat(x[:, :50], 20, axis=1), "effective sample size of x"),
        (lambda x: x.reshape(1, -1), "a single chain"),
        (lambda x: np.where(x > 3, np.nan, x), "are NaN"),
        (lambda x: np.full_like(x, np.nan), "are NaN"),
        (lambda x: np.where(x > 3, np.inf, x), "too few finite draws"),
        (lambda x: x[:2, :2], "too few finite draws"),
        (lambda x: 0 * x + np.arange(4)[:, None], "x"),
    ],
)
def test_bad_draws_never_pass(iid_draws, corrupt, reason):
    verdict = diagnostics.convergence(create_tree({"posterior": {"x": corrupt(iid_draws)}}))
    assert verdict.ok is False
    assert reason in verdict.summary().splitlines()[0]


def test_one_divergence_fails(iid_draws):
    stats = {"diverging": iid_draws == iid_draws.max()}
    assert (
        "1 draws diverged"
        in diagnostics.convergence(create_tree({"posterior": {"x": iid_draws}, "sample_stats": stats})).problems()
    )


def test_a_cluster_count_that_never_changes_is_called_constant(fits):
    verdict = diagnostics.convergence(fits["two"])
    assert verdict.table.loc["n_clusters", "status"] == "constant"
    assert verdict.ok
    assert "Constant in every draw, so not assessed: n_clusters" in str(verdict)


def test_predictions_and_clustering_are_diagnosed_separately(fits):
    idata = fits["dp"].copy(deep=True)
    idata["monitored"]["n_clusters"].values[0] += 3
    verdict = diagnostics.convergence(idata)
    assert verdict.ok
    assert not verdict.clustering_ok
    assert not any(name.startswith(("mu", "w[")) for name in verdict.table.index)


def test_waic_equals_a_calculation_from_the_draws(faithful):
    y = faithful["duration"].to_numpy()
    idata = sample_short_chains(models.dp_mixture(y, transform="log"), draws=700)
    w, mu, variance = (idata.posterior[name].values.reshape(1_400, 1, -1) for name in ("w", "mu", "variance"))
    with np.errstate(all="ignore"):
        densities = (w * stats.norm.pdf(np.log(y)[:, None], mu, np.sqrt(variance))).sum(axis=-1) / y
    penalties = np.log(densities).var(axis=0, ddof=1)
    terms = np.log(densities.mean(axis=0)) - penalties
    stored = xr.DataTree.from_dict({name: idata[name].to_dataset() for name in ("posterior", "log_likelihood")})
    for result in (diagnostics.waic(idata), diagnostics.waic(stored)):
        np.testing.assert_allclose(result.elpd_i, terms, rtol=1e-9)
        np.testing.assert_allclose(
            [result.elpd, result.p, result.se], [terms.sum(), penalties.sum(), terms.std(ddof=1) * len(y) ** 0.5]
        )
        assert result.kind == "waic"
        assert "elpd_waic" in str(result)


def test_waic_follows_a_fit_that_was_sliced(fits):
    half = fits["dp"].isel(draw=slice(500))
    assert diagnostics.waic(half).n_samples == 2_000


def test_comparison(fits):
    table = diagnostics.compare(fits)
    expected = az.compare({name: diagnostics.waic(idata) for name, idata in fits.items()}, round_to="none")
    assert table.index[-1] == "one"
    np.testing.assert_allclose(table[["elpd", "elpd_diff", "dse"]], expected[["elpd", "elpd_diff", "dse"]])
    np.testing.assert_allclose(table["weight"], expected["weight"], atol=0.01)
    np.testing.assert_allclose(table["elpd_loo"], table["elpd"], atol=0.5)
    assert table["converged"].all()
    assert table["within_error"].tolist() == [False, True, False]
    assert all(phrase in str(table) for phrase in ("predict a new row", "WAIC", "within two standard errors"))
    assert az.plot_compare(table) is not None


def test_parts_of_a_comparison_still_print(fits):
    table = diagnostics.compare(fits)
    assert all("two" in repr(part) for part in (table[["elpd"]], table.copy(), table.round(1), table.T))


def test_an_unconverged_fit_is_flagged(fits, faithful):
    short = sample_short_chains(models.dp_mixture(faithful["waiting"]), draws=20)
    assert "NOT CONVERGED" in diagnostics.compare({"short": short, "one": fits["one"]}).loc["short", "flags"]


def test_stacking_survives_very_low_pointwise_values(iid_draws):
    def create_fit(level):
        log_likelihood = {"y": level + 0.01 * np.random.default_rng(0).normal(size=(4, 1_000, 5))}
        return create_tree(
            {"posterior": {"x": iid_draws}, "log_likelihood": log_likelihood, "observed_data": {"y": np.arange(5.0)}}
        )

    assert diagnostics.compare({"better": create_fit(-900), "worse": create_fit(-905)}).loc["better", "weight"] > 0.99


@pytest.mark.parametrize("change", [np.log, lambda y: y[1:], lambda y: y[::-1]])
def test_fits_of_different_data_are_rejected(fits, faithful, change):
    other = sample_short_chains(models.finite_mixture(change(faithful["waiting"]), components=1))
    with pytest.raises(ValueError, match=r"'one' and 'other' are of different data.*transform='log'"):
        diagnostics.compare({"one": fits["one"], "other": other})


def test_bad_arguments(fits, iid_draws):
    with pytest.raises(ValueError, match="unit must be 'row'"):
        diagnostics.compare(fits, unit="group")
    with pytest.raises(ValueError, match="fits must be a dict"):
        diagnostics.compare(list(fits.values()))
    with pytest.raises(ValueError, match="compute_log_likelihood"):
        diagnostics.waic(create_tree({"posterior": {"x": iid_draws}}))
    with pytest.raises(ValueError, match="idata must be a fit"):
        diagnostics.convergence(iid_draws)
