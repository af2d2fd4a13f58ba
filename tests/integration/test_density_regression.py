"""Summaries and predictions of density regressions, on data with a known conditional density."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

from stickbreak import datasets, diagnostics, models, posterior, sampling
from support.assertions import assert_mean
from support.fitting import fit_model, sample_short_chains

DRAWS = ["chain", "draw"]
SHORT_RUN = {"draws": 100, "tune": 60, "thin": 10, "extend": False}
STICK_BUILDERS = [models.probit_sbp, models.kernel_sbp]
ALL_BUILDERS = [
    *STICK_BUILDERS,
    models.ddp,
    models.mixture_of_experts,
    models.gp_regression,
    models.logistic_gp_density,
]


def split_rows(truth, training_count):
    y, X = truth.data["y"], truth.data.drop(columns="y")
    return y[:training_count], X[:training_count], y[training_count:], X[training_count:]


@pytest.fixture(scope="module")
def piecewise_fit():
    """Two lines that meet at x = 5, with sds 0.2 and 1, beside a category that raises y by 2 and an idle column."""
    rng = np.random.default_rng(0)
    x, arm = rng.uniform(0, 10, 400), rng.choice(["$a_1$", "_b"], 400)
    y = pd.Series(
        np.where(x < 5, 2 * x, 25 - 3 * x) + 2 * (arm == "_b") + rng.normal(0, np.where(x < 5, 0.2, 1)), name="$y^"
    )
    model = models.mixture_of_experts(y, pd.DataFrame({"$x": x, "arm": arm, "idle": rng.normal(size=400)}), experts=2)
    return model, fit_model(model)


NEW_ROWS = {"$x": [2.0, 8.0], "arm": ["$a_1$", "_b"], "idle": [0.0, 0.0]}


def is_covered(draws, truth):
    low, high = draws.quantile([0.0005, 0.9995], DRAWS).values
    return bool(np.all((low < truth) & (truth < high)))


def test_summaries_at_new_rows_find_the_truth(piecewise_fit):
    assert is_covered(posterior.mean(*piecewise_fit, X=NEW_ROWS), [4, 3])
    assert is_covered(posterior.sd(*piecewise_fit, X=NEW_ROWS), [0.2, 1])
    assert is_covered(posterior.quantile(*piecewise_fit, 0.975, X=NEW_ROWS), [4.392, 4.96])
    assert is_covered(posterior.exceedance(*piecewise_fit, 4, X=NEW_ROWS), [0.5, 0.1587])
    assert is_covered(posterior.contrast(*piecewise_fit, of="sd", X=NEW_ROWS), 0.8)


@pytest.mark.parametrize("transform", [None, "log"])
def test_summaries_agree_with_the_density(transform):
    engine = datasets.load("ethanol")
    model = models.mixture_of_experts(engine["equivalence_ratio"], engine["nox"], experts=2, transform=transform)
    idata, grid, new_rows = sample_short_chains(model, draws=5), np.linspace(0.01, 4, 20_000), {"X": [1, 3]}
    density, values = posterior.density(model, idata, grid, **new_rows), xr.DataArray(grid, {"grid": grid})
    mean = (density * values).integrate("grid")
    np.testing.assert_allclose(posterior.mean(model, idata, **new_rows), mean, rtol=1e-4)
    sd = (density * (values - mean) ** 2).integrate("grid") ** 0.5
    np.testing.assert_allclose(posterior.sd(model, idata, **new_rows), sd, rtol=1e-3)
    quantiles = posterior.quantile(model, idata, 0.3, **new_rows)
    np.testing.assert_allclose(density.where(values <= quantiles, 0).integrate("grid"), 0.3, atol=3e-3)
    point_density = posterior.density(model, idata, 1.0, **new_rows).mean(DRAWS)[:, 0]
    np.testing.assert_allclose(posterior.log_score(model, idata, [1.0, 1.0], **new_rows), np.log(point_density))


def test_experts_have_the_true_parameters_and_regions(piecewise_fit):
    table, weights = posterior.experts(*piecewise_fit), posterior.expert_weights(*piecewise_fit, X=NEW_ROWS)
    np.testing.assert_allclose(weights.sum("expert"), 1)
    left, right = weights.mean(DRAWS).idxmax("expert").values
    assert float(weights.mean(DRAWS).max("expert").min()) > 0.99
    actual = table.loc[[left, right], ["intercept", "$x", "arm[T._b]", "sd"]]
    np.testing.assert_allclose(actual, [[0, 2, 2, 0.2], [25, -3, 2, 1]], rtol=0.2, atol=0.1)
    assert list(posterior.relevance(*piecewise_fit).index) == ["$x", "arm", "idle"]


def test_coverage_by_band_reveals_a_misspecified_variance(piecewise_fit):
    model, _ = piecewise_fit
    y, X = model["response"].get_value(), model["X"].get_value()
    smooth = models.gp_regression(y, X[:, :2])
    correct, misspecified = (
        posterior.coverage(*piecewise_fit, bands=2),
        posterior.coverage(smooth, sample_short_chains(smooth), bands=2),
    )
    assert correct["rows"].tolist() == [200, 200, 400]
    assert (abs(correct["inside"] - 0.9) < 4.5 * 0.3 / np.sqrt(correct["rows"])).all()
    assert misspecified["inside"].iloc[0] > 0.98 > 0.87 > misspecified["inside"].iloc[1]
    assert posterior.coverage(*piecewise_fit, along="arm")["low"].tolist()[:2] == ["$a_1$", "_b"]
    held_out = posterior.coverage(*piecewise_fit, y=[4.0, 100.0], X=NEW_ROWS, bands=2)
    assert held_out["inside"].tolist() == [1, 0, 0.5]


def test_new_rows_outside_the_data_are_warned_of(piecewise_fit):
    with pytest.warns(posterior.ExtrapolationWarning, match=r"column '\$x' is outside .* 1 of 2 rows, such as at 14"):
        posterior.mean(*piecewise_fit, X=NEW_ROWS | {"$x": [2, 14]})
    with pytest.warns(posterior.ExtrapolationWarning, match="column 'idle'"):
        posterior.plot_curve(*piecewise_fit, X={"idle": [9]})
    soil = datasets.load("meuse")
    model = models.mixture_of_experts(soil["zinc"], soil[["x", "y"]])
    idata = sample_short_chains(model)
    with pytest.warns(posterior.ExtrapolationWarning, match="no fitted row is near 1 of 1 rows"):
        posterior.predict(model, idata, X={"x": [179_000], "y": [333_000]})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        posterior.log_score(model, idata, soil["zinc"], X=soil[["x", "y"]] + 20)
        posterior.plot_map(model, idata)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("plot", "options", "text"),
    [
        (posterior.plot_curve, {"of": "exceedance", "at": 4, "X": {"arm": ["$a_1$", "_b"]}}, "arm $a_1$"),
        (posterior.plot_curve, {"of": "sd", "along": "arm"}, "sd of $y^"),
        (posterior.plot_centiles, {}, "95%"),
        (posterior.plot_centiles, {"along": "arm"}, "$a_1$"),
        (posterior.plot_conditional_density, {}, "$y^"),
        (posterior.plot_map, {"of": "quantile", "at": 0.9, "show": "upper"}, "idle"),
        (posterior.plot_experts, {}, "other"),
        (posterior.plot_experts, {"along": "$x"}, "$x"),
        (lambda *pair, ax: posterior.plot_relevance(posterior.relevance(*pair), ax=ax), {}, "$x"),
    ],
)
def test_plots_draw_users_text_as_text(piecewise_fit, plot, options, text):
    figure, ax = pyplot.subplots()
    assert plot(*piecewise_fit, ax=ax, **options) is ax
    figure.canvas.draw()
    artists = [artist for artist in figure.findobj(pyplot.Text) if artist.get_text()]
    assert text in [artist.get_text() for artist in artists]
    assert not any(artist.get_parse_math() for artist in artists if "$" in artist.get_text())
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pair: posterior.coefficients(*pair), "no global slopes"),
        (lambda pair: posterior.plot_density(*pair), "X is missing"),
        (lambda pair: posterior.mean(*pair, X=NEW_ROWS | {"arm": ["c", "c"]}), "category not seen"),
        (lambda pair: posterior.plot_curve(*pair, along="age"), "along must be"),
        (lambda pair: posterior.plot_curve(*pair, of="exceedance"), "at must be"),
        (lambda pair: posterior.plot_curve(*pair, X={"$x": [1]}), "can fix: arm, idle"),
        (lambda pair: posterior.plot_map(*pair, along=["$x", "arm"]), "two numeric columns"),
        (lambda pair: posterior.coverage(*pair, y=[1.0]), "given together"),
        (lambda _: models.probit_sbp([1.0, 2, 4], None), "X is missing"),
        (lambda _: models.probit_sbp([1.0, 2, 4], [1, 2, 3], gating="tree"), "gating must be"),
        (lambda _: models.mixture_of_experts([1.0, 2, 4], [1, 2, 3], experts=1), "experts must be"),
        (lambda _: models.kernel_sbp(np.sin(range(200_000)), range(200_000)), "more than the limit"),
        (lambda _: models.ddp(np.sin(range(200)), [f"t{row % 50}" for row in range(200)]), "at most 40"),
    ],
)
def test_bad_input_is_rejected(piecewise_fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(piecewise_fit)


@pytest.mark.slow
@pytest.mark.parametrize("builder", ALL_BUILDERS)
def test_results_do_not_depend_on_units(builder):
    y, X, *_ = split_rows(datasets.simulate_density_regression(60, predictors=2, random_seed=1), 60)
    options = {"draws": 300, "tune": 100, "chains": 4, "extend": False}
    original = fit_model(builder(y, X), **options).monitored["log_likelihood"]
    rescaled = fit_model(builder(y * 1e-9 + 1e-3, X * [1e9, 1e-9] + [1e12, 0]), **options).monitored["log_likelihood"]
    assert_mean(rescaled + 60 * np.log(1e-9) - original, 0)


@pytest.mark.slow
@pytest.mark.parametrize("builder", [models.probit_sbp, models.kernel_sbp, models.ddp])
@pytest.mark.filterwarnings("ignore::stickbreak.posterior.ExtrapolationWarning")
def test_far_outliers_do_not_change_other_predictions(builder):
    y, X, new_y, new_X = split_rows(datasets.simulate_density_regression(700, shape="spread", random_seed=1), 200)
    contaminated_data = np.append(y, [1e6, 0.0]), np.append(X, [0.5, 1e6])
    clean, contaminated = (
        float(posterior.log_score(model, fit_model(model, **SHORT_RUN), new_y, X=new_X.to_numpy()).mean())
        for model in (builder(y, X), builder(*contaminated_data))
    )
    assert contaminated > clean - 0.05


@pytest.mark.slow
@pytest.mark.parametrize("builder", ALL_BUILDERS)
def test_awkward_data_give_finite_results(builder):
    rng = np.random.default_rng(0)
    for y, X in (
        ([1.0, 3.0], [0.0, 1.0]),
        (np.repeat([0.0, 1.0], 30), rng.normal(size=60)),
        (rng.exponential(size=60) * (rng.random(60) > 0.6), {"kind": rng.choice(list("abc"), 60)}),
    ):
        model = builder(y, X)
        idata = sample_short_chains(model, engine="gibbs")
        assert np.isfinite(diagnostics.waic(idata).elpd)
        assert np.isfinite(posterior.predict(model, idata, X=X)).all(axis=None)


@pytest.mark.slow
def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    crash = datasets.load("mcycle")
    for builder in (models.probit_sbp, models.mixture_of_experts):
        one, two = (sample_short_chains(builder(crash["acceleration"], crash["time"]), cores=cores) for cores in (1, 2))
        np.testing.assert_array_equal(one.posterior["beta"], two.posterior["beta"])


def test_a_saved_fit_still_predicts(piecewise_fit, tmp_path):
    model, idata = piecewise_fit
    idata.to_netcdf(tmp_path / "fit.nc")
    again = xr.load_datatree(tmp_path / "fit.nc")
    np.testing.assert_array_equal(posterior.mean(model, again, X=NEW_ROWS), posterior.mean(model, idata, X=NEW_ROWS))


@pytest.mark.slow
def test_a_truncation_level_that_is_too_low_is_reported():
    crash = datasets.load("mcycle")
    for builder in STICK_BUILDERS:
        assert diagnostics.convergence(
            sample_short_chains(builder(crash["acceleration"], crash["time"], truncation=3))
        ).suggested


@pytest.mark.slow
def test_no_array_of_draws_by_rows_by_experts_is_allocated():
    y, X, *_ = split_rows(datasets.simulate_density_regression(2_000, random_seed=1), 2_000)
    model = models.kernel_sbp(y, X)
    sample_short_chains(model, draws=2, tune=0)
    tracemalloc.start()
    idata = sample_short_chains(model, draws=200, tune=20, thin=1)
    posterior.log_score(model, idata, y, X=X), posterior.mean(model, idata, X=X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 2_000 * len(model.coords["component"]) * 8 / 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mcycle", "ethanol", "quakes"])
@pytest.mark.filterwarnings("ignore::stickbreak.posterior.ExtrapolationWarning")
def test_sticks_beat_a_smooth_mean_on_held_out_rows(name):
    data = datasets.load(name)
    columns = {"mcycle": ["acceleration", "time"], "ethanol": ["equivalence_ratio", "nox"]}
    response, *predictors = columns.get(name, ["depth", "latitude", "longitude"])
    folds, scores = (
        np.random.default_rng(0).permutation(len(data)) % 3,
        dict.fromkeys([models.gp_regression, *STICK_BUILDERS], 0),
    )
    for fold in range(3):
        training, held_out = data[folds != fold], data[folds == fold]
        for builder in scores:
            model = builder(training[response], training[predictors])
            scores[builder] += posterior.log_score(
                model, fit_model(model, **SHORT_RUN), held_out[response], X=held_out[predictors]
            ).sum()
    assert scores.pop(models.gp_regression) < min(scores.values())


@pytest.mark.slow
def test_sticks_lose_little_on_a_smooth_curve():
    y, X, new_y, new_X = split_rows(datasets.simulate_density_regression(5_500, shape="smooth", random_seed=1), 500)
    smooth, *sticks = (
        float(posterior.log_score(model, fit_model(model, **SHORT_RUN), new_y, X=new_X).mean())
        for model in (builder(y, X) for builder in (models.gp_regression, *STICK_BUILDERS))
    )
    assert smooth - min(sticks) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("builder", STICK_BUILDERS)
@pytest.mark.parametrize("shape", ["branches", "spread", "smooth"])
def test_predictive_intervals_cover(builder, shape):
    y, X, new_y, new_X = split_rows(datasets.simulate_density_regression(5_500, shape=shape, random_seed=1), 500)
    model = builder(y, X)
    assert (
        0.87 <= posterior.coverage(model, fit_model(model, **SHORT_RUN), y=new_y, X=new_X).loc["all", "inside"] <= 0.93
    )


@pytest.mark.slow
@pytest.mark.parametrize("builder", STICK_BUILDERS)
@pytest.mark.parametrize("shape", ["spread", "branches"])
def test_relevance_finds_two_predictors_among_ten(builder, shape):
    y, X, *_ = split_rows(datasets.simulate_density_regression(500, shape=shape, predictors=10, random_seed=1), 500)
    model = builder(y, X[X.columns[::-1]])
    assert set(posterior.relevance(model, fit_model(model, **SHORT_RUN)).index[:2]) == {"x0", "x1"}


def test_a_category_is_not_extrapolated_outside_its_range():
    birds = datasets.load("penguins").dropna(subset="body_mass_g")
    recipe = posterior.Recipe.of(models.ddp, birds["body_mass_g"], birds[["species", "flipper_length_mm"]])
    idata = sample_short_chains(model := recipe.build())
    with pytest.warns(posterior.ExtrapolationWarning, match="no fitted row is near 1 of 2 rows"):
        posterior.mean(model, idata, X={"species": ["Gentoo", "Adelie"], "flipper_length_mm": [175, 175]})
    changes = posterior.typical_contrasts(posterior.Fitted(model, idata, recipe))["median"]
    assert changes.isna().tolist()[:2] == [False, True]


def test_a_derived_term_cannot_be_fixed_while_its_column_varies():
    age = np.linspace(20, 60, 30)
    X = models.Formula.parse("age + age**2").design({"age": age})
    model = models.linear_regression(np.random.default_rng(0).normal((age - 40) ** 2), X)
    with pytest.raises(ValueError, match=r"'age\*\*2' seems to be derived from 'age'"):
        posterior.plot_curve(model, sample_short_chains(model))


@pytest.mark.parametrize("builder", [models.gp_regression, models.logistic_gp_density, models.probit_sbp])
def test_a_factor_of_many_levels_does_not_reduce_the_basis_of_a_numeric_predictor(builder):
    rng = np.random.default_rng(0)
    model = builder(rng.normal(size=200), {"x": rng.random(200), "site": rng.choice([*"abcdefgh"], 200)})
    frequencies, partner_frequencies = model["cosine_frequencies"].get_value() / np.pi
    assert frequencies[model.coords["predictor"].index("x"), ~partner_frequencies.any(axis=0)].max() > 6.5


def test_a_far_predictor_keeps_the_compiled_sampler():
    rng = np.random.default_rng(0)
    x = rng.uniform(20, 70, 400)
    y, x[0] = 0.08 * x + rng.normal(0, 0.3, 400), 9999
    assert sampling.plan(models.mixture_of_experts(y, x)).engine == "gibbs"


def test_a_heavily_tied_value_has_a_separate_band():
    rng = np.random.default_rng(0)
    model = models.gp_regression(rng.normal(size=200), np.append(np.zeros(170), 1 + rng.random(30)))
    table = posterior.coverage(model, sample_short_chains(model), bands=5)
    assert table.loc["1", ["high", "rows"]].tolist() == [0, 170]


def test_dates_are_not_treated_as_categories():
    with pytest.raises(ValueError, match="holds dates"):
        models.probit_sbp(np.arange(30.0) ** 2, pd.date_range("2020-01-01", periods=30).date)
