"""Conversion of parameters to kernel inputs: constants, gain tables and initial states."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from engagement.kernel.lanes import FLIGHT_DTYPE, Precision
from engagement.kernel.step import Constants
from engagement.model.dynamics import Turn, compute_level_turn, is_impact_within
from engagement.model.geometry import Vector
from engagement.model.kalman import INITIAL_GAIN, build_initial_covariance, tabulate_gains
from engagement.model.parameters import FACTOR_NAMES, GRAVITY, Engagement, Filter, Law
from tuner.runtime.arrays import FloatArray


def compute_controller_gains(law: Law, genes: ArrayLike) -> FloatArray:
    """Convert rows laid out as `Factors.genes` to an array indexed [row, half, `Tuning` field].

    Rows with equal controllers have identical trajectories.
    """
    names = FACTOR_NAMES[law]
    halves = np.asarray(genes, float).reshape(-1, len(names), 2).transpose(1, 0, 2)
    untuned = dict.fromkeys(FACTOR_NAMES["dg"], np.ones_like(halves[0]))
    T = untuned | dict(zip(names, halves, strict=True))
    product = T["closing_velocity"] * T["los_rate"]
    return np.stack([T["target_acceleration"], T["target_lead_angle"], product], axis=-1)


@dataclass(frozen=True)
class Cases:
    """The inputs that vary within a batch, with one row per case."""

    range_km: FloatArray
    heading_deg: FloatArray
    controller: FloatArray

    @classmethod
    def from_model(
        cls,
        model: Engagement,
        *,
        genes: ArrayLike | None = None,
        range_km: ArrayLike | None = None,
        heading_deg: ArrayLike | None = None,
    ) -> Cases:
        """Build cases from `model`, overridden by the arguments that are not None, broadcast."""
        law = model.guidance.law
        if genes is None:
            genes = model.guidance.factors.to_genes(law)
        controller = compute_controller_gains(law, genes)
        ranges, headings, rows = np.broadcast_arrays(
            np.asarray(model.scenario.range_km if range_km is None else range_km, float),
            np.asarray(model.scenario.heading_deg if heading_deg is None else heading_deg, float),
            np.arange(len(controller)),
        )
        return cls(ranges, headings, controller[rows])

    def __len__(self) -> int:
        return len(self.range_km)

    def __getitem__(self, rows: slice) -> Cases:
        return Cases(self.range_km[rows], self.heading_deg[rows], self.controller[rows])


def build_constants(model: Engagement) -> Constants:
    """Return the constants of the time step, in SI units."""
    interceptor, target, sensor = model.interceptor, model.target, model.sensor
    dt = model.simulation.time_step_s
    return Constants(
        dt=dt,
        max_steps=model.simulation.max_steps,
        burn_steps=round(interceptor.burn_time_s / dt, 10),
        thrust_per_kg=interceptor.thrust_n / interceptor.mass_kg,
        induced_drag_ratio=interceptor.induced_drag_ratio,
        parasitic_drag_per_m=interceptor.parasitic_drag_per_m,
        command_limit=interceptor.command_limit_g * GRAVITY,
        turn=compute_level_turn(target.turn_g * GRAVITY / target.speed_mps, dt),
        turn_lead=target.turn_lead_s,
        range_sigma=sensor.noise_factor * sensor.range_sigma_m,
        angle_sigma=sensor.noise_factor * sensor.angle_sigma_mrad / 1000,
        angle_jerk=model.filter.angle_jerk_rad2_per_s5,
        cross_jerk=model.filter.cross_jerk_m2_per_s5,
        navigation_constant=model.guidance.navigation_constant,
        differential_geometry=model.guidance.law == "dg",
    )


def cast_constants(c: Constants, precision: Precision) -> Constants:
    """Return `c` with every float cast to `precision`."""
    floats: dict[str, Any] = {
        name: precision(value) for name, value in c._asdict().items() if isinstance(value, float)
    }
    turn: list[Any] = [precision(entry) for entry in c.turn]
    return c._replace(turn=Turn(*turn), **floats)


def compute_range_gains(model: Engagement) -> FloatArray:
    """Return the range filter's gain at each step, as [step, 3]."""
    c = build_constants(model)
    return _tabulate_range_gains(model.filter, c.range_sigma, c.dt, c.max_steps)


@lru_cache(maxsize=2)
def _tabulate_range_gains(
    filter_settings: Filter, sigma: float, dt: float, steps: int
) -> FloatArray:
    table = np.empty((steps, 3))
    P = build_initial_covariance(
        (sigma, filter_settings.range_rate_sigma_mps, filter_settings.range_acceleration_sigma_mps2)
    )
    tabulate_gains(table, P, sigma**2, filter_settings.range_jerk_m2_per_s5, dt)
    return table


def build_initial_states(model: Engagement, cases: Cases, run_count: int) -> np.ndarray:
    """Return the initial FLIGHT record of each run of each case, in [run, case] order.

    The interceptor starts at the origin flying north, with the target level and due north.
    """
    speed = model.interceptor.launch_speed_mps
    range_m, heading = cases.range_km * 1000, np.radians(cases.heading_deg % 360)
    states = np.zeros(len(cases), FLIGHT_DTYPE)
    states["velocity"] = speed, 0, 0
    states["target_position"][:, 0] = range_m
    states["target_velocity"][:, 0] = model.target.speed_mps * np.cos(heading)
    states["target_velocity"][:, 1] = model.target.speed_mps * np.sin(heading)
    offset, relative_velocity = (
        states["target_position"].T,
        (states["target_velocity"] - states["velocity"]).T,
    )
    states["turning"] = is_impact_within(
        model.target.turn_lead_s, Vector(*offset), Vector(*relative_velocity)
    )
    closing = np.sum(offset * relative_velocity, axis=0) < 0
    states["opening_at"] = np.where(closing, -1, 0)
    states["range"] = 0, -speed, 0  # The prior uses only the interceptor's own speed.
    sigma, filter_settings = build_constants(model).angle_sigma, model.filter
    states["angle_covariance"] = build_initial_covariance(
        (
            sigma,
            filter_settings.angle_rate_sigma_rad_per_s,
            filter_settings.angle_acceleration_sigma_rad_per_s2,
        )
    )
    states["angle_gain"] = INITIAL_GAIN
    states["half_range"] = range_m / 2
    states["tuning"], states["second_tuning"] = cases.controller.swapaxes(0, 1)
    states["min_range_squared"] = range_m**2
    states["peak_speed_squared"] = speed**2
    states["flying"] = 1
    flights = np.tile(states.view(np.float64), run_count).view(FLIGHT_DTYPE)
    flights["flight"] = np.arange(len(flights))
    flights["run"] = np.arange(run_count).repeat(len(cases))
    return flights
