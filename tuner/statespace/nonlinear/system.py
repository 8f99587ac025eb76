"""A model with f or h, bound to one series of measurements."""

import math
from dataclasses import dataclass, field

import numpy as np

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.tracing.tape import Program, Tape
from tuner.statespace.chunks import Records, check_chunk, iter_filter_chunks
from tuner.statespace.kernels.linearization import Linearization, create_linearization
from tuner.statespace.kernels.nonlinear import NonlinearModel, run_nonlinear_filter
from tuner.statespace.kernels.tape import EVALUATED, NEEDS_TRACE, create_evaluator
from tuner.statespace.kernels.workspace import ChunkOutput, Workspace
from tuner.statespace.nonlinear.fallback import Call
from tuner.statespace.nonlinear.function import ModelFunction
from tuner.statespace.nonlinear.model import ModelFunctions
from tuner.statespace.system import FilterParameters, LinearSystem

EMPTY_PROGRAM = Tape(1).program


@dataclass(frozen=True, eq=False)
class NonlinearSystem(LinearSystem):
    """A system whose `functions` replace a zero A, a zero H, or both."""

    functions: ModelFunctions = field(kw_only=True)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The keys of the argument p of f and h."""
        return self.functions.parameter_names

    @property
    def state_periods(self) -> FloatArray:
        """The period of each state that is an angle, and 0 for any other."""
        return self.functions.state_periods

    @property
    def fallback_reasons(self) -> dict[str, str]:
        """Why f or h has run in Python, by its name."""
        return {f.name: f.fallback_reason for f in self.functions.present if f.fallback_reason}

    def check_filter(self, parameters: FilterParameters) -> None:
        """Run the filter, and raise the error that stops it, if one does."""
        for steps, _, output in iter_filter_chunks(self, [parameters], records=Records.ESTIMATES):
            check_chunk(steps, output)

    @np.errstate(all="ignore")
    def advance(self, work: Workspace, start: int, stop: int, output: ChunkOutput) -> None:
        """Filter the steps from `start` to `stop`.

        Where f or h is undefined, a candidate's results become NaN. If its estimates are being
        recorded, `FilterFailed` is raised instead.
        """
        functions = self.functions.f, self.functions.h
        programs = [function.program if function else EMPTY_PROGRAM for function in functions]
        is_unscented, n = self.functions.sigma_points is not None, len(self.model.x0)
        buffers = [
            create_linearization(program, n, periods, is_unscented)
            for program, periods in zip(
                programs, (self.state_periods, self.model.periods), strict=True
            )
        ]
        model, stage, is_evaluated = self._create_model(), 2 * start, False
        while True:
            f, h = buffers
            stage = run_nonlinear_filter(
                work, self._data, model, f, h, (start, stop), stage, is_evaluated, output
            )
            if stage == 2 * stop:
                return
            index, step = stage % 2, (stage - 1) // 2  # f acts from the step before its stage.
            function, buffer = functions[index], buffers[index]
            assert function
            inputs = self._gather_inputs(step, buffer.points.values, work)
            is_evaluated = not _trace_missing_path(function, programs[index], buffer, inputs)
            if is_evaluated:
                call = self._create_call(function, step, is_strict=len(output.states) > 0)
                self._run_in_python(call, buffer, inputs, work)
                results, last_lane = buffer.results.values, len(output.errors) - 1
                results[..., last_lane:] = results[..., last_lane, None]
            else:
                programs[index] = function.program
                evaluator = create_evaluator(programs[index], buffer.evaluator.output_count)
                buffers[index] = buffer._replace(evaluator=evaluator)
            buffer.statuses[:] = EVALUATED

    @np.errstate(all="ignore")
    def project_estimates(
        self, steps: IntArray, x: FloatArray, P: FloatArray, parameters: FilterParameters
    ) -> tuple[FloatArray, FloatArray]:
        """Return h(x), and HPHᵀ unless `P` has no rows. They are NaN where h is undefined."""
        if not (h := self.functions.h):
            return super().project_estimates(steps, x, P, parameters)
        p = np.tile(parameters.p, (len(x), 1))
        points = np.column_stack([x, self.series.time_steps[steps], self.series.u[steps], p])
        call = Call(h, int(steps[0]) if len(steps) else 0, np.zeros(self.z.shape[1], bool))
        if not len(P):
            return call.evaluate(points), P
        noise_std = np.tile(np.sqrt(parameters.R.diagonal()), (len(x), 1))
        y, H = call.linearize(points, np.sqrt(P.diagonal(0, 1, 2)), noise_std)
        return y, H @ P @ H.mT

    def _create_model(self) -> NonlinearModel:
        functions, spread, centre_weight = self.functions, 0.0, 0.0
        if functions.sigma_points:
            alpha, beta, kappa = functions.sigma_points
            spread, centre_weight = alpha * math.sqrt(len(self.model.x0) + kappa), beta - alpha**2
        return NonlinearModel(
            has_f=functions.f is not None,
            has_h=functions.h is not None,
            time_steps=self.series.time_steps,
            u=np.ascontiguousarray(self.series.u),
            spread=spread,
            centre_weight=centre_weight,
            dynamics=self._create_dynamics(),
            H=self.model.H,
            H_columns=self._H_columns,
        )

    def _create_call(self, function: ModelFunction, step: int, is_strict: bool) -> Call:
        is_f = function is self.functions.f
        is_used = np.ones(len(self.model.x0), bool) if is_f else ~np.isnan(self.z[step])
        return Call(function, step, is_used & is_strict)

    def _gather_inputs(self, step: int, points: FloatArray, work: Workspace) -> FloatArray:
        """Return the function's inputs, as [point, lane, input]."""
        point_count, n, lane_count = points.shape
        step_inputs, p = (
            np.append(self.series.time_steps[step], self.series.u[step]),
            work.p.values.T,
        )
        inputs = np.empty((point_count, lane_count, n + len(step_inputs) + p.shape[1]))
        inputs[..., :n] = points.mT
        inputs[..., n : n + len(step_inputs)] = step_inputs
        inputs[..., n + len(step_inputs) :] = p
        return inputs

    def _run_in_python(
        self, call: Call, buffer: Linearization, inputs: FloatArray, work: Workspace
    ) -> None:
        """Set the results of each point and lane that the tape did not evaluate."""
        results, size, n = buffer.results.values, len(call.is_required), len(self.model.x0)
        points, lanes = np.nonzero(buffer.statuses != EVALUATED)
        if not call.function.layout.needs_jacobian:
            results[points, :size, lanes] = call.evaluate(inputs[points, lanes])
            return
        state_std = np.sqrt(np.einsum("ijl,jl->li", work.U.values[-n:] ** 2, work.D.values))
        output_std = np.zeros((len(state_std), size))
        if call.function is self.functions.h:
            scale = 1 if self.series.std is None else self.series.std[call.step]
            output_std = np.sqrt(work.R.values.diagonal()) * scale
        y, jacobians = call.linearize(inputs[0, lanes], state_std[lanes], output_std[lanes])
        results[0, :, lanes] = np.hstack([y, jacobians.reshape(len(y), -1)])


def _trace_missing_path(
    function: ModelFunction, program: Program, buffer: Linearization, inputs: FloatArray
) -> bool:
    """Return whether `function` now has a path that `program` lacks."""
    return any(
        function.extend_program(program, one)
        for one in inputs[buffer.statuses == NEEDS_TRACE]
        if np.isfinite(one).all()
    )
