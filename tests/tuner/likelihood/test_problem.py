"""Estimating Q and R with a `KalmanProblem`: estimates, validation, storage and bad input."""

import math
import runpy

import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

from kftune import (
    Innovations,
    InputError,
    KalmanProblem,
    Problem,
    evaluate,
    kalman_filter,
    load_result,
    report,
    tune,
)
from tests.support.helpers import ROOT, dump_deterministic_fields
from tests.support.likelihood_problems import (
    CONSTANT_VELOCITY,
    FULL_COVARIANCE,
    LEVEL,
    PLANE,
    PLANE_STATES,
    SENSOR_R,
    VARIANCES,
    maximize_by_simplex,
    run_level_filter,
)
from tests.support.linear_models import (
    CONSTANT_VELOCITY_F,
    drop_measurements,
    simulate_constant_velocity,
    simulate_linear_model,
)


def test_nile_variances_match_published_values():
    """Durbin and Koopman's, from the flows at Aswan that statsmodels has."""
    flows = nile.load_pandas().data["volume"]
    best = tune(KalmanProblem(flows, model="level", Q=1, R=1))
    assert best.parameters["Q"].item() == pytest.approx(1469.1, abs=0.3)
    assert best.parameters["R"].item() == pytest.approx(15099, abs=1.5)
    assert best.log_likelihood == pytest.approx(-632.546, abs=1e-3)
    assert (best.converged, best.search.method) == (True, "fisher")
    assert best.diagnostics.consistent
    assert best.baseline_diagnostics.failed == ["size"]
    low, high = np.ravel(best.parameter_ci["Q"])
    assert f" Q 1469 ({low:.0f} to {high:.0f}) 1 R 1509" in " ".join(str(best).split())
    assert "After tuning, the innovations pass" in str(best)
    assert "%" not in best.page().summary[0].replace("95%", "")


def test_likelihood_is_at_least_that_of_statsmodels():
    z = drop_measurements(
        simulate_linear_model(CONSTANT_VELOCITY_F, [1, 0], np.diag([0.5, 0.01]), 2, 600)[0], 0.1
    )
    peer = UnobservedComponents(z, "local linear trend", use_exact_diffuse=True)
    best = tune(KalmanProblem(z, F=CONSTANT_VELOCITY_F, H=[1, 0], Q=1, R=1))
    actual = [best.parameters["R"].item(), *best.parameters["Q"].diagonal()]
    expected = peer.fit(disp=False)
    assert peer.loglike(actual) >= expected.llf - 1e-6
    assert actual == pytest.approx(expected.params, rel=0.01)


def test_gain_is_measured_on_the_held_out_last_third():
    best = tune(
        KalmanProblem(
            LEVEL, model="level", Q=30, R=1, truth=simulate_linear_model(1, 1, 0.3, 2, 300)[1]
        )
    )
    (hold_out,) = best.hold_outs
    first = tune(KalmanProblem(LEVEL[:200], model="level", Q=30, R=1))

    def compute_likelihood(z, values):
        return kalman_filter(z, model="level", **values).log_likelihood

    def compute_held_out_likelihood(values):
        return (compute_likelihood(LEVEL, values) - compute_likelihood(LEVEL[:200], values)) / 100

    assert hold_out.steps == (200, 300)
    assert compute_likelihood(LEVEL[:200], hold_out.parameters) == pytest.approx(
        first.log_likelihood, abs=0.1
    )
    gain = compute_held_out_likelihood(hold_out.parameters) - compute_held_out_likelihood(
        {"Q": 30, "R": 1}
    )
    assert best.validation.gain == pytest.approx(gain)
    assert best.validation.gain_ci[0] > 0
    assert best.log_likelihood == pytest.approx(compute_likelihood(LEVEL, best.parameters))
    evaluation = evaluate(KalmanProblem(LEVEL, model="level", Q=30, R=1), hold_out.parameters)
    assert evaluation.gain == pytest.approx(gain)


def test_hold_out_counts_only_measured_steps():
    z = np.concatenate([np.full(700, math.nan), LEVEL, np.full(600, math.nan)])
    best = tune(KalmanProblem(z, model="level", Q=30, R=1))
    user_fit = tune(Problem(lambda p, _: Innovations(*run_level_filter(z, **p)), VARIANCES))
    assert best.hold_outs[0].steps == user_fit.hold_outs[0].steps == (900, 1600)
    assert best.validation.runs == user_fit.validation.runs == 100


def test_two_models_of_one_series_have_distinct_ids_and_are_compared(stub_rendering):
    models = {"level": {"model": "level"}, "moving": CONSTANT_VELOCITY}
    level, moving = (
        tune(KalmanProblem(PLANE, Q=1, R=FULL_COVARIANCE, **m), out=k) for k, m in models.items()
    )
    assert level.record.id != moving.record.id
    (row,) = report(*models).frame("winners").to_dict("records")
    assert row["lead"] == pytest.approx(level.validation.tuned_mean - moving.validation.tuned_mean)
    assert "moving" in row["first"] and row["low_lead"] > 0


@pytest.mark.parametrize("columns", [slice(None), slice(None, None, 2)])
def test_truth_gives_the_rms_error_and_the_nees(columns):
    best = tune(
        KalmanProblem(
            PLANE, Q=9, R=FULL_COVARIANCE, truth=PLANE_STATES[:, columns], **CONSTANT_VELOCITY
        )
    )
    run = kalman_filter(PLANE, **CONSTANT_VELOCITY, **best.hold_outs[0].parameters)
    errors = (run.states - PLANE_STATES)[600:, columns]
    scaled = np.linalg.solve(run.covariances[600:, columns, columns], errors[..., None])[..., 0]
    assert best.measures["RMS error"][1] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert best.measures["NEES"][1] == pytest.approx(np.mean(errors * scaled))
    assert best.measures["RMS error"][0] > best.measures["RMS error"][1]


@pytest.mark.slow
def test_recordings_of_any_length_are_pooled():
    rng = np.random.default_rng(0)
    recordings = [simulate_linear_model(1, 1, 0.3, 2, 20 + 9 * k, k)[0] for k in range(24)]
    times = [rng.uniform(0.5, 1.5, len(z)).cumsum() for z in recordings]
    best = tune(KalmanProblem(recordings=recordings, times=times, model="level", Q=30, R=1))

    def compute_pooled_likelihood(q, r):
        pairs = zip(recordings, times, strict=True)
        return sum(
            kalman_filter(z, times=t, model="level", Q=q, R=r).log_likelihood for z, t in pairs
        )

    result = [value.item() for value in best.parameters.values()]
    assert result == pytest.approx(maximize_by_simplex(compute_pooled_likelihood, result), rel=1e-3)
    assert best.log_likelihood == pytest.approx(compute_pooled_likelihood(*result))
    assert (best.validation.runs, best.validation.gain_ci[0] > 0) == (24, True)


def test_ga_agrees_and_unconverged_search_has_no_interval():
    problem = KalmanProblem(LEVEL, model="level", Q=1, R=1)
    assert tune(problem, method="ga").log_likelihood == pytest.approx(
        tune(problem).log_likelihood, abs=0.05
    )
    short = tune(KalmanProblem(LEVEL, model="level", Q=1e6, R=1e-6), max_calls=30)
    assert short.converged is False
    assert np.isnan(short.parameter_ci["Q"]).all()
    assert "Each of Q and R: the search stopped short" in str(short)
    assert "Q is too large against R" in str(short) and "compensate" not in str(short)


@pytest.mark.slow
def test_stored_result_is_small_and_complete_and_detects_changed_data(tmp_path):
    z = pd.DataFrame(
        simulate_constant_velocity([0.05, 0], SENSOR_R, 30_000)[0], columns=["$east$", "<b>north"]
    )
    z.iloc[12_345, 1] += 60
    best = tune(KalmanProblem(z, Q=1, R=FULL_COVARIANCE, **CONSTANT_VELOCITY), out="study")
    stored = load_result("study")
    assert (tmp_path / "study" / "result.json").stat().st_size < 150_000
    assert dump_deterministic_fields(stored) == dump_deterministic_fields(best)
    assert np.array_equal(stored.parameter_ci["R"], best.parameter_ci["R"])
    assert "<b>north" not in (tmp_path / "study" / "report.html").read_text(encoding="utf-8")
    assert "tails" in stored.diagnostics.channels[1].failed and "<b>north" in str(stored)
    plotted, run = (
        stored.frame("innovations"),
        kalman_filter(z, **CONSTANT_VELOCITY, **best.parameters),
    )
    spike = plotted[(plotted["channel"] == "<b>north") & (plotted["step"] == 12_345)].iloc[0]
    assert spike["reading"] == z.iloc[12_345, 1]
    assert spike["estimate"] == pytest.approx(run.states[12_345, 2])
    sigma = run.residual_covariances[12_345, 1, 1] ** 0.5
    assert spike["standardised_innovation"] == pytest.approx(run.residuals[12_345, 1] / sigma)
    table = stored.frame("parameters").set_index("parameter")
    assert table.loc["R[0,1]", "high_tuned"] == best.parameter_ci["R"][1][0, 1]
    tests = stored.frame("diagnostics").set_index(["filter", "channel"])
    assert tests.loc[("baseline", "$east$"), "nis"] == best.baseline_diagnostics.channels[0].nis
    z.iloc[7, 0] += 1e-6
    with pytest.raises(InputError, match="another study"):
        tune(KalmanProblem(z, Q=1, R=FULL_COVARIANCE, **CONSTANT_VELOCITY), out="study")


def test_estimates_reproduce_in_filterpy():
    example = runpy.run_path(str(ROOT / "examples" / "back_into_filterpy.py"), run_name="__main__")
    assert example["kftune_residuals"] == pytest.approx(
        example["filterpy_residuals"], abs=1e-8, nan_ok=True
    )
    assert example["best"].parameters["R"] == pytest.approx(np.array([[9, 3], [3, 4]]), rel=0.15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"z": PLANE * [1, math.nan]}, "channel 1 has no measurement"),
        ({"z": pd.DataFrame({"x": LEVEL, "y": 3.0})}, "y is constant"),
        ({"z": 0.1 * np.arange(500) + 7}, "predicts channel 0 exactly"),
        ({"z": PLANE[:11]}, "18 measurements to predict, in 11 steps. Tuning 4 numbers needs 20"),
        ({"z": np.c_[PLANE, 3.28 * PLANE[:, 0] + 1]}, "channel 2 follows exactly"),
        ({"z": np.c_[LEVEL, [4] + [math.nan] * 299]}, "channel 1 has too few measurements"),
        ({"Q": 0}, "Q is all zeros"),
        ({"truth": PLANE[:, :1]}, "the 4 states or the 2 channels"),
        ({"recordings": [PLANE]}, "either z, one series, or recordings"),
        ({"z": None, "recordings": [PLANE, LEVEL]}, r"recordings\[1\]: it has 1 channels"),
        ({"z": None, "recordings": [PLANE, PLANE * math.nan]}, r"recordings\[1\]: it has no"),
        ({"z": None, "recordings": [PLANE] * 2, "times": np.arange(900)}, "a list of as many"),
    ],
)
def test_invalid_or_unidentifiable_series_is_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        KalmanProblem(**{"z": PLANE, "Q": 1, "R": 1, **CONSTANT_VELOCITY} | changes)
