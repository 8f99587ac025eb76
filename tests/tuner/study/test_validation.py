"""Selection among repeats, validation, its conclusions, and the reproducibility checks."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.helpers import StubObjective
from tuner.objective.protocol import Noise
from tuner.objective.reproducibility import are_costs_close, compute_cost_scale
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.statistics.batch_means import compute_batch_means
from tuner.statistics.confidence_intervals import compute_mean_interval, compute_paired_gain
from tuner.statistics.paired_comparison import Comparison, compare_candidate, compare_costs
from tuner.statistics.scores import Scores
from tuner.study.validation import (
    count_validation_runs,
    evaluate_on_validation_runs,
    select_best_candidate,
)

INF = math.inf


def compute_cost_by_purpose(x, purpose, run):
    return abs(x - {Purpose.SELECTION: 0.2, Purpose.VALIDATION: 0.9}.get(purpose, 0.6)) + run


def test_the_best_repeat_is_chosen_on_selection_runs():
    objective = StubObjective(compute_cost_by_purpose, simulations_per_run=7)
    assert select_best_candidate(objective, [[0.9], [0.2], [0.6]], 29, Workers()) == 1
    assert objective.call_log == [([0.9, 0.2, 0.6], Sample(Purpose.SELECTION, range(29)))]
    assert (select_best_candidate(objective, [[0.9]], 200, Workers()), len(objective.call_log)) == (
        0,
        1,
    )
    failing = StubObjective(lambda x, purpose, run: INF if run < 10 * x else -x)
    assert select_best_candidate(failing, [[0.9], [0.2], [0.6]], 20, Workers()) == 1


def test_validation_sets_each_winner_against_the_baseline_on_validation_runs():
    objective = StubObjective(compute_cost_by_purpose)
    scores = evaluate_on_validation_runs(objective, [[0.8], [1.0], [0.5], [0.8]], 9, Workers())
    ((rows, sample),) = objective.call_log
    assert (sorted(rows), sample) == ([0.5, 0.8, 1], Sample(Purpose.VALIDATION, range(9)))
    better, cut_off, same, again = (compare_candidate(scores, row) for row in (1, 2, 3, 4))
    assert (better.runs, better.baseline_mean, better.tuned_mean) == pytest.approx((9, 4.4, 4.1))
    assert (better.gain, *better.gain_ci) == pytest.approx((0.3, 0.3, 0.3))
    assert (better.conclusion, again) == ("Tuning lowers the mean cost.", better)
    assert (same.gain, same.gain_ci) == (0, (0, 0))
    assert (math.isnan(cut_off.gain), cut_off.gain_ci, cut_off.cut_off) == (True, None, 1)
    assert "1 validation runs were cut off" in cut_off.conclusion
    assert compare_candidate(Scores(np.ones((2, 9)), np.array([3, 0])), 1).cut_off == 3


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({}, 400),
        ({"simulations_per_run": 3}, 134),
        ({"simulations_per_run": 20}, 40),
        ({"simulations_per_run": 10**5}, 10),
        ({"max_runs": 700}, 700),
        ({"noise": Noise.NONE}, 1),
    ],
)
def test_validation_has_enough_runs_for_an_interval(options, runs):
    assert count_validation_runs(StubObjective(None, **options).spec, 400) == runs


@pytest.mark.parametrize(
    ("baseline", "tuned", "expected_text", "has_interval"),
    [
        ([1, 2, 3, 4, 5], [2, 3, 4, 5, 6.01], "makes the mean cost worse", True),
        ([1, 2, 3, 4, 5], [0.9, 1.9, 2.9, 3.9, 4.9], "lowers the mean cost", True),
        ([1, 2, 3, 4, 5], [2, 1, 3, 4, 4.9], "contains zero", True),
        ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5], "contains zero", True),
        ([9, 9, 9, 9, 9], [1, 1, 1, 1, 1.1], "lowers", True),
        ([1, 2, 3, 4], [0, 1, 2, 3], "cannot show", False),
        ([2] * 9, [1] * 9, "cannot show", False),
        ([], [], "cannot show", False),
        (
            [1, 2, 3, 4, 5],
            [0, 0, INF, INF, 0],
            "fails on 0 of 5 runs, and the tuned values on 2",
            False,
        ),
        (
            [INF, 2, 3, 4, 5],
            [0, 0, 0, 0, 0],
            "fails on 1 of 5 runs, and the tuned values on 0",
            False,
        ),
    ],
)
def test_a_conclusion_follows_its_interval(baseline, tuned, expected_text, has_interval):
    comparison = compare_costs(np.array(baseline, float), np.array(tuned, float))
    assert expected_text in comparison.conclusion
    assert (comparison.gain_ci is not None, comparison.runs) == (has_interval, len(tuned))
    assert not has_interval or comparison.interval == compute_paired_gain(baseline, tuned)


@pytest.mark.parametrize("max_cost", [1e6, 5.8e26, 3.6e211, 1e308])
@pytest.mark.parametrize("diverging", [20, 400])
def test_a_baseline_that_diverges_is_clearly_beaten(max_cost, diverging):
    rng = np.random.default_rng(0)
    tuned = rng.normal(0.11, 0.01, 400)
    baseline = tuned + rng.normal(0, 0.01, 400)
    baseline[:diverging] = max_cost ** rng.uniform(0.1, 0.9, diverging)
    baseline[0] = max_cost
    comparison = compare_costs(baseline, tuned)
    assert comparison.conclusion == "Tuning lowers the mean cost."
    assert 0 < comparison.gain_ci[0] < comparison.gain < comparison.gain_ci[1] < INF
    assert comparison.gain == pytest.approx(np.mean(baseline - tuned))
    assert compare_costs(tuned, baseline).conclusion == "Tuning makes the mean cost worse."


def test_capping_claims_no_gain_where_there_is_none():
    rng = np.random.default_rng(0)
    pairs = rng.lognormal(0, 3, (1000, 2, 60))
    assert np.mean([compute_paired_gain(*pair).low > 0 for pair in pairs]) < 0.01


def test_a_lower_failure_rate_is_reported_with_its_interval():
    tuned = np.linspace(1, 2, 400)
    baseline = tuned + np.where(np.arange(400) < 100, -0.1, 0.1)
    baseline[-19:] = INF
    comparison = compare_costs(baseline, tuned)
    assert comparison.fewer_failures == compute_mean_interval(np.arange(400) >= 381, step=1)
    assert (comparison.better, comparison.worse, comparison.gain_ci) == (300, 100, None)
    assert comparison.conclusion == (
        "The baseline fails on 19 of 400 runs, and the tuned values on 0. Tuning lowers the "
        "failure rate: it falls by 4.8 (2.1 to 7.4) percentage points, with a 95% interval. The "
        "tuned values are better on 300 runs, and worse on 100."
    )
    assert "raises the failure rate" in compare_costs(tuned, baseline).conclusion
    assert "no clear change" in compare_costs(baseline[:382], tuned[:382]).conclusion


def test_a_majority_of_wins_is_reported_but_is_not_a_mean_gain():
    baseline = np.linspace(1, 2, 100)
    tuned = baseline - 0.1
    tuned[:3] += 4
    assert compare_costs(baseline, tuned).conclusion == (
        "The interval contains zero, so no gain in the mean cost can be claimed. The tuned values "
        "are better on 97 runs, and worse on 3."
    )


def test_a_score_is_shown_with_its_own_sign_and_its_gain_is_above_zero():
    scores = np.array([[0.5, 0.6, 0.7, 0.6, 0.6], [0.8, 0.9, 1.0, 0.9, 0.91]])
    comparison = compare_costs(*-scores, maximize=True)
    assert (comparison.baseline_mean, comparison.tuned_mean) == pytest.approx((0.6, 0.902))
    assert (comparison.gain, comparison.gain_percent) == pytest.approx((0.302, 50.33), rel=1e-3)
    assert comparison.conclusion == "Tuning raises the mean score."
    failed = compare_costs(np.full(5, INF), -scores[1], maximize=True)
    assert Comparison.model_validate_json(failed.model_dump_json()).baseline_mean == -INF
    assert math.isnan(compare_costs(*-scores).gain_percent)


def test_a_measure_has_its_change_over_the_runs_that_give_it():
    lag = np.array([[4.0, 9, 4, 9, 4, 9, math.nan], [1, 1, 1, 2, 1, 1, 1]])
    scores = Scores(np.ones((2, 7)), np.zeros(2, int), 0, {"lag": lag, "rms": lag})
    comparison = compare_candidate(scores, 1, squared=frozenset({"rms"})).measures
    assert (comparison["lag"].baseline, comparison["lag"].runs) == (6.5, 6)
    assert comparison["lag"].change == compute_paired_gain(lag[1, :6], lag[0, :6])
    assert comparison["rms"].change.value == pytest.approx((7 / 6) ** 0.5 - 6.5**0.5)
    assert (
        comparison["rms"].change.low
        < comparison["rms"].change.value
        < comparison["rms"].change.high
    )


@pytest.mark.slow
@pytest.mark.parametrize("autocorrelation", [0, 0.9])
def test_the_interval_of_a_series_covers_although_its_steps_are_correlated(autocorrelation):
    from scipy.signal import lfilter

    gains = lfilter([1], [1, -autocorrelation], np.random.default_rng(0).normal(size=(400, 700)))[
        :, 200:
    ]
    comparison = [compare_costs(gain, np.zeros(500), is_time_series=True).gain_ci for gain in gains]
    assert np.mean([low < 0 < high for low, high in comparison]) > 0.92
    assert compute_batch_means(np.arange(7.0), 2).tolist() == [1.5, 5]


def test_the_start_of_a_series_can_widen_the_interval_and_nothing_else():
    gains = np.random.default_rng(0).normal(1, 0.5, 300)
    end, constant_costs = (
        (gains[200:], np.zeros(100)),
        np.array([gains[:200] * 0 + 1, np.zeros(200)]),
    )
    alone = compare_costs(*end, is_time_series=True)
    assert compare_costs(*end, is_time_series=True, training_costs=constant_costs) == alone
    costs_with_outlier = constant_costs - [[300], [0]] * (np.arange(200) == 90)
    widened = compare_costs(*end, is_time_series=True, training_costs=costs_with_outlier)
    assert (widened.gain, widened.gain_ci[0] < 0 < alone.gain_ci[0]) == (alone.gain, True)


def test_the_interval_of_a_series_covers_and_shows_a_gain_from_long_excursions():
    from scipy.signal import lfilter

    lag = lfilter([0.19**0.5], [1, -0.9], np.random.default_rng(0).normal(size=(400, 300)))[:, 200:]
    low, high = np.transpose([compare_costs(e**2, 0 * e, is_time_series=True).gain_ci for e in lag])
    assert np.mean((low < 1) & (high > 1)) > 0.92
    assert np.mean(low > 0) > 0.8
    spike = np.where(np.arange(100) == 40, 1e3, np.cos(np.arange(100)) - 0.1)
    assert compare_costs(spike, np.zeros(100), is_time_series=True).gain_ci[0] < 0


@given(st.floats(-1e7, 1e7), st.floats(0.01, 100))
def test_costs_agree_on_the_scale_on_which_candidates_differ(offset, scale):
    costs = offset + scale * np.array([0.0, 1, 2, 1e200, INF])
    cost_scale = compute_cost_scale(costs)
    assert are_costs_close(costs, costs * (1 + 1e-14), cost_scale).all()
    assert not are_costs_close(costs[:3], costs[:3] + 0.01 * scale, cost_scale).any()
    assert not are_costs_close(INF, costs[3], cost_scale)
