"""Rank-based global exploration: an initial design, and a race between CMA-ES runs."""

import math
from typing import NamedTuple

import numpy as np
from deap import cma

from tuner.methods.cma_es import sample_population, update_strategy
from tuner.methods.context import SearchContext
from tuner.methods.frugal.evaluator import (
    COMPRESSION_THRESHOLD,
    BudgetedEvaluator,
    Stage,
    compute_mean_costs,
    drop_failed_runs,
)
from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace

MIN_START_DISTANCE, MERGE_DISTANCE = 0.2, 0.07  # Distances in the unit cube.
CENTRAL_FRACTION = 0.4  # Of each range. It holds half of the design, as edges are often flat.
SMALL_DESIGN_SIZE = 16  # A design of at most this size also includes the interior start.
MAX_RETRIES = 3  # Of a design whose run fails at every point.
POPULATION_SIZE, MAX_RACE_RUNS = 8, 2
INITIAL_SIGMA = 0.15
BOUND_MARGIN = 0.05  # Samples may exceed a bound by this, so that the centroid can reach it.
MIN_SIGMA = 1e-5
MIN_AXIS_RATIO = 0.003  # Relative to the longest axis. Added to every axis in each generation.
MIN_INTEGER_SIGMA = 0.5  # In units of the integer's step.
CHOICE_LEARNING_RATE = 0.25  # Of the option probabilities.
EXPLORATION_PROBABILITY = 0.2  # The fraction of the option probabilities that stays uniform.


class InitialDesign(NamedTuple):
    """Space-filling points in order of increasing cost, and their mean costs on `runs`."""

    points: FloatArray
    costs: FloatArray
    runs: range

    @property
    def scale(self) -> float:
        """The range of the cost among the best third of the points."""
        finite_costs = self.costs[self.costs < COMPRESSION_THRESHOLD]
        return (
            float(finite_costs[math.ceil((len(finite_costs) - 1) / 3)] - finite_costs[0])
            if len(finite_costs)
            else 0.0
        )

    def select_starts(self, space: SearchSpace, count: int) -> FloatArray:
        """Return up to `count` low-cost points by nearest-better clustering, best first."""
        best = self.points[: max(1, min(len(self.points) // 3, 300))]
        distances = compute_distances(best, space)
        is_better = np.tri(len(best), k=-1, dtype=bool)
        nearest_better = np.where(is_better, distances, math.inf).min(axis=1)
        selected = np.argsort(-nearest_better, kind="stable")[:count]
        return best[np.sort(selected[nearest_better[selected] > MIN_START_DISTANCE])]


def compute_distances(points: FloatArray, space: SearchSpace) -> FloatArray:
    """Return pairwise Euclidean distances. Different options of a choice are 1 apart."""
    ordered = points[:, ~space.is_categorical]
    squared_norms = np.sum(ordered**2, axis=1)
    squares = squared_norms + squared_norms[:, None] - 2 * np.einsum("ik,jk->ij", ordered, ordered)
    if space.is_categorical.any():
        options = space.from_unit_cube(points)[:, space.is_categorical]
        squares += np.sum(options != options[:, None], axis=-1)
    return np.sqrt(squares.clip(0))


def compute_interior_start(space: SearchSpace) -> FloatArray:
    """Return the midpoint of the cube's centre and the baseline, which may be on a plateau."""
    baseline = space.to_unit_cube(space.baseline)
    return np.where(space.is_categorical, baseline, (baseline + 0.5) / 2)


def evaluate_initial_design(
    context: SearchContext,
    count: int,
    runs: int,
    rng: np.random.Generator,
    evaluator: BudgetedEvaluator,
) -> Stage[InitialDesign]:
    """Evaluate `count` points: the baseline, `context.start`, and a Latin hypercube."""
    fixed_points = (
        [context.baseline] if context.start is None else [context.baseline, context.start]
    )
    interior = compute_interior_start(context.space)
    if count <= SMALL_DESIGN_SIZE and not np.allclose(interior, context.baseline):
        fixed_points.append(interior)
    count, ordered = max(count - len(fixed_points), 0), ~context.space.is_categorical
    levels = rng.permuted(np.tile(np.arange(count), (len(ordered), 1)), axis=1).T
    points = (levels + 0.5) / count
    points[::2, ordered] = 0.5 + CENTRAL_FRACTION * (points[::2, ordered] - 0.5)
    points = np.vstack([*fixed_points, points])[: max(1, evaluator.remaining_calls // runs)]
    # The run may fail at every point. If a full retry is too costly, test it on two points.
    first = points if evaluator.remaining_calls >= 3 * runs * len(points) else points[:2]
    costs = yield from evaluator.evaluate_new_runs(first, runs)
    for _ in range(MAX_RETRIES):
        if (
            drop_failed_runs(costs).size
            or runs == evaluator.available
            or evaluator.remaining_calls < 2 * costs.size
        ):
            break
        costs = yield from evaluator.evaluate_new_runs(first, runs)
    if len(rest := points[len(first) :][: evaluator.remaining_calls // runs]):
        costs = np.vstack([costs, (yield from evaluator.evaluate(rest, evaluator.runs))])
    order = np.argsort(costs.mean(axis=1), kind="stable")
    return InitialDesign(points[order], costs.mean(axis=1)[order], evaluator.runs)


class CmaRun:
    """One CMA-ES run and the path of its centroid.

    A choice is unordered, so it is sampled from a categorical distribution that is updated as in
    population-based incremental learning.
    """

    def __init__(
        self,
        start: FloatArray,
        population_size: int,
        space: SearchSpace,
        sigma: float = INITIAL_SIGMA,
    ) -> None:
        self._ordered, self._choices = ~space.is_categorical, np.flatnonzero(space.is_categorical)
        centroid = start[self._ordered] if self._ordered.any() else [0.5]
        self.strategy = cma.Strategy(centroid=centroid, sigma=sigma, lambda_=population_size)
        levels = space.levels[self._ordered]
        self._min_std = np.where(levels, MIN_INTEGER_SIGMA / np.maximum(levels, 1), 0)
        self._probabilities = []
        for index in self._choices:
            probabilities = np.full(space.levels[index], 0.5 / space.levels[index])
            probabilities[int(space.from_unit_cube(start)[index])] += 0.5
            self._probabilities.append(probabilities)
        self.path, self.runs = [start], [1]
        self.smoothed_cost = 0.0  # Of the better half. Comparable between restarts on common runs.
        self._samples, self._options = start[None], list[np.ndarray]()

    def ask(self, rng: np.random.Generator) -> FloatArray:
        """Return the next generation, with mirrored sampling."""
        population_size = self.strategy.lambda_
        draws = rng.standard_normal((population_size // 2, self.strategy.dim))
        samples = sample_population(self.strategy, np.concatenate([draws, -draws]))
        self._samples = samples.clip(-BOUND_MARGIN, 1 + BOUND_MARGIN)
        self._options = [
            rng.choice(len(probabilities), population_size, p=probabilities)
            for probabilities in self._probabilities
        ]
        return self._assemble_points(self._samples, self._options)

    def tell(self, costs: FloatArray, runs: int) -> None:
        """Update the distribution from the generation's `costs`, each a mean of `runs` runs."""
        strategy, order = self.strategy, np.argsort(costs, kind="stable")
        self.smoothed_cost = 0.6 * self.smoothed_cost + costs[order[: strategy.mu]].sum()
        if costs[order[0]] == costs[order[-1]]:
            self.path.append(self.path[-1])
            self.runs.append(runs)
            return
        if not self.is_collapsed:
            # Without jitter, selection on pure noise makes the covariance singular.
            jitter = (MIN_AXIS_RATIO * strategy.diagD[-1]) ** 2
            if self._min_std.any():
                jitter = np.maximum(
                    jitter, (self._min_std / strategy.sigma) ** 2 - strategy.C.diagonal()
                )
            strategy.C += jitter * np.eye(strategy.dim)
            update_strategy(strategy, self._samples, costs.tolist())
        for probabilities, options in zip(self._probabilities, self._options, strict=True):
            frequencies = np.bincount(
                options[order[: strategy.mu]], strategy.weights, len(probabilities)
            )
            exploration = EXPLORATION_PROBABILITY / len(self._probabilities)
            probabilities += CHOICE_LEARNING_RATE * (
                (1 - exploration) * frequencies + exploration / len(probabilities) - probabilities
            )
        modes = [np.array([probabilities.argmax()]) for probabilities in self._probabilities]
        self.path.append(self._assemble_points(strategy.centroid[None], modes)[0])
        self.runs.append(runs)

    @property
    def is_collapsed(self) -> bool:
        """Whether the longest axis of the distribution is below `MIN_SIGMA`."""
        return not self.strategy.sigma * self.strategy.diagD[-1] > MIN_SIGMA

    @property
    def is_stationary(self) -> bool:
        """Whether the centroid's recent drift is within one standard deviation."""
        window = len(self.path) // 4
        if window < 3 or not self._ordered.any():
            return window >= 3
        recent, earlier = self.path[-window:], self.path[-2 * window : -window]
        drift = np.mean(recent, axis=0) - np.mean(earlier, axis=0)
        steps = np.linalg.solve(self.strategy.BD, drift[self._ordered]) / self.strategy.sigma
        return bool(np.mean(steps**2) < 1)

    def average_centroid(self, fraction: float) -> FloatArray:
        """Return the mean centroid over the last `fraction` of runs, with the final options."""
        runs = np.array(self.runs)
        window = np.cumsum(runs) >= (1 - fraction) * runs.sum()
        mean = np.average(np.array(self.path)[window], axis=0, weights=runs[window])
        return np.where(self._ordered, mean, self.path[-1])

    def _assemble_points(self, samples: FloatArray, options: list[np.ndarray]) -> FloatArray:
        if not self._probabilities:
            return samples
        points = np.empty((len(samples), len(self._ordered)))
        points[:, self._ordered] = samples[:, : self._ordered.sum()]
        for index, probabilities, selected in zip(
            self._choices, self._probabilities, options, strict=True
        ):
            points[:, index] = (selected + 0.5) / len(probabilities)
        return points


def run_race(
    restarts: list[CmaRun],
    calls: float,
    space: SearchSpace,
    rng: np.random.Generator,
    evaluator: BudgetedEvaluator,
) -> Stage[list[CmaRun]]:
    """Run `restarts` on common runs, with two rounds of halving. Return them best first."""
    population_size, eliminated = restarts[0].strategy.lambda_, list[CmaRun]()
    generation_count = int(calls / (population_size * (len(restarts) + 2 * (len(restarts) > 2))))
    round_length = min(generation_count, 10 + 5 * restarts[0].strategy.dim)
    runs = min(max(1, generation_count // max(round_length, 1)), MAX_RACE_RUNS)
    for generation in range(1, 2 * round_length + 1):
        if len(restarts) == 1:
            break
        points = np.vstack([restart.ask(rng) for restart in restarts])
        costs = compute_mean_costs((yield from evaluator.evaluate_new_runs(points, runs)))
        for restart, restart_costs in zip(
            restarts, costs.reshape(-1, population_size), strict=True
        ):
            restart.tell(restart_costs, runs)
        restarts.sort(key=lambda restart: restart.smoothed_cost)
        distances = compute_distances(np.array([restart.path[-1] for restart in restarts]), space)
        restarts = [
            restart
            for k, restart in enumerate(restarts)
            if np.all(distances[k, :k] > MERGE_DISTANCE)
        ]
        if generation % round_length == 0:
            half = math.ceil(len(restarts) / 2)
            restarts, eliminated = restarts[:half], restarts[half:] + eliminated
        evaluator.record_incumbent(restarts[0].path[-1])
    return restarts + eliminated
