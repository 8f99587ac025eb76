"""The kernel on one core, against scalar numba, plain Python, and its arithmetic floor."""

import numpy as np

from benchmarks import floor
from benchmarks.baseline import simulate_scalar_runs
from benchmarks.measuring import measure_interleaved
from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases
from kftune import load_config
from tests.support import reference_engagement
from tests.support.helpers import make_noise


def measure():
    for preset in ("pn-30-nf4", "dg-180-nf1"):
        yield from compare_implementations(preset, load_config(preset))


def compare_implementations(preset, config):
    steps = config.simulation.max_steps
    noise_source = make_noise(20).with_cache()
    blocks = noise_source.generate_blocks(noise_source.runs)
    draws = np.concatenate([next(blocks).copy() for _ in range(steps // 1000)], axis=1)
    gene_count = len(config.guidance.factors.to_genes(config.guidance.law))
    genes = np.random.default_rng(0).uniform(0.8, 1.2, (32, gene_count))
    genes[0] = 1

    def run_kernel(precision=np.float64):
        return simulate_flights(
            config, Cases.from_model(config, genes=genes), noise_source, precision=precision
        )

    runs, (miss, step_counts) = run_kernel(), simulate_scalar_runs(config, draws)
    np.testing.assert_allclose(miss, runs.miss_m[0], atol=1e-5)  # Both simulate the same flights.
    workloads = (
        run_kernel,
        lambda: simulate_scalar_runs(config, draws),
        lambda: reference_engagement.simulate_flight(config, draws[0]),
    )
    total_steps = runs.steps.sum(), step_counts.sum(), step_counts[0]
    kernel_seconds, scalar_seconds, python_seconds = np.divide(
        measure_interleaved(*workloads, rounds=3), total_steps
    )
    yield (
        preset,
        (
            f"{kernel_seconds * 1e9:.1f} ns a step; "
            f"{scalar_seconds / kernel_seconds:.1f}x scalar numba; "
            f"{python_seconds / kernel_seconds:,.0f}x plain Python with FilterPy"
        ),
    )
    floor.count_operations(config, np.float32)  # Raises if a loop is not vectorized.
    double, single = measure_interleaved(run_kernel, lambda: run_kernel(np.float32))
    miss_differences = np.abs(run_kernel(np.float32).miss_m - runs.miss_m)
    yield (
        f"{preset} in single precision",
        f"{double / single:.2f}x double; "
        f"a miss moves by a median {np.median(miss_differences):.2g} m, "
        f"and at most {miss_differences.max():.2g} m in {miss_differences.size} flights",
    )
    counts, register = floor.count_operations(config, np.float64)
    multiplier, divider, seconds = floor.measure_floor(counts, run_kernel)
    kernel_seconds = seconds / runs.steps.sum()
    operations = ", ".join(f"{count:.0f} {name}s" for name, count in counts.items())
    yield (
        f"{preset} floor",
        f"{operations} in {register} registers, which take {multiplier * 1e9:.1f} ns to multiply "
        f"and {divider * 1e9:.1f} ns to divide; "
        f"the step is {kernel_seconds / max(multiplier, divider):.2f}x "
        f"the larger, and {kernel_seconds / (multiplier + divider):.2f}x their sum",
    )
