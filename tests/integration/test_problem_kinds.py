"""Properties of every kind of problem, and of user-defined problems."""

import json
import math
import os
import pickle
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from engagement.bearings.problem import compute_crps
from kftune import (
    InputError,
    Parameter,
    Problem,
    load_config,
    load_result,
    report,
    sweep,
    track,
    tune,
)
from tests.support.helpers import (
    QUADRATIC_PROBLEM,
    ROOT,
    XY_PARAMETERS,
    compute_quadratic_cost,
    dump_deterministic_fields,
    run_until_interrupted,
)
from tests.support.problem_kinds import KINDS
from tuner.objective.invocation import EvaluationTask, FunctionInvoker
from tuner.runtime.random_streams import Purpose, Sample
from tuner.space.search_space import SearchSpace
from tuner.study import validation

every_kind = pytest.mark.parametrize("config", KINDS.values(), ids=KINDS)


@every_kind
def test_results_depend_on_the_seed_and_not_on_jobs(config):
    one = tune(config, jobs=1)
    assert all(
        dump_deterministic_fields(tune(config, jobs=jobs)) == dump_deterministic_fields(one)
        for jobs in (2, 3)
    )
    assert tune(config.changed({"simulation.seed": 1})).history != one.history


@every_kind
@pytest.mark.parametrize(
    ("stage", "fraction"), [("Searching", 0.3), ("Controls", 0.6), ("Validating", 0)]
)
def test_resumed_study_matches_an_uninterrupted_one(config, stage, fraction, stub_rendering):
    run_until_interrupted(config, stage=stage, fraction=fraction)
    resumed = tune(config, out="study")
    assert resumed.resumed_from_generation > 0
    assert (
        dump_deterministic_fields(resumed)
        == dump_deterministic_fields(tune(config))
        == dump_deterministic_fields(load_result("study"))
    )


@pytest.mark.parametrize("kind", ["engagement", "lesson", "function"])
def test_nothing_is_chosen_on_validation_runs(kind, monkeypatch):
    config = KINDS[kind]
    plain, sample = tune(config), validation.create_validation_sample
    monkeypatch.setattr(
        validation, "create_validation_sample", lambda *a: sample(*a)._replace(runs=range(3, 9))
    )
    other = tune(config)
    assert (other.parameters, other.searches[1].batches) == (
        plain.parameters,
        plain.searches[1].batches,
    )
    assert other.validation != plain.validation


def test_a_function_is_tuned_across_six_decades_and_its_gain_is_the_true_one():
    result = tune(QUADRATIC_PROBLEM)
    assert result.parameters == pytest.approx({"x": 0.3, "y": 10}, rel=0.05)
    assert result.searches[0].generations[0].genes[0] == [0, 1]
    v = json.loads(result.as_json())["validation"]
    assert v["gain_ci"][0] < 1.09 < v["gain_ci"][1] < 1.11
    assert (v["runs"], v["baseline_mean"] - v["tuned_mean"]) == (400, pytest.approx(v["gain"]))
    assert "y has the largest effect" in str(result)
    by_ga = tune(load_config(QUADRATIC_PROBLEM, {"search.method": "ga"})).parameters
    assert by_ga == pytest.approx({"x": 0.3, "y": 10}, rel=0.2)


def test_the_batched_form_gives_the_plain_forms_search():
    def compute_batch_costs(p, rngs):
        return np.transpose([compute_quadratic_cost(p, rng) for rng in rngs])

    plain, batched = (
        tune(QUADRATIC_PROBLEM),
        tune(Problem(compute_batch_costs, XY_PARAMETERS, batched=True)),
    )
    assert batched.parameters == pytest.approx(plain.parameters)
    assert batched.validation.gain == pytest.approx(plain.validation.gain)
    with pytest.raises(InputError, match=r"ndarray of shape \(2, 3\).*here \(3, 2\)"):
        tune(Problem(lambda p, rngs: compute_batch_costs(p, rngs).T, XY_PARAMETERS, batched=True))


def invert_singular_matrix(p, rng):
    return np.linalg.inv(np.zeros((2, 2)))


@pytest.mark.parametrize(
    "failure",
    [lambda *_: math.nan, lambda *_: -math.inf, lambda *_: np.ma.masked, invert_singular_matrix],
)
def test_a_run_that_fails_is_counted_and_its_candidate_cannot_win(failure):
    result = tune(
        Problem(
            lambda p, rng: failure(p, rng) if p["x"] > 0.2 else compute_quadratic_cost(p, rng),
            XY_PARAMETERS,
        )
    )
    assert 0.15 < result.parameters["x"] <= 0.2
    assert f"{result.trials[0].not_finite:,} runs of the search had a non-finite cost" in str(
        result
    )


def test_a_singular_matrix_in_a_batch_fails_only_its_own_run():
    def compute_batch_costs(p, logs):
        return np.linalg.inv(np.subtract.outer(p["x"], logs)[..., None, None])[..., 0, 0]

    calls = FunctionInvoker(
        Problem(compute_batch_costs, XY_PARAMETERS, recordings=[0.5, 1, 1], batched=True),
        SearchSpace(XY_PARAMETERS),
        0,
    )
    rows = np.array([[0.5, 1], [0, 1]])
    costs = calls(EvaluationTask(rows, Sample(Purpose.SEARCH, range(3)), [0, 1, 2])).costs
    assert costs.tolist() == [[math.inf, -2, -2], [-2, -1, -1]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Parameter(2, 1, 1.5), "wrong order"),
        (lambda: Parameter(0, 1, 1.5), "baseline outside"),
        (lambda: Parameter(0, 1, -0.5), "baseline outside"),
        (lambda: Parameter(0, 1, 0.5, log=True), "log scale through zero"),
        (lambda: Parameter(0, math.inf, 1), "high is inf"),
        (lambda: Parameter("0", 1, 1), "low is '0'"),
        (lambda: Problem(XY_PARAMETERS, compute_quadratic_cost), "needs a function"),
        (lambda: Problem(compute_quadratic_cost, {}), "needs parameters"),
        (lambda: Problem(compute_quadratic_cost, {"x": (0, 1)}), "not a name and a Parameter"),
        (
            lambda: Problem(compute_quadratic_cost, {1: XY_PARAMETERS["x"]}),
            "not a name and a Parameter",
        ),
        (
            lambda: Problem(
                compute_quadratic_cost, {str(k): XY_PARAMETERS["x"] for k in range(101)}
            ),
            "at most 100",
        ),
        (lambda: Problem(compute_quadratic_cost, XY_PARAMETERS, recordings=[]), "empty"),
        (lambda: Problem(compute_quadratic_cost, XY_PARAMETERS, recordings={"a": 1}), "is a dict"),
        (lambda: Problem(compute_quadratic_cost, XY_PARAMETERS, recordings=3), "is a int"),
        (
            lambda: tune(Problem(lambda p, rng: (1.0,), XY_PARAMETERS)),
            r"returned the tuple \(1.0,\)",
        ),
        (
            lambda: tune(Problem(lambda p, rng: None, XY_PARAMETERS)),
            "returned None.*return missing",
        ),
        (lambda: tune(QUADRATIC_PROBLEM, cost=len), "cost does not go with"),
        (lambda: tune(tune(QUADRATIC_PROBLEM).config), "has no function"),
        (lambda: load_config(QUADRATIC_PROBLEM, {"search.explain": True}), "is not a setting"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


FILE = """
from pathlib import Path
from kftune import Parameter, Problem
Path("ran").touch()
calls = iter(range(10**6))
def cost(p, rng):
    print("thinking")
    if next(calls) == 100 and Path("break").exists():
        raise EOFError("my log ended")
    return (p["x"] - 0.3 + 0.1 * rng.normal()) ** 2

{name} = Problem(cost, {{"x": Parameter(0, 1, baseline=1)}})
"""


def test_a_file_runs_only_when_it_is_named(run, stub_rendering):
    Path("mine.py").write_text(FILE.format(name="other"), encoding="utf-8")
    status, _, err = run("tune", "mine.py")
    assert (status, err) == (2, "mine.py: has no `problem`. Name one, as in mine.py:other\n")
    output = json.loads(run("tune", "mine.py:other", "--json")[1])
    assert output["parameters"]["x"] == pytest.approx(0.3, abs=0.02)
    assert output["folder"].startswith(str(Path("results/tune-mine-")))
    Path("ran").unlink()
    assert run("report", output["folder"])[0] == run("list")[0] == 0
    status, _, err = run("tune", f"{output['folder']}/config.toml")
    assert (status, "whose code a TOML file cannot hold" in err) == (2, True)
    assert not Path("ran").exists()


def test_a_users_error_shows_their_traceback_and_values_and_keeps_the_checkpoint(
    run, stub_rendering
):
    Path("mine.py").write_text(FILE.format(name="problem"), encoding="utf-8")
    Path("break").touch()
    command = "tune", "mine.py", "--out", "study", "--set", "search.budget=200", "--json"
    status, out, err = run(*command)
    trace = err[err.index("Traceback") :].splitlines()
    assert (status, out) == (1, "")
    assert 'mine.py", line 9, in cost' in trace[1]
    assert trace[-2:] == ["EOFError: my log ended", trace[-1]]
    assert trace[-1].startswith("kftune called it with {'x': 0.")
    Path("break").unlink()
    assert json.loads(run(*command)[1])["resumed_from_generation"] > 0


@pytest.mark.slow
def test_a_parameters_name_stays_text_everywhere():
    name = r"=1+$\frac{<b>σ"
    config = load_config(
        Problem(
            lambda p, rng: compute_quadratic_cost({"x": p[name], "y": 1}, rng),
            {name: XY_PARAMETERS["x"]},
        ),
        {"search.repeats": 2},
    )
    tune(config, out="odd")
    sweep("tune", config, {"simulation.seed": [1]}, out="grid")
    report("odd", "odd/../odd", out="both")
    for path in Path().rglob("*.*"):
        text = path.read_text(encoding="utf-8", errors="replace")
        assert not (path.suffix == ".csv" and ("\n=" in text or ",=" in text or text[0] == "="))
        assert not (path.suffix in (".html", ".md") and "<b>σ" in text)
        assert not (path.suffix == ".tex" and (r"\frac" in text or "σ" in text))


STATE = {"centre": 0.0}


def compute_slow_cost(p, rng):
    time.sleep(0.002)
    with Path(f"pid-{os.getpid()}").open("ab") as calls:
        calls.write(b".")
    return (p["x"] - STATE["centre"] + 0.1 * rng.normal()) ** 2


@pytest.mark.slow
def test_a_slow_function_runs_in_processes_with_current_globals(monkeypatch):
    monkeypatch.setitem(STATE, "centre", 0.6)
    config = load_config(
        Problem(compute_slow_cost, XY_PARAMETERS), {"search.budget": 1500, "validation.runs": 200}
    )
    shared = tune(config, jobs=2)
    assert {path.name for path in Path().glob("pid-*")} - {f"pid-{os.getpid()}"}
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    assert dump_deterministic_fields(shared) == dump_deterministic_fields(tune(config, jobs=1))


def test_pickled_result_prints_in_a_new_process():
    Path("best.pickle").write_bytes(pickle.dumps(result := tune(QUADRATIC_PROBLEM)))
    code = "import pickle; print(pickle.load(open('best.pickle', 'rb')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(result)


@pytest.mark.slow
def test_tuning_for_likelihood_recovers_q_and_r_and_agrees_with_scipy():
    example = runpy.run_path(str(ROOT / "examples" / "local_level.py"))
    result = tune(example["problem"])
    seasons = example["seasons"]

    def compute_loss(log_variances):
        p = dict(zip("qr", np.exp(log_variances), strict=True))
        return np.mean(
            [example["compute_negative_log_likelihood"](p, season) for season in seasons]
        )

    best = optimize.minimize(compute_loss, [0, 0], method="Nelder-Mead")
    assert list(result.parameters.values()) == pytest.approx(np.exp(best.x), rel=0.08)
    assert result.parameters == pytest.approx(
        {"q": example["TRUE_Q"], "r": example["TRUE_R"]}, rel=0.2
    )


@pytest.mark.slow
def test_the_filterpy_example_finds_its_true_q_and_r():
    result = tune(
        load_config(
            ROOT / "examples" / "constant_velocity.py",
            {"search.budget": 1200, "validation.runs": 200},
        )
    )
    assert result.parameters == pytest.approx({"q": 0.25, "r": 9}, rel=0.3)
    assert result.validation.gain_ci[0] > 0


@pytest.mark.parametrize(("error", "sigma"), [(0, 1), (3, 0.5), (-2, 4)])
def test_crps_is_its_defining_integral(error, sigma):
    below = integrate.quad(lambda x: stats.norm.cdf(x, error, sigma) ** 2, -60, 0)[0]
    above = integrate.quad(lambda x: stats.norm.sf(x, error, sigma) ** 2, 0, 60)[0]
    assert compute_crps(error, sigma) == pytest.approx(below + above)


def test_tuning_the_lessons_filter_reduces_its_nees():
    wide = {"tracker.position_sigma_km": 12, "tracker.velocity_sigma_mps": 45}
    result = tune(load_config("lesson-straight", wide))
    (rms_before, rms_after), (nees_before, nees_after) = result.measures.values()
    assert result.parameters["sigma_deg"] > 1.5
    assert result.validation.gain_ci[0] > 2
    assert nees_before > 12 > 5 > nees_after
    own = track(
        load_config("lesson-straight", wide | {"simulation.runs": 2000, "simulation.map_runs": 1})
    )
    assert rms_after < rms_before == pytest.approx(own.monte_carlo.ekf.rms_error_km, rel=0.15)
