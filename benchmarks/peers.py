"""Peer optimizers, each in the configurations that an expert user would try.

All search the unit cube, so that log scales are the same for all, and start from the baseline. They
are not dependencies: `python run.py benchmarks` installs them.
"""

import contextlib
import math
import warnings
from functools import partial

import cma
import numpy as np
import optuna
from scipy.optimize import minimize

from tuner.space.search_space import SearchSpace

MAX_COBYQA_POINTS = 400  # Proposing each point takes milliseconds.

optuna.logging.set_verbosity(optuna.logging.ERROR)


class BudgetExhaustedError(Exception):
    """The evaluation budget is exhausted."""


def run_scipy_with_restarts(method, options, case, budget, seed, *, gradients):
    """Run scipy with random restarts on one fixed sample, sized for `gradients` gradients."""
    space, rng = SearchSpace(case.parameters), np.random.default_rng(seed)
    dimension = len(space.names)
    noise = case.sample_noise(max(1, budget // (gradients * (dimension + 1))), seed)
    max_points = budget // len(noise)
    if method == "COBYQA" and max_points > MAX_COBYQA_POINTS:
        noise, max_points = case.sample_noise(budget // MAX_COBYQA_POINTS, seed), MAX_COBYQA_POINTS
    history = []

    def compute_cost(point):
        if len(history) == max_points:
            raise BudgetExhaustedError
        row = space.from_unit_cube(point)
        history.append((case.compute_mean_cost(row, noise), row.tolist()))
        return min(history[-1][0], 1e100)

    start = space.to_unit_cube(space.baseline)
    with contextlib.suppress(BudgetExhaustedError), warnings.catch_warnings(action="ignore"):
        while True:
            minimize(
                compute_cost, start, method=method, bounds=[(0, 1)] * dimension, options=options
            )
            start = rng.random(dimension)
    return min(history, key=lambda entry: entry[0])[1]


def run_pycma(case, budget, seed, *, generations, population_multiple):
    """Run CMA-ES with new common runs in each generation, and return the distribution's mean."""
    space = SearchSpace(case.parameters)
    population_size = population_multiple * (4 + int(3 * math.log(len(space.names))))
    runs = max(1, budget // (generations * population_size))
    options = {"bounds": [0, 1], "popsize": population_size, "seed": seed + 1, "verbose": -9}
    options["minstd"] = [0.2 / levels if levels else 0 for levels in space.levels]
    noise = case.sample_noise(budget // population_size, seed)
    with warnings.catch_warnings(action="ignore"):
        strategy = cma.CMAEvolutionStrategy(space.to_unit_cube(space.baseline), 0.25, options)
        for start_index in range(0, len(noise) - runs + 1, runs):
            points = strategy.ask()
            costs = case.compute_costs(
                space.from_unit_cube(points), noise[start_index : start_index + runs]
            )
            strategy.tell(points, costs.mean(axis=1).tolist())
    return space.from_unit_cube(strategy.result.xfavorite).tolist()


def run_tpe(case, budget, seed, *, trials):
    """Run Optuna's TPE on one fixed sample, with integer and categorical parameters declared."""
    space = SearchSpace(case.parameters)
    noise = case.sample_noise(max(1, budget // trials), seed)

    def suggest_value(trial, name, coordinate):
        if coordinate.options:
            return trial.suggest_categorical(name, coordinate.options)
        suggest_number = trial.suggest_int if coordinate.is_integer else trial.suggest_float
        return suggest_number(name, coordinate.low, coordinate.high, log=coordinate.scale == "log")

    def compute_cost(trial):
        return case.compute_mean_cost(
            [suggest_value(trial, *coordinate) for coordinate in space.coordinates.items()], noise
        )

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial(space.decode_candidate(space.baseline))
    study.optimize(compute_cost, n_trials=budget // len(noise))
    return [study.best_params[name] for name in space.names]


PEERS = {
    "L-BFGS-B": {
        f"{gradients} gradients, steps of {step}": partial(
            run_scipy_with_restarts, "L-BFGS-B", {"eps": step}, gradients=gradients
        )
        for gradients in (4, 8, 15, 40)
        for step in (1e-7, 0.01)
    },
    "COBYQA": {
        f"{gradients}(d + 1) points": partial(
            run_scipy_with_restarts,
            "COBYQA",
            {"initial_tr_radius": 0.25, "final_tr_radius": 1e-3},
            gradients=gradients,
        )
        for gradients in (4, 8, 15, 30)
    },
    "pycma": {
        f"{generations} generations, {population_multiple}x wide": partial(
            run_pycma, generations=generations, population_multiple=population_multiple
        )
        for generations in (8, 15, 30, 80)
        for population_multiple in (1, 3)
    },
    "TPE": {f"{trials} trials": partial(run_tpe, trials=trials) for trials in (30, 100)},
}
