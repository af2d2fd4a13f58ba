"""Which cells of a column are missing values."""

from collections.abc import Sequence

import pandas as pd

# Not pandas' own list, in which the category "None" would be a missing value.
MISSING = ["", "NA", "N/A", "n/a", "N/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "n.a.", "N.A."]
REGION_CODE = r"EUR?|AS|AF|SA|OC|AN|ME|MEA|EMEA|APAC|APJ?|LATAM|MENA|ANZ|ROW|JP|ASIA|EUROPE"
UPPERCASE_WORD = r"NO|OK|[ACGT]{2}"
"""Pairs of capitals that are answers or genotypes, beside which ``NA`` is not one more code."""


def mask_numeric_codes(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """Mask the numbers in `column` that `missing` lists, so that -99 also stands for -99.0."""
    codes = pd.to_numeric(pd.Series(missing, dtype=str), errors="coerce").dropna()
    if codes.empty or column.dtype.kind not in "iuf":
        return column
    return (column if column.dtype.kind == "f" else column.convert_dtypes()).mask(column.isin(codes))


def is_na_label(text: pd.Series, has_numeric_na: bool) -> bool:
    """Return whether ``NA`` in `text` is a code, as for North America or Namibia, instead of a missing value.

    `has_numeric_na` says whether the file writes ``NA`` in a numeric column. Raise `ValueError` if both are plausible.
    """
    if not (is_na := text == "NA").any():
        return False
    labels = text[~text.isin(MISSING)].dropna().drop_duplicates()
    are_regions = labels.str.upper().str.fullmatch(REGION_CODE).mean() >= 0.5 and labels.str.isupper().any()
    are_codes = labels.str.fullmatch("[A-Z]{2}").mean() > 0.5 and not labels.str.fullmatch(UPPERCASE_WORD).all()
    if not are_regions and (has_numeric_na or not are_codes):
        return False
    if not has_numeric_na and (are_regions or text.fillna("").eq("").any()):
        return True
    raise ValueError(
        f"Column {text.name!r} has 'NA' in line {is_na.idxmax()}, which may be a missing value or a code like "
        f"{labels.iloc[0]!r}. Pass --missing NA or --not-missing NA."
    )


def reject_omitted_labels(text: pd.Series) -> None:
    """Reject a column that names each group in its first row only, as merged cells do when they are saved as text."""
    is_blank = text == ""
    labels = text[~is_blank]
    if 1 < len(labels) <= is_blank.sum() and not is_blank.iloc[0] and labels.is_unique and text.notna().all():
        raise ValueError(
            f"Column {text.name!r} has each label once, with empty cells under it, as in line {is_blank.idxmax()}. "
            "Repeat each label in all its rows, or write NA in the cells that are missing."
        )
