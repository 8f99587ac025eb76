"""The text of a comparison, and its boundary cases."""

import math

import numpy as np
import pytest

from tests.support.figure_inspection import make_interval, to_rounded_lists
from tests.support.synthetic_results import make_comparison
from tuner.statistics.confidence_intervals import compute_mean_interval
from tuner.statistics.paired_comparison import (
    MeasureChange,
    compare_candidate,
    compare_costs,
    compute_paired_interval,
)
from tuner.statistics.scores import Scores

NO_GAIN = "The interval contains zero, so these {} show no gain from tuning."
FAILS = "The baseline fails on 2 of 1,200 runs, and the tuned values on 0."


@pytest.mark.parametrize(("in_time", "runs"), [(False, "runs"), (True, "steps")])
def test_a_printed_comparison_has_its_means_its_gain_and_its_measures(in_time, runs):
    lag = MeasureChange(baseline=1, tuned=3, change=make_interval(2, 1, 3))
    printed = str(make_comparison(10.1234, 6.1234, measures={"lag": lag}, in_time=in_time))
    assert printed.splitlines() == [
        f"Means on 1,200 {runs}: 10.12 for the baseline, and 6.123 tuned.",
        "Gain, with its paired 95% interval: 4 (3 to 5). Tuning lowers the mean cost.",
        "Change in lag: 2 (1 to 3).",
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"ci": (0.1, 5), "maximize": True}, "Tuning raises the mean score."),
        ({"ci": (-5, -0.1), "maximize": True}, "Tuning makes the mean score worse."),
        ({"ci": (-5, 0)}, NO_GAIN.format("runs")),
        ({"ci": (0, 5), "better": 65, "worse": 35}, NO_GAIN.format("runs")),
        ({"ci": (0, 5), "better": 99, "worse": 1, "in_time": True}, NO_GAIN.format("steps")),
        (
            {"ci": (0, 5), "better": 34, "worse": 66},
            "The interval contains zero, so no gain in the mean cost can be claimed. The tuned "
            "values are better on 34 runs, and worse on 66.",
        ),
        ({"cut_off": 1000}, "1,000 validation runs were cut off, so no gain can be stated."),
        (
            {"baseline_not_finite": 2, "better": 3, "worse": 4},
            f"{FAILS} The tuned values are better on 3 runs, and worse on 4.",
        ),
    ],
)
def test_conclusion_changes_at_its_thresholds(fields, expected):
    assert make_comparison(**fields).conclusion == expected


@pytest.mark.parametrize(
    ("fall", "verdict", "points"),
    [
        ((0.75, 0.625, 0.875), "Tuning lowers", "75 (62 to 88)"),
        ((-0.5, -0.75, -0.25), "Tuning raises", "-50 (-75 to -25)"),
        ((0.25, 0, 0.5), "That is no clear change in", "25 (0 to 50)"),
        ((-0.25, -0.5, 0), "That is no clear change in", "-25 (-50 to 0)"),
    ],
)
def test_failure_rate_change_is_in_percentage_points(fall, verdict, points):
    assert make_comparison(
        baseline_not_finite=2, fewer_failures=make_interval(*fall)
    ).conclusion == (
        f"{FAILS} {verdict} the failure rate: it falls by {points} percentage points, with a "
        "95% interval."
    )


def test_wins_losses_and_failures_are_counted_for_the_right_side():
    baseline, tuned = np.array([[1, 2, 3, 4, math.inf, math.inf], [1, 5, 2, math.inf, 1, 1]])
    comparison = compare_costs(baseline, tuned)
    counts = (
        comparison.better,
        comparison.worse,
        comparison.baseline_not_finite,
        comparison.tuned_not_finite,
    )
    assert (comparison.runs, *counts) == (6, 3, 2, 2, 1)
    assert comparison.fewer_failures == compute_mean_interval([0, 0, 0, -1, 1, 1], step=1)
    assert compare_costs(baseline, tuned, is_time_series=True).fewer_failures is None
    none = compare_costs(np.empty(0), np.empty(0))
    assert to_rounded_lists(list(dict(none).values())[:5]) == [0, math.inf, math.inf, None, None]


def test_a_gain_has_an_interval_from_five_runs_that_vary():
    varied, level = np.array([5.0, 6, 7, 8, 9]), np.ones(5)
    assert compute_paired_interval(varied, level) == compute_mean_interval(varied - 1)
    assert compute_paired_interval(level, varied) == compute_mean_interval(1 - varied)
    assert str(compute_paired_interval(varied[:4], level[:4])) == "5.5 (no interval)"
    assert str(compute_paired_interval(3 * level, level)) == "2 (no interval)"


def test_a_squared_measure_is_reported_by_its_roots():
    squares = np.array([[20.0, 30] * 3, [0] * 6, [8, 10] * 3])
    measures = {"error": squares, "absent": squares * np.nan}
    scores = Scores(squares, np.array([0, 7, 0]), measures=measures)
    comparison = compare_candidate(scores, 2, squared=frozenset({"error"}))
    error, change = comparison.measures["error"], compute_mean_interval(squares[2] - squares[0])
    assert (comparison.cut_off, error.baseline, error.tuned, error.runs) == (0, 5, 3, 6)
    assert error.change == make_interval(-2, change.low / 8, change.high / 8)
    assert (comparison.measures["absent"].runs, compare_candidate(scores, 1).cut_off) == (0, 7)


def test_an_rms_error_cannot_fall_by_more_than_its_baseline():
    squared_errors = np.ones((2, 40))
    squared_errors[0, 0] = 400
    costs = np.random.default_rng(0).normal(size=(2, 40))
    scores = Scores(costs, np.zeros(2, np.int64), measures={"RMS": squared_errors})
    measure = compare_candidate(scores, 1, squared=frozenset({"RMS"})).measures["RMS"]
    assert measure.change.low == -measure.baseline
