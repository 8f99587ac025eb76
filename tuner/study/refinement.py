"""The summary of an estimator's fit, and further searching if it reveals a better candidate."""

import itertools
import math
from typing import Any

from tuner.methods.settings import TuningSettings
from tuner.study.context import StudyContext
from tuner.study.estimation import Estimator
from tuner.study.repeats import SearchResults
from tuner.study.stages import Phase, SearchStage, run_searches

MAX_REFINEMENTS = 3


def summarize_and_refine(
    estimator: Estimator,
    settings: TuningSettings,
    context: StudyContext,
    results: SearchResults,
    split_results: list[SearchResults],
) -> dict[str, Any]:
    """Return the result fields that describe the winner, which may be replaced in `results`.

    If the summary evaluates a better candidate, a gradient method continues from it. A winner that
    is known not to be the optimum is marked as unconverged.
    """
    is_capped = settings.search.max_calls is not None
    for refinement in itertools.count(1):
        plan, state = results.plans[results.winner_index], results.best_search
        max_extra_calls = _count_unused_calls([*split_results, results]) if is_capped else math.inf
        summary = estimator.summarize_fit(state, context.workers, max_extra_calls)
        budget = plan.budget
        if is_capped:  # The cap reserved calls for one summary only.
            budget = budget._replace(search=budget.search - summary.call_count)
        can_continue = plan.method.uses_gradients and budget.search > state.simulations
        if summary.better_row is None or not can_continue or refinement > MAX_REFINEMENTS:
            break
        candidates = (*plan.candidates, summary.better_row)
        plan = plan._replace(budget=budget, previous_state=state, candidates=candidates)
        results.plans[results.winner_index] = plan
        label = f"Searching from better point {refinement}"
        stage = SearchStage(label, Phase.REFINEMENT, refinement)
        (results.best_search,) = run_searches(context, stage, [plan])
        context.begin_stage("Validating")
    # Other methods select on more simulated runs than the summary uses, so it cannot refute them.
    spec = plan.objective.spec
    is_same_data = plan.method.uses_gradients or spec.is_noiseless or spec.recording_count
    if state.converged and is_same_data and not summary.is_maximum:
        results.best_search = state.model_copy(update={"converged": False})
    return summary.fields


def _count_unused_calls(all_results: list[SearchResults]) -> float:
    return sum(
        plan.budget.search - state.simulations
        for results in all_results
        for plan, state in zip(results.plans, results.searches, strict=True)
        if plan.budget.search < math.inf
    )
