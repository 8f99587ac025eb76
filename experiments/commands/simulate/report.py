"""The report of `simulate`."""

from collections import Counter
from typing import Any

import numpy as np

from experiments.commands.common import engagement_text
from experiments.commands.common.factor_names import collect_factor_sets
from experiments.commands.simulate.result import SimulatedRuns, SimulateResult
from experiments.views import style
from experiments.views.page import Chart, Page
from experiments.views.table import Table, concatenate_columns
from tuner.statistics.confidence_intervals import compute_paired_gain, format_number

MIN_RUNS_FOR_INTERVAL = 200  # Smaller samples often omit the rare large misses.
TERMINAL_WINDOW_S = 5
TARGET_STYLE = {"color": style.SERIES_COLORS[0], "marker": "x", "markevery": [-1], "linewidth": 1.6}


def build_page(result: SimulateResult) -> Page:
    """Build the report: miss statistics, and the first run's path, estimates and commands."""
    runs_by_set: dict[str, SimulatedRuns] = collect_factor_sets(result, result.factors)
    kill_radius_m, run_count = result.config.scenario.kill_radius_m, len(result.miss_m)
    rows = [
        {"filter": name, **_build_summary_row(runs, kill_radius_m)}
        for name, runs in runs_by_set.items()
    ]
    endings = Counter(ending for runs in runs_by_set.values() for ending in runs.endings)
    summary = engagement_text.describe_incomplete_runs(endings["not_finite"], endings["time_limit"])
    if untuned := result.untuned:
        summary += [
            _describe_gain(name, untuned, runs)
            for name, runs in runs_by_set.items()
            if runs is not untuned
        ]
    caption = (
        f"{run_count:,} runs. The spread is the 10th to 90th percentile range. "
        f"A hit is a miss under {kill_radius_m:g} m."
    )
    trajectory_data = _concatenate_sets(
        {name: runs.trajectory for name, runs in runs_by_set.items()}
    )
    flight = Chart(
        "flight",
        "The first run.",
        trajectory_data,
        lambda figure: _draw_flight(figure, runs_by_set),
        (11.2, 5.8),
    )
    title = f"Simulation: {engagement_text.describe_scenario(result.config)}"
    return Page(
        title,
        summary,
        [Table("summary", caption, rows)],
        [flight, _build_miss_distribution_chart(runs_by_set, kill_radius_m)],
    )


def _build_summary_row(runs: SimulatedRuns, kill_radius_m: float) -> dict[str, Any]:
    is_complete = "time_limit" not in runs.endings
    return {
        "mean_miss_m": float(np.mean(runs.miss_m)) if is_complete else None,
        "spread_of_misses_m": _format_percentiles(runs.miss_m) if is_complete else None,
        "hits_percent": 100 * float(np.mean(np.less(runs.miss_m, kill_radius_m))),
        "mean_flight_time_s": float(np.mean(runs.flight_time_s)),
        "peak_speed_mps": runs.peak_speed_mps,
        "endings": ", ".join(
            f"{count} {ending.replace('_', ' ')}" for ending, count in Counter(runs.endings).items()
        ),
    }


def _format_percentiles(values: Any) -> str:
    """Format the 10th and 90th percentiles of `values`."""
    return " to ".join(map(format_number, np.quantile(values, (0.1, 0.9), method="nearest")))


def _describe_gain(name: str, untuned: SimulatedRuns, tuned: SimulatedRuns) -> str:
    if {"time_limit", "not_finite"} & {*untuned.endings, *tuned.endings}:
        return f"Runs failed or were cut off, so {name} has no gain estimate."
    gain, reductions = (
        compute_paired_gain(untuned.miss_m, tuned.miss_m),
        np.subtract(untuned.miss_m, tuned.miss_m),
    )
    if len(reductions) >= MIN_RUNS_FOR_INTERVAL:
        return (
            f"Gain in mean miss of {name} over untuned, with its paired 95% confidence interval: "
            f"{gain} m."
        )
    return (
        f"Gain in mean miss of {name} over untuned: {format_number(gain.value)} m, with a "
        f"spread of "
        f"{_format_percentiles(reductions)} m between paired runs. A confidence interval needs "
        f"simulation.runs of {MIN_RUNS_FOR_INTERVAL}."
    )


def _concatenate_sets(columns_by_set: dict[str, dict[str, Any]]) -> dict[str, list[Any]]:
    return concatenate_columns(
        [{"filter": name, **columns} for name, columns in columns_by_set.items()]
    )


def _draw_flight(figure: Any, runs_by_set: dict[str, SimulatedRuns]) -> None:
    path, terminal, speed, closing, rate, azimuth, elevation = figure.create_panels(7, 4)
    styles = style.assign_series_styles(runs_by_set)
    for name, runs in runs_by_set.items():
        trajectory, line_style = runs.trajectory, styles[name] | {"marker": "", "linewidth": 1}
        is_terminal = np.greater(trajectory["time_s"], trajectory["time_s"][-1] - TERMINAL_WINDOW_S)
        path.plot(trajectory["east_km"], trajectory["north_km"], label=name, **line_style)
        terminal.plot(
            *np.array([trajectory["east_km"], trajectory["north_km"]])[:, is_terminal], **line_style
        )
        target = np.array([trajectory["target_east_km"], trajectory["target_north_km"]])
        terminal.plot(*target[:, is_terminal], **TARGET_STYLE)
        speed.plot(trajectory["time_s"], trajectory["speed_mps"], **line_style)
        closing.plot(trajectory["time_s"], trajectory["estimated_closing_speed_mps"], **line_style)
        rate.plot(
            trajectory["time_s"], trajectory["estimated_azimuth_rate_mrad_per_s"], **line_style
        )
        azimuth.plot(trajectory["time_s"], trajectory["azimuth_command_g"], **line_style)
        elevation.plot(trajectory["time_s"], trajectory["elevation_command_g"], **line_style)
    path.plot(*target, label="target (× at the end)", **TARGET_STYLE)
    truth_label = (
        f"truth, {name}" if len(runs_by_set) > 1 else "truth"
    )  # The path depends on the filter.
    closing.plot(
        trajectory["time_s"],
        trajectory["closing_speed_mps"],
        label=truth_label,
        **style.REFERENCE_LINE_STYLE,
    )
    rate.plot(
        trajectory["time_s"], trajectory["azimuth_rate_mrad_per_s"], **style.REFERENCE_LINE_STYLE
    )
    # Both rates diverge at closest approach, so the axis limits come from quantiles.
    rates = np.nan_to_num(trajectory["estimated_azimuth_rate_mrad_per_s"])
    rate_limit = 1.5 * np.quantile(np.abs(rates), 0.98) + 0.1
    rate.set_ylim(-rate_limit, rate_limit)
    closing.set_ylim(
        bottom=min(0, np.quantile(np.nan_to_num(trajectory["closing_speed_mps"]), 0.02))
    )
    path.set(xlabel="east (km), stretched", ylabel="north (km)")
    terminal.set(xlabel=f"east (km), last {TERMINAL_WINDOW_S} s, stretched", ylabel="north (km)")
    speed.set(xlabel="time (s)", ylabel="speed (m/s)")
    closing.set(xlabel="time (s)", ylabel="estimated closing speed (m/s)")
    rate.set(xlabel="time (s)", ylabel="estimated azimuth rate (mrad/s)")
    azimuth.set(xlabel="time (s)", ylabel="azimuth command (g)")
    elevation.set(xlabel="time (s)", ylabel="elevation command (g)")
    figure.add_legend()


def _build_miss_distribution_chart(
    runs_by_set: dict[str, SimulatedRuns], kill_radius_m: float
) -> Chart:
    """Plot the empirical distribution function of each factor set's miss distance."""

    def draw(figure: Any) -> None:
        axes, styles = figure.subplots(), style.assign_series_styles(runs_by_set)
        for name, runs in runs_by_set.items():
            cumulative_percent = 100 * np.arange(len(runs.miss_m) + 1) / len(runs.miss_m)
            misses = np.sort([min(runs.miss_m), *runs.miss_m])
            axes.step(
                misses,
                cumulative_percent,
                where="post",
                label=name,
                **styles[name] | {"marker": ""},
            )
        axes.axvline(kill_radius_m, label="kill radius", **style.REFERENCE_LINE_STYLE)
        style.apply_log_scale(axes.xaxis)
        axes.set(xlabel="miss (m)", ylabel="runs with a smaller miss (%)")
        figure.add_legend()

    data = {
        name: {
            "run": range(len(runs.miss_m)),
            "miss_m": runs.miss_m,
            "flight_time_s": runs.flight_time_s,
            "ending": runs.endings,
        }
        for name, runs in runs_by_set.items()
    }
    return Chart("misses", "The miss of every run.", _concatenate_sets(data), draw)
