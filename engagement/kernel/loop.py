"""The compiled loop: advance bundles through a block of noise, and record each outcome."""

import math

import numpy as np

from engagement.kernel.lanes import STATE_ROW_COUNT, VECTORS_PER_ROW, Bundle, load_vector, store
from engagement.kernel.outcome import Ending
from engagement.kernel.step import Constants, advance_one_step, compute_target_offset
from engagement.model.geometry import compute_lengths, dot, find_closest_approach, subtract
from tuner.runtime.arrays import FloatArray
from tuner.runtime.jit.compiler import allocation_free_entry_point, kernel_function

# Steps between reclaiming the lanes of ended flights. A bundle stays in cache for this long.
STEPS_BETWEEN_COMPACTIONS = 50
# A closest approach counts as a pass if the miss is under relative speed times this.
PASS_WINDOW_S = 1.0


@kernel_function
def record_outcome(s: Bundle, i: int, c: Constants, step: int, outcomes: np.ndarray) -> None:
    """End the flight in lane `i` if `step` was its last, and write its outcome."""
    offset = compute_target_offset(s, i)
    relative_velocity = subtract(load_vector(s.target_velocity, i), load_vector(s.velocity, i))
    min_distance, fraction = find_closest_approach(load_vector(s.last_offset, i), offset)
    miss = min(min_distance, math.sqrt(s.min_range_squared[i]))
    speed = math.sqrt(dot(relative_velocity, relative_velocity))
    if not math.isfinite(dot(offset, offset) + speed):
        ending, miss, fraction = Ending.NOT_FINITE, math.inf, 1.0
    elif s.stopping[i] and s.opening_at[i] != step and min_distance < PASS_WINDOW_S * speed:
        ending = Ending.PASSED
    elif s.stopping[i] and step + 1 >= c.burn_steps:
        ending = Ending.FELL_SHORT
    elif step + 1 == c.max_steps:
        ending, fraction = Ending.TIME_LIMIT, 1.0
    else:
        s.opening_at[i] = step + 1  # Not closing yet, but still under thrust.
        return
    s.flying[i] = 0
    outcome = outcomes[int(s.flight[i])]
    outcome.miss_m = miss
    outcome.flight_time_s = (step + fraction) * c.dt
    outcome.peak_speed_mps = math.sqrt(s.peak_speed_squared[i])
    outcome.end_speed_mps = compute_lengths(load_vector(s.velocity, i))[0]
    outcome.steps = step + 1
    outcome.ending = ending.value


@kernel_function
def move_origins(s: Bundle, i: int) -> None:
    """Move each body's origin to its current position. Only their difference is used.

    In single precision, a position of 100 km would be rounded to 8 mm at every step, with a
    systematic bias for a body in straight flight.
    """
    store(s.between_origins, i, compute_target_offset(s, i))
    for axis in range(3):
        s.position[axis, i] = s.target_position[axis, i] = 0.0


@kernel_function
def compact_lanes(bundles: np.ndarray, rows: FloatArray, active_count: int) -> int:
    """Move the last active flights into free lanes, and return the active count."""
    width = len(bundles[0].flying)
    for index in range(active_count - 1, -1, -1):
        bundle, lane = index // width, index % width
        if not bundles[bundle].flying[lane]:
            active_count -= 1
            last_bundle, last_lane = active_count // width, active_count % width
            for row in range(STATE_ROW_COUNT):
                rows[bundle, row, lane] = rows[last_bundle, row, last_lane]
            bundles[last_bundle].flying[last_lane] = 0
    return active_count


@kernel_function
def find_run_segments(s: Bundle, lane_count: int) -> int:
    """Store the end of each span of lanes with one run, and return the number of spans."""
    segment_count = 0
    for end_lane in range(1, lane_count + 1):
        if end_lane == lane_count or s.run[end_lane] != s.run[end_lane - 1]:
            s.segment_ends[segment_count] = end_lane
            segment_count += 1
    return segment_count


@kernel_function
def broadcast_noise(s: Bundle, segment_count: int, noise: FloatArray, k: int) -> None:
    """Copy `noise[run, k]` to each span of lanes. This is faster than a gather for each lane."""
    first_lane = np.uint64(0)  # Unsigned indices need no wraparound check.
    for segment in range(segment_count):
        end_lane, run = np.uint64(np.int64(s.segment_ends[segment])), int(s.run[first_lane])
        draws = noise[run, k, 0], noise[run, k, 1], noise[run, k, 2]
        for lane in range(first_lane, end_lane):
            store(s.noise, lane, draws)
        first_lane = end_lane


@allocation_free_entry_point
def advance(
    bundles: np.ndarray,
    rows: FloatArray,
    active_count: int,
    c: Constants,
    first_step: int,
    noise: FloatArray,
    range_gains: FloatArray,
    outcomes: np.ndarray,
    trace: FloatArray,
) -> int:
    """Advance the first `active_count` lanes by one block of steps, and return the new count.

    `noise` is [run, step, channel] and `range_gains` is [step, 3], both starting at `first_step`.
    Unless `trace` is empty, its row k receives the first lane's state after step k.
    """
    steps, width = len(range_gains), len(bundles[0].flying)
    lanes_per_vector, single_precision = width // VECTORS_PER_ROW, rows.itemsize == 4
    for start in range(0, steps, STEPS_BETWEEN_COMPACTIONS):
        for b in range(math.ceil(active_count / width)):
            s = bundles[b]
            vector_count = math.ceil((active_count - b * width) / lanes_per_vector)
            lane_count = min(vector_count, VECTORS_PER_ROW) * lanes_per_vector
            segment_count = find_run_segments(s, lane_count)
            if single_precision:
                for i in range(lane_count):
                    move_origins(s, i)
            for k in range(start, min(start + STEPS_BETWEEN_COMPACTIONS, steps)):
                broadcast_noise(s, segment_count, noise, k)
                step = first_step + k
                range_gain = (range_gains[k, 0], range_gains[k, 1], range_gains[k, 2])
                is_last_step = step + 1 == c.max_steps
                if advance_one_step(s, lane_count, c, step, range_gain) or is_last_step:
                    for i in range(lane_count):
                        if s.stopping[i] or (is_last_step and s.flying[i]):
                            record_outcome(s, i, c, step, outcomes)
                if len(trace):
                    for row in range(STATE_ROW_COUNT):
                        trace[k, row] = rows[0, row, 0]
        active_count = compact_lanes(bundles, rows, active_count)
    return active_count
