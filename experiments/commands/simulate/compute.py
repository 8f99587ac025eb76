"""The `simulate` command: Monte Carlo runs of one scenario."""

import numpy as np

from engagement.kernel.flights import record_trajectory, simulate_flights
from engagement.kernel.initialization import Cases
from engagement.kernel.noise import Noise, create_evaluation_noise
from engagement.kernel.outcome import Ending
from engagement.model.parameters import GRAVITY
from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.common.factor_names import split_primary_set
from experiments.commands.common.factor_sets import (
    FactorSets,
    NamedFactorSets,
    prepare_factor_comparison,
)
from experiments.commands.simulate.result import SimulatedRuns, SimulateResult
from experiments.config.schema import Config

TRAJECTORY_SAMPLES = 2_000


def prepare_study(config: Config, factors: NamedFactorSets | None = None) -> PreparedStudy:
    """Return the study of `simulation.runs` runs on evaluation noise, recording the first."""
    return prepare_factor_comparison(config, factors, _compute_result)


def _compute_result(
    config: Config, factor_sets: FactorSets, context: CommandContext
) -> SimulateResult:
    law = config.guidance.law
    cases = Cases.from_model(
        config, genes=[factors.to_genes(law) for factors in factor_sets.values()]
    )
    noise = create_evaluation_noise(config)
    runs = simulate_flights(config, cases, noise, context.workers, context.begin_stage("Flying"))
    ending_names = [ending.name.lower() for ending in Ending]
    runs_by_set = {
        name: SimulatedRuns(
            factors=factors.to_dict(law),
            miss_m=runs.miss_m[index].tolist(),
            flight_time_s=runs.flight_time_s[index].tolist(),
            endings=[ending_names[ending] for ending in runs.ending[index].tolist()],
            peak_speed_mps=runs.peak_speed_mps[index].max(),
            trajectory=_sample_trajectory(config, cases[index : index + 1], noise),
        )
        for index, (name, factors) in enumerate(factor_sets.items())
    }
    primary, other_fields = split_primary_set(runs_by_set)
    return SimulateResult(**dict(primary), **other_fields, config=config)


@np.errstate(all="ignore")  # A run's state may become non-finite.
def _sample_trajectory(config: Config, case: Cases, noise: Noise) -> dict[str, list[float]]:
    """Return the first run's trajectory by column name.

    Each estimate is the filter's prediction for the same instant as the true value.
    """
    times, states = record_trajectory(config, case, noise, TRAJECTORY_SAMPLES)
    offset, relative_velocity = (
        states["target_position"] - states["position"],
        states["target_velocity"] - states["velocity"],
    )
    distance, horizontal_range_squared = (
        np.linalg.norm(offset, axis=1),
        np.sum(offset[:, :2] ** 2, axis=1),
    )
    cross_product = offset[:, 0] * relative_velocity[:, 1] - offset[:, 1] * relative_velocity[:, 0]
    columns = {
        "time_s": times,
        "north_km": states["position"][:, 0] / 1000,
        "east_km": states["position"][:, 1] / 1000,
        "down_m": states["position"][:, 2],
        "target_north_km": states["target_position"][:, 0] / 1000,
        "target_east_km": states["target_position"][:, 1] / 1000,
        "speed_mps": np.linalg.norm(states["velocity"], axis=1),
        "range_m": distance,
        "estimated_range_m": states["range"][:, 0],
        "closing_speed_mps": -np.sum(offset * relative_velocity, axis=1) / distance,
        "estimated_closing_speed_mps": -states["range"][:, 1],
        "azimuth_rate_mrad_per_s": 1000 * cross_product / horizontal_range_squared,
        "estimated_azimuth_rate_mrad_per_s": 1000 * states["azimuth"][:, 1],
        "azimuth_command_g": states["command"][:, 0] / GRAVITY,
        "elevation_command_g": states["command"][:, 1] / GRAVITY,
    }
    return {name: values.tolist() for name, values in columns.items()}
