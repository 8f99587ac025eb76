"""The lesson's filter, against its printed values, FilterPy and finite differences."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from engagement import bearings
from engagement.bearings.batch import estimate_batch_map
from engagement.bearings.ekf import compute_bearing_jacobian
from engagement.bearings.input_validation import Observations
from engagement.bearings.monte_carlo import sample_priors_and_bearings
from engagement.bearings.scene import Scene, compute_exposure_s, compute_observer_positions
from kftune import InputError, load_config, sweep, track
from tests.support.bearings_scenarios import make_tracking_inputs
from tests.support.reference_bearings import run_filterpy_ekf
from tuner.runtime.random_streams import Purpose, Sample

WIDE_PRIOR = {
    "tracker.position_sigma_km": 10,
    "tracker.velocity_sigma_mps": 50,
    "simulation.runs": 500,
}


def test_fusion_matches_the_printed_values():
    assert bearings.fuse(52, 6, 46, 3) == pytest.approx((47.2, 2.68328, 0.8), abs=1e-5)
    assert bearings.sigma_needed(6, 2) == pytest.approx(2.12132, abs=1e-5)
    with pytest.raises(InputError, match="fused_sigma must be under first_sigma, 2, but is 6"):
        bearings.sigma_needed(2, 6)
    with pytest.raises(InputError, match="second_sigma"):
        bearings.fuse(52, 6, 46, 0)


def test_one_bearing_update_matches_the_printed_values():
    posterior = bearings.update([0, 0], 52, mean=[30, 40], covariance=16 * np.eye(2), sigma_deg=1)
    assert_allclose(posterior.mean, [30.7531, 39.4352], atol=1e-4)
    assert_allclose(posterior.gain, [-38.1826, 28.6370], atol=1e-4)
    assert math.sqrt(np.trace(posterior.covariance)) == pytest.approx(4.08986, abs=1e-5)
    assert posterior.ellipse == pytest.approx(
        (4, 0.852610, math.degrees(math.atan2(40, 30))), abs=1e-6
    )


@pytest.mark.parametrize("state_size", [2, 4])
@pytest.mark.parametrize("north", [30.0, -30.0])
@pytest.mark.parametrize("process_noise", [0, 1e-6])
@pytest.mark.parametrize("wrap_degrees", [lambda b: b % 360, lambda b: (b + 180) % 360 - 180])
def test_track_matches_filterpy_across_the_angle_wrap(
    state_size, north, process_noise, wrap_degrees
):
    times, observer, measured, prior = make_tracking_inputs(0, state_size, (north, 5.0))
    assert np.ptp(np.sign(np.sin(np.radians(measured)))) == 2
    actual = bearings.track(
        times, observer, wrap_degrees(measured), process_noise=process_noise, **prior
    )
    means, covariances, _ = run_filterpy_ekf(
        times, observer, measured, process_noise=process_noise, **prior
    )
    assert_allclose(actual.means, means, rtol=0, atol=1e-9)
    assert_allclose(actual.covariances, covariances, rtol=0, atol=1e-9)


@given(st.floats(0.5, 100), st.floats(-3, 3))
def test_jacobian_matches_finite_differences(distance, bearing):
    n, e, h = distance * math.cos(bearing), distance * math.sin(bearing), 1e-6
    differences = (
        math.atan2(e, n + h) - math.atan2(e, n - h),
        math.atan2(e + h, n) - math.atan2(e - h, n),
    )
    assert_allclose(compute_bearing_jacobian(n, e), np.divide(differences, 2 * h), atol=1e-8)


@given(st.integers(0, 1000), st.sampled_from([2, 4]), st.sampled_from([1e-3, 1, 20]))
def test_covariances_stay_symmetric_and_positive_definite(seed, state_size, sigma):
    *observed, prior = make_tracking_inputs(seed, state_size)
    P = bearings.track(*observed, **prior | {"sigma_deg": sigma}).covariances
    assert np.array_equal(P, P.swapaxes(1, 2))
    assert np.linalg.eigvalsh(P).min() > 0


@given(st.floats(-360, 360), st.sampled_from([2, 4]))
def test_track_is_equivariant_under_rotation(degrees, state_size):
    times, observer, measured, prior = make_tracking_inputs(1, state_size)
    c, s = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    R = np.kron(np.eye(state_size // 2), [[c, -s], [s, c]])
    rotated_prior = prior | {"mean": R @ prior["mean"], "covariance": R @ prior["covariance"] @ R.T}
    rotated = bearings.track(times, observer @ R[:2, :2].T, measured + degrees, **rotated_prior)
    original = bearings.track(times, observer, measured, **prior)
    assert_allclose(rotated.means, original.means @ R.T, atol=1e-8)
    assert_allclose(rotated.covariances, R @ original.covariances @ R.T, atol=1e-8)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bearings_deg": [50]}, "lengths do not match"),
        ({"observer_km": [[0, 0]]}, "lengths do not match"),
        ({"observer_km": [[0, 0], [1]]}, "rows of equal length"),
        ({"times_s": [2, 1]}, r"times_s\[1\] goes backwards"),
        ({"times_s": [-1, 1]}, "before the prior"),
        ({"times_s": []}, "at least one"),
        ({"bearings_deg": [50, math.inf]}, r"bearings_deg\[1\] is inf"),
        ({"bearings_deg": [50, 1j]}, "real numbers"),
        ({"observer_km": np.ma.masked_equal([[0, 0], [0, 1]], 1)}, r"observer_km\[1, 1\] is nan"),
        ({"times_s": np.array(["2026-01-01", "2026-01-02"], "M8[s]")}, "dates.*from the prior"),
        ({"times_s": [1.7e9, 1.8e9], "process_noise": 1}, "from the prior"),
        ({"sigma_deg": [1, 1, 1]}, "one for each bearing"),
        ({"sigma_deg": [1, -1]}, r"sigma_deg\[1\] is -1"),
        ({"mean": [30, math.inf]}, r"mean\[1\] is inf"),
        ({"mean": [1, 2, 3]}, "mean has shape"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "must be symmetric"),
        ({"covariance": [[1, 2], [2, 1]]}, "must be positive definite; .* is -1"),
        ({"covariance": np.eye(4)}, "must be 2 x 2"),
        ({"sigma_deg": 0}, "sigma_deg is 0"),
        ({"sigma_deg": math.nan}, "sigma_deg is nan"),
        ({"process_noise": -1}, "process_noise"),
        ({"mean": [0, 0]}, "at t = 1 s the estimate is on top of the observer"),
    ],
)
def test_invalid_input_error_names_the_cause(change, cause):
    valid_arguments = {"times_s": [1, 2], "observer_km": [[0, 0], [0, 1]], "bearings_deg": [50, 51]}
    valid_arguments |= {"mean": [30, 40], "covariance": np.eye(2), "sigma_deg": 1}
    with pytest.raises(InputError, match=cause):
        bearings.track(**valid_arguments | change)


def test_fitted_scenario_matches_the_printed_values():
    straight, dogleg = (track(load_config(f"lesson-{name}")) for name in ("straight", "dogleg"))
    assert (round(straight.position_sigma_km, 3), straight.exposure_s) == (4.295, 0)
    assert (round(dogleg.position_sigma_km, 3), dogleg.exposure_s) == (0.594, 143)
    doubled = {"tracker.position_sigma_km": 8, "tracker.velocity_sigma_mps": 60}
    assert track(load_config("lesson-straight", doubled)).position_sigma_km == pytest.approx(
        8.5, abs=0.05
    )


@given(st.lists(st.tuples(st.floats(0, 360), st.floats(0, 150)), max_size=4), st.floats(0, 70))
def test_exposure_matches_numerical_integration(legs, ring):
    route = [{"heading_deg": h, "duration_s": d} for h, d in legs] + [{"heading_deg": 10}]
    config = load_config("lesson-dogleg", {"route.legs": route, "emitter.ring_km": ring})
    times = np.arange(0.005, 300, 0.01)
    offsets = (
        [55, 20] + times[:, None] * [-0.01, -0.02] - compute_observer_positions(config.route, times)
    )
    assert compute_exposure_s(config) == pytest.approx(
        0.01 * np.sum(np.hypot(*offsets.T) < ring), abs=0.05
    )


@pytest.mark.parametrize(
    ("preset", "observable"),
    [("stationary", True), ("dead-ahead", False), ("straight", False), ("dogleg", True)],
)
def test_cramer_rao_bound_equals_the_noise_free_covariance_and_detects_observability(
    preset, observable
):
    config = load_config(f"lesson-{preset}")
    result = track(config)
    sigmas = np.sqrt(np.trace(np.array(result.covariances)[:, :2, :2], axis1=1, axis2=2))
    assert_allclose(result.bounds.with_prior_km, sigmas, rtol=1e-8)
    assert math.isfinite(result.bounds.bearings_alone_km[-1]) == observable
    assert ("unobservable" in str(result)) != observable
    if observable:
        F, J = Scene.from_lesson(config).F[-1, :2], result.bounds.information
        bound_without_prior = math.sqrt(np.trace(F @ np.linalg.inv(J) @ F.T))
        assert result.bounds.bearings_alone_km[-1] == pytest.approx(bound_without_prior)
    # The prior's fraction of the variance is the elasticity of sigma with respect to the prior
    # sigma.
    wider = config.changed(
        {"tracker.position_sigma_km": 4.004, "tracker.velocity_sigma_mps": 30.03}
    )
    growth = track(wider).position_sigma_km / result.position_sigma_km - 1
    assert result.bounds.prior_share[-1] == pytest.approx(1000 * growth, abs=2e-3)


def test_ghost_bearings_match_until_the_turn():
    mismatch = np.abs([ghost.mismatch_deg for ghost in track(load_config("lesson-dogleg")).ghosts])
    assert mismatch[:, :90].max() < 1e-9
    assert mismatch[:, -1].min() > 5


def test_a_wide_prior_makes_the_ekf_overconfident_but_not_batch_map():
    straight, dogleg = (
        track(load_config(f"lesson-{name}", WIDE_PRIOR)) for name in ("straight", "dogleg")
    )
    assert straight.monte_carlo.ekf.nees > 8
    assert "The EKF is overconfident" in str(straight)
    assert "It diverged in" in str(dogleg)
    for result in (straight, dogleg):
        assert result.monte_carlo.batch_map.nees == pytest.approx(4, abs=0.6)
        assert "Batch MAP is not overconfident" in str(result)


def test_narrow_prior_is_consistent_for_any_job_count():
    config = load_config(
        "lesson-stationary", {"tracker.position_sigma_km": 0.5, "simulation.runs": 2000}
    )
    errors = track(config, jobs=1).monte_carlo
    assert errors.ekf.nees == pytest.approx(2, abs=0.15)
    assert errors.ekf.rms_error_km == pytest.approx(errors.ekf.sigma_km, rel=0.05)
    assert not errors.ekf.overconfident
    assert track(config, jobs=3).monte_carlo == errors


def test_singular_covariance_is_reported_as_overconfident():
    overrides = {"simulation.runs": 20, "bearings.interval_s": 120, "bearings.sigma_deg": 1e-4}
    assert track(load_config("lesson-dogleg", overrides)).monte_carlo.ekf.overconfident


def test_batch_map_is_the_least_squares_minimum():
    scene = Scene.from_lesson(load_config("lesson-dogleg"))
    (prior,), (measured,) = sample_priors_and_bearings(scene, 0, Sample(Purpose.FIT, range(1)))

    def compute_cost(state):
        north, east = (state[:2] + scene.times[:, None] * state[2:] - scene.observer).T
        residuals = np.angle(np.exp(1j * (np.arctan2(east, north) - measured))) / scene.sigma
        return np.sum(residuals**2) + np.sum(((state - prior) / scene.prior_sigmas) ** 2)

    observations = Observations(scene.times, scene.observer, measured, np.full(300, scene.sigma))
    start = np.linalg.solve(
        scene.F[-1], estimate_batch_map(observations, prior, np.diag(scene.prior_sigmas**2))[0]
    )
    perturbations = 1e-3 * np.diag(scene.prior_sigmas)
    assert all(
        compute_cost(start + perturbation) > compute_cost(start)
        for perturbation in [*perturbations, *-perturbations]
    )


@pytest.mark.parametrize("wrap_degrees", [lambda b: b % 360, lambda b: (b + 180) % 360 - 180])
@pytest.mark.parametrize("north", [30.0, -30.0])
def test_batch_map_wraps_bearings_that_cross_north_or_south(north, wrap_degrees):
    """Compare with the same problem rotated by 90°, where no bearing is near a discontinuity."""
    times, observer, measured, prior = make_tracking_inputs(0, 2, (north, 5.0))
    mean, P, sigmas = np.array(prior["mean"][:2]), prior["covariance"], np.full(60, np.radians(1))
    R = np.array([[0.0, -1.0], [1.0, 0.0]])
    rotated_bearings = np.radians((measured + 90 + 180) % 360 - 180)
    assert np.ptp(rotated_bearings) < 2
    rotated = estimate_batch_map(
        Observations(times, observer @ R.T, rotated_bearings, sigmas), R @ mean, R @ P @ R.T
    )
    result = estimate_batch_map(
        Observations(times, observer, np.radians(wrap_degrees(measured)), sigmas), mean, P
    )
    assert_allclose(R @ result[0], rotated[0], atol=1e-5)
    assert_allclose(R @ result[1] @ R.T, rotated[1], rtol=1e-4)
    assert_allclose(result[0], [north, 5], atol=1)


def test_ekf_and_batch_map_use_common_random_numbers():
    """With a narrow prior the problem is nearly linear, so the estimators agree in each run."""
    narrow = {"tracker.position_sigma_km": 0.05, "simulation.seed": 5, "simulation.runs": 60}
    errors = track(load_config("lesson-stationary", narrow)).monte_carlo
    assert errors.batch_map.runs == 60
    for measure in ("rms_error_km", "sigma_km", "nees"):
        expected = pytest.approx(getattr(errors.ekf, measure), rel=1e-3)
        assert getattr(errors.batch_map, measure) == expected


def test_noise_is_disabled_by_default():
    assert track(load_config("lesson-dogleg")).position_error_km < 1e-9
    noisy = [{"simulation.noisy": True, "simulation.seed": seed} for seed in (0, 0, 1)]
    first, repeated, other = (
        track(load_config("lesson-dogleg", n)).position_error_km for n in noisy
    )
    assert first == repeated != other


def test_a_later_turn_trades_accuracy_for_exposure():
    result = sweep(
        "track", load_config("lesson-dogleg"), {"route.legs.0.duration_s": [90, 150, 240]}
    )
    sigmas, exposures = (
        [c.results[k] for c in result.cells] for k in ("position_sigma_km", "exposure_s")
    )
    assert sigmas[0] < sigmas[1] < sigmas[2]
    assert exposures[0] == 143 > exposures[1] > exposures[2] == 0


def test_route_through_the_emitter_is_rejected():
    with pytest.raises(InputError, match="at t = 250 s the route is on top of the emitter"):
        track(load_config("lesson-dead-ahead", {"bearings.duration_s": 300}))


def test_biased_prior_is_reported_as_overconfident():
    overrides = {"tracker.position_error_km": [30, 30], "simulation.runs": 20}
    assert track(load_config("lesson-straight", overrides)).monte_carlo.batch_map.overconfident


def test_bound_with_process_noise_equals_the_filter_sigma():
    result = track(load_config("lesson-dogleg", {"tracker.process_noise": 1e-4}))
    assert result.bounds.with_prior_km[-1] == pytest.approx(result.position_sigma_km)
    assert result.position_sigma_km > 9
    assert "with this process noise" in str(result)
