"""Choosing the steps that the figures show, so that a result's size does not grow with the file."""

import numpy as np
from numpy.typing import NDArray

from experiments.commands.fit.dataset import Dataset
from experiments.commands.fit.geodetic import find_geographic_channels
from experiments.commands.fit.result import ChannelPlot, Trace, TrackPlot
from experiments.commands.fit.states import StateTable
from tuner.runtime.arrays import FloatArray

MAX_PLOTTED_CHANNELS = 6
MAX_POINTS = 500  # Each of evenly spaced steps, measurements and outliers.
LARGEST_RESIDUAL_COUNT = 10
DETAIL_MEASUREMENTS = 40

type Steps = NDArray[np.intp]


def compute_residuals(z: FloatArray, estimates: FloatArray, period: float | None) -> FloatArray:
    """Return `z - estimates`, wrapped to half of any `period`."""
    return (z - estimates + period / 2) % period - period / 2 if period else z - estimates


class PlotSampler:
    """Builds the data of the figures. `is_outlier` is [step, channel], as `z` is."""

    def __init__(
        self, dataset: Dataset, z: FloatArray, table: StateTable, is_outlier: NDArray[np.bool_]
    ) -> None:
        self._dataset, self._z, self._table, self._is_outlier = dataset, z, table, is_outlier
        times = dataset.series.times
        self._times = np.arange(len(z), dtype=float) if times is None else times.values
        residuals = np.abs(
            [
                compute_residuals(z[:, k], table.get_smoothed(k)[0], dataset.periods.get(name))
                for k, name in enumerate(dataset.channels)
            ]
        ).T
        self._residuals = residuals / (np.nanmean(residuals, axis=0) + np.finfo(float).tiny)

    def sample_channels(self) -> list[ChannelPlot]:
        """Return the whole series and a close-up, for the first channels."""
        return [
            ChannelPlot(
                overview=self._build_trace(channel, self._select_overview([channel])),
                detail=self._build_trace(channel, self._select_detail([channel])),
            )
            for channel in range(min(self._z.shape[1], MAX_PLOTTED_CHANNELS))
        ]

    def sample_track(self, channels: tuple[int, int]) -> TrackPlot:
        """Return the two channels at the same steps."""
        overview, detail = (
            self._select_overview(list(channels)),
            self._select_detail(list(channels)),
        )
        x, y = (
            ChannelPlot(
                overview=self._build_trace(k, overview), detail=self._build_trace(k, detail)
            )
            for k in channels
        )
        is_geographic = channels == find_geographic_channels(self._dataset.channels)
        covariances = self._table.track_covariances[detail].tolist()
        return TrackPlot(x=x, y=y, detail_covariances=covariances, is_geographic=is_geographic)

    def _select_overview(self, channels: list[int]) -> Steps:
        """Return evenly spaced steps, measurements and outliers, and the largest residuals."""
        residuals = np.fmax.reduce(self._residuals[:, channels], axis=1)
        measured = np.flatnonzero(~np.isnan(residuals))
        largest = measured[np.argsort(residuals[measured])[-LARGEST_RESIDUAL_COUNT:]]
        outliers = np.flatnonzero(self._is_outlier[:, channels].any(axis=1))
        candidates = np.arange(len(self._z)), measured, outliers, largest
        return np.unique(np.concatenate([_select_evenly(steps) for steps in candidates]))

    def _select_detail(self, channels: list[int]) -> Steps:
        """Return the steps around the largest residual."""
        residuals = np.fmax.reduce(self._residuals[:, channels], axis=1)
        measured = np.flatnonzero(~np.isnan(residuals))
        centre = int(residuals[measured].argmax())
        start = max(0, min(centre - DETAIL_MEASUREMENTS // 2, len(measured) - DETAIL_MEASUREMENTS))
        window = measured[start : start + DETAIL_MEASUREMENTS]
        return np.union1d(window, _select_evenly(np.arange(window[0], window[-1] + 1)))

    def _build_trace(self, channel: int, steps: Steps) -> Trace:
        name, projection = self._dataset.channels[channel], self._dataset.projection
        states = [self._table.get_smoothed(channel, k) for k in range(min(self._table.order, 2))]
        return Trace(
            name=name,
            unit="m" if projection and channel in projection.channels else "",
            period=self._dataset.periods.get(name),
            times=self._times[steps].tolist(),
            measurements=self._z[steps, channel].tolist(),
            is_outlier=self._is_outlier[steps, channel].tolist(),
            means=[mean[steps].tolist() for mean, _ in states],
            stds=[std[steps].tolist() for _, std in states],
        )


def _select_evenly(steps: Steps) -> Steps:
    return steps[np.linspace(0, len(steps) - 1, min(len(steps), MAX_POINTS)).round().astype(int)]
