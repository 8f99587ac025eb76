"""A stub of the engagement kernel with prescribed miss distances."""

from unittest import mock

import numpy as np

from engagement.kernel.outcome import OUTCOME_DTYPE, Runs


def stub_flight_simulation(miss_m):
    """Patch the kernel with `miss_m(range_km, draw, tuned)`. Each run has one uniform sample."""

    def simulate_flights(model, cases, noise, workers):
        draws = np.random.default_rng(noise.seed).random(noise.runs.stop)[noise.runs.start :]
        tuned = np.any(cases.controller != 1, axis=(1, 2))[:, None]
        outcomes = np.zeros((len(cases), len(draws)), OUTCOME_DTYPE)  # PASSED, with zero end speed.
        outcomes["miss_m"], outcomes["steps"] = miss_m(cases.range_km[:, None], draws, tuned), 1
        return Runs.from_outcomes(outcomes)

    return mock.patch("engagement.ranges.points.simulate_flights", simulate_flights)
