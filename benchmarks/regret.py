"""The regret of kftune's default search against its best-configured peers, at equal budgets.

Regret is a result's mean cost on independent runs, minus the minimum over all parameters on those
runs. The peers take about 15 minutes, so their costs are cached in the temporary directory, in
`kftune-peer-costs.json`. Delete that file to measure them again.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import minimize

from benchmarks.held_out import HELD_OUT_CASES
from benchmarks.peers import PEERS
from kftune import load_config, tune
from tuner.space.search_space import SearchSpace

BUDGETS = 100, 300, 3_000, 12_000
SEEDS, TRIAL_SEEDS = range(20), range(100, 106)
REFERENCE_RUNS, TRIAL_RUNS = 30_000, 8_000
CONTENDER_REGRET_RATIO = 3  # Peers within this multiple of the best trial regret are evaluated.
CACHE_PATH = Path(tempfile.gettempdir(), "kftune-peer-costs.json")


def measure():
    if not CACHE_PATH.exists():
        costs = Parallel(n_jobs=-1)(map(delayed(compute_peer_costs), HELD_OUT_CASES.values()))
        CACHE_PATH.write_text(json.dumps(dict(zip(HELD_OUT_CASES, costs, strict=True))))
    cached, ratios = json.loads(CACHE_PATH.read_text()), {budget: [] for budget in BUDGETS}
    for name, case in HELD_OUT_CASES.items():
        noise, min_cost = case.sample_noise(REFERENCE_RUNS, 999), cached[name]["least"]
        for budget in BUDGETS:
            regret = (
                case.compute_costs(
                    [find_tuned_values(case, budget, seed) for seed in SEEDS], noise
                ).mean()
                - min_cost
            )
            peers = {
                peer: np.mean(costs) - min_cost for peer, costs in cached[name][str(budget)].items()
            }
            best = min(peers, key=peers.get)
            ratios[budget].append(regret / peers[best])
            yield (
                f"{name} ({len(case.parameters)}), {budget} runs",
                f"{regret:.2g}, {ratios[budget][-1]:.2f} of {peers[best]:.2g} by {best}",
            )
    for budget, budget_ratios in ratios.items():
        mean = np.exp(np.mean(np.log(budget_ratios)))
        yield f"{budget} runs", f"geometric mean {mean:.2f}, median {np.median(budget_ratios):.2f}"


def find_tuned_values(case, budget, seed):
    settings = {"search.budget": budget, "simulation.seed": seed}
    return list(tune(load_config(case.to_batched_problem(), settings), jobs=1).parameters.values())


def compute_peer_costs(case):
    """Return the minimum cost, and each peer's best configuration's costs by budget and seed."""
    test_noise, trial_noise = (
        case.sample_noise(REFERENCE_RUNS, 999),
        case.sample_noise(TRIAL_RUNS, 998),
    )

    def run_seeds(tuner, budget, seeds):
        return [tuner(case, budget, seed) for seed in seeds]

    start = PEERS["pycma"]["80 generations, 3x wide"]
    starts = run_seeds(start, 100_000, range(3)) + run_seeds(
        PEERS["TPE"]["100 trials"], 10_000, [0]
    )
    trial_min_cost = find_minimum_cost(case, starts, trial_noise)
    results = {"least": find_minimum_cost(case, starts, test_noise)}
    for budget in BUDGETS:
        best_regrets = {}
        for peer, setups in PEERS.items():
            regrets = {
                setup: case.compute_costs(run_seeds(tuner, budget, TRIAL_SEEDS), trial_noise).mean()
                - trial_min_cost
                for setup, tuner in setups.items()
            }
            setup = min(regrets, key=regrets.get)
            best_regrets[peer, setup] = regrets[setup]
        results[budget] = {
            f"{peer}, {setup}": case.compute_costs(
                run_seeds(PEERS[peer][setup], budget, SEEDS), test_noise
            )
            .mean(axis=1)
            .tolist()
            for (peer, setup), regret in best_regrets.items()
            if regret <= CONTENDER_REGRET_RATIO * abs(min(best_regrets.values()))
        }
    return results


def find_minimum_cost(case, starts, noise):
    """Return the minimum cost on `noise`, by local optimization from the best of `starts`."""
    space = SearchSpace(case.parameters)
    start = space.to_unit_cube(
        starts[case.compute_costs(starts, noise).mean(axis=1).argmin()]
    ).clip(0, 1)
    return minimize(
        lambda point: case.compute_mean_cost(space.from_unit_cube(point), noise),
        start,
        method="COBYQA",
        bounds=[(0, 1)] * len(start),
        options={"initial_tr_radius": 0.02, "final_tr_radius": 1e-5, "maxfev": 40 * len(start)},
    ).fun
