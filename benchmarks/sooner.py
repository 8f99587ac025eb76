"""The frugal search's wall time, against Optuna and against the baseline program."""

from functools import partial

import numpy as np

from benchmarks.answers import CASES, build_case_config
from benchmarks.held_out import HELD_OUT_CASES
from benchmarks.measuring import measure_interleaved
from benchmarks.peers import run_tpe
from benchmarks.search import measure_baseline_search, run_benchmark_search
from kftune import load_config, tune

BUDGET, TRIALS = 3_000, 150  # Optuna scores each trial on 20 runs, in one compiled call.


def measure():
    for name, case in HELD_OUT_CASES.items():
        problems = case.to_problem(), case.to_batched_problem()
        studies = [
            partial(tune, load_config(problem, {"search.budget": BUDGET})) for problem in problems
        ]
        unbatched_seconds, batched_seconds, optuna_seconds = measure_interleaved(
            *studies, partial(run_tpe, case, BUDGET, 0, trials=TRIALS)
        )
        yield (
            f"{name} ({len(case.parameters)})",
            f"{unbatched_seconds:.3f} s, {optuna_seconds / unbatched_seconds:.1f}x Optuna's speed; "
            f"{optuna_seconds / batched_seconds:.1f}x batched",
        )
    for case in CASES:
        config = build_case_config(case)
        frugal = config.changed({"search.method": "frugal"})
        run_benchmark_search(frugal, None)
        kftune_seconds = np.median(
            [
                run_benchmark_search(frugal.changed({"simulation.seed": k}), None).seconds
                for k in range(5)
            ]
        )
        baseline_seconds = measure_baseline_search(config)[0]
        yield (
            case,
            f"{kftune_seconds:.2f} s, "
            f"{baseline_seconds / kftune_seconds:.0f}x the straightforward program's speed",
        )
