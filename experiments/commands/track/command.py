"""The definition of the `track` command."""

from experiments.commands.base import SEARCH_SETTING_PREFIXES, Command
from experiments.commands.sweep.report import build_tradeoff_charts
from experiments.commands.track.compute import prepare_study
from experiments.commands.track.result import TrackResult
from experiments.config.schema import LessonConfig

TRACK = Command(
    "track",
    LessonConfig,
    prepare_study,
    TrackResult,
    plotted_columns=("position_sigma_km", "exposure_s"),
    ignored_settings=SEARCH_SETTING_PREFIXES,
    build_cell_charts=build_tradeoff_charts,
    holds_gil=True,
)
