"""Vectors in north-east-down axes, and frames aligned with a direction.

Azimuth grows from north towards east. Elevation grows downwards, like the third axis, which is
the sign that makes eq. 6's lift `a_el - g`.
"""

import math
from typing import NamedTuple

from engagement.kernel.trigonometry import compute_cosine, compute_sine, wrap_angle
from tuner.runtime.jit.compiler import kernel_function


class Vector(NamedTuple):
    """Components in north-east-down axes."""

    north: float
    east: float
    down: float


class Resolved(NamedTuple):
    """Components in a `Frame`: along its axis, and towards increasing azimuth and elevation."""

    along: float
    azimuth: float
    elevation: float


class Frame(NamedTuple):
    """A direction, as the sines and cosines of its two angles."""

    sin_azimuth: float
    cos_azimuth: float
    sin_elevation: float
    cos_elevation: float


@kernel_function
def dot(a: Vector, b: Vector) -> float:
    """Return the scalar product."""
    return a.north * b.north + a.east * b.east + a.down * b.down


@kernel_function
def add(a: Vector, b: Vector) -> Vector:
    """Return the vector a + b."""
    return Vector(a.north + b.north, a.east + b.east, a.down + b.down)


@kernel_function
def add_scaled(a: Vector, scale: float, b: Vector) -> Vector:
    """Return the vector a + scale·b."""
    return Vector(a.north + scale * b.north, a.east + scale * b.east, a.down + scale * b.down)


@kernel_function
def subtract(a: Vector, b: Vector) -> Vector:
    """Return the vector a - b."""
    return Vector(a.north - b.north, a.east - b.east, a.down - b.down)


@kernel_function
def compute_lengths(a: Vector) -> tuple[float, float]:
    """Return the norm of `a` and the norm of its horizontal part."""
    horizontal_squared = a.north * a.north + a.east * a.east
    return math.sqrt(horizontal_squared + a.down * a.down), math.sqrt(horizontal_squared)


@kernel_function
def build_frame_from_angles(azimuth: float, elevation: float) -> Frame:
    """Return the frame aligned with `azimuth` and `elevation`, in radians."""
    azimuth, elevation = wrap_angle(azimuth), wrap_angle(elevation)
    return Frame(
        compute_sine(azimuth),
        compute_cosine(azimuth),
        compute_sine(elevation),
        compute_cosine(elevation),
    )


@kernel_function
def build_frame_from_vector(a: Vector) -> Frame:
    """Return the frame aligned with `a`."""
    length, horizontal = compute_lengths(a)
    inverse = 1 / (length * horizontal)  # One division for both reciprocals.
    inverse_horizontal, inverse_length = inverse * length, inverse * horizontal
    return Frame(
        a.east * inverse_horizontal,
        a.north * inverse_horizontal,
        a.down * inverse_length,
        horizontal * inverse_length,
    )


@kernel_function
def resolve(frame: Frame, a: Vector) -> Resolved:
    """Return the components of `a` in `frame`."""
    horizontal = a.north * frame.cos_azimuth + a.east * frame.sin_azimuth
    return Resolved(
        horizontal * frame.cos_elevation + a.down * frame.sin_elevation,
        a.east * frame.cos_azimuth - a.north * frame.sin_azimuth,
        a.down * frame.cos_elevation - horizontal * frame.sin_elevation,
    )


@kernel_function
def compose(frame: Frame, a: Resolved) -> Vector:
    """Convert `a` from components in `frame` to north-east-down axes."""
    horizontal = a.along * frame.cos_elevation - a.elevation * frame.sin_elevation
    return Vector(
        horizontal * frame.cos_azimuth - a.azimuth * frame.sin_azimuth,
        horizontal * frame.sin_azimuth + a.azimuth * frame.cos_azimuth,
        a.along * frame.sin_elevation + a.elevation * frame.cos_elevation,
    )


@kernel_function
def find_closest_approach(start: Vector, end: Vector) -> tuple[float, float]:
    """Return the minimum distance from the origin to a segment, and its parameter in [0, 1]."""
    chord = subtract(end, start)
    chord_squared = dot(chord, chord)
    fraction = min(max(-dot(start, chord) / chord_squared, 0.0), 1.0) if chord_squared else 0.0
    nearest = add_scaled(start, fraction, chord)
    return math.sqrt(dot(nearest, nearest)), fraction
