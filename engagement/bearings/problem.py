"""The lesson's EKF as a tuning problem."""

import math
from functools import partial

import numpy as np
lazy from scipy.special import erf

from engagement.bearings.ekf import filter_tracks
from engagement.bearings.monte_carlo import compute_nees, sample_priors_and_bearings
from engagement.bearings.parameters import Lesson
from engagement.bearings.scene import Scene
from tuner.objective.protocol import ObjectiveSpec
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Sample
from tuner.space.parameters import Parameter
from tuner.space.search_space import SearchSpace
from tuner.statistics.scores import Scores

DEFAULT_RUNS = 20
# A log scale excludes zero. Over the lesson's 300 s, the minimum adds 3 m of position sigma.
MIN_PROCESS_NOISE, MAX_PROCESS_NOISE = 1e-12, 1e-3
SIGMA_MULTIPLES = (0.25, 16)
BEARINGS_PER_TASK = 100_000
RMS_ERROR = "RMS position error (km)"


class TrackerProblem:
    """One run is a noisy track from a noisy prior. Its cost is the final position's CRPS."""

    def __init__(self, lesson: Lesson) -> None:
        q, sigma = max(lesson.tracker.process_noise, MIN_PROCESS_NOISE), lesson.bearings.sigma_deg
        low, high = (sigma * multiple for multiple in SIGMA_MULTIPLES)
        max_process_noise = max(MAX_PROCESS_NOISE, 100 * q)
        parameters = {
            "process_noise": Parameter(MIN_PROCESS_NOISE, max_process_noise, q, log=True),
            "sigma_deg": Parameter(low, high, sigma, log=True),
        }
        self.spec = ObjectiveSpec(
            space=SearchSpace(parameters),
            seed=lesson.simulation.seed,
            runs=lesson.simulation.runs or DEFAULT_RUNS,
            name="the bearings-only filter",
            cost_name="CRPS of the final position (km)",
            squared_measures=frozenset({RMS_ERROR}),
        )
        self._scene = Scene.from_lesson(lesson)

    def evaluate(self, candidates: FloatArray, sample: Sample, workers: Workers) -> Scores:
        """Run the EKF with each candidate's process noise and assumed bearing sigma."""
        runs_per_task = max(
            1, BEARINGS_PER_TASK // (len(self._scene.times) * max(len(candidates), 1))
        )
        starts = range(0, len(sample.runs), runs_per_task)
        task_samples = [
            sample._replace(runs=sample.runs[start : start + runs_per_task]) for start in starts
        ]
        results = workers.map(
            partial(_evaluate_candidates, self._scene, self.spec.seed, candidates), task_samples
        )
        crps, squared_errors, nees = np.nan_to_num(
            np.concatenate(results, axis=2), nan=math.inf, posinf=math.inf
        )
        measures = {RMS_ERROR: squared_errors, f"mean NEES (ideal {len(self._scene.state)})": nees}
        return Scores(crps, np.zeros(len(candidates), np.int64), 0, measures)


def compute_crps(error: FloatArray, sigma: FloatArray) -> FloatArray:
    """Return the continuous ranked probability score (CRPS) of a Gaussian forecast.

    It tends to |`error`| as `sigma` tends to 0, and is a proper scoring rule: its expectation is
    lowest when `sigma` is calibrated. Unlike the log score it grows linearly, so one diverged run
    cannot dominate a mean.
    """
    z = error / sigma
    density = np.exp(-z * z / 2) / math.sqrt(math.tau)
    return sigma * (z * erf(z / math.sqrt(2)) + 2 * density - 1 / math.sqrt(math.pi))


@np.errstate(all="ignore")  # A diverged track is NaN, and is counted.
def _evaluate_candidates(
    scene: Scene, seed: int, rows: FloatArray, sample: Sample, workers: Workers
) -> FloatArray:
    """Return the CRPS summed over axes, squared position error and NEES, each [row, run]."""
    workers.raise_if_cancelled()
    priors, bearings = sample_priors_and_bearings(scene, seed, sample)
    P = np.diag(scene.prior_sigmas**2)
    means, covariances = (
        np.empty((len(rows), *priors.shape)),
        np.empty((len(rows), len(priors), *P.shape)),
    )
    for row, (q, sigma) in enumerate(rows.tolist()):
        R = math.radians(sigma) ** 2
        filtered = filter_tracks(scene.times, scene.observer, bearings, priors, P, R, q)
        means[row], covariances[row] = filtered.means[:, -1], filtered.covariances[:, -1]
    errors = means - scene.F[-1] @ scene.state
    sigmas = np.sqrt(covariances[..., (0, 1), (0, 1)])
    position = errors[..., :2]
    scores = compute_crps(position, sigmas).sum(axis=-1), np.sum(position**2, axis=-1)
    return np.array([*scores, compute_nees(errors, covariances)])
