"""The compiled EKF and UKF: eight candidates at once, for any f and h and any sizes.

Step k has two stages: 2k is its time update, and 2k + 1 its measurement update. The kernel
returns at a stage whose tape cannot evaluate some lane, and is called again to continue.
"""

import math
from typing import NamedTuple

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.jit.compiler import allocation_free_entry_point, kernel_function
from tuner.statespace.kernels.dynamics import (
    LinearDynamics,
    discretize_dynamics,
    predict_covariance,
    predict_state,
    sum_noise_series,
)
from tuner.statespace.kernels.factors import factorize_covariance, predict_factors
from tuner.statespace.kernels.lanes import broadcast, extract_lane
from tuner.statespace.kernels.linear import predict_measurements
from tuner.statespace.kernels.linearization import (
    Linearization,
    combine_sigma_points,
    set_sigma_points,
)
from tuner.statespace.kernels.records import record_estimate, record_residuals
from tuner.statespace.kernels.tape import run_tape
from tuner.statespace.kernels.update import set_measurement_noise, update_state
from tuner.statespace.kernels.workspace import ChunkOutput, MeasurementData, Workspace


class NonlinearModel(NamedTuple):
    """f and h on a series of steps. The linear model stands in for one that is absent."""

    has_f: bool
    has_h: bool
    time_steps: FloatArray
    u: FloatArray
    spread: float  # Of the sigma points, in standard deviations. It is 0 for the EKF.
    centre_weight: float
    dynamics: LinearDynamics
    H: FloatArray
    H_columns: IntArray


@allocation_free_entry_point
def run_nonlinear_filter(
    work: Workspace,
    data: MeasurementData,
    model: NonlinearModel,
    f: Linearization,
    h: Linearization,
    steps: tuple[int, int],
    first_stage: int,
    is_evaluated: bool,
    output: ChunkOutput,
) -> int:
    """Filter `steps` from `first_stage` on, and return the first stage that is not done.

    With `is_evaluated`, the caller has completed that stage's `results`.
    """
    dynamics, time_step, (start, stop) = model.dynamics, math.nan, steps
    for stage in range(first_stage, 2 * stop):
        step, is_update = stage // 2, stage % 2 == 1
        row = step - start
        if is_update:
            is_nonlinear = model.has_h and (len(output.residuals) > 0 or _is_measured(data, step))
        else:
            is_nonlinear = model.has_f and step > 0
        if is_nonlinear:
            function = h if is_update else f
            if not (is_evaluated and stage == first_stage):
                input_step, lane_count = step if is_update else step - 1, len(output.errors)
                if not _evaluate_function(work, model, function, input_step, lane_count):
                    return stage
            if model.spread:
                combine_sigma_points(function, model.spread, model.centre_weight)
        if is_update:
            if is_nonlinear:
                _set_measurement_model(work, data, h, step, output, row)
            elif not model.has_h:
                predict_measurements(work, data, model.H, model.H_columns, step, False, output, row)
            if len(output.residuals):
                record_residuals(work, data, False, output, row)
            update_state(work, data, step, False, 0, output, row)
            if len(output.states):
                record_estimate(work, False, output, row)
        elif step == 0:
            factorize_covariance(work.Q, work.U, work.D)
        else:
            is_new = len(dynamics.terms) > 1 or dynamics.time_steps[step - 1] != time_step
            time_step = dynamics.time_steps[step - 1]
            if is_nonlinear:
                if is_new or model.spread:
                    _set_process_noise(work, f, time_step)
                _predict_linearized(work, f)
            else:
                if is_new:
                    discretize_dynamics(work, dynamics, step - 1)
                predict_state(work, dynamics, step - 1)
                predict_covariance(work, dynamics)
    return 2 * stop


@kernel_function
def _is_measured(data: MeasurementData, step: int) -> bool:
    count = 0
    for channel in range(data.z.shape[1]):
        count += not math.isnan(data.z[step, channel])
    return count > 0


@kernel_function
def _evaluate_function(
    work: Workspace, model: NonlinearModel, function: Linearization, step: int, lane_count: int
) -> bool:
    """Run the tape, whose inputs are x, dt, u and p, at each point. Return whether it could."""
    registers, n, input_count = function.evaluator.registers, len(work.D), model.u.shape[1]
    for state in range(n):
        function.points[0, state] = work.x[state]
    if model.spread:
        set_sigma_points(work, function, model.spread)
    registers[n] = model.time_steps[step]
    for index in range(input_count):
        registers[n + 1 + index] = model.u[step, index]
    for index in range(len(work.p)):
        registers[n + 1 + input_count + index] = work.p[index]
    is_complete = True
    for point in range(len(function.points)):
        for state in range(n):
            registers[state] = function.points[point, state]
        is_complete &= run_tape(
            function.evaluator, lane_count, function.results, function.statuses, point
        )
    return is_complete


@kernel_function
def _set_process_noise(work: Workspace, f: Linearization, time_step: float) -> None:
    """Factorize Q·dt + Ω."""
    sum_noise_series(work, time_step)
    for row in range(len(work.D)):
        for column in range(row, len(work.D)):
            work.Q[row, column] += f.error_covariance[row, column]
    factorize_covariance(work.Q, work.noise_U, work.noise_D)


@kernel_function
def _predict_linearized(work: Workspace, f: Linearization) -> None:
    """x ← ȳ, and P ← JPJᵀ + Q. The auxiliary states restart from zero."""
    n = len(work.D)
    for row in range(n):
        work.x[row] = f.results[0, row]
        for column in range(n):
            total = broadcast(0.0)
            for i in range(column + 1):
                total += f.results[0, n + row * n + i] * work.U[i, column]
            work.W[row, 2 * column] = total
    for row in range(work.first_row, 0):
        work.x[row] = 0.0
    predict_factors(work, n)


@kernel_function
def _set_measurement_model(
    work: Workspace,
    data: MeasurementData,
    h: Linearization,
    step: int,
    output: ChunkOutput,
    row: int,
) -> None:
    """Set the residuals z − ȳ, H = J, and the step's noise R + Ω."""
    m, n = len(work.R), len(work.D)
    set_measurement_noise(work, data, step)
    for channel in range(m):
        work.residuals[channel] = data.z[step, channel] - h.results[0, channel]
        if len(output.predictions):
            output.predictions[row, channel] = extract_lane(h.results[0, channel], 0)
        for state in range(n):
            work.H[channel, state] = h.results[0, m + channel * n + state]
        for other in range(channel + 1):
            work.step_R[channel, other] += h.error_covariance[other, channel]
