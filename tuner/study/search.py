"""One search: the ask-and-tell loop between a method and its evaluator, then final selection."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tuner.methods import Method
from tuner.methods.context import SearchContext, SearchOutcome
from tuner.methods.evaluators import MAX_FINALISTS, FixedRunsEvaluator
from tuner.methods.history import Generation, ScoredCandidate, SearchState, SelectionRound
from tuner.methods.settings import GeneticSettings
from tuner.objective.capabilities import SupportsCalibration, SupportsCompilation
from tuner.objective.protocol import Objective
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, create_generator
from tuner.study.budget import Budget
from tuner.study.selection import run_successive_halving

# Receives a function that returns the state, the fraction complete, and the best cost.
type SearchCallback = Callable[[Callable[[], SearchState], float, float], None]

# A method that proposes no new candidate for this many generations has exhausted its grid.
MAX_IDLE_GENERATIONS = 100


class SearchPlan(NamedTuple):
    """One search. Resuming from `previous_state` gives the same result as an uninterrupted run."""

    objective: Objective
    ga: GeneticSettings
    name: str
    method: Method
    budget: Budget
    repeat: int = 0
    previous_state: SearchState | None = None
    callback: SearchCallback | None = None  # Called after each generation that is not replayed.
    start: list[float] | None = None  # An initial guess.
    candidates: tuple[list[float], ...] = ()  # From other stages, to compare with the winner.


def run_search(plan: SearchPlan, workers: Workers) -> SearchState:
    """Run the generations and final selection, and return the state with its winner."""
    objective, previous = plan.objective, plan.previous_state
    if isinstance(objective, SupportsCompilation):  # Before the timer starts.
        objective = objective.compile_kernel(only_ranks=plan.method.only_ranks)
    start_time = time.perf_counter() - (previous.seconds if previous else 0)
    evaluator = plan.method.evaluator_type(objective, plan.repeat, workers)
    generations: list[Generation] = []

    def build_state(generation_count: int, seconds: float, **fields: Any) -> SearchState:
        return SearchState.model_construct(  # Validation would traverse every generation.
            None,
            method=plan.name,
            repeat=plan.repeat,
            generations=generations[:generation_count],
            seconds=seconds,
            **fields,
        )

    best_cost, is_replay, loop = math.inf, True, _GenerationLoop(plan, evaluator)
    for generation, fraction, is_new in loop:
        generations.append(generation)
        best_cost, is_replay = min(best_cost, *generation.costs), is_replay and not is_new
        if is_new and plan.callback:
            get_state = partial(build_state, len(generations), time.perf_counter() - start_time)
            plan.callback(get_state, fraction, best_cost)
    if previous and previous.winner and is_replay and generations == previous.generations:
        return previous
    outcome = loop.outcome
    finalists = _get_method_finalists(plan, outcome, generations)
    finalists = finalists or evaluator.select_finalists(generations)
    if not finalists or all(map(_has_only_failures, generations)):
        failure_count = sum(generation.not_finite for generation in generations)
        raise InputError(
            f"no candidate had a finite cost ({failure_count:,} runs failed). "
            "Check the parameters' bounds, the model and any cost function"
        )
    final, winner = _run_final_selection(plan, finalists, outcome, workers)
    # Selection refutes convergence by replacing the incumbent, unless with a baseline that the
    # search had not shown to be worse.
    is_baseline = winner[1] == objective.spec.space.baseline.tolist()
    is_confirmed = winner[1] == finalists[0][1] or (is_baseline and not outcome.beats_baseline)
    if isinstance(objective, SupportsCalibration):
        winner = objective.calibrate_winner(*winner, workers)
    simulations = [0, *itertools.accumulate(generation.simulations for generation in generations)]
    return build_state(
        len(generations),
        time.perf_counter() - start_time,
        final=final,
        winner=winner,
        progress=[(simulations[count], cost) for count, cost in outcome.progress],
        converged=None if outcome.converged is None else bool(outcome.converged and is_confirmed),
    )


def is_replay_consistent(plan: SearchPlan) -> bool:
    """Return whether the method, sent the stored costs, proposes the stored candidates."""
    stored = plan.previous_state.generations if plan.previous_state else []
    evaluator = plan.method.evaluator_type(plan.objective, plan.repeat, Workers())
    replay = itertools.islice(_GenerationLoop(plan, evaluator), len(stored))
    return not any(is_new for _, _, is_new in replay)


class _GenerationLoop:
    """Iterates over a method's generations. Afterwards, `outcome` is the method's return value."""

    def __init__(self, plan: SearchPlan, evaluator: FixedRunsEvaluator) -> None:
        self.plan, self.evaluator, self.outcome = plan, evaluator, SearchOutcome()

    def __iter__(self) -> Iterator[tuple[Generation, float, bool]]:
        """Yield `(generation, fraction_complete, is_new)`. A replayed generation is not new."""
        plan, evaluator = self.plan, self.evaluator
        spec, budget = plan.objective.spec, plan.budget
        stored = iter(plan.previous_state.generations if plan.previous_state else ())
        proposals = plan.method.propose(_create_search_context(plan))
        proposal, remaining, idle_count = next(proposals), budget.search, 0
        for number in itertools.count(1):
            candidates = evaluator.prepare_candidates(proposal)
            baseline_count = int(number == 1 and spec.includes_baseline)
            if baseline_count:
                candidates = np.vstack([spec.space.baseline, candidates])
            if remaining < evaluator.evaluation_count:
                return
            generation = next(stored, None)
            if generation and evaluator.matches_generation(generation, candidates, remaining):
                evaluator.cache_generation(generation)
                is_new = False
            else:
                generation = evaluator.evaluate(candidates, remaining)
                is_new, stored = True, iter(())
            remaining -= generation.simulations
            idle_count = 0 if generation.simulations else idle_count + 1
            yield generation, budget.compute_progress(number, remaining), is_new
            if number == budget.generations or len(generation.costs) < len(candidates):
                return
            if idle_count == MAX_IDLE_GENERATIONS and remaining < math.inf:
                return
            try:
                proposal = proposals.send(evaluator.build_feedback(generation)[baseline_count:])
            except StopIteration as stop:
                if isinstance(stop.value, SearchOutcome):
                    self.outcome = stop.value
                return


def _create_search_context(plan: SearchPlan) -> SearchContext:
    spec, space = plan.objective.spec, plan.objective.spec.space
    create_stream = partial(create_generator, spec.seed, Purpose.OPERATORS, plan.repeat)
    return SearchContext(
        baseline=space.to_unit_cube(space.baseline),
        ga=plan.ga,
        streams=map(create_stream, itertools.count()),
        budget=plan.budget.search / spec.simulations_per_run,
        available_runs=spec.available_runs,
        space=space,
        start=None if plan.start is None else space.to_unit_cube(plan.start),
        candidates=plan.candidates,
    )


def _has_only_failures(generation: Generation) -> bool:
    return all(min(costs) == math.inf for costs in generation.run_costs or [generation.costs])


def _get_method_finalists(
    plan: SearchPlan, outcome: SearchOutcome, generations: list[Generation]
) -> list[ScoredCandidate]:
    """Return the finalists in `outcome`. The incumbent has the cost from its largest sample."""
    if not len(outcome.finalists):
        return []
    space = plan.objective.spec.space
    incumbent, *others = space.from_unit_cube(np.array(outcome.finalists)).tolist()
    evaluations = (generation for generation in generations[::-1] if incumbent in generation.genes)
    largest = max(evaluations, key=lambda generation: len(range(*generation.runs or (0, 0))))
    cost = largest.costs[largest.genes.index(incumbent)]
    return [(cost, incumbent), *((math.nan, other) for other in others[: MAX_FINALISTS - 1])]


def _run_final_selection(
    plan: SearchPlan, finalists: list[ScoredCandidate], outcome: SearchOutcome, workers: Workers
) -> tuple[SelectionRound | None, ScoredCandidate]:
    selection = run_successive_halving(
        plan.objective,
        [candidate for _, candidate in finalists],
        plan.repeat,
        0 if outcome.skip_selection else plan.budget.final,
        workers,
        beats_baseline=outcome.beats_baseline,
        converged=bool(outcome.converged),
    )
    if selection is None:
        return None, finalists[0]
    final, index = selection
    return final, (final.costs[index], final.genes[index])
