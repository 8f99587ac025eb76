"""Run the compiled filter over a series a chunk at a time, so that memory stays bounded."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from enum import Flag, auto
from itertools import pairwise, repeat

import numpy as np

from tuner.runtime.errors import InputError
from tuner.statespace.innovations import InnovationChunk, compute_chunk_length
from tuner.statespace.system import FilterParameters, LinearSystem
lazy from tuner.statespace.kernels.lanes import LANE_COUNT
lazy from tuner.statespace.kernels.workspace import ChunkOutput

MIN_THREADED_SIZE = 10_000  # Measurements times states. A smaller pass takes under a millisecond.


class FilterFailed(InputError, np.linalg.LinAlgError):
    """The filter broke down. Inside a tuned function, it fails the run and not the study."""


class Records(Flag):
    """What to record of the first candidate, besides its innovations."""

    NONE = 0
    RESIDUALS = auto()
    ESTIMATES = auto()
    FACTORS = auto()
    OUTLIERS = auto()


_RECORD_KINDS = Records.RESIDUALS, Records.ESTIMATES, Records.FACTORS, Records.OUTLIERS


def allocate_output(
    system: LinearSystem, count: int, length: int, records: Records, auxiliary_count: int = 0
) -> ChunkOutput:
    """Return room for `length` steps of `count` candidates."""
    m, n, a = system.z.shape[1], len(system.model.x0), auxiliary_count
    # With an even length, the candidates' rows could map to the same cache sets.
    errors, variances = np.empty((2, count, (length + LANE_COUNT) | 1, m))

    residual_rows, estimate_rows, factor_rows, outlier_rows = (
        length * (record in records) for record in _RECORD_KINDS
    )
    return ChunkOutput(
        errors=errors,
        variances=variances,
        is_scored=np.empty((length, m), bool),
        predictions=np.empty((residual_rows, m)),
        residuals=np.empty((residual_rows, m)),
        residual_covariances=np.empty((residual_rows, m, m)),
        states=np.empty((estimate_rows or factor_rows, a + n)),
        covariances=np.empty((estimate_rows, n, n)),
        outlier_probabilities=np.empty((outlier_rows, m)),
        jumps=np.empty((outlier_rows, m)),
        factors=np.empty((factor_rows, a + n, n)),
        auxiliary_covariances=np.empty((factor_rows, a, a)),
        transitions=np.empty((length * (a > n), n, n)),
    )


def iter_filter_chunks(
    system: LinearSystem,
    candidates: Sequence[FilterParameters],
    stop: int | None = None,
    length: int | None = None,
    records: Records = Records.NONE,
) -> Iterator[tuple[slice, InnovationChunk, ChunkOutput]]:
    """Yield each chunk's steps, innovations and records. A chunk overwrites the one before it."""
    step_count, m = system.z.shape
    stop = step_count if stop is None else min(stop, step_count)
    length = min(stop, length or compute_chunk_length(max(len(candidates), LANE_COUNT), m))
    output = allocate_output(system, len(candidates), length, records)
    group_count = math.ceil(len(candidates) / LANE_COUNT)
    edges = [len(candidates) * index // group_count for index in range(group_count + 1)]
    groups = [slice(*pair) for pair in pairwise(edges)]
    workspaces = [system.create_workspace(candidates[group]) for group in groups]
    outputs = [
        output._replace(
            errors=output.errors[group],
            variances=output.variances[group],
            is_scored=output.is_scored.copy() if group.start else output.is_scored,
        )
        for group in groups
    ]
    thread_count = min(group_count, _count_useful_threads(system))
    with ThreadPoolExecutor(thread_count) if thread_count > 1 else nullcontext() as pool:
        map_groups = pool.map if pool else map
        for start in range(0, stop, length):
            steps = slice(start, min(start + length, stop))
            list(map_groups(system.advance, workspaces, repeat(start), repeat(steps.stop), outputs))
            count = steps.stop - start
            errors, variances = output.errors[:, :count], output.variances[:, :count]
            yield steps, InnovationChunk(errors, variances, output.is_scored[:count]), output


def _count_useful_threads(system: LinearSystem) -> int:
    """Return every core for a long nonlinear pass that does not need the interpreter."""
    is_short = system.z.size * len(system.model.x0) < MIN_THREADED_SIZE
    is_serial = is_short or type(system) is LinearSystem or system.fallback_reasons
    return 1 if is_serial else os.process_cpu_count() or 1


def check_chunk(steps: slice, output: ChunkOutput) -> None:
    """Raise `FilterFailed` at the first step with an invalid innovation variance or state."""
    count = steps.stop - steps.start
    variances, states = output.variances[0, :count], output.states[:count]
    if not (variances.min() > 0 and np.isfinite(states).all()):
        is_valid = (variances > 0).all(axis=1) & np.isfinite(states).all(axis=1)
        raise FilterFailed(
            f"the filter failed at step {steps.start + is_valid.argmin():,}: an innovation "
            "variance is zero or overflowed. R may be zero, or an unobserved state unstable"
        )
