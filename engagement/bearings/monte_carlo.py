"""Monte Carlo errors of the EKF, with batch MAP as the control."""

from collections.abc import Callable
from functools import partial

import numpy as np
lazy from scipy.special import chdtri

from engagement.bearings.batch import estimate_batch_map
from engagement.bearings.ekf import filter_tracks
from engagement.bearings.input_validation import Observations
from engagement.bearings.parameters import Lesson
from engagement.bearings.results import Accuracy, MonteCarlo
from engagement.bearings.scene import Scene, compute_bearings
from engagement.bearings.tracker import compute_position_sigma
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose, Sample, create_generator

REPORTED_TIME_COUNT = 20
BEARINGS_PER_BATCH = 40_000  # Only one batch's covariances are held at a time.
BATCHES_PER_PROGRESS_UPDATE = 16
MAP_RUNS_PER_BATCH = 50
# The probability that one run of a consistent filter exceeds the NEES divergence threshold.
DIVERGENCE_ALPHA = 1e-6
# Overconfidence requires a mean NEES that is both significant and above this multiple of its
# expected value. The ratio is the project's heuristic allowance for linearization error.
OVERCONFIDENCE_ALPHA, OVERCONFIDENCE_RATIO = 0.001, 1.25


def sample_priors_and_bearings(
    scene: Scene, seed: int, sample: Sample
) -> tuple[FloatArray, FloatArray]:
    """Sample each run's prior mean and its noisy bearings in radians."""
    state_size = len(scene.state)
    draws = np.empty((len(sample.runs), state_size + len(scene.times)))
    for run, row in zip(sample.runs, draws, strict=True):
        create_generator(seed, sample.purpose, sample.repeat, run).standard_normal(out=row)
    true_bearings = compute_bearings(scene.compute_offsets(scene.state))
    return scene.prior + scene.prior_sigmas * draws[
        :, :state_size
    ], true_bearings + scene.sigma * draws[:, state_size:]


def compute_nees(errors: FloatArray, covariances: FloatArray) -> FloatArray:
    """Return the normalized estimation error squared (NEES), e'·P⁻¹·e, of each error."""
    # Diagonal loading: with very precise bearings, rounding can make a covariance singular.
    regularized = covariances * (1 + 1e-13 * np.eye(errors.shape[-1]))
    return np.sum(errors * np.linalg.solve(regularized, errors[..., None])[..., 0], axis=-1)


def run_monte_carlo(
    lesson: Lesson, workers: Workers, progress: Callable[[float], None] | None = None
) -> MonteCarlo:
    """Run `simulation.runs` tracks, each with independent bearing noise and prior error."""
    scene, runs = Scene.from_lesson(lesson), lesson.simulation.runs
    bearing_count, state_size = len(scene.times), len(scene.state)
    reported_indices = np.unique(
        np.ceil(np.linspace(0, bearing_count, REPORTED_TIME_COUNT + 1)[1:]).astype(int) - 1
    )
    batches = _split_runs(runs, max(1, BEARINGS_PER_BATCH // bearing_count))
    totals = np.zeros((4, len(reported_indices)))
    batches_per_update = BATCHES_PER_PROGRESS_UPDATE * workers.count
    for start in range(0, len(batches), batches_per_update):
        for sums in workers.map(
            partial(_run_ekf_batch, lesson, reported_indices),
            batches[start : start + batches_per_update],
        ):
            totals += sums
        if progress:
            progress(min(1, (start + batches_per_update) / len(batches)))
    map_runs = min(runs, lesson.simulation.map_runs)
    batches = _split_runs(map_runs, MAP_RUNS_PER_BATCH)
    map_sums = dict(workers.map_unordered(partial(_run_map_batch, lesson), batches, holds_gil=True))
    mean_squared_error, variance, nees, _ = totals / runs
    return MonteCarlo(
        times_s=scene.times[reported_indices].tolist(),
        rms_error_km=np.sqrt(mean_squared_error).tolist(),
        sigma_km=np.sqrt(variance).tolist(),
        nees=nees.tolist(),
        ekf=_summarize_accuracy(totals[:, -1], runs, state_size),
        batch_map=_summarize_accuracy(
            np.sum([map_sums[k] for k in sorted(map_sums)], axis=0), map_runs, state_size
        ),
    )


def _split_runs(runs: int, batch_size: int) -> list[range]:
    return [range(runs)[start : start + batch_size] for start in range(0, runs, batch_size)]


def _run_ekf_batch(
    lesson: Lesson, reported_indices: np.ndarray, runs: range, workers: Workers
) -> FloatArray:
    """Return the EKF's summed error statistics, with a column per reported time."""
    workers.raise_if_cancelled()
    scene = Scene.from_lesson(lesson)
    priors, bearings = sample_priors_and_bearings(
        scene, lesson.simulation.seed, Sample(Purpose.EVALUATION, runs)
    )
    P, q = np.diag(scene.prior_sigmas**2), lesson.tracker.process_noise
    means, covariances, *_ = filter_tracks(
        scene.times, scene.observer, bearings, priors, P, scene.sigma**2, q
    )
    return _sum_error_statistics(
        means[:, reported_indices] - scene.F[reported_indices] @ scene.state,
        covariances[:, reported_indices],
    )


def _run_map_batch(lesson: Lesson, runs: range, workers: Workers) -> FloatArray:
    """Return batch MAP's summed error statistics, on the same samples as the EKF."""
    workers.raise_if_cancelled()
    scene = Scene.from_lesson(lesson)
    priors, bearings = sample_priors_and_bearings(
        scene, lesson.simulation.seed, Sample(Purpose.EVALUATION, runs)
    )
    P, sigmas = np.diag(scene.prior_sigmas**2), np.full(len(scene.times), scene.sigma)
    fits = (
        estimate_batch_map(Observations(scene.times, scene.observer, measured, sigmas), prior, P)
        for prior, measured in zip(priors, bearings, strict=True)
    )
    means, covariances, _ = map(np.array, zip(*fits, strict=True))
    return _sum_error_statistics(means - scene.F[-1] @ scene.state, covariances)


def _sum_error_statistics(errors: FloatArray, covariances: FloatArray) -> FloatArray:
    """Sum the squared position error, position variance, NEES and divergences over runs."""
    nees = compute_nees(errors, covariances)
    diverged = ~(nees < _compute_chi_squared_threshold(errors.shape[-1], DIVERGENCE_ALPHA))
    squared_errors = np.sum(errors[..., :2] ** 2, axis=-1)
    return np.array([squared_errors, compute_position_sigma(covariances) ** 2, nees, diverged]).sum(
        axis=1
    )


def _compute_chi_squared_threshold(degrees_of_freedom: int, alpha: float) -> float:
    return float(chdtri(degrees_of_freedom, alpha))


def _summarize_accuracy(totals: FloatArray, runs: int, state_size: int) -> Accuracy:
    mean_squared_error, variance, nees, _ = totals / runs
    max_nees = max(
        _compute_chi_squared_threshold(state_size * runs, OVERCONFIDENCE_ALPHA) / runs,
        OVERCONFIDENCE_RATIO * state_size,
    )
    return Accuracy(
        runs=runs,
        rms_error_km=np.sqrt(mean_squared_error),
        sigma_km=np.sqrt(variance),
        nees=nees,
        ideal_nees=state_size,
        diverged=int(totals[3]),
        overconfident=not nees <= max_nees,
    )
