"""The history of a search, which is also the state from which it resumes."""

import itertools

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.runtime.records import FloatOrInf, FloatOrNan, Record

type ScoredCandidate = tuple[float, list[float]]  # A cost and its candidate.


class StoredDerivatives(Record):
    """A likelihood's derivatives at a candidate. `neighbours` has each perturbed coordinate."""

    neighbours: list[float]
    total: FloatOrInf
    readings: int
    gradient: list[FloatOrNan]
    information: list[list[float]]


class StoredSurvey(Record):
    """The likelihood of each candidate of a generation, over all runs."""

    totals: list[FloatOrInf]  # Minus the log likelihood.
    concentrated: list[FloatOrInf]  # The same, with each channel's variance at its best scale.
    scales: list[FloatOrInf]  # The geometric mean of those scales.
    autocorrelation: FloatOrInf  # The first candidate's standardized portmanteau statistic.
    may_be_nonlinear: bool = False  # Whether its innovation variances may depend on the data.


@np.errstate(over="ignore")
def compute_mean_costs(costs: FloatArray) -> FloatArray:
    """Return the mean over runs, the last axis. It is infinite only where a run failed."""
    means = costs.mean(axis=-1)
    if np.isfinite(means).all():
        return means
    return np.where(np.isfinite(means), means, np.sum(costs / costs.shape[-1], axis=-1))


class Generation(Record):
    """One batch of candidates, as rows of values. A duplicate is not evaluated again."""

    genes: list[list[float]]
    costs: list[FloatOrInf]
    runs: tuple[int, int] | None = None  # The half-open range of run indices.
    run_costs: list[list[FloatOrInf]] = []  # `[candidate, run]`, if the method receives them.
    heats: list[FloatOrInf] = []  # Only format 1 has these: costs on a race's first few runs.
    simulations: int
    steps: int
    not_finite: int
    cut_off: int = 0
    set_aside: list[int] = []  # Runs that failed for every candidate.
    spot: tuple[int, int, FloatOrInf] | None = None  # (candidate index, run index, cost)
    slopes: StoredDerivatives | None = None  # At the last candidate, if the method needs them.
    survey: StoredSurvey | None = None  # If the method requested it instead of derivatives.

    @property
    def best(self) -> ScoredCandidate:
        """The lowest cost, and the first candidate that has it."""
        cost = min(self.costs)
        return cost, self.genes[self.costs.index(cost)]


class SelectionRound(Generation):
    """The finalists, then the baseline. Each cost is over the runs before its elimination."""

    runs_each: list[int] = []


class SearchState(Record):
    """The state of one search, finished or not."""

    method: str
    repeat: int
    generations: list[Generation]
    final: SelectionRound | None = None
    winner: tuple[FloatOrInf, list[float]] | None = None  # Set once it is finished.
    progress: list[tuple[int, FloatOrInf]] = []  # Simulation counts, and the incumbent's cost.
    converged: bool | None = None  # None where the method cannot tell.
    seconds: float

    @property
    def best(self) -> ScoredCandidate:
        """The winner's selection cost and values, or those of the best candidate so far."""
        batches = [self.final] if self.final else self.generations
        return self.winner or min((batch.best for batch in batches), key=lambda best: best[0])

    @property
    def batches(self) -> list[Generation]:
        """The generations, then the selection round if there is one."""
        return [*self.generations, self.final] if self.final else self.generations

    @property
    def history(self) -> list[float]:
        """The best cost so far, at each generation."""
        return list(itertools.accumulate((min(g.costs) for g in self.generations), min))

    @property
    def simulations(self) -> int:
        """The number of simulations that the generations ran."""
        return sum(generation.simulations for generation in self.generations)

    @property
    def final_simulations(self) -> int:
        """The number of simulations that the selection round ran."""
        return self.final.simulations if self.final else 0

    @property
    def steps(self) -> int:
        """The amount of computation, in the objective's own unit."""
        return sum(batch.steps for batch in self.batches)
