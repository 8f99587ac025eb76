"""Forward-mode automatic differentiation of a graph. The derivatives are further nodes of it."""

import math
from collections.abc import Callable
from typing import Any

from tuner.runtime.tracing.graph import Graph, Tracer
from tuner.runtime.tracing.operations import Opcode

# The partial derivative of y = operation(a, b) by each operand, as a function of (y, a, b).
PARTIALS: dict[Opcode, tuple[Callable[..., Any], ...]] = {
    Opcode.ADD: (lambda y, a, b: 1, lambda y, a, b: 1),
    Opcode.SUBTRACT: (lambda y, a, b: 1, lambda y, a, b: -1),
    Opcode.MULTIPLY: (lambda y, a, b: b, lambda y, a, b: a),
    Opcode.DIVIDE: (lambda y, a, b: 1 / b, lambda y, a, b: -y * (1 / b)),
    Opcode.ABSOLUTE: (lambda y, a: a.sign(),),
    Opcode.SIN: (lambda y, a: a.cos(),),
    Opcode.COS: (lambda y, a: -a.sin(),),
    Opcode.TAN: (lambda y, a: 1 + y * y,),
    Opcode.ARCSIN: (lambda y, a: 1 / (1 - a * a).sqrt(),),
    Opcode.ARCCOS: (lambda y, a: -1 / (1 - a * a).sqrt(),),
    Opcode.ARCTAN: (lambda y, a: 1 / (1 + a * a),),
    Opcode.ARCTAN2: (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    Opcode.SINH: (lambda y, a: a.cosh(),),
    Opcode.COSH: (lambda y, a: a.sinh(),),
    Opcode.TANH: (lambda y, a: 1 - y * y,),
    Opcode.ARCSINH: (lambda y, a: 1 / a.hypot(1),),
    Opcode.ARCTANH: (lambda y, a: 1 / (1 - a * a),),
    Opcode.EXP: (lambda y, a: y,),
    Opcode.EXPM1: (lambda y, a: a.exp(),),
    Opcode.LOG: (lambda y, a: 1 / a,),
    Opcode.LOG1P: (lambda y, a: 1 / (1 + a),),
    Opcode.LOG2: (lambda y, a: 1 / math.log(2) / a,),
    Opcode.LOG10: (lambda y, a: 1 / math.log(10) / a,),
    Opcode.SQRT: (lambda y, a: 0.5 / y,),
    Opcode.POWER: (lambda y, a, b: b * a ** (b - 1), lambda y, a, b: y * a.log()),
    Opcode.HYPOT: (lambda y, a, b: a / y, lambda y, a, b: b / y),
    Opcode.ERF: (lambda y, a: 2 / math.sqrt(math.pi) * (-a * a).exp(),),
    Opcode.FLOOR: (lambda y, a: 0,),
    Opcode.RINT: (lambda y, a: 0,),
    Opcode.SIGN: (lambda y, a: 0,),
    Opcode.COPYSIGN: (lambda y, a, b: a.sign() * y.sign(), lambda y, a, b: 0),
    Opcode.REMAINDER: (lambda y, a, b: 1, lambda y, a, b: ((y - a) / b).rint()),
    Opcode.FMOD: (lambda y, a, b: 1, lambda y, a, b: ((y - a) / b).rint()),
}


def build_jacobian(graph: Graph, outputs: list[Tracer], input_count: int) -> list[Tracer]:
    """Return the derivatives of `outputs` by the first `input_count` inputs, row by row."""
    zero, gradients = graph.convert(0), list[dict[int, Tracer]]()
    for index in range(max(output.index for output in outputs) + 1):
        (opcode, operands), gradient = graph.nodes[index], dict[int, Tracer]()
        if opcode is Opcode.INPUT and operands[0] < input_count:
            gradient[operands[0]] = graph.convert(1)
        for operand, compute_partial in zip(operands, PARTIALS.get(opcode, ()), strict=False):
            if gradients[operand]:
                partial = compute_partial(*map(graph.get_tracer, (index, *operands)))
                for column, derivative in gradients[operand].items():
                    gradient[column] = gradient.get(column, zero) + derivative * partial
        gradients.append({key: value for key, value in gradient.items() if value is not zero})
    return [gradients[y.index].get(column, zero) for y in outputs for column in range(input_count)]
