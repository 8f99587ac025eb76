"""The EKF and the UKF, against FilterPy and against the linear filter."""

import math
import pickle

import numpy as np
import pytest
from filterpy.kalman import ExtendedKalmanFilter, MerweScaledSigmaPoints, UnscentedKalmanFilter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from kftune import kalman_filter
from tests.support.nonlinear_models import DEVELOPMENT_MODELS, run_in_python
from tuner.statespace.chunks import iter_filter_chunks

ROBOT, CAR = DEVELOPMENT_MODELS["robot"], DEVELOPMENT_MODELS["car"]
ALGORITHMS = pytest.mark.parametrize("algorithm", ["ekf", "ukf"])
MODES = pytest.mark.parametrize("prepare", [lambda f: f, run_in_python], ids=["tape", "python"])


def wrap(angle):
    return (angle + math.pi) % math.tau - math.pi


def subtract_measurements(a, b):
    difference = np.subtract(a, b)
    difference[1] = wrap(difference[1])
    return difference


def compute_landmark_jacobian(x):
    (a, b), (c, d) = (20 - x[0], 15 - x[1]), (x[0] + 25, x[1] - 30)
    r, s = math.hypot(a, b), math.hypot(c, d)
    return np.array([[-a / r, -b / r, 0], [b / r**2, -a / r**2, -1], [c / s, d / s, 0]])


def run_filterpy_ekf(z, times):
    kf = ExtendedKalmanFilter(3, 3)
    kf.x, kf.P, kf.R = np.array(ROBOT.x0, float), np.diag(ROBOT.P0), np.diag(ROBOT.R)
    steps = []
    for step, measurement in enumerate(z):
        if step:
            dt, x = times[step] - times[step - 1], kf.x
            kf.F = np.array([[1, 0, -dt * math.sin(x[2])], [0, 1, dt * math.cos(x[2])], [0, 0, 1]])
            kf.Q = np.diag(ROBOT.Q) * dt
            kf.predict()
            kf.x = np.array(ROBOT.f(x, dt))
        prior = kf.x.copy(), kf.P.copy(), kf.F
        kf.update(measurement, compute_landmark_jacobian, ROBOT.h, residual=subtract_measurements)
        steps.append((kf.x.copy(), kf.P.copy(), kf.y.copy(), kf.S.copy(), *prior))
    return [np.array(column) for column in zip(*steps, strict=True)]


def assert_run_equals(run, x, P, y, S):
    assert_allclose(run.states, x, atol=1e-7, rtol=0)
    assert_allclose(run.covariances, P, atol=1e-9, rtol=1e-6)
    assert_allclose(run.residuals, y, atol=1e-7, rtol=0)
    assert_allclose(run.residual_covariances, S, atol=1e-9, rtol=1e-6)
    expected = sum(multivariate_normal.logpdf(e, cov=cov) for e, cov in zip(y, S, strict=True))
    assert run.log_likelihood == pytest.approx(expected, abs=1e-6)


@MODES
def test_ekf_and_its_smoother_match_analytic_jacobians(prepare):
    z = ROBOT.simulate(300, seed=0)[1]
    assert np.abs(np.diff(z[:, 1])).max() > 6  # The bearing wraps.
    times = np.cumsum(np.random.default_rng(0).uniform(0.08, 0.12, len(z)))
    run = ROBOT.run_true_filter(z, times=times, f=prepare(ROBOT.f), h=prepare(ROBOT.h))
    x, P, y, S, prior_x, prior_P, F = run_filterpy_ekf(z, times)
    assert_run_equals(run, x, P, y, S)
    for k in reversed(range(len(z) - 1)):  # Rauch, Tung and Striebel.
        gain = P[k] @ F[k + 1].T @ np.linalg.inv(prior_P[k + 1])
        x[k] += gain @ (x[k + 1] - prior_x[k + 1])
        P[k] += gain @ (P[k + 1] - prior_P[k + 1]) @ gain.T
    assert_allclose(run.smooth().states, x, atol=1e-7)
    assert_allclose(run.smooth().covariances, P, atol=1e-9)


@MODES
@pytest.mark.parametrize("points", [None, (0.1, 2, 0), (0.8, 1, -1), (1, 0, 2)])
def test_ukf_and_its_smoother_match_filterpy(prepare, points):
    z = CAR.simulate(80, seed=1)[1]

    def h(x):
        return np.array([math.hypot(x[0] + 30, x[1]), x[1], x[3] * math.cos(x[2]), x[4]])

    z[:, 0], z[:, 2] = np.hypot(z[:, 0] + 30, z[:, 1]), 0.9 * z[:, 2]
    sigma_points = MerweScaledSigmaPoints(5, *(points or (1, 2, 0)))
    kf = UnscentedKalmanFilter(5, 4, CAR.time_step, h, CAR.f, sigma_points)
    kf.x, kf.P = np.array(CAR.x0, float), np.diag(CAR.P0)
    kf.Q, kf.R = np.diag(CAR.Q) * CAR.time_step, np.diag(CAR.R)
    kf.sigmas_f, steps = sigma_points.sigma_points(kf.x, kf.P), []
    for step, measurement in enumerate(z):
        if step:
            kf.predict()
        kf.update(measurement)
        steps.append((kf.x.copy(), kf.P.copy(), kf.y.copy(), kf.S.copy()))
    x, P, y, S = (np.array(column) for column in zip(*steps, strict=True))
    functions = {"f": prepare(CAR.f), "h": prepare(h)}
    run = CAR.run_true_filter(z, **functions, algorithm="ukf", sigma_points=points and sigma_points)
    assert_run_equals(run, x, P, y, S)
    smoothed_x, smoothed_P, _ = kf.rts_smoother(x, P)
    assert_allclose(run.smooth().states, smoothed_x, atol=1e-6)
    assert_allclose(run.smooth().covariances, smoothed_P, atol=1e-7)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 4),
    m=st.integers(1, 3),
    algorithm=st.sampled_from(["ekf", "ukf"]),
    replaced=st.sampled_from(["f", "h", "fh"]),
    robust=st.booleans(),
)
def test_linear_functions_give_the_linear_filter(seed, n, m, algorithm, replaced, robust):
    rng = np.random.default_rng(seed)
    F, H, B = rng.normal(size=(n, n)) / n, rng.normal(size=(m, n)), rng.normal(size=(n, 2))
    Q, R, P0 = (rng.normal(size=shape) for shape in ((n, n), (m, m + 2), (n, max(n - 1, 1))))
    z = np.where(rng.random((30, m)) < 0.2, np.nan, 3 * rng.normal(size=(30, m)))
    shared = {
        "Q": Q @ Q.T,
        "R": R @ R.T,
        "x0": rng.normal(size=n),
        "P0": P0 @ P0.T,
        "robust": robust,
    }
    shared |= {"u": rng.normal(size=(30, 2)), "measurement_std": rng.uniform(0.5, 2, z.shape)}
    expected = kalman_filter(z, F=F, H=H, B=B, **shared)
    shared |= {"f": lambda x, dt, u: F @ x + B @ u} if "f" in replaced else {"F": F, "B": B}
    shared |= {"h": lambda x: H @ x} if "h" in replaced else {"H": H}
    run = kalman_filter(z, algorithm=algorithm, **shared)
    assert not run.system.fallback_reasons
    assert run.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)
    assert_allclose(run.outlier_probabilities, expected.outlier_probabilities, atol=1e-7)
    u = rng.normal(size=(3, 2))
    forecasts = run.forecast(3, u=u), expected.forecast(3, u=u)
    for actual, reference in ((run, expected), (run.smooth(), expected.smooth()), forecasts):
        assert_allclose(actual.states, reference.states, atol=1e-7)
        assert_allclose(actual.covariances, reference.covariances, atol=1e-7)
    assert_allclose(*(forecast.measurements for forecast in forecasts), atol=1e-7)
    assert_allclose(*(forecast.measurement_covariances for forecast in forecasts), atol=1e-7)


@ALGORITHMS
def test_continuous_dynamics_with_h_at_uneven_times_and_a_wide_prior(algorithm):
    rng = np.random.default_rng(0)
    arguments = {
        "A": [[0, 1], [0, -0.3]],
        "Q": np.diag([0.0, 2]),
        "R": 0.5,
        "x0": [0, 0],
        "P0": 1e10,
    }
    arguments |= {"z": rng.normal(size=50), "times": np.cumsum(rng.exponential(2, 50))}
    run = kalman_filter(h=lambda x: x[0], algorithm=algorithm, **arguments)
    expected = kalman_filter(H=[1, 0], **arguments)
    assert_allclose(run.states, expected.states, atol=1e-7)
    assert run.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)


def test_finite_differences_hold_for_states_of_very_different_sizes():
    def f(x, dt):
        return [x[0] + dt * 3 * (1 + 1e3 * math.sin(x[1])), x[1] * math.exp(-1e3 * abs(x[1]))]

    def h(x):
        return [math.hypot(x[0] - 5e6 - 100, 8.0), math.tanh(5e4 * x[1]), x[0]]

    rng, x, z = np.random.default_rng(0), np.array([5e6, 1e-5]), []
    for _ in range(80):
        z.append(h(x) + rng.normal(size=3) * [0.1, 0.05, 3])
        x = f(x, 1) + rng.normal(size=2) * [0.1, 1e-6]
    arguments = {"x0": [5e6, 1e-5], "P0": np.diag([1, 1e-11])}
    arguments |= {"Q": np.diag([0.01, 1e-12]), "R": np.diag([0.01, 0.0025, 9])}
    exact = kalman_filter(z, f=f, h=h, **arguments)
    run = kalman_filter(z, f=run_in_python(f), h=run_in_python(h), **arguments)
    assert (len(exact.system.fallback_reasons), len(run.system.fallback_reasons)) == (0, 2)
    std = np.sqrt(exact.covariances.diagonal(0, 1, 2))
    assert np.abs((run.states - exact.states) / std).max() < 1e-5
    assert_allclose(np.sqrt(run.covariances.diagonal(0, 1, 2)), std, rtol=1e-5)


@MODES
@ALGORITHMS
def test_wrapping_a_state_changes_nothing_else(prepare, algorithm):
    states, z = ROBOT.simulate(200, seed=2)

    def f(x, dt):
        east, north, heading = ROBOT.f(x, dt)
        return [east, north, wrap(heading)]

    expected = ROBOT.run_true_filter(z, algorithm=algorithm, truth=states)
    arguments = {"algorithm": algorithm, "truth": states, "state_angles": {2: math.tau}}
    run = ROBOT.run_true_filter(z, f=prepare(f), **arguments)
    assert np.abs(run.states[:, 2]).max() < 3.3 < expected.states[-1, 2]
    assert run.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert_allclose(wrap(run.smooth().states - expected.smooth().states), 0, atol=1e-6)
    for name, values in expected.compute_measures().items():
        assert_allclose(run.compute_measures()[name], values, rtol=1e-4)


@ALGORITHMS
def test_a_candidate_does_not_depend_on_the_others_or_on_the_chunks(algorithm):
    """The lanes take different branches, and two of them leave the domain of h."""

    def h(x):
        return math.sqrt(x[0]) if x[0] < 4 else 1 + x[0] / 4

    z = np.random.default_rng(0).normal(2, 0.7, 200)
    run = kalman_filter(z, F=1, h=h, x0=4, P0=0.1, Q=1e-3, R=1, algorithm=algorithm)
    candidates = [run.parameters._replace(Q=np.array([[q]])) for q in np.geomspace(1e-3, 1e3, 19)]

    def compute_errors(candidates, length=None):
        chunks = iter_filter_chunks(run.system, candidates, length=length)
        return np.hstack([chunk.errors.copy() for _, chunk, _ in chunks])

    errors = compute_errors(candidates, length=37)
    assert 0 < np.isnan(errors[:, -1]).sum() < len(candidates)
    assert_array_equal(errors, np.vstack([compute_errors([one]) for one in candidates]))


def test_threads_do_not_change_the_results():
    run = CAR.run_true_filter(CAR.simulate(600, seed=0)[1])
    candidates = [run.parameters._replace(Q=k * run.parameters.Q) for k in range(1, 18)]
    ((_, chunk, _),) = iter_filter_chunks(run.system, candidates, length=600)
    for index in (0, 8, 16):
        ((_, alone, _),) = iter_filter_chunks(run.system, [candidates[index]], length=600)
        assert_array_equal(chunk.variances[index], alone.variances[0])


def test_truth_of_channels_is_compared_with_h():
    def h(x):
        return x[0] * x[1]

    z, truth = np.random.default_rng(0).normal(6, 0.5, (2, 40))
    run = kalman_filter(z, F=np.eye(2), h=h, x0=[2, 3], P0=0.1, Q=0.01, R=0.25, truth=truth)
    squares, H = (run.states.prod(axis=1) - truth) ** 2, run.states[:, ::-1]
    assert_allclose(run.compute_measures()["RMS error"], squares)
    variances = np.einsum("ki,kij,kj->k", H, run.covariances, H)
    assert_allclose(run.compute_measures()["NEES"], squares / variances, rtol=1e-6)


def test_a_run_can_be_pickled():
    run = ROBOT.run_true_filter(ROBOT.simulate(20, seed=0)[1])
    assert_array_equal(pickle.loads(pickle.dumps(run)).states, run.states)
