"""Category labels: which spellings are one label, within a file and between a fit and new rows."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import pandas as pd

from stickbreak.datasets.numbers import normalize_unicode

type Relation = Literal["same", "distinct", "ambiguous"]

DECIMAL_LABEL = re.compile(r"(-?)([0-9]*)(?:[.,]([0-9]+))?")
GENOTYPE = re.compile(r"(?:([a-z])\1)+")
BINARY_CODES = {"m", "f"}, {"m", "w"}, {"y", "n"}, {"j", "n"}, {"t", "f"}
"""Single letters that abbreviate words, so that their case has no meaning."""
SHORT_WORDS = "no", "ok", "ja", "si", "sí", "up", "on"


def parse_labels(cells: pd.Series, notes: list[str]) -> pd.Series:
    """Return `cells` with one spelling for each label, as integers if all are integers."""
    labels = cells if _are_integers(cells) else merge_spellings(cells, notes)
    if _are_integers(labels, suffix=r"(?:[.,]00?)?"):
        return labels.str.replace(r"[.,]0+$", "", regex=True).astype("string").astype("Int64")
    return labels


def merge_spellings(cells: pd.Series, notes: list[str]) -> pd.Series:
    """Replace all spellings of a label, such as ``No`` and ``NO`` or ``0.5`` and ``0.50``, by a canonical one."""
    cells = normalize_unicode(cells, "NFC")
    counts = cells.value_counts(sort=False).to_dict()
    groups = [group for group in _group_spellings(counts).values() if len(group) > 1]
    if not groups:
        return cells
    style_counts = Counter(map(_get_case_style, counts))
    replacements: dict[str, str] = {}
    for spellings in groups:
        relation = _compare_spellings(spellings, counts)
        if relation == "ambiguous":
            first, second = (f"{label!r} in line {cells.eq(label).idxmax()}" for label in spellings[:2])
            raise ValueError(
                f"Column {cells.name!r} has {first} and {second}. Spell them alike if they are one category, and more "
                "differently if they are two."
            )
        if relation == "same":
            canonical = max(
                spellings,
                key=lambda label: (
                    -len(label),
                    unicodedata.is_normalized("NFKC", label),
                    counts[label],
                    style_counts[_get_case_style(label)],
                ),
            )
            replacements |= {label: canonical for label in spellings if label != canonical}
    return _replace_labels(cells, replacements, notes)


def match_labels(cells: pd.Series, fitted: Collection[str], notes: list[str]) -> pd.Series:
    """Replace each of `cells` by its spelling in `fitted`. The spellings of each new label are merged."""
    cells, fitted_labels = cells.where(cells.isin(fitted), normalize_unicode(cells, "NFC")), set(fitted)
    groups, replacements = _group_spellings(fitted_labels), {}
    for line, label in cells[~cells.isin(fitted_labels)].dropna().drop_duplicates().items():
        candidates = groups.get(_compute_key(label), [])
        relations = [_compare_spellings([label, other], fitted_labels, is_new=True) for other in candidates]
        if relations == ["same"]:
            replacements[label] = candidates[0]
        elif set(relations) - {"distinct"}:
            raise ValueError(
                f"Column {cells.name!r} has {label!r} in line {line}, and the fit has "
                f"{' and '.join(map(repr, sorted(candidates)))}. Spell it as in the fit, "
                "or more differently if it is new."
            )
    cells = _replace_labels(cells, replacements, notes)
    is_new = ~cells.isin(fitted_labels)
    return cells.mask(is_new, merge_spellings(cells[is_new], notes))


def _are_integers(cells: pd.Series, suffix: str = "") -> bool:
    return bool(cells.dropna().str.fullmatch(rf"(?:0|-?[1-9][0-9]{{0,17}}){suffix}").all())


def _replace_labels(cells: pd.Series, replacements: dict[str, str], notes: list[str]) -> pd.Series:
    if not replacements:
        return cells
    examples = ", ".join(f"{old!r} as {new!r}" for old, new in list(replacements.items())[:5])
    notes.append(f"Column {cells.name!r}: read {examples}{', ...' * (len(replacements) > 5)}.")
    return cells.mask(cells.isin(replacements), cells.map(replacements))


def _group_spellings(labels: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[_compute_key(label)].append(label)
    return groups


def _normalize_label(label: str) -> str:
    """Remove differences of character width, white space and a final period."""
    if not label.isascii():
        label = "".join(
            unicodedata.normalize("NFKC", char) if unicodedata.east_asian_width(char) in "FH" else char
            for char in label
        )
    return unicodedata.normalize("NFC", " ".join(label.split()).rstrip(".") or label)


def _compute_key(label: str) -> str:
    """Return a key that is equal for all spellings that may be one label."""
    text = _normalize_label(label)
    if not (number := DECIMAL_LABEL.fullmatch(text)) or not (number[2] or number[3]):
        return text.casefold()
    return f"{number[1]}{number[2].lstrip('0') or 0}.{(number[3] or '').rstrip('0')}"


def _get_case_style(label: str) -> str | None:
    """Return the name of the `str` method that leaves `label` unchanged, or None for mixed case such as ``mW``."""
    return next((name for name in ("lower", "upper", "capitalize", "title") if getattr(label, name)() == label), None)


def _compare_spellings(spellings: Sequence[str], labels: Collection[str], is_new: bool = False) -> Relation:
    """Classify `spellings` with one key, given all `labels` of the column. `is_new` compares a file with a fit."""
    forms = set(map(_normalize_label, spellings))
    key = _compute_key(spellings[0])
    if len(forms) == 1:
        return "same"
    if numbers := [number for form in forms if (number := DECIMAL_LABEL.fullmatch(form))]:
        return _compare_numbers(numbers, labels, is_new)
    if GENOTYPE.fullmatch(key) and key not in ("ii", "xx"):
        return "distinct"
    if len(key) == 1:
        letters = {label.casefold() for label in labels if len(label) == 1}
        return "same" if letters in BINARY_CODES else "ambiguous"
    if len(key) == 2 and key not in SHORT_WORDS:  # Symbols such as Co and CO, or Mg and mg.
        return "ambiguous"
    mixed_case_count = sum(_get_case_style(form) is None for form in forms)
    is_name = len(key) > 3 and not re.search(r"\d", key)  # McDonald, unlike the unit mW or the identifier a9Xk.
    return "same" if mixed_case_count <= is_name else "ambiguous"


def _compare_numbers(numbers: Sequence[re.Match[str]], labels: Collection[str], is_new: bool) -> Relation:
    """Classify spellings of one number. Those such as 1.1 and 1.10 may number different items, and 7 and 007 too."""
    integers, fractions = {number[2] or "0" for number in numbers}, {number[3] or "" for number in numbers}
    if (len(integers) > 1 and not is_new) or {"", "000"} <= fractions:
        return "ambiguous"
    integer = min(integers)
    for fraction in (fraction for fraction in fractions if fraction.endswith("0") and fraction[:-1] in fractions):
        if not fraction.startswith("0"):
            has_predecessor = f"{integer}.{int(fraction) - 1}" in labels
            if integer == "0":
                return "ambiguous" if has_predecessor and fraction == "10" else "same"
            if fraction == "10":
                has_codes = has_predecessor or not all(map(DECIMAL_LABEL.fullmatch, labels))
                return "distinct" if has_codes else "ambiguous"
            if has_predecessor and f"{integer}.10" in labels and f"{integer}.1" in labels:
                return "distinct"
    return "same"
