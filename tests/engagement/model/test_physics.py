"""The model against closed forms."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from engagement.kernel import trigonometry
from engagement.kernel.outcome import Ending
from engagement.model import guidance
from engagement.model.geometry import Resolved, Vector, find_closest_approach
from engagement.model.kalman import Estimate
from engagement.model.parameters import GRAVITY
from tests.support.helpers import make_engagement, record_states, simulate_model

NO_DRAG = {"interceptor__induced_drag_ratio": 0, "interceptor__parasitic_drag_per_m": 0}
vectors = st.tuples(*[st.floats(-1e3, 1e3)] * 3).map(np.array)


@given(st.floats(-50, 50))
def test_wrapped_angle_is_equivalent_and_in_range(angle):
    wrapped = trigonometry.wrap_angle(angle)
    assert abs(wrapped) <= math.pi + 1e-14
    assert abs(np.exp(1j * wrapped) - np.exp(1j * angle)) < 1e-13


@pytest.mark.parametrize(("precision", "tolerance"), [(np.float64, 2e-13), (np.float32, 2e-6)])
def test_polynomials_match_numpy_in_all_quadrants(precision, tolerance):
    angles = np.linspace(-math.pi, math.pi, 4001).astype(precision)
    sines, cosines = np.sin(angles, dtype=float), np.cos(angles, dtype=float)
    assert_allclose(list(map(trigonometry.compute_sine, angles)), sines, rtol=0, atol=tolerance)
    assert_allclose(list(map(trigonometry.compute_cosine, angles)), cosines, rtol=0, atol=tolerance)
    points = np.array(
        [*zip(3 * sines, 3 * cosines, strict=True), (0, 0), (0, -1), (1, 0)], precision
    )
    actual = [
        trigonometry.evaluate_angle(trigonometry.reduce_angle(y, x, np.hypot(x, y)))
        for y, x in points
    ]
    assert_allclose(actual, np.arctan2(*points.T, dtype=float), rtol=0, atol=tolerance)


@pytest.mark.parametrize("dt", [0.01, 0.007])
def test_boost_without_drag_adds_impulse_over_mass(dt):
    config = make_engagement(km=30, heading=180, noise=0, simulation__time_step_s=dt, **NO_DRAG)
    expected = 263 + 23_000 * 6 / config.interceptor.mass_kg
    times, s = record_states(config)
    assert np.linalg.norm(s["velocity"][times > 7][0]) == pytest.approx(expected, rel=1e-12)


def test_boost_with_drag_follows_the_hyperbolic_tangent():
    config = make_engagement(km=30, heading=180, noise=0)
    net_acceleration = (
        23_000 / config.interceptor.mass_kg - 0.25 * GRAVITY
    )  # Level flight has the induced drag of 1 g.
    k = config.interceptor.parasitic_drag_per_m
    terminal = math.sqrt(net_acceleration / k)
    expected = terminal * math.tanh(6 * k * terminal + math.atanh(263 / terminal))
    assert simulate_model(config).peak_speed_mps.item() == pytest.approx(expected, rel=1e-4)


def test_the_turn_is_a_6_g_circle_at_constant_speed_from_3_s_out():
    config = make_engagement(km=15, heading=150, noise=0)
    _, s = record_states(config)
    turn, speed = s[s["turning"] == 1], config.target.speed_mps
    assert np.all(np.diff(s["turning"]) >= 0)
    assert_allclose(np.linalg.norm(s["target_velocity"], axis=1), speed, rtol=1e-12)
    right = np.cross([0, 0, 1], turn["target_velocity"]) / speed
    centres = turn["target_position"] + right * speed**2 / (6 * GRAVITY)
    assert len(turn) > 250
    assert np.ptp(centres, axis=0).max() < 1e-6
    offset, relative = s["target_position"] - s["position"], s["target_velocity"] - s["velocity"]
    time_to_go = np.sum(offset**2, axis=1) / -np.sum(offset * relative, axis=1)
    first = int(s["turning"].argmax())
    assert time_to_go[first] < 3 <= time_to_go[first - 1]


@given(vectors, vectors)
def test_closest_approach_is_the_minimum_distance_to_the_segment(start, end):
    distance, fraction = find_closest_approach(Vector(*start), Vector(*end))
    along = start + np.linspace(0, 1, 2001)[:, None] * (end - start)
    sampled = np.linalg.norm(along, axis=1).min()
    assert sampled - np.linalg.norm(end - start) / 2000 - 1e-9 <= distance <= sampled + 1e-9
    assert np.linalg.norm(start + fraction * (end - start)) == pytest.approx(distance, abs=1e-9)


@pytest.mark.parametrize("heading", [179.9, 175, 200])
def test_two_straight_lines_miss_by_the_cross_product(heading):
    coasting = {"interceptor__thrust_n": 0, "target__turn_g": 0, **NO_DRAG}
    config = make_engagement(
        heading=heading, noise=0, interceptor__command_limit_g=1e-15, **coasting
    )
    w = config.target.speed_mps * np.exp(1j * math.radians(heading)) - 263
    runs = simulate_model(config)
    assert runs.miss_m.item() == pytest.approx(6000 * abs(w.imag) / abs(w), rel=1e-8)
    assert runs.flight_time_s.item() == pytest.approx(-6000 * w.real / abs(w) ** 2, rel=1e-8)


@pytest.mark.parametrize("law", ["pn", "dg"])
@pytest.mark.parametrize("heading", [0, 180])
def test_a_collision_course_commands_nothing_in_azimuth(law, heading):
    _, s = record_states(make_engagement(law, heading=heading, noise=0))
    before_the_turn = s[s["turning"] == 0]
    assert len(before_the_turn) > 100
    assert np.abs(before_the_turn["command"][:, 0]).max() < 1e-6
    assert np.abs(s["command"][:, 0]).max() > 3 * GRAVITY


@given(st.floats(0.8, 1.2), st.floats(0.8, 1.2))
def test_pn_factors_are_equivalent_to_scaling_n(a, b):
    changed = simulate_model(make_engagement(guidance__navigation_constant=5 * a * b), 3)
    assert_allclose(
        simulate_model(make_engagement(), 3, genes=[a, b, b, a]).miss_m,
        changed.miss_m,
        rtol=0,
        atol=1e-7,
    )


@pytest.mark.parametrize("law", ["pn", "dg"])
@pytest.mark.parametrize(("km", "heading"), [(6, 30), (35, 30), (20, 90), (90, 180)])
def test_halving_the_step_moves_a_noise_free_miss_by_under_2_cm(law, km, heading):
    coarse, fine = (
        simulate_model(
            make_engagement(law, km, heading, noise=0, simulation__time_step_s=dt)
        ).miss_m.item()
        for dt in (0.01, 0.005)
    )
    assert abs(coarse - fine) < 0.02


@pytest.mark.parametrize(
    "name", ["target_acceleration", "target_lead_angle", "closing_velocity", "los_rate"]
)
def test_each_factor_acts_in_its_own_half_only(name):
    def simulate_states(first, second):
        _, s = record_states(
            make_engagement("dg", 12, 120, **{f"guidance__factors__{name}": [first, second]})
        )
        return s

    untuned, second_half_tuned, first_half_tuned = (
        simulate_states(1, 1),
        simulate_states(1, 1.2),
        simulate_states(1.2, 1),
    )
    switch = int(np.any(second_half_tuned["tuning"] != 1, axis=1).argmax())
    assert second_half_tuned["range"][switch, 0] == pytest.approx(6000, abs=25)
    assert_array_equal(second_half_tuned["command"][:switch], untuned["command"][:switch])
    assert second_half_tuned["command"][switch, 0] != untuned["command"][switch, 0]
    assert np.all(second_half_tuned["tuning"][switch:].max(axis=1) == 1.2)
    assert first_half_tuned["command"][5, 0] != untuned["command"][5, 0]
    assert np.all(first_half_tuned["tuning"][first_half_tuned["range"][:, 0] < 5950] == 1)


@pytest.mark.parametrize("law", ["pn", "dg"])
@pytest.mark.parametrize("pair", [(179.999, -179.999), (0.001, 359.999), (-90, 270)])
def test_miss_is_continuous_across_the_heading_wrap(law, pair):
    genes = [1.2] * (4 if law == "pn" else 8)
    first, second = simulate_model(
        make_engagement(law, 15), 4, heading_deg=pair, genes=genes
    ).miss_m
    assert_allclose(first, second, atol=1e-3)


def test_dg_keeps_the_sign_of_the_turn_and_is_finite_abeam():
    zero = Resolved(0.0, 0.0, 0.0)
    for right in (50.0, -50.0):  # A target 1 km away, receding and turning.
        turn, heading = guidance.estimate_turn_and_heading(
            Estimate(1000, 200, 0), Estimate(0, 0, right / 1000), zero, zero
        )
        assert (turn, trigonometry.evaluate_angle(heading)) == (right, 0)
    assert guidance.compute_dg_command((1.0, 2.0), 3.0, Resolved(0.0, 300.0, 0.0)) == (40, 20)


def test_each_termination_reason_is_recorded():
    assert simulate_model(make_engagement()).ending.item() == Ending.PASSED
    short_runs = simulate_model(make_engagement(), range_km=[60, 70])
    assert np.all(short_runs.ending == Ending.FELL_SHORT)
    assert 1000 < short_runs.miss_m[0] < short_runs.miss_m[1] < 70_000  # The cost has a gradient.
    timed_out = simulate_model(make_engagement(km=30, simulation__time_limit_s=10))
    assert (timed_out.ending.item(), timed_out.flight_time_s.item(), timed_out.steps.item()) == (
        Ending.TIME_LIMIT,
        10,
        1000,
    )
    diverged = simulate_model(make_engagement(), genes=[[1, math.nan, 1, 1], [1, 1, 1, 1]])
    assert diverged.ending.tolist() == [[Ending.NOT_FINITE], [Ending.PASSED]]
    assert diverged.miss_m.tolist() == [
        [math.inf],
        simulate_model(make_engagement()).miss_m[0].tolist(),
    ]


def test_initially_faster_target_is_intercepted():
    assert simulate_model(make_engagement(km=3, heading=0, target__speed_mps=400)).miss_m.item() < 5


def test_run_that_never_closes_ends_as_fell_short():
    runs = simulate_model(make_engagement(km=0.2, heading=0, interceptor__launch_speed_mps=20))
    assert runs.ending.item() == Ending.FELL_SHORT
    assert runs.flight_time_s.item() == pytest.approx(6, abs=0.011)  # The full burn time.
