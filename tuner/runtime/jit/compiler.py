"""Decorators for numba-compiled functions. numba is imported at the first compiled call."""

import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, cast

lazy from numba import njit
lazy from numba.core import options
lazy from numba.extending import register_jitable

lazy from tuner.runtime.jit.cache import attach_disk_cache
lazy from tuner.runtime.jit.single_precision import SinglePrecisionCompiler

# Python's error model adds a branch to each division, which stops a loop from vectorising.
# Any fastmath flag beyond `contract` removes NaN checks or makes results depend on lane width.
JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}

# Each is called when an entry point is not in the cache, and so is about to be compiled.
compile_callbacks: list[Callable[[], None]] = []

_pending_functions: list[Callable[..., Any]] = []
_compile_lock = threading.RLock()


def kernel_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline `function` into compiled callers. From Python it stays an ordinary function."""
    _pending_functions.append(function)
    return function


def register_kernel_functions() -> None:
    """Register every pending `kernel_function` with numba."""
    with _compile_lock:
        while _pending_functions:
            register_jitable(
                forceinline=True,
                no_cfunc_wrapper=True,
                pipeline_class=SinglePrecisionCompiler,
                **JIT_OPTIONS,
            )(_pending_functions.pop())


class _EntryPoint:
    def __init__(self, function: Callable[..., Any], *, allocates: bool = True) -> None:
        self._function, self._allocates = function, allocates
        self.compiled: Any = None
        update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        if self.compiled is None:
            with _compile_lock:
                self.compiled = self.compiled or _compile(self._function, self._allocates)
        return self.compiled(*arguments)


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` at its first call, release the GIL in it, and cache it on disk."""
    return cast(Function, _EntryPoint(function))


def allocation_free_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `entry_point`, for a function that creates no array, so needs no reference counts.

    Those are atomic operations, which can take most of the time of a loop with many branches.
    """
    return cast(Function, _EntryPoint(function, allocates=False))


def _compile(function: Callable[..., Any], allocates: bool) -> Any:
    runtime = {"_nrt": allocates} if hasattr(options.DefaultOptions, "_nrt") else {}
    compiled = njit(nogil=True, no_cfunc_wrapper=True, **runtime, **JIT_OPTIONS)(function)
    if not attach_disk_cache(compiled, function, _handle_cache_miss):
        register_kernel_functions()  # Without a cache, every process compiles.
    return compiled


def _handle_cache_miss() -> None:
    register_kernel_functions()
    for callback in compile_callbacks:
        callback()
