"""The computation of `tune` for any problem, with resumption and verification of stored work."""

from collections.abc import Callable
from functools import partial
from typing import Any

from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.tune.result import TuneResult
from experiments.config.problem_schema import ProblemConfig, TuningConfig
from tuner.likelihood.method import LIKELIHOOD_METHODS
from tuner.methods import Method, get_method
from tuner.objective.capabilities import create_splits, get_notes
from tuner.objective.protocol import Objective
from tuner.runtime.parallel.workers import Workers
from tuner.study.repeats import create_search_plans
from tuner.study.result import StudyResult
from tuner.study.runner import run_study
from tuner.study.search import is_replay_consistent
from tuner.study.spot_checks import find_cost_mismatch

GENERATIONS = "ga.generations"


def run_tuning(problem: Objective, config: TuningConfig, context: CommandContext) -> StudyResult:
    """Run the study, resuming any shorter one. A sweep's cell omits the profile."""
    previous_searches = context.previous_result.searches if context.previous_result else ()
    return run_study(
        problem,
        config,
        context,
        previous_searches=previous_searches,
        with_profile=not context.headline_only,
    )


def configure_resumption(
    study: PreparedStudy, problem: Callable[[], Objective], *, is_user_defined: bool
) -> PreparedStudy:
    """Return `study`, set to verify stored work if the function or the method is user-defined."""
    search = study.config.search
    method = get_method(search.method, LIKELIHOOD_METHODS)
    if method.budget_fraction is None and search.budget is None and search.max_calls is None:
        study = study._replace(extendable_setting=GENERATIONS)
    if is_user_defined or _is_user_defined(method):
        study = study._replace(verify_stored=partial(_find_stored_mismatch, problem, study.config))
    return study


def _find_stored_mismatch(
    create_objective: Callable[[], Objective], config: TuningConfig, stored: Any
) -> str:
    """Describe how `stored` (a result, checkpoint or cell) differs from the current code, or ""."""
    problem = create_objective()
    if not problem.spec.is_reproducible:
        return f"it differs from call to call. {get_notes(problem, Workers())[0]}"
    if mismatch := find_cost_mismatch(problem, stored.checks):
        return mismatch
    if (
        isinstance(stored, TuneResult)
        and isinstance(config, ProblemConfig)
        and stored.cost != problem.spec.cost_name
    ):
        return (
            f"its cost was named {stored.cost!r} there and is named {problem.spec.cost_name!r} here"
        )
    name = config.search.method
    if create_splits(problem) or not _is_user_defined(get_method(name, LIKELIHOOD_METHODS)):
        return ""
    plans = create_search_plans(problem, config)
    states = [state for state in getattr(stored, "searches", []) if state.method == name]
    is_consistent = all(
        is_replay_consistent(plans[state.repeat]._replace(previous_state=state)) for state in states
    )
    return "" if is_consistent else f"the method {name} proposes other candidates now"


def _is_user_defined(method: Method) -> bool:
    """Return whether `method` is user-defined, and so is not covered by the study id."""
    return not str(getattr(method.propose, "__module__", "")).startswith("tuner.")
