"""K-fold cross-validation and executors."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

from stickbreak import datasets, diagnostics, models, posterior
from stickbreak.cli.main import main
from support.assertions import MAX_ABS_Z_SCORE
from support.fitting import SHORT_CHAIN_OPTIONS


def build_known_variance_model(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 2), 1, observed=y.to_numpy())
    return model


@pytest.mark.parametrize("unit", ["row", "group"])
def test_kfold_has_the_exact_predictive_densities(unit):
    y, group = np.random.default_rng(0).normal(1, 1, 12), np.array([*"cab"] * 4)
    score = posterior.kfold(build_known_variance_model, y, group=group, unit=unit, folds=3, sample={"extend": False})
    folds, expected, errors = (
        score.folds if unit == "row" else score.folds[np.unique(group, return_inverse=True)[1]],
        [],
        [],
    )
    for value, fold in zip(y, folds, strict=True):
        variance = 1 / (1 / 4 + (folds != fold).sum())
        mean = variance * y[folds != fold].sum()
        expected.append(stats.norm.logpdf(value, mean, np.sqrt(1 + variance)))
        errors.append(np.sqrt((variance * (value - mean) ** 2 + variance**2) / 4_000))
    units = np.arange(12) if unit == "row" else group
    assert (
        np.abs(score.elpd_i.values - pd.Series(expected).groupby(units).sum())
        < MAX_ABS_Z_SCORE * pd.Series(errors).groupby(units).sum()
    ).all()
    assert pd.crosstab(folds, group).to_numpy().max() == (2 if unit == "row" else 4)


def test_kfold_of_curves_holds_out_whole_subjects_even_at_the_last_time():
    data = datasets.simulate_curves(12, clusters=1, random_seed=1).data
    data.loc[0, "time"] = data["time"].max() + 0.1
    shared = {"group": data["group"], "folds": 3, "sample": SHORT_CHAIN_OPTIONS | {"draws": 100}}
    scores = {
        "curve": posterior.kfold(models.gp_fda, data["y"], data["time"], **shared),
        "level": posterior.kfold(models.hierarchical_anova, data["y"], **shared),
    }
    table = diagnostics.compare(scores)
    assert (list(table.index), scores["curve"].elpd_i.dims, scores["curve"].n_data_points) == (
        ["curve", "level"],
        ("group",),
        12,
    )
    assert "whole new subject" in str(table)
    assert "NOT CONVERGED" in str(table)
    by_row = posterior.kfold(models.hierarchical_anova, data["y"], **shared | {"unit": "row", "folds": 2})
    with pytest.raises(ValueError, match="different units"):
        diagnostics.compare(scores | {"rows": by_row})


@pytest.mark.parametrize(
    ("builder", "options", "message"),
    [
        (models.dp_mixture, {"folds": 7}, "folds must be a whole number from 2 to 6"),
        (models.dp_mixture, {"unit": "group"}, "group is missing"),
        (models.dp_mixture, {"colour": 1}, "colour"),
        (models.hdp_mixture, {"unit": "group", "group": [1, 2, 3] * 2}, "no likelihood of a whole new group"),
        (
            models.linear_regression,
            {"X": [*"aabbbc"], "folds": 2, "sample": SHORT_CHAIN_OPTIONS},
            "Fold . of 2.*not seen in fitting",
        ),
    ],
)
def test_bad_folds_are_named(builder, options, message):
    with pytest.raises(ValueError, match=message):
        posterior.kfold(builder, [1.0, 2.5, 2.0, 4.1, 3.3, 0.2], **options)


def test_an_executor_gives_the_same_fits_and_keeps_going_after_a_failure(velocity):
    recipes = {
        name: posterior.Recipe.of(models.dp_mixture, velocity, alpha=alpha)
        for name, alpha in (("bad", -1), ("good", 1))
    }
    with ThreadPoolExecutor(2) as executor:
        serial, parallel = (
            dict(posterior.fit_all(recipes, executor=pool, random_seed=1, **SHORT_CHAIN_OPTIONS))
            for pool in (None, executor)
        )
    assert "alpha must be" in str(parallel["bad"])
    assert serial["good"].idata["posterior"]["mu"].equals(parallel["good"].idata["posterior"]["mu"])


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_tables(capsys):
    from distributed import LocalCluster

    arguments = [
        "compare",
        "galaxies",
        "--y",
        "velocity",
        "--transform",
        "none",
        "--kfold",
        "2",
        "--draws",
        "100",
        "--json",
    ]
    main(arguments)
    local_result = json.loads(capsys.readouterr().out)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        main([*arguments, "--scheduler", cluster.scheduler_address])
        assert cluster.scheduler.n_tasks == 2 + 2 * 2
    assert json.loads(capsys.readouterr().out) == local_result
    assert len(local_result["waic"]) == len(local_result["kfold"]) == 2
