"""Which measurements a diffuse start consumes, and which variances are infinite until then."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.arrays import FloatArray, IntArray
lazy from tuner.statespace.kernels import diffuse as kernel
lazy from tuner.statespace.kernels.dynamics import LinearDynamics


class DiffuseStart(NamedTuple):
    """The diffuse measurements of one series. They depend on neither Q nor R."""

    indices: IntArray  # Flat, in z.
    projections: FloatArray  # The square root of each one's F∞.
    basis: FloatArray  # As `find_diffuse_measurements` leaves it.
    is_infinite: NDArray[np.bool_]  # [step, state or channel], while any variance is infinite.

    @property
    def gains(self) -> FloatArray:
        """The Kalman gain of each diffuse measurement, as [measurement, state]."""
        return self._scaled_directions[:, : self.basis.shape[2] // 2].copy()

    @property
    def initial_directions(self) -> FloatArray:
        """The same directions at step 0, as [state, measurement]."""
        return self._scaled_directions[:, self.basis.shape[2] // 2 :].T.copy()

    @property
    def unobserved_basis(self) -> FloatArray:
        """The directions that no measurement determines, at step 0, in the form of `basis`."""
        return np.tile(self.basis[len(self.indices) :, :, self.basis.shape[2] // 2 :], 2)

    @property
    def log_likelihood(self) -> float:
        """−½ Σ log F∞. As in KFAS, a diffuse measurement has no term in 2π."""
        return -float(np.log(np.abs(self.projections)).sum())

    @property
    def _scaled_directions(self) -> FloatArray:
        return self.basis[: len(self.indices), 0] / self.projections[:, None]


def build_initial_basis(is_diffuse: NDArray[np.bool_]) -> FloatArray:
    """Return the basis of P∞ = diag(`is_diffuse`), with no rounding error."""
    directions = np.tile(np.eye(len(is_diffuse))[is_diffuse], 2)
    return np.stack([directions, np.zeros_like(directions)], axis=1)


def compute_diffuse_start(
    dynamics: LinearDynamics, H: FloatArray, z: FloatArray, basis: FloatArray
) -> DiffuseStart:
    """Run the recursion of P∞ from `basis`, which it overwrites."""
    indices, projections = np.zeros(len(basis), np.int64), np.zeros(len(basis))
    is_infinite = np.zeros((len(z), H.shape[1] + H.shape[2]), bool)
    count = step_count = 0
    if len(basis):
        count, step_count = kernel.find_diffuse_measurements(
            dynamics, H, z, basis, indices, projections, is_infinite
        )
    return DiffuseStart(
        indices[:count], projections[:count], basis, is_infinite[:step_count].copy()
    )
