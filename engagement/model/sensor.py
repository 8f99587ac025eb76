"""The measurement model (eqs. 12-15)."""

from typing import NamedTuple

from engagement.kernel.trigonometry import ReducedAngle, evaluate_angle, reduce_angle
from engagement.model.geometry import Vector, compute_lengths
from tuner.runtime.jit.compiler import kernel_function


class Spherical(NamedTuple):
    """A vector's length and its reduced angles. The elevation's base is always 0."""

    length: float
    azimuth_base: float
    azimuth_half_tangent: float
    elevation_half_tangent: float


@kernel_function
def convert_to_spherical(offset: Vector) -> Spherical:
    """Return the true range, azimuth and elevation of `offset`."""
    distance, horizontal = compute_lengths(offset)
    azimuth = reduce_angle(offset.east, offset.north, horizontal)
    elevation = reduce_angle(offset.down, horizontal, distance)
    return Spherical(distance, azimuth.base, azimuth.half_tangent, elevation.half_tangent)


@kernel_function
def measure(
    offset: Spherical, noise: tuple[float, float, float], range_sigma: float, angle_sigma: float
) -> tuple[float, float, float]:
    """Return the noisy range, azimuth and elevation of `offset`. `noise` is standard normal."""
    azimuth = ReducedAngle(offset.azimuth_base, offset.azimuth_half_tangent)
    elevation = ReducedAngle(-0.0, offset.elevation_half_tangent)  # LLVM omits adding -0.0.
    return (
        offset.length + range_sigma * noise[0],
        evaluate_angle(azimuth) + angle_sigma * noise[1],
        evaluate_angle(elevation) + angle_sigma * noise[2],
    )
