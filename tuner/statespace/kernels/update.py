"""The measurement update, one channel at a time, for a filter of any model.

Each channel is conditioned on those before it, so no matrix is inverted and a missing channel is
skipped. Correlated measurement noise is eliminated along the way, as in R = LDLᵀ.
"""

import math

from tuner.runtime.jit.compiler import kernel_function
from tuner.statespace.kernels.factors import (
    PIVOT_TOLERANCE,
    apply_gain,
    invert_variance,
    project_factor,
    update_factors,
)
from tuner.statespace.kernels.lanes import (
    Lanes,
    broadcast,
    compute_sqrt,
    extract_lane,
    is_zero,
    round_lanes,
    scatter,
    select_positive,
)
from tuner.statespace.kernels.robust import inflate_covariance, update_with_mixture
from tuner.statespace.kernels.workspace import ChunkOutput, MeasurementData, Workspace


@kernel_function
def wrap_angle(angle: Lanes, period: float) -> Lanes:
    """Return `angle` within half a period of zero, or unchanged if `period` is 0."""
    return angle - period * round_lanes(angle / period) if period else angle


@kernel_function
def set_measurement_noise(work: Workspace, data: MeasurementData, step: int) -> None:
    """Set `work.step_R` to SRS, where S is the diagonal matrix of the step's `std`."""
    for row in range(len(work.R)):
        for column in range(row + 1):
            scale = data.std[step, row] * data.std[step, column] if len(data.std) else 1.0
            work.step_R[row, column] = scale * work.R[row, column]


@kernel_function
def count_diffuse_measurements(data: MeasurementData, stop: int) -> int:
    """Return the number of diffuse measurements in the steps before `stop`."""
    count = 0
    while data.diffuse_indices[count] < stop * data.z.shape[1]:
        count += 1
    return count


@kernel_function
def update_state(
    work: Workspace,
    data: MeasurementData,
    step: int,
    is_steady: bool,
    diffuse_count: int,
    output: ChunkOutput,
    row: int,
) -> int:
    """Condition the state on the step's measurements, and write their innovations to `row`.

    In a steady state the last step's gains are reused. `diffuse_count` is the number of diffuse
    measurements so far, and the new number is returned.
    """
    m = len(work.R)
    for channel in range(m):
        error, variance, is_scored = broadcast(0.0), broadcast(1.0), False
        if not math.isnan(data.z[step, channel]):
            is_scored = data.diffuse_indices[diffuse_count] != step * m + channel
            innovation = work.residuals[channel]
            # An angle that nothing predicts yet initializes its state as it was measured.
            if is_scored or extract_lane(innovation, 0) != data.z[step, channel]:
                innovation = wrap_angle(innovation, data.periods[channel])
            scored_error = innovation
            if not is_steady:
                index = -1 if is_scored else diffuse_count
                scored_error = _compute_gains(
                    work, data, step, channel, index, innovation, output, row
                )
            for state in range(work.first_row, len(work.x)):
                work.x[state] += work.gains[state, channel] * innovation
            for later in range(channel + 1, m):
                work.residuals[later] -= work.residual_gains[later, channel] * innovation
            if is_scored:
                error, variance = scored_error, work.variances[channel]
            else:
                diffuse_count += 1
        scatter(output.errors, row, channel, error)
        scatter(output.variances, row, channel, variance)
        output.is_scored[row, channel] = is_scored
    return diffuse_count


@kernel_function
def _compute_gains(
    work: Workspace,
    data: MeasurementData,
    step: int,
    channel: int,
    diffuse_index: int,
    innovation: Lanes,
    output: ChunkOutput,
    row: int,
) -> Lanes:
    """Update the factors for one measurement, and return the error to score it by.

    `diffuse_index` is -1 unless the measurement is diffuse.
    """
    n, r = len(work.D), work.step_R[channel, channel]
    s, error, coupling = project_factor(work, channel), innovation, broadcast(1.0)
    if diffuse_index >= 0:
        for state in range(n):
            work.gains[state, channel] = data.diffuse_gains[diffuse_index, state]
        for state in range(work.first_row, 0):
            work.gains[state, channel] = 1.0 if state == work.first_row + n + diffuse_index else 0.0
        apply_gain(work, channel, r)
    elif len(work.outlier_model):
        if len(data.jumps) and data.jumps[step, channel]:
            remaining = s * r * invert_variance(s + r)  # Of s, after this update.
            size = data.jumps[step, channel] * compute_sqrt(s * invert_variance(remaining))
            inflate_covariance(work, s, size, broadcast(1.0))
        error, variance, coupling = update_with_mixture(work, channel, s, innovation, output, row)
        work.variances[channel] = variance
    else:
        update_factors(work, channel, r, broadcast(1.0))
        work.variances[channel], inverse = s + r, 1.0 / (s + r)
        for state in range(work.first_row, n):
            work.gains[state, channel] *= inverse
    coupling *= invert_variance(r)
    for later in range(channel + 1, len(work.R)):
        if not math.isnan(data.z[step, later]):
            _eliminate_channel(work, channel, later, work.step_R[later, channel] * coupling)
    return error


@kernel_function
def _eliminate_channel(work: Workspace, channel: int, later: int, coefficient: Lanes) -> None:
    """Subtract `coefficient` times `channel` from a `later` one, whose noise is then its own."""
    H, R = work.H, work.step_R
    if not is_zero(coefficient):
        for state in range(len(work.D)):
            H[later, state] -= coefficient * H[channel, state]
        for other in range(channel + 1, later):
            R[later, other] -= coefficient * R[other, channel]
        variance = R[later, later] - coefficient * R[later, channel]
        rounding_error = PIVOT_TOLERANCE * R[later, later]
        R[later, later] = select_positive(rounding_error - variance, 0.0, variance)
    gain = coefficient
    for state in range(len(work.D)):
        gain = gain + H[later, state] * work.gains[state, channel]
    work.residual_gains[later, channel] = gain
