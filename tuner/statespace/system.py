"""A model bound to one series of measurements, in the form that the compiled filter takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.array_validation import to_finite_float, to_seconds
from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.errors import InputError
from tuner.statespace.anomalies import Anomaly, find_angle_wraps
from tuner.statespace.diffuse import DiffuseStart, build_initial_basis, compute_diffuse_start
from tuner.statespace.measurements import Measurements
from tuner.statespace.model import StateSpaceModel
from tuner.statespace.transition import (
    TransitionModel,
    build_continuous_transition,
    build_discrete_transition,
)
lazy from tuner.statespace.kernels import linear as kernel
lazy from tuner.statespace.kernels.dynamics import LinearDynamics
lazy from tuner.statespace.kernels.lanes import LANE_COUNT
lazy from tuner.statespace.kernels.workspace import (
    ChunkOutput,
    MeasurementData,
    Workspace,
    allocate_workspace,
)

EVEN_STEP_TOLERANCE = 0.15  # Of the shortest time step. The lengths of months differ by 0.1.
MIN_STATIONARY_STEPS = 8  # After these, the filter starts to test for a steady state.


class FilterParameters(NamedTuple):
    """The values in which the filters of one system may differ."""

    Q: FloatArray
    R: FloatArray
    outlier_fraction: float = 0.01  # These two apply to a robust model.
    outlier_scale: float = 10.0  # Of the standard deviation.
    p: tuple[float, ...] = ()  # Of f and h, in the order of the system's `parameter_names`.


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """All that a linear filter needs but its `FilterParameters`."""

    model: StateSpaceModel
    series: Measurements
    recording: int | None = None  # Its index, if the problem has several.
    jumps: FloatArray | None = None  # The size of a known jump after each measurement.

    def __deepcopy__(self, memo: Any) -> Self:
        """Return `self`, which is immutable."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached arrays."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def z(self) -> FloatArray:
        """The measurements, as [step, channel]."""
        return self.series.z

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The keys of the argument p of f and h."""
        return ()

    @property
    def state_periods(self) -> FloatArray:
        """The period of each state that is an angle, and 0 for any other."""
        H = self.model.H[0]
        is_direct = (np.abs(H) == 1) & (np.count_nonzero(H, axis=1) == 1)[:, None]
        return (self.model.periods[:, None] * is_direct).max(axis=0)

    @property
    def fallback_reasons(self) -> dict[str, str]:
        """Why f or h has run in Python, by its name."""
        return {}

    @cached_property
    def anomalies(self) -> list[Anomaly]:
        """The held values that were removed, and undeclared channels that wrap like angles."""
        channels = zip(self.series.names, self.z.T, self.model.periods, strict=True)
        wraps = (find_angle_wraps(name, column) for name, column, period in channels if not period)
        anomalies = *self.series.anomalies, *filter(None, wraps)
        return [anomaly.model_copy(update={"recording": self.recording}) for anomaly in anomalies]

    @cached_property
    def diffuse_start(self) -> DiffuseStart:
        """The measurements that determine the diffuse states."""
        return self.compute_diffuse_start(self.z, build_initial_basis(self.model.is_diffuse))

    def compute_diffuse_start(self, z: FloatArray, basis: FloatArray) -> DiffuseStart:
        """Return the diffuse start from `basis`, for the pattern of missing values in `z`."""
        return compute_diffuse_start(self._create_dynamics(), self.model.H, z, basis)

    def read_parameters(self, values: Mapping[str, Any]) -> FilterParameters:
        """Validate the values of Q, R and any outlier parameter or parameter of f and h."""
        Q, R = (self.model.read_noise(name, values[name]) for name in "QR")
        names = values.keys() & {"outlier_fraction", "outlier_scale"}
        p = tuple(to_finite_float(name, values[name]) for name in self.parameter_names)
        outliers = {name: to_finite_float(name, values[name]) for name in names}
        parameters = FilterParameters(Q, R, p=p, **outliers)
        if names and not self.model.is_robust:
            raise InputError(f"{min(names)} needs robust=True")
        if not (0 < parameters.outlier_fraction < 1 <= parameters.outlier_scale):
            raise InputError(
                f"outlier_fraction is {parameters.outlier_fraction:g}, and must be between 0 and "
                f"1. outlier_scale is {parameters.outlier_scale:g}, and must be at least 1"
            )
        return parameters

    def create_workspace(
        self, candidates: Sequence[FilterParameters], auxiliary_count: int = 0
    ) -> Workspace:
        """Return up to `LANE_COUNT` filters before step 0.

        Unused lanes repeat the last candidate, so that they reach a steady state with it.
        """
        _, m, n = self.model.H.shape
        lanes = np.minimum(np.arange(LANE_COUNT), len(candidates) - 1)
        Q = np.array([candidate.Q for candidate in candidates])[lanes]
        R = np.array([candidate.R for candidate in candidates])[lanes]
        terms = self._transition.compute_noise_terms(Q)
        p = np.array([candidate.p for candidate in candidates])[lanes].T
        work = allocate_workspace(n, m, len(terms), auxiliary_count, self.model.is_robust, len(p))
        work.p.values[:] = p
        work.noise_terms.values[:] = terms.reshape(-1, LANE_COUNT, n * n).transpose(0, 2, 1)
        work.R.values[:] = R.transpose(1, 2, 0)
        if self.model.is_robust:
            outliers = [(one.outlier_fraction, one.outlier_scale**2) for one in candidates]
            work.outlier_model.values[:] = np.array(outliers)[lanes].T
        work.x.values[-n:] = self.model.x0[:, None]
        work.Q.values[:] = self.model.P0[:, :, None]
        return work

    def advance(self, work: Workspace, start: int, stop: int, output: ChunkOutput) -> None:
        """Filter the steps from `start` to `stop`."""
        dynamics, H = self._create_dynamics(), self.model.H
        kernel.run_linear_filter(
            work, self._data, dynamics, H, self._H_columns, start, stop, output
        )

    def check_filter(self, parameters: FilterParameters) -> None:
        """Raise any error of f or h. A linear system has neither."""

    def project_estimates(
        self, steps: IntArray, x: FloatArray, P: FloatArray, parameters: FilterParameters
    ) -> tuple[FloatArray, FloatArray]:
        """Return Hx at `steps`, and HPHᵀ unless `P` has no rows."""
        H = self.model.H[steps] if len(self.model.H) > 1 else self.model.H
        return np.matvec(H, x), H @ P @ H.mT if len(P) else P

    def _create_dynamics(self) -> LinearDynamics:
        """Each call of a kernel has its own F, so that threads can share the system."""
        return self._dynamics._replace(F=np.zeros_like(self._dynamics.F))

    @cached_property
    def _transition(self) -> TransitionModel:
        model = self.model
        B = model.B[0] if len(model.B) == 1 else np.eye(len(model.x0))
        if model.F is not None:
            return build_discrete_transition(model.F, B)
        assert model.A is not None
        return build_continuous_transition(
            model.A, B, model.noise_input, self.series.time_steps.max()
        )

    @cached_property
    def _dynamics(self) -> LinearDynamics:
        (terms, A, _, time_unit), B, u = self._transition, self.model.B, self.series.u
        is_nonzero = terms[..., : len(self.model.x0)].any(axis=(0, 1))
        rows, columns = np.nonzero(is_nonzero)
        return LinearDynamics(
            terms=terms,
            time_steps=np.ones(len(u)) if A is None else self.series.time_steps / time_unit,
            u=u if len(B) == 1 else np.ascontiguousarray(np.matvec(B, u)),
            columns=_list_nonzero_columns(is_nonzero),
            bandwidth=int(np.max(rows - columns, initial=0)),
            F=np.zeros((2, *terms.shape[2:])),
        )

    @cached_property
    def _H_columns(self) -> IntArray:
        return _list_nonzero_columns(self.model.H.any(axis=0))

    @cached_property
    def _data(self) -> MeasurementData:
        start, std = self.diffuse_start, self.series.std
        return MeasurementData(
            z=self.z,
            std=np.empty((0, 0)) if std is None else std,
            periods=self.model.periods,
            is_stationary=self._find_stationary_steps(),
            diffuse_indices=np.append(start.indices, self.z.size),
            diffuse_gains=start.gains,
            jumps=np.empty((0, 0)) if self.jumps is None else self.jumps,
        )

    def _find_stationary_steps(self) -> NDArray[np.bool_]:
        """Return which steps have the matrices and the channels of several before them."""
        step_count, m = self.z.shape
        has_changed = np.full(step_count + 1, self.model.is_robust)
        has_changed[:2] = has_changed[self.diffuse_start.indices // m + 1] = True
        into_step = [self._dynamics.time_steps[:-1], self._dynamics.terms[:-1]]
        at_step = [*np.isnan(self.z).T, self.model.H, self.series.std]
        for first, arrays in ((2, into_step), (1, at_step)):
            for values in arrays:
                if values is not None and len(values) > 1:
                    differs = (values[1:] != values[:-1]).reshape(len(values) - 1, -1)
                    has_changed[first:step_count] |= differs.any(axis=1)
        steps = np.arange(step_count)
        return steps - np.maximum.accumulate(steps * has_changed[:-1]) >= MIN_STATIONARY_STEPS


def check_time_steps(system: LinearSystem) -> None:
    """Raise `InputError` if the model would treat uneven time steps as even."""
    F, series = system.model.F, system.series
    if series.times is not None and F is not None and len(F) == 1:
        if description := _describe_uneven_steps(series.time_steps):
            raise InputError(
                f"times are uneven, with {description}, but F is for one fixed step. Give A or "
                "model instead, an F for each step, or a row of NaN for each lost step"
            )
    elif series.times is None and F is None and _is_temporal(series.index):
        time_steps = np.diff(to_seconds("z's index", series.index)[0])
        if description := _describe_uneven_steps(time_steps):
            raise InputError(
                f"z has an uneven index, with {description} s. Pass times=z.index to use it, or "
                "z.to_numpy() to count each row as one unit of time"
            )


def _is_temporal(index: Any) -> bool:
    return index is not None and index.dtype.kind in "mM"


def _describe_uneven_steps(time_steps: FloatArray) -> str:
    if not len(time_steps) or np.ptp(time_steps) <= EVEN_STEP_TOLERANCE * np.abs(time_steps).min():
        return ""
    return f"time steps from {time_steps.min():g} to {time_steps.max():g}"


def _list_nonzero_columns(is_nonzero: NDArray[np.bool_]) -> IntArray:
    """Return, for each row, the number of its nonzero columns and then their indices."""
    columns = np.argsort(~is_nonzero, axis=1, kind="stable")
    return np.column_stack([is_nonzero.sum(axis=1), columns]).astype(np.int64, order="C")
