"""The compiled kernel against a reference implementation, and its reproducibility."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from engagement.kernel import step
from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases, build_constants
from engagement.kernel.lanes import pack_flights
from engagement.kernel.noise import Noise
from tests.support import reference_engagement
from tests.support.helpers import (
    generate_noise_samples,
    make_engagement,
    make_noise,
    record_states,
    simulate_model,
)
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

TUNED_PN = {"closing_velocity": [0.8, 1.2], "los_rate": [1.1, 0.9]}
TUNED_DG = TUNED_PN | {"target_acceleration": [1.2, 0.85], "target_lead_angle": [0.9, 1.15]}


@pytest.mark.parametrize(
    "config",
    [
        make_engagement("pn", 8, 30, 4, guidance__factors=TUNED_PN),
        make_engagement("pn", 1, 100, 2),
        make_engagement("pn", 45, 30, 1, simulation__time_step_s=0.05),
        make_engagement("pn", 5, 250, 0),
        make_engagement("dg", 12, 180, 2, guidance__factors=TUNED_DG),
        make_engagement("dg", 4, 60, 1, guidance__factors=TUNED_DG, target__turn_g=-6),
        make_engagement(
            "dg", 9, 300, 1, filter__cross_jerk_m2_per_s5=0, filter__angle_jerk_rad2_per_s5=1e-4
        ),
    ],
)
def test_kernel_matches_the_filterpy_reference(config):
    miss, steps, estimates = reference_engagement.simulate_flight(
        config, generate_noise_samples(config)
    )
    runs, (_, s) = simulate_model(config), record_states(config)
    assert runs.steps.item() == steps == len(s)
    assert runs.miss_m.item() == pytest.approx(miss, abs=1e-6)
    if config.sensor.noise_factor:  # Without noise, the filter magnifies rounding by 1/dt².
        actual = np.stack([s["range"], s["azimuth"], s["elevation"]], axis=1)[:-50]
        scale = np.abs(estimates[:-50]).max(axis=0) + 1
        assert_allclose(actual / scale, estimates[:-50] / scale, rtol=0, atol=1e-9)


def test_angle_residual_wraps_at_pi():
    config = make_engagement()
    _, s = record_states(config)
    lane = pack_flights(s[100:101])[0].view(np.recarray)[0]
    lane.azimuth[:, 0], lane.measured[1, 0] = (np.pi - 0.001, 0, 0), -np.pi + 0.001
    step.update_filters(lane, 0, (0, 0, 0))
    assert lane.azimuth[0, 0] == pytest.approx(np.pi - 0.001 + 0.002 * lane.angle_gain[0, 0])


def test_guidance_is_independent_of_the_true_target_state():
    config = make_engagement("dg")
    _, s = record_states(config)

    def compute_command(masked_slots):
        lane = pack_flights(s[200:201])[0].view(np.recarray)[0]
        for slot in masked_slots:
            lane[slot][:] = np.nan
        step.update_line_of_sight(lane, 0)
        step.apply_pn_guidance(lane, 0, build_constants(config))
        step.estimate_target_turn(lane, 0)
        step.scale_lead_angle(lane, 0)
        step.apply_dg_guidance(lane, 0)
        return lane.command[:, 0].tolist()

    true_values = [
        "target_position",
        "target_velocity",
        "turning",
        "last_offset",
        "position",
        "noise",
        "between_origins",
        "spherical_offset",
    ]
    assert compute_command(true_values) == compute_command([])
    assert np.isnan(compute_command(["azimuth"])).any()


def test_initial_estimate_is_the_noisy_measurement():
    config = make_engagement(noise=4)
    assert record_states(config)[1]["range"][0, 0] == pytest.approx(
        6000 + 40 * generate_noise_samples(config)[0, 0] - 2.63, abs=0.02
    )


@given(
    st.sampled_from(["pn", "dg"]),
    st.lists(st.integers(1, 9), max_size=70),
    st.integers(0, 70),
    st.integers(1, 4),
    st.sampled_from([np.float64, np.float32]),
)
def test_results_are_independent_of_batch_lane_and_job_count(
    law, other_ranges, index, jobs, precision
):
    config, index = make_engagement(law), min(index, len(other_ranges))
    single_result = simulate_flights(
        config, Cases.from_model(config, range_km=5.5), make_noise(range(2, 3)), precision=precision
    )
    with Workers(jobs) as workers:
        cases = Cases.from_model(
            config, range_km=[*other_ranges[:index], 5.5, *other_ranges[index:]]
        )
        batch_result = simulate_flights(
            config, cases, make_noise(9).with_cache(), workers, precision=precision
        )
    for name, values in vars(single_result).items():
        assert getattr(batch_result, name)[index, 2] == values.item()


def test_batches_split_into_tasks_preserve_case_and_run_order():
    config = make_engagement(km=0.3, heading=180)
    ranges = np.linspace(0.2, 0.4, 5000)
    with Workers(2) as workers:
        many_cases = simulate_flights(
            config, Cases.from_model(config, range_km=ranges), make_noise(3), workers
        )
        many_runs = simulate_flights(config, Cases.from_model(config), make_noise(5000), workers)
    assert_array_equal(
        many_cases.miss_m[::499], simulate_model(config, 3, range_km=ranges[::499]).miss_m
    )
    assert_array_equal(
        many_runs.miss_m[0, -3:],
        simulate_flights(config, Cases.from_model(config), make_noise(range(4997, 5000))).miss_m[0],
    )


def test_noise_differs_by_seed_purpose_repeat_and_run():
    config = make_engagement()
    sources = [Noise(0, purpose, 2) for purpose in Purpose]
    sources += [
        Noise(1, Purpose.FIT, 2),
        Noise(2**32, Purpose.FIT, 2),
        Noise(0, Purpose.SEARCH, 2, repeat=1),
    ]
    misses = np.ravel(
        [simulate_flights(config, Cases.from_model(config), source).miss_m for source in sources]
    )
    assert len(set(misses)) == len(misses)


@pytest.mark.parametrize("capacity", [0, 2, 5, 100])
def test_cached_noise_equals_uncached_noise_at_any_capacity(monkeypatch, capacity):
    def read_blocks(source, runs, block_count):
        return [block.copy() for block in islice(source.generate_blocks(runs), block_count)]

    monkeypatch.setattr("engagement.kernel.noise.MAX_CACHED_BLOCKS", capacity)
    cached = make_noise(3).with_cache()
    for runs, block_count in [(range(3), 1), (range(1, 5), 3), (range(3), 4), (range(3), 4)]:
        assert_array_equal(
            read_blocks(cached.with_runs(runs), runs, block_count),
            read_blocks(make_noise(runs), runs, block_count),
        )
    stored_count = sum(len(blocks) for _, _, blocks in cached._cache._entries.values())
    assert stored_count == min(capacity, 3 * 4 + 2 * 3)


def test_the_sensor_noise_has_the_stated_sigmas():
    _, s = record_states(make_engagement(km=38, noise=3))
    offset = s["last_offset"]
    true_values = np.column_stack(
        [np.linalg.norm(offset, axis=1), [reference_engagement.compute_angles(o) for o in offset]]
    )
    assert_allclose((s["measured"] - true_values).std(axis=0), [30, 0.003, 0.003], rtol=0.04)
