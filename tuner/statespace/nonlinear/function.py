"""A user's f or h: how to call it, its tape, and its errors."""

import inspect
import threading
import traceback
from annotationlib import Format
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.runtime.tracing.derivatives import build_jacobian
from tuner.runtime.tracing.graph import Graph, Tracer, TracingError
from tuner.runtime.tracing.libraries import TracedArray
from tuner.runtime.tracing.snapshot import Snapshot
from tuner.runtime.tracing.tape import Program, Tape
from tuner.runtime.user_code import is_library_file

TRACE_TOLERANCE = 1e-12  # Of the largest intermediate value. Sums may differ in their order.


class Layout(NamedTuple):
    """The sizes of a function. Its inputs are one vector: x, dt, u, then the values of p."""

    state_count: int
    input_count: int
    parameter_names: tuple[str, ...]
    output_count: int
    needs_jacobian: bool


class OutputError(Exception):
    """The function's result is not a vector of the right size. The message says what it is."""


class ModelFunction:
    """A snapshot of `original`, which is traced to a tape one path at a time."""

    def __init__(self, name: str, original: Callable[..., Any], layout: Layout) -> None:
        self.name, self.original, self.layout = name, original, layout
        self._positional_names, self._keyword_names = _read_signature(name, original)
        self._snapshot = Snapshot(original)
        self._traced_function = Snapshot(original, is_traced=True).function
        self._tape = Tape(layout.state_count + 1 + layout.input_count + len(layout.parameter_names))
        self._lock = threading.RLock()  # The function may write to a buffer of its own.
        self.fallback_reason: str | None = None  # Why some path runs in Python.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.original, self.layout)

    @property
    def digest(self) -> str:
        """It covers the function's code, and the helpers and values that it refers to."""
        return self._snapshot.digest

    @property
    def argument_names(self) -> list[str]:
        """Those of x, dt, u and p that the function declares."""
        return [*self._positional_names, *self._keyword_names]

    @property
    def program(self) -> Program:
        """The paths that have been traced so far."""
        return self._tape.program

    def refresh(self) -> ModelFunction:
        """Return a new snapshot if the function, a helper or a global has changed, or else this."""
        is_current = Snapshot(self.original).digest == self.digest
        return self if is_current else ModelFunction(self.name, self.original, self.layout)

    def evaluate(self, inputs: FloatArray) -> FloatArray:
        """Call the function in Python, on a copy of `inputs`. Raise `OutputError`, or its own."""
        with self._lock:
            result = self._call(self._snapshot.function, inputs.copy())
            try:
                values = np.array(result)
            except ValueError:  # Its entries differ in shape.
                values = np.array(None)
        if values.dtype.kind not in "fiub":
            raise OutputError(f"returned {result!r:.80}, which is not a vector of real numbers")
        return self._flatten_output(values).astype(float, copy=False)

    def extend_program(self, program: Program, inputs: FloatArray) -> bool:
        """Trace the path of `inputs`, which `program` lacks. Return whether it is outdated."""
        with self._lock:
            if self.program is not program:
                return True
            if self._tape.is_full:
                self.fallback_reason = "it has too many branches to compile them all"
                return False
            try:
                expected = self.evaluate(inputs)
            except Exception:  # The caller evaluates it again, and reports that.
                return False
            graph = Graph()
            return bool(np.isfinite(expected).all()) and self._tape.add_path(
                graph, self._trace_path(graph, inputs, expected)
            )

    def describe_arguments(self, inputs: FloatArray) -> str:
        """Return the arguments that `inputs` stand for, as text."""
        arguments = self._split_inputs(np.array([float(f"{v:.6g}") for v in inputs], object))
        values = {name: arguments[name] for name in self.argument_names}
        return ", ".join(
            f"{name} = {value.tolist() if isinstance(value, np.ndarray) else value}"
            for name, value in values.items()
        )

    def _trace_path(
        self, graph: Graph, inputs: FloatArray, expected: FloatArray
    ) -> list[Tracer] | None:
        """Return the outputs and any Jacobian, or None if the path must run in Python."""
        tracers = [graph.add_input(index, value) for index, value in enumerate(inputs.tolist())]
        try:
            result = self._call(self._traced_function, np.array(tracers, object).view(TracedArray))
            outputs = list(map(graph.convert, self._flatten_output(np.array(result, object))))
            if graph.error:
                raise graph.error
            tolerance = (
                TRACE_TOLERANCE * np.abs(np.nan_to_num(graph.values, posinf=0, neginf=0)).max()
            )
            if not (np.abs([output.value for output in outputs] - expected) <= tolerance).all():
                raise TracingError("its traced results differ from its Python results")
            if self.layout.needs_jacobian:
                outputs += build_jacobian(graph, outputs, self.layout.state_count)
        except Exception as error:
            self._check_repeatability(inputs, expected)
            cause = graph.error or error
            reason = (
                cause
                if isinstance(cause, TracingError)
                else "it calls code that accepts only floats"
            )
            self.fallback_reason = f"{reason}{describe_location(error)}"
            return None
        return outputs

    def _check_repeatability(self, inputs: FloatArray, expected: FloatArray) -> None:
        if not np.array_equal(repeated := self.evaluate(inputs), expected):
            raise InputError(
                f"{self.name} returned {expected.tolist()} and then {repeated.tolist()} for "
                f"{self.describe_arguments(inputs)}. It must depend only on its arguments, and "
                "add no noise: Q and R describe the noise"
            )

    def _call(self, function: Callable[..., Any], inputs: np.ndarray) -> Any:
        arguments = self._split_inputs(inputs)
        keywords = {name: arguments[name] for name in self._keyword_names}
        return function(*[arguments[name] for name in self._positional_names], **keywords)

    def _split_inputs(self, inputs: np.ndarray) -> dict[str, Any]:
        n, first_parameter = self.layout.state_count, len(inputs) - len(self.layout.parameter_names)
        p = dict(zip(self.layout.parameter_names, inputs[first_parameter:], strict=True))
        return {"x": inputs[:n], "dt": inputs[n], "u": inputs[n + 1 : first_parameter], "p": p}

    def _flatten_output(self, values: np.ndarray) -> np.ndarray:
        count = self.layout.output_count
        if values.size != count or max(values.shape, default=1) != count:
            noun = "state" if self.name == "f" else "channel of z"
            shape = f"{values.size} values" if values.ndim < 2 else f"the shape {values.shape}"
            raise OutputError(f"returned {shape}, and must return {count}: one for each {noun}")
        return values.ravel()


def describe_location(error: BaseException) -> str:
    """Return the innermost line of the user's code in the traceback of `error`, in parentheses."""
    frames = traceback.extract_tb(error.__traceback__)
    for frame in reversed(frames):
        if not is_library_file(frame.filename):
            source = f": {frame.line:.100}" if frame.line else ""
            return f" ({Path(frame.filename).name}, line {frame.lineno}{source})"
    return ""


def _read_signature(name: str, function: Any) -> tuple[Sequence[str], Sequence[str]]:
    """Return which of x, dt, u and p to pass by position, and which by keyword."""
    usage = "f(x, dt)" if name == "f" else "h(x)"
    if not callable(function):
        raise InputError(f"{name} is {function!r:.60}, and must be a function, {usage}")
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except ValueError:  # Some built-in functions have none.
        return ["x", "dt"] if name == "f" else ["x"], []
    known = ("dt", "u", "p") if name == "f" else ("u", "p")
    positional, keywords = list[str](), list[str]()
    for index, parameter in enumerate(signature.parameters.values()):
        is_required = parameter.default is parameter.empty
        is_next = index == len(positional) and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += [] if index else ["x", "dt"] if name == "f" else ["x"]
        elif parameter.kind is parameter.VAR_KEYWORD:
            continue
        elif index == 0 and is_next:
            positional.append("x")
        elif parameter.name in known:
            (positional if is_next else keywords).append(parameter.name)
        elif (
            name == "f"
            and index == 1
            and is_next
            and is_required
            and "dt" not in signature.parameters
        ):
            positional.append("dt")
        elif is_required:
            raise InputError(
                f"{name} has the argument {parameter.name!r}. It must be {usage}, and may also "
                "declare u, for the step's inputs, and p, for the parameters"
            )
    if not positional:
        raise InputError(f"{name} must take the state as its first argument, as in {usage}")
    return positional, keywords
