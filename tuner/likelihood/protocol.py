"""What Fisher scoring, its surveys and the fit summary require of an objective."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from tuner.likelihood.derivatives import LikelihoodDerivatives
from tuner.likelihood.loss import SeriesLoss
from tuner.objective.protocol import ObjectiveSpec
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Sample
from tuner.statistics.scores import Scores


class LossSource(Protocol):
    """An `Objective` whose cost on a run is the negative log likelihood of some innovations."""

    spec: ObjectiveSpec
    is_training_split: bool

    def evaluate(self, candidates: FloatArray, sample: Sample, workers: Workers) -> Scores:
        """Return each candidate's cost on each run of `sample`."""

    def iter_losses(
        self, candidates: FloatArray, sample: Sample, workers: Workers
    ) -> Iterator[SeriesLoss]:
        """Yield the candidates' filters on each run. Only a few runs are in memory at once."""

    def find_failed_runs(self, costs: FloatArray, sample: Sample, workers: Workers) -> list[int]:
        """Return the columns of `costs` for simulated runs on which every candidate fails."""


def compute_derivatives(
    objective: LossSource,
    stencil: FloatArray,
    sample: Sample,
    workers: Workers,
    block_length: int | None = None,
) -> tuple[LikelihoodDerivatives, Scores]:
    """Return the derivatives at the centre of `stencil`, summed over runs, and its scores."""
    terms = [
        loss.compute_derivatives(objective.spec.steps.stop, block_length)
        for loss in objective.iter_losses(stencil, sample, workers)
    ]
    failed = objective.find_failed_runs(np.array([[term.cost for term in terms]]), sample, workers)
    terms = [term for run, term in enumerate(terms) if run not in failed]
    costs, runs = np.array([[term.cost for term in terms]]), [sample.runs[k] for k in failed]
    scores = Scores(costs, np.zeros(1, np.int64), excluded_runs=runs)
    return LikelihoodDerivatives.from_sum(terms), scores
