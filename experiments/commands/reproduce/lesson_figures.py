"""The lesson's figures, in the order of its slides."""

from typing import Any

import numpy as np

from experiments.commands.reproduce.result import LessonEvidence
from experiments.commands.sweep.report import build_tradeoff_charts
from experiments.commands.track import report as track_report
from experiments.views import style
from experiments.views.page import Chart
from experiments.views.table import Table, concatenate_columns


def build_lesson_figures(evidence: LessonEvidence) -> list[Chart]:
    """Build the charts of fusion, one bearing, each route, consistency and the trade-off."""
    charts = [_build_fusion_chart(evidence), _build_one_bearing_chart(evidence)]
    for leg, result in evidence.stationary.items():
        position = "dead ahead" if leg == "dead-ahead" else "to one side"
        chart = track_report.build_route_chart(result)
        caption = f"A fixed emitter {position} (an assumed scenario). {chart.caption}"
        charts.append(chart._replace(name=f"{leg}-{chart.name}", caption=caption))
    for name, result in evidence.tracks.items():
        route_charts = [
            track_report.build_route_chart(result),
            track_report.build_bounds_chart(result),
        ]
        route_charts += [track_report.build_ghost_chart(result)] if result.ghosts else []
        if result.monte_carlo:
            route_charts = [track_report.build_consistency_chart(result.monte_carlo)]
        charts += [
            chart._replace(
                name=f"{name.split(',')[0]}-{chart.name}",
                caption=f"{name.capitalize()} (a fitted scenario). {chart.caption}",
            )
            for chart in route_charts
        ]
    charts += build_tradeoff_charts(evidence.trade)
    return [chart._replace(name=f"lesson-{chart.name}") for chart in charts]


def build_consistency_table(evidence: LessonEvidence) -> Table:
    """Tabulate the Monte Carlo accuracy of the EKF and of batch MAP on both routes."""
    rows = [
        {"route": name, **row}
        for name, result in evidence.tracks.items()
        if result.monte_carlo
        for row in track_report.build_accuracy_rows(result.monte_carlo)
    ]
    return Table("lesson-error-bars", "The lesson's filter under Monte Carlo.", rows, brief=False)


def _build_fusion_chart(evidence: LessonEvidence) -> Chart:
    range_km = np.linspace(30, 72, 169)
    densities = {
        f"{name}: {mean:.3g} ± {sigma:.2g} km": np.exp(-0.5 * ((range_km - mean) / sigma) ** 2)
        / (sigma * np.sqrt(2 * np.pi))
        for name, (mean, sigma) in evidence.estimates.items()
    }

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        for k, (name, density) in enumerate(densities.items()):
            axes.plot(range_km, density, label=name, **style.get_series_style(k) | {"marker": ""})
        axes.set(xlabel="range (km)", ylabel="probability density (1/km)")
        figure.add_legend()

    data = concatenate_columns(
        {"estimate": k, "range_km": range_km, "density_per_km": v} for k, v in densities.items()
    )
    return Chart("fusion", "Two estimates of a range, and their fusion.", data, draw)


def _build_one_bearing_chart(evidence: LessonEvidence) -> Chart:
    states = {"before": evidence.prior, "after one bearing": evidence.posterior}

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        for (name, (mean, P)), color in zip(
            states.items(), (track_report.OBSERVER_COLOR, track_report.ESTIMATE_COLOR), strict=True
        ):
            track_report.draw_ellipse(
                axes,
                mean,
                P,
                color=color,
                label=f"1σ {name}",
                linestyle="--" if name == "before" else "-",
            )
            axes.plot(mean[1], mean[0], "o", color=color)
        axes.axline(
            mean[::-1],
            1.01 * np.array(mean[::-1]),
            label="line of sight",
            **style.REFERENCE_LINE_STYLE,
        )
        track_report.configure_map_axes(axes)
        figure.add_legend()

    data = concatenate_columns(
        {
            "state": name,
            "north_km": mean[0],
            "east_km": mean[1],
            "north_variance_km2": P[0][0],
            "covariance_km2": P[0][1],
            "east_variance_km2": P[1][1],
        }
        for name, (mean, P) in states.items()
    )
    return Chart(
        "one-bearing", "A bearing narrows the ellipse across the line of sight only.", data, draw
    )
