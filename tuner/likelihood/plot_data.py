"""The data of the innovations figure, whose size does not depend on the length of the series."""

import math

import numpy as np
lazy from scipy.special import ndtr, ndtri

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.records import Record
from tuner.statespace.diagnostics import Diagnostics
from tuner.statespace.hypothesis_tests import compute_autocorrelations
from tuner.statespace.innovations import Innovations

MAX_CHANNELS, MAX_STEPS = 4, 400
EXTREME_COUNT = 10  # The largest innovations of each channel are always plotted.
QUANTILE_COUNT = 41

Series = list[float | None]  # JSON has no NaN.


class ChannelDistribution(Record):
    """A channel's autocorrelations from lag 1, and its quantiles for a normal Q-Q plot."""

    autocorrelations: list[float] = []
    quantiles: list[float] = []


class ChannelTrace(Record):
    """One channel. For a user's filter, `readings` are residuals: the measurements are unknown."""

    name: str
    count: int
    readings: Series
    estimates: Series
    standardised: Series
    normal: list[float]
    baseline: ChannelDistribution
    tuned: ChannelDistribution


class InnovationPlotData(Record):
    """Some `steps` of the first series, out of its `length`. Distributions cover all the data."""

    length: int
    steps: list[int]
    times: list[float] | None
    dated: bool
    traces: list[ChannelTrace]


def build_plot_data(
    first: Innovations, tuned: FloatArray, baseline: FloatArray | None, diagnostics: Diagnostics
) -> InnovationPlotData:
    """Summarize the concatenated standardized innovations, preferring channels that fail a test."""
    ranked = sorted(
        range(first.channels), key=lambda channel: not diagnostics.channels[channel].failed
    )
    shown = sorted(ranked[:MAX_CHANNELS])
    steps = _select_steps(tuned[: first.steps, shown])
    outliers = [one.step for one in diagnostics.outliers if one.recording == first.recording]
    steps = np.union1d(steps, np.array(outliers[:MAX_STEPS], np.int64))
    series, traces = first.get_plot_series(steps), []
    for channel in shown:
        count = diagnostics.channels[channel].readings
        probabilities, normal = _compute_plotting_positions(count)
        traces.append(
            ChannelTrace(
                name=diagnostics.channels[channel].name,
                count=count,
                readings=_to_json_series(series.measurements[:, channel]),
                estimates=[]
                if series.estimates is None
                else _to_json_series(series.estimates[:, channel]),
                standardised=_to_json_series(tuned[steps, channel]),
                normal=normal.tolist(),
                baseline=ChannelDistribution()
                if baseline is None
                else _summarize_distribution(baseline[:, channel], probabilities),
                tuned=_summarize_distribution(tuned[:, channel], probabilities),
            )
        )
    times = None if series.times is None else series.times.tolist()
    return InnovationPlotData(
        length=first.steps, steps=steps.tolist(), times=times, dated=series.has_dates, traces=traces
    )


def _select_steps(innovations: FloatArray) -> IntArray:
    """Return evenly spaced steps for every channel, and those of its largest innovations."""
    selected = np.zeros(len(innovations), bool)
    selected[:: math.ceil(len(selected) / MAX_STEPS)] = True
    for channel in innovations.T:
        observed = np.flatnonzero(~np.isnan(channel))
        # A fixed stride can miss a channel that is sparse or alternates with another.
        if 2 * selected[observed].sum() < min(len(observed), MAX_STEPS):
            selected[observed[:: math.ceil(len(observed) / MAX_STEPS)]] = True
        if len(observed) > EXTREME_COUNT:
            largest = np.argpartition(np.abs(channel[observed]), -EXTREME_COUNT)[-EXTREME_COUNT:]
            selected[observed[largest]] = True
        else:
            selected[observed] = True
    return np.flatnonzero(selected)


def _compute_plotting_positions(count: int) -> tuple[FloatArray, FloatArray]:
    """Return probabilities that span `count` sorted values, and their normal quantiles."""
    if count < 2:
        return np.empty(0), np.empty(0)
    grid = ndtr(np.linspace(-1, 1, QUANTILE_COUNT) * -ndtri(0.5 / count))
    probabilities = (np.unique((grid * count).astype(int)) + 0.5) / count
    return probabilities, ndtri(probabilities)


def _summarize_distribution(steps: FloatArray, probabilities: FloatArray) -> ChannelDistribution:
    values = steps[~np.isnan(steps)].clip(-1e70, 1e70)
    if len(values) < 2 or not (std := values.std()):
        return ChannelDistribution()
    quantiles = np.sort(values)[(probabilities * len(values)).astype(int)]
    return ChannelDistribution(
        autocorrelations=compute_autocorrelations(values).tolist(),
        quantiles=((quantiles - values.mean()) / std).tolist(),
    )


def _to_json_series(values: FloatArray) -> Series:
    objects = values.astype(object)
    objects[~np.isfinite(values)] = None
    return objects.tolist()
