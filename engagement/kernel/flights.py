"""Batched simulation of cases over noisy runs: the entry point of every engagement result."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from engagement.kernel.initialization import (
    Cases,
    build_constants,
    build_initial_states,
    cast_constants,
    compute_range_gains,
)
from engagement.kernel.lanes import (
    FLIGHT_DTYPE,
    STATE_ROW_COUNT,
    Precision,
    get_lane_count,
    pack_flights,
)
from engagement.kernel.loop import advance
from engagement.kernel.noise import BLOCK_STEPS, Noise
from engagement.kernel.outcome import OUTCOME_DTYPE, Runs
from engagement.model.parameters import Engagement, Simulation
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

# These bound a task's memory, and keep each compiled call short enough for Ctrl-C.
MAX_TASK_FLIGHTS = 4_096
MAX_TASK_RUNS = 64
# About one millisecond: smaller tasks do not amortize the dispatch to a thread.
MIN_TASK_STEPS = 150_000
TYPICAL_CLOSING_SPEED_MPS = 600
NOISE_COST_IN_FLIGHTS = 4  # Generating one run's noise costs as much as this many flights.
TASKS_PER_PROGRESS_UPDATE = 32


class FlightTask(NamedTuple):
    """One task's flights: the Cartesian product of `cases` and `runs`."""

    cases: Cases
    runs: range
    precision: Precision


def simulate_flights(
    model: Engagement,
    cases: Cases,
    noise: Noise,
    workers: Workers | None = None,
    progress: Callable[[float], None] | None = None,
    precision: Precision = np.float64,
) -> Runs:
    """Simulate each case on each run of `noise`, and return results indexed [case, run].

    The results are independent of `workers` and of the other cases in the batch.
    """
    workers = workers or Workers()
    outcomes = np.empty((len(cases), len(noise.runs)), OUTCOME_DTYPE)
    task_slices = _partition_flights(
        model, cases, len(noise.runs), workers.count, get_lane_count(precision)
    )
    tasks_per_batch = TASKS_PER_PROGRESS_UPDATE * workers.count
    for start in range(0, len(task_slices), tasks_per_batch):
        batch = task_slices[start : start + tasks_per_batch]
        tasks = [FlightTask(cases[rows], noise.runs[runs], precision) for rows, runs in batch]
        results = workers.map(partial(_run_task, model, noise), tasks)
        for task_slice, values in zip(batch, results, strict=True):
            outcomes[task_slice] = values
        if progress:
            progress((start + len(batch)) / len(task_slices))
    return Runs.from_outcomes(outcomes)


@cache
def load_kernel(precision: Precision) -> None:
    """Compile the kernel, or load it from the cache."""
    model = Engagement(simulation=Simulation(time_limit_s=0.01))
    simulate_flights(model, Cases.from_model(model), Noise(0, Purpose.FIT, 1), precision=precision)


def record_trajectory(
    model: Engagement, case: Cases, noise: Noise, max_samples: int
) -> tuple[FloatArray, np.ndarray]:
    """Simulate one case on the first run of `noise`, recording up to `max_samples` steps.

    Returns the evenly spaced times and the FLIGHT record after each. The final step is included.
    """
    task = FlightTask(case[:1], noise.runs[:1], np.float64)
    steps = int(_run_task(model, noise, task, Workers())["steps"].item())
    sampled_steps = np.unique(np.linspace(0, steps - 1, max_samples).round().astype(int))
    block_indices, block_offsets = np.divmod(sampled_steps, BLOCK_STEPS)
    trace = np.empty((BLOCK_STEPS, STATE_ROW_COUNT))
    states = [
        trace[block_offsets[block_indices == block]]
        for block in _iter_blocks(model, noise, task, np.empty(1, OUTCOME_DTYPE), trace)
    ]
    times = (sampled_steps + 1) * model.simulation.time_step_s
    return times, np.concatenate(states).view(FLIGHT_DTYPE)[:, 0]


def _partition_flights(
    model: Engagement, cases: Cases, run_count: int, thread_count: int, lane_count: int
) -> list[tuple[slice, slice]]:
    """Partition [case, run] into balanced tasks, by run first so that noise is generated once."""
    if not len(cases):
        return []
    flight_time_s = cases.range_km.mean() * 1000 / TYPICAL_CLOSING_SPEED_MPS
    flight_equivalents = run_count * (len(cases) + NOISE_COST_IN_FLIGHTS)
    steps = flight_equivalents * flight_time_s / model.simulation.time_step_s
    half_bundles = 2 * flight_equivalents // lane_count  # A smaller task is hardly faster.
    busy_threads = max(1, min(thread_count, int(steps / MIN_TASK_STEPS), half_bundles))

    runs_per_task = min(max(MAX_TASK_FLIGHTS // len(cases), 1), MAX_TASK_RUNS)
    tasks_per_thread = math.ceil(run_count / runs_per_task / busy_threads)
    run_groups = min(run_count, busy_threads * tasks_per_thread)
    edges = [run_count * group // run_groups for group in range(run_groups + 1)]

    # Assign cases round-robin, so that each task has both short and long flights.
    memory_groups = math.ceil(len(cases) / MAX_TASK_FLIGHTS)
    thread_groups = min(busy_threads // run_groups, len(cases))
    case_groups = max(memory_groups, thread_groups)
    return [
        (slice(first, None, case_groups), slice(start, stop))
        for start, stop in itertools.pairwise(edges)
        for first in range(case_groups)
    ]


@np.errstate(all="ignore")  # With NUMBA_DISABLE_JIT, numpy would warn of each run that overflows.
def _run_task(model: Engagement, noise: Noise, task: FlightTask, workers: Workers) -> np.ndarray:
    cases, runs = task.cases, task.runs
    outcomes = np.empty(len(runs) * len(cases), OUTCOME_DTYPE)
    empty_trace = np.empty((0, STATE_ROW_COUNT))
    for _ in _iter_blocks(model, noise, task, outcomes, empty_trace):
        workers.raise_if_cancelled()
    return outcomes.reshape(len(runs), len(cases)).T


def _iter_blocks(
    model: Engagement, noise: Noise, task: FlightTask, outcomes: np.ndarray, trace: FloatArray
) -> Iterator[int]:
    """Call the kernel until every flight has ended, yielding the block index after each call."""
    cases, runs, precision = task
    bundles, rows = pack_flights(build_initial_states(model, cases, len(runs)), precision)
    outcomes = outcomes.view(np.recarray)  # Attribute access also with NUMBA_DISABLE_JIT.
    c = cast_constants(build_constants(model), precision)
    gains, active_count = compute_range_gains(model), len(outcomes)
    for block, draws in enumerate(noise.generate_blocks(runs)):
        step = block * BLOCK_STEPS
        block_gains: Any = gains[step : step + BLOCK_STEPS].astype(precision, copy=False)
        active_count = advance(
            bundles, rows, active_count, c, step, draws, block_gains, outcomes, trace
        )
        yield block
        if not active_count:
            return
