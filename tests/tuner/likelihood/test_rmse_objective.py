"""Tuning against ground truth, with `objective="rmse"`."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from kftune import Covariance, InputError, KalmanProblem, evaluate, kalman_filter, tune
from tests.support.helpers import dump_deterministic_fields, run_until_interrupted
from tests.support.linear_models import drop_measurements, simulate_constant_velocity

Z, STATES = simulate_constant_velocity([0.05], 4, 450)
POSITIONS = STATES[:, :1]


def create_problem(z=Z, **changes):
    arguments = {"model": "constant-velocity", "Q": 1, "R": 1, "truth": STATES, "objective": "rmse"}
    return KalmanProblem(z, **arguments | changes)


def compute_level_error(parameters, steps=slice(None)):
    states = kalman_filter(Z, model="level", **parameters).states
    return np.mean((states - POSITIONS)[steps] ** 2)


@pytest.mark.parametrize("Q", [1e-9, 1, 1e15])
def test_misspecified_model_reaches_minimum_error_with_unit_nees(Q):
    best = tune(create_problem(model="level", truth=POSITIONS, Q=Q))
    expected = minimize_scalar(lambda x: compute_level_error({"Q": 10**x, "R": 1}), bounds=(-2, 3))
    likelihood_fit = tune(KalmanProblem(Z, model="level", Q=1, R=1))
    run = kalman_filter(Z, model="level", **best.parameters)
    assert best.converged
    assert compute_level_error(best.parameters) == pytest.approx(expected.fun, rel=1e-4)
    assert expected.fun < 0.98 * compute_level_error(likelihood_fit.parameters)
    assert np.mean((run.states - POSITIONS) ** 2 / run.covariances[:, 0]) == pytest.approx(1, 3e-3)


def test_gain_and_calibration_never_use_the_held_out_truth():
    problem = create_problem(model="level", truth=POSITIONS, Q=0.01)
    best = tune(problem)
    (hold_out,) = best.hold_outs
    shifted = POSITIONS + 50 * (np.arange(450) >= 300)[:, None]
    (other,) = tune(create_problem(model="level", truth=shifted, Q=0.01)).hold_outs
    baseline, tuned = (
        compute_level_error(values, slice(300, None))
        for values in ({"Q": 0.01, "R": 1}, hold_out.parameters)
    )
    assert hold_out == other
    assert best.validation.gain == pytest.approx(baseline - tuned)
    assert best.measures["RMS error"] == pytest.approx(np.sqrt([baseline, tuned]))
    assert evaluate(problem, hold_out.parameters).gain == pytest.approx(baseline - tuned)


def test_recordings_with_missing_measurements_and_truth():
    recordings = np.split(drop_measurements(Z, 0.1), 3)
    truths = np.split(drop_measurements(STATES, 0.3, seed=1), 3)
    best = tune(create_problem(None, recordings=recordings, truth=truths, Q=100))
    assert best.parameters["Q"].item() == pytest.approx(0.05, rel=0.5)
    assert best.parameters["R"].item() == pytest.approx(4, rel=0.5)
    assert len(best.hold_outs) == 3 and best.validation.gain_ci[0] > 0


def test_wrapped_angles_give_the_unwrapped_result():
    wrapped = np.c_[POSITIONS % 90, STATES[:, 1]]
    best = tune(create_problem(Z % 90, truth=wrapped, angles={0: 90}))
    assert np.ptp(POSITIONS) > 180
    for name, expected in tune(create_problem()).parameters.items():
        assert best.parameters[name] == pytest.approx(expected, rel=1e-2)


def test_robust_filter_nearly_matches_the_error_without_outliers():
    rng = np.random.default_rng(0)
    z = Z + (rng.random(Z.shape) < 0.04) * rng.normal(0, 80, Z.shape)
    best = tune(create_problem(z, robust=True))
    assert best.measures["RMS error"][1] < 1.15 * tune(create_problem()).measures["RMS error"][1]
    assert best.parameters["R"].item() == pytest.approx(4, rel=0.5)


def test_fixed_covariance_sets_the_scale():
    free = tune(create_problem()).parameters
    fixed = tune(create_problem(R=Covariance(400, form="fixed"))).parameters
    assert fixed["R"].item() == 400
    assert fixed["Q"] / 400 == pytest.approx(free["Q"] / free["R"], rel=0.05)


@pytest.mark.slow
def test_other_method_is_calibrated_too():
    best = tune(create_problem(), method="cmaes", max_calls=400)
    run = kalman_filter(Z, model="constant-velocity", truth=STATES, **best.parameters)
    assert np.nanmean(run.compute_measures()["NEES"]) == pytest.approx(1, rel=3e-3)


def test_resumes_exactly_and_differs_in_id_from_the_likelihood_fit(stub_rendering):
    run_until_interrupted(create_problem(), stage="Searching", fraction=0.01)
    resumed = tune(create_problem(), out="study")
    assert resumed.resumed_from_generation > 0
    assert dump_deterministic_fields(resumed) == dump_deterministic_fields(tune(create_problem()))
    with pytest.raises(InputError, match="another study"):
        tune(create_problem(objective="likelihood"), out="study")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"truth": None}, "needs truth"),
        ({"truth": np.where(np.arange(450)[:, None] < 5, STATES, np.nan)}, "known at 5 steps"),
        ({"objective": "mse"}, 'must be "likelihood" or "rmse"'),
        ({"z": None, "recordings": [Z, Z], "truth": [STATES, None]}, r"recordings\[1\]: .* truth"),
    ],
)
def test_invalid_arguments_are_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        create_problem(**changes)
