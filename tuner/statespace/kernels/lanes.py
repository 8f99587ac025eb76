"""SIMD vectors of eight floats as a numba scalar type, so that one filter runs eight candidates.

numba vectorizes a loop only if its length is long or known at compile time. The filter's sizes are
neither, so its scalars are LLVM vectors, with one lane for each candidate. Without compilation,
they are numpy arrays.
"""

import math
import operator
from collections import namedtuple
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, wraps
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    lower_builtin,
    models,
    register_model,
    type_callable,
    typeof_impl,
    unbox,
)

from tuner.runtime.arrays import FloatArray

type Lanes = FloatArray

LANE_COUNT = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_VECTOR_BYTES = 8 * LANE_COUNT


class _LanesType(types.Type):  # type: ignore[misc]
    pass


class _LaneArrayType(types.Type):  # type: ignore[misc]
    pass


_lanes, _lane_array = _LanesType("Lanes"), _LaneArrayType("LaneArray")
_layout = types.UniTuple(types.intp, 3)


# The address is that of row 0. The class is untyped, because a `LaneArray` is indexed differently.
_Layout: Any = cast(Any, namedtuple)("_Layout", ["address", "row_count", "column_count"])


class LaneArray(_Layout):  # type: ignore[misc]
    """A vector or matrix of `Lanes`, whose first row may be negative. No index is checked.

    It is a tuple so that numba's dispatcher can fingerprint it without calling Python.
    """

    block: FloatArray  # The allocation that contains it.
    span: tuple[int, int]  # In `block`.
    shape: tuple[int, ...]

    @property
    def values(self) -> FloatArray:
        """A view of the storage, as [row, lane] or [row, column, lane], from the first row."""
        return self.block[slice(*self.span)].reshape(self.shape)

    def __len__(self) -> int:
        """Return the number of rows from row 0."""
        return self.row_count

    def __getitem__(self, index: int | tuple[int, int]) -> Lanes:
        return self.values[self._convert_index(index)].copy()

    def __setitem__(self, index: int | tuple[int, int], value: Lanes | float) -> None:
        self.values[self._convert_index(index)] = value

    def _convert_index(self, index: int | tuple[int, int]) -> tuple[int, ...]:
        row, *column = index if isinstance(index, tuple) else (index,)
        return row + self.shape[0] - self.row_count, *column


typeof_impl.register(LaneArray, lambda value, context: _lane_array)


def allocate_lane_arrays(shapes: dict[str, tuple[int, ...]]) -> dict[str, LaneArray]:
    """Return zeroed arrays aligned to a vector. A shape is (first row, row count[, columns])."""
    size, plans = _plan_allocation(tuple(shapes.values()))
    block = np.zeros(size + LANE_COUNT)
    padding = -(address := block.ctypes.data) % _VECTOR_BYTES
    block, arrays = block[padding // block.itemsize :], {}
    for name, (offset, row_count, column_count, span, shape) in zip(shapes, plans, strict=True):
        layout = address + padding + offset, row_count, column_count
        arrays[name] = array = tuple.__new__(LaneArray, layout)
        array.block, array.span, array.shape = block, span, shape
    return arrays


@lru_cache
def _plan_allocation(shapes: tuple[tuple[int, ...], ...]) -> tuple[int, list[tuple[Any, ...]]]:
    """Return the number of floats, and each array's byte offset of row 0 and its dimensions."""
    start, plans = 0, []
    for first, row_count, *columns in shapes:
        column_count, shape = math.prod(columns), (row_count - first, *columns, LANE_COUNT)
        offset = 8 * start - first * column_count * _VECTOR_BYTES
        span = start, start + math.prod(shape)
        plans.append((offset, row_count, column_count, span, shape))
        start = span[1]
    return start, plans


def broadcast(value: float) -> Lanes:
    """Return `value` in every lane."""
    return np.full(LANE_COUNT, value)


def extract_lane(value: Lanes, lane: int) -> float:
    """Return one lane of `value`."""
    return float(value[lane])


def scatter(array: FloatArray, step: int, channel: int, value: Lanes) -> None:
    """Write the first `len(array)` lanes into a contiguous [lane, step, channel] array."""
    array[:, step, channel] = value[: len(array)]


def select_positive(condition: Lanes, if_true: Lanes | float, if_false: Lanes | float) -> Lanes:
    """Select by `condition > 0` in each lane. NaN selects `if_false`."""
    return np.where(condition > 0, if_true, if_false)


def round_lanes(value: Lanes) -> Lanes:
    """Round each lane to the nearest integer."""
    return np.rint(value)


def compute_sqrt(value: Lanes) -> Lanes:
    """Return the square root of each lane."""
    return np.sqrt(value)


def compute_exp(value: Lanes) -> Lanes:
    """Return the exponential of each lane."""
    return np.exp(value)


def compute_log(value: Lanes) -> Lanes:
    """Return the natural logarithm of each lane."""
    return np.log(value)


def is_zero(value: Lanes) -> bool:
    """Return whether every lane is zero."""
    return not value.any()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


@register_model(_LaneArrayType)
class _LaneArrayModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, manager.lookup(_layout).get_value_type())


@unbox(_LaneArrayType)  # type: ignore[untyped-decorator]
def _unbox_lane_array(numba_type: Any, instance: Any, unboxer: Any) -> Any:
    entries = [unboxer.pyapi.tuple_getitem(instance, index) for index in range(len(_layout))]
    layout = [unboxer.pyapi.long_as_longlong(entry) for entry in entries]
    return NativeValue(cgutils.pack_array(unboxer.builder, layout))


_Emitter = Callable[..., Any]


def _register(function: Any, result_type: Any, *signatures: tuple[Any, ...]) -> _Emitter:
    """Make the decorated `emit(builder, *values)` write the LLVM for calls of `function`."""

    @wraps(function)
    def infer_type(*arguments: Any) -> Any:
        matches = (
            all(map(isinstance, arguments, signature, strict=False)) for signature in signatures
        )
        return result_type if any(matches) else None

    def attach(emit: _Emitter) -> _Emitter:
        type_callable(function)(lambda context: infer_type)
        for signature in signatures:
            lower_builtin(function, *signature)(lambda _, builder, __, args: emit(builder, *args))
        return emit

    return attach


_ANY_FLOAT = _LanesType, types.Float
_INDICES = types.Integer, types.BaseTuple


@_register(broadcast, _lanes, (types.Float,))
def _emit_broadcast(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    vector = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))


def _emit_address(builder: Any, array: Any, index: Any) -> Any:
    # Loops over states are too short to gain from unrolling, and this attribute prevents it.
    builder.function.attributes.add("optsize")
    address, _, column_count = cgutils.unpack_tuple(builder, array, 3)
    if not isinstance(index.type, ir.IntType):
        row, column = cgutils.unpack_tuple(builder, index, 2)
        index = builder.add(builder.mul(row, column_count), column)
    return builder.gep(builder.inttoptr(address, _VECTOR.as_pointer()), [index])


@_register(len, types.intp, (_LaneArrayType,))
def _emit_length(builder: Any, array: Any) -> Any:
    return builder.extract_value(array, 1)


@_register(operator.getitem, _lanes, *[(_LaneArrayType, index) for index in _INDICES])
def _emit_load(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(_emit_address(builder, array, index))


@_register(
    operator.setitem,
    types.none,
    *[(_LaneArrayType, index, value) for index in _INDICES for value in _ANY_FLOAT],
)
def _emit_store(builder: Any, array: Any, index: Any, value: Any) -> None:
    builder.store(_emit_broadcast(builder, value), _emit_address(builder, array, index))


@_register(extract_lane, types.float64, (_LanesType, types.Integer))
def _emit_extract(builder: Any, value: Any, lane: Any) -> Any:
    return builder.extract_element(value, lane)


@_register(select_positive, _lanes, *[(_LanesType, a, b) for a in _ANY_FLOAT for b in _ANY_FLOAT])
def _emit_select(builder: Any, condition: Any, *values: Any) -> Any:
    is_positive = builder.fcmp_ordered(">", condition, _VECTOR(None))
    return builder.select(is_positive, *(_emit_broadcast(builder, value) for value in values))


@_register(is_zero, types.boolean, (_LanesType,))
def _emit_is_zero(builder: Any, value: Any) -> Any:
    mask = ir.IntType(LANE_COUNT)
    nonzero = builder.bitcast(builder.fcmp_unordered("!=", value, _VECTOR(None)), mask)
    return builder.icmp_unsigned("==", nonzero, mask(0))


@type_callable(scatter)  # type: ignore[untyped-decorator]
def _infer_scatter_type(context: Any) -> Any:
    return lambda array, step, channel, value: types.none


@lower_builtin(scatter, types.Array, types.Integer, types.Integer, _LanesType)  # type: ignore[untyped-decorator]
def _emit_scatter(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, values[0])
    count = builder.extract_value(array.shape, 0)
    with ExitStack() as nested:
        for lane in (context.get_constant(types.intp, k) for k in range(LANE_COUNT)):
            nested.enter_context(builder.if_then(builder.icmp_signed("<", lane, count)))
            indices = [lane, *values[1:3]]
            address = cgutils.get_item_pointer(context, builder, array_type, array, indices)
            builder.store(builder.extract_element(values[3], lane), address)
    return context.get_dummy_value()


def _register_operator(instruction: str, *functions: Any) -> None:
    def emit(builder: Any, *values: Any) -> Any:
        return getattr(builder, instruction)(*(_emit_broadcast(builder, one) for one in values))

    signatures = (_LanesType, _LanesType), (_LanesType, types.Float), (types.Float, _LanesType)
    for function in functions:
        _register(function, _lanes, *signatures)(emit)


def _register_intrinsic(function: Any, name: str) -> None:
    def emit(builder: Any, value: Any) -> Any:
        signature, symbol = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v{LANE_COUNT}f64"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, symbol), [value]
        )

    _register(function, _lanes, (_LanesType,))(emit)


_register_operator("fadd", operator.add, operator.iadd)
_register_operator("fsub", operator.sub, operator.isub)
_register_operator("fmul", operator.mul, operator.imul)
_register_operator("fdiv", operator.truediv)
_register_intrinsic(round_lanes, "rint")
_register_intrinsic(compute_sqrt, "sqrt")
_register_intrinsic(compute_exp, "exp")
_register_intrinsic(compute_log, "log")
_register_intrinsic(abs, "fabs")
