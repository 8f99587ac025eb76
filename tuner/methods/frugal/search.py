"""The stages of the frugal search: an initial design, a CMA-ES race, and local refinement.

Every generation has new runs, which its candidates share (common random numbers). One run suffices
to rank a dispersed generation, and more are needed only as the differences shrink.
"""

import math

import numpy as np

from tuner.methods.context import SearchContext, SearchOutcome
from tuner.methods.frugal.deterministic import refine_on_all_runs, search_deterministic
from tuner.methods.frugal.discrete import is_enumerable, search_exhaustively, select_option
from tuner.methods.frugal.evaluator import (
    COMPRESSION_THRESHOLD,
    BudgetedEvaluator,
    Stage,
    compute_mean_costs,
    drop_failed_runs,
)
from tuner.methods.frugal.exploration import (
    POPULATION_SIZE,
    SMALL_DESIGN_SIZE,
    CmaRun,
    InitialDesign,
    compute_interior_start,
    evaluate_initial_design,
    run_race,
)
from tuner.methods.frugal.local_search import (
    DeterministicCost,
    Minimum,
    build_discrete_neighbors,
    minimize_bfgs,
)
from tuner.methods.frugal.outliers import MIN_OBSERVED_RUNS
from tuner.methods.frugal.refinement import Refiner, StageResult
from tuner.runtime.arrays import FloatArray
from tuner.space.parameters import Coordinate

# These were set on filters.py, estimators.py and answers.py in benchmarks/.
# Fractions are of the budget.
DESIGN_FRACTION, RACE_FRACTION, DESCENT_FRACTION = 0.08, 0.17, 0.2
SCREENING_FRACTION, PROGRESS_FRACTION = 0.06, 0.02
DISCRETE_FRACTION = 0.6  # Of the remaining calls, for integers and choices.
SAMPLED_FRACTION = 0.35  # For sampled runs, if a polish on all runs follows.
MIN_DETERMINISTIC_GRADIENTS, MIN_POLISH_GRADIENTS = 60, 7  # On all runs.
MIN_RACE_BUDGET = 200  # Calls.
SMALL_DESIGN_FRACTION = 0.16  # The limit for extending a design to `SMALL_DESIGN_SIZE`.
MIN_NEWTON_STENCILS = 4  # With fewer, BFGS replaces the Newton steps.
RACE_SIZE = 4
SPARSE_DESIGN_DIMENSION = 4  # From here, most design points have a coordinate on a plateau.
DESCENT_GRADIENTS, MAX_DESCENT_RUNS = 12, 20
RACE_STENCIL_WIDTH, DESCENT_STENCIL_WIDTH = 0.1, 0.04  # Initial widths.
MAX_SCREENING_RUNS, MAX_COMPARISON_RUNS = 400, 30  # Runs.
MAX_CALLS = 2_000_000  # Each call's cost is stored.
PROGRESS_POINTS = 7
MAX_SAMPLED_OPTIONS = 8  # A choice with more options also gets successive halving.
HALVING_FRACTION = 0.7  # Of the calls for the discrete coordinates.
# A log scale of more decades than this is mostly flat, and steep near its minimum. CMA-ES drifts
# onto the flat part, which ranks above the steep side, and a default stencil spans the minimum.
WIDE_RANGE_DECADES = 6.5
WIDE_RANGE_DESCENT_GRADIENTS, WIDE_RANGE_STENCIL_WIDTH = 30, 0.01


def run_frugal_search(context: SearchContext) -> Stage[SearchOutcome]:
    """Minimize the mean cost with at most `context.budget` calls."""
    calls, dimension = int(min(context.budget, MAX_CALLS)), len(context.baseline)
    rng, evaluator = next(context.streams), BudgetedEvaluator(calls, context.available_runs)
    space = context.space
    if is_enumerable(space, calls // context.available_runs):
        cost = DeterministicCost(evaluator, range(context.available_runs), scale=0)
        minimum = yield from search_exhaustively(cost, context.baseline, space)
        return SearchOutcome(True, [minimum.point], skip_selection=True)
    gradient_count = calls / (context.available_runs * (dimension + 1))
    is_deterministic = context.available_runs == 1 or gradient_count >= MIN_DETERMINISTIC_GRADIENTS
    runs = context.available_runs if is_deterministic else 1
    count = max(3, min(int(DESIGN_FRACTION * calls / runs), 100 * dimension, 1_000))
    count = max(count, min(int(SMALL_DESIGN_FRACTION * calls / runs), SMALL_DESIGN_SIZE))
    if calls < 3 * (dimension + 2):  # Too few calls for gradients.
        count = calls
    design = yield from evaluate_initial_design(context, count, runs, rng, evaluator)
    if is_deterministic:
        return (yield from search_deterministic(design, context.space, rng, evaluator))
    if not evaluator.remaining_calls:
        return SearchOutcome(False, list(design.points[:2]))
    search = _NoisySearch(context, design, rng, evaluator)
    return (yield from search.run(should_polish=gradient_count >= MIN_POLISH_GRADIENTS))


def _is_wide_range(coordinate: Coordinate) -> bool:
    if coordinate.scale == "log":
        return coordinate.high > 10**WIDE_RANGE_DECADES * coordinate.low
    return coordinate.scale == "decades"


class _NoisySearch:
    """The stages after the initial design, for a cost that is estimated from sampled runs."""

    def __init__(
        self,
        context: SearchContext,
        design: InitialDesign,
        rng: np.random.Generator,
        evaluator: BudgetedEvaluator,
    ) -> None:
        self.space, self.baseline = context.space, context.baseline
        self.design, self.rng, self.evaluator = design, rng, evaluator
        # The base of the budget fractions.
        self.calls = evaluator.remaining_calls + evaluator.used_calls
        self.is_continuous = ~self.space.is_integer
        self.refiner = Refiner(self.space, design, rng, evaluator)
        self.eliminated: list[FloatArray] = []
        self.has_untried_options = False
        self.has_wide_range = any(map(_is_wide_range, self.space.coordinates.values()))

    def run(self, *, should_polish: bool) -> Stage[SearchOutcome]:
        evaluator = self.evaluator
        progress_calls = min(max(1, int(PROGRESS_FRACTION * self.calls)), 100 * PROGRESS_POINTS)
        polish_calls = int((1 - SAMPLED_FRACTION) * self.calls) if should_polish else 0
        self.calls -= polish_calls
        with evaluator.reserve(progress_calls):
            with evaluator.reserve(polish_calls):
                result = yield from self._search_sampled()
            if self.has_untried_options:
                result = result._replace(converged=False)
            if should_polish:
                points = np.array([result.point, self.baseline])
                point, _, converged = yield from refine_on_all_runs(
                    points, result.hessian, self.design.scale, self.space, self.rng, evaluator
                )
                result = StageResult(point, converged)
        progress = yield from self._measure_progress(result.point, progress_calls)
        if should_polish or self.refiner.outliers.retained_runs:
            return SearchOutcome(
                result.converged, [result.point], skip_selection=True, progress=progress
            )
        shortlist = [result.point, *build_discrete_neighbors(result.point, self.space, self.rng)]
        # A small final sample favours the best point on typical runs.
        if not self.refiner.has_heavy_tails:
            shortlist += self.eliminated
        return SearchOutcome(
            result.converged, shortlist, progress=progress, beats_baseline=result.beats_baseline
        )

    def _search_sampled(self) -> Stage[StageResult]:
        """Run the race, the tail screening and the refinement on sampled runs."""
        evaluator, refiner, dimension = self.evaluator, self.refiner, int(self.is_continuous.sum())
        leader = yield from self._select_basin()
        point, width = leader.path[-1].clip(0, 1), RACE_STENCIL_WIDTH
        count = min(
            int(SCREENING_FRACTION * self.calls), MAX_SCREENING_RUNS, evaluator.remaining_calls
        )
        if count >= MIN_OBSERVED_RUNS and (
            restart := (yield from refiner.screen_tail(point, count))
        ):
            return (yield from refiner.refine_with_cma_es(restart))
        if not dimension:
            return (yield from self._search_discrete(leader))
        if self.space.is_integer.any():
            with evaluator.reserve(int((1 - DISCRETE_FRACTION) * evaluator.remaining_calls)):
                point = (yield from self._search_discrete(leader)).point
            if refiner.outliers.retained_runs:
                restart = CmaRun(point, POPULATION_SIZE, self.space, DESCENT_STENCIL_WIDTH)
                return (yield from refiner.refine_with_cma_es(restart))
        is_design_sparse = dimension >= SPARSE_DESIGN_DIMENSION or self.has_wide_range
        if evaluator.remaining_calls < MIN_NEWTON_STENCILS * (2 * dimension + 1):
            point = yield from self._minimize_on_fixed_runs(point, evaluator.remaining_calls)
        elif is_design_sparse and self.calls >= MIN_RACE_BUDGET and not refiner.has_heavy_tails:
            point, width = yield from self._compare_with_descent(point)
        return (yield from refiner.refine_with_newton(point, width))

    def _search_discrete(self, leader: CmaRun) -> Stage[StageResult]:
        """Run CMA-ES, then successive halving on each choice that is too large for it to cover."""
        space, evaluator = self.space, self.evaluator
        indices = np.flatnonzero(space.is_categorical & (space.levels > MAX_SAMPLED_OPTIONS))
        halving_calls = int(HALVING_FRACTION * evaluator.remaining_calls) if len(indices) else 0
        with evaluator.reserve(halving_calls):
            result = yield from self.refiner.refine_with_cma_es(leader)
        # Successive halving would rarely sample the outlier runs.
        if self.refiner.outliers.retained_runs:
            self.has_untried_options = bool(len(indices))
            return result
        for index in indices.tolist():
            calls = int(halving_calls * space.levels[index] / space.levels[indices].sum())
            point = yield from select_option(result.point, index, calls, space, evaluator)
            if point is None:
                self.has_untried_options = True
            else:
                result = StageResult(point, result.converged or bool(space.is_categorical.all()))
        return result

    def _select_basin(self) -> Stage[CmaRun]:
        starts = self.design.select_starts(self.space, RACE_SIZE)
        population_size = POPULATION_SIZE if self.calls >= 120 else POPULATION_SIZE // 2
        restarts = [CmaRun(start, population_size, self.space) for start in starts]
        self.evaluator.record_incumbent(starts[0])
        if self.calls >= MIN_RACE_BUDGET:
            calls = RACE_FRACTION * self.calls
            restarts = yield from run_race(restarts, calls, self.space, self.rng, self.evaluator)
        self.eliminated = [restart.average_centroid(0.2) for restart in restarts[1:]]
        return restarts[0]

    def _minimize_on_fixed_runs(self, start: FloatArray, calls: int) -> Stage[FloatArray]:
        """Run BFGS on a sample average approximation, with at most `calls` calls."""
        evaluator = self.evaluator
        gradient_count = WIDE_RANGE_DESCENT_GRADIENTS if self.has_wide_range else DESCENT_GRADIENTS
        points = gradient_count * (1 + int(self.is_continuous.sum()))
        count = min(max(1, calls // points), MAX_DESCENT_RUNS)
        if calls < count:
            return start
        with evaluator.reserve(evaluator.remaining_calls - calls):
            start_cost = (yield from evaluator.evaluate_new_runs(start[None], count)).mean()
            cost = DeterministicCost(evaluator, evaluator.runs, self.design.scale, tolerance=1e-5)
            return (yield from minimize_bfgs(cost, Minimum(start, start_cost), self.space)).point

    def _compare_with_descent(self, leader: FloatArray) -> Stage[tuple[FloatArray, float]]:
        """Return the better of `leader` and an independent descent, and a stencil width."""
        start = np.where(self.is_continuous, compute_interior_start(self.space), leader)
        calls = min(int(DESCENT_FRACTION * self.calls), self.evaluator.remaining_calls // 2)
        point = yield from self._minimize_on_fixed_runs(start, calls)
        count = min(self.calls // 100, MAX_COMPARISON_RUNS)
        costs = yield from self.evaluator.evaluate_new_runs(np.array([leader, point]), count)
        gains = costs[1] - costs[0]
        if gains.mean() > 0.9 * gains.std() / math.sqrt(len(gains)):
            self.eliminated.insert(0, point)
            return leader, RACE_STENCIL_WIDTH
        self.eliminated.insert(0, leader)
        return point, WIDE_RANGE_STENCIL_WIDTH if self.has_wide_range else DESCENT_STENCIL_WIDTH

    def _measure_progress(self, point: FloatArray, calls: int) -> Stage[list[tuple[int, float]]]:
        """Evaluate the baseline, earlier incumbents and `point` on common runs."""
        evaluator = self.evaluator
        if calls < 3 * PROGRESS_POINTS:
            yield from evaluator.evaluate_new_runs(point[None], calls)
            return []
        call_counts = np.linspace(0, 1, PROGRESS_POINTS - 1)[:-1] * evaluator.used_calls
        indices = np.searchsorted(
            [record.used_calls for record in evaluator.incumbents[:-1]], call_counts
        )
        earlier = [evaluator.incumbents[index] for index in np.unique(indices)]
        generation_counts = [0, *(record.generations for record in earlier), evaluator.generations]
        points = [self.baseline, *(record.point for record in earlier), point]
        costs = yield from evaluator.evaluate_new_runs(np.array(points), calls // len(points))
        if not drop_failed_runs(costs).size:
            return []
        mean_costs = compute_mean_costs(costs)
        mean_costs[mean_costs > COMPRESSION_THRESHOLD] = math.inf
        return list(zip(generation_counts, mean_costs.tolist(), strict=True))
