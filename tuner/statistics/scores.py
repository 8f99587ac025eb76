"""The costs of candidates on a sample of runs, and spot checks of stored costs."""

from dataclasses import dataclass, field

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.runtime.random_streams import Purpose, Sample
from tuner.runtime.records import FloatOrInf, FloatOrNan, Record


@dataclass(frozen=True)
class Scores:
    """Costs as `[candidate, run]`. A failed run has infinite cost."""

    costs: FloatArray
    cut_off: IntArray  # Each candidate's count of runs truncated by a limit.
    steps: int = 0  # The amount of computation, in the objective's own unit.
    measures: dict[str, FloatArray] = field(default_factory=dict)  # Secondary, for reports.
    excluded_runs: list[int] = field(default_factory=list)  # Failed for every candidate: no column.
    is_time_series: bool = False  # Whether the columns are autocorrelated steps of a series.
    per_recording: bool = False  # Whether the columns are cross-validated recordings.
    training_costs: FloatArray | None = None  # On the earlier steps of the series, used for tuning.
    checks: list[SpotCheck] = field(default_factory=list)  # Only validation scores have these.

    def select_spot_check(
        self, indices: list[int], sample: Sample
    ) -> tuple[int, int, float] | None:
        """Return `(candidate_index, run_index, cost)` for the lowest-cost candidate's first run."""
        if not self.costs.size:
            return None
        row = int(self.costs[:, 0].argmin())
        run = next(run for run in sample.runs if run not in self.excluded_runs)
        return indices[row], run, float(self.costs[row, 0])


class SpotCheck(Record):
    """The mean costs of some candidates on a range of runs, used to verify stored results.

    `measures` has the same candidates' means of each secondary measure, or None if unrecorded.
    """

    purpose: Purpose
    repeat: int = 0
    runs: tuple[int, int]
    genes: list[list[float]]
    costs: list[FloatOrInf]
    split: int | None = None
    is_held_out: bool = False  # Whether the runs are the split's held-out data.
    is_noisy: bool = False  # Whether the study ran with noise, which probing can miss.
    measures: dict[str, list[FloatOrNan]] | None = None

    @classmethod
    def from_run(
        cls,
        row: list[float],
        purpose: Purpose,
        repeat: int,
        run: int,
        cost: float,
        split: int | None = None,
    ) -> SpotCheck:
        """Build a spot check of one candidate on one run."""
        runs = run, run + 1
        return cls(
            purpose=purpose, repeat=repeat, runs=runs, genes=[row], costs=[cost], split=split
        )
