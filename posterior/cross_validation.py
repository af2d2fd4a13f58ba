"""K-fold cross-validation by refitting."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.diagnostics.convergence_checks import convergence
from stickbreak.diagnostics.criteria import ELPDDataKFold
from stickbreak.models.inputs.corpus import Words
from stickbreak.models.inputs.formulas import Formula
from stickbreak.models.inputs.group_labels import Groups
from stickbreak.models.inputs.splines import Splines
from stickbreak.models.inputs.validation import Column, check_choice, check_count, check_same_rows
from stickbreak.posterior.fitted_model import require_likelihood
from stickbreak.posterior.predictions import log_score
from stickbreak.posterior.predictor_grids import allow_extrapolation
from stickbreak.posterior.query import NewGroupWarning
from stickbreak.posterior.recipes import Recipe, run_tasks
from stickbreak.posterior.topics.held_out_perplexity import perplexity


def kfold(
    builder: Callable[..., pm.Model] | Recipe,
    *arguments: Any,
    folds: int = 10,
    unit: str | None = None,
    group: Column | None = None,
    random_seed: int = 0,
    executor: Executor | None = None,
    sample: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> ELPDDataKFold:
    """Estimate the expected log predictive density by refitting without each fold and scoring that fold.

    Pass the results for several models to `diagnostics.compare`. The same data and seed produce the same folds.

    Parameters
    ----------
    builder, arguments, keywords
        A builder with its data and options, or a `Recipe`.
    unit
        `"row"` stratifies the folds by group. `"group"` holds out entire groups, and is the default for a model of
        subjects. A topic model's unit is the document, half of which is scored as in `perplexity`.
    group
        Each row's group. If the builder has no `group` parameter, it only determines the folds.
    executor
        A `concurrent.futures.Executor` on which the folds are fitted.
    sample
        Keyword arguments for `sampling.sample`.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior
    >>> y = datasets.load("galaxies")["velocity"]
    >>> round(posterior.kfold(models.finite_mixture, y, components=1, folds=3).elpd, -1)
    -810.0
    """
    check_choice("unit", unit, (None, "row", "group"))
    if group is not None and callable(builder) and "group" in inspect.signature(builder).parameters:
        keywords["group"] = group
    if isinstance(builder, Recipe) and (arguments or keywords):
        raise ValueError("builder is a recipe, which holds its data and options. Pass no others.")
    recipe = builder if isinstance(builder, Recipe) else Recipe.of(builder, *arguments, **keywords)
    model, rng = recipe.build(), np.random.default_rng(check_count("random_seed", random_seed, least=0))
    if "corpus" in recipe.data:
        check_choice("a topic model's unit", unit, (None, "group"))
        unit, labels, strata = "document", recipe.data["corpus"].documents, list[np.ndarray]()
        unit_index = np.arange(len(labels))
    else:
        unit, labels, unit_index, strata = _resolve_units(recipe, model, unit, recipe.data.get("group", group))
    order = np.lexsort([rng.random(len(labels)), *strata])
    fold_index = np.argsort(order) % check_count("folds", folds, 2, len(labels))
    # The spline basis must cover the times of every fold.
    if {"group", "time"} <= set(recipe.data) and "knots" in model.named_vars:
        recipe = replace(
            recipe,
            options=recipe.options | {"knots": Splines.from_times(recipe.data["time"], recipe.options.get("knots"))},
        )
    options = {"progressbar": False, **(sample or {})}
    test_rows = [np.flatnonzero(fold_index[unit_index] == fold) for fold in range(folds)]
    tasks = [
        partial(_score_fold, recipe, rows, unit_index[rows], unit, options | {"random_seed": int(seed)})
        for rows, seed in zip(test_rows, rng.integers(2**31, size=folds), strict=True)
    ]
    scores, unconverged_count = np.zeros(len(labels)), 0
    for fold, result in enumerate(run_tasks(tasks, executor), start=1):
        if isinstance(result, ValueError):
            raise ValueError(f"Fold {fold} of {folds} cannot be fitted or scored: {result}") from result
        if isinstance(result, Exception):
            raise result
        scores[result[0].index], unconverged_count = result[0], unconverged_count + (not result[1])
    response = _get_response_array(recipe.data.get("corpus") or recipe.data["y"])
    score = ELPDDataKFold.from_pointwise(
        xr.DataArray(scores, {unit: np.asarray(labels)}, unit), fold_index, response, unconverged_count
    )
    if unit == "document":
        score.perplexity = float(np.exp(-score.elpd / (recipe.data["corpus"].counts.sum(axis=1) // 2).sum()))
    return score


def _resolve_units(
    recipe: Recipe, model: pm.Model, unit: str | None, group: Column | None
) -> tuple[str, pd.Index, np.ndarray, list[np.ndarray]]:
    """Return the unit type, the unit labels, each row's unit index, and the keys that stratify the folds."""
    likelihood, y, X = require_likelihood(model), recipe.data["y"], recipe.data.get("X", pd.DataFrame())
    if group is not None:
        check_same_rows({"y": y, "group": group})
    group = recipe.data.get("time") if group is None else group
    groups = None if group is None else Groups.from_column("group", group)
    if (unit or ("group" if likelihood.has_subjects else "row")) == "group":
        if groups is None or (likelihood.groups and not likelihood.is_allocated_by_group):
            reason = "group is missing" if groups is None else "this model has no likelihood of a whole new group"
            raise ValueError(f"unit='group' holds out whole groups, but {reason}.")
        first_rows, cohort = np.unique(groups.index, return_index=True)[1], recipe.data.get("cohort")
        return "group", groups.labels, groups.index, [] if cohort is None else [pd.factorize(cohort)[0][first_rows]]
    factors = Formula.parse(recipe.formula).factors if recipe.formula else []
    strata = [
        pd.factorize(column)[0] for name, column in X.items() if column.dtype.kind not in "iuf" or name in factors
    ]
    return "row", y.index, np.arange(len(y)), strata + ([] if groups is None else [groups.index])


def _score_fold(
    recipe: Recipe, test_rows: np.ndarray, unit_index: np.ndarray, unit: str, options: Mapping[str, Any]
) -> tuple[pd.Series, bool]:
    """Fit `recipe` without `test_rows`. Return the log scores of their units, and whether the fit converged."""
    row_count, test_data = (
        len(recipe.data["corpus"].documents if unit == "document" else recipe.data["y"]),
        recipe.rows(test_rows).data,
    )
    model, idata, _ = recipe.rows(np.delete(np.arange(row_count), test_rows)).fit(**options)
    if unit == "document":
        scores = perplexity(model, idata, test_data["corpus"]).documents["log_score"].to_numpy()
        return pd.Series(scores, unit_index), convergence(idata).ok
    where = {
        name: recipe.design(values) if name == "X" else values for name, values in test_data.items() if name != "y"
    }
    by_group = unit == "group" and "group" in where
    with allow_extrapolation(), warnings.catch_warnings(action="ignore", category=NewGroupWarning):
        scores = log_score(model, idata, test_data["y"], unit="group" if by_group else "row", **where).values
    return pd.Series(scores, pd.unique(unit_index) if by_group else unit_index).groupby(level=0).sum(), convergence(
        idata
    ).ok


def _get_response_array(data: Words | pd.Series | pd.DataFrame) -> np.ndarray:
    return data.tokens()[1] if isinstance(data, Words) else data.to_numpy(float)
