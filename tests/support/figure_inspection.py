"""Inspection of the contents of pages and charts."""

import math

import numpy as np
from matplotlib.colors import to_hex

from experiments.views.figure_options import FigureOptions
from experiments.views.rendering import draw_chart
from tuner.statistics.confidence_intervals import Interval


def make_interval(value, low, high):
    return Interval(value=value, low=low, high=high)


def index_by_name(parts):
    return {part.name: part for part in parts}


def to_rounded_lists(values):
    """Convert to nested lists for comparison: floats to six decimals, and NaN to None."""
    if isinstance(values, float):
        return None if math.isnan(values) else round(float(values), 6)
    if values is None or isinstance(values, str | int | np.integer):
        return values
    return [to_rounded_lists(value) for value in values]


def get_chart_data(chart):
    return {name: to_rounded_lists(column) for name, column in chart.data.items()}


def draw_figure(chart):
    return draw_chart(chart, FigureOptions())


def get_xy_data(line):
    return to_rounded_lists(np.asarray(line.get_xydata(), float).T)


def get_lines(axes):
    """Return `(label, x, y)` for each line. The label is empty if the legend omits it."""
    return [(_get_label(line), *get_xy_data(line)) for line in axes.lines]


def find_line(axes, label):
    return next(line for line in axes.lines if line.get_label() == label)


def get_color(line):
    return to_hex(line.get_color()).upper()


def get_error_bars(axes):
    """Each set of error bars as (x, y, both ends of each bar)."""
    return [
        (*get_xy_data(c.lines[0]), to_rounded_lists(c.lines[2][0].get_segments()))
        for c in axes.containers
    ]


def get_band_vertices(axes):
    """The corners of each shaded band."""
    return [
        {tuple(corner) for path in band.get_paths() for corner in to_rounded_lists(path.vertices)}
        for band in axes.collections
    ]


def get_axis_labels(axes):
    return _collapse_whitespace(axes.get_xlabel()), _collapse_whitespace(axes.get_ylabel())


def get_legend_texts(figure):
    return [
        _collapse_whitespace(text.get_text()) for key in figure.legends for text in key.get_texts()
    ]


def _get_label(line):
    label = line.get_label() or ""
    return "" if label.startswith("_") else label


def _collapse_whitespace(text):
    return " ".join(text.split())
