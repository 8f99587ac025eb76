"""The measurements that candidates consume to initialize their filters.

A density has the inverse units of its measurement, so log likelihoods of different sets of
measurements differ by a term that depends on the units. All candidates are therefore scored on the
measurements that every one of them predicts.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace
from tuner.statespace.innovations import InnovationChunk, Innovations

type Mask = NDArray[np.bool_]  # [step, channel]

MAX_COMBINATIONS = 64  # Up to this many combinations of discrete values are all evaluated.
MAX_VALUES = 16  # Evenly spaced values of an integer parameter with a larger range.


def get_prediction_mask(run: Innovations) -> Mask:
    """Return which measurements `run` predicts."""
    return np.concatenate([chunk.observed.copy() for chunk in run.iter_chunks([run])])


def get_initialization_mask(run: Innovations) -> Mask:
    """Return a mask that covers the measurements that `run` consumes to initialize.

    It may also cover measurements that are missing from the series, which no candidate scores.
    """
    predicted = get_prediction_mask(run)
    if run.available_measurement_count > np.count_nonzero(predicted):  # A diffuse start.
        return ~predicted
    # A user's filter omits the leading residuals of each channel. Later gaps may be divergence.
    return np.arange(run.steps)[:, None] < predicted.argmax(axis=0)


def merge_masks(masks: Iterable[Mask]) -> Mask:
    """Return the union of `masks`, whose shapes differ if a filter stopped early."""
    masks = list(masks)
    union = np.zeros(np.max([(0, 0), *(mask.shape for mask in masks)], axis=0), bool)
    for mask in masks:
        union[: mask.shape[0], : mask.shape[1]] |= mask
    return union


def iter_scored_chunks(
    chunks: Iterable[InnovationChunk], excluded: Mask | None
) -> Iterator[InnovationChunk]:
    """Yield `chunks` with the `excluded` measurements marked as missing."""
    start = 0
    for chunk in chunks:
        step_count, channel_count = chunk.observed.shape
        if excluded is not None:
            rows = excluded[start : start + step_count, :channel_count]
            dropped = merge_masks([rows, np.zeros_like(chunk.observed)]) & chunk.observed
            if dropped.any():
                errors = np.where(dropped, 0, chunk.errors)
                chunk = InnovationChunk(
                    errors, np.where(dropped, 1, chunk.variances), chunk.observed & ~dropped
                )
        start += step_count
        yield chunk


def count_scored_measurements(run: Innovations, excluded: Mask | None) -> int:
    """Return a count that is the same for candidates whose likelihoods are comparable."""
    if excluded is None:
        return run.available_measurement_count
    chunks = iter_scored_chunks(run.iter_chunks([run]), excluded)
    return sum(int(np.count_nonzero(chunk.observed)) for chunk in chunks)


class ReferenceSearch:
    """Finds reference candidates, whose initializations together cover every candidate's."""

    def __init__(self) -> None:
        self._masks: dict[tuple[float, ...], Mask] = {}
        self._has_diffuse_start = False

    def add_candidate(self, row: FloatArray, run: Innovations | None) -> None:
        """Record the initialization of `row`. Every `run` must be of the same series."""
        if run is not None:
            self._masks[tuple(row)] = get_initialization_mask(run)
            self._has_diffuse_start |= run.available_measurement_count > int(
                get_prediction_mask(run).sum()
            )

    def add_discrete_values(
        self, space: SearchSpace, evaluate: Callable[[FloatArray], Innovations | None]
    ) -> None:
        """Add the combinations of choices and integers, which may select different models.

        Beyond `MAX_COMBINATIONS`, use coordinate ascent on the number of measurements consumed.
        """
        columns = np.flatnonzero(space.is_integer)
        if not (len(columns) and self._masks):
            return
        values = []
        for column, coordinate in zip(columns, np.array(space.names)[columns], strict=True):
            low, high = space.low[column], space.high[column]
            is_choice = hasattr(space.parameters.get(coordinate), "options")
            count = int(high - low + 1 if is_choice else min(high - low + 1, MAX_VALUES))
            values.append(np.linspace(low, high, count).round())
        blocks = [([column], own[:, None]) for column, own in zip(columns, values, strict=True)]
        if np.prod([float(len(own)) for own in values]) <= MAX_COMBINATIONS:
            blocks = [(list(columns), np.array(list(itertools.product(*values))))]
        for block, combinations in blocks:
            longest = max(self._masks, key=lambda key: self._masks[key].sum())
            rows = np.tile(longest, (len(combinations), 1))
            rows[:, block] = combinations
            for row in rows:
                if tuple(row) not in self._masks:
                    self.add_candidate(row, evaluate(row))

    def select_references(self) -> dict[tuple[float, ...], Mask]:
        """Return a minimal covering set of rows, or none if no measurement needs excluding."""
        distinct = {np.argwhere(mask).tobytes() for mask in self._masks.values()}
        references: dict[tuple[float, ...], Mask] = {}
        if self._has_diffuse_start or len(distinct) > 1:
            for row, mask in sorted(self._masks.items(), key=lambda item: -item[1].sum()):
                covered = merge_masks(references.values())
                if merge_masks([covered, mask]).sum() > covered.sum():
                    references[row] = mask
        return references
