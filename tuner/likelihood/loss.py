"""The negative log likelihood of several candidates' filters on one series."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tuner.likelihood.block_costs import StepCosts, sum_step_costs
from tuner.likelihood.derivatives import LikelihoodDerivatives, accumulate_derivatives
from tuner.likelihood.initialization import Mask, iter_scored_chunks
from tuner.runtime.arrays import FloatArray
from tuner.statespace.filter import FilterRun
from tuner.statespace.innovations import InnovationChunk, Innovations


class SeriesLoss(NamedTuple):
    """Each candidate's filter on one series, or None if it failed.

    No candidate is scored on the `excluded` measurements. Every method takes its costs from
    `InnovationChunk.compute_step_costs`, a chunk at a time.
    """

    filters: Sequence[Innovations | None]
    excluded: Mask | None = None

    def iter_chunks(self, stop: int | None) -> Iterator[tuple[list[int], InnovationChunk]]:
        """Yield the steps before `stop`, with the indices of the candidates in each chunk."""
        for group in self._group_filters():
            for chunk in self._iter_group_chunks(list(group.values()), stop):
                yield list(group), chunk

    @np.errstate(over="ignore", invalid="ignore")
    def compute_total_costs(self, steps: slice) -> FloatArray:
        """Return each candidate's cost on `steps`, which is infinite if its filter failed."""
        if steps.start:
            return np.array([sum_step_costs(one.costs, steps) for one in self.compute_step_costs()])
        totals = np.array([math.inf if run is None else 0 for run in self.filters], float)
        for indices, chunk in self.iter_chunks(steps.stop):
            totals[indices] += chunk.compute_step_costs().sum(axis=1)
        return np.where(np.isfinite(totals), totals, math.inf)

    def compute_step_costs(self) -> list[StepCosts]:
        """Return each candidate's cost at every step. No filter may be None."""
        results = {}
        for group in self._group_filters():
            tables, counts = [], []
            for chunk in self._iter_group_chunks(list(group.values()), None):
                tables.append(chunk.compute_step_costs())
                counts.append(chunk.observed @ np.ones(chunk.observed.shape[1]))
            costs = np.concatenate(tables, axis=1)
            measurement_counts = np.concatenate(counts).astype(np.int64)
            costs[~np.isfinite(costs)] = math.inf
            costs[:, measurement_counts == 0] = math.nan
            for index, row in zip(group, costs, strict=True):
                results[index] = StepCosts(row, measurement_counts)
        return [results[index] for index in range(len(self.filters))]

    def compute_derivatives(
        self, stop: int | None, block_length: int | None = None
    ) -> LikelihoodDerivatives:
        """Return the derivatives at the first candidate. The others are its stencil."""
        if (centre := self.filters[0]) is None:
            return LikelihoodDerivatives.from_failure(len(self.filters) - 1)
        layout = _get_layout(centre)
        stencil = [run if run and _get_layout(run) == layout else centre for run in self.filters]
        is_mixture = isinstance(centre, FilterRun) and centre.system.model.is_robust
        chunks = self._iter_group_chunks(stencil, stop)
        derivatives = accumulate_derivatives(chunks, block_length, is_mixture=is_mixture)
        has_failed = [used is not run for used, run in zip(stencil, self.filters, strict=True)]
        derivatives.gradient[has_failed[1:]] = math.nan
        return derivatives

    def _group_filters(self) -> list[dict[int, Innovations]]:
        """Return the filters that can share chunks, by candidate index.

        A chunk has one mask of measurements, so filters that may initialize differently cannot.
        """
        groups: dict[object, dict[int, Innovations]] = {}
        for index, run in enumerate(self.filters):
            if run is not None:
                key = _get_layout(run) if self.excluded is None else index
                groups.setdefault(key, {})[index] = run
        return list(groups.values())

    def _iter_group_chunks(
        self, runs: list[Innovations], stop: int | None
    ) -> Iterator[InnovationChunk]:
        return iter_scored_chunks(type(runs[0]).iter_chunks(runs, stop), self.excluded)


def _get_layout(run: Innovations) -> object:
    return type(run), run.steps, run.channels, run.available_measurement_count
