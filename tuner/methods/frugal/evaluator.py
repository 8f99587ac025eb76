"""Cost evaluation and call accounting for the stages of the frugal search."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray

type Stage[T] = Generator[tuple[FloatArray, range], Any, T]

# Larger costs are compressed monotonically, so that sums of squares do not overflow.
COMPRESSION_THRESHOLD, FAILURE_COST = 1e50, 1e70


class IncumbentRecord(NamedTuple):
    """The incumbent point after `used_calls` calls and `generations` generations."""

    used_calls: int
    generations: int
    point: FloatArray


def drop_failed_runs(costs: FloatArray) -> FloatArray:
    """Drop the columns of `costs[point, run]` in which every point failed."""
    return costs[:, costs.min(axis=0) < FAILURE_COST] if costs.max() == FAILURE_COST else costs


def compute_mean_costs(costs: FloatArray) -> FloatArray:
    """Return each point's mean cost without the runs that all failed, or 0 if none is left."""
    costs = drop_failed_runs(costs)
    return costs.sum(axis=1) / max(costs.shape[1], 1)


class BudgetedEvaluator:
    """Evaluates points and counts calls. A failed run costs `FAILURE_COST`."""

    def __init__(self, calls: int, available: int) -> None:
        self.remaining_calls, self.available = calls, available
        self.runs = range(0)  # The most recently allocated runs.
        self.generations = self.used_calls = 0
        self.is_single_precision = True  # Whether every cost so far is exact in float32.
        self.incumbents: list[IncumbentRecord] = []

    def evaluate_new_runs(self, points: FloatArray, run_count: int = 1) -> Stage[FloatArray]:
        """Return `costs[point, run]` on the next `run_count` runs, or on all the available runs."""
        first = self.runs.stop if run_count < self.available else 0
        self.runs = range(first, first + min(run_count, self.available))
        return (yield from self.evaluate(points, self.runs))

    def evaluate(self, points: FloatArray, runs: range) -> Stage[FloatArray]:
        """Return `costs[point, run]` on `runs`."""
        self.remaining_calls -= len(points) * len(runs)
        self.used_calls += len(points) * len(runs)
        self.generations += 1
        costs = yield points, runs
        magnitudes = np.abs(costs)
        if self.is_single_precision:
            representable = magnitudes[magnitudes < 1e38]
            self.is_single_precision = bool(
                np.all(representable == representable.astype(np.float32))
            )
        if magnitudes.max() <= COMPRESSION_THRESHOLD:
            return costs
        compressed = (
            np.sign(costs)
            * COMPRESSION_THRESHOLD
            * (1 + np.log(np.maximum(magnitudes / COMPRESSION_THRESHOLD, 1)))
        )
        return np.minimum(
            np.where(magnitudes > COMPRESSION_THRESHOLD, compressed, costs), FAILURE_COST
        )

    @contextmanager
    def reserve(self, calls: int) -> Iterator[None]:
        """Exclude `calls` from `remaining_calls` inside the context."""
        calls = min(calls, self.remaining_calls)
        self.remaining_calls -= calls
        yield
        self.remaining_calls += calls

    def record_incumbent(self, point: FloatArray) -> None:
        """Record the point that the search would return if it stopped now."""
        self.incumbents.append(IncumbentRecord(self.used_calls, self.generations, point))
