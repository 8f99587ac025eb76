"""Copy lane 0 of a filter into the records of a `ChunkOutput`."""

from tuner.runtime.jit.compiler import kernel_function
from tuner.statespace.kernels.factors import project_factor
from tuner.statespace.kernels.lanes import extract_lane
from tuner.statespace.kernels.update import wrap_angle
from tuner.statespace.kernels.workspace import ChunkOutput, MeasurementData, Workspace


@kernel_function
def record_residuals(
    work: Workspace, data: MeasurementData, is_steady: bool, output: ChunkOutput, row: int
) -> None:
    """Record the residuals and S = HPHᵀ + R, before the update."""
    S, projections = output.residual_covariances, work.projections
    for channel in range(len(work.R)):
        residual = wrap_angle(work.residuals[channel], data.periods[channel])
        output.residuals[row, channel] = extract_lane(residual, 0)
        if not is_steady:
            project_factor(work, channel)
            for state in range(len(work.D)):
                projections[channel, state] = work.vector[state]
        for other in range(channel + 1):
            if is_steady:
                entry = S[row - 1, channel, other]
            else:
                covariance = work.step_R[channel, other]
                for state in range(len(work.D)):
                    product = projections[channel, state] * projections[other, state]
                    covariance += work.D[state] * product
                entry = extract_lane(covariance, 0)
            S[row, channel, other] = S[row, other, channel] = entry


@kernel_function
def record_estimate(work: Workspace, is_steady: bool, output: ChunkOutput, row: int) -> None:
    """Record the state after the update, with its covariance or with the smoother's factors."""
    U, P, n, first_row = work.U, output.covariances, len(work.D), work.first_row
    for state in range(first_row, n):
        output.states[row, state - first_row] = extract_lane(work.x[state], 0)
    for state in range(n if len(P) else 0):
        for other in range(state + 1):
            if is_steady:
                entry = P[row - 1, state, other]
            else:
                covariance = U[other, state] * work.D[state]
                for column in range(state + 1, n):
                    covariance += U[other, column] * work.D[column] * U[state, column]
                entry = extract_lane(covariance, 0)
            P[row, state, other] = P[row, other, state] = entry
    if first_row:
        for state in range(first_row, n):
            for column in range(n):
                output.factors[row, state - first_row, column] = extract_lane(U[state, column], 0)
        C = output.auxiliary_covariances
        for state in range(-first_row):
            for other in range(state + 1):
                entry = extract_lane(work.auxiliary_covariance[other, state], 0)
                C[row, state, other] = C[row, other, state] = entry
