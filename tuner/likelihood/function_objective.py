"""The adapter from a user's function that returns innovations to a likelihood objective."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self, override

from tuner.likelihood.block_costs import count_uniform_blocks
from tuner.likelihood.initialization import Mask
from tuner.likelihood.introspection import InnovationFindings
from tuner.likelihood.invocation import InnovationsInvoker, RunOptions
from tuner.likelihood.loss import SeriesLoss
from tuner.likelihood.missing_measurements import MeasurementCountTracker
from tuner.likelihood.objective import COST_NAME, LikelihoodObjective
from tuner.objective.function_objective import FunctionObjective
from tuner.objective.introspection import ProbeResult
from tuner.objective.invocation import FAILED_OUTPUT, EvaluationTask, OutputTable
from tuner.objective.problem import Problem
from tuner.objective.protocol import ObjectiveSpec
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.statespace.filter import RMS_ERROR
from tuner.statistics.scores import SpotCheck

MAX_HELD_RUNS = 32  # Whose innovations are in memory at once.


class FunctionLikelihood(FunctionObjective, LikelihoodObjective):
    """A run's cost is the negative log likelihood of the innovations that the function returns."""

    invoker: InnovationsInvoker

    def __init__(
        self,
        problem: Problem,
        invoker: InnovationsInvoker,
        probe: ProbeResult,
        findings: InnovationFindings,
        runs: int,
        max_calls: int | None,
    ) -> None:
        if problem.maximize:
            raise InputError(
                "the likelihood of Innovations is always maximized. Leave out maximize"
            )
        FunctionObjective.__init__(self, problem, invoker, probe, runs, max_calls)
        spec, count, self.findings = self.spec, self.spec.recording_count, findings
        self._is_simulated = not (count or spec.is_noiseless)
        self._measurement_counts = MeasurementCountTracker(
            findings.measurement_counts, count, simulated=self._is_simulated
        )
        self._checked_series = set(range(min(count, 2) or 1))  # By the probe.
        self._excluded: dict[Any, Mask] = {}
        if findings.excluded is not None and not self._is_simulated:
            self._excluded[0] = findings.excluded
            reference_calls = len(findings.references) * max(count - 1, 0)
            spec = replace(spec, setup_calls=spec.setup_calls + reference_calls)
        elif max_calls is not None:  # Each simulated run needs its own reference calls.
            spec = replace(spec, simulations_per_run=1 + len(findings.references))
        spec = replace(
            spec,
            cost_name=probe.cost_name or COST_NAME,
            squared_measures=findings.measure_names & {RMS_ERROR},
        )
        LikelihoodObjective.__init__(self, spec)

    @override
    def with_spec(self, spec: ObjectiveSpec) -> Self:
        objective = super().with_spec(spec)
        objective.is_training_split = True
        return objective

    @override
    def screen_recordings(self, workers: Workers) -> list[SpotCheck]:
        count, candidates = self.spec.recording_count, self.probe.finite_candidates
        if count > 1 and not self.max_calls and len(candidates) > 1:
            # This counts each recording's measurements.
            self.evaluate(candidates, self.spec.create_sample(Purpose.SEARCH, count), workers)
        return super().screen_recordings(workers)

    @override
    def create_task(self, candidates: FloatArray, sample: Sample) -> EvaluationTask:
        task, block_count = super().create_task(candidates, sample), 0
        if sample.purpose == Purpose.VALIDATION:
            series_count = len(self.invoker.recordings) or 1
            block_count = 1 if self._is_simulated else count_uniform_blocks(series_count)
        masks = (self._get_excluded_measurements(task, run) for run in range(len(sample.runs)))
        return task._replace(run_options=[RunOptions(mask, block_count) for mask in masks])

    @override
    def run_task(self, task: EvaluationTask, workers: Workers) -> OutputTable:
        table = super().run_task(task, workers)
        if self.spec.recording_count:  # The probe has checked any other series.
            self.invoker.check_nan_tails(task, table, self._checked_series)
        for (row, run), details in table.details.items():
            if details.blocks:
                series = (task.recording_indices or task.sample.runs)[run]
                self.store_validation_blocks(series, task.candidates[row], details.blocks)
        self._measurement_counts.mark_incomplete_runs(table, task)
        return table

    def iter_losses(
        self, candidates: FloatArray, sample: Sample, workers: Workers
    ) -> Iterator[SeriesLoss]:
        """Yield the candidates' filters on each run."""
        # A batched function stays in this process, where its filters can share SIMD lanes.
        is_remote = bool(workers.processes) and not self.invoker.batched
        for first in range(0, len(sample.runs), MAX_HELD_RUNS):
            batch = sample._replace(runs=sample.runs[first : first + MAX_HELD_RUNS])
            task = self.create_task(candidates, batch)
            task = task._replace(keep_outputs=is_remote, raw=not is_remote)
            outputs = self.run_task(task, workers if is_remote else Workers()).outputs
            for run, options in enumerate(task.run_options):
                column = (outputs.get((row, run), FAILED_OUTPUT) for row in range(len(candidates)))
                yield SeriesLoss([output.innovations for output in column], options.excluded)

    def _get_excluded_measurements(self, task: EvaluationTask, run: int) -> Mask | None:
        """Return the measurements of one run that any reference filter initializes with."""
        if not len(references := self.findings.references):
            return None
        if (key := self._measurement_counts.get_series_key(task, run)) not in self._excluded:
            self._excluded[key] = self.invoker.find_excluded_measurements(task, run, references)
        return self._excluded[key]
