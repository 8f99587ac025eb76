"""Linearize f or h about the filter's state: by its Jacobian, or by the unscented transform.

The unscented transform is a statistical linearization (Lefebvre, Bruyninckx and De Schutter, 2002):
y ≈ ȳ + J(x − x̄) + e, where e has a covariance Ω. With Ω added to the noise, the UKF takes the
same factored time and measurement updates as the EKF.
"""

from typing import NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.jit.compiler import kernel_function
from tuner.runtime.tracing.tape import Program
from tuner.statespace.kernels.factors import invert_variance
from tuner.statespace.kernels.lanes import (
    LANE_COUNT,
    LaneArray,
    allocate_lane_arrays,
    broadcast,
    compute_sqrt,
    select_positive,
)
from tuner.statespace.kernels.tape import Evaluator, create_evaluator
from tuner.statespace.kernels.update import wrap_angle
from tuner.statespace.kernels.workspace import Workspace

RANK_TOLERANCE = 1e-24  # A smaller fraction of a variance is rounding error in the factors.


class Linearization(NamedTuple):
    """One function's tape and results. Row 0 of `results` ends as ȳ, then J row by row."""

    evaluator: Evaluator
    periods: FloatArray  # Of each output that is an angle, and 0 for any other.
    statuses: IntArray  # [point, lane]
    points: LaneArray  # [point, state]: x̄, then each pair of sigma points.
    results: LaneArray  # [point, result]
    error_covariance: LaneArray  # Ω
    # The lower Cholesky factor of P is L·diag(`std`), with L unit lower triangular.
    L: LaneArray
    std: LaneArray


def create_linearization(
    program: Program, state_count: int, periods: FloatArray, is_unscented: bool
) -> Linearization:
    """Return the memory for a function with an output for each of `periods`."""
    n, size = state_count, len(periods)
    point_count = 2 * n + 1 if is_unscented else 1
    arrays = allocate_lane_arrays(
        {
            "points": (0, point_count, n),
            "results": (0, point_count, size * (n + 1)),
            "error_covariance": (0, size, size),
            "L": (0, n, n),
            "std": (0, n),
        }
    )
    evaluator = create_evaluator(program, size)
    return Linearization(
        evaluator, periods, np.zeros((point_count, LANE_COUNT), np.int64), **arrays
    )


@kernel_function
def set_sigma_points(work: Workspace, function: Linearization, spread: float) -> None:
    """Set the points x̄ ± `spread` times each column of P's lower Cholesky factor.

    That factor comes from U by weighted Gram-Schmidt, so P is never formed.
    """
    V, D, L, points, n = work.W, work.D, function.L, function.points, len(work.D)
    for row in range(n):
        work.vector[row] = 0.0  # P's diagonal.
        for column in range(n):
            V[row, column] = work.U[row, column] if column >= row else broadcast(0.0)
            work.vector[row] += D[column] * V[row, column] * V[row, column]
    for pivot in range(n):
        variance = broadcast(0.0)
        for column in range(n):
            work.weights[column] = D[column] * V[pivot, column]
            variance += work.weights[column] * V[pivot, column]
        variance = select_positive(RANK_TOLERANCE * work.vector[pivot] - variance, 0.0, variance)
        inverse = invert_variance(variance)
        function.std[pivot], L[pivot, pivot] = compute_sqrt(variance), 1.0
        for row in range(pivot + 1, n):
            product = broadcast(0.0)
            for column in range(n):
                product += work.weights[column] * V[row, column]
            L[row, pivot] = product * inverse
            for column in range(n):
                V[row, column] -= L[row, pivot] * V[pivot, column]
        for row in range(n):
            offset = spread * function.std[pivot] * L[row, pivot]
            points[2 * pivot + 1, row] = work.x[row] + offset
            points[2 * pivot + 2, row] = work.x[row] - offset


@kernel_function
def combine_sigma_points(function: Linearization, spread: float, centre_weight: float) -> None:
    """Set ȳ, J and Ω from the function's values at the sigma points.

    With sⱼ = (y₊ + y₋) / 2 − y₀ for pair j, and δ = Σ sⱼ / spread², the mean is y₀ + δ, and
    Ω = Σ sⱼsⱼᵀ / spread² + `centre_weight` δδᵀ. Differences of angles are wrapped.
    """
    Y, n, size = function.results, len(function.std), len(function.periods)
    weight = 1 / spread**2
    for row in range(size):
        first, shift = size + row * n, broadcast(0.0)
        for pair in range(n - 1, -1, -1):
            plus = wrap_angle(Y[2 * pair + 1, row] - Y[0, row], function.periods[row])
            minus = wrap_angle(Y[2 * pair + 2, row] - Y[0, row], function.periods[row])
            slope = (plus - minus) * invert_variance(2 * spread * function.std[pair])
            for later in range(pair + 1, n):  # Solve JL = slopes.
                slope -= Y[0, first + later] * function.L[later, pair]
            Y[0, first + pair] = slope
            Y[2 * pair + 1, row] = 0.5 * (plus + minus)
            shift += weight * Y[2 * pair + 1, row]
        Y[0, row] += shift
        Y[2, row] = shift
        for other in range(row + 1):
            total = centre_weight * shift * Y[2, other]
            for pair in range(n):
                total += weight * Y[2 * pair + 1, row] * Y[2 * pair + 1, other]
            function.error_covariance[other, row] = total
