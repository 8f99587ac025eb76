"""Rare runs with extreme costs, which are retained and reused because sampling misses them."""

import math

import numpy as np

from tuner.methods.frugal.evaluator import (
    COMPRESSION_THRESHOLD,
    BudgetedEvaluator,
    Stage,
    compute_mean_costs,
)
from tuner.methods.frugal.exploration import InitialDesign
from tuner.runtime.arrays import FloatArray

MAX_OUTLIER_FRACTION = 0.06  # Of all observed runs.
OUTLIER_FACTOR = 20  # Multiplies the other runs' largest deviation from the median.
MIN_OBSERVED_RUNS = 16
MAX_RETAINED_RUNS = 3
MAX_DISCARDS = 3
MAX_SAFE_CANDIDATES = 14  # Of each type: one-coordinate perturbations and design points.


class OutlierRuns:
    """Records the incumbent's cost on each run, and retains runs that dominate the mean."""

    def __init__(self) -> None:
        self.retained_runs: list[int] = []
        self.fraction = 0.0  # Of all runs, that the retained runs represent.
        self.threshold = math.inf  # A higher cost is an outlier.
        self._costs: dict[int, float] = {}
        self._detection_threshold = -math.inf  # Only a higher cost triggers detection again.
        self._discard_count = 0

    def detect(self, costs: FloatArray, runs: range) -> bool:
        """Record `costs` on `runs`, and return whether they reveal new outlier runs."""
        if self._discard_count == MAX_DISCARDS:
            return False
        self._costs.update(zip(runs, costs.tolist(), strict=True))
        if len(self._costs) < MIN_OBSERVED_RUNS or costs.max() <= self._detection_threshold:
            return False
        run_indices, observed = np.array(list(self._costs)), np.array(list(self._costs.values()))
        order = np.argsort(-observed, kind="stable")
        typical_cost = float(observed[order[len(observed) // 2]])
        count = math.ceil(MAX_OUTLIER_FRACTION * len(observed))
        excess = observed[order] - typical_cost
        self._detection_threshold = typical_cost + 3 * excess[0]
        other_deviations = np.abs(excess[count:])
        count = int(np.sum(excess[:count] > OUTLIER_FACTOR * other_deviations.max()))
        if excess[:count].sum() <= other_deviations.sum():
            return False
        self.retained_runs = run_indices[order[: min(count, MAX_RETAINED_RUNS)]].tolist()
        self.fraction = (
            excess[:count].sum() / excess[: len(self.retained_runs)].mean() / len(observed)
        )
        self.threshold = typical_cost + excess[count - 1] / 2
        return True

    def find_safe_point(
        self,
        point: FloatArray,
        design: InitialDesign,
        rng: np.random.Generator,
        evaluator: BudgetedEvaluator,
    ) -> Stage[FloatArray | None]:
        """Return a point that avoids the outlier costs at a net gain, or discard the runs."""
        count = min(evaluator.remaining_calls // (20 * MAX_RETAINED_RUNS), MAX_SAFE_CANDIDATES)
        # Check that the high cost is specific to these runs, and not to the point.
        if (
            count
            and np.median((yield from evaluator.evaluate_new_runs(point[None], 3))) < self.threshold
        ):
            perturbed = np.tile(point, (count, 1))
            indices = np.resize(rng.permutation(len(point)), count)
            perturbed[range(count), indices] = (np.arange(count) + 0.5) / count
            design_points = design.points[np.linspace(0, len(design.points) - 1, count).astype(int)]
            points = np.vstack([point, perturbed, design_points])
            typical_cost = (yield from evaluator.evaluate(points, design.runs)).mean(axis=1)
            outlier_costs = yield from self.evaluate(points, evaluator)
            best = int(np.argmin(typical_cost + self.fraction * outlier_costs))
            if best and outlier_costs[best] < self.threshold:
                paired_costs = yield from evaluator.evaluate_new_runs(points[[0, best]], count)
                current_cost, candidate_cost = compute_mean_costs(
                    np.minimum(paired_costs, self.threshold)
                )
                outlier_gain = self.fraction * (outlier_costs[0] - outlier_costs[best])
                if candidate_cost - current_cost < outlier_gain / 2:
                    return points[best]
        self._discard()
        return None

    def _discard(self) -> None:
        # Failures must not mask avoidable outliers.
        if self._detection_threshold > COMPRESSION_THRESHOLD:
            self._costs = {
                run: cost for run, cost in self._costs.items() if cost < COMPRESSION_THRESHOLD
            }
            self._detection_threshold = -math.inf
        self.retained_runs, self._discard_count = [], self._discard_count + 1

    def evaluate(self, points: FloatArray, evaluator: BudgetedEvaluator) -> Stage[FloatArray]:
        """Return each point's mean cost on the retained runs."""
        total = np.zeros(len(points))
        for run in self.retained_runs:
            total += (yield from evaluator.evaluate(points, range(run, run + 1)))[:, 0]
        return total / len(self.retained_runs)

    def estimate_weighted_costs(
        self, points: FloatArray, count: int, evaluator: BudgetedEvaluator
    ) -> Stage[FloatArray]:
        """Return a stratified mean over `count` new runs and the retained runs, for each point."""
        costs = yield from evaluator.evaluate_new_runs(points, count)
        outlier_costs = yield from self.evaluate(points, evaluator)
        # Also retain a run that is an outlier for most points that pass the retained runs.
        safe_costs = costs[outlier_costs < self.threshold]
        if len(self.retained_runs) < 2 * MAX_RETAINED_RUNS and len(safe_costs):
            new_outliers = np.flatnonzero(np.mean(safe_costs > self.threshold, axis=0) > 0.5)
            self.retained_runs += [evaluator.runs[index] for index in new_outliers[:1]]
        typical_costs = compute_mean_costs(np.minimum(costs, self.threshold))
        return (1 - self.fraction) * typical_costs + self.fraction * outlier_costs
