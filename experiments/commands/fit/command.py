"""The definition of the `fit` command."""

from experiments.commands.base import Command
from experiments.commands.fit.compute import prepare_study
from experiments.commands.fit.result import FitResult
from experiments.config.problem_schema import ProblemConfig

FIT = Command("fit", ProblemConfig, prepare_study, FitResult, ("dataset", "options"))
