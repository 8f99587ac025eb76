"""The speed of the bearings-only filter against FilterPy, and the scaling of Monte Carlo."""

import numpy as np

from benchmarks.measuring import measure_interleaved
from benchmarks.studies import measure_scaling
from engagement import bearings
from engagement.bearings.monte_carlo import sample_priors_and_bearings
from engagement.bearings.scene import Scene
from kftune import load_config, track
from tests.support.reference_bearings import run_filterpy_ekf
from tuner.runtime.random_streams import Purpose, Sample

CALL_COUNT = 50


def measure():
    config = load_config("lesson-dogleg")
    scene = Scene.from_lesson(config)
    (mean,), (measured,) = sample_priors_and_bearings(scene, 0, Sample(Purpose.FIT, range(1)))
    observed = scene.times, scene.observer, np.degrees(measured)
    prior = {"mean": mean, "covariance": np.diag(scene.prior_sigmas**2), "sigma_deg": 1}
    kftune_seconds, filterpy_seconds = measure_interleaved(
        lambda: [bearings.track(*observed, **prior).means[-1, 0] for _ in range(CALL_COUNT)],
        lambda: run_filterpy_ekf(*observed, **prior),
        rounds=30,
    )
    yield (
        "300 bearings",
        f"{kftune_seconds / CALL_COUNT * 1e6:.0f} microseconds; "
        f"{filterpy_seconds * CALL_COUNT / kftune_seconds:.0f}x FilterPy",
    )
    scaling = measure_scaling(lambda n: track(config.changed({"simulation.runs": 2_000 * n})))
    yield "Monte Carlo, 2,000 to 20,000 tracks", scaling
