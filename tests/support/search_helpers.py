"""Fast searches on cost functions that are vectorized over candidates."""

import math

import numpy as np

from tuner.methods import METHODS
from tuner.methods.settings import GeneticSettings
from tuner.objective.protocol import Noise, ObjectiveSpec
from tuner.runtime.parallel.workers import Workers
from tuner.space.parameters import Parameter
from tuner.space.search_space import SearchSpace
from tuner.statistics.scores import Scores
from tuner.study.budget import Budget
from tuner.study.search import SearchPlan, run_search


class VectorizedObjective:
    """`cost(x, rng)` gives one run's cost for each row of `x`.

    `recording_count` counts any recordings.
    """

    def __init__(self, cost, parameters, seed=0, recording_count=None):
        if isinstance(parameters, int):
            parameters = {f"x{k}": Parameter(0, 1, baseline=0.5) for k in range(parameters)}
        self.spec = ObjectiveSpec(
            space=SearchSpace(parameters),
            seed=seed,
            runs=20,
            noise=Noise.NONE if recording_count == 1 else Noise.SEEDED,
            recording_indices=tuple(range(recording_count or 0)),
        )
        self.cost, self.recording_count, self.call_count = cost, recording_count, 0

    def evaluate(self, candidates, sample, workers):
        costs = np.empty((len(candidates), len(sample.runs)))
        for index, run in enumerate(sample.runs):
            key = [run % self.recording_count] if self.recording_count else [sample.purpose, run]
            with np.errstate(all="ignore"):
                costs[:, index] = self.cost(
                    candidates, np.random.default_rng([self.spec.seed, *key])
                )
        self.call_count += costs.size
        return Scores(np.where(np.isfinite(costs), costs, math.inf), np.zeros(len(candidates), int))

    def make_plan(self, calls=2_800, method="frugal"):
        final = 0 if self.spec.is_noiseless else calls // 10
        return SearchPlan(
            self, GeneticSettings(), method, METHODS[method], Budget(calls - final, final)
        )

    def search(self, calls=2_800, method="frugal"):
        return run_search(self.make_plan(calls, method), Workers(1))

    def find_optimum(self, calls=2_800, method="frugal"):
        return np.array(self.search(calls, method).best[1])


def compute_noisy_quadratic(x, rng, optimum=0.3):
    return np.sum((x - optimum + 0.1 * rng.normal(size=x.shape[1])) ** 2, axis=1)


def compute_lms_error(x, rng):
    """A one-tap LMS filter that follows a drifting gain. A step of 1.5 diverges."""
    gain, weight, total = 1.0, np.ones(len(x)), 0.0
    for u, noise, drift in rng.normal(size=(600, 3)).tolist():
        gain += 0.02 * drift
        error = (gain - weight) * u + 0.3 * noise
        weight, total = weight + x[:, 0] * error * u, total + error**2
    return total / 600


def make_rare_failure_cost(size=1e6, probability=0.03):
    def compute_cost(x, rng):
        is_outlier = rng.random() < probability
        typical_cost = (
            1
            + 0.1 * (x[:, 0] - 0.9) ** 2
            + 0.1 * rng.normal()
            + compute_noisy_quadratic(x[:, 1:], rng)
        )
        return np.where(is_outlier & (x[:, 0] > 0.6), size, typical_cost)

    return compute_cost
