"""Charts of a search. A `sign` of -1 converts costs back to the maximized scores."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from experiments.views import style
from experiments.views.page import Chart
from experiments.views.pluralization import format_count
from experiments.views.table import concatenate_columns
from tuner.methods.history import SearchState
from tuner.space.parameters import Coordinate
from tuner.space.search_space import SCALE_TRANSFORMS
from tuner.statistics.confidence_intervals import format_number
from tuner.study.sensitivity import ProfileSlice

MAX_PANELS, MAX_PANEL_COLUMNS = 12, 4
MAX_VISIBLE_RISE = 200  # In multiples of a slice's rise. Larger costs are off the axes.


def build_convergence_chart(search: SearchState, cost_label: str, sign: int = 1) -> Chart:
    """Plot the search's convergence, using only costs that are comparable across generations."""
    if search.progress:
        return _build_progress_chart(search, cost_label, sign)
    finite_costs = [
        [cost for cost in generation.costs if cost < np.inf] or [np.nan]
        for generation in search.generations
    ]
    medians = np.array([np.quantile(costs, 0.5) for costs in finite_costs])
    if not _has_common_runs(search):
        gaps = medians - [min(costs) for costs in finite_costs]
        caption = (
            "Convergence. Each generation has its own runs, so only its own candidates can be "
            "compared. The gap between them decreases as the search converges."
        )
        label = f"gap in {cost_label}"
        return _build_generation_chart({"gap": ("median candidate to best", gaps)}, label, caption)
    caption = (
        "Convergence. The best candidate was selected on these "
        "runs, so its cost here is optimistically biased."
    )
    lines = {"best_cost": ("best so far", sign * np.array(search.history))}
    if search.converged is None:  # Local methods mostly evaluate stencils about one point.
        lines["median_cost"] = "median candidate", sign * medians
    return _build_generation_chart(lines, cost_label, caption)


def _has_common_runs(search: SearchState) -> bool:
    """Return whether every generation was evaluated on the same runs."""
    return len({generation.runs for generation in search.generations}) == 1


def _build_generation_chart(lines: dict[str, tuple[str, Any]], label: str, caption: str) -> Chart:
    data = {key: values.tolist() for key, (_, values) in lines.items()}
    generations = range(1, 1 + max(map(len, data.values())))
    styles = style.TUNED_STYLE, {"color": "0.55", "marker": ".", "linestyle": "--"}

    def draw(figure: Any) -> None:
        axes, marker_stride = figure.subplots(), 1 + len(generations) // 60
        for (name, values), line_style in zip(lines.values(), styles, strict=False):
            axes.plot(generations, values, label=name, markevery=marker_stride, **line_style)
        style.apply_log_scale(axes.yaxis)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.set(xlabel="generation", ylabel=label)
        figure.add_legend()

    return Chart("convergence", caption, {"generation": generations, **data}, draw)


def _build_progress_chart(search: SearchState, cost_label: str, sign: int) -> Chart:
    """Plot the incumbent's cost on common runs against the number of simulations."""
    simulation_counts = [simulations for simulations, _ in search.progress]
    costs = [sign * cost for _, cost in search.progress]

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.plot(simulation_counts, costs, label="best candidate so far", **style.TUNED_STYLE)
        axes.plot(0, costs[0], label="baseline", **style.UNTUNED_STYLE | {"linestyle": ""})
        style.apply_log_scale(axes.yaxis)
        axes.set(xlabel="simulations", ylabel=cost_label)
        figure.add_legend()

    run_count = len(range(*search.generations[-1].runs or (0, 0)))
    caption = (
        "Convergence: the search's best candidate at each stage, all evaluated afterwards on "
        f"the same {run_count:,} runs. Small differences are within sampling error."
    )
    if search.final is not None:
        caption += " The line ends before the final selection, which may choose another candidate."
    return Chart("convergence", caption, {"simulations": simulation_counts, "cost": costs}, draw)


def build_profile_chart(
    slices: list[ProfileSlice],
    coordinates: dict[str, Coordinate],
    winner: dict[str, float],
    cost_label: str,
    format_name: Callable[[str], str],
    sign: int = 1,
) -> Chart:
    """Plot the cost against each parameter, for the `MAX_PANELS` with the largest rise."""
    selected_names = {
        profile.name for profile in sorted(slices, key=lambda profile: -profile.rise)[:MAX_PANELS]
    }
    selected = [profile for profile in slices if profile.name in selected_names]
    column_count = min(len(selected), MAX_PANEL_COLUMNS if len(selected) not in (5, 6) else 3)

    def draw(figure: Any) -> None:
        for k, (axes, profile) in enumerate(
            zip(figure.create_panels(len(selected), column_count), selected, strict=True)
        ):
            coordinate = coordinates[profile.name]
            _draw_slice(axes, profile, coordinate, winner[profile.name], sign)
            is_first_column = (
                axes.get_subplotspec() is None or axes.get_subplotspec().is_first_col()
            )
            name = format_name(profile.name) + (
                ", times the baseline" if coordinate.scale == "decades" else ""
            )
            axes.set(xlabel=name, ylabel=cost_label if is_first_column or not k else None)
        figure.add_legend()

    data = concatenate_columns(
        {
            "parameter": profile.name,
            "value": [
                _to_display_value(coordinates[profile.name], value) for value in profile.values
            ],
            "cost": [sign * cost for cost in profile.costs],
        }
        for profile in slices
    )
    runs_clause = "" if selected[0].exact else f", on {format_count(selected[0].runs, 'run')}"
    caption = (
        f"The {'cost' if sign > 0 else 'score'} against each parameter{runs_clause}, with the "
        "others fixed at the search's optimum. A gap marks a failed run."
    )
    if ridge_names := ", ".join(format_name(profile.name) for profile in selected if profile.ridge):
        caption += f" On a ridge, so that the minimum moves with the others: {ridge_names}."
    size = max(6.4, 2.5 * column_count), 0.8 + 2.6 * math.ceil(len(selected) / column_count)
    return Chart("profile", caption, data, draw, size)


def _to_display_value(coordinate: Coordinate, value: float) -> str | float:
    """Convert a coordinate's `value` to a choice's option or a covariance's scale factor."""
    if coordinate.options:
        return str(coordinate.options[int(value)])
    return 10**value if coordinate.scale == "decades" else value


def _draw_slice(
    axes: Any, profile: ProfileSlice, coordinate: Coordinate, best: float, sign: int
) -> None:
    is_transformed = coordinate.scale in ("decades", "correlation")
    to_axis = SCALE_TRANSFORMS[coordinate.scale][0] if is_transformed else np.asarray
    costs, best_cost = np.array(profile.costs), profile.costs[profile.values.index(best)]
    line_style = {"color": "0.3", "marker": "o" if coordinate.is_integer else ".", "markersize": 5}
    line_style["linestyle"] = "" if coordinate.options else ":" if coordinate.is_integer else "-"
    axes.plot(to_axis(profile.values), sign * costs, label="one parameter varied", **line_style)
    marker_style = style.TUNED_STYLE | {"linestyle": "", "markersize": 7}
    axes.plot(to_axis(best), sign * best_cost, label="tuned", **marker_style)
    axes.axvline(
        to_axis(coordinate.baseline), color=style.UNTUNED_COLOR, linestyle="--", label="baseline"
    )
    if coordinate.options:
        labels = [_to_display_value(coordinate, value) for value in profile.values]
        rotation_style = {"rotation": 30, "ha": "right"} if len(str(labels)) > 32 else {}
        axes.set_xticks(profile.values, labels, **rotation_style)
        axes.margins(x=0.2)
    elif is_transformed:
        ticks = [-3, 0, 3] if coordinate.scale == "decades" else [-0.99, 0, 0.99]
        axes.set_xticks(
            to_axis(ticks),
            [format_number(float(_to_display_value(coordinate, tick))) for tick in ticks],
        )
    elif coordinate.scale == "log":
        style.apply_log_scale(axes.xaxis, always=True)
    elif coordinate.is_integer:
        axes.xaxis.get_major_locator().set_params(integer=True)
    finite_costs = costs[np.isfinite(costs)]
    visible_costs = finite_costs[finite_costs <= best_cost + MAX_VISIBLE_RISE * profile.rise]
    if len(finite_costs) > len(visible_costs) > 1 and profile.rise:
        limits = (
            visible_costs.min() - 0.05 * np.ptp(visible_costs),
            visible_costs.max() + 0.2 * np.ptp(visible_costs),
        )
        axes.set_ylim(sorted(sign * limit for limit in limits))
    else:
        style.apply_log_scale(axes.yaxis)


def build_budget_chart(
    searches: list[SearchState], labels: dict[str, str], cost_label: str, sign: int = 1
) -> Chart:
    """Plot each search's best cost against its cumulative number of simulations."""
    curves, styles = (
        [_compute_budget_curve(search, sign) for search in searches],
        style.assign_series_styles(labels),
    )

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        for search, (simulation_counts, costs) in zip(searches, curves, strict=True):
            line_style = styles[search.method] | {"alpha": 0.7, "linewidth": 1.2, "markevery": [-1]}
            axes.step(
                simulation_counts, costs, where="post", label=labels[search.method], **line_style
            )
        style.apply_log_scale(axes.yaxis)
        axes.set(xlabel="simulations", ylabel=f"best {cost_label}")
        figure.add_legend()

    data = concatenate_columns(
        {
            "method": search.method,
            "repeat": search.repeat,
            "simulations": simulation_counts,
            "best_cost": costs,
        }
        for search, (simulation_counts, costs) in zip(searches, curves, strict=True)
    )
    caption = (
        "Best cost against cumulative simulations, with a line for each search. Each "
        "search has its own runs, so compare their costs in the tables."
    )
    return Chart("budget", caption, data, draw)


def _compute_budget_curve(search: SearchState, sign: int) -> tuple[list[int], list[float]]:
    """Return the cumulative simulation counts of `search`, and its best cost at each."""
    simulation_counts = itertools.accumulate(
        generation.simulations for generation in search.generations
    )
    points = search.progress or list(zip(simulation_counts, search.history, strict=True))
    return [simulations for simulations, _ in points], [sign * cost for _, cost in points]
