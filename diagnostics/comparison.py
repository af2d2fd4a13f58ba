"""Ranking fits of the same data by WAIC or cross-validation."""

import dataclasses
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr

from stickbreak.diagnostics import criteria
from stickbreak.diagnostics.convergence_checks import convergence, get_group_dataset
from stickbreak.diagnostics.significance import MIN_ELPD_DIFFERENCE, MIN_UNIT_COUNT, is_clear_lead

QUESTION_TEMPLATE = (
    "How well does each model predict {}? elpd is by {}, in the units of the response; higher is better."
)
PREDICTION_TARGETS = {
    "row": "a new row",
    "group": "a whole new subject or group",
    "token": "one more word of a known document",
    "document": "half of a new document, from the other half",
}
COMPARISON_FORMATS = {
    "elpd": "{:.1f}",
    "se": "{:.1f}",
    "p": "{:.1f}",
    "elpd_diff": "{:.1f}",
    "dse": "{:.1f}",
    "weight": "{:.2f}",
    "elpd_loo": "{:.1f}",
}


class Comparison(pd.DataFrame):
    """ArviZ's comparison table, with LOO and flags. It prints with the question and notes stored in `attrs`."""

    def __repr__(self) -> str:
        formatters = {name: template.format for name, template in COMPARISON_FORMATS.items()}
        columns = [name for name in [*COMPARISON_FORMATS, "flags"] if name in self]
        table = self[columns].to_string(formatters=formatters, na_rep="-", justify="right")
        notes = [textwrap.fill(note, 110, initial_indent="- ", subsequent_indent="  ") for note in self.attrs["notes"]]
        return "\n".join([textwrap.fill(self.attrs["question"], 110), "", table, "", *notes])

    def _repr_html_(self) -> None:
        """Return None, so that notebooks display the text form, which includes the notes."""


def compare(fits: Mapping[str, Any], *, unit: str | None = None) -> Comparison:
    """Rank fits of the same rows by WAIC, best first.

    The table has ArviZ's columns, in which `weight` is the stacking weight, and adds `elpd_loo`, `converged`, the
    counts `high_penalty` and `high_k` of units at which WAIC and LOO are unreliable, `within_error` for a model that is
    not clearly worse than the best, and `flags`, which summarizes these as text. An elpd difference is clear if it is
    at least 4 and about two standard errors. Outliers that favour the best model never make it less clear.

    ``unit="row"`` scores the prediction of a new row of a known group, and ``unit="group"`` that of a whole new subject
    or group. The default is ``"group"`` if all fits are models of subjects, and ``"row"`` otherwise.
    The values of `fits` may instead all be results of `posterior.kfold`.

    Examples
    --------
    >>> from stickbreak import datasets, diagnostics, models, sampling
    >>> y = datasets.load("faithful")["duration"]
    >>> built = {"normal": models.finite_mixture(y, components=1), "dp": models.dp_mixture(y)}
    >>> fits = {name: sampling.sample(model, random_seed=1, progressbar=False) for name, model in built.items()}
    >>> list(diagnostics.compare(fits).index)
    ['dp', 'normal']
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError("fits must be a dict from names to fits, with at least one.")
    if all(isinstance(value, criteria.ELPDDataKFold) for value in fits.values()):
        return _compare_kfold_results(fits, unit)
    responses = {name: _get_response(fit) for name, fit in fits.items()}
    _check_same_data(responses)
    unit = criteria.choose_unit({f"fit {name!r}": fit for name, fit in fits.items()}, unit)
    group_indices = {name: _get_group_index(fit) for name, fit in fits.items()}
    if unit == "group":
        _check_same_groups(group_indices)
    scores = {name: criteria.waic(fit, unit=unit) for name, fit in fits.items()}
    reliability_columns = {name: _compute_reliability_columns(fits[name], scores[name], unit) for name in fits}
    is_topic_model = all("topic_match" in fit.children for fit in fits.values())
    group_suffix = " of a known group" * any(value is not None for value in group_indices.values())
    target = (
        PREDICTION_TARGETS["token"] if is_topic_model else PREDICTION_TARGETS[unit] + group_suffix * (unit == "row")
    )
    table = _build_comparison_table(scores, reliability_columns)
    caveats = _describe_caveats(table, scores, "token" if is_topic_model else unit)
    data_notes = list(_describe_responses(list(responses.values())))
    notes = [
        *_describe_ranking(table, caveats),
        *_describe_waic_reliability(table, "token" if is_topic_model else unit),
        *data_notes,
    ]
    table.attrs = {
        "criterion": "waic",
        "unit": unit,
        "question": QUESTION_TEMPLATE.format(target, "WAIC"),
        "notes": notes,
    }
    table.attrs |= {"caveats": caveats, "data_notes": data_notes}
    return table


def _compare_kfold_results(scores: Mapping[str, criteria.ELPDDataKFold], unit: str | None) -> Comparison:
    _check_same_data({name: score.response for name, score in scores.items()})
    first, *others = scores.values()
    held_out_unit = str(first.elpd_i.dims[0])
    if unit not in (None, held_out_unit) or not all(
        other.elpd_i.coords.equals(first.elpd_i.coords) for other in others
    ):
        raise ValueError(
            "fits hold out different units. Pass the same unit and group to every kfold call, and no unit to compare."
        )
    table = _build_comparison_table(
        scores, {name: {"converged": not score.unconverged} for name, score in scores.items()}
    ).drop(columns="p")
    has_different_folds = any((other.folds != first.folds).any() for other in others)
    caveats = _describe_caveats(table, scores, held_out_unit)
    caveats += ["The folds differ between the models, which adds noise to the elpd differences."] * has_different_folds
    notes = list(_describe_ranking(table, caveats))
    question = QUESTION_TEMPLATE.format(
        PREDICTION_TARGETS[held_out_unit], f"{first.folds.max() + 1}-fold cross-validation"
    )
    result = Comparison(table)
    result.attrs = {
        "criterion": "kfold",
        "unit": held_out_unit,
        "question": question,
        "notes": notes,
        "caveats": caveats,
    }
    return result


def _build_comparison_table(
    scores: Mapping[str, criteria.ELPDData], reliability_columns: Mapping[str, Mapping[str, object]]
) -> Comparison:
    table = _rank_scores(scores).join(pd.DataFrame.from_dict(reliability_columns, orient="index"))
    best, *others = (scores[name].elpd_i.values.ravel() for name in table.index)
    table["within_error"] = [False, *(not is_clear_lead(best - other) for other in others)]
    table["flags"] = [", ".join(_describe_flags(row)) for _, row in table.iterrows()]
    return Comparison(table)


def _get_response(fit: xr.DataTree) -> np.ndarray:
    observed = get_group_dataset(fit, "observed_data")
    if (
        "log_likelihood" in fit.children
        and set(fit["log_likelihood"].data_vars).isdisjoint(observed)
        and len(observed) > 1
    ):
        return np.column_stack([observed[name].values for name in sorted(map(str, observed))])
    if "log_likelihood" in fit.children:
        observed = observed[[name for name in fit["log_likelihood"].data_vars if name in observed]]
    elif "pointwise" in fit.children and "response" in fit["pointwise"].attrs:
        observed = observed[[fit["pointwise"].attrs["response"]]]
    if len(observed) != 1:
        raise ValueError(f"fits must each have one response, but one has {', '.join(map(str, observed)) or 'none'}.")
    return next(iter(observed.values())).values


def _check_same_data(responses: Mapping[str, np.ndarray]) -> None:
    (reference_name, reference), *others = responses.items()
    for name, y in others:
        if y.shape != reference.shape:
            reason = f"their responses have shapes {reference.shape} and {y.shape}"
        elif (mismatches := np.argwhere(y != reference)).size:
            reason = f"their responses first differ at position {mismatches[0, 0]}"
        else:
            continue
        raise ValueError(
            f"fits {reference_name!r} and {name!r} are of different data: {reason}. "
            "WAIC compares models of the same rows, in the same order and units. "
            "To model a logarithm, pass the original y with transform='log'."
        )


def _get_group_index(fit: xr.DataTree) -> np.ndarray | None:
    data = fit["constant_data"].data_vars if "constant_data" in fit.children else {}
    return next((data[name].values for name in data if str(name).rpartition("::")[2] == "group_index"), None)


def _check_same_groups(group_indices: Mapping[str, np.ndarray | None]) -> None:
    (reference_name, reference), *others = group_indices.items()
    for name, group_index in others:
        if not np.array_equal(group_index, reference):  # type: ignore[arg-type]
            raise ValueError(
                f"fits {reference_name!r} and {name!r} put the rows in different groups, "
                "so they predict different things. Pass both the same group, or compare with unit='row'."
            )


def _rank_scores(scores: Mapping[str, criteria.ELPDData]) -> pd.DataFrame:
    """Return ArviZ's ranking and stacking weights. Each unit's maximum elpd is subtracted to avoid underflow."""
    pointwise_max = np.max([score.elpd_i.values.ravel() for score in scores.values()], axis=0)
    shifted = {
        name: dataclasses.replace(
            score, elpd_i=xr.DataArray(np.maximum(score.elpd_i.values.ravel() - pointwise_max, -600))
        )
        for name, score in scores.items()
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The notes report differences within their standard error.
        table = arviz_stats.compare(scores, method="pseudo-bma", round_to="none")
        table["weight"] = arviz_stats.compare(shifted, method="stacking", round_to="none")["weight"]
    return table


def _compute_reliability_columns(fit: xr.DataTree, score: criteria.ELPDDataWAIC, unit: str) -> dict[str, object]:
    columns: dict[str, object] = {"elpd_loo": np.nan, "high_k": 0}
    if criteria.get_log_likelihood(fit, unit) is not None and score.n_samples >= 100 and (score.p_i > 0).all():
        result = criteria.loo(fit, unit=unit)
        columns = {"elpd_loo": result.elpd, "high_k": int((result.pareto_k > result.good_k).sum())}
    return columns | {
        "high_penalty": int((score.p_i > criteria.MAX_WAIC_PENALTY).sum()),
        "converged": convergence(fit).ok,
    }


def _describe_flags(row: pd.Series) -> Iterator[str]:
    if not row["converged"]:
        yield "NOT CONVERGED"
    if row["within_error"]:
        is_only_small = 2 * row["dse"] < -row["elpd_diff"] < MIN_ELPD_DIFFERENCE
        yield f"gap<{MIN_ELPD_DIFFERENCE:g}" if is_only_small else "within error"
    if row.get("high_penalty"):
        yield f"penalty>0.4: {row['high_penalty']}"
    if row.get("high_k"):
        yield f"high k: {row['high_k']}"


def _describe_ranking(table: pd.DataFrame, caveats: list[str]) -> Iterator[str]:
    best, within_error_names = table.index[0], ", ".join(map(str, table.index[table["within_error"]]))
    if within_error_names:
        yield f"{best} ranks first, but has no clear lead over {within_error_names}."
    elif len(table) > 1:
        yield f"{best} clearly predicts best."
    yield from caveats
    if not table["converged"].all():
        yield "The score of a fit that has not converged cannot be trusted."
    if len(table) > 1:
        yield "weight is the stacking weight in the best mixture of the models, not the probability of being the best."


def _describe_caveats(table: pd.DataFrame, scores: Mapping[str, criteria.ELPDData], unit: str) -> list[str]:
    """Return the notes that qualify the conclusion of a ranking."""
    caveats, unit_count = [], scores[table.index[0]].n_data_points
    clearly_worse = table[(table["rank"] > 0) & ~table["within_error"]]
    if table["within_error"].any():
        caveats.append(
            f"A lead under {MIN_ELPD_DIFFERENCE:g}, or within two standard errors, is not clear. That does not show "
            "that the models are equivalent, or that an effect is absent."
        )
    if len(names := clearly_worse.index[-clearly_worse["elpd_diff"] <= 2 * clearly_worse["dse"]]):
        caveats.append(
            f"The standard error of the difference from {', '.join(map(str, names))} is inflated by the {unit}s that "
            f"{table.index[0]} predicts far better. The lead is clear even with those discounted. Check them for "
            "errors in the data."
        )
    if unit_count < MIN_UNIT_COUNT and (-clearly_worse["elpd_diff"] < 4 * clearly_worse["dse"]).any():
        caveats.append(f"With only {unit_count} {unit}s, the standard errors of the differences may be too small.")
    return caveats


def _describe_waic_reliability(table: pd.DataFrame, unit: str) -> Iterator[str]:
    if table[["high_penalty", "high_k"]].any(axis=None):
        yield (
            f"The flags count {unit}s with a WAIC penalty over 0.4, and {unit}s with a high Pareto k in LOO. Those "
            "are influential, so both estimates may be optimistically biased. K-fold cross-validation can settle the "
            "ranking."
        )
    if table["elpd_loo"].isna().any():
        yield "LOO is omitted for a fit that is too large to store its pointwise log-likelihood, or has too few draws."


def _describe_responses(responses: list[np.ndarray]) -> Iterator[str]:
    is_count = [y.dtype.kind in "iu" for y in responses]
    if all(is_count):
        return
    if any(is_count):
        yield "Probabilities of counts are compared with densities. That is valid if the counts have unit spacing."
    for column in responses[0].reshape(len(responses[0]), -1).T:
        values, counts = np.unique(column, return_counts=True)
        mode_index = int(np.argmax(counts))
        neighbor_count = max(np.pad(counts, 1)[[mode_index, mode_index + 2]])
        if counts[mode_index] >= max(10, 0.05 * len(column)) and (
            counts[mode_index] >= 3 * neighbor_count or counts[mode_index] >= len(column) / 3
        ):
            yield (
                f"The value {values[mode_index]:g} fills {counts[mode_index] / len(column):.0%} of the rows. "
                "WAIC rewards a spike of density there, so a lead may come from that alone."
            )
