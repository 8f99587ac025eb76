"""Serialization of tasks, and their execution in other processes."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
import psutil
import pytest

from tests.support.helpers import wait_until
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.serialization import serialize_task
from tuner.runtime.parallel.workers import Workers
from tuner.statistics.confidence_intervals import format_number


@pytest.fixture
def import_user_module(monkeypatch):
    """Return a function that imports source text as a user module."""

    def load(code):
        Path("own_module.py").write_text(code, encoding="utf-8")
        return import_module("own_module")

    monkeypatch.syspath_prepend(Path.cwd())
    yield load
    sys.modules.pop("own_module", None)


def get_pid(item):
    return os.getpid()


MODULE = """
import functools
by = 1
def scale(): return by
@functools.cache
def cached(depth=2): return cached(depth - 1) if depth else by
class Scale:
    def __call__(self): return by
"""


@pytest.mark.parametrize("part", ["", "scale", "cached", "Scale"])
def test_user_module_is_pickled_by_value_and_library_by_reference(part, import_user_module):
    module = import_user_module(MODULE)
    module.by = 7
    payload = serialize_task(
        (getattr(module, part, module), format_number, np.testing.assert_equal)
    )
    del sys.modules["own_module"]
    Path("own_module.py").unlink()
    copy, *by_name = pickle.loads(payload)
    assert {"": lambda: copy.by, "Scale": lambda: copy()()}.get(part, copy)() == 7
    assert by_name == [format_number, np.testing.assert_equal]
    assert not cloudpickle.list_registry_pickle_by_value()


DEFERRED_MODULE = """
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypedDict
lazy import missing_optional_package
lazy import xml.dom.minidom
lazy import xml.sax.saxutils
lazy from fractions import Fraction
lazy from missing_optional_package import Tensor
if TYPE_CHECKING:
    from numpy.typing import NDArray
type Tree[T] = list[Tree[T]] | NDArray
offset: NDArray = 7
@dataclass
class Settings:
    gain: NDArray = 7
    def get_gain(self) -> NDArray: return self.gain
class Point(NamedTuple):
    x: NDArray
class Options(TypedDict):
    x: NDArray
def annotated(x: NDArray = 3, *, y: Tensor = 4) -> NDArray: return x + y
def recursive(depth: NDArray = 2): return recursive(depth - 1) if depth else 7
def aliased(x: Tree[int] = 7): return x
def generic[T: NDArray](x: T = 7) -> T: return x
@functools.cache
def cached(x: NDArray = 7): return x
@functools.wraps(annotated)
def wrapped(): return annotated()
def uses_dataclass(): return Settings().get_gain()
def uses_named_tuple(): return Point(7).x
def uses_typed_dict(): return Options(x=7)["x"]
def lazy_name(): return sum(Fraction(k, 3) for k in range(7))
def lazy_submodules():
    return len(xml.sax.saxutils.escape("<abc")) * xml.dom.minidom.Node.ELEMENT_NODE
def lazy_optional(use=False): return missing_optional_package.run() if use else 7
"""
DEFERRED_FUNCTIONS = re.findall(r"(?m)^def (\w+)", DEFERRED_MODULE)


@pytest.mark.parametrize("name", DEFERRED_FUNCTIONS)
def test_deferred_annotations_and_lazy_imports_are_pickled(name, import_user_module):
    payload = serialize_task(getattr(import_user_module(DEFERRED_MODULE), name))
    del sys.modules["own_module"]
    Path("own_module.py").unlink()
    assert pickle.loads(payload)() == 7


def test_a_module_with_lazy_imports_runs_in_a_fresh_interpreter(import_user_module):
    payload = serialize_task((import_user_module(DEFERRED_MODULE), DEFERRED_FUNCTIONS))
    Path("own_module.py").unlink()
    script = """import pickle, sys
module, names = pickle.load(sys.stdin.buffer)
print(*{int(getattr(module, name)()) for name in names})"""
    assert subprocess.check_output([sys.executable, "-c", script], input=payload).split() == [b"7"]


def test_modules_that_import_each_other_lazily_are_pickled(import_user_module):
    Path("own_helper.py").write_text("import own_module\ndef get(): return own_module.value")
    payload = serialize_task(
        import_user_module(
            "lazy import own_helper\nvalue = 7\ndef run(): return own_helper.get()"
        ).run
    )
    del sys.modules["own_helper"]
    Path("own_helper.py").unlink()
    assert pickle.loads(payload)() == 7


def test_pickling_keeps_annotations_and_defers_a_missing_import(import_user_module):
    module = import_user_module(DEFERRED_MODULE + "def typed(x: int): pass")
    typed, annotated, optional = pickle.loads(
        serialize_task((module.typed, module.annotated, module.lazy_optional))
    )
    assert typed.__annotations__ == {"x": int}
    assert annotated.__annotations__ == {"x": "NDArray", "y": "Tensor", "return": "NDArray"}
    with pytest.raises(ModuleNotFoundError, match="missing_optional_package"):
        optional(use=True)


def test_cached_closure_is_pickled_and_still_caches():
    copy = pickle.loads(serialize_task(cache(lambda: object())))
    assert copy() is copy()


def test_cached_function_in_main_is_pickled_by_value(monkeypatch):
    script = ModuleType("__main__")
    exec("import functools\nby = 7\n@functools.cache\ndef read(): return by", vars(script))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "__main__", script)
        payload = serialize_task(script.read)
    assert pickle.loads(payload)() == 7


@pytest.mark.parametrize("jobs", [None, 1])
def test_unless_jobs_are_given_a_task_runs_in_the_caller(jobs):
    lock = threading.Lock()
    with Workers(jobs) as workers:
        assert workers.processes == 0
        assert (
            workers.map_in_processes(lambda item: (lock, get_pid(item)), "ab")
            == [(lock, os.getpid())] * 2
        )


@pytest.mark.slow
def test_pool_runs_tasks_and_recovers_from_a_killed_idle_process():
    with Workers(2) as workers:
        assert workers.processes == 2
        assert workers.map_in_processes(lambda item: item**2, range(9)) == [k**2 for k in range(9)]
        (first,) = workers.map_in_processes(get_pid, [0])
        assert first != os.getpid()
        psutil.Process(first).kill()
        assert first not in workers.map_in_processes(get_pid, range(4))
        wait_until(lambda: not psutil.pid_exists(first))
        with pytest.raises(InputError, match="a process died twice"):
            workers.map_in_processes(lambda item: os._exit(1), [0])


def test_remote_exception_is_reraised_with_its_traceback():
    class UnpicklableError(Exception):
        def __init__(self, one, two):  # Pickle cannot rebuild it.
            super().__init__(one + two)

    def raise_on_two(item):
        if item == 2:
            raise UnpicklableError(item, 1)

    caller, lock = os.getpid(), threading.Lock()
    with Workers(2) as workers:
        with pytest.raises(UnpicklableError, match="3") as raised:
            workers.map_in_processes(raise_on_two, range(4))
        assert raised.traceback[-1].name == "raise_on_two"
        remote_only_pattern = (
            r"but not when.*\nTraceback.*\n.*test_processes.py.*<lambda>(?s:.*)ZeroDivision"
        )
        with pytest.raises(InputError, match=remote_only_pattern):
            workers.map_in_processes(lambda item: 1 / (os.getpid() == caller), [0])
        with pytest.raises(InputError, match=r"cannot be pickled.*lock.*without jobs"):
            workers.map_in_processes(lambda item: lock.locked(), [0])


def test_recordings_are_written_once_and_mapped_and_a_change_stays_in_its_process(monkeypatch):
    class Recordings:
        pickle_count = 0

        def __init__(self, recordings):
            self.recordings = recordings

        def __reduce__(self):
            Recordings.pickle_count += 1
            return Recordings, (self.recordings,)

        def __call__(self, index):
            recording = self.recordings[index]
            recording[0] = -1
            return recording[1:].sum(), recording.flags.owndata, recording.ctypes.data % 64

    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").resolve()))
    task = Recordings([np.full(1001, float(k)) for k in range(3)])
    with Workers(2) as workers:
        for _ in range(3):
            assert workers.map_in_processes(task, range(3)) == [
                (1000 * k, False, 0) for k in range(3)
            ]
        assert Recordings.pickle_count == 1
        assert workers.map_in_processes(Recordings([np.ones(3)]), [0]) == [(2, False, 0)]
        assert len(list(Path("scratch").glob("kftune-*"))) == 1
    assert task.recordings[1][0] == 1
    assert not list(Path("scratch").glob("kftune-*"))


@pytest.mark.slow
def test_reused_pool_inherits_directory_environment_and_edits(import_user_module, monkeypatch):
    def read_environment(item):
        return Path.cwd().name, os.environ.get("UNITS"), import_module("own_module").by

    def collect_environments():
        with Workers(2) as workers:
            return set(workers.map_in_processes(read_environment, range(8)))

    monkeypatch.setitem(sys.modules, "blocked", None)
    file, directory = Path(import_user_module("by = 1").__file__), Path.cwd().name
    assert collect_environments() == {(directory, None, 1)}
    file.write_text("by = 22", encoding="utf-8")
    assert collect_environments() == {(directory, None, 22)}
    monkeypatch.setenv("UNITS", "feet")
    assert collect_environments() == {(directory, "feet", 22)}
    Path("other").mkdir()
    os.chdir("other")
    assert collect_environments() == {("other", "feet", 22)}


def test_long_tasks_run_concurrently_unless_they_hold_the_gil():
    barrier = threading.Barrier(2, timeout=90)
    with Workers(2) as workers:
        assert dict(
            workers.map_unordered(lambda item, inner: (barrier.wait(), inner.count)[1], "ab")
        ) == {
            0: 1,
            1: 1,
        }
        assert dict(
            workers.map_unordered(lambda item, inner: inner.count, "ab", holds_gil=True)
        ) == {
            0: 2,
            1: 2,
        }
