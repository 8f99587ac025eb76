"""The sensitivity profile, and its summary: convergence, ridges and parameter importance."""

import math

import numpy as np
import pytest

from experiments.commands.tune.search_charts import build_profile_chart
from kftune import Choice, Covariance, Parameter, Problem, load_config, tune
from tests.support.search_helpers import (
    VectorizedObjective,
    compute_noisy_quadratic,
    make_rare_failure_cost,
)
from tuner.methods import METHODS, Method
from tuner.methods.context import SearchOutcome
from tuner.methods.history import SearchState
from tuner.runtime.parallel.workers import Workers
from tuner.study.sensitivity import compute_profile, compute_profile_size, profile_winner

UNIT = Parameter(0, 1, 0.5)
VARIANCE = Parameter(1e-3, 1e3, 1, log=True)


def test_the_profile_moves_one_parameter_at_a_time():
    def compute_cost(x, rng):
        return 5 * (x[:, 0] - 0.2) ** 2 + np.log10(x[:, 1]) + (x[:, 2] - 3) ** 2 + x[:, 3] ** 2

    parameters = {
        "a": Parameter(0, 1, 0.6),
        "b": Parameter(1, 1e4, 1, log=True),
        "count": Parameter(1, 5, 3, integer=True),
        "kind": Choice(list("xyz"), "x"),
    }
    a, b, count, kind = compute_profile(
        VectorizedObjective(compute_cost, parameters, recording_count=1),
        [0.2, 1, 3, 0],
        1,
        Workers(),
    )
    assert a.values == pytest.approx([0, 0.1, 0.2, 0.25, 0.3, 0.5, 0.6, 0.75, 1])
    assert a.costs == pytest.approx([5 * (x - 0.2) ** 2 for x in a.values])
    assert b.costs == pytest.approx([0, 0.4, 1, 2, 3, 4])
    assert (count.values, kind.values) == ([1, 2, 3, 4, 5], [0, 1, 2])
    assert [item.rise for item in (a, b, count, kind)] == pytest.approx([0.05, 0.4, 1, 4])
    assert (a.most, b.most, a.gain, a.exact) == pytest.approx((3.2, 4, 0.8, True))


@pytest.mark.parametrize("max_runs", [None, 1, 12])
@pytest.mark.parametrize("budget", [None, 100, 3_000])
def test_the_profile_keeps_to_its_size(max_runs, budget):
    problem = VectorizedObjective(
        compute_noisy_quadratic,
        dict.fromkeys("abc", Parameter(0.1, 1, 0.5)),
        recording_count=max_runs,
    )
    runs, simulations = compute_profile_size(problem.spec, budget)
    slices = compute_profile(problem, [0.9, 0.8, 0.7], runs, Workers(), improve=True)
    assert 0.7 * simulations <= problem.call_count <= simulations <= 0.06 * (budget or 10_000)
    assert bool(slices) == (budget != 100)


def test_a_profile_through_failures_and_divergence_has_no_nan():
    def compute_cost(x, rng):
        return np.where(x[:, 0] > 0.55, math.nan, np.exp(709 * x[:, 1]) * rng.uniform(0.5, 2))

    first, second = compute_profile(
        VectorizedObjective(compute_cost, 2), [0.5, 0.0], 12, Workers(), improve=True
    )
    assert (first.rise, first.most) == (math.inf, math.inf)
    assert 1e307 < second.costs[-1] < math.inf


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_better_point_in_the_profile_becomes_the_answer(noise, monkeypatch):
    def propose_one_point(context):
        yield np.array([[0.9, 0.1]])
        return SearchOutcome(converged=True)

    def compute_cost(p, rng):
        return (p["x"] - 0.5) ** 2 + (p["y"] - 0.1) ** 2 + (noise and noise * rng.normal())

    monkeypatch.setitem(METHODS, "lazy", Method("lazy", propose_one_point))
    best = tune(Problem(compute_cost, dict.fromkeys("xy", Parameter(0, 1, 1))), method="lazy")
    assert (best.parameters, best.converged) == ({"x": 0.5, "y": 0.1}, False)
    assert best.validation.gain == pytest.approx(0.5**2 + 0.9**2)
    assert "The profile found a better value of x, and the result includes it." in format_summary(
        best
    )


def test_the_profiles_few_runs_do_not_overrule_a_search_that_saw_rare_extreme_costs_or_the_ga():
    problem = VectorizedObjective(make_rare_failure_cost(probability=0.001), 1)
    for converged in (True, None):
        state = SearchState(
            method="", repeat=0, generations=[], seconds=0, winner=(1, [0.6]), converged=converged
        )
        assert profile_winner(problem, state, 12, Workers())[1] == state


def format_summary(result):
    return " ".join(result.page().summary)


def compute_rosenbrock(p, rng):
    a, b, c = p.values()
    return 100 * (b - a * a) ** 2 + 100 * (c - b * b) ** 2 + (1 - a) ** 2


def test_the_summary_says_when_it_has_not_converged_and_what_to_raise():
    problem = Problem(compute_rosenbrock, dict.fromkeys("abc", Parameter(-2, 2, -1)))
    short = tune(load_config(problem, {"search.budget": 50}))
    assert "has not converged, so better values may exist. Raise search.budget." in format_summary(
        short
    )
    assert "Raise max_calls." in format_summary(tune(problem, max_calls=60))
    assert "converged" not in format_summary(tune(problem))


def compute_rms_error(p, rng):
    """A steady gain depends on q / r alone."""
    ratio = p["q"] / p["r"]
    gain = (math.sqrt(ratio**2 + 4 * ratio) - ratio) / 2
    process_noise, measurement_noise = rng.chisquare(30, 2) / 30
    return math.sqrt(
        (0.1 * process_noise * (1 - gain) ** 2 + measurement_noise * gain**2) / (gain * (2 - gain))
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_ridge_is_named(seed):
    problem = Problem(
        lambda p, rng: compute_rms_error(p, rng) + (p["x"] - 0.3) ** 2 / 10,
        {"q": VARIANCE, "x": Parameter(0.1, 1, 1), "r": Parameter(0.01, 100, 1, log=True)},
    )
    summary = format_summary(best := tune(problem, seed=seed))
    chart = build_profile_chart(best.profile, best.space.coordinates, best.parameters, "cost", str)
    assert chart.caption.endswith("the minimum moves with the others: q, r.")
    assert "The values of q and r lie on a ridge" in summary
    assert "with their ratio fixed" in summary
    assert "q and r have the largest effects, tied within sampling error" in summary


def test_a_product_and_a_common_scale_are_ridges_and_a_bowl_is_not():
    def tune_and_summarize(compute_cost, parameters):
        return format_summary(tune(Problem(lambda p, rng: compute_cost(*p.values()), parameters)))

    factors = dict.fromkeys("abc", Parameter(0.8, 1.2, 1))
    product = tune_and_summarize(lambda a, b, c: (a * b - 1.1) ** 2 + (c - 0.9) ** 2 / 9, factors)
    assert "a and b lie on a ridge: near the optimum, the cost is nearly constant" in product
    assert "product fixed" in product
    assert "ridge" not in tune_and_summarize(
        lambda a, b, c: (a - 1) ** 2 + (b - 1) ** 2 + 0 * c, factors
    )

    def compute_scale_free_cost(Q, r):
        return np.sum(np.log(Q.diagonal() / r / [3, 0.2]) ** 2)

    scales = tune_and_summarize(
        compute_scale_free_cost, {"Q": Covariance(np.eye(2)), "r": VARIANCE}
    )
    assert "Q[0,0], Q[1,1] and r lie on a ridge" in scales


def test_an_exact_tie_on_the_bounds_has_no_first():
    factors = dict.fromkeys("abc", Parameter(0.8, 1.2, 1))
    problem = Problem(lambda p, rng: -p["a"] * p["b"] * rng.uniform(1, 2) + p["c"] / 9, factors)
    assert (
        "Near the optimum, a and b have the largest effects, tied within sampling error."
        in format_summary(tune(problem))
    )


def test_only_what_is_idle_over_its_whole_range_hardly_matters():
    def compute_cost(p, rng):
        return 10 * (p["switch"] < 0.3) + (p["x"] - rng.normal(0.3, 0.01)) ** 2 + 1e-6 * p["idle"]

    parameters = {"switch": Parameter(0, 1, 0), "x": UNIT, "idle": UNIT}
    summary = format_summary(tune(Problem(compute_cost, parameters)))
    assert "negligible effect over their range, on 16 runs: idle." in summary
    assert "negligible" not in format_summary(
        tune(load_config(Problem(compute_cost, parameters), {"search.budget": 3_000}))
    )


def test_a_parameter_whose_effect_the_profile_missed_is_not_called_idle():
    def compute_cost(p, rng):
        return 1e4 * (rng.random() < 0.02 and p["guard"] < 0.3) + (p["x"] - 0.3) ** 2

    results = (
        tune(Problem(compute_cost, {"guard": Parameter(0, 1, 0), "x": UNIT}), seed=k)
        for k in range(4)
    )
    outcomes = [(item.profile[0].most, format_summary(item)) for item in results]
    assert min(max_runs for max_runs, _ in outcomes) == 0
    assert not any("negligible" in summary for _, summary in outcomes)


def test_the_charts_show_progress_options_and_factors_with_the_users_sign():
    def compute_score(p, rng):
        return 3 * (p["kind"] == "b") - math.log10(p["R"][0, 0] / 100) ** 2 + rng.normal()

    parameters = {"kind": Choice(["a", "b"], "a"), "R": Covariance(1)}
    best = tune(Problem(compute_score, parameters, maximize=True))
    charts = {chart.name: chart.data for chart in best.page().charts}
    progress, slices = charts["convergence"]["cost"], charts["profile"]
    assert progress[-1] - progress[0] == pytest.approx(3 + 4, abs=0.01)
    assert list(slices["value"][:3]) == ["a", "b", pytest.approx(1e-12)]
    assert slices["cost"][1] - slices["cost"][0] == pytest.approx(3)


@pytest.mark.parametrize("final", [True, False])
def test_the_convergence_chart_says_when_a_final_follows_it(final):
    problem = Problem(lambda p, rng: (p["x"] - rng.normal(1)) ** 2, {"x": Parameter(-5, 5, -3)})
    best = tune(load_config(problem, {"search.final": final}))
    (caption,) = (chart.caption for chart in best.page().charts if chart.name == "convergence")
    assert ("ends before the final" in caption) == final
