"""The likelihood's gradient and information, from forward differences of the innovations.

A measurement with innovation e and variance v costs (e²/v + log v) / 2. If a parameter changes them
by de and dv, its score is e de/v + (1 − e²/v) dv/2v, and its information is de²/v + dv²/2v². So one
filter run for each parameter gives what differences of the cost would need for each pair of them.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.statespace.innovations import InnovationChunk

MAX_NIS_ERROR = 0.8  # A point counts as near a maximum if the mean of e²/v is within this of 1.


class LikelihoodDerivatives(NamedTuple):
    """The negative log likelihood at a stencil's centre, and its derivatives per difference step.

    `scores` has each block's part of the gradient, as [block, neighbour]. The gradient is NaN for
    a neighbour whose filter failed.
    """

    cost: float
    measurement_count: int
    gradient: FloatArray
    information: FloatArray
    scores: FloatArray

    @classmethod
    def from_failure(cls, size: int) -> Self:
        """Return the derivatives at a centre where the filter failed, with `size` neighbours."""
        return cls(math.inf, 0, np.zeros(size), np.zeros((size, size)), np.empty((0, size)))

    @classmethod
    def from_sum(cls, terms: Sequence[Self]) -> Self:
        """Add the derivatives of independent series."""
        if len(terms) == 1:
            return terms[0]
        *sums, scores = zip(*terms, strict=True)
        return cls._make([*map(sum, sums), np.concatenate(scores)])

    def scale_to_units(self, steps: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and the information per unit, given the difference `steps`."""
        gradient = np.where(np.isnan(self.gradient), 0, self.gradient)
        return gradient / steps, self.information / steps / steps[:, None]

    @property
    def effects(self) -> FloatArray:
        """The RMS change that each neighbour makes to the innovations, in standard deviations."""
        return np.sqrt(self.information.diagonal() / max(self.measurement_count, 1))


@np.errstate(all="ignore")
def accumulate_derivatives(
    chunks: Iterable[InnovationChunk], block_length: int | None = None, *, is_mixture: bool = False
) -> LikelihoodDerivatives:
    """Sum the derivatives over `chunks`, whose first filter is the stencil's centre.

    With `block_length`, also keep the score of each block of that many steps.

    With `is_mixture`, only the density of each measurement is exact, and the Gaussian information
    is approximate. Near a maximum, the outer product of the scores (BHHH) replaces it. Far from
    one, that product misjudges the curvature.
    """
    cost, measurement_count, first_step = 0.0, 0, 0
    gradient = information = outer_product = np.zeros(())
    squares = 0.0
    scores: dict[int, FloatArray] = {}
    for chunk in chunks:
        centre = InnovationChunk(chunk.errors[:1], chunk.variances[:1], chunk.observed)
        cost += float(centre.compute_step_costs().sum())
        measurement_count += int(np.count_nonzero(chunk.observed))
        errors, variances = (values.reshape(len(values), -1) for values in chunk[:2])
        precisions = 1 / variances[0]
        weights = np.sqrt(precisions), precisions * math.sqrt(0.5)
        standardized = errors[0] * weights[0]
        # As in Gauss-Newton, the information is JJᵀ and the gradient is J times the residuals.
        jacobian = np.empty((len(errors) - 1, 2, errors.shape[1]))
        for index, values in enumerate((errors, variances)):
            np.subtract(values[1:], values[0], out=jacobian[:, index])
            jacobian[:, index] *= weights[index]
        residuals = np.array([standardized, (1 - standardized**2) * math.sqrt(0.5)])
        J = jacobian.reshape(len(jacobian), residuals.size)
        gradient, information = gradient + J @ residuals.ravel(), information + J @ J.T
        if block_length or is_mixture:
            measurement_scores = np.einsum("nhr,hr->nr", jacobian, residuals)
        if is_mixture:
            outer_product = outer_product + measurement_scores @ measurement_scores.T
            squares += standardized @ standardized
        if block_length:
            step_count, channel_count = chunk.observed.shape
            starts = np.arange(-(first_step % block_length), step_count, block_length).clip(0)
            sums = np.add.reduceat(measurement_scores, starts * channel_count, axis=1)
            for block, score in enumerate(sums.T, first_step // block_length):
                scores[block] = scores[block] + score if block in scores else score
            first_step += step_count
    if is_mixture and abs(squares - measurement_count) < MAX_NIS_ERROR * measurement_count:
        information = outer_product
    has_failed = ~np.isfinite(gradient + information.diagonal())
    information[has_failed] = information[:, has_failed] = 0
    return LikelihoodDerivatives(
        cost if math.isfinite(cost) else math.inf,
        measurement_count,
        np.where(has_failed, math.nan, gradient),
        information,
        np.array(list(scores.values())).reshape(len(scores), len(gradient)),
    )
