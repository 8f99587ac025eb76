"""Random streams. The stream of run k depends only on (seed, purpose, repeat, k)."""

from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from tuner.runtime.settings import define_setting

MAX_RUNS = 1_000_000
SEED_SETTING = define_setting(
    0, "assumed", "", "The only seed: all noise follows from it.", ge=0, le=2**63 - 1
)


class Purpose(IntEnum):
    """The use of a random stream. Streams of different purposes are independent."""

    FIT = 0
    SEARCH = 1
    SELECTION = 2
    VALIDATION = 3
    EVALUATION = 4
    OPERATORS = 5  # A search method's internal randomness.
    BOOTSTRAP = 6
    SPLIT = 7  # The assignment of recordings to the purposes above.
    PROFILE = 8  # The cost profile along each parameter, around the best candidate.


def create_generator(
    seed: int, purpose: Purpose, repeat: int = 0, index: int = 0
) -> np.random.Generator:
    """Return the generator for one run, or for one generation of a search."""
    sequence = np.random.SeedSequence(seed, spawn_key=(purpose, repeat, index))
    return np.random.Generator(np.random.SFC64(sequence))


class Sample(NamedTuple):
    """A range of run indices within the streams of one purpose and repeat."""

    purpose: Purpose
    runs: range
    repeat: int = 0


class RunStreams:
    """The generators of a user's runs, initialized much faster than by `create_generator`.

    The SFC64 state of run k is the k-th block of a counter-based Philox stream.
    """

    def __init__(self, seed: int, sample: Sample) -> None:
        key = _FixedSeedSequence(_derive_key(seed, sample.purpose, sample.repeat))
        counter = np.random.Philox(key, counter=sample.runs.start)  # type: ignore[arg-type]
        self._run_states = counter.random_raw((len(sample.runs), 4))
        self._state: Any = {"bit_generator": "SFC64", "state": {}, "has_uint32": 0, "uinteger": 0}
        self._shared_generator = _create_unseeded_generator()

    def reset_shared_generator(self, index: int) -> np.random.Generator:
        """Reset the shared generator to the initial state of the run at `index`, and return it."""
        return self._reset_generator(self._shared_generator, index)

    def create_generator(self, index: int) -> np.random.Generator:
        """Return a new generator in the initial state of the run at `index`."""
        return self._reset_generator(_create_unseeded_generator(), index)

    def _reset_generator(self, generator: np.random.Generator, index: int) -> np.random.Generator:
        bit_generator = generator.bit_generator
        seed_sequence: Any = bit_generator.seed_seq
        seed_sequence.run_state = self._state["state"]["state"] = self._run_states[index]
        seed_sequence.delegate = None
        bit_generator.state = self._state
        return generator


def _create_unseeded_generator() -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(_LazySeedSequence()))


@lru_cache(maxsize=64)
def _derive_key(seed: int, purpose: Purpose, repeat: int) -> np.ndarray:
    return np.random.SeedSequence(seed, spawn_key=(purpose, repeat)).generate_state(2, np.uint64)


class _FixedSeedSequence(ISeedSequence):
    """A seed sequence whose state is already random, and so needs no hashing."""

    def __init__(self, run_state: np.ndarray) -> None:
        self._state = run_state

    def generate_state(self, n_words: int, dtype: Any = np.uint64) -> np.ndarray:
        return self._state[:n_words]


def _create_delegating_property(name: str) -> Any:
    return property(lambda proxy: getattr(proxy.get_delegate(), name))


class _LazySeedSequence(np.random.SeedSequence):
    """A lazy proxy for a run's `SeedSequence`, which is slower to construct than many a run."""

    run_state: np.ndarray | None = None  # The run's initial state, set by `RunStreams`.
    delegate: np.random.SeedSequence | None = None

    entropy = _create_delegating_property("entropy")
    spawn_key = _create_delegating_property("spawn_key")
    pool = _create_delegating_property("pool")
    pool_size = _create_delegating_property("pool_size")
    n_children_spawned = _create_delegating_property("n_children_spawned")
    state = _create_delegating_property("state")
    spawn = _create_delegating_property("spawn")

    def __init__(self) -> None:
        pass

    def get_delegate(self) -> np.random.SeedSequence:
        if self.delegate is None:
            assert self.run_state is not None
            entropy = int.from_bytes(self.run_state.astype("<u8").tobytes(), "little")
            self.delegate = np.random.SeedSequence(entropy)
        return self.delegate

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        if self.run_state is None:  # The generator is under construction; its state is set later.
            return np.zeros(n_words, dtype)
        return self.get_delegate().generate_state(n_words, dtype)

    def __reduce__(self) -> Any:
        return self.get_delegate().__reduce__()

    def __repr__(self) -> str:
        return repr(self.get_delegate())


def was_generator_used(generator: np.random.Generator, unused_copy: np.random.Generator) -> bool:
    """Return whether `generator` was sampled or copied, or its seed sequence was read.

    `generator` comes from `RunStreams`, and `unused_copy` is the same stream in its initial state.
    """
    seed_sequence: Any = generator.bit_generator.seed_seq
    return seed_sequence.delegate is not None or generator.random() != unused_copy.random()
