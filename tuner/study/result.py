"""The result of a study of any objective."""

from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator, computed_field

from tuner.methods.history import SearchState
from tuner.runtime.records import FloatOrInf, FloatOrNan, Record
from tuner.space.search_space import SearchSpace, Tunable
from tuner.statistics.paired_comparison import Comparison
from tuner.statistics.scores import SpotCheck
from tuner.study.sensitivity import ProfileSlice

# A converged, noiseless optimum at least this fraction of the range from a bound is interior.
MIN_BOUND_DISTANCE = 1e-5

ARRAY_SERIALIZER = PlainSerializer(lambda v: v.tolist() if isinstance(v, np.ndarray) else v)

# A number, an option of a `Choice`, or a matrix, which is a list of rows in JSON.
ParameterValue = Annotated[
    Any,
    PlainValidator(lambda value: np.array(value, float) if isinstance(value, list) else value),
    ARRAY_SERIALIZER,
]


class _ParameterRecord(Record):
    """A record that is compared by its JSON, because `parameters` may contain arrays."""

    parameters: dict[str, ParameterValue]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.model_dump_json() == other.model_dump_json()

    __hash__ = None  # type: ignore[assignment]


class Trial(_ParameterRecord):
    """One search's winner and its validation. `simulations` excludes `final_simulations`."""

    method: str
    label: str = ""
    repeat: int
    search_cost: FloatOrNan
    simulations: int
    final_simulations: int = 0
    not_finite: int
    cut_off: int = 0
    set_aside: int = 0
    validation: Comparison


class HoldOut(_ParameterRecord):
    """The held-out `recordings` or `steps` of a split, and the winner on its training set."""

    recordings: list[int]
    steps: tuple[int, int] | None
    simulations: int


class StudyResult(_ParameterRecord):
    """The result of a study. `trials` and `searches` list the repeats and then the controls.

    `winner` is the index of the search that gave `parameters` and `history`. `steps` and
    `search_seconds` are totals.
    """

    name: str = ""
    cost: str | None = None
    maximize: bool = False
    ranges: dict[str, Tunable]
    validation: Comparison
    noiseless: bool = False
    recordings: dict[str, list[int]] = {}
    hold_outs: list[HoldOut] = []
    trials: list[Trial]
    winner: int
    history: list[FloatOrNan]
    profile: list[ProfileSlice] = []
    steps: int
    search_seconds: float
    resumed_from_generation: int
    searches: list[SearchState]
    validation_costs: list[FloatOrInf] = []  # The winner's cost on each run. Lower is better.
    checks: list[SpotCheck] = []
    notes: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def measures(self) -> dict[str, tuple[float, float]]:
        """The validation mean of each secondary measure, as (baseline, tuned)."""
        return {name: (m.baseline, m.tuned) for name, m in self.validation.measures.items()}

    @property
    def search(self) -> SearchState:
        """The search that gave `parameters`."""
        return self.searches[self.winner]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def converged(self) -> bool | None:
        """Whether `search` converged, or None if its method has no convergence test."""
        return self.search.converged

    @property
    def simulations(self) -> int:
        """The total number of simulations in searches and final selection."""
        total = sum(trial.simulations + trial.final_simulations for trial in self.trials)
        return total + sum(hold_out.simulations for hold_out in self.hold_outs)

    @property
    def kept_baseline(self) -> bool:
        """Whether the winner is the baseline."""
        return self.search.best[1] == self.space.baseline.tolist()

    @property
    def on_bounds(self) -> dict[str, str]:
        """The active bound, "lower" or "upper", by coordinate name.

        A coordinate that is near a bound is omitted if its optimum is shown to be interior.
        """
        space = self.space
        limits = {"lower": space.low, "upper": space.high}
        return {
            name: side
            for name, side in space.find_active_bounds(self.search.best[1]).items()
            if not self._is_interior(name, limits[side][space.names.index(name)])
        }

    @cached_property
    def space(self) -> SearchSpace:
        """The search space, which decodes candidates to parameter values."""
        return SearchSpace(self.ranges)

    def _is_interior(self, name: str, bound: float) -> bool:
        """Return whether the cost increases from the winner to `bound`, in coordinate `name`."""
        space, winner, index = self.space, self.search.best[1], self.space.names.index(name)
        is_exact = bool(self.converged) and (self.noiseless or bool(self.recordings))
        on_bound = np.where(np.arange(len(winner)) == index, bound, winner)
        distance = abs(space.to_unit_cube(on_bound) - space.to_unit_cube(winner))[index]
        return is_exact and distance > MIN_BOUND_DISTANCE
