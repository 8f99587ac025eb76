"""Tables and figures of `tune --explain`: factor sensitivities and the cost landscape."""

import math
from typing import Any

import numpy as np

from engagement.results import ConstantControl, Landscape, Sensitivity
from experiments.views import style
from experiments.views.page import Chart
from experiments.views.table import Table, format_heading
from tuner.methods.history import SearchState


def describe_constant_control(control: ConstantControl) -> str:
    """Describe the gain of the best constant N, and the tuned factors' gain over it."""
    if math.isnan(control.validation.gain_m + control.tuned_ahead_m.value):
        return "Runs failed or were cut off, so the factors cannot be compared with a constant N."
    share_clause = (
        ""
        if math.isnan(control.share_of_gain.value)
        else f", a fraction of {control.share_of_gain}"
    )
    return (
        f"With no factors, a constant N = {control.navigation_constant:.3g} gains "
        f"{control.validation.interval} m{share_clause}. The factors improve on it by "
        f"{control.tuned_ahead_m} m."
    )


def build_sensitivity_table(sensitivities: list[Sensitivity]) -> Table:
    """Tabulate each factor's effect on the mean miss, with its paired 95% interval."""
    rows = [
        dict(sensitivity) | {"factor": format_heading(sensitivity.factor)}
        for sensitivity in sensitivities
    ]
    caption = (
        "Change in mean miss as one factor goes from low to high, with paired 95% confidence "
        "intervals."
    )
    return Table("sensitivity", caption, rows)


def build_sensitivity_chart(sensitivities: list[Sensitivity]) -> Chart:
    """Plot each factor's effect on the mean miss, with error bars."""
    names = [f"{format_heading(s.factor)}, {s.half} half" for s in sensitivities]
    value, low, high = np.array([list(dict(s.change_m).values()) for s in sensitivities]).T

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.axvline(0, **style.REFERENCE_LINE_STYLE)
        error_bar_style = {"fmt": "o", "color": style.TUNED_COLOR, "capsize": 3}
        bar_lengths = [value - low, high - value]
        axes.errorbar(
            value, names, xerr=bar_lengths, label="mean and 95% interval", **error_bar_style
        )
        axes.invert_yaxis()
        axes.set_xlabel("change in mean miss for +0.1 in the factor (m)")
        figure.add_legend()

    data = {"factor": names, "change_m": value, "low_change_m": low, "high_change_m": high}
    return Chart("sensitivity-plot", "Each factor's sensitivity at the optimum.", data, draw)


def build_landscape_chart(landscape: Landscape, search: SearchState, cost_label: str) -> Chart:
    """Plot PN's cost over its two factor products, with each generation's best candidate."""
    first_product, second_product = np.meshgrid(landscape.products, landscape.products)
    costs = np.ma.masked_invalid(landscape.costs)
    best_genes = np.array(
        [*(generation.best[1] for generation in search.generations), search.best[1]]
    )
    path = best_genes[:, :2] * best_genes[:, 2:]

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        is_logarithmic = costs.max() > 10 * costs.min() > 0
        mesh = axes.pcolormesh(
            first_product,
            second_product,
            costs,
            cmap="cividis",
            norm="log" if is_logarithmic else None,
        )
        colorbar = figure.colorbar(mesh, ax=axes, label=cost_label, format="{x:g}")
        colorbar.minorticks_off()
        limits = landscape.products[0], landscape.products[-1]
        axes.plot(
            limits,
            limits,
            label="a constant change of N",
            **style.REFERENCE_LINE_STYLE | {"color": "0.7"},
        )
        marker_style = {"markeredgecolor": "white", "markersize": 9, "linestyle": ""}
        path_style = {"color": style.SERIES_COLORS[3], "marker": "o"}
        axes.plot(*path.T, label="best of each generation", **path_style)
        axes.plot(1, 1, marker="s", color=style.UNTUNED_COLOR, label="untuned", **marker_style)
        axes.plot(*path[-1], marker="o", color=style.TUNED_COLOR, label="tuned", **marker_style)
        axes.set(xlabel="T₁·T₂, first half", ylabel="T₁·T₂, second half")
        figure.add_legend()

    data = {
        "first_product": first_product.ravel(),
        "second_product": second_product.ravel(),
        "cost": costs.data.ravel(),
    }
    return Chart("landscape", "The cost over the two products.", data, draw, (6.4, 5.4))
