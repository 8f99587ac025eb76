"""Compiled functions still run when numba's private cache API changes."""

import runpy
import sys
from importlib import import_module
from pathlib import Path

import pytest
from numba.core import caching, dispatcher

KERNEL = """
from tuner.runtime.jit.compiler import entry_point, kernel_function
@kernel_function
def square(x): return x * x
@entry_point
def add_square(x): return x + square(x)
"""


def remove_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba.core.caching", None)


def remove_class(monkeypatch):
    monkeypatch.delattr(caching, "FunctionCache")


def replace_constructor(monkeypatch):
    monkeypatch.setattr(caching.Cache, "__init__", lambda self, function, locator: None)


def remove_private_methods(monkeypatch):
    monkeypatch.delattr(caching.Cache, "_load_overload")
    monkeypatch.delattr(caching.Cache, "_save_overload")
    monkeypatch.setattr(caching.Cache, "flush", None)


def rename_dispatcher_attribute(monkeypatch):
    """The dispatcher no longer uses what is assigned to `_cache`."""

    def get_cache(self):
        if sys._getframe(1).f_globals is not vars(dispatcher):
            raise AttributeError("_cache")
        return caching.NullCache()

    ignored = property(get_cache, lambda self, cache: None)
    monkeypatch.setattr(dispatcher.Dispatcher, "_cache", ignored, raising=False)


@pytest.fixture
def load_kernel():
    path = Path("kernel.py").absolute()
    path.write_text(KERNEL, encoding="utf-8")
    return lambda: runpy.run_path(str(path), run_name=__name__)["add_square"]


@pytest.mark.parametrize(
    "change_api",
    [
        remove_module,
        remove_class,
        replace_constructor,
        remove_private_methods,
        rename_dispatcher_attribute,
    ],
)
def test_changed_private_api_only_disables_the_cache(change_api, load_kernel, monkeypatch):
    import_module("numba.experimental.function_type")  # numba's own user of the original API.
    change_api(monkeypatch)
    assert load_kernel()(3.0) == 12
    assert not list(Path().rglob("*.nbc"))


def test_the_installed_numba_supports_the_cache(load_kernel):
    assert load_kernel()(3.0) == 12
    assert list(Path().rglob("*.nbc"))
