"""Tune a filter, or any noisy function, and validate the gain on held-out data.

This module lists the public names. Each is imported on first use.
"""

from kftune.shadowing import check_packages_on_import
lazy from experiments.api import (
    envelope,
    evaluate,
    load_result,
    ranges,
    reproduce,
    simulate,
    sweep,
    track,
    tune,
)
lazy from experiments.bearings_api import BearingsResult, track_bearings
lazy from experiments.commands.envelope.result import EnvelopeResult
lazy from experiments.commands.fit.result import FitResult
lazy from experiments.commands.ranges.result import RangesResult
lazy from experiments.commands.reproduce.result import ReproduceResult
lazy from experiments.commands.result import Result
lazy from experiments.commands.simulate.result import SimulateResult
lazy from experiments.commands.sweep.result import SweepResult
lazy from experiments.commands.track.result import TrackResult
lazy from experiments.commands.tune.result import TuneResult
lazy from experiments.commands.tune_factors.result import FactorResult
lazy from experiments.commands.tune_lesson.result import LessonResult
lazy from experiments.commands.unfinished.result import UnfinishedResult
lazy from experiments.config.loader import load_config
lazy from experiments.config.presets import configs
lazy from experiments.filtering import (
    FilterRun,
    Forecast,
    KalmanProblem,
    SmoothedStates,
    kalman_filter,
)
lazy from experiments.fit_api import fit
lazy from experiments.listing import Listing, list_results
lazy from experiments.reporting import Report, report
lazy from experiments.version import __version__ as __version__
lazy from tuner.objective.problem import Problem
lazy from tuner.runtime.errors import InputError
lazy from tuner.space.covariance import Covariance
lazy from tuner.space.parameters import Choice, Parameter
lazy from tuner.statespace.diagnostics import Diagnostics
lazy from tuner.statespace.innovations import Innovations
lazy from tuner.statistics.paired_comparison import Comparison

__all__ = [
    "BearingsResult",
    "Choice",
    "Comparison",
    "Covariance",
    "Diagnostics",
    "EnvelopeResult",
    "FactorResult",
    "FilterRun",
    "FitResult",
    "Forecast",
    "Innovations",
    "InputError",
    "KalmanProblem",
    "LessonResult",
    "Listing",
    "Parameter",
    "Problem",
    "RangesResult",
    "Report",
    "ReproduceResult",
    "Result",
    "SimulateResult",
    "SmoothedStates",
    "SweepResult",
    "TrackResult",
    "TuneResult",
    "UnfinishedResult",
    "configs",
    "envelope",
    "evaluate",
    "fit",
    "kalman_filter",
    "list_results",
    "load_config",
    "load_result",
    "ranges",
    "report",
    "reproduce",
    "simulate",
    "sweep",
    "track",
    "track_bearings",
    "tune",
]

check_packages_on_import()
