"""The global search of a likelihood: Fisher scoring, restarted from the best points of a survey.

White innovations show that a linear filter is near the best linear predictor, so a maximum that has
them, and whose variances are all well determined, needs no restart. The search spends more only on
evidence of another maximum: correlated innovations, a variance near zero, a descent that failed, a
structural parameter, or a filter that may be nonlinear.
"""

import itertools
import math
from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.likelihood.coordinates import ContinuousCoordinates
from tuner.likelihood.design import SurveyDesign
from tuner.likelihood.evaluator import FisherFeedback
from tuner.likelihood.fisher_scoring import Descent, Point, build_start_point, run_fisher_scoring
from tuner.likelihood.survey import SurveyRequest
from tuner.methods.context import SearchContext, SearchOutcome
from tuner.methods.history import StoredSurvey
from tuner.runtime.arrays import FloatArray

MAX_PASSES = 300  # The default budget. Most searches use a twentieth of it.
MAX_DESCENT_PASSES = 40  # Before other starts are tried. The best descent then continues.
MAX_GAUSSIAN_PASSES, GAUSSIAN_TOLERANCE = (
    20,
    0.1,
)  # Of a robust start. The second is per measurement.
MAX_INITIAL_STARTS = 30  # If the filter fails at the first.
MAX_ROUNDS = 4  # Of a survey and its restarts. Only a higher maximum starts another.
MAX_FAILED_ROUNDS = 2  # While no descent has converged, as on a chaotic likelihood.
MAX_LINE_RESTARTS, SAMPLE_RESTARTS, SCAN_RESTARTS = 4, 4, 2
SAMPLE_POINTS_PER_PARAMETER, MAX_SAMPLE_POINTS = 16, 256
MAX_AUTOCORRELATION = 2.5  # Standard deviations of the portmanteau statistic.

# In log likelihood.
MIN_IMPROVEMENT = 0.1  # Of a maximum that counts as another one.
MAX_SCALE_MISFIT = 3.0  # The gain from rescaling each channel, at a maximum that fits.
MIN_BARRIER = 0.01  # Between two minima of a line.
RESTART_EXCESS = 12.0  # Over the incumbent, of the start that moves a variance away from zero.

type SearchSteps[T] = Generator[Any, list[Any], T]


def maximize_likelihood(context: SearchContext) -> SearchSteps[SearchOutcome]:
    """Search from the start or the baseline, or else from a point with a finite cost."""
    space, remaining = context.space, context.budget
    row = (
        space.baseline if context.start is None else space.from_unit_cube(context.start, clip=False)
    )
    for stream in itertools.islice(context.streams, MAX_INITIAL_STARTS):
        axes = ContinuousCoordinates(space, row)
        values = axes.from_candidate(row)
        first_axes = axes
        if axes.is_outlier.any() and context.start is None:
            first_axes = axes.with_gaussian_limit()
            values = np.where(axes.is_outlier, first_axes.low, values)
        (first,) = yield axes.build_stencil(values, first_axes.compute_initial_steps(values))
        remaining -= first.simulations_used
        if first.derivatives.cost < math.inf:
            search = _Multistart(context, axes, first, build_start_point(first_axes, values, first))
            return SearchOutcome(converged=(yield from search.run(remaining)))
        row = space.from_unit_cube(stream.random(len(row)))
    return SearchOutcome(converged=False)


class _Multistart:
    """The state of one search: the incumbent, the maxima found, and the remaining budget."""

    def __init__(
        self,
        context: SearchContext,
        axes: ContinuousCoordinates,
        first: FisherFeedback,
        start: Point,
    ) -> None:
        self._context, self._axes, self._first = context, axes, first
        self._best = Descent(start, converged=False, pass_count=0)
        self._maxima: list[Point] = []
        self._remaining = 0.0  # Simulations.
        self._is_complete = True  # Whether the budget covered every survey and restart.

    def run(self, budget: float) -> SearchSteps[bool]:
        """Return whether the search converged, within `budget` simulations."""
        self._remaining = budget
        if self._context.start is None and self._axes.is_outlier.any():
            yield from self._run_robust_start()
        else:
            yield from self._run_descent(self._best.point, MAX_DESCENT_PASSES)
        if self._first.baseline_cost < self._best.point.cost - MIN_IMPROVEMENT:
            yield from self._run_restart(self._axes.from_candidate(self._context.space.baseline))
        for round_count in range(1, MAX_ROUNDS + 1):
            cost = self._best.point.cost
            yield from self._run_round()
            has_failed = round_count >= MAX_FAILED_ROUNDS and not self._maxima
            if has_failed or self._best.point.cost > cost - MIN_IMPROVEMENT:
                break
        yield from self._finish_descent()
        for row in self._context.candidates:
            values = self._axes.from_candidate(np.array(row))
            survey = yield from self._run_survey(values[None])
            if survey and survey.totals[1] < survey.totals[0] - self._first.tolerance:
                yield from self._run_restart(values)
                yield from self._run_round()
                yield from self._finish_descent()
        return self._best.converged and self._is_complete

    def _run_robust_start(self) -> SearchSteps[None]:
        """Fit the Gaussian model roughly, and then release the outlier parameters.

        That fit overestimates the noise. From an underestimate, the mixture has a local maximum at
        which most measurements are outliers.
        """
        axes, pass_size = self._axes.with_gaussian_limit(), self._first.evaluation_count
        max_passes = min(MAX_GAUSSIAN_PASSES, self._remaining // pass_size)
        tolerance = GAUSSIAN_TOLERANCE * self._first.derivatives.measurement_count
        descent = yield from run_fisher_scoring(
            axes, self._best.point, tolerance, max_passes, (), axes.is_outlier
        )
        self._remaining -= descent.pass_count * pass_size
        # The Gaussian point is outside the bounds, so any other replaces it.
        self._best = Descent(descent.point._replace(cost=math.inf), converged=False, pass_count=0)
        baseline = axes.from_candidate(self._context.space.baseline)
        yield from self._run_restart(np.where(axes.is_outlier, baseline, descent.point.values))

    def _run_round(self) -> SearchSteps[None]:
        """Test the incumbent for evidence of another maximum, and search according to it."""
        point, axes = self._best.point, self._axes
        design = SurveyDesign(
            self._context.space,
            axes,
            point.values,
            point.information,
            self._first.derivatives.measurement_count,
        )
        if not (check := (yield from self._run_survey(np.empty((0, len(point.values)))))):
            return
        if (
            not self._best.converged
            or check.autocorrelation > MAX_AUTOCORRELATION
            or check.totals[0] - check.concentrated[0] > MAX_SCALE_MISFIT
        ):
            inflated = yield from self._search_lines(design, design.has_line)
            for index in np.flatnonzero(design.is_structural).tolist():
                yield from self._search_points(
                    design, design.build_scan(inflated, index), SCAN_RESTARTS
                )
            if design.is_bounded.any() or axes.is_log_scale.sum() > 2 or not self._best.converged:
                yield from self._search_sample(design)
        elif not self._first.provisional:
            is_suspect = design.find_weak_variances() | ~design.is_variance | check.may_be_nonlinear
            yield from self._search_lines(design, is_suspect & design.has_line)

    def _search_lines(
        self, design: SurveyDesign, mask: NDArray[np.bool_]
    ) -> SearchSteps[FloatArray]:
        """Survey a line along each coordinate of `mask`, and restart in any other basin on it.

        Return the old incumbent with its weak variances inflated. That shortens the filter's
        memory, which widens the basins of the structural parameters.
        """
        indices, incumbent = np.flatnonzero(mask).tolist(), self._best.point.values
        lines = [design.build_line(index) for index in indices]
        if not lines or not (survey := (yield from self._run_survey(np.vstack(lines)))):
            return incumbent
        inflated = incumbent.copy()
        excess = np.array(survey.concentrated[1:]) - survey.concentrated[0]
        is_weak, basins, escapes, offset = design.find_weak_variances(), [], [], 0
        for index, line in zip(indices, lines, strict=True):
            line_excess = excess[offset : offset + len(line)]
            centre = int(np.searchsorted(line[:, index], incumbent[index]))
            basins += [offset + k for k in _find_other_minima(line_excess, centre)]
            # One variance may replace another, which no line with the rest held fixed can show.
            for k in _find_escape(line_excess, centre) if is_weak[index] else ():
                inflated[index] = line[k, index]
                escapes += [offset + k] if len(incumbent) > 2 else []
            offset += len(line)
        chosen = sorted(basins, key=excess.__getitem__)[:MAX_LINE_RESTARTS] + escapes
        yield from self._run_restarts(design, np.vstack(lines), survey, chosen)
        return inflated

    def _search_sample(self, design: SurveyDesign) -> SearchSteps[None]:
        """Survey a space-filling sample, and restart from its best points."""
        axes, context = self._axes, self._context
        count = min(SAMPLE_POINTS_PER_PARAMETER * int(design.has_line.sum()), MAX_SAMPLE_POINTS)
        lines = design.build_covariance_lines(axes.from_candidate(context.space.baseline))
        candidates = np.vstack([design.build_sample(count, next(context.streams)), *lines])
        yield from self._search_points(design, candidates, SAMPLE_RESTARTS)

    def _search_points(
        self, design: SurveyDesign, candidates: FloatArray, restart_count: int
    ) -> SearchSteps[None]:
        """Survey `candidates`, and restart from those with the lowest concentrated cost."""
        if survey := (yield from self._run_survey(candidates)):
            chosen = np.argsort(survey.concentrated[1:], kind="stable")[:restart_count].tolist()
            yield from self._run_restarts(design, candidates, survey, chosen)

    def _run_restarts(
        self, design: SurveyDesign, candidates: FloatArray, survey: StoredSurvey, indices: list[int]
    ) -> SearchSteps[None]:
        """Restart from `candidates[indices]`, and from any other that beats the incumbent."""
        # The information at a point where the descent failed is not reliable.
        rescale = design.has_common_scale or not (self._best.converged or design.is_bounded.any())
        for index in dict.fromkeys(indices):
            if survey.concentrated[index + 1] < math.inf:
                factor = survey.scales[index + 1] if rescale else 1
                yield from self._run_restart(design.scale_variances(candidates[index], factor))
        lowest = int(np.argmin(survey.totals[1:]))
        if survey.totals[lowest + 1] < self._best.point.cost - MIN_BARRIER:
            yield from self._run_restart(candidates[lowest])

    def _run_survey(self, candidates: FloatArray) -> SearchSteps[StoredSurvey | None]:
        """Survey the incumbent and then `candidates`. Return None if the budget is too small."""
        rows = self._axes.to_candidates(np.vstack([self._best.point.values, candidates]))
        if not self._reserve_simulations(
            len(rows) * self._first.evaluation_count / (rows.shape[1] + 1)
        ):
            return None
        survey: StoredSurvey = (yield SurveyRequest(rows))[0]
        return survey

    def _run_restart(self, values: FloatArray) -> SearchSteps[None]:
        if self._reserve_simulations(self._first.evaluation_count):
            (first,) = yield self._axes.build_stencil(
                values, self._axes.compute_initial_steps(values)
            )
            if first.derivatives.cost < math.inf:
                start = build_start_point(self._axes, values, first)
                yield from self._run_descent(start, MAX_DESCENT_PASSES)

    def _finish_descent(self) -> SearchSteps[None]:
        if self._best.pass_count == MAX_DESCENT_PASSES and not self._best.converged:
            self._maxima = []
            yield from self._run_descent(self._best.point, MAX_PASSES)

    def _run_descent(self, start: Point, max_passes: int) -> SearchSteps[None]:
        pass_size, tolerance = self._first.evaluation_count, self._first.tolerance
        remaining_passes = self._remaining // pass_size
        descent = yield from run_fisher_scoring(
            self._axes, start, tolerance, min(max_passes, remaining_passes), self._maxima
        )
        self._remaining -= descent.pass_count * pass_size
        if descent.pass_count == remaining_passes and not descent.converged:
            self._is_complete = False
        if descent.converged:
            self._maxima.append(descent.point)
        gain = self._best.point.cost - descent.point.cost
        if gain >= 0:
            # On a flat ridge, a descent that stalls just below a maximum does not refute it.
            confirmed = self._best.converged and gain < MIN_BARRIER
            self._best = descent._replace(converged=descent.converged or confirmed)

    def _reserve_simulations(self, simulations: float) -> bool:
        """Take `simulations` from the budget, and return whether it had them."""
        if simulations > self._remaining:
            self._is_complete = False
            return False
        self._remaining -= simulations
        return True


def _find_other_minima(costs: FloatArray, centre: int) -> list[int]:
    """Return the lowest point on each side of `centre` that is below a point nearer to it."""
    minima = []
    for indices in (np.arange(centre, len(costs)), np.arange(centre, -1, -1)):
        side = costs[indices]
        is_past_barrier = side < np.maximum.accumulate(side) - MIN_BARRIER
        if is_past_barrier.any():
            minima.append(int(indices[np.where(is_past_barrier, side, math.inf).argmin()]))
    return minima


def _find_escape(excess: FloatArray, centre: int) -> list[int]:
    """Return the first index above `centre` whose `excess` cost is beyond the incumbent's basin."""
    beyond: list[int] = (centre + np.flatnonzero(excess[centre:] > RESTART_EXCESS)).tolist()
    return beyond[:1]
