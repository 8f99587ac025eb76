"""Summary statistics of the runs at each range, which can be pooled with further runs."""

import numpy as np

from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import Noise
from engagement.kernel.outcome import Ending
from engagement.model.parameters import Engagement
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.statistics.confidence_intervals import compute_margin

# A range is out of reach if the interceptor lacks speed and the mean miss exceeds this many kill
# radii.
OUT_OF_REACH_RADII = 10
MAX_BATCH_FLIGHTS = 500_000

ADDITIVE_FIELDS = ("runs", "steps", "sum_squares", "completed_sum", "cut_off", "not_finite")
POINT_DTYPE = np.dtype(
    [
        *((name, "f8") for name in (*ADDITIVE_FIELDS, "mean", "min", "max", "paired")),
        ("quantiles", "f8", 2),
        ("out_of_reach", "?"),
    ]
)


@np.errstate(invalid="ignore", over="ignore")
def simulate_points(
    model: Engagement,
    genes: FloatArray,
    range_km: FloatArray,
    noise: Noise,
    workers: Workers | None,
) -> np.ndarray:
    """Simulate each row of `genes` at the matching `range_km`, and return POINT records."""
    points = np.empty(len(genes), POINT_DTYPE)
    batch_size = max(1, MAX_BATCH_FLIGHTS // len(noise.runs))
    for start in range(0, len(genes), batch_size):
        rows = slice(start, start + batch_size)
        runs = simulate_flights(
            model,
            Cases.from_model(model, genes=genes[rows], range_km=range_km[rows]),
            noise,
            workers,
        )
        miss, timed_out, batch = runs.miss_m, runs.ending == Ending.TIME_LIMIT, points[rows]
        batch["runs"], batch["steps"], batch["cut_off"] = (
            miss.shape[1],
            runs.steps.sum(axis=1),
            timed_out.sum(axis=1),
        )
        batch["mean"], batch["min"], batch["max"] = (
            miss.mean(axis=1),
            miss.min(axis=1),
            miss.max(axis=1),
        )
        batch["sum_squares"], batch["completed_sum"] = (
            np.sum(miss**2, axis=1),
            np.sum(miss, axis=1, where=~timed_out),
        )
        batch["not_finite"] = np.sum(runs.ending == Ending.NOT_FINITE, axis=1)
        batch["paired"] = np.where(batch["cut_off"], np.nan, batch["mean"])
        batch["quantiles"] = np.quantile(miss, (0.1, 0.9), axis=1, method="nearest").T
        # A large miss at high speed may decrease at longer range; one at low speed cannot.
        is_slow = runs.end_speed_mps < model.interceptor.launch_speed_mps
        is_large = batch["mean"] > OUT_OF_REACH_RADII * model.scenario.kill_radius_m
        batch["out_of_reach"] = is_large & (
            np.mean(is_slow | (runs.ending != Ending.PASSED), axis=1) > 0.5
        )
    return points


def merge_points(points: np.ndarray, new_points: np.ndarray) -> np.ndarray:
    """Return `points` pooled with `new_points`. Non-additive fields keep their initial values."""
    merged = points.copy()
    for name in ADDITIVE_FIELDS:
        merged[name] += new_points[name]
    merged["mean"] = (
        points["mean"] * points["runs"] + new_points["mean"] * new_points["runs"]
    ) / merged["runs"]
    merged["min"] = np.minimum(points["min"], new_points["min"])
    merged["max"] = np.maximum(points["max"], new_points["max"])
    return merged


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def compute_margins(points: np.ndarray, *, downwards: bool = False) -> FloatArray:
    """Return the half-width of each mean's confidence interval.

    This is the project's heuristic for skewed samples, which widens with the largest deviation from
    the mean. With `downwards`, return the lower margin: further large misses can only raise the
    mean, so it uses the deviation of the minimum only.
    """
    count, mean = points["runs"], points["mean"]
    variance = np.maximum(points["sum_squares"] - count * mean**2, 0) / (count - 1)
    max_deviation = mean - points["min"]
    if not downwards:
        max_deviation = np.maximum(max_deviation, points["max"] - mean)
    return compute_margin(count, np.sqrt(variance), max_deviation)


def find_censored_ranges(points: np.ndarray, kill_radius_m: float) -> np.ndarray:
    """Return a mask of the ranges that might be effective but for the time limit."""
    past_reach = np.logical_or.accumulate(points["out_of_reach"] & (points["cut_off"] == 0))
    may_be_effective = points["completed_sum"] / points["runs"] < kill_radius_m
    return np.asarray(
        may_be_effective & (points["mean"] >= kill_radius_m) & (points["cut_off"] > 0) & ~past_reach
    )
