"""Synthetic bearings-only tracking problems."""

import numpy as np


def make_tracking_inputs(seed, state_size, emitter=(30.0, 5.0)):
    """Return observations from an eastbound observer, at uneven and repeated times."""
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([0, 0.5, 2, 7], 60))
    observer = np.column_stack([3 * np.sin(times / 30), 0.2 * times - 8])
    offset = emitter - observer
    measured = np.degrees(np.arctan2(offset[:, 1], offset[:, 0])) + rng.normal(0, 1, 60)
    covariance_factor = np.diag([4, 4, 0.03, 0.03][:state_size]) @ (
        np.eye(state_size) + 0.2 * rng.normal(size=(state_size, state_size))
    )
    mean = [emitter[0] + 2, emitter[1] - 1, 0.01, 0][:state_size]
    return (
        times,
        observer,
        measured,
        {"mean": mean, "covariance": covariance_factor @ covariance_factor.T, "sigma_deg": 1},
    )
