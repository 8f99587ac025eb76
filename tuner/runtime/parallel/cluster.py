"""Task execution on a Dask cluster, through its public `Client`."""

import itertools
import operator
import pkgutil
import queue
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

lazy from dask.task_spec import Task as DaskTask
lazy from distributed import Client, KilledWorker, get_client, get_worker

from tuner.runtime.build import BuildInfo, format_build_differences
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.serialization import (
    deserialize_task,
    run_capturing_failure,
    serialize_task,
)
from tuner.runtime.parallel.workers import Task, TaskCancelledError, Workers

CONNECT_TIMEOUT_SECONDS = 4
HEARTBEAT_TIMEOUT_SECONDS = 20  # A scheduler that is unresponsive for this long has failed.
HEARTBEAT_INTERVAL_SECONDS = 1.0
MAX_PENDING_TASKS = 2_000  # A backlog keeps late workers busy, and an adaptive cluster growing.
LARGE_TASK_BYTES = 100_000  # A larger task is sent once, not with each item.
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
REMOTE_ENTRY_POINT = f"{__name__}:_run_remotely"


class ClusterWorkers(Workers):
    """Runs tasks on a Dask scheduler, given as an address, a `Client` or a cluster.

    Each worker also calls `build`. A different source or Python version is an error, and other
    differences go in `mismatches`. With no worker, it calls `log_message` once and waits.
    """

    in_process = False

    def __init__(
        self, scheduler: Any, build: Callable[[], BuildInfo], log_message: Callable[[str], None]
    ) -> None:
        super().__init__()
        self.processes = 1
        self._build, self._log_message = build, log_message
        self._serialized_build = serialize_task(build)
        self._client = self._connect(scheduler)
        self._last_response_time, self._thread_count = time.monotonic(), -1
        self._wrapped_task: tuple[object, Any] = (None, None)
        self._large_task: tuple[object, Any] = (None, None)
        first_response = threading.Event()
        threading.Thread(target=self._poll_heartbeat, args=(first_response,), daemon=True).start()
        first_response.wait(CONNECT_TIMEOUT_SECONDS)

    def map[Item, Value](self, task: Task[Item, Value], items: Sequence[Item]) -> list[Value]:
        """Run short tasks, and return their values in order."""
        values = dict(self._submit_all(task, items))
        return [values[index] for index in range(len(items))]

    def map_unordered[Item, Value](
        self, task: Task[Item, Value], items: Sequence[Item], *, holds_gil: bool = False
    ) -> Iterator[tuple[int, Value]]:
        """Send each item as one Dask task. A single item runs locally, and sends its subtasks."""
        if len(items) == 1:
            return iter([(0, task(items[0], self))])
        if items and len(serialize_task(items[0])) >= LARGE_TASK_BYTES:
            # Data that the items share is then sent once.
            return self._submit_all(partial(_run_at_index, task, items), range(len(items)))
        return self._submit_all(task, items)

    def _map_remotely[Item, Value](
        self, task: Callable[[Item], Value], items: Sequence[Item]
    ) -> list[Any]:
        if self._wrapped_task[0] is not task:
            self._wrapped_task = task, partial(_run_capturing_failure, task)
        return self.map(self._wrapped_task[1], items)

    def _connect(self, scheduler: Any) -> Any:
        try:
            is_client = isinstance(scheduler, Client)  # Resolves the lazy import.
        except ImportError:
            raise InputError('a scheduler needs Dask: install "kftune[dask]"') from None
        if is_client:
            if scheduler.status != "running":
                raise InputError(f"the Dask client is {scheduler.status}, not running")
            return scheduler
        address = getattr(scheduler, "scheduler_address", scheduler)
        if not (isinstance(address, str) and address.strip()):
            raise InputError(f"scheduler is {scheduler!r}, and must be an address or a Dask Client")
        connected: Future[Any] = Future()

        def connect() -> None:  # Dask's timeout does not fire if the scheduler hangs.
            try:
                connected.set_result(
                    Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
                )
            except Exception as error:
                connected.set_exception(error)

        threading.Thread(target=connect, daemon=True).start()
        try:
            client = connected.result(2 * CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError, TypeError) as error:
            cause = str(error) or "the connection timed out"
            raise InputError(f"no Dask scheduler answers at {address}: {cause}") from None

        def close() -> None:
            with suppress(Exception):  # A lost scheduler has been reported already.
                client.close(timeout=CONNECT_TIMEOUT_SECONDS)

        self._exit_stack.callback(close)
        return client

    def _poll_heartbeat(self, responded: threading.Event) -> None:
        """Poll the scheduler's thread counts, on a separate thread because a request can hang."""
        while not self._closed.is_set():
            with suppress(Exception):  # Any failure counts as a missed heartbeat.
                threads = self._client.nthreads()
                self._thread_count, self.processes = sum(threads.values()), len(threads) or 1
                self._last_response_time, self.count = time.monotonic(), self._thread_count or 1
                responded.set()
            self._closed.wait(HEARTBEAT_INTERVAL_SECONDS)

    def _submit_all[Item, Value](
        self, task: Task[Item, Value], items: Sequence[Item]
    ) -> Iterator[tuple[int, Value]]:
        unsubmitted = enumerate(items)
        finished, results = queue.SimpleQueue[Any](), queue.SimpleQueue[Any]()
        pending: dict[str, tuple[int, Any]] = {}
        threading.Thread(target=_fetch_results, args=(finished, results), daemon=True).start()
        try:
            payload = self._serialize_or_upload(task)
            for _ in items:
                for index, item in itertools.islice(unsubmitted, MAX_PENDING_TASKS - len(pending)):
                    key = f"kftune-{uuid.uuid4().hex}"
                    pending[key] = index, self._submit(key, payload, serialize_task(item))
                    pending[key][1].add_done_callback(finished.put)
                key, failure, outcome = self._wait_for_result(results)
                if failure:
                    raise _convert_failure(failure) from None
                self._record_build_mismatch(outcome[1])
                yield pending.pop(key)[0], outcome[0]
        finally:
            finished.put(None)
            for _, future in pending.values():
                future.release()

    def _submit(self, key: str, task: Any, item: bytes) -> Any:
        """Submit a task that names kftune only as text: a worker without it would crash on load."""
        entry = DaskTask(None, pkgutil.resolve_name, REMOTE_ENTRY_POINT)
        arguments = key, task, item, self._serialized_build, PYTHON_VERSION, self._build()
        return self._client.submit(operator.call, entry, *arguments, key=key)

    def _serialize_or_upload(self, task: object) -> Any:
        if self._large_task[0] is not task:
            if len(payload := serialize_task(task)) < LARGE_TASK_BYTES:
                return payload
            with warnings.catch_warnings():  # Dask advises sending it only once, as this does.
                warnings.filterwarnings("ignore", "Sending large graph")
                self._large_task = task, self._client.submit(bytes, payload, pure=False)
        return self._large_task[1]

    def _wait_for_result(self, results: queue.SimpleQueue[Any]) -> Any:
        """Return the next entry of `results`, or raise if the scheduler stops responding."""
        has_logged, unresponsive_seconds = False, 0.0
        while True:
            last_response = self._last_response_time
            with suppress(queue.Empty):
                return results.get(timeout=HEARTBEAT_INTERVAL_SECONDS)
            # Count heartbeats, so that a suspension of this machine causes no timeout.
            unresponsive_seconds += HEARTBEAT_INTERVAL_SECONDS
            if self._last_response_time != last_response:
                unresponsive_seconds = 0
            if unresponsive_seconds >= HEARTBEAT_TIMEOUT_SECONDS:
                raise InputError(
                    "the Dask cluster failed: its scheduler did not respond for "
                    f"{HEARTBEAT_TIMEOUT_SECONDS} s"
                )
            if self._thread_count == 0 and not has_logged:
                self._log_message(
                    "The Dask scheduler has no workers yet. Waiting for one; Ctrl-C stops."
                )
            has_logged = self._thread_count == 0

    def _record_build_mismatch(self, build: BuildInfo) -> None:
        if mismatch := format_build_differences(build, self._build()):
            self.mismatches.add(f"A Dask worker differs from this machine: {mismatch}.")


def _fetch_results(finished: queue.SimpleQueue[Any], results: queue.SimpleQueue[Any]) -> None:
    """Fetch the results of `finished` futures. This has its own thread, because it can hang."""
    while (future := finished.get()) is not None:
        try:
            results.put((future.key, None, future.result()))
        except BaseException as error:
            results.put((future.key, error, None))


def _convert_failure(failure: BaseException) -> BaseException:
    """Convert a cluster failure to an `InputError`. A task's own exception is unchanged."""
    if isinstance(failure, ImportError) and not hasattr(failure, "__notes__"):
        return InputError(
            f"a Dask worker cannot import kftune: {failure}. Start the workers in an environment "
            f"like this one, with Python {PYTHON_VERSION}"
        )
    if hasattr(failure, "__notes__") or not isinstance(
        failure, KilledWorker | CancelledError | OSError
    ):
        return failure
    return InputError("the Dask cluster failed: " + str(failure).partition("\n")[0])


class _InlineWorkers(Workers):
    """Runs subtasks inline. Dask cannot stop a running task, so this polls for cancellation."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self._key, self._last_poll_time = key, time.monotonic()

    def raise_if_cancelled(self) -> None:
        """Raise `TaskCancelledError` once the scheduler has dropped the task."""
        if time.monotonic() - self._last_poll_time > 2 * HEARTBEAT_INTERVAL_SECONDS:
            active_keys = get_client().processing([get_worker().address]).values()
            self._last_poll_time = time.monotonic()
            if not any(self._key in keys for keys in active_keys):
                raise TaskCancelledError


def _run_at_index[Item, Value](
    task: Task[Item, Value], items: Sequence[Item], index: int, workers: Workers
) -> Value:
    return task(items[index], workers)


def _run_capturing_failure(task: Callable[[Any], object], item: object, workers: Workers) -> Any:
    return run_capturing_failure(task, item)


# A worker receives the same task many times.
_deserialize_cached = lru_cache(maxsize=2)(deserialize_task)


def _run_remotely(
    key: str, task: bytes, item: bytes, builder: bytes, python: str, client_build: BuildInfo
) -> Any:
    if python != PYTHON_VERSION:  # Loading another version's bytecode would crash the worker.
        raise InputError(
            f"a Dask worker runs Python {PYTHON_VERSION}, and this is Python {python}. "
            f"Functions cannot be sent between versions: start the workers with Python {python}"
        )
    build = deserialize_task(builder)()
    if build["source"] != client_build["source"]:
        mismatch = format_build_differences(build, client_build)
        raise InputError(f"a Dask worker has another kftune installed: {mismatch}")
    return _deserialize_cached(task)(deserialize_task(item), _InlineWorkers(key)), build
