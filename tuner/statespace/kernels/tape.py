"""The interpreter of a tape. Each instruction acts on all lanes, which amortizes its dispatch."""

import math
from typing import Any, NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.jit.compiler import kernel_function
from tuner.runtime.tracing.operations import Opcode
from tuner.runtime.tracing.tape import Program
from tuner.statespace.kernels.lanes import (
    LANE_COUNT,
    LaneArray,
    Lanes,
    allocate_lane_arrays,
    broadcast,
    compute_sqrt,
    extract_lane,
    is_zero,
    round_lanes,
    select_positive,
)

# The status of one lane at one point.
EVALUATED, NEEDS_TRACE, NEEDS_PYTHON = 0, 1, 2

# The first two parts have 33 bits, so their multiples are exact up to `MAX_ANGLE`.
HALF_PI_PARTS = 1.57079632673412561417, 6.07710050630396597660e-11, 2.02226624879595063154e-21
MAX_ANGLE = 1e6
SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, 0, -1))


class Evaluator(NamedTuple):
    """A tape, and the memory to run it."""

    instructions: IntArray
    registers: LaneArray
    scalars: FloatArray  # The same memory, as [register, lane], from the lowest register.
    output_count: int


def create_evaluator(program: Program, output_count: int) -> Evaluator:
    """Return an evaluator with the constants loaded."""
    constant_count = len(program.constants)
    shape = -constant_count, program.register_count
    registers = allocate_lane_arrays({"registers": shape})["registers"]
    registers.values[:constant_count] = program.constants[::-1, None]
    return Evaluator(program.instructions, registers, registers.values, output_count)


@kernel_function
def run_tape(
    evaluator: Evaluator, lane_count: int, results: LaneArray, statuses: IntArray, point: int
) -> bool:
    """Set row `point` of `results`, from the inputs in the first registers.

    One lane leads, and those that branch as it does share its pass. A lane whose first input is
    NaN has failed, and so do its outputs. Lanes from `lane_count` on must repeat the one before.
    Return whether every lane was evaluated. Row `point` of `statuses` marks any that was not.
    """
    code, registers, scalars = evaluator.instructions, evaluator.registers, evaluator.scalars
    offset, is_complete, leader = len(scalars) - len(registers), True, 0
    remaining = is_alive = select_positive(abs(registers[0]) + 1.0, 1.0, 0.0)
    is_first_pass = True
    while not is_zero(remaining):
        while extract_lane(remaining, leader) == 0:
            leader += 1
        active, address = remaining, min(1, len(code) - 1)
        check = broadcast(0.0)  # It becomes NaN where Python could raise, or give no number.
        while True:
            opcode, target = code[address, 0], code[address, 1]
            a, b = registers[code[address, 2]], code[address, 3]
            address += 1
            if opcode == Opcode.MULTIPLY:
                registers[target] = a * registers[b]
            elif opcode == Opcode.ADD:
                registers[target] = a + registers[b]
            elif opcode == Opcode.OUTPUT:
                if not is_first_pass:
                    a = select_positive(active, a, results[point, target])
                results[point, target] = a
                check += 0.0 * a
            elif opcode == Opcode.SUBTRACT:
                registers[target] = a - registers[b]
            elif opcode == Opcode.ABSOLUTE:
                registers[target] = abs(a)
            elif opcode == Opcode.BRANCH:
                if scalars[offset + code[address - 1, 2], leader] > 0:
                    active, address = select_positive(a, active, 0.0), target
                else:
                    active, address = select_positive(a, 0.0, active), b
            elif opcode < Opcode.DIVIDE:
                break
            else:
                if opcode == Opcode.DIVIDE:
                    registers[target] = a / registers[b]
                elif opcode == Opcode.SQRT:
                    registers[target] = compute_sqrt(a)
                else:
                    is_sinusoid = opcode <= Opcode.COS
                    if is_sinusoid:
                        registers[target] = _compute_sine(a, 1.0 if opcode == Opcode.COS else 0.0)
                    if not (is_sinusoid and is_zero(select_positive(abs(a) - MAX_ANGLE, 1.0, 0.0))):
                        _apply_by_lane(evaluator, address - 1, lane_count)
                check += 0.0 * registers[target]
        failed = active if opcode != Opcode.RETURN else select_positive(check + 1.0, 0.0, active)
        if not is_zero(failed):
            is_complete = False
            status = NEEDS_TRACE if opcode == Opcode.UNEXPLORED else NEEDS_PYTHON
            for lane in range(lane_count):
                if extract_lane(failed, lane):
                    statuses[point, lane] = status
        remaining, is_first_pass = remaining - active, False
    if not is_zero(is_alive - 1.0):
        for index in range(evaluator.output_count):
            results[point, index] = select_positive(is_alive, results[point, index], math.nan)
    return is_complete


@kernel_function
def _compute_sine(angle: Lanes, quarter_turns: float) -> Lanes:
    """Return sin(angle + `quarter_turns` · π/2) to within 3e-16, by Cody-Waite reduction."""
    half_turns = round_lanes(angle * (1 / math.pi) + 0.5 * quarter_turns)
    multiple = 2.0 * half_turns - quarter_turns
    for part in HALF_PI_PARTS:
        angle = angle - multiple * part
    square, series = angle * angle, broadcast(0.0)
    for index in range(0, len(SINE_SERIES), 2):  # Second-order Horner halves the latency.
        series = series * (square * square) + (SINE_SERIES[index] * square + SINE_SERIES[index + 1])
    sign = 1.0 - 2.0 * abs(half_turns - 2.0 * round_lanes(0.5 * half_turns))
    return sign * (angle + angle * square * series)


@kernel_function
def _apply_by_lane(evaluator: Evaluator, address: int, lane_count: int) -> None:
    """Run an instruction that has no vector form."""
    code, scalars = evaluator.instructions, evaluator.scalars
    opcode, offset, result = code[address, 0], len(scalars) - len(evaluator.registers), 0.0
    target, a, b = offset + code[address, 1], offset + code[address, 2], offset + code[address, 3]
    for lane in range(LANE_COUNT):
        if opcode > Opcode.COS or abs(scalars[a, lane]) > MAX_ANGLE:
            if lane < lane_count:
                result = _apply_function(opcode, scalars[a, lane], scalars[b, lane])
            scalars[target, lane] = result


@kernel_function
def _apply_function(opcode: int, x: float, y: float) -> Any:
    """One branch for each `Opcode` from `SIN` on."""
    if opcode == Opcode.SIN:
        return math.sin(x)
    if opcode == Opcode.COS:
        return math.cos(x)
    if opcode == Opcode.EXP:
        return np.exp(x)
    if opcode == Opcode.ARCTAN2:
        return math.atan2(x, y)
    if opcode == Opcode.HYPOT:
        return math.hypot(x, y)
    if opcode == Opcode.POWER:
        return np.power(x, y)
    if opcode == Opcode.TAN:
        return math.tan(x)
    if opcode == Opcode.ARCSIN:
        return np.arcsin(x)
    if opcode == Opcode.ARCCOS:
        return np.arccos(x)
    if opcode == Opcode.ARCTAN:
        return math.atan(x)
    if opcode == Opcode.SINH:
        return np.sinh(x)
    if opcode == Opcode.COSH:
        return np.cosh(x)
    if opcode == Opcode.TANH:
        return math.tanh(x)
    if opcode == Opcode.ARCSINH:
        return math.asinh(x)
    if opcode == Opcode.ARCTANH:
        return np.arctanh(x)
    if opcode == Opcode.EXPM1:
        return np.expm1(x)
    if opcode == Opcode.LOG:
        return np.log(x)
    if opcode == Opcode.LOG1P:
        return np.log1p(x)
    if opcode == Opcode.LOG2:
        return np.log2(x)
    if opcode == Opcode.LOG10:
        return np.log10(x)
    if opcode == Opcode.ERF:
        return math.erf(x)
    if opcode == Opcode.FLOOR:
        return np.floor(x)
    if opcode == Opcode.RINT:
        return np.rint(x)
    if opcode == Opcode.SIGN:
        return np.sign(x)
    if opcode == Opcode.COPYSIGN:
        return math.copysign(x, y)
    if opcode == Opcode.REMAINDER:
        return np.remainder(x, y)
    return np.fmod(x, y)
