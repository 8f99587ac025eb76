"""The definition of the `envelope` command."""

from experiments.commands.base import Command
from experiments.commands.envelope.compute import prepare_study
from experiments.commands.envelope.report import build_cell_charts
from experiments.commands.envelope.result import EnvelopeResult
from experiments.config.schema import Config

ENVELOPE = Command(
    "envelope",
    Config,
    prepare_study,
    EnvelopeResult,
    argument_names=("factors",),
    plotted_columns=("area_km2",),
    ignored_settings=("scenario.range_km", "scenario.heading_deg", "validation."),
    build_cell_charts=build_cell_charts,
)
