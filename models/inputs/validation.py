"""Validation of users' arguments and their conversion to tables of numbers, with errors that name the cause."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

type Column = Any
"""A list, an array, or a pandas or Polars column."""

type Table = Any
"""A column, a two-dimensional array, a dict of columns, or a pandas or Polars table."""

MAX_ROWS = 5_000_000


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Raise `ValueError` unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_positive(name: str, value: object) -> float:
    """Return `value` as a float. Raise `ValueError` unless it is a positive, finite number."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def check_probability(value: object, name: str = "prob") -> float:
    """Return `value` as a float. Raise `ValueError` unless it is a number strictly between zero and one."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
    return float(value)


def check_count(name: str, value: object, least: int = 1, most: float = np.inf) -> int:
    """Return `value` as an int. Raise `ValueError` unless it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def as_table(name: str, values: Table) -> pd.DataFrame:
    """Return `values`, of any accepted type, as a data frame whose column names are strings."""
    if not isinstance(values, pd.DataFrame) and hasattr(values, "columns"):
        values = {column: _convert_polars_column(values[column]) for column in values.columns}
    if isinstance(values, Mapping):
        check_same_rows({name: values})
        values = {
            column: _convert_polars_column(column_values) if _is_enum(column_values) else column_values
            for column, column_values in values.items()
        }
    elif not hasattr(values, "__len__") or isinstance(values, str | set):
        raise ValueError(f"{name} must be a list, an array, a column or a table, not {values!r:.40}.")
    table = _convert_to_frame(name, values)
    if table.empty:
        raise ValueError(f"{name} has no {'columns' if len(table) else 'rows'}. Pass the data to model.")
    if len(table) > MAX_ROWS:
        raise ValueError(f"{name} has {len(table):,} rows and the limit is {MAX_ROWS:,}. Use a sample of them.")
    table = table.set_axis([str(column) for column in table.columns], axis="columns")
    if table.columns.has_duplicates:
        duplicate = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"{name} has two columns called {duplicate!r}. Drop or rename one.")
    return table.infer_objects()


def _is_enum(values: Column) -> bool:
    return type(getattr(values, "dtype", None)).__name__ == "Enum"


def _convert_polars_column(column: Column) -> Any:
    """Return `column` as an array, or as an ordered categorical if it is an enum."""
    values = column.to_numpy()
    return pd.Categorical(values, list(column.dtype.categories), ordered=True) if _is_enum(column) else values


def _convert_to_frame(name: str, values: Table) -> pd.DataFrame:
    if isinstance(values, pd.DataFrame | Mapping):
        return pd.DataFrame(values)
    try:
        if np.ndim(values) != 1:
            return pd.DataFrame(values).add_prefix(name.lower())
    except ValueError:
        raise ValueError(f"{name} must be one column, or a table with rows of equal length.") from None
    label = getattr(values, "name", None)
    values = _convert_polars_column(values) if _is_enum(values) else values
    column = pd.Series(values if isinstance(values, pd.Series | pd.Categorical | np.ndarray) else list(values))
    return column.to_frame(name.lower() if label in (None, "") else label)


def as_column(name: str, values: Column) -> pd.Series:
    """Return `values` as a series. Raise `ValueError` unless it has exactly one column."""
    table = as_table(name, values)
    if table.shape[1] != 1:
        raise ValueError(f"{name} has {table.shape[1]} columns. Pass a single column.")
    return table.iloc[:, 0]


def widen_floats(column: pd.Series) -> pd.Series:
    """Convert single-precision values in `column` to the doubles with the same decimal representation."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.rename_categories(widen_floats(pd.Series(column.cat.categories)).to_numpy())
    return column.astype(str).astype(float) if str(column.dtype).lower().startswith("float32") else column


def as_text(column: pd.Series) -> pd.Series:
    """Return the categories in `column` as the strings by which they are matched, in which 2 and 2.0 are equal."""
    text = widen_floats(column).astype(str)
    return text.str.removesuffix(".0") if np.asarray(column).dtype.kind == "f" else text


def has_names(values: Table) -> bool:
    """Return whether the columns of `values` have names, rather than only positions."""
    return isinstance(values, Mapping) or hasattr(values, "columns") or bool(getattr(values, "name", None))


def check_same_rows(arguments: Mapping[str, Table]) -> None:
    """Raise `ValueError` if `arguments` differ in length, or if pandas arguments have different indexes."""
    arguments = dict(_iterate_columns(arguments))
    lengths = {name: _get_length(name, values) for name, values in arguments.items()}
    if len(set(lengths.values())) > 1:
        sizes = " but ".join(f"{name} has {length} rows" for name, length in lengths.items())
        raise ValueError(f"{sizes}. They must have one row for each observation.")
    indexed = [
        (name, values.index) for name, values in arguments.items() if isinstance(values, pd.Series | pd.DataFrame)
    ]
    for name, index in indexed[1:]:
        first_name, first_index = indexed[0]
        if not index.equals(first_index):
            position = next((i for i, (a, b) in enumerate(zip(first_index, index, strict=True)) if a != b), 0)
            raise ValueError(
                f"{first_name} and {name} have different indexes: row {first_index[position]} is paired with row "
                f"{index[position]}. Align them, or pass .to_numpy() to pair them by position."
            )


def _get_length(name: str, values: Table) -> int:
    if not hasattr(values, "__len__") or isinstance(values, str):
        raise ValueError(f"{name} must be a list, an array or a column, not {values!r:.40}.")
    return len(values)


def _iterate_columns(arguments: Mapping[str, Table]) -> Iterator[tuple[str, Table]]:
    """Yield the name and values of each of `arguments`, and for a dict those of each of its columns."""
    for name, values in arguments.items():
        if isinstance(values, Mapping):
            yield from ((f"{name}[{column!r}]", column_values) for column, column_values in values.items())
        else:
            yield name, values


def reject_rows(name: str, column: pd.Series, is_invalid: Any, problem: str, remedy: str) -> None:
    """Raise `ValueError` with `problem`, the first rows that `is_invalid` selects and `remedy`, if it selects any."""
    invalid_rows = column[np.asarray(is_invalid)]
    if invalid_rows.empty:
        return
    examples = ", ".join(f"{row} ({value!s:.30})" for row, value in invalid_rows.head(3).items())
    more = f" and {len(invalid_rows) - 3:,} more" if len(invalid_rows) > 3 else ""
    subject = name if column.name == name.lower() else f"{name} column {column.name!r}"
    raise ValueError(f"{subject} has {problem} in row{'s' * (len(invalid_rows) > 1)} {examples}{more}. {remedy}")


def reject_missing(name: str, column: pd.Series) -> None:
    """Raise `ValueError` if `column` has missing values: builders never drop rows."""
    reject_rows(name, column, column.isna(), "missing values", "Drop or fill those rows first.")


def as_numbers(name: str, column: pd.Series) -> np.ndarray:
    """Return `column` as finite floats."""
    reject_missing(name, column)
    if column.dtype.kind not in "biuf":
        is_non_numeric = pd.to_numeric(column.astype(str), errors="coerce").isna()
        is_string = column.astype(object).map(lambda value: isinstance(value, str))
        reject_rows(
            name, column, is_non_numeric if is_non_numeric.any() else is_string, "text", "It must hold numbers."
        )
    numbers = column.to_numpy(dtype=float)
    reject_rows(name, column, np.isinf(numbers), "infinite values", "Drop or fix those rows first.")
    reject_rows(name, column, np.abs(numbers) > 1e100, "values beyond 1e100", "Use larger units.")
    return numbers


def as_response(name: str, table: pd.DataFrame, *, counts: bool = False, log: bool = False) -> np.ndarray:
    """Return `table` as a rows-by-columns array. Raise `ValueError` for values outside the model's support."""
    columns = []
    for _, column in table.items():
        numbers = as_numbers(name, column)
        if counts:
            is_invalid = (numbers < 0) | (numbers != np.floor(numbers)) | (numbers > 1e12)
            reject_rows(name, column, is_invalid, "values that are not counts", "Use whole numbers from 0 to 1e12.")
        if log:
            reject_rows(name, column, numbers <= 0, "zero or negative values", "transform='log' needs y > 0.")
        columns.append(numbers)
    return np.column_stack(columns)


def check_independent(name: str, values: np.ndarray, labels: Sequence[str]) -> None:
    """Raise `ValueError` if a column of `values` is constant, or an exact linear function of the preceding ones."""
    for label, column in zip(labels, values.T, strict=True):
        if np.ptp(column) == 0:
            raise ValueError(f"{name} column {label!r} is constant, so there is nothing to learn from it. Drop it.")
    if len(values) <= len(labels):
        return  # So few rows make any columns dependent; the prior still identifies the model.
    centred = values - values.mean(axis=0)
    r_factor = np.linalg.qr(centred / np.linalg.norm(centred, axis=0), mode="r")
    for index in np.flatnonzero(np.abs(np.diag(r_factor)) < 1e-10).tolist():
        is_involved = np.abs(np.linalg.solve(r_factor[:index, :index], r_factor[:index, index])) > 1e-6
        others = ", ".join(repr(label) for label, is_used in zip(labels[:index], is_involved, strict=True) if is_used)
        raise ValueError(f"{name} column {labels[index]!r} duplicates, or is a linear function of, {others}. Drop one.")
