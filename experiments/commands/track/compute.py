"""The `track` command: the EKF on a bearings-only scenario."""

from functools import partial

import numpy as np

from engagement.bearings import tracker
from engagement.bearings.monte_carlo import run_monte_carlo, sample_priors_and_bearings
from engagement.bearings.observability import compute_cramer_rao_bounds, find_ghost_tracks
from engagement.bearings.scene import Scene, compute_bearings, compute_exposure_s
from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.track.result import TrackResult
from experiments.config.schema import LessonConfig
from tuner.runtime.random_streams import Purpose, Sample


def prepare_study(config: LessonConfig) -> PreparedStudy:
    """Return the study that tracks the emitter and computes the route's observability."""
    Scene.from_lesson(config)  # Rejects a route over the emitter before any directory is created.
    return PreparedStudy(config, partial(compute_track, config))


def compute_track(config: LessonConfig, context: CommandContext) -> TrackResult:
    """Run the EKF on the scenario, and compute its bounds, ghost tracks and Monte Carlo errors."""
    rows = slice(-1 if context.headline_only else None, None)
    scene, sampling = Scene.from_lesson(config), config.simulation
    offsets = scene.compute_offsets(scene.state)
    measured_bearings = (
        sample_priors_and_bearings(scene, sampling.seed, Sample(Purpose.EVALUATION, range(1)))[1][0]
        if sampling.noisy
        else compute_bearings(offsets)
    )
    filtered = tracker.track(
        scene.times,
        scene.observer,
        np.degrees(measured_bearings),
        mean=scene.prior,
        covariance=np.diag(scene.prior_sigmas**2),
        sigma_deg=config.bearings.sigma_deg,
        process_noise=config.tracker.process_noise,
    )
    emitter = scene.observer + offsets
    monte_carlo_result = None
    if sampling.runs:
        monte_carlo_result = run_monte_carlo(
            config, context.workers, context.begin_stage("Monte Carlo")
        )
    return TrackResult(
        config=config,
        position_sigma_km=filtered.position_sigma_km[-1],
        position_error_km=np.linalg.norm(filtered.means[-1, :2] - emitter[-1]),
        exposure_s=round(compute_exposure_s(config)),
        ellipse_km=tracker.error_ellipse(filtered.covariances[-1])[:2],
        times_s=scene.times[rows].tolist(),
        observer_km=scene.observer[rows].tolist(),
        emitter_km=emitter[rows].tolist(),
        means=filtered.means[rows].tolist(),
        covariances=filtered.covariances[rows].tolist(),
        bounds=compute_cramer_rao_bounds(scene, config.tracker.process_noise, rows),
        ghosts=find_ghost_tracks(scene, config.route, rows),
        monte_carlo=monte_carlo_result,
        consistent=filtered.consistent,
        notes=[] if filtered.consistent else [filtered.conclusion],
    )
