"""Validation costs by blocks of steps, so that stored studies compare on common measurements."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.records import FloatOrInf, Record

MAX_UNIFORM_BLOCKS = 960  # Over all the series of a study.


class StepCosts(NamedTuple):
    """Each step's negative log likelihood (NaN if none), and its number of scored measurements."""

    costs: FloatArray
    measurement_counts: IntArray


@np.errstate(over="ignore")
def sum_step_costs(costs: FloatArray, steps: slice) -> float:
    """Return the total of `costs` on `steps`, skipping those with no measurement."""
    return float(np.nansum(costs[steps]))


def count_uniform_blocks(series_count: int) -> int:
    """Return the maximum number of uniform blocks for each of a study's series."""
    return max(MAX_UNIFORM_BLOCKS // series_count, 1)


class BlockCosts(Record):
    """Sums over the blocks of one series. Block edges do not depend on the model.

    Blocks have `block_length` steps, and are subdivided geometrically near step 0, where
    initializations differ. `starts` has the first step of each block with a scored measurement.
    """

    block_length: int
    starts: list[int]
    costs: list[FloatOrInf]
    measurement_counts: list[int]
    step_counts: list[int]

    @classmethod
    def from_steps(cls, steps: StepCosts, first_step: int, block_count: int) -> BlockCosts:
        """Sum the steps from `first_step` on, with at most `block_count` uniform blocks."""
        indices = np.arange(len(steps.costs))
        length = math.ceil(len(indices) / block_count)
        geometric = np.outer(2 ** np.arange(len(indices).bit_length()), [2, 3]) // 2
        starts = np.union1d(indices[::length], geometric[geometric < len(indices)])
        counts = np.where(indices >= first_step, steps.measurement_counts, 0)
        with np.errstate(over="ignore"):
            costs = np.add.reduceat(np.where(counts > 0, steps.costs, 0), starts)
        totals = np.add.reduceat(counts, starts)
        return cls.model_construct(  # Validation would call Python for every cost.
            block_length=length,
            starts=starts[totals > 0].tolist(),
            costs=costs[totals > 0].tolist(),
            measurement_counts=totals[totals > 0].tolist(),
            step_counts=np.add.reduceat(np.sign(counts), starts)[totals > 0].tolist(),
        )

    @property
    def coverage(self) -> list[tuple[int, int]]:
        """Each block's first step and measurement count."""
        return list(zip(self.starts, self.measurement_counts, strict=True))


def compute_common_costs(
    first: Sequence[BlockCosts], second: Sequence[BlockCosts], *, per_step: bool
) -> tuple[FloatArray, int]:
    """Return two studies' costs on the blocks that both score alike, and the measurement count.

    The costs are [study, series] totals or, with `per_step`, [study, uniform block] values whose
    mean is the mean cost of a step. Series that failed in either study are omitted.
    """
    columns, measurement_count, step_count = list[FloatArray](), 0, 0
    for one, other in zip(first, second, strict=True):
        other_costs = dict(zip(other.coverage, other.costs, strict=True))
        if not np.isfinite([*one.costs, *other.costs]).all():
            continue
        groups: dict[int, FloatArray] = {}
        for block, cost, steps in zip(one.coverage, one.costs, one.step_counts, strict=True):
            if block in other_costs:
                group = block[0] // one.block_length if per_step else 0
                groups[group] = groups.get(group, 0) + np.array([cost, other_costs[block]])
                measurement_count, step_count = measurement_count + block[1], step_count + steps
        columns += groups.values()
    costs = np.reshape(columns, (-1, 2)).T
    return costs * (len(columns) / step_count if per_step and step_count else 1), measurement_count
