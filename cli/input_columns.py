"""Reading the columns that the command's arguments name, as data arguments for model builders."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stickbreak import datasets, models
from stickbreak.cli.date_predictors import convert_predictors, get_converted_names, rename_formula_columns

COLUMN_FLAGS = {"y": "--y", "X": "--x", "group": "--group", "time": "--time", "cohort": "--cohort", "corpus": "--text"}
"""The command-line flag for each data argument of a builder."""
READER_OPTIONS = "encoding", "decimal", "date_order", "missing", "not_missing", "sheet", "footer"


@dataclass(frozen=True)
class InputColumns:
    """The data keyed by builder parameter, an optional formula over `X`, a one-line description, and notes."""

    data: dict[str, Any]
    formula: str | None
    heading: str
    notes: list[str]
    dropped_row_count: int = 0


def read_columns(options: Namespace) -> InputColumns:
    """Read the columns that `options` names. Incomplete rows are dropped once, for all candidates."""
    index_columns = {key: name for key in ("group", "time", "cohort") if (name := getattr(options, key)) is not None}
    if options.text is not None or datasets.is_ldac(options.data):
        if options.y or options.x or options.formula or options.factor or index_columns:
            raise ValueError("A topic model takes documents alone. Omit the other columns.")
        return _read_corpus(options)
    if options.vocabulary:
        raise ValueError("--vocabulary names the words of an LDA-C file, and DATA is not one.")
    y, x, factors = _resolve_column_roles(options)
    label_columns = [*factors, *(index_columns[key] for key in ("group", "cohort") if key in index_columns)]
    full_table = read_source(options, [*y, *x, *index_columns.values()], labels=label_columns)
    table, missing_counts, notes = full_table.dropna(), full_table.isna().sum(), list(full_table.attrs.get("notes", ()))
    if dropped_count := len(full_table) - len(table):
        counts = ", ".join(f"{name}: {count:,}" for name, count in missing_counts[missing_counts > 0].items())
        notes.append(f"Dropped {dropped_count:,} of {len(full_table):,} rows for missing values ({counts}).")
    if table.empty:
        raise ValueError(f"No complete rows remain. {notes[-1]}")
    table = table.astype(dict.fromkeys(factors, "category"))
    new_names = get_converted_names(table[x])
    predictors = {"X": convert_predictors(table, [new_names.get(name, name) for name in x])} if x else {}
    data = {"y": table[y]} | predictors | {key: table[name] for key, name in index_columns.items()}
    if "time" in data:
        data["time"] = parse_times(data["time"])
    heading_parts = [f"{len(table):,} rows of {', '.join(y)}", *([f"on {', '.join(x)}"] if x else [])]
    prepositions = {"group": "by", "time": "over", "cohort": "in"}
    heading_parts += [
        f"{prepositions[key]} {name} ({table[name].nunique():,} values)" for key, name in index_columns.items()
    ]
    formula = options.formula and rename_formula_columns(options.formula, new_names)
    return InputColumns(data, formula, ", ".join(heading_parts), notes, dropped_count)


def read_source(options: Namespace, names: Sequence[str], **roles: Any) -> pd.DataFrame:
    """Read the columns `names` of a file or bundled data set, spelled as in `names`. `roles` go to `read_table`."""
    source, bundled_names = options.data, datasets.catalogue().index
    if Path(source).is_file():
        reader_options = {key: getattr(options, key) for key in READER_OPTIONS}
        return datasets.read_table(source, _require_unique(names), **roles, **reader_options)
    if source not in bundled_names:
        raise ValueError(f"{source!r} is neither a file nor a bundled data set. Those are {', '.join(bundled_names)}.")
    table = datasets.load(source)
    names = [name for name in _require_unique(names) if name not in roles.get("optional", ()) or name in table] or list(
        names
    )
    return table.iloc[:, datasets.find_columns(names, list(table), source)].set_axis(names, axis="columns")


def parse_times(column: pd.Series) -> pd.Series:
    """Return `column` unchanged if it is numeric, or else parsed as dates in the unambiguous ISO 8601 format."""
    if column.dtype.kind in "iuf":
        return column
    text_or_dates = column.astype(str) if column.dtype.kind == "m" else column
    dates = pd.to_datetime(text_or_dates, format="ISO8601", errors="coerce", utc=True)
    for row, text in column[dates.isna()].head(1).items():
        raise ValueError(f"--time must hold numbers, or dates such as 2024-03-31, but row {row} has {text!r:.40}.")
    return dates.dt.tz_localize(None)


def _require_unique(names: Sequence[str]) -> list[str]:
    for name in (name for index, name in enumerate(names) if name in names[:index]):
        raise ValueError(
            f"Column {name!r} is named twice among the response, predictors, group and time. Name each once."
        )
    return list(names)


def _resolve_column_roles(options: Namespace) -> tuple[list[str], list[str], list[str]]:
    """Return the names of the responses, the predictors, and the categorical predictors."""
    y, x, factors = options.y, options.x, options.factor
    if options.formula is not None:
        formula = models.Formula.parse(options.formula)
        if x or (y and formula.response and y != [formula.response]):
            raise ValueError("--formula names the predictors, and left of its ~ the response. Leave out --x, or --y.")
        y, x, factors = [formula.response] if formula.response else y, formula.columns, [*factors, *formula.factors]
    elif factors:
        x = [*x, *(name for name in factors if name not in x)]
    if not y:
        raise ValueError("--y is missing. Name the response, or documents with --text.")
    for name in (factor for factor in factors if factor not in x):
        raise ValueError(f"--factor {name} is not in the formula.")
    return y, x, factors


def _read_corpus(options: Namespace) -> InputColumns:
    if options.text is None:
        corpus, notes = models.prepare_corpus(datasets.read_ldac(options.data, options.vocabulary)), []
    else:
        table = read_source(options, [options.text], texts=[options.text])
        corpus, notes = (
            models.prepare_corpus(table[options.text].fillna("").astype(str)),
            list(table.attrs.get("notes", ())),
        )
    if empty_count := int((corpus.counts.sum(axis=1) == 0).sum()):
        notes.append(f"{empty_count:,} documents have no tokens. They are kept, with the prior topic proportions.")
    heading = (
        f"{len(corpus.documents):,} documents, with {corpus.n_tokens:,} tokens of {len(corpus.vocabulary):,} words"
    )
    return InputColumns({"corpus": corpus}, None, heading, notes)
