"""A problem for the search benchmarks, compiled so that true costs can be found on many runs."""

from typing import NamedTuple

import numpy as np
from numba import njit

from tuner.objective.problem import Problem
from tuner.space.parameters import Parameter


class Case(NamedTuple):
    """A cost function `run(values, noise)`, where `sample_noise` has `draws` standard normal
    samples.

    A choice's options are 0, 1, 2 and so on.
    """

    run: object
    draws: int
    parameters: dict

    def to_problem(self):
        """Return the case as a user would write it, with one call per run."""
        run, draws = self.run, self.draws
        return Problem(
            lambda p, rng: run(np.array(list(p.values()), float), rng.standard_normal(draws)),
            self.parameters,
        )

    def to_batched_problem(self):
        """Return the case as a batched problem with the same costs."""

        def evaluate_batch(p, rngs):
            noise = np.array([rng.standard_normal(self.draws) for rng in rngs])
            return self.compute_costs(np.transpose(list(p.values())), noise)

        return Problem(evaluate_batch, self.parameters, batched=True)

    def compute_costs(self, rows, noise):
        return _compute_costs(self.run, np.ascontiguousarray(rows, float), noise)

    def compute_mean_cost(self, values, noise):
        return self.compute_costs([values], noise).mean()

    def sample_noise(self, runs, seed):
        return np.random.default_rng([seed, 2027]).standard_normal((runs, self.draws))


@njit
def _compute_costs(run, rows, noise):
    costs = np.empty((len(rows), len(noise)))
    for row in range(len(rows)):
        for k in range(len(noise)):
            costs[row, k] = run(rows[row], noise[k])
    return costs


def make_log_parameter(baseline, low=1e-3, high=1e3):
    return Parameter(low, high, baseline=baseline, log=True)
