"""The objective for a user-defined function."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from tuner.objective.capabilities import Split, get_cache_keys
from tuner.objective.dispatch import TaskDispatcher
from tuner.objective.introspection import ProbeResult
from tuner.objective.invocation import EvaluationTask, FunctionInvoker, OutputTable, split_task
from tuner.objective.outputs import ObjectiveOutput
from tuner.objective.problem import Problem, get_function_name
from tuner.objective.protocol import Noise, ObjectiveSpec
from tuner.objective.recordings import hash_recordings
from tuner.objective.reproducibility import are_costs_close, compute_cost_scale
from tuner.objective.screening import screen_recordings
from tuner.objective.splits import build_splits, shuffle_recordings
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.statistics.scores import Scores, SpotCheck

MAX_NOISE_CHECK_RUNS = 8


class FunctionObjective:
    """Evaluates the function of `problem`, whose behaviour `probe` describes.

    With `max_calls`, it makes only calls that the budget accounts for.
    """

    def __init__(
        self,
        problem: Problem,
        invoker: FunctionInvoker,
        probe: ProbeResult,
        runs: int,
        max_calls: int | None = None,
    ) -> None:
        recording_count = len(invoker.recordings)
        if probe.irreproducibility:
            noise = Noise.UNSEEDED
        else:
            noise = Noise.NONE if probe.is_noiseless or recording_count == 1 else Noise.SEEDED
        default_name = "score" if problem.maximize else "cost"
        self.spec = ObjectiveSpec(
            space=invoker.space,
            seed=invoker.seed,
            runs=runs,
            noise=noise,
            recording_indices=shuffle_recordings(invoker.seed, recording_count),
            setup_calls=probe.call_count,
            name=problem.title,
            cost_name=probe.cost_name or get_function_name(problem.function, default_name),
            maximize=bool(problem.maximize),
            is_user_defined=True,
            holds_gil=True,
        )
        self.invoker, self.probe, self.max_calls = invoker, probe, max_calls
        self.screening_calls = recording_count if recording_count > 1 else 0
        self._dispatcher = TaskDispatcher(invoker, probe, max_calls)
        self._cost_cache: dict[bytes, float] = {}

    def evaluate(self, candidates: FloatArray, sample: Sample, workers: Workers) -> Scores:
        """Call the function. Without noise, costs are cached, except in validation."""
        cut_off = np.zeros(len(candidates), np.int64)
        if self.spec.is_noiseless and sample.purpose != Purpose.VALIDATION:
            return Scores(self._evaluate_cached(candidates, workers), cut_off)
        outputs = self.run_task(self.create_task(candidates, sample), workers)
        if not (columns := self.find_failed_runs(outputs.costs, sample, workers)):
            return Scores(outputs.costs, cut_off, measures=outputs.measures)
        return Scores(
            np.delete(outputs.costs, columns, 1),
            cut_off,
            measures={name: np.delete(v, columns, 1) for name, v in outputs.measures.items()},
            excluded_runs=[sample.runs[column] for column in columns],
        )

    def evaluate_steps(
        self, candidates: FloatArray, sample: Sample, workers: Workers
    ) -> Mapping[tuple[int, int], ObjectiveOutput]:
        """Return the output for the complete series, by `(candidate_index, run_index)`."""
        task = self.create_task(candidates, sample)._replace(keep_outputs=True)
        return self.run_task(task, workers).outputs

    def create_task(self, candidates: FloatArray, sample: Sample) -> EvaluationTask:
        """Return the task that evaluates `candidates` on `sample`."""
        order = self.spec.recording_indices
        recording_indices = [order[run % len(order)] for run in sample.runs] if order else []
        return EvaluationTask(candidates, sample, recording_indices, self.spec.steps)

    def run_task(self, task: EvaluationTask, workers: Workers) -> OutputTable:
        """Return the outputs of every candidate of `task` on every run."""
        return self._dispatcher.run_task(task, workers)

    def find_failed_runs(self, costs: FloatArray, sample: Sample, workers: Workers) -> list[int]:
        """Return the columns of simulated runs that fail even the probe's finite candidates."""
        columns = np.flatnonzero(np.isinf(costs).all(axis=0)).tolist()
        references = self.probe.finite_candidates
        if self.spec.recording_count or not len(references) or len(columns) in (0, costs.shape[1]):
            return []
        if self.max_calls is not None:
            return columns if len(costs) > 1 else []

        def is_failed_run(column: int) -> bool:
            run = sample._replace(runs=sample.runs[column : column + 1])
            outputs = self.run_task(self.create_task(references, run), workers)
            return bool(np.isinf(outputs.costs).all())

        return list(filter(is_failed_run, columns))

    def with_spec(self, spec: ObjectiveSpec) -> Self:
        """Return a copy that evaluates the recordings and steps of `spec`."""
        objective = copy.copy(self)
        objective.spec, objective._cost_cache = spec, {}
        return objective

    def create_splits(self) -> list[Split]:
        """Return folds of the recordings, or one split in time if there is a single series."""
        return build_splits(self, self.probe.step_count, self.probe.scored_steps)

    def screen_recordings(self, workers: Workers) -> list[SpotCheck]:
        """Reject unusable recordings, and return checks on any data that has no digest."""
        if self.spec.recording_count < 2:
            return []
        checks, self.screening_calls = screen_recordings(
            self, self.probe.finite_candidates[::-1], self.max_calls, workers
        )
        _, covers_all_data = hash_recordings(self.invoker.recordings)
        return [] if covers_all_data else checks

    @property
    def noise_check_runs(self) -> int:
        """The runs per candidate that `detect_noise` evaluates."""
        if not self.spec.is_noiseless or self.spec.recording_count or self.probe.step_count:
            return 0
        if self.max_calls is None:
            return MAX_NOISE_CHECK_RUNS
        return min(MAX_NOISE_CHECK_RUNS, 2 + self.max_calls // 100)

    def detect_noise(self, candidates: FloatArray) -> bool:
        """Return whether `candidates` draw random numbers, or their costs differ between runs."""
        if not (run_count := self.noise_check_runs):
            return False
        task = EvaluationTask(candidates, Sample(Purpose.SELECTION, range(run_count)))
        costs, used_rng = np.empty((len(candidates), run_count)), False
        for block, subtask in split_task(task, *self._dispatcher.get_subtask_shape(*costs.shape)):
            outputs, subtask_used_rng = self.invoker.evaluate_tracking_rng(subtask)
            costs[block] = outputs.costs
            used_rng |= subtask_used_rng
        return used_rng or not are_costs_close(costs, costs[:, :1], compute_cost_scale(costs)).all()

    def with_noise(self) -> Self:
        """Return a copy that is treated as noisy."""
        return self.with_spec(replace(self.spec, noise=Noise.SEEDED))

    def get_notes(self, workers: Workers) -> list[str]:
        """Return the probe's warnings, and the time that `jobs` could save."""
        return self.probe.notes + self._dispatcher.get_notes(workers)

    def _evaluate_cached(self, candidates: FloatArray, workers: Workers) -> FloatArray:
        keys = get_cache_keys(self, candidates)
        uncached = {key: index for index, key in enumerate(keys) if key not in self._cost_cache}
        sample = Sample(Purpose.SEARCH, range(1))
        task = self.create_task(candidates[list(uncached.values())], sample)
        costs = self.run_task(task, workers).costs[:, 0].tolist()
        self._cost_cache.update(zip(uncached, costs, strict=True))
        return np.array([self._cost_cache[key] for key in keys]).reshape(-1, 1)
