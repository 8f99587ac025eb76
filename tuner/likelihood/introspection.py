"""Probing a user's function that may return innovations."""

from typing import NamedTuple, override

import numpy as np

from tuner.likelihood.initialization import (
    Mask,
    ReferenceSearch,
    count_scored_measurements,
    merge_masks,
)
from tuner.likelihood.invocation import InnovationsInvoker
from tuner.likelihood.loss import SeriesLoss
from tuner.objective.introspection import (
    FunctionProbe,
    ProbeResult,
    count_steps,
    find_scored_steps,
)
from tuner.objective.invocation import OutputTable
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.innovations import Innovations, check_measurement_count

# In standard deviations. A residual may decay to zero, but does not jump there from above this.
MIN_STALE_RESIDUAL = 1e-6


class InnovationFindings(NamedTuple):
    """What the probe learned about a function's innovations."""

    measurement_counts: dict[int, int]  # The maximum on each run.
    measure_names: frozenset[str]  # Of the measures that the innovations supply.
    # Candidates that cover every candidate's initialization, and what they consume on run 0.
    references: FloatArray = np.empty((0, 0))
    excluded: Mask | None = None


class InnovationsProbe(FunctionProbe):
    """After `run`, `findings` is None unless the function returns innovations.

    With `is_search`, it also evaluates the discrete values, which may select different models.
    """

    invoker: InnovationsInvoker

    def __init__(self, invoker: InnovationsInvoker, *, is_search: bool) -> None:
        super().__init__(invoker)
        self.findings: InnovationFindings | None = None
        self._is_search = is_search
        self._first_run: list[tuple[FloatArray, Innovations]] = []  # Each candidate on run 0.
        self._checked_series: set[int] = set()

    @override
    def evaluate(self, candidates: FloatArray, runs: range) -> OutputTable:
        table = super().evaluate(candidates, runs)
        for (row, run), output in table.outputs.items():
            if runs[run] == 0 and output.innovations is not None:
                self._first_run.append((candidates[row], output.innovations))
        self.invoker.check_nan_tails(
            self.create_task(candidates, runs), table, self._checked_series
        )
        if self.call_count == 1 and (innovations := table.outputs[0, 0].innovations) is not None:
            check_no_stale_steps(innovations)
        return table

    @override
    def inspect_outputs(
        self, result: ProbeResult, grid: OutputTable, untried: FloatArray
    ) -> ProbeResult:
        if not grid.details:
            return super().inspect_outputs(result, grid, untried)
        # Only other candidates can show that the baseline's filter dropped measurements.
        extra = self.evaluate(untried, range(1)) if len(untried) else grid
        counts: dict[int, int] = {}
        for (_, run), details in [*grid.details.items(), *extra.details.items()]:
            counts[run] = max(counts.get(run, 0), details.scored_count)
        finite = result.finite_candidates
        if len(untried):
            finite = np.vstack([untried[np.isfinite(extra.costs[:, 0])], finite])
        step_count = max(result.step_count, count_steps(extra))
        if len(self.invoker.recordings) < 2 and not self.used_rng and len(finite):
            check_measurement_count(max(counts.values()), step_count, finite.shape[1])
        scored_steps = max(result.scored_steps, find_scored_steps(extra), key=len)
        names = frozenset(name for _, run in self._first_run for name in run.compute_measures())
        self.findings = InnovationFindings(counts, names)
        if references := self._find_references():
            excluded = merge_masks(references.values())
            count, complete = max(
                ((count_scored_measurements(run, excluded), run) for _, run in self._first_run),
                key=lambda pair: pair[0],
            )
            (step_costs,) = SeriesLoss([complete], excluded).compute_step_costs()
            scored_steps = np.flatnonzero(step_costs.measurement_counts)
            rows = np.array(list(references))
            self.findings = InnovationFindings({0: count}, names, rows, excluded)
        return result._replace(
            step_count=step_count, finite_candidates=finite, scored_steps=scored_steps
        )

    def _find_references(self) -> dict[tuple[float, ...], Mask]:
        """Return the candidates that decide which measurements every candidate is scored on."""
        search = ReferenceSearch()
        for candidate, run in self._first_run:
            search.add_candidate(candidate, run)
        if self._is_search:
            search.add_discrete_values(
                self.invoker.space,
                lambda row: self.evaluate(row[None], range(1)).outputs[0, 0].innovations,
            )
        return search.select_references()


def check_no_stale_steps(run: Innovations) -> None:
    """Raise `InputError` if a skipped update left its residual and covariance in `run`.

    After `update(None)`, FilterPy keeps the last S, and a y that is zero or the last. Scored as
    measurements, those steps would bias the fitted noise downwards.
    """
    y, S = run.residuals, run.residual_covariances
    if y.size and not S.any():
        raise InputError(
            "every covariance of the innovations is zero. FilterPy's update_sequential and "
            "update_steadystate never set kf.S. Before each update, compute the residual "
            "z - H @ kf.x and its covariance H @ kf.P @ H.T + R"
        )
    with np.errstate(all="ignore"):
        is_nonzero = (y[:-1] ** 2 > MIN_STALE_RESIDUAL**2 * S[:-1].diagonal(0, 1, 2)).all(axis=1)
    is_zero_or_repeated = (y[1:] == 0).all(axis=1) | (y[1:] == y[:-1]).all(axis=1)
    is_stale = is_nonzero & is_zero_or_repeated & (S[1:] == S[:-1]).all(axis=(1, 2))
    # A filter with a constant gain can repeat a residual if the measurements are integers.
    if is_stale.any() and (is_stale.all() or (S[-1] != S).any()):
        raise InputError(
            f"step {is_stale.argmax() + 1} of the innovations has the previous step's covariance, "
            "and its residual or one of exactly zero, as after a skipped update. Give None for a "
            "step with no measurement, and a new array for each other step"
        )
