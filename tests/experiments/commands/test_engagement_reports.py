"""The tables, sentences and figures of the `simulate`, `ranges` and `envelope` reports."""

import math

import numpy as np
import pytest

from engagement.ranges.effective_range import Curve
from experiments.commands.common import engagement_text
from experiments.commands.envelope import report as envelope_report
from experiments.commands.envelope.result import EnvelopeResult
from experiments.commands.ranges.report import MissBand, build_miss_chart, format_intervals
from experiments.commands.ranges.result import RangesResult
from experiments.commands.simulate.result import SimulatedRuns, SimulateResult
from experiments.commands.sweep.result import Cell
from experiments.views import style
from tests.support import figure_inspection
from tests.support.figure_inspection import (
    draw_figure,
    get_axis_labels,
    get_chart_data,
    get_color,
    get_legend_texts,
    get_lines,
    get_xy_data,
    make_interval,
    to_rounded_lists,
)
from tests.support.helpers import load_small_config
from tests.support.synthetic_results import FACTORS, UNIT_FACTORS, make_envelope

FAILED = "{} runs became non-finite, with an infinite cost."
CUT_OFF = "{} runs were cut off by simulation.time_limit_s."
NO_MAXIMUM = (
    " has no known maximum range: it may be still effective where simulation.time_limit_s cuts "
    "its runs off, or at the scan's limit of "
)
TIMES = [0, 5, 6, 10]
COLUMNS = [
    *("north_km", "east_km", "target_north_km", "target_east_km", "speed_mps"),
    *("closing_speed_mps", "estimated_closing_speed_mps", "azimuth_rate_mrad_per_s"),
    *("estimated_azimuth_rate_mrad_per_s", "azimuth_command_g", "elevation_command_g"),
]


def make_simulated_runs(miss_m, start=0, endings=None, factors=FACTORS):
    """No two columns of the trajectory share a number."""
    columns = {name: [start + 10 * k + n for n in (1, 2, 3, 4)] for k, name in enumerate(COLUMNS)}
    return SimulatedRuns(
        factors=factors,
        miss_m=miss_m,
        flight_time_s=[10 + k for k in range(len(miss_m))],
        endings=endings or ["passed"] * len(miss_m),
        peak_speed_mps=900 + start,
        trajectory={"time_s": TIMES} | columns,
    )


def build_simulate_page(primary, untuned=None):
    return SimulateResult(**dict(primary), config=load_small_config(), untuned=untuned).page()


UNTUNED = make_simulated_runs(
    [9, 5, 30, 4], 200, ["passed", "too_slow", "passed", "passed"], UNIT_FACTORS
)
TUNED = make_simulated_runs([2, 1, 6, 3])


def test_simulate_summarizes_the_runs_of_each_filter():
    page = build_simulate_page(TUNED, UNTUNED)
    assert page.title == "Simulation: PN, heading 30°, noise factor 4, 6 km"
    assert page.summary == [
        "Gain in mean miss of tuned over untuned: 9 m, with a spread of 1 to 24 m between paired "
        "runs. A confidence interval needs simulation.runs of 200."
    ]
    (table,) = page.tables
    assert table[:2] == (
        "summary",
        "4 runs. The spread is the 10th to 90th percentile range. A hit is a miss under 5 m.",
    )
    assert table.as_columns() == {
        "filter": ["untuned", "tuned"],
        "mean_miss_m": [12, 3],
        "spread_of_misses_m": ["4 to 30", "1 to 6"],
        "hits_percent": [25, 75],
        "mean_flight_time_s": [11.5, 11.5],
        "peak_speed_mps": [1100, 900],
        "endings": ["3 passed, 1 too slow", "4 passed"],
    }
    assert build_simulate_page(
        make_simulated_runs([1, 2] * 100), make_simulated_runs([4, 5] * 100)
    ).summary == [
        "Gain in mean miss of tuned over untuned, with its paired 95% confidence interval: 3 m."
    ]
    alone = build_simulate_page(UNTUNED)
    assert (alone.summary, alone.tables[0].as_columns()["filter"]) == ([], ["untuned"])


@pytest.mark.parametrize(
    ("ending", "line", "row"),
    [("time_limit", CUT_OFF, ["-", "-"]), ("not_finite", FAILED, ["4", "2 to 6"])],
)
def test_simulate_states_no_gain_with_incomplete_runs(ending, line, row):
    incomplete, complete = (
        make_simulated_runs([2, 4, 6], endings=[ending, ending, "passed"]),
        make_simulated_runs([1, 1, 1]),
    )
    for page in (
        build_simulate_page(complete, incomplete),
        build_simulate_page(incomplete, complete),
    ):
        assert page.summary == [
            line.format(2),
            "Runs failed or were cut off, so tuned has no gain estimate.",
        ]
    assert page.tables[0].as_text()[2][1:3] == row


def test_each_panel_of_a_flight_draws_its_own_column():
    chart = build_simulate_page(TUNED, UNTUNED).charts[0]
    both = UNTUNED.trajectory, TUNED.trajectory
    assert chart[:2] == ("flight", "The first run.")
    assert get_chart_data(chart) == {"filter": ["untuned"] * 4 + ["tuned"] * 4} | {
        name: both[0][name] + both[1][name] for name in both[0]
    }
    figure = draw_figure(chart)
    path, end, *in_time = figure.axes
    primary, target = ("east_km", "north_km"), ("target_east_km", "target_north_km")
    assert [get_xy_data(line) for line in path.lines] == [
        [t[name] for name in pair]
        for t, pair in [(both[0], primary), (both[1], primary), (both[1], target)]
    ]
    assert [get_xy_data(line) for line in end.lines] == [
        [t[name][2:] for name in pair] for t in both for pair in (primary, target)
    ]
    assert (path.lines[2].get_marker(), path.lines[2].get_markevery()) == ("x", [-1])
    assert get_axis_labels(path) == ("east (km), stretched", "north (km)")
    assert get_axis_labels(end) == ("east (km), last 5 s, stretched", "north (km)")
    panels = {
        "speed (m/s)": "speed_mps",
        "estimated closing speed (m/s)": "estimated_closing_speed_mps",
        "estimated azimuth rate (mrad/s)": "estimated_azimuth_rate_mrad_per_s",
        "azimuth command (g)": "azimuth_command_g",
        "elevation command (g)": "elevation_command_g",
    }
    for axes, (text, name) in zip(in_time, panels.items(), strict=True):
        truth = [both[1][name.removeprefix("estimated_")]] if "estimated" in name else []
        series = [both[0][name], both[1][name], *truth]
        assert [get_xy_data(line) for line in axes.lines] == [[TIMES, y] for y in series]
        assert get_axis_labels(axes) == ("time (s)", text)
    for axes in (path, *in_time):
        assert [get_color(line) for line in axes.lines[:2]] == [
            style.UNTUNED_COLOR,
            style.TUNED_COLOR,
        ]
    assert get_legend_texts(figure) == ["untuned", "tuned", "target (× at the end)", "truth, tuned"]
    assert [axes.lines[2].get_linestyle() for axes in in_time[1:3]] == [":", ":"]
    assert in_time[1].get_ylim()[0] == 0
    low, high = in_time[2].get_ylim()
    assert -low == high and 84 < high < 2 * 84


def test_miss_distribution_spans_0_to_100_percent():
    chart = build_simulate_page(TUNED, UNTUNED).charts[1]
    assert chart[:2] == ("misses", "The miss of every run.")
    assert get_chart_data(chart) == {
        "filter": ["untuned"] * 4 + ["tuned"] * 4,
        "run": [0, 1, 2, 3] * 2,
        "miss_m": [9, 5, 30, 4, 2, 1, 6, 3],
        "flight_time_s": [10, 11, 12, 13] * 2,
        "ending": UNTUNED.endings + TUNED.endings,
    }
    figure = draw_figure(chart)
    (axes,) = figure.axes
    assert get_lines(axes) == [
        ("untuned", [4, 4, 5, 9, 30], [0, 25, 50, 75, 100]),
        ("tuned", [1, 1, 2, 3, 6], [0, 25, 50, 75, 100]),
        ("kill radius", [5, 5], [0, 1]),
    ]
    assert [get_color(line) for line in axes.lines[:2]] == [style.UNTUNED_COLOR, style.TUNED_COLOR]
    assert (axes.lines[0].get_drawstyle(), axes.get_xscale()) == ("steps-post", "log")
    assert get_axis_labels(axes) == ("miss (m)", "runs with a smaller miss (%)")
    assert get_legend_texts(figure) == ["untuned", "tuned", "kill radius"]


def make_curve(miss_m, intervals, ends, **fields):
    defaults = {
        "range_km": [10, 20, 30, 40],
        "margin_m": [],
        "open_ended": False,
        "paired_miss_m": miss_m,
        "spread_m": [(miss / 2, 2 * miss) for miss in miss_m],
    }
    reach = {"min_km": ends[0], "max_km": ends[1], "intervals_km": intervals}
    return Curve(mean_miss_m=miss_m, **reach | defaults | fields)


def build_ranges_page(primary, untuned=None, **settings):
    return RangesResult(
        **dict(primary), config=load_small_config(**settings), factors=FACTORS, untuned=untuned
    ).page()


NEAR = make_curve([2, 4, 8, 60], [(10, 20)], (10, 20), not_finite=1, cut_off=4)
FAR = make_curve([3, 1, 2, 40], [(10, 30)], (10, 30), not_finite=2, cut_off=1000)


def test_ranges_reports_effective_intervals_and_run_counts():
    page = build_ranges_page(FAR, NEAR, scan__repeats=300)
    assert page.title == "Effective ranges: PN, heading 30°, noise factor 4"
    assert page.summary == [
        "The untuned filter is effective from 10 to 20 km.",
        "The tuned filter is effective from 10 to 30 km.",
        "The scan covers ranges up to 40 km. Raise scan.max_km to extend it.",
        FAILED.format(3),
        CUT_OFF.format("1,004"),
    ]
    (table,) = page.tables
    assert table.as_text() == [
        ["filter", "min (km)", "max (km)", "intervals (km)", "gain in max (km)"],
        ["untuned", "10", "20", "10 to 20", "-"],
        ["tuned", "10", "30", "10 to 30", "10"],
    ]
    assert table.caption == (
        "Where the mean miss is under 5 m, with 95% confidence intervals for uncertain limits. "
        "Each range has 5 runs, and uncertain ones up to 1,500."
    )
    assert build_ranges_page(FAR, scan__repeats=2).tables[0].caption.endswith("ones up to 10.")
    single_scan = build_ranges_page(FAR, scan__repeats=1)
    assert (
        single_scan.tables[0].caption
        == "Where the mean miss of 5 runs is under 5 m, in a single scan."
    )
    assert [chart.name for chart in single_scan.charts] == ["miss-against-range"]
    assert (format_intervals([]), format_intervals([(2, 2), (4, 6.5)])) == ("none", "2, 4 to 6.5")


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, " has no effective range up to 40 km."),
        ({"max_ci_km": (0, 0)}, " has no effective range up to 40 km."),
        (
            {"max_ci_km": (0, 1)},
            " has no effective range up to 40 km, but some ranges are uncertain.",
        ),
        ({"open_ended": True}, NO_MAXIMUM),
    ],
)
def test_a_missing_maximum_is_explained(fields, text):
    page = build_ranges_page(make_curve([9, 9, 9, 9], [], (None, None), **fields))
    assert page.summary[0].startswith(f"The tuned filter{text}")


def test_miss_against_range_is_drawn_with_its_spread_and_its_differences():
    chart, differences = build_ranges_page(FAR, NEAR).charts
    assert chart.caption == (
        "Mean miss against range. Shading is the spread of the first 5 runs, from their 10th to "
        "90th percentile. A line is broken between the two ranges where it passes the kill radius."
    )
    assert get_chart_data(chart) == {
        "filter": ["untuned"] * 4 + ["tuned"] * 4,
        "range_km": [10, 20, 30, 40] * 2,
        "mean_miss_m": [2, 4, 8, 60, 3, 1, 2, 40],
        "low_miss_m": [1, 2, 4, 30, 1.5, 0.5, 1, 20],
        "high_miss_m": [4, 8, 16, 120, 6, 2, 4, 80],
    }
    figure = draw_figure(chart)
    (axes,) = figure.axes
    assert get_lines(axes) == [
        ("untuned", [10, 20, None, 30, 40], [2, 4, None, 8, 60]),
        ("tuned", [10, 20, 30, None, 40], [3, 1, 2, None, 40]),
        ("kill radius, 5 m", [0, 1], [5, 5]),
    ]
    assert [get_color(line) for line in axes.lines[:2]] == [style.UNTUNED_COLOR, style.TUNED_COLOR]
    assert figure_inspection.get_band_vertices(axes)[0] == {
        *[(10, 1), (20, 2), (30, 4), (40, 30)],
        *[(10, 4), (20, 8), (30, 16), (40, 120)],
    }
    assert axes.get_yscale() == "log" and axes.get_ylim()[0] < 0.5
    assert get_axis_labels(axes) == ("launch range (km)", "mean miss (m)")
    assert get_legend_texts(figure) == ["untuned", "tuned", "kill radius, 5 m"]

    reductions = [-1, 3, 6, 20]
    assert differences[:2] == (
        "differences",
        "The paired difference from untuned, on the same 5 runs. Above zero is better.",
    )
    assert get_chart_data(differences) == {
        "filter": ["tuned"] * 4,
        "range_km": FAR.range_km,
        "fall_m": reductions,
    }
    figure = draw_figure(differences)
    (axes,) = figure.axes
    assert get_lines(axes) == [("untuned", [0, 1], [0, 0]), ("tuned", FAR.range_km, reductions)]
    assert [get_color(line) for line in axes.lines] == [style.UNTUNED_COLOR, style.TUNED_COLOR]
    assert (axes.get_yscale(), get_legend_texts(figure)) == ("symlog", ["untuned", "tuned"])
    assert get_axis_labels(axes) == ("launch range (km)", "untuned mean miss minus tuned (m)")


def test_a_range_with_a_run_cut_off_is_blank_and_one_that_failed_is_not():
    paired = [1, math.nan, 3, math.nan]
    primary = make_curve([1, 2, 3, math.inf], [], (None, None), paired_miss_m=paired, spread_m=[])
    (chart,) = build_ranges_page(primary).charts
    for column in ("mean_miss_m", "low_miss_m", "high_miss_m"):
        assert get_chart_data(chart)[column] == [1, None, 3, math.inf]
    assert "Shading" not in chart.caption


def test_a_long_curve_has_a_marker_on_each_side_of_its_gap():
    miss = np.where(np.arange(120) < 41, 1.0, 9.0)
    (axes,) = draw_figure(
        build_miss_chart(range(120), {"tuned": MissBand(miss, miss, miss)}, 5, "")
    ).axes
    assert axes.lines[0].get_markevery() == sorted({*range(0, 121, 3), 40, 42})
    level = build_miss_chart([1, 2], {"tuned": MissBand([1, 2], [1, 2], [1, 2])}, 5, "")
    assert level.caption == "Mean miss against range."


GRID = "on headings 90° apart, mirrored past 180°"
OUTLINES = f"Maximum and minimum effective range, and the area between, {GRID}."
CLEAN = make_envelope(0, [1, 2, 3], [30, 40, 50], 5000, looked_to_km=[35, 45, 55])
NOISY = make_envelope(
    2,
    [2, 4, 7],
    [29, 37, 45],
    4000,
    area_ci_km2=(3900, 4100),
    min_ci_km=[(2, 2), (3, 6), (7, 7)],
    max_ci_km=[(27, 30), (37, 37), (45, 45)],
    looked_to_km=[32, 45, 60],
    not_finite=2,
    cut_off=3,
)


def build_envelope_page(*envelopes, **settings):
    config = load_small_config(envelope__step_deg=90, **settings)
    return EnvelopeResult(config=config, envelopes=list(envelopes)).page()


def get_radii(line, degrees):
    angles, km = line.get_data()
    assert to_rounded_lists(np.degrees(angles)) == list(range(361))
    return to_rounded_lists(km[degrees])


def test_envelope_lists_each_area_and_each_heading():
    page = build_envelope_page(CLEAN, NOISY, scan__repeats=2, scan__step_km=0.5)
    assert page.title == "Effective area: PN"
    assert page.summary == [
        f"Areas are {GRID}, and ranges 0.5 km apart. A confidence interval covers the "
        "sampling error on that grid only. Another grid can move an area by more than that error.",
        FAILED.format(2),
        CUT_OFF.format(3),
        "The scans cover ranges up to 32 to 60 km, by heading. Raise scan.max_km to extend them.",
    ]
    areas, headings = page.tables
    interval_note = "with 95% confidence intervals where any range is uncertain."
    assert areas[:2] == ("areas", f"Effective area {GRID}, {interval_note}")
    assert areas.as_text() == [
        ["noise factor", "filter", "area (km²)", "headings with no range"],
        ["0", "untuned", "5000", "0"],
        ["2", "untuned", "4000 (3900 to 4100)", "0"],
    ]
    grid = {key: areas.rows[0][key] for key in areas.keys}
    assert grid == {"heading_step_deg": 90, "mirrored": True, "range_step_km": 0.5}
    assert headings[:2] == ("headings", f"Effective ranges by heading, {interval_note}")
    assert (headings.brief, len(headings.rows)) == (False, 6)
    assert headings.rows[4] == {
        "noise_factor": 2,
        "filter": "untuned",
        "heading_deg": 90,
        "min_km": make_interval(4, 3, 6),
        "max_km": make_interval(37, 37, 37),
        "intervals_km": "4 to 37",
        "looked_to_km": 45,
    }


def test_an_open_ended_heading_leaves_no_area_and_a_gap_in_the_outline():
    page = build_envelope_page(
        make_envelope(1, [1, 2, None], [30, 40, None], math.nan), scan__repeats=1
    )
    assert page.summary[1:] == [
        f"{engagement_text.describe_unknown_maximum('A heading')} So there is no area."
    ]
    assert page.tables[0].caption == f"Effective area {GRID}, from a single scan."
    assert page.tables[0].as_text()[1] == ["1", "untuned", "-", "1"]
    assert page.tables[1].as_text()[3] == ["1", "untuned", "180", "-", "-", "none", "-"]
    assert page.charts[0].caption == OUTLINES
    figure = draw_figure(page.charts[0])
    (axes,) = figure.axes
    assert get_legend_texts(figure)[0] == "noise factor 1: no area"
    assert get_radii(axes.lines[0], [0, 135, 180]) == [30, None, None]


def test_outlines_are_mirrored_with_the_losses_beside_them():
    (chart,) = build_envelope_page(CLEAN, NOISY).charts
    assert chart[:2] == (
        "envelope",
        f"{OUTLINES} Beside them, the range lost at each limit against noise factor 0. Confidence "
        "intervals are 95%, where any range is uncertain.",
    )
    assert {
        name: cells[4] for name, cells in get_chart_data(chart).items() if "high" not in name
    } == {
        "noise_factor": 2,
        "filter": "untuned",
        "heading_deg": 90,
        "min_km": 4,
        "low_min_km": 3,
        "max_km": 37,
        "low_max_km": 37,
        "area_km2": 4000,
        "low_area_km2": 3900,
    }
    figure = draw_figure(chart)
    polar, upper, lower = figure.axes
    simulated = [0, 90, 180, 270, 360]
    assert [get_radii(line, simulated) for line in polar.lines[:4]] == [
        [30, 40, 50, 40, 30],
        [1, 2, 3, 2, 1],
        [29, 37, 45, 37, 29],
        [2, 4, 7, 4, 2],
    ]
    assert get_radii(polar.lines[0], [45]) == to_rounded_lists([math.sqrt((30**2 + 40**2) / 2)])
    assert polar.lines[0].get_markevery() == simulated
    assert [line.get_linestyle() for line in polar.lines] == ["-", "--", "-", "--", "--"]
    colors = [get_color(line) for line in polar.lines]
    assert colors[0] == colors[1] != colors[2] == colors[3] == get_color(upper.lines[0])
    assert (polar.get_theta_offset(), polar.get_theta_direction()) == (math.pi / 2, -1)
    assert (polar.get_rmin(), polar.yaxis.get_major_formatter()(20)) == (0, "20 km")
    assert len(polar.get_yticks()) >= 2 and max(polar.get_yticks()) < 50
    assert to_rounded_lists(np.degrees(polar.get_xticks())) == list(range(0, 360, 30))
    assert get_legend_texts(figure) == [
        "noise factor 0: 5000 km²",
        "noise factor 2: 4000 (3900 to 4100) km²",
        "minimum range (thin, dashed)",
    ]
    assert get_axis_labels(polar)[0] == "target heading (180° is head-on)"
    assert get_axis_labels(upper) == ("", "decrease in maximum (km)")
    assert get_axis_labels(lower) == ("target heading (°)", "increase in minimum (km)")
    assert [figure_inspection.get_error_bars(axes)[0][:2] for axes in (upper, lower)] == [
        ([0, 90, 180], [1, 3, 5]),
        ([0, 90, 180], [1, 2, 4]),
    ]
    assert list(lower.get_xticks()) == list(range(0, 181, 30))


def test_loss_error_bar_combines_both_range_intervals():
    precise = {
        f"{end}_ci_km": [(km, km) for km in getattr(CLEAN, f"{end}_km")] for end in ("min", "max")
    }
    (chart,) = build_envelope_page(
        CLEAN.model_copy(update=precise), NOISY, NOISY.model_copy(update={"noise_factor": 4})
    ).charts
    _, upper, lower = draw_figure(chart).axes
    assert [ends[0] for *_, ends in figure_inspection.get_error_bars(upper)] == [
        [[x, 0], [x, 3]] for x in (-1, 1)
    ]
    assert figure_inspection.get_error_bars(lower)[0][2][1] == [[89, 1], [89, 4]]


def test_tuning_at_each_heading_shows_the_gain_and_the_factors():
    factors = [UNIT_FACTORS, FACTORS, UNIT_FACTORS]
    primary = make_envelope(2, [1, 2, 3], [30, 40, 50], 4500, untuned=NOISY, factors=factors)
    page = build_envelope_page(primary, envelope__tune_each_heading=True)
    areas, _, by_heading = page.tables
    assert to_rounded_lists(areas.as_columns()["gain_km2"]) == [None, 500]
    assert by_heading[:2] == ("factors-by-heading", "The factors tuned at each heading.")
    assert by_heading.brief is False
    assert by_heading.columns[:3] == ["noise_factor", "heading_deg", "closing_velocity_first"]
    assert by_heading.as_text()[2] == ["2", "90", "0.9", "1.1", "1.2", "0.8"]
    assert CUT_OFF.format(3) in page.summary
    assert get_chart_data(page.charts[0])["filter"] == ["untuned"] * 3 + ["tuned"] * 3
    figure = draw_figure(page.charts[0])
    (axes,) = figure.axes
    assert [(get_color(line), *get_radii(line, [0])) for line in axes.lines[:4:2]] == [
        (style.UNTUNED_COLOR, 29),
        (style.TUNED_COLOR, 30),
    ]
    assert get_legend_texts(figure)[:2] == ["untuned", "tuned"]


def test_loss_to_minimum_ranges_is_reported_above_10_percent():
    def describe_area_loss(incomplete, min_km=(0, 10, 0)):
        clean = make_envelope(0, [0] * 3, [50] * 3, 9000)
        return build_envelope_page(
            make_envelope(4, min_km, [50] * 3, 9000 - incomplete), clean
        ).summary[1:]

    to_minima = 10**2 / 2 * math.pi  # 90° and 270° each stand for a quarter of the circle.
    assert describe_area_loss(9.9 * to_minima) == [
        "From noise factor 0 to 4, 10% of the area lost comes from longer minimum ranges. The "
        "longest is 10 km, at 90°."
    ]
    assert (
        describe_area_loss(10.1 * to_minima)
        == describe_area_loss(0)
        == describe_area_loss(-5)
        == []
    )


def test_a_sweeps_envelopes_share_a_plot_unless_their_circles_differ():
    def make_cell(speed, full_circle=False):
        detail = {"envelope": CLEAN.model_dump(), "full_circle": full_circle}
        return Cell(settings={"target.speed_mps": speed}, results={}, detail=detail)

    (chart,) = envelope_report.build_cell_charts([make_cell(speed) for speed in range(13)])
    assert chart.caption == OUTLINES
    names = [f"target speed (m/s) = {speed}" for speed in range(0, 13, 2)]
    assert get_chart_data(chart)["filter"][::3] == names
    assert get_legend_texts(draw_figure(chart))[:-1] == [f"{name}: 5000 km²" for name in names]
    assert (
        len(
            get_chart_data(envelope_report.build_cell_charts([make_cell(k) for k in range(12)])[0])[
                "filter"
            ]
        )
        == 36
    )
    assert envelope_report.build_cell_charts([make_cell(1), make_cell(2, full_circle=True)]) == []
