"""The definition of the `tune` command for the engagement's factors."""

from experiments.commands.base import Command
from experiments.commands.tune_factors.compute import prepare_study
from experiments.commands.tune_factors.result import FactorResult
from experiments.config.schema import Config

TUNE_FACTORS = Command(
    "tune",
    Config,
    prepare_study,
    FactorResult,
    argument_names=("cost",),
    plotted_columns=("gain_m", "tuned_mean_m"),
    ignored_settings=("guidance.factors", "scan.", "envelope."),
)
