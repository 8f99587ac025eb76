"""Fisher scoring finds the global maximum, and reports convergence only when it has."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from statsmodels.datasets import macrodata

from kftune import (
    Covariance,
    Innovations,
    InputError,
    KalmanProblem,
    Parameter,
    Problem,
    kalman_filter,
    tune,
)
from tests.support.helpers import dump_deterministic_fields, run_until_interrupted
from tuner.likelihood import multistart
from tuner.likelihood.factory import create_objective
from tuner.likelihood.survey import run_survey
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

CONSUMPTION_GROWTH = 400 * np.diff(np.log(macrodata.load_pandas().data["realcons"]))
NOISE = np.random.default_rng(0).normal(size=300)
VARIANCE = Parameter(1e-10, 1e3, baseline=1, log=True)


def run_trend_filter(p, _):
    return kalman_filter(CONSUMPTION_GROWTH, model="constant-velocity", Q=p["q"], R=p["r"])


TREND_PROBLEM = Problem(run_trend_filter, {"q": VARIANCE, "r": VARIANCE})


def build_cycle_problem(period, baseline):
    z = 2 * np.sin(2 * np.pi * np.arange(300) / period) + NOISE

    def run_filter(p, _):
        cosine, sine = math.cos(2 * math.pi / p["period"]), math.sin(2 * math.pi / p["period"])
        return kalman_filter(z, F=[[cosine, sine], [-sine, cosine]], H=[1, 0], Q=p["q"], R=p["r"])

    q = Parameter(1e-8, 10, baseline=1e-3, log=True)
    return Problem(run_filter, {"period": Parameter(3, 100, baseline), "q": q, "r": VARIANCE})


def disable_surveys(monkeypatch):
    monkeypatch.setattr(multistart._Multistart, "_run_round", lambda _: iter(()))


@pytest.mark.parametrize("guess", [1e-12, 1, 1e6])
def test_local_maximum_at_zero_variance(guess):
    best = tune(KalmanProblem(CONSUMPTION_GROWTH, model="constant-velocity", Q=guess, R=1))
    low, high = np.ravel(best.parameter_ci["Q"])
    assert best.converged
    assert best.parameters["Q"].item() == pytest.approx(3.09e-4, rel=0.05)
    assert low < 3.09e-4 < high


@pytest.mark.parametrize(("period", "baseline"), [(4.5, 40), (7, 40), (23, 4)])
def test_multimodal_period(period, baseline):
    best = tune(build_cycle_problem(period, baseline))
    assert best.converged
    assert best.parameters["period"] == pytest.approx(period, rel=0.01)
    assert best.hold_outs[0].parameters["period"] == pytest.approx(period, rel=0.01)


def run_phase_tracker(z, Q, R):
    """An EKF for the phase and frequency of a unit sinusoid."""
    phase, frequency, p00, p01, p11, steps = 0.0, 0.3, 0.01, 0.0, 0.01, []
    (q0, q1), r = Q.diagonal().tolist(), R.item()
    for measurement in z.tolist():
        h, residual = math.cos(phase), measurement - math.sin(phase)
        variance = h * h * p00 + r
        steps.append((residual, variance))
        k0, k1 = h * p00 / variance, h * p01 / variance
        phase, frequency = phase + k0 * residual, frequency + k1 * residual
        p00, p01, p11 = p00 * r / variance, p01 * r / variance, p11 - k1 * h * p01
        phase, p00, p01, p11 = phase + frequency, p00 + 2 * p01 + p11 + q0, p01 + p11, p11 + q1
    return Innovations(*np.transpose(steps))


@pytest.mark.parametrize("seed", range(3))
def test_ekf_that_diverges_at_its_baseline_reaches_the_true_likelihood(seed):
    rng, Q, R = np.random.default_rng(seed), np.diag([1e-3, 1e-5]), np.array([[0.05]])
    noise = rng.normal(size=(3, 300)) * np.sqrt([*Q.diagonal(), R.item()])[:, None]
    z = np.sin(0.3 * np.arange(300) + (noise[0] + noise[1].cumsum()).cumsum()) + noise[2]
    parameters = {"Q": Covariance(np.eye(2)), "R": Covariance(1)}
    best = tune(Problem(lambda p, _: run_phase_tracker(z, **p), parameters))
    assert not best.baseline_diagnostics.consistent
    assert best.converged
    assert best.log_likelihood > run_phase_tracker(z, Q, R).log_likelihood


def test_chaotic_likelihood_stops_unconverged_after_two_rounds():
    def run_filter(p, _):
        rng = np.random.default_rng(np.array([p["q"], p["r"]]).view(np.uint64))
        return Innovations(rng.normal(size=300).cumsum(), np.ones(300))

    best = tune(Problem(run_filter, {"q": VARIANCE, "r": VARIANCE}))
    assert best.converged is False
    checks = [g for g in best.search.generations if g.survey and len(g.genes) == 1]
    assert len(checks) <= multistart.MAX_FAILED_ROUNDS
    assert best.search.simulations < 3 * (multistart.MAX_PASSES - multistart.MAX_DESCENT_PASSES)


def test_search_continues_from_a_better_point_of_the_interval_profile(monkeypatch):
    disable_surveys(monkeypatch)
    best = tune(KalmanProblem(CONSUMPTION_GROWTH, model="constant-velocity", Q=1, R=1))
    assert any(generation.survey for generation in best.search.generations)
    assert best.converged
    assert best.parameters["Q"].item() == pytest.approx(3.09e-4, rel=0.05)


@pytest.mark.parametrize("use_surveys", [True, False])
@pytest.mark.parametrize("max_calls", [40, 90, 130, 200, 500])
def test_capped_search_converges_only_at_the_global_maximum(monkeypatch, max_calls, use_surveys):
    if not use_surveys:
        disable_surveys(monkeypatch)
    calls = itertools.count()

    def run_filter(p, rng):
        next(calls)
        return run_trend_filter(p, rng)

    best = tune(Problem(run_filter, TREND_PROBLEM.parameters), max_calls=max_calls)
    assert next(calls) <= max_calls
    if use_surveys and (best.converged or max_calls == 500):
        assert best.converged
        assert best.parameters["q"] == pytest.approx(3.09e-4, rel=0.05)


@pytest.mark.slow
def test_interrupted_search_resumes_through_its_surveys(stub_rendering):
    expected = tune(TREND_PROBLEM)
    generations = expected.search.generations
    survey_index = max(index for index, generation in enumerate(generations) if generation.survey)
    spent = sum(generation.simulations for generation in generations[: survey_index + 1])
    run_until_interrupted(
        TREND_PROBLEM, stage="Searching", fraction=(spent - 1) / (3 * multistart.MAX_PASSES)
    )
    resumed = tune(TREND_PROBLEM, out="study")
    assert resumed.resumed_from_generation > survey_index
    assert dump_deterministic_fields(resumed) == dump_deterministic_fields(expected)


def test_easy_problem_costs_one_more_filter_run_for_each_search():
    z = NOISE.cumsum() + np.random.default_rng(1).normal(size=300)
    best = tune(KalmanProblem(z, model="level", Q=1, R=1))
    assert [len(g.genes) for g in best.search.generations if g.survey] == [1]


def test_survey_concentrates_the_scale_and_detects_autocorrelation():
    z = NOISE.cumsum() + np.random.default_rng(1).normal(size=300)
    z[::7] = math.nan
    problem = create_objective(KalmanProblem(z, model="level", Q=1, R=1), seed=0, runs=1)
    sample, rows = (
        problem.spec.create_sample(Purpose.SEARCH, 1),
        np.array([[0.0, 0.0], [-1.0, 3.0]]),
    )
    survey, _ = run_survey(problem, rows, sample, Workers())

    def compute_cost(log_scale):
        Q, R = 10 ** (rows[1] + log_scale)
        innovations = kalman_filter(z, model="level", Q=Q, R=R)
        return -Innovations(innovations.residuals, innovations.residual_covariances).log_likelihood

    expected = minimize_scalar(compute_cost, (-3, 0))
    assert survey.totals[1] == pytest.approx(compute_cost(0))
    assert survey.concentrated[1] == pytest.approx(expected.fun)
    assert survey.scales[1] == pytest.approx(10**expected.x, rel=1e-4)
    assert survey.autocorrelation < multistart.MAX_AUTOCORRELATION
    assert run_survey(problem, rows[::-1], sample, Workers())[0].autocorrelation > 20


@pytest.mark.parametrize(("low", "expected"), [(0, {}), (0.005, {"r": "lower"})])
def test_maximum_near_a_bound_is_on_it_only_if_the_bound_is_active(low, expected):
    z = NOISE * math.sqrt(0.0037) / NOISE.std()
    parameters = {"r": Parameter(low, 10, baseline=1)}
    fit = tune(Problem(lambda p, _: Innovations(z, np.full(300, p["r"])), parameters))
    minimum = tune(Problem(lambda p, _: (p["r"] - 0.0037) ** 2, parameters))
    assert fit.on_bounds == minimum.on_bounds == expected
    assert ("At a bound" in str(fit)) == bool(expected)


def test_variance_that_falls_to_zero_is_on_its_bound():
    parameters = {"q": Parameter(0, 10, baseline=1), "r": VARIANCE}
    z = np.diff(NOISE)
    problem = Problem(lambda p, _: kalman_filter(z, model="level", Q=p["q"], R=p["r"]), parameters)
    assert tune(problem).on_bounds == {"q": "lower"}


@pytest.mark.parametrize("max_calls", [30, 45, 60, 80])
def test_small_max_calls_with_late_noise_is_met_or_refused(max_calls):
    calls = itertools.count()

    def compute_cost(p, rng):
        next(calls)
        return (p["q"] - 3) ** 2 + (rng.normal() if 2 < p["q"] < 4 else 0.0)

    problem = Problem(compute_cost, {"q": Parameter(1e-3, 1e3, baseline=1, log=True)})
    try:
        tune(problem, max_calls=max_calls)
    except InputError as error:
        assert "max_calls" in str(error)
    assert next(calls) <= max_calls
