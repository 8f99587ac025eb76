"""Screening of recordings. One with no finite cost would make every candidate fail."""

import math
from collections.abc import Iterable

from tuner.objective.splits import SplittableObjective, restrict_objective
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample, create_generator
from tuner.statistics.scores import SpotCheck

RANDOM_CANDIDATE_COUNT = 24
MAX_CALL_FRACTION = 1 / 3  # Of `max_calls`.
MAX_LISTED_RECORDINGS = 5


def screen_recordings(
    objective: SplittableObjective,
    finite_candidates: Iterable[FloatArray],
    max_calls: int | None,
    workers: Workers,
) -> tuple[list[SpotCheck], int]:
    """Return a check with a finite cost for each recording, and the number of calls made.

    `finite_candidates`, the baseline and random candidates are evaluated in that order, each on the
    recordings that have no finite cost yet. Raise `InputError` if some recordings have none in the
    end, but others do.
    """
    spec, space = objective.spec, objective.spec.space
    rng = create_generator(spec.seed, Purpose.SPLIT, 1)
    random_candidates = space.from_unit_cube(rng.random((RANDOM_CANDIDATE_COUNT, len(space.names))))
    call_limit = (max_calls or math.inf) * MAX_CALL_FRACTION
    pending = dict(enumerate(spec.recording_indices))  # Recording indices, by run index.
    checks, candidate_count, call_count = [], 0, 0
    for candidate in (*finite_candidates, space.baseline, *random_candidates):
        if not pending or (candidate_count and call_count + len(pending) > call_limit):
            break
        candidate_count, call_count = candidate_count + 1, call_count + len(pending)
        subset = restrict_objective(objective, recording_indices=tuple(pending.values()))
        scores = subset.evaluate(
            candidate[None], Sample(Purpose.SEARCH, range(len(pending))), workers
        )
        for run, cost in zip(list(pending), scores.costs[0].tolist(), strict=True):
            if cost < math.inf:
                checks.append(SpotCheck.from_run(candidate.tolist(), Purpose.SEARCH, 0, run, cost))
                del pending[run]
    if pending and checks:
        raise InputError(_describe_failures(sorted(pending.values()), candidate_count))
    return checks, call_count


def _describe_failures(indices: list[int], candidate_count: int) -> str:
    names = ", ".join(f"recordings[{index}]" for index in indices[:MAX_LISTED_RECORDINGS])
    if len(indices) > MAX_LISTED_RECORDINGS:
        names += f" and {len(indices) - MAX_LISTED_RECORDINGS} more"
    return (
        f"the function has no finite cost on {names}, for any of {candidate_count} sets of values, "
        "though it has on the other recordings. Look for a NaN there: make the function skip "
        "missing measurements, or remove the recording"
    )
