"""The disk cache of compiled functions. It has no effect on their results.

The cache extends numba's private API. Any failure of that API only disables the cache.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tuner.runtime.build import compute_source_digest, find_transitive_imports


def attach_disk_cache(compiled: Any, function: Any, before_compiling: Callable[[], None]) -> bool:
    """Cache `compiled`, which is numba's form of `function`, and return whether that succeeded.

    It fails if no cache directory is writable, or if numba's private API has changed.
    """
    # numba misses edits to callees in other files, but its cache key includes this name.
    function.__qualname__ += (
        f"_{compute_source_digest(find_transitive_imports([function.__module__]))}"
    )
    try:
        cache = _create_cache(function, before_compiling)
        if not hasattr(compiled._cache, "load_overload"):
            return False  # The dispatcher would never report a miss to `before_compiling`.
    except Exception:
        return False
    compiled._cache = cache
    return True


def _create_cache(function: Callable[..., Any], on_miss: Callable[[], None]) -> Any:
    # Imported on each call, so that a missing name raises inside the caller's `try`.
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys

    class Cache(FunctionCache):  # type: ignore[misc]
        """Treats a corrupt file as a miss. numba does not fsync, so a file can be left empty."""

        def load_overload(self, *arguments: Any, **keywords: Any) -> Any:
            try:
                # The inherited method first imports all of numba's compiler, which no hit needs.
                _, context = arguments
                rtsys.initialize(context)
                overload = self._load_overload(*arguments, **keywords)
            except Exception:
                overload = None
                with suppress(Exception):
                    self.flush()
            if overload is None:
                on_miss()
            return overload

        def save_overload(self, *arguments: Any, **keywords: Any) -> None:
            with suppress(Exception):  # A failed write only causes a recompilation.
                super().save_overload(*arguments, **keywords)

    return Cache(function)
