"""The lesson's Monte Carlo statistics and tuning costs, against FilterPy for each run."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from engagement.bearings.monte_carlo import run_monte_carlo, sample_priors_and_bearings
from engagement.bearings.problem import TrackerProblem, compute_crps
from engagement.bearings.scene import Scene
from kftune import Parameter, load_config
from tests.support.reference_bearings import run_filterpy_ekf
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample

RUNS = Sample(Purpose.EVALUATION, range(5))
SETTINGS = {
    "bearings.interval_s": 7.5,
    "bearings.sigma_deg": 2,
    "tracker.process_noise": 1e-7,
    "simulation.runs": 5,
    "simulation.map_runs": 3,
    "simulation.seed": 4,
}
LESSON = load_config("lesson-dogleg", SETTINGS)
SCENE = Scene.from_lesson(LESSON)


def run_reference_filter(process_noise, sigma_deg):
    """Return the errors, covariances and NEES, indexed [run, bearing]."""
    common_arguments = {
        "covariance": np.diag(SCENE.prior_sigmas**2),
        "process_noise": process_noise,
    }
    tracks = [
        run_filterpy_ekf(
            SCENE.times,
            SCENE.observer,
            np.degrees(measured),
            mean=prior,
            sigma_deg=sigma_deg,
            **common_arguments,
        )
        for prior, measured in zip(*sample_priors_and_bearings(SCENE, 4, RUNS), strict=True)
    ]
    means, P, _ = map(np.array, zip(*tracks, strict=True))
    errors = means - SCENE.F @ SCENE.state
    return errors, P, np.einsum("rki,rkij,rkj->rk", errors, np.linalg.inv(P), errors)


@pytest.mark.parametrize("bearings_per_batch", [1, 80, 40_000])
def test_monte_carlo_averages_every_run_at_twenty_times(monkeypatch, bearings_per_batch):
    monkeypatch.setattr("engagement.bearings.monte_carlo.BEARINGS_PER_BATCH", bearings_per_batch)
    monkeypatch.setattr("engagement.bearings.monte_carlo.BATCHES_PER_PROGRESS_UPDATE", 2)
    progress_values = []
    result = run_monte_carlo(LESSON, Workers(), progress_values.append)
    errors, P, nees = (values[:, 1::2] for values in run_reference_filter(1e-7, 2))
    assert result.times_s == list(range(15, 301, 15))
    squares, variances = errors[..., 0] ** 2 + errors[..., 1] ** 2, P[..., 0, 0] + P[..., 1, 1]
    assert result.rms_error_km == pytest.approx(np.sqrt(squares.mean(axis=0)))
    assert result.sigma_km == pytest.approx(np.sqrt(variances.mean(axis=0)))
    assert result.nees == pytest.approx(nees.mean(axis=0))
    expected = [5, result.rms_error_km[-1], result.sigma_km[-1], result.nees[-1], 4, 0, False]
    assert list(dict(result.ekf).values()) == expected
    assert result.batch_map.runs == 3
    assert progress_values == {1: [0.4, 0.8, 1], 80: [2 / 3, 1], 40_000: [1]}[bearings_per_batch]


def test_samples_have_the_stated_means_and_covariance():
    priors, bearings = sample_priors_and_bearings(SCENE, 0, Sample(Purpose.SEARCH, range(1000)))
    north, east = (SCENE.F @ SCENE.state)[:, :2].T - SCENE.observer.T
    scaled = (priors - SCENE.prior) / SCENE.prior_sigmas
    scaled = np.hstack([scaled, np.degrees(bearings - np.arctan2(east, north)) / 2])
    assert scaled.T @ scaled / 1000 == pytest.approx(np.eye(44), abs=0.2)
    other, _ = sample_priors_and_bearings(
        SCENE, 0, Sample(Purpose.SEARCH, range(1))._replace(repeat=1)
    )
    assert not np.any(other == priors[0])


@pytest.mark.parametrize(("error", "sigma"), [(0, 1), (1.5, 0.7), (-3, 2)])
def test_crps_matches_its_integral_definition(error, sigma):
    below, _ = quad(lambda x: norm.cdf(x / sigma) ** 2, -30, error)
    above, _ = quad(lambda x: norm.sf(x / sigma) ** 2, error, 30)
    assert compute_crps(error, sigma) == pytest.approx(below + above)


@pytest.mark.parametrize("bearings_per_task", [1, 160, 100_000])
def test_the_tuner_scores_each_candidates_final_position(monkeypatch, bearings_per_task):
    monkeypatch.setattr("engagement.bearings.problem.BEARINGS_PER_TASK", bearings_per_task)
    candidates = np.array([[1e-9, 1], [1e-5, 3]])
    scores = TrackerProblem(LESSON).evaluate(candidates, RUNS, Workers())
    assert scores.cut_off.tolist() == [0, 0]
    for k, candidate in enumerate(candidates):
        errors, P, nees = (values[:, -1] for values in run_reference_filter(*candidate))
        north, east = (compute_crps(errors[:, axis], np.sqrt(P[:, axis, axis])) for axis in (0, 1))
        assert scores.costs[k] == pytest.approx(north + east)
        squares = np.sum(errors[:, :2] ** 2, axis=1)
        assert scores.measures["RMS position error (km)"][k] == pytest.approx(squares)
        assert scores.measures["mean NEES (ideal 4)"][k] == pytest.approx(nees)


@pytest.mark.parametrize(("q", "baseline", "upper_bound"), [(0, 1e-12, 1e-3), (0.5, 0.5, 50)])
def test_baseline_is_the_lessons_filter(q, baseline, upper_bound):
    problem = TrackerProblem(LESSON.changed({"tracker.process_noise": q}))
    assert problem.spec.space.parameters == {
        "process_noise": Parameter(1e-12, upper_bound, baseline, log=True),
        "sigma_deg": Parameter(0.5, 32, 2, log=True),
    }
    assert (problem.spec.seed, problem.spec.runs, problem.spec.squared_measures) == (
        4,
        5,
        {"RMS position error (km)"},
    )
    assert problem.spec.name == "the bearings-only filter"
    assert problem.spec.cost_name == "CRPS of the final position (km)"
