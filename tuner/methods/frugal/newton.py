"""Stochastic Newton iteration with finite-difference derivatives and Polyak-Ruppert averaging.

Each generation evaluates a stencil: a centre, and a point on either side of it along each axis. The
axes are conjugate, scaled to equal cost increase, and rotated between generations to estimate the
full Hessian. The stencil spans a few standard errors of the estimate: fewer where each run's cost
is smooth, and more where it is discontinuous.
"""

import math
from typing import NamedTuple

import numpy as np

from tuner.methods.frugal.evaluator import COMPRESSION_THRESHOLD
from tuner.runtime.arrays import FloatArray

FOLD_MARGIN = 0.05  # The fold is quadratic within this distance of a bound.
MAX_AXIS_LENGTH, MIN_AXIS_LENGTH, MAX_STEP = 0.2, 1e-7, 0.12  # In the unit cube.
TRUST_RADIUS = 2.0  # The maximum step along an axis, in axis lengths.
MIN_TRUST_FRACTION = 0.15  # Of TRUST_RADIUS, for the final step on a rough cost.
GAIN = 3.0  # The Newton step is scaled by min(1, GAIN / reversal count).
REVERSAL_COSINE = 0.3  # Successive gradients with at most this cosine count as a reversal.
SMOOTH_SPAN, ROUGH_SPAN = 1.0, 6.0  # Axis lengths, in standard errors of the estimate.
MAX_ONE_SIDED_ROUGHNESS = 0.3  # Below it, forward differences suffice.
PRIOR_PRECISION = 4.0  # Of a Gaussian prior at `prior_mean`, which prevents drift on plateaus.
FORGETTING_FACTOR = 0.75  # Of the exponential moving averages.
AVERAGING_FRACTION = 0.8  # The maximum fraction of the runs in the averaging window.
BIAS_THRESHOLD = 16.0  # A squared difference of two estimates, in variances, that shows bias.
HIGH_SIGNAL_TO_NOISE = 100.0  # Squared mean slope over its variance.
MIN_AVERAGED_ITERATES = 7  # With fewer, the last iterate is the estimate.
MIN_CONVERGENCE_RUNS = 25  # With fewer, the test cannot detect even a large gradient.
CLIP_FACTOR = 30.0  # Differences are clipped at this multiple of the typical difference.


def fold_into_cube(position: FloatArray) -> FloatArray:
    """Map any position smoothly into the unit cube, so a minimum on a bound is stationary."""
    width = 1 + 2 * FOLD_MARGIN
    offset = np.abs((position + FOLD_MARGIN + width) % (2 * width) - width)
    edge_distance = np.minimum(offset, width - offset)
    coordinate = np.where(
        edge_distance < 2 * FOLD_MARGIN,
        edge_distance**2 / (4 * FOLD_MARGIN),
        edge_distance - FOLD_MARGIN,
    )
    return np.where(offset == edge_distance, coordinate, 1 - coordinate)


def unfold_from_cube(point: FloatArray) -> FloatArray:
    """Return the preimage of `point` under `fold_into_cube` that is nearest the cube."""
    edge_distance = np.minimum(point, 1 - point).clip(0)
    coordinate = np.where(
        edge_distance < FOLD_MARGIN,
        np.sqrt(4 * FOLD_MARGIN * edge_distance) - FOLD_MARGIN,
        edge_distance,
    )
    return np.where(point <= 0.5, coordinate, 1 - coordinate)


class Iterate(NamedTuple):
    """A stencil's centre, its `gradients[coordinate, run]`, and the prior's gradient."""

    position: FloatArray
    gradients: FloatArray
    prior_gradient: FloatArray


def _average_iterates(iterates: list[Iterate]) -> tuple[FloatArray, FloatArray]:
    """Return the mean position and the mean regularized gradient, weighted by run count."""
    run_counts = [iterate.gradients.shape[1] for iterate in iterates]
    position = np.average([iterate.position for iterate in iterates], axis=0, weights=run_counts)
    prior_gradient = np.average(
        [iterate.prior_gradient for iterate in iterates], axis=0, weights=run_counts
    )
    return position, np.hstack([iterate.gradients for iterate in iterates]).mean(
        axis=1
    ) + prior_gradient / 2


class NewtonRun:
    """An ask-and-tell optimizer: `ask` returns a stencil, and `tell` takes `costs[point, run]`."""

    def __init__(self, start: FloatArray, prior_mean: FloatArray, width: float) -> None:
        self.size = len(start)
        self.position = unfold_from_cube(start.clip(0.02, 0.98))  # The gradient is 0 on a fold.
        self.prior_mean, self.axes = prior_mean, width * np.eye(self.size)
        self.hessian: FloatArray | None = None
        self.axis_increase = 0.0  # Of the cost, from the centre to the end of each axis.
        self.iterates: list[Iterate] = []
        self.discontinuity_count = 0  # Generations with a failure or an extreme difference.
        self.expected_regret = math.inf
        self._reversal_count = 1
        self._effective_runs = 0.0
        self._typical_difference = 0.0
        self._prior_weight = 0.0
        self._scatter = np.zeros((self.size, self.size))  # Of the gradients.
        self._variances = np.zeros(2)  # Between runs, of the slopes and of the curvatures.
        self._signs: FloatArray | None = None

    @property
    def roughness(self) -> float:
        """The ratio of curvature variance to slope variance: near 0 if smooth, 1 or more if not."""
        slopes, curvatures = self._variances
        return float(curvatures / slopes) if slopes else 1.0

    @property
    def is_one_sided(self) -> bool:
        """Whether the next stencil is one-sided, as two in three are on a smooth cost."""
        settled = len(self.iterates) >= 5 and self._reversal_count > GAIN
        return settled and self.roughness < MAX_ONE_SIDED_ROUGHNESS and len(self.iterates) % 3 != 2

    @property
    def point_count(self) -> int:
        """The number of points in the next stencil."""
        return 1 + self.size * (1 if self.is_one_sided else 2)

    def ask(self, rng: np.random.Generator) -> FloatArray:
        """Return the next stencil, centre first."""
        if self.hessian is not None:
            self._rotate_axes(self.hessian, rng)
        if self.is_one_sided:
            self._signs = np.sign(rng.random((self.size, 1)) - 0.5)
            offsets = self._signs * self.axes
        else:
            self._signs, offsets = None, np.concatenate([self.axes, -self.axes])
        return fold_into_cube(self.position + np.concatenate([np.zeros((1, self.size)), offsets]))

    def tell(self, costs: FloatArray) -> None:
        """Update the Hessian from the stencil's `costs[point, run]`, and take a step."""
        differences = self._compute_clipped_differences(costs)
        if self._signs is not None:
            slopes = self._signs * (differences - self.axis_increase)
            increases = np.full(self.size, self.axis_increase)
        elif self.hessian is None and not differences.any():
            self.axes = np.minimum(1.5 * self.axes, 2 * MAX_AXIS_LENGTH)
            return
        else:
            forward, backward = differences[: self.size], differences[self.size :]
            slopes = (forward - backward) / 2
            increases = self._estimate_increases(slopes, (forward + backward) / 2)
        inverse = np.linalg.inv(self.axes)
        self.hessian = (inverse * 2 * increases) @ inverse.T
        gradients = inverse @ slopes
        self._scatter = FORGETTING_FACTOR * self._scatter + gradients @ gradients.T
        self._step(slopes, increases, gradients)

    def estimate_minimum(self) -> FloatArray:
        """Return one Newton step from the averaged position, using the averaged gradient."""
        if len(self.iterates) < MIN_AVERAGED_ITERATES:
            return fold_into_cube(self.position)
        position, gradient = _average_iterates(self._select_averaging_window())
        axes = self._compute_conjugate_axes(self.hessian)
        trust = TRUST_RADIUS * max(1 - self.roughness, MIN_TRUST_FRACTION)
        point = fold_into_cube(
            position - np.clip(axes @ gradient / (2 * self.axis_increase), -trust, trust) @ axes
        )
        # Snap a coordinate to a bound if the stencil cannot resolve the distance.
        fold_distance = unfold_from_cube(np.minimum(point, 1 - point)) + FOLD_MARGIN
        is_on_bound = (
            fold_distance < np.minimum(np.linalg.norm(axes, axis=0) / 2, FOLD_MARGIN / 2) + 1e-4
        )
        return np.where(is_on_bound, point.round(), point)

    def has_converged(self) -> bool:
        """Return whether the averaged gradient is zero within its sampling error."""
        if len(self.iterates) < MIN_AVERAGED_ITERATES:
            return False
        gradients = np.hstack([iterate.gradients for iterate in self._select_averaging_window()])
        slopes = self._compute_conjugate_axes(self.hessian) @ gradients
        runs = slopes.shape[1]
        signal, noise = np.sum(slopes.mean(axis=1) ** 2), slopes.var(axis=1).sum() / runs
        return runs >= MIN_CONVERGENCE_RUNS and bool(signal <= (3 + 4 / self.size) * noise)

    def is_significantly_worse(self, point: FloatArray) -> bool:
        """Return whether the model's cost increase at `point` far exceeds the expected regret."""
        offset = point - fold_into_cube(self.position)
        axis_increase = 0 if self.hessian is None else float(offset @ self.hessian @ offset) / 2
        return axis_increase > 6 * self.expected_regret

    def _select_averaging_window(self) -> list[Iterate]:
        """Return the longest tail of the iterates that has no detectable bias (Lepski's method).

        The average assumes a quadratic cost. Early iterates and wide stencils violate that, and
        where the noise is low their bias exceeds the variance that they remove.
        """
        runs = np.cumsum([iterate.gradients.shape[1] for iterate in self.iterates])
        first = int(np.argmax(runs > (1 - AVERAGING_FRACTION) * runs[-1]))
        windows = [self.iterates[index:] for index in range(first, len(self.iterates))]
        # In units of the conjugate axes, the Hessian is 2 * rise * I.
        axes = self._compute_conjugate_axes(self.hessian)
        positions, gradients = np.transpose([_average_iterates(w) for w in windows], (1, 0, 2))
        minimizers = positions @ np.linalg.inv(axes) - gradients @ axes.T / (2 * self.axis_increase)
        run_counts = np.array([sum(iterate.gradients.shape[1] for iterate in w) for w in windows])
        for index, window in enumerate(windows[:-1]):
            if (degrees_of_freedom := run_counts[index] - len(window)) < len(window):
                return window
            residuals = np.hstack([v.gradients - v.gradients.mean(axis=1)[:, None] for v in window])
            variance = (
                np.sum((axes @ residuals / (2 * self.axis_increase)) ** 2) / degrees_of_freedom
            )
            squared_distances = np.sum((minimizers[index:] - minimizers[index]) ** 2, axis=1)
            if np.all(squared_distances <= BIAS_THRESHOLD * variance / run_counts[index:]):
                return window
        return windows[-1]

    def _compute_clipped_differences(self, costs: FloatArray) -> FloatArray:
        """Return each cost minus the centre's, clipped so that an outlier gives only a sign."""
        differences = costs[1:] - costs[0]
        magnitudes = np.abs(differences)
        if not self._typical_difference:
            finite_differences = magnitudes[(magnitudes > 0) & (magnitudes < COMPRESSION_THRESHOLD)]
            self._typical_difference = (
                float(np.median(finite_differences))
                if finite_differences.size
                else float(magnitudes.any())
            )
        limit = CLIP_FACTOR * max(self._typical_difference, self.axis_increase)
        if magnitudes.max() > limit:
            self.discontinuity_count += bool(magnitudes.max() > CLIP_FACTOR * limit)
            differences = differences.clip(-limit, limit)
        self._typical_difference = FORGETTING_FACTOR * self._typical_difference + (
            1 - FORGETTING_FACTOR
        ) * math.sqrt(np.mean(differences**2))
        return differences

    def _estimate_increases(self, slopes: FloatArray, curvatures: FloatArray) -> FloatArray:
        """Return the cost increase along each axis, shrunk towards `axis_increase` if noisy."""
        observed, runs = curvatures.mean(axis=1), curvatures.shape[1]
        if not self.axis_increase:
            magnitudes = np.maximum(
                np.abs(observed), np.abs(slopes).mean(axis=1) / (2 * TRUST_RADIUS)
            )
            self.axis_increase = float(
                np.median(magnitudes) or magnitudes.max() or np.abs(curvatures).max()
            )
            return np.maximum(magnitudes, self.axis_increase / 30)
        observed, observation_variance = observed / self.axis_increase, np.full(self.size, 0.25)
        if runs > 1:
            variances = np.array([slopes, curvatures]).var(axis=2, ddof=1) / self.axis_increase**2
            self._variances = FORGETTING_FACTOR * self._variances + variances.mean(axis=1)
            observation_variance = 2 * (variances[1] + variances[1].mean()) / runs
        prior_variance = 1 + 0.1 * observed**2
        return self.axis_increase * np.clip(
            1 + (observed - 1) * prior_variance / (prior_variance + observation_variance), 1 / 3, 30
        )

    def _step(self, slopes: FloatArray, increases: FloatArray, gradients: FloatArray) -> None:
        """Take a Newton step whose gain decays with gradient reversals (Kesten's rule)."""
        slope, runs = slopes.mean(axis=1), slopes.shape[1]
        if self.iterates:
            current = slope / np.sqrt(increases)
            previous = self.axes @ self.iterates[-1].gradients.mean(axis=1) / np.sqrt(increases)
            self._reversal_count += bool(
                current @ previous <= REVERSAL_COSINE * math.hypot(*current) * math.hypot(*previous)
            )
        variance = slopes.var(axis=1, ddof=1) if runs > 1 else slope**2
        if slope @ slope > HIGH_SIGNAL_TO_NOISE * variance.sum():  # Reversals are not due to noise.
            self._reversal_count = min(self._reversal_count, int(GAIN))
        gain = min(1, GAIN / self._reversal_count)
        point, perturbed = fold_into_cube(self.position + np.array([[0], [1e-6]]))
        prior_gradient = self._prior_weight * (point - self.prior_mean) * np.sign(perturbed - point)
        stiffness = 2 * increases + self._prior_weight * np.sum(self.axes**2, axis=1)
        lengths = np.clip(
            -gain * (slope + self.axes @ prior_gradient) / stiffness, -TRUST_RADIUS, TRUST_RADIUS
        )
        step = lengths @ self.axes
        self.iterates.append(Iterate(self.position, gradients, prior_gradient))
        max_step = MAX_STEP * gain**0.7  # Limits the effect of a late outlier.
        self.position = self.position + step * max_step / max(np.abs(step).max(), max_step)

        self._effective_runs = (1 - gain / 2) * self._effective_runs + runs
        # Floor the curvature, or a linear cost would give an unbounded regret.
        curvatures = np.maximum(increases, np.abs(slope) / (2 * TRUST_RADIUS))
        # Along one axis.
        regret = float(np.mean(variance / (4 * curvatures))) / self._effective_runs
        progress = float(np.mean(increases * lengths**2))
        self.expected_regret = self.size * (regret + progress / gain**2)
        self._prior_weight = 2 * PRIOR_PRECISION * regret
        span = SMOOTH_SPAN + (ROUGH_SPAN - SMOOTH_SPAN) * min(1, self.roughness)
        self.axis_increase = min(
            max(span**2 * regret, progress, self.axis_increase / 3), 1.3 * self.axis_increase
        )

    def _compute_conjugate_axes(self, hessian: FloatArray | None) -> FloatArray:
        """Return conjugate rows with cost increase `axis_increase`, within the length limits."""
        assert hessian is not None
        values, vectors = np.linalg.eigh(hessian)
        self.axis_increase = min(self.axis_increase, values[-1] * MAX_AXIS_LENGTH**2 / 2)
        self.axis_increase = max(self.axis_increase, values[-1] * MIN_AXIS_LENGTH**2 / 2, 1e-100)
        squares = np.maximum(values / (2 * self.axis_increase), 1 / MAX_AXIS_LENGTH**2)
        return (vectors / np.sqrt(squares)).T

    def _rotate_axes(self, hessian: FloatArray, rng: np.random.Generator) -> None:
        """Alternate between the gradients' principal axes and a random rotation."""
        axes = self._compute_conjugate_axes(hessian)
        if len(self.iterates) % 2:
            rotation = np.linalg.qr(rng.standard_normal((self.size, self.size)))[0]
        else:
            rotation = np.linalg.eigh(axes @ self._scatter @ axes.T)[1]
        self.axes = rotation.T @ axes
