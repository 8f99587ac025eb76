"""Final selection: successive halving of a search's best candidates, on independent runs."""

import math

import numpy as np

from tuner.methods.history import SelectionRound, compute_mean_costs
from tuner.objective.capabilities import get_cache_keys
from tuner.objective.protocol import Objective
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose
from tuner.statistics.confidence_intervals import GAIN_CAP_FACTOR, compute_capped_gains

ROUND_COUNT = 4
# Thresholds on the paired t statistic.
ELIMINATION_Z_THRESHOLD = 3.0  # To eliminate a candidate.
REPLACEMENT_THRESHOLD = 1.0  # To replace the search's incumbent, or the baseline.
CONVERGED_REPLACEMENT_THRESHOLD = 2.0  # To replace an incumbent that converged on more runs.
MIN_RUNS_TO_ELIMINATE = 8
MIN_RUNS_FOR_THRESHOLD = 30  # On fewer, even a large gain often has a t statistic below 1.
MIN_RUNS_TO_STOP = 100


def run_successive_halving(
    objective: Objective,
    finalists: list[list[float]],
    repeat: int,
    budget: int,
    workers: Workers,
    *,
    beats_baseline: bool = False,
    converged: bool = False,
) -> tuple[SelectionRound, int] | None:
    """Run successive halving on `finalists` and the baseline.

    Each round eliminates the significantly worse candidates, and at least the worse half. The
    baseline is never eliminated, and wins unless the last candidate is better. With
    `beats_baseline`, the search has shown a gain, and the burden of proof is reversed. Once every
    available run has been used there is no sampling error, and the lowest mean wins. The thresholds
    are this project's heuristics.

    Return the record and the winner's index, or None if `budget` simulations are too few.
    """
    spec = objective.spec
    remaining_runs, available_runs = budget // spec.simulations_per_run, spec.available_runs
    if remaining_runs < 2 or not available_runs:
        return None
    rows = _select_entrants(objective, finalists, remaining_runs)
    active_indices, costs = np.arange(len(rows)), np.empty((len(rows), 0))
    means, runs_each = np.zeros(len(rows)), np.zeros(len(rows), int)
    steps = not_finite = cut_off = completed_runs = 0
    set_aside: list[int] = []
    threshold = CONVERGED_REPLACEMENT_THRESHOLD if converged else REPLACEMENT_THRESHOLD
    round_count = 1 if len(rows) * available_runs <= remaining_runs else ROUND_COUNT
    for remaining_rounds in range(round_count, 0, -1):
        run_count = min(
            max(remaining_runs // (remaining_rounds * len(active_indices)), 1),
            remaining_runs // len(active_indices),
            available_runs - completed_runs,
        )
        if not run_count:
            break
        # Stream 0 of selection noise is for choosing among repeats.
        sample = spec.create_sample(Purpose.SELECTION, run_count, completed_runs, repeat + 1)
        scores = objective.evaluate(rows[active_indices], sample, workers)
        costs = np.hstack([costs, scores.costs])
        remaining_runs -= run_count * len(active_indices)
        completed_runs += run_count
        means[active_indices], runs_each[active_indices] = compute_mean_costs(costs), completed_runs
        steps, cut_off = steps + scores.steps, cut_off + int(scores.cut_off.sum())
        not_finite += int(np.isinf(scores.costs).sum())
        set_aside += scores.excluded_runs
        if completed_runs == available_runs:
            break
        survivors = _select_survivors(costs, threshold)
        active_indices, costs = active_indices[survivors], costs[survivors]
        if len(active_indices) == 1 or (
            len(active_indices) == 2
            and _is_decided(costs)
            and available_runs > completed_runs + remaining_runs // 2
        ):
            break
    final = SelectionRound(
        genes=rows.tolist(),
        costs=means.tolist(),
        runs_each=runs_each.tolist(),
        simulations=int(runs_each.sum()) * spec.simulations_per_run,
        steps=steps,
        not_finite=not_finite,
        cut_off=cut_off,
        set_aside=set_aside,
    )
    if completed_runs == available_runs:
        return final, int(active_indices[_find_lowest_cost_row(costs)])
    return final, int(active_indices[_select_winner(costs, beats_baseline, threshold)])


def _select_entrants(objective: Objective, finalists: list[list[float]], runs: int) -> FloatArray:
    """Return as many distinct `finalists` as a budget of `runs` can compare, then the baseline."""
    baseline, available_runs = objective.spec.space.baseline, objective.spec.available_runs
    keys = get_cache_keys(objective, np.array([*finalists, baseline]))
    distinct = [finalists[keys.index(key)] for key in dict.fromkeys(keys) if key != keys[-1]]
    runs_per_candidate = min(available_runs, ROUND_COUNT * MIN_RUNS_TO_ELIMINATE)
    count = runs // runs_per_candidate - (runs_per_candidate == available_runs)
    return np.array([*distinct[: max(1, count)], baseline])


def compute_paired_z_score(first: FloatArray, second: FloatArray) -> float:
    """Return the paired t statistic for `first` costing less than `second`.

    It is infinite if their failure counts differ. Gains are winsorized where that increases its
    magnitude, so that one diverged run does not hide a difference.
    """
    if failure_difference := np.isinf(second).sum() - np.isinf(first).sum():
        return math.copysign(math.inf, failure_difference)
    first, second = _select_finite_pairs(first, second)
    if not len(first):
        return 0.0
    t_statistic = _compute_t_statistic(second - first)
    if t_statistic > 0:
        return max(t_statistic, _compute_t_statistic(compute_capped_gains(second, first)))
    return min(t_statistic, -_compute_t_statistic(compute_capped_gains(first, second)))


def is_better(
    first: FloatArray, second: FloatArray, threshold: float = REPLACEMENT_THRESHOLD
) -> bool:
    """Return whether the t statistic exceeds `threshold`, or `first` avoids rare extreme costs.

    One extreme cost gives a t statistic just under 1, however large it is. So any positive value
    suffices if the mean gain exceeds `GAIN_CAP_FACTOR` times the mean loss.
    """
    t_statistic = compute_paired_z_score(first, second)
    if not 0 < t_statistic <= threshold:
        return t_statistic > threshold
    first, second = _select_finite_pairs(first, second)
    gains = second - first
    return bool(gains.mean() > GAIN_CAP_FACTOR * np.mean(-gains.clip(max=0)))


def _select_finite_pairs(first: FloatArray, second: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the costs on runs where both are finite, rescaled if a sum could overflow."""
    pairs = np.array([first, second])[:, np.isfinite(first) & np.isfinite(second)]
    pairs = pairs / 2.0**64 if np.abs(pairs).max(initial=0) > 1e280 else pairs
    return pairs[0], pairs[1]


def _compute_t_statistic(gains: FloatArray) -> float:
    gains = gains / (np.abs(gains).max() or 1)
    mean, standard_error = gains.mean(), gains.std() / math.sqrt(max(len(gains) - 1, 1))
    if standard_error:
        return float(mean / standard_error)
    return math.copysign(math.inf, mean) if mean else 0.0


def _compute_rank_key(costs: FloatArray) -> tuple[int, float]:
    """Return `(failure_count, mean of the finite costs)`."""
    finite = costs[np.isfinite(costs)]
    return len(costs) - len(finite), float(compute_mean_costs(finite)) if len(finite) else math.inf


def _select_survivors(costs: FloatArray, threshold: float) -> list[int]:
    """Return the indices of the rows for the next round, in order. The last is the baseline."""
    *finalists, baseline = range(len(costs))
    ranked = sorted(finalists, key=lambda row: _compute_rank_key(costs[row]))
    if ranked and costs.shape[1] >= MIN_RUNS_TO_ELIMINATE:
        contenders = [
            row
            for row in ranked
            if compute_paired_z_score(costs[ranked[0]], costs[row]) < ELIMINATION_Z_THRESHOLD
        ]
        ranked, incumbent = contenders[: math.ceil(len(ranked) / 2)], finalists[0]
        if incumbent in contenders and not is_better(costs[ranked[0]], costs[incumbent], threshold):
            ranked.append(incumbent)
    return [*sorted(set(ranked)), baseline]


def _is_decided(costs: FloatArray) -> bool:
    return (
        costs.shape[1] >= MIN_RUNS_TO_STOP
        and abs(compute_paired_z_score(*costs)) > 2 * ELIMINATION_Z_THRESHOLD
    )


def _find_lowest_cost_row(costs: FloatArray) -> int:
    """Return the index of the best row. The baseline, which is the last, wins a tie."""
    baseline = len(costs) - 1
    return min([baseline, *range(baseline)], key=lambda row: _compute_rank_key(costs[row]))


def _select_winner(costs: FloatArray, beats_baseline: bool, threshold: float) -> int:
    """Return the winner's index. Replacing the incumbent (row 0) needs `is_better`."""
    baseline = len(costs) - 1
    if not baseline:
        return baseline
    best = min(range(baseline), key=lambda row: _compute_rank_key(costs[row]))
    best = best if is_better(costs[best], costs[0], threshold) else 0
    if beats_baseline:
        return baseline if is_better(costs[baseline], costs[best]) else best
    baseline_threshold = REPLACEMENT_THRESHOLD if costs.shape[1] >= MIN_RUNS_FOR_THRESHOLD else 0
    return best if is_better(costs[best], costs[baseline], baseline_threshold) else baseline
