"""The confidence intervals and diagnostics of a maximum-likelihood estimate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.likelihood.confidence_intervals import (
    LikelihoodFunctions,
    compute_block_length,
    compute_parameter_intervals,
)
from tuner.likelihood.coordinates import ContinuousCoordinates
from tuner.likelihood.derivatives import LikelihoodDerivatives
from tuner.likelihood.plot_data import build_plot_data
from tuner.likelihood.protocol import LossSource, compute_derivatives
from tuner.methods.history import SearchState
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.space.covariance import Covariance
from tuner.space.search_space import SearchSpace
from tuner.statespace.diagnostics import compute_diagnostics
from tuner.statespace.innovations import Innovations, StandardizedInnovations, diagnose_runs
from tuner.study.estimation import FitSummary

# From this many series, each is one block, so that the intervals allow for series that differ.
MIN_SERIES_AS_BLOCKS = 10
MIN_IMPROVEMENT = 0.05  # In log likelihood, of a candidate that shows the winner to be suboptimal.


def summarize_fit(
    objective: LossSource, search: SearchState, workers: Workers, extra_calls: float
) -> FitSummary:
    """Summarize the winner of `search`, in at most `extra_calls` calls beyond the minimum."""
    spec, space, row = objective.spec, objective.spec.space, np.array(search.best[1])
    sample = spec.create_sample(Purpose.SEARCH, spec.full_sample_size, repeat=search.repeat)
    losses = objective.iter_losses(np.array([row, space.baseline]), sample, workers)
    pairs = [(tuned, baseline) for (tuned, baseline), _ in losses if tuned is not None]
    runs = [tuned for tuned, _ in pairs]
    if (tuned := _standardize_runs(runs)) is None:
        return FitSummary({})
    baseline = _standardize_runs([baseline for _, baseline in pairs])

    block_length = compute_block_length(len(tuned.marginal))
    if len(runs) >= MIN_SERIES_AS_BLOCKS:
        block_length = max(run.steps for run in runs)
    max_calls = extra_calls + (len(row) + 1) * len(sample.runs)
    likelihood = _BudgetedLikelihood(objective, sample, workers, block_length, max_calls)
    functions = LikelihoodFunctions(likelihood.compute_derivatives, likelihood.compute_costs)
    steps, _ = find_winner_derivatives(space, search) or (None, None)
    intervals = compute_parameter_intervals(space, row, functions, steps)

    is_fitted = not intervals.is_suboptimal
    constrained = [
        name
        for name, one in space.parameters.items()
        if isinstance(one, Covariance) and one.form != "full" and len(one.matrix) > 1
    ]
    diagnostics = diagnose_runs(
        runs, tuned, is_fitted=is_fitted, constrained_covariances=constrained
    )
    fields = {
        "log_likelihood": tuned.log_likelihood,
        "parameter_ci": intervals.bounds,
        "indeterminacies": intervals.indeterminacies,
        "undetermined": {name: str(one) for name, one in intervals.indeterminacies.items()},
        "diagnostics": diagnostics,
        "baseline_diagnostics": baseline
        and compute_diagnostics(baseline.marginal, baseline.decorrelated, runs[0].names),
        "panel": build_plot_data(
            runs[0], tuned.marginal, baseline.marginal if baseline else None, diagnostics
        ),
    }
    better_row = likelihood.get_better_row()
    call_count = likelihood.call_count + 2 * len(sample.runs)
    return FitSummary(fields, better_row, is_fitted and better_row is None, call_count)


def _standardize_runs(runs: Sequence[Innovations | None]) -> StandardizedInnovations | None:
    """Return the concatenated standardized innovations, or None if the filter failed on any."""
    series = [run.standardize() for run in runs if run is not None]
    log_likelihood = sum(one.log_likelihood for one in series)
    if not series or len(series) < len(runs) or log_likelihood == -math.inf:
        return None
    if len(series) == 1:
        return series[0]
    max_channels = max(one.marginal.shape[1] for one in series)
    joined = np.full((2, sum(len(one.marginal) for one in series), max_channels), np.nan)
    start = 0
    for one in series:
        step_count, channel_count = one.marginal.shape
        joined[:, start : start + step_count, :channel_count] = one.marginal, one.decorrelated
        start += step_count
    return StandardizedInnovations(joined[0], joined[1], log_likelihood)


def find_winner_derivatives(
    space: SearchSpace, search: SearchState
) -> tuple[FloatArray, FloatArray] | None:
    """Return the difference steps and the information of the last pass at the winner, if any."""
    row = search.best[1]
    for generation in reversed(search.generations):
        if generation.slopes and generation.genes[-1] == row:
            axes = ContinuousCoordinates(space, np.array(row))
            neighbours = axes.from_candidate(np.array(generation.slopes.neighbours))
            steps = neighbours - axes.from_candidate(np.array(row))
            return steps, np.array(generation.slopes.information)
    return None


@dataclass
class _BudgetedLikelihood:
    """Evaluates the likelihood for the intervals, and returns None beyond `max_calls`."""

    objective: LossSource
    sample: Sample
    workers: Workers
    block_length: int
    max_calls: float
    call_count: int = 0
    _winner_cost: float = math.inf
    _best_cost: float = math.inf
    _best_row: list[float] | None = None

    def get_better_row(self) -> list[float] | None:
        """Return the lowest-cost candidate of `compute_costs`, if it beats the winner."""
        return self._best_row if self._best_cost < self._winner_cost - MIN_IMPROVEMENT else None

    def compute_derivatives(self, stencil: FloatArray) -> LikelihoodDerivatives | None:
        if not self._reserve_calls(len(stencil)):
            return None
        derivatives, _ = compute_derivatives(
            self.objective, stencil, self.sample, self.workers, self.block_length
        )
        self._winner_cost = derivatives.cost
        return derivatives

    def compute_costs(self, candidates: FloatArray) -> FloatArray | None:
        if not self._reserve_calls(len(candidates)):
            return None
        scores = self.objective.evaluate(candidates, self.sample, self.workers)
        costs: FloatArray = scores.costs.sum(axis=1)
        if costs.min() < self._best_cost:
            self._best_cost, self._best_row = costs.min(), candidates[costs.argmin()].tolist()
        return costs

    def _reserve_calls(self, candidate_count: int) -> bool:
        call_count = self.call_count + candidate_count * len(self.sample.runs)
        if call_count > self.max_calls:
            return False
        self.call_count = call_count
        return True
