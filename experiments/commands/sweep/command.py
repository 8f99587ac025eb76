"""The definition of the `sweep` command."""

from experiments.commands.base import Command
from experiments.commands.sweep.compute import prepare_study
from experiments.commands.sweep.result import SweepResult

SWEEP = Command(
    "sweep",
    object,
    prepare_study,
    SweepResult,
    argument_names=("swept", "over", "arguments"),
)
