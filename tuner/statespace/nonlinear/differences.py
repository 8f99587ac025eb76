"""Jacobians by finite differences, for a function that runs in Python.

Every array has a leading axis of points, at each of which a Jacobian is needed.
"""

from collections.abc import Callable

import numpy as np

from tuner.runtime.arrays import FloatArray

EPSILON = np.finfo(float).eps
MAX_RELATIVE_STEP = 1e-3  # Of a state's magnitude, or of 1. It matters only under a wide prior.
JUMP_RATIO = 1e3  # Between the two one-sided differences, if one of them spans a discontinuity.


def choose_steps(
    x: FloatArray, state_std: FloatArray, y: FloatArray, output_std: FloatArray
) -> FloatArray:
    """Return a step for each state, as a fraction of its standard deviation.

    A filter needs the function to be nearly linear over one standard deviation, whatever the
    state's magnitude or unit. The fraction balances truncation error against the rounding error
    of the value that is largest beside its own standard deviation.
    """
    magnitudes, std = np.abs(np.hstack([x, y])), np.hstack([state_std, output_std])
    ratios = np.fmax.reduce(magnitudes / np.where(std > 0, std, np.inf), axis=1, initial=1)
    fractions, scales = np.minimum(np.cbrt(EPSILON * ratios), 1), np.maximum(np.abs(x), 1)
    steps = np.minimum(fractions[:, None] * state_std, MAX_RELATIVE_STEP * scales)
    return np.maximum(np.where(steps > 0, steps, np.cbrt(EPSILON) * scales), 4 * np.spacing(abs(x)))


def estimate_jacobians(
    evaluate: Callable[[FloatArray], FloatArray],
    inputs: FloatArray,
    y: FloatArray,
    steps: FloatArray,
) -> FloatArray:
    """Return central differences by the first inputs, as [point, output, input].

    They are one-sided where the other side is not finite, or is across a jump such as a wrap.
    """
    offsets = np.eye(steps.shape[1], inputs.shape[1]) * steps[:, :, None]
    neighbours = inputs[:, None] + np.array([offsets, -offsets])  # [side, point, state, input]
    actual_steps = (neighbours - inputs[:, None]).sum(axis=-1, keepdims=True)
    values = np.array(list(map(evaluate, neighbours.reshape(-1, inputs.shape[1]))))
    slopes = (values.reshape(2, *steps.shape, y.shape[1]) - y[:, None]) / actual_steps
    # A difference under the rounding error of y is no evidence of a jump on the other side.
    sizes = np.abs(slopes) + EPSILON * np.abs(y[:, None] / actual_steps)
    is_valid = np.isfinite(sizes) & ~(sizes > JUMP_RATIO * sizes[::-1])
    one_sided = np.where(is_valid[0], slopes[0], slopes[1])
    return np.where(is_valid[0] & is_valid[1], (slopes[0] + slopes[1]) / 2, one_sided).mT
