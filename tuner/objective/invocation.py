"""Calls of a user's function on candidates and runs."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tuner.objective.outputs import (
    ObjectiveOutput,
    compute_step_mean,
    parse_batch_output,
    parse_output,
)
from tuner.objective.problem import Problem, annotate_errors
from tuner.objective.recordings import select_copy_function
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.runtime.random_streams import RunStreams, Sample, was_generator_used
from tuner.space.search_space import SearchSpace

# A function may reuse a filter object or seed np.random, and a Dask worker may have many threads.
_CALL_LOCK = threading.RLock()

FAILED_OUTPUT = ObjectiveOutput(math.nan)

type ArgumentFactory = Callable[[int], Any]
type Block = tuple[slice, slice]


class EvaluationTask(NamedTuple):
    """A block of candidates and runs to evaluate.

    `recording_indices` has the recording of each run, if there are recordings. Per-step costs are
    averaged over `steps`. With `keep_outputs`, the complete outputs are also returned. With `raw`,
    they are returned without further processing, and the costs may be omitted.
    """

    candidates: FloatArray
    sample: Sample
    recording_indices: Sequence[int] = ()
    steps: slice = slice(None)
    keep_outputs: bool = False
    raw: bool = False
    run_options: Sequence[Any] = ()  # For each run, if a subclass of the invoker needs them.

    def select_block(self, rows: slice, runs: slice) -> EvaluationTask:
        """Return the task for a block of the [candidate, run] table."""
        return self._replace(
            candidates=self.candidates[rows],
            sample=self.sample._replace(runs=self.sample.runs[runs]),
            recording_indices=self.recording_indices[runs],
            run_options=self.run_options[runs],
        )


@dataclass
class OutputTable:
    """Outputs as [candidate, run]. Lower costs are better, and a failed run's is infinite."""

    costs: FloatArray
    measures: dict[str, FloatArray] = field(default_factory=dict)
    outputs: dict[tuple[int, int], ObjectiveOutput] = field(default_factory=dict)
    cost_name: str = ""  # The cost's key, if the function returns a dict.
    details: dict[tuple[int, int], Any] = field(default_factory=dict)  # Set by an invoker subclass.

    def set_block(self, block: Block, subtable: OutputTable) -> None:
        """Copy `subtable` into `block`."""
        self.costs[block] = subtable.costs
        self.set_cost_name(subtable.cost_name)
        for name, values in subtable.measures.items():
            self.get_measure(name)[block] = values
        for (row, run), output in subtable.outputs.items():
            self.outputs[block[0].start + row, block[1].start + run] = output
        for (row, run), details in subtable.details.items():
            self.details[block[0].start + row, block[1].start + run] = details

    def get_measure(self, name: str) -> FloatArray:
        """Return the table of measure `name`, which is NaN where a run did not return it."""
        if name not in self.measures:
            self.measures[name] = np.full(self.costs.shape, math.nan)
        return self.measures[name]

    def set_cost_name(self, name: str) -> None:
        """Record the cost's key. Raise `InputError` if it differs from an earlier one."""
        if name and self.cost_name not in ("", name):
            raise InputError(
                f"the cost function returned {self.cost_name!r} first in one dict, and "
                f"{name!r} first in another. "
                "The first entry is the cost, so it must always be the same"
            )
        self.cost_name = self.cost_name or name


class FunctionInvoker:
    """Calls the function for a task. It is the only object that a worker process needs."""

    def __init__(self, problem: Problem, space: SearchSpace, seed: int) -> None:
        self.function, self.space, self.seed = problem.function, space, seed
        self.batched, self.sign = problem.batched, -1 if problem.maximize else 1
        self.recordings = problem.recordings or ()
        self._copy_functions = [select_copy_function(recording) for recording in self.recordings]
        self._matrix_names = [
            k for k, v in space.decode_candidate(space.baseline).items() if np.ndim(v)
        ]
        self._numpy_errors: Any = np.geterr()

    def __call__(self, task: EvaluationTask, workers: object = None) -> OutputTable:
        """Return the outputs of `task`."""
        return self._run_task(
            task, self._create_argument_factory(task, reuse_generator=not self.batched)
        )

    def evaluate_tracking_rng(self, task: EvaluationTask) -> tuple[OutputTable, bool]:
        """Return the outputs of `task`, and whether the function drew from any generator."""
        if self.recordings:
            return self(task), False
        create_argument = self._create_argument_factory(task, reuse_generator=False)
        generators: list[tuple[int, Any]] = []

        def create_tracked_rng(run: int) -> Any:
            generators.append((run, create_argument(run)))
            return generators[-1][1]

        outputs = self._run_task(task, create_tracked_rng)
        return outputs, any(
            was_generator_used(rng, create_argument(run)) for run, rng in generators
        )

    def record_outputs(
        self,
        outputs: dict[int, ObjectiveOutput],
        run: int,
        task: EvaluationTask,
        table: OutputTable,
    ) -> None:
        """Enter into `table` some candidates' `outputs` on one run, by candidate index."""
        for row, output in outputs.items():
            table.costs[row, run] = compute_step_mean(output.cost, task.steps)
            table.set_cost_name(output.name)
            for name, values in output.measures.items():
                table.get_measure(name)[row, run] = compute_step_mean(values, task.steps)
            if task.keep_outputs or task.raw:
                table.outputs[row, run] = output

    def _create_argument_factory(
        self, task: EvaluationTask, *, reuse_generator: bool
    ) -> ArgumentFactory:
        """Return a function that maps a run's index in `task` to its recording or generator.

        With `reuse_generator`, each generator is valid only until the next is requested.
        """
        if self.recordings:
            indices = task.recording_indices
            return lambda run: self._copy_functions[indices[run]](self.recordings[indices[run]])
        streams = RunStreams(self.seed, task.sample)
        return streams.reset_shared_generator if reuse_generator else streams.create_generator

    def _run_task(self, task: EvaluationTask, create_argument: ArgumentFactory) -> OutputTable:
        outputs = OutputTable(np.empty((len(task.candidates), len(task.sample.runs))))
        with _CALL_LOCK, np.errstate(**self._numpy_errors):
            (self._call_batch if self.batched else self._call_each)(task, create_argument, outputs)
        outputs.costs = np.where(np.isfinite(outputs.costs), self.sign * outputs.costs, math.inf)
        return outputs

    def _call_each(
        self, task: EvaluationTask, create_argument: ArgumentFactory, outputs: OutputTable
    ) -> None:
        function, runs, costs = self.function, range(len(task.sample.runs)), outputs.costs
        for row, values in enumerate(self.space.decode_candidates(task.candidates)):
            for run in runs:
                p = values.copy()
                for name in self._matrix_names:
                    p[name] = p[name].copy()
                argument = create_argument(run)
                try:
                    returned = function(p, argument)
                except np.linalg.LinAlgError:
                    returned = math.nan
                except BaseException:
                    with annotate_errors(values):
                        raise
                if isinstance(returned, float) and not (task.keep_outputs or task.raw):
                    costs[row, run] = returned
                else:
                    self.record_outputs({row: parse_output(returned)}, run, task, outputs)

    def _call_batch(
        self, task: EvaluationTask, create_argument: ArgumentFactory, outputs: OutputTable
    ) -> None:
        shape = len(task.candidates), len(task.sample.runs)
        arguments = [create_argument(run) for run in range(shape[1])]
        try:
            returned = self.function(self.space.decode_batch(task.candidates), arguments)
        except np.linalg.LinAlgError:
            if shape == (1, 1):
                self.record_outputs({0: FAILED_OUTPUT}, 0, task, outputs)
                return
            for block, subtask in split_task(task, 1, 1):  # Isolate the calls that raise.
                cell = OutputTable(np.empty((1, 1)))
                factory = self._create_argument_factory(subtask, reuse_generator=False)
                self._call_batch(subtask, factory, cell)
                outputs.set_block(block, cell)
            return
        except BaseException:
            with annotate_errors(self.space.decode_batch(task.candidates)):
                raise
        parsed = parse_batch_output(returned, shape)
        if isinstance(parsed, np.ndarray):
            outputs.costs[:] = parsed
            parsed = (
                [ObjectiveOutput(cost) for cost in parsed.ravel().tolist()]
                if task.keep_outputs
                else []
            )
        for run in range(shape[1] if parsed else 0):
            self.record_outputs(dict(enumerate(parsed[run :: shape[1]])), run, task, outputs)


def split_task(
    task: EvaluationTask, max_candidates: int, max_runs: int
) -> list[tuple[Block, EvaluationTask]]:
    """Return subtasks of at most that size, each with its block of the [candidate, run] table."""
    blocks = [
        (slice(row, row + max_candidates), slice(run, run + max_runs))
        for run in range(0, len(task.sample.runs), max_runs)
        for row in range(0, len(task.candidates), max_candidates)
    ]
    return [(block, task.select_block(*block)) for block in blocks]
