"""The arguments and results of `tune`, `evaluate` and `report`."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kftune import (
    Choice,
    Covariance,
    InputError,
    Parameter,
    Problem,
    evaluate,
    load_config,
    report,
    tune,
)
from tests.support.helpers import (
    QUADRATIC_PROBLEM,
    XY_PARAMETERS,
    compute_quadratic_cost,
    dump_deterministic_fields,
    load_small_config,
)
from tuner.statistics.confidence_intervals import compute_paired_gain

pytestmark = pytest.mark.usefixtures("stub_rendering")

X = {"x": Parameter(0, 1, baseline=0.9)}
RECORDINGS = list(np.random.default_rng(0).normal(0.3, 0.1, (8, 60)))


@pytest.mark.slow
def test_a_users_function_loads_neither_the_models_nor_numba():
    code = (
        "import sys, kftune as k\n"
        "mine = k.Problem(lambda p, rng: p['x'] * rng.random(), {'x': k.Parameter(0, 1, 1)})\n"
        "best = k.tune(mine, max_calls=40, out='study')\n"
        "print(best, file=sys.stderr)\n"
        "print([m for m in sys.modules if m.startswith(('engagement', 'numba', 'llvmlite'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_keyword_arguments_override_their_settings():
    from_keywords = tune(QUADRATIC_PROBLEM, seed=3, method="ga", repeats=2, max_calls=2000)
    settings = {"search.method": "ga", "search.repeats": 2, "search.max_calls": 2000}
    assert dump_deterministic_fields(from_keywords) == dump_deterministic_fields(
        tune(load_config(QUADRATIC_PROBLEM, settings | {"simulation.seed": 3}))
    )
    assert [(trial.method, trial.repeat) for trial in from_keywords.trials] == [
        ("ga", 0),
        ("ga", 1),
    ]
    assert tune(load_small_config(), seed=4).record.seed == 4


def test_the_gas_settings_do_not_reach_another_method():
    larger = load_config(QUADRATIC_PROBLEM, {"ga.population": 100_000, "ga.generations": 100})
    assert tune(larger).searches[0].batches == tune(QUADRATIC_PROBLEM).searches[0].batches


def test_a_score_is_maximised_and_shown_as_a_score():
    def compute_hit_rate(p, rng):
        return {"hit rate": 2 - compute_quadratic_cost(p, rng), "lag": p["x"] + rng.random()}

    best, plain = (
        tune(Problem(compute_hit_rate, XY_PARAMETERS, maximize=True, name="pedestrians")),
        tune(QUADRATIC_PROBLEM),
    )
    assert best.parameters == pytest.approx(plain.parameters, rel=0.05)
    v = best.validation
    assert (v.baseline_mean, v.tuned_mean, v.gain) == pytest.approx((0.9, 1.99, 1.09), abs=0.02)
    assert v.measures["lag"].change.value == pytest.approx(best.parameters["x"])
    assert best.measures["lag"] == pytest.approx((0.5, 0.8), abs=0.05)
    assert best.history == sorted(best.history)
    assert best.trials[0].search_cost == pytest.approx(1.99, abs=0.02)
    lines = str(best).splitlines()
    assert (lines[0], lines[9]) == ("Search: pedestrians", "Tuning raises the mean score.")
    assert lines[8].endswith(
        f"or {100 * v.gain / v.baseline_mean:.0f}% of the baseline's {v.baseline_mean:.3g}."
    )
    assert best.frame("validation")[
        ["quantity", "baseline", "tuned", "change"]
    ].values.tolist() == [
        ["hit rate", v.baseline_mean, v.tuned_mean, v.gain],
        ["lag", *best.measures["lag"], v.measures["lag"].change.value],
    ]
    assert best.frame().score.max() <= 2


def test_the_page_reports_the_baseline_and_the_winner_in_their_own_columns():
    config = load_config(QUADRATIC_PROBLEM, {"search.controls": ["random"], "search.repeats": 2})
    best = tune(config, max_calls=3000)
    own = best.trials[best.winner]
    assert (own.method, own.parameters, own.validation) == (
        "frugal",
        best.parameters,
        best.validation,
    )
    assert list(best.parameters.values()) == best.searches[best.winner].best[1]
    assert len({str(trial.parameters) for trial in best.trials}) == 4
    table = best.frame("parameters")
    assert table[["baseline", "tuned"]].values.T.tolist() == [[0, 1], [*best.parameters.values()]]
    (row,) = best.frame("validation").itertuples()
    assert row.baseline > 1 > 0.1 > row.tuned
    assert row.low_change < row.change == pytest.approx(row.tuned - row.baseline)
    assert str(best).splitlines()[4].split()[:3] == ["x", f"{best.parameters['x']:.4g}", "0"]
    assert "Search: compute_quadratic_cost\n" in str(best)
    assert "Tuning lowers the mean cost." in str(best)
    assert str(
        tune(Problem(lambda p, rng: compute_quadratic_cost(p, rng), XY_PARAMETERS), max_calls=30)
    ).startswith("Search: your f")
    methods = best.frame("methods").set_index("method")
    gains = [trial.validation.gain for trial in best.trials]
    assert methods.gain.tolist() == pytest.approx([np.mean(gains[:2]), np.mean(gains[2:])])
    assert methods.behind_frugal.iloc[1] == pytest.approx(
        methods.gain.iloc[0] - methods.gain.iloc[1]
    )


def test_the_frame_has_every_candidate_with_its_cost():
    best = tune(
        Problem(lambda p, rng: p["cost"] ** 2 + 0 * rng.random(), {"cost": XY_PARAMETERS["x"]})
    )
    frame = best.frame()
    assert len(frame) == sum(len(batch.costs) for batch in best.search.batches)
    assert frame.cost.tolist() == pytest.approx((frame["parameters.cost"] ** 2).tolist())
    assert frame[frame.final].runs.tolist() == best.search.final.runs_each


PROBLEM_KINDS = {
    "noisy": {"function": lambda p, rng: (p["x"] - rng.normal(0.3, 0.1)) ** 2},
    "noiseless": {"function": lambda p, rng: (p["x"] - 0.3) ** 2},
    "0 or 1": {"function": lambda p, rng: float(rng.random() < p["x"])},
    "failing": {"function": lambda p, rng: p["x"] if rng.random() < 0.9 else math.nan},
    "one series": {"function": lambda p, rng: (p["x"] - RECORDINGS[0]) ** 2},
    "recordings": {"function": lambda p, z: np.mean((p["x"] - z) ** 2), "recordings": RECORDINGS},
}


@pytest.mark.slow
@settings(max_examples=120)
@given(
    st.sampled_from(list(PROBLEM_KINDS)),
    st.integers(30, 160) | st.integers(30, 1500),
    st.sampled_from(["frugal", "frugal", "ga", "cmaes"]),
    st.sampled_from([1, 1, 3]),
    st.sampled_from([(), (), ("random",)]),
)
def test_max_calls_is_respected_or_rejected_with_the_minimum(
    shape, max_calls, method, repeats, controls
):
    calls = []

    def compute_counted_cost(*arguments):
        calls.append(1)
        return PROBLEM_KINDS[shape]["function"](*arguments)

    problem = Problem(parameters=X, **PROBLEM_KINDS[shape] | {"function": compute_counted_cost})
    config = load_config(problem, {"search.controls": controls, "simulation.runs": 5})
    try:
        tune(config, max_calls=max_calls, method=method, repeats=repeats)
    except InputError as error:
        assert len(calls) <= 10
        rejected_limit, max_calls = (
            max_calls,
            int(
                str(error).removeprefix(f"max_calls is {max_calls}, and this study needs at least")
            ),
        )
        calls.clear()
        assert max_calls > rejected_limit
        tune(config, max_calls=max_calls, method=method, repeats=repeats)
    assert len(calls) <= max_calls


@pytest.mark.parametrize("shape", ["noisy", "noiseless", "one series"])
def test_thirty_calls_are_enough_to_improve_and_validate(shape):
    best = tune(Problem(parameters=X, **PROBLEM_KINDS[shape]), max_calls=30)
    assert best.parameters["x"] == pytest.approx(0.3, abs=0.25)
    assert best.validation.gain > 0.25
    assert (best.validation.gain_ci is None) == (shape == "noiseless")


def test_max_calls_is_respected_with_worker_processes_and_the_engagement():
    def compute_counted_cost(p, rng):
        with Path("calls").open("ab") as file:
            file.write(b".")
        return compute_quadratic_cost(p, rng)

    tune(Problem(compute_counted_cost, XY_PARAMETERS), max_calls=100, jobs=2)
    assert 80 < Path("calls").stat().st_size <= 100
    best = tune(load_small_config(), max_calls=200)
    profiled = sum(len(one.costs) * one.runs for one in best.profile)
    assert best.simulations + 2 * best.validation.runs + profiled <= 200
    assert not best.shorter_ranges


@pytest.mark.parametrize("shape", ["noisy", "noiseless", "one series"])
def test_evaluating_the_validated_values_gives_the_validation(shape):
    problem = Problem(parameters=X, **PROBLEM_KINDS[shape])
    best = tune(problem, seed=2)
    validated = best.hold_outs[0] if best.hold_outs else best
    assert evaluate(problem, validated.parameters, seed=2) == best.validation


def test_evaluate_accepts_values_out_of_bounds_and_defaults_to_the_baseline():
    received_values = []
    parameters = {
        "n": Parameter(1, 5, 2, integer=True),
        "c": Choice(["a", None], "a"),
        "R": Covariance([1, 1]),
        "fixed": Parameter(4, 4, 4),
    }

    def compute_cost(p, recording):
        received_values.append((p["n"], p["c"], p["R"].tolist(), p["fixed"]))
        return {"cost": p["n"] * recording, "trace": np.trace(p["R"])}

    problem = Problem(compute_cost, parameters, recordings=[1.0, 2, 3, 4, 5])
    comparison = evaluate(problem, {"n": 9, "c": None, "R": [[2, 1], [1, 2]]})
    assert received_values[-1] == (9, None, [[2, 1], [1, 2]], 4)
    assert (comparison.runs, comparison.baseline_mean, comparison.tuned_mean, comparison.gain) == (
        5,
        6,
        27,
        -21,
    )
    assert comparison.measures["trace"].change.value == 2
    assert str(comparison).splitlines()[::2] == [
        "Means on 5 runs: 6 for the baseline, and 27 tuned.",
        "Change in trace: 2 (no interval).",
    ]
    assert evaluate(problem, {"R": 3}).measures["trace"].tuned == 6


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tune(QUADRATIC_PROBLEM, max_calls=29), "max_calls is 29, but it must be .* 30"),
        (lambda: tune(QUADRATIC_PROBLEM, max_calls=50, method="ga"), "needs at least 1"),
        (lambda: tune(QUADRATIC_PROBLEM, method="annealing"), "not a search method"),
        (lambda: tune(QUADRATIC_PROBLEM, seed=-1), "seed is -1"),
        (lambda: tune(load_small_config(search__explain=True), max_calls=999), "Give only one"),
        (lambda: Problem(compute_quadratic_cost, XY_PARAMETERS, maximize="yes"), "True or False"),
        (lambda: Problem(compute_quadratic_cost, XY_PARAMETERS, name=3), "must be a string"),
        (lambda: tune(Problem(lambda p, rng: {}, XY_PARAMETERS)), "empty dict"),
        (lambda: tune(Problem(lambda p, rng: {"a": 1, "b": "x"}, XY_PARAMETERS)), "'x' for 'b'"),
        (
            lambda: tune(Problem(lambda p, rng: {str(p["x"]): 1}, XY_PARAMETERS)),
            "always be the same",
        ),
        (lambda: tune(Problem(lambda p, rng: [1.0, 2.0], XY_PARAMETERS)), "or a dict of these"),
        (
            lambda: tune(Problem(lambda p, rng: np.ones((20, 2)), XY_PARAMETERS)),
            "for each of 10 steps",
        ),
        (lambda: evaluate(QUADRATIC_PROBLEM, {"X": 1}), "'X' is not a parameter"),
        (lambda: evaluate(QUADRATIC_PROBLEM, {"x": "1"}), "x is '1', and must be a finite number"),
        (lambda: evaluate(QUADRATIC_PROBLEM, [1, 2]), "must be like"),
        (lambda: evaluate(load_small_config(), {}), "needs a Problem"),
        (lambda: evaluate(Problem(max, {"c": Choice([1, 2], 1)}), {"c": 3}), "not among"),
        (lambda: evaluate(Problem(max, {"R": Covariance([1, 1])}), {"R": [1]}), "must be 2 x 2"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def build_design(floor, baseline, **options):
    def compute_error(p, rng):
        return floor + (p["x"] - 0.3) ** 2 + rng.normal() + 0.1 * floor * rng.normal()

    return Problem(compute_error, {"x": Parameter(0, 4, baseline)}, **options)


def test_a_report_ranks_designs_by_tuned_cost_and_not_by_gain():
    good, poor = tune(build_design(2, 1), out="good"), tune(build_design(2.5, 4), out="poor")
    assert good.validation.gain < poor.validation.gain
    lead = compute_paired_gain(poor.validation_costs, good.validation_costs)
    assert lead.low < 0.5 < lead.high < 0.52
    both = report("poor", "good")
    assert str(both).splitlines()[1].startswith("Tuned, good is better than poor: ")
    assert f"a lead of {lead} with its paired 95% confidence interval" in str(both)
    (pair,) = json.loads(both.as_json())["winners"]
    assert (pair["first"], pair["first_mean"]) == ("good", good.validation.tuned_mean)


def test_different_seeds_are_unpaired_and_different_objectives_are_not_compared():
    tune(build_design(2, 1), out="first"), tune(build_design(2, 1), seed=1, out="second")
    tune(build_design(2, 1, maximize=True), out="score"), tune(load_small_config(), out="flown")
    assert "do not differ significantly" in str(report("first", "second"))
    (row,) = report("first", "second").frame("winners").itertuples()
    assert (row.paired, row.high_lead - row.lead) == (False, pytest.approx(0.16, abs=0.03))
    assert "Tuned," not in str(report("first", "score", "flown"))


def test_the_engagements_gain_is_reported_with_the_hit_rates():
    def format_result(km, **changes):
        config = load_small_config(
            "pn-30-nf2", scenario__range_km=km, simulation__time_step_s=0.02, **changes
        )
        return str(tune(config))

    assert "so this range is not effective: hits go from 0% to 0%." in format_result(42)
    assert "little to gain: untuned, 100% of runs hit, and tuned, 100% do." in format_result(6)
    between = format_result(6, scenario__kill_radius_m=0.15, search__final=False)
    assert "little to gain" not in between
