"""Timing and memory."""

import statistics
import subprocess
import time
import tracemalloc
from contextlib import contextmanager, suppress
from unittest import mock

import psutil


def measure_call(work):
    """Call `work` once, and return its wall time in seconds and its result."""
    started = time.perf_counter()
    value = work()
    return time.perf_counter() - started, value


def measure_interleaved(*workloads, rounds=5):
    """Return each workload's median seconds, after a warm-up, interleaved to cancel drift."""
    times = [[] for _ in workloads]
    for _ in range(rounds + 1):
        for work, seconds in zip(workloads, times, strict=True):
            seconds.append(measure_call(work)[0])
    return [statistics.median(seconds[1:]) for seconds in times]


@contextmanager
def record_calls(owner, name):
    """Collect the seconds and the value of each call to `owner.name`."""
    original, calls = getattr(owner, name), []

    def record_call(*arguments, **options):
        calls.append(call := measure_call(lambda: original(*arguments, **options)))
        return call[1]

    with mock.patch.object(owner, name, record_call):
        yield calls


def measure_peak_allocation_mb(work):
    """Return the peak memory that Python and numpy allocate during `work`, in MB."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure_process(command, **options):
    """Run `command`, and return its wall time in seconds and its peak resident memory in MB."""
    started, peak = time.perf_counter(), 0
    redirections = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, **redirections, **options) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.005 + (time.perf_counter() - started) / 1000)
        if process.returncode:
            raise RuntimeError(f"{command} exited with {process.returncode}")
    return time.perf_counter() - started, peak / 1e6
