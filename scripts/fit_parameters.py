"""Fit the three parameters labelled fitted to the three claims that the fitting rule permits.

    python scripts/fit_parameters.py

Only untuned flights on fit noise are used. The values printed are the defaults in
engagement/model/parameters.py, and the search range of the dg-180-nf2 preset.
"""

import numpy as np
from scipy.optimize import brentq, least_squares

from engagement.kernel.flights import simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import Noise
from engagement.kernel.outcome import Runs
from engagement.model.parameters import Engagement, Factors
from engagement.ranges.scan import scan_ranges
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Purpose

RUNS = 200
PEAK_SPEED_MPS = 1_100
# A printed maximum of 40 km on a 1 km grid means that the edge lies between 40 and 41 km.
PN_EDGE = {
    "guidance.law": "pn",
    "sensor.noise_factor": 2,
    "scenario.heading_deg": 30,
    "scenario.range_km": 40.5,
}
DG_EDGE = {
    "guidance.law": "dg",
    "sensor.noise_factor": 1,
    "scenario.heading_deg": 180,
    "scenario.range_km": 105.5,
}
INITIAL_VALUES = {
    "interceptor.mass_kg": 157.0,
    "interceptor.parasitic_drag_per_m": 1e-5,
    "target.speed_mps": 263.0,
}


def simulate_case(model: Engagement, workers: Workers) -> Runs:
    """Simulate the model's scenario on fit noise."""
    return simulate_flights(model, Cases.from_model(model), Noise(0, Purpose.FIT, RUNS), workers)


def compute_range_residual(model: Engagement, workers: Workers) -> float:
    """Return the relative error of the range at which the mean miss equals the kill radius."""

    def compute_log_miss_ratio(relative_change: float) -> float:
        shifted = model.changed(
            {"scenario.range_km": model.scenario.range_km * (1 + relative_change)}
        )
        return float(
            np.log(simulate_case(shifted, workers).miss_m.mean() / model.scenario.kill_radius_m)
        )

    return brentq(compute_log_miss_ratio, -0.2, 0.2, xtol=1e-4)


def compute_residuals(model: Engagement, workers: Workers) -> list[float]:
    """Return the relative error of `model` on each of the three claims."""
    pn, dg = model.changed(PN_EDGE), model.changed(DG_EDGE)
    peak = simulate_case(pn, workers).peak_speed_mps.mean()
    return [
        peak / PEAK_SPEED_MPS - 1,
        compute_range_residual(pn, workers),
        compute_range_residual(dg, workers),
    ]


def fit_parameters(workers: Workers) -> dict[str, float]:
    """Solve the three claims for the three parameters, to three significant figures."""
    start = np.array(list(INITIAL_VALUES.values()))

    def compute_scaled_residuals(scales: np.ndarray) -> list[float]:
        return compute_residuals(
            Engagement().changed(dict(zip(INITIAL_VALUES, scales * start, strict=True))), workers
        )

    scales = least_squares(compute_scaled_residuals, np.ones(3), diff_step=0.01, xtol=1e-3).x
    return {key: float(f"{x:.3g}") for key, x in zip(INITIAL_VALUES, scales * start, strict=True)}


def find_effective_range(model: Engagement, workers: Workers) -> tuple[float | None, float | None]:
    """Return the untuned minimum and maximum effective range on fit noise."""
    single_scan = model.changed({"scan.repeats": 1})
    (curve,) = scan_ranges(single_scan, [Factors()], Noise(0, Purpose.FIT, RUNS), workers)
    return curve.min_km, curve.max_km


def main() -> None:
    """Print the fit, and the evidence that no constant angle process noise meets the claims."""
    with Workers(None) as workers:
        values = fit_parameters(workers)
        for key, value in values.items():
            print(f"{key} = {value:g}")
        dg = Engagement().changed(values | DG_EDGE)
        print(
            "DG, 180 deg, noise factor 2:",
            find_effective_range(dg.changed({"sensor.noise_factor": 2}), workers),
        )
        for jerk in (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8):
            constant = {"filter.cross_jerk_m2_per_s5": 0, "filter.angle_jerk_rad2_per_s5": jerk}
            model = dg.changed(constant | {"scan.max_km": 120})
            print(
                f"DG, 180 deg, noise factor 1, constant angle jerk {jerk:g}:",
                find_effective_range(model, workers),
            )


if __name__ == "__main__":
    main()
