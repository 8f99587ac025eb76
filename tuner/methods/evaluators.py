"""Evaluation of a method's proposals, on fixed runs or on runs that the method selects."""

import math
from typing import Any

import numpy as np

from tuner.methods.history import Generation, ScoredCandidate, compute_mean_costs
from tuner.objective.capabilities import get_cache_keys
from tuner.objective.protocol import Objective
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.statistics.scores import Scores

MAX_FINALISTS = 16
FINALIST_POOL_FRACTION = 0.5  # Finalists come from this best fraction of the candidates.


class FixedRunsEvaluator:
    """Evaluates every candidate on the same runs, so costs are comparable across generations.

    A proposal is an array of unit-cube points, one per row.
    """

    def __init__(self, objective: Objective, repeat: int, workers: Workers) -> None:
        self.objective, self._repeat, self._workers = objective, repeat, workers
        self._cost_cache: dict[bytes, float] = {}
        self._sample = objective.spec.create_sample(
            Purpose.SEARCH, objective.spec.runs, repeat=repeat
        )

    @property
    def evaluation_count(self) -> int:
        """The number of simulations per candidate."""
        return len(self._sample.runs) * self.objective.spec.simulations_per_run

    def prepare_candidates(self, proposal: Any) -> FloatArray:
        """Return the rows of parameter values for `proposal`."""
        return self.objective.spec.space.from_unit_cube(proposal)

    def cache_generation(self, generation: Generation) -> None:
        """Add the costs of a stored `generation` to the cache."""
        keys = get_cache_keys(self.objective, np.array(generation.genes))
        self._cost_cache.update(zip(keys, generation.costs, strict=True))

    def matches_generation(self, generation: Generation, rows: FloatArray, budget: float) -> bool:
        """Return whether evaluating `rows` would reproduce `generation`."""
        count = self._fit_to_budget(rows, budget)[0]
        return (generation.genes, generation.runs) == (rows[:count].tolist(), self._run_bounds)

    def evaluate(self, rows: FloatArray, budget: float = math.inf) -> Generation:
        """Evaluate `rows` in order, up to a `budget` of simulations."""
        count, keys, uncached = self._fit_to_budget(rows, budget)
        indices = list(uncached.values())
        scores = self.objective.evaluate(rows[indices], self._sample, self._workers)
        self._cost_cache.update(
            zip(uncached, compute_mean_costs(scores.costs).tolist(), strict=True)
        )
        return Generation(
            genes=rows[:count].tolist(),
            costs=[self._cost_cache[key] for key in keys[:count]],
            runs=self._run_bounds,
            run_costs=self._collect_run_costs(scores, list(uncached), keys[:count]),
            simulations=len(uncached) * self.evaluation_count,
            steps=scores.steps,
            not_finite=int(np.isinf(scores.costs).sum()),
            cut_off=int(scores.cut_off.sum()),
            set_aside=scores.excluded_runs,
            spot=scores.select_spot_check(indices, self._sample),
        )

    def build_feedback(self, generation: Generation) -> Any:
        """Return the value to send to the method's generator, with an entry for each row."""
        return generation.costs

    def select_finalists(self, generations: list[Generation]) -> list[ScoredCandidate]:
        """Return `(cost, row)` of the best candidate, then of diverse low-cost ones.

        This is farthest-point sampling. The top candidates are near duplicates that overfit the
        same runs, so they would fail the selection round together.
        """
        rows = np.concatenate([generation.genes for generation in generations])
        costs = np.concatenate([generation.costs for generation in generations])
        keys, order = get_cache_keys(self.objective, rows), np.argsort(costs, kind="stable")
        first = {keys[row]: row for row in order[::-1] if costs[row] < math.inf}
        ranked = order[np.isin(order, list(first.values()))]
        points = self.objective.spec.space.to_unit_cube(rows[ranked])
        selected, distances = list[int](), np.full(len(ranked), math.inf)
        # Each step considers a longer prefix of the ranking.
        depths = np.geomspace(1, max(1, FINALIST_POOL_FRACTION * len(ranked)), MAX_FINALISTS)
        for depth in depths[: len(ranked)]:
            index = int(distances[: max(round(depth), len(selected) + 1)].argmax())
            distances = np.minimum(distances, np.linalg.norm(points - points[index], axis=1))
            selected.append(ranked[index])
        return [(float(costs[row]), rows[row].tolist()) for row in selected]

    @property
    def _run_bounds(self) -> tuple[int, int]:
        return self._sample.runs.start, self._sample.runs.stop

    def _collect_run_costs(
        self, scores: Scores, evaluated_keys: list[bytes], keys: list[bytes]
    ) -> list[Any]:
        return []

    def _fit_to_budget(
        self, rows: FloatArray, budget: float
    ) -> tuple[int, list[bytes], dict[bytes, int]]:
        """Return the count of rows within `budget`, all cache keys, and uncached rows by key."""
        keys, evaluation_count = get_cache_keys(self.objective, rows), self.evaluation_count
        uncached: dict[bytes, int] = {}
        for row, key in enumerate(keys):
            if key not in self._cost_cache and key not in uncached:
                if (len(uncached) + 1) * evaluation_count > budget:
                    return row, keys, uncached
                uncached[key] = row
        return len(rows), keys, uncached


class AdaptiveRunsEvaluator(FixedRunsEvaluator):
    """Evaluates on runs that the method selects, and returns costs as `[point, run]`.

    A proposal is an array of points and a range of runs. An excluded run has infinite cost.
    """

    def __init__(self, objective: Objective, repeat: int, workers: Workers) -> None:
        super().__init__(objective, repeat, workers)
        self._run_cost_cache: dict[bytes, list[float]] = {}

    def prepare_candidates(self, proposal: Any) -> FloatArray:
        """Switch to the runs of `proposal`, and return its rows of parameter values."""
        points, runs = proposal
        if runs != self._sample.runs:
            self._sample = Sample(Purpose.SEARCH, runs, self._repeat)
            self._cost_cache, self._run_cost_cache = {}, {}
        return super().prepare_candidates(points)

    def cache_generation(self, generation: Generation) -> None:
        """Add the mean and per-run costs of a stored `generation` to the caches."""
        super().cache_generation(generation)
        keys = get_cache_keys(self.objective, np.array(generation.genes))
        self._run_cost_cache.update(zip(keys, generation.run_costs, strict=True))

    def matches_generation(self, generation: Generation, rows: FloatArray, budget: float) -> bool:
        """Return whether evaluating `rows` would reproduce `generation`."""
        return bool(generation.run_costs) and super().matches_generation(generation, rows, budget)

    def build_feedback(self, generation: Generation) -> Any:
        """Return the costs as `[point, run]`."""
        return np.array(generation.run_costs)

    def select_finalists(self, generations: list[Generation]) -> list[ScoredCandidate]:
        """Select from the last generation, for a method that returns no finalists."""
        return super().select_finalists(generations[-1:])

    def _collect_run_costs(
        self, scores: Scores, evaluated_keys: list[bytes], keys: list[bytes]
    ) -> list[Any]:
        costs = scores.costs
        if scores.excluded_runs:
            costs = np.full((len(evaluated_keys), len(self._sample.runs)), math.inf)
            costs[:, ~np.isin(self._sample.runs, scores.excluded_runs)] = scores.costs
        self._run_cost_cache.update(zip(evaluated_keys, costs.tolist(), strict=True))
        return [self._run_cost_cache[key] for key in keys]
