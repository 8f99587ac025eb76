"""Held-out time series, scored with a column for each step instead of one for each series."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from tuner.objective.outputs import ObjectiveOutput, ScalarOrSeries
from tuner.objective.protocol import Objective
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Sample
from tuner.statistics.scores import Scores

BURN_IN_FRACTION = 0.15  # Of the training steps. It removes the filter's initial transient.


class StepSource(Objective, Protocol):
    """An objective that can report its cost at each time step."""

    def evaluate_steps(
        self, candidates: FloatArray, sample: Sample, workers: Workers
    ) -> Mapping[tuple[int, int], ObjectiveOutput]:
        """Return the output for the complete series, by `(candidate_index, run_index)`."""


class PerStepObjective:
    """The steps of `source` that have a cost for every candidate."""

    def __init__(self, source: StepSource) -> None:
        self.spec, self._source = source.spec, source

    def evaluate(self, candidates: FloatArray, sample: Sample, workers: Workers) -> Scores:
        """Return the costs of the held-out steps, with the series concatenated."""
        outputs = self._source.evaluate_steps(candidates, sample, workers)
        names = (name for output in outputs.values() for name in output.measures)
        measure_tables: dict[str, list[FloatArray]] = {name: [] for name in names}
        cost_tables, training_costs = [], None
        for run in range(len(sample.runs)):
            run_outputs = [outputs[index, run] for index in range(len(candidates))]
            step_count = max(np.size(output.cost) for output in run_outputs)
            costs = _stack_series([output.cost for output in run_outputs], step_count, math.inf)
            costs = np.where(np.isinf(costs), math.inf, self.spec.sign * costs)
            scored_steps = np.flatnonzero(~np.isnan(costs).any(axis=0))
            boundary = scored_steps.searchsorted(self.spec.steps.start or 0)
            training_steps, held_out_steps = np.split(scored_steps, [boundary])
            cost_tables.append(costs[:, held_out_steps])
            if boundary:
                training_costs = costs[:, training_steps[round(BURN_IN_FRACTION * int(boundary)) :]]
            for name, tables in measure_tables.items():
                values = [output.measures.get(name, math.nan) for output in run_outputs]
                tables.append(_stack_series(values, step_count, math.nan)[:, held_out_steps])
        return Scores(
            costs=np.hstack(cost_tables),
            cut_off=np.zeros(len(candidates), np.int64),
            measures={name: np.hstack(tables) for name, tables in measure_tables.items()},
            is_time_series=True,
            training_costs=training_costs,
        )


def _stack_series(values: list[ScalarOrSeries], step_count: int, fill_value: float) -> FloatArray:
    """Return `values` as [candidate, step]. A scalar is broadcast, with `fill_value` for NaN."""
    table = np.empty((len(values), step_count))
    for row, value in zip(table, values, strict=True):
        if np.size(value) not in (1, step_count):
            raise InputError(
                f"the cost function returned {step_count} steps and {np.size(value)} steps for "
                "one series. Return a number for every step, and mask those that have none"
            )
        row[:] = fill_value if isinstance(value, float) and math.isnan(value) else value
    return table
