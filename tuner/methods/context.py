"""The input and the return value of a search method."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tuner.methods.settings import GeneticSettings
from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace


class SearchOutcome(NamedTuple):
    """The optional return value of a method's generator that terminates by itself."""

    converged: bool | None = None
    finalists: Sequence[FloatArray] = ()  # Points for the selection round, the incumbent first.
    skip_selection: bool = False  # Whether to accept the incumbent without a selection round.
    progress: Sequence[tuple[int, float]] = ()  # Generation counts, and the incumbent's cost.
    beats_baseline: bool = False  # Whether the search's runs show a gain over the baseline.


type Proposals = Generator[Any, list[float], Any]  # It may return a `SearchOutcome`.


class SearchContext(NamedTuple):
    """The inputs of a search. All of a method's random numbers must come from `streams`."""

    baseline: FloatArray  # As a point of the unit cube.
    ga: GeneticSettings
    streams: Iterator[np.random.Generator]
    budget: float  # Candidates times runs. Infinite if `ga.generations` ends the search.
    available_runs: int  # The maximum number of runs in one generation.
    space: SearchSpace  # Maps the unit cube to parameter values.
    start: FloatArray | None = None  # An estimate of the optimum. It may be outside the cube.
    candidates: Sequence[Sequence[float]] = ()  # Rows to compare with the final incumbent.
