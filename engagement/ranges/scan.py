"""Scan increasing launch ranges until the target is out of reach."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from engagement.kernel.noise import Noise
from engagement.model.parameters import MAX_RANGE_KM, Engagement, Factors
from engagement.ranges.adaptive_sampling import find_undecided_ranges, refine_undecided_ranges
from engagement.ranges.effective_range import Curve, add_confidence_intervals, find_effective_range
from engagement.ranges.points import (
    POINT_DTYPE,
    compute_margins,
    find_censored_ranges,
    simulate_points,
)
from engagement.ranges.tail_model import TailModel
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

# A scan stops after this many consecutive kilometres are out of reach.
OUT_OF_REACH_KM = 5
# A scan is extended by this distance while its last range is effective.
EXTENSION_KM = 8
MIN_RUNS_FOR_MARGIN = 1_000  # With fewer, intervals undercover near the effective limits.
CROSSING_SUBDIVISIONS, CROSSING_RUNS = 10, 48


def scan_ranges(
    model: Engagement,
    factor_sets: Sequence[Factors],
    noise: Noise,
    workers: Workers | None = None,
    progress: Callable[[float], None] | None = None,
) -> list[Curve]:
    """Return a curve for each factor set, with common random numbers and a common grid."""
    step_km = model.scan.step_km
    grid = np.round(step_km * np.arange(1, math.floor(MAX_RANGE_KM / step_km) + 1), 9)
    genes = np.array([factors.to_genes(model.guidance.law) for factors in factor_sets])
    cached_noise = noise.with_cache()
    points = np.empty((len(genes), 0), POINT_DTYPE)
    while points.shape[1] < len(grid):
        scanned_count, count = points.shape[1], _count_next_ranges(model, points)
        if not count:
            break
        if progress:
            progress(scanned_count / (scanned_count + count))
        batch_range_km = grid[scanned_count : scanned_count + count]
        new_points = simulate_points(
            model,
            genes.repeat(len(batch_range_km), axis=0),
            np.tile(batch_range_km, len(genes)),
            cached_noise,
            workers,
        )
        points = np.concatenate([points, new_points.reshape(len(genes), -1)], axis=1)
    range_km = grid[: points.shape[1]]
    tails = [TailModel.from_points(row, _count_stopping_ranges(model)) for row in points]
    if model.scan.repeats > 1 and not model.sensor.is_noiseless:
        refine_undecided_ranges(model, genes, range_km, points, tails, noise, workers)
    return [
        _build_curve(model, range_km, row, tail) for row, tail in zip(points, tails, strict=True)
    ]


def find_kill_radius_crossings(
    model: Engagement,
    factor_sets: Sequence[Factors],
    curves: Sequence[Curve],
    noise: Noise,
    workers: Workers | None = None,
) -> list[float]:
    """Return where each mean miss crosses the kill radius past `max_km`, to 0.1 grid step."""
    substep_km = model.scan.step_km / CROSSING_SUBDIVISIONS
    crossings_km = np.array(
        [curve.max_km for curve in curves], float
    )  # NaN where there is no maximum.
    has_maximum = ~np.isnan(crossings_km)
    batch_range_km = crossings_km[has_maximum, None] + substep_km * np.arange(
        1, CROSSING_SUBDIVISIONS
    )
    genes = np.array([factors.to_genes(model.guidance.law) for factors in factor_sets])[has_maximum]
    runs = noise.with_runs(range(CROSSING_RUNS))
    points = simulate_points(
        model, genes.repeat(batch_range_km.shape[1], axis=0), batch_range_km.ravel(), runs, workers
    )
    effective_count = np.sum(
        points["mean"].reshape(batch_range_km.shape) < model.scenario.kill_radius_m, axis=1
    )
    crossings_km[has_maximum] += substep_km * (effective_count + 0.5)
    return list(map(float, crossings_km))


def _build_curve(
    model: Engagement, range_km: FloatArray, points: np.ndarray, tail: TailModel
) -> Curve:
    kill_radius_m = model.scenario.kill_radius_m
    effective, censored = (
        points["mean"] < kill_radius_m,
        find_censored_ranges(points, kill_radius_m),
    )
    reach = find_effective_range(range_km, effective, censored)
    if model.scan.repeats > 1:
        undecided = find_undecided_ranges(
            points, kill_radius_m, tail.compute_tail_bound_m(points, kill_radius_m)
        )
        if model.sensor.is_noiseless:
            undecided[:] = False
        pessimistic, optimistic = (
            find_effective_range(range_km, mask)
            for mask in (effective & ~undecided, effective | undecided)
        )
        reach = add_confidence_intervals(reach, pessimistic, optimistic)
    supported = (points["runs"] >= MIN_RUNS_FOR_MARGIN) & (points["cut_off"] == 0)
    supported &= compute_margins(points) <= points["mean"]  # Omit intervals that extend below zero.
    return Curve(
        **dict(reach) | {name: int(points[name].sum()) for name in ("not_finite", "cut_off")},
        range_km=range_km.tolist(),
        mean_miss_m=points["mean"].tolist(),
        margin_m=np.where(supported, compute_margins(points), np.nan).tolist(),
        runs=points["runs"].astype(int).tolist(),
        paired_miss_m=points["paired"].tolist(),
        spread_m=points["quantiles"].tolist(),
    )


def find_first_range_past_maximum(model: Engagement, workers: Workers | None = None) -> float:
    """Return the first range past the untuned maximum on fit noise, else `scenario.range_km`."""
    noise = Noise(model.simulation.seed, Purpose.FIT, model.simulation.runs)
    (curve,) = scan_ranges(model.changed({"scan.repeats": 1}), [Factors()], noise, workers)
    return curve.max_km + model.scan.step_km if curve.max_km else model.scenario.range_km


def _count_stopping_ranges(model: Engagement) -> int:
    """Return the number of consecutive out-of-reach ranges that stops a scan."""
    return math.ceil(OUT_OF_REACH_KM / model.scan.step_km)


def _count_next_ranges(model: Engagement, points: np.ndarray) -> int:
    """Return the number of ranges in the scan's next batch, or 0 if it is complete."""
    step_km = model.scan.step_km
    min_count = max(1, math.ceil(round(model.scan.max_km / step_km, 6)))
    if points.shape[1] < min_count:
        return min_count - points.shape[1]
    if np.any(points["mean"][:, -1] < model.scenario.kill_radius_m):
        return math.ceil(EXTENSION_KM / step_km)
    # Out-of-reach flights are the longest, so add only the fewest ranges that could stop the scan.
    is_trailing = np.logical_and.accumulate(points["out_of_reach"].all(axis=0)[::-1])
    return max(0, _count_stopping_ranges(model) - int(is_trailing.sum()))
