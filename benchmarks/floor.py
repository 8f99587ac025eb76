"""A lower bound on the step's time: its compiled operations at the CPU's peak throughput."""

import re
from collections import Counter

import numpy as np
from numba import njit

from benchmarks.measuring import measure_interleaved
from engagement.kernel.initialization import (
    Cases,
    build_constants,
    build_initial_states,
    cast_constants,
)
from engagement.kernel.lanes import pack_flights
from engagement.kernel.step import Constants, advance_one_step
from engagement.model.kalman import INITIAL_GAIN
from tuner.runtime.jit.compiler import JIT_OPTIONS, register_kernel_functions

OPERATIONS = {
    "multiply-add": r"= fmul .*<(\d+) x",
    "division": r"= fdiv .*<(\d+) x",
    "root": r"call .*@llvm\.sqrt\.v(\d+)",
}
STAGE_LOOPS = {"pn": 9, "dg": 12}


def compile_step(model, precision):
    """Return the LLVM IR and the assembly of one step, specialized to the model's law."""
    register_kernel_functions()
    is_dg = model.guidance.law == "dg"

    @njit(**JIT_OPTIONS)
    def run_step(bundles, lanes, c, gain):
        return advance_one_step(bundles[0], lanes, Constants(*c[:-1], is_dg), lanes, gain)

    bundles, rows = pack_flights(build_initial_states(model, Cases.from_model(model), 1), precision)
    gain = tuple(map(precision, INITIAL_GAIN))
    run_step(bundles, rows.shape[2], cast_constants(build_constants(model), precision), gain)
    (signature,) = run_step.signatures
    return run_step.inspect_llvm(signature).split("\ndefine ")[1], run_step.inspect_asm(signature)


def count_operations(model, precision):
    """Return the operation counts per lane and step, and the widest vector register used."""
    function, assembly = compile_step(model, precision)
    loops = re.findall(r"^vector\.body\S*:.*?\n\n", function, re.DOTALL | re.MULTILINE)
    if len(loops) != STAGE_LOOPS[model.guidance.law]:
        raise RuntimeError(f"only {len(loops)} of the step's loops were vectorised")
    counts = Counter()
    for loop in loops:
        lanes = count_lanes_per_iteration(loop)
        for name, pattern in OPERATIONS.items():
            counts[name] += sum(map(int, re.findall(pattern, loop))) / lanes
    registers = [name for name in ("zmm", "ymm", "xmm") if name in assembly]
    return counts, registers[0] if registers else "unknown"


def count_lanes_per_iteration(loop):
    return max(map(int, re.findall(r"%index\.next\S* = add .*, (\d+)", loop)))


@njit(**JIT_OPTIONS)
def run_multiply_adds(x, rounds):
    for _ in range(rounds):
        for i in range(len(x)):
            t = x[i]
            a, b, c, d = t * t + 0.1, t * t + 0.2, t * t + 0.3, t * t + 0.4
            for _ in range(7):
                a, b, c, d = a * t + 0.1, b * t + 0.2, c * t + 0.3, d * t + 0.4
            x[i] = ((a + b) + (c + d)) * 0.01
    return 33


@njit(**JIT_OPTIONS)
def run_divisions(x, rounds):
    for _ in range(rounds):
        for i in range(len(x)):
            x[i] = 1.7 / x[i]
    return 1


@njit(**JIT_OPTIONS)
def run_square_roots(x, rounds):
    for _ in range(rounds):
        for i in range(len(x)):
            x[i] = np.sqrt(x[i]) + 0.3
    return 1


def measure_floor(counts, work):
    """Return the multiplier's and divider's seconds per step, and the seconds that `work` takes."""
    size, rounds, probes = 1024, 4000, (run_multiply_adds, run_divisions, run_square_roots)
    probe_calls = [lambda probe=probe: probe(np.full(size, 0.5), rounds) for probe in probes]
    *seconds, workload_seconds = measure_interleaved(*probe_calls, work, rounds=15)
    seconds_per_step = {}
    for name, elapsed, probe in zip(OPERATIONS, seconds, probes, strict=True):
        operations = size * rounds * probe(np.ones(1), 1)
        seconds_per_step[name] = counts[name] * elapsed / operations
    return (
        seconds_per_step["multiply-add"],
        seconds_per_step["division"] + seconds_per_step["root"],
        workload_seconds,
    )
