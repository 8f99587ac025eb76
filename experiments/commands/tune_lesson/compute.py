"""Tuning the lesson's filter."""

from engagement.bearings.problem import TrackerProblem
from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.tune.compute import configure_resumption, run_tuning
from experiments.commands.tune_lesson.result import LessonResult
from experiments.config.schema import LessonConfig
from tuner.study.budget import allocate_budget


def prepare_study(config: LessonConfig) -> PreparedStudy:
    """A search over its process noise and the bearing sigma that it assumes."""
    problem = TrackerProblem(config)
    config.check_search_size(problem.spec.runs)
    allocate_budget(problem, config)

    def compute(context: CommandContext) -> LessonResult:
        return LessonResult(**dict(run_tuning(problem, config, context)), config=config)

    return configure_resumption(
        PreparedStudy(config, compute), lambda: problem, is_user_defined=False
    )
