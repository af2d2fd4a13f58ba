"""Conversion of dates and times of day to numeric predictors.

Builders require numbers, so a date becomes a count of days. The converted column's name states the unit and the origin,
so that they appear in every table and plot, and `stickbreak predict` can recover them from a saved fit.
"""

import re
from collections.abc import Iterable

import pandas as pd

from stickbreak.models.inputs.formulas import NAME_PATTERN

CONVERTED_NAME = re.compile(
    r"(?P<source>.+) \((?:days since (?P<origin>\d{4}-\d\d-\d\d)|hours since 00:00)\)", re.DOTALL
)


def get_converted_names(predictors: pd.DataFrame) -> dict[str, str]:
    """Map each column of dates or times to its new name. All dates share one origin, so that they can be subtracted."""
    dates = [_convert_to_utc(column) for _, column in predictors.items() if column.dtype.kind == "M"]
    units = {"m": "hours since 00:00"} | ({"M": f"days since {min(map(pd.Series.min, dates)).date()}"} if dates else {})
    return {name: f"{name} ({units[dtype.kind]})" for name, dtype in predictors.dtypes.items() if dtype.kind in units}


def convert_predictors(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return the columns `names`, computing those with a converted name from their source columns in `table`."""
    columns = {}
    for name in names:
        if name in table or not (parts := CONVERTED_NAME.fullmatch(name)):
            columns[name] = table[name]
        elif parts["origin"]:
            columns[name] = (_convert_to_utc(table[parts["source"]]) - pd.Timestamp(parts["origin"])) / pd.Timedelta(
                days=1
            )
        else:
            columns[name] = table[parts["source"]] / pd.Timedelta(hours=1)
    return pd.DataFrame(columns)


def get_source_column(fitted: pd.Series) -> pd.Series:
    """Return a column with the name and dtype that the predictor `fitted` had before any conversion."""
    if not (parts := CONVERTED_NAME.fullmatch(str(fitted.name))):
        return fitted
    return pd.Series(name=parts["source"], dtype="datetime64[us]" if parts["origin"] else "timedelta64[us]")


def rename_formula_columns(formula: str, new_names: dict[str, str]) -> str:
    """Return `formula` with `new_names` in place of the columns that are their keys."""
    return NAME_PATTERN.sub(
        lambda name: f"`{new_names[key]}`" if (key := name[1] or name[2]) in new_names else name[0], formula
    )


def _convert_to_utc(dates: pd.Series) -> pd.Series:
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None)
