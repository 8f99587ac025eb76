"""Analysis of tuned factors: PN's cost landscape, DG's sensitivities, and a constant-N control."""

import itertools

import numpy as np

from engagement.model.parameters import (
    FACTOR_HIGH,
    FACTOR_LOW,
    FACTOR_NAMES,
    HALVES,
    Engagement,
    Factors,
)
from engagement.problem import FactorProblem
from engagement.results import ConstantControl, Explanation, Landscape, Sensitivity
from tuner.methods.history import SearchState
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose
from tuner.statistics.confidence_intervals import Interval, compute_ratio_interval
from tuner.statistics.paired_comparison import compare_costs
from tuner.study.validation import evaluate_on_validation_runs

FACTOR_PRODUCT_GRID = np.linspace(FACTOR_LOW**2, FACTOR_HIGH**2, 21)  # Steps of 0.04, through 1.
SENSITIVITY_STEP = 0.05


def analyze_factors(
    problem: FactorProblem, search: SearchState, runs: int, workers: Workers
) -> Explanation:
    """Analyze the best candidate of `search`, with intervals from `runs` validation runs."""
    model, winner = problem.model, search.best[1]
    search_sample = problem.spec.create_sample(
        Purpose.SEARCH, problem.spec.runs, repeat=search.repeat
    )

    def compute_mean_costs(products: FloatArray) -> FloatArray:
        return problem.evaluate(
            _build_genes_from_products(model, products), search_sample, workers
        ).costs.mean(axis=1)

    best_product = FACTOR_PRODUCT_GRID[
        compute_mean_costs(np.column_stack([FACTOR_PRODUCT_GRID, FACTOR_PRODUCT_GRID])).argmin()
    ]
    candidates = [
        winner,
        *_build_genes_from_products(model, np.array([[best_product, best_product]])).tolist(),
    ]
    scores = evaluate_on_validation_runs(FactorProblem(model), candidates, runs, workers)
    (untuned, tuned, constant), cut_off = scores.costs, int(scores.cut_off.sum())
    is_valid = not cut_off and np.isfinite(scores.costs).all()
    control = ConstantControl(
        navigation_constant=model.guidance.navigation_constant * best_product,
        validation=FactorProblem(model).compare_with_baseline(scores, 2),
        share_of_gain=compute_ratio_interval(untuned - constant, untuned - tuned)
        if is_valid
        else Interval.from_estimate(),
        tuned_ahead_m=compare_costs(constant, tuned, cut_off).interval,
    )
    if model.guidance.law == "dg":
        sensitivities = _compute_sensitivities(model, winner, runs, workers)
        return Explanation(landscape=None, sensitivities=sensitivities, constant=control)
    grid = np.stack(np.meshgrid(FACTOR_PRODUCT_GRID, FACTOR_PRODUCT_GRID), axis=-1)
    landscape = Landscape(
        products=FACTOR_PRODUCT_GRID.tolist(),
        costs=[compute_mean_costs(row).tolist() for row in grid],
    )
    return Explanation(landscape=landscape, sensitivities=[], constant=control)


def _build_genes_from_products(model: Engagement, products: FloatArray) -> FloatArray:
    """Return untuned factors with N scaled by each [first half, second half] row of `products`."""
    genes = np.tile(Factors().to_genes(model.guidance.law), (len(products), 1))
    genes[:, -2:] = products
    return genes


def _compute_sensitivities(
    model: Engagement, winner: list[float], runs: int, workers: Workers
) -> list[Sensitivity]:
    perturbations = SENSITIVITY_STEP * np.eye(len(winner))
    lows, highs = winner - perturbations, winner + perturbations
    scores = evaluate_on_validation_runs(FactorProblem(model), [*lows, *highs], runs, workers)
    miss = scores.costs[1:].reshape(2, len(winner), -1)
    cut_off = scores.cut_off[1:].reshape(2, -1).sum(axis=0).tolist()
    return [
        Sensitivity(
            factor=name,
            half=half,
            low=lows[k, k],
            high=highs[k, k],
            change_m=compare_costs(miss[1, k], miss[0, k], cut_off[k]).interval,
        )
        for k, (name, half) in enumerate(itertools.product(FACTOR_NAMES["dg"], HALVES))
    ]
