"""Text formatting shared by the tuner and the reports."""

from collections.abc import Iterable


def join_with_and(items: Iterable[str]) -> str:
    """Join one or more `items` as an English list: "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
