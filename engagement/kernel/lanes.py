"""The kernel's SIMD memory layout: one flight per lane, in fixed-width bundles.

A bundle is one numpy record, so every slot's offset is a compile-time constant. LLVM needs that to
vectorize a loop over the lanes.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from engagement.model.geometry import Frame, Resolved, Vector
from engagement.model.guidance import Tuning
from engagement.model.kalman import Covariance, Estimate
from engagement.model.sensor import Spherical
from tuner.runtime.arrays import FloatArray
from tuner.runtime.jit.compiler import kernel_function

Precision = type  # np.float64 or np.float32.

VECTOR_BYTES = 64  # The widest SIMD register. A partial bundle is rounded up to full vectors.
VECTORS_PER_ROW = 4  # SIMD vectors per row of a bundle.

# Slot name -> number of values per flight.
SLOTS = {
    # True state.
    "position": 3,
    "velocity": 3,
    "target_position": 3,
    "target_velocity": 3,
    "turning": 1,
    "between_origins": 3,  # From the origin of `position` to that of `target_position`.
    # Estimator and guidance state. Triples are (range, azimuth, elevation) or their type's fields.
    "noise": 3,
    "spherical_offset": 4,
    "measured": 3,
    "range": 3,
    "azimuth": 3,
    "elevation": 3,
    "angle_covariance": 6,
    "angle_gain": 3,
    "per_range": 1,
    "line_of_sight": 4,
    "known_acceleration": 3,
    "half_range": 1,
    "tuning": 3,
    "second_tuning": 3,
    "resolved_velocity": 3,
    "target_turn": 1,
    "target_heading": 2,
    "scaled_lead_angle": 1,
    "command": 2,
    "acceleration": 3,
    # Outcome and termination state.
    "last_offset": 3,
    "min_range_squared": 1,
    "peak_speed_squared": 1,
    "flying": 1,
    "stopping": 1,
    "opening_at": 1,  # The last step known to begin with the range not closing, or -1.
    "flight": 1,
    "run": 1,
    "segment_ends": 1,  # Scratch space of the bundle, indexed by span of lanes with one run.
}
STATE_ROW_COUNT = sum(SLOTS.values())


@cache
def _build_record_dtype(precision: Precision, *lanes: int) -> np.dtype[np.void]:
    shapes = {name: (size, *lanes) if size > 1 else lanes for name, size in SLOTS.items()}
    return np.dtype([(name, precision, shape) for name, shape in shapes.items()], align=True)


FLIGHT_DTYPE = _build_record_dtype(np.float64)
Bundle = Any  # One packed record. numba exposes its slots as attributes, unknown to mypy.


def get_lane_count(precision: Precision) -> int:
    """Return the lane count of a bundle: 32 in double precision, 64 in single."""
    return VECTORS_PER_ROW * VECTOR_BYTES // np.dtype(precision).itemsize


def pack_flights(
    flights: np.ndarray, precision: Precision = np.float64
) -> tuple[np.ndarray, FloatArray]:
    """Pack FLIGHT records, and return the bundles and a [bundle, row, lane] view of them.

    Padding lanes are inactive copies of the last flight, so that their arithmetic stays finite.
    """
    lanes = get_lane_count(precision)
    bundle, count = _build_record_dtype(precision, lanes), math.ceil(len(flights) / lanes)
    padded = flights[np.minimum(np.arange(count * lanes), len(flights) - 1)]
    padded["flying"][len(flights) :] = 0
    memory = _allocate_aligned(count * bundle.itemsize)
    rows: Any = memory.view(precision).reshape(count, STATE_ROW_COUNT, lanes)
    rows[:] = padded.view(np.float64).reshape(count, lanes, STATE_ROW_COUNT).transpose(0, 2, 1)
    return memory.view(bundle).view(np.recarray), rows


def _allocate_aligned(size: int) -> np.ndarray:
    memory = np.empty(size + VECTOR_BYTES, np.uint8)
    start = -memory.ctypes.data % VECTOR_BYTES
    return memory[start : start + size]


@kernel_function
def load_pair(slot: FloatArray, lane: int) -> tuple[float, float]:
    """Read a 2-tuple from `lane` of `slot`."""
    return slot[0, lane], slot[1, lane]


@kernel_function
def load_triple(slot: FloatArray, lane: int) -> tuple[float, float, float]:
    """Read a 3-tuple from `lane` of `slot`."""
    return slot[0, lane], slot[1, lane], slot[2, lane]


@kernel_function
def load_vector(slot: FloatArray, lane: int) -> Vector:
    """Read a `Vector` from `lane` of `slot`."""
    return Vector(*load_triple(slot, lane))


@kernel_function
def load_resolved(slot: FloatArray, lane: int) -> Resolved:
    """Read a vector's components along and across the line of sight."""
    return Resolved(*load_triple(slot, lane))


@kernel_function
def load_covariance(slot: FloatArray, lane: int) -> Covariance:
    """Read a filter's covariance."""
    return Covariance(*load_triple(slot, lane), slot[3, lane], slot[4, lane], slot[5, lane])


@kernel_function
def load_estimate(slot: FloatArray, lane: int) -> Estimate:
    """Read a filter's state."""
    return Estimate(*load_triple(slot, lane))


@kernel_function
def load_tuning(slot: FloatArray, lane: int) -> Tuning:
    """Read one half's factors."""
    return Tuning(*load_triple(slot, lane))


@kernel_function
def load_frame(slot: FloatArray, lane: int) -> Frame:
    """Read a `Frame` from `lane` of `slot`."""
    return Frame(slot[0, lane], slot[1, lane], slot[2, lane], slot[3, lane])


@kernel_function
def load_spherical(slot: FloatArray, lane: int) -> Spherical:
    """Read a `Spherical` from `lane` of `slot`."""
    return Spherical(*load_triple(slot, lane), slot[3, lane])


@kernel_function
def prevent_masked_store(value: float) -> float:
    """Return `value`, in a form that LLVM cannot match with the slot's previous value.

    LLVM compiles `slot[i] = new if condition else slot[i]` to a masked store, which takes about 20
    cycles on AMD's AVX2 cores. It keeps an addition of zero, which changes the sign of -0.0.
    """
    return value + 0.0


@kernel_function
def store(slot: FloatArray, lane: int, values: tuple[float, ...]) -> None:
    """Write `values` to `lane` of `slot`."""
    for row in range(len(values)):
        slot[row, lane] = values[row]
