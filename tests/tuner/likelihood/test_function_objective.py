"""Maximum likelihood on a user's function that returns innovations."""

import itertools
import math

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter

from kftune import (
    Choice,
    Innovations,
    InputError,
    KalmanProblem,
    Parameter,
    Problem,
    kalman_filter,
    load_config,
    tune,
)
from tests.support.helpers import dump_deterministic_fields, run_until_interrupted
from tests.support.likelihood_problems import LEVEL, VARIANCES, run_level_filter
from tests.support.linear_models import (
    drop_measurements,
    simulate_constant_velocity,
    simulate_linear_model,
)


def run_user_filter(p, _):
    return Innovations(*run_level_filter(LEVEL, p["q"], p["r"]))


def test_user_filter_matches_built_in_filter_within_56_calls():
    calls = itertools.count()
    best = tune(Problem(lambda p, _: (next(calls), run_user_filter(p, _))[1], VARIANCES))
    reference = tune(KalmanProblem(LEVEL, model="level", Q=5, R=0.1, x0=0, P0=100))
    assert next(calls) <= 56
    for name in "qr":
        assert best.parameters[name] == pytest.approx(
            reference.parameters[name.upper()].item(), 1e-4
        )
        assert best.parameter_ci[name] == pytest.approx(
            np.ravel(reference.parameter_ci[name.upper()]), 1e-3
        )
    assert best.validation.gain == pytest.approx(reference.validation.gain, 1e-3)


def test_transition_coefficient_is_tuned_on_a_linear_scale():
    z = simulate_linear_model(-0.7, 1, 1, 0.5, 3000)[0]

    def run(p, _):
        return kalman_filter(z, F=p["f"], H=1, Q=p["q"], R=p["sigma"] ** 2)

    ranges = {"f": Parameter(-1, 1, 0.5), "q": Parameter(0, 50, 0), "sigma": Parameter(0, 9, 5)}
    best = tune(Problem(run, ranges))
    for name, truth in {"f": -0.7, "q": 1, "sigma": 0.5**0.5}.items():
        low, high = best.parameter_ci[name]
        assert truth - 0.3 < low < truth < high < truth + 0.3


def test_simulation_returns_innovations_and_measures():
    def run(p, rng):
        states = rng.normal(0, 0.3**0.5, 60).cumsum()
        z = drop_measurements(states + rng.normal(0, 2**0.5, 60), 0.1, rng)
        y, S = run_level_filter(z, p["q"], p["r"])
        return {"fit": Innovations(y, S), "size": np.nanmean(y**2)}

    best = tune(Problem(run, VARIANCES))
    assert best.parameter_ci["r"][0] < 2 < best.parameter_ci["r"][1] < 2.6
    assert (best.validation.runs, best.validation.tuned_not_finite, best.cost) == (400, 0, "fit")
    assert best.measures["size"][1] < best.measures["size"][0]


@pytest.mark.parametrize("method", ["fisher", "frugal"])
@pytest.mark.parametrize("baseline", [5, 1e-3])
@pytest.mark.parametrize("stops", [False, True])
def test_filter_that_drops_measurements_fails(method, baseline, stops):
    """Its few readings would otherwise cost the least."""

    def run(p, _):
        y, S = run_level_filter(LEVEL, p["q"], p["r"])
        if p["q"] < 0.1:
            y[20:] = math.nan
        return Innovations(y[:20], S[:20]) if stops and p["q"] < 0.1 else Innovations(y, S)

    best = tune(
        Problem(run, VARIANCES | {"q": Parameter(1e-4, 1e3, baseline, log=True)}), method=method
    )
    assert best.parameters == pytest.approx(
        tune(Problem(run_user_filter, VARIANCES)).parameters, rel=0.02
    )
    assert (best.baseline_diagnostics is None) == (baseline < 0.1)
    assert bool(best.validation.baseline_not_finite) == (baseline < 0.1)


def test_stale_filterpy_step_is_rejected():
    def run(p, _):
        kf = KalmanFilter(1, 1)
        kf.H, kf.Q, kf.R = np.eye(1), p["q"], p["r"]
        steps = [(kf.predict(), kf.update(z), kf.y, kf.S)[2:] for z in [*LEVEL[:7], None, *LEVEL]]
        return Innovations(*zip(*steps, strict=True))

    with pytest.raises(InputError, match=r"step 7 of the innovations .* Give None"):
        tune(Problem(run, VARIANCES))


@pytest.mark.slow
def test_choice_selects_frugal_search_and_keeps_intervals():
    z = simulate_constant_velocity([0.05], 2, 300)[0]
    ranges = VARIANCES | {"model": Choice(["level", "constant-velocity"], "level")}
    problem = Problem(lambda p, _: kalman_filter(z, model=p["model"], Q=p["q"], R=p["r"]), ranges)
    best = tune(problem)
    assert (best.search.method, best.parameters["model"]) == ("frugal", "constant-velocity")
    assert list(best.parameter_ci) == ["q", "r"]
    assert best.parameter_ci["q"][0] < 0.05 < best.parameter_ci["q"][1]
    with pytest.raises(InputError, match="cannot tune integers or choices"):
        tune(problem, method="fisher")


@pytest.mark.slow
def test_resumed_and_parallel_fits_are_identical(stub_rendering):
    problem = Problem(run_user_filter, VARIANCES)
    expected = tune(problem)
    run_until_interrupted(problem, stage="Searching the start of the series", fraction=0.02)
    resumed = tune(problem, out="study")
    assert resumed.resumed_from_generation > 1
    assert (
        dump_deterministic_fields(resumed)
        == dump_deterministic_fields(expected)
        == dump_deterministic_fields(tune(problem, jobs=2))
    )


def test_incompatible_settings_are_rejected():
    with pytest.raises(InputError, match="Leave out maximize"):
        tune(Problem(run_user_filter, VARIANCES, maximize=True))
    with pytest.raises(InputError, match="needs a function that returns Innovations"):
        tune(load_config(Problem(lambda p, _: p["q"], VARIANCES), {"search.controls": ["fisher"]}))
    with pytest.raises(InputError, match="too short"):
        tune(Problem(lambda p, _: Innovations(*run_level_filter(LEVEL[:6], **p)), VARIANCES))


def test_baseline_fails_only_on_the_recording_where_it_drops_measurements():
    recordings = list(enumerate(LEVEL.reshape(6, 50) - LEVEL[::50, None]))

    def run(p, series):
        y, S = run_level_filter(series[1], **p)
        y[5:] = math.nan if series[0] == 4 and p["q"] > 3 else y[5:]
        return Innovations(y, S)

    best = tune(Problem(run, VARIANCES, recordings=recordings))
    reference = Problem(
        lambda p, series: Innovations(*run_level_filter(series[1], **p)),
        VARIANCES,
        recordings=recordings,
    )
    assert best.parameters == pytest.approx(tune(reference).parameters, rel=1e-3)
    assert (best.validation.baseline_not_finite, best.validation.tuned_not_finite) == (1, 0)
