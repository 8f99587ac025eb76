"""Record the arithmetic of one call of a function as an expression graph.

The function runs on `Tracer`s, which carry real values. A comparison therefore has a result, and
is recorded as a condition under which the graph is valid: one path through the function.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tuner.runtime.tracing.operations import FUNCTIONS, UFUNCS, Opcode

MAX_NODES = 400_000
MAX_CONDITIONS = 400  # On one path.


class TracingError(TypeError):
    """The function does something that a graph cannot record."""


class Node(NamedTuple):
    """An operation on earlier nodes. The operand of an input or a constant identifies it."""

    opcode: Opcode
    operands: tuple[Any, ...]


class Graph:
    """Nodes in the order of their evaluation. Equal expressions share a node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.values: list[float] = []
        self.conditions: dict[int, bool] = {}  # Whether each of these nodes was positive.
        self.error: TracingError | None = None  # Kept, since the function may catch it.
        self._tracers: dict[Node, Tracer] = {}

    def add_input(self, index: int, value: float) -> Tracer:
        """Return the tracer of the function's input `index`."""
        return self._add_node(Node(Opcode.INPUT, (index,)), value)

    def convert(self, value: Any) -> Tracer:
        """Return a tracer of this graph for a tracer or a real number."""
        if type(value) is Tracer:
            if value.graph is not self:
                self.abort("it keeps a value from an earlier call")
            return value
        if not isinstance(value, Real | np.bool_):
            self.abort(f"it computes with a {type(value).__name__}")
        return self._add_node(Node(Opcode.CONSTANT, (float(value).hex(),)), float(value))

    def apply(self, opcode: Opcode, *arguments: Any) -> Tracer:
        """Return the result of an operation, simplified if an operand is constant."""
        operands = [self.convert(argument) for argument in arguments]
        constants = [one.value if one.is_constant else None for one in operands]
        if None not in constants:
            return self.convert(FUNCTIONS[opcode](*constants))
        match opcode, *constants:
            case (Opcode.ADD, 0, _) | (Opcode.MULTIPLY, 1, _) | (Opcode.MULTIPLY, _, 0):
                return operands[1]
            case (Opcode.ADD | Opcode.SUBTRACT, _, 0) | (Opcode.MULTIPLY, 0, _):
                return operands[0]
            case (Opcode.MULTIPLY | Opcode.DIVIDE | Opcode.POWER, _, 1):
                return operands[0]
            case (Opcode.POWER, _, 0):
                return self.convert(1)
            case (Opcode.POWER, _, 2):
                return self.apply(Opcode.MULTIPLY, operands[0], operands[0])
        node = Node(opcode, tuple(one.index for one in operands))
        return self._add_node(node, float(FUNCTIONS[opcode](*(one.value for one in operands))))

    def test_positive(self, tracer: Tracer) -> bool:
        """Return whether `tracer` is positive, and make that a condition of the path."""
        if len(self.conditions) >= MAX_CONDITIONS:
            self.abort(f"one call makes more than {MAX_CONDITIONS} comparisons")
        if not tracer.is_constant:
            self.conditions[tracer.index] = tracer.value > 0
        return tracer.value > 0

    def get_tracer(self, index: int) -> Tracer:
        """Return the tracer of node `index`."""
        return self._tracers[self.nodes[index]]

    def abort(self, reason: str) -> NoReturn:
        """Raise `TracingError`."""
        self.error = TracingError(reason)
        raise self.error

    def _add_node(self, node: Node, value: float) -> Tracer:
        if node not in self._tracers:
            if len(self.nodes) >= MAX_NODES:
                self.abort(f"one call takes more than {MAX_NODES:,} operations")
            self._tracers[node] = Tracer(self, len(self.nodes))
            self.nodes.append(node)
            self.values.append(value)
        return self._tracers[node]


def _define_operator(function: Callable[[Tracer, Tracer], Any], is_reflected: bool = False) -> Any:
    def operate(self: Tracer, other: Any) -> Any:
        if not isinstance(other, Real | np.bool_):
            return NotImplemented  # An array then applies the operator to each of its entries.
        other = self.graph.convert(other)
        return function(other, self) if is_reflected else function(self, other)

    return operate


def _define_arithmetic(opcode: Opcode) -> tuple[Any, Any]:
    def operate(a: Tracer, b: Tracer) -> Tracer:
        return a.apply(opcode, b)

    return _define_operator(operate), _define_operator(operate, is_reflected=True)


def _divide_floor(a: Tracer, b: Tracer) -> Any:
    return ((a - a % b) / b).apply(Opcode.RINT)


class Tracer:
    """A float that records the operations on it."""

    __slots__ = "graph", "index"

    def __init__(self, graph: Graph, index: int) -> None:
        self.graph, self.index = graph, index

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Make `isinstance(tracer, float)` true, as it is for the value that is traced."""
        return np.float64

    @property
    def value(self) -> float:
        """Its value in the call that is being traced."""
        return self.graph.values[self.index]

    @property
    def is_constant(self) -> bool:
        """Whether it depends on no input."""
        return self.graph.nodes[self.index].opcode is Opcode.CONSTANT

    def apply(self, opcode: Opcode, *others: Any) -> Tracer:
        """Return the result of an operation whose first operand is `self`."""
        return self.graph.apply(opcode, self, *others)

    __add__, __radd__ = _define_arithmetic(Opcode.ADD)
    __sub__, __rsub__ = _define_arithmetic(Opcode.SUBTRACT)
    __mul__, __rmul__ = _define_arithmetic(Opcode.MULTIPLY)
    __truediv__, __rtruediv__ = _define_arithmetic(Opcode.DIVIDE)
    __pow__, __rpow__ = _define_arithmetic(Opcode.POWER)
    __mod__, __rmod__ = _define_arithmetic(Opcode.REMAINDER)
    __floordiv__ = _define_operator(_divide_floor)
    __rfloordiv__ = _define_operator(_divide_floor, is_reflected=True)
    __divmod__ = _define_operator(lambda a, b: (a // b, a % b))
    __gt__ = _define_operator(lambda a, b: a.graph.test_positive(a - b))
    __lt__ = _define_operator(lambda a, b: b > a)
    __ge__ = _define_operator(lambda a, b: not b > a)
    __le__ = _define_operator(lambda a, b: not a > b)
    __ne__ = _define_operator(lambda a, b: abs(a - b) > 0)
    __eq__ = _define_operator(lambda a, b: not abs(a - b) > 0)

    def __hash__(self) -> int:
        self.graph.abort("it uses a number as a key")

    def __float__(self) -> float:
        self.graph.abort("it calls code that accepts only floats")

    def __format__(self, specification: str) -> str:
        self.graph.abort("it formats a number as text")

    def __repr__(self) -> str:
        return format(self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Tracer:
        return self.apply(Opcode.MULTIPLY, -1)

    def __pos__(self) -> Tracer:
        return self

    def __abs__(self) -> Tracer:
        return self.apply(Opcode.ABSOLUTE)

    def __floor__(self) -> Tracer:
        return self.apply(Opcode.FLOOR)

    def __ceil__(self) -> Tracer:
        return -(-self).apply(Opcode.FLOOR)

    def __trunc__(self) -> Tracer:
        return abs(self).apply(Opcode.FLOOR).apply(Opcode.COPYSIGN, self)

    def __round__(self, digits: int | None = None) -> Tracer:
        scale = 10.0 ** (digits or 0)
        return (self * scale).apply(Opcode.RINT).apply(Opcode.DIVIDE, scale)

    def __int__(self) -> int:
        """Find the integer by bisection, so that its value becomes a condition of the path."""
        magnitude, low, high = abs(self), 0, 1
        while magnitude >= high:
            low, high = high, 2 * high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if magnitude >= middle else (low, middle)
        return -low if low and self < 0 else low

    def __index__(self) -> int:
        """Allow the result of `round` or `math.floor` as an index."""
        if self.value != math.floor(self.value):
            self.graph.abort("it uses a float as an index")
        return int(self)

    def __deepcopy__(self, memo: Any = None) -> Tracer:
        return self

    __copy__ = copy = item = conjugate = __deepcopy__

    def __getattr__(self, name: str) -> Any:
        """A numpy ufunc calls the method of its own name on each entry of an object array."""
        if (opcode := Opcode.__members__.get(name.upper())) not in UFUNCS:
            raise AttributeError(f"a traced number has no attribute {name!r}")
        return lambda *others: self.apply(opcode, *others)
