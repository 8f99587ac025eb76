"""Pickling support for what Python evaluates on first use: annotations and lazy imports."""

import sys
from annotationlib import Format, get_annotations
from contextlib import suppress
from importlib import import_module
from operator import getitem
from types import FunctionType, LazyImportType, ModuleType
from typing import Any, TypeVar

_COPIED_ATTRIBUTES = ("__module__", "__qualname__", "__doc__", "__kwdefaults__")


def copy_with_string_annotations(function: FunctionType) -> FunctionType:
    """Return a copy of `function` whose annotations are source text, so reading them cannot raise.

    The copy shares the globals and the closure of `function`.
    """
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    for name in _COPIED_ATTRIBUTES:
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function))
    copy.__annotations__ = get_annotations(function, format=Format.STRING)
    return copy


def resolve_lazy_globals(function: FunctionType) -> None:
    """Run the pending lazy imports that the body of `function` refers to.

    After `lazy import a.b`, resolving `a` leaves `a.b` pending, and cloudpickle imports a submodule
    in the worker only if it is loaded here. An import that fails stays pending.
    """
    names = set(function.__code__.co_names)
    for name in names & function.__globals__.keys():
        with suppress(ImportError):
            if isinstance(function.__globals__[name], LazyImportType):
                function.__globals__[name] = function.__globals__[name].resolve()
        if isinstance(package := function.__globals__[name], ModuleType):
            _import_pending_submodules(package, names)


def reduce_lazy_import(lazy_import: LazyImportType) -> tuple[Any, ...]:
    """Return the pickle reduction of an unresolved lazy import: the object that it resolves to.

    A missing module stays lazy, so it raises `ModuleNotFoundError` only where it is used.
    """
    try:
        return getitem, ([lazy_import.resolve()], 0)
    except ModuleNotFoundError as error:
        return _import_lazily, (error.name,)


def has_undefined_bound(variable: TypeVar) -> bool:
    """Return whether evaluating the bound or the constraints of `variable` raises."""
    try:
        _ = variable.__bound__, variable.__constraints__
    except NameError, ImportError:
        return True
    return False


def _import_lazily(module_name: str) -> Any:
    # Python allows a lazy import only at module level, which `eval` provides.
    return eval("__lazy_import__(module_name)", {"module_name": module_name})


def _import_pending_submodules(package: ModuleType, attribute_names: set[str]) -> None:
    prefix = f"{package.__name__}."
    for name in list(sys.lazy_modules):
        if name.startswith(prefix) and attribute_names >= set(name.removeprefix(prefix).split(".")):
            with suppress(ImportError):  # `lazy from a import b` lists a.b, module or not.
                import_module(name)
