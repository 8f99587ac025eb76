"""Paired comparison of tuned and untuned miss distances on validation noise."""

from collections.abc import Sequence

from engagement.model.parameters import Engagement
from engagement.problem import FactorProblem
from engagement.results import MissComparison, ShorterRangeValidation
from tuner.runtime.parallel.workers import Workers
from tuner.study.validation import evaluate_on_validation_runs

SHORTER_RANGE_FRACTIONS = (0.1, 0.4, 0.7)  # Fractions of the search range.


def validate_factors(
    model: Engagement, genes: Sequence[Sequence[float]], runs: int, workers: Workers
) -> list[MissComparison]:
    """Compare each row of `genes` with untuned, on the same `runs` validation runs."""
    problem = FactorProblem(model)
    scores = evaluate_on_validation_runs(problem, genes, runs, workers)
    return [problem.compare_with_baseline(scores, row + 1) for row in range(len(genes))]


def validate_at_shorter_ranges(
    model: Engagement, genes: Sequence[float], runs: int, workers: Workers
) -> list[ShorterRangeValidation]:
    """Validate `genes` at shorter ranges, since a gain at one range need not generalize."""
    results = []
    for fraction in SHORTER_RANGE_FRACTIONS:
        range_km = max(0.01, float(f"{fraction * model.scenario.range_km:.2g}"))
        (validation,) = validate_factors(
            model.changed({"scenario.range_km": range_km}), [genes], runs, workers
        )
        results.append(ShorterRangeValidation(range_km=range_km, validation=validation))
    return results
