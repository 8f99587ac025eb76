"""The searches on one objective: its repeats, the selection among them, and its controls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.methods.history import SearchState
from tuner.methods.settings import TuningSettings
from tuner.objective.protocol import Objective
from tuner.runtime.random_streams import Purpose, create_generator
from tuner.study.budget import BudgetAllocation, allocate_budget, compute_control_budget
from tuner.study.context import StudyContext
from tuner.study.method_selection import resolve_method, select_method_name
from tuner.study.search import SearchPlan
from tuner.study.stages import SearchStage, resume_plans, run_searches
from tuner.study.validation import select_best_candidate


@dataclass
class SearchResults:
    """The plan and state of each repeat, and then of each control."""

    plans: list[SearchPlan]
    searches: list[SearchState]
    winner_index: int  # Of the best repeat.
    replayed_generations: int  # The maximum that any repeat took from a previous state.

    @property
    def best_search(self) -> SearchState:
        """The state of the best repeat."""
        return self.searches[self.winner_index]

    @best_search.setter
    def best_search(self, state: SearchState) -> None:
        self.searches[self.winner_index] = state

    @property
    def winner(self) -> list[float]:
        """The winning candidate of the best repeat."""
        return self.best_search.best[1]

    @property
    def winning_candidates(self) -> list[list[float]]:
        """The winning candidate of each search."""
        return [state.best[1] for state in self.searches]


def create_search_plans(
    objective: Objective, settings: TuningSettings, allocation: BudgetAllocation | None = None
) -> list[SearchPlan]:
    """Return a plan for each repeat. A local method's later repeats start at random points."""
    budget = (allocation or allocate_budget(objective, settings)).budget
    name, spec = select_method_name(objective, settings), objective.spec
    plans = [SearchPlan(objective, settings.ga, name, resolve_method(objective, name), budget)]
    for repeat in range(1, settings.search.repeats):
        start = None
        if plans[0].method.uses_gradients:
            rng = create_generator(spec.seed, Purpose.OPERATORS, repeat)
            start = spec.space.from_unit_cube(rng.random(len(spec.space.names))).tolist()
        plans.append(plans[0]._replace(repeat=repeat, start=start))
    return plans


def run_repeats_and_controls(
    objective: Objective,
    settings: TuningSettings,
    allocation: BudgetAllocation,
    context: StudyContext,
    stage: SearchStage,
    *,
    previous_searches: Sequence[SearchState] = (),
    split_results: Sequence[SearchResults] = (),
) -> SearchResults:
    """Run the repeats, continuing any `previous_searches`, and then the controls.

    A gradient method warm-starts from its winner in the first of `split_results`, and compares its
    result with the other winners. With controls it does not, since they would lack that advantage.
    """
    plans = create_search_plans(objective, settings, allocation)
    if split_results and plans[0].method.uses_gradients and not settings.search.controls:
        for repeat, plan in enumerate(plans):
            start, *others = (results.winning_candidates[repeat] for results in split_results)
            plans[repeat] = plan._replace(start=start, candidates=tuple(others))
    if previous_searches:
        plans = [plan._replace(previous_state=previous_searches[plan.repeat]) for plan in plans]
    is_capped = settings.search.max_calls is not None
    plans = resume_plans(context, stage, plans)
    searches = run_searches(context, stage, plans, is_capped=is_capped)
    replayed_generations = max(map(_count_replayed_generations, plans, searches, strict=True))
    winners = [state.best[1] for state in searches]
    winner_index = select_best_candidate(objective, winners, allocation.selection, context.workers)
    controls = [
        _create_control_plan(plan, name, state.simulations)
        for name in dict.fromkeys(settings.search.controls)
        for plan, state in zip(plans, searches, strict=True)
    ]
    if controls:
        stage = replace(stage, label=stage.label.replace("Searching", "Controls"), is_control=True)
        searches += run_searches(context, stage, controls, is_capped=is_capped)
    return SearchResults(plans + controls, searches, winner_index, replayed_generations)


def _create_control_plan(plan: SearchPlan, name: str, simulations: int) -> SearchPlan:
    """Return a plan for method `name` with `simulations`, and the same final selection budget."""
    method = resolve_method(plan.objective, name)
    budget = compute_control_budget(plan.objective.spec, method, simulations, plan.budget.final)
    return SearchPlan(plan.objective, plan.ga, name, method, budget, plan.repeat)


def _count_replayed_generations(plan: SearchPlan, state: SearchState) -> int:
    previous = plan.previous_state.generations if plan.previous_state else []
    return sum(old == new for old, new in zip(previous, state.generations, strict=False))
