"""Tuning the engagement's factors."""

from functools import partial

from engagement.factor_analysis import FACTOR_PRODUCT_GRID, analyze_factors
from engagement.problem import Cost, FactorProblem
from engagement.validation import validate_at_shorter_ranges
from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.tune.compute import configure_resumption, run_tuning
from experiments.commands.tune_factors.result import FactorResult, FactorTrial
from experiments.config.schema import Config
from tuner.runtime.errors import InputError
from tuner.study.budget import allocate_budget


def prepare_study(config: Config, cost: Cost | None = None) -> PreparedStudy:
    """Return a study that minimizes `cost`, or by default the mean miss."""
    if cost is not None and not callable(cost):
        raise InputError(f"cost is {cost!r}, and must be a function of one candidate's runs")
    if config.search.explain and config.search.max_calls:
        raise InputError("search.explain flies more than max_calls could count. Give only one")
    config.check_search_size(
        config.simulation.runs,
        extra_candidate_count=len(FACTOR_PRODUCT_GRID) if config.search.explain else 0,
    )
    problem = FactorProblem(config, cost, single_precision=config.search.single_precision)
    allocate_budget(problem, config)
    study = PreparedStudy(config, partial(_compute_result, config, problem))
    if name := problem.spec.cost_name:
        study = study._replace(options={"cost": {"name": name}}, required_arguments={"cost": name})
    return configure_resumption(
        study, lambda: problem, is_user_defined=problem.spec.is_user_defined
    )


def _compute_result(
    config: Config, problem: FactorProblem, context: CommandContext
) -> FactorResult:
    tuning, runs = run_tuning(problem, config, context), config.validation.runs
    shorter, explanation = [], None
    if not (context.headline_only or tuning.kept_baseline or config.search.max_calls):
        shorter = validate_at_shorter_ranges(config, tuning.search.best[1], runs, context.workers)
    if config.search.explain:
        context.begin_stage("Explaining")
        explanation = analyze_factors(problem, tuning.search, runs, context.workers)
    return FactorResult(
        **dict(tuning) | {"trials": [FactorTrial(**dict(trial)) for trial in tuning.trials]},
        config=config,
        shorter_ranges=shorter,
        explanation=explanation,
    )
