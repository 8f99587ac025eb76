"""Stored work is reused only while the user's function still gives its costs and measures."""

import numpy as np
import pytest

from kftune import Choice, Innovations, InputError, Parameter, Problem, tune
from tests.support.helpers import run_until_interrupted
from tuner.likelihood.factory import create_objective
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.statistics.scores import SpotCheck
from tuner.study.spot_checks import find_cost_mismatch

pytestmark = pytest.mark.usefixtures("stub_rendering")

GAIN = Parameter(0, 1, baseline=0.9)
# By kind of problem: its recordings, and a function from the second argument to a run's noise.
KINDS = {
    "noiseless": (None, lambda rng: 0.0),
    "noisy": (None, lambda rng: rng.normal(0, 0.1)),
    "recordings": (list(np.random.default_rng(0).normal(0, 0.1, (12, 9))), np.mean),
    "few series": (list(np.random.default_rng(0).normal(0, 0.1, (3, 60))), np.asarray),
    "one series": (list(np.random.default_rng(0).normal(0, 0.1, (1, 90))), np.asarray),
}


def build_choice_problem(kind, penalties):
    recordings, get_noise = KINDS[kind]

    def compute_cost(p, source):
        return (p["gain"] - 0.3) ** 2 + penalties[p["average"]] + get_noise(source)

    parameters = {"gain": GAIN, "average": Choice(list(penalties), baseline="mean")}
    return Problem(compute_cost, parameters, recordings=recordings)


@pytest.mark.parametrize(
    ("kind", "method"), [*((kind, None) for kind in KINDS), ("noisy", "ga"), ("noisy", "random")]
)
def test_an_edit_to_any_losing_option_is_detected(kind, method):
    penalties = {"mean": 1.0, "median": 2.0, "mode": 3.0, "failing": np.nan}
    problem = build_choice_problem(kind, penalties)
    options = {"out": "study", "method": method, "max_calls": 3000}
    assert tune(problem, **options).parameters["average"] == "mean"
    for option in ("median", "mode", "failing"):
        original, penalties[option] = penalties[option], 0.0
        with pytest.raises(InputError, match="has changed"):
            tune(problem, **options)
        penalties[option] = original
    assert tune(problem, **options).stored


def test_an_edit_to_a_losing_option_is_detected_in_a_checkpoint():
    penalties = {"mean": 1.0, "median": 2.0}
    problem = build_choice_problem("noisy", penalties)
    run_until_interrupted(problem, method="random", max_calls=3000)
    penalties["median"] = 0.0
    with pytest.raises(InputError, match="has changed"):
        tune(problem, out="study", method="random", max_calls=3000)


@pytest.mark.parametrize("kind", KINDS)
def test_an_edited_added_removed_or_renamed_measure_is_detected(kind):
    recordings, get_noise = KINDS[kind]
    original = {"error": 1, "effort": 2}
    scales = dict(original)

    def compute_cost(p, source):
        error = (p["gain"] - 0.3) ** 2 + 1 + get_noise(source)
        return {name: scale * error for name, scale in scales.items()}

    problem = Problem(compute_cost, {"gain": GAIN}, recordings=recordings)
    tune(problem, out="study", max_calls=1000)
    for edited, message in [
        ({"error": 1, "effort": 3}, "measure 'effort' was"),
        ({"error": 1, "effort": 2, "peak": 1}, "measure 'peak' was absent"),
        ({"error": 1}, "measure 'effort' was .* is absent"),
        ({"loss": 1, "effort": 2}, "named 'loss' here"),
    ]:
        scales = edited
        with pytest.raises(InputError, match=message):
            tune(problem, out="study", max_calls=1000)
    scales = original
    assert tune(problem, out="study", max_calls=1000).stored


def test_an_unchanged_function_whose_noise_was_found_late_is_reused():
    def compute_cost(p, rng):
        return (p["q"] - 3) ** 2 + (rng.normal() if 2 < p["q"] < 4 else 0.0)

    problem = Problem(compute_cost, {"q": Parameter(1e-3, 1e3, baseline=1, log=True)})
    assert not tune(problem, out="study").noiseless
    assert tune(problem, out="study").stored


def test_an_option_that_fails_by_dropping_measurements_is_not_taken_for_an_edit():
    def run_filter(p, z):
        residuals = np.where(p["gated"] & (np.arange(len(z)) % 7 == 3), np.nan, z)
        return Innovations(residuals, np.full(len(z), p["gain"] + 0.1))

    parameters = {"gain": GAIN, "gated": Choice([False, True], baseline=False)}
    recordings = list(np.random.default_rng(0).normal(size=(30, 30)))
    problem = Problem(run_filter, parameters, recordings=recordings)
    objective = create_objective(problem, seed=0, runs=8)
    candidates = np.array([objective.spec.space.baseline, [0.9, 1]])
    (working,), (failed,) = objective.evaluate(
        candidates, Sample(Purpose.SEARCH, range(7, 8)), Workers()
    ).costs
    assert working < failed == np.inf
    first_cost = objective.evaluate(
        candidates[:1], Sample(Purpose.SEARCH, range(3, 4)), Workers()
    ).costs.item()
    checks = [
        SpotCheck.from_run([0.9, 0], Purpose.SEARCH, 0, 3, first_cost),
        SpotCheck.from_run([0.9, 1], Purpose.SEARCH, 0, 7, failed),
    ]
    assert not find_cost_mismatch(create_objective(problem, seed=0, runs=8), checks)


def test_print_says_that_a_result_is_stored():
    problem = build_choice_problem("noiseless", {"mean": 1.0, "median": 2.0})
    computed, stored = tune(problem, out="study"), tune(problem, out="study")
    assert str(stored) == f"{computed}\nThis result is stored in study. It was not computed again."
