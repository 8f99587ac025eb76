"""The report of `envelope`, and the polar chart."""

import math
from typing import Any

import numpy as np

from engagement.ranges.effective_range import extend_to_full_circle, integrate_over_headings
from experiments.commands.common import engagement_text
from experiments.commands.common.factor_names import (
    UNTUNED_NAME,
    collect_factor_sets,
    flatten_factors,
)
from experiments.commands.envelope.result import Envelope, EnvelopeResult
from experiments.commands.ranges.report import format_intervals
from experiments.commands.sweep.report import format_settings
from experiments.commands.sweep.result import Cell
from experiments.config.schema import Config
from experiments.views import style
from experiments.views.page import Chart, Page
from experiments.views.table import Table, format_cell
from tuner.runtime.arrays import FloatArray

MAX_PANEL_COLUMNS = 3
MAX_OUTLINES = 12
MIN_REPORTED_LOSS_FRACTION = 0.1

StyledEnvelopes = dict[str, tuple[Envelope, dict[str, Any]]]


def build_page(result: EnvelopeResult) -> Page:
    """Build the report: the areas, the effective ranges by heading, and the polar chart."""
    settings = result.config.envelope
    entries = [
        (name, envelope, primary.untuned)
        for primary in result.envelopes
        for name, envelope in _collect_envelopes(primary).items()
    ]
    grid = {
        "heading_step_deg": settings.step_deg,
        "mirrored": not settings.full_circle,
        "range_step_km": result.config.scan.step_km,
    }
    areas = [
        {"noise_factor": envelope.noise_factor, "filter": name, "area_km2": envelope.area}
        | ({"gain_km2": envelope.area - untuned.area} if untuned and name != UNTUNED_NAME else {})
        | {"headings_with_no_range": envelope.intervals_km.count([])}
        | grid
        for name, envelope, untuned in entries
    ]
    headings = [
        {
            "noise_factor": envelope.noise_factor,
            "filter": name,
            "heading_deg": envelope.headings_deg[k],
            "min_km": min_km,
            "max_km": max_km,
            "intervals_km": format_intervals(envelope.intervals_km[k]),
            "looked_to_km": envelope.looked_to_km[k] if envelope.looked_to_km else None,
        }
        for name, envelope, _ in entries
        for k, (min_km, max_km) in enumerate(
            zip(
                envelope.get_range_intervals("min"),
                envelope.get_range_intervals("max"),
                strict=True,
            )
        )
    ]
    interval_note = (
        "with 95% confidence intervals where any range is uncertain"
        if result.config.scan.repeats > 1
        else "from a single scan"
    )
    tables = [
        Table(
            "areas",
            f"Effective area {_describe_headings(settings.headings_deg, settings.full_circle)}, "
            f"{interval_note}.",
            areas,
            keys=tuple(grid),
        ),
        Table("headings", f"Effective ranges by heading, {interval_note}.", headings, brief=False),
    ]
    if settings.tune_each_heading:
        rows = [
            {
                "noise_factor": envelope.noise_factor,
                "heading_deg": heading,
                **flatten_factors(factors),
            }
            for envelope in result.envelopes
            for heading, factors in zip(envelope.headings_deg, envelope.factors, strict=True)
        ]
        tables.append(
            Table("factors-by-heading", "The factors tuned at each heading.", rows, False)
        )
    summary = [describe_grid(result.config)]
    if not result.envelopes[0].untuned:
        sorted_envelopes = sorted(result.envelopes, key=lambda envelope: envelope.noise_factor)
        summary += describe_minimum_range_loss(
            sorted_envelopes[0], sorted_envelopes[-1], settings.full_circle
        )
    summary += engagement_text.describe_incomplete_runs(
        sum(envelope.not_finite for _, envelope, _ in entries),
        sum(envelope.cut_off for _, envelope, _ in entries),
    )
    if any(np.isnan(envelope.area_km2) for _, envelope, _ in entries):
        summary.append(
            engagement_text.describe_unknown_maximum("A heading") + " So there is no area."
        )
    if scan_limits_km := [km for _, envelope, _ in entries for km in envelope.looked_to_km]:
        summary.append(
            f"The scans cover ranges up to "
            f"{format_intervals([(min(scan_limits_km), max(scan_limits_km))])} km, "
            "by heading. Raise scan.max_km to extend them."
        )
    title = f"Effective area: {result.config.guidance.law.upper()}"
    return Page(
        title, summary, tables, [build_envelope_chart(result.envelopes, settings.full_circle)]
    )


def describe_grid(config: Config) -> str:
    """Describe the heading and range grid, and that the intervals exclude its error."""
    headings = _describe_headings(config.envelope.headings_deg, config.envelope.full_circle)
    return (
        f"Areas are {headings}, and ranges {config.scan.step_km:g} km apart. A confidence interval "
        "covers the sampling error on that grid only. Another grid can move an area by more than "
        "that error."
    )


def describe_minimum_range_loss(
    noiseless: Envelope, noisy: Envelope, full_circle: bool
) -> list[str]:
    """Describe the area lost to longer minimum ranges, if it is a tenth of the loss or more."""
    noiseless_min_km, noisy_min_km = np.array([noiseless.min_km, noisy.min_km], float)
    total_loss = noiseless.area_km2 - noisy.area_km2
    minimum_range_loss = float(
        integrate_over_headings(
            noisy.headings_deg, (noisy_min_km**2 - noiseless_min_km**2) / 2, full_circle
        )
    )
    if not 0 < MIN_REPORTED_LOSS_FRACTION * total_loss <= minimum_range_loss:
        return []
    worst_index = int(np.argmax(noisy_min_km))
    nearer_intervals = [
        span for span in noisy.intervals_km[worst_index] if span[1] < noisy_min_km[worst_index]
    ]
    sentence = (
        f"From noise factor {noiseless.noise_factor:g} to {noisy.noise_factor:g}, "
        f"{minimum_range_loss / total_loss:.0%} of the area lost comes from longer minimum ranges. "
        f"The longest is {noisy_min_km[worst_index]:g} km, at {noisy.headings_deg[worst_index]:g}°."
    )
    if nearer_intervals:
        sentence += (
            f" There the mean miss is also under the kill radius at "
            f"{format_intervals(nearer_intervals)} km, "
            "but only the longest contiguous interval counts."
        )
    return [sentence]


def build_cell_charts(cells: list[Cell]) -> list[Chart]:
    """Plot a sweep's envelopes together. Return no chart if only some of them are mirrored."""
    stride = math.ceil(len(cells) / MAX_OUTLINES)
    sampled_cells = cells[::stride]
    if len({cell.detail["full_circle"] for cell in sampled_cells}) > 1:
        return []
    envelopes = {
        format_settings(sampled.settings): Envelope.model_validate(sampled.detail["envelope"])
        for sampled in sampled_cells
    }
    lines = {
        name: (envelope, style.get_series_style(k))
        for k, (name, envelope) in enumerate(envelopes.items())
    }
    return [
        _build_polar_chart({"": lines}, sampled_cells[0].detail["full_circle"], show_losses=False)
    ]


def build_envelope_chart(envelopes: list[Envelope], full_circle: bool) -> Chart:
    """Build the polar chart of `envelopes`.

    With tuned factors, each noise factor has a panel. Otherwise all share one panel, beside plots
    of the range lost to noise.
    """
    if envelopes[0].untuned:
        styles = style.assign_series_styles(_collect_envelopes(envelopes[0]))
        panels = {
            f"noise factor {primary.noise_factor:g}": {
                name: (envelope, styles[name])
                for name, envelope in _collect_envelopes(primary).items()
            }
            for primary in envelopes
        }
        return _build_polar_chart(panels, full_circle, show_losses=False)
    lines = {
        f"noise factor {envelope.noise_factor:g}": (envelope, style.get_series_style(k))
        for k, envelope in enumerate(envelopes)
    }
    return _build_polar_chart({"": lines}, full_circle, show_losses=len(lines) > 1)


def _describe_headings(headings_deg: list[float], full_circle: bool) -> str:
    extent = "right round" if full_circle else "mirrored past 180°"
    return f"on headings {headings_deg[1]:g}° apart, {extent}"


def _build_polar_chart(
    panels: dict[str, StyledEnvelopes], full_circle: bool, *, show_losses: bool
) -> Chart:
    panel_count = len(panels) + 1 if show_losses else len(panels)
    column_count = min(panel_count, MAX_PANEL_COLUMNS)

    def draw(figure: Any) -> None:
        all_axes = figure.create_panels(panel_count, column_count, projection="polar")
        for axes, (title, lines) in zip(all_axes, panels.items(), strict=False):
            _draw_outlines(axes, title, lines, full_circle)
        if show_losses:  # The outlines nearly coincide, so their differences are plotted too.
            parent_figure, subgrid = (
                all_axes[-1].figure,
                all_axes[-1].get_subplotspec().subgridspec(2, 1),
            )
            all_axes.pop().remove()
            upper, lower = (
                parent_figure.add_subplot(subgrid[0]),
                parent_figure.add_subplot(subgrid[1]),
            )
            _draw_losses(upper, panels[""], "max")
            _draw_losses(lower, panels[""], "min")
            upper.set_ylabel("decrease in maximum (km)")
            lower.set(xlabel="target heading (°)", ylabel="increase in minimum (km)")
        all_axes[0].plot(
            [], [], "--", color="0.4", linewidth=0.8, label="minimum range (thin, dashed)"
        )
        figure.add_legend()

    envelopes = [envelope for lines in panels.values() for envelope, _ in lines.values()]
    rows = [
        {
            "noise_factor": envelope.noise_factor,
            "filter": name
            if title or not name.startswith("noise")
            else next(iter(_collect_envelopes(envelope))),
            "heading_deg": heading,
            "min_km": min_km,
            "max_km": max_km,
            "area_km2": envelope.area,
        }
        for title, lines in panels.items()
        for name, (envelope, _) in lines.items()
        for heading, min_km, max_km in zip(
            envelope.headings_deg,
            envelope.get_range_intervals("min"),
            envelope.get_range_intervals("max"),
            strict=True,
        )
    ]
    grids = dict.fromkeys(
        _describe_headings(envelope.headings_deg, full_circle) for envelope in envelopes
    )
    sentences = [
        f"Maximum and minimum effective range, and the area between, {' or '.join(grids)}."
    ]
    if show_losses:
        sentences.append(
            f"Beside them, the range lost at each limit against {next(iter(panels['']))}."
        )
    if any(envelope.area.low < envelope.area.high for envelope in envelopes):
        sentences.append("Confidence intervals are 95%, where any range is uncertain.")
    row_count = math.ceil(panel_count / column_count)
    size = (6.4, 6.4) if panel_count == 1 else (4.6 * column_count, 0.4 + 4.4 * row_count)
    return Chart("envelope", " ".join(sentences), Table("", "", rows).as_columns(), draw, size)


def _collect_envelopes(envelope: Envelope) -> dict[str, Envelope]:
    """Return the envelope of each factor set, by name."""
    return collect_factor_sets(envelope, envelope.factors[0])


def _draw_outlines(axes: Any, title: str, lines: StyledEnvelopes, full_circle: bool) -> None:
    area_labels = []
    for name, (envelope, line_style) in lines.items():
        angles, heading_indices = extend_to_full_circle(envelope.headings_deg, full_circle)
        theta, inner = _interpolate_outline(
            angles, np.array(envelope.min_km, float)[heading_indices]
        )
        _, outer = _interpolate_outline(angles, np.array(envelope.max_km, float)[heading_indices])
        marker_indices = np.searchsorted(theta, np.radians(angles) - 1e-9).tolist()
        marker_style = {
            "markevery": marker_indices,
            "markersize": 3.5 if len(angles) < 40 else 1.5,
            "linestyle": "-",
        }
        area_labels.append(
            f"{name}: {format_cell(envelope.area)} km²"
            if envelope.area_km2 >= 0
            else f"{name}: no area"
        )
        # Panels share one legend, so each has its own areas in its title.
        axes.plot(
            theta,
            outer,
            label=name if title else area_labels[-1],
            linewidth=1,
            **line_style | marker_style,
        )
        axes.plot(theta, inner, linestyle="--", linewidth=0.8, color=line_style["color"])
    axes.set(theta_zero_location="N", theta_direction=-1, rlabel_position=15, rmin=0)
    if title:
        axes.set_title("\n".join([title, *area_labels]), fontsize="small")
    axes.set_thetagrids(range(0, 360, 30))
    axes.set_rticks([km for km in axes.get_yticks()[1::2] if km <= 0.88 * axes.get_rmax()])
    axes.yaxis.set_major_formatter("{x:g} km")
    axes.set_xlabel("target heading (180° is head-on)")


def _draw_losses(axes: Any, lines: StyledEnvelopes, limit: str) -> None:
    """Plot the range lost at the "min" or "max" `limit`, relative to the first of `lines`."""
    (reference, _), *others = lines.values()
    for k, (envelope, line_style) in enumerate(others):
        pairs = zip(
            reference.get_range_intervals(limit), envelope.get_range_intervals(limit), strict=True
        )
        losses = [
            noiseless - noisy if limit == "max" else noisy - noiseless for noiseless, noisy in pairs
        ]
        value, low, high = np.array([(loss.value, loss.low, loss.high) for loss in losses]).T
        headings = np.add(envelope.headings_deg, 2 * (k - (len(others) - 1) / 2))  # Avoids overlap.
        axes.errorbar(headings, value, [value - low, high - value], linewidth=1, **line_style)
    axes.set_xticks(range(0, 181, 30) if max(reference.headings_deg) <= 180 else range(0, 361, 60))


def _interpolate_outline(
    angles_deg: FloatArray, radii: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return (angles in radians, radii) on a 1° grid. A NaN radius leaves a gap.

    Interpolating the squared radius makes the enclosed area equal the trapezoid rule's.
    """
    fine_angles_deg = np.union1d(np.arange(361.0), angles_deg)
    return np.radians(fine_angles_deg), np.sqrt(np.interp(fine_angles_deg, angles_deg, radii**2))
