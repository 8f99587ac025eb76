"""Tuning a Kalman filter against ground truth, by its mean squared error.

That error is multimodal and has plateaus far from its minimum, so the search is local, from the
maximum-likelihood estimate. It also hardly depends on the common scale of Q and R, which is then
set so that the normalized estimation error squared (NEES) is 1.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tuner.likelihood.fit_summary import find_winner_derivatives
from tuner.likelihood.kalman_objective import IndexedOutput, KalmanLikelihood, KalmanObjective
from tuner.likelihood.multistart import MAX_PASSES
from tuner.likelihood.outlier_parameters import find_outlier_coordinates
from tuner.methods import Method
from tuner.methods.context import SearchContext, SearchOutcome
from tuner.methods.evaluators import AdaptiveRunsEvaluator
from tuner.methods.frugal.evaluator import BudgetedEvaluator, Stage
from tuner.methods.frugal.local_search import (
    DeterministicCost,
    Minimum,
    minimize_bfgs,
    minimize_with_scans,
)
from tuner.methods.history import Generation, SearchState
from tuner.methods.settings import GeneticSettings
from tuner.objective.outputs import ObjectiveOutput, ScalarOrSeries, compute_step_mean
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.space.covariance import Covariance
from tuner.space.search_space import SearchSpace
from tuner.statespace.filter import NEES, RMS_ERROR
from tuner.statespace.system import LinearSystem
from tuner.study.budget import Budget
from tuner.study.estimation import FitSummary
from tuner.study.result import StudyResult
from tuner.study.search import SearchPlan, run_search

MAX_CALIBRATION_ROUNDS = 8
NEES_TOLERANCE = 1e-3  # In log10.
MAX_DECADES = 4  # Between a variance and its maximum-likelihood estimate.
COST_TOLERANCE = 1e-5  # Relative.
MAX_BFGS_PASSES = 100
START_CALL_FRACTION = 0.3  # Of `max_calls`, for the likelihood's searches.


def minimize_from_centre(context: SearchContext) -> Stage[SearchOutcome]:
    """Run BFGS and coordinate scans on all recordings, from the centre of the unit cube."""
    evaluator = BudgetedEvaluator(int(context.budget), context.available_runs)
    cost = DeterministicCost(evaluator, range(context.available_runs), 0, COST_TOLERANCE)
    with evaluator.reserve(context.available_runs):  # For the baseline.
        centre = np.full(len(context.baseline), 0.5)
        (cost.scale,) = yield from cost.evaluate(centre[None])
        minimum = yield from minimize_bfgs(cost, Minimum(centre, cost.scale), context.space)
        minimum = yield from minimize_with_scans(
            cost, minimum, context.space, next(context.streams)
        )
    return SearchOutcome(minimum.converged, skip_selection=True)


class CentredEvaluator(AdaptiveRunsEvaluator):
    """Its unit cube is centred on the maximum-likelihood estimate.

    It is isotropic in the log variances, so BFGS does not move along a scale that has no effect.
    """

    objective: KalmanRmse

    def prepare_candidates(self, proposal: Any) -> FloatArray:
        """Return the candidates for a proposal of points and runs."""
        (points, runs), space = proposal, self.objective.spec.space
        # The error says little about the outlier parameters, so they keep their estimates.
        start, offsets = self._start, np.where(find_outlier_coordinates(space), 0, points - 0.5)
        rows = super().prepare_candidates((space.to_unit_cube(start) + offsets, runs))
        return np.where(_find_scales(space), start + 2 * MAX_DECADES * offsets, rows)

    def select_finalists(self, generations: list[Generation]) -> list[tuple[float, list[float]]]:
        """Return only the best candidate, since there are no other runs to select on."""
        return [min((generation.best for generation in generations), key=lambda best: best[0])]

    @cached_property
    def _start(self) -> FloatArray:
        return self.objective.estimate_start()


class KalmanRmse(KalmanObjective):
    """A recording's cost is the mean squared error of the filtered estimates, for one entry."""

    cost_name = "mean squared error"
    methods: ClassVar = {
        "bfgs": Method(
            "BFGS from the maximum-likelihood estimate",
            minimize_from_centre,
            CentredEvaluator,
            budget_fraction=1,
            default_passes=MAX_BFGS_PASSES,
        )
    }
    default_method = "bfgs"
    result_type = StudyResult

    def __post_init__(self) -> None:
        super().__post_init__()
        space, max_calls = self.space, self.max_calls
        self._likelihood = KalmanLikelihood(self.problem, space, self.seed, self.runs, max_calls)
        count, search_count = self.spec.recording_count, 1 + len(self.create_splits())
        pass_size = (len(space.names) + 1) * count
        self._start_calls = MAX_PASSES * pass_size
        if max_calls is not None:
            self._start_calls = max(int(START_CALL_FRACTION * max_calls / search_count), pass_size)
            calls = search_count * (self._start_calls + MAX_CALIBRATION_ROUNDS * count)
            self.spec = replace(self.spec, setup_calls=calls)

    def estimate_start(self) -> FloatArray:
        """Return the maximum-likelihood estimate on this objective's data.

        No variance is below its standard error: the cost is flat near zero.
        """
        likelihood, budget = self._likelihood.with_spec(self.spec), Budget(self._start_calls, 0)
        method = likelihood.methods["fisher"]
        plan = SearchPlan(likelihood, GeneticSettings(), "fisher", method, budget)
        search = run_search(plan, Workers())
        row, space = np.array(search.best[1]), self.spec.space
        if (derivatives := find_winner_derivatives(space, search)) is None:
            return row
        steps, information = derivatives
        with np.errstate(divide="ignore"):
            errors = np.log10(np.abs(steps) / np.sqrt(information.diagonal()))
        return np.where(_find_scales(space) & (errors < math.inf), np.maximum(row, errors), row)

    def iter_outputs(self, candidates: FloatArray, sample: Sample) -> Iterator[IndexedOutput]:
        """Yield the squared error and the NEES at every step."""
        for run, (_, filters) in enumerate(self.iter_filters(candidates, sample)):
            for index, one in enumerate(filters):
                measures = one.compute_measures()  # Empty if the filter fails.
                cost = measures.get(RMS_ERROR, math.nan)
                yield (index, run), ObjectiveOutput(cost, measures=measures)

    def reduce_steps(self, costs: ScalarOrSeries) -> float:
        """Return the mean of the costs on the steps of `spec`."""
        return compute_step_mean(costs, self.spec.steps)

    def get_scored_values(self, system: LinearSystem) -> FloatArray:
        """Return the ground truth."""
        assert system.series.truth is not None
        return system.series.truth

    def calibrate_winner(
        self, cost: float, candidate: list[float], workers: Workers
    ) -> tuple[float, list[float]]:
        """Scale Q and R together until the NEES on this objective's data is 1.

        One round suffices for a Gaussian linear filter with a diffuse start. A nonzero covariance
        that is fixed already sets the scale.
        """
        space = self.spec.space
        covariances = [one for one in space.parameters.values() if isinstance(one, Covariance)]
        if any(one.form == "fixed" and one.matrix.any() for one in covariances):
            return cost, candidate
        sample = self.spec.create_sample(Purpose.SEARCH, self.spec.full_sample_size)
        row, min_error, previous = np.array(candidate), math.inf, None
        for _ in range(MAX_CALIBRATION_ROUNDS):
            scores = self.evaluate(row[None], sample, workers)
            if not (0 < (nees := np.mean(scores.measures.get(NEES, math.nan))) < math.inf):
                break
            if abs(error := math.log10(nees)) < min_error:
                min_error, cost, candidate = abs(error), float(scores.costs.mean()), row.tolist()
            if min_error < NEES_TOLERANCE:
                break
            # The secant method, in logarithms. The slope is 1 if the estimates do not change.
            slope = min(max((previous[0] - error) / previous[1], 0.2), 5) if previous else 1
            previous = error, error / slope
            row = row + _find_scales(space) * error / slope
        return cost, candidate

    def summarize_fit(
        self, search: SearchState, workers: Workers, extra_call_count: float
    ) -> FitSummary:
        """Return no field. A profile could replace the winner by one that is not calibrated."""
        return FitSummary({})


def _find_scales(space: SearchSpace) -> NDArray[np.bool_]:
    """Return a mask of the coordinates that are the log10 of a covariance's scale."""
    return np.array([coordinate.scale == "decades" for coordinate in space.coordinates.values()])
