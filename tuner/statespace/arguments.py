"""The keyword arguments of `kalman_filter` and `KalmanProblem`, and the system that they define."""

import inspect
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, TypedDict, get_type_hints

from tuner.runtime.errors import InputError
from tuner.statespace.measurements import read_measurements
from tuner.statespace.model import build_model
from tuner.statespace.system import LinearSystem, check_time_steps
lazy from tuner.runtime.tracing.snapshot import Snapshot
lazy from tuner.statespace.nonlinear.model import build_nonlinear_model
lazy from tuner.statespace.nonlinear.system import NonlinearSystem


class SeriesArguments(TypedDict, total=False):
    """The keyword arguments of `read_measurements`."""

    times: Any
    u: Any
    measurement_std: Any
    truth: Any
    keep_repeats: bool


class FunctionArguments(TypedDict, total=False):
    """The keyword arguments of a nonlinear model."""

    f: Callable[..., Any] | None
    h: Callable[..., Any] | None
    algorithm: str | None
    sigma_points: Any
    state_angles: Mapping[Any, float] | None
    parameters: Mapping[str, Any] | None


class FilterArguments(SeriesArguments, FunctionArguments, total=False):
    """The keyword arguments that `kalman_filter` and `KalmanProblem` share."""

    F: Any
    A: Any
    model: str | None
    H: Any
    B: Any
    x0: Any
    P0: Any
    angles: Mapping[Any, float] | None
    robust: bool


def expand_arguments[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function`'s signature list the `FilterArguments`, for `help` and for completion."""
    signature = inspect.signature(function)
    *parameters, _ = signature.parameters.values()
    for name, annotation in get_type_hints(FilterArguments).items():
        default = False if annotation is bool else None
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function


def build_system(
    z: Any, arguments: Mapping[str, Any], recording: int | None = None
) -> LinearSystem:
    """Validate `z` and the `FilterArguments`, and copy them."""
    check_argument_names(arguments)
    series_keys = SeriesArguments.__optional_keys__
    series = read_measurements(z, **{k: v for k, v in arguments.items() if k in series_keys})
    others = {k: v for k, v in arguments.items() if k not in series_keys and v is not None}
    if (algorithm := others.get("algorithm", "ekf")) not in ("ekf", "ukf"):
        raise InputError(f'algorithm is {algorithm!r:.60}, and must be "ekf" or "ukf"')
    system: LinearSystem
    if others.keys() & {"f", "h"}:
        _check_parameter_names(others.get("parameters", {}))
        model, functions = build_nonlinear_model(series, **others)
        system = NonlinearSystem(model, series, recording, functions=functions)
    else:
        others.pop("algorithm", None)  # On a linear model, both are the linear filter.
        if names := others.keys() & FunctionArguments.__optional_keys__:
            raise InputError(f"{min(names)} needs f or h")
        model = build_model(series, **others)
        system = LinearSystem(model, series, recording)
    check_time_steps(system)
    _, m, n = model.H.shape
    if series.truth is not None and series.truth.shape[1] not in (m, n):
        raise InputError(
            f"truth has shape {series.truth.shape}, and must have a column for each of the {n} "
            f"states or the {m} channels"
        )
    return system


def check_argument_names(arguments: Mapping[str, Any]) -> None:
    """Raise `TypeError` for a keyword that is not one of the `FilterArguments`."""
    names = FilterArguments.__optional_keys__
    for name in arguments.keys() - names:
        (closest,) = get_close_matches(name, names, 1, 0)
        raise TypeError(f"unexpected keyword argument {name!r}. Did you mean {closest!r}?")


def gather_parameters(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments`, with any keyword that names a parameter of f or h in "parameters".

    It names one if it is already in "parameters", or is a string in the code of f or h.
    """
    parameters = arguments.get("parameters") or {}
    _check_parameter_names(parameters)
    unknown = sorted(arguments.keys() - FilterArguments.__optional_keys__)
    functions = [arguments[name] for name in "fh" if unknown and callable(arguments.get(name))]
    strings = set(parameters).union(*(Snapshot(function).strings for function in functions))
    keywords = {name: arguments[name] for name in unknown if name in strings}
    values = {name: getattr(value, "baseline", value) for name, value in parameters.items()}
    others = {name: value for name, value in arguments.items() if name not in keywords}
    return others | {"parameters": values | keywords or None}


def _check_parameter_names(parameters: Any) -> None:
    if not (isinstance(parameters, Mapping) and all(isinstance(key, str) for key in parameters)):
        raise InputError(
            f"parameters is {parameters!r:.60}, and must map names to numbers or to Parameters"
        )
    reserved = {"z", "Q", "R", "outlier_fraction", "outlier_scale"}
    if names := parameters.keys() & (reserved | FilterArguments.__optional_keys__):
        raise InputError(
            f"parameters has the name {min(names)!r}, which is an argument of the filter. Rename it"
        )
