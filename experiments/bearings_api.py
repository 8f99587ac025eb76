"""Bearings-only tracking of user data: the filter's track, the batch estimate and residuals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from engagement.bearings import input_validation, tracker
from engagement.bearings.batch import estimate_batch_map, estimate_pseudolinear_state
from engagement.bearings.scene import compute_bearings, compute_offsets
from engagement.kernel.trigonometry import wrap_angle
from experiments.commands.track.report import (
    CONTROL_COLOR,
    EMITTER_COLOR,
    OBSERVER_COLOR,
    configure_map_axes,
    draw_bearings,
    draw_ellipse,
    draw_estimate,
)
from experiments.views.display import Displayable
from experiments.views.page import Chart, Page
from experiments.views.table import Table
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statistics.confidence_intervals import format_number

DISCREPANCY_THRESHOLD = 3  # Standard deviations.


@dataclass(frozen=True, repr=False, eq=False)
class BearingsResult(Displayable):
    """The filter's `track`, and the batch estimate of the state at the last time."""

    observations: input_validation.Observations
    track: tracker.Track
    batch_mean: FloatArray
    batch_covariance: FloatArray
    batch_residuals_deg: FloatArray

    def page(self) -> Page:
        """Return both estimates, the filter's consistency verdict, and the figure."""
        final_estimates = {
            "filter": (
                self.track.means[-1],
                self.track.covariances[-1],
                self.track.innovations_deg,
            ),
            "batch": (self.batch_mean, self.batch_covariance, self.batch_residuals_deg),
        }
        rows = [
            {
                "estimate": name,
                "north_km": float(x[0]),
                "east_km": float(x[1]),
                "position_sigma_km": float(tracker.compute_position_sigma(P)),
                "rms_residual_deg": float(np.sqrt(np.nanmean(residuals**2))),
            }
            for name, (x, P, residuals) in final_estimates.items()
        ]
        separation_km = float(np.linalg.norm(self.track.means[-1, :2] - self.batch_mean[:2]))
        is_discrepant = separation_km > DISCREPANCY_THRESHOLD * self.track.position_sigma_km[-1]
        summary = [
            self.track.conclusion,
            f"The batch estimate, which depends less on the prior, is "
            f"{format_number(separation_km)} km from the "
            f"filter's{', which is more than the sigma allows' if is_discrepant else ''}.",
        ]
        if (
            np.nanmean((np.radians(self.batch_residuals_deg) / self.observations.sigmas) ** 2)
            > DISCREPANCY_THRESHOLD**2
        ):
            summary.append(
                "The batch estimate does not fit the bearings either, so check the data first."
            )
        data = {
            "time_s": self.observations.times,
            "north_km": self.track.means[:, 0],
            "east_km": self.track.means[:, 1],
            "innovation_deg": self.track.innovations_deg,
            "nis": self.track.nis,
            "batch_residual_deg": self.batch_residuals_deg,
        }
        chart = Chart("track", "The track, and its residuals.", data, self._draw, (9.4, 4.8))
        return Page(
            "Bearings-only track", summary, [Table("estimates", "At the last time.", rows)], [chart]
        )

    def _draw(self, figure: Any) -> None:
        map_axes, residual_axes = figure.create_panels(2, 2)
        times, observer, bearings, sigmas = (
            column[~np.isnan(self.observations.bearings)] for column in self.observations
        )
        ray_length = 1.3 * np.linalg.norm(self.batch_mean[:2] - observer, axis=1, keepdims=True)
        draw_bearings(
            map_axes, observer, ray_length * np.column_stack([np.cos(bearings), np.sin(bearings)])
        )
        map_axes.plot(observer[:, 1], observer[:, 0], "-.", color=OBSERVER_COLOR, label="observer")
        draw_estimate(map_axes, self.track.means)
        draw_ellipse(
            map_axes, self.track.means[-1], self.track.covariances[-1], color=CONTROL_COLOR
        )
        marker_style = {
            "marker": "o",
            "color": CONTROL_COLOR,
            "markersize": 7,
            "linestyle": "",
            "zorder": 6,
        }
        map_axes.plot(*self.track.means[-1, 1::-1], label="filter, at the end", **marker_style)
        map_axes.plot(
            *self.batch_mean[1::-1],
            label="batch",
            **marker_style | {"marker": "X", "color": EMITTER_COLOR},
        )
        draw_ellipse(map_axes, self.batch_mean, self.batch_covariance, color=EMITTER_COLOR)
        configure_map_axes(map_axes)
        band = 2 * np.degrees(sigmas)
        residual_axes.fill_between(
            times, -band, band, color="0.88", step="mid", label="bearing noise, 2σ"
        )
        residual_axes.plot(
            self.observations.times,
            self.track.innovations_deg,
            "o",
            color=CONTROL_COLOR,
            markersize=3,
        )
        residual_axes.plot(
            self.observations.times, self.batch_residuals_deg, "x", color=EMITTER_COLOR
        )
        residual_axes.set(xlabel="time (s)", ylabel="measured bearing minus predicted (°)")
        figure.add_legend()


def track_bearings(
    times_s: ArrayLike,
    observer_km: ArrayLike,
    bearings_deg: ArrayLike,
    *,
    mean: ArrayLike,
    covariance: ArrayLike,
    sigma_deg: ArrayLike,
    process_noise: float = 0.0,
) -> BearingsResult:
    """Track an emitter with `engagement.bearings.track`, and compare it with a batch estimate.

    The batch estimate is the maximum a posteriori track without process noise, fitted to all
    bearings at once.

    Parameters
    ----------
    times_s : array_like
        The time of each bearing.
    observer_km : array_like
        The observer's [north, east] position at each time.
    bearings_deg : array_like
        The measured bearings, clockwise from north. NaN marks a missing one.
    mean, covariance : array_like
        The prior of the emitter's state, as for `engagement.bearings.track`.
    sigma_deg : array_like
        The standard deviation of the bearing noise: one value, or one for each bearing.
    process_noise : float
        The filter's process noise, as for `engagement.bearings.track`.

    Returns
    -------
    BearingsResult
        Both estimates and their residuals, which can be printed and plotted.

    Raises
    ------
    InputError
        If an argument is invalid, or every bearing is missing.

    >>> prior = {"mean": [30, 40], "covariance": [[16, 0], [0, 16]], "sigma_deg": 1}
    >>> result = track_bearings([0, 60, 120], [[0, 0], [-8, 8], [-17, 17]], [52, 40, 26], **prior)
    >>> result.track.consistent, result.batch_mean.round().tolist()
    (True, [31.0, 41.0])
    """
    prior_and_noise = {"mean": mean, "covariance": covariance, "sigma_deg": sigma_deg}
    track = tracker.track(
        times_s, observer_km, bearings_deg, process_noise=process_noise, **prior_and_noise
    )
    observations, (x, P) = (
        input_validation.validate_observations(times_s, observer_km, bearings_deg, sigma_deg),
        input_validation.validate_prior(mean, covariance),
    )
    if track.missing == len(observations.times):
        raise InputError("every bearing is missing, so there is nothing to fit")
    final_state, final_covariance, initial_state = estimate_batch_map(
        observations, x, P, [estimate_pseudolinear_state(observations, len(x))]
    )
    residuals = wrap_angle(
        observations.bearings
        - compute_bearings(
            compute_offsets(initial_state, observations.times, observations.observer)
        )
    )
    return BearingsResult(observations, track, final_state, final_covariance, np.degrees(residuals))
