"""Effective ranges and areas."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engagement.ranges.adaptive_sampling import find_undecided_ranges
from engagement.ranges.effective_range import (
    EffectiveRange,
    add_confidence_intervals,
    compute_effective_area_km2,
    find_effective_range,
)
from engagement.ranges.points import POINT_DTYPE, merge_points
from experiments.commands.reproduce import published_values
from kftune import InputError, envelope, load_config, ranges, simulate, sweep, tune
from tests.support.helpers import load_small_config

COARSE = {"scan__step_km": 5, "simulation__time_step_s": 0.02}
ONCE = {"scan__repeats": 1}

pytestmark = pytest.mark.usefixtures("stub_rendering")


def parse_reach(pattern):
    """Parse a pattern in which x is effective, . is not, and ? is censored by the time limit."""
    marks = np.array(list(pattern))
    return find_effective_range(np.arange(1.0, len(pattern) + 1), marks == "x", marks == "?")


def make_reach(inner, outer):
    return EffectiveRange(min_km=inner, max_km=outer, intervals_km=[], open_ended=False)


@pytest.mark.parametrize(
    ("pattern", "bounds", "intervals"),
    [
        ("....", (None, None), []),
        (".xxx.", (2, 4), [(2, 4)]),
        ("x.xxx.xx.", (3, 5), [(1, 1), (3, 5), (7, 8)]),
        ("xx..", (1, 2), [(1, 2)]),
        ("xx.xx.", (4, 5), [(1, 2), (4, 5)]),
        (".xxx", (2, None), [(2, 4)]),
        (".xx??", (2, None), [(2, 3)]),
        ("xx..?", (None, None), [(1, 2)]),
    ],
)
def test_find_reach_returns_the_longest_interval(pattern, bounds, intervals):
    reach = parse_reach(pattern)
    assert ((reach.min_km, reach.max_km), reach.intervals_km) == (bounds, intervals)
    assert reach.open_ended == pattern.endswith(("x", "?"))


@given(st.text("x.", min_size=1, max_size=30))
def test_intervals_are_exactly_the_effective_ranges(pattern):
    covered = [km for a, b in parse_reach(pattern).intervals_km for km in range(int(a), int(b) + 1)]
    assert covered == [km for km, mark in enumerate(pattern, start=1) if mark == "x"]


@pytest.mark.parametrize("full_circle", [False, True])
@pytest.mark.parametrize("step", [30, 7, 180])
def test_effective_area_matches_an_annulus(step, full_circle):
    headings = load_small_config(
        envelope__step_deg=step, envelope__full_circle=full_circle
    ).envelope.headings_deg
    area = compute_effective_area_km2(headings, [make_reach(5, 40)] * len(headings), full_circle)
    assert area.value == pytest.approx(math.pi * (40**2 - 5**2))


def test_heading_without_effective_range_contributes_no_area():
    reaches = [make_reach(0, 10), make_reach(None, None), make_reach(0, 10), make_reach(0, 10)]
    assert compute_effective_area_km2([0, 90, 180, 270], reaches, True).value == pytest.approx(
        75 * math.pi
    )
    assert compute_effective_area_km2([0, 90, 180], reaches[:3], False).value == pytest.approx(
        50 * math.pi
    )


def test_simulate_matches_the_curve_at_each_range():
    curve = ranges(load_small_config(**ONCE))
    for km in (3, 38, 44):
        simulation = simulate(load_small_config(scenario__range_km=km))
        assert curve.mean_miss_m[curve.range_km.index(km)] == np.mean(simulation.miss_m)


def test_scan_extends_while_the_last_range_is_effective():
    near, far = (ranges(load_small_config(scan__max_km=km, **ONCE)) for km in (5, 70))
    assert near.intervals_km == far.intervals_km
    assert 5 < near.max_km < near.range_km[-1] < far.range_km[-1] == 70


def test_scan_continues_past_large_misses_at_high_speed():
    curve = ranges(load_small_config(scan__max_km=9, sensor__noise_factor=30, **ONCE))
    assert min(curve.mean_miss_m[5:9]) > 50
    assert (
        curve.intervals_km
        == ranges(load_small_config(scan__max_km=100, sensor__noise_factor=30, **ONCE)).intervals_km
    )
    assert curve.min_km > 30


def test_the_end_of_the_grid_is_never_the_maximum():
    frictionless = {"interceptor__induced_drag_ratio": 0, "interceptor__parasitic_drag_per_m": 0}
    far = {"simulation__time_limit_s": 2000, "scan__step_km": 100, "simulation__runs": 1}
    curve = ranges(
        load_small_config(scenario__heading_deg=180, sensor__noise_factor=0, **frictionless, **far)
    )
    assert (curve.max_km, curve.open_ended) == (None, True)
    assert "still effective" in str(curve)


def test_factors_load_from_a_mapping_result_directory_or_file():
    config = load_small_config(**COARSE)
    config = config.changed({"search.final": False})
    best = tune(config, out="best")
    configured = ranges(config.changed({"guidance.factors": best.factors}))
    Path("mine.toml").write_text(
        "\n".join(f"{name} = {list(halves)}" for name, halves in best.factors.items()), "utf-8"
    )
    for source in (best.factors, best, "best", "mine.toml"):
        comparison = ranges(config, factors=source)
        assert comparison.mean_miss_m == configured.mean_miss_m
        assert (
            comparison.untuned.mean_miss_m == ranges(config).mean_miss_m != configured.mean_miss_m
        )
    with pytest.raises(InputError, match='best was tuned for law "pn"'):
        ranges(load_small_config("dg-180-nf1"), factors="best")


def test_an_envelope_is_the_ranges_at_each_heading():
    config = load_small_config(envelope__step_deg=120, envelope__full_circle=True, **COARSE)
    result = envelope(config)
    assert [e.noise_factor for e in result.envelopes] == [0, 1, 2, 4]
    noisiest = result.envelopes[-1]
    assert noisiest.headings_deg == [0, 120, 240]
    for heading, min_km, max_km in zip(
        noisiest.headings_deg, noisiest.min_km, noisiest.max_km, strict=True
    ):
        curve = ranges(config.changed({"scenario.heading_deg": heading}))
        assert (min_km, max_km) == (curve.min_km, curve.max_km)


def test_heading_without_effective_range_is_none_and_a_gap_in_the_plot():
    config = load_small_config(
        target__speed_mps=1500, envelope__noise_factors=[1], envelope__step_deg=90, **COARSE
    )
    result = envelope(config, out="gap")
    (only,) = result.envelopes
    assert only.max_km[0] is None
    assert only.max_km[-1] > 0
    angles, radii = result.plot().axes[0].lines[0].get_data()
    assert np.isnan(radii[0])
    assert radii[np.isclose(angles, math.pi)] == only.max_km[-1]


def test_each_heading_can_be_tuned(tmp_path):
    options = {
        "envelope__tune_each_heading": True,
        "search__final": False,
        "envelope__noise_factors": [2],
        "envelope__step_deg": 180,
    }
    (tuned,) = envelope(load_small_config("dg-180-nf2", **options, **COARSE), out="each").envelopes
    assert tuned.factors[0] != tuned.factors[1] != tuned.untuned.factors[1]
    table = (tmp_path / "each/tables/factors-by-heading.csv").read_text(encoding="utf-8")
    assert str(tuned.factors[1]["los_rate"][1]) in table.splitlines()[2]


def test_the_time_limit_is_never_the_maximum():
    curve = ranges(load_small_config(simulation__time_limit_s=20))
    assert (curve.min_km, curve.max_km, curve.open_ended) == (1, None, True)
    assert "simulation.time_limit_s" in str(curve)


def test_time_limit_censors_the_maximum_range_and_the_area():
    config = load_config("dg-180-nf2", {"simulation.time_limit_s": 8, "envelope.step_deg": 180})
    curve, (*_, outline) = ranges(config), envelope(config).envelopes
    assert (curve.max_km, curve.cut_off > 0) == (None, True)
    assert (math.isnan(outline.area_km2), outline.cut_off > 0) == (True, True)
    assert f"covers ranges up to {curve.range_km[-1]:g} km" in str(curve)


def make_points(*samples):
    records = np.zeros(len(samples), POINT_DTYPE)
    for point, misses in zip(records, map(np.array, samples), strict=True):
        point["runs"], point["mean"], point["sum_squares"] = (
            len(misses),
            misses.mean(),
            misses @ misses,
        )
        point["min"], point["max"] = misses.min(), misses.max()
    return records


def test_pooled_statistics_equal_those_of_the_concatenated_runs():
    assert merge_points(make_points([1, 2]), make_points([9, 0, 3])) == make_points([1, 2, 9, 0, 3])


def test_range_is_undecided_near_the_kill_radius_or_at_a_bound_with_few_runs():
    low, near, high = [1, 2] * 10, [0, 9] * 10, [40, 50] * 10
    assert find_undecided_ranges(make_points(low, near, low, low, high), 5).tolist() == [
        0,
        1,
        0,
        1,
        0,
    ]
    assert find_undecided_ranges(make_points(low, low * 10, high), 5).tolist() == [0, 0, 0]


def test_bound_interval_spans_both_outcomes_of_undecided_ranges():
    reach = add_confidence_intervals(*map(parse_reach, (".xxxx..", "..xx...", "xxxxxx.")))
    assert (reach.min_ci_km, reach.max_ci_km) == ((1, 3), (4, 6))
    area = compute_effective_area_km2([0, 180], [reach] * 2, False)
    assert np.divide([area.value, area.low, area.high], math.pi) == pytest.approx([21, 7, 35])


def test_adaptive_sampling_targets_undecided_ranges_and_stabilizes_the_maximum():
    curves = [ranges(load_config("dg-180-nf1", {"simulation.seed": seed})) for seed in range(4)]
    assert np.ptp([curve.max_km for curve in curves]) <= 1
    for curve in curves:
        runs = dict(zip(curve.range_km, curve.runs, strict=True))
        assert runs[50] == runs[curve.range_km[-1]] == 20 < 150 < runs[curve.max_km]
        assert curve.max_ci_km[0] <= 105 <= curve.max_ci_km[1]
    single = ranges(load_config("dg-180-nf1", {"scan.repeats": 1}))
    assert (set(single.runs), single.max_ci_km) == ({20}, None)
    assert single.mean_miss_m == curves[0].paired_miss_m


def test_multiple_factor_sets_are_compared_by_paired_differences():
    configured = {"los_rate": [0.9, 0.9]}
    config = load_small_config("dg-180-nf1", guidance__factors=configured, **COARSE, **ONCE)
    result = ranges(config, factors=["table1-nf1", "table1-nf2"])
    assert (result.name, list(result.others)) == ("table1-nf1", ["table1-nf2", "config"])
    assert result.factors == published_values.CASES["dg-180-nf1"].table1
    single_curve = ranges(config)  # The common grid extends until every set is out of reach.
    assert single_curve.range_km[-1] > 100
    common_misses = result.others["config"].mean_miss_m[: len(single_curve.range_km)]
    assert common_misses == single_curve.mean_miss_m
    reductions = result.frame("differences").query("filter == 'table1-nf1'")["fall_m"]
    assert list(reductions) == list(np.subtract(result.untuned.mean_miss_m, result.mean_miss_m))
    assert list(simulate(config, factors="table1-nf2").others) == ["config"]


def test_a_sweep_of_envelopes_puts_both_laws_on_one_plot():
    config = load_small_config(envelope__step_deg=180, **COARSE, **ONCE)
    result = sweep("envelope", config, {"guidance.law": ["pn", "dg"]})
    assert result.cells[0].results["area_km2"] == envelope(config).envelopes[-1].area_km2
    names = [text.get_text() for text in result.plot().legends[0].get_texts()]
    assert [name.partition(":")[0] for name in names[:2]] == [
        f"guidance law = {law}" for law in ("pn", "dg")
    ]
