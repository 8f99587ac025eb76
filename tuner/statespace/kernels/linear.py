"""The compiled linear filter: eight candidates' Q and R at once, on one series, for any sizes."""

import math

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.jit.compiler import allocation_free_entry_point, kernel_function
from tuner.statespace.kernels.dynamics import (
    LinearDynamics,
    discretize_dynamics,
    predict_covariance,
    predict_state,
)
from tuner.statespace.kernels.factors import detect_steady_state, factorize_covariance
from tuner.statespace.kernels.lanes import broadcast, extract_lane
from tuner.statespace.kernels.records import record_estimate, record_residuals
from tuner.statespace.kernels.update import (
    count_diffuse_measurements,
    set_measurement_noise,
    update_state,
)
from tuner.statespace.kernels.workspace import ChunkOutput, MeasurementData, Workspace


@allocation_free_entry_point
def run_linear_filter(
    work: Workspace,
    data: MeasurementData,
    dynamics: LinearDynamics,
    H: FloatArray,
    H_columns: IntArray,
    start: int,
    stop: int,
    output: ChunkOutput,
) -> None:
    """Filter the steps from `start` to `stop`. At step 0, `work.Q` holds the prior covariance.

    `H` is [step or 1, channel, state], and `H_columns` lists its nonzero columns as
    `LinearDynamics.columns` does.
    """
    time_step, is_steady = math.nan, False
    diffuse_count = count_diffuse_measurements(data, start)
    for step in range(start, stop):
        row = step - start
        is_steady = has_converged = is_steady and data.is_stationary[step]
        if step == 0:
            factorize_covariance(work.Q, work.U, work.D)
        else:
            is_new = len(dynamics.terms) > 1 and not is_steady
            if is_new or dynamics.time_steps[step - 1] != time_step:
                time_step = dynamics.time_steps[step - 1]
                discretize_dynamics(work, dynamics, step - 1)
            predict_state(work, dynamics, step - 1)
            if not is_steady:
                predict_covariance(work, dynamics)
                if data.is_stationary[step]:
                    has_converged = detect_steady_state(work, data.is_stationary[step - 1])
            if len(output.transitions):
                _record_transition(dynamics.F, output.transitions, row)
        predict_measurements(work, data, H, H_columns, step, is_steady, output, row)
        if len(output.residuals):
            record_residuals(work, data, is_steady, output, row)
        diffuse_count = update_state(work, data, step, is_steady, diffuse_count, output, row)
        if len(output.states):
            record_estimate(work, is_steady, output, row)
        is_steady = has_converged


@kernel_function
def predict_measurements(
    work: Workspace,
    data: MeasurementData,
    H: FloatArray,
    H_columns: IntArray,
    step: int,
    is_steady: bool,
    output: ChunkOutput,
    row: int,
) -> None:
    """Set the residuals z − Hx, and unless the gains are steady, the step's H and R."""
    index = step if len(H) > 1 else 0
    for channel in range(len(work.R)):
        prediction = broadcast(0.0)
        for entry in range(1, H_columns[channel, 0] + 1):
            state = H_columns[channel, entry]
            prediction += H[index, channel, state] * work.x[state]
        work.residuals[channel] = data.z[step, channel] - prediction
        if len(output.predictions):
            output.predictions[row, channel] = extract_lane(prediction, 0)
    if not is_steady:
        set_measurement_noise(work, data, step)
        for channel in range(len(work.R)):
            for state in range(len(work.x)):
                work.H[channel, state] = H[index, channel, state]


@kernel_function
def _record_transition(F: FloatArray, transitions: FloatArray, row: int) -> None:
    for i in range(F.shape[1]):
        for j in range(F.shape[1]):
            transitions[row, i, j] = F[0, i, j]
