"""The definition of the `tune` command for the bearings-only tracker."""

from experiments.commands.base import Command
from experiments.commands.tune_lesson.compute import prepare_study
from experiments.commands.tune_lesson.result import LessonResult
from experiments.config.schema import LessonConfig

TUNE_LESSON = Command(
    "tune",
    LessonConfig,
    prepare_study,
    LessonResult,
    variant="lesson",
    plotted_columns=("gain", "tuned_mean"),
    ignored_settings=("emitter.ring_km", "simulation.noisy", "simulation.map_runs"),
)
