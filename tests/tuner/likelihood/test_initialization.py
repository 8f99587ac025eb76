"""Candidates are scored on the same measurements, and none is discarded silently."""

import itertools

import numpy as np
import pytest
from filterpy.kalman import InformationFilter, KalmanFilter
from scipy.stats import norm

from experiments.commands.tune import design_comparison
from kftune import (
    Choice,
    Innovations,
    InputError,
    Parameter,
    Problem,
    evaluate,
    kalman_filter,
    report,
    tune,
)
from tuner.likelihood.factory import create_objective
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

MODELS = ["level", "constant-velocity", "constant-acceleration"]
VARIANCE = Parameter(1e-4, 1e3, baseline=1, log=True)
VARIANCES = {"q": VARIANCE, "r": VARIANCE}


def simulate_level(step_count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 0.5, step_count).cumsum() + rng.normal(0, 2, step_count)


def run_model(p, z):
    return kalman_filter(z, model=p["model"], Q=p["q"], R=p["r"])


def create_parameters(scale):
    variance = Parameter(1e-8 * scale**2, 1e3 * scale**2, baseline=scale**2, log=True)
    return {"model": Choice(MODELS, baseline="level"), "q": variance, "r": variance}


def score_options(problem):
    scorer = create_objective(problem, 0, 4)
    rows = np.tile(scorer.spec.space.baseline, (3, 1))
    rows[:, 0] = range(3)
    return scorer.evaluate(rows, scorer.spec.create_sample(Purpose.SEARCH, 4), Workers()).costs


def test_models_are_scored_on_the_measurements_that_all_predict():
    z = np.c_[simulate_level(60, 0), simulate_level(60, 1)]
    z[1, 0] = z[:30, 1] = np.nan
    common = ~np.isnan(z)
    common[[0, 2, 3], 0] = common[30:33, 1] = False
    costs = score_options(Problem(lambda p, _: run_model(p, z), create_parameters(1)))
    for model, cost in zip(MODELS, costs[:, 0], strict=True):
        run = kalman_filter(z, model=model, Q=1, R=1)
        variances = run.residual_covariances.diagonal(0, 1, 2)[common]
        assert cost == pytest.approx(-norm.logpdf(run.residuals[common], 0, variances**0.5).sum())


@pytest.mark.parametrize("source", ["recordings", "simulation", "own filter"])
def test_cost_differences_do_not_depend_on_units(source):
    def simulate(seed, scale):
        rng = np.random.default_rng(seed)
        return np.where(rng.random(40) < 0.3, np.nan, scale * simulate_level(40, rng))

    def run_own_filter(p, z):
        run = run_model(p, z)
        return Innovations(np.ma.masked_invalid(run.residuals), run.residual_covariances)

    def compute_differences(scale):
        problem = Problem(
            lambda p, rng: run_model(p, simulate(rng, scale)), create_parameters(scale)
        )
        if source != "simulation":
            function = run_model if source == "recordings" else run_own_filter
            recordings = [simulate(seed, scale) for seed in range(4)]
            problem = Problem(function, create_parameters(scale), recordings=recordings)
        return np.diff(score_options(problem), axis=0)

    assert np.isfinite(expected := compute_differences(1)).all()
    assert compute_differences(1e3) == pytest.approx(expected)


def test_selection_and_evaluation_do_not_depend_on_units():
    gains = []
    for scale in (1e-3, 1e3):
        recordings = [scale * simulate_level(50, seed) for seed in range(8)]
        problem = Problem(run_model, create_parameters(scale), recordings=recordings)
        gains.append(evaluate(problem, {"model": "constant-acceleration"}).gain)
    assert gains[0] == pytest.approx(gains[1])
    fixed = {"q": 0.25 * scale**2, "r": 4 * scale**2}
    models = {"model": Choice(MODELS, baseline=MODELS[-1])}
    problem = Problem(lambda p, z: run_model(p | fixed, z), models, recordings=recordings)
    assert tune(problem).parameters["model"] == "level"


def test_reference_calls_count_towards_max_calls():
    calls = itertools.count()

    def run(p, rng):
        next(calls)
        return run_model(p, simulate_level(30, rng))

    tune(Problem(run, create_parameters(1)), max_calls=400)
    assert next(calls) <= 400


def create_filter(p):
    kf = KalmanFilter(1, 1)
    kf.H, kf.Q, kf.R = np.eye(1), np.eye(1) * p["q"], np.eye(1) * p["r"]
    return kf


def run_filterpy(p, z, missing_residual="no check"):
    kf, steps = create_filter(p), []
    for measurement in z:
        kf.predict()
        is_skipped = np.isnan(measurement) and not isinstance(missing_residual, str)
        kf.update(None if is_skipped else measurement)
        steps.append((missing_residual if is_skipped else kf.y.item(), kf.S))
    return Innovations(*zip(*steps, strict=True))


@pytest.mark.parametrize("step", [0, 3, 60, 190])
def test_propagated_nan_names_its_step(step):
    z = simulate_level(200)
    z[step] = np.nan
    with pytest.raises(InputError, match=f"NaN from step {step} to the end"):
        tune(Problem(lambda p, _: run_filterpy(p, z), VARIANCES))


@pytest.mark.parametrize("max_calls", [None, 500])
def test_propagated_nan_names_its_recording(max_calls):
    recordings = [simulate_level(50, seed) for seed in range(5)]
    recordings[3][20] = np.nan
    with pytest.raises(InputError, match=r"recordings\[3\]: .* step 20 "):
        tune(Problem(run_filterpy, VARIANCES, recordings=recordings), max_calls=max_calls)


def test_nan_that_propagates_in_one_axis_names_its_channel():
    z = np.c_[simulate_level(100, 0), simulate_level(100, 1)]
    z[60, 1] = np.nan

    def run(p, _):
        axes = [run_filterpy(p, column) for column in z.T]
        variances = np.hstack([axis.residual_covariances[:, 0] for axis in axes])
        return Innovations(np.hstack([axis.residuals for axis in axes]), variances)

    with pytest.raises(InputError, match="channel 1 are NaN from step 60 "):
        tune(Problem(run, VARIANCES))


@pytest.mark.parametrize("missing_residual", [None, np.nan])
def test_sensor_that_stops_early_is_fitted(missing_residual):
    z = np.r_[simulate_level(100), np.full(40, np.nan)]
    result = tune(Problem(lambda p, _: run_filterpy(p, z, missing_residual), VARIANCES))
    expected = kalman_filter(
        z,
        model="level",
        Q=result.parameters["q"],
        R=result.parameters["r"],
        x0=0,
        P0=1 + result.parameters["q"],
    )
    assert result.log_likelihood == pytest.approx(expected.log_likelihood)


def test_information_filter_needs_its_covariance_computed():
    z, kf, steps = simulate_level(30), InformationFilter(1, 1, compute_log_likelihood=False), []
    kf.F, kf.H, kf.Q, kf.R_inv = np.eye(1), np.eye(1), np.eye(1) * 0.25, np.eye(1) / 4
    for measurement in z:
        kf.predict()
        S = kf.H @ np.linalg.inv(kf.P_inv) @ kf.H.T + np.linalg.inv(kf.R_inv)
        kf.update(measurement)
        steps.append((kf.y, S))
    expected = kalman_filter(z, model="level", Q=0.25, R=4, x0=0, P0=1.25).log_likelihood
    assert Innovations(*zip(*steps, strict=True)).log_likelihood == pytest.approx(expected)


def test_sequential_updates_need_their_covariance_computed():
    z = np.c_[simulate_level(30, 0), simulate_level(30, 1)]

    def run(p, use_attribute):
        kf, steps = KalmanFilter(1, 2), []
        kf.H, kf.Q, kf.R = np.ones((2, 1)), np.eye(1) * p["q"], np.eye(2) * p["r"]
        for measurement in z:
            kf.predict()
            residual, S = measurement - (kf.H @ kf.x).ravel(), kf.H @ kf.P @ kf.H.T + kf.R
            for channel, value in enumerate(measurement):
                kf.update_sequential(channel, value)
            steps.append((kf.y, kf.S) if use_attribute else (residual, S))
        return Innovations(*zip(*steps, strict=True))

    expected = kalman_filter(z, F=1, H=[[1], [1]], Q=0.25, R=4, x0=0, P0=1.25).log_likelihood
    assert run({"q": 0.25, "r": 4}, False).log_likelihood == pytest.approx(expected)
    with pytest.raises(InputError, match="update_sequential"):
        tune(Problem(lambda p, _: run(p, True), VARIANCES))


@pytest.mark.parametrize("recording_count", [1, 2, 8])
def test_stored_studies_are_compared_on_common_measurements(recording_count, stub_rendering):
    recordings = [simulate_level(60, seed) for seed in range(recording_count)]
    results, step_costs = {}, {}
    for model in ("level", "constant-acceleration"):
        problem = Problem(
            lambda p, z, model=model: run_model(p | {"model": model}, z),
            VARIANCES,
            recordings=recordings,
        )
        results[model], step_costs[model] = tune(problem, out=model), []
        for fold in results[model].hold_outs:
            for index in fold.recordings or [0]:
                run = run_model(fold.parameters | {"model": model}, recordings[index])
                sigmas = run.residual_covariances[:, 0, 0] ** 0.5
                step_costs[model].append(-norm.logpdf(run.residuals[:, 0], 0, sigmas))
    # One series is held out from step 40 or 41, depending on the model.
    first_step = 41 if recording_count == 1 else 3
    differences = np.subtract(*step_costs.values())[:, first_step:]
    expected = differences.sum(axis=1).mean() if recording_count == 8 else differences.mean()
    (pair,) = design_comparison.compare_designs(report(*results).results)
    assert pair.first == ("level" if expected < 0 else "constant-acceleration")
    assert pair.lead.value == pytest.approx(abs(expected))
    assert pair.common_measurements == differences.size


@pytest.mark.parametrize("decay", [1, 0.8])
@pytest.mark.parametrize("initial_variance", [1e-3, 100])
def test_nan_tails_are_classified_with_uneven_steps(decay, initial_variance):
    time_steps = np.random.default_rng(0).exponential(1, 120)
    z = np.r_[simulate_level(60), np.full(60, np.nan)]

    def create_problem(skips_updates):
        def run(p, _):
            x, P, steps = 0.0, initial_variance, []
            for measurement, dt in zip(z, time_steps, strict=True):
                x, P = decay**dt * x, decay ** (2 * dt) * P + p["q"] * dt
                residual, S = measurement - x, P + p["r"]
                steps.append((residual, S))
                if not (skips_updates and np.isnan(measurement)):
                    x, P = x + P / S * residual, P * p["r"] / S
            return Innovations(*np.transpose(steps))

        return create_objective(Problem(run, VARIANCES), 0, 1)

    assert create_problem(skips_updates=True).findings.measurement_counts[0] == 60
    with pytest.raises(InputError, match="from step 60 "):
        create_problem(skips_updates=False)
