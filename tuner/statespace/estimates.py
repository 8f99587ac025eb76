"""State estimates over a series of steps: what the filter, the smoother and a forecast share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from tuner.runtime.arrays import FloatArray
from tuner.statespace.system import LinearSystem

type MomentChunk = tuple[slice, FloatArray, FloatArray]  # Steps, with their means and covariances.


class Estimates(ABC):
    """The mean and covariance of the state at each step. They are computed on first use.

    A state that the measurements do not determine has an infinite variance.
    """

    system: LinearSystem
    steps: int

    @abstractmethod
    def iter_estimates(self) -> Iterator[MomentChunk]:
        """Yield `states` and `covariances` in chunks. A chunk may overwrite the one before it."""

    @property
    def states(self) -> FloatArray:
        """The estimates, as [step, state]."""
        return self._moments[0]

    @property
    def covariances(self) -> FloatArray:
        """Their covariances, as [step, state, state]."""
        return self._moments[1]

    @property
    def state_names(self) -> list[str]:
        """A built-in model's are its channels' names, with `_velocity` and `_acceleration`."""
        return self.system.model.state_names

    def frame(self) -> pd.DataFrame:
        """Return a pandas frame with each state, and its standard deviation as `<state>_std`.

        It has the index of a pandas input, or else the `times`. No covariance matrix is kept.
        """
        table = np.empty((self.steps, 2 * len(self.state_names)))
        is_cached = "_moments" in vars(self)
        for steps, x, P in [(slice(None), *self._moments)] if is_cached else self.iter_estimates():
            table[steps, ::2], table[steps, 1::2] = x, np.sqrt(P.diagonal(0, 1, 2))
        columns = [name + suffix for name in self.state_names for suffix in ("", "_std")]
        return pd.DataFrame(table, self._build_index(), columns, copy=False)

    def _build_index(self) -> Any:
        series = self.system.series
        return series.time_labels if series.index is None else series.index

    @cached_property
    def _moments(self) -> tuple[FloatArray, FloatArray]:
        return join_moments(self.iter_estimates(), self.steps, len(self.state_names))


def join_moments(
    chunks: Iterable[MomentChunk], step_count: int, size: int
) -> tuple[FloatArray, FloatArray]:
    """Return the means and covariances of all the chunks."""
    means, covariances = np.empty((step_count, size)), np.empty((step_count, size, size))
    for steps, mean, covariance in chunks:
        means[steps], covariances[steps] = mean, covariance
    return means, covariances


def mark_infinite_variances(covariances: FloatArray, is_infinite: NDArray[np.bool_]) -> FloatArray:
    """Set the diagonal entries that `is_infinite` marks, which may cover only the first steps."""
    steps, entries = np.nonzero(is_infinite)
    covariances[steps, entries, entries] = np.inf
    return covariances
