"""A pool of joblib processes, for tasks that hold the GIL."""

import gc
import math
import mmap
import os
import signal
import sys
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from pickle import PickleBuffer
from tempfile import gettempdir
from typing import Any, NamedTuple

from joblib import Parallel, delayed
from joblib.externals.loky import process_executor
from joblib.externals.loky.backend import resource_tracker

from tuner.runtime.errors import InputError
from tuner.runtime.parallel.serialization import (
    deserialize_task,
    run_capturing_failure,
    serialize_task,
)
from tuner.runtime.user_code import is_user_module

IDLE_TIMEOUT_SECONDS = 60  # joblib keeps its processes this long, for the next study.
ALIGNMENT = 64  # Bytes. An array's alignment can change how its sums are rounded.


class ProcessPool:
    """A pool of `count` processes. A task is sent once, as a file that they memory-map."""

    def __init__(self, count: int) -> None:
        self._task: object = None
        self._task_file: _TaskFile | None = None
        self._parallel = Parallel(
            count,
            backend="loky",
            batch_size=1,
            idle_worker_timeout=IDLE_TIMEOUT_SECONDS,
            initializer=_initialize_worker,
            initargs=(_get_inherited_state(),),  # joblib reuses processes if these are equal.
        )

    def close(self) -> None:
        """Delete the task's file."""
        if self._task_file:
            self._task_file.delete()
        self._task = self._task_file = None

    def map(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return the value of `task`, or a `RemoteFailure`, for each item."""
        if task is not self._task:
            self.close()
            self._task, self._task_file = task, _TaskFile.write(task)
        with suppress(BrokenProcessPool):  # Retry once: an idle process may have died.
            return self._dispatch(items)
        try:
            return self._dispatch(items)
        except BrokenProcessPool:
            raise InputError(
                "a process died twice while it ran the function, which may have crashed or run "
                "out of memory. Reduce jobs, or omit it to run in this process"
            ) from None

    def _dispatch(self, items: Sequence[Any]) -> list[Any]:
        return list(
            self._parallel(delayed(_run_in_worker)(self._task_file, item) for item in items)
        )


class _TaskFile(NamedTuple):
    """A file with a pickle and its out-of-band buffers, each located by `(offset, length)`."""

    path: str
    segments: tuple[tuple[int, int], ...]

    @classmethod
    def write(cls, task: object) -> _TaskFile:
        arrays: list[PickleBuffer] = []
        payload = serialize_task(task, arrays.append)
        path, segments = Path(gettempdir(), f"kftune-{uuid.uuid4().hex}"), []
        resource_tracker.register(str(path), "file")  # Deletes the file if this process is killed.
        try:
            path.touch(0o600, exist_ok=False)
            with path.open("wb") as file:
                for segment in (memoryview(payload), *(array.raw() for array in arrays)):
                    file.write(bytes(-file.tell() % ALIGNMENT))
                    segments.append((file.tell(), file.write(segment)))
        except OSError as error:
            cls(str(path), ()).delete()
            raise InputError(
                f"{path.parent}: the function and its data cannot be written there for other "
                f"processes: {error.strerror}. Set TMPDIR to another directory, or omit jobs"
            ) from None
        return cls(str(path), tuple(segments))

    def read(self) -> Any:
        with Path(self.path).open("rb") as file:  # The mapping is copy-on-write.
            contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        payload, *arrays = (contents[offset : offset + length] for offset, length in self.segments)
        return deserialize_task(payload, arrays)

    def delete(self) -> None:
        with suppress(OSError):  # Windows cannot delete a mapped file; the tracker does at exit.
            Path(self.path).unlink(missing_ok=True)
            resource_tracker.unregister(self.path, "file")


def _get_inherited_state() -> object:
    """Return the state that a worker process inherits, which may be stale in a later study."""
    modification_times = {}
    for module in filter(is_user_module, list(sys.modules.values())):
        with suppress(OSError):
            modification_times[module.__name__] = Path(str(module.__file__)).stat().st_mtime_ns
    return str(Path.cwd()), list(sys.path), dict(os.environ), modification_times


def _initialize_worker(inherited_state: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    gc.set_threshold(50_000)  # Garbage collection during imports takes 20% of the startup time.
    # loky counts mapped recordings as a memory leak, and would restart the process.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf


_read_cached = lru_cache(maxsize=1)(_TaskFile.read)


def _run_in_worker(file: _TaskFile, item: Any) -> Any:
    value = run_capturing_failure(_read_cached(file), item)
    sys.stdout.flush()
    return value
