"""The definition of the `reproduce` command."""

from experiments.commands.base import Command
from experiments.commands.reproduce.compute import prepare_study
from experiments.commands.reproduce.result import ReproduceResult
from experiments.config.schema import ReproduceConfig

REPRODUCE = Command(
    "reproduce",
    ReproduceConfig,
    prepare_study,
    ReproduceResult,
    argument_names=("part", "overrides"),
    pdf=True,
)
