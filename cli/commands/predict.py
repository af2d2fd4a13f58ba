"""``stickbreak predict``: tabulate the predictions of a saved fit for new rows."""

import json
import sys
import warnings
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from stickbreak import datasets, diagnostics, posterior
from stickbreak.cli.date_predictors import convert_predictors, get_source_column
from stickbreak.cli.input_columns import parse_times, read_source
from stickbreak.cli.output.directory import format_csv, write_csv
from stickbreak.cli.output.formatting import convert_to_records
from stickbreak.models.catalogue import SUBJECT_MODELS
from stickbreak.posterior.serialization import write_atomically

PREDICTION_CHUNK_ROWS = 1_000


def run(options: Namespace) -> bool:
    """Write one output row per input row, in order. Return whether the saved fit had converged."""
    with write_atomically(Path(options.out), options.overwrite) if options.out else nullcontext() as path:
        model, idata, recipe = posterior.load(options.fit)
        if recipe is None:
            raise ValueError(
                f"{options.fit} is the fit of an edited model. Build that in Python, and use posterior.load."
            )
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always", UserWarning)
            table, notes = (_predict_documents if "corpus" in recipe.data else _predict_rows)(
                model, idata, recipe, options
            )
        if path:
            write_csv(table, path)
    verdict = diagnostics.convergence(idata)
    notes += [*dict.fromkeys(str(warning.message) for warning in caught_warnings)][:5] + verdict.summary().splitlines()[
        : not verdict.ok
    ]
    for note in notes:
        print(note, file=sys.stderr)
    if options.json:
        print(json.dumps({"predictions": convert_to_records(table), "notes": notes, "converged": verdict.ok}, indent=1))
    elif not options.out:
        print(format_csv(table), end="")
    return verdict.ok


def _predict_documents(
    model: Any, idata: Any, recipe: posterior.Recipe, options: Namespace
) -> tuple[pd.DataFrame, list[str]]:
    if datasets.is_ldac(options.data):
        counts, vocabulary_size = datasets.read_ldac(options.data).counts, len(recipe.data["corpus"].vocabulary)
        counts.resize(counts.shape[0], max(vocabulary_size, counts.shape[1]))
        return posterior.topic_shares(model, idata, counts), []
    if options.text is None:
        raise ValueError("--text is missing. Name the column of documents.")
    table = read_source(options, [options.text], texts=[options.text])
    return posterior.topic_shares(model, idata, table[options.text].fillna("").astype(str)), list(
        table.attrs.get("notes", ())
    )


def _predict_rows(
    model: Any, idata: Any, recipe: posterior.Recipe, options: Namespace
) -> tuple[pd.DataFrame, list[str]]:
    """Return each row's predictive median and interval, and its log score if it has a response, with any notes."""
    training_data = {key: pd.DataFrame(values) for key, values in recipe.data.items()}
    source_columns = {
        key: [get_source_column(column) if key == "X" else column for _, column in table.rename(columns=str).items()]
        for key, table in training_data.items()
    }
    names_by_key = {key: [column.name for column in columns] for key, columns in source_columns.items()}
    optional_names = names_by_key["y"] * (len(names_by_key) > 1) + names_by_key.get("group", []) * (
        recipe.name in SUBJECT_MODELS
    )
    reference_columns = {column.name: column for columns in source_columns.values() for column in columns}
    label_names = [*names_by_key.get("group", ()), *names_by_key.get("cohort", ())]
    column_names = [name for names in names_by_key.values() for name in names]
    table = read_source(options, column_names, labels=label_names, like=reference_columns, optional=optional_names)
    input_names = {key: names for key, names in names_by_key.items() if key != "y" and names[0] in table}
    required_names = [name for names in input_names.values() for name in names] or names_by_key["y"]
    complete_rows, notes, chunk_results = table.dropna(subset=required_names), list(table.attrs.get("notes", ())), []
    if complete_rows.empty:
        raise ValueError(f"Every row lacks a value of {' or '.join(required_names)}.")
    if len(complete_rows) < len(table):
        notes.append(
            f"{len(table) - len(complete_rows):,} of {len(table):,} rows have missing values, and are left blank."
        )

    def build_inputs(rows: pd.DataFrame) -> dict[str, Any]:
        arguments = {key: rows[names[0]] for key, names in input_names.items() if key != "X"}
        if "X" in input_names:
            arguments["X"] = recipe.design(convert_predictors(rows, map(str, training_data["X"])))
        return arguments | (
            {"time": parse_times(arguments["time"])}
            if "time" in arguments and training_data["time"].dtypes.iloc[0].kind == "M"
            else {}
        )

    for rows in (
        complete_rows.iloc[offset : offset + PREDICTION_CHUNK_ROWS]
        for offset in range(0, len(complete_rows), PREDICTION_CHUNK_ROWS)
    ):
        chunk_result = pd.DataFrame(index=rows.index)
        if len(names_by_key["y"]) == 1:
            quantiles = posterior.predict(
                model,
                idata,
                prob=options.prob,
                **build_inputs(rows) or ({"group": posterior.NEW} if "group" in names_by_key else {}),
            )
            chunk_result = chunk_result.assign(
                **{
                    name: quantile.to_numpy() if len(quantiles) > 1 else quantile.item()
                    for name, quantile in quantiles.items()
                }
            )
        if names_by_key["y"][0] in table and len(observed_rows := rows.dropna(subset=names_by_key["y"])):
            chunk_result["log_score"] = pd.Series(
                posterior.log_score(
                    model, idata, observed_rows[names_by_key["y"]], **build_inputs(observed_rows)
                ).values,
                observed_rows.index,
            )
        chunk_results.append(chunk_result)
    result = pd.concat(chunk_results).reindex(table.index)
    input_table = table.rename(columns=lambda name: f"{name} (given)" if name in (*result, "row") else name)
    return pd.concat([input_table, result], axis="columns").rename_axis("row"), notes
