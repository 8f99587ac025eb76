"""Sentences that describe a validation result."""

import math

from experiments.commands.tune.result import TuneResult
from experiments.views.pluralization import format_count
from tuner.statistics.confidence_intervals import MIN_INTERVAL_RUNS, format_number
from tuner.statistics.paired_comparison import Comparison


def describe_validation(result: TuneResult) -> list[str]:
    """Describe the gain and the validation data, or why there is no gain."""
    validation, cost = result.validation, "mean score" if result.maximize else "mean cost"
    if result.recordings and not validation.runs:
        return [
            "One recording leaves no validation data, so no gain can be claimed. Provide more, or "
            "return a cost for each step, so that the end of this one can be held out."
        ]
    plural_noun = "recordings" if result.recordings else "runs"
    lines = [validation.format_conclusion(cost, plural_noun)]
    if validation.baseline_not_finite or validation.tuned_not_finite:
        pass
    elif result.noiseless and not result.hold_outs:
        lines = [
            "The function is deterministic, so each candidate was evaluated once, and the gain of "
            f"{_format_inline_gain(validation)} has no interval. It holds only for the data "
            "inside the function."
        ]
    elif validation.runs < MIN_INTERVAL_RUNS:
        plural_noun = "steps" if validation.in_time else plural_noun
        lines = [
            f"Too few {plural_noun} for an interval: the gain of "
            f"{format_number(validation.gain)} on these "
            f"{validation.runs} cannot be claimed for others. An interval needs "
            f"{MIN_INTERVAL_RUNS}."
        ]
    elif result.kept_baseline and not result.hold_outs:
        lines = []
    elif result.hold_outs and validation.better == validation.worse == 0:
        lines = [
            f"The tuned values scored the same as the baseline on "
            f"{describe_validation_data(result)}, so no gain "
            "can be claimed."
        ]
    elif validation.gain_ci is None:
        lines = [
            f"Every run gave the same cost, so the gain of {_format_inline_gain(validation)} has "
            "no interval."
        ]
    else:
        singular_noun = "step" if validation.in_time else plural_noun[:-1]
        unit = f"in log likelihood per {singular_noun}" if validation.likelihood else ""
        lines.insert(
            0, format_gain(f"Gain on {describe_validation_data(result)}", validation, unit)
        )
    return lines + _describe_hold_out(result) + describe_excluded_runs(result)


def format_gain(subject: str, validation: Comparison, unit: str = "") -> str:
    """Format a gain with its interval and its percentage."""
    gain_text = f"{validation.interval} {unit}".strip()
    return (
        f"{subject}, with its paired 95% confidence interval: "
        f"{gain_text}{format_gain_percent(validation)}."
    )


def format_gain_percent(validation: Comparison) -> str:
    """Return a clause with the gain as a percentage, if defined and the interval excludes zero."""
    if (
        not math.isfinite(validation.gain_percent)
        or validation.interval.low <= 0 <= validation.interval.high
    ):
        return ""
    percent_text = (
        "over 99.9" if 99.9 < validation.gain_percent < 100.1 and not validation.maximize else None
    )
    percent_text = (
        percent_text
        if percent_text and validation.tuned_mean
        else format_number(validation.gain_percent)
    )
    return f", or {percent_text}% of the baseline's {format_number(validation.baseline_mean)}"


def describe_validation_data(result: TuneResult) -> str:
    """Return a noun phrase for the validation data."""
    run_count = result.validation.runs
    if not result.hold_outs:
        return f"{format_count(run_count, 'run')} independent of the search"
    if result.hold_outs[0].steps:
        return f"the last {run_count:,} steps"
    recording_count = len(result.recordings["validation"])
    if result.validation.in_time:
        return f"the {run_count:,} steps of these {recording_count} recordings"
    return f"all {recording_count:,} recordings"


def describe_excluded_runs(result: TuneResult) -> list[str]:
    """Return a line that counts the runs on which every candidate failed, if there were any."""
    search_count, validation_count = (
        sum(trial.set_aside for trial in result.trials),
        result.validation.set_aside,
    )
    if not search_count + validation_count:
        return []
    return [
        f"Runs that failed for every evaluated candidate were excluded: {search_count:,} of "
        f"the search's, and {validation_count:,} of validation's."
    ]


def _format_inline_gain(validation: Comparison) -> str:
    """Format the gain for the middle of a sentence."""
    return (
        f"{format_number(validation.gain)}{format_gain_percent(validation)},"
        if format_gain_percent(validation)
        else format_number(validation.gain)
    )


def _describe_hold_out(result: TuneResult) -> list[str]:
    if not result.hold_outs:
        return []
    if result.hold_outs[0].steps:
        return [
            "Those steps were held out: their values were tuned on the first two thirds "
            "only. The interval allows for autocorrelation. The estimates were then fitted on all "
            "the data."
        ]
    line = (
        f"The recordings were split into {len(result.hold_outs)} folds, and each was scored with "
        "values tuned on the other folds only. The estimates were then fitted on all of them."
    )
    if result.validation.in_time:
        line += " They are too few to estimate the variation between recordings."
    return [line]
