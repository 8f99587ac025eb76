"""The definition of the `tune` command for a user-defined `Problem`."""

from experiments.commands.base import Command
from experiments.commands.tune.result import TuneResult
from experiments.commands.tune_problem.compute import prepare_study
from experiments.config.problem_schema import ProblemConfig

TUNE_PROBLEM = Command(
    "tune",
    ProblemConfig,
    prepare_study,
    TuneResult,
    variant="problem",
    plotted_columns=("gain", "tuned_mean"),
    holds_gil=True,
)
