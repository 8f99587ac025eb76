"""The coordinates of Fisher scoring, and the step sizes of its finite differences."""

import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tuner.likelihood.derivatives import LikelihoodDerivatives
from tuner.likelihood.outlier_parameters import find_outlier_coordinates
from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace

# The change in the innovations that a difference step aims for, in standard deviations. More adds
# truncation error, and less adds rounding error when positions are in the millions.
TARGET_EFFECT = 3e-5
MAX_STEP_RATIO = 30  # A step within this factor of the ideal one is accurate enough.
INITIAL_STEP = 1e-4  # Of a value's magnitude.
DECADES = 80  # The bound on the log10 of a covariance's scale.
MIN_STEP = 1e-12  # Of a value's magnitude. A shorter step would be lost in rounding.
MAX_EFFECT = 0.01  # A step that short with a larger effect shows the likelihood to be chaotic.
MIN_OUTLIER_GROWTH = 0.25  # The factor by which one step may lower the outlier scale squared.
MAX_STEP_GROWTH = 1e10  # In one adjustment.


class ContinuousCoordinates:
    """A space's continuous coordinates, transformed so that a variance is linear.

    Scoring in the variances finds their common scale in one step from any distance, and keeps a
    nonzero gradient at a variance near zero. In their logarithms it does neither.
    """

    def __init__(self, space: SearchSpace, row: FloatArray) -> None:
        self._row, self.free = row, np.flatnonzero(~space.is_integer)
        scales = np.array([c.scale for c in space.coordinates.values()], str)[self.free]
        self.is_log_scale, self.is_correlation = scales == "decades", scales == "correlation"
        self.low = np.where(self.is_log_scale, 10.0**-DECADES, space.low[self.free])
        self.high = np.where(self.is_log_scale, 10.0**DECADES, space.high[self.free])
        self.is_outlier = find_outlier_coordinates(space)[self.free]
        self._is_in_R = self.is_log_scale & self.select_columns(space.columns.get("R", slice(0, 0)))

    def select_columns(self, columns: slice) -> NDArray[np.bool_]:
        """Return a mask of the values that are in `columns` of a candidate."""
        return (self.free >= columns.start) & (self.free < columns.stop)

    def apply_ridge_correction(self, start: FloatArray, end: FloatArray) -> FloatArray:
        """Return `end`, corrected so that each outlier variance c²R changes linearly from `start`.

        The data determine those, so the likelihood has a ridge that is curved in R and the outlier
        scale c. The correction is of second order in the step.
        """
        if not (self.is_outlier.any() and self._is_in_R.any()):
            return end
        scale, in_R, corrected = np.flatnonzero(self.is_outlier)[1], self._is_in_R, end.copy()
        if end[scale] == start[scale]:
            return end
        ratios = end[in_R] / start[in_R]
        growths = ratios + 2 * (end[scale] / start[scale] - 1)
        growths = np.maximum(growths, MIN_OUTLIER_GROWTH * np.minimum(ratios, 1))
        scale_growth = growths.mean() / ratios.mean()
        corrected[scale] = start[scale] * np.sqrt(scale_growth)
        corrected[in_R] = start[in_R] * growths / scale_growth
        return corrected.clip(self.low, self.high)

    def with_gaussian_limit(self) -> Self:
        """Return coordinates whose lower bounds on the outlier parameters give Gaussian noise."""
        axes = copy.copy(self)
        axes.low = self.low.copy()
        axes.low[np.flatnonzero(self.is_outlier)[1]] = 1
        return axes

    def from_candidate(self, row: FloatArray) -> FloatArray:
        """Return the values of a candidate of the search space."""
        values = row[self.free]
        return np.power(10.0, values, out=values, where=self.is_log_scale)

    def to_candidates(self, values: FloatArray) -> FloatArray:
        """Return a candidate for each row of `values`, with the discrete coordinates unchanged."""
        rows = np.repeat(self._row[None], len(values), axis=0)
        rows[:, self.free] = np.log10(values, out=values.copy(), where=self.is_log_scale)
        return rows

    def is_scalable(self, values: FloatArray) -> NDArray[np.bool_]:
        """Return a mask of the positive values that cannot cross zero, and so move by factors."""
        return (self.low >= 0) & (values > 0)

    def get_magnitudes(self, values: FloatArray) -> FloatArray:
        """Return the scale against which a change in each value is measured."""
        magnitudes = np.where(self.is_correlation, 1 - values**2, np.abs(values))
        return np.where(magnitudes > 0, magnitudes, (self.high - self.low) / 1e3)

    def compute_initial_steps(self, values: FloatArray) -> FloatArray:
        """Return difference steps for a point where no derivative is known."""
        return self.clip_steps(values, INITIAL_STEP * self.get_magnitudes(values))

    def rescale_steps(self, steps: FloatArray, start: FloatArray, end: FloatArray) -> FloatArray:
        """Return difference steps for `end`, given the `steps` for `start`."""
        is_relative = self.is_scalable(start) | self.is_correlation
        return self.clip_steps(
            end,
            steps * np.where(is_relative, self.get_magnitudes(end) / self.get_magnitudes(start), 1),
        )

    def clip_steps(self, values: FloatArray, steps: FloatArray) -> FloatArray:
        """Return `steps`, reversed or shortened to stay within the bounds."""
        above, below = self.high - values, values - self.low
        lengths = np.maximum(np.abs(steps), self._get_min_steps(values))
        lengths = np.minimum(lengths, np.maximum(above, below) / 2)
        is_forward = np.where(steps > 0, lengths <= above, lengths > below)
        return np.where(is_forward, lengths, -lengths)

    def update_steps(
        self, values: FloatArray, steps: FloatArray, derivatives: LikelihoodDerivatives
    ) -> tuple[FloatArray, bool]:
        """Return steps with the target effect, and whether `steps` were accurate enough."""
        growth = TARGET_EFFECT / np.maximum(derivatives.effects, TARGET_EFFECT / MAX_STEP_GROWTH)
        has_failed = np.isnan(derivatives.gradient)
        adjusted = self.clip_steps(values, np.where(has_failed, -steps, np.abs(steps) * growth))
        ratios = np.abs(adjusted / steps)
        is_accurate = (
            (ratios < MAX_STEP_RATIO)
            & (ratios > 1 / MAX_STEP_RATIO)
            & (derivatives.effects < MAX_EFFECT)
        )
        return adjusted, bool((is_accurate & ~has_failed).all())

    def is_chaotic(
        self, values: FloatArray, steps: FloatArray, derivatives: LikelihoodDerivatives
    ) -> bool:
        """Return whether even the shortest step changes the innovations by more than MAX_EFFECT."""
        is_shortest = np.abs(steps) < MAX_STEP_RATIO * self._get_min_steps(values)
        return bool((is_shortest & (derivatives.effects > MAX_EFFECT)).any())

    def build_stencil(self, values: FloatArray, steps: FloatArray) -> FloatArray:
        """Return the candidate at `values`, then its neighbour along each coordinate."""
        return self.to_candidates(np.vstack([values, values + np.diag(steps)]))

    def _get_min_steps(self, values: FloatArray) -> FloatArray:
        return MIN_STEP * np.maximum(np.abs(values), self.get_magnitudes(values))
