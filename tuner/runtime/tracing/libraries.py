"""Stand-ins for `math`, numpy and other libraries, which accept tracers.

While a function is traced, its float arrays are object arrays, so that tracers can be stored in
them. A library call without tracers gets float arrays back, and runs as it normally does.
"""

import builtins
import functools
import math
import operator
from bisect import bisect_right
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tuner.runtime.tracing.graph import Tracer
from tuner.runtime.tracing.operations import UFUNCS, Opcode

MAX_OBJECT_ARRAY_SIZE = 10_000  # A larger array is taken for a read-only table.


class TracedArray(np.ndarray):
    """An object array that stands for a float array."""

    def astype(self, dtype: Any, *arguments: Any, **keywords: Any) -> Any:
        """Keep the tracers in a conversion to float."""
        return super().astype(object if np.dtype(dtype) == float else dtype, *arguments, **keywords)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array.ndim == 0:
            return array[()]
        return array.view(TracedArray if array.dtype == object else np.ndarray)


class _FloatType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, float)

    def __call__(cls, value: Any = 0.0) -> Any:
        return value if _contains_tracer(value) else np.float64(_restore_floats(value))


class _TracedFloat(metaclass=_FloatType):
    """Stands for `float` and `np.float64`, as a conversion, a type and a dtype."""

    dtype = np.dtype(float)


def convert_to_traced(value: Any) -> Any:
    """Return the stand-in for a library's module or function, or for a float array."""
    if value is float or value is np.float64:
        return _TracedFloat
    if isinstance(value, ModuleType):
        module = ModuleType(value.__name__)
        vars(module)["__getattr__"] = lambda name: convert_to_traced(getattr(value, name))
        return module
    if type(value) is np.ndarray and value.dtype in (float, object) and value.ndim:
        is_small = value.size <= MAX_OBJECT_ARRAY_SIZE
        return value.astype(object, copy=False).view(TracedArray) if is_small else value
    if callable(value) and hasattr(value, "__name__") and not isinstance(value, type):
        return _LibraryFunction(value)
    return value


class _LibraryFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        function = self._function
        is_in_place = "out" in keywords or function in _IN_PLACE_FUNCTIONS
        if not (is_in_place or _contains_tracer([arguments, list(keywords.values())])):
            keywords = {name: _restore_floats(value) for name, value in keywords.items()}
            return convert_to_traced(function(*_restore_floats(arguments), **keywords))
        arguments = tuple(object if one is _TracedFloat else one for one in arguments)
        if keywords.get("dtype") is not None and np.dtype(keywords["dtype"]) == float:
            keywords["dtype"] = object
        result = _REPLACEMENTS.get(function, function)(*arguments, **keywords)
        return convert_to_traced(result)


def _contains_tracer(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and Tracer in map(type, value.flat)
    if isinstance(value, list | tuple):
        return any(map(_contains_tracer, value))
    return type(value) is Tracer


def _restore_floats(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_restore_floats, value))
    return np.array(value, float) if type(value) is TracedArray else value


def _apply_operation(opcode: Opcode, *operands: Any) -> Any:
    tracer = next((one for one in operands if type(one) is Tracer), None)
    return UFUNCS[opcode](*operands) if tracer is None else tracer.graph.apply(opcode, *operands)


def _solve_linear_system(matrix: Any, right_side: Any) -> Any:
    """Gauss-Jordan elimination with partial pivoting."""
    size, rows = len(matrix), np.column_stack([matrix, right_side]).astype(object)
    for column in range(size):
        pivot = column + int(np.argmax(np.abs(rows[column:, column])))
        rows[[column, pivot]] = rows[[pivot, column]]
        rows[column] = rows[column] / rows[column, column]
        for row in range(size):
            if row != column:
                rows[row] = rows[row] - rows[column] * rows[row, column]
    return rows[:, size:].reshape(np.shape(right_side))


def _interpolate(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if np.ndim(x):
        return np.array([_interpolate(entry, xp, fp, left, right) for entry in x], object)
    index = bisect_right(xp, x)
    if index == 0:
        return fp[0] if left is None else left
    if index == len(xp):
        return fp[-1] if right is None or x == xp[-1] else right
    slope = (fp[index] - fp[index - 1]) / (xp[index] - xp[index - 1])
    return slope * (x - xp[index - 1]) + fp[index - 1]


def _test_closeness(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)


def _list_replacements() -> dict[Any, Callable[..., Any]]:
    """Return the library functions that do not work on tracers as they are."""
    scalar: dict[str, Callable[..., Any]] = {
        opcode.name.lower(): functools.partial(_apply_operation, opcode) for opcode in UFUNCS
    }
    scalar |= {
        "fabs": abs,
        "ceil": math.ceil,
        "trunc": math.trunc,
        "float_power": operator.pow,
        "isnan": lambda x: type(x) is not Tracer and math.isnan(x),  # Python gets any real NaN.
        "isinf": lambda x: type(x) is not Tracer and math.isinf(x),
        "isfinite": lambda x: type(x) is Tracer or math.isfinite(x),
        **dict.fromkeys(("radians", "deg2rad"), lambda x: x * (math.pi / 180)),
        **dict.fromkeys(("degrees", "rad2deg"), lambda x: x * (180 / math.pi)),
    }
    replacements: dict[Any, Callable[..., Any]] = {}
    for name, function in scalar.items():
        ufunc = getattr(np, name)
        replacements[ufunc] = np.frompyfunc(function, ufunc.nin, 1)
        replacements[getattr(math, name.replace("arc", "a"), ufunc)] = replacements[ufunc]
    for name in ("isnan", "isinf", "isfinite"):
        replacements[getattr(np, name)] = np.vectorize(scalar[name], [bool])
    log, hypot = scalar["log"], scalar["hypot"]
    return replacements | {
        math.pow: operator.pow,
        math.erf: lambda x: x.apply(Opcode.ERF),
        math.log: lambda x, base=None: log(x) if base is None else log(x) / log(base),
        math.hypot: lambda *x: functools.reduce(hypot, x[1:], abs(x[0])),
        math.dist: lambda a, b: functools.reduce(hypot, np.subtract(a, b), 0.0),
        math.remainder: lambda x, y: x - y * round(x / y),
        math.fsum: sum,
        math.isclose: lambda a, b, rel_tol=1e-9, abs_tol=0: (
            abs(a - b) <= abs_tol or abs(a - b) <= rel_tol * max(abs(a), abs(b))
        ),
        np.isclose: _test_closeness,
        np.allclose: lambda *arguments, **keywords: np.all(_test_closeness(*arguments, **keywords)),
        np.sinc: np.frompyfunc(lambda x: scalar["sin"](np.pi * x) / (np.pi * x) if x else 1, 1, 1),
        np.interp: _interpolate,
        np.linalg.solve: _solve_linear_system,
        np.linalg.inv: lambda matrix: _solve_linear_system(matrix, np.eye(len(matrix))),
    }


_REPLACEMENTS = _list_replacements()
_IN_PLACE_FUNCTIONS = np.fill_diagonal, np.copyto, np.put, np.place, np.putmask
TRACED_BUILTINS = vars(builtins) | {
    "float": _TracedFloat,
    "__import__": lambda *arguments: convert_to_traced(builtins.__import__(*arguments)),
}
