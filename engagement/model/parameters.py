"""Every parameter of the engagement. docs/model.md explains the labels and the fit."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tuner.runtime.random_streams import MAX_RUNS, SEED_SETTING
from tuner.runtime.settings import Section, define_setting
from tuner.space.parameters import Parameter

GRAVITY = 9.80665
FACTOR_LOW, FACTOR_HIGH = 0.8, 1.2
MAX_RANGE_KM = 2_000
MAX_STEPS = 3_000_000

Law = Literal["pn", "dg"]
Factor = Annotated[float, Field(ge=FACTOR_LOW, le=FACTOR_HIGH)]
Halves = tuple[Factor, Factor]
UNTUNED = (1.0, 1.0)
HALVES = ("first", "second")

FACTOR_NAMES: dict[Law, tuple[str, ...]] = {
    "pn": ("closing_velocity", "los_rate"),
    "dg": ("target_acceleration", "target_lead_angle", "closing_velocity", "los_rate"),
}


def build_factor_parameters(law: Law) -> dict[str, Parameter]:
    """Return the tuned parameters of `law`, in the order of the genes."""
    factor = Parameter(FACTOR_LOW, FACTOR_HIGH, baseline=1.0)
    return {f"{name}_{half}": factor for name in FACTOR_NAMES[law] for half in HALVES}


class Scenario(Section):
    """The initial geometry and the kill radius."""

    range_km: float = define_setting(
        40.0, "stated", "km", "Launch range.", ge=0.01, le=MAX_RANGE_KM
    )
    heading_deg: float = define_setting(
        30.0, "stated", "deg", "Target heading: 0 flies away, 180 is head-on.", ge=-360, le=360
    )
    kill_radius_m: float = define_setting(
        5.0, "stated", "m", "A range is effective if its mean miss is under this.", gt=0, le=1_000
    )


class Interceptor(Section):
    """The guided point mass."""

    mass_kg: float = define_setting(
        155.0, "fitted", "kg", "Mass, constant. Fitted to peak-speed.", ge=1, le=1e5
    )
    thrust_n: float = define_setting(
        23_000.0, "stated", "N", "Thrust along the velocity.", ge=0, le=1e7
    )
    burn_time_s: float = define_setting(
        6.0, "stated", "s", "Duration of the thrust.", ge=0, le=1_000
    )
    launch_speed_mps: float = define_setting(
        263.0, "assumed", "m/s", "Speed at launch.", ge=1, le=1e4
    )
    parasitic_drag_per_m: float = define_setting(
        1.08e-5,
        "fitted",
        "1/m",
        "Density x C_dp x S_ref / (2 x mass) of eq. 7. Fitted to pn-30-nf2-max.",
        ge=0,
        le=1,
    )
    induced_drag_ratio: float = define_setting(
        0.25, "stated", "", "Drag per unit of lift in eq. 6.", ge=0, le=10
    )
    command_limit_g: float = define_setting(
        30.0, "assumed", "g", "Limit on the norm of the command.", gt=0, le=1_000
    )


class Target(Section):
    """The point mass that flies straight, then turns."""

    speed_mps: float = define_setting(
        277.0, "fitted", "m/s", "Speed, constant. Fitted to dg-180-nf1-max.", ge=1, le=1e4
    )
    turn_g: float = define_setting(
        6.0, "stated", "g", "Level turn: right if positive, left if negative.", ge=-100, le=100
    )
    turn_lead_s: float = define_setting(
        3.0, "stated", "s", "Range over closing speed at which the turn starts.", ge=0, le=1_000
    )


class Sensor(Section):
    """Gaussian noise on range, azimuth and elevation (eqs. 12-15)."""

    noise_factor: float = define_setting(
        1.0, "stated", "", "Multiplies both sigmas.", ge=0, le=1_000
    )
    range_sigma_m: float = define_setting(
        10.0, "stated", "m", "Range noise at factor 1.", ge=0, le=1e4
    )
    angle_sigma_mrad: float = define_setting(
        1.0, "stated", "mrad", "Angle noise at factor 1.", ge=0, le=1_000
    )

    @property
    def is_noiseless(self) -> bool:
        """Whether the sensor is noise-free, so that all runs are identical."""
        return self.noise_factor == 0 or self.range_sigma_m == self.angle_sigma_mrad == 0


class Filter(Section):
    """The Kalman filters' process noise and initial standard deviations."""

    cross_jerk_m2_per_s5: float = define_setting(
        100.0,
        "assumed",
        "m²/s⁵",
        "White jerk across the line of sight; each angle gets this over the estimated range "
        "squared.",
        ge=0,
        le=1e9,
    )
    angle_jerk_rad2_per_s5: float = define_setting(
        0.0, "assumed", "rad²/s⁵", "White jerk added to each angle at any range.", ge=0, le=1e3
    )
    range_jerk_m2_per_s5: float = define_setting(
        100.0, "assumed", "m²/s⁵", "White-jerk process noise on range.", ge=1e-9, le=1e9
    )
    range_rate_sigma_mps: float = define_setting(
        300.0, "assumed", "m/s", "Sigma of the initial range rate.", ge=0, le=1e4
    )
    range_acceleration_sigma_mps2: float = define_setting(
        10.0, "assumed", "m/s²", "Sigma of the initial range acceleration.", ge=0, le=1e3
    )
    angle_rate_sigma_rad_per_s: float = define_setting(
        0.03, "assumed", "rad/s", "Sigma of the initial angle rates.", ge=0, le=10
    )
    angle_acceleration_sigma_rad_per_s2: float = define_setting(
        0.001, "assumed", "rad/s²", "Sigma of the initial angle accelerations.", ge=0, le=10
    )

    @model_validator(mode="after")
    def _check_angle_process_noise(self) -> Self:
        if self.cross_jerk_m2_per_s5 == self.angle_jerk_rad2_per_s5 == 0:
            raise ValueError("cross_jerk_m2_per_s5 and angle_jerk_rad2_per_s5 cannot both be 0")
        return self


class Factors(Section):
    """Factors on the filters' outputs, each [first half, second half]. `tune` finds its own."""

    target_acceleration: Halves = define_setting(UNTUNED, "stated", "", "T₁ of eq. 11. DG only.")
    target_lead_angle: Halves = define_setting(UNTUNED, "stated", "", "T₂ of eq. 11. DG only.")
    closing_velocity: Halves = define_setting(UNTUNED, "stated", "", "T₁ of eq. 9, T₃ of eq. 11.")
    los_rate: Halves = define_setting(UNTUNED, "stated", "", "T₂ of eq. 9, T₄ of eq. 11.")

    def to_dict(self, law: Law) -> dict[str, Halves]:
        """Return the factors that `law` reads, by name."""
        return {name: getattr(self, name) for name in FACTOR_NAMES[law]}

    def to_genes(self, law: Law) -> list[float]:
        """Return the factors that `law` reads as a flat list of (first half, second half) pairs."""
        return [value for halves in self.to_dict(law).values() for value in halves]

    @classmethod
    def from_genes(cls, law: Law, genes: list[float]) -> Self:
        """Build factors from a flat list of (first half, second half) pairs."""
        halves = zip(genes[::2], genes[1::2], strict=True)
        return cls(**dict(zip(FACTOR_NAMES[law], halves, strict=True)))


class Guidance(Section):
    """The guidance law and its tuning."""

    law: Law = define_setting(
        "pn", "stated", "", "Proportional navigation (eq. 9) or differential geometry (eq. 11)."
    )
    navigation_constant: float = define_setting(
        5.0, "assumed", "", "N of eqs. 9 and 11.", gt=0, le=100
    )
    factors: Factors = Factors()

    @model_validator(mode="after")
    def _check_no_unused_factor(self) -> Self:
        for name, halves in self.factors:
            if halves != UNTUNED and name not in FACTOR_NAMES[self.law]:
                raise ValueError(
                    f'factors.{name} has no effect with law = "{self.law}". '
                    'Remove it, or set law = "dg"'
                )
        return self


class Simulation(Section):
    """The time step, time limit, run count and seed."""

    time_step_s: float = define_setting(
        0.01, "assumed", "s", "Step of the motion, sensor and filters.", ge=1e-5, le=1
    )
    time_limit_s: float = define_setting(
        300.0, "assumed", "s", "Maximum flight time.", gt=0, le=1e5
    )
    runs: int = define_setting(
        20, "stated", "", "Monte Carlo runs per mean miss.", ge=1, le=MAX_RUNS
    )
    seed: int = SEED_SETTING

    @property
    def max_steps(self) -> int:
        """The step count of a flight that reaches the time limit."""
        return max(1, math.ceil(round(self.time_limit_s / self.time_step_s, 6)))

    @model_validator(mode="after")
    def _check_step_count(self) -> Self:
        if self.max_steps > MAX_STEPS:
            raise ValueError(
                f"time_limit_s / time_step_s is {self.max_steps:,} steps a run, and the limit is "
                f"{MAX_STEPS:,}. Raise simulation.time_step_s or lower simulation.time_limit_s"
            )
        return self


class Scan(Section):
    """The grid on which effective ranges are found."""

    step_km: float = define_setting(
        1.0, "stated", "km", "Grid step, and first range.", ge=0.01, le=100
    )
    max_km: float = define_setting(
        32.0,
        "assumed",
        "km",
        "Minimum extent of the scan, which continues until the target is out of reach.",
        gt=0,
        le=MAX_RANGE_KM,
    )
    repeats: int = define_setting(
        27,
        "assumed",
        "",
        "Maximum multiple of simulation.runs at a range whose effectiveness is undecided. "
        "1 is the paper's single scan, and gives no intervals.",
        ge=1,
        le=1_000,
    )


class Engagement(Section):
    """The complete parameter set of an engagement."""

    scenario: Scenario = Scenario()
    interceptor: Interceptor = Interceptor()
    target: Target = Target()
    sensor: Sensor = Sensor()
    filter: Filter = Filter()
    guidance: Guidance = Guidance()
    simulation: Simulation = Simulation()
    scan: Scan = Scan()

    @model_validator(mode="after")
    def _check_step_stability(self) -> Self:
        interceptor, drag = self.interceptor, self.interceptor.parasitic_drag_per_m
        drag_rate = max(
            drag * interceptor.launch_speed_mps,
            math.sqrt(drag * interceptor.thrust_n / interceptor.mass_kg),
        )
        if drag_rate * self.simulation.time_step_s > 0.5:
            raise ValueError(
                f"drag would remove {drag_rate * self.simulation.time_step_s:.0%} of the speed in "
                "one step, and the limit is 50%. "
                "Lower simulation.time_step_s or interceptor.parasitic_drag_per_m"
            )
        return self
