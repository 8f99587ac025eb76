"""The frugal search on noise-free costs, rare failures, divergence and a full covariance."""

import numpy as np
from scipy.optimize import minimize

from benchmarks.cases import make_log_parameter
from benchmarks.filters import FILTERS
from kftune import Covariance, Parameter, Problem, load_config, tune
from tests.support.search_helpers import compute_lms_error, make_rare_failure_cost
from tuner.space.search_space import SearchSpace

SEEDS = range(20)
UNIT_CUBE = {f"x{k}": Parameter(0, 1, 0.5) for k in range(5)}


def measure():
    for name, budget in (("two thermometers", 300), ("two ferries", 3_000)):
        gaps = [compute_noise_free_gap(FILTERS[name], budget, seed) for seed in SEEDS]
        yield f"{name}, no noise, {budget} calls", f"at worst {max(gaps):.1g} above L-BFGS-B's best"
    yield "five wells, no noise", f"the deepest on {sum(map(is_global_optimum, SEEDS))} seeds of 20"
    for parameter_count, fraction in ((1, 0.03), (1, 0.02), (5, 0.02)):
        parameters = {f"x{k}": Parameter(0, 1, 0.9) for k in range(parameter_count)}
        problem = make_batched_problem(make_rare_failure_cost(probability=fraction), parameters)
        safe_count = sum(tune(problem, seed=seed).parameters["x0"] <= 0.6 for seed in SEEDS)
        yield (
            f"a disaster on {fraction:.0%} of runs, {parameter_count} parameters",
            f"avoided on {safe_count} of 20",
        )
    problem = make_batched_problem(compute_lms_error, {"step": make_log_parameter(1.5, 0.001, 2)})
    steps = [tune(problem, seed=seed).parameters["step"] for seed in SEEDS]
    yield "an LMS filter that diverges", f"steps from {min(steps):.3f} to {max(steps):.3f}"
    yield "a full R", f"at worst {max(map(compute_covariance_error, SEEDS)):.1%} off"


def make_batched_problem(cost, parameters):
    def evaluate_batch(p, rngs):
        with np.errstate(all="ignore"):
            return np.transpose([cost(np.transpose(list(p.values())), rng) for rng in rngs])

    return Problem(evaluate_batch, parameters, batched=True)


def compute_noise_free_gap(case, budget, seed):
    """Return the gap to L-BFGS-B, run without a budget from the baseline and from our result."""
    space, noise = SearchSpace(case.parameters), case.sample_noise(10, seed)
    problem = Problem(lambda p, _: case.compute_mean_cost(list(p.values()), noise), case.parameters)
    kftune_best = tune(load_config(problem, {"search.budget": budget}), seed=seed).search.best
    scipy_costs = [
        minimize(
            lambda point: case.compute_mean_cost(space.from_unit_cube(point), noise),
            space.to_unit_cube(start),
            bounds=[(0, 1)] * len(start),
            options={"ftol": 1e-14, "gtol": 1e-9},
        ).fun
        for start in (space.baseline, kftune_best[1])
    ]
    return kftune_best[0] - min(scipy_costs)


def is_global_optimum(seed):
    rng = np.random.default_rng([seed, 1])
    centres, widths = rng.uniform(0.1, 0.9, (5, 5)), rng.uniform(0.15, 0.3, 5)

    def compute_wells_cost(p, _):
        squares = np.sum((centres - list(p.values())) ** 2, axis=1)
        return -np.max(np.linspace(1, 0.6, 5) * np.exp(-squares / (2 * widths**2)))

    return tune(Problem(compute_wells_cost, UNIT_CUBE), seed=seed).search.best[0] < -1 + 1e-5


def compute_covariance_error(seed):
    truth = np.array([[4, 1.8], [1.8, 1]])
    cholesky_factor = np.linalg.cholesky(truth)

    def compute_cost(p, rng):
        z = cholesky_factor @ rng.normal(size=(2, 30))
        return np.sum(z * np.linalg.solve(p["R"], z)) / 30 + np.linalg.slogdet(p["R"])[1]

    best = tune(Problem(compute_cost, {"R": Covariance(np.eye(2), form="full")}), seed=seed)
    return np.abs(best.parameters["R"] / truth - 1).max()
