"""Splits of an objective that implements only `SplittableObjective`."""

from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kftune import Parameter
from tuner.objective.protocol import Noise, ObjectiveSpec
from tuner.objective.splits import build_splits, shuffle_recordings
from tuner.space.search_space import SearchSpace

SPACE = SearchSpace({"x": Parameter(0, 1, 0.5)})


class SpecOnlyObjective(NamedTuple):
    spec: ObjectiveSpec

    def with_spec(self, spec):
        return SpecOnlyObjective(spec)


def build_objective(**options):
    return SpecOnlyObjective(ObjectiveSpec(space=SPACE, seed=0, runs=1, **options))


@given(st.integers(2, 50), st.integers(0, 1000))
def test_folds_partition_the_recordings(count, seed):
    objective = build_objective(recording_indices=shuffle_recordings(seed, count))
    splits = build_splits(objective, 0, np.arange(0))
    assert sorted(k for split in splits for k in split.recording_indices) == list(range(count))
    assert np.ptp([len(split.recording_indices) for split in splits]) <= 1
    for split in splits:
        training, held_out = (part.spec.recording_indices for part in split[:2])
        assert list(held_out) == split.recording_indices
        assert sorted(training + held_out) == list(range(count))


def test_one_series_is_split_at_two_thirds_of_its_scored_steps():
    (split,) = build_splits(build_objective(noise=Noise.NONE), 100, np.arange(70, 100))
    assert split.steps == range(90, 100)
    assert (split.training.spec.steps, split.held_out.spec.steps) == (slice(90), slice(90, None))


def test_a_noisy_simulation_has_no_splits():
    assert build_splits(build_objective(), 100, np.arange(100)) == []
