"""The paper's figures of a search: factors against range, and the 3-D cost surface."""

from typing import Any

import numpy as np

from experiments.commands.common.factor_names import NamedFactors
from experiments.views import style
from experiments.views.page import Chart
from experiments.views.table import format_heading
from tuner.methods.history import SearchState

MAX_SURFACE_LINES = 64


def build_factor_chart(factors: NamedFactors, range_km: float) -> Chart:
    """Plot each factor against the estimated range, from launch to intercept."""
    breakpoints_km = [range_km, range_km / 2, range_km / 2, 0.0]

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.axhline(1, color=style.UNTUNED_COLOR, linewidth=1, label="untuned")
        for k, (name, halves) in enumerate(factors.items()):
            # Widths differ, so that equal factors do not hide each other.
            line_style = {
                "color": style.SERIES_COLORS[k],
                "linestyle": style.LINE_STYLES[k],
                "linewidth": 1.2 + 0.6 * k,
            }
            axes.plot(
                breakpoints_km, np.repeat(halves, 2), label=format_heading(name), **line_style
            )
        axes.set(xlabel="estimated range to the target (km)", ylabel="factor")
        axes.set(xlim=(range_km, 0), ylim=(0.78, 1.22))
        figure.add_legend()

    data = {"range_km": breakpoints_km} | {
        name: np.repeat(values, 2).tolist() for name, values in factors.items()
    }
    return Chart("factors", "The tuned factors along the range.", data, draw)


def build_cost_surface_chart(search: SearchState, cost_label: str) -> Chart:
    """Plot cost over generation and individual in 3-D, with individuals sorted by cost."""
    costs = np.sort([generation.costs for generation in search.generations], axis=1)
    individual, generation = np.meshgrid(*(np.arange(n) + 1 for n in costs.shape[::-1]))
    finite_costs = np.where(np.isfinite(costs), costs, np.nan)
    is_logarithmic = bool(np.nanmax(finite_costs) > 10 * np.nanmin(finite_costs) > 0)
    height = np.log10(finite_costs) if is_logarithmic else finite_costs

    def draw(figure: Any) -> None:
        (axes,) = figure.create_panels(1, 1, projection="3d", computed_zorder=False)
        mesh_resolution = {"rcount": MAX_SURFACE_LINES, "ccount": MAX_SURFACE_LINES}
        axes.plot_surface(generation, individual, height, cmap="viridis", **mesh_resolution)
        best_index = np.unravel_index(np.nanargmin(height), height.shape)
        name = f"best, first found in generation {generation[best_index]}"
        marker_style = {"color": style.TUNED_COLOR, "markeredgecolor": "white", "markersize": 7}
        axes.plot(
            generation[best_index],
            individual[best_index],
            height[best_index],
            "o",
            label=name,
            **marker_style,
        )
        axes.set(xlabel="generation", ylabel="individual, best first")
        axes.set_zlabel(f"log₁₀ of {cost_label}" if is_logarithmic else cost_label, labelpad=6)
        axes.locator_params(nbins=4)  # More ticks overlap at a journal's column width.
        for axis in (axes.xaxis, axes.yaxis):
            axis.get_major_locator().set_params(integer=True)
        axes.tick_params(axis="z", pad=2)
        axes.view_init(elev=24, azim=-55)
        axes.set_box_aspect(None, zoom=0.8)
        figure.add_legend()

    data = {
        "generation": generation.ravel(),
        "individual": individual.ravel(),
        "cost": costs.ravel(),
    }
    return Chart("search", "Cost over generation and individual.", data, draw, (6.4, 5.2))
