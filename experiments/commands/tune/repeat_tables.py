"""Tables of a study with repeats or control methods."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from experiments.commands.tune.result import flatten_parameters
from experiments.views.table import Table
from tuner.statistics.confidence_intervals import (
    MIN_INTERVAL_RUNS,
    Interval,
    compute_mean_interval,
    compute_paired_gain,
)
from tuner.study.result import Trial

MAX_PARAMETER_COLUMNS = 4


def build_tables(trials: Sequence[Trial], unit: str) -> list[Table]:
    """Build a table with a row for each method, and one with a row for each search."""
    rows = [{"method": get_method_label(trial), **build_trial_row(trial, unit)} for trial in trials]
    caption = "Each search's best candidate, on the same validation runs."
    parameter_columns = tuple(name for name in rows[0] if name.startswith("parameters."))
    if len(parameter_columns) <= MAX_PARAMETER_COLUMNS:
        search_table = Table("searches", caption, rows, brief=False)
    else:
        caption += " The CSV file also has its parameters."
        search_table = Table("searches", caption, rows, brief=False, keys=parameter_columns)
    return [_build_method_table(trials, unit), search_table]


def get_method_label(trial: Trial) -> str:
    """Return the display name of the method of `trial`."""
    return trial.label or trial.method


def build_trial_row(trial: Trial, unit: str) -> dict[str, Any]:
    """Return the row for one search: its cost, validated gain and parameters."""
    suffix, prefix = (f"_{unit}", "") if unit else ("", "parameters.")
    return {
        "repeat": trial.repeat,
        "simulations": trial.simulations,
        "final_simulations": trial.final_simulations,
        "search_cost": trial.search_cost,
        f"tuned_mean{suffix}": _get_tuned_mean(trial),
        f"gain{suffix}": trial.validation.search_cost_comparison.interval,
        **{
            f"{prefix}{name}": value for name, value in flatten_parameters(trial.parameters).items()
        },
    }


def _get_tuned_mean(trial: Trial) -> float:
    """Return the tuned validation mean, or NaN if any run was cut off."""
    return (
        np.nan if trial.validation.cut_off else trial.validation.search_cost_comparison.tuned_mean
    )


def _build_method_table(trials: Sequence[Trial], unit: str) -> Table:
    groups = {t.method: [other for other in trials if other.method == t.method] for t in trials}
    gains = {
        name: [t.validation.search_cost_comparison.gain for t in group]
        for name, group in groups.items()
    }
    main_method, suffix = trials[0].method, f"_{unit}" if unit else ""
    rows = []
    for name, group in groups.items():
        row = {
            "method": get_method_label(group[0]),
            "simulations": round(np.mean([t.simulations for t in group])),
            "final_simulations": round(np.mean([t.final_simulations for t in group])),
            f"tuned_mean{suffix}": float(np.mean([_get_tuned_mean(t) for t in group])),
            f"gain{suffix}": _add_validation_margin(compute_mean_interval(gains[name]), group),
        }
        if name != main_method:
            shortfall = compute_paired_gain(gains[main_method], gains[name])
            row[f"behind_{main_method}{suffix}"] = _add_validation_margin(shortfall, group)
        rows.append(row)
    caption = (
        f"Means over {len(groups[main_method])} repeats on validation runs. From "
        f"{MIN_INTERVAL_RUNS} "
        "repeats, they have 95% confidence intervals."
    )
    return Table("methods", caption, rows)


def _add_validation_margin(between_repeats: Interval, group: list[Trial]) -> Interval:
    """Widen `between_repeats` by the mean validation margin of `group`.

    All repeats share the validation runs, so that sampling error does not average out.
    """
    intervals = [trial.validation.search_cost_comparison.interval for trial in group]
    return between_repeats.add_margin(
        float(np.mean([interval.high - interval.value for interval in intervals]))
    )
