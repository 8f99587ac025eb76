"""Detect two logging artifacts that would bias a fit: held values and wrapped angles."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.arrays import FloatArray
from tuner.runtime.records import Record

MIN_REPEAT_FRACTION = 0.05  # Fewer repeated values bias R by less than that.
MIN_CHANGE_COUNT = 20  # Fewer changes say too little about a sensor's resolution.
ANGLE_PERIODS = 360.0, math.tau
WRAP_TOLERANCE = 0.15  # Of a period.


class Anomaly(Record):
    """`count` steps of one channel, of which the longest run or the first is at `steps`."""

    kind: Literal["repeats", "angle"]
    channel: str
    count: int
    total: int  # The channel's measurements.
    steps: tuple[int, int]
    period: float | None = None
    recording: int | None = None

    def __str__(self) -> str:
        subject = self.channel + (
            "" if self.recording is None else f" in recording {self.recording}"
        )
        first, last = self.steps
        if self.kind == "repeats":
            return (
                f"{subject} only repeats its last value in {self.count:,} of {self.total:,} rows "
                f"(longest: steps {first} to {last}), as a stuck or sample-and-hold sensor does. "
                "The repeats count as missing, unless keep_repeats=True."
            )
        period = "360" if self.period == 360 else "2π"
        return (
            f"{subject} is likely an angle: it jumps by {period} at step {last}, and "
            f"{self.count:,} times in all, which inflates Q and R. Pass "
            f"angles={{{self.channel!r}: {self.period:.7g}}}."
        )


def find_held_values(column: FloatArray) -> NDArray[np.bool_] | None:
    """Return which values only repeat the previous one, if quantization cannot explain them.

    That is a sample-and-hold or a stuck sensor. A quantized signal changes by one quantum about
    as often as by none, and a floor such as zero rainfall returns to the same value many times.
    """
    steps = np.flatnonzero(~np.isnan(column))
    values = column[steps]
    changes = np.abs(np.diff(values))
    is_repeat = changes == 0
    repeat_count = np.count_nonzero(is_repeat)
    min_count = max(MIN_REPEAT_FRACTION * len(values), MIN_CHANGE_COUNT)
    if repeat_count < min_count or len(changes) - repeat_count < MIN_CHANGE_COUNT:
        return None
    starts_run = is_repeat & ~np.append(False, is_repeat[:-1])
    run_values, run_counts = np.unique(values[1:][starts_run], return_counts=True)
    if run_counts.max() >= max(3, run_counts.sum() / 2):
        is_repeat &= values[1:] != run_values[run_counts.argmax()]
    nonzero = changes[changes > 0]
    single_quantum_count = np.count_nonzero(nonzero < 1.5 * nonzero.min())
    is_coarse = single_quantum_count > len(nonzero) / 2
    if is_coarse or int(is_repeat.sum()) < max(min_count, 3 * int(single_quantum_count)):
        return None
    is_held = np.zeros(len(column), bool)
    is_held[steps[1:][is_repeat]] = True
    return is_held


def describe_held_values(name: str, column: FloatArray, is_held: NDArray[np.bool_]) -> Anomaly:
    """Return the anomaly for the mask that `find_held_values` gave."""
    steps = np.flatnonzero(~np.isnan(column))
    edges = np.flatnonzero(np.diff(is_held[steps], prepend=False, append=False))
    longest = 2 * int(np.argmax(edges[1::2] - edges[::2]))
    first, last = steps[edges[longest] - 1], steps[edges[longest + 1] - 1]
    count = int(is_held.sum())
    return Anomaly(kind="repeats", channel=name, count=count, total=len(steps), steps=(first, last))


def find_angle_wraps(name: str, column: FloatArray) -> Anomaly | None:
    """Return an anomaly if the channel spans one period, and jumps by about that much."""
    steps = np.flatnonzero(~np.isnan(column))
    if len(steps) < MIN_CHANGE_COUNT:
        return None
    values = column[steps]
    span = np.ptp(values)
    for period in ANGLE_PERIODS:
        if abs(span / period - 1) < WRAP_TOLERANCE:
            changes = np.abs(np.diff(values)) / period
            wraps = np.flatnonzero(changes > 1 - WRAP_TOLERANCE)
            wrapped_changes = np.abs(changes - np.rint(changes))
            if len(wraps) and np.median(wrapped_changes) < WRAP_TOLERANCE / 2:
                first = steps[wraps[0]], steps[wraps[0] + 1]
                details = {"count": len(wraps), "total": len(steps), "period": period}
                return Anomaly(kind="angle", channel=name, steps=first, **details)
    return None
