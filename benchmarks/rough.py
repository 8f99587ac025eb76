"""The default search's regret on discontinuous, binary and heavy-tailed costs."""

import numpy as np

from benchmarks.held_out import NONSMOOTH_CASES
from benchmarks.regret import REFERENCE_RUNS, find_minimum_cost, find_tuned_values

BUDGETS, SEEDS = (300, 3_000, 12_000), range(60)


def measure():
    for name, case in NONSMOOTH_CASES.items():
        noise = case.sample_noise(REFERENCE_RUNS, 999)
        results = np.array(
            [[find_tuned_values(case, budget, seed) for seed in SEEDS] for budget in BUDGETS]
        )
        min_cost = find_minimum_cost(case, results[-1], noise)
        for budget, candidates in zip(BUDGETS, results, strict=True):
            regrets = case.compute_costs(candidates, noise).mean(axis=1) - min_cost
            yield (
                f"{name}, {budget} runs",
                f"mean regret {regrets.mean():.2g}, median {np.median(regrets):.2g}",
            )
