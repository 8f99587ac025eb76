"""Checkpoint overhead, scaling with problem size, and speed on a Dask cluster."""

from functools import partial

from benchmarks.measuring import measure_interleaved, measure_peak_allocation_mb, record_calls
from experiments.storage.checkpoint import Checkpoint
from kftune import load_config, simulate, sweep, tune
from tests.support.loopback_cluster import start_cluster


def measure():
    yield "checkpoints", measure_checkpoint_overhead(load_config("dg-180-nf1"))
    config = load_config("pn-30-nf4", {"scenario.range_km": 3, "ga.generations": 3})
    yield (
        "runs, 2,000 to 20,000",
        measure_scaling(lambda n: simulate(config.changed({"simulation.runs": 2000 * n}))),
    )
    yield (
        "population, 200 to 2,000",
        measure_scaling(lambda n: tune(config.changed({"ga.population": 200 * n}))),
    )
    tiny = config.changed({"scenario.range_km": 1, "ga.population": 4, "simulation.runs": 2})
    yield (
        "generations, 300 to 3,000",
        measure_scaling(lambda n: tune(tiny.changed({"ga.generations": 300 * n}))),
    )
    yield (
        "cells, 6 to 60",
        measure_scaling(lambda n: sweep("tune", config, {"simulation.seed": range(6 * n)})),
    )
    longer = config.changed({"ga.generations": 30})
    grid = partial(sweep, "tune", longer, {"simulation.seed": range(12)})
    with start_cluster(2) as (address, _):
        threads, dask = measure_interleaved(
            partial(grid, jobs=2), partial(grid, scheduler=address), rounds=1
        )
    yield "a sweep on two Dask workers", f"{threads / dask:.0%} of the speed of two threads"


def measure_checkpoint_overhead(config):
    with record_calls(Checkpoint, "_save") as saves, record_calls(Checkpoint, "put") as puts:
        seconds = tune(config, out="checkpointed").search_seconds
    return (
        f"{sum(elapsed for elapsed, _ in saves + puts) / seconds:.1%} of a {seconds:.0f} s search"
    )


def measure_scaling(work):
    """Report the time ratio and the memory of `work(10)` against `work(1)`."""
    workloads = partial(work, 1), partial(work, 10)
    small_seconds, large_seconds = measure_interleaved(*workloads, rounds=1)
    small_megabytes, large_megabytes = map(measure_peak_allocation_mb, workloads)
    return (
        f"{large_seconds / small_seconds:.1f}x the time; "
        f"{small_megabytes:.0f} to {large_megabytes:.0f} MB allocated"
    )
