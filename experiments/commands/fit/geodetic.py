"""Finding a track's two channels, and projecting latitude and longitude onto a local plane."""

import math
from typing import NamedTuple

import numpy as np

from experiments.config.csv_input.columns import format_names, split_tokens
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError

SEMI_MAJOR_AXIS_M, FLATTENING = 6_378_137.0, 1 / 298.257223563  # WGS 84
GEOGRAPHIC_AXES = {"longitude", "lon", "lng", "long"}, {"latitude", "lat"}
TRACK_AXES = GEOGRAPHIC_AXES, ({"east", "easting"}, {"north", "northing"}), ({"x"}, {"y"})
PROJECTED_NAMES = "east", "north"


class Projection(NamedTuple):
    """An equirectangular projection. Each field has longitude first, then latitude."""

    channels: tuple[int, int]
    names: tuple[str, str]  # In the file.
    origin_deg: FloatArray
    metres_per_degree: FloatArray

    def project(self, values: FloatArray) -> None:
        """Convert the two channels of `values`, which is [step, channel], to metres in place."""
        offsets = _wrap_degrees(values[:, self.channels] - self.origin_deg)
        values[:, self.channels] = offsets * self.metres_per_degree

    def unproject(self, axis: int, metres: FloatArray) -> FloatArray:
        """Return the longitudes (`axis` 0) or the latitudes (1) of these offsets."""
        return _wrap_degrees(self.origin_deg[axis] + metres / self.metres_per_degree[axis])


def find_track_channels(channels: list[str]) -> tuple[int, int] | None:
    """Return the horizontal and the vertical channel of a map, by their names."""
    return next(filter(None, (_find_axes(channels, *axes) for axes in TRACK_AXES)), None)


def find_geographic_channels(channels: list[str]) -> tuple[int, int] | None:
    """Return the channels of longitude and latitude, by their names."""
    return _find_axes(channels, *GEOGRAPHIC_AXES)


def create_projection(channels: list[str], z: FloatArray) -> Projection:
    """Return the projection that is true to scale at the median position."""
    if not (pair := find_geographic_channels(channels)):
        raise InputError(
            "--geodetic needs channels named latitude and longitude, or lat and lon. The channels "
            f"are {format_names(channels)}"
        )
    if taken := set(PROJECTED_NAMES).intersection(channels):
        raise InputError(f"--geodetic would replace the channel {min(taken)}. Leave it out")
    origin = []
    for channel, limit in zip(pair, (360, 90), strict=True):
        values = np.sort(z[~np.isnan(z[:, channel]), channel])
        if (largest := np.abs(values).max()) > limit:
            name = channels[channel]
            raise InputError(f"--geodetic needs degrees, and {name!r:.60} reaches {largest:g}")
        origin.append(values[len(values) // 2])  # A mean could be on the far side of the globe.
    latitude, squared_eccentricity = math.radians(origin[1]), FLATTENING * (2 - FLATTENING)
    w = math.sqrt(1 - squared_eccentricity * math.sin(latitude) ** 2)
    parallel_radius = SEMI_MAJOR_AXIS_M / w * math.cos(latitude)
    meridian_radius = SEMI_MAJOR_AXIS_M * (1 - squared_eccentricity) / w**3
    names = channels[pair[0]], channels[pair[1]]
    return Projection(pair, names, np.array(origin), np.radians([parallel_radius, meridian_radius]))


def _find_axes(
    channels: list[str], x_tokens: set[str], y_tokens: set[str]
) -> tuple[int, int] | None:
    """Find two names that differ only in a word, such as gps_lon and gps_lat."""
    names = [set(split_tokens(name)) for name in channels]
    for first, x_name in enumerate(names):
        for second, y_name in enumerate(names):
            if x_name & x_tokens and y_name & y_tokens and x_name - x_tokens == y_name - y_tokens:
                return first, second
    return None


def _wrap_degrees(angles: FloatArray) -> FloatArray:
    return angles - 360 * np.round(angles / 360)
