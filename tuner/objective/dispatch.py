"""Distribution of a function's calls between processes, with checks on their results."""

import math
import time
from dataclasses import dataclass

import numpy as np

from tuner.objective.introspection import ProbeResult
from tuner.objective.invocation import EvaluationTask, FunctionInvoker, OutputTable, split_task
from tuner.objective.reproducibility import (
    are_costs_close,
    compute_cost_scale,
    raise_worker_mismatch,
)
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers

# The batch size does not depend on `jobs`, so neither does a batched function's rounding.
MAX_BATCH_CANDIDATES, MAX_BATCH_RUNS = 1_024, 64
SLOW_STUDY_SECONDS = 5


@dataclass(eq=False)
class TaskDispatcher:
    """Runs evaluation tasks. An objective and its splits share one."""

    invoker: FunctionInvoker
    probe: ProbeResult
    max_calls: int | None
    _serial_seconds: float = 0.0
    _parallel_task_count: int = 0

    def run_task(self, task: EvaluationTask, workers: Workers) -> OutputTable:
        """Return the outputs of every candidate of `task` on every run."""
        shape = len(task.candidates), len(task.sample.runs)
        table = OutputTable(np.empty(shape), cost_name=self.probe.cost_name)
        if not table.costs.size:
            return table
        subtasks = split_task(task, *self.get_subtask_shape(*shape, workers.processes))
        start_time = time.perf_counter()
        results = workers.map_in_processes(self.invoker, [subtask for _, subtask in subtasks])
        for (block, _), outputs in zip(subtasks, results, strict=True):
            table.set_block(block, outputs)
        if workers.processes:
            self._verify_worker_costs(task, table.costs)
        else:
            self._serial_seconds += time.perf_counter() - start_time
        return table

    def get_subtask_shape(
        self, candidate_count: int, run_count: int, process_count: int = 0
    ) -> tuple[int, int]:
        """Return the maximum candidate count and run count of a subtask."""
        if self.invoker.batched:
            return (1, 1) if self.probe.depends_on_batch else (MAX_BATCH_CANDIDATES, MAX_BATCH_RUNS)
        task_count = max(process_count, 1)
        shapes = (
            (math.ceil(candidate_count / groups), math.ceil(run_count / (task_count // groups)))
            for groups in range(1, task_count + 1)
        )
        return min(shapes, key=math.prod)

    def get_notes(self, workers: Workers) -> list[str]:
        """Return a note on the time that `jobs` could save, if the study was slow and serial."""
        seconds = self._serial_seconds
        if seconds <= SLOW_STUDY_SECONDS or workers.processes or workers.count <= 1:
            return []
        return [
            f"The function took {seconds:.0f} s on one core. jobs={workers.count} would share "
            f"it between processes, and save up to {seconds - seconds / workers.count:.0f} s."
        ]

    def _verify_worker_costs(self, task: EvaluationTask, costs: FloatArray) -> None:
        """Repeat locally one call of tasks 1, 2, 4, 8...: alternately the last and the first."""
        self._parallel_task_count += 1
        count = self._parallel_task_count
        is_due = count.bit_count() == 1 and not (self.max_calls and count > 2)
        if self.probe.irreproducibility or not is_due:
            return
        finite_indices = np.argwhere(np.isfinite(costs))
        index, run = finite_indices[-(count.bit_length() % 2)] if len(finite_indices) else (0, 0)
        single_call = task.select_block(slice(index, index + 1), slice(run, run + 1))
        local_cost = self.invoker(single_call._replace(keep_outputs=False)).costs.item()
        remote_cost, sign = float(costs[index, run]), self.invoker.sign
        if not are_costs_close(local_cost, remote_cost, compute_cost_scale(costs)):
            raise_worker_mismatch(
                f"{sign * remote_cost:.12g} there, and {sign * local_cost:.12g} here"
            )
