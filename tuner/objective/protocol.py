"""The interface between a study and the function that it minimizes."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import MAX_RUNS, Purpose, Sample
from tuner.space.search_space import SearchSpace
from tuner.statistics.scores import Scores


class Noise(Enum):
    """How a candidate's cost varies between evaluations."""

    NONE = auto()  # Every run gives the same cost.
    SEEDED = auto()  # Runs differ, and each is reproducible.
    UNSEEDED = auto()  # The same run can give different costs.


@dataclass(frozen=True, eq=False, kw_only=True)
class ObjectiveSpec:
    """An objective's search space, runs and labels."""

    space: SearchSpace
    seed: int
    runs: int  # The sample size of a method that uses fixed runs.
    noise: Noise = Noise.SEEDED
    recording_indices: tuple[int, ...] = ()  # The recording of each run. Empty for a simulation.
    steps: slice = slice(None)  # The time steps that a run's cost covers.
    simulations_per_run: int = 1
    setup_calls: int = 0  # Simulations outside the searches, which count against a budget.
    name: str = ""
    cost_name: str | None = None
    maximize: bool = False  # Whether costs are reported with the opposite sign.
    squared_measures: frozenset[str] = frozenset()  # Reported as the square root of their mean.
    includes_baseline: bool = True  # Whether the first generation includes the baseline.
    is_user_defined: bool = False  # Whether it runs code that a study id does not cover.
    holds_gil: bool = False

    @property
    def sign(self) -> int:
        """The factor that converts between a cost and the value reported to the user."""
        return -1 if self.maximize else 1

    @property
    def is_noiseless(self) -> bool:
        """Whether every run gives the same cost."""
        return self.noise is Noise.NONE

    @property
    def is_reproducible(self) -> bool:
        """Whether a given run always gives the same cost."""
        return self.noise is not Noise.UNSEEDED

    @property
    def recording_count(self) -> int:
        """The number of recordings, or 0 for a simulation."""
        return len(self.recording_indices)

    @property
    def available_runs(self) -> int:
        """The number of distinct runs. Higher run indices wrap around."""
        return self.recording_count or (1 if self.is_noiseless else MAX_RUNS**2)

    @property
    def full_sample_size(self) -> int:
        """The run count of an estimate from all the data: every recording, or `runs`."""
        return self.recording_count or min(self.runs, self.available_runs)

    def create_sample(
        self, purpose: Purpose, count: int, first: int = 0, repeat: int = 0
    ) -> Sample:
        """Return `count` distinct runs from index `first`, or all runs if there are no more."""
        first = first if count < self.available_runs else 0
        return Sample(purpose, range(first, first + min(count, self.available_runs)), repeat)


class Objective(Protocol):
    """A cost to minimize. `tuner.objective.capabilities` has the optional methods."""

    @property
    def spec(self) -> ObjectiveSpec:
        """The search space, runs and labels."""

    def evaluate(self, candidates: FloatArray, sample: Sample, workers: Workers) -> Scores:
        """Return each candidate's cost on each run of `sample`, independent of `workers`.

        Candidates use common random numbers: a run has the same noise for all of them.
        """
