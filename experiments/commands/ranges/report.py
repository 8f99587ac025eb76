"""The report of `ranges`, and the chart of miss distance against range."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engagement.ranges.effective_range import Curve, Span
from experiments.commands.common import engagement_text
from experiments.commands.common.factor_names import UNTUNED_NAME, collect_factor_sets
from experiments.commands.ranges.result import RangesResult
from experiments.views import style
from experiments.views.page import Chart, Page
from experiments.views.table import Table, concatenate_columns
from tuner.runtime.arrays import FloatArray


class MissBand(NamedTuple):
    """Mean miss at each range, with the lower and upper limits of its shaded band."""

    mean_miss_m: ArrayLike
    low_miss_m: ArrayLike
    high_miss_m: ArrayLike


def build_page(result: RangesResult) -> Page:
    """Build the report: the effective ranges, and the miss curves that define them."""
    curves: dict[str, Curve] = collect_factor_sets(result, result.factors)
    config, kill_radius_m = result.config, result.config.scenario.kill_radius_m
    rows = []
    for name, entry in curves.items():
        rows.append(
            {
                "filter": name,
                "min_km": entry.minimum,
                "max_km": entry.maximum,
                "intervals_km": format_intervals(entry.intervals_km),
            }
        )
        if result.untuned and name != UNTUNED_NAME:
            rows[-1]["gain_in_max_km"] = entry.maximum - result.untuned.maximum
    summary = [_describe_curve(name, curve) for name, curve in curves.items()]
    summary.append(
        f"The scan covers ranges up to {result.range_km[-1]:g} km. Raise scan.max_km to extend it."
    )
    summary += engagement_text.describe_incomplete_runs(
        *(
            sum(getattr(entry, field) for entry in curves.values())
            for field in ("not_finite", "cut_off")
        )
    )
    runs = config.simulation.runs
    caption = f"Where the mean miss of {runs} runs is under {kill_radius_m:g} m, in a single scan."
    if config.scan.repeats > 1:
        caption = (
            f"Where the mean miss is under {kill_radius_m:g} m, with 95% confidence "
            f"intervals for uncertain limits. Each range has {runs} runs, and uncertain ones up to "
            f"{runs * config.scan.repeats:,}."
        )
    bands = {name: _build_band(curve) for name, curve in curves.items()}
    shading_caption = (
        f"Shading is the spread of the first {runs} runs, from their 10th to 90th percentile."
    )
    charts = [
        build_miss_chart(
            result.range_km, bands, kill_radius_m, shading_caption if result.spread_m else ""
        )
    ]
    if result.untuned and result.paired_miss_m:
        charts.append(_build_difference_chart(curves, runs))
    title = f"Effective ranges: {engagement_text.describe_scenario(config, with_range=False)}"
    return Page(title, summary, [Table("effective-ranges", caption, rows)], charts)


def format_intervals(intervals: list[Span]) -> str:
    """Format `intervals` as "1 to 3, 8 to 40", or "none"."""
    return (
        ", ".join(
            f"{start:g}" if start == end else f"{start:g} to {end:g}" for start, end in intervals
        )
        or "none"
    )


def build_miss_chart(
    range_km: ArrayLike,
    bands: dict[str, MissBand],
    kill_radius_m: float,
    shading: str,
    printed: Mapping[str, float] | None = None,
    crossings: Mapping[str, float] | None = None,
) -> Chart:
    """Plot mean miss against range, with the kill radius.

    `shading` is the caption's sentence on the bands. `printed` and `crossings` give the published
    and computed range limits to mark, in km by curve name.
    """
    styles = style.assign_series_styles(bands)

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        for name, band in bands.items():
            _draw_mean(axes, np.asarray(range_km), band, kill_radius_m, name, styles[name])
        axes.axhline(
            kill_radius_m, label=f"kill radius, {kill_radius_m:g} m", **style.REFERENCE_LINE_STYLE
        )
        for name, km in (printed or {}).items():
            ring_style = styles[name] | {
                "linestyle": "",
                "markersize": 9,
                "markerfacecolor": "none",
            }
            axes.plot(km, kill_radius_m, label=f"published limit, {name}: {km:g} km", **ring_style)
        for name, km in (crossings or {}).items():
            cross_style = {"color": styles[name]["color"], "markersize": 6}
            axes.plot(km, kill_radius_m, "x", label=f"crossing, {name}: {km:.2f} km", **cross_style)
        style.apply_log_scale(axes.yaxis)
        axes.set_ylim(axes.get_ylim())  # Freeze the limits: a band may reach zero.
        for name, band in bands.items():
            km, _, low, high = _insert_crossing_gaps(np.asarray(range_km), band, kill_radius_m)
            fill_style = {"color": styles[name]["color"], "alpha": 0.4 / max(2, len(bands))}
            axes.fill_between(km, low, high, linewidth=0, **fill_style)
        axes.xaxis.get_major_locator().set_params(steps=[1, 2, 5, 10])
        axes.set(xlabel="launch range (km)", ylabel="mean miss (m)")
        figure.add_legend()

    data = concatenate_columns(
        {"filter": name, "range_km": range_km, **b._asdict()} for name, b in bands.items()
    )
    sentences = ["Mean miss against range.", shading]
    if any(len(_find_crossing_indices(band, kill_radius_m)) for band in bands.values()):
        sentences.append("A line is broken between the two ranges where it passes the kill radius.")
    if crossings:
        sentences.append("Each × is the scans' mean crossing, simulated on a grid ten times finer.")
    return Chart("miss-against-range", " ".join(filter(None, sentences)), data, draw)


def _find_crossing_indices(band: MissBand, kill_radius_m: float) -> np.ndarray:
    """Return each index whose mean is across the kill radius from the previous index's."""
    return np.flatnonzero(np.diff(np.less(band.mean_miss_m, kill_radius_m))) + 1


def _insert_crossing_gaps(range_km: FloatArray, band: MissBand, kill_radius_m: float) -> FloatArray:
    """Stack `range_km` and `band`, with a NaN column at each crossing of the kill radius.

    A line segment there would imply a crossing range that was not simulated.
    """
    return np.insert(
        np.array([range_km, *band], float), _find_crossing_indices(band, kill_radius_m), np.nan, 1
    )


def _draw_mean(
    axes: Any,
    range_km: FloatArray,
    band: MissBand,
    kill_radius_m: float,
    name: str,
    line_style: dict[str, Any],
) -> None:
    """Plot the mean with markers beside each gap, and extend the data limits to its band."""
    km, mean, *bounds = _insert_crossing_gaps(range_km, band, kill_radius_m)
    gap_indices = np.flatnonzero(np.isnan(km))
    marker_indices = {*range(0, len(km), 1 + len(km) // 50), *(gap_indices - 1), *(gap_indices + 1)}
    axes.plot(
        km,
        mean,
        label=name,
        markersize=3,
        linewidth=1.2,
        markevery=sorted(marker_indices),
        **line_style,
    )
    for bound in bounds:
        axes.update_datalim(np.column_stack([km, bound])[bound > 0])


def _describe_curve(name: str, curve: Curve) -> str:
    if curve.open_ended:
        return engagement_text.describe_unknown_maximum(f"The {name} filter")
    if curve.max_km is None:
        uncertainty_clause = ", but some ranges are uncertain" if curve.maximum.high > 0 else ""
        return (
            f"The {name} filter has no effective range up to {curve.range_km[-1]:g} "
            f"km{uncertainty_clause}."
        )
    other_intervals = [span for span in curve.intervals_km if span[1] != curve.max_km]
    other_clause = (
        f", and also at {format_intervals(other_intervals)} km" if other_intervals else ""
    )
    return (
        f"The {name} filter is effective from {curve.min_km:g} to {curve.max_km:g} "
        f"km{other_clause}."
    )


def _build_band(curve: Curve) -> MissBand:
    """Return the band of `curve`, with NaN at each range where a run was cut off."""
    mean = np.array(curve.mean_miss_m)
    low, high = np.transpose(curve.spread_m) if curve.spread_m else (mean, mean)
    is_cut_off = np.isnan(curve.paired_miss_m or mean) & np.isfinite(mean)
    return MissBand(
        *(np.where(is_cut_off, np.nan, values).tolist() for values in (mean, low, high))
    )


def _build_difference_chart(curves: dict[str, Curve], run_count: int) -> Chart:
    untuned, styles = curves[UNTUNED_NAME], style.assign_series_styles(curves)
    reductions = {
        name: np.subtract(untuned.paired_miss_m, curve.paired_miss_m)
        for name, curve in curves.items()
        if curve is not untuned
    }

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.axhline(0, color=style.UNTUNED_COLOR, linestyle="--", linewidth=1, label="untuned")
        for name, reduction in reductions.items():
            axes.plot(
                untuned.range_km, reduction, label=name, markersize=3, linewidth=1, **styles[name]
            )
        axes.set_yscale("symlog", linthresh=0.1)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="launch range (km)", ylabel="untuned mean miss minus tuned (m)")
        figure.add_legend()

    data = concatenate_columns(
        {"filter": name, "range_km": untuned.range_km, "fall_m": reduction}
        for name, reduction in reductions.items()
    )
    caption = (
        f"The paired difference from untuned, on the same {run_count} runs. Above zero is better."
    )
    return Chart("differences", caption, data, draw)
