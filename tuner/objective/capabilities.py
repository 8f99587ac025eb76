"""Optional methods of an `Objective`, and the defaults for one that lacks them."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

from tuner.objective.protocol import Objective, ObjectiveSpec
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.statistics.paired_comparison import Comparison, compare_candidate
from tuner.statistics.scores import Scores, SpotCheck


class Split(NamedTuple):
    """A training set, and the held-out set that validates its winner."""

    training: Objective
    held_out: Objective
    recording_indices: list[int]  # The held-out recordings.
    steps: range = range(0)  # The held-out time steps, if there is only one series.


@runtime_checkable
class SupportsSplits(Protocol):
    """An objective on fixed data, which is validated on held-out subsets."""

    screening_calls: int  # The calls that `screen_recordings` made, or the minimum before it runs.

    def create_splits(self) -> list[Split]:
        """Return the splits, or an empty list if the data cannot be split."""

    def screen_recordings(self, workers: Workers) -> list[SpotCheck]:
        """Reject unusable recordings, and return checks on any data that has no digest."""


@runtime_checkable
class SupportsNoiseCheck(Protocol):
    """An objective whose lack of noise was inferred from a few calls, and may be wrong."""

    @property
    def noise_check_runs(self) -> int:
        """The runs per candidate that `detect_noise` evaluates."""

    def detect_noise(self, candidates: FloatArray) -> bool:
        """Return whether `candidates` have noise although `spec` says there is none."""

    def with_noise(self) -> Self:
        """Return a copy that is treated as noisy."""


@runtime_checkable
class SupportsCompilation(Protocol):
    """An objective with a compiled kernel, and possibly a faster, lower-precision one."""

    def compile_kernel(self, *, only_ranks: bool) -> Objective:
        """Load the kernel, and return the objective for a search to use.

        With `only_ranks`, its costs need only order the candidates.
        """


@runtime_checkable
class SupportsCacheKeys(Protocol):
    """An objective for which different candidates can be equivalent."""

    def get_cache_keys(self, candidates: FloatArray) -> list[bytes]:
        """Return a key for each candidate. Equivalent candidates have equal keys."""


@runtime_checkable
class SupportsCalibration(Protocol):
    """An objective whose cost leaves a direction open, which another criterion decides."""

    def calibrate_winner(
        self, cost: float, candidate: list[float], workers: Workers
    ) -> tuple[float, list[float]]:
        """Return the cost and the candidate that replace a search's winner."""


@runtime_checkable
class SupportsComparison(Protocol):
    """An objective with its own validation statistics."""

    def compare_with_baseline(self, scores: Scores, index: int) -> Comparison:
        """Compare row `index` of `scores` with the baseline, which is row 0."""


@runtime_checkable
class SupportsNotes(Protocol):
    """An objective that can report warnings about the user's code."""

    def get_notes(self, workers: Workers) -> list[str]:
        """Return the warnings for a study that ran on `workers`."""


def create_splits(objective: Objective) -> list[Split]:
    """Return the splits of `objective`. A simulation has none."""
    return objective.create_splits() if isinstance(objective, SupportsSplits) else []


def get_cache_keys(objective: Objective, candidates: FloatArray) -> list[bytes]:
    """Return a key for each candidate. Candidates with equal keys are evaluated once."""
    if isinstance(objective, SupportsCacheKeys):
        return objective.get_cache_keys(candidates)
    return [candidate.tobytes() for candidate in candidates]


def get_notes(objective: Objective, workers: Workers) -> list[str]:
    """Return the warnings of `objective`, if it has any."""
    return objective.get_notes(workers) if isinstance(objective, SupportsNotes) else []


def compare_with_baseline(objective: Objective, scores: Scores, index: int) -> Comparison:
    """Compare row `index` of `scores` with row 0, by the statistics that `objective` uses."""
    if isinstance(objective, SupportsComparison):
        return objective.compare_with_baseline(scores, index)
    return compare_scores(objective.spec, scores, index)


def compare_scores(spec: ObjectiveSpec, scores: Scores, index: int) -> Comparison:
    """Return the default paired comparison of row `index` of `scores` with row 0."""
    return compare_candidate(scores, index, maximize=spec.maximize, squared=spec.squared_measures)
