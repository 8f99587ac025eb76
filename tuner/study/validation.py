"""Out-of-sample scoring of candidates and the baseline, and selection among repeats."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.objective.capabilities import Split, get_cache_keys
from tuner.objective.protocol import Objective, ObjectiveSpec
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import MAX_RUNS, Purpose, Sample
from tuner.statistics.scores import Scores
from tuner.study.spot_checks import build_validation_checks

MIN_GROUP_COUNT = 40  # The minimum sample size when one cost takes several simulations.

Candidates = Sequence[Sequence[float]]


def count_validation_runs(spec: ObjectiveSpec, simulations: int) -> int:
    """Return the number of validation runs for a budget of `simulations`, or all recordings."""
    if (available := spec.available_runs) <= MAX_RUNS:
        return available
    count = math.ceil(simulations / spec.simulations_per_run)
    if spec.simulations_per_run > 1:
        count = max(count, min(MIN_GROUP_COUNT, MAX_RUNS // spec.simulations_per_run))
    return count


def create_validation_sample(objective: Objective, runs: int) -> Sample:
    """Return the first `runs` runs of the validation stream."""
    return objective.spec.create_sample(Purpose.VALIDATION, runs)


def evaluate_on_validation_runs(
    objective: Objective, rows: Candidates, runs: int, workers: Workers
) -> Scores:
    """Score the baseline, then each row, on validation runs. Duplicates are evaluated once."""
    table = np.vstack([objective.spec.space.baseline, *rows])
    keys = get_cache_keys(objective, table)
    first_index_by_key = {key: keys.index(key) for key in keys}
    indices = [list(first_index_by_key).index(key) for key in keys]
    distinct_rows = table[list(first_index_by_key.values())]
    sample = create_validation_sample(objective, runs)
    scores = objective.evaluate(distinct_rows, sample, workers)
    return replace(
        scores,
        costs=scores.costs[indices],
        cut_off=scores.cut_off[indices],
        measures={name: values[indices] for name, values in scores.measures.items()},
        training_costs=None if scores.training_costs is None else scores.training_costs[indices],
        checks=build_validation_checks(distinct_rows, sample, scores, indices[-1]),
    )


def evaluate_held_out(splits: list[Split], rows: Sequence[Candidates], workers: Workers) -> Scores:
    """Score the baseline, then each split's `rows`, on that split's held-out data.

    The splits' columns are concatenated, with recordings in the order of the user's list.
    """
    split_scores = [
        evaluate_on_validation_runs(split.held_out, split_rows, MAX_RUNS, workers)
        for split, split_rows in zip(splits, rows, strict=True)
    ]
    is_time_series = split_scores[0].is_time_series
    order = (
        slice(None)
        if is_time_series
        else np.argsort([index for split in splits for index in split.recording_indices])
    )
    names = dict.fromkeys(name for scores in split_scores for name in scores.measures)

    def join_measure(name: str) -> np.ndarray:
        fillers = [np.full(scores.costs.shape, math.nan) for scores in split_scores]
        tables = [
            scores.measures.get(name, filler)
            for scores, filler in zip(split_scores, fillers, strict=True)
        ]
        return np.hstack(tables)[:, order]

    return Scores(
        costs=np.hstack([scores.costs for scores in split_scores])[:, order],
        cut_off=np.sum([scores.cut_off for scores in split_scores], axis=0),
        measures={name: join_measure(name) for name in names},
        is_time_series=is_time_series,
        per_recording=not is_time_series,
        training_costs=split_scores[0].training_costs,
        checks=[
            check.model_copy(update={"split": 0, "is_held_out": True})
            for check in split_scores[0].checks
        ],
    )


def select_best_candidate(
    objective: Objective, rows: Candidates, runs: int, workers: Workers
) -> int:
    """Return the index of the row with the fewest failures, then lowest cost, on selection runs."""
    if len(rows) == 1:
        return 0
    costs = objective.evaluate(
        np.array(rows), objective.spec.create_sample(Purpose.SELECTION, runs), workers
    ).costs
    failed = np.isinf(costs)
    totals = np.sum(costs / costs.shape[1], axis=1, where=~failed)
    return int(np.lexsort((totals, failed.sum(axis=1)))[0])
