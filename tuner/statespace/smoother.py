"""The fixed-interval smoother: each state, given every measurement of the series."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.statespace.chunks import Records, allocate_output, check_chunk
from tuner.statespace.estimates import Estimates, MomentChunk, mark_infinite_variances
from tuner.statespace.system import FilterParameters, LinearSystem
lazy from tuner.statespace.kernels import smoother as kernel
lazy from tuner.statespace.kernels.workspace import STATE_FIELDS, ChunkOutput, Workspace

CHUNK_ENTRIES = 2**19  # Steps times states squared. It bounds the memory of the forward pass.


class SmoothedStates(Estimates):
    """What `smooth` returns: `states` and `covariances`, given the whole series."""

    def __init__(self, system: LinearSystem, parameters: FilterParameters) -> None:
        self.system, self.parameters, self.steps = system, parameters, len(system.z)

    def __repr__(self) -> str:
        return f"SmoothedStates({self.steps:,} steps, {len(self.state_names)} states)"

    def iter_estimates(self) -> Iterator[MomentChunk]:
        """Yield the chunks from last to first. Each is filtered again from a checkpoint."""
        n, diffuse = len(self.state_names), self.system.diffuse_start
        diffuse_steps = diffuse.indices // self.system.z.shape[1]
        chunks = self._split_steps(int(diffuse_steps.max(initial=-1)) + 1)
        is_infinite = self._find_unobserved_states()
        mean = np.zeros(n + len(diffuse_steps))
        covariance = np.zeros((len(mean), len(mean)))
        for (steps, size), (state, A) in reversed(list(self._iter_checkpoints(chunks))):
            work, output, bases = self._run_chunk(steps, size, state, A)
            if steps.stop == self.steps:
                covariance[:n, :n] = np.diag(work.D.values[:, 0])
            x, P = np.empty((len(bases), n)), np.empty((len(bases), n, n))
            block = covariance[:size, :size].copy()
            kernel.smooth_chunk(output, bases, mean[:size], block, x, P, np.zeros((4, size, size)))
            covariance[:size, :size] = block
            yield steps, x, mark_infinite_variances(P, is_infinite[steps])

    def _split_steps(self, diffuse_stop: int) -> list[tuple[slice, int]]:
        """Return each chunk's steps and its number of auxiliary states."""
        n, q = len(self.state_names), len(self.system.diffuse_start.indices)
        length = max(CHUNK_ENTRIES // n**2, 64)
        edges = sorted({*range(0, self.steps, length), diffuse_stop, self.steps})
        return [(slice(a, b), n + q if a < diffuse_stop else n) for a, b in pairwise(edges)]

    def _iter_checkpoints(
        self, chunks: list[tuple[slice, int]]
    ) -> Iterator[tuple[tuple[slice, int], tuple[list[FloatArray], FloatArray]]]:
        """Yield each chunk with the filter's state and the diffuse basis before it."""
        state, A = list[FloatArray](), self.system.diffuse_start.initial_directions
        for chunk in chunks:
            yield chunk, (state, A.copy())
            steps, size = chunk
            if steps.stop < self.steps:
                is_diffuse = size > len(self.state_names)
                work = self._run_chunk(steps, size if is_diffuse else 0, state, A)[0]
                state = [values.copy() for values in _get_state_arrays(work)]

    def _run_chunk(
        self, steps: slice, size: int, state: list[FloatArray], A: FloatArray
    ) -> tuple[Workspace, ChunkOutput, FloatArray]:
        """Filter `steps` from `state` with `size` auxiliary states, and advance A in place."""
        system, n, count = self.system, len(A), steps.stop - steps.start
        work = system.create_workspace([self.parameters], size)
        for values, saved in zip(_get_state_arrays(work), state, strict=False):
            values[:] = saved
        output = allocate_output(system, 1, count, Records.FACTORS if size else Records.NONE, size)
        system.advance(work, steps.start, steps.stop, output)
        if size:
            check_chunk(steps, output)
        bases = np.empty((count, n, max(size - n, 0)))
        if size > n:
            diffuse_steps = system.diffuse_start.indices // system.z.shape[1]
            kernel.propagate_diffuse_basis(output.transitions, steps.start, diffuse_steps, A, bases)
        return work, output, bases

    def _find_unobserved_states(self) -> np.ndarray:
        """Return which states, as [step, state], depend on a direction that is never measured."""
        basis = self.system.diffuse_start.unobserved_basis
        no_measurements = np.full(self.system.z.shape, np.nan) if len(basis) else self.system.z
        is_infinite = self.system.compute_diffuse_start(no_measurements, basis).is_infinite
        return is_infinite[:, : len(self.state_names)]


def _get_state_arrays(work: Workspace) -> list[FloatArray]:
    """Return views of the arrays that determine every later step, without auxiliary rows."""
    arrays = (getattr(work, name) for name in STATE_FIELDS)
    return [array.values[-len(array) :] for array in arrays]
