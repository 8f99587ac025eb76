"""The diffuse part of the state covariance, P∞ = AAᵀ, which depends on neither Q nor R.

This is the univariate exact initialization of Koopman and Durbin (2000) in square-root form. A
measurement that depends on a column of A is diffuse: it determines that direction, and cannot be
predicted.

Whether hA is zero has to be judged against rounding error. That error outlives a direction that
decays, so each direction carries an error vector, which goes through the same operations and takes
a pseudo-random term of the size of each sum. The test is thus independent of the states' units.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.jit.compiler import allocation_free_entry_point, kernel_function
from tuner.statespace.kernels.dynamics import LinearDynamics, discretize_transition

RANK_TOLERANCE = 1e-10  # A value under this fraction of its error vector's scale is zero.
ROTATION_TOLERANCE = 1e-14  # sin(kπ) evaluates to less.
VALUE, ERROR = 0, 1


@allocation_free_entry_point
def find_diffuse_measurements(
    dynamics: LinearDynamics,
    H: FloatArray,
    z: FloatArray,
    basis: FloatArray,
    indices: IntArray,
    projections: FloatArray,
    is_diffuse: NDArray[np.bool_],
) -> tuple[int, int]:
    """Return the number of diffuse measurements, and of steps after which P∞ is not yet zero.

    `basis` is [direction, VALUE or ERROR, 2 × state]: each column of A, then the same at step 0.
    Diffuse measurement i gets its flat index in `indices[i]`, and hA in `projections[i]`. Its
    direction is left in `basis[i]`. `is_diffuse[step]` marks the states, then the channels, whose
    variance is infinite after the step's update.
    """
    m, n = H.shape[1], H.shape[2]
    count = 0
    for step in range(len(z)):
        index = step if len(H) > 1 else 0
        if step:
            time_steps = dynamics.time_steps
            if step == 1 or len(dynamics.terms) > 1 or time_steps[step - 1] != time_steps[step - 2]:
                discretize_transition(dynamics, step - 1)
            for direction in range(count, len(basis)):
                _predict_direction(dynamics, basis, direction, step)
        for channel in range(m):
            if count < len(basis) and not math.isnan(z[step, channel]):
                projections[count] = _isolate_direction(H, index, channel, basis, count)
                if projections[count]:
                    indices[count] = step * m + channel
                    count += 1
        remains_diffuse = False
        for direction in range(count, len(basis)):
            for state in range(n):
                value, error = basis[direction, VALUE, state], basis[direction, ERROR, state]
                if abs(value) > RANK_TOLERANCE * abs(error):
                    is_diffuse[step, state] = remains_diffuse = True
            for channel in range(m):
                if _project_direction(H, index, channel, basis, direction):
                    is_diffuse[step, n + channel] = True
        if not remains_diffuse:
            return count, step
    return count, len(z)


@kernel_function
def _draw_weight(counter: int) -> float:
    """Return a deterministic, equidistributed value in [-1, 1)."""
    return 2 * ((counter % 9973 + 1) ** 2 * 0.6180339887498949 % 1) - 1


@kernel_function
def _predict_direction(
    dynamics: LinearDynamics, basis: FloatArray, direction: int, step: int
) -> None:
    """a ← Fa."""
    F, columns, n = dynamics.F, dynamics.columns, len(dynamics.columns)
    for part in (ERROR, VALUE):
        for row in range(n):
            total = magnitude = 0.0
            for entry in range(1, columns[row, 0] + 1):
                i = columns[row, entry]
                total += F[0, row, i] * basis[direction, part, i]
                # In a rotation by a multiple of π, the off-diagonal pair is only rounding error.
                pair = abs(F[0, row, i]) + abs(F[0, i, row])
                is_rounding = F[0, i, row] != 0 and pair < ROTATION_TOLERANCE * abs(F[0, row, row])
                size = abs(F[0, row, row] if is_rounding else F[0, row, i])
                magnitude += size * abs(basis[direction, VALUE, i])
            if part == ERROR:
                total += magnitude * _draw_weight((step * n + direction) * n + row)
            F[1, row, 0] = total
        for row in range(n):
            basis[direction, part, row] = F[1, row, 0]


@kernel_function
def _project_direction(
    H: FloatArray, index: int, channel: int, basis: FloatArray, direction: int
) -> float:
    """Return ha, or zero if it is indistinguishable from rounding error."""
    total = magnitude = 0.0
    for state in range(H.shape[2]):
        h, value = H[index, channel, state], basis[direction, VALUE, state]
        total += h * value
        magnitude += abs(h) * (abs(value) + abs(basis[direction, ERROR, state]))
    return total if abs(total) > RANK_TOLERANCE * magnitude else 0.0


@kernel_function
def _isolate_direction(
    H: FloatArray, index: int, channel: int, basis: FloatArray, first: int
) -> float:
    """Rotate the directions from `first` on, until the channel measures no other. Return its ha."""
    projection = _project_direction(H, index, channel, basis, first)
    for direction in range(first + 1, len(basis)):
        other = _project_direction(H, index, channel, basis, direction)
        if other:
            norm = math.hypot(projection, other)
            _rotate_directions(basis, first, direction, projection / norm, other / norm)
            projection = norm
    return projection


@kernel_function
def _rotate_directions(
    basis: FloatArray, first: int, second: int, cosine: float, sine: float
) -> None:
    """Apply a Givens rotation, which leaves AAᵀ unchanged."""
    for entry in range(basis.shape[2]):
        a, b = basis[first, VALUE, entry], basis[second, VALUE, entry]
        for part in (VALUE, ERROR):
            x, y = basis[first, part, entry], basis[second, part, entry]
            basis[first, part, entry] = cosine * x + sine * y
            basis[second, part, entry] = cosine * y - sine * x
        weight = _draw_weight((first * len(basis) + second) * basis.shape[2] + entry)
        basis[first, ERROR, entry] += weight * (abs(cosine * a) + abs(sine * b))
        basis[second, ERROR, entry] += weight * (abs(cosine * b) + abs(sine * a))
