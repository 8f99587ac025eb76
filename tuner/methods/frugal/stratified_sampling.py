"""Two-phase stratified sampling for heavy-tailed costs.

Evaluate every run at the stencil centre, then the full stencil on the highest-cost runs and on a
weighted sample of the rest.
"""

import numpy as np

from tuner.methods.frugal.evaluator import COMPRESSION_THRESHOLD, BudgetedEvaluator, Stage
from tuner.runtime.arrays import FloatArray

HEAVY_TAIL_FRACTION = 0.5  # The top decile's fraction of the total deviation from the median.
FIRST_PHASE_FRACTION, HIGH_COST_FRACTION = 0.3, 0.3  # Of a generation's calls.
MAX_HIGH_COST_RUNS = 4
MIN_STRATIFIED_STENCILS = 3
WARM_UP_GENERATIONS = 4  # Before `is_effective` is tested.
MAX_DIFFERENCE_RATIO = 2.0  # Of the typical runs' weighted differences to the high-cost runs'.


def is_heavy_tailed(costs: FloatArray) -> bool:
    """Return whether the top decile of `costs` dominates their absolute deviation."""
    ordered = np.sort(costs[costs < COMPRESSION_THRESHOLD])
    if len(ordered) < 20:
        return False
    excess = ordered - ordered[len(ordered) // 2]
    return bool(excess[-(len(excess) // 10) :].sum() > HEAVY_TAIL_FRACTION * np.abs(excess).sum())


class StratifiedSampler:
    """Stratifies a stencil's runs by their cost at its centre."""

    def __init__(self) -> None:
        self._generations = 0
        self._difference_totals = np.zeros(2)  # Weighted, for typical and high-cost runs.

    @property
    def is_effective(self) -> bool:
        """Whether the cost at the centre predicts the size of the stencil's differences."""
        typical, high_cost = self._difference_totals.tolist()
        return (
            self._generations < WARM_UP_GENERATIONS or typical <= MAX_DIFFERENCE_RATIO * high_cost
        )

    def evaluate(
        self, points: FloatArray, stencil_count: int, evaluator: BudgetedEvaluator
    ) -> Stage[tuple[FloatArray, FloatArray]]:
        """Return the centre's cost on many runs, and weighted `costs[point, run]` on a subset.

        It uses as many calls as `stencil_count` full stencils.
        """
        high_cost = min(max(1, round(HIGH_COST_FRACTION * stencil_count)), MAX_HIGH_COST_RUNS)
        typical = max(1, round((1 - FIRST_PHASE_FRACTION) * stencil_count) - high_cost)
        count = (stencil_count - high_cost - typical) * len(points) + high_cost + typical
        (centre_costs,) = yield from evaluator.evaluate_new_runs(points[:1], count)
        runs = evaluator.runs
        high_cost_indices = np.argsort(-centre_costs, kind="stable")[:high_cost].tolist()
        typical_costs = yield from evaluator.evaluate(points[1:], runs[:typical])
        columns = dict(enumerate(typical_costs.T))
        for index in high_cost_indices:
            if index not in columns:
                column = yield from evaluator.evaluate(points[1:], runs[index : index + 1])
                columns[index] = column[:, 0]
        indices = list(columns)
        costs = np.vstack([centre_costs[indices], np.transpose(list(columns.values()))])
        is_high_cost = np.isin(indices, high_cost_indices)
        weights = np.where(
            is_high_cost, 1, (len(centre_costs) - high_cost) / max(len(indices) - high_cost, 1)
        )
        failed = (costs > COMPRESSION_THRESHOLD) | (costs[0] > COMPRESSION_THRESHOLD)
        differences = np.where(failed, 0, (costs - costs[0]) * weights / weights.mean())
        self._generations += 1
        magnitudes = np.abs(differences).sum(axis=0)
        if magnitudes.any():
            self._difference_totals += (
                np.array([magnitudes[~is_high_cost].sum(), magnitudes[is_high_cost].sum()])
                / magnitudes.sum()
            )
        return centre_costs, np.where(failed, costs, costs[0] + differences)
