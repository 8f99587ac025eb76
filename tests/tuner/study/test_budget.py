"""Budget allocation against hand-computed values, and the totals in a study's result."""

import math
from dataclasses import replace

import numpy as np
import pytest

from kftune import Choice, Innovations, InputError, Parameter, Problem
from tests.support.helpers import StubObjective
from tuner.likelihood.factory import create_objective
from tuner.likelihood.method import LIKELIHOOD_METHODS
from tuner.methods import METHODS
from tuner.methods.settings import TuningSettings
from tuner.objective.protocol import Noise
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose
from tuner.statistics.scores import SpotCheck
from tuner.study import budget
from tuner.study.budget import (
    Budget,
    allocate_budget,
    compute_control_budget,
    split_search_budget,
)
from tuner.study.context import StudyContext
from tuner.study.estimation import FitSummary
from tuner.study.method_selection import select_method_name
from tuner.study.repeats import create_search_plans
from tuner.study.result import StudyResult
from tuner.study.runner import run_study

XY_PARAMETERS = {"x": Parameter(0, 1, 0.5), "y": Parameter(0, 1, 0.5)}
FISHER = LIKELIHOOD_METHODS["fisher"]


class StubEstimator(StubObjective):
    """An objective with the hooks of a likelihood."""

    methods, default_method, result_type = LIKELIHOOD_METHODS, "fisher", StudyResult

    def __init__(self, cost, parameters=XY_PARAMETERS, **options):
        super().__init__(cost, parameters=parameters, **options)

    def summarize_fit(self, search, workers, max_extra_calls):
        return FitSummary({})


class ScreenedObjective(StubObjective):
    """An objective whose screening takes four calls."""

    screening_calls = 4

    def create_splits(self):
        return []

    def screen_recordings(self, workers):
        return []


def compute_cost(x, purpose, run):
    return (x - 0.25) ** 2 + run % 3


def build_settings(**search):
    values = {f"search.{key}": value for key, value in search.items()}
    return TuningSettings().changed({"ga.population": 4, "ga.generations": 3} | values)


@pytest.fixture
def stub_profile_size(monkeypatch):
    monkeypatch.setattr(budget, "compute_profile_size", lambda objective, max_calls: (3, 30))


@pytest.mark.parametrize(
    ("options", "search", "expected"),
    [
        ({}, {}, (Budget(2592, 288), 400, 400, 3)),
        ({"noise": Noise.NONE}, {}, (Budget(2880, 0), 1, 400, 3)),
        (
            {"setup_calls": 70, "simulations_per_run": 3},
            {"budget": 1100},
            (Budget(900, 100), 134, 134, 3),
        ),
        ({}, {"method": "ga"}, (Budget(math.inf, 1000, 3), 400, 400, 3)),
        ({"runs": 500}, {"method": "ga"}, (Budget(math.inf, 1200, 3), 400, 400, 3)),
        ({}, {"method": "ga", "final": False}, (Budget(math.inf, 0, 3), 400, 400, 3)),
        # Validation gets 5 runs and a quarter of the 983 spare calls, at 2 calls a run: 127.
        ({}, {"max_calls": 1000}, (Budget(643, 71), 127, 50, 3)),
        ({}, {"max_calls": 1000, "budget": 130}, (Budget(90, 10), 127, 50, 3)),
        ({}, {"max_calls": 1000, "budget": 800}, (Budget(643, 71), 127, 50, 3)),
        # 1,000 less 2 spare, 3 x 85 for validation, 2 x 25 for choosing and 30, between two.
        ({}, {"max_calls": 1000, "repeats": 2}, (Budget(298, 33), 85, 25, 3)),
        ({}, {"max_calls": 9000, "method": "ga"}, (Budget(math.inf, 1000, 3), 400, 400, 3)),
        ({}, {"max_calls": 1000, "method": "ga"}, (Budget(575, 143), 125, 49, 3)),
    ],
)
@pytest.mark.usefixtures("stub_profile_size")
def test_allocation_matches_hand_computed_values(options, search, expected):
    assert (
        allocate_budget(StubObjective(compute_cost, **options), build_settings(**search))
        == expected
    )


@pytest.mark.parametrize(
    ("objective", "search", "min_calls"),
    [
        (StubObjective(compute_cost), {"method": "ga"}, 2 + 2 * 5 + 25),
        (
            ScreenedObjective(compute_cost, setup_calls=9, simulations_per_run=2),
            {},
            13 + 4 + 4 * 5 + 9,
        ),
        (StubObjective(compute_cost), {"repeats": 3}, 2 + 4 * 5 + 3 + 3 * 5),
        (StubObjective(compute_cost, runs=9), {"controls": ["random"]}, 2 + 3 * 5 + 2 * 20),
        (StubObjective(compute_cost, max_runs=20), {}, 2 + 2 * 20 + 5),
        (StubEstimator(compute_cost), {}, 2 + 2 * 5 + 2 * 15 + 5),
    ],
)
def test_minimum_cap_is_the_sum_of_the_stage_minimums(objective, search, min_calls):
    with pytest.raises(
        InputError, match=f"^max_calls is 30, and this study needs at least {min_calls}$"
    ):
        allocate_budget(objective, build_settings(max_calls=30, **search))
    assert allocate_budget(objective, build_settings(max_calls=min_calls, **search)).profile == 0


def test_gradient_method_is_budgeted_in_passes_without_final_or_profile():
    objective, fisher = StubEstimator(compute_cost, simulations_per_run=2), FISHER
    allocation = allocate_budget(objective, build_settings())
    assert (allocation.budget, allocation.profile) == (
        Budget(fisher.default_passes * 3 * 5 * 2, 0),
        0,
    )
    assert split_search_budget(
        objective.spec, build_settings().ga, fisher, 70, final=True
    ) == Budget(70, 0)
    assert [compute_control_budget(objective.spec, fisher, n, 9) for n in (1, 99)] == [
        (70, 0, 0),
        (99, 0, 0),
    ]
    assert compute_control_budget(objective.spec, METHODS["random"], 1, 9) == Budget(20, 9)


def test_fisher_scoring_is_only_for_a_smooth_likelihood():
    unseeded_rng = np.random.default_rng(0)

    def create_likelihood(parameter, noise=0):
        def compute_innovations(p, rng):
            innovations = np.cos(np.arange(50)) + noise * unseeded_rng.normal(size=50)
            return Innovations(innovations, np.full(50, p["r"]))

        return create_objective(Problem(compute_innovations, {"r": parameter}), 0, 5)

    discrete = create_likelihood(Choice([1.0, 2.0], baseline=1.0))
    objectives = (
        create_likelihood(Parameter(0.1, 9, 1)),
        discrete,
        create_likelihood(Parameter(0.1, 9, 1), noise=1),
        StubObjective(compute_cost),
    )
    names = [select_method_name(objective, build_settings()) for objective in objectives]
    assert names == ["fisher", "frugal", "frugal", "frugal"]
    with pytest.raises(InputError, match=r"^the method fisher needs a function that returns Inn"):
        allocate_budget(StubObjective(compute_cost), build_settings(controls=["fisher"]))
    with pytest.raises(InputError, match=r'cannot tune integers or choices\. Use "frugal"$'):
        allocate_budget(discrete, build_settings(method="fisher"))
    smooth = StubEstimator(compute_cost)
    first, *others = (plan.start for plan in create_search_plans(smooth, build_settings(repeats=3)))
    assert first is None and len(set(np.ravel(others))) == 4
    assert [
        plan.start
        for plan in create_search_plans(StubObjective(compute_cost), build_settings(repeats=2))
    ] == [None, None]


@pytest.mark.parametrize("maximize", [False, True])
def test_winner_is_the_best_repeat_even_if_a_control_is_better(maximize):
    objective, updates = (
        StubObjective(compute_cost, maximize=maximize, name="bowl", cost_name="error"),
        [],
    )
    settings = build_settings(method="ga", repeats=2, controls=["frugal"], final=False, budget=40)
    result = run_study(
        objective,
        settings,
        StudyContext(Workers(), progress=lambda *update: updates.append(update)),
    )
    sign, xs = -1 if maximize else 1, np.array([t.parameters["x"] for t in result.trials])
    best = np.abs(xs[:2] - 0.25).argmin()
    assert xs[0] != xs[1] and np.abs(xs - 0.25).argmin() >= 2
    assert (result.winner, result.parameters) == (best, {"x": xs[best]})
    assert (result.name, result.cost, result.maximize) == ("bowl", "error", maximize)
    assert result.validation_costs == [
        compute_cost(xs[best], Purpose.VALIDATION, k) for k in range(400)
    ]
    assert result.validation == result.trials[best].validation
    assert [t.validation.gain for t in result.trials] == pytest.approx(0.25**2 - (xs - 0.25) ** 2)
    assert result.history == [sign * lowest for lowest in result.searches[best].history]
    for trial, search in zip(result.trials, result.searches, strict=True):
        assert (trial.method, trial.repeat) == (search.method, search.repeat)
        assert (trial.label, trial.search_cost) == (
            METHODS[trial.method].label,
            sign * search.best[0],
        )
    assert result.steps == 10 * sum(trial.simulations for trial in result.trials)
    assert result.search_seconds == sum(search.seconds for search in result.searches)
    assert (result.recordings, result.resumed_from_generation, result.noiseless) == ({}, 0, False)
    assert list(dict.fromkeys(stage for stage, *_ in updates)) == [
        "Searching",
        "Controls",
        "Validating",
    ]
    message = f"best {'score' if maximize else 'cost'} {result.trials[-1].search_cost:.4g}"
    assert updates[-2] == ("Controls", 1, message)


def test_with_profile_false_omits_the_profile():
    study = StubObjective(compute_cost), build_settings(method="ga"), StudyContext(Workers())
    assert [profile_slice.name for profile_slice in run_study(*study).profile] == ["x"]
    assert run_study(*study, with_profile=False).profile == []


def test_excluded_run_keeps_its_index_and_is_not_a_spot_check():
    class RunExcludingObjective(StubObjective):
        def evaluate(self, candidates, sample, workers):
            scores = super().evaluate(candidates, sample, workers)
            if sample.purpose != Purpose.VALIDATION:
                return scores
            return replace(scores, costs=np.delete(scores.costs, [0, 3], 1), excluded_runs=(0, 3))

    result = run_study(
        RunExcludingObjective(compute_cost, is_user_defined=True),
        build_settings(method="ga"),
        StudyContext(Workers()),
    )
    x = result.parameters["x"]
    min_cost = (x - 0.25) ** 2
    assert result.validation_costs[:5] == [
        math.inf,
        min_cost + 1,
        min_cost + 2,
        math.inf,
        min_cost + 1,
    ]
    assert (result.validation.runs, result.validation.set_aside) == (398, 2)
    # One check has both candidates, on the first run that was not excluded.
    assert result.checks[-1] == SpotCheck(
        purpose=Purpose.VALIDATION,
        repeat=0,
        runs=(1, 2),
        genes=[[0.5], [x]],
        costs=[compute_cost(value, None, 1) for value in (0.5, x)],
        measures={},
    )


@pytest.mark.parametrize(("cap", "budget"), [(None, None), (300, None), (300, 60)])
def test_late_noise_detection_repeats_the_search_within_the_cap(cap, budget):
    noisy = StubObjective(compute_cost)

    class HiddenNoiseObjective(StubObjective):
        noise_check_runs = 3

        def detect_noise(self, candidates):
            return True

        def with_noise(self):
            return noisy

    stages, noiseless_objective = [], HiddenNoiseObjective(compute_cost, noise=Noise.NONE)
    context = StudyContext(Workers(), progress=lambda stage, *_: stages.append(stage))
    result = run_study(
        noiseless_objective, build_settings(method="ga", max_calls=cap, budget=budget), context
    )
    assert list(dict.fromkeys(stages)) == ["Searching", "Validating", "Searching, with noise"]
    assert (stages[-1], result.noiseless) == ("Validating", False)
    used = sum(
        len(rows) * len(sample.runs)
        for rows, sample in noiseless_objective.call_log + noisy.call_log
    )
    assert used + 2 * noiseless_objective.noise_check_runs <= (cap or math.inf)
    assert result.validation.runs == 400 if cap is None else 5 < result.validation.runs < cap / 4
