"""Range scans on synthetic flights: summary statistics, termination and adaptive sampling."""

import math
from unittest import mock

import numpy as np
import pytest

from engagement.kernel.outcome import OUTCOME_DTYPE, Ending, Runs
from engagement.model.parameters import Factors
from engagement.ranges.adaptive_sampling import find_undecided_ranges
from engagement.ranges.points import (
    POINT_DTYPE,
    compute_margins,
    find_censored_ranges,
    simulate_points,
)
from engagement.ranges.scan import find_first_range_past_maximum, scan_ranges
from engagement.ranges.tail_model import TailModel
from tests.support.helpers import make_engagement, make_noise
from tests.support.kernel_stubs import stub_flight_simulation
from tuner.runtime.random_streams import Purpose
from tuner.statistics.confidence_intervals import compute_margin, compute_mean_interval


def summarize_runs(*ranges):
    """Return a POINT per range. A range is a list of (miss, ending, end speed) runs."""
    outcomes = np.zeros(np.shape(ranges)[:2], OUTCOME_DTYPE)
    outcomes["miss_m"], outcomes["ending"], outcomes["end_speed_mps"] = np.moveaxis(ranges, 2, 0)
    outcomes["steps"] = 7
    with mock.patch(
        "engagement.ranges.points.simulate_flights", return_value=Runs.from_outcomes(outcomes)
    ):
        count = len(ranges)
        return simulate_points(
            make_engagement(), np.ones((count, 4)), np.ones(count), make_noise(), None
        )


def make_passed_runs(*misses, speed=900):
    return [(miss, Ending.PASSED, speed) for miss in misses]


def make_points(**columns):
    points = np.zeros(len(next(iter(columns.values()))), POINT_DTYPE)
    for name, values in columns.items():
        points[name] = values
    return points


def test_point_holds_the_summary_statistics_of_its_runs():
    complete, timed_out, failed = summarize_runs(
        make_passed_runs(1, 2, 6),
        [*make_passed_runs(1, 2), (90, Ending.TIME_LIMIT, 900)],
        [*make_passed_runs(1, 2), (math.inf, Ending.NOT_FINITE, 900)],
    )
    names = ["runs", "steps", "mean", "min", "max", "sum_squares", "completed_sum", "paired"]
    assert complete[names].item() == (3, 21, 3, 1, 6, 41, 9, 3)
    assert timed_out[["cut_off", "not_finite", "completed_sum"]].item() == (1, 0, 3)
    assert math.isnan(timed_out["paired"])
    assert failed[["cut_off", "not_finite", "mean"]].item() == (0, 1, math.inf)


def test_out_of_reach_requires_a_large_miss_and_a_majority_of_slow_runs():
    points = summarize_runs(
        make_passed_runs(51, 51, speed=262),
        [(51, Ending.FELL_SHORT, 900)] * 2,
        make_passed_runs(50, 50, speed=262),
        make_passed_runs(51, 51, speed=263),
        make_passed_runs(51, speed=262) + make_passed_runs(51),
    )
    assert points["out_of_reach"].tolist() == [True, True, False, False, False]


def test_point_margin_matches_the_mean_interval_of_its_runs():
    high, low = [2, 3, 4, 3, 2, 16], [9, 8, 9, 8, 7, 1]
    points = summarize_runs(make_passed_runs(*high), make_passed_runs(*low))
    half_widths = [compute_mean_interval(runs).high - np.mean(runs) for runs in (high, low)]
    assert compute_margins(points) == pytest.approx(half_widths)
    downwards = compute_margin(6, np.std(high, ddof=1), 3)
    assert compute_margins(points, downwards=True) == pytest.approx([downwards, half_widths[1]])


def test_range_is_censored_if_only_timed_out_runs_exceed_the_kill_radius():
    points = make_points(
        runs=[10] * 7,
        mean=[5, 4, 9, 9, 99, 99, 99],
        completed_sum=[49, 9, 50, 9, 0, 990, 0],
        cut_off=[1, 1, 1, 0, 1, 0, 1],
        out_of_reach=[0, 0, 0, 0, 1, 1, 1],
    )
    assert np.flatnonzero(find_censored_ranges(points, 5)).tolist() == [0, 4]


def test_tail_is_estimated_at_the_first_out_of_reach_window():
    points = make_points(
        runs=[3] * 6,
        out_of_reach=[0, 1, 0, 1, 1, 1],
        mean=[1, 60, 2, 100, 250, 900],
        max=[2, 70, 3, 180, 300, 999],
    )
    assert TailModel.from_points(points, 2) == pytest.approx((50 / (1 / 2 + 1 / 3), 120))
    assert TailModel.from_points(points, 1) == pytest.approx((12, 68))
    assert TailModel.from_points(points, 4) == (0, 0)
    for max_miss, tail in [(250, (0, 0)), (math.inf, (0, 0)), (260, (12, 0))]:
        points["max"][3:5] = 400, max_miss
        assert TailModel.from_points(points, 2) == pytest.approx(tail)
    assert TailModel().compute_tail_bound_m(points, 5).tolist() == [0] * 6


def test_range_is_undecided_only_if_its_interval_contains_the_kill_radius():
    outlying_misses = (60, 70, 80, 90, 9000)
    far = summarize_runs(
        make_passed_runs(*outlying_misses, speed=0),
        make_passed_runs(*outlying_misses),
        make_passed_runs(5, *outlying_misses[1:], speed=0),
    )
    assert find_undecided_ranges(far, 5).tolist() == [False, True, True]
    constant = make_points(runs=[150, 149, 149], mean=[1, 9, 1])
    constant["min"] = constant["max"] = constant["mean"]
    assert find_undecided_ranges(constant, 5).tolist() == [False, False, True]
    assert find_undecided_ranges(constant, 5, np.array([4, 0, 0])).tolist() == [True, False, True]


def patch_effective_range(edge_km, miss_beyond_m=99):
    return stub_flight_simulation(
        lambda km, draw, tuned: np.where(km <= edge_km, 1, miss_beyond_m) + 0 * draw
    )


@pytest.mark.parametrize(
    ("edge_km", "step_km", "looked_to_km"),
    [(5, 1, 10), (6, 1, 11), (10, 1, 18), (22, 1, 27), (4, 2, 10), (6, 2, 12), (5.5, 0.5, 10.5)],
)
def test_scan_stops_after_five_kilometres_out_of_reach(edge_km, step_km, looked_to_km):
    config, progress_values = (
        make_engagement(scan__max_km=10, scan__step_km=step_km, scan__repeats=1),
        [],
    )
    with patch_effective_range(edge_km):
        (curve,) = scan_ranges(config, [Factors()], make_noise(5), progress=progress_values.append)
    assert curve.range_km == np.arange(step_km, looked_to_km + step_km, step_km).tolist()
    assert (curve.min_km, curve.max_km, curve.max_ci_km) == (step_km, edge_km, None)
    assert progress_values[:2] == [0, 10 / min(looked_to_km, 18)][: len(progress_values)]


def test_margin_requires_1000_runs_and_a_nonnegative_lower_bound():
    def compute_miss(km, draw, tuned):
        skewed = np.where(draw == draw.max(), 900, 0)
        return np.select([km == 1, km == 2], [1 + draw, skewed], 99)

    config = make_engagement(scan__max_km=7, scan__repeats=1)
    with stub_flight_simulation(compute_miss):
        (few,), (many,) = (
            scan_ranges(config, [Factors()], make_noise(runs)) for runs in (999, 1000)
        )
    assert np.isnan(few.margin_m).all()
    assert many.margin_m[:2] == pytest.approx([1.96 / 12_000**0.5, math.nan], rel=0.1, nan_ok=True)


def test_maximum_range_gets_extra_runs_unless_noise_free():
    with patch_effective_range(30):
        noisy, noise_free = (
            scan_ranges(
                make_engagement(noise=factor, scan__repeats=9), [Factors()], make_noise(20)
            )[0]
            for factor in (1, 0)
        )
    assert {km: n for km, n in zip(noisy.range_km, noisy.runs, strict=True) if n > 20} == {30: 180}
    assert set(noise_free.runs) == {20}
    assert noisy.max_ci_km == noise_free.max_ci_km == (30, 30)


def test_search_range_is_one_step_past_the_maximum_on_fit_noise():
    config = make_engagement(km=7, scan__step_km=2)
    with (
        patch_effective_range(30),
        mock.patch("engagement.ranges.scan.scan_ranges", wraps=scan_ranges) as scan_spy,
    ):
        assert find_first_range_past_maximum(config) == 32
    scan_config, _, scan_noise, _ = scan_spy.call_args.args
    assert (scan_config.scan.repeats, scan_noise.purpose, len(scan_noise.runs)) == (
        1,
        Purpose.FIT,
        20,
    )
    with patch_effective_range(0):
        assert find_first_range_past_maximum(config) == 7
