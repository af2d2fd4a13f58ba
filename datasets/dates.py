"""Parsing dates and times of day. The order of day, month and year comes from the data and is never guessed."""

import re

import pandas as pd

DATE_ORDERS = "dmy", "mdy", "ymd"
TIME_SUFFIX = (
    r"(?:(?:T|,? +)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?)?"
)
MONTH_NAME = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\.?"
)
DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
YEAR_FIRST = r"\d{4}(?:[-/]|\. ?| ?[年년] ?)\d{1,2}(?:[-/]|\. ?| ?[月월] ?)\d{1,2}[.日일]?"
YEAR_LAST = r"\d{1,2}(?:[-/]|\. ?)\d{1,2}(?:[-/]|\. ?)\d{4}|\d{1,2}/\d{1,2}/\d\d|\d\d-\d\d-\d\d|\d\d\.\d\d\.\d\d"
NAMED_MONTH = (
    rf"(?:[A-Z][a-z]{{2,8}},? )?(?:{DAY}[- /]?{MONTH_NAME}[- /,]*|{MONTH_NAME}[- /]{DAY}[- /,]+)(?:\d\d|\d{{4}})"
    rf"|{MONTH_NAME}[- /]\d{{4}}"
)
FOREIGN_MONTH = r"\d{1,2}\.? (?:de )?[^\d\s]{3,10} (?:de )?(?:19|20)\d\d"
YEAR_MONTH = r"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])/(?:19|20)\d\d"
INCOMPLETE_DATE = rf"{MONTH_NAME}-\d\d|\d{{1,2}}-{MONTH_NAME}"
DATE = rf"(?:{YEAR_FIRST}|{YEAR_LAST}|{NAMED_MONTH}|{FOREIGN_MONTH}){TIME_SUFFIX}"
TIME_OF_DAY = r"\d{1,5}:[0-5]\d:[0-5]\d(?:\.\d+)?|(?:[01]?\d|2[0-3]):[0-5]\d"
DILUTION = r"1:\d+"
AMBIGUOUS_SHORT_YEARS = 45, 68
"""The range of two-digit years that may belong to either century. Lower ones are 20xx and higher ones 19xx."""
MIN_COMPACT_DATES = 3
PROBE_SIZE = 1_000


def parse_dates(cells: pd.Series, order: str | None, sample: pd.Series) -> pd.Series | None:
    """Return `cells`, which have no missing values, as datetimes in UTC or as timedeltas, or None if they are neither.

    If `order` is None and `cells` are valid in two orders, the dates in `sample`, other cells of the file, decide.
    """
    if not cells.head(PROBE_SIZE).str.fullmatch(f"{DATE}|{TIME_OF_DAY}|{YEAR_MONTH}|{INCOMPLETE_DATE}").any():
        return None
    if cells.str.fullmatch(TIME_OF_DAY).all() and not cells.str.fullmatch(DILUTION).all():
        return pd.to_timedelta(cells.where(cells.str.count(":") == 2, cells + ":00"))
    if cells.str.fullmatch(YEAR_MONTH).all():
        return pd.to_datetime(
            cells.str.replace(r"^(\d\d?)/(\d+)", r"\2-\1", regex=True).str.replace("/", "-"), format="%Y-%m"
        )
    if (is_incomplete := cells.str.fullmatch(INCOMPLETE_DATE)).all():
        _reject_cells(cells, is_incomplete, "which lacks its year or its day. Write dates as 2024-03-31")
    is_date = cells.str.fullmatch(DATE)
    if is_date.mean() <= 0.5 and cells[is_date].nunique() <= cells[~is_date].nunique():
        return None
    _reject_cells(cells, ~is_date, "which is not a date. Fix it, or pass it as --missing")
    date_parts = _remove_times(cells)
    iso_dates = _convert_to_iso(date_parts.drop_duplicates(), order, sample)
    time_parts = cells.str.replace(rf"^.*?({TIME_SUFFIX})$", r"\1", regex=True).str.lstrip("T, ")
    text = date_parts.map(iso_dates).astype(str) + " " + time_parts
    dates = pd.to_datetime(text.str.rstrip(), format="mixed", errors="coerce", utc=True)
    _reject_cells(cells, dates.isna(), "which is not a valid date or time. Fix it")
    return dates.dt.tz_localize(None)


def parse_compact_dates(numbers: pd.Series, min_count: int = MIN_COMPACT_DATES) -> pd.Series | None:
    """Return integers such as 20240131 as dates, if all are valid dates and at least `min_count` are distinct."""
    if not numbers.between(19000101, 20991231).all() or (numbers % 1).any() or numbers.nunique() < min_count:
        return None
    dates = pd.to_datetime(numbers.astype("int64").astype(str), format="%Y%m%d", errors="coerce")
    return None if dates.isna().any() else dates


def _remove_times(cells: pd.Series) -> pd.Series:
    return cells.str.replace(rf"{TIME_SUFFIX.removesuffix('?')}$", "", regex=True)


def _reject_cells(cells: pd.Series, is_invalid: pd.Series, problem: str) -> None:
    for line, cell in cells[is_invalid].head(1).items():
        raise ValueError(
            f"Column {cells.name!r} holds dates, but line {line} has {cell[:40]!r}, {problem}. If the column holds "
            "categories, name it with --factor."
        )


def _convert_to_iso(text: pd.Series, order: str | None, sample: pd.Series) -> dict[str, str]:
    """Map each distinct date in `text` to its ISO 8601 form."""
    is_year_first, is_year_last = text.str.fullmatch(YEAR_FIRST), text.str.fullmatch(YEAR_LAST)
    is_named = text.str.fullmatch(NAMED_MONTH)
    _reject_cells(text, ~(is_year_first | is_year_last | is_named), "whose month is not English. Write 2024-03-31")
    order = order or _infer_order(text[is_year_last], sample)
    parts = [
        _assemble_dates(text[is_year_first], "ymd"),
        _assemble_dates(text[is_year_last], order),
        _assemble_dates(text[is_named].map(_convert_month_name).astype(str), "dmy"),
    ]
    dates = pd.concat(parts).reindex(text.index)
    _reject_cells(text, dates.isna(), f"which is not a valid date in the order {order}. Fix it")
    has_short_year = ~text.str.contains(r"\d{4}") & (dates.dt.year % 100).between(*AMBIGUOUS_SHORT_YEARS)
    _reject_cells(text, has_short_year, "whose century is ambiguous. Write years with four digits")
    _reject_partial_conversion(text, dates[is_year_first], dates[is_year_last])
    return dict(zip(text, dates.dt.strftime("%Y-%m-%d"), strict=True))


def _convert_month_name(date: str) -> str:
    """Rewrite a date that matches `NAMED_MONTH` as day/month/year. A date without a day is the first of its month."""
    name = re.findall(MONTH_NAME, date)[-1][:3].lower()
    *day, year = re.findall(r"\d+", date)
    return f"{day[0] if day else 1}/{'janfebmaraprmayjunjulaugsepoctnovdec'.index(name) // 3 + 1}/{year}"


def _assemble_dates(text: pd.Series, order: str) -> pd.Series:
    """Parse dates of three numbers in `order`, with NaT for invalid ones."""
    numbers = text.str.replace(r"\D+", "/", regex=True).str.rstrip("/")
    pattern = "/".join(f"%{field}" for field in order)
    long, short = (
        pd.to_datetime(numbers, format=form, errors="coerce") for form in (pattern.replace("y", "Y"), pattern)
    )
    return long.where(text.str.contains(r"\d{4}"), short).astype("datetime64[us]")


def _infer_order(text: pd.Series, sample: pd.Series) -> str:
    """Return the only order in which the dates in `text`, and if necessary those in `sample`, are valid."""
    if text.empty:
        return "ymd"
    parsed = {order: _assemble_dates(text, order) for order in DATE_ORDERS}
    first, last = (text.str.extract(pattern, expand=False).nunique() for pattern in (r"^(\d+)", r"(\d+)$"))
    if last < first or text.str.contains(".", regex=False).all():  # Years vary least, and dotted dates end in one.
        del parsed["ymd"]
    orders = [order for order, dates in parsed.items() if dates.notna().all()]
    if not orders:
        return max(parsed, key=lambda order: parsed[order].count())  # The caller reports the first invalid date.
    if len(orders) > 1:
        others = _remove_times(sample[sample.str.fullmatch(rf"(?:{YEAR_LAST}){TIME_SUFFIX}")]).drop_duplicates()
        orders = [order for order in orders if _assemble_dates(others, order).notna().all()] or orders
    for line, cell in text[parsed[orders[0]] != parsed[orders[-1]]].head(1).items():
        raise ValueError(
            f"Column {text.name!r} has the date {cell!r} in line {line}, and nothing in the file shows the order of "
            f"day, month and year. Pass {' or '.join(f'--date-order {order}' for order in orders)}."
        )
    return orders[0]


def _reject_partial_conversion(text: pd.Series, converted: pd.Series, unconverted: pd.Series) -> None:
    """Reject a column in which a spreadsheet of another locale converted just the dates with a day up to 12."""
    if len(converted) > 1 and len(unconverted) and converted.dt.day.max() <= 12 < unconverted.dt.day.min():
        line, other_line = converted.index[0], unconverted.index[0]
        raise ValueError(
            f"Column {text.name!r} has the date {text[line]} in line {line} and the text {text[other_line]!r} in line "
            f"{other_line}, so a spreadsheet may have swapped days and months. Write all dates in one format."
        )
