"""The report of `sweep`."""

import math
import re
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from experiments.commands.common import engagement_text
from experiments.commands.result import get_bound_column_names
from experiments.commands.sweep.result import Cell, SweepResult
from experiments.config.schema import Config, LessonConfig
from experiments.views import style
from experiments.views.page import Chart, Page
from experiments.views.pluralization import format_count
from experiments.views.table import (
    UNITS,
    Table,
    convert_rows_to_columns,
    format_cell,
    format_heading,
)

MAX_LEGEND_LINES = 12
MAX_LINES = 100
ORDINALS = {1: "first", 2: "second", 3: "third", 4: "fourth"}
UNIT_SUFFIX_PATTERN = re.compile(r"(_(km|m|m2|mps2?|m?rad2?|deg|kg|n|g|s|s2|s5|per))+\b")


def build_page(result: SweepResult, plotted: tuple[str, ...], charts: list[Chart]) -> Page:
    """Build the report: the cells, `charts`, and the `plotted` columns against the first key."""
    rows: list[dict[str, Any]] = [cell.settings | cell.results for cell in result.cells]
    bound_columns = [name for name in get_bound_column_names(plotted[0]) if name in rows[0]]
    brief_columns = (*result.cells[0].settings, plotted[0], *bound_columns, *plotted[1:])
    summary = engagement_text.describe_incomplete_runs(
        *(sum(row.get(field, 0) for row in rows) for field in ("not_finite", "cut_off"))
    )
    if empty_count := sum(row[plotted[0]] is None for row in rows):
        cell_phrase = format_count(empty_count, "cell")
        summary.append(
            f"There is no {format_heading(plotted[0])} in {cell_phrase}. Run one separately for "
            "the cause."
        )
    return Page(
        f"Sweep of {result.swept}: {format_count(len(rows), 'cell')}",
        summary,
        [
            Table(
                "cells",
                "Every cell. Low and high are the 95% confidence bounds."
                if bound_columns
                else "Every cell.",
                rows,
                brief_columns,
            )
        ],
        [*charts, _build_sweep_chart(result.cells, plotted)],
    )


def format_setting_name(key: str) -> str:
    """Format `key` with its unit: route.legs.0.duration_s is "first leg's duration (s)"."""
    unit = _find_unit(key) if UNIT_SUFFIX_PATTERN.search(key) else ""
    name = format_heading(UNIT_SUFFIX_PATTERN.sub("", key).replace(".", "_") + "_").strip()
    name = re.sub(
        r"^route legs (\d+) ", lambda leg: f"{_format_ordinal(int(leg[1]) + 1)} leg's ", name
    )
    return f"{name} ({UNITS.get(unit, unit)})" if unit else name


def _format_ordinal(number: int) -> str:
    return ORDINALS.get(number, f"number {number}")


def format_settings(settings: Mapping[str, Any]) -> str:
    """Format `settings` as a comma-separated list of "name = value"."""
    return ", ".join(
        f"{format_setting_name(key)} = {format_cell(value)}" for key, value in settings.items()
    )


def format_assignment(assignment: str) -> str:
    """Format an assignment such as "target.speed_mps=273.5". Return any other text unchanged."""
    key, separator, value = assignment.partition("=")
    return format_settings({key.strip(): value.strip()}) if separator else assignment


def build_tradeoff_charts(cells: list[Cell]) -> list[Chart]:
    """Plot the final position sigma against the first setting, and against the exposure time."""
    first_key, lines = next(iter(cells[0].settings)), _group_cells(cells)
    # Lines with zero exposure would coincide on the axis.
    exposed_names = [
        name for name, line in lines.items() if _extract_column(line, "exposure_s").any()
    ]

    def draw(figure: Any) -> None:
        setting_axes, exposure_axes = figure.create_panels(2, 2)
        for k, (name, line) in enumerate(lines.items()):
            settings, ordered = _sort_by_first_key(line)
            exposure, sigma = (
                _extract_column(ordered, "exposure_s"),
                _extract_column(ordered, "position_sigma_km"),
            )
            setting_axes.plot(settings, sigma, label=name or None, **style.get_series_style(k))
            if name in exposed_names:
                exposure_axes.plot(exposure, sigma, **style.get_series_style(k))
            if name in exposed_names[:1] and len(line) <= 2 * MAX_LEGEND_LINES:
                annotation_style = {
                    "xytext": (4, 4),
                    "textcoords": "offset points",
                    "fontsize": "small",
                }
                for index in np.unique(exposure, return_index=True)[1]:  # Labels must not overlap.
                    exposure_axes.annotate(
                        format_cell(settings[index]),
                        (exposure[index], sigma[index]),
                        **annotation_style,
                    )
        setting_axes.set(
            xlabel=format_setting_name(first_key), ylabel="√tr P at the end (km)", ylim=(0, None)
        )
        exposure_axes.set(
            xlabel="time inside the ring (s)", ylabel="√tr P at the end (km)", ylim=(0, None)
        )
        _add_legend(figure, len(lines))

    caption = (
        f"The filter's final sigma against {format_setting_name(first_key)}, and against the "
        "resulting exposure time. The labels along one line are that setting's values."
    )
    if unexposed_count := len(lines) - len(exposed_names):
        caption += (
            f" Lines that never enter the ring ({unexposed_count}) are only in the first panel."
        )
    return [Chart("trade", caption, _to_columns(cells), draw, (9.4, 4.6))]


def _is_numeric(cells: list[Cell]) -> bool:
    return all(type(next(iter(cell.settings.values()))) in (int, float) for cell in cells)


def _sort_by_first_key(line: list[Cell]) -> tuple[list[Any], list[Cell]]:
    """Return the first setting's values and their cells: sorted if numeric, else as text."""
    first_key = next(iter(line[0].settings))
    if not _is_numeric(line):
        return [format_cell(cell.settings[first_key]) for cell in line], line
    ordered = sorted(line, key=lambda cell: cell.settings[first_key])
    return [cell.settings[first_key] for cell in ordered], ordered


def _find_unit(key: str) -> str:
    """Return the unit that the config schema declares for the dotted `key`, or ""."""
    for config_type in (Config, LessonConfig):
        section_type: Any = config_type
        for part in (part for part in key.split(".") if not part.isdecimal()):
            field = getattr(section_type, "model_fields", {}).get(part)
            if field is None:
                break
            type_arguments = get_args(field.annotation)  # For a tuple of sections, such as legs.
            section_type = type_arguments[0] if type_arguments else field.annotation
        if field and field.json_schema_extra:
            return str(field.json_schema_extra["unit"])
    return ""


def _build_sweep_chart(cells: list[Cell], plotted: tuple[str, ...]) -> Chart:
    first_key = next(iter(cells[0].settings))
    is_numeric = _is_numeric(cells)
    lines = _group_cells(cells)

    def draw(figure: Any) -> None:
        for axes, name in zip(
            figure.create_panels(len(plotted), len(plotted)), plotted, strict=True
        ):
            for k, (legend, line) in enumerate(lines.items()):
                x, ordered = _sort_by_first_key(line)
                y, low, high = (
                    _extract_column(ordered, column)
                    for column in (name, *get_bound_column_names(name))
                )
                line_style = style.get_series_style(k) | ({} if is_numeric else {"linestyle": ""})
                axes.errorbar(
                    x, y, np.abs([y - low, high - y]), capsize=3, label=legend or None, **line_style
                )
            axes.set(xlabel=format_setting_name(first_key), ylabel=format_heading(name))
        _add_legend(figure, len(lines))

    interval_note = (
        " Bars are 95% confidence intervals."
        if cells[0].results.get(get_bound_column_names(plotted[0])[0]) is not None
        else ""
    )
    caption = f"The sweep against {format_setting_name(first_key)}.{interval_note}"
    return Chart(
        "sweep", caption, _to_columns(cells), draw, (9, 4.4) if len(plotted) > 1 else (6.4, 4.2)
    )


def _group_cells(cells: list[Cell]) -> dict[str, list[Cell]]:
    """Group `cells` by all settings but the first, subsampled to at most `MAX_LINES` groups."""
    lines: dict[str, list[Cell]] = {}
    for cell in cells:
        lines.setdefault(repr(list(cell.settings.values())[1:]), []).append(cell)
    stride = math.ceil(len(lines) / MAX_LINES)
    sampled_lines = list(lines.values())[::stride]
    return {
        format_settings(dict(list(line[0].settings.items())[1:])): line for line in sampled_lines
    }


def _extract_column(cells: list[Cell], name: str) -> Any:
    return np.array([cell.results.get(name) for cell in cells], float)


def _to_columns(cells: list[Cell]) -> dict[str, list[Any]]:
    return convert_rows_to_columns([cell.settings | cell.results for cell in cells])


def _add_legend(figure: Any, line_count: int) -> None:
    figure.add_legend(
        f"{MAX_LEGEND_LINES} of the lines" if line_count > MAX_LEGEND_LINES else None,
        MAX_LEGEND_LINES,
    )
