"""Validation of the bearings-only filter's arguments."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engagement.bearings.parameters import MAX_BEARINGS
from tuner.runtime.array_validation import (
    MAX_MAGNITUDE,
    check_max_length,
    check_nondecreasing,
    to_covariance_matrix,
    to_finite_array,
    to_float_array,
    to_positive_float,
    to_seconds,
)
from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError

TIME_ORIGIN_HINT = "Times count in seconds from the prior, which holds at t = 0: subtract its time"


class Observations(NamedTuple):
    """One row per bearing, in s, km and radians. A missing bearing is NaN."""

    times: FloatArray
    observer: FloatArray
    bearings: FloatArray
    sigmas: FloatArray


def validate_prior(mean: ArrayLike, covariance: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Validate and return a state of 2 or 4 entries and its covariance."""
    x = to_finite_array("mean", mean)
    if x.shape not in ((2,), (4,)):
        raise InputError(f"mean has shape {x.shape}, and must be [N, E] or [N, E, v_N, v_E]")
    P = to_finite_array("covariance", covariance)
    if P.ndim != 2:
        raise InputError(f"covariance has shape {P.shape}, and must be {len(x)} x {len(x)}")
    return x, to_covariance_matrix("covariance", P, len(x), definite=True)


def validate_observations(
    times_s: ArrayLike, observer_km: ArrayLike, bearings_deg: ArrayLike, sigma_deg: ArrayLike
) -> Observations:
    """Validate observations at nondecreasing times. Missing bearings need no position or sigma."""
    check_max_length(MAX_BEARINGS, "bearings_deg", bearings_deg, "bearings")
    times, has_dates = to_seconds("times_s", times_s)
    if has_dates:
        raise InputError(f"times_s holds dates. {TIME_ORIGIN_HINT}")
    bearings = to_float_array("bearings_deg", bearings_deg)
    observer, sigmas = (
        to_float_array("observer_km", observer_km),
        to_float_array("sigma_deg", sigma_deg),
    )
    if times.ndim != 1 or not len(times):
        raise InputError(
            f"times_s has shape {times.shape}, and must be a list of at least one time"
        )
    if bearings.shape != times.shape or observer.shape != (len(times), 2):
        raise InputError(
            f"lengths do not match: {len(times)} times_s need as many bearings_deg and [N, E] rows "
            f"of observer_km, whose shapes are {bearings.shape} and {observer.shape}"
        )
    missing = np.isnan(bearings)
    to_finite_array("bearings_deg", bearings, missing)
    to_finite_array("observer_km", observer, missing[:, None])
    if not sigmas.ndim:
        sigmas = np.full(len(times), to_positive_float("sigma_deg", sigmas))
    elif sigmas.shape != times.shape:
        raise InputError(
            f"sigma_deg has shape {sigmas.shape}, and must be a scalar or "
            f"have one for each bearing: shape {times.shape}"
        )
    elif len(
        invalid := np.flatnonzero(
            ~((sigmas > 1 / MAX_MAGNITUDE) & (sigmas < MAX_MAGNITUDE) | missing)
        )
    ):
        to_positive_float(f"sigma_deg[{invalid[0]}]", sigmas[invalid[0]])
    if times[0] < 0:
        raise InputError(f"times_s starts at {times[0]:g} s, before the prior at t = 0")
    check_nondecreasing("times_s", times, " s")
    return Observations(times, observer, np.radians(bearings), np.radians(sigmas))
