"""A complete study of any objective: searches, analysis of the winner, and validation."""

from collections.abc import Sequence

import numpy as np

from tuner.methods.history import SearchState
from tuner.methods.settings import TuningSettings
from tuner.objective.capabilities import Split, SupportsNoiseCheck, SupportsSplits, create_splits
from tuner.objective.protocol import Objective
from tuner.runtime.errors import InputError
from tuner.runtime.parallel.workers import Workers
from tuner.statistics.scores import Scores
from tuner.study.budget import BudgetAllocation, allocate_budget, count_noise_check_calls
from tuner.study.context import StudyContext
from tuner.study.estimation import Estimator
from tuner.study.refinement import summarize_and_refine
from tuner.study.repeats import SearchResults, run_repeats_and_controls
from tuner.study.result import StudyResult
from tuner.study.result_builder import build_result
from tuner.study.sensitivity import profile_winner
from tuner.study.spot_checks import store_spot_checks
from tuner.study.stages import Phase, SearchStage
from tuner.study.validation import evaluate_held_out, evaluate_on_validation_runs


def run_study(
    objective: Objective,
    settings: TuningSettings,
    context: StudyContext,
    *,
    previous_searches: Sequence[SearchState] = (),
    with_profile: bool = True,
) -> StudyResult:
    """Tune `objective`, resuming from the checkpoint or from `previous_searches`.

    A simulation is validated on independent runs. Recorded data is cross-validated: each split is
    scored with the winner of its own training set, and the result is fitted to all the data.
    """
    workers, splits = context.workers, create_splits(objective)
    allocation = allocate_budget(objective, settings)  # Rejects a small cap before any more calls.
    checks = []
    if isinstance(objective, SupportsSplits):
        if checks := objective.screen_recordings(workers):
            store_spot_checks(context.checkpoint, "screening", lambda: checks)
        allocation = allocate_budget(objective, settings)

    split_results = [
        run_repeats_and_controls(
            split.training, settings, allocation, context, _create_split_stage(splits, index)
        )
        for index, split in enumerate(splits)
    ]
    results = run_repeats_and_controls(
        objective,
        settings,
        allocation,
        context,
        SearchStage("Searching"),
        previous_searches=previous_searches,
        split_results=split_results,
    )
    context.begin_stage("Validating")
    pair = np.array([objective.spec.space.baseline, results.winner])
    if isinstance(objective, SupportsNoiseCheck) and objective.detect_noise(pair):
        check_calls = count_noise_check_calls(objective)
        objective = objective.with_noise()
        allocation = _allocate_retry_budget(objective, settings, results, check_calls)
        stage = SearchStage("Searching, with noise", Phase.NOISY_RETRY)
        results = run_repeats_and_controls(objective, settings, allocation, context, stage)
        context.begin_stage("Validating")

    if isinstance(objective, Estimator):
        fields = summarize_and_refine(objective, settings, context, results, split_results)
    else:
        run_count = allocation.profile if with_profile else 0
        profile, results.best_search = profile_winner(
            objective, results.best_search, run_count, workers
        )
        fields = {"profile": profile}

    split_pairs = list(zip(splits, split_results, strict=True))
    scores = _validate_winners(objective, results, split_pairs, allocation.validation, workers)
    return build_result(objective, results, split_pairs, scores, checks, workers, fields)


def _create_split_stage(splits: list[Split], index: int) -> SearchStage:
    subset = f"without fold {index + 1} of {len(splits)}"
    subset = "the start of the series" if splits[index].steps else subset
    return SearchStage(f"Searching {subset}", Phase.SPLIT, index)


def _allocate_retry_budget(
    objective: Objective, settings: TuningSettings, results: SearchResults, check_calls: int
) -> BudgetAllocation:
    """Return the allocation for searching again. Earlier calls count only against `max_calls`."""
    if settings.search.max_calls is None:
        return allocate_budget(objective, settings)
    used_calls = sum(state.simulations + 1 for state in results.searches) + check_calls
    # `model_copy` skips validation: the remainder may be below the minimum of the setting.
    search = settings.search.model_copy(
        update={"max_calls": settings.search.max_calls - used_calls}
    )
    try:
        return allocate_budget(objective, settings.model_copy(update={"search": search}))
    except InputError:
        raise InputError(
            "the function gave the same costs on its first runs, and was searched as if it had no "
            "noise. Its winner shows that it has, and max_calls leaves too little to search again. "
            "Make it draw from rng on every call"
        ) from None


def _validate_winners(
    objective: Objective,
    results: SearchResults,
    split_pairs: list[tuple[Split, SearchResults]],
    run_count: int,
    workers: Workers,
) -> Scores:
    """Return the scores of the baseline, each search's winner, and the best repeat's winner."""
    if split_pairs:
        candidates = [[*trained.winning_candidates, trained.winner] for _, trained in split_pairs]
        return evaluate_held_out([split for split, _ in split_pairs], candidates, workers)
    winners = [*results.winning_candidates, results.winner]
    if objective.spec.recording_count:  # A single recording that cannot be split.
        return Scores(np.empty((len(winners) + 1, 0)), np.zeros(len(winners) + 1, np.int64))
    return evaluate_on_validation_runs(objective, winners, run_count, workers)
