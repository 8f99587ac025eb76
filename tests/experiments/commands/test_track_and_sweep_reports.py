"""The content of the `track` and `sweep` reports, and the lesson's figures."""

import math

import numpy as np
import pytest
from scipy.stats import norm

from experiments.commands.reproduce import lesson_figures
from experiments.commands.sweep import report as sweep_report
from experiments.commands.sweep.result import Cell, SweepResult
from experiments.config.schema import LessonConfig
from tests.support import figure_inspection
from tests.support.figure_inspection import (
    draw_figure,
    find_line,
    get_axis_labels,
    get_chart_data,
    get_color,
    get_legend_texts,
    get_lines,
    get_xy_data,
    index_by_name,
    to_rounded_lists,
)
from tests.support.synthetic_results import (
    GHOSTS,
    make_lesson_evidence,
    make_monte_carlo,
    make_track_result,
)

TIMES = [0, 10, 20]
MAP = "east (km)", "north (km)"
OBSERVER, EMITTER = ([2, -7, -6], [1, 21, 33]), ([2, 4, 6], [31, 32, 33])


def compute_bounding_box(line):
    """An ellipse's centre and its half widths, as east and then north."""
    low, high = line.get_xydata().min(axis=0), line.get_xydata().max(axis=0)
    return to_rounded_lists([*(low + high) / 2, *(high - low) / 2])


def test_track_reports_the_prior_fraction_of_the_bound():
    page = make_track_result().page()
    assert page.title == "Bearings-only track"
    assert page.summary == [
        "√tr P ends at 1 km, after 14 s inside the 25 km ring.",
        "The Cramér-Rao bound, the minimum RMS error that any estimator can reach, is 0.9 km.",
        "The prior accounts for 35% of the bound's variance. The bearings alone would give 1.5 km.",
    ]
    (table,) = page.tables
    assert table[:2] == ("last-estimate", "At the last bearing.")
    assert table.rows == [
        {
            "position_sigma_km": 1,
            "semi_major_km": 0.8,
            "semi_minor_km": 0.6,
            "position_error_km": 0.5,
            "exposure_s": 14.2,
        }
    ]
    assert list(index_by_name(page.charts)) == ["route", "bound"]


@pytest.mark.parametrize("word", ["with", "without"])
def test_bound_states_whether_it_includes_process_noise(word):
    config = LessonConfig().changed({"tracker.process_noise": 1e-6})
    page = make_track_result(config=config, bound_has_process_noise=word == "with").page()
    assert page.summary[1].endswith(f"can reach {word} this process noise, is 0.9 km.")


def test_unobservable_position_is_reported():
    bounds = make_track_result().bounds.model_copy(update={"bearings_alone_km": [math.inf] * 3})
    page = make_track_result(bounds=bounds).page()
    assert page.summary[2].endswith(". The bearings alone leave the position unobservable.")
    assert (
        get_legend_texts(draw_figure(page.charts[1]))[2]
        == "bound from the bearings alone (infinite)"
    )


def test_the_route_is_a_map_with_east_across_and_north_up():
    chart = make_track_result().page().charts[0]
    assert chart.caption == "The route and the estimate."
    estimate = [1, 5, 6.4], [28, 31, 33.3]
    positions = {"observer": OBSERVER, "emitter": EMITTER, "estimate": estimate}
    assert get_chart_data(chart) == {"time_s": TIMES} | {
        f"{name}_{axis}_km": values
        for name, both in positions.items()
        for axis, values in zip(("east", "north"), both, strict=True)
    }
    figure = draw_figure(chart)
    overview, closeup = figure.axes
    assert get_lines(overview)[0] == ("observer (dot: at the end)", *OBSERVER)
    assert (overview.lines[0].get_marker(), overview.lines[0].get_markevery()) == ("o", [-1])
    assert get_lines(overview)[-1] == ("emitter", *EMITTER)
    assert get_lines(closeup)[-2:] == [("", *EMITTER), ("estimate", *estimate)]
    assert closeup.lines[-1].get_markevery() == [0, 1, 2]
    assert len({get_color(line) for line in (overview.lines[0], *closeup.lines[-3:])}) == 4
    bearing_lines = {(*x, *y) for name, x, y in get_lines(overview) if name == "lines of bearing"}
    assert bearing_lines == {(2, 2, 1, 31), (-7, 4, 21, 32), (-6, 6, 33, 33)}
    assert compute_bounding_box(find_line(overview, "ring, at the end")) == [6, 33, 25, 25]
    for axes, ellipses in ((overview, overview.lines[-5:-1]), (closeup, closeup.lines[:4])):
        assert [compute_bounding_box(line) for line in ellipses[1:]] == [
            [1, 28, 3, 4],
            [5, 31, 1.5, 2],
            [6.4, 33.3, 0.6, 0.8],
        ]
        assert ellipses[1].get_alpha() < ellipses[2].get_alpha() < ellipses[3].get_alpha()
        assert (get_axis_labels(axes), axes.get_aspect()) == (MAP, 1)
    assert closeup.get_title() == "near the emitter"
    assert get_legend_texts(figure) == [
        *("observer (dot: at the end)", "lines of bearing", "ring, at the end"),
        *("1σ ellipses, darker later", "emitter", "estimate"),
    ]


def test_the_filters_sigma_is_drawn_beside_its_bounds():
    chart = make_track_result().page().charts[1]
    assert chart.caption == "The Cramér-Rao bound along the route."
    assert get_chart_data(chart) == {
        "time_s": TIMES,
        "position_sigma_km": [5, 2.5, 1],
        "bound_km": [4.5, 2, 0.9],
        "bearings_alone_km": [math.inf, 9, 1.5],
        "prior_share": [1, 0.6, 0.35],
    }
    figure = draw_figure(chart)
    error_axes, prior_axes = figure.axes
    assert get_lines(error_axes) == [
        ("the filter's √tr P", TIMES, [5, 2.5, 1]),
        ("bound", TIMES, [4.5, 2, 0.9]),
        ("bound from the bearings alone", TIMES, [math.inf, 9, 1.5]),
    ]
    assert get_lines(prior_axes) == [("", TIMES, [100, 60, 35])]
    assert get_axis_labels(error_axes) == ("time (s)", "position sigma (km)")
    assert get_axis_labels(prior_axes) == (
        "time (s)",
        "prior's fraction of the bound's variance (%)",
    )
    assert error_axes.get_ylim() == (0, 10)
    assert prior_axes.get_ylim()[0] == 0 and prior_axes.get_ylim()[1] > 100


def test_ghost_bearings_are_offset_by_their_mismatch():
    chart = index_by_name(make_track_result(ghosts=GHOSTS).page().charts)["ghosts"]
    assert chart.caption == (
        "Ghost tracks. They give the true bearings, and so are indistinguishable, until the "
        "observer turns."
    )
    assert get_chart_data(chart) == {
        "scale": [0.5] * 3 + [2] * 3,
        "time_s": TIMES * 2,
        "mismatch_deg": [0, 0, -8, 0, 0, 5],
    }
    figure = draw_figure(chart)
    plan, fit = figure.axes
    assert get_lines(fit) == [
        ("", TIMES, [0, 45, 90]),
        ("ghost at 0.5 times the range", TIMES, [0, 45, 82]),
        ("ghost at 2 times the range", TIMES, [0, 45, 95]),
    ]
    assert get_lines(plan)[:3] == [
        ("observer", *OBSERVER),
        ("emitter", *EMITTER),
        ("lines of bearing", [2, 2], [1, 61]),
    ]
    assert [get_xy_data(line) for line in plan.lines[-2:]] == [
        [[2, 9], [16, 18]],
        [[2, 3], [61, 70]],
    ]
    colors = [get_color(line) for line in (plan.lines[1], *plan.lines[-2:])]
    assert colors == [get_color(line) for line in fit.lines]
    assert len({*colors, get_color(plan.lines[0])}) == 4
    assert (get_axis_labels(plan), get_axis_labels(fit)) == (
        MAP,
        ("time (s)", "bearing that each track gives (°)"),
    )


def test_ekf_and_batch_map_errors_are_plotted_separately():
    page = make_track_result(monte_carlo=make_monte_carlo()).page()
    assert page.summary[3:] == [
        "The EKF is overconfident: mean NEES 90 (ideal 4), RMS error 7 km against its own 1 km. It "
        "diverged in 3 of 1,500 runs.",
        "Batch MAP is not overconfident: mean NEES 4.5 (ideal 4), RMS error 2 km against its own "
        "2.1 km.",
    ]
    assert page.tables[1][:2] == ("error-bars", "Monte Carlo, at the last bearing.")
    assert [row[:5] for row in page.tables[1].as_text()] == [
        ["estimator", "runs", "RMS error (km)", "sigma (km)", "NEES"],
        ["EKF", "1500", "7", "1", "90"],
        ["batch MAP", "1500", "2", "2.1", "4.5"],
    ]
    chart = index_by_name(page.charts)["error-bars-plot"]
    assert (
        chart.caption
        == "Actual errors over 1,500 noisy tracks, against the filter's predicted error."
    )
    assert get_chart_data(chart) == {
        "time_s": TIMES,
        "rms_error_km": [6, 5, 7],
        "sigma_km": [5, 2.5, 1],
        "nees": [4, 20, 90],
    }
    figure = draw_figure(chart)
    error_axes, nees = figure.axes
    assert get_lines(error_axes) == [
        ("EKF", TIMES, [6, 5, 7]),
        ("the EKF's own √tr P", TIMES, [5, 2.5, 1]),
        ("batch MAP", [20], [2]),
    ]
    assert get_lines(nees) == [
        ("", TIMES, [4, 20, 90]),
        ("", [20], [4.5]),
        ("ideal NEES", [0, 1], [4, 4]),
    ]
    assert [get_color(line) for line in nees.lines[:2]] == [
        get_color(line) for line in error_axes.lines[::2]
    ]
    assert get_axis_labels(error_axes) == ("time (s)", "RMS position error (km)")
    assert get_axis_labels(nees) == ("time (s)", "mean NEES")
    assert (error_axes.get_ylim()[0], nees.get_yscale(), len(get_legend_texts(figure))) == (
        0,
        "log",
        4,
    )


def build_sweep_page(cells, *plotted):
    return sweep_report.build_page(SweepResult(swept="tune", cells=cells), plotted, [])


def make_gain_cell(km, law, gain, **results):
    ends = {"gain_low_m": gain and gain - 1, "gain_high_m": gain and gain + 2}
    return Cell(
        settings={"scenario.range_km": km, "guidance.law": law},
        results={"gain_m": gain, **ends, "tuned_mean_m": km / 10, **results},
    )


def test_a_sweep_draws_a_line_in_order_for_each_of_the_other_settings():
    cells = [
        make_gain_cell(30, "pn", 7, not_finite=2),
        make_gain_cell(30, "dg", None, cut_off=5),
        make_gain_cell(10, "pn", 3, not_finite=1),
        make_gain_cell(10, "dg", 4),
    ]
    page = build_sweep_page(cells, "gain_m", "tuned_mean_m")
    assert page.title == "Sweep of tune: 4 cells"
    assert page.summary == [
        "3 runs became non-finite, with an infinite cost.",
        "5 runs were cut off by simulation.time_limit_s.",
        "There is no gain (m) in 1 cell. Run one separately for the cause.",
    ]
    (table,), (chart,) = page.tables, page.charts
    assert table[:2] == ("cells", "Every cell. Low and high are the 95% confidence bounds.")
    assert table.select_brief_rows(1).as_text()[1:] == [["30", "pn", "7", "6", "9", "3"]]
    assert chart[:2] == (
        "sweep",
        "The sweep against scenario range (km). Bars are 95% confidence intervals.",
    )
    assert get_chart_data(chart) == table.as_columns()
    assert get_chart_data(chart)["gain_m"] == [7, None, 3, 4]
    figure = draw_figure(chart)
    gain, mean = figure.axes
    pn, dg = figure_inspection.get_error_bars(gain)
    assert pn == ([10, 30], [3, 7], [[[10, 2], [10, 5]], [[30, 6], [30, 9]]])
    assert dg[:2] == ([10, 30], [4, None])
    assert figure_inspection.get_error_bars(mean)[0][:2] == ([10, 30], [1, 3])
    assert gain.lines[0].get_linestyle() == "-"
    assert get_axis_labels(gain) == ("scenario range (km)", "gain (m)")
    assert get_axis_labels(mean) == ("scenario range (km)", "tuned mean (m)")
    assert get_legend_texts(figure) == ["guidance law = pn", "guidance law = dg"]
    assert not figure.legends[0].get_title().get_text()


def test_settings_that_are_not_numbers_are_not_joined_by_a_line():
    cells = [Cell(settings={"guidance.law": law}, results={"max_km": 9}) for law in ("pn", "dg")]
    page = build_sweep_page(cells, "max_km")
    assert (page.summary, page.tables[0].caption) == ([], "Every cell.")
    assert page.charts[0].caption == "The sweep against guidance law."
    figure = draw_figure(page.charts[0])
    (axes,) = figure.axes
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["pn", "dg"]
    assert (axes.lines[0].get_linestyle(), get_legend_texts(figure)) == ("None", [])


def test_truncated_legend_has_a_title():
    cells = [make_gain_cell(10, str(k), 1) for k in range(101)]
    figure = draw_figure(build_sweep_page(cells, "gain_m").charts[0])
    assert len(figure.axes[0].containers) == 51
    assert get_legend_texts(figure) == [f"guidance law = {k}" for k in range(0, 24, 2)]
    assert figure.legends[0].get_title().get_text() == "12 of the lines"
    assert (
        not draw_figure(build_sweep_page(cells[:12], "gain_m").charts[0])
        .legends[0]
        .get_title()
        .get_text()
    )


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (" target.speed_mps = 273.5", "target speed (m/s) = 273.5"),
        ("route.legs.1.heading_deg=a=b", "second leg's heading (°) = a=b"),
        ("route.legs.4.duration_s=9", "number 5 leg's duration (s) = 9"),
        ("no.such_km=1", "no such = 1"),
        ("unchanged", "unchanged"),
    ],
)
def test_assignment_is_formatted_with_its_unit(change, text):
    assert sweep_report.format_assignment(change) == text


def test_tradeoff_chart_plots_sigma_against_exposure():
    grid = [(90, 0, 0, 3), (30, 0, 80, 1), (60, 0, 0, 2), (30, 90, 0, 6), (60, 90, 0, 5)]
    cells = [
        Cell(
            settings={"route.legs.0.duration_s": turn, "route.legs.1.heading_deg": heading},
            results={"exposure_s": exposure, "position_sigma_km": sigma},
        )
        for turn, heading, exposure, sigma in grid
    ]
    (chart,) = sweep_report.build_tradeoff_charts(cells)
    caption = (
        "The filter's final sigma against first leg's duration (s), and against the resulting "
        "exposure time. The labels along one line are that setting's values."
    )
    assert sweep_report.build_tradeoff_charts(cells[:3])[0][:2] == ("trade", caption)
    assert chart.caption == (
        f"{caption} Lines that never enter the ring (1) are only in the first panel."
    )
    assert get_chart_data(chart)["position_sigma_km"] == [3, 1, 2, 6, 5]
    figure = draw_figure(chart)
    along, trade = figure.axes
    assert get_lines(along) == [
        ("second leg's heading (°) = 0", [30, 60, 90], [1, 2, 3]),
        ("second leg's heading (°) = 90", [30, 60], [6, 5]),
    ]
    assert get_lines(trade) == [("", [80, 0, 0], [1, 2, 3])]
    assert get_color(trade.lines[0]) == get_color(along.lines[0]) != get_color(along.lines[1])
    assert [(note.get_text(), note.xy) for note in trade.texts] == [("60", (0, 2)), ("30", (80, 1))]
    assert get_axis_labels(along) == ("first leg's duration (s)", "√tr P at the end (km)")
    assert get_axis_labels(trade) == ("time inside the ring (s)", "√tr P at the end (km)")
    assert (along.get_ylim()[0], trade.get_ylim()[0], len(get_legend_texts(figure))) == (0, 0, 2)


def test_lesson_captions_name_their_scenarios():
    charts = lesson_figures.build_lesson_figures(make_lesson_evidence())
    assert [(chart.name, chart.caption.split(". ")[0]) for chart in charts[:-1]] == [
        ("lesson-fusion", "Two estimates of a range, and their fusion."),
        ("lesson-one-bearing", "A bearing narrows the ellipse across the line of sight only."),
        ("lesson-across-route", "A fixed emitter to one side (an assumed scenario)"),
        ("lesson-dead-ahead-route", "A fixed emitter dead ahead (an assumed scenario)"),
        ("lesson-dogleg-route", "Dogleg (a fitted scenario)"),
        ("lesson-dogleg-bound", "Dogleg (a fitted scenario)"),
        ("lesson-dogleg-ghosts", "Dogleg (a fitted scenario)"),
        ("lesson-dogleg-error-bars-plot", "Dogleg, wide prior (a fitted scenario)"),
    ]
    assert charts[-1].name == "lesson-trade"
    table = lesson_figures.build_consistency_table(make_lesson_evidence())
    assert table[:2] == ("lesson-error-bars", "The lesson's filter under Monte Carlo.")
    assert table.brief is False
    assert [(row["route"], row["estimator"], row["nees"]) for row in table.rows] == [
        ("dogleg, wide prior", "EKF", 90),
        ("dogleg, wide prior", "batch MAP", 4.5),
    ]


def test_each_estimate_of_a_range_is_its_normal_density():
    chart = lesson_figures.build_lesson_figures(make_lesson_evidence())[0]
    figure = draw_figure(chart)
    (axes,) = figure.axes
    assert get_legend_texts(figure) == ["prior: 52 ± 6 km", "fused: 47.2 ± 2.7 km"]
    for line, estimate in zip(axes.lines, make_lesson_evidence().estimates.values(), strict=True):
        km, density = line.get_data()
        assert density == pytest.approx(norm.pdf(km, *estimate))
        assert np.trapezoid(density, km) > 0.99
    last = {name: cells[-1] for name, cells in get_chart_data(chart).items()}
    assert last == {
        "estimate": get_legend_texts(figure)[1],
        "range_km": km[-1],
        "density_per_km": 0,
    }
    assert get_axis_labels(axes) == ("range (km)", "probability density (1/km)")


def test_one_bearing_draws_both_one_sigma_ellipses_and_the_line_of_sight():
    evidence = make_lesson_evidence()
    chart = lesson_figures.build_lesson_figures(evidence)[1]
    assert get_chart_data(chart) == {
        "state": ["before", "after one bearing"],
        "north_km": [30, 33],
        "east_km": [40, 44],
        "north_variance_km2": [16, 6],
        "covariance_km2": [0, 7],
        "east_variance_km2": [25, 10],
    }
    figure = draw_figure(chart)
    (axes,) = figure.axes
    for line, (mean, P) in zip(axes.lines[:4:2], (evidence.prior, evidence.posterior), strict=True):
        offsets = line.get_xydata()[:, ::-1] - mean
        assert np.sum(offsets @ np.linalg.inv(P) * offsets, axis=1) == pytest.approx(1)
    assert [get_xy_data(line) for line in axes.lines[1:4:2]] == [[[40], [30]], [[44], [33]]]
    assert [line.get_linestyle() for line in axes.lines[:4]] == ["--", "None", "-", "None"]
    sight = axes.lines[-1]
    assert to_rounded_lists(sight.get_xy1()) == [44, 33]
    assert np.divide(*sight.get_xy2()) == pytest.approx(44 / 33)
    assert get_legend_texts(figure) == ["1σ before", "1σ after one bearing", "line of sight"]
    assert (get_axis_labels(axes), axes.get_aspect()) == (MAP, 1)
