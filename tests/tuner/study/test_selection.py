"""Final selection by successive halving."""

import math

import numpy as np
import pytest
from scipy import stats

from tests.support.helpers import StubObjective
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample
from tuner.study.selection import _select_survivors, compute_paired_z_score, run_successive_halving

INF = math.inf


def run_final(costs, budget=1200, noise=0.0, **options):
    """Run a final on candidates with mean `costs`, and a baseline at 0.5 whose cost is 1."""
    table = {0.5: 1.0} | costs

    def compute_cost(x, purpose, run):
        return table[x] + noise * (-1) ** (run + round(100 * x))

    objective = StubObjective(compute_cost, **options)
    result = run_successive_halving(objective, [[x] for x in costs], 4, budget, Workers())
    return objective, result and result[0], result and result[0].genes[result[1]][0]


def test_the_best_finalist_wins_on_selection_runs_of_its_own():
    objective, final, winner = run_final({0.1: 0.9, 0.2: 0.3, 1.0: 0.6})
    assert winner == 0.2
    assert final.genes == [[0.1], [0.2], [1.0], [0.5]]
    assert final.costs == pytest.approx([0.9, 0.3, 0.6, 1])
    assert objective.call_log == [
        ([0.1, 0.2, 1.0, 0.5], Sample(Purpose.SELECTION, range(75), 5)),
        ([0.2, 0.5], Sample(Purpose.SELECTION, range(75, 225), 5)),
    ]
    assert final.runs_each == [75, 225, 75, 225]
    assert (final.simulations, final.steps, final.cut_off, final.not_finite) == (600, 6000, 1, 0)


def test_the_baseline_wins_unless_a_finalist_beats_it():
    assert run_final({0.1: 1.2, 0.2: 1.1})[2] == 0.5
    assert run_final({0.1: 1.0})[2] == 0.5
    assert run_final({0.5: 1.0})[2] == 0.5
    # With 600 runs, a difference that alternates by 2 has a standard error of 0.08.
    _, final, winner = run_final({0.11: 0.93}, noise=1)
    assert (winner, final.runs_each) == (0.5, [600, 600])
    assert run_final({0.11: 0.9}, noise=1)[2] == 0.11


def test_a_small_selection_sample_takes_the_lower_mean():
    assert [run_final({0.11: mean}, 16, noise=1)[2] for mean in (0.9, 1.1)] == [0.11, 0.5]
    assert [run_final({0.11: 0.9}, 2 * runs, noise=1)[2] for runs in (28, 30)] == [0.11, 0.5]


def test_the_incumbent_is_replaced_only_by_a_significant_gain():
    assert run_final({0.1: 0.3, 0.21: 0.28, 0.3: 0.9}, noise=1)[2] == 0.1
    assert run_final({0.1: 0.3, 0.21: 0.0, 0.3: 0.9}, noise=1)[2] == 0.21


@pytest.mark.parametrize(("challenger_cost", "winners"), [(0.2, [0.21, 0.1]), (0.1, [0.21, 0.21])])
def test_a_converged_incumbent_doubles_the_threshold(challenger_cost, winners):
    table = {0.5: 1.0, 0.1: 0.3, 0.21: challenger_cost}
    # With 400 runs, a difference that alternates by 1.4 has a standard error of 0.07.
    objective = StubObjective(lambda x, _, run: table[x] + 1.4 * (x == 0.21) * (-1) ** run)
    for converged, winner in zip((False, True), winners, strict=True):
        final, index = run_successive_halving(
            objective, [[0.1], [0.21]], 0, 1200, Workers(), converged=converged
        )
        assert final.genes[index] == [winner]


def test_each_round_keeps_the_better_half_of_those_not_clearly_beaten():
    costs = {round(0.01 * k, 2): 0.02 * k for k in range(1, 9)}
    objective, _, winner = run_final({0.6: 0.9} | costs, budget=4000, noise=0.0)
    assert (len(objective.call_log), winner) == (1, 0.01)  # All but one are clearly beaten at once.
    objective, _, winner = run_final(
        {0.1: 0.1, 0.21: 0.11, 0.31: 0.12, 0.41: 0.13, 0.61: 0.14}, noise=1
    )
    assert [rows for rows, _ in objective.call_log[1:]] == [
        [0.1, 0.21, 0.31, 0.5],
        [0.1, 0.21, 0.5],
    ]


def test_a_finalist_that_fails_cannot_win_and_a_baseline_that_fails_cannot_either():
    _, final, winner = run_final({0.1: INF, 0.2: 0.9})
    assert (winner, final.not_finite, final.runs_each[0]) == (0.2, 100, 100)
    assert run_final({0.1: INF})[2] == 0.5
    assert run_final({0.5: INF, 0.1: 7})[2] == 0.1


def test_a_final_keeps_to_its_budget_and_to_the_runs_that_exist():
    many = {k / 100: 0.5 + k / 1e4 for k in range(1, 17)}
    for budget in (2, 7, 40, 333, 5000):
        _, final, _ = run_final(many, budget, noise=1)
        assert 0.5 * budget <= final.simulations <= budget
    assert len(run_final(many, 100)[1].genes) == 4
    assert (
        run_final(many, 1)[1]
        is run_final(many, 39, simulations_per_run=20)[1]
        is run_final(many, max_runs=0)[1]
        is None
    )
    assert run_final({0.1: 0.2}, 400, simulations_per_run=20, noise=1)[1].simulations == 400
    assert run_final({0.1: 0.9, 0.2: 0.3}, max_runs=6)[1].runs_each == [6, 6, 6]
    assert run_final({0.1: 0.9, 0.2: 0.3}, max_runs=6)[2] == 0.2


def test_no_candidate_is_eliminated_on_fewer_than_eight_runs():
    costs = np.outer([0.1, 0.9, 1], np.ones(8))
    assert (_select_survivors(costs[:, :7], 1), _select_survivors(costs, 1)) == (
        [0, 1, 2],
        [0, 2],
    )


def select_winner(
    finalist, baseline, available_runs=None, other=lambda run: 9, beats_baseline=False
):
    """Return the winner's label, given each candidate's cost as a function of the run index."""
    costs = {0.1: finalist, 0.2: other, 0.5: baseline}
    objective = StubObjective(lambda x, purpose, run: costs[x](run), available_runs)
    final, index = run_successive_halving(
        objective, [[0.1], [0.2]], 0, 600, Workers(), beats_baseline=beats_baseline
    )
    return {0.1: "finalist", 0.2: "other", 0.5: "baseline"}[final.genes[index][0]]


@pytest.mark.parametrize("max_cost", [1e3, 3.6e211, 1.7e308])
def test_a_diverging_baseline_does_not_mask_a_gain(max_cost):
    assert (
        select_winner(lambda run: 0.1, lambda run: max_cost if run == 3 else 0.2 + run % 3)
        == "finalist"
    )
    assert select_winner(lambda run: 0.1, lambda run: max_cost / (1 + run % 5)) == "finalist"


def test_one_extreme_cost_outweighs_a_small_constant_gain():
    def compute_heavy_tailed_cost(run):
        return 1e6 if run == 3 else 0.9

    assert select_winner(lambda run: 1, compute_heavy_tailed_cost) == "finalist"
    assert select_winner(compute_heavy_tailed_cost, lambda run: 1) == "baseline"
    assert select_winner(compute_heavy_tailed_cost, lambda run: 2, other=lambda run: 1) == "other"


def test_fewer_failed_runs_beats_more():
    def make_failing_cost(period, value):
        return lambda run: value if run % period else INF

    worst = make_failing_cost(2, 0)
    assert (
        select_winner(make_failing_cost(20, 5), make_failing_cost(5, 1), other=worst) == "finalist"
    )
    assert (
        select_winner(make_failing_cost(5, 1), make_failing_cost(20, 5), other=worst) == "baseline"
    )
    assert (
        select_winner(make_failing_cost(5, 1), make_failing_cost(5, 2), other=worst) == "finalist"
    )


def test_beats_baseline_reverses_the_burden_of_proof():
    def make_alternating_cost(mean):
        return lambda run: mean + (-1) ** run

    assert (
        select_winner(make_alternating_cost(1.01), lambda run: 1, beats_baseline=True) == "finalist"
    )
    assert (
        select_winner(make_alternating_cost(1.2), lambda run: 1, beats_baseline=True) == "baseline"
    )


def test_once_every_run_has_been_used_the_lowest_mean_wins():
    def compute_marginally_lower_cost(run):
        return 0.999 + (-1) ** run

    assert select_winner(compute_marginally_lower_cost, lambda run: 1) == "baseline"
    assert (
        select_winner(compute_marginally_lower_cost, lambda run: 1, available_runs=60) == "finalist"
    )
    assert (
        select_winner(
            lambda run: 1, lambda run: 2, available_runs=60, other=compute_marginally_lower_cost
        )
        == "other"
    )
    assert select_winner(lambda run: 1, lambda run: 1, available_runs=60) == "baseline"


def test_z_score_is_the_paired_t_statistic():
    first, second = np.array([1.0, 2, 4, 3]), np.array([2.0, 2.5, 4, 6])
    assert compute_paired_z_score(first, second) == pytest.approx(
        stats.ttest_rel(second, first).statistic
    )
    assert [compute_paired_z_score(first, first + d) for d in (1, 0, -1)] == [INF, 0, -INF]
