"""Probing: a few calls that infer the output type and the noise of a user's function."""

import inspect
import pickle
import random
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from tuner.objective.invocation import EvaluationTask, FunctionInvoker, OutputTable
from tuner.objective.reproducibility import are_costs_close, compute_cost_scale
from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.errors import InputError
from tuner.runtime.random_streams import Purpose, Sample

PROBE_POSITIONS = (0.37, 0.71)  # Positions on the unit cube's diagonal.


class Irreproducibility(Enum):
    """Why the same run gave two different costs."""

    GLOBAL_RNG = auto()
    MUTATED_STATE = auto()
    UNKNOWN = auto()


CAUSE_DESCRIPTIONS = {
    Irreproducibility.GLOBAL_RNG: (
        "it draws from np.random or random, and not from its second argument"
    ),
    Irreproducibility.MUTATED_STATE: (
        "each call changes {names}, which the next call uses. Create that state inside the "
        "function, and draw noise from its second argument"
    ),
    Irreproducibility.UNKNOWN: (
        "it either keeps state between calls, such as a filter object, or takes noise from a "
        "source other than its second argument"
    ),
}


class ProbeResult(NamedTuple):
    """The properties of a function, as inferred from a few calls."""

    call_count: int
    is_noiseless: bool
    step_count: int  # The number of per-step costs, or 0 if the cost is a scalar.
    cost_name: str
    finite_candidates: FloatArray  # The candidates that had a finite cost.
    irreproducibility: Irreproducibility | None = None
    mutated_names: tuple[str, ...] = ()  # The external variables that a call changed.
    depends_on_batch: bool = False
    scored_steps: IntArray = np.empty(0, np.int64)  # The steps that have a cost.

    @property
    def notes(self) -> list[str]:
        """Warnings for the function's author."""
        notes = []
        if self.irreproducibility:
            names = " and ".join(self.mutated_names)
            cause = CAUSE_DESCRIPTIONS[self.irreproducibility].format(names=names)
            notes.append(
                f"The function gave two costs for the same run: {cause}. So candidates did not "
                "share common random numbers, and this study cannot be repeated or resumed."
            )
        if self.depends_on_batch:
            notes.append(
                "The batched function's cost for a candidate depends on the rest of the batch, as "
                "when it draws noise for each candidate. So it was called on one at a time, which "
                "is slower. Draw noise once for each run, and use it for every candidate."
            )
        return notes


class FunctionProbe:
    """Calls a function a few times, and counts the calls."""

    def __init__(self, invoker: FunctionInvoker) -> None:
        self.invoker, self.call_count, self.used_rng = invoker, 0, False

    def run(self) -> ProbeResult:
        """Evaluate the baseline and two other candidates on two runs, and repeat one call."""
        invoker, space = self.invoker, self.invoker.space
        first = self.evaluate(space.baseline[None], range(1, 2))
        others = space.from_unit_cube(np.outer(PROBE_POSITIONS, np.ones(len(space.baseline))))
        # Per-step costs distinguish the runs without other candidates.
        skips_others = (
            count_steps(first) and np.isfinite(first.costs.item()) and not invoker.batched
        )
        others, untried = (others[:0], others) if skips_others else (others, others[:0])
        rows = np.vstack([others, space.baseline])  # The baseline takes a new position in a batch.
        grid = self.evaluate(rows, range(2))
        costs, scale = grid.costs, compute_cost_scale(grid.costs)
        is_finite = np.isfinite(costs)
        is_constant = are_costs_close(costs[:, 0], costs[:, 1], scale)
        result = ProbeResult(0, False, count_steps(grid), grid.cost_name, rows[is_finite.any(1)])
        result = result._replace(scored_steps=find_scored_steps(grid))
        result = self.inspect_outputs(result, grid, untried)

        # A baseline that fails, or that gets a fixed penalty, would repeat whatever the noise.
        row = len(rows) - 1 if is_constant.all() else int(np.flatnonzero(~is_constant)[-1])
        repeated = first if row == len(rows) - 1 else self.evaluate(rows[[row]], range(1, 2))
        # A count or a 0/1 cost can repeat by chance, however noisy it is.
        distinct = np.unique(costs[is_finite])
        is_discrete = not skips_others and (
            len(distinct) < 2 or bool(np.all(distinct == np.rint(distinct)))
        )
        if not are_costs_close(repeated.costs.item(), costs[row, 1], scale):
            result = self._diagnose_mismatch(result, rows[[row]], repeated.costs.item(), scale)
        elif is_discrete and self._detect_global_rng(rows[[row]]):
            result = result._replace(irreproducibility=Irreproducibility.GLOBAL_RNG)
        may_be_noisy = is_discrete or self.used_rng or result.irreproducibility
        is_noiseless = bool(is_constant.all()) and not (may_be_noisy or invoker.recordings)
        return result._replace(call_count=self.call_count, is_noiseless=is_noiseless)

    def create_task(self, candidates: FloatArray, runs: range) -> EvaluationTask:
        """Return the task for `candidates` on `runs`, with the recordings in their own order."""
        count = len(self.invoker.recordings)
        indices = [run % count for run in runs] if count else []
        return EvaluationTask(candidates, Sample(Purpose.SEARCH, runs), indices, keep_outputs=True)

    def evaluate(self, candidates: FloatArray, runs: range) -> OutputTable:
        """Call the function, and note whether it draws from its generator."""
        table, used_rng = self.invoker.evaluate_tracking_rng(self.create_task(candidates, runs))
        self.call_count += table.costs.size
        self.used_rng |= used_rng
        return table

    def inspect_outputs(
        self, result: ProbeResult, grid: OutputTable, untried: FloatArray
    ) -> ProbeResult:
        """Check the outputs in `grid`. A subclass may evaluate `untried`, and amend `result`."""
        is_single_series = len(self.invoker.recordings) < 2 and not self.used_rng
        if result.step_count and not len(result.finite_candidates) and is_single_series:
            _check_no_missing_step(grid)
        return result

    def _detect_global_rng(self, candidate: FloatArray) -> bool:
        """Return whether two calls leave the global generators in different states."""
        states = []
        for _ in range(2):
            self.evaluate(candidate, range(1, 2))
            states.append(_get_global_rng_state())
        return states[0] != states[1]

    def _diagnose_mismatch(
        self, result: ProbeResult, candidate: FloatArray, cost: float, cost_scale: float
    ) -> ProbeResult:
        """Repeat the call that gave `cost`, and return `result` with the cause of the mismatch."""
        function = self.invoker.function
        rng_state, before = _get_global_rng_state(), _serialize_external_state(function)
        repeated_cost = self.evaluate(candidate, range(1, 2)).costs.item()
        if self.invoker.batched and are_costs_close(repeated_cost, cost, cost_scale):
            return result._replace(depends_on_batch=True)
        after = _serialize_external_state(function)
        names = tuple(name for name, state in after.items() if state != before.get(name))
        if _get_global_rng_state() != rng_state:
            return result._replace(irreproducibility=Irreproducibility.GLOBAL_RNG)
        cause = Irreproducibility.MUTATED_STATE if names else Irreproducibility.UNKNOWN
        return result._replace(irreproducibility=cause, mutated_names=names)


def _get_global_rng_state() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))


def _serialize_external_state(function: Any) -> dict[str, bytes]:
    """Pickle each global or closure variable of `function`, and of its callees in its module."""
    states: dict[str, bytes] = {}
    pending, visited = [("its own object", function)], set()
    while pending:
        name, value = pending.pop()
        if id(value) in visited or inspect.ismodule(value) or inspect.isclass(value):
            continue
        visited.add(id(value))
        with suppress(Exception):  # A value that cannot be pickled is not reported.
            if not inspect.isfunction(value):
                states[name] = pickle.dumps(value)
            elif value is function or value.__module__ == getattr(function, "__module__", None):
                closure = inspect.getclosurevars(value)
                variables = {**closure.globals, **closure.nonlocals}
                pending += [(f"`{key}`", variable) for key, variable in variables.items()]
    return states


def count_steps(outputs: OutputTable) -> int:
    """Return the maximum number of per-step costs in an output, or 0 if all are scalars."""
    costs = (output.cost for output in outputs.outputs.values())
    return max((len(cost) for cost in costs if not isinstance(cost, float)), default=0)


def find_scored_steps(outputs: OutputTable) -> IntArray:
    """Return the steps that have a cost, in the output that has the most."""
    step_indices = (np.flatnonzero(~np.isnan(output.cost)) for output in outputs.outputs.values())
    return max(step_indices, key=len)


def _check_no_missing_step(grid: OutputTable) -> None:
    """Raise `InputError` if all candidates first fail at the same step: data is missing."""
    first_failures = {int(np.isinf(output.cost).argmax()) for output in grid.outputs.values()}
    if len(first_failures) == 1:
        raise InputError(
            f"the cost of step {first_failures.pop()} is not finite, for the baseline and for "
            "the other values tried. If a measurement is missing there, skip the update and mask "
            "that step's cost with np.ma"
        )
