"""Parsing numbers as people write them: with decimal commas, digit grouping, units and accounting negatives."""

import pandas as pd

CURRENCY_OR_PERCENT = "%$€£¥₩"
CURRENCY_PREFIX = r"^([A-Z]{1,2}\$|[₹₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL) ?([-+]?\d[\d.,' ]*)$"
MINUS_SIGN = "\N{MINUS SIGN}"
SUPERSCRIPTS = "¹²³⁰-₎"
NUMBER_PATTERNS = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"  # noqa: RUF001
    for mark, other in (".,", ",.")
}
"""The pattern of a number under each decimal mark."""
DIGIT = "[0-9\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}]"
PLAIN_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
DECORATED_NUMBER = (
    rf"[-+(<>~]?[{CURRENCY_OR_PERCENT}]?\s?[-\d][\d.,'\s{SUPERSCRIPTS}]*(?:[eE][-+]?\d+)?\s?[{CURRENCY_OR_PERCENT})]?"
)
UNIT_NAME = r"[A-Za-z°µμΩ][A-Za-z°µμΩ/²³]{0,11}"
QUANTITY = rf"[-+]?\d[\d.,' ]*{UNIT_NAME}"
MAX_QUANTITY_CATEGORIES = 12
"""A column with more distinct values such as ``3 kg`` and ``500 g`` holds measurements, not categories."""


def normalize_unicode(text: pd.Series, form: str) -> pd.Series:
    """Normalize `text` to `form`, but keep superscripts, which NFKC would turn into digits."""
    if text.dropna().str.isascii().all():
        return text
    return text.str.normalize(form).mask(text.str.contains(f"[{SUPERSCRIPTS}]"), text.str.normalize("NFC"))


def infer_decimal_mark(sample: pd.Series, default: str | None) -> str | None:
    """Return the decimal mark that the numeric columns of a file show, or None if they conflict.

    `sample` holds text cells without missing values, indexed by column. Without evidence the result is `default`.
    """
    text = _normalize_signs(normalize_unicode(sample, "NFKC").str.strip(f"{CURRENCY_OR_PERCENT} "))
    point, comma = (text.str.fullmatch(pattern) for pattern in NUMBER_PATTERNS.values())
    is_numeric = (point | comma).groupby(level=0).transform("mean") > 0.5
    marks = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if (only & is_numeric).any()]
    return default if not marks else marks[0] if len(marks) == 1 else None


def coerce_numbers(text: pd.Series, preferred_mark: str | None) -> pd.Series:
    """Return `text`, which has no missing values, as floats, with NaN for each cell that is not a number."""
    if preferred_mark != "," and text.str.fullmatch(PLAIN_NUMBER).all():
        return _convert_digits(text, None).astype(float)
    if not text.str.contains(DIGIT).any():
        return pd.Series(float("nan"), text.index)
    text = _normalize_signs(_strip_unit(_strip_symbols(normalize_unicode(text, "NFKC")))[0])
    matches = {mark: text.str.fullmatch(pattern) for mark, pattern in NUMBER_PATTERNS.items()}
    mark = max(matches, key=lambda candidate: (matches[candidate].sum(), candidate == preferred_mark))
    return _convert_digits(text[matches[mark]], mark).astype(float).reindex(text.index)


def parse_numbers(
    cells: pd.Series, decimal: str | None, file_mark: str | None, notes: list[str], stored: pd.Series, is_numeric: bool
) -> pd.Series | None:
    """Return `cells`, which have no missing values, as numbers, or None if they are categories.

    `decimal` is the user's mark. `file_mark` is from `infer_decimal_mark`, with ``""`` for a format that defaults to a
    point. `stored` holds the other cells of the column, which a workbook stores as numbers, and is part of the result.
    `is_numeric` says that the column is known to hold numbers.
    """
    if file_mark == "" and len(stored) and not (stored % 1).any():
        file_mark = None  # Beside stored integers, the text 1.500 may be one more integer.
    numbers = _parse_text(cells, decimal, file_mark, notes, stored, is_numeric)
    if numbers is None or stored.empty:
        return numbers
    numbers = pd.concat([stored, numbers.astype(float)])
    return numbers.astype("int64") if ((numbers % 1 == 0) & (numbers.abs() < 1e15)).all() else numbers


def _parse_text(
    cells: pd.Series, decimal: str | None, file_mark: str | None, notes: list[str], stored: pd.Series, is_numeric: bool
) -> pd.Series | None:
    if decimal != "," and file_mark in (".", "") and cells.str.fullmatch(PLAIN_NUMBER).all():
        return _convert_digits(cells, None)
    if len(cells) and stored.empty and not cells.str.contains(DIGIT).any():
        return None
    unitless, unit = _strip_unit(normalize_unicode(cells, "NFKC"))
    text = _normalize_signs(unitless)
    matches = {mark: text.str.fullmatch(NUMBER_PATTERNS[mark]) for mark in decimal or NUMBER_PATTERNS}
    if marks := [mark for mark, is_match in matches.items() if is_match.all()]:
        if unit and len(stored):
            raise ValueError(
                f"Column {cells.name!r} has {cells.iloc[0]!r} in line {cells.index[0]}, but a number without the unit "
                f"{unit} in line {stored.index[0]}. Write the unit in all cells or in none."
            )
        _validate_signs(unitless, is_amount=is_numeric or bool(unit) or len(stored) > 0)
        notes += [f"Column {cells.name!r} is in units of {unit}."] * bool(unit)
        return _convert_digits(text, marks[0] if len(marks) == 1 else _resolve_mark(text, file_mark))
    if len(matches) == 2 and (matches["."] | matches[","]).all():
        point, comma = (text.index[~matches[mark]][0] for mark in ",.")
        raise ValueError(
            f"Column {cells.name!r} has a decimal point in line {point} and a comma in line {comma}. Use one."
        )
    _validate_categories(cells, max(matches.values(), key=lambda is_match: is_match.sum()), stored)
    return None


def _convert_digits(text: pd.Series, mark: str | None) -> pd.Series:
    """Convert valid numbers with the decimal `mark`, which is None if they match `PLAIN_NUMBER`."""
    if mark:
        text = text.str.replace(rf"[^-+\deE{mark}]", "", regex=True).str.replace(",", ".")
    if text.head(100).str.fullmatch(r"-?\d{1,15}").all() and text.str.fullmatch(r"-?\d{1,15}").all():
        return text.astype("int64[pyarrow]").astype("int64")
    return text.astype("double[pyarrow]").astype(float)


def _normalize_signs(text: pd.Series) -> pd.Series:
    """Rewrite ``(1.75)``, ``1.75-`` and typographic minus signs as ``-1.75``."""
    text = text.str.replace("^\N{EN DASH}", "-", regex=True).str.replace(MINUS_SIGN, "-")
    return text.str.replace(r"^\( ?([\d.,' ]*\d) ?\)$|^([\d.,' ]*\d)-$", r"-\1\2", regex=True)


def _validate_signs(text: pd.Series, is_amount: bool) -> None:
    """Reject ``(1)`` and ``1-`` where they may be footnote marks, item numbers or grades instead of negatives."""
    is_bracketed, is_short = text.str.startswith("("), text.str.fullmatch(r"\(\d\)|\d-")
    has_decimals = text[~is_short].str.contains(r"[.,]")
    is_ambiguous = is_short & (len(has_decimals) > 0 and has_decimals.all())
    if not is_amount:
        is_ambiguous |= is_bracketed.all() | (is_short & ~is_bracketed & text.str.fullmatch(r"\d-?").all())
    for line, cell in text[is_ambiguous].head(1).items():
        raise ValueError(
            f"Column {text.name!r} has {cell!r} in line {line}, which may be a negative number, a footnote mark or a "
            "label. Write a minus sign before it, pass it as --missing, or name the column with --factor."
        )


def _strip_symbols(text: pd.Series, symbols: str = CURRENCY_OR_PERCENT) -> pd.Series:
    """Remove one of `symbols` from either end of a number. Accounting formats write zero as ``$ -``."""
    text = text.str.replace(rf"^[{symbols}] *-$|^- *[{symbols}]$", "0", regex=True)
    return text.str.replace(rf"^([-+({MINUS_SIGN}]?)[{symbols}] *| *[{symbols}](\)?)$", r"\1\2", regex=True)


def _strip_unit(text: pd.Series) -> tuple[pd.Series, str]:
    """Return `text` without the symbol or unit name that every cell has, and that unit or ``""``."""
    for symbol in (symbol for symbol in CURRENCY_OR_PERCENT if len(text) and symbol in text.iloc[0]):
        if ((stripped := _strip_symbols(text, symbol)) != text).all():
            return stripped, symbol
    if text.head(1).str.match(CURRENCY_PREFIX).any():
        parts = text.str.extract(CURRENCY_PREFIX)
        if parts[0].nunique(dropna=False) == 1:
            return parts[1].rename(text.name), parts[0].iloc[0]
    return _strip_unit_name(text)


def _strip_unit_name(text: pd.Series) -> tuple[pd.Series, str]:
    """Remove a suffix such as ``kg`` that every cell has. Codes such as ``1a`` and ``4th`` keep theirs."""
    if not (text.head(1).str.fullmatch(QUANTITY).any() and text.str.fullmatch(QUANTITY).all()):
        return text, ""
    suffixes = text.str.replace(r"^[-+\d.,' ]+", "", regex=True).unique()
    is_code = (len(suffixes[0]) == 1 or suffixes[0] == "th") and not text.str.contains(r"[., ]").any()
    if len(suffixes) > 1 or is_code:
        return text, ""
    return text.str.removesuffix(suffixes[0]).str.rstrip(), suffixes[0]


def _resolve_mark(text: pd.Series, file_mark: str | None) -> str:
    """Return the decimal mark of a column that is valid under both, such as one of 1,234 and 5,678."""
    marked = text[text.str.contains("[.,]")]
    if marked.empty or (file_mark == "" and not marked.str.contains(",").any()):
        return "."
    if file_mark not in NUMBER_PATTERNS:
        raise ValueError(
            f"Column {text.name!r} has {marked.iloc[0]!r} in line {marked.index[0]}, whose mark may be a decimal one "
            "or one of thousands. Name the decimal mark with --decimal . or --decimal ,"
        )
    return file_mark


def _validate_categories(cells: pd.Series, is_number: pd.Series, stored: pd.Series) -> None:
    """Reject a column that is mostly numbers or measurements, each of which would become a category."""
    numbers, words = cells[is_number], cells[~is_number]
    distinct_words = words.drop_duplicates()
    if (
        len(numbers) + len(stored) > len(words)
        or numbers.nunique() + stored.nunique() > len(distinct_words)
        or words.str.fullmatch(DECORATED_NUMBER).mean() > 0.5
    ):
        raise ValueError(
            f"Column {cells.name!r} holds numbers, but line {words.index[0]} has {words.iloc[0][:40]!r}. Fix it, "
            "pass it as --missing if it marks a missing value, or name the column with --factor if it holds categories."
        )
    quantities = distinct_words[distinct_words.str.fullmatch(rf"[-+]?\d[\d,' ]*(?:[.,]\d+ ?| ){UNIT_NAME}")]
    if len(quantities) > max(MAX_QUANTITY_CATEGORIES, len(distinct_words) / 2):
        raise ValueError(
            f"Column {cells.name!r} has measurements such as {quantities.iloc[0]!r} in line {quantities.index[0]}, but "
            "not all with the same unit. Use one unit, or name the column with --factor if it holds categories."
        )
