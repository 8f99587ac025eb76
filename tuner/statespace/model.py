"""An immutable linear Gaussian state-space model, apart from its noise covariances Q and R."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.array_validation import (
    check_max_length,
    to_covariance_matrix,
    to_finite_array,
    to_float_array,
    to_positive_float,
)
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.space.covariance import Covariance
from tuner.statespace.measurements import Measurements, format_transpose_hint

MAX_STATES = 60
# The suffixes of each channel's states, of which the last is a random walk.
BUILT_IN_MODELS = {
    "level": ("",),
    "constant-velocity": ("", "_velocity"),
    "constant-acceleration": ("", "_velocity", "_acceleration"),
}


@dataclass(frozen=True, eq=False)
class StateSpaceModel:
    """`F`, `H` and `B` have a leading step axis, whose length is 1 if they are constant."""

    F: FloatArray | None  # For discrete time.
    A: FloatArray | None  # For continuous time.
    H: FloatArray
    B: FloatArray
    noise_input: FloatArray  # [state, row of Q]
    x0: FloatArray
    P0: FloatArray  # It is zero for a diffuse state.
    is_diffuse: NDArray[np.bool_]
    periods: FloatArray  # Of each angle channel, and 0 for any other.
    state_names: list[str]
    name: str | None  # Of a built-in model.
    is_robust: bool = False  # Whether the measurement noise has outliers.

    def read_noise(self, name: str, value: Any) -> FloatArray:
        """Return the argument "Q" or "R" as a matrix. A scalar multiplies the identity."""
        if name == "R":
            return _read_covariance(name, value, len(self.periods), "channel")
        size = self.noise_input.shape[1]
        row_name = "state" if size == len(self.x0) else "channel, with a built-in model"
        return _read_covariance(name, value, size, row_name)


def build_model(
    series: Measurements,
    F: Any = None,
    A: Any = None,
    model: Any = None,
    H: Any = None,
    B: Any = None,
    x0: Any = None,
    P0: Any = None,
    angles: Any = None,
    robust: Any = False,
) -> StateSpaceModel:
    """Validate and copy the model's arguments. `series` gives only sizes and channel names."""
    names = [name for name, value in {"F": F, "A": A, "model": model}.items() if value is not None]
    if len(names) != 1:
        raise InputError(
            "give one of F (a step's transition), A (dx/dt = Ax) and model (a built-in one)"
            + (f", not {' and '.join(names)}" if names else "")
        )
    if model is not None:
        A, H, noise_input, state_names = _build_kinematic_model(model, H, series)
    else:
        matrix = read_transition(names[0], A if F is None else F, len(series.z))
        F, A = (None, matrix[0]) if F is None else (matrix, None)
        n = matrix.shape[1]
        if H is None:
            raise InputError(f"{names[0]} needs H, which says what each channel measures")
        H = read_measurement_matrix(H, series.z.shape, n, names[0])
        noise_input, state_names = np.eye(n), [f"x{state}" for state in range(n)]
    B = read_input_matrix(B, series.u.shape, len(noise_input))
    prior = _read_prior(x0, P0, len(noise_input))
    periods = read_periods("angles", angles, series.names)
    return StateSpaceModel(
        F, A, H, B, noise_input, *prior, periods, state_names, model, bool(robust)
    )


def _build_kinematic_model(
    model: Any, H: Any, series: Measurements
) -> tuple[FloatArray, FloatArray, FloatArray, list[str]]:
    """Return A, H, the noise input and the names of the states: x, vx, y, vy."""
    if not (isinstance(model, str) and model in BUILT_IN_MODELS):
        raise InputError(f"model is {model!r:.60}, and must be one of {', '.join(BUILT_IN_MODELS)}")
    if H is not None:
        raise InputError("a built-in model has its own H. Leave H out, or give F or A")
    suffixes, (step_count, m) = BUILT_IN_MODELS[model], series.z.shape
    order = len(suffixes)
    if order * m > MAX_STATES:
        raise InputError(
            f"{model} on {m} channels has {order * m} states, and the limit is "
            f"{MAX_STATES}.{format_transpose_hint(series.z.shape, step_count < m)}"
        )
    identity, A = np.eye(order * m), np.eye(order * m, k=1)
    A[order - 1 :: order] = 0
    names = [name + suffix for name in series.names for suffix in suffixes]
    return A, identity[None, ::order].copy(), identity[:, order - 1 :: order].copy(), names


def read_transition(name: str, value: Any, step_count: int) -> FloatArray:
    """Return F or A as [step or 1, state, state]."""
    matrix = to_finite_array(name, value)
    shape = matrix.shape
    if matrix.size == 1:
        matrix = matrix.reshape(1, 1)
    matrix = matrix[None] if matrix.ndim == 2 else matrix
    if matrix.ndim != 3 or matrix.shape[1] != matrix.shape[2] or not matrix.size:
        per_step = ", or one for each step" if name == "F" else ""
        raise InputError(f"{name} has shape {shape}, and must be one square matrix{per_step}")
    if name == "A" and len(matrix) > 1:
        raise InputError(f"A has shape {shape}, and must be one matrix. Give F for each step")
    check_max_length(MAX_STATES, name, matrix[0], "states")
    return _check_step_axis(name, matrix, step_count)


def read_measurement_matrix(
    value: Any, z_shape: tuple[int, ...], n: int, source: str
) -> FloatArray:
    """Return H as [step or 1, channel, state], for the `n` states of the argument `source`."""
    H, (step_count, m) = to_finite_array("H", value), z_shape
    shape = H.shape
    if H.ndim < 3:
        H = H.reshape(-1, 1) if H.ndim < 2 and n == 1 else np.atleast_2d(H)
        H = H[:, None] if m == 1 and len(H) == step_count else H[None]  # A row for each step.
    if H.ndim != 3 or H.shape[2] != n:
        raise InputError(
            f"H has shape {shape}, and must have a column for each of {source}'s {n} states"
        )
    if H.shape[1] != m:
        raise InputError(
            f"z has {m} channels, but H has a row for {H.shape[1]}."
            f"{format_transpose_hint(z_shape, step_count == H.shape[1])}"
        )
    return _check_step_axis("H", np.ascontiguousarray(H), step_count)


def read_input_matrix(value: Any, u_shape: tuple[int, ...], n: int) -> FloatArray:
    """Return B as [step or 1, state, input]."""
    step_count, input_count = u_shape
    if (value is None) == bool(input_count):
        raise InputError("known inputs need both B and u")
    B, shape = np.zeros((n, 0)) if value is None else to_finite_array("B", value), (n, input_count)
    if B.ndim < 2 and B.size == max(shape) and 1 in shape:
        B = B.reshape(shape)
    if B.shape[-2:] != shape or B.ndim > 3:
        raise InputError(f"B has shape {B.shape}, and must be {shape}: states by inputs")
    return _check_step_axis("B", B if B.ndim == 3 else B[None], step_count)


def read_periods(name: str, angles: Any, labels: list[str]) -> FloatArray:
    """Return a period for each of `labels`, or 0. The keys of `angles` are names or indices."""
    periods = np.zeros(len(labels))
    if not (angles is None or isinstance(angles, Mapping)):
        raise InputError(
            f"{name} is {angles!r:.60}, and must map a name or index to its period, like {{0: 360}}"
        )
    for key, period in (angles or {}).items():
        is_index = isinstance(key, Integral) and -len(labels) <= int(key) < len(labels)
        if not (is_index or key in labels):
            raise InputError(
                f"{name} has the key {key!r:.60}, which must be an index under {len(labels)} or "
                f"one of {', '.join(map(repr, labels))}"
            )
        periods[key if is_index else labels.index(key)] = to_positive_float(
            f"{name}[{key!r}]", period
        )
    return periods


def _check_step_axis(name: str, matrices: FloatArray, step_count: int) -> FloatArray:
    if len(matrices) not in (1, step_count):
        raise InputError(
            f"{name} has shape {matrices.shape}, and its leading axis must have a matrix for each "
            f"of {step_count:,} steps"
        )
    return matrices


def _read_prior(x0: Any, P0: Any, n: int) -> tuple[FloatArray, FloatArray, NDArray[np.bool_]]:
    """Return x0, the finite part of P0, and which states are diffuse."""
    if P0 is None:
        if x0 is not None:
            raise InputError("x0 needs P0, its covariance. Or leave both out, for a diffuse start")
        return np.zeros(n), np.zeros((n, n)), np.ones(n, bool)
    entries = P0.matrix if isinstance(P0, Covariance) else to_float_array("P0", P0)
    is_square = entries.ndim == 2 and entries.shape[0] == entries.shape[1]
    is_infinite = np.isposinf(entries.diagonal() if is_square else entries)
    if is_infinite.any():
        is_ignored = is_infinite | is_infinite[:, None] if is_square else is_infinite
        P0 = np.where(is_ignored, 0.0, entries)
    covariance = _read_covariance("P0", P0, n, "state")
    is_diffuse = np.zeros(n, bool) | is_infinite.ravel()
    if x0 is None and not is_diffuse.all():
        raise InputError("P0 needs x0, its mean. Or leave both out, for a diffuse start")
    mean = to_finite_array("x0", 0 if x0 is None else x0)
    if mean.ndim and (mean.size != n or max(mean.shape) != n):
        raise InputError(f"x0 has shape {mean.shape}, and must have each of the {n} states")
    return np.zeros(n) + mean.ravel(), covariance, is_diffuse


def _read_covariance(name: str, value: Any, size: int, row_name: str) -> FloatArray:
    """A `Covariance` stands for its baseline."""
    if isinstance(value, Covariance):
        if len(value.matrix) == size:
            return value.matrix
        value = value.matrix.squeeze()  # A 1 x 1 baseline is a scalar.
    return to_covariance_matrix(name, value, size, row_name)
