"""Figures of state estimates, with their 95% bands."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.dates import ConciseDateFormatter

from experiments.views.chart import Chart
from experiments.views.style import TUNED_COLOR
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.estimates import Estimates

BAND_WIDTH = 1.959964  # Standard deviations.
MAX_PANELS, MAX_POINTS = 6, 4_000


def draw_estimate(
    axes: Any,
    times: Any,
    mean: FloatArray,
    std: FloatArray,
    *,
    measurements: FloatArray | None = None,
    is_outlier: NDArray[np.bool_] | None = None,
    label: str = "smoothed",
) -> None:
    """Draw one state with its band. A step with an infinite `std` is left blank."""
    mean = np.where(np.isfinite(std), mean, np.nan)
    margin = BAND_WIDTH * np.where(np.isfinite(std), std, np.nan)
    if measurements is not None:
        draw_measurements(axes, times, measurements, is_outlier)
    band = {"color": TUNED_COLOR, "alpha": 0.25, "linewidth": 0, "label": "95% band"}
    axes.fill_between(times, mean - margin, mean + margin, **band)
    axes.plot(times, mean, color=TUNED_COLOR, linewidth=1.2, label=label)


def draw_measurements(
    axes: Any, x: Any, y: FloatArray, is_outlier: NDArray[np.bool_] | None = None
) -> None:
    """Draw a dot for each measurement, and a cross for each outlier."""
    is_outlier = np.zeros(len(y), bool) if is_outlier is None else is_outlier
    size = 5 if np.count_nonzero(~np.isnan(y)) < 100 else 2.5
    inliers = np.where(is_outlier, np.nan, y)
    axes.plot(x, inliers, ".", color="0.55", markersize=size, label="measurement")
    if is_outlier.any():
        axes.plot(x[is_outlier], y[is_outlier], "kx", markersize=size + 1.5, label="outlier")


def build_estimate_chart(
    estimates: Estimates,
    label: str,
    states: Sequence[str | int] | str | int | None = None,
    outlier_probabilities: FloatArray | None = None,
) -> Chart:
    """Return a panel for each of `states`. With `outlier_probabilities`, add the measurements."""
    names, frame = estimates.state_names, estimates.frame()
    indices = _select_states(names, states)
    is_shown = np.arange(len(frame)) % math.ceil(len(frame) / MAX_POINTS) == 0
    if outlier_probabilities is not None:
        is_shown[np.flatnonzero((outlier_probabilities > 0.5).any(axis=1))[:MAX_POINTS]] = True
    index, table = frame.index[is_shown], frame.to_numpy()[is_shown]
    index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
    index = index.total_seconds() if index.dtype.kind == "m" else index
    series, H = estimates.system.series, estimates.system.model.H[0]
    if outlier_probabilities is not None and series.times is not None and index.dtype.kind != "M":
        index = series.times[is_shown]
    elif index.dtype.kind not in "iufM":
        index = np.flatnonzero(is_shown)
    is_direct = (H == 1) & (np.count_nonzero(H, axis=1) == 1)[:, None]
    is_direct &= len(estimates.system.model.H) == 1 and outlier_probabilities is not None

    def draw(figure: Any) -> None:
        panels = figure.create_panels(len(indices), 1)
        for axes, state in zip(panels, indices, strict=True):
            points: dict[str, Any] = {}
            if outlier_probabilities is not None and is_direct[:, state].any():
                channel = is_direct[:, state].argmax()
                z, period = series.z[is_shown, channel], estimates.system.model.periods[channel]
                if period:  # The state is continuous, so unwrap its measurements.
                    z = z - period * np.rint((z - table[:, 2 * state]) / period)
                points["measurements"] = z
                points["is_outlier"] = outlier_probabilities[is_shown, channel] > 0.5
            draw_estimate(
                axes, index, *table[:, 2 * state : 2 * state + 2].T, label=label, **points
            )
            axes.set_ylabel(names[state])
            if index.dtype.kind == "M":
                locator = axes.xaxis.get_major_locator()
                axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, locator.tz))
            axes.label_outer()
        panels[-1].set_xlabel(
            "step" if series.times is None and index.dtype.kind != "M" else "time"
        )
        figure.add_legend()

    return Chart(label, f"The {label} states.", {}, draw, (6.4, 1 + 1.6 * len(indices)))


def _select_states(names: list[str], states: Sequence[str | int] | str | int | None) -> list[int]:
    if states is None:
        return list(range(min(len(names), MAX_PANELS)))
    indices = []
    for state in [states] if isinstance(states, str | int) else states:
        if state not in names and state not in range(len(names)):
            raise InputError(
                f"states has {state!r:.60}, which must be an index under {len(names)} or one of "
                f"{', '.join(names)}"
            )
        indices.append(names.index(state) if isinstance(state, str) else state)
    return indices
