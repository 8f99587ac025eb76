"""DEAP's CMA-ES, as a control method and as a component of the frugal search."""

from typing import Any

import numpy as np
from deap import cma

from tuner.methods.context import Proposals, SearchContext
from tuner.methods.individuals import Individual, assign_fitness
from tuner.runtime.arrays import FloatArray

INITIAL_SIGMA = 0.3
MIN_SIGMA = 1e-4


def sample_population(strategy: Any, draws: FloatArray) -> FloatArray:
    """Transform standard normal `draws`. DEAP's `generate` uses numpy's global generator."""
    return strategy.centroid + strategy.sigma * np.dot(draws, strategy.BD.T)


def update_strategy(strategy: Any, points: FloatArray, costs: list[float]) -> None:
    """Update the mean, step size and covariance of `strategy` from `points` and `costs`."""
    population = [Individual(point) for point in points.tolist()]
    assign_fitness(population, costs)
    with np.errstate(invalid="ignore"):  # Rounding can make an eigenvalue slightly negative.
        strategy.update(population)


def run_cma_es(context: SearchContext) -> Proposals:
    """Run CMA-ES with the default population size, reflection at the bounds, and restarts."""
    strategy, dimension = None, len(context.baseline)
    for rng in context.streams:
        if strategy is None or not MIN_SIGMA < strategy.sigma * strategy.diagD.min() < 10:
            strategy = cma.Strategy(centroid=[0.5] * dimension, sigma=INITIAL_SIGMA)
        random_state = np.random.RandomState(rng.integers(2**32))
        points = sample_population(
            strategy, random_state.standard_normal((strategy.lambda_, dimension))
        )
        update_strategy(strategy, points, (yield np.abs((points + 1) % 2 - 1)))
