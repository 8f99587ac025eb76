"""Cross-validation of recordings, and the held-out end of a single series."""

import numpy as np
import pytest

from kftune import (
    InputError,
    KalmanProblem,
    Parameter,
    Problem,
    kalman_filter,
    load_config,
    load_result,
    tune,
)
from tests.support.helpers import dump_deterministic_fields, run_until_interrupted
from tuner.statistics.held_out_gain import estimate_recording_gain

pytestmark = pytest.mark.usefixtures("stub_rendering")

X = {"x": Parameter(-1, 1, baseline=0.9)}
LEVELS = np.random.default_rng(0).normal(0.3, 0.1, 30)
SERIES = np.random.default_rng(1).normal(np.linspace(0.2, 0.4, 300), 0.1)


def compute_squared_error(p, level):
    return (p["x"] - level) ** 2


@pytest.mark.parametrize("count", [2, 6, 30])
def test_each_recording_is_scored_by_a_winner_that_never_saw_it_and_the_answer_sees_all(count):
    levels = LEVELS[:count]
    best = tune(Problem(compute_squared_error, X, recordings=levels))
    assert best.parameters["x"] == pytest.approx(levels.mean(), rel=2e-3)
    assert sorted(k for fold in best.hold_outs for k in fold.recordings) == list(range(count))
    assert best.recordings["validation"] == list(range(count))
    scored_with = np.empty(count)
    for fold in best.hold_outs:
        others = np.delete(levels, fold.recordings)
        assert fold.parameters["x"] == pytest.approx(others.mean(), rel=2e-3)
        scored_with[fold.recordings] = fold.parameters["x"]
    assert best.validation_costs == pytest.approx((scored_with - levels) ** 2)
    expected = estimate_recording_gain((0.9 - levels) ** 2, (scored_with - levels) ** 2)
    assert best.validation.gain == pytest.approx(expected.value)
    assert best.validation.gain_ci == (
        pytest.approx((expected.low, expected.high)) if count > 4 else None
    )
    assert ("Too few recordings for an interval" in str(best)) == (count < 5)
    assert "then fitted on all of them" in str(best)


def test_a_folds_search_and_its_choice_among_repeats_never_touch_what_it_holds_out():
    seen, stage = {}, [""]

    def record_call(p, index):
        seen.setdefault(stage[0], set()).add(index)
        return compute_squared_error(p, LEVELS[index])

    config = load_config(
        Problem(record_call, X, recordings=range(9)), {"search.controls": ["cmaes"]}
    )
    best = tune(config, repeats=2, max_calls=3000, progress=lambda now, *_: stage.insert(0, now))
    for number, fold in enumerate(best.hold_outs, start=1):
        for name in ("Searching", "Controls"):
            assert seen[f"{name} without fold {number} of 3"] == {*range(9)} - {*fold.recordings}
    assert seen["Searching"] == {*range(9)}
    other = tune(Problem(compute_squared_error, X, recordings=LEVELS[:9]), seed=1, max_calls=200)
    assert [fold.recordings for fold in other.hold_outs] != [f.recordings for f in best.hold_outs]


def test_fitting_noise_is_no_gain():
    """Twenty parameters can each match one recording, which helps on no other."""
    parameters = {str(k): Parameter(-3, 3, baseline=0) for k in range(20)}
    noise = np.random.default_rng(2).normal(size=20)
    best = tune(Problem(lambda p, k: (p[str(k)] - noise[k]) ** 2, parameters, recordings=range(20)))
    assert best.validation.gain_ci[0] < 0
    assert "Tuning lowers" not in str(best)


def test_one_recording_with_one_cost_is_fitted_and_claims_nothing():
    best = tune(Problem(compute_squared_error, X, recordings=[0.3]), out="one")
    assert best.parameters["x"] == pytest.approx(0.3, abs=1e-3)
    assert (best.validation.runs, best.recordings) == (0, {"search": [0], "validation": []})
    assert "no gain can be claimed" in str(load_result("one"))


@pytest.mark.parametrize(
    "options",
    [
        {"function": lambda p, rng: compute_squared_error(p, SERIES)},
        {
            "function": lambda p, series: compute_squared_error(p, series).tolist(),
            "recordings": [SERIES],
        },
        {"function": lambda p, rng: -compute_squared_error(p, SERIES), "maximize": True},
        {
            "function": lambda p, rngs: np.stack(
                [np.subtract.outer(p["x"], SERIES) ** 2] * len(rngs), 1
            ),
            "batched": True,
        },
    ],
)
def test_one_series_is_split_in_time_and_then_refitted_in_full(options):
    best = tune(Problem(parameters=X, **options))
    (hold_out,) = best.hold_outs
    assert (hold_out.steps, hold_out.parameters["x"]) == (
        (200, 300),
        pytest.approx(SERIES[:200].mean(), rel=1e-3),
    )
    assert best.parameters["x"] == pytest.approx(SERIES.mean(), rel=1e-3)
    gains = (0.9 - SERIES[200:]) ** 2 - compute_squared_error(hold_out.parameters, SERIES[200:])
    validation = best.validation
    assert (validation.runs, validation.in_time, validation.gain) == (
        100,
        True,
        pytest.approx(gains.mean()),
    )
    assert 0 < validation.gain_ci[0] < validation.gain < validation.gain_ci[1]
    assert "Gain on the last 100 steps" in str(best)
    assert "then fitted on all the data" in str(best)


def test_a_measure_for_each_step_is_held_out_too():
    def compute_measures(p, rng):
        return {
            "square": compute_squared_error(p, SERIES),
            "size": np.abs(p["x"] - SERIES),
            "x": p["x"],
        }

    measures = tune(Problem(compute_measures, X)).validation.measures
    assert measures["size"].baseline == pytest.approx(np.abs(0.9 - SERIES[200:]).mean())
    assert measures["size"].change.high < 0
    assert np.isnan(measures["x"].change.low)


def test_few_series_with_step_costs_get_an_interval_and_a_caveat():
    best = tune(Problem(compute_squared_error, X, recordings=[SERIES[:100], SERIES[100:]]))
    assert (best.validation.runs, best.validation.gain_ci[0] > 0) == (300, True)
    assert "too few to estimate the variation between recordings" in str(best)


def test_unequal_step_counts_are_rejected():
    with pytest.raises(InputError, match="Return a number for every step"):
        tune(
            Problem(
                lambda p, rng: compute_squared_error(p, SERIES[: 300 if p["x"] > 0.8 else 299]), X
            )
        )


@pytest.mark.parametrize("stage", ["Searching without fold 2 of 3", "Searching", "Validating"])
def test_cross_validation_resumes_exactly(stage):
    problem = Problem(compute_squared_error, X, recordings=LEVELS)
    run_until_interrupted(problem, stage=stage, fraction=0, max_calls=900)
    resumed = tune(problem, out="study", max_calls=900)
    assert resumed.resumed_from_generation > 0
    assert dump_deterministic_fields(resumed) == dump_deterministic_fields(
        tune(problem, max_calls=900)
    )


@pytest.mark.slow
def test_gain_is_found_on_recordings_of_unequal_length():
    rng = np.random.default_rng(5)
    lengths = np.geomspace(12, 1500, 18).astype(int)
    recordings = [rng.normal(0, 0.5, n).cumsum() + rng.normal(0, 2, n) for n in lengths]
    validation = tune(KalmanProblem(recordings=recordings, model="level", Q=0.25, R=0.5)).validation
    assert 0 < validation.gain_ci[0] < validation.gain < validation.gain_ci[1]


@pytest.mark.slow
def test_gain_is_found_over_a_baseline_with_drifting_errors():
    rng = np.random.default_rng(1)
    level = rng.normal(0, 1, 500).cumsum()
    z = np.c_[level, 3 * level + rng.normal(0, 1, 500)]

    def run_filter(p, rng):
        return kalman_filter(z, F=1, H=[[1], [p["scale"]]], Q=1, R=[1e-4, 1])

    validation = tune(Problem(run_filter, {"scale": Parameter(-10, 10, baseline=1)})).validation
    assert 0 < validation.gain_ci[0] < validation.gain < validation.gain_ci[1]


def test_splits_that_all_keep_the_baseline_give_no_interval():
    def compute_cost(p, level):
        return level + abs(p["x"] - 0.9)

    result = tune(Problem(compute_cost, X, recordings=LEVELS[:9]))
    assert (result.validation.gain, result.validation.gain_ci) == (0, None)
    assert "scored the same as the baseline on all 9 recordings" in str(result)
