"""The framework's overhead per call of a user's function, and the speedup on two cores."""

import itertools
import os
import runpy
import statistics
import uuid
from functools import partial
from unittest import mock

import numpy as np

from benchmarks.measuring import measure_call, measure_interleaved
from kftune import Problem, load_config, tune
from tests.support.helpers import ROOT, XY_PARAMETERS

LONG_BUDGET = 14_000


def measure():
    for method in ("frugal", "ga"):
        yield f"added to each call, {method}", measure_overhead(method)
    example = runpy.run_path(str(ROOT / "examples" / "constant_velocity.py"))["problem"]
    long_study = load_config(example, {"search.budget": LONG_BUDGET})
    yield "FilterPy on two cores, the default study", measure_parallel_speedup(example, rounds=3)
    yield (
        "FilterPy on two cores, a study of about 10 s",
        measure_parallel_speedup(long_study, rounds=1),
    )


def measure_overhead(method):
    """Report the time of `tune`, validation included, less that of as many direct calls."""
    calls = itertools.count()

    def compute_cost(p, rng):
        next(calls)
        return (p["x"] - rng.random()) ** 2

    study = partial(
        tune, load_config(Problem(compute_cost, XY_PARAMETERS), {"search.method": method}), jobs=1
    )
    study()
    count, p, rng = next(calls), {"x": 0.0}, np.random.default_rng(0)
    study_seconds, bare_seconds = measure_interleaved(
        study, lambda: [compute_cost(p, rng) for _ in range(count)], rounds=9
    )
    return f"{(study_seconds - bare_seconds) / count * 1e6:.1f} microseconds, over {count:,} calls"


def measure_parallel_speedup(problem, rounds):
    """Report the speedup with cold worker processes, which import FilterPy, and with warm ones."""
    run_serial, run_parallel = (partial(tune, problem, jobs=jobs) for jobs in (1, 2))
    # A changed environment forces new worker processes.
    with mock.patch.dict(os.environ, BENCHMARK=uuid.uuid4().hex):
        cold_seconds = measure_call(run_parallel)[0]
        warm_seconds = statistics.median(measure_call(run_parallel)[0] for _ in range(rounds))
    serial_seconds = statistics.median(measure_call(run_serial)[0] for _ in range(rounds))
    return (
        f"{serial_seconds:.1f} s serial; {serial_seconds / cold_seconds:.2f}x with cold workers, "
        f"and {serial_seconds / warm_seconds:.2f}x with warm ones"
    )
