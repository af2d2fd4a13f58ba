"""Fits saved by any release open with their values, whatever today's defaults are."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from stickbreak import diagnostics, models, posterior
from stickbreak.cli.report import write_report
from support.fitting import sample_short_chains
from support.saved_fits import (
    EXPECTED_PATH,
    SAVED_DIRECTORY,
    build_edited_regression,
    compute_log_prior,
    compute_predictions,
    create_recipes,
)

EXPECTED = json.loads(EXPECTED_PATH.read_text())
EDITED_NAME = "format1_edited_regression"


def assert_expected_values(name, model, idata, recipe):
    assert sorted(idata.children) == EXPECTED[name]["groups"]
    assert diagnostics.waic(idata).elpd == pytest.approx(EXPECTED[name]["waic"], rel=1e-9)
    np.testing.assert_allclose(compute_predictions(model, idata, recipe), EXPECTED[name]["predictions"], rtol=1e-6)


def load_fixture(name, recipe=None):
    return posterior.load(SAVED_DIRECTORY / f"{name}.nc", recipe)


def test_every_catalogue_model_has_a_fixture():
    assert {path.stem for path in SAVED_DIRECTORY.glob("*.nc")} == set(EXPECTED)
    assert {name.partition("_default_")[2] for name in EXPECTED} >= set(models.CATALOGUE)


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {EDITED_NAME}))
def test_a_released_fit_opens_with_its_values_and_its_prior(name):
    model, idata, recipe = load_fixture(name)
    assert_expected_values(name, model, idata, recipe)
    if "log_prior" in EXPECTED[name]:
        assert compute_log_prior(model, idata) == pytest.approx(EXPECTED[name]["log_prior"], rel=1e-9)


def test_a_released_fit_of_an_edited_model_accepts_the_rebuilt_model():
    model, idata, _ = load_fixture(EDITED_NAME)
    assert model is None
    assert_expected_values(EDITED_NAME, build_edited_regression(), idata, None)


@pytest.mark.parametrize("name", ["formula_linear_regression", "wide_gp_regression"])
def test_a_user_recipe_restores_a_model_whose_basis_has_changed(name):
    recipe = create_recipes()[name]
    _, idata, _ = load_fixture(f"format1_{name}")
    with pytest.raises(ValueError, match=r"posterior.load\(path, recipe\)"):
        compute_predictions(recipe.build(), idata, recipe)
    assert_expected_values(f"format1_{name}", *load_fixture(f"format1_{name}", recipe))


@pytest.mark.parametrize("name", ["format1_formula_linear_regression", "format1_default_dp_anova"])
def test_a_released_fit_can_be_saved_again(name, tmp_path):
    _, idata, recipe = load_fixture(name)
    posterior.save(tmp_path / "fit.nc", idata, recipe)
    model, idata, recipe = posterior.load(tmp_path / "fit.nc")
    assert_expected_values(name, recipe.build(), idata, recipe)
    assert compute_log_prior(model, idata) == pytest.approx(EXPECTED[name]["log_prior"], rel=1e-9)


def test_a_user_recipe_with_other_predictors_is_rejected():
    recipe = load_fixture("format1_default_linear_regression").recipe
    reordered = replace(recipe, data=recipe.data | {"X": recipe.data["X"].iloc[:, ::-1]})
    with pytest.raises(ValueError, match="its 'X' differs"):
        load_fixture("format1_default_linear_regression", reordered)


def test_a_refit_of_a_loaded_recipe_uses_the_current_defaults():
    _, _, recipe = load_fixture("format1_formula_linear_regression")
    assert "beta_orthogonal" not in recipe.build()
    assert "beta_orthogonal" in replace(recipe, options={}).build()
    assert "beta_orthogonal" in recipe.fit(draws=4, tune=0, extend=False, progressbar=False).model


@pytest.mark.parametrize("model_name", ["dp_mixture", "nested_dp", "dp_fda", "probit_sbp"])
def test_loading_ignores_changed_defaults(model_name, monkeypatch):
    monkeypatch.setattr("stickbreak.models.blocks.stick_breaking.TRUNCATION_MARGIN", 7)
    monkeypatch.setattr("stickbreak.models.inputs.splines.DEFAULT_KNOT_COUNT", 2)
    monkeypatch.setattr("stickbreak.models.inputs.robust_statistics.MAD_TO_SD", 3.0)
    monkeypatch.setattr("stickbreak.models.inputs.preparation.estimate_resolution", lambda values, log: 0.0)
    monkeypatch.setattr(models.cosine_basis, "__defaults__", ((5, 5, 5), "cosine"))
    model, idata, recipe = load_fixture(name := f"format1_default_{model_name}")
    assert_expected_values(name, model, idata, recipe)
    assert compute_log_prior(model, idata) == pytest.approx(EXPECTED[name]["log_prior"], rel=1e-9)


def test_labels_from_pd_cut_are_saved_and_reported(tmp_path):
    rng = np.random.default_rng(0)
    bins = pd.Series(pd.cut(rng.uniform(0, 15, 30), [0, 5, 10, 15]))
    y = pd.Series(rng.normal(size=30), pd.interval_range(0, 30))
    X = pd.DataFrame({"age": pd.qcut(rng.normal(size=30), 2)}, y.index)
    recipe = posterior.Recipe.of(models.ar_mixture, y, bins.set_axis(y.index), X=X)
    idata = sample_short_chains(model := recipe.build())
    write_report(tmp_path, {"binned": posterior.Fitted(model, idata, recipe)}.items())
    loaded, query = posterior.load(tmp_path / "binned.nc"), {"time": bins[:3].array, "X": X[:3]}
    assert loaded.model.coords["group"] == ("(0, 5]", "(5, 10]", "(10, 15]")
    np.testing.assert_array_equal(posterior.mean(*loaded[:2], **query), posterior.mean(model, idata, **query))


def test_a_zeroed_block_is_rejected_or_changes_nothing(tmp_path, velocity):
    recipe = posterior.Recipe.of(models.finite_mixture, velocity, components=2)
    posterior.save(path := tmp_path / "fit.nc", sample_short_chains(recipe.build()), recipe)
    content, expected, errors = path.read_bytes(), posterior.load(path).idata, []
    for offset in range(0, len(content), len(content) // 25):
        path.write_bytes(content[:offset] + bytes(512) + content[offset + 512 :])
        try:
            xr.testing.assert_equal(posterior.load(path).idata, expected)
        except ValueError as error:
            errors.append(str(error))
    assert len(errors) > 15
    assert all("damaged" in error for error in errors)
