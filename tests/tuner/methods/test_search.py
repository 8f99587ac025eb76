"""The methods, evaluators and search loop, on objectives with known optima."""

import itertools
import math
import random
import time

import numpy as np
import pytest
from deap import tools
from hypothesis import given
from hypothesis import strategies as st

from kftune import InputError, Parameter
from tests.support.helpers import StubObjective
from tuner.methods import METHODS, Method
from tuner.methods.context import SearchContext, SearchOutcome
from tuner.methods.evaluators import AdaptiveRunsEvaluator, FixedRunsEvaluator
from tuner.methods.genetic import breed_generation, cross_over, decode_chromosomes, mutate_bits
from tuner.methods.history import Generation, SearchState
from tuner.methods.individuals import Individual, assign_fitness
from tuner.methods.settings import GeneticSettings
from tuner.objective.protocol import Noise
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample, create_generator
from tuner.space.search_space import SearchSpace
from tuner.statistics.scores import Scores
from tuner.study.budget import Budget, split_search_budget
from tuner.study.search import SearchPlan, is_replay_consistent, run_search

GA = GeneticSettings(population=8, generations=6)
METHOD_NAMES = list(METHODS)


def compute_noisy_cost(x, purpose, run):
    return (x - 0.2) ** 2 + 0.01 * math.sin(7 * run + 40 * x)


def build_plan(objective, name="ga", budget=None, method=None, **options):
    method = method or METHODS[name]
    return SearchPlan(objective, GA, name, method, budget or Budget(math.inf, 0, 6), **options)


def make_scripted_method(*generations):
    def propose(context):
        for points in generations:
            feedback.append((yield np.reshape(points, (-1, 1))))

    feedback = []
    return Method("listed", propose), feedback


def test_a_space_maps_the_cube_exactly_at_the_bounds_and_the_baseline():
    space = SearchSpace({"a": Parameter(0.8, 1.2, 1), "b": Parameter(1e-3, 1e3, 0.7, log=True)})
    assert space.from_unit_cube([[0, 0], [1, 1], [-0.1, 1.1]]).tolist() == [
        [0.8, 1e-3],
        [1.2, 1e3],
        [0.8, 1e3],
    ]
    assert space.from_unit_cube(space.to_unit_cube([1, 0.7])).tolist() == [1, 0.7]
    assert space.from_unit_cube([0.25, 0.75]) == pytest.approx([0.9, 10**1.5])
    assert space.to_unit_cube([0.9, 10**1.5]) == pytest.approx([0.25, 0.75])
    assert space.find_active_bounds([0.8005, 990]) == {"a": "lower", "b": "upper"}
    assert space.find_active_bounds([0.802, 0.002]) == {}


@pytest.mark.parametrize("bits", [1, 5, 32])
def test_the_ends_decode_exactly(bits):
    assert decode_chromosomes([[0] * bits + [1] * bits], bits).tolist() == [[0, 1]]


def test_five_bits_give_the_grid_of_table_one():
    levels = decode_chromosomes(list(itertools.product([0, 1], repeat=5)), 5)
    factors = SearchSpace({"T": Parameter(0.8, 1.2, 1)}).from_unit_cube(levels)[:, 0]
    np.testing.assert_allclose(factors, 0.8 + 0.4 * np.arange(32) / 31, rtol=1e-15)


@pytest.mark.parametrize(
    ("method", "tolerance"), [("ga", 0.035), ("cmaes", 0.005), ("random", 0.15)]
)
@pytest.mark.parametrize("seed", range(3))
def test_each_method_finds_a_known_optimum(method, tolerance, seed):
    optimum = np.array([0, 9, 22, 31]) / 31
    streams = (create_generator(seed, Purpose.OPERATORS, 0, k) for k in itertools.count())
    proposals = METHODS[method].propose(
        SearchContext(np.full(4, 0.5), GeneticSettings(), streams, math.inf, 1, None)
    )
    rows, seen = next(proposals), []
    for _ in range(80):
        seen += rows.tolist()
        rows = proposals.send(np.sum((rows - optimum) ** 2, axis=1).tolist())
    assert 0 <= np.min(seen) <= np.max(seen) <= 1
    assert np.abs(seen - optimum).max(axis=1).min() < tolerance


def test_cma_es_restarts_with_a_large_step_size_after_converging():
    streams = (create_generator(0, Purpose.OPERATORS, 0, k) for k in itertools.count())
    proposals = METHODS["cmaes"].propose(SearchContext(np.zeros(2), GA, streams, math.inf, 1, None))
    rows, widths, centres = next(proposals), [], []
    for _ in range(150):
        widths.append(rows.std(axis=0).max())
        centres.append(rows.mean(axis=0))
        rows = proposals.send(np.sum((rows - [0.3, 0.9]) ** 2, axis=1).tolist())
    restart = 1 + int(np.argmax(np.divide(widths[1:], widths[:-1])))
    assert 1e-5 < widths[restart - 1] < 1e-3 < 0.1 < widths[restart]
    assert centres[restart - 1] == pytest.approx([0.3, 0.9], abs=1e-3)


def build_ranked_population(size):
    population = [Individual([int(bit) for bit in f"{k:06b}"]) for k in range(size)]
    assign_fitness(population, [-k for k in range(size)])
    return population


@given(st.integers(4, 21), st.sampled_from([0, 1]))
def test_breeding_keeps_the_better_half_and_does_not_mutate_the_elite(size, flips):
    population = build_ranked_population(size)
    offspring, survivors = (
        breed_generation(population, flips, random.Random(size)),
        population[::-1][: size // 2],
    )
    assert len(offspring) == size
    assert offspring[0] == survivors[0]
    assert offspring[1 : len(survivors)] == [
        [bit ^ flips for bit in parent] for parent in survivors[1:]
    ]
    crosses = [a[:cut] + b[cut:] for a in survivors for b in survivors for cut in range(1, 6)]
    assert all([bit ^ flips for bit in child] in crosses for child in offspring[len(survivors) :])


def test_parents_are_drawn_by_rank_weight_and_crossed():
    population = [Individual([k, k]) for k in range(8)]
    assign_fitness(population, list(range(8)))
    stream = random.Random(0)
    children = np.array(
        [child for _ in range(1000) for child in breed_generation(population, 0, stream)[4:]]
    )
    assert np.bincount(children.ravel()) / children.size == pytest.approx(
        [0.4, 0.3, 0.2, 0.1], abs=0.02
    )
    assert np.mean(children[:, 0] != children[:, 1]) == pytest.approx(0.7, abs=0.03)


@given(st.integers(0, 10**6))
def test_the_operators_give_deaps_numbers(seed):
    parents = [Individual(row) for row in np.random.default_rng(seed).integers(2, size=(2, 20))]
    stream = random.Random(seed)
    ours = [mutate_bits(child, 0.3, stream) for child in cross_over(*parents, stream)]
    random.seed(seed)
    assert ours == [tools.mutFlipBit(child, 0.3)[0] for child in tools.cxOnePoint(*parents)]


def test_a_one_bit_chromosome_needs_no_crossover_point():
    result = run_search(
        build_plan(StubObjective(compute_noisy_cost))._replace(ga=GeneticSettings(bits=1)),
        Workers(),
    )
    assert result.best[1] == [0]


def test_a_cost_is_the_mean_over_search_runs_and_an_equal_candidate_is_run_once():
    objective = StubObjective(
        lambda x, purpose, run: math.inf if x == 1 and run > 2 else x * run, simulations_per_run=3
    )
    evaluator = FixedRunsEvaluator(objective, 2, Workers())
    scored = evaluator.evaluate(np.array([[0.5], [0.25], [0.5], [1]]))
    assert scored == Generation(
        genes=[[0.5], [0.25], [0.5], [1]],
        costs=[1, 0.5, 1, math.inf],
        runs=(0, 5),
        simulations=45,
        steps=150,
        not_finite=2,
        cut_off=1,
        spot=(0, 0, 0),
    )
    assert objective.call_log == [([0.5, 0.25, 1], Sample(Purpose.SEARCH, range(5), 2))]
    again = evaluator.evaluate(np.array([[0.25], [0.1], [0.5], [0.2], [0.25]]), budget=29)
    assert (again.costs, again.simulations) == ([0.5, pytest.approx(0.2), 1], 15)
    assert evaluator.evaluate(np.array([[0.7], [0.8]]), budget=30).simulations == 30


def test_a_method_that_chooses_its_runs_is_sent_the_cost_of_each():
    class RunExcludingObjective(StubObjective):
        def evaluate(self, candidates, sample, workers):
            costs = super().evaluate(candidates, sample, workers).costs
            return Scores(
                np.delete(costs, 1, axis=1), np.zeros(len(candidates), int), excluded_runs=[4]
            )

    evaluator = AdaptiveRunsEvaluator(
        RunExcludingObjective(lambda x, purpose, run: x * run), 1, Workers()
    )
    scored = evaluator.evaluate(evaluator.prepare_candidates(([[0.5], [1], [0.5]], range(3, 6))))
    half, full = [1.5, math.inf, 2.5], [3, math.inf, 5]
    assert evaluator.build_feedback(scored).tolist() == [half, full, half]
    assert (scored.runs, scored.costs, scored.set_aside) == ((3, 6), [2, 4, 2], [4])
    assert evaluator.objective.call_log == [([0.5, 1], Sample(Purpose.SEARCH, range(3, 6), 1))]


def build_generation(costs):
    rows = [[x] for x in costs]
    return Generation(genes=rows, costs=list(costs.values()), simulations=0, steps=0, not_finite=0)


def test_finalists_are_the_best_candidate_and_a_diverse_sample_of_the_better_half():
    copies = {0.2 + k / 1e4: k for k in range(30)}
    others = {0.9: 30, 0.6: 31} | {k / 1e3: 100 + k for k in range(40)} | {1.0: math.inf}
    evaluator = FixedRunsEvaluator(StubObjective(compute_noisy_cost), 0, Workers())
    finalists = evaluator.select_finalists(
        [build_generation(others), build_generation(copies), build_generation(copies)]
    )
    assert finalists[:2] == [(0, [0.2]), (1, [0.2001])]
    assert len({row[0] for _, row in finalists}) == len(finalists) == 16
    assert (30, [0.9]) in finalists
    assert max(cost for cost, _ in finalists) < 105
    assert evaluator.select_finalists([build_generation({0.1: 2, 0.3: math.inf, 0.4: 1})]) == [
        (1, [0.4]),
        (2, [0.1]),
    ]


@pytest.mark.parametrize(
    ("incumbent", "skip_selection", "winner", "converged"),
    [(0.2, False, 0.2, True), (0.3, False, 0.2, False), (0.3, True, 0.3, True)],
)
def test_finalists_that_a_method_returns_enter_final_selection(
    incumbent, skip_selection, winner, converged
):
    def propose(context):
        yield np.array([[0.3], [0.2]])
        return SearchOutcome(
            True, np.array([[incumbent], [0.2]]), skip_selection, [(0, 7.0), (1, 3.0)]
        )

    objective = StubObjective(lambda x, *_: abs(x - 0.2))
    result = run_search(
        build_plan(objective, "mine", Budget(99, 99), Method("mine", propose)), Workers()
    )
    assert (result.best, result.converged) == ((pytest.approx(winner - 0.2), [winner]), converged)
    assert (result.final is None, result.progress) == (skip_selection, [(0, 7), (15, 3)])


@pytest.mark.parametrize("includes_baseline", [True, False])
def test_the_baseline_joins_the_first_generation_and_the_best_of_all_wins(includes_baseline):
    method, feedback = make_scripted_method([0.4, 0.1], [0.7], [0.3])
    objective, updates = (
        StubObjective(lambda x, *_: abs(x - 0.5), includes_baseline=includes_baseline),
        [],
    )

    def record_update(state, fraction, best):
        updates.append((len(state().generations), fraction, best))

    started = time.perf_counter()
    result = run_search(
        build_plan(objective, "mine", method=method, repeat=3, callback=record_update), Workers()
    )
    assert np.concatenate(feedback) == pytest.approx([0.1, 0.4, 0.2, 0.2])
    assert result.best == ((0, [0.5]) if includes_baseline else (pytest.approx(0.1), [0.4]))
    assert updates == [(k, k / 6, result.best[0]) for k in (1, 2, 3)]
    assert (result.method, result.repeat, result.final, result.final_simulations) == (
        "mine",
        3,
        None,
        0,
    )
    assert (result.simulations, result.steps) == ((25, 250) if includes_baseline else (20, 200))
    assert {sample.repeat for _, sample in objective.call_log} == {3}
    assert 0 < result.seconds <= time.perf_counter() - started


def test_the_history_is_the_best_so_far():
    state = SearchState(
        method="",
        repeat=0,
        seconds=0,
        generations=[
            build_generation({0.1: 3, 0.2: 5}),
            build_generation({0.3: 4}),
            build_generation({0.4: 2, 0.5: 1}),
        ],
    )
    assert (state.history, state.best) == ([3, 3, 1], (1, [0.5]))


def test_a_search_ends_with_its_generations_its_budget_or_its_grid():
    assert (
        len(run_search(build_plan(StubObjective(compute_noisy_cost)), Workers()).generations) == 6
    )
    fractions = []
    budgeted_plan = build_plan(
        StubObjective(compute_noisy_cost),
        "cmaes",
        Budget(63, 0),
        callback=lambda _, fraction, __: fractions.append(fraction),
    )
    assert run_search(budgeted_plan, Workers()).simulations == 60
    assert fractions == pytest.approx([25 / 63, 45 / 63, 60 / 63])
    covered = run_search(
        build_plan(StubObjective(compute_noisy_cost), "random", Budget(1000, 0))._replace(
            ga=GeneticSettings(bits=2)
        ),
        Workers(),
    )
    assert (covered.simulations, len(covered.generations)) == (25, 101)
    idle = build_plan(
        StubObjective(compute_noisy_cost), "random", Budget(math.inf, 0, 120)
    )._replace(ga=GeneticSettings(bits=2))
    assert len(run_search(idle, Workers()).generations) == 120


def test_final_selection_rejects_a_candidate_that_overfits_the_search_runs():
    def compute_cost(x, purpose, run):
        return abs(x - (0.9 if purpose == Purpose.SEARCH else 0.7))

    method, _ = make_scripted_method([0.9, 0.7, 0.1, 0.2])
    result = run_search(
        build_plan(
            StubObjective(compute_cost), budget=Budget(math.inf, 400, 1), method=method, repeat=2
        ),
        Workers(),
    )
    assert result.best == (0, [0.7])
    assert result.batches == [*result.generations, result.final]
    assert result.steps == 10 * (result.simulations + result.final_simulations) > 250


def test_a_search_in_which_every_run_fails_raises():
    for name in ("ga", "frugal"):
        with pytest.raises(InputError, match=r"no candidate had a finite cost \(\d+ runs failed"):
            run_search(
                build_plan(StubObjective(lambda *_: math.inf), name, Budget(200, 50)), Workers()
            )


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_a_search_resumes_exactly_from_any_generation_without_reevaluation(name):
    states, budget = [], Budget(200, 60)
    uninterrupted = run_search(
        build_plan(
            StubObjective(compute_noisy_cost),
            name,
            budget,
            callback=lambda state, *_: states.append(state()),
        ),
        Workers(),
    )
    assert len(states) >= 5
    for interrupted_state in [
        *states[:3],
        *states[3 :: len(states) // 5],
        states[-1],
        uninterrupted,
    ]:
        stored = SearchState.model_validate_json(
            interrupted_state.model_copy(update={"seconds": 99}).model_dump_json()
        )
        resumed = build_plan(StubObjective(compute_noisy_cost), name, budget, previous_state=stored)
        assert is_replay_consistent(resumed)
        started = time.perf_counter()
        result = run_search(resumed, Workers())
        assert (result.batches, result.best) == (uninterrupted.batches, uninterrupted.best)
        assert 99 <= result.seconds <= 99 + time.perf_counter() - started
        scored = sum(len(rows) * len(sample.runs) for rows, sample in resumed.objective.call_log)
        assert scored == sum(
            batch.simulations for batch in uninterrupted.batches[len(interrupted_state.batches) :]
        )


def test_stored_generations_that_the_method_would_not_propose_are_not_used():
    other = run_search(build_plan(StubObjective(compute_noisy_cost, seed=1)), Workers())
    resumed = build_plan(StubObjective(compute_noisy_cost), previous_state=other)
    assert not is_replay_consistent(resumed)
    assert (
        run_search(resumed, Workers()).batches
        == run_search(build_plan(StubObjective(compute_noisy_cost)), Workers()).batches
        != other.batches
    )


def test_each_repeat_makes_its_own_choices_and_leaves_the_global_generators_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    for name in METHOD_NAMES:
        first, second = (
            run_search(
                build_plan(StubObjective(compute_noisy_cost), name, Budget(200, 0), repeat=k),
                Workers(),
            )
            for k in (0, 1)
        )
        assert first.generations[0].genes != second.generations[0].genes
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize(
    ("name", "total", "options", "expected"),
    [
        ("ga", None, {}, (math.inf, 3840, 30)),
        ("ga", None, {"final": False}, (math.inf, 0, 30)),
        ("ga", None, {"runs": 2}, (math.inf, 1000, 30)),
        ("ga", None, {"runs": 1, "simulations_per_run": 20}, (math.inf, 3840, 30)),
        ("ga", None, {"noise": Noise.NONE}, (math.inf, 0, 30)),
        ("ga", 1100, {"overhead": 100}, (800, 200, 0)),
        ("ga", 100, {}, (80, 20, 0)),
        ("frugal", None, {}, (2592, 288, 0)),
        ("frugal", 5, {}, (5, 0, 0)),
        ("frugal", 500, {"final": False}, (500, 0, 0)),
    ],
)
def test_a_budget_is_split_between_generations_and_final_selection(name, total, options, expected):
    options = dict(options)
    arguments = {"final": options.pop("final", True), "overhead": options.pop("overhead", 0)}
    objective = StubObjective(compute_noisy_cost, **{"runs": 20} | options)
    assert (
        split_search_budget(objective.spec, GeneticSettings(), METHODS[name], total, **arguments)
        == expected
    )


def test_a_budget_below_the_minimum_is_rejected():
    with pytest.raises(
        InputError, match=r"search\.budget is 103, and this search needs at least 104"
    ):
        split_search_budget(
            StubObjective(compute_noisy_cost, runs=10, simulations_per_run=2).spec,
            GA,
            METHODS["ga"],
            103,
            final=True,
            overhead=4,
        )
