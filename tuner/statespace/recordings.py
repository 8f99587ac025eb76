"""Bind one model to several recordings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.runtime.errors import InputError
from tuner.runtime.recordings import to_recording_list
from tuner.statespace.arguments import build_system
from tuner.statespace.measurements import MAX_MEASUREMENTS, Measurements
from tuner.statespace.system import LinearSystem

PER_RECORDING_ARGUMENTS = "times", "u", "measurement_std", "truth"
TIME_VARYING_ARGUMENTS = "F", "H", "B"


def build_recording_systems(recordings: Any, arguments: Mapping[str, Any]) -> list[LinearSystem]:
    """Return a system for each recording. An error names the index of its recording."""
    series, systems, measurement_count = to_recording_list(recordings), list[LinearSystem](), 0
    lists = {name: value for name, value in arguments.items() if _is_per_recording(name, value)}
    for name, values in lists.items():
        if not isinstance(values, list | tuple | np.ndarray) or len(values) != len(series):
            raise InputError(f"with {len(series)} recordings, {name} must be a list of as many")
    for index, z in enumerate(series):
        own_arguments = {name: values[index] for name, values in lists.items()}
        try:
            systems.append(build_system(z, {**arguments, **own_arguments}, index))
            _check_channels(systems[-1].series, systems[0].series)
            if functions := getattr(systems[0], "functions", None):  # All share one tape.
                arguments = {**arguments, "f": functions.f, "h": functions.h}
        except InputError as error:
            raise InputError(f"recordings[{index}]: {error}") from None
        if (measurement_count := measurement_count + systems[-1].z.size) > MAX_MEASUREMENTS:
            raise InputError(
                f"the recordings have more than the limit of {MAX_MEASUREMENTS:,} measurements"
            )
    named = [(index, one.series) for index, one in enumerate(systems) if one.series.has_names]
    for index, other in named[1:]:
        first_index, first = named[0]
        if len(first.names) > 1 and other.names != first.names:
            raise InputError(
                f"recordings[{index}]: its columns are {other.names}, and those of "
                f"recordings[{first_index}] are {first.names}. Give them the same names, in the "
                "same order"
            )
    return systems


def _is_per_recording(name: str, value: Any) -> bool:
    """A matrix is per recording if it is a list of arrays that each have a step axis."""
    if name in TIME_VARYING_ARGUMENTS:
        if isinstance(value, list | tuple) and value:
            return getattr(value[0], "ndim", 0) == 3
        return getattr(value, "ndim", 0) == 4
    if name == "x0":  # A column vector is one state.
        shape = np.asarray(value, object).shape
        return len(shape) > 1 and min(shape[:2]) > 1
    return name in PER_RECORDING_ARGUMENTS and value is not None


def _check_channels(series: Measurements, first: Measurements) -> None:
    if len(series.names) != len(first.names):
        raise InputError(
            f"it has {len(series.names)} channels, and the first has {len(first.names)}"
        )
    if not series.count:
        raise InputError("it has no measurement. Leave it out")
