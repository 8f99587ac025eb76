"""A covariance as P = UDUᵀ, with U unit upper triangular and D diagonal.

No operation subtracts one variance from another, so a variance keeps its relative precision after
a wide prior or a long gap. See Bierman, Factorization Methods for Discrete Sequential Estimation
(1977). Terms that are zero in every lane are skipped, so uncoupled states cost little.
"""

from tuner.runtime.jit.compiler import kernel_function
from tuner.statespace.kernels.lanes import LaneArray, Lanes, broadcast, is_zero, select_positive
from tuner.statespace.kernels.workspace import Workspace

MIN_VARIANCE = 1e-300  # The reciprocal of a smaller one could overflow.
PIVOT_TOLERANCE = 1e-14  # A smaller fraction of a variance is rounding error in a singular matrix.
STEADY_STATE_TOLERANCE = 1e-13  # Of the factors' relative change in one step.


@kernel_function
def invert_variance(variance: Lanes) -> Lanes:
    """Return 1 / variance, or 0 where the variance is 0."""
    return select_positive(variance - MIN_VARIANCE, 1.0 / variance, 0.0)


@kernel_function
def factorize_covariance(P: LaneArray, U: LaneArray, D: LaneArray) -> None:
    """Set U and D from the upper triangle of a positive semidefinite P."""
    n = len(D)
    for row in range(n):
        for column in range(row, n):
            U[row, column] = P[row, column]
    for pivot in range(n - 1, -1, -1):
        variance = U[pivot, pivot]
        D[pivot] = select_positive(PIVOT_TOLERANCE * P[pivot, pivot] - variance, 0.0, variance)
        inverse = invert_variance(D[pivot])
        U[pivot, pivot] = 1.0
        for row in range(pivot):
            if not is_zero(U[row, pivot]):
                coefficient = U[row, pivot] * inverse
                for column in range(row, pivot):
                    U[row, column] -= coefficient * U[column, pivot]
                U[row, pivot] = coefficient


@kernel_function
def orthogonalize_rows(work: Workspace, bandwidth: int) -> None:
    """Set UDUᵀ = W diag(weights) Wᵀ by modified weighted Gram-Schmidt (Thornton's time update).

    W's columns come in pairs. Row i must be zero in the pairs before i - `bandwidth`.
    """
    W, U, D, weighted = work.W, work.U, work.D, work.vector
    n = len(D)
    for pivot in range(n - 1, -1, -1):
        first_column = 2 * max(pivot - bandwidth, 0)
        for column in range(first_column, 2 * n):
            weighted[column] = work.weights[column] * W[pivot, column]
        D[pivot] = _compute_dot_product(W, pivot, weighted, first_column)
        inverse = invert_variance(D[pivot])
        for row in range(work.first_row, pivot):
            product = _compute_dot_product(W, row, weighted, first_column)
            coefficient = product * inverse
            U[row, pivot] = coefficient
            if not is_zero(product):
                for column in range(first_column, 2 * n):
                    W[row, column] -= coefficient * W[pivot, column]
    # What remains of the auxiliary rows is independent of the state.
    for row in range(work.first_row, 0):
        for column in range(2 * n):
            weighted[column] = work.weights[column] * W[row, column]
        for other in range(row, 0):
            index = row - work.first_row, other - work.first_row
            work.auxiliary_covariance[index] += _compute_dot_product(W, other, weighted, 0)


@kernel_function
def _compute_dot_product(W: LaneArray, row: int, vector: LaneArray, first_column: int) -> Lanes:
    even = odd = broadcast(0.0)  # Two sums halve the latency.
    for pair in range(first_column // 2, len(W)):
        even = even + W[row, 2 * pair] * vector[2 * pair]
        odd = odd + W[row, 2 * pair + 1] * vector[2 * pair + 1]
    return even + odd


@kernel_function
def project_factor(work: Workspace, channel: int) -> Lanes:
    """Set `work.vector` to f = Uᵀh, for the channel's row h of H, and return hPhᵀ."""
    f, n = work.vector, len(work.D)
    for column in range(n):
        f[column] = 0.0
    for row in range(n):
        h = work.H[channel, row]
        if not is_zero(h):
            for column in range(row, n):
                f[column] += h * work.U[row, column]
    variance = broadcast(0.0)
    for column in range(n):
        variance += work.D[column] * f[column] * f[column]
    return variance


@kernel_function
def update_factors(work: Workspace, channel: int, noise_variance: Lanes, weight: Lanes) -> None:
    """P ← P − w Phᵀ hP / (w hPhᵀ + r) by Bierman's update, after `project_factor`.

    The `weight` w is 1 for a Gaussian measurement. It may be negative if the denominator is not.
    The channel's column of `work.gains` is set to the prior Phᵀ.
    """
    U, D, f, gains = work.U, work.D, work.vector, work.gains
    for row in range(work.first_row, len(D)):
        gains[row, channel] = 0.0
    measured = _find_measured_state(work, channel)
    alpha, inverse = noise_variance, invert_variance(noise_variance)
    for column in range(len(D)):
        if is_zero(f[column]):
            continue
        v, coefficient = D[column] * f[column], weight * f[column] * inverse
        exact = f[column] * noise_variance * inverse
        has_noise = inverse
        previous_alpha, alpha = alpha, alpha + weight * v * f[column]
        inverse = invert_variance(alpha)
        D[column] *= select_positive(inverse, previous_alpha * inverse, 1.0)
        for row in range(work.first_row, column):
            entry, gain = U[row, column], gains[row, channel]
            U[row, column] = entry - coefficient * gain
            gains[row, channel] = gain + v * entry
        gains[column, channel] = v
        if measured < column:  # That row's subtraction cancels, and it has a closed form.
            h = work.H[channel, measured]
            U[measured, column] = select_positive(
                has_noise * abs(h), exact / h, U[measured, column]
            )


@kernel_function
def _find_measured_state(work: Workspace, channel: int) -> int:
    """Return the only state that the channel measures, or the number of states if it has more."""
    measured = n = len(work.D)
    for state in range(n):
        if not is_zero(work.H[channel, state]):
            if measured < n:
                return n
            measured = state
    return measured


@kernel_function
def apply_gain(work: Workspace, channel: int, noise_variance: Lanes) -> None:
    """P ← (I − Kh)P(I − Kh)ᵀ + KrKᵀ, after `project_factor`, for any K in `work.gains`."""
    n = len(work.D)
    for column in range(n):
        work.weights[2 * column] = work.D[column]
        work.weights[2 * column + 1] = noise_variance if column == 0 else broadcast(0.0)
        for row in range(work.first_row, n):
            gain = work.gains[row, channel]
            work.W[row, 2 * column] = work.U[row, column] - gain * work.vector[column]
            work.W[row, 2 * column + 1] = gain
    orthogonalize_rows(work, n)


@kernel_function
def predict_factors(work: Workspace, bandwidth: int) -> None:
    """P ← FPFᵀ + Q, given FU in the even columns of W, and the factors of Q.

    F has `bandwidth` diagonals below its main one. The first auxiliary rows become the old η.
    """
    W, n, first_row = work.W, len(work.D), work.first_row
    for column in range(n):
        work.weights[2 * column] = work.D[column] * (1.0 + work.inflation[column])
        work.weights[2 * column + 1] = work.noise_D[column]
        for row in range(min(column + bandwidth + 1, n)):
            W[row, 2 * column + 1] = work.noise_U[row, column]
        for row in range(first_row, 0):
            W[row, 2 * column] = W[row, 2 * column + 1] = 0.0
    for row in range(-first_row):
        for column in range(row, -first_row):
            work.auxiliary_covariance[row, column] = 0.0
    for column in range(n):
        if first_row:  # The old η, regressed on its inflated value.
            slope = 1.0 / (1.0 + work.inflation[column])
            W[first_row + column, 2 * column] = slope
            work.auxiliary_covariance[column, column] = work.D[column] * (1.0 - slope)
        work.inflation[column] = 0.0
    orthogonalize_rows(work, bandwidth)


@kernel_function
def detect_steady_state(work: Workspace, has_previous: bool) -> bool:
    """Return whether the predicted factors equal the previous step's in every lane.

    A lane that has converged keeps its previous factors. Its gains then repeat exactly, so its
    results do not depend on when the other lanes converge.
    """
    U, D, n = work.U, work.D, len(work.D)
    has_changed = broadcast(0.0 if has_previous else 1.0)
    for row in range(n):
        excess = abs(D[row] - work.prior_D[row]) - STEADY_STATE_TOLERANCE * D[row]
        has_changed = select_positive(excess, 1.0, has_changed)
        for column in range(row + 1, n):
            change = U[row, column] - work.prior_U[row, column]
            excess = change * change * D[column] - STEADY_STATE_TOLERANCE**2 * D[row]
            has_changed = select_positive(excess, 1.0, has_changed)
        has_changed += 0.0 * D[row]  # NaN must not pass for converged.
    for row in range(n):
        D[row] = work.prior_D[row] = select_positive(1.0 - has_changed, work.prior_D[row], D[row])
        for column in range(row + 1, n):
            entry = select_positive(1.0 - has_changed, work.prior_U[row, column], U[row, column])
            U[row, column] = work.prior_U[row, column] = entry
    return is_zero(has_changed)
