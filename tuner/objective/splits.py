"""Training and held-out sets: k-fold cross-validation of recordings, or the end of one series."""

from dataclasses import replace
from typing import Any, Protocol, Self

from tuner.objective.capabilities import Split
from tuner.objective.per_step import PerStepObjective, StepSource
from tuner.objective.protocol import ObjectiveSpec
from tuner.runtime.arrays import IntArray
from tuner.runtime.random_streams import Purpose, create_generator
from tuner.statistics.confidence_intervals import MIN_INTERVAL_RUNS

FOLD_COUNT = 3
TRAINING_FRACTION = 2 / 3  # Of the scored steps of a single series.


class SplittableObjective(StepSource, Protocol):
    """An objective that can be restricted to some of its recordings or time steps."""

    def with_spec(self, spec: ObjectiveSpec) -> Self:
        """Return a copy that evaluates the recordings and steps of `spec`."""


def shuffle_recordings(seed: int, count: int) -> tuple[int, ...]:
    """Return a seeded permutation of the indices of `count` recordings."""
    return tuple(create_generator(seed, Purpose.SPLIT).permutation(count).tolist())


def restrict_objective[T: SplittableObjective](objective: T, **changes: Any) -> T:
    """Return a copy of `objective` with `changes` to its `recording_indices` or `steps`."""
    return objective.with_spec(replace(objective.spec, **changes))


def build_splits(
    objective: SplittableObjective, step_count: int, scored_steps: IntArray
) -> list[Split]:
    """Return folds of the recordings, or one split in time if there is a single series.

    `step_count` is 0 unless there is a cost for each step. `scored_steps` are the indices of the
    steps that have one.
    """
    spec = objective.spec
    if spec.recording_count > 1:
        fold_count = min(FOLD_COUNT, spec.recording_count)
        is_per_step = step_count > 0 and spec.recording_count < MIN_INTERVAL_RUNS
        return [
            _build_fold(objective, set(spec.recording_indices[index::fold_count]), is_per_step)
            for index in range(fold_count)
        ]
    if not step_count or spec.available_runs > 1:
        return []
    steps = scored_steps if len(scored_steps) > 1 else range(step_count)
    boundary = int(steps[round(TRAINING_FRACTION * len(steps))])
    training = restrict_objective(objective, steps=slice(boundary))
    held_out = PerStepObjective(restrict_objective(objective, steps=slice(boundary, None)))
    return [Split(training, held_out, [], range(boundary, step_count))]


def _build_fold(objective: SplittableObjective, fold: set[int], is_per_step: bool) -> Split:
    training_indices = tuple(k for k in objective.spec.recording_indices if k not in fold)
    training = restrict_objective(objective, recording_indices=training_indices)
    held_out = restrict_objective(objective, recording_indices=tuple(sorted(fold)))
    return Split(training, PerStepObjective(held_out) if is_per_step else held_out, sorted(fold))
