"""Fitting an EKF or a UKF."""

import io
import math
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from experiments import api
from kftune import Choice, InputError, KalmanProblem, Parameter, kalman_filter, load_result, tune
from tests.support.helpers import ROOT
from tests.support.nonlinear_models import DEVELOPMENT_MODELS, HELD_OUT_MODELS, run_in_python

MODELS = DEVELOPMENT_MODELS | HELD_OUT_MODELS
PENDULUM, DUFFING = MODELS["pendulum"], MODELS["Duffing"]


@pytest.mark.parametrize(
    ("name", "algorithm"), [*((name, "ekf") for name in MODELS), ("car", "ukf"), ("Duffing", "ukf")]
)
def test_naive_guess_reaches_the_true_likelihood(name, algorithm):
    model = MODELS[name]
    z = model.simulate(600, seed=100)[1]
    best = tune(model.create_problem(z, algorithm=algorithm))
    assert best.converged
    assert best.log_likelihood > model.run_true_filter(z, algorithm=algorithm).log_likelihood


def test_example_recovers_its_physical_parameters():
    example = runpy.run_path(str(ROOT / "examples" / "pendulum.py"))
    best = tune(example["problem"])
    for name, value in example["TRUE_PARAMETERS"].items():
        low, high = best.parameter_ci[name]
        assert low < value < high < low + 0.3


def test_result_reproduces_the_filter_and_a_number_stays_fixed():
    z = DUFFING.simulate(300, seed=0)[1]
    parameters = {"damping": Parameter(0, 2, 1), "hardening": 1.0}
    problem = DUFFING.create_problem(z, parameters=parameters, robust=True)
    best = tune(problem)
    assert best.parameters["hardening"] == 1
    run = kalman_filter(z, **DUFFING.get_arguments(z), **best.parameters)
    assert_array_equal(run.states, problem.run_filter(best.parameters).states)
    assert run.log_likelihood == pytest.approx(best.log_likelihood)


def test_recordings_have_their_own_start_and_any_number_of_jobs():
    starts = [[1.2, 0], [-0.5, 1], [0.2, -2]]
    models = [PENDULUM._replace(x0=start) for start in starts]
    series = [model.simulate(200, seed)[1] for seed, model in enumerate(models)]
    arguments = PENDULUM.get_arguments(series[0])
    arguments |= {"times": [arguments["times"]] * 3, "x0": starts}
    problem = KalmanProblem(recordings=series, Q=1, R=1, **arguments)
    best = tune(problem)
    runs = [m.run_true_filter(z, **best.parameters) for m, z in zip(models, series, strict=True)]
    assert best.log_likelihood == pytest.approx(sum(run.log_likelihood for run in runs))
    assert_array_equal(tune(problem, jobs=2).parameters["Q"], best.parameters["Q"])


def test_python_fallback_finds_the_same_fit_and_says_why():
    z = PENDULUM.simulate(60, seed=0)[1]
    arguments = {"Q": np.diag(PENDULUM.Q), "R": PENDULUM.R[0]}
    compiled = tune(PENDULUM.create_problem(z, **arguments))
    best = tune(PENDULUM.create_problem(z, h=run_in_python(PENDULUM.h), **arguments))
    assert best.log_likelihood == pytest.approx(compiled.log_likelihood, abs=1e-3)
    assert not compiled.notes
    assert "h could not be compiled" in str(best)


def test_baseline_outside_the_domain_of_f_does_not_stop_the_fit():
    model = MODELS["two tanks"]
    z = model.simulate(300, seed=0)[1]

    def f(x, dt):
        flows = [0.5 * math.sqrt(level) for level in x]
        return [x[0] + dt * (1 - flows[0]), x[1] + dt * (flows[0] - flows[1])]

    problem = model.create_problem(z, f=f, algorithm="ukf", Q=100, R=100)
    with pytest.raises(InputError, match="f raised ValueError"):
        problem.run_filter({})
    best = tune(problem)
    assert best.log_likelihood > model.run_true_filter(z, algorithm="ukf").log_likelihood


def test_chaotic_model_stops_and_says_so():
    def f(x, dt):
        return [x[0] + math.cos(40 * x[1]), math.sin(9 * x[1]) + math.sin(30 * x[0])]

    best = tune(PENDULUM.create_problem(PENDULUM.simulate(300, seed=0)[1], f=f))
    assert best.converged is False
    assert "lost its track" in str(best)


def test_error_at_every_guess_is_raised_before_the_search():
    z = PENDULUM.simulate(50, seed=0)[1]
    with pytest.raises(InputError, match=r"at step 0, h returned \[nan\]"):
        PENDULUM.create_problem(z, h=lambda x: np.log(-5 - x[0]))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"damping": Choice([1, 2], 1)}, "continuous Parameter"),
        ({"R": 1.0}, "an argument of the filter"),
        ([1.0], "must map names"),
        ({"damping": "low"}, "damping"),
    ],
)
def test_invalid_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        DUFFING.create_problem(np.arange(50.0), parameters=parameters)


def test_edit_after_building_the_problem_changes_the_study(tmp_path):
    z, gain = PENDULUM.simulate(200, seed=0)[1], [1.0]
    problem = PENDULUM.create_problem(z, h=lambda x: gain[0] * math.sin(x[0]))
    first = tune(problem, out=tmp_path / "out")
    assert tune(problem, out=tmp_path / "out").stored
    assert load_result(tmp_path / "out").log_likelihood == first.log_likelihood
    gain[0] = 1.5
    second = tune(problem)
    assert second.record.id != first.record.id
    expected = PENDULUM.run_true_filter(z, h=lambda x: 1.5 * math.sin(x[0]), **second.parameters)
    assert second.log_likelihood == pytest.approx(expected.log_likelihood)
    gain[0] = 1.0
    assert_allclose(problem.run_filter(first.parameters).log_likelihood, first.log_likelihood)


@pytest.mark.parametrize(("is_terminal", "delay"), [(True, 0), (True, 1e6), (False, 0)])
def test_only_a_long_fit_in_a_terminal_shows_progress(monkeypatch, is_terminal, delay):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(api, "PROGRESS_DELAY_SECONDS", delay)
    tune(PENDULUM.create_problem(PENDULUM.simulate(100, seed=0)[1]))
    assert bool(stderr.getvalue()) == (is_terminal and not delay)
