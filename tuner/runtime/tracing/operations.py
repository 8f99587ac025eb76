"""The instruction set of a tape."""

import math
from collections.abc import Callable
from enum import IntEnum, auto

import numpy as np


class Opcode(IntEnum):
    """An instruction is (opcode, target, a, b). Most set register `target` from `a` and `b`."""

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    ABSOLUTE = auto()
    OUTPUT = auto()  # Result `target` is register `a`.
    BRANCH = auto()  # Jump to `target` if register `a` is positive, and else to `b`.
    RETURN = auto()
    UNEXPLORED = auto()  # The end of a path that has not been traced yet.
    UNTRACEABLE = auto()  # The end of a path that only Python can evaluate.
    # From here on, a result may not be finite.
    DIVIDE = auto()
    SQRT = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ARCSIN = auto()
    ARCCOS = auto()
    ARCTAN = auto()
    ARCTAN2 = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ARCSINH = auto()
    ARCTANH = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    LOG2 = auto()
    LOG10 = auto()
    POWER = auto()
    HYPOT = auto()
    ERF = auto()
    FLOOR = auto()
    RINT = auto()
    SIGN = auto()
    COPYSIGN = auto()
    REMAINDER = auto()
    FMOD = auto()
    # Nodes of a graph that need no instruction.
    INPUT = auto()
    CONSTANT = auto()


# An arithmetic opcode has the name of its numpy ufunc.
UFUNCS: dict[Opcode, np.ufunc] = {
    opcode: getattr(np, opcode.name.lower())
    for opcode in Opcode
    if hasattr(np, opcode.name.lower())
}
FUNCTIONS: dict[Opcode, Callable[..., float]] = {**UFUNCS, Opcode.ERF: math.erf}
