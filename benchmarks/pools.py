"""Precomputed pools of flights that replace the kernel, so that scans are cheap to repeat.

A scan resamples its runs from the pool, so the pool's mean miss is the ground truth.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import Noise
from engagement.kernel.outcome import OUTCOME_DTYPE, Runs
from engagement.ranges.effective_range import find_effective_range
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

RUNS, EDGE_RUNS = 300, 3_000  # Per range; and near the maximum, where rare misses dominate.
BEFORE_EDGE_KM, PAST_EDGE_KM = 8, 4
FIRST_KM, OUT_OF_REACH_KM = 130, 20


class PooledCurve:
    """One controller's flights at one heading, at each kilometre."""

    def __init__(self, model, case):
        def simulate_outcomes(range_km, runs):
            count = len(range_km)
            cases = Cases(
                range_km, case.heading_deg.repeat(count), case.controller.repeat(count, axis=0)
            )
            noise = Noise(0, Purpose.FIT, 1 if model.sensor.is_noiseless else runs)
            with Workers(None) as workers:
                fields = vars(simulate_flights(model, cases, noise, workers))
            return np.rec.fromarrays(
                [fields[name] for name in OUTCOME_DTYPE.names], dtype=OUTCOME_DTYPE
            )

        def find_max_effective_km(outcomes):
            return np.flatnonzero(outcomes.miss_m.mean(axis=1) < self.kill_radius_m)[-1] + 1

        self.kill_radius_m = model.scenario.kill_radius_m
        coarse_max_km = find_max_effective_km(simulate_outcomes(np.arange(1.0, FIRST_KM + 1), 8))
        self.range_km = np.arange(1.0, coarse_max_km + OUT_OF_REACH_KM + 1)
        all_outcomes = simulate_outcomes(self.range_km, RUNS)
        max_km = find_max_effective_km(all_outcomes)
        edge_slice = slice(max(max_km - BEFORE_EDGE_KM, 0), max_km + PAST_EDGE_KM)
        self.outcomes = list(np.asarray(all_outcomes))
        self.outcomes[edge_slice] = np.asarray(
            simulate_outcomes(self.range_km[edge_slice], EDGE_RUNS)
        )

    def get_outcomes(self, range_km, runs):
        """Return the outcomes of `runs`. Ranges beyond the pool use its last range."""
        outcomes = self.outcomes[min(round(range_km), len(self.outcomes)) - 1]
        return outcomes[runs % len(outcomes)]

    @property
    def mean_miss_m(self):
        return np.array([outcomes["miss_m"].mean() for outcomes in self.outcomes])

    @property
    def reach(self):
        return find_effective_range(self.range_km, self.mean_miss_m < self.kill_radius_m)


class CurveCache:
    """A cache of curves, each simulated on first use."""

    def __init__(self):
        self.curves = {}

    def get_curve(self, model, case=None):
        case = Cases.from_model(model) if case is None else case
        setting = model.guidance.law, model.sensor.noise_factor, case.heading_deg[0]
        key = *setting, case.controller.tobytes()
        if key not in self.curves:
            self.curves[key] = PooledCurve(model, case)
        return self.curves[key]

    @contextmanager
    def resampling(self):
        """Patch scans to resample the pool, with common random numbers across ranges."""

        def sample_outcomes(model, cases, noise, workers):
            rng = np.random.default_rng([noise.seed, noise.repeat])
            runs = rng.integers(EDGE_RUNS, size=noise.runs.stop)[noise.runs.start :]
            outcomes = np.empty((len(cases), len(runs)), OUTCOME_DTYPE)
            for k, km in enumerate(cases.range_km):
                outcomes[k] = self.get_curve(model, cases[k : k + 1]).get_outcomes(km, runs)
            return Runs.from_outcomes(outcomes)

        with mock.patch("engagement.ranges.points.simulate_flights", sample_outcomes):
            yield
