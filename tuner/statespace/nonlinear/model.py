"""The nonlinear part of a state-space model, and the validation of its arguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tuner.runtime.array_validation import check_max_length, to_finite_array, to_float_array
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.measurements import Measurements
from tuner.statespace.model import MAX_STATES, StateSpaceModel, build_model, read_periods
from tuner.statespace.nonlinear.function import Layout, ModelFunction


class SigmaPoints(NamedTuple):
    """The parameters of van der Merwe's scaled sigma points. By default no weight is negative."""

    alpha: float = 1.0
    beta: float = 2.0
    kappa: float = 0.0


@dataclass(frozen=True, eq=False)
class ModelFunctions:
    """f and h, of which one may be absent."""

    f: ModelFunction | None
    h: ModelFunction | None
    state_periods: FloatArray  # Of each state that is an angle, and 0 for any other.
    sigma_points: SigmaPoints | None  # None for the EKF.
    parameter_names: tuple[str, ...]
    digests: tuple[str, ...] = field(init=False)  # As a field, it is part of a study's id.

    def __post_init__(self) -> None:
        object.__setattr__(self, "digests", tuple(function.digest for function in self.present))

    @property
    def present(self) -> list[ModelFunction]:
        """Those of f and h that the model has."""
        return [function for function in (self.f, self.h) if function]

    def refresh(self) -> ModelFunctions:
        """Return the functions as they are now, which is `self` unless one has been edited."""
        f, h = self.f and self.f.refresh(), self.h and self.h.refresh()
        return self if (f, h) == (self.f, self.h) else replace(self, f=f, h=h)


def build_nonlinear_model(
    series: Measurements,
    f: Any = None,
    h: Any = None,
    algorithm: Any = None,
    sigma_points: Any = None,
    state_angles: Any = None,
    parameters: Any = None,
    **matrices: Any,
) -> tuple[StateSpaceModel, ModelFunctions]:
    """Validate the model's arguments. In the linear part, A is zero with `f`, and H with `h`.

    A step with f then adds the noise Q·dt. `f` and `h` may be another series' `ModelFunction`s.
    """
    _check_conflicts(f, h, matrices)
    n, m, input_count = _count_states(matrices), series.z.shape[1], series.u.shape[1]
    names, points = tuple(parameters or ()), _read_sigma_points(algorithm, sigma_points, n)

    def wrap_function(name: str, function: Any, size: int) -> ModelFunction | None:
        layout = Layout(n, input_count, names, size, needs_jacobian=points is None)
        if isinstance(function, ModelFunction):
            if function.layout == layout:
                return function
            function = function.original
        return None if function is None else ModelFunction(name, function, layout)

    state_periods = read_periods("state_angles", state_angles, [f"x{k}" for k in range(n)])
    functions = ModelFunctions(
        wrap_function("f", f, n), wrap_function("h", h, m), state_periods, points, names
    )
    _check_declared_arguments(functions, input_count, "B" in matrices)
    placeholders = {"A": np.zeros((n, n))} if f is not None else {}
    placeholders |= {"H": np.zeros((1, m, n))} if h is not None else {}
    placeholders |= {"B": np.zeros((n, input_count))} if input_count else {}
    return build_model(series, **(placeholders | matrices)), functions


def _check_conflicts(f: Any, h: Any, matrices: Mapping[str, Any]) -> None:
    if "model" in matrices:
        raise InputError("a built-in model has its own dynamics and H. With f or h, give F or A")
    for name, function, replaced in (("f", f, ("F", "A", "B")), ("h", h, ("H",))):
        if function is not None and (conflicts := [key for key in replaced if key in matrices]):
            raise InputError(f"{name} replaces {conflicts[0]}. Give only one of them")
    if h is None and "H" not in matrices:
        raise InputError("f needs h or H, which says what each channel measures")
    if f is None and not matrices.keys() & {"F", "A"}:
        raise InputError("h needs f, F or A, which says how the state changes")


def _count_states(matrices: Mapping[str, Any]) -> int:
    P0 = getattr(matrices.get("P0"), "matrix", matrices.get("P0"))
    if "x0" not in matrices or P0 is None or np.isinf(to_float_array("P0", P0)).any():
        raise InputError(
            "a filter with f or h needs x0 and a finite P0. It is linearized about its state, so "
            "it cannot start diffuse"
        )
    x0 = to_finite_array("x0", matrices["x0"])
    check_max_length(MAX_STATES, "x0", x0.ravel(), "states")
    if not x0.size:
        raise InputError("x0 is empty, and must have a value for each state")
    square = matrices.get("F", matrices.get("A", P0))  # A scalar x0 holds for every state.
    return x0.size if x0.ndim else int((np.shape(square) or (1,))[-1])


def _read_sigma_points(algorithm: Any, value: Any, n: int) -> SigmaPoints | None:
    if algorithm != "ukf":
        if value is not None:
            raise InputError('sigma_points needs algorithm="ukf"')
        return None
    if value is None:
        return SigmaPoints()
    if all(hasattr(value, name) for name in SigmaPoints._fields):
        value = [getattr(value, name) for name in SigmaPoints._fields]
    if (values := to_finite_array("sigma_points", value)).shape != (3,):
        raise InputError(f"sigma_points is {value!r:.60}, and must be (alpha, beta, kappa)")
    alpha, beta, kappa = points = SigmaPoints(*values.tolist())
    if not (alpha > 0 and n + kappa > 0):
        raise InputError(f"sigma_points has {points}, and needs alpha > 0 and kappa > {-n}")
    if beta < (min_beta := -(alpha**2) * kappa / n) and not math.isclose(beta, min_beta):
        raise InputError(
            f"sigma_points has {points}, which can make a variance negative. With {n} states, "
            f"beta must be at least {min_beta:g}"
        )
    return points


def _check_declared_arguments(functions: ModelFunctions, input_count: int, has_B: bool) -> None:
    for argument, source, is_passed, is_used in (
        ("u", "u", input_count > 0, has_B),
        ("p", "parameters", bool(functions.parameter_names), False),
    ):
        names = [one.name for one in functions.present if argument in one.argument_names]
        if names and not is_passed:
            raise InputError(f"{names[0]} declares {argument}, so the filter needs {source}")
        if is_passed and not (names or is_used):
            raise InputError(
                f"{source} is given, but neither f nor h declares an argument named {argument}"
            )
