"""The quality of a search's result in single precision against the same search in double.

A result is evaluated by its mean miss in double precision, on independent runs.
"""

import numpy as np

from benchmarks.answers import CASES, KEYS, REFERENCE_RUNS, SEEDS
from benchmarks.search import run_benchmark_search
from engagement.problem import FactorProblem
from kftune import load_config
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.statistics.confidence_intervals import compute_mean_interval


def measure(jobs=None):
    for case in CASES:
        yield (
            case,
            compare_precisions(load_config("pn-30-nf4", dict(zip(KEYS, case, strict=True))), jobs),
        )


def compare_precisions(config, jobs):
    single, double = (find_winners(config, single, jobs) for single in (True, False))
    lines = []
    for name in single:
        single_misses, double_misses = evaluate_mean_misses(
            config, [single[name], double[name]], jobs
        )
        change = compute_mean_interval(single_misses - double_misses)
        lines.append(
            f"{name}: single {single_misses.mean():.4f} m, double {double_misses.mean():.4f} m, "
            "change "
            f"{change.value:+.4f} [{change.low:+.4f}, {change.high:+.4f}]; "
            f"the same answer on {np.sum(single_misses == double_misses)} of {SEEDS} seeds"
        )
    return "\n    ".join(["", *lines])


def find_winners(config, single_precision, jobs):
    """Return each seed's best candidate over all generations, and its final selection's winner."""
    config = config.changed({"search.single_precision": single_precision})
    searches = [
        run_benchmark_search(config.changed({"simulation.seed": seed + 1}), jobs)
        for seed in range(SEEDS)
    ]
    return {
        "paper's GA": [find_best_candidate(search) for search in searches],
        "with the final": [search.best[1] for search in searches],
    }


def find_best_candidate(search):
    return min((generation.best for generation in search.generations), key=lambda best: best[0])[1]


def evaluate_mean_misses(config, groups, jobs):
    """Return the mean miss of each candidate, indexed [group, candidate]."""
    candidates, indices = np.unique(np.concatenate(groups), axis=0, return_inverse=True)
    with Workers(jobs) as workers:
        scores = FactorProblem(config).evaluate(
            candidates, Sample(Purpose.FIT, range(REFERENCE_RUNS)), workers
        )
    return scores.costs.mean(axis=1)[indices].reshape(len(groups), -1)
