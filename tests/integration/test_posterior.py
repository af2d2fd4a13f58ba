import io
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, stats
from sklearn.metrics import mutual_info_score

from stickbreak import datasets, diagnostics, models, posterior
from stickbreak.posterior.partitions.point_estimate import minimize_expected_loss
from support.fitting import fit_model, sample_short_chains
from support.model_cases import BUILDER_CASES, X

DRAWS = ("chain", "draw")
CONTINUOUS = [name for name in BUILDER_CASES if "multivariate" not in name and "poisson" not in name]


def get_predictor_arguments(model):
    return {"X": X[:2]} if "X" in model.named_vars else {}


@pytest.fixture(scope="module")
def regression(wages):
    data = wages.sample(100, random_state=0)
    model = models.dp_regression(data["wage"], data[["education", "occupation"]], residuals="location")
    return model, fit_model(model, draws=200, extend=False), data


@pytest.fixture(scope="module")
def two_columns(faithful):
    model = models.dp_mixture(faithful)
    return model, sample_short_chains(model)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_density_cdf_and_quantiles_describe_one_distribution(name):
    model = BUILDER_CASES[name]()
    idata, given = sample_short_chains(model, draws=3), get_predictor_arguments(model)
    grid = np.linspace(0.5, 6, 4_001)
    density, cdf_limits = posterior.density(model, idata, grid, **given), posterior.cdf(model, idata, [0.5, 6], **given)
    np.testing.assert_allclose(integrate.simpson(density, x=grid), cdf_limits.diff("grid").squeeze("grid"), atol=1e-6)
    expected_cdf = 1.0
    if name == "dp_mixture_rounded_log":  # The mean of an empty component can exceed log(1e99).
        w, mu, variance = (idata.posterior[key].values for key in ("w", "mu", "variance"))
        expected_cdf = np.vecdot(w, stats.norm.cdf(np.log(1e99), mu, np.sqrt(variance)))
    np.testing.assert_allclose(posterior.cdf(model, idata, 1e99, **given), expected_cdf, atol=1e-3)
    first = posterior.quantile(model, idata, [0.1, 0.75], **given).values.reshape(-1, 2)[0]
    np.testing.assert_allclose(
        posterior.cdf(model, idata, first, **given).values.reshape(-1, 2)[0], [0.1, 0.75], atol=1e-8
    )


@pytest.mark.parametrize("transform", [None, "log"])
def test_a_fitted_density_integrates_to_one_and_has_the_mean(wages, transform):
    model = models.dp_mixture(wages["wage"], transform=transform)
    idata, grid = sample_short_chains(model), np.linspace(-50, 150, 8_001)
    density = posterior.density(model, idata, grid).mean(DRAWS)
    assert float(density.integrate("grid")) == pytest.approx(1, abs=2e-3)
    means = posterior.mean(model, idata)
    assert float(means.median()) == pytest.approx(float((density * grid).integrate("grid")), abs=0.15)
    assert means.max() < 20


def test_counts():
    y = datasets.load("school_absence")["days_absent"]
    model = models.dp_mixture(y, kernel="poisson")
    idata, grid = sample_short_chains(model, draws=5), np.arange(3_000)
    pmf = posterior.density(model, idata, grid)
    np.testing.assert_allclose(pmf.sum("grid"), 1, atol=1e-6)
    np.testing.assert_allclose((pmf * grid).sum("grid"), posterior.mean(model, idata), rtol=1e-3)
    np.testing.assert_allclose(pmf.cumsum("grid")[..., [0, 7]], posterior.cdf(model, idata, [0, 7.5]))
    for level in (0.01, 0.5, 0.9):
        np.testing.assert_array_equal(posterior.quantile(model, idata, level), (pmf.cumsum("grid") < level).sum("grid"))
    with pytest.raises(ValueError, match="not counts"):
        posterior.density(model, idata, [1.5])


def test_two_columns(two_columns, faithful):
    model, idata = two_columns
    one = idata.isel(chain=[0], draw=[0])
    axes = np.linspace(-2, 9, 221), np.linspace(0, 150, 301)
    points = pd.DataFrame(product(*axes), columns=["duration", "waiting"])
    density = posterior.density(model, one, points[["waiting", "duration"]]).values.reshape(221, 301)
    marginal = integrate.trapezoid(density, axes[0], axis=0)
    assert integrate.trapezoid(marginal, axes[1]) == pytest.approx(1, abs=5e-3)
    below = posterior.cdf(model, one, 70).sel(column="waiting").item()
    assert integrate.trapezoid(marginal[:141], axes[1][:141]) == pytest.approx(below, abs=5e-3)
    np.testing.assert_allclose(posterior.mean(model, idata).median(DRAWS), faithful.mean(), rtol=0.03)
    assert posterior.quantile(model, idata, [0.5]).dims == (*DRAWS, "column", "quantile")
    with pytest.raises(ValueError, match="grid has no column 'waiting'"):
        posterior.density(model, idata, points[["duration"]])


def test_log_score_averages_densities(regression):
    model, idata, data = regression
    scores = posterior.log_score(model, idata, data["wage"], X=data)
    np.testing.assert_allclose(scores, np.log(np.exp(idata.log_likelihood["y"]).mean(DRAWS)))
    assert list(scores["row"]) == list(data.index)


@pytest.mark.parametrize("rows", [1, 20])
def test_new_rows_reuse_the_training_encoding(regression, rows):
    model, idata, data = regression
    new = data[["occupation", "age", "education"]][:rows]
    assert posterior.density(model, idata, [5.0, 9.0, 12.0], X=new).shape == (4, 200, rows, 3)
    means = posterior.mean(model, idata, X=new)
    xr.testing.assert_allclose(means, posterior.mean(model, idata, X=data)[..., :rows])
    np.testing.assert_allclose(means, posterior.mean(model, idata, X=pl.DataFrame(new.to_dict("list"))))


def test_the_intercept_is_the_mean_at_zero_in_the_reference_category(regression):
    model, idata, _ = regression
    mean_at_zero = posterior.mean(model, idata, X={"education": [0], "occupation": ["management"]})
    np.testing.assert_allclose(mean_at_zero.squeeze("row"), idata.posterior["intercept"])
    table = posterior.coefficients(model, idata, prob=0.5)
    assert table.loc["occupation[T.sales]", "reference"] == "management"
    slope = idata.posterior["beta"].sel(predictor="education")
    np.testing.assert_allclose(table.loc["education", ["lower", "upper"]].astype(float), slope.quantile([0.25, 0.75]))


def test_contrast(regression):
    model, idata, _ = regression
    pair = {"education": [12, 16], "occupation": ["sales"] * 2}
    four_years = 4 * idata.posterior["beta"].sel(predictor="education")
    np.testing.assert_allclose(posterior.contrast(model, idata, X=pair), four_years)
    np.testing.assert_allclose(posterior.contrast(model, idata, X=pair, of="quantile", at=0.9), four_years)
    assert (np.sign(posterior.contrast(model, idata, X=pair, of="cdf", at=10.0)) == -np.sign(four_years)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("residuals", "residual_kind"), [("heavy_tailed", "scale"), ("bimodal", "location"), ("skewed", "location_scale")]
)
def test_the_truth_is_recovered(residuals, residual_kind):
    truth = datasets.simulate_regression(600, residuals=residuals, random_seed=0)
    y, X = truth.data["y"], truth.data[["x0", "x1"]]
    model = models.dp_regression(y, X, residuals=residual_kind)
    fits = {"dp": fit_model(model), "normal": fit_model(models.linear_regression(y, X))}
    table = posterior.coefficients(model, fits["dp"], prob=0.999)
    assert table["lower"].le([1, 2, -1]).all()
    assert table["upper"].ge([1, 2, -1]).all()
    grid = np.linspace(-8, 8, 400)
    density = posterior.density(model, fits["dp"], grid + 1, X=[[0, 0]]).mean(DRAWS).squeeze()
    assert integrate.trapezoid(np.abs(density - truth.density(grid)), grid) < 0.15
    ranking = diagnostics.compare(fits)
    assert ranking.index[0] == "dp"
    assert not ranking["within_error"].any()


def test_the_mean_on_the_log_scale(wages):
    model = models.linear_regression(wages["wage"], wages["education"], transform="log")
    draws = (idata := sample_short_chains(model)).posterior
    expected = np.exp(draws["intercept"] + 12 * draws["beta"][..., 0] + draws["variance"] / 2)
    np.testing.assert_allclose(posterior.mean(model, idata, X=[12])[..., 0], expected)
    heavy = models.linear_regression(wages["wage"], wages["education"], transform="log", residuals="student_t")
    with pytest.raises(ValueError, match="no finite mean"):
        posterior.mean(heavy, sample_short_chains(heavy), X=[12])


def test_a_written_regression_predicts_through_its_x_alone():
    def fit_handwritten_model(offset):
        with pm.Model() as model:
            pm.Normal("y", pm.Data("X", X) @ pm.Normal("slopes", shape=2) + offset, 1.0, observed=X[:, 0] ** 2)
        return model, sample_short_chains(model)

    model, idata = fit_handwritten_model(0.0)
    np.testing.assert_allclose(posterior.mean(model, idata, X=[[1, 1]])[..., 0], idata.posterior["slopes"].sum(axis=-1))
    assert list(posterior.coefficients(model, idata).index) == ["slopes[0]", "slopes[1]"]
    with pytest.raises(ValueError, match=r"one pm\.Data named 'X'"):
        posterior.mean(*fit_handwritten_model(np.arange(6.0)), X=X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m, i, d: posterior.mean(m, i, X=d.assign(occupation="pilot")),
            r"not seen in fitting in rows \d+ \(pilot\)",
        ),
        (lambda m, i, d: posterior.mean(m, i, X=d[["education"]]), "X has no column 'occupation'"),
        (lambda m, i, d: posterior.mean(m, i, X=[1, 2]), "X needs 2 columns"),
        (lambda m, i, d: posterior.mean(m, i), "X is missing"),
        (lambda m, i, d: posterior.log_score(m, i, d["wage"][::-1], X=d), "different indexes"),
        (lambda m, i, d: posterior.log_score(m, i, [1.0], X=d), "y has 1 rows but X has 100"),
        (lambda m, i, d: posterior.density(m, i, [np.nan], X=d), "grid has missing values"),
        (lambda m, i, d: posterior.density(m, i, np.arange(1e4), X=d), "Ask for fewer"),
        (lambda m, i, d: posterior.quantile(m, i, 50, X=d), "q must lie"),
        (lambda m, i, d: posterior.contrast(m, i, X=d), "X must have two rows"),
        (lambda m, i, d: posterior.contrast(m, i, X=d[:2], of="cdf"), "at must be"),
        (lambda m, i, d: posterior.coefficients(m, i, prob=90), "prob must lie"),
        (lambda m, i, d: posterior.coefficients(i, m), "model and idata must be"),
    ],
)
def test_bad_queries(regression, call, message):
    with pytest.raises(ValueError, match=message):
        call(*regression)


@pytest.mark.parametrize(
    "change", [{"alpha": 2.0}, {"truncation": 9}, {"transform": "log"}, {"scale": 1.0}, {"y": [1.0, 5, 6]}]
)
def test_a_fit_of_another_model_is_rejected(change):
    options = {"y": [1.0, 5, 7], "alpha": 1.0, "truncation": 8, "location": 0.0, "scale": 2.0}
    idata, other = sample_short_chains(models.dp_mixture(**options)), models.dp_mixture(**options | change)
    for function in (posterior.mean, posterior.allocations, posterior.partition, posterior.plot_density):
        with pytest.raises(ValueError, match="another model"):
            function(other, idata)


def test_partition_warns_when_the_clustering_has_not_converged(two_columns):
    with pytest.warns(diagnostics.ConvergenceWarning, match="clustering has not converged"):
        labels = posterior.partition(*two_columns)
    assert labels.value_counts().index.is_monotonic_increasing


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_point_partition_minimizes_the_expected_loss(seed):
    rng = np.random.default_rng(seed)
    draws = np.where(rng.random((12, 6)) < 0.25, rng.integers(5, size=(12, 6)), [0, 0, 0, 3, 3, 4])

    def compute_loss(labels):
        entropy = stats.entropy(np.bincount(labels))
        return sum(entropy - 2 * mutual_info_score(labels, draw) for draw in draws)

    partitions = [
        labels for labels in product(*map(range, range(1, 7))) if all(np.diff(np.maximum.accumulate(labels)) <= 1)
    ]
    assert compute_loss(minimize_expected_loss(draws)) == pytest.approx(min(map(compute_loss, partitions)))


def test_plots_take_axes_and_keep_names_as_text():
    name = r"cost $\undefined$ in $"
    model = models.dp_mixture(datasets.simulate_mixture(100, random_seed=0).data["y"].rename(name))
    idata, (figure, (left, right)) = sample_short_chains(model), plt.subplots(1, 2)
    assert posterior.plot_density(model, idata, label=f"_{name}$", ax=left) is left
    assert posterior.plot_comparison(diagnostics.compare({f"{name}$": idata}), ax=right) is right
    figure.savefig(io.BytesIO())
    assert left.get_xlabel() == name
    assert left.get_legend().get_texts()[0].get_text() == f"_{name}$"
    grid, curve = left.lines[0].get_data()
    np.testing.assert_allclose(curve, posterior.density(model, idata, grid).mean(DRAWS))
    assert sum(bars.get_data().values @ np.diff(bars.get_data().edges) for bars in left.patches) == pytest.approx(1)


def test_plots_of_regressions_and_columns(regression, two_columns):
    model, idata, _ = regression
    lines = posterior.plot_density(model, idata, X={"education": [8, 12], "occupation": ["sales"] * 2}).lines
    assert [line.get_label() for line in lines] == ["education 8", "education 12"]
    assert "typical predictors" in posterior.plot_density(model, idata).get_xlabel()
    assert posterior.plot_density(*two_columns, column="waiting").lines[0].get_xdata().max() > 90
    plt.close("all")
