"""The Okabe-Ito colour-blind-safe palette, markers and axis scales.

Series also differ in marker and line style, so that they are distinct in grayscale.
"""

import math
from typing import Any

lazy from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from tuner.statistics.confidence_intervals import format_number

TUNED_COLOR, UNTUNED_COLOR = "#D55E00", "#0072B2"
SERIES_COLORS = ["#000000", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#999999"]
MARKERS = "oD^vPX"
LINE_STYLES = ["-", "--", "-.", ":"]
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "0.35", "linestyle": ":", "linewidth": 1}
TUNED_STYLE: dict[str, Any] = {"color": TUNED_COLOR, "marker": "o", "linestyle": "-"}
UNTUNED_STYLE: dict[str, Any] = {"color": UNTUNED_COLOR, "marker": "s", "linestyle": "--"}


def get_series_style(index: int) -> dict[str, Any]:
    """Return the colour, marker and line style of the series at `index`."""
    return {
        "color": SERIES_COLORS[index % len(SERIES_COLORS)],
        "marker": MARKERS[(index + index // len(SERIES_COLORS)) % len(MARKERS)],
        "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
    }


def assign_series_styles(names: Any) -> dict[str, dict[str, Any]]:
    """Return a style for each name. "untuned" and the first other name have fixed styles."""
    tuned = [name for name in names if name != "untuned"]
    return {"untuned": UNTUNED_STYLE} | {
        n: get_series_style(k) if k else TUNED_STYLE for k, n in enumerate(tuned)
    }


def apply_log_scale(axis: Any, *, always: bool = False) -> None:
    """Make `axis` logarithmic if its data are nonnegative and span over a factor of 3."""
    minimum, high = axis.get_data_interval()
    low = axis.get_minpos()
    if not (always or (minimum >= 0 and 3 * low < high < math.inf)):
        return
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    has_subticks = high < (300 if axis.axis_name == "y" else 100) * low
    axis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if has_subticks else (1,), numticks=None if has_subticks else 5)
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
    axis.set_minor_locator(NullLocator())
