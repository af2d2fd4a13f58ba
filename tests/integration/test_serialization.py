"""Saving and loading fits."""

import json

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from stickbreak import diagnostics, models, posterior
from stickbreak.cli.main import main
from support.fitting import SHORT_CHAIN_OPTIONS, sample_short_chains


def test_a_fit_with_mixed_labels_round_trips(tmp_path):
    rng, index = np.random.default_rng(0), pd.date_range("2024-01-01", periods=24, tz="Asia/Tokyo")
    y = pd.Series(rng.normal(size=24) * 1e-9, index, name="a/b")
    X = pd.DataFrame({"arm": pd.Categorical([3, 1] * 12, [3, 1]), "x": rng.normal(size=24)}, index)
    recipe = posterior.Recipe.of(
        models.hdp_mixture, y, ["207a", 12, "東京"] * 8, X=X, scale=np.array([1e-9]), truncation=np.int64(40)
    )
    idata = sample_short_chains(model := recipe.build())
    posterior.save(path := tmp_path / "fit.nc", idata, recipe)
    loaded = posterior.load(path)
    assert set(loaded.idata.children) == set(idata.children)
    assert loaded.model.coords["predictor"] == ("arm[T.1]", "x")
    query = {"X": X[:3], "group": [12, "東京", posterior.NEW]}
    xr.testing.assert_equal(posterior.mean(*loaded[:2], **query), posterior.mean(model, idata, **query))
    assert str(diagnostics.convergence(loaded.idata).summary()) == diagnostics.convergence(idata).summary()
    with arviz.from_netcdf(path) as opened:
        np.testing.assert_array_equal(opened["posterior"]["beta"], idata["posterior"]["beta"])


def test_saving_is_atomic_and_loading_rejects_invalid_files(tmp_path, velocity, monkeypatch):
    recipe = posterior.Recipe.of(models.finite_mixture, velocity, components=1)
    posterior.save(path := tmp_path / "fit.nc", idata := sample_short_chains(recipe.build()), recipe)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="exists"):
        posterior.save(path, idata)
    with pytest.raises(ValueError, match="another model"):
        posterior.save(path, idata, recipe.rows(np.arange(9)), overwrite=True)
    with monkeypatch.context() as patch:
        patch.setattr(xr.DataTree, "to_netcdf", lambda self, path, **_: path.write_bytes(b"half") / 0)
        with pytest.raises(ZeroDivisionError):
            posterior.save(path, idata, overwrite=True)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], content)

    call = {"builder": "finite_mixture", "options": {"components": 1}, "formula": None}
    for node, attrs, message in (
        ("/", {"stickbreak_format": 3}, "Upgrade"),
        ("recipe", {"call": json.dumps(call | {"builder": "__loader__"})}, "builder must be"),
        ("recipe", {"call": json.dumps(call | {"options": {"code": "1"}})}, "damaged recipe"),
    ):
        (tree := xr.load_datatree(path))[node].attrs.update(attrs)
        tree.to_netcdf(tmp_path / "changed.nc")
        with pytest.raises(ValueError, match=message):
            posterior.load(tmp_path / "changed.nc")
    (tmp_path / "cut.nc").write_bytes(content[: len(content) // 2])
    with pytest.raises(ValueError, match="damaged"):
        posterior.load(tmp_path / "cut.nc")


def test_an_edited_model_is_saved_without_a_recipe(tmp_path, velocity, capsys):
    def dp_mixture(y):
        return models.dp_mixture(y, alpha=2)

    model, idata, recipe = posterior.Recipe.of(dp_mixture, velocity).fit(**SHORT_CHAIN_OPTIONS)
    posterior.save(tmp_path / "fit.nc", idata, recipe)
    assert (loaded := posterior.load(tmp_path / "fit.nc")).model is None
    assert posterior.predict(dp_mixture(velocity), loaded.idata).equals(posterior.predict(model, idata))
    assert main(["predict", str(tmp_path / "fit.nc"), "galaxies"]) == 2
    assert "edited model" in capsys.readouterr().err
