"""Local task execution: in the calling thread, or on joblib's threads and processes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache, cached_property, partial
from numbers import Integral
from typing import Any, Self

lazy from joblib import Parallel, cpu_count, delayed
lazy from joblib.parallel import ThreadingBackend

from tuner.runtime.errors import InputError
lazy from tuner.runtime.parallel.processes import ProcessPool
lazy from tuner.runtime.parallel.serialization import RemoteFailure

type Task[Item, Value] = Callable[[Item, Workers], Value]


MAX_JOBS = 1_024


class TaskCancelledError(Exception):
    """Raised in a running task whose result is no longer needed."""


class Workers:
    """Runs tasks on `jobs` threads (None: every core), inside a `with` block.

    A task is called with its item, and with the workers for its own subtasks. `processes` is the
    number of processes that `map_in_processes` uses: 0, unless `jobs` is explicitly above 1.
    """

    in_process = True

    def __init__(self, jobs: int | None = 1) -> None:
        if jobs is not None and not (isinstance(jobs, Integral) and 1 <= jobs <= MAX_JOBS):
            raise InputError(f"jobs is {jobs!r}, and must be an integer from 1 to {MAX_JOBS}")
        self._jobs = int(jobs or 0)
        self.processes = self._jobs if self._jobs > 1 else 0
        self.mismatches: set[str] = set()
        self._closed = threading.Event()
        self._exit_stack = ExitStack()
        self._threads: Any = None
        self._pool: Any = None

    @cached_property
    def count(self) -> int:
        """The number of threads."""
        return self._jobs or _count_cores()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._exit_stack.close()

    def raise_if_cancelled(self) -> None:
        """Raise `TaskCancelledError` if the `with` block has ended. Long tasks poll this."""
        if self._closed.is_set():
            raise TaskCancelledError

    def map[Item, Value](self, task: Task[Item, Value], items: Sequence[Item]) -> list[Value]:
        """Run short tasks, and return their values in order.

        `Parallel` polls every 10 ms, which is as long as a generation, so this submits to its
        thread pool directly. The calling thread runs tasks too, to avoid wake-up latency.
        """
        if len(items) == 1 or self.count == 1:
            return [task(item, self) for item in items]
        if self._threads is None:
            self._threads = ThreadingBackend()
            self._threads.configure(self.count)
            self._exit_stack.callback(self._threads.terminate)
        futures: list[Future[Value]] = [Future() for _ in items]
        queue = deque(zip(items, futures, strict=True))
        drain = partial(_process_queue, queue, task, self._create_serial_workers())
        for _ in range(min(self.count, len(items)) - 1):
            self._threads.submit(drain)
        drain()
        return [future.result() for future in futures]

    def map_in_processes[Item, Value](
        self, task: Callable[[Item], Value], items: Sequence[Item]
    ) -> list[Value]:
        """Map a task that holds the GIL: in worker processes if any, or else in the caller.

        `task` is serialized once, so it must not be mutated between calls.
        """
        self.raise_if_cancelled()
        if not (self.processes and items):
            return [task(item) for item in items]
        values = self._map_remotely(task, items)
        for item, value in zip(items, values, strict=True):
            if isinstance(value, RemoteFailure):
                value.raise_locally(task, item)
        return values

    def map_unordered[Item, Value](
        self, task: Task[Item, Value], items: Sequence[Item], *, holds_gil: bool = False
    ) -> Iterator[tuple[int, Value]]:
        """Run long tasks, and yield `(index, value)` in order of completion.

        Each task gets one thread. If that would leave most threads idle, or if `holds_gil`, the
        tasks run sequentially instead, and each may use all the threads.
        """
        if holds_gil or len(items) == 1 or self.count == 1 or 2 * len(items) <= self.count:
            threaded_count = 0
        elif len(items) % self.count == 1:  # The last would have one thread, and the rest idle.
            threaded_count = len(items) - 1
        else:
            threaded_count = len(items)
        if threaded_count:
            serial_workers = self._create_serial_workers()
            pool = Parallel(self.count, backend="threading", return_as="generator_unordered")
            call = delayed(
                lambda k: (k, _run_into_future(Future(), task, items[k], serial_workers))
            )
            for index, future in self._close_on_exit(pool(map(call, range(threaded_count)))):
                yield index, future.result()
        for index in range(threaded_count, len(items)):
            yield index, task(items[index], self)

    def _map_remotely[Item, Value](
        self, task: Callable[[Item], Value], items: Sequence[Item]
    ) -> list[Any]:
        """Return each item's value, or its `RemoteFailure`, from worker processes."""
        if self._pool is None:
            self._pool = ProcessPool(self.processes)
            self._exit_stack.callback(self._pool.close)
        return list(self._pool.map(task, items))

    def _create_serial_workers(self) -> Workers:
        """Return single-threaded workers that are cancelled together with these."""
        workers = Workers(1)
        workers._closed = self._closed
        return workers

    def _close_on_exit(self, results: Any) -> Iterator[Any]:
        """Close joblib's generator at the end of the `with` block, without its warning."""

        def stop_generator() -> None:
            with suppress(TaskCancelledError):
                results.throw(TaskCancelledError)

        self._exit_stack.callback(stop_generator)
        return iter(results)


@cache
def _count_cores() -> int:
    return int(cpu_count())  # joblib's count respects a container's CPU quota.


def _process_queue[Item, Value](
    queue: deque[tuple[Item, Future[Value]]], task: Task[Item, Value], workers: Workers
) -> None:
    with suppress(IndexError):  # The queue is empty.
        while True:
            item, future = queue.popleft()
            _run_into_future(future, task, item, workers)


def _run_into_future[Item, Value](
    future: Future[Value], task: Task[Item, Value], item: Item, workers: Workers
) -> Future[Value]:
    """Store the task's outcome in `future`. joblib would drop an exception's traceback."""
    try:
        future.set_result(task(item, workers))
    except Exception as error:
        future.set_exception(error)
    return future
