"""Effective ranges and effective area, from curves of mean miss against range."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tuner.runtime.arrays import FloatArray
from tuner.runtime.records import FloatOrInf, FloatOrNan, Record
from tuner.statistics.confidence_intervals import Interval

Span = tuple[float, float]


class EffectiveRange(Record):
    """The launch ranges at which the mean miss is under the kill radius.

    `min_km` and `max_km` bound the longest contiguous interval (the farther, in a tie), and are
    None if there is none. If the grid or the time limit censors a bound, `open_ended` is set and
    that bound is None. Their 95% intervals are the project's heuristic: the extremes over counting
    all undecided ranges as effective or as ineffective. They include 0 if there may be no effective
    range.
    """

    min_km: float | None
    max_km: float | None
    min_ci_km: Span | None = None
    max_ci_km: Span | None = None
    intervals_km: list[Span]
    open_ended: bool
    looked_to_km: float | None = None
    not_finite: int = 0
    cut_off: int = 0

    @property
    def minimum(self) -> Interval:
        """`min_km` with its confidence interval."""
        return Interval.from_bounds(self.min_km, self.min_ci_km)

    @property
    def maximum(self) -> Interval:
        """`max_km` with its confidence interval."""
        return Interval.from_bounds(self.max_km, self.max_ci_km)


class Curve(EffectiveRange):
    """Mean miss against range for one factor set, with its effective ranges."""

    range_km: list[float]
    mean_miss_m: list[FloatOrInf]
    margin_m: list[FloatOrNan]  # Half-width of the mean's 95% interval; NaN with too few runs.
    runs: list[int] = []
    # Statistics of the first `simulation.runs` runs, common to all ranges and factor sets.
    paired_miss_m: list[FloatOrNan] = []  # NaN if a run reached the time limit.
    spread_m: list[tuple[FloatOrInf, FloatOrInf]] = []  # The 10th and 90th percentiles.


def find_true_spans(effective: np.ndarray) -> list[tuple[int, int]]:
    """Return (first, last) indices of each contiguous True span, sorted by length, then start."""
    edges = np.flatnonzero(np.diff(effective, prepend=False, append=False)).tolist()
    spans = zip(edges[::2], (edge - 1 for edge in edges[1::2]), strict=True)
    return sorted(spans, key=lambda span: span[1] - span[0])


def find_effective_range(
    range_km: FloatArray, effective: np.ndarray, unknown: ArrayLike = False
) -> EffectiveRange:
    """Find the effective intervals on a uniform grid. `unknown` masks censored ranges."""
    spans, censored = find_true_spans(effective), np.flatnonzero(unknown)
    bounds: list[float | None] = [None, None]
    if spans:
        first, last = spans[-1]
        # A censored range may extend this interval, or start a longer one elsewhere.
        if not len(censored) or censored[0] == last + 1:
            bounds[0] = range_km[first]
        if not len(censored) and last + 1 < len(range_km):
            bounds[1] = range_km[last]
    return EffectiveRange(
        min_km=bounds[0],
        max_km=bounds[1],
        intervals_km=[(range_km[start], range_km[end]) for start, end in sorted(spans)],
        open_ended=bool(len(censored) or spans) and bounds[1] is None,
        looked_to_km=range_km[-1],
    )


def add_confidence_intervals(
    reach: EffectiveRange, surely: EffectiveRange, possibly: EffectiveRange
) -> EffectiveRange:
    """Return `reach` with intervals that span its pessimistic and optimistic estimates."""
    estimates = (reach, surely, possibly)
    if any(estimate.open_ended for estimate in estimates):
        return reach
    lows, highs = ([getattr(r, end) or 0.0 for r in estimates] for end in ("min_km", "max_km"))
    intervals = {"min_ci_km": (min(lows), max(lows)), "max_ci_km": (min(highs), max(highs))}
    return reach.model_copy(update=intervals)


def extend_to_full_circle(
    headings_deg: Sequence[float], full_circle: bool
) -> tuple[FloatArray, list[int]]:
    """Extend the headings to 360°, and return them with each one's index in `headings_deg`."""
    indices = list(range(len(headings_deg)))
    if full_circle:
        return np.append(headings_deg, 360.0), [*indices, 0]
    mirrored = [k for k in reversed(indices) if headings_deg[k] < 180]
    return np.append(headings_deg, [360 - headings_deg[k] for k in mirrored]), indices + mirrored


def integrate_over_headings(
    headings_deg: Sequence[float], values: ArrayLike, full_circle: bool
) -> FloatArray:
    """Integrate `values`, indexed by heading, over 360° with the trapezoidal rule."""
    angles, indices = extend_to_full_circle(headings_deg, full_circle)
    return np.asarray(np.trapezoid(np.asarray(values)[indices], np.radians(angles), axis=0))


def compute_effective_area_km2(
    headings_deg: Sequence[float], reaches: Sequence[EffectiveRange], full_circle: bool
) -> Interval:
    """Return the effective area: (max² - min²) / 2, integrated over heading.

    A heading with no effective range contributes 0, and an open-ended one makes the area NaN. The
    interval is the project's heuristic: every heading at its narrowest, then at its widest.
    """

    def compute_sector_area(outer: float, inner: float) -> float:
        return float(np.maximum(outer**2 - inner**2, 0)) / 2

    def compute_sector_bounds(reach: EffectiveRange) -> list[float]:
        if reach.open_ended:
            return [np.nan] * 3
        outer, inner = reach.maximum, reach.minimum
        return [
            compute_sector_area(reach.max_km or 0, reach.min_km or 0),
            compute_sector_area(outer.low, inner.high),
            compute_sector_area(outer.high, inner.low),
        ]

    value, low, high = integrate_over_headings(
        headings_deg, list(map(compute_sector_bounds, reaches)), full_circle
    )
    return Interval(value=value, low=low, high=high)
