"""Preparation of the study that tunes a user-defined `Problem`."""

from dataclasses import asdict
from functools import cache, partial

from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.tune.compute import configure_resumption, run_tuning
from experiments.commands.tune.result import TuneResult
from experiments.config.problem_schema import ProblemConfig
from tuner.likelihood.factory import create_objective
from tuner.likelihood.objective import LikelihoodObjective
from tuner.objective.problem import Problem
from tuner.objective.recordings import hash_recordings
from tuner.runtime.errors import InputError
from tuner.study.budget import allocate_budget


def prepare_study(config: ProblemConfig) -> PreparedStudy:
    """Return the study. The user's function is not called before `PreparedStudy.initialize`."""
    problem, sampling = require_problem(config), config.simulation
    config.check_search_size(sampling.runs)
    max_calls = config.search.max_calls
    get_objective = cache(
        partial(create_objective, problem, sampling.seed, sampling.runs, max_calls)
    )

    def compute(context: CommandContext) -> TuneResult:
        tuning = run_tuning(get_objective(), config, context)
        estimator = get_objective()
        blocks = (
            estimator.get_validation_blocks(tuning)
            if isinstance(estimator, LikelihoodObjective)
            else []
        )
        return TuneResult(
            **dict(tuning), validation_blocks=blocks, config=config.with_problem(None)
        )

    problem.refresh_model()
    identity = {
        "name": problem.title,
        "order": list(problem.parameters),
        "parameters": {key: asdict(parameter) for key, parameter in problem.parameters.items()},
        "maximize": bool(problem.maximize),
        "recordings": len(problem.recordings or ()),
        "data": hash_recordings(problem.scored_data)[0] if problem.scored_data else None,
    }
    if problem.recordings and problem.scored_data is not problem.recordings:
        identity["model"] = hash_recordings(problem.recordings)[0]
    study = PreparedStudy(config, compute, {"problem": identity}, {"problem": problem.title})
    modules = tuple(base.__module__ for base in type(problem).__mro__)  # Such as a Kalman filter's.
    study = study._replace(
        initialize=lambda: allocate_budget(get_objective(), config), modules=modules
    )
    return configure_resumption(study, get_objective, is_user_defined=True)


def require_problem(config: ProblemConfig) -> Problem:
    """Return `config.problem`, or raise `InputError` for a config read from a result."""
    if config.problem is None:
        raise InputError(
            "this config has no function. Make one with load_config(problem, settings)"
        )
    return config.problem
