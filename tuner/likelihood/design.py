"""The candidates of a survey about a local maximum of the likelihood."""

import math

import numpy as np
from numpy.typing import NDArray

from tuner.likelihood.coordinates import ContinuousCoordinates
from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace

# In decades from a variance. The ends reach zero, and the limit at which it dominates the others.
LINE_DECADES = np.array([-14, -8, -5, -3.5, -2, -1, 0, 1, 2, 3, 4, 5, 6.5, 8, 10, 13])
LINE_POINTS, SCAN_POINTS = 16, 64  # Across the range of a bounded parameter.
MAX_STRUCTURAL_RATIO = 1e4  # Of the bounds of a structural parameter on a log scale.
SAMPLE_DECADES = 4  # How far a space-filling sample moves a Covariance's variance, either way.
MIN_STANDARD_ERRORS = 3  # A variance that is fewer than this from zero is weakly determined.
SCALE_TOLERANCE = 0.1


class SurveyDesign:
    """Builds candidates about `values`, a point with this `information` from so many measurements.

    A parameter may be a variance if it belongs to a `Covariance`, has a log scale, or has a lower
    bound of zero. A bounded one may be structural, as a period or a coefficient is, unless it has a
    log scale over many decades. The outlier parameters are neither, and no survey varies them.
    """

    def __init__(
        self,
        space: SearchSpace,
        axes: ContinuousCoordinates,
        values: FloatArray,
        information: FloatArray,
        measurement_count: int,
    ) -> None:
        self._space, self._axes, self._values = space, axes, values
        self._information, self._measurement_count = information, measurement_count
        scales = np.array([coordinate.scale for coordinate in space.coordinates.values()])
        self._is_log = scales[axes.free] == "log"
        self.is_variance = (axes.is_log_scale | self._is_log | (axes.low == 0)) & ~axes.is_outlier
        self.has_line = ~(axes.is_correlation | axes.is_outlier)
        self.is_bounded = self.has_line & ~axes.is_log_scale
        is_wide = self._is_log & (axes.high >= MAX_STRUCTURAL_RATIO * axes.low)
        self.is_structural = self.is_bounded & ~is_wide
        precisions = np.sqrt(information.diagonal())
        self._has_effect = precisions > 0
        self._precisions = np.where(self._has_effect, precisions, 1)
        # A variance near zero is replaced by the smallest value that changes the likelihood.
        floors = np.where(self._has_effect & self.is_variance, 1 / self._precisions, -math.inf)
        self._centre = np.maximum(values, floors).clip(axes.low, axes.high)

    def find_weak_variances(self) -> NDArray[np.bool_]:
        """Return a mask of the variances that are within a few standard errors of zero."""
        precisions = self._precisions
        normalized = self._information / precisions / precisions[:, None]
        inverse = np.linalg.inv(normalized + 1e-8 * np.eye(len(precisions)))
        standard_errors = np.sqrt(np.abs(inverse.diagonal())) / precisions
        near_zero = self._values - self._axes.low < MIN_STANDARD_ERRORS * standard_errors
        return self.is_variance & (near_zero | ~self._has_effect)

    @property
    def has_common_scale(self) -> bool:
        """Whether scaling all variances scales the innovation variances and leaves the gain.

        The information in that direction is then half the number of measurements.
        """
        direction = np.where(self.is_variance, self._values, 0)
        information = direction @ self._information @ direction
        return bool(abs(2 * information / self._measurement_count - 1) < SCALE_TOLERANCE)

    def build_line(self, index: int) -> FloatArray:
        """Return candidates that differ only in the coordinate `index`, in increasing order."""
        low, high = self._axes.low[index], self._axes.high[index]
        if self._axes.is_log_scale[index] or low == 0:
            grid = (self._centre[index] * 10.0**LINE_DECADES).clip(low, high)
            if low == 0:
                grid = np.append(grid, self._build_grid(index, LINE_POINTS // 2)[1:])
        else:
            grid = self._build_grid(index, LINE_POINTS)
        return _replace_coordinate(self._values, index, np.union1d(grid, self._values[index]))

    def build_scan(self, values: FloatArray, index: int) -> FloatArray:
        """Return `values` with the bounded coordinate `index` on a fine grid over its range."""
        return _replace_coordinate(values, index, self._build_grid(index, SCAN_POINTS))

    def build_covariance_lines(self, baseline: FloatArray) -> list[FloatArray]:
        """Return lines from `baseline` that each scale a whole `Covariance`.

        They inflate the process noise, with which a nonlinear filter that diverged may track.
        """
        axes, lines = self._axes, []
        for columns in self._space.columns.values():
            mask = axes.is_log_scale & axes.select_columns(columns)
            if mask.any():
                factors = 10.0 ** np.outer([-6, -4, -2, -1, 1, 2, 4, 6], mask)
                lines.append((baseline * factors).clip(axes.low, axes.high))
        return lines

    def build_sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return a Latin hypercube of `count` candidates, with no correlation in any `Covariance`.

        It spans each bounded parameter's range. If that range is positive, and the parameter's
        scale is linear, half of the candidates are uniform in its logarithm.
        """
        axes, size = self._axes, len(self._values)
        strata = rng.permuted(np.tile(np.arange(count)[:, None], size), axis=0)
        fractions = (strata + rng.random((count, size))) / count
        linear = axes.low + fractions * (axes.high - axes.low)
        top = np.where(axes.low >= 0, axes.high, 1)
        bottom = np.where(axes.low > 0, axes.low, top / 10.0 ** (2 * SAMPLE_DECADES))
        uses_log = self._is_log | ((axes.low >= 0) & (rng.random((count, size)) < 0.5))
        bounded = np.where(uses_log, bottom * (top / bottom) ** fractions, linear)
        scaled = self._centre * 10.0 ** (SAMPLE_DECADES * (2 * fractions - 1))
        sample = np.where(self.is_bounded, bounded, np.where(axes.is_log_scale, scaled, 0))
        return np.where(axes.is_outlier, self._values, sample).clip(axes.low, axes.high)

    def scale_variances(self, values: FloatArray, factor: float) -> FloatArray:
        """Return `values` with every variance multiplied by `factor`, within the bounds."""
        return np.where(self.is_variance, values * factor, values).clip(
            self._axes.low, self._axes.high
        )

    def _build_grid(self, index: int, count: int) -> FloatArray:
        low, high = self._axes.low[index], self._axes.high[index]
        return np.geomspace(low, high, count) if low > 0 else np.linspace(low, high, count)


def _replace_coordinate(values: FloatArray, index: int, grid: FloatArray) -> FloatArray:
    candidates = np.tile(values, (len(grid), 1))
    candidates[:, index] = grid
    return candidates
