"""The definition of the `simulate` command."""

from experiments.commands.base import Command
from experiments.commands.simulate.compute import prepare_study
from experiments.commands.simulate.result import SimulateResult
from experiments.config.schema import Config

SIMULATE = Command(
    "simulate",
    Config,
    prepare_study,
    SimulateResult,
    argument_names=("factors",),
)
