"""Functions that diverge, fail, change their arguments or hide their noise."""

import copy
import math
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kftune import InputError, Parameter, Problem, load_config, tune
from tests.support.helpers import (
    QUADRATIC_PROBLEM,
    XY_PARAMETERS,
    compute_quadratic_cost,
    dump_deterministic_fields,
    load_small_config,
    run_until_interrupted,
)
from tuner.likelihood.factory import create_objective
from tuner.objective.introspection import Irreproducibility
from tuner.objective.recordings import hash_recordings, select_copy_function

pytestmark = pytest.mark.usefixtures("stub_rendering")

X = {"x": Parameter(0, 1, baseline=0.9)}
RECORDINGS = list(np.random.default_rng(0).normal(0.3, 0.1, (30, 20)))


def compute_mse(p, series):
    return float(np.mean((p["x"] - series) ** 2))


def compute_lms_error(p, rng):
    """Return the MSE of a one-tap LMS filter. A step over about 0.67 diverges in mean square."""
    inputs, tap, total = rng.normal(size=200), 0.0, 0.0
    targets = inputs * rng.normal(0, 0.022, 200).cumsum() + rng.normal(0, 0.3, 200)
    for sample, target in zip(inputs.tolist(), targets.tolist(), strict=True):
        error = target - tap * sample
        tap, total = tap + p["step"] * error * sample, total + error * error
    return total / 200


@pytest.mark.parametrize(("seed", "baseline"), [(0, 1.5), (1, 1.5), (2, 3.5)])
def test_a_diverging_baseline_gives_a_significant_gain(seed, baseline):
    best = tune(
        Problem(compute_lms_error, {"step": Parameter(1e-3, 4, baseline, log=True)}), seed=seed
    )
    assert best.parameters["step"] == pytest.approx(0.07, rel=0.25)
    assert best.validation.baseline_mean > 100
    assert best.validation.conclusion == "Tuning lowers the mean cost."


def test_intermittent_baseline_failures_are_not_excluded():
    def compute_cost(p, rng):
        return math.nan if rng.random() < 0.05 and p["x"] > 0.8 else (p["x"] - 0.3) ** 2

    best = tune(Problem(compute_cost, X))
    v = best.validation
    assert (10 < v.baseline_not_finite < 35, v.tuned_not_finite, v.set_aside) == (True, 0, 0)
    assert "Tuning lowers the failure rate" in str(best)
    assert "better on 400 runs, and worse on 0" in str(best)


@pytest.mark.parametrize("index", [0, 7, 29])
def test_a_recording_that_fails_for_everything_is_named_before_any_search(index):
    recordings, stages = copy.deepcopy(RECORDINGS), []
    recordings[index][3] = math.nan
    with pytest.raises(InputError, match=rf"no finite cost on recordings\[{index}\], for any"):
        tune(
            Problem(compute_mse, X, recordings=recordings),
            progress=lambda stage, *_: stages.append(stage),
        )
    assert not any("Searching" in stage for stage in stages)


def test_a_recording_that_fails_only_some_values_is_kept():
    def compute_cost(p, index):
        return math.nan if index == 4 and p["x"] > 0.32 else compute_mse(p, RECORDINGS[index])

    best = tune(Problem(compute_cost, X, recordings=range(30)))
    assert best.parameters["x"] == pytest.approx(0.3, abs=0.02)
    assert best.validation.baseline_not_finite == 1


def test_a_nan_in_the_only_series_is_reported_with_its_step():
    series = np.concatenate(RECORDINGS)
    series[77] = math.nan
    with pytest.raises(InputError, match="step 77 is not finite"):
        tune(Problem(lambda p, rng: (p["x"] - series) ** 2, X))
    best = tune(Problem(lambda p, rng: np.ma.masked_invalid((p["x"] - series) ** 2), X))
    assert best.parameters["x"] == pytest.approx(np.nanmean(series), rel=1e-3)


@pytest.mark.parametrize(
    ("failure_rate", "options"), [(0.02, {}), (0.2, {}), (0.05, {"method": "ga"})]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_run_that_fails_for_every_candidate_is_excluded_and_counted(failure_rate, options, seed):
    def compute_cost(p, rng):
        return math.nan if rng.random() < failure_rate else compute_quadratic_cost(p, rng)

    best = tune(Problem(compute_cost, XY_PARAMETERS), seed=seed, **options)
    v = best.validation
    assert best.parameters == pytest.approx({"x": 0.3, "y": 10}, rel=0.25)
    assert (v.runs + v.set_aside, v.set_aside) == (400, pytest.approx(400 * failure_rate, rel=0.9))
    assert v.gain_ci[0] > 1
    assert f"and {v.set_aside} of validation's" in str(best)
    assert np.isinf(best.validation_costs).sum() == v.set_aside


def compute_mutating_cost(p, z):
    z[z > p["x"]] = p["x"]
    return float(np.mean((z - 0.3) ** 2) + (p["x"] - 0.35) ** 2)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (np.array, lambda z: z),
        (lambda z: pd.DataFrame({"h": z}), lambda frame: frame["h"]),
        (lambda z: {"h": [z.copy()]}, lambda series: series["h"][0]),
    ],
)
def test_a_function_that_changes_its_recording_gets_a_copy(wrap, unwrap):
    def mutate_recording(p, series):
        if isinstance(series, pd.DataFrame):
            series["h"] = series["h"].clip(upper=p["x"])
            return compute_mutating_cost(p, series["h"].to_numpy().copy())
        return compute_mutating_cost(p, unwrap(series))

    recordings = [wrap(z) for z in RECORDINGS[:2]]
    best = tune(Problem(mutate_recording, X, recordings=recordings), max_calls=150)
    reference = Problem(
        lambda p, z: compute_mutating_cost(p, z.copy()), X, recordings=RECORDINGS[:2]
    )
    assert best.parameters == tune(reference, max_calls=150).parameters != {"x": 0.9}
    assert np.array_equal([unwrap(series) for series in recordings], RECORDINGS[:2])


@pytest.mark.slow
@given(
    st.recursive(
        st.floats(allow_nan=False) | st.integers() | st.text(max_size=3) | st.none(),
        lambda item: st.lists(item) | st.tuples(item) | st.dictionaries(st.text(), item),
    )
)
def test_a_copy_is_equal_shares_no_list_and_has_the_same_digest(recording):
    def clear_containers(value):
        if isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                clear_containers(item)
            getattr(value, "clear", list)()

    original, duplicate = copy.deepcopy(recording), select_copy_function(recording)(recording)
    assert (duplicate, hash_recordings([duplicate])) == (recording, hash_recordings([recording]))
    clear_containers(duplicate)
    assert recording == original


@pytest.mark.slow
def test_a_cost_that_mutates_its_flights_does_not_change_the_miss():
    def compute_miss_cm(runs):
        runs.miss_m[:] *= 100
        return runs.miss_m.mean()

    v = tune(load_small_config(), cost=compute_miss_cm).validation
    assert v.on_cost.baseline_mean == pytest.approx(100 * v.untuned_mean_m)


def compute_cost_and_restore_rng(p, rng):
    state = rng.bit_generator.state
    cost, rng.bit_generator.state = compute_quadratic_cost(p, rng), state
    return cost


@pytest.mark.parametrize(
    "function",
    [
        compute_cost_and_restore_rng,
        lambda p, rng: compute_quadratic_cost(p, copy.deepcopy(rng)),
        lambda p, rng: compute_quadratic_cost(p, rng.spawn(1)[0]),
        lambda p, rng: 1e3 if p["x"] == 0 else compute_quadratic_cost(p, rng),
        lambda p, rng: compute_quadratic_cost(
            p, rng if abs(p["x"] - 0.3) < 0.1 else np.random.default_rng(0)
        ),
    ],
)
def test_noise_is_found_in_what_the_function_returns(function):
    best = tune(Problem(function, XY_PARAMETERS))
    assert (best.noiseless, best.validation.runs, best.notes) == (False, 400, [])
    assert best.parameters["y"] == pytest.approx(10, rel=0.05)


def test_a_cost_of_0_or_1_from_elsewhere_is_never_taken_for_noiseless():
    problem = Problem(lambda p, rng: float(np.random.random() < 0.5 * p["x"]), X)
    for seed in range(40):
        np.random.seed(seed)
        objective = create_objective(problem, seed, 20)
        assert not objective.spec.is_noiseless
        assert objective.probe.irreproducibility is Irreproducibility.GLOBAL_RNG


def test_seeding_the_global_generator_repeats():
    def compute_cost(p, rng):
        np.random.seed(rng.integers(2**32))
        return float(np.random.random() < p["x"])

    assert create_objective(Problem(compute_cost, X), 0, 20).spec.is_reproducible


class Smoother:
    level = 0.0


SMOOTHER = Smoother()


def compute_stateful_cost(p, rng):
    SMOOTHER.level += 0.1 * (rng.normal(5) - SMOOTHER.level)
    return (p["x"] - SMOOTHER.level) ** 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (compute_stateful_cost, "each call changes `SMOOTHER`"),
        (lambda p, rng: compute_stateful_cost(p, rng), "each call changes `SMOOTHER`"),
        (lambda p, rng: p["x"] + np.random.normal(), "draws from np.random"),
        (lambda p, rng: 1e7 + p["x"] + 1e-3 * random.random(), "draws from np.random or random"),
        (lambda p, rng: p["x"] + np.random.default_rng().normal(), "either keeps .* or takes"),
    ],
)
def test_an_irreproducible_function_is_reported_with_the_cause(function, reason):
    SMOOTHER.level = 0.0
    random.seed(0)  # One pair of draws in 50 differs by less than the rounding tolerance at 1e7.
    (note,) = tune(Problem(function, X), max_calls=40, out="study").notes
    assert re.search(f"{reason}.*cannot be repeated", note)
    with pytest.raises(InputError, match=reason):
        tune(Problem(function, X), max_calls=40, out="study")


def test_a_function_without_noise_is_searched_once_a_candidate_and_gets_no_interval():
    calls, stages = [], {}

    def record_call(p, rng):
        calls.append(tuple(p.values()))
        return compute_quadratic_cost(p, np.random.default_rng(0))

    best = tune(
        Problem(record_call, XY_PARAMETERS),
        progress=lambda stage, *_: stages.setdefault(stage, len(calls)),
    )
    assert set(Counter(calls[stages["Searching"] : stages["Validating"]]).values()) == {1}
    assert (best.validation.gain_ci, best.noiseless) == (None, True)
    assert best.validation.tuned_mean == pytest.approx(0, abs=1e-8)
    assert "is deterministic" in str(best)


def test_a_batch_that_draws_for_each_candidate_is_paired_and_reuses_its_result():
    def compute_batch(p, rngs):
        noise = np.transpose([rng.normal(size=len(p["x"])) for rng in rngs])
        return (p["x"][:, None] - 0.3 + 0.1 * noise) ** 2 + np.log10(p["y"][:, None] / 10) ** 2

    first, again = (
        tune(Problem(compute_batch, XY_PARAMETERS, batched=True), out="study") for _ in range(2)
    )
    assert (again.stored, "one at a time" in again.notes[0]) == (True, True)
    assert first.parameters == pytest.approx(tune(QUADRATIC_PROBLEM).parameters)


@pytest.mark.slow
def test_numpys_error_settings_hold_in_other_processes():
    def compute_cost(p, rng):
        try:
            return compute_quadratic_cost(p, rng) + 0 / np.float64(1e200) ** 2
        except FloatingPointError:
            return 2 * compute_quadratic_cost(p, rng)

    with np.errstate(over="raise"):
        serial, parallel = (
            tune(Problem(compute_cost, XY_PARAMETERS), max_calls=60, jobs=jobs) for jobs in (1, 2)
        )
    assert dump_deterministic_fields(serial) == dump_deterministic_fields(parallel)
    assert serial.validation.baseline_mean > 2


@pytest.mark.slow
def test_another_process_that_gives_other_numbers_stops_the_study():
    import os

    parent_pid = os.getpid()
    with pytest.raises(InputError, match="other numbers in another process"):
        tune(
            Problem(
                lambda p, rng: compute_quadratic_cost(p, rng) + (os.getpid() != parent_pid),
                XY_PARAMETERS,
            ),
            jobs=2,
        )


def test_a_slow_study_notes_what_jobs_would_save(monkeypatch):
    assert not tune(QUADRATIC_PROBLEM, max_calls=60).notes
    monkeypatch.setattr("tuner.objective.dispatch.SLOW_STUDY_SECONDS", 0)
    monkeypatch.setattr("tuner.runtime.parallel.workers._count_cores", lambda: 4)
    assert "jobs=4 would share it" in str(tune(QUADRATIC_PROBLEM, max_calls=60))
    assert not tune(QUADRATIC_PROBLEM, max_calls=60, jobs=1).notes


@pytest.mark.parametrize("finished", [True, False])
def test_a_large_constant_in_the_cost_hides_no_change(finished):
    scale = [1.0]
    problem = Problem(lambda p, rng: 1e7 + scale[0] * compute_quadratic_cost(p, rng), XY_PARAMETERS)
    (tune if finished else run_until_interrupted)(problem, out="study")
    scale[0] = 1.3
    with pytest.raises(InputError, match="has changed"):
        tune(problem, out="study")


def test_stored_work_is_checked_in_a_few_calls_and_any_edit_to_a_recording_is_noticed():
    calls, recordings = [], copy.deepcopy(RECORDINGS)

    def count_calls(p, series):
        calls.append(1)
        return 1e7 + compute_mse(p, series)

    config = load_config(Problem(count_calls, X, recordings=recordings), {"search.budget": 300})
    tune(config, out="study")
    calls.clear()
    assert (tune(config, out="study").stored, len(calls) <= 12) == (True, True)
    for index in (0, 13, 29):
        recordings[index][5] += 1e-9
        with pytest.raises(InputError, match=r"problem\.data"):
            tune(config, out="study")
        recordings[index][5] = RECORDINGS[index][5]


def test_an_edit_to_a_recording_that_is_only_named_is_noticed():
    paths = [Path(f"{day}.npy") for day in range(12)]
    for path, series in zip(paths, RECORDINGS, strict=False):
        np.save(path, series)
    problem = Problem(lambda p, path: 1e7 + compute_mse(p, np.load(path)), X, recordings=paths)
    tune(problem, max_calls=200, out="study")
    for path, series in zip(paths, RECORDINGS, strict=False):
        np.save(path, 1.3 * series)
        with pytest.raises(InputError, match="has changed"):
            tune(problem, max_calls=200, out="study")
        np.save(path, series)
    assert tune(problem, max_calls=200, out="study").stored


@pytest.mark.parametrize(
    ("recording", "covers_all_data"),
    [
        (0.5, True),
        (RECORDINGS[0], True),
        (list(range(8)), True),
        ((RECORDINGS[0], {"t": RECORDINGS[1].tolist()}), True),
        (pd.DataFrame({"h": RECORDINGS[0], "site": "a"}), True),
        (pd.Series(RECORDINGS[0]), True),
        (np.ma.masked_greater(RECORDINGS[0], 0.3), True),
        (3, False),
        ((10, 20), False),
        ({"path": "a.csv", "offset": 0.5}, False),
        (Smoother(), False),
    ],
)
def test_a_digest_reports_whether_it_covers_all_the_data(recording, covers_all_data):
    assert hash_recordings([recording])[1] == covers_all_data
    assert hash_recordings([recording])[0] not in (
        hash_recordings([recording, recording])[0],
        hash_recordings([RECORDINGS[2]])[0],
    )
