"""Branch-free polynomial trigonometry, accurate to 2e-13 in double precision and 2e-6 in single.

numba has no vector sin, cos or atan2, and one library call makes a whole lane loop scalar. Argument
reduction and polynomial evaluation are separate functions, so that they can be in separate loops.
"""

import math
from typing import NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.runtime.jit.compiler import kernel_function

MIN_LENGTH = 1e-30  # Keeps a division by the length of a zero vector finite.

# Chebyshev interpolants in x², highest power first, on |x| <= π and, for the arctangent, on
# |x| <= 1. They are written out because fitting them here would give other last digits under
# another BLAS.
SINE_OVER_X = (
    -7.30702552378559e-18,
    2.7926515765648683e-15,
    -7.645000190191041e-13,
    1.6058892841159873e-10,
    -2.505210185059342e-08,
    2.7557319051617483e-06,
    -0.0001984126983865652,
    0.008333333333313202,
    -0.16666666666666066,
    0.9999999999999997,
)
SINE_OVER_X_SINGLE = (
    -2.0694110104063432e-08,
    2.7087317656028405e-06,
    -0.0001981754505146975,
    0.008332788468808826,
    -0.1666662073313645,
    0.9999999370777368,
)
COSINE = (
    -1.3710713749976262e-16,
    4.7402642777009144e-14,
    -1.1466238294528468e-11,
    2.0876442583564132e-09,
    -2.755730562160417e-07,
    2.4801586942879023e-05,
    -0.0013888888883451217,
    0.041666666666247826,
    -0.4999999999998748,
    0.9999999999999938,
)
COSINE_SINGLE = (
    -2.1967044653253825e-07,
    2.4201479340390762e-05,
    -0.0013858663490028424,
    0.04165973316165681,
    -0.4999941581671388,
    0.999999199841345,
)
TWICE_ARCTANGENT_OVER_X = (
    -0.0002190026747458533,
    0.001992269798212525,
    -0.008539002193356817,
    0.023189452032239228,
    -0.04558412756559308,
    0.0708956609767426,
    -0.09401047180988843,
    0.11365293018223893,
    -0.13226988991788843,
    0.15363969832091823,
    -0.1817900501800558,
    0.2222196754992437,
    -0.2857141449335741,
    0.3999999958790699,
    -0.6666666666186211,
    1.9999999999999063,
)
TWICE_ARCTANGENT_OVER_X_SINGLE = (
    -0.00911958397226091,
    0.04756103719433174,
    -0.1176595062861307,
    0.19737730916264934,
    -0.2800658036930454,
    0.39933923659183074,
    -0.6666362531125566,
    1.9999997639929863,
)


class ReducedAngle(NamedTuple):
    """The angle `base + 2·atan(half_tangent)`, where `base` is 0 or ±π and |half_tangent| <= 1."""

    base: float
    half_tangent: float


@kernel_function
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate by second-order Horner's rule, which halves the dependency chain."""
    total = coefficients[0] * x + coefficients[1]
    for k in range(2, len(coefficients), 2):
        total = total * (x * x) + (coefficients[k] * x + coefficients[k + 1])
    return total


@kernel_function
def wrap_angle[Real: (float, FloatArray)](angle: Real) -> Real:
    """Wrap `angle` to [-π, π)."""
    return angle - math.tau * np.floor(angle * (1 / math.tau) + 0.5)


@kernel_function
def compute_sine(angle: float) -> float:
    """Return the sine of `angle`, which must be in [-π, π]."""
    if isinstance(angle, np.float32):
        return angle * _evaluate_polynomial(SINE_OVER_X_SINGLE, angle * angle)
    return angle * _evaluate_polynomial(SINE_OVER_X, angle * angle)


@kernel_function
def compute_cosine(angle: float) -> float:
    """Return the cosine of `angle`, which must be in [-π, π]."""
    if isinstance(angle, np.float32):
        return _evaluate_polynomial(COSINE_SINGLE, angle * angle)
    return _evaluate_polynomial(COSINE, angle * angle)


@kernel_function
def reduce_angle(y: float, x: float, length: float) -> ReducedAngle:
    """Return the angle of (x, y), whose norm is `length`, by tan(θ/2) = y / (x + length)."""
    base = math.copysign(math.pi, y) if x < 0 else 0.0
    return ReducedAngle(base, y / (x + (-length if x < 0 else length + MIN_LENGTH)))


@kernel_function
def evaluate_angle(angle: ReducedAngle) -> float:
    """Return `angle` in radians, in [-π, π]."""
    base, t = angle
    if isinstance(t, np.float32):
        return base + t * _evaluate_polynomial(TWICE_ARCTANGENT_OVER_X_SINGLE, t * t)
    return base + t * _evaluate_polynomial(TWICE_ARCTANGENT_OVER_X, t * t)
