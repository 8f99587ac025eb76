"""The size, file formats and style of exported figures."""

from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

from tuner.runtime.errors import InputError

FORMATS = ("png", "pdf", "svg")
MIN_WIDTH_INCHES, MAX_SIZE_INCHES = 2.5, 30  # Inches.


class FigureOptions(NamedTuple):
    """A size in inches (None for the chart's default), file formats and a matplotlib style."""

    width: float | None = None
    height: float | None = None
    formats: tuple[str, ...] = ("png",)
    style: Any = None


def validate_figure_options(
    width: Any = None, height: Any = None, formats: str | Iterable[str] = "png", style: Any = None
) -> FigureOptions:
    """Validate a user's values. `formats` may be one string, such as "pdf, svg"."""
    for name, inches, minimum in (("width", width, MIN_WIDTH_INCHES), ("height", height, 1)):
        if inches is not None and not (
            isinstance(inches, Real) and minimum <= float(inches) <= MAX_SIZE_INCHES
        ):
            raise InputError(
                f"{name} is {inches!r}, and must be from {minimum} to {MAX_SIZE_INCHES} inches"
            )
    text = (formats if isinstance(formats, str) else ",".join(map(str, formats))).replace(",", " ")
    names = tuple(dict.fromkeys(token.lower().lstrip(".") for token in text.split()))
    if not names or not set(names) <= set(FORMATS):
        raise InputError(f"formats is {formats!r}, and must be some of {', '.join(FORMATS)}")
    return FigureOptions(width and float(width), height and float(height), names, style)
