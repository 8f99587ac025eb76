"""The evaluator of Fisher scoring: a generation is one stencil's derivatives, or a survey."""

import math
from typing import Any, NamedTuple

import numpy as np

from tuner.likelihood.derivatives import LikelihoodDerivatives
from tuner.likelihood.outlier_parameters import find_outlier_coordinates
from tuner.likelihood.protocol import LossSource, compute_derivatives
from tuner.likelihood.survey import SurveyRequest, run_survey
from tuner.methods.evaluators import FixedRunsEvaluator
from tuner.methods.history import Generation, StoredDerivatives, compute_mean_costs
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

# In log likelihood. The first gives the estimates about four significant figures. A split
# is only validated, so its winner need only be well within its own standard error.
TOLERANCE_PER_MEASUREMENT, MAX_TOLERANCE, PROVISIONAL_TOLERANCE = 1e-9, 1e-3, 0.05


class FisherFeedback(NamedTuple):
    """The result of one pass, which evaluates a stencil on every run."""

    derivatives: LikelihoodDerivatives
    simulations_used: int
    evaluation_count: int  # The simulations of another pass.
    tolerance: float  # The minimum predicted gain of another pass.
    provisional: bool  # Whether the winner is only validated.
    baseline_cost: float  # Over all runs, if this pass evaluated the baseline. Otherwise its own.


class FisherEvaluator(FixedRunsEvaluator):
    """Evaluates proposals that are a stencil or a `SurveyRequest`."""

    objective: LossSource

    def __init__(self, objective: LossSource, repeat: int, workers: Workers) -> None:
        super().__init__(objective, repeat, workers)
        self._sample = objective.spec.create_sample(
            Purpose.SEARCH, objective.spec.full_sample_size, repeat=repeat
        )
        self._rows = np.empty((0, 0))
        self._is_survey = False

    @property
    def evaluation_count(self) -> int:
        """The number of simulations that the proposal takes."""
        return super().evaluation_count * len(self._rows)

    def prepare_candidates(self, proposal: Any) -> FloatArray:
        """Return the candidates: all rows of a survey, or the centre of a stencil."""
        self._is_survey = isinstance(proposal, SurveyRequest)
        self._rows = proposal.rows if self._is_survey else proposal
        return self._rows if self._is_survey else self._rows[:1]

    def cache_generation(self, generation: Generation) -> None:
        """Do nothing: no pass is requested twice."""

    def matches_generation(self, generation: Generation, rows: FloatArray, budget: float) -> bool:
        """Return whether `generation` evaluated this proposal."""
        if self._is_survey:
            same_rows = (generation.genes, generation.runs) == (rows.tolist(), self._run_bounds)
            return same_rows and generation.survey is not None
        stored = generation.slopes.neighbours if generation.slopes else None
        expected = rows.tolist(), self._rows[1:].diagonal().tolist(), self._run_bounds
        return (generation.genes, stored, generation.runs) == expected

    def evaluate(self, rows: FloatArray, budget: float = math.inf) -> Generation:
        """Evaluate the proposal, which is the last of `rows`. Any before it is the baseline."""
        if self._is_survey:
            return self._score_survey(rows)
        derivatives, scores = compute_derivatives(
            self.objective, self._rows, self._sample, self._workers
        )
        costs, simulations = [float(scores.costs.mean())] * len(rows), self.evaluation_count
        if not np.array_equal(rows[0], rows[-1]):
            baseline = self.objective.evaluate(rows[:1], self._sample, self._workers)
            costs[0], simulations = (
                float(baseline.costs.mean()),
                simulations + super().evaluation_count,
            )
        return Generation(
            genes=rows.tolist(),
            costs=costs,
            runs=self._run_bounds,
            simulations=simulations,
            steps=0,
            not_finite=int(np.isinf(scores.costs).sum()),
            set_aside=scores.excluded_runs,
            spot=scores.select_spot_check([len(rows) - 1], self._sample),
            slopes=StoredDerivatives(
                neighbours=self._rows[1:].diagonal().tolist(),
                total=derivatives.cost,
                readings=derivatives.measurement_count,
                gradient=derivatives.gradient.tolist(),
                information=derivatives.information.tolist(),
            ),
        )

    def build_feedback(self, generation: Generation) -> Any:
        """Build the feedback from the stored values, so that a replay is exact."""
        if generation.survey:
            return [generation.survey] * len(generation.genes)
        stored = generation.slopes
        assert stored is not None
        arrays = np.array(stored.gradient), np.array(stored.information), np.empty((0, 0))
        derivatives = LikelihoodDerivatives(stored.total, stored.readings, *arrays)
        tolerance = min(TOLERANCE_PER_MEASUREMENT * stored.readings, MAX_TOLERANCE)
        tolerance = PROVISIONAL_TOLERANCE if self.objective.is_training_split else tolerance
        run_count = len(self._sample.runs) - len(generation.set_aside)
        baseline_cost, provisional = (
            generation.costs[0] * run_count,
            self.objective.is_training_split,
        )
        result = FisherFeedback(
            derivatives,
            generation.simulations,
            self.evaluation_count,
            tolerance,
            provisional,
            baseline_cost,
        )
        return [result] * len(generation.genes)

    def select_finalists(self, generations: list[Generation]) -> list[tuple[float, list[float]]]:
        """Return only the best candidate, since there are no other runs to select on.

        The Gaussian start of a robust fit is outside the bounds, and is not a candidate.
        """
        space = self.objective.spec.space
        is_outlier = find_outlier_coordinates(space)
        candidates = [
            (cost, row)
            for generation in generations
            for cost, row in zip(generation.costs, generation.genes, strict=True)
            if generation.slopes and cost < math.inf and (row >= space.low)[is_outlier].all()
        ]
        return [min(candidates, key=lambda candidate: candidate[0])] if candidates else []

    def _score_survey(self, rows: FloatArray) -> Generation:
        survey, scores = run_survey(self.objective, rows, self._sample, self._workers)
        return Generation(
            genes=rows.tolist(),
            costs=compute_mean_costs(scores.costs).tolist(),
            runs=self._run_bounds,
            simulations=self.evaluation_count,
            steps=0,
            not_finite=int(np.isinf(scores.costs).sum()),
            set_aside=scores.excluded_runs,
            survey=survey,
        )
