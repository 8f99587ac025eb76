import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from engagement.kernel.flights import record_trajectory, simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import Noise
from engagement.model.parameters import Engagement
from kftune import Parameter, Problem, load_config, tune
from tuner.objective.protocol import ObjectiveSpec
from tuner.runtime.random_streams import Purpose
from tuner.space.search_space import SearchSpace
from tuner.statistics.scores import Scores

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
KFTUNE = [sys.executable, "-m", "kftune"]
SMALL_STUDY_SETTINGS = {
    "scenario.range_km": 6,
    "ga.population": 8,
    "ga.generations": 4,
    "simulation.runs": 5,
    "validation.runs": 200,
}


def make_engagement(law="pn", km=6, heading=30, noise=1, **changes):
    """Further settings are given as section__key."""
    case = {
        "guidance.law": law,
        "scenario.range_km": km,
        "scenario.heading_deg": heading,
        "sensor.noise_factor": noise,
    }
    return Engagement().changed(case | {k.replace("__", "."): v for k, v in changes.items()})


def load_small_config(preset="pn-30-nf4", **changes):
    return load_config(
        preset, SMALL_STUDY_SETTINGS | {k.replace("__", "."): v for k, v in changes.items()}
    )


def make_noise(runs=1, seed=0):
    return Noise(seed, Purpose.EVALUATION, runs)


def simulate_model(m, runs=1, **cases):
    return simulate_flights(m, Cases.from_model(m, **cases), make_noise(runs))


def record_states(m):
    """The time and the state after every step of the first run."""
    return record_trajectory(m, Cases.from_model(m), make_noise(), m.simulation.max_steps)


def generate_noise_samples(m):
    blocks = make_noise().generate_blocks(range(1))
    return np.concatenate(
        [next(blocks)[0].copy() for _ in range(m.simulation.max_steps // 1000 + 1)]
    )


def build_set_arguments(values):
    return [
        word for key, value in values.items() for word in ("--set", f"{key}={json.dumps(value)}")
    ]


def run_kftune_process(*arguments, **options):
    return subprocess.run([*KFTUNE, *arguments], capture_output=True, encoding="utf-8", **options)


def dump_deterministic_fields(result):
    """Dump a tune result without its timings and storage metadata."""
    timings = {"search_seconds": True, "searches": {"__all__": {"seconds"}}}
    metadata = dict.fromkeys(["resumed_from_generation", "folder", "stored", "notes", "kept"], True)
    return result.model_dump(exclude=timings | metadata)


def wait_until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def compute_quadratic_cost(p, rng):
    """Return a noisy cost whose mean is minimal at x = 0.3 and y = 10."""
    return (p["x"] - 0.3 + 0.1 * rng.normal()) ** 2 + np.log10(p["y"] / 10) ** 2


XY_PARAMETERS = {"x": Parameter(-1, 1, baseline=0), "y": Parameter(1e-3, 1e3, baseline=1, log=True)}
QUADRATIC_PROBLEM = Problem(compute_quadratic_cost, XY_PARAMETERS)


@dataclass(frozen=True, eq=False, kw_only=True)
class StubSpec(ObjectiveSpec):
    """A spec whose run count can be limited without recordings."""

    max_runs: int | None = None

    @property
    def available_runs(self):
        return super().available_runs if self.max_runs is None else self.max_runs


class StubObjective:
    """An objective with known costs, `cost(x, purpose, run)`. It logs each call."""

    def __init__(self, cost, max_runs=None, parameters=None, **options):
        space = SearchSpace(parameters or {"x": Parameter(0, 1, 0.5)})
        self.spec = StubSpec(space=space, max_runs=max_runs, **{"seed": 0, "runs": 5} | options)
        self.cost, self.call_log = cost, []

    def evaluate(self, candidates, sample, workers):
        self.call_log.append((candidates[:, 0].tolist(), sample))
        costs = [
            [self.cost(x, sample.purpose, run) for run in sample.runs] for x in candidates[:, 0]
        ]
        costs = np.reshape(np.array(costs, float), (len(candidates), len(sample.runs)))
        return Scores(costs, (candidates[:, 0] > 0.99).astype(int), steps=10 * costs.size)


def make_interrupting_callback(stage, fraction):
    def report_progress(current_stage, completed_fraction, remark):
        if current_stage == stage and completed_fraction >= fraction:
            raise KeyboardInterrupt

    return report_progress


def run_until_interrupted(config, out="study", stage="Searching", fraction=0.5, **options):
    with pytest.raises(KeyboardInterrupt):
        tune(config, out=out, progress=make_interrupting_callback(stage, fraction), **options)


def read_directory_files(directory):
    return {
        p: p.read_bytes() for p in Path(directory).rglob("*") if p.is_file() and p.name != ".lock"
    }
