"""Evaluate f or h in Python where the tape cannot, and report its errors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.chunks import FilterFailed
from tuner.statespace.nonlinear.differences import choose_steps, estimate_jacobians
from tuner.statespace.nonlinear.function import ModelFunction, OutputError, describe_location


class Call(NamedTuple):
    """A function at one step.

    Where it is undefined, its outputs are NaN, or raise `FilterFailed` if they are `is_required`.
    Any other error is a bug in the function, and raises `InputError`.
    """

    function: ModelFunction
    step: int
    is_required: NDArray[np.bool_]  # [output]

    def evaluate(self, points: FloatArray) -> FloatArray:
        """Return the outputs at each row of inputs."""
        y = np.full((len(points), len(self.is_required)), np.nan)
        for row in np.flatnonzero(np.isfinite(points).all(axis=1)).tolist():
            try:
                y[row] = self.function.evaluate(points[row])
            except OutputError as error:
                raise InputError(self._describe(str(error), points[row])) from None
            except (Exception, SystemExit) as error:
                is_undefined = isinstance(error, ArithmeticError | ValueError)
                if self.is_required.any() or not is_undefined:
                    fault = f"raised {type(error).__name__}: {error}{describe_location(error)}"
                    kind = FilterFailed if is_undefined else InputError
                    raise kind(self._describe(fault, points[row])) from error
        if (index := self._find_failure(points, y)) is not None:
            raise FilterFailed(self._describe(f"returned {y[index].tolist()}", points[index]))
        return np.where(np.isfinite(y), y, np.nan)

    def linearize(
        self, points: FloatArray, state_std: FloatArray, output_std: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the outputs at each row of inputs, and the Jacobians by finite differences."""
        y = self.evaluate(points)
        steps = choose_steps(points[:, : state_std.shape[1]], state_std, y, output_std)
        jacobians = estimate_jacobians(self._evaluate_neighbour, points, y, steps)
        if (index := self._find_failure(points, jacobians.sum(axis=2))) is not None:
            raise FilterFailed(self._describe("has no finite derivative", points[index]))
        return y, jacobians

    def _find_failure(self, points: FloatArray, values: FloatArray) -> int | None:
        """Return the first row with finite inputs and a required value that is not finite."""
        has_failed = (self.is_required & ~np.isfinite(values)).any(axis=1)
        has_failed &= np.isfinite(points).all(axis=1)
        return int(has_failed.argmax()) if has_failed.any() else None

    def _evaluate_neighbour(self, inputs: FloatArray) -> FloatArray:
        try:
            return self.function.evaluate(inputs)
        except Exception:  # It is past the edge of the function's domain.
            return np.full(len(self.is_required), np.nan)

    def _describe(self, fault: str, inputs: FloatArray) -> str:
        name, arguments = self.function.name, self.function.describe_arguments(inputs)
        return f"at step {self.step:,}, {name} {fault}. It was called with {arguments}"
