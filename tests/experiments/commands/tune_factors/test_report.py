"""The engagement's additions to the `tune` report, and the report of an interrupted study."""

import math

import numpy as np
import pytest
from matplotlib.colors import LogNorm

from engagement.results import (
    ConstantControl,
    Explanation,
    Landscape,
    Sensitivity,
    ShorterRangeValidation,
)
from experiments.commands.common.factor_names import flatten_factors
from experiments.commands.result import Provenance
from experiments.commands.sweep.result import Cell
from experiments.commands.tune_factors import factor_charts, sensitivity_report
from experiments.commands.tune_factors.result import FactorResult
from experiments.commands.unfinished.result import UnfinishedResult
from experiments.views import style
from kftune import Parameter
from tests.support import figure_inspection
from tests.support.figure_inspection import (
    draw_figure,
    find_line,
    get_axis_labels,
    get_chart_data,
    get_color,
    get_legend_texts,
    get_lines,
    index_by_name,
    make_interval,
    to_rounded_lists,
)
from tests.support.helpers import load_small_config
from tests.support.synthetic_results import (
    FACTORS,
    UNIT_FACTORS,
    make_comparison,
    make_factor_trial,
    make_generation,
    make_miss_comparison,
    make_search,
    make_tune_result,
)
from tuner.study.sensitivity import ProfileSlice

GAIN = (
    "Gain in mean miss at 6 km, on 1,200 validation runs, with its paired 95% confidence interval: "
)
CONSTANT = ConstantControl(
    navigation_constant=4.2345,
    validation=make_miss_comparison(8, 5, (2, 4)),
    share_of_gain=make_interval(0.6, 0.45, 0.75),
    tuned_ahead_m=make_interval(2, 1, 3),
)
SENSITIVITIES = [
    Sensitivity(factor="los_rate", half="first", low=0.9, high=1, change_m=make_interval(5, 1, 20)),
    Sensitivity(
        factor="los_rate", half="second", low=1, high=1.1, change_m=make_interval(-2, -3, -1)
    ),
]
LANDSCAPE = Landscape(products=[0.64, 1.44], costs=[[1, 2], [30, math.inf]])
TWO_GENERATIONS = [
    make_generation([[1, 1, 1, 1], [0.8, 1, 1, 1.2], [1, 1, 1, 1]], [7, 5, 6]),
    make_generation([[1.1, 1, 1, 0.9], [1, 1, 1, 1], [1, 1, 1, 1]], [3, math.inf, 4]),
]


def build_factor_page(validation=None, factors=FACTORS, **fields):
    values = flatten_factors(factors)
    defaults = {
        "name": "",
        "config": load_small_config(),
        "ranges": dict.fromkeys(values, Parameter(0.8, 1.2, baseline=1)),
        "parameters": values,
        "trials": [make_factor_trial(factors)],
        "searches": [make_search(list(values.values()))],
        "explanation": None,
    }
    return make_tune_result(
        validation or make_miss_comparison(), FactorResult, **defaults | fields
    ).page()


def test_tables_separate_untuned_and_tuned():
    page = build_factor_page()
    assert page.title == "Search: PN, heading 30°, noise factor 4, 6 km"
    assert [table.name for table in page.tables] == ["validation", "tuned-factors", "parameters"]
    validation, factors, parameters = page.tables
    assert validation.caption == "Means on the validation runs. A hit is a miss under 5 m."
    assert validation.rows == [
        {"filter": "untuned", "mean_miss_m": 8, "hits_percent": 25},
        {"filter": "tuned", "mean_miss_m": 3, "hits_percent": 87.5},
    ]
    assert factors.caption == "The tuned factors."
    assert factors.rows == [
        {"factor": "closing velocity", "first_half": 0.9, "second_half": 1.1},
        {"factor": "LOS rate", "first_half": 1.2, "second_half": 0.8},
    ]
    assert parameters not in page.remaining_tables
    assert "LOS rate first half" in " ".join(page.summary)
    assert "mean miss (m)" in get_axis_labels(draw_figure(page.charts[0]).axes[0])[1]
    assert get_chart_data(index_by_name(page.charts)["factors"])["range_km"] == [6, 3, 3, 0]
    assert not any("cut off" in line or "finite" in line for line in page.summary)


@pytest.mark.parametrize(
    ("validation", "gain", "conclusion"),
    [
        (
            make_miss_comparison(hits=(0.12345, 0.875)),
            "5 (4 to 6) m, or 62.5% of the baseline's 8.",
            "Tuning lowers the mean miss. Hits go from 12.35% to 87.5% of runs.",
        ),
        (
            make_miss_comparison(10, 5, hits=(0, 0.5)),
            "5 (4 to 6) m, or 50% of the baseline's 10.",
            "Tuning lowers the mean miss. Tuned, it is over the kill radius of 5 m, so this range "
            "is not effective: hits go from 0% to 50%.",
        ),
        (
            make_miss_comparison(4, 2, (1, 3), hits=(0.95, 1)),
            "2 (1 to 3) m, or 50% of the baseline's 4.",
            "Tuning lowers the mean miss. There was little to gain: untuned, 95% of runs hit, and "
            "tuned, 100% do.",
        ),
        (
            make_miss_comparison(5, 3, (1, 3), hits=(0.99, 1)),
            "2 (1 to 3) m, or 40% of the baseline's 5.",
            "Tuning lowers the mean miss. Hits go from 99% to 100% of runs.",
        ),
        (
            make_miss_comparison(2, 4, (-3, -1), hits=(0.9, 0.7)),
            "-2 (-3 to -1) m, or -100% of the baseline's 2.",
            "Tuning makes the mean miss worse. Hits go from 90% to 70% of runs.",
        ),
    ],
)
def test_miss_gain_is_reported_with_hit_rates(validation, gain, conclusion):
    assert build_factor_page(validation).summary[:2] == [GAIN + gain, conclusion]


def test_kept_baseline_claims_no_gain():
    assert build_factor_page(make_miss_comparison(3, 3, (0, 0)), UNIT_FACTORS).summary[:2] == [
        "No candidate improved on the untuned filter, so its values are returned.",
        "It hits on 25% of 1,200 validation runs.",
    ]


@pytest.mark.parametrize("failure_counts", ["cut_off", "baseline_not_finite", "tuned_not_finite"])
def test_incomplete_runs_suppress_the_gain(failure_counts):
    validation = make_miss_comparison(**{failure_counts: 2})
    page = build_factor_page(validation, trials=[make_factor_trial(cut_off=1500)])
    assert page.summary[0] == validation.conclusion
    assert "1,500 runs of the search were cut off by simulation.time_limit_s." in page.summary
    assert not any("Gain" in line for line in page.summary)
    means = page.tables[0].as_columns()["mean_miss_m"]
    assert means == ([None, None] if failure_counts == "cut_off" else [8, 3])


def test_a_users_cost_is_reported_beside_the_miss():
    page = build_factor_page(
        make_miss_comparison(on_cost=make_comparison(20, 12, (7, 9))), cost="effort"
    )
    assert page.summary[:4] == [
        "The search's cost was the function effort.",
        "Gain in effort on validation runs, with its paired 95% confidence interval: 8 (7 to 9), "
        "or 40% of the baseline's 20.",
        "Tuning lowers the cost effort.",
        f"{GAIN}5 (4 to 6) m, or 62.5% of the baseline's 8.",
    ]
    assert page.tables[0].as_columns()["mean effort"] == [20, 12]
    assert get_axis_labels(draw_figure(page.charts[0]).axes[0])[1].endswith("effort")
    assert build_factor_page(
        make_miss_comparison(on_cost=make_comparison(ci=None)), cost="effort"
    ).summary[1] == (
        "These groups of runs cannot show whether tuning improves the cost effort on others."
    )


def test_only_significantly_worse_shorter_ranges_are_reported():
    at = {
        0.6: make_miss_comparison(2, 2.5, (-0.75, -0.25)),
        2.4: make_miss_comparison(2, 3, (-2, 0)),
        3: make_miss_comparison(gain=math.nan, ci=None, cut_off=1),
        4.2: make_miss_comparison(1, 4, (-4, -2)),
    }
    page = build_factor_page(
        shorter_ranges=[ShorterRangeValidation(range_km=km, validation=v) for km, v in at.items()]
    )
    assert page.summary[2] == "These factors make the mean miss worse at 0.6, 4.2 km."
    table = index_by_name(page.tables)["shorter-ranges"]
    assert (
        table.caption
        == "The same factors at shorter ranges. Gains have paired 95% confidence intervals."
    )
    assert table.as_text()[::2] == [
        ["range (km)", "untuned (m)", "tuned (m)", "gain (m)"],
        ["2.4", "2", "3", "-1 (-2 to 0)"],
        ["4.2", "1", "4", "-3 (-4 to -2)"],
    ]
    assert table.as_text()[3] == ["3", "-", "-", "-"]


def test_an_explanation_adds_its_sentence_table_and_figures():
    page = build_factor_page(
        explanation=Explanation(landscape=LANDSCAPE, sensitivities=SENSITIVITIES, constant=CONSTANT)
    )
    template = "With no factors, a constant N = 4.23 gains 3 (2 to 4) m{}. The factors improve on "
    template += "it by 2 (1 to 3) m."
    assert page.summary[-1] == template.format(", a fraction of 0.60 (0.45 to 0.75)")
    unknown = make_interval(None, None, None)
    without_fraction = CONSTANT.model_copy(update={"share_of_gain": unknown})
    assert sensitivity_report.describe_constant_control(without_fraction) == template.format("")
    assert sensitivity_report.describe_constant_control(
        CONSTANT.model_copy(update={"tuned_ahead_m": unknown})
    ) == ("Runs failed or were cut off, so the factors cannot be compared with a constant N.")
    table = index_by_name(page.tables)["sensitivity"]
    assert table.caption == (
        "Change in mean miss as one factor goes from low to high, with paired 95% confidence "
        "intervals."
    )
    assert table.as_text()[:2] == [
        ["factor", "half", "low", "high", "change (m)"],
        ["LOS rate", "first", "0.9", "1", "5 (1 to 20)"],
    ]
    assert list(index_by_name(page.charts))[-3:] == ["factors", "landscape", "sensitivity-plot"]
    assert draw_figure(page.charts[-2]).axes[1].get_ylabel() == "mean miss (m)"


def test_sensitivity_error_bar_matches_an_asymmetric_interval():
    chart = sensitivity_report.build_sensitivity_chart(SENSITIVITIES)
    names = ["LOS rate, first half", "LOS rate, second half"]
    assert chart.caption == "Each factor's sensitivity at the optimum."
    assert get_chart_data(chart) == {
        "factor": names,
        "change_m": [5, -2],
        "low_change_m": [1, -3],
        "high_change_m": [20, -1],
    }
    figure = draw_figure(chart)
    (axes,) = figure.axes
    assert figure_inspection.get_error_bars(axes) == [
        ([5, -2], [0, 1], [[[1, 0], [20, 0]], [[-3, 1], [-1, 1]]])
    ]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == names
    assert get_lines(axes)[0][1] == [0, 0]
    assert get_axis_labels(axes)[0] == "change in mean miss for +0.1 in the factor (m)"
    assert get_legend_texts(figure) == ["mean and 95% interval"]


def test_the_landscape_has_each_cost_at_its_products_and_the_path_of_the_best():
    path = make_search([0.9, 1.1, 1.2, 0.8], generations=TWO_GENERATIONS)
    chart = sensitivity_report.build_landscape_chart(LANDSCAPE, path, "effort")
    assert chart.caption == "The cost over the two products."
    assert get_chart_data(chart) == {
        "first_product": [0.64, 1.44, 0.64, 1.44],
        "second_product": [0.64, 0.64, 1.44, 1.44],
        "cost": [1, 2, 30, math.inf],
    }
    figure = draw_figure(chart)
    axes, bar = figure.axes
    assert get_lines(axes) == [
        ("a constant change of N", [0.64, 1.44], [0.64, 1.44]),
        ("best of each generation", [0.8, 1.1, 1.08], [1.2, 0.9, 0.88]),
        ("untuned", [1], [1]),
        ("tuned", [1.08], [0.88]),
    ]
    assert [get_color(line) for line in axes.lines[2:]] == [style.UNTUNED_COLOR, style.TUNED_COLOR]
    assert get_legend_texts(figure) == [name for name, *_ in get_lines(axes)]
    (mesh,) = axes.collections
    assert mesh.get_array().tolist() == [[1, 2], [30, None]]
    assert to_rounded_lists(mesh.get_coordinates()[0, -1].data) == [1.84, 0.24]
    assert isinstance(mesh.norm, LogNorm)
    assert (*get_axis_labels(axes), get_axis_labels(bar)[1]) == (
        "T₁·T₂, first half",
        "T₁·T₂, second half",
        "effort",
    )
    flat = Landscape(products=[0.64, 1.44], costs=[[1, 2], [3, 10]])
    (mesh,) = (
        draw_figure(sensitivity_report.build_landscape_chart(flat, path, "")).axes[0].collections
    )
    assert not isinstance(mesh.norm, LogNorm)


def test_a_charts_data_can_be_read_twice():
    path = make_search([1, 1, 1, 1], generations=TWO_GENERATIONS)
    charts = (
        sensitivity_report.build_landscape_chart(LANDSCAPE, path, ""),
        factor_charts.build_cost_surface_chart(path, ""),
    )
    for chart in charts:
        assert get_chart_data(chart) == get_chart_data(chart)


def test_each_factor_changes_half_way_from_launch_to_intercept():
    chart = factor_charts.build_factor_chart(FACTORS, 40)
    edges, closing, rate = [40, 20, 20, 0], [0.9, 0.9, 1.1, 1.1], [1.2, 1.2, 0.8, 0.8]
    assert chart.caption == "The tuned factors along the range."
    assert get_chart_data(chart) == {
        "range_km": edges,
        "closing_velocity": closing,
        "los_rate": rate,
    }
    figure = draw_figure(chart)
    (axes,) = figure.axes
    assert get_lines(axes) == [
        ("untuned", [0, 1], [1, 1]),
        ("closing velocity", edges, closing),
        ("LOS rate", edges, rate),
    ]
    assert get_color(find_line(axes, "untuned")) == style.UNTUNED_COLOR
    assert get_legend_texts(figure) == ["untuned", "closing velocity", "LOS rate"]
    assert get_axis_labels(axes) == ("estimated range to the target (km)", "factor")
    assert axes.get_xlim() == (40, 0)
    assert 0.7 < axes.get_ylim()[0] < 0.8 < 1.2 < axes.get_ylim()[1] < 1.3


@pytest.mark.parametrize(
    ("best", "height", "z"), [(0.7, 0.7, "miss"), (0.1, -1, "log₁₀ of miss"), (0, 0, "miss")]
)
def test_the_cost_surface_marks_the_best_where_it_was_found(best, height, z):
    second = make_generation([[1]] * 3, [4, math.inf, best])
    chart = factor_charts.build_cost_surface_chart(
        make_search([1], generations=[TWO_GENERATIONS[0], second]), "miss"
    )
    assert chart[:2] == ("search", "Cost over generation and individual.")
    assert get_chart_data(chart) == {
        "generation": [1, 1, 1, 2, 2, 2],
        "individual": [1, 2, 3, 1, 2, 3],
        "cost": [5, 6, 7, best, 4, math.inf],
    }
    figure = draw_figure(chart)
    (axes,) = figure.axes
    assert to_rounded_lists(np.ravel(axes.lines[0].get_data_3d())) == [2, 1, height]
    assert to_rounded_lists(axes.xy_dataLim.get_points()) == [[1, 1], [2, 3]]
    assert get_legend_texts(figure) == ["best, first found in generation 2"]
    assert (*get_axis_labels(axes), axes.get_zlabel()) == (
        "generation",
        "individual, best first",
        z,
    )


def test_an_unfinished_study_shows_what_is_done_and_claims_nothing():
    searches = [
        make_search([], generations=TWO_GENERATIONS, winner=None),
        make_search([0.123456], "random", 1, winner=None),
    ]
    page = UnfinishedResult(
        record=Provenance(command="tune"),
        searches=searches,
        cells=[Cell(settings={"a.b": 1}, results={"gain": 2})],
        pieces={"Scanning/pn/0": 0, "Scanning/pn/1": 0, "Flying/0": 0},
        earlier=["old"],
    ).page()
    assert page.title == "Unfinished: tune"
    assert page.summary == [
        "This study is unfinished, and nothing here is validated. Run its command "
        "again to resume it.",
        "A finished, shorter search is in old.",
    ]
    assert [table[:2] for table in page.tables] == [
        ("searches", "Unfinished: the searches at the checkpoint."),
        ("cells", "Unfinished: the completed cells."),
        ("pieces", "Unfinished: other completed work."),
    ]
    assert [table.as_text() for table in page.tables] == [
        [
            ["method", "repeat", "generations", "simulations", "best cost", "its values"],
            ["ga", "0", "2", "60", "3", "1.1, 1, 1, 0.9"],
            ["random", "1", "1", "10", "2", "0.1235"],
        ],
        [["a.b", "gain"], ["1", "2"]],
        [["stage", "pieces"], ["Scanning/pn", "2"], ["Flying", "1"]],
    ]
    (chart,) = page.charts
    assert chart.caption.startswith("Unfinished. ")
    assert get_axis_labels(draw_figure(chart).axes[0])[1].endswith("cost")
    assert UnfinishedResult().page().tables == []


def test_profile_uses_the_named_cost_and_omits_cut_off_slices():
    def make_cut_off_slice(name, rise, **fields):
        return ProfileSlice(name=name, values=[0.9, 1.2], costs=[2, 3], rise=rise, runs=9, **fields)

    first, second, third, _ = flatten_factors(FACTORS)
    page = build_factor_page(
        profile=[
            make_cut_off_slice(first, 1),
            make_cut_off_slice(second, 9, cut_off=1),
            make_cut_off_slice(third, 4),
        ]
    )
    table = index_by_name(page.tables)["importance"]
    assert [row[:2] for row in table.as_text()[1:]] == [
        ["LOS rate first half", "4"],
        ["closing velocity first half", "1"],
    ]
    assert "mean miss (m)" in table.caption
    panels = draw_figure(page.charts[1]).axes
    assert [get_axis_labels(axes)[0] for axes in panels] == [
        "closing velocity first half",
        "LOS rate first half",
    ]
    assert "mean miss (m)" in get_axis_labels(panels[0])[1]
