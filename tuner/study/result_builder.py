"""Assembly of a `StudyResult` from searches and validation scores."""

import math
from typing import Any

from tuner.methods.history import SearchState
from tuner.objective.capabilities import Split, compare_with_baseline, get_notes
from tuner.objective.protocol import Objective, ObjectiveSpec
from tuner.runtime.parallel.workers import Workers
from tuner.statistics.batch_means import compute_batch_means
from tuner.statistics.paired_comparison import Comparison
from tuner.statistics.scores import Scores, SpotCheck
from tuner.study.estimation import Estimator
from tuner.study.repeats import SearchResults
from tuner.study.result import HoldOut, StudyResult, Trial
from tuner.study.search import SearchPlan
from tuner.study.spot_checks import build_search_checks

MAX_STORED_STEPS = 320  # A longer held-out series is stored as this many batch means.


def build_result(
    objective: Objective,
    results: SearchResults,
    split_pairs: list[tuple[Split, SearchResults]],
    scores: Scores,
    screening_checks: list[SpotCheck],
    workers: Workers,
    fields: dict[str, Any],
) -> StudyResult:
    """Return the result, with the extra `fields`.

    The rows of `scores` are the baseline, each search's winner, and the best repeat's winner.
    """
    spec, searches = objective.spec, results.searches
    trials = [
        create_trial(plan, state, compare_with_baseline(objective, scores, index))
        for index, (plan, state) in enumerate(zip(results.plans, searches, strict=True), start=1)
    ]
    has_one_trial = len(trials) == 1
    all_results = [*(trained for _, trained in split_pairs), results]
    indices = list(range(spec.recording_count))
    recordings = {"search": indices, "validation": indices if split_pairs else []}
    ranges: Any = dict(spec.space.parameters)
    result_type = objective.result_type if isinstance(objective, Estimator) else StudyResult
    return result_type(
        name=spec.name,
        cost=spec.cost_name,
        maximize=spec.maximize,
        ranges=ranges,
        parameters=trials[results.winner_index].parameters,
        validation=(
            trials[0].validation if has_one_trial else compare_with_baseline(objective, scores, -1)
        ),
        noiseless=spec.is_noiseless and not spec.recording_count,
        recordings=recordings if indices else {},
        hold_outs=[_create_hold_out(split, trained) for split, trained in split_pairs],
        trials=trials,
        winner=results.winner_index,
        history=[spec.sign * cost for cost in results.best_search.history],
        steps=sum(state.steps for state in searches),
        search_seconds=sum(state.seconds for group in all_results for state in group.searches),
        resumed_from_generation=max(group.replayed_generations for group in all_results),
        searches=searches,
        validation_costs=_list_winner_costs(scores),
        checks=_collect_checks(spec, results, scores, screening_checks),
        notes=get_notes(objective, workers),
        **fields,
    )


def create_trial(plan: SearchPlan, state: SearchState, validation: Comparison) -> Trial:
    """Return the summary of a finished search."""
    spec, (cost, candidate) = plan.objective.spec, state.best
    excluded_runs = {run for generation in state.generations for run in generation.set_aside}
    return Trial(
        parameters=spec.space.decode_candidate(candidate),
        method=state.method,
        label=plan.method.label,
        repeat=state.repeat,
        search_cost=spec.sign * cost,
        simulations=state.simulations,
        final_simulations=state.final_simulations,
        not_finite=sum(batch.not_finite for batch in state.batches),
        cut_off=sum(batch.cut_off for batch in state.batches),
        set_aside=len(excluded_runs) + len(state.final.set_aside if state.final else ()),
        validation=validation,
    )


def _create_hold_out(split: Split, results: SearchResults) -> HoldOut:
    return HoldOut(
        parameters=split.training.spec.space.decode_candidate(results.winner),
        recordings=split.recording_indices,
        steps=(split.steps.start, split.steps.stop) if split.steps else None,
        simulations=sum(state.simulations + state.final_simulations for state in results.searches),
    )


def _collect_checks(
    spec: ObjectiveSpec, results: SearchResults, scores: Scores, screening_checks: list[SpotCheck]
) -> list[SpotCheck]:
    if not (spec.is_user_defined and spec.is_reproducible):
        return screening_checks
    checks = build_search_checks(spec, [results.best_search, *results.searches]) + screening_checks
    if spec.recording_count > 1 and not scores.measures:
        # These checks already cover the recordings, and they detect an added measure.
        return [check.model_copy(update={"measures": {}}) for check in checks]
    return checks + scores.checks


def _list_winner_costs(scores: Scores) -> list[float]:
    """Return the winner's costs. An excluded run is infinite, so that studies can be paired."""
    costs = scores.costs[-1]
    if scores.is_time_series and len(costs) > MAX_STORED_STEPS:
        costs = compute_batch_means(costs, MAX_STORED_STEPS)
    values: list[float] = costs.tolist()
    for run in scores.excluded_runs:
        values.insert(run, math.inf)
    return values
