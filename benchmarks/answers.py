"""The quality of a search's result: its mean miss on independent runs.

Final selection was developed on the first case, and the frugal search's handling of heavy tails on
the last, with other seeds. A result counts as bad if it is over 10% worse than untuned.
"""

import numpy as np

from benchmarks.search import run_benchmark_search
from engagement.problem import FactorProblem
from kftune import load_config
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.statistics.confidence_intervals import compute_mean_and_margin, compute_mean_interval

CASES = [
    ("pn", 4, 30, 40),
    ("pn", 2, 30, 41),
    ("pn", 3, 90, 6),
    ("pn", 8, 150, 15),
    ("dg", 1, 150, 12),
    ("dg", 4, 90, 30),
    ("dg", 1, 180, 108),
]
SEEDS, REFERENCE_RUNS, RESAMPLE_COUNT = 20, 2_000, 2_000
KEYS = "guidance.law", "sensor.noise_factor", "scenario.heading_deg", "scenario.range_km"


def measure():
    for case in CASES:
        yield case, compare_methods(build_case_config(case))


def build_case_config(case):
    return load_config("pn-30-nf4", dict(zip(KEYS, case, strict=True)))


def compare_methods(config):
    def run_searches(changes):
        seeded = (changes | {"simulation.seed": seed + 1} for seed in range(SEEDS))
        return [run_benchmark_search(config.changed(overrides), None) for overrides in seeded]

    default_searches = run_searches({})
    simulations = np.mean([s.simulations for s in default_searches])
    frugal = {"search.method": "frugal"}
    frugal_searches = {
        "frugal": run_searches(frugal),
        "frugal on a quarter": run_searches(frugal | {"search.budget": round(simulations / 4)}),
    }
    ga_winners = [
        min((g.best for g in s.generations), key=lambda best: best[0])[1] for s in default_searches
    ]
    other_winners = (
        s.best[1] for group in (default_searches, *frugal_searches.values()) for s in group
    )
    problem = FactorProblem(config)
    with Workers(None) as workers:
        candidates = np.vstack([problem.spec.space.baseline, *ga_winners, *other_winners])
        costs = problem.evaluate(
            candidates, Sample(Purpose.FIT, range(REFERENCE_RUNS)), workers
        ).costs
    untuned, mean_misses = costs[0].mean(), costs[1:].mean(axis=1).reshape(-1, SEEDS)
    lines = [
        f"{name} {misses.mean():.3f} m, worst {misses.max():.3f}, "
        f"{np.sum(misses > 1.1 * untuned)} bad"
        for name, misses in zip(
            ("paper's GA", "default", *frugal_searches), mean_misses, strict=True
        )
    ]
    for index, group in enumerate(frugal_searches.values(), 2):
        fraction = np.mean([s.simulations + s.final_simulations for s in group]) / simulations
        lines[index] += (
            f", {mean_misses[index].mean() / mean_misses[0].mean() - 1:+.1%} on the GA "
            f"with {fraction:.0%} of its simulations"
        )
    lines.append(measure_coverage(costs[0] - costs[1 : SEEDS + 1]))
    return "\n    ".join([f"untuned {untuned:.3f} m", *lines])


def measure_coverage(gains):
    """Report the coverage of both intervals for the mean of `gains`, indexed [search, run]."""
    sample_integers = np.random.default_rng(0).integers

    def sample_repeats_interval():
        samples = gains[
            np.ix_(sample_integers(SEEDS, size=5), sample_integers(REFERENCE_RUNS, size=400))
        ]
        means, margins = compute_mean_and_margin(samples)
        return compute_mean_interval(means).add_margin(margins.mean())

    def sample_ledger_interval():
        independent_runs = gains[
            sample_integers(SEEDS, size=(8, 1)), sample_integers(REFERENCE_RUNS, size=(8, 20))
        ]
        return compute_mean_interval(independent_runs.mean(axis=1))

    def format_coverage(sample_interval):
        samples = (sample_interval() for _ in range(RESAMPLE_COUNT))
        return f"{np.mean([bounds.low <= gains.mean() <= bounds.high for bounds in samples]):.1%}"

    return (
        f"covered: 5 repeats {format_coverage(sample_repeats_interval)}, "
        f"the ledger's 8 searches {format_coverage(sample_ledger_interval)}"
    )
