"""The description of a figure, independent of matplotlib."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple


class Chart(NamedTuple):
    """A figure's name, caption, data and drawing function.

    `data` maps column names to columns of equal length. `draw` receives a `rendering.Plot`.
    `size` is (width, height) in inches.
    """

    name: str
    caption: str
    data: Mapping[str, Iterable[Any]]
    draw: Callable[[Any], None]
    size: tuple[float, float] = (6.4, 4.2)
