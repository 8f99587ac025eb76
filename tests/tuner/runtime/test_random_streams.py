"""Random streams of runs, and their lazy seed sequences."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

from tuner.runtime.random_streams import Purpose, RunStreams, Sample, was_generator_used

ACCESSORS = {
    "entropy": lambda seeds: seeds.entropy,
    "words": lambda seeds: seeds.generate_state(9).tobytes(),
    "long words": lambda seeds: seeds.generate_state(9, np.uint64).tobytes(),
    "spawn": lambda seeds: [seeds.spawn(2)[1].state for _ in range(2)],
    "count": lambda seeds: (seeds.spawn(3)[0].state, seeds.n_children_spawned, seeds.spawn_key),
    "pool": lambda seeds: (seeds.pool.tolist(), seeds.pool_size),
    "state": lambda seeds: seeds.state,
    "repr": repr,
    "copy": lambda seeds: copy.deepcopy(seeds).spawn(1)[0].state,
    "pickle": lambda seeds: pickle.loads(pickle.dumps(seeds)).state,
    "generator": lambda seeds: np.random.default_rng(seeds).random(),
    "twister": lambda seeds: np.random.MT19937(seeds).random_raw(),
}


def create_streams():
    return RunStreams(0, Sample(Purpose.SEARCH, range(3)))


@pytest.mark.parametrize("access", ACCESSORS.values(), ids=ACCESSORS)
def test_seed_sequence_matches_numpy_differs_by_run_and_records_access(access):
    runs, results = create_streams(), []
    for index in (0, 1, 0, 2):
        expected = np.random.SeedSequence(
            runs.create_generator(index).bit_generator.seed_seq.entropy
        )
        rng = runs.reset_shared_generator(index)
        results.append(access(rng.bit_generator.seed_seq))
        assert results[-1] == access(expected)
        assert was_generator_used(rng, runs.create_generator(index))
    assert results[1] != results[0] == results[2] != results[3]
    assert isinstance(rng.bit_generator.seed_seq, np.random.SeedSequence)
    assert not was_generator_used(runs.reset_shared_generator(2), runs.create_generator(2))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_a_copied_generator_keeps_its_run_after_the_next_has_started(clone):
    runs = create_streams()
    rng = runs.reset_shared_generator(0)
    copied = clone(rng)
    assert was_generator_used(rng, runs.create_generator(0))
    runs.reset_shared_generator(1)
    assert copied.random() == runs.create_generator(0).random()
    assert copied.spawn(1)[0].random() == runs.create_generator(0).spawn(1)[0].random()


def test_a_runs_stream_depends_on_its_seed_purpose_repeat_and_number_alone():
    def draw_samples(seed=0, purpose=Purpose.SEARCH, runs=range(5), repeat=0):
        streams = RunStreams(seed, Sample(purpose, runs, repeat))
        return [streams.create_generator(k).random() for k in range(len(runs))]

    assert draw_samples(runs=range(3, 5)) == draw_samples()[3:]
    assert (
        len(
            {
                *draw_samples(),
                *draw_samples(1),
                *draw_samples(purpose=Purpose.VALIDATION),
                *draw_samples(repeat=1),
            }
        )
        == 20
    )
    many = draw_samples(runs=range(4000))
    assert stats.kstest(many, "uniform").pvalue > 0.01 < stats.pearsonr(many[1:], many[:-1]).pvalue
    streams = RunStreams(0, Sample(Purpose.SEARCH, range(2)))
    first, again, other = (
        [rng.random() for rng in streams.create_generator(k).spawn(2)] for k in (0, 0, 1)
    )
    assert first == again
    assert len({*first, *other}) == 4
    (
        streams.reset_shared_generator(1).integers(5, dtype=np.uint32),
        streams.reset_shared_generator(0).spawn(1),
    )
    assert [rng.random() for rng in streams.reset_shared_generator(0).spawn(2)] == first
    assert streams.reset_shared_generator(1).random() == draw_samples()[1]


def test_reset_clears_the_buffered_uint32():
    streams = RunStreams(0, Sample(Purpose.SEARCH, range(1)))
    word = int(streams.reset_shared_generator(0).bit_generator.random_raw())
    for _ in range(2):
        halves = streams.reset_shared_generator(0).integers(2**32, size=3, dtype=np.uint32)
        assert halves[:2].tolist() == [word % 2**32, word >> 32]
