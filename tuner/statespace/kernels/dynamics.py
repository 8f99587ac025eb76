"""The time update of a linear model: its discretization, and x ← Fx + Bu."""

from typing import NamedTuple

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.jit.compiler import kernel_function
from tuner.statespace.kernels.factors import factorize_covariance, predict_factors
from tuner.statespace.kernels.lanes import LaneArray, broadcast
from tuner.statespace.kernels.workspace import Workspace


class LinearDynamics(NamedTuple):
    """A `TransitionModel` on a series of steps. Entry k acts from step k to the next."""

    terms: FloatArray  # The power series of [F B], as [step or 1, term, state, state or input].
    time_steps: FloatArray  # In the unit of `terms`.
    u: FloatArray
    columns: IntArray  # For each row of F: the number of nonzero columns, then their indices.
    bandwidth: int  # The number of F's diagonals below the main one.
    F: FloatArray  # The current [F B], and a temporary copy, as [2, state, state or input].


@kernel_function
def discretize_transition(dynamics: LinearDynamics, step: int) -> None:
    """Set `dynamics.F[0]` by scaling and squaring: sum the series over 2⁻ᵏ of the time step."""
    terms, F, n = dynamics.terms, dynamics.F, len(dynamics.columns)
    time_step, squaring_count = _scale_time_step(dynamics.time_steps[step])
    _sum_transition_series(terms, step if len(terms) > 1 else 0, time_step, F)
    for _ in range(squaring_count):
        _square_transition(F, n)


@kernel_function
def discretize_dynamics(work: Workspace, dynamics: LinearDynamics, step: int) -> None:
    """Set F as `discretize_transition` does, and the factors of the step's process noise."""
    terms, F, Q, n = dynamics.terms, dynamics.F, work.Q, len(dynamics.columns)
    time_step, squaring_count = _scale_time_step(dynamics.time_steps[step])
    _sum_transition_series(terms, step if len(terms) > 1 else 0, time_step, F)
    sum_noise_series(work, time_step)
    for _ in range(squaring_count):  # Q ← FQFᵀ + Q
        FQ = work.W
        for row in range(n):
            for column in range(n):
                FQ[row, column] = 0.0
                for i in range(n):
                    FQ[row, column] += F[0, row, i] * Q[min(i, column), max(i, column)]
        for row in range(n):
            for column in range(row, n):
                for i in range(n):
                    Q[row, column] += FQ[row, i] * F[0, column, i]
        _square_transition(F, n)
    factorize_covariance(Q, work.noise_U, work.noise_D)


@kernel_function
def sum_noise_series(work: Workspace, time_step: float) -> None:
    """Set the upper triangle of `work.Q` for a step of this length."""
    n, last = len(work.D), len(work.noise_terms) - 1
    for row in range(n):
        for column in range(row, n):
            entry = work.noise_terms[last, row * n + column]
            for term in range(last - 1, -1, -1):
                entry = entry * time_step + work.noise_terms[term, row * n + column]
            work.Q[row, column] = entry


@kernel_function
def _scale_time_step(time_step: float) -> tuple[float, int]:
    squaring_count = 0
    while time_step > 1:
        time_step, squaring_count = time_step / 2, squaring_count + 1
    return time_step, squaring_count


@kernel_function
def _sum_transition_series(terms: FloatArray, index: int, time_step: float, F: FloatArray) -> None:
    last = terms.shape[1] - 1
    for row in range(F.shape[1]):
        for column in range(F.shape[2]):
            entry = terms[index, last, row, column]
            for term in range(last - 1, -1, -1):
                entry = entry * time_step + terms[index, term, row, column]
            F[0, row, column] = entry


@kernel_function
def _square_transition(F: FloatArray, n: int) -> None:
    """[F B] ← [F² FB + B]."""
    for row in range(n):
        for column in range(F.shape[2]):
            entry = F[0, row, column] if column >= n else 0.0
            for i in range(n):
                entry += F[0, row, i] * F[0, i, column]
            F[1, row, column] = entry
    for row in range(n):
        for column in range(F.shape[2]):
            F[0, row, column] = F[1, row, column]


@kernel_function
def predict_state(work: Workspace, dynamics: LinearDynamics, step: int) -> None:
    """x ← Fx + Bu. The auxiliary states restart from zero."""
    F, columns, x, n = dynamics.F, dynamics.columns, work.x, len(work.x)
    prediction: LaneArray = work.vector
    for row in range(n):
        forcing = 0.0
        for i in range(dynamics.u.shape[1]):
            forcing += F[0, row, n + i] * dynamics.u[step, i]
        total = broadcast(forcing)
        for entry in range(1, columns[row, 0] + 1):
            i = columns[row, entry]
            total += F[0, row, i] * x[i]
        prediction[row] = total
    for row in range(n):
        x[row] = prediction[row]
    for row in range(work.first_row, 0):
        x[row] = 0.0


@kernel_function
def predict_covariance(work: Workspace, dynamics: LinearDynamics) -> None:
    """P ← FPFᵀ + Q."""
    F, columns, n = dynamics.F, dynamics.columns, len(work.D)
    for row in range(n):
        for column in range(max(row - dynamics.bandwidth, 0), n):
            work.W[row, 2 * column] = 0.0
        for entry in range(1, columns[row, 0] + 1):
            i = columns[row, entry]
            coefficient = broadcast(F[0, row, i])
            for column in range(i, n):
                work.W[row, 2 * column] += coefficient * work.U[i, column]
    predict_factors(work, dynamics.bandwidth)
