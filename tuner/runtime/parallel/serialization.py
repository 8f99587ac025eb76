"""Serialization of tasks for other processes, and of their failures."""

import inspect
import io
import marshal
import threading
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from pickle import PickleBuffer
from types import FunctionType, LazyImportType, ModuleType
from typing import Any, NamedTuple, NoReturn, TypeAliasType, TypeVar

import cloudpickle

from tuner.runtime.deferred import (
    copy_with_string_annotations,
    has_undefined_bound,
    reduce_lazy_import,
    resolve_lazy_globals,
)
from tuner.runtime.errors import InputError
from tuner.runtime.user_code import format_user_traceback, is_user_module

_REGISTRY_LOCK = threading.Lock()  # cloudpickle's by-value registry is process-wide.
_CACHED_FUNCTION_TYPE = type(cache(abs))


def serialize_task(
    task: object, buffer_callback: Callable[[PickleBuffer], object] | None = None
) -> bytes:
    """Pickle `task`, with user modules by value.

    A fresh import would lose changes made at run time, and a worker may not have the modules.
    `buffer_callback` is passed to pickle, and receives each array's buffer.
    """
    file = io.BytesIO()
    with _REGISTRY_LOCK, ExitStack() as exit_stack:
        try:
            _TaskPickler(file, buffer_callback, exit_stack).dump(task)
        except Exception as error:
            raise InputError(
                f"the function cannot be pickled, so it cannot be sent to another process: {error}."
                " Create such objects inside it, or run without jobs or a scheduler"
            ) from None
    return file.getvalue()


def deserialize_task(payload: bytes | memoryview, buffers: Iterable[memoryview] = ()) -> Any:
    """Unpickle the output of `serialize_task`."""
    try:
        return cloudpickle.loads(payload, buffers=buffers)
    except Exception as error:
        raise InputError(
            f"another process cannot load the function: {error!r}. Install there what it "
            "imports, or run without jobs or a scheduler"
        ) from None


class RemoteFailure(NamedTuple):
    """The traceback of an exception in another process, which may not itself be picklable."""

    traceback: str

    def raise_locally(self, task: Callable[[Any], object], item: object) -> NoReturn:
        """Rerun `task` on `item` in this process, so that its exception has a live traceback."""
        task(item)
        raise InputError(
            "the function failed in another process, but not when the same calls were made in "
            f"this one. Run without jobs or a scheduler, or fix this error:\n{self.traceback}"
        )


def run_capturing_failure(task: Callable[[Any], object], item: object) -> Any:
    """Return `task(item)`, or a `RemoteFailure` if it raises."""
    try:
        return task(item)
    except Exception as error:
        return RemoteFailure(format_user_traceback(error))


class _TaskPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, buffer_callback: Any, exit_stack: ExitStack) -> None:
        super().__init__(file, buffer_callback=buffer_callback)
        self._exit_stack = exit_stack

    def reducer_override(self, obj: Any) -> Any:
        if inspect.iscode(obj):  # cloudpickle drops the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, LazyImportType):
            return reduce_lazy_import(obj)
        if isinstance(obj, ForwardRef):  # It holds the whole namespace of its owner.
            return ForwardRef, (obj.__forward_arg__,)
        if isinstance(obj, TypeVar) and has_undefined_bound(obj):
            return TypeVar, (obj.__name__,)
        if isinstance(obj, TypeAliasType) and _is_defined_by_user(obj):
            # pickle sends only an alias's name. Its value may be recursive or undefined.
            source = call_evaluate_function(obj.evaluate_value, Format.STRING)
            return partial(TypeAliasType, type_params=obj.__type_params__), (obj.__name__, source)
        if isinstance(obj, _CACHED_FUNCTION_TYPE):
            module = inspect.getmodule(obj)
            is_importable = getattr(module, getattr(obj, "__name__", ""), None) is obj
            if not is_importable or _is_defined_by_user(obj):
                return _wrap_in_cache, (obj.__wrapped__, obj.cache_parameters())
        elif inspect.ismodule(obj) or inspect.isfunction(obj) or inspect.isclass(obj):
            self._send_by_value(inspect.getmodule(obj))
        if inspect.ismodule(obj) and is_user_module(obj):
            # As state, the namespace is loaded after the module, so it may hold an import cycle.
            namespace = {k: value for k, value in vars(obj).items() if k != "__builtins__"}
            return ModuleType, (obj.__name__,), namespace
        if inspect.isfunction(obj):
            return self._reduce_function(obj)
        return super().reducer_override(obj)

    def _reduce_function(self, function: FunctionType) -> Any:
        try:
            if super().reducer_override(function) is NotImplemented:
                return NotImplemented  # It is pickled by reference.
        except Exception:  # cloudpickle evaluates the annotations, which Python defers.
            function = copy_with_string_annotations(function)
        resolve_lazy_globals(function)
        return super().reducer_override(function)

    def _send_by_value(self, module: Any) -> None:
        if (
            is_user_module(module)
            and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self._exit_stack.callback(cloudpickle.unregister_pickle_by_value, module)


def _is_defined_by_user(definition: Any) -> bool:
    return definition.__module__ == "__main__" or is_user_module(inspect.getmodule(definition))


def _wrap_in_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """Rebuild a `functools.cache` wrapper, which cloudpickle would pickle by reference."""
    return lru_cache(**parameters)(function)
