"""Minimization of a convex quadratic within bounds."""

import math

import numpy as np

from tuner.runtime.arrays import FloatArray

RIDGE = 1e-8  # Of the Hessian's diagonal. It holds undetermined directions fixed.


def solve_bounded_quadratic(
    gradient: FloatArray, hessian: FloatArray, low: FloatArray, high: FloatArray
) -> FloatArray:
    """Return the minimizing step, by the active-set method. The bounds must include zero."""
    scales = np.sqrt(np.maximum(hessian.diagonal(), 0))
    is_movable = (scales > 0) & (low < high)
    scales[~is_movable] = 1
    scaled_gradient, low, high = gradient / scales, low * scales, high * scales
    matrix = hessian / scales / scales[:, None] + RIDGE * np.eye(len(scales))
    step, is_free = np.zeros(len(scales)), is_movable.copy()
    for _ in range(4 * len(scales)):
        residual = -(scaled_gradient + matrix @ step)
        if is_free.all():
            direction = np.linalg.solve(matrix, residual)
            if ((low <= step + direction) & (step + direction <= high)).all():
                return (step + direction) / scales
        else:
            direction = np.zeros(len(step))
            direction[is_free] = np.linalg.solve(matrix[is_free][:, is_free], residual[is_free])
        distances = np.where(direction > 0, high, low) - step
        fractions = np.divide(
            distances, direction, out=np.full(len(step), math.inf), where=direction != 0
        )
        blocking = int(fractions.argmin())
        if fractions[blocking] < 1:
            step += fractions[blocking] * direction
            step[blocking] = high[blocking] if direction[blocking] > 0 else low[blocking]
            is_free[blocking] = False
            continue
        step += direction
        multipliers = (
            np.where(step >= high, 1, -1)
            * (scaled_gradient + matrix @ step)
            * (is_movable & ~is_free)
        )
        if multipliers.max() <= 1e-9:
            break
        is_free[multipliers.argmax()] = True
    return step / scales
