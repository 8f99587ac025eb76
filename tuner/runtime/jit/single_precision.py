"""A numba compiler pass that keeps float32 arithmetic in single precision.

numba promotes a float32 combined with a Python number, so `0.5 * x` is a float64. In a function
with float32 arguments, this compiler narrows the constants instead, as numpy does. Other functions
are unaffected. It follows "Customizing the Compiler" in numba's manual.
"""

import operator
from types import ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.untyped_passes import IRProcessing

# Exponentiation is excluded: an integer exponent causes no promotion.
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


class SinglePrecisionCompiler(CompilerBase):  # type: ignore[misc]
    """numba's default pipeline, with the constant-narrowing pass."""

    def define_pipelines(self) -> list[Any]:
        """Narrow the constants before any type is inferred."""
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_NarrowConstants, IRProcessing)
        pipeline.finalize()
        return [pipeline]


@register_pass(mutates_CFG=False, analysis_only=False)
class _NarrowConstants(FunctionPass):  # type: ignore[misc]
    _name = "narrow_constants"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        if not any(map(_contains_float32, state.args)):
            return False
        blocks = state.func_ir.blocks.values()
        assignments = [assignment for block in blocks for assignment in block.find_insts(ir.Assign)]
        operands = {
            operand.name
            for block in blocks
            for expression in block.find_exprs("binop")
            if expression.fn in ARITHMETIC
            for operand in (expression.lhs, expression.rhs)
        }
        modules: dict[str, ModuleType] = {}
        for assignment in assignments:
            name, constant = assignment.target.name, _resolve_constant(assignment.value, modules)
            if isinstance(constant, ModuleType):
                modules[name] = constant
            elif (narrowed := _to_narrow_type(constant, name in operands)) is not None:
                assignment.value = ir.Const(narrowed, assignment.loc)
        return True


def _contains_float32(numba_type: Any) -> bool:
    if isinstance(numba_type, types.Record):
        return any(_contains_float32(member) for _, member in numba_type.members)
    if isinstance(numba_type, types.BaseTuple):
        return any(map(_contains_float32, numba_type))
    if isinstance(numba_type, types.Array):
        return _contains_float32(numba_type.dtype)
    return bool(numba_type == types.float32)


def _resolve_constant(value: Any, modules: dict[str, ModuleType]) -> Any:
    """Return the value of a literal, a global or a module attribute, or else None."""
    if isinstance(value, ir.Const | ir.Global):
        return value.value
    if isinstance(value, ir.Expr) and value.op == "getattr" and value.value.name in modules:
        return getattr(modules[value.value.name], value.attr)
    return None


def _to_narrow_type(constant: Any, is_operand: bool) -> Any:
    """Return `constant` in a type that does not promote a float32, or None to leave it."""
    if type(constant) is float:
        return np.float32(constant)
    if type(constant) is tuple and {type(item) for item in constant} == {float}:
        return tuple(map(np.float32, constant))
    if type(constant) is int and is_operand and abs(constant) < 2**15:
        return np.int16(constant)  # With another integer, it still gives 64 bits.
    return None
