"""The figures of `fit`: each smoothed channel with its 95% band, and the track on a map."""

import math
from functools import partial
from typing import Any

import numpy as np

from experiments.commands.fit.result import SeriesSummary, Trace, TrackPlot
from experiments.commands.fit.samples import compute_residuals
from experiments.views.chart import Chart
from experiments.views.estimate_charts import draw_estimate, draw_measurements
from experiments.views.style import TUNED_COLOR
from experiments.views.table import concatenate_columns
from tuner.runtime.arrays import FloatArray

ELLIPSE_SIGMAS = 2.448  # The root of the 95% quantile of a chi-square of 2 degrees of freedom.
ROW_INCHES, PANEL_INCHES = 2.4, 3.7
MAX_LABEL_LENGTH = 40
TIME_UNITS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}

ELLIPSE_STYLE = {"color": "#F4D7BF", "linewidth": 0}  # Opaque, because ellipses overlap.


def build_charts(series: SeriesSummary) -> list[Chart]:
    """Return any track, then the smoothed channels and their residuals."""
    track = [_build_track_chart(series.track)] if series.track else []
    return [*track, _build_states_chart(series), _build_residual_chart(series)]


def _build_states_chart(series: SeriesSummary) -> Chart:
    """Return a row for each channel: the whole series, a close-up, and any velocity."""
    caption = (
        "The smoothed estimates and their 95% bands. The close-up is around each channel's largest "
        "residual. A long series is subsampled, with priority to outliers and large residuals."
    )
    if len(series.plots) < len(series.channels):
        caption += f" These are the first {len(series.plots)} of {len(series.channels)} channels."
    data = concatenate_columns(
        {"channel": trace.name, "view": view, "time": trace.times, **_get_columns(trace)}
        for plot in series.plots
        for view, trace in (("whole series", plot.overview), ("close-up", plot.detail))
    )
    column_count = 1 + len(series.plots[0].overview.means)
    size = PANEL_INCHES * column_count, 0.5 + ROW_INCHES * len(series.plots)
    return Chart("smoothed", caption, data, partial(_draw_states, series, column_count), size)


def _build_residual_chart(series: SeriesSummary) -> Chart:
    caption = (
        "The same, minus the smoothed estimate, which shows a band too narrow to see above. "
        "The band is the uncertainty of the estimate, so measurements may lie outside it."
    )
    data = concatenate_columns(
        {
            "channel": trace.name,
            "view": view,
            "time": trace.times,
            "residual": _compute_residuals(trace).tolist(),
            "smoothed_std": trace.stds[0],
        }
        for plot in series.plots
        for view, trace in (("whole series", plot.overview), ("close-up", plot.detail))
    )
    size = 3 * PANEL_INCHES, 0.5 + ROW_INCHES * len(series.plots)
    return Chart("uncertainty", caption, data, partial(_draw_residuals, series), size)


def _build_track_chart(track: TrackPlot) -> Chart:
    """Return the smoothed track, whole and close up."""
    caption = (
        "The smoothed track. The close-up is around the largest residual, and its band is the "
        "union of the 95% confidence ellipses of the positions."
    )
    views = {
        "whole series": (track.x.overview, track.y.overview),
        "close-up": (track.x.detail, track.y.detail),
    }
    data = concatenate_columns(
        {"view": view, "time": x.times, **_get_columns(x, "x_"), **_get_columns(y, "y_")}
        for view, (x, y) in views.items()
    )
    return Chart("track", caption, data, partial(_draw_track, track), (9.6, 4.9))


def _get_columns(trace: Trace, prefix: str = "") -> dict[str, list[float]]:
    columns = {f"{prefix}measurement": trace.measurements}
    for name, mean, std in zip(("smoothed", "velocity"), trace.means, trace.stds, strict=False):
        columns |= {f"{prefix}{name}": mean, f"{prefix}{name}_std": std}
    return columns


def _compute_residuals(trace: Trace) -> FloatArray:
    return compute_residuals(np.array(trace.measurements), np.array(trace.means[0]), trace.period)


def _format_label(trace: Trace, template: str = "{}", per: str = "") -> str:
    """Return an axis label with its unit, which is `per` that unit of time for a rate."""
    text = template.format(trace.name[:MAX_LABEL_LENGTH])
    unit = f"{trace.unit or 'unit'}/{per}" if per else trace.unit
    return f"{text} ({unit})" if unit else text


def _draw_states(series: SeriesSummary, column_count: int, figure: Any) -> None:
    panels = iter(figure.create_panels(column_count * len(series.plots), column_count))
    for plot in series.plots:
        for trace, title in ((plot.overview, "whole series"), (plot.detail, "close-up")):
            times = _prepare_panel(axes := next(panels), series, trace, title, _format_label(trace))
            _draw_trace(axes, times, trace)
        if len((trace := plot.overview).means) > 1:
            label = _format_label(trace, per=series.time_unit)
            times = _prepare_panel(axes := next(panels), series, trace, "velocity", label)
            draw_estimate(axes, times, np.array(trace.means[1]), np.array(trace.stds[1]))
    figure.add_legend()


def _draw_residuals(series: SeriesSummary, figure: Any) -> None:
    panels = iter(figure.create_panels(2 * len(series.plots), 2))
    for plot in series.plots:
        for trace, title in ((plot.overview, "whole series"), (plot.detail, "close-up")):
            label = _format_label(trace, "{} - smoothed")
            times = _prepare_panel(axes := next(panels), series, trace, title, label)
            draw_measurements(axes, times, _compute_residuals(trace), np.array(trace.is_outlier))
            draw_estimate(axes, times, np.zeros(len(times)), np.array(trace.stds[0]))
    figure.add_legend()


def _prepare_panel(
    axes: Any, series: SeriesSummary, trace: Trace, title: str, label: str
) -> FloatArray:
    """Label `axes`, and return the times of `trace` in the unit of its horizontal axis."""
    origin, scale, time_label = _choose_time_axis(series)
    axes.set(xlabel=time_label, ylabel=label)
    axes.set_title(title, loc="left")
    axes.locator_params(axis="x", nbins=4)
    return (np.array(trace.times) - origin) / scale


def _choose_time_axis(series: SeriesSummary) -> tuple[float, float, str]:
    """Return the origin, the size of the unit, and the label."""
    if not series.is_seconds:
        return 0, 1, series.time_name[:MAX_LABEL_LENGTH] or "step"
    first, *_, last = series.plots[0].overview.times
    unit = next((name for name, size in TIME_UNITS.items() if last - first > 5 * size), "seconds")
    return first, TIME_UNITS[unit], f"{unit} from the first row"


def _draw_trace(axes: Any, times: FloatArray, trace: Trace) -> None:
    mean, std = np.array(trace.means[0]), np.array(trace.stds[0])
    draw_measurements(axes, times, np.array(trace.measurements), np.array(trace.is_outlier))
    if trace.period:  # No line crosses the plot where an angle wraps.
        wraps = np.flatnonzero(np.abs(np.diff(mean)) > trace.period / 2) + 1
        times, mean, std = (np.insert(array, wraps, np.nan) for array in (times, mean, std))
    draw_estimate(axes, times, mean, std)


def _draw_track(track: TrackPlot, figure: Any) -> None:
    whole, close_up = figure.create_panels(2, 2)
    # A degree of longitude is shorter than one of latitude, by the cosine of the latitude.
    latitude = np.nanmedian(track.y.overview.means[0]) if track.is_geographic else 0
    aspect = 1 / math.cos(math.radians(latitude)) if abs(latitude) < 89 else 1
    for axes, x, y, title in (
        (whole, track.x.overview, track.y.overview, "whole track"),
        (close_up, track.x.detail, track.y.detail, "close-up"),
    ):
        is_outlier = np.array(x.is_outlier) | y.is_outlier
        draw_measurements(axes, np.array(x.measurements), np.array(y.measurements), is_outlier)
        axes.plot(x.means[0], y.means[0], color=TUNED_COLOR, linewidth=1.2, label="smoothed")
        axes.set(xlabel=_format_label(x), ylabel=_format_label(y))
        axes.set_title(title, loc="left")
        axes.set_aspect(aspect, adjustable="datalim")
        axes.locator_params(axis="x", nbins=4)
    start = track.x.overview.means[0][0], track.y.overview.means[0][0]
    whole.plot(*start, "ko", fillstyle="none", markersize=8, label="start")
    for index, outline in enumerate(compute_ellipses(track)):
        close_up.fill(*outline, label=None if index else "95% band", **ELLIPSE_STYLE)
    figure.add_legend()


def compute_ellipses(track: TrackPlot) -> FloatArray:
    """Return the 95% ellipse of each step of the close-up, as [step, coordinate, point]."""
    x, y, angles = track.x.detail, track.y.detail, np.linspace(0, math.tau, 33)
    means = np.column_stack([x.means[0], y.means[0]])[:, :, None]
    stds = np.column_stack([x.stds[0], y.stds[0]])[:, :, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.array(track.detail_covariances)[:, None] / stds.prod(axis=1)
    # Two cosines whose phases differ by φ trace an ellipse with the correlation cos φ.
    phases = np.arccos(correlations.clip(-1, 1))[:, :, None] * np.array([[0], [1]])
    return means + ELLIPSE_SIGMAS * stds * np.cos(angles + phases)
