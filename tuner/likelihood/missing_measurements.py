"""Distinguishes measurements that a filter dropped from those that a series lacks. Both are NaN."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tuner.objective.invocation import EvaluationTask, OutputTable
from tuner.runtime.errors import InputError
from tuner.runtime.random_streams import Purpose


class MeasurementCountTracker:
    """The maximum number of measurements in any candidate's innovations, for each series.

    A likelihood of fewer measurements is not comparable with one of more, and would often win.
    """

    def __init__(
        self, probed_counts: Mapping[int, int], recording_count: int, *, simulated: bool
    ) -> None:
        self._is_simulated = simulated
        self._max_counts: dict[Any, int] = {}
        for run, count in probed_counts.items():
            key = (Purpose.SEARCH, 0, run) if simulated else run % max(recording_count, 1)
            self._max_counts[key] = max(count, self._max_counts.get(key, 0))
        self._scored_series: set[Any] = set()

    def mark_incomplete_runs(self, table: OutputTable, task: EvaluationTask) -> None:
        """Mark as failed each call in `table` that has fewer measurements than its series."""
        counts = {cell: details.scored_count for cell, details in table.details.items()}
        keys = {run: self.get_series_key(task, run) for _, run in counts}
        for (_, run), count in counts.items():
            if count > (max_count := self._max_counts.setdefault(keys[run], count)):
                if keys[run] in self._scored_series and not self._is_simulated:
                    raise InputError(
                        f"the innovations of one series have {max_count:,} measurements at some "
                        f"values, and {count:,} at others, so the likelihoods cannot be compared. "
                        "Start from values at which the filter does not turn to NaN, and give the "
                        "innovation of every measurement, even one that a gate rejects"
                    )
                self._max_counts[keys[run]] = count
        for cell, count in counts.items():
            if count < self._max_counts[keys[cell[1]]]:
                table.costs[cell] = math.inf
                if output := table.outputs.get(cell):
                    table.outputs[cell] = output._replace(cost=math.nan, innovations=None)
            elif task.raw or np.isfinite(table.costs[cell]):
                self._scored_series.add(keys[cell[1]])

    def get_series_key(self, task: EvaluationTask, run: int) -> Any:
        """Return a key that is equal for runs on the same measurements."""
        if self._is_simulated:
            return task.sample.purpose, task.sample.repeat, task.sample.runs[run]
        return task.recording_indices[run] if task.recording_indices else 0
