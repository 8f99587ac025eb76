"""Rare misses, the scan's budgets, and the contents of the range and envelope reports."""

import math

import numpy as np
import pytest

from engagement.model.parameters import Factors
from engagement.ranges.effective_range import Curve, EffectiveRange
from engagement.ranges.points import POINT_DTYPE
from engagement.ranges.scan import find_kill_radius_crossings
from engagement.ranges.tail_model import TailModel
from experiments.commands.envelope import compute as envelope_compute
from experiments.commands.envelope.result import EnvelopeResult
from experiments.commands.ranges.report import MissBand, build_miss_chart
from experiments.commands.ranges.result import RangesResult
from experiments.views.figure_options import FigureOptions
from experiments.views.rendering import draw_chart
from kftune import envelope, ranges, simulate
from tests.support.helpers import load_small_config, make_noise
from tests.support.kernel_stubs import stub_flight_simulation


def compute_exponential_tail_miss(km, draw, tuned):
    """Maximum ranges have an exponential tail below 110 km. Misses then grow by 500 m per km."""
    return 2 + 500 * np.maximum(km - (110 + 2 * np.log(draw)), 0)


def compute_discontinuous_miss(km, draw, tuned):
    """At 100 km, 1 run in 70 misses by 450 m. At longer ranges all runs miss equally."""
    return np.where((km > 100) | ((km == 100) & (draw < 1 / 70)), 450 + 300 * (km - 100), 0) + draw


# The first has a mean of 2 + 1000 exp((km - 110) / 2): 4.5 m at 98 km, and 6.1 m at 99.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("miss_m", "true_km"), [(compute_exponential_tail_miss, 98), (compute_discontinuous_miss, 99)]
)
def test_maximum_range_interval_covers_under_rare_misses(miss_m, true_km):
    config = load_small_config(simulation__runs=20, scan__max_km=110)
    with stub_flight_simulation(miss_m):
        intervals = [ranges(config.changed({"simulation.seed": k})).max_ci_km for k in range(60)]
    low, high = np.transpose(intervals)
    assert np.mean((low <= true_km) & (true_km <= high)) >= 0.95
    assert np.mean(high - low) < 10


def test_unobserved_misses_are_bounded_by_local_runs_or_a_longer_range():
    points = np.zeros(4, POINT_DTYPE)
    points["runs"], points["mean"] = [20, 20, 300, 20], [1, 1, 1, 50]
    points["min"] = points["max"] = points["mean"]
    points["sum_squares"] = points["runs"] * points["mean"] ** 2
    halving = TailModel(miss_m=1000, growth_m=1000 * math.log(2))
    assert halving.compute_tail_bound_m(points, 5) == pytest.approx([11 / 4, 11 / 2, 10, 0])
    points["max"][3] = 2000
    assert halving.compute_tail_bound_m(points, 5)[2] == 20


def test_run_count_per_range_is_capped():
    def compute_miss(km, draw, tuned):
        return np.where(km == 20, 5 + 4 * (-1) ** np.arange(len(draw)), np.where(km < 20, 1, 99))

    with stub_flight_simulation(compute_miss):
        curve = ranges(load_small_config(simulation__runs=20, scan__repeats=4))
    assert (max(curve.runs), curve.runs[19], curve.runs[5]) == (80, 80, 20)


def test_extra_runs_are_limited_to_a_multiple_of_the_initial_scan():
    def compute_miss(km, draw, tuned):
        return np.where(km < 32, 5 + 4 * (-1) ** np.arange(len(draw)), 99)

    with stub_flight_simulation(compute_miss):
        curve = ranges(load_small_config(simulation__runs=20, scan__repeats=500))
    extra_runs, initial_runs = sum(curve.runs) - 20 * len(curve.runs), 20 * 32
    assert 2 * initial_runs < extra_runs <= 2.2 * initial_runs


def test_miss_band_spans_the_10th_to_90th_percentile():
    config = load_small_config(simulation__runs=101, scan__repeats=1, scan__step_km=6)
    simulation = simulate(config)
    misses = sorted(simulation.miss_m)
    curve = ranges(config)
    assert curve.spread_m[0] == (misses[10], misses[90])
    shaded = curve.frame("miss-against-range").iloc[0]
    assert (shaded["low_miss_m"], shaded["high_miss_m"]) == (misses[10], misses[90])
    assert simulation.frame()["spread_of_misses_m"][0] == f"{misses[10]:.3g} to {misses[90]:.3g}"


def test_each_heading_is_tuned_just_past_its_own_untuned_maximum(monkeypatch):
    searched, problem = [], envelope_compute.FactorProblem

    def make_recorded_problem(config, **options):
        searched.append((config.scenario.heading_deg, config.scenario.range_km))
        return problem(config, **options)

    monkeypatch.setattr(envelope_compute, "FactorProblem", make_recorded_problem)
    options = {"envelope__noise_factors": [0], "envelope__step_deg": 180, "scan__step_km": 5}
    config = load_small_config(envelope__tune_each_heading=True, search__final=False, **options)
    (result,) = envelope(config, jobs=1).envelopes
    assert result.untuned.max_km == [35, 105]
    assert searched[-2:] == [(0, 40), (180, 110)]


def test_a_crossing_is_found_off_the_grid_for_each_curve_that_has_a_maximum():
    curves = [Curve.model_construct(max_km=km) for km in (40, None, 41)]
    factor_sets = [Factors(), Factors(), Factors(los_rate=(1.1, 1.1))]
    with stub_flight_simulation(
        lambda km, draw, tuned: np.where(km < np.where(tuned, 41.72, 40.33), 1, 99)
    ):
        result = find_kill_radius_crossings(load_small_config(), factor_sets, curves, make_noise())
    assert result == pytest.approx([40.35, math.nan, 41.75], nan_ok=True)


def make_reach(inner, outer, *others):
    return EffectiveRange(
        min_km=inner,
        max_km=outer,
        min_ci_km=(inner, inner),
        max_ci_km=(outer - 1, outer),
        intervals_km=[*others, (inner, outer)],
        open_ended=False,
        looked_to_km=60,
    )


def make_curve(reach, misses):
    grid = {"range_km": [1, 2, 3], "margin_m": [], "mean_miss_m": misses, "paired_miss_m": misses}
    return Curve(**dict(reach), **grid)


def test_ranges_page_separates_untuned_and_tuned_and_signs_the_gain():
    untuned, tuned = (
        make_curve(make_reach(8, 38, (1, 2)), [4, 4, 9]),
        make_curve(make_reach(5, 41), [1, 2, 3]),
    )
    result = RangesResult(
        **dict(tuned), config=load_small_config(), factors={"los_rate": (1.1, 1.1)}, untuned=untuned
    )
    assert result.page().tables[0].as_text()[1:] == [
        ["untuned", "8", "38 (37 to 38)", "1 to 2, 8 to 38", "-"],
        ["tuned", "5", "41 (40 to 41)", "5 to 41", "3 (2 to 4)"],
    ]
    assert result.page().summary[:2] == [
        "The untuned filter is effective from 8 to 38 km, and also at 1 to 2 km.",
        "The tuned filter is effective from 5 to 41 km.",
    ]
    assert list(result.frame("effective-ranges")["max_km"]) == [38, 41]
    assert list(result.frame("differences")["fall_m"]) == [3, 2, 6]
    assert [result.get_headline()[key] for key in ("untuned_max_km", "max_km")] == [38, 41]


CONFIG = load_small_config(envelope__step_deg=180)
UNTUNED = [Factors().to_dict("pn")] * 2


def test_a_tuned_envelope_has_its_areas_on_the_plot_and_its_intervals_in_the_data():
    untuned = envelope_compute.build_envelope(CONFIG, 2, [make_reach(0, 10)] * 2, UNTUNED)
    tuned = envelope_compute.build_envelope(
        CONFIG, 2, [make_reach(0, 20)] * 2, [{"los_rate": (1.1, 1.1)}] * 2
    )
    result = EnvelopeResult(
        config=CONFIG, envelopes=[tuned.model_copy(update={"untuned": untuned})]
    )
    areas = result.frame("areas").set_index("filter")
    assert list(areas["area_km2"] / math.pi) == pytest.approx([100, 400])
    gain = areas.loc["tuned", ["gain_km2", "low_gain_km2", "high_gain_km2"]]
    assert list(gain / math.pi) == pytest.approx([300, 261, 319])
    assert result.plot().axes[0].get_title().splitlines() == [
        "noise factor 2",
        "untuned: 314 (254 to 315) km²",
        "tuned: 1260 (1130 to 1260) km²",
    ]
    last = result.frame("envelope").iloc[-1]
    assert list(last[["filter", "max_km", "low_max_km", "high_max_km"]]) == ["tuned", 20, 19, 20]
    assert last["low_area_km2"] == pytest.approx(361 * math.pi)


def test_envelope_page_states_its_grid_and_the_loss_at_both_bounds():
    noise_free = envelope_compute.build_envelope(CONFIG, 0, [make_reach(0, 50)] * 2, UNTUNED)
    noisy = envelope_compute.build_envelope(
        CONFIG, 4, [make_reach(0, 40), make_reach(30, 50, (1, 3))], UNTUNED
    )
    result = EnvelopeResult(config=CONFIG, envelopes=[noise_free, noisy])
    page, grid = result.page(), "on headings 180° apart, mirrored past 180°"
    assert page.summary[0].startswith(f"Areas are {grid}, and ranges 1 km apart.")
    assert grid in page.tables[0].caption and grid in page.charts[0].caption
    assert page.summary[1] == (
        "From noise factor 0 to 4, 50% of the area lost comes from longer minimum ranges. The "
        "longest is 30 km, at 180°. There the mean miss is also under the kill radius at 1 to 3 "
        "km, but only the longest contiguous interval counts."
    )
    full_circle = result.model_copy(
        update={"config": CONFIG.changed({"envelope.full_circle": True})}
    )
    assert all(
        "apart, right round" in part.caption
        for part in (full_circle.page().tables[0], full_circle.page().charts[0])
    )
    assert list(result.frame("areas").iloc[0][-3:]) == [180, True, 1]
    panels = {
        " ".join(axes.get_ylabel().split()[:3]): list(axes.lines[0].get_ydata())
        for axes in result.plot().axes[1:]
    }
    assert panels == {"decrease in maximum": [10, 0], "increase in minimum": [0, 30]}


def test_no_line_crosses_the_kill_radius_and_no_shading_is_clipped():
    band = MissBand([1, 2, 40, 90], [0, 1, 30, 80], [2, 700, 50, 99])
    (axes,) = draw_chart(
        build_miss_chart([39, 40, 41, 42], {"tuned": band}, 5, ""), FigureOptions()
    ).axes
    km, miss = axes.lines[0].get_data()
    assert list(km) == pytest.approx([39, 40, math.nan, 41, 42], nan_ok=True)
    assert list(miss) == pytest.approx([1, 2, math.nan, 40, 90], nan_ok=True)
    assert axes.get_ylim()[1] > 700


@pytest.mark.parametrize("runs", [20, 200])
def test_simulate_page_separates_untuned_and_tuned(runs):
    simulation = simulate(
        load_small_config(simulation__runs=runs), factors={"los_rate": [1.2, 1.2]}
    )
    untuned_misses, tuned_misses = np.array([simulation.untuned.miss_m, simulation.miss_m])
    table = simulation.frame().set_index("filter").loc[["untuned", "tuned"]]
    assert list(table["mean_miss_m"]) == [untuned_misses.mean(), tuned_misses.mean()]
    assert list(table["hits_percent"]) == [
        100 * np.mean(untuned_misses < 5),
        100 * np.mean(tuned_misses < 5),
    ]
    (sentence,) = simulation.page().summary
    gain = float(sentence.partition(": ")[2].split()[0])
    assert gain == pytest.approx(untuned_misses.mean() - tuned_misses.mean(), rel=0.01)


def test_envelope_uses_one_run_without_noise_and_all_runs_with_noise():
    config = load_small_config(
        envelope__step_deg=180, envelope__noise_factors=[0, 1], scan__repeats=1
    )
    with stub_flight_simulation(lambda km, draw, tuned: np.where(km <= 10 * len(draw), 1, 99)):
        noise_free, noisy = envelope(config, jobs=1).envelopes
    assert (noise_free.max_km, noisy.max_km) == ([10, 10], [50, 50])
