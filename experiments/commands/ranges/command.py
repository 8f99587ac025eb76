"""The definition of the `ranges` command."""

from experiments.commands.base import SEARCH_SETTING_PREFIXES, Command
from experiments.commands.ranges.compute import prepare_study
from experiments.commands.ranges.result import RangesResult
from experiments.config.schema import Config

RANGES = Command(
    "ranges",
    Config,
    prepare_study,
    RangesResult,
    argument_names=("factors",),
    plotted_columns=("max_km", "min_km"),
    ignored_settings=("scenario.range_km", "envelope.", *SEARCH_SETTING_PREFIXES),
)
