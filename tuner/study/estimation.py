"""The hooks of an objective whose winner is a statistical estimate, with its own uncertainty."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from tuner.methods import Method
from tuner.methods.history import SearchState
from tuner.runtime.parallel.workers import Workers
from tuner.study.result import StudyResult


class FitSummary(NamedTuple):
    """The result `fields` that describe a winner, and what computing them showed of the search."""

    fields: dict[str, Any]
    better_row: list[float] | None = None  # The best candidate evaluated, if it beats the winner.
    is_maximum: bool = True  # False if there is such a candidate, or the derivatives predict one.
    call_count: int = 0


@runtime_checkable
class Estimator(Protocol):
    """An objective that summarizes its own fit. The study computes no profile for it."""

    @property
    def methods(self) -> Mapping[str, Method]:
        """The search methods that it adds to `METHODS`."""

    @property
    def default_method(self) -> str:
        """The name of the method that "auto" selects."""

    @property
    def result_type(self) -> type[StudyResult]:
        """The result class, which accepts `FitSummary.fields`."""

    def summarize_fit(
        self, search: SearchState, workers: Workers, max_extra_calls: float, /
    ) -> FitSummary:
        """Summarize the winner of `search`, with up to `max_extra_calls` beyond `setup_calls`."""
