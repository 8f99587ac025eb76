"""Sensor noise. The samples of run k depend only on (seed, purpose, repeat, k)."""

import threading
from collections.abc import Callable, Generator, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from engagement.model.parameters import Engagement
from tuner.runtime.arrays import FloatArray
from tuner.runtime.random_streams import Purpose, create_generator

BLOCK_STEPS = 1_000
CHANNELS = 3  # Range, azimuth, elevation.
MAX_CACHED_BLOCKS = 2_700  # 65 MB.


class Noise:
    """The noise of a range of runs, generated lazily in blocks."""

    def __init__(self, seed: int, purpose: Purpose, runs: int | range, repeat: int = 0) -> None:
        self.seed, self.purpose, self.repeat = seed, purpose, repeat
        self.runs = runs if isinstance(runs, range) else range(runs)
        self._cache: _BlockCache | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cache: regenerating samples is faster than transferring them."""
        return Noise, (self.seed, self.purpose, self.runs, self.repeat)

    def generate_blocks(self, runs: range) -> Iterator[FloatArray]:
        """Yield [run, step, channel] blocks of standard normal samples for `runs`, indefinitely.

        Each block overwrites the last.
        """
        block = np.empty((len(runs), BLOCK_STEPS, CHANNELS))
        writers = [self._fill_blocks(run, draws) for run, draws in zip(runs, block, strict=True)]
        for _ in zip(*writers, strict=True):
            yield block

    def _fill_blocks(self, run: int, draws: FloatArray) -> Iterator[None]:
        """Write the next block of `run` into `draws` on each iteration."""
        create_stream = partial(create_generator, self.seed, self.purpose, self.repeat, run)
        if self._cache:
            stream = yield from self._cache.fill_blocks(run, draws, create_stream)
        else:
            stream = create_stream()
        while True:
            stream.standard_normal(out=draws)
            yield

    def with_runs(self, runs: range) -> Noise:
        """Return the noise of `runs`, with the same seed, purpose, repeat and cache."""
        noise = Noise(self.seed, self.purpose, runs, self.repeat)
        noise._cache = self._cache
        return noise

    def with_cache(self) -> Noise:
        """Return a copy that caches its blocks, in this noise's cache if it has one."""
        noise = self.with_runs(self.runs)
        noise._cache = self._cache or _BlockCache()
        return noise


class _BlockCache:
    """The first MAX_CACHED_BLOCKS blocks requested, by run. It is thread-safe."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[threading.Lock, np.random.Generator, list[FloatArray]]] = {}
        self._capacity = threading.Semaphore(MAX_CACHED_BLOCKS)

    def fill_blocks(
        self, run: int, draws: FloatArray, create_stream: Callable[[], np.random.Generator]
    ) -> Generator[None, None, np.random.Generator]:
        """Write a block of `run` into `draws` on each iteration, while the cache can supply one.

        Returns a generator, not shared, of the samples that follow.
        """
        if run not in self._entries:
            stream = create_stream()
            if not self._capacity.acquire(blocking=False):
                return stream
            first_block = stream.standard_normal(draws.shape)
            self._entries.setdefault(run, (threading.Lock(), stream, [first_block]))
        lock, stream, blocks = self._entries[run]
        index = 0
        while True:
            with lock:
                if index == len(blocks):
                    if not self._capacity.acquire(blocking=False):
                        return deepcopy(stream)
                    blocks.append(stream.standard_normal(draws.shape))
            draws[:] = blocks[index]
            index += 1
            yield


def create_evaluation_noise(model: Engagement, scan: int = 0) -> Noise:
    """Return the noise of independent scan number `scan`. `simulate` and `ranges` use scan 0."""
    return Noise(model.simulation.seed, Purpose.EVALUATION, model.simulation.runs, scan)
