"""Spot checks: evaluations to repeat before using results from storage or another process.

No digest can cover a user's function, so stored work is checked by repeating some of its calls:

- the best candidate of `CHECKED_GENERATIONS` generations;
- for each option of each `Choice`, the lowest-cost candidate that the search evaluated with it;
- the baseline and the winner in validation, with every measure's name and value.

An edit that changes none of those values is not detected.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.methods.history import SearchState, compute_mean_costs
from tuner.objective.capabilities import SupportsNoiseCheck, create_splits
from tuner.objective.protocol import Objective, ObjectiveSpec
from tuner.objective.reproducibility import are_costs_close, compute_cost_scale
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.runtime.records import Record
from tuner.statistics.scores import Scores, SpotCheck
from tuner.study.context import CheckpointStore

CHECKED_GENERATIONS = 4
CHECKED_MEASURE_RUNS = 8  # A measure may be an indicator, which one run says little about.
SPOT_CHECK_KEY_PREFIX = "Checks/"  # In a checkpoint.
OUTPUT_TYPE_MISMATCH = "it is not the same kind of function"


class SpotChecks(Record):
    """The checks of one stage of an unfinished study."""

    checks: list[SpotCheck]


class _Evaluation(NamedTuple):
    """A candidate's `cost` on the range `runs`, and its `mean_cost` on its generation's runs."""

    row: tuple[float, ...]
    repeat: int
    runs: tuple[int, int]
    cost: float
    mean_cost: float


def store_spot_checks(
    checkpoint: CheckpointStore, key: str, build_checks: Callable[[], list[SpotCheck]]
) -> None:
    """Store the checks of the stage `key`. `build_checks` is called only if they are saved."""
    checkpoint.put(SPOT_CHECK_KEY_PREFIX + key, lambda: SpotChecks(checks=build_checks()))


def select_spot_checks(
    search: SearchState, split: int | None = None, max_count: int = CHECKED_GENERATIONS
) -> list[SpotCheck]:
    """Return checks on up to `max_count` generations, evenly spaced from the last to the first."""
    evaluations = [(g.genes[g.spot[0]], *g.spot[1:]) for g in search.generations if g.spot]
    indices = np.unique(
        np.linspace(len(evaluations) - 1, 0, min(max_count, len(evaluations))).round().astype(int)
    )
    return [
        SpotCheck.from_run(row, Purpose.SEARCH, search.repeat, run, cost, split)
        for row, run, cost in (evaluations[index] for index in indices)
    ]


def build_search_checks(
    spec: ObjectiveSpec, searches: Sequence[SearchState], split: int | None = None
) -> list[SpotCheck]:
    """Return checks on the generations of `searches[0]`, and on each option in any of `searches`.

    They are read from the history, so building them calls nothing.
    """
    checks = select_spot_checks(searches[0], split) + _build_option_checks(spec, searches, split)
    return [check.model_copy(update={"is_noisy": not spec.is_noiseless}) for check in checks]


def build_validation_checks(
    rows: FloatArray, sample: Sample, scores: Scores, winner_index: int
) -> list[SpotCheck]:
    """Return checks on the costs and measures in `scores`, which `rows` had on `sample`.

    Row 0 is the baseline, and row `winner_index` is the winner.
    """

    def build_check(runs: range, row_indices: Any, columns: Any) -> SpotCheck:
        # A cost that aggregates several simulations has one value of a measure for each of them.
        shape = *scores.costs.shape, -1
        return SpotCheck(
            purpose=sample.purpose,
            repeat=sample.repeat,
            runs=(runs.start, runs.stop),
            genes=rows[row_indices].tolist(),
            costs=compute_mean_costs(scores.costs[row_indices, columns]).tolist(),
            measures={
                name: _compute_finite_means(values.reshape(shape)[row_indices, columns])
                for name, values in scores.measures.items()
            },
        )

    if not scores.costs.size:
        return []
    if scores.is_time_series:  # The columns are steps, and their selection depends on every row.
        return [build_check(sample.runs, slice(None), slice(None))]
    runs = (run for run in sample.runs if run not in scores.excluded_runs)
    run_count = CHECKED_MEASURE_RUNS if scores.measures else 1
    return [
        build_check(range(run, run + 1), sorted({0, winner_index}), slice(column, column + 1))
        for column, run in zip(range(run_count), runs, strict=False)
    ]


def find_cost_mismatch(objective: Objective, stored: Sequence[SpotCheck]) -> str:
    """Describe the first value in `stored` that `objective` does not reproduce, or return ""."""
    cost_scale = compute_cost_scale([cost for check in stored for cost in check.costs])
    splits = create_splits(objective)
    for check in stored:
        target = objective
        if check.split is not None:
            if check.split >= len(splits):
                return OUTPUT_TYPE_MISMATCH
            split = splits[check.split]
            target = split.held_out if check.is_held_out else split.training
        if check.is_noisy and target.spec.is_noiseless and isinstance(target, SupportsNoiseCheck):
            target = target.with_noise()
        sample = Sample(check.purpose, range(*check.runs), check.repeat)
        if math.inf in check.costs and check is not stored[0]:
            # An objective may detect a failure only by comparison with a successful candidate.
            target.evaluate(np.array(stored[0].genes), sample, Workers())
        scores = target.evaluate(np.array(check.genes), sample, Workers())
        if not scores.costs.size:
            return OUTPUT_TYPE_MISMATCH
        for pair in zip(check.costs, compute_mean_costs(scores.costs).tolist(), strict=True):
            if not are_costs_close(*pair, cost_scale):
                expected, actual = (objective.spec.sign * c if c < math.inf else c for c in pair)
                return (
                    f"a candidate that gave {expected:.12g} there gives {actual:.12g} here and now"
                )
        if check.measures is not None and (change := _find_measure_change(check.measures, scores)):
            return change
    return ""


def _find_measure_change(expected: dict[str, list[float]], scores: Scores) -> str:
    """Describe the first measure in `scores` that differs from `expected`, or return ""."""
    actual = {name: _compute_finite_means(values) for name, values in scores.measures.items()}
    for name in expected | actual:
        # A measure that only some runs return is NaN or absent on the others.
        absent = [math.nan] * len(scores.costs)
        stored_values, current_values = expected.get(name, absent), actual.get(name, absent)
        for stored, current in zip(stored_values, current_values, strict=True):
            if math.isnan(stored) and math.isnan(current):
                continue
            if not are_costs_close(stored, current, compute_cost_scale(stored_values)):
                before, after = (
                    "absent" if math.isnan(value) else f"{value:.12g}"
                    for value in (stored, current)
                )
                return f"the measure {name!r} was {before} there and is {after} here"
    return ""


def _compute_finite_means(values: FloatArray) -> list[float]:
    """Return the mean of the finite entries of each row, or NaN for a row that has none."""
    finite_rows = (row[np.isfinite(row)] for row in values)
    return [float(compute_mean_costs(row)) if row.size else math.nan for row in finite_rows]


def _build_option_checks(
    spec: ObjectiveSpec, searches: Sequence[SearchState], split: int | None
) -> list[SpotCheck]:
    """Return a check on the lowest-cost evaluation of each option of each `Choice`."""
    columns = np.flatnonzero(spec.space.is_categorical).tolist()
    best: dict[tuple[int, float], _Evaluation] = {}
    for search in searches if columns else ():
        for evaluation in _iterate_evaluations(search):
            for option in ((column, evaluation.row[column]) for column in columns):
                if option not in best or evaluation.mean_cost < best[option].mean_cost:
                    best[option] = evaluation
    return [
        SpotCheck(
            purpose=Purpose.SEARCH,
            repeat=evaluation.repeat,
            runs=evaluation.runs,
            genes=[list(evaluation.row)],
            costs=[evaluation.cost],
            split=split,
        )
        for evaluation in dict.fromkeys(best.values())
    ]


def _iterate_evaluations(search: SearchState) -> Iterator[_Evaluation]:
    """Yield each candidate of `search` with a cost that scoring it alone must reproduce."""
    unreproducible: set[tuple[float, ...]] = set()
    for generation in search.generations:
        if generation.runs is None:
            continue
        included_runs = (run for run in range(*generation.runs) if run not in generation.set_aside)
        run = next(included_runs, generation.runs[0])
        for index, row in enumerate(map(tuple, generation.genes)):
            mean_cost = generation.costs[index]
            if generation.run_costs:
                cost = generation.run_costs[index][run - generation.runs[0]]
                yield _Evaluation(row, search.repeat, (run, run + 1), cost, mean_cost)
            elif generation.set_aside:  # Its mean omits runs, as decided by the other candidates.
                unreproducible.add(row)
            elif row not in unreproducible:
                yield _Evaluation(row, search.repeat, generation.runs, mean_cost, mean_cost)
