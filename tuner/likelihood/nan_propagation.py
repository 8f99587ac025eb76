"""Distinguishes a NaN that propagates through a user's filter from a sensor that stops early.

Both leave NaN residuals until the end of the series. A filter that knows that measurements are
missing skips its updates, so its innovation variance grows or is left stale. A filter with a NaN
state keeps updating, so that variance continues as before, or becomes NaN one step later.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.space.search_space import SearchSpace
from tuner.statespace.innovations import Innovations

MIN_TAIL_STEPS = 3
MAX_CORNERS = 4
MIN_TREND_STEPS = 8
MIN_GROWTH = 0.05  # Of the log variance, beyond its earlier range and trend.
ROUNDING = 1e-12


class NanTail(NamedTuple):
    """NaN residuals from `step` to the end, with no evidence that updates were skipped.

    `is_propagated` is false if the evidence is insufficient to reject the series.
    """

    step: int
    channel: int
    is_propagated: bool


def find_nan_tail(run: Innovations) -> NanTail | None:
    """Return the earliest suspect tail of any channel. None and masked residuals are exempt."""
    if run.unmarked_nans is None:
        return None
    missing, tails = np.isnan(run.residuals), []
    starts = np.where(missing.all(axis=0), 0, run.steps - missing[::-1].argmin(axis=0))
    affects_all_channels = starts.max() <= run.steps - MIN_TAIL_STEPS
    for channel, start in enumerate(starts.tolist()):
        steps = start + np.flatnonzero(run.unmarked_nans[start:, channel])
        if len(steps) < MIN_TAIL_STEPS:
            continue
        variances = run.residual_covariances[:, channel, channel]
        before, after = variances[~missing[:, channel]], variances[steps]
        if _has_skipped_updates(before, after):
            continue
        if affects_all_channels and start >= starts.max() - 1:
            tails.append(NanTail(int(steps[0]), channel, True))
        elif len(before) and not (np.diff(after) > ROUNDING * after[0]).any():
            # Other sensors may bound this variance, so any increase counts as a skipped update.
            is_updated = after[-1] < after[0] or np.isnan(after[1:]).all()
            tails.append(NanTail(int(steps[0]), channel, bool(is_updated)))
    return min(tails, key=lambda tail: (not tail.is_propagated, tail.step), default=None)


def check_nan_tail(
    tail: NanTail,
    measurement_count: int,
    space: SearchSpace,
    evaluate: Callable[[FloatArray], Innovations | None],
    location: str,
) -> None:
    """Raise `InputError` unless another candidate explains `tail`.

    A candidate with more than `measurement_count` residuals shows that the first one diverged,
    which fails only that candidate.
    """
    for row in _generate_candidates(space):
        run = evaluate(row)
        if run is None or run.available_measurement_count < measurement_count:
            continue
        if (
            run.available_measurement_count > measurement_count
            or (other := find_nan_tail(run)) is None
        ):
            return
        tail = other if other.is_propagated else tail
    if tail.is_propagated:
        raise InputError(
            f"{location}the residuals of channel {tail.channel} are NaN from step {tail.step} to "
            "the end for every candidate tried, and the covariances show no skipped update. A NaN "
            f"at step {tail.step} has probably propagated into the filter's state: skip the update "
            "where a measurement is NaN, and give None as its residual. If the sensor really "
            "stops there, give None for the remaining residuals, or mask them"
        )


@np.errstate(all="ignore")
def _has_skipped_updates(before: FloatArray, after: FloatArray) -> bool:
    """Classify a channel's variances at its measurements (`before`) and in its tail (`after`)."""
    if not np.isfinite(after[1:]).any():
        return not np.isfinite(after[0])
    if not len(before):
        return False
    if (after == after[0]).all():  # Stale or a placeholder, unless it had already converged.
        return bool(np.ptp([*before[-2:], after[0]]) > 1e3 * ROUNDING * before[-1])
    recent = np.log(before[len(before) // 2 :])
    if len(before) < MIN_TREND_STEPS:
        return bool(np.nanmedian(after) > 2 * before.max())
    # A variance that is still converging from below grows with updates too, so extrapolate it.
    earlier, later = map(np.median, np.array_split(recent, 2))
    is_converging = np.mean(np.diff(recent) > 0) > 0.75
    trend = is_converging * max(later - earlier, 0) * (1 + len(after) / len(recent))
    # Updates keep returning the variance to its earlier range, even if steps are uneven.
    lower_quartile = np.log(np.nanquantile(after[1:], 0.25))
    return bool(lower_quartile > np.quantile(recent, 0.7) + trend + MIN_GROWTH)


def _generate_candidates(space: SearchSpace) -> Iterator[FloatArray]:
    """Yield the centre, then points near corners, where variances converge most slowly."""
    size = len(space.baseline)
    corners = 0.95 - 0.9 * np.eye(min(size, MAX_CORNERS), size)
    yield from space.from_unit_cube(np.vstack([np.full(size, 0.5), corners, 1 - corners[:1]]))
