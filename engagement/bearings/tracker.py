"""The public API of the bearings-only extended Kalman filter (EKF)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engagement.bearings import input_validation
from engagement.bearings.ekf import filter_tracks
from tuner.runtime.array_validation import to_covariance_matrix, to_finite_array, to_finite_float
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.diagnostics import (
    FAMILYWISE_ERROR_RATE,
    Diagnostics,
    compute_diagnostics,
)
from tuner.statespace.hypothesis_tests import compute_nis_p_value

MAX_FIRST_TIME_S = 1e8  # Three years. A later first time is taken for an absolute timestamp.


class Ellipse(NamedTuple):
    """A one-sigma error ellipse.

    Attributes
    ----------
    major_km, minor_km : float
        The semi-axes.
    bearing_deg : float
        The bearing of the major axis, in [0°, 180°).
    """

    major_km: float
    minor_km: float
    bearing_deg: float


@dataclass(frozen=True, eq=False)
class Track:
    """The EKF's output after each bearing. It unpacks as `(means, covariances, gains)`.

    Attributes
    ----------
    means, covariances : ndarray
        The posterior, indexed [bearing, state] and [bearing, state, state].
    gains : ndarray
        The Kalman gains per radian, indexed [bearing, state].
    innovations_deg : ndarray
        The measured minus the predicted bearing. NaN at a missing bearing.
    nis : ndarray
        The normalized innovation squared (NIS). NaN at a missing bearing.
    """

    means: FloatArray
    covariances: FloatArray
    gains: FloatArray
    innovations_deg: FloatArray
    nis: FloatArray

    def __iter__(self) -> Iterator[FloatArray]:
        return iter((self.means, self.covariances, self.gains))

    def __repr__(self) -> str:
        north, east = self.means[-1, :2]
        return (
            f"The track ends at north {north:.5g} km, east {east:.5g} km, with a position sigma of "
            f"{self.position_sigma_km[-1]:.3g} km. {self.conclusion}"
        )

    @property
    def position_sigma_km(self) -> FloatArray:
        """√tr P over position, after each bearing."""
        return compute_position_sigma(self.covariances)

    @property
    def missing(self) -> int:
        """The number of bearings that were NaN or masked."""
        return int(np.isnan(self.nis).sum())

    @property
    def consistent(self) -> bool:
        """Whether the summed NIS passes a one-sided chi-squared test at the 1% level."""
        observed_count = len(self.nis) - self.missing
        return (
            not observed_count
            or compute_nis_p_value(np.nansum(self.nis), observed_count) >= FAMILYWISE_ERROR_RATE
        )

    @property
    def diagnostics(self) -> Diagnostics:
        """Tests of the innovations' whiteness, bias and tails, as well as of their NIS."""
        standardized = np.copysign(np.sqrt(self.nis), self.innovations_deg)
        return compute_diagnostics(standardized[:, None], names=["bearing"])

    @property
    def conclusion(self) -> str:
        """A text summary of the NIS consistency test."""
        if not (observed_count := len(self.nis) - self.missing):
            return "Every bearing is missing, so this is only the prior."
        missing_note = (
            f" Missing bearings, predicted through: {self.missing}." if self.missing else ""
        )
        mean_nis = np.nanmean(self.nis)
        nis = f"mean NIS {mean_nis:.3g} over {observed_count} bearings, where 1 is expected"
        if self.consistent:
            return f"The bearings are consistent with the filter ({nis}).{missing_note}"
        return (
            f"The bearings are not consistent with the filter ({nis}), so its sigma is too small. "
            f"Check the prior, sigma_deg, and that positions are [north, east] in km.{missing_note}"
        )


class Update(NamedTuple):
    """The result of `update`.

    Attributes
    ----------
    mean, covariance : ndarray
        The posterior.
    gain : ndarray
        The Kalman gain per radian.
    ellipse : Ellipse
        The one-sigma error ellipse of the posterior position.
    """

    mean: FloatArray
    covariance: FloatArray
    gain: FloatArray
    ellipse: Ellipse


def compute_position_sigma(covariances: FloatArray) -> FloatArray:
    """Return √tr P over position, for one covariance or a stack."""
    return np.sqrt(covariances[..., 0, 0] + covariances[..., 1, 1])


def error_ellipse(covariance: ArrayLike) -> Ellipse:
    """Return the one-sigma error ellipse, by eigendecomposition of the position block.

    Parameters
    ----------
    covariance : array_like
        A 2 x 2 or 4 x 4 covariance whose first two states are [N, E] in km.

    Returns
    -------
    Ellipse
        The semi-axes and the bearing of the major axis.

    Raises
    ------
    InputError
        If `covariance` has another shape or a non-finite entry, or its position block is not
        symmetric and positive semidefinite.

    Examples
    --------
    >>> error_ellipse([[1, 0], [0, 9]])
    Ellipse(major_km=3.0, minor_km=1.0, bearing_deg=90.0)
    """
    P = to_finite_array("covariance", covariance)
    if P.shape not in ((2, 2), (4, 4)):
        raise InputError(f"covariance must be 2 x 2 or 4 x 4; its shape is {P.shape}")
    (minor, major), eigenvectors = np.linalg.eigh(to_covariance_matrix("covariance", P[:2, :2]))
    bearing = math.degrees(math.atan2(eigenvectors[1, 1], eigenvectors[0, 1])) % 180
    return Ellipse(math.sqrt(major), math.sqrt(max(minor, 0)), bearing)


def track(
    times_s: ArrayLike,
    observer_km: ArrayLike,
    bearings_deg: ArrayLike,
    *,
    mean: ArrayLike,
    covariance: ArrayLike,
    sigma_deg: ArrayLike,
    process_noise: float = 0.0,
) -> Track:
    """Estimate an emitter's state from bearings with an extended Kalman filter.

    The covariance update uses the Joseph form, and innovations are wrapped to [-180°, 180°).

    Parameters
    ----------
    times_s : array_like
        Nondecreasing times since the prior, as seconds or durations. Spacing may be uneven.
    observer_km : array_like
        The observer's [N, E] at each time.
    bearings_deg : array_like
        Bearings, clockwise from north. A NaN or masked bearing skips the measurement update.
    mean : array_like
        The prior mean at t = 0: [N, E] in km for a fixed emitter, or [N, E, v_N, v_E] in km and
        km/s for a moving one.
    covariance : array_like
        The prior covariance, symmetric and positive definite.
    sigma_deg : float or array_like
        The standard deviation of all bearings, or of each.
    process_noise : float, default 0
        The spectral density of white noise on acceleration in km²/s³ for a moving emitter, or on
        velocity in km²/s for a fixed one.

    Returns
    -------
    Track
        The posterior, gain and innovation after each bearing.

    Raises
    ------
    InputError
        If an argument has an invalid shape or value, the estimate coincides with the observer, or
        rounding makes a variance negative.

    Examples
    --------
    >>> prior = {"mean": [30, 40], "covariance": [[16, 0], [0, 16]], "sigma_deg": 1}
    >>> result = track([0, 60, 120], [[0, 0], [-8, 8], [-17, 17]], [52, math.nan, 26], **prior)
    >>> result.means[-1].round(2).tolist(), result.missing, result.consistent
    ([31.37, 40.43], 1, True)
    """
    times, observer, bearings, sigmas = input_validation.validate_observations(
        times_s, observer_km, bearings_deg, sigma_deg
    )
    x, P = input_validation.validate_prior(mean, covariance)
    if (q := to_finite_float("process_noise", process_noise)) < 0:
        raise InputError(f"process_noise is {q:g}, and must be at least 0")
    if times[0] > MAX_FIRST_TIME_S and (len(x) == 4 or q):
        raise InputError(f"times_s starts at {times[0]:.0f} s. {input_validation.TIME_ORIGIN_HINT}")
    filtered = filter_tracks(times, observer, bearings[None], x[None], P, sigmas**2, q)
    means, covariances, gains, innovations, nis = (values[0] for values in filtered)
    variances = covariances.diagonal(0, 1, 2)
    if not (variances.min() >= 0 and math.isfinite(means[-1, 0] + variances[-1, 0])):
        k = int(np.argmin(np.all((variances >= 0) & np.isfinite(variances), axis=1)))
        cause = "the estimate is on top of the observer, where a bearing is undefined"
        if not np.isnan(means[k, 0]):
            cause = (
                "rounding made a variance negative: the prior is too wide by then. "
                f"{input_validation.TIME_ORIGIN_HINT}"
            )
        raise InputError(f"at t = {times[k]:g} s {cause}")
    return Track(means, covariances, gains, np.degrees(innovations), nis)


def update(
    observer_km: ArrayLike,
    bearing_deg: float,
    *,
    mean: ArrayLike,
    covariance: ArrayLike,
    sigma_deg: float,
) -> Update:
    """Apply one measurement update of the extended Kalman filter.

    Parameters
    ----------
    observer_km : array_like
        The observer's [N, E].
    bearing_deg : float
        The measured bearing, clockwise from north.
    mean, covariance : array_like
        The prior, as in `track`.
    sigma_deg : float
        The standard deviation of the bearing.

    Returns
    -------
    Update
        The posterior, the gain and the error ellipse.

    Raises
    ------
    InputError
        If an argument has an invalid shape or value, or `mean` coincides with the observer.

    Examples
    --------
    >>> after = update([0, 0], 52, mean=[30, 40], covariance=[[16, 0], [0, 16]], sigma_deg=1)
    >>> after.mean.round(2).tolist()
    [30.75, 39.44]
    """
    observer = to_finite_array("observer_km", observer_km)[None]
    bearing = to_finite_float("bearing_deg", bearing_deg)
    x, P, K = track([0], observer, [bearing], mean=mean, covariance=covariance, sigma_deg=sigma_deg)
    return Update(x[0], P[0], K[0], error_ellipse(P[0]))
