"""Adaptive sampling: add runs only at ranges whose effectiveness is undecided."""

from collections.abc import Sequence

import numpy as np

from engagement.kernel.noise import Noise
from engagement.model.parameters import Engagement
from engagement.ranges.effective_range import find_true_spans
from engagement.ranges.points import compute_margins, merge_points, simulate_points
from engagement.ranges.tail_model import TailModel
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers

# Minimum runs at an end of an effective interval. The miss is heavy-tailed there, so small samples
# underestimate both its mean and its variance.
EDGE_RUNS = 150
RUN_GROWTH_FACTOR = 3  # Each round multiplies a range's run count by this.
MAX_EXTRA_STEP_RATIO = 2.2  # Budget of extra steps, as a multiple of the initial scan's.


def find_undecided_ranges(
    points: np.ndarray, kill_radius_m: float, tail_bound_m: FloatArray | float = 0
) -> np.ndarray:
    """Return a mask of the ranges whose true mean may lie on either side of the kill radius.

    `tail_bound_m` is the most that unobserved rare misses may add to each mean.
    """
    effective = points["mean"] < kill_radius_m
    with np.errstate(invalid="ignore"):
        decided = points["mean"] + compute_margins(points) + tail_bound_m < kill_radius_m
        decided |= points["mean"] - compute_margins(points, downwards=True) > kill_radius_m
    never_hits = points["out_of_reach"] & (points["min"] > kill_radius_m)
    decided |= np.isinf(points["mean"]) | never_hits
    padded = np.pad(effective, 1, constant_values=True)
    edge = effective & ~(padded[:-2] & padded[2:])
    return np.asarray(~decided | (edge & (points["runs"] < EDGE_RUNS)))


def refine_undecided_ranges(
    model: Engagement,
    genes: FloatArray,
    range_km: FloatArray,
    points: np.ndarray,
    tails: Sequence[TailModel],
    noise: Noise,
    workers: Workers | None,
) -> None:
    """Add runs in place to `points`, indexed [factor set, range]. Curves are independent."""
    max_runs = len(noise.runs) * model.scan.repeats
    step_budgets = [
        curve_points["steps"].sum() + MAX_EXTRA_STEP_RATIO * _count_initial_steps(curve_points)
        for curve_points in points
    ]
    while True:
        pending = [
            (curve, index)
            for curve, (curve_points, tail, step_budget) in enumerate(
                zip(points, tails, step_budgets, strict=True)
            )
            for index in _select_next_ranges(
                curve_points, tail, model.scenario.kill_radius_m, max_runs, step_budget
            )
        ]
        if not pending:
            return
        curves, indices = np.transpose(pending)
        # Extend the smallest samples first, so that equal run counts share one batch of noise.
        run_counts = points["runs"][curves, indices]
        selection = curves[run_counts == run_counts.min()], indices[run_counts == run_counts.min()]
        runs = range(
            int(run_counts.min()), min(RUN_GROWTH_FACTOR * int(run_counts.min()), max_runs)
        )
        new_points = simulate_points(
            model, genes[selection[0]], range_km[selection[1]], noise.with_runs(runs), workers
        )
        points[selection] = merge_points(points[selection], new_points)


def _count_initial_steps(curve_points: np.ndarray) -> float:
    """Count the initial scan's steps up to this curve's first out-of-reach range."""
    out_of_reach = np.flatnonzero(curve_points["out_of_reach"])
    return float(curve_points["steps"][: out_of_reach[0] + 1 if len(out_of_reach) else None].sum())


def _select_next_ranges(
    curve_points: np.ndarray,
    tail: TailModel,
    kill_radius_m: float,
    max_runs: int,
    step_budget: float,
) -> list[int]:
    """Select the undecided ranges with the fewest runs that fit in `step_budget`.

    Ties go to the range nearest an end of the effective interval.
    """
    spans = find_true_spans(curve_points["mean"] < kill_radius_m)
    bounds = spans[-1] if spans else (0, int(curve_points["mean"].argmin()))
    # Runs at the maximum range bound the rare misses at all shorter ranges, so only the maximum is
    # sampled for them.
    at_maximum = np.arange(len(curve_points)) == bounds[1]
    undecided = find_undecided_ranges(
        curve_points,
        kill_radius_m,
        np.where(at_maximum, tail.compute_tail_bound_m(curve_points, kill_radius_m), 0),
    )
    indices = np.flatnonzero(
        undecided & (curve_points["runs"] < max_runs) & (curve_points["cut_off"] == 0)
    )
    indices = indices[np.abs(indices[:, None] - bounds).min(axis=1).argsort(kind="stable")]
    runs = curve_points["runs"][indices]
    step_costs = curve_points["steps"][indices] * (
        np.minimum(RUN_GROWTH_FACTOR, max_runs / runs) - 1
    )
    selected, remaining_steps = list[int](), step_budget - curve_points["steps"].sum()
    for k in np.argsort(runs, kind="stable"):
        if step_costs[k] <= remaining_steps and (not selected or runs[k] == runs[selected[0]]):
            selected.append(k)
            remaining_steps -= step_costs[k]
    return indices[selected].tolist()
