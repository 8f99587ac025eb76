"""Choose a smoother for a water tank's ultrasonic gauge: `kftune tune tank_gauge.py`.

The window is an integer parameter, and the type of average is categorical. The cost is the RMS
error, and two other metrics are reported with it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kftune import Choice, Parameter, Problem

STEPS, MAX_WINDOW = 300, 31
AVERAGES = {
    "mean": lambda windows: windows.mean(axis=1),
    "median": lambda windows: np.median(windows, axis=1),
    "midrange": lambda windows: (windows.min(axis=1) + windows.max(axis=1)) / 2,
}


def compute_errors(p: dict, rng: np.random.Generator) -> dict[str, float]:
    """Return one day's errors in cm. About 4% of echoes are outliers from the tank wall."""
    level = 150 + 40 * np.sin(np.arange(STEPS) / 60 + rng.uniform(0, 2 * np.pi))
    measurements = level + rng.normal(0, 3, STEPS) + 60 * (rng.random(STEPS) < 0.04)
    windows = sliding_window_view(measurements, p["window"])[MAX_WINDOW - p["window"] :]
    error = AVERAGES[p["average"]](windows) - level[MAX_WINDOW - 1 :]
    return {
        "RMS error (cm)": np.sqrt(np.mean(error**2)),
        "worst error (cm)": np.abs(error).max(),
        "bias (cm)": error.mean(),
    }


problem = Problem(
    compute_errors,
    {
        "window": Parameter(1, MAX_WINDOW, baseline=15, integer=True),
        "average": Choice(list(AVERAGES), baseline="mean"),
    },
    name="tank gauge",
)
