"""Scoring the innovations that a user's function returns, in the process that called it."""

from functools import partial
from typing import NamedTuple, override

from tuner.likelihood.block_costs import BlockCosts, sum_step_costs
from tuner.likelihood.initialization import (
    Mask,
    count_scored_measurements,
    get_initialization_mask,
    merge_masks,
)
from tuner.likelihood.loss import SeriesLoss
from tuner.likelihood.nan_propagation import NanTail, check_nan_tail, find_nan_tail
from tuner.objective.invocation import EvaluationTask, FunctionInvoker, OutputTable
from tuner.objective.outputs import ObjectiveOutput
from tuner.runtime.arrays import FloatArray
from tuner.runtime.random_streams import Purpose
from tuner.statespace.innovations import Innovations


class RunOptions(NamedTuple):
    """An entry of `EvaluationTask.run_options`."""

    excluded: Mask | None = None  # The measurements that no candidate is scored on.
    block_count: int = 0  # If positive, the costs are also returned by block.


class FilterDetails(NamedTuple):
    """An entry of `OutputTable.details`, for a call that returned innovations."""

    scored_count: int  # Of measurements.
    available_count: int
    nan_tail: NanTail | None
    blocks: BlockCosts | None = None


class InnovationsInvoker(FunctionInvoker):
    """Gives an output with innovations their negative log likelihood as its cost."""

    def get_innovations(
        self, task: EvaluationTask, run: int, candidate: FloatArray
    ) -> Innovations | None:
        """Call the function with `candidate` on one run of `task`. Return None if it fails."""
        call = task.select_block(slice(0), slice(run, run + 1))
        call = call._replace(candidates=candidate[None], run_options=(), raw=True)
        output = self(call).outputs.get((0, 0))
        return output.innovations if output else None

    def find_excluded_measurements(
        self, task: EvaluationTask, run: int, references: FloatArray
    ) -> Mask:
        """Return the measurements of one run that any of `references` consumes to initialize."""
        filters = (self.get_innovations(task, run, row) for row in references)
        return merge_masks(get_initialization_mask(one) for one in filters if one is not None)

    def check_nan_tails(
        self, task: EvaluationTask, table: OutputTable, checked_series: set[int]
    ) -> None:
        """Raise `InputError` if a NaN in a series propagates through the filter.

        Each recording or simulated run is checked once, and then added to `checked_series`.
        """
        suspects = {run: details for (_, run), details in table.details.items() if details.nan_tail}
        for run, details in suspects.items():
            if (series := (task.recording_indices or task.sample.runs)[run]) not in checked_series:
                checked_series.add(series)
                location = f"recordings[{series}]: " if task.recording_indices else ""
                evaluate = partial(self.get_innovations, task, run)
                check_nan_tail(
                    details.nan_tail, details.available_count, self.space, evaluate, location
                )

    @override
    def record_outputs(
        self,
        outputs: dict[int, ObjectiveOutput],
        run: int,
        task: EvaluationTask,
        table: OutputTable,
    ) -> None:
        filters = {row: one.innovations for row, one in outputs.items() if one.innovations}
        if task.sample.purpose == Purpose.VALIDATION and not task.raw:
            for row, innovations in filters.items():
                measures = {**outputs[row].measures, **innovations.compute_measures()}
                outputs[row] = outputs[row]._replace(measures=measures)
        super().record_outputs(outputs, run, task, table)
        if not filters:
            return
        excluded, block_count = task.run_options[run] if task.run_options else RunOptions()
        for row, innovations in filters.items():
            table.details[row, run] = FilterDetails(
                count_scored_measurements(innovations, excluded),
                innovations.available_measurement_count,
                find_nan_tail(innovations),
            )
        loss = SeriesLoss(list(filters.values()), excluded)
        if task.raw:
            return
        if not (task.keep_outputs or block_count):
            table.costs[list(filters), run] = loss.compute_total_costs(task.steps)
            return
        for row, step_costs in zip(filters, loss.compute_step_costs(), strict=True):
            table.costs[row, run] = sum_step_costs(step_costs.costs, task.steps)
            if task.keep_outputs:
                table.outputs[row, run] = outputs[row]._replace(cost=step_costs.costs)
            if block_count:
                blocks = BlockCosts.from_steps(step_costs, task.steps.start or 0, block_count)
                table.details[row, run] = table.details[row, run]._replace(blocks=blocks)
