"""The diagnostic figure of a filter: measurements, innovations, autocorrelation and Q-Q plots."""

import math
from functools import partial
from textwrap import fill
from typing import Any

import numpy as np

from experiments.views.page import Chart
from experiments.views.style import TUNED_COLOR, TUNED_STYLE, UNTUNED_STYLE
from experiments.views.table import concatenate_columns
from tuner.likelihood.plot_data import ChannelTrace, InnovationPlotData

CHANNEL_HEIGHT_INCHES = 4.4
BAND_STYLE = {
    "color": "0.85",
    "linewidth": 0,
    "zorder": 0,
    "label": "95% band of a consistent filter",
}
SCATTER_STYLE: dict[str, Any] = {"marker": ".", "linestyle": "", "markersize": 3}
SECONDS_PER_UNIT = {
    "years": 31_557_600,
    "days": 86_400,
    "hours": 3_600,
    "minutes": 60,
    "seconds": 1,
}


def build_innovation_chart(
    panel: InnovationPlotData, channel_count: int, recording_count: int
) -> Chart:
    """Build four plots for each channel of `panel`, with a footnote that states what they omit."""
    caption = (
        "The tuned filter's estimates and standardized innovations. The autocorrelation and "
        "Q-Q plots cover all the data, before and after tuning."
    )
    if len(panel.steps) < panel.length:
        caption += (
            f" The upper plots show {len(panel.steps)} of {panel.length:,} steps: evenly "
            "spaced ones, and those with the largest innovations."
        )
    omissions = []
    if len(panel.traces) < channel_count:
        omissions.append(
            f"{len(panel.traces)} of {channel_count} channels are shown, with priority to those "
            "that fail a test."
        )
    if recording_count > 1:
        omissions.append(f"The time series are of 1 of {recording_count:,} recordings.")
    caption = " ".join([caption, *omissions])
    blocks = (
        {
            "channel": trace.name,
            "step": panel.steps,
            "reading" if trace.estimates else "residual": trace.readings,
            **({"estimate": trace.estimates} if trace.estimates else {}),
            "standardised_innovation": trace.standardised,
        }
        for trace in panel.traces
    )
    size = 9.4, 0.4 + CHANNEL_HEIGHT_INCHES * len(panel.traces)
    return Chart(
        "innovations",
        caption,
        concatenate_columns(blocks),
        partial(_draw_panels, panel, " ".join(omissions)),
        size,
    )


def _draw_panels(panel: InnovationPlotData, footnote: str, figure: Any) -> None:
    plots, (x, label) = figure.create_panels(4 * len(panel.traces), 2), _get_time_axis(panel)
    for index, trace in enumerate(panel.traces):
        series, innovations, correlogram, qq_plot = plots[4 * index : 4 * index + 4]
        measurements = np.array(trace.readings, float)
        if trace.estimates:
            series.plot(x, measurements, color="0.45", label="measurement", **SCATTER_STYLE)
            series.plot(x, np.array(trace.estimates, float), color=TUNED_COLOR, linewidth=1)
        else:
            series.plot(x, measurements, color=TUNED_COLOR, **SCATTER_STYLE)
        series.set(
            xlabel=label, ylabel="measurement and estimate" if trace.estimates else "residual"
        )
        innovations.axhspan(-1.96, 1.96, **BAND_STYLE)
        innovations.plot(x, np.array(trace.standardised, float), color=TUNED_COLOR, **SCATTER_STYLE)
        innovations.set(xlabel=label, ylabel="innovation (standard deviations)")
        _draw_distributions(trace, correlogram, qq_plot)
        subject = "measurements" if trace.estimates else "residuals"
        titles = {
            series: subject,
            innovations: "standardized innovations",
            correlogram: "autocorrelation",
            qq_plot: "normal Q-Q plot",
        }
        for plot, title in titles.items():
            plot.set_title(f"{trace.name[:40]}: {title}", loc="left")
    if footnote:  # Below the last axis label, so that it also suits a figure of the user's.
        label = plots[-2].xaxis.label
        style = {"textcoords": "offset points", "ha": "center", "va": "top", "fontsize": "small"}
        plots[-2].annotate(fill(footnote, 50), (0.5, 0), (0, -8), xycoords=label, **style)
    figure.add_legend()


def _draw_distributions(trace: ChannelTrace, correlogram: Any, qq_plot: Any) -> None:
    margin = 1.96 / math.sqrt(max(trace.count, 1))
    correlogram.axhspan(-margin, margin, **BAND_STYLE)
    qq_plot.axline((0, 0), slope=1, color="0.35", linestyle=":", linewidth=1, label="Gaussian")
    filters = {"baseline": (trace.baseline, UNTUNED_STYLE), "tuned": (trace.tuned, TUNED_STYLE)}
    for name, (distribution, line_style) in filters.items():
        if distribution.quantiles:
            lags = range(1, len(distribution.autocorrelations) + 1)
            correlogram.plot(
                lags, distribution.autocorrelations, label=name, linewidth=1, **line_style
            )
            qq_plot.plot(trace.normal, distribution.quantiles, linewidth=1, **line_style)
    correlogram.locator_params(axis="x", integer=True)
    correlogram.set(xlabel="lag (measurements)", ylabel="autocorrelation")
    qq_plot.set(xlabel="normal quantile", ylabel="quantile (standard deviations)")


def _get_time_axis(panel: InnovationPlotData) -> tuple[Any, str]:
    """Return the horizontal coordinates and their axis label."""
    if panel.times is None:
        return panel.steps, "step"
    if not panel.dated:
        return panel.times, "time"
    unit = next(
        (name for name, seconds in SECONDS_PER_UNIT.items() if panel.times[-1] > 3 * seconds),
        "seconds",
    )
    return np.array(panel.times) / SECONDS_PER_UNIT[unit], f"{unit} from the first measurement"
