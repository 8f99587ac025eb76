"""Tuning the engagement: the paper's numbers, custom costs, cut-off runs and explanations."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import Noise
from engagement.problem import FactorProblem
from kftune import InputError, load_config, load_result, sweep, tune
from tests.support.helpers import QUADRATIC_PROBLEM, ROOT, load_small_config
from tuner.methods import METHODS, Method
from tuner.methods.evaluators import FixedRunsEvaluator
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose
from tuner.statistics.confidence_intervals import compute_paired_gain


def simulate_misses(config, genes, purpose, runs, **cases):
    return simulate_flights(
        config, Cases.from_model(config, genes=genes, **cases), Noise(0, purpose, runs)
    ).miss_m


def test_the_papers_procedure_gives_the_search_that_format_1_stored():
    stored = load_result(ROOT / "tests/fixtures/format-1/tune")
    assert not stored.config.search.final
    actual = tune(stored.config)
    for computed, expected in zip(actual.searches, stored.searches, strict=True):
        assert np.concatenate([g.genes for g in computed.generations]) == pytest.approx(
            np.concatenate([g.genes for g in expected.generations]), abs=1e-12
        )
        assert computed.history == pytest.approx(expected.history, abs=1e-6)
    assert actual.factors == stored.factors
    assert actual.validation.gain_m == pytest.approx(stored.validation.gain_m, abs=1e-6)


def test_cost_is_the_mean_miss_and_equivalent_candidates_are_simulated_once():
    config, genes = (
        load_small_config(),
        np.array([[0.8, 0.9, 1.1, 1.2], [1.1, 1.2, 0.8, 0.9], [1, 1, 1, 1]]),
    )
    runs = simulate_flights(
        config, Cases.from_model(config, genes=genes), Noise(0, Purpose.SEARCH, 5, 2)
    )
    problem = FactorProblem(config)
    FixedRunsEvaluator(problem, 0, Workers()).evaluate(genes)
    scored = FixedRunsEvaluator(problem, 2, Workers()).evaluate(genes)
    assert scored.costs == runs.miss_m.mean(axis=1).tolist()
    assert (scored.simulations, scored.steps) == (10, runs.steps[1:].sum())


def test_validation_is_paired_and_its_gain_has_the_correct_sign():
    config = load_small_config()
    result = tune(config)
    genes = [[1] * 4, np.ravel(list(result.factors.values()))]
    untuned, tuned = simulate_misses(config, genes, Purpose.VALIDATION, 200)
    v = result.validation
    assert (v.untuned_mean_m, v.tuned_mean_m) == (untuned.mean(), tuned.mean())
    assert (v.untuned_hit_share, v.tuned_hit_share) == (np.mean(untuned < 5), np.mean(tuned < 5))
    assert v.interval == compute_paired_gain(untuned, tuned)
    assert result.frame("validation").set_index("filter").mean_miss_m.to_dict() == {
        "untuned": untuned.mean(),
        "tuned": tuned.mean(),
    }
    assert "Gain in mean miss at 6 km" in str(result)
    assert [s.range_km for s in result.shorter_ranges] == [0.6, 2.4, 4.2]
    assert result.shorter_ranges[1].validation.interval == compute_paired_gain(
        *simulate_misses(config, genes, Purpose.VALIDATION, 200, range_km=2.4)
    )


@pytest.mark.slow
def test_default_result_is_no_worse_than_untuned_where_the_papers_is():
    config = load_config("pn-30-nf4", {"ga.generations": 10})
    results = [tune(config.changed({"search.final": final})).factors for final in (False, True)]
    genes = [[1] * 4, *(np.ravel(list(factors.values())) for factors in results)]
    untuned, paper_result, default = simulate_misses(config, genes, Purpose.FIT, 1000).mean(axis=1)
    assert default <= 1.1 * untuned < paper_result


def test_untuned_filter_is_returned_if_no_candidate_improves_on_it():
    result = tune(load_small_config(), cost=lambda runs: runs.miss_m.size)
    assert result.factors == {"closing_velocity": (1, 1), "los_rate": (1, 1)}
    assert "No candidate improved on the untuned filter in the final selection" in str(result)


@pytest.mark.parametrize("value", [math.nan, -math.inf, None, "1", (1, 2), np.ones(2)])
def test_non_numeric_cost_is_rejected(value):
    with pytest.raises(InputError, match="the cost function returned"):
        tune(load_small_config(), cost=lambda runs: value)


def test_custom_cost_is_minimized_named_and_validated_with_the_miss():
    def compute_max_miss(runs):
        assert runs.miss_m.shape == (5,)
        return np.array(-runs.miss_m.max())

    config = load_small_config(ga__generations=10, ga__population=16)
    result = tune(config, cost=compute_max_miss)
    assert result.validation.conclusion == "Tuning makes the mean miss worse."
    assert "Tuning lowers the cost compute_max_miss." in str(result)
    genes = [[1] * 4, np.ravel(list(result.factors.values()))]
    groups = -simulate_misses(config, genes, Purpose.VALIDATION, 200).reshape(2, 40, 5).max(axis=2)
    assert result.cost_validation.interval == compute_paired_gain(*groups)


def test_cost_is_loaded_from_a_file_and_changes_the_study_id(run, stub_rendering):
    Path("costs.py").write_text(
        "def compute_max_miss(runs):\n    return runs.miss_m.max()\n", encoding="utf-8"
    )

    def compute_max_miss(runs):
        return runs.miss_m.max()

    first = tune(load_small_config(), cost=compute_max_miss, out="first")
    status, _, err = run("tune", "first/config.toml")
    assert (status, "--cost (compute_max_miss)" in err) == (2, True)
    with pytest.raises(InputError, match="--cost"):
        sweep("tune", first.config, {"ga.bits": [3]})
    second_result = json.loads(
        run("tune", "first/config.toml", "--cost", "costs.py:compute_max_miss", "--json")[1]
    )
    assert (second_result["history"], second_result["cost"], second_result["record"]["id"]) == (
        first.history,
        "compute_max_miss",
        first.record.id,
    )


def test_no_gain_is_reported_with_cut_off_runs():
    config = load_small_config(simulation__time_limit_s=3, search__explain=True)
    result = tune(config)
    assert math.isnan(result.validation.gain_m)
    assert result.validation.cut_off == 400
    assert result.trials[0].cut_off == result.simulations
    assert "cut off" in str(result)
    assert not any(phrase in str(result) for phrase in ("lowers", "Gain in", " gains ", "largest"))
    (cell,) = sweep("tune", config, {"ga.bits": [3]}).cells
    assert (cell.results["gain_m"], cell.results["tuned_mean_m"], cell.results["cut_off"]) == (
        None,
        None,
        400,
    )


def test_controls_get_each_repeats_simulations_and_the_best_repeat_is_the_headline():
    config = load_small_config(
        "dg-180-nf2", search__repeats=3, search__controls=["random", "cmaes"], search__final=False
    )
    result = tune(config)
    assert len({tuple(s.history) for s in result.searches}) == 9
    assert [t.simulations for t in result.trials] == [t.simulations for t in result.trials[:3]] * 3
    assert [(t.method, t.repeat) for t in result.trials[2:4]] == [("ga", 2), ("random", 0)]
    chosen = simulate_misses(
        config, [s.best[1] for s in result.searches[:3]], Purpose.SELECTION, 200
    ).mean(axis=1)
    assert result.winner == chosen.argmin() != chosen.argmax()
    assert result.factors == result.trials[result.winner].factors


def test_progress_rises_to_one_over_all_repeats_and_names_the_best_cost():
    progress_calls = []
    config = load_small_config(search__repeats=2, search__final=False)
    result = tune(config, jobs=1, progress=lambda *report: progress_calls.append(report))
    _, fractions, remarks = zip(*(s for s in progress_calls if s[0] == "Searching"), strict=True)
    assert sorted(set(fractions)) == [k / 8 for k in range(9)]
    assert (fractions[-1], remarks[-1]) == (1, f"best cost {result.trials[1].search_cost:.4g}")


def test_control_budget_covers_a_candidate_and_the_baseline():
    config = load_config(QUADRATIC_PROBLEM, {"search.budget": 30, "search.controls": ["random"]})
    assert tune(config).trials[1].simulations == 2 * config.simulation.runs


def test_user_defined_method_is_run_and_verified_like_a_function(monkeypatch, stub_rendering):
    def propose_fixed(fraction):
        def propose(brief):
            while True:
                yield np.full((1, len(brief.baseline)), fraction)

        monkeypatch.setitem(METHODS, "mine", Method("my method", propose))

    propose_fixed(0.25)
    config = load_small_config(search__method="mine", search__final=False)
    assert tune(config, out="mine").factors["los_rate"] == pytest.approx((0.9, 0.9))
    assert tune(config, out="mine").stored
    propose_fixed(0.75)
    with pytest.raises(InputError, match="proposes other candidates"):
        tune(config, out="mine")
    monkeypatch.delitem(METHODS, "mine")
    assert load_result("mine").trials[0].label == "my method"


def test_pn_is_explained_by_a_landscape_and_a_constant_n():
    config = load_small_config(search__explain=True, ga__generations=8)
    actual = tune(config).explanation
    first, second = actual.landscape.products[3], actual.landscape.products[17]
    corner = simulate_flights(
        config, Cases.from_model(config, genes=[first, second, 1, 1]), Noise(0, Purpose.SEARCH, 5)
    )
    assert actual.landscape.costs[17][3] == corner.miss_m.mean()
    diagonal = np.diagonal(actual.landscape.costs)
    assert actual.constant.navigation_constant == 5 * actual.landscape.products[diagonal.argmin()]
    constant = config.changed({"guidance.navigation_constant": actual.constant.navigation_constant})
    simulated = simulate_flights(
        constant, Cases.from_model(constant), Noise(0, Purpose.VALIDATION, 200)
    )
    assert actual.constant.validation.tuned_mean_m == pytest.approx(simulated.miss_m.mean())
    gain = actual.constant.validation.gain_m
    assert actual.constant.share_of_gain.value == pytest.approx(
        gain / (gain + actual.constant.tuned_ahead_m.value)
    )


def test_dg_is_explained_by_each_factors_sensitivity():
    config = load_small_config("dg-180-nf2", search__explain=True)
    result = tune(config)
    row = result.explanation.sensitivities[3]
    assert (row.factor, row.half) == ("target_lead_angle", "second")
    genes = np.tile(np.ravel(list(result.factors.values())), (2, 1))
    genes[:, 3] += [-0.05, 0.05]
    low, high = simulate_flights(
        config, Cases.from_model(config, genes=genes), Noise(0, Purpose.VALIDATION, 200)
    ).miss_m
    assert row.change_m.value == pytest.approx(np.mean(high - low))
    assert row.change_m.low < row.change_m.value < row.change_m.high
