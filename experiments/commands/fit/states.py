"""The filtered and smoothed estimates of every step, as a frame and as a CSV file."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from pydantic_core import to_json
lazy import pandas as pd

from experiments.commands.fit.dataset import Dataset
from experiments.commands.fit.geodetic import PROJECTED_NAMES
from experiments.views.table import to_csv
from tuner.runtime.arrays import FloatArray
from tuner.statespace.filter import FilterRun

FIELDS = "filtered", "filtered_std", "smoothed", "smoothed_std"
CHUNK_ROWS = 10_000


class StateTable(NamedTuple):
    """`values` has the `FIELDS` of each state, then any outlier probability of each channel."""

    names: list[str]
    values: FloatArray
    order: int  # States for each channel.
    track_covariances: FloatArray  # Between the smoothed positions of the track's two channels.

    def get_smoothed(self, channel: int, derivative: int = 0) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the standard deviation of one state."""
        start = len(FIELDS) * (channel * self.order + derivative) + FIELDS.index("smoothed")
        return self.values[:, start], self.values[:, start + 1]


def compute_states(run: FilterRun, dataset: Dataset, track: tuple[int, int] | None) -> StateTable:
    """Filter and smooth. A state that is not yet determined is NaN."""
    state_names = _rename_duplicates(run.state_names, dataset.channels)
    names = [f"{state}_{field}" for state in state_names for field in FIELDS]
    stop, order = len(names), len(state_names) // len(dataset.channels)
    if run.system.model.is_robust:
        names += [f"{channel}_outlier_probability" for channel in dataset.channels]
    values, covariances = np.empty((run.steps, len(names))), np.zeros(run.steps if track else 0)
    for offset, estimates in ((0, run), (2, run.smooth())):
        for steps, x, P in estimates.iter_estimates():
            std = np.sqrt(P.diagonal(0, 1, 2))
            values[steps, offset : stop : len(FIELDS)] = np.where(np.isinf(std), np.nan, x)
            values[steps, offset + 1 : stop : len(FIELDS)] = np.where(np.isinf(std), np.nan, std)
            if track:
                covariances[steps] = P[:, track[0] * order, track[1] * order]
    if len(names) > stop:
        values[:, stop:] = run.outlier_probabilities
    for name, period in dataset.periods.items():
        channel = dataset.channels.index(name)
        low = 0 if np.nanmin(dataset.z[:, channel]) >= 0 else -period / 2
        start = len(FIELDS) * channel * order
        angles = values[:, start : start + len(FIELDS) : 2]
        angles[:] = (angles - low) % period + low  # Into the measurements' own range.
    return StateTable(names, values, order, covariances)


def build_state_frame(table: StateTable, dataset: Dataset) -> pd.DataFrame:
    """Return the table with the file's time column first, or else the step's index."""
    frame, times = pd.DataFrame(table.values, columns=table.names, copy=False), dataset.series.times
    if times is None:
        labels = np.arange(len(frame))
    else:
        labels = pd.to_numeric(times.labels.tolist()) if times.is_numeric else times.labels.tolist()
    if projection := dataset.projection:
        for axis, field in product((1, 0), ("filtered", "smoothed")):
            metres = frame[f"{PROJECTED_NAMES[axis]}_{field}"].to_numpy()
            frame[f"{projection.names[axis]}_{field}"] = projection.unproject(axis, metres)
    frame.insert(0, dataset.series.time_name or "step", labels, allow_duplicates=True)
    return frame


def iter_csv_chunks(frame: pd.DataFrame) -> Iterator[bytes]:
    """Yield `frame` as CSV, at full precision."""
    header = to_csv({name: [] for name in frame.columns})
    yield header.encode("ascii" if header.isascii() else "utf-8-sig")
    for start in range(0, len(frame), CHUNK_ROWS):
        chunk = frame.iloc[start : start + CHUNK_ROWS]
        # A JSON array of numbers is a CSV row, and this encoder is 20 times faster than to_csv.
        numbers = to_json(chunk.iloc[:, 1:].to_numpy().tolist(), inf_nan_mode="null")
        rows = numbers[2:-2].replace(b"null", b"").split(b"],[")
        # Each label was parsed as a time, so it has no quotation mark, and is not a formula.
        labels = map(str, chunk.iloc[:, 0].tolist())
        cells = (
            label if "," not in label and label.isprintable() else f'"{label}"' for label in labels
        )
        yield b"".join(
            b"%b,%b\r\n" % (cell.encode(), row) for cell, row in zip(cells, rows, strict=True)
        )


def _rename_duplicates(state_names: list[str], channels: list[str]) -> list[str]:
    """Distinguish the velocity of a channel x from a channel that is named x_velocity."""
    order = len(state_names) // len(channels)
    return [
        f"{name}_state" if index % order and name in channels else name
        for index, name in enumerate(state_names)
    ]
