"""The objectives of a `KalmanProblem`, which run the built-in filter directly."""

import copy
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tuner.likelihood.block_costs import BlockCosts, count_uniform_blocks, sum_step_costs
from tuner.likelihood.loss import SeriesLoss
from tuner.likelihood.objective import COST_NAME, LikelihoodObjective
from tuner.likelihood.problem import KalmanProblem, pack_parameters
from tuner.objective.capabilities import Split
from tuner.objective.outputs import ObjectiveOutput, ScalarOrSeries, compute_step_mean
from tuner.objective.protocol import Noise, ObjectiveSpec
from tuner.objective.screening import screen_recordings
from tuner.objective.splits import build_splits, shuffle_recordings
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.space.search_space import SearchSpace
from tuner.statespace.filter import RMS_ERROR, FilterRun, describe_fallbacks
from tuner.statespace.system import LinearSystem
from tuner.statistics.scores import Scores, SpotCheck

type IndexedOutput = tuple[tuple[int, int], ObjectiveOutput]  # With its candidate and run.

MAX_BATCH_CANDIDATES = 64  # It bounds the filters that are in memory at once.


@dataclass(eq=False)
class KalmanObjective(ABC):
    """The recordings of `problem`, with their splits. A subclass defines the cost."""

    cost_name: ClassVar[str]

    problem: KalmanProblem
    space: SearchSpace
    seed: int
    runs: int
    max_calls: int | None

    def __post_init__(self) -> None:
        self.problem.refresh_model()
        self.systems = self.problem.recordings
        count = len(self.systems)
        self.spec = ObjectiveSpec(
            space=self.space,
            seed=self.seed,
            runs=self.runs,
            noise=Noise.NONE if count == 1 else Noise.SEEDED,
            recording_indices=shuffle_recordings(self.seed, count),
            name=self.problem.title,
            cost_name=self.cost_name,
            squared_measures=frozenset({RMS_ERROR}),
            is_user_defined=True,  # f and h may read files, which no study id covers.
            holds_gil=True,
        )
        self.screening_calls = count if count > 1 else 0
        self.is_training_split = False

    @abstractmethod
    def iter_outputs(self, candidates: FloatArray, sample: Sample) -> Iterator[IndexedOutput]:
        """Yield each candidate's cost and measures at every step of each recording."""

    @abstractmethod
    def reduce_steps(self, costs: ScalarOrSeries) -> float:
        """Return a recording's cost, given that of each step."""

    @abstractmethod
    def get_scored_values(self, system: LinearSystem) -> FloatArray:
        """Return the [step, column] array whose NaN entries have no cost."""

    def evaluate(self, candidates: FloatArray, sample: Sample, workers: Workers) -> Scores:
        """Return each candidate's cost and mean measures on each recording of `sample`."""
        costs = np.empty((len(candidates), len(sample.runs)))
        measures = defaultdict[str, FloatArray](lambda: np.full(costs.shape, math.nan))
        for cell, output in self.iter_outputs(candidates, sample):
            costs[cell] = self.reduce_steps(output.cost)
            for name, values in output.measures.items():
                measures[name][cell] = compute_step_mean(values, self.spec.steps)
        costs[~np.isfinite(costs)] = math.inf
        return Scores(costs, np.zeros(len(candidates), np.int64), measures=dict(measures))

    def evaluate_steps(
        self, candidates: FloatArray, sample: Sample, workers: Workers
    ) -> Mapping[tuple[int, int], ObjectiveOutput]:
        """Return the output for the complete series, by `(candidate_index, run_index)`."""
        return dict(self.iter_outputs(candidates, sample))

    def with_spec(self, spec: ObjectiveSpec) -> Self:
        """Return a copy that evaluates the recordings and steps of `spec`."""
        objective = copy.copy(self)
        objective.spec, objective.is_training_split = spec, True
        return objective

    def create_splits(self) -> list[Split]:
        """Return folds of the recordings, or one split in time if there is a single series."""
        values = self.get_scored_values(self.systems[0])
        scored_steps = np.flatnonzero(~np.isnan(values) @ np.ones(values.shape[1]))
        return build_splits(self, len(values), scored_steps)

    def screen_recordings(self, workers: Workers) -> list[SpotCheck]:
        """Reject a recording on which every filter fails, and return a check on each."""
        if self.spec.recording_count < 2:
            return []
        checks, self.screening_calls = screen_recordings(self, [], self.max_calls, workers)
        return checks

    def get_notes(self, workers: Workers) -> list[str]:
        """Return why f or h ran in Python, if either did."""
        return describe_fallbacks(self.systems[0])

    def iter_filters(
        self, candidates: FloatArray, sample: Sample
    ) -> Iterator[tuple[int, list[FilterRun]]]:
        """Yield each run's recording index and its filters, which run only when they are read."""
        values, order = self.spec.space.decode_candidates(candidates), self.spec.recording_indices
        parameters = [pack_parameters(self.systems[0], one) for one in values]
        for run in sample.runs:
            index = order[run % len(order)]
            yield index, [FilterRun(self.systems[index], one) for one in parameters]


class KalmanLikelihood(KalmanObjective, LikelihoodObjective):
    """A recording's cost is the negative log likelihood of its measurements."""

    cost_name = COST_NAME

    def __post_init__(self) -> None:
        super().__post_init__()
        LikelihoodObjective.__init__(self, self.spec)

    def evaluate(self, candidates: FloatArray, sample: Sample, workers: Workers) -> Scores:
        """Return each candidate's cost on each recording, and in validation its measures."""
        if sample.purpose == Purpose.VALIDATION:
            return super().evaluate(candidates, sample, workers)
        costs = np.empty((len(candidates), len(sample.runs)))
        for first in range(0, len(candidates), MAX_BATCH_CANDIDATES):
            batch = slice(first, first + MAX_BATCH_CANDIDATES)
            for run, loss in enumerate(self.iter_losses(candidates[batch], sample, workers)):
                costs[batch, run] = loss.compute_total_costs(self.spec.steps)
        return Scores(costs, np.zeros(len(candidates), np.int64))

    def iter_outputs(self, candidates: FloatArray, sample: Sample) -> Iterator[IndexedOutput]:
        """Yield the cost and measures at every step, and store the costs by block."""
        block_count = count_uniform_blocks(len(self.systems))
        for run, (recording, filters) in enumerate(self.iter_filters(candidates, sample)):
            for index, costs in enumerate(SeriesLoss(filters).compute_step_costs()):
                blocks = BlockCosts.from_steps(costs, self.spec.steps.start or 0, block_count)
                self.store_validation_blocks(recording, candidates[index], blocks)
                measures = filters[index].compute_measures()
                yield (index, run), ObjectiveOutput(costs.costs, measures=measures)

    def reduce_steps(self, costs: ScalarOrSeries) -> float:
        """Return the total of the costs on the steps of `spec`."""
        return sum_step_costs(np.asarray(costs), self.spec.steps)

    def get_scored_values(self, system: LinearSystem) -> FloatArray:
        """Return the measurements."""
        return system.z

    def iter_losses(
        self, candidates: FloatArray, sample: Sample, workers: Workers
    ) -> Iterator[SeriesLoss]:
        """Yield the candidates' filters on each recording."""
        return (SeriesLoss(filters) for _, filters in self.iter_filters(candidates, sample))

    def find_failed_runs(self, costs: FloatArray, sample: Sample, workers: Workers) -> list[int]:
        """Return no run: a recording is never left out."""
        return []
