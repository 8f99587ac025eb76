"""Parsing numbers with either decimal mark, digit grouping, and markers of a missing value."""

import math
import re
import unicodedata
from collections.abc import Iterable

MISSING_MARKERS = frozenset(
    {"", "-", "--", "—", "?", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nat", "null", "none"}
)
INVALID = math.inf  # No measurement is infinite, so this value can mark an invalid cell.

_OTHER_MARK = {".": ",", ",": "."}
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}(?P<group>[{other} '’])\d{{3}}((?P=group)\d{{3}})*)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}


def parse_number(cell: str, mark: str) -> float:
    """Return the value of `cell` with the decimal `mark`: NaN if missing, or else `INVALID`."""
    if _OTHER_MARK[mark] not in cell and "_" not in cell:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            pass
    if is_missing(cell):
        return math.nan
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", text):  # Accounting notations.
        text = f"-{negative[1] or negative[2]}"
    if not (match := _NUMBER_PATTERNS[mark].fullmatch(text)):
        return INVALID
    try:
        return float(text.replace(match["group"] or " ", "").replace(",", "."))
    except ValueError:
        return INVALID


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty, or a marker such as n/a."""
    text = cell.strip().lower()
    return text in MISSING_MARKERS or text.lstrip("+-") == "nan"


def find_valid_marks(cell: str) -> list[str]:
    """Return the decimal marks with which `cell` is a finite number."""
    return [mark for mark in _OTHER_MARK if math.isfinite(parse_number(cell, mark))]


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the mark that some of `cells` require, unless others require the other mark."""
    required = {marks[0] for marks in map(find_valid_marks, cells) if len(marks) == 1}
    return required.pop() if len(required) == 1 else None
