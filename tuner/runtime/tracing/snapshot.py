"""Copy a user's function together with the helpers, globals and objects that it refers to.

The copy is unaffected by later edits, and its digest changes with any edit that could change a
result. Installed libraries are not copied.
"""

import builtins
import functools
import hashlib
import operator
import pickle
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy as shallow_copy
from enum import Enum
from inspect import isdatadescriptor
from numbers import Number
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tuner.runtime.deferred import resolve_lazy_globals
from tuner.runtime.tracing.libraries import TRACED_BUILTINS, convert_to_traced
from tuner.runtime.user_code import is_library_file, is_user_module

IMMUTABLE_TYPE_FLAG = 1 << 8  # Every built-in type has it.
# Code calls these without naming them.
SPECIAL_METHODS = frozenset(
    f"__{prefix}{name.strip('_')}__"
    for name in (*operator.__all__, "init", "post_init", "iter", "len", "bool", "getattr")
    for prefix in ("", "r")
)


class Snapshot:
    """`function` is the copy. With `is_traced`, it uses the libraries' stand-ins for tracers."""

    def __init__(self, function: Callable[..., Any], is_traced: bool = False) -> None:
        self.strings: set[str] = set()  # Every string constant that the function can reach.
        self._is_traced, self._hash = is_traced, hashlib.sha256()
        self._copies: dict[int, tuple[Any, Any]] = {}  # The original keeps its id in use.
        self._namespaces: dict[int, dict[str, Any]] = {}
        self._names = set(SPECIAL_METHODS)
        self._owners: list[tuple[dict[str, Any], Callable[[str, Any], None]]] = []
        self._root = function
        self.function: Callable[..., Any] = self._copy(function)
        self._copy_attributes()
        self.digest = self._hash.hexdigest()[:16]
        del self._hash, self._copies, self._namespaces, self._owners

    def _record(self, *parts: object) -> None:
        self._hash.update(ascii(parts).encode())

    def _cache_value[T](self, original: Any, copy: T) -> T:
        self._copies[id(original)] = original, copy
        return copy

    def _copy(self, value: Any) -> Any:
        self._record(type(value).__name__)
        if value is None or isinstance(value, Number | str | bytes | Enum | range):
            self._record(value)
            self.strings.update([value] if isinstance(value, str) else [])
            return value
        if id(value) in self._copies:
            self._record(list(self._copies).index(id(value)))
            return self._copies[id(value)][1]
        if isinstance(value, FunctionType):
            if value is self._root or _is_user_function(value):
                return self._copy_function(value)
        elif isinstance(value, ModuleType):
            if is_user_module(value):
                return self._copy_module(value)
        elif isinstance(value, type):
            if _is_user_class(value):
                return self._copy_class(value)
        elif (copy := self._copy_object(value)) is not None:
            return copy
        self._record_library_object(value)
        return convert_to_traced(value) if self._is_traced else value

    def _copy_object(self, value: Any) -> Any:
        """Return the copy of a container, a wrapper or a user's object, or else None."""
        kind = type(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            self._record(value.dtype, value.shape)
            self._hash.update(value.tobytes())
            array = value.copy()
            return self._cache_value(value, convert_to_traced(array) if self._is_traced else array)
        if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_make")):
            self._record(len(value), getattr(kind, "_fields", None))
            return tuple.__new__(self._copy(kind), map(self._copy, value))
        if kind is list:
            items = self._cache_value(value, list[Any]())
            self._record(len(value))
            items.extend(map(self._copy, value))
            return items
        if kind is dict:
            entries = self._cache_value(value, dict[Any, Any]())
            self._record(len(value))
            entries.update((self._copy(key), self._copy(entry)) for key, entry in value.items())
            return entries
        if kind in (set, frozenset):
            self._record(sorted(map(ascii, value)))
            return kind(value)
        if kind is MethodType:
            return MethodType(self._copy(value.__func__), self._copy(value.__self__))
        if kind in (staticmethod, classmethod):
            return kind(self._copy(value.__func__))
        if kind is property:
            return property(self._copy(value.fget), self._copy(value.fset))
        if kind is functools.partial:
            function, arguments, keywords = self._copy((value.func, value.args, value.keywords))
            return functools.partial(function, *arguments, **keywords)
        if kind.__name__ in ("CPUDispatcher", "_lru_cache_wrapper"):  # numba.njit, functools.cache
            wrapped = self._copy(value.__wrapped__)
            return wrapped if self._is_traced else value
        if kind is SimpleNamespace or _is_user_class(kind):
            return self._copy_instance(value)
        return None

    def _copy_function(self, function: FunctionType) -> FunctionType:
        resolve_lazy_globals(function)
        namespace = self._get_namespace(function.__globals__)
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            if name == "__class__":  # `super()` must skip the original class too.
                self._cache_value(cell, cell)
        new_cells = [cell for cell in cells if id(cell) not in self._copies]
        for cell in new_cells:
            self._cache_value(cell, CellType())
        closure = tuple(self._copies[id(cell)][1] for cell in cells)
        copy = self._cache_value(
            function, FunctionType(function.__code__, namespace, closure=closure)
        )
        copy.__defaults__ = self._copy(function.__defaults__)
        copy.__kwdefaults__ = self._copy(function.__kwdefaults__)
        self._owners.append((dict(vars(function)), vars(copy).__setitem__))
        for cell in new_cells:
            with suppress(ValueError):  # The cell is empty.
                self._copies[id(cell)][1].cell_contents = self._copy(cell.cell_contents)
        for name in self._read_code(function.__code__):
            if name in function.__globals__:
                namespace[name] = self._copy(function.__globals__[name])
            elif is_user_module(module := sys.modules.get(name)):  # The function imports it.
                self._copy(module)
        return copy

    def _read_code(self, code: CodeType) -> Iterator[str]:
        """Record `code` without its file and line numbers, and yield the names that it uses."""
        self._record(code.co_code, code.co_names, code.co_varnames, code.co_exceptiontable)
        self._names.update(code.co_names)
        yield from code.co_names
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._read_code(constant)
            else:
                self._copy(constant)

    def _get_namespace(self, original: dict[str, Any]) -> dict[str, Any]:
        namespace = {name: original.get(name) for name in ("__name__", "__package__")}
        namespace["__builtins__"] = TRACED_BUILTINS if self._is_traced else vars(builtins)
        return self._namespaces.setdefault(id(original), namespace)

    def _copy_module(self, module: ModuleType) -> ModuleType:
        copy = self._cache_value(module, ModuleType(module.__name__))
        vars(copy)["__getattr__"] = functools.partial(getattr, module)
        self._owners.append((dict(vars(module)), vars(copy).__setitem__))
        return copy

    def _copy_class(self, kind: type) -> type:
        """Return a subclass, whose attributes will be copies."""
        namespace = {"__slots__": (), "__module__": kind.__module__}
        copy = self._cache_value(kind, type(kind)(kind.__name__, (kind,), namespace))
        attributes: dict[str, Any] = {}
        for base in filter(_is_user_class, reversed(kind.__mro__)):
            # `super()` reaches an overridden method, which counts in the digest.
            overridden = {name: attributes[name] for name in vars(base) if name in attributes}
            self._owners.append((overridden, lambda name, value: None))
            attributes |= vars(base)
        attributes = {
            name: value
            for name, value in attributes.items()
            if not isdatadescriptor(value) or type(value) is property
        }
        self._owners.append((attributes, functools.partial(setattr, copy)))
        return copy

    def _copy_instance(self, value: Any) -> Any:
        copy = self._cache_value(value, shallow_copy(value))
        if type(value) is not SimpleNamespace:
            object.__setattr__(copy, "__class__", self._copy(type(value)))
        state: Any = object.__getstate__(value)  # A pair, if the class has slots.
        for attributes in state if isinstance(state, tuple) else [state]:
            self._owners.append(
                (dict(attributes or {}), functools.partial(object.__setattr__, copy))
            )
        return copy

    def _copy_attributes(self) -> None:
        """Copy each attribute of a module, class or object whose name the user's code contains."""
        while pending := [
            (name, attributes.pop(name), set_attribute)
            for attributes, set_attribute in self._owners
            for name in sorted(attributes.keys() & (self._names | self.strings))
        ]:
            for name, value, set_attribute in pending:
                self._record(name)
                set_attribute(name, self._copy(value))

    def _record_library_object(self, value: Any) -> None:
        def replace_user_code(part: Any) -> str | None:
            if _is_user_function(part) or _is_user_class(part):
                self._copy(part)
                return part.__name__
            return part.__name__ if isinstance(part, ModuleType) else None

        pickler = pickle.Pickler(SimpleNamespace(write=self._hash.update))
        pickler.persistent_id = replace_user_code  # type: ignore[method-assign]
        with suppress(Exception):  # A lock or an open file has no contents to record.
            pickler.dump(value)


def _is_user_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not is_library_file(value.__code__.co_filename)


def _is_user_class(value: Any) -> bool:
    """A class of a notebook or of `exec` has no file. One with a metaclass cannot be copied."""
    if type(value) not in (type, ABCMeta) or value.__flags__ & IMMUTABLE_TYPE_FLAG:
        return False
    return not is_library_file(getattr(sys.modules.get(value.__module__), "__file__", None) or "")
