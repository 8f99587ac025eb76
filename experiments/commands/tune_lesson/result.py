"""The result of `tune` on the lesson."""

from experiments.commands.tune.result import TuneResult
from experiments.config.schema import LessonConfig


class LessonResult(TuneResult):
    """A `TuneResult` whose config is a bearings-only scenario."""

    config: LessonConfig  # type: ignore[assignment]
