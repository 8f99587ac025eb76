"""A tape: the traced paths of a function, merged into one program that branches between them.

A path's results do not depend on which other paths the tape has, so it can grow on demand.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.tracing.graph import Graph, Tracer
from tuner.runtime.tracing.operations import Opcode

type Instruction = tuple[int, int, int, int]

UNEXPLORED_ADDRESS = 0  # Every branch that has not been traced jumps here.
MAX_PATHS, MAX_INSTRUCTIONS = 4_000, 1_000_000


class Program(NamedTuple):
    """An immutable state of a tape. It starts at address 1, or at 0 if it has no path.

    The first registers hold the inputs, and register -1 - i holds `constants[i]`.
    """

    instructions: IntArray  # [address, opcode or target or a or b]
    constants: FloatArray
    register_count: int


class Tape:
    """The paths so far, as a binary tree of blocks of instructions."""

    def __init__(self, input_count: int) -> None:
        self._input_count = input_count
        self._constants: dict[str, int] = {}  # The register of each, by its hexadecimal form.
        self._blocks: dict[tuple[bool, ...], tuple[int, list[Instruction]]] = {}  # By outcomes.
        self._path_count = 0
        start = [(Opcode.UNEXPLORED, 0, 0, 0)]
        self.program = Program(np.array(start, np.int64), np.empty(0), input_count)

    @property
    def is_full(self) -> bool:
        """Whether it can take no further path."""
        return self._path_count >= MAX_PATHS or len(self.program.instructions) >= MAX_INSTRUCTIONS

    def add_path(self, graph: Graph, outputs: Sequence[Tracer] | None) -> bool:
        """Add the path of `graph`, and return whether it is new. Without `outputs`, Python runs it.

        A path that contradicts the tape, as one of a function with a memory can, is not added.
        """
        outcomes = tuple(graph.conditions.values())
        blocks, register_count = self._compile_path(graph, outputs)
        depth = 0
        while depth < len(blocks) and outcomes[:depth] in self._blocks:
            if self._blocks[outcomes[:depth]][1] != blocks[depth]:
                return False
            depth += 1
        if depth == len(blocks):
            return False
        address = len(self.program.instructions)
        instructions = np.vstack([self.program.instructions, *blocks[depth:]], dtype=np.int64)
        for level in range(depth, len(blocks)):
            if level:
                parent_address, parent = self._blocks[outcomes[: level - 1]]
                operand = 1 if outcomes[level - 1] else 3
                instructions[parent_address + len(parent) - 1, operand] = address
            self._blocks[outcomes[:level]] = address, blocks[level]
            address += len(blocks[level])
        constants = np.array([float.fromhex(constant) for constant in self._constants], float)
        register_count = max(register_count, self.program.register_count)
        self.program = Program(instructions, constants, register_count)
        self._path_count += 1
        return True

    def _compile_path(
        self, graph: Graph, outputs: Sequence[Tracer] | None
    ) -> tuple[list[list[Instruction]], int]:
        """Return a block for each condition and one for the outputs, and the registers needed."""
        registers: dict[int, int] = {}  # By node.
        register_count = self._input_count

        def compile_nodes(targets: list[int]) -> Iterator[Instruction]:
            nonlocal register_count
            for index in _list_dependencies(graph, targets, registers):
                opcode, operands = graph.nodes[index]
                if opcode is Opcode.INPUT:
                    registers[index] = operands[0]
                elif opcode is Opcode.CONSTANT:
                    next_register = -1 - len(self._constants)
                    registers[index] = self._constants.setdefault(operands[0], next_register)
                else:
                    registers[index], register_count = register_count, register_count + 1
                    yield opcode, registers[index], registers[operands[0]], registers[operands[-1]]

        blocks = []
        for index in graph.conditions:
            blocks.append(block := list(compile_nodes([index])))
            block.append((Opcode.BRANCH, UNEXPLORED_ADDRESS, registers[index], UNEXPLORED_ADDRESS))
        indices = [output.index for output in outputs or ()]
        blocks.append(block := list(compile_nodes(indices)))
        block += [(Opcode.OUTPUT, k, registers[index], 0) for k, index in enumerate(indices)]
        block.append((Opcode.UNTRACEABLE if outputs is None else Opcode.RETURN, 0, 0, 0))
        return blocks, register_count


def _list_dependencies(graph: Graph, targets: list[int], computed: dict[int, int]) -> list[int]:
    """Return the nodes that `targets` need, apart from those `computed`, in evaluation order."""
    needed, stack = set(), list(targets)
    while stack:
        index = stack.pop()
        if index not in needed and index not in computed:
            needed.add(index)
            opcode, operands = graph.nodes[index]
            if opcode not in (Opcode.INPUT, Opcode.CONSTANT):
                stack += operands
    return sorted(needed)
