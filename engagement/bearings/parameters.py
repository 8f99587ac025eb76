"""Every parameter of a bearings-only scenario. Pairs are [north, east]."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from tuner.runtime.random_streams import MAX_RUNS, SEED_SETTING
from tuner.runtime.settings import Section, define_setting

MAX_BEARINGS = 100_000

Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]
Pair = tuple[Coordinate, Coordinate]


class Emitter(Section):
    """The source whose position is estimated."""

    moving: bool = define_setting(
        True, "stated", "", "Whether the filter estimates a velocity too."
    )
    position_km: Pair = define_setting((55.0, 20.0), "fitted", "km", "At t = 0. Fitted to dogleg.")
    velocity_mps: Pair = define_setting((0.0, 0.0), "fitted", "m/s", "Constant. Fitted to dogleg.")
    ring_km: float = define_setting(
        40.0, "stated", "km", "Radius of the ring that follows the emitter.", ge=0, le=1e5
    )

    @model_validator(mode="after")
    def _check_fixed_velocity(self) -> Self:
        if not self.moving and any(self.velocity_mps):
            raise ValueError("velocity_mps must be [0, 0] unless moving = true")
        return self


class Leg(Section):
    """One straight leg. Turns between legs are instantaneous."""

    heading_deg: float = define_setting(
        90.0, "fitted", "deg", "0 is north, 90 east.", ge=-360, le=360
    )
    duration_s: float | None = define_setting(
        None, "stated", "s", "Leave it out of the last leg, which lasts to the end.", ge=0, le=1e7
    )


class Route(Section):
    """The observer's route."""

    start_km: Pair = define_setting((0.0, 0.0), "assumed", "km", "Position at t = 0.")
    speed_mps: float = define_setting(
        200.0, "fitted", "m/s", "Constant. Fitted to dogleg.", ge=0, le=1e4
    )
    legs: tuple[Leg, ...] = Field((Leg(),), min_length=1, max_length=1_000)

    @model_validator(mode="after")
    def _check_leg_durations(self) -> Self:
        for index, leg in enumerate(self.legs[:-1]):
            if leg.duration_s is None:
                raise ValueError(f"legs.{index} needs a duration_s, since another leg follows it")
        return self


class Bearings(Section):
    """The measurements."""

    sigma_deg: float = define_setting(1.0, "stated", "deg", "Noise of one bearing.", ge=1e-4, le=90)
    interval_s: float = define_setting(
        1.0, "fitted", "s", "Time to the first bearing, and between bearings.", ge=1e-4, le=1e7
    )
    duration_s: float = define_setting(
        300.0, "stated", "s", "Duration of the measurements.", gt=0, le=1e7
    )

    @property
    def count(self) -> int:
        """The number of bearings."""
        return math.floor(round(self.duration_s / self.interval_s, 6))

    @model_validator(mode="after")
    def _check_bearing_count(self) -> Self:
        if not 1 <= self.count <= MAX_BEARINGS:
            raise ValueError(
                f"duration_s / interval_s is {self.count:,} bearings, "
                f"and must be from 1 to {MAX_BEARINGS:,}"
            )
        return self


class Tracker(Section):
    """The filter's prior and process noise."""

    position_sigma_km: float = define_setting(
        4.0, "fitted", "km", "Prior sigma on each axis. Fitted to dogleg.", ge=1e-4, le=1e4
    )
    velocity_sigma_mps: float = define_setting(
        30.0, "fitted", "m/s", "Prior sigma on each axis. Fitted to dogleg.", ge=1e-3, le=1e4
    )
    position_error_km: Pair = define_setting(
        (0.0, 0.0), "assumed", "km", "Offset of the prior mean from the true position."
    )
    process_noise: float = define_setting(
        0.0,
        "stated",
        "km²/s³ or km²/s",
        "White noise on a moving emitter's acceleration, or on a fixed one's velocity.",
        ge=0,
        le=1e3,
    )


class SimulationSettings(Section):
    """Measurement noise and Monte Carlo runs. Both are off by default."""

    noisy: bool = define_setting(
        False, "assumed", "", "Add noise to the bearings of the track shown."
    )
    runs: int = define_setting(
        0, "assumed", "", "Monte Carlo tracks, with noisy bearings and priors.", ge=0, le=MAX_RUNS
    )
    map_runs: int = define_setting(
        200, "assumed", "", "How many of them also get a batch MAP estimate.", ge=1, le=MAX_RUNS
    )
    seed: int = SEED_SETTING


class Lesson(Section):
    """The complete parameter set of a bearings-only scenario."""

    emitter: Emitter = Emitter()
    route: Route = Route()
    bearings: Bearings = Bearings()
    tracker: Tracker = Tracker()
    simulation: SimulationSettings = SimulationSettings()

    @model_validator(mode="after")
    def _check_route_duration(self) -> Self:
        route_duration_s = sum(
            math.inf if leg.duration_s is None else leg.duration_s for leg in self.route.legs
        )
        if route_duration_s < self.bearings.duration_s:
            raise ValueError(
                f"route.legs end at {route_duration_s:g} s, before bearings.duration_s. "
                "Leave duration_s out of the last leg"
            )
        return self
