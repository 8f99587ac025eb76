"""A complete search: speed against the baseline program, on two cores, and its time profile."""

import numpy as np

from benchmarks.baseline import run_baseline_search
from benchmarks.measuring import measure_call, measure_interleaved, record_calls
from engagement.kernel import flights
from engagement.kernel.lanes import VECTORS_PER_ROW, get_lane_count
from engagement.kernel.loop import STEPS_BETWEEN_COMPACTIONS
from engagement.problem import FactorProblem
from kftune import load_config
from tuner.runtime.parallel.workers import Workers
from tuner.study.repeats import create_search_plans
from tuner.study.search import run_search

PAPER_SETTINGS = {"search.final": False}


def run_benchmark_search(config, jobs):
    problem = FactorProblem(config, single_precision=config.search.single_precision)
    with Workers(jobs) as workers:
        return run_search(create_search_plans(problem, config)[0], workers)


def measure_baseline_search(config):
    """Return the baseline program's seconds and step count, excluding compilation."""
    run_baseline_search(config.changed({"ga.population": 4, "ga.generations": 1}))
    return measure_call(lambda: run_baseline_search(config))


def format_lane_utilization(tasks):
    """Report the fraction of lane steps that belong to active flights, from tasks' outcomes."""
    useful_steps = total_steps = 0
    lanes_per_vector = get_lane_count(np.float32) // VECTORS_PER_ROW
    for _, outcomes in tasks:
        steps = np.sort(outcomes["steps"], axis=None)
        compactions = np.arange(0, steps[-1], STEPS_BETWEEN_COMPACTIONS)
        active_counts = len(steps) - np.searchsorted(steps, compactions, "right")
        lanes = np.ceil(active_counts / lanes_per_vector) * lanes_per_vector
        useful_steps += steps.sum()
        total_steps += lanes.sum() * STEPS_BETWEEN_COMPACTIONS
    return f"{useful_steps / total_steps:.0%} of lane steps useful"


def measure():
    for preset in ("pn-30-nf2", "pn-30-nf4", "dg-180-nf1", "dg-180-nf2"):
        yield preset, compare_with_baseline(load_config(preset, PAPER_SETTINGS))
    large = load_config("pn-30-nf4", PAPER_SETTINGS | {"ga.population": 256, "ga.generations": 2})
    yield "population 256", profile_search(large)
    nondefault_settings = PAPER_SETTINGS | {
        "scenario.range_km": 7,
        "scenario.heading_deg": 75,
        "simulation.runs": 7,
        "ga.population": 21,
    }
    yield (
        "7 km, 7 runs, population 21",
        profile_search(load_config("dg-180-nf2", nondefault_settings)),
    )


def compare_with_baseline(config):
    """Time kftune before and after the baseline program, to cancel drift."""
    double = config.changed({"search.single_precision": False})
    first, first_double = run_benchmark_search(config, None), run_benchmark_search(double, None)
    baseline_seconds, baseline_steps = measure_baseline_search(config)
    kftune_seconds = (first.seconds + run_benchmark_search(config, None).seconds) / 2
    double_seconds = (first_double.seconds + run_benchmark_search(double, None).seconds) / 2
    speedup_per_step = (baseline_seconds / baseline_steps) / (kftune_seconds / first.steps)
    return (
        f"{kftune_seconds:.2f} s; "
        f"{baseline_seconds / kftune_seconds:.1f}x the straightforward program "
        f"({speedup_per_step:.1f}x a step); "
        f"{baseline_seconds / double_seconds:.1f}x in double precision"
    )


def profile_search(config):
    serial_seconds, parallel_seconds = measure_interleaved(
        lambda: run_benchmark_search(config, 1), lambda: run_benchmark_search(config, 2), rounds=2
    )
    with record_calls(flights, "advance") as calls:
        seconds = run_benchmark_search(config, 1).seconds
    with record_calls(flights, "_run_task") as tasks:
        run_benchmark_search(config, 2)
    kernel_fraction = sum(elapsed for elapsed, _ in calls) / seconds
    return (
        f"two cores {serial_seconds / parallel_seconds:.2f}x one; "
        f"kernel {kernel_fraction:.0%} of the time; {format_lane_utilization(tasks)}"
    )
