"""Ridge detection: directions in log-parameter space along which the cost is constant."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.space.search_space import SearchSpace

MAX_RIDGE_SLOPE_RATIO = 0.1  # Of the cost's change along a ridge to its change across it.
MAX_NOISELESS_DIRECTIONS = 31  # With noise, the runs' slopes rank the directions.


class RidgeDirection(NamedTuple):
    """A direction: coordinate indices, and the power of a common factor that multiplies each."""

    indices: tuple[int, ...]
    powers: tuple[int, ...]

    @property
    def kind(self) -> Literal["ratio", "product"]:
        """The quantity that is invariant along this direction."""
        return "ratio" if min(self.powers) > 0 else "product"


def count_ridge_directions(space: SearchSpace, *, noiseless: bool) -> int:
    """Return the number of directions to test. Each takes two evaluations."""
    count = len(_find_scalable_indices(space))
    return min(count * (count - 1) + (count > 2), MAX_NOISELESS_DIRECTIONS if noiseless else count)


def select_ridge_directions(
    space: SearchSpace, slopes: FloatArray, count: int
) -> list[RidgeDirection]:
    """Return the `count` directions most likely to be ridges.

    The common scale of all variances is first. Pairs follow, ordered by how well their `slopes`
    [coordinate, run] cancel.
    """
    indices, coordinates = _find_scalable_indices(space), list(space.coordinates.values())
    variance_indices = tuple(k for k in indices if coordinates[k].scale != "linear")
    if slopes.shape[1] > 2:  # Their means are mostly curvature, which cancels in no pair.
        slopes = slopes - slopes.mean(axis=1, keepdims=True)
    slopes = slopes / np.abs(slopes).max(axis=1, keepdims=True).clip(1e-300)
    unit_slopes = slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(1)
    pairs = [
        (power * float(unit_slopes[a] @ unit_slopes[b]), RidgeDirection((a, b), (1, power)))
        for a, b in itertools.combinations(indices, 2)
        for power in (1, -1)
    ]
    directions = [direction for _, direction in sorted(pairs)]
    if len(variance_indices) > 2:
        directions.insert(0, RidgeDirection(variance_indices, (1,) * len(variance_indices)))
    return directions[:count]


def step_along_ridge(
    space: SearchSpace, direction: RidgeDirection, row: FloatArray, perturbed: FloatArray
) -> list[tuple[FloatArray, int, int]]:
    """Return `(endpoint, limiting coordinate index, side)` for each sign of `direction`.

    The step from `row` is the shortest of the steps to the `perturbed` values. A sign is omitted
    if a bound blocks it.
    """
    indices, powers, endpoints = list(direction.indices), np.array(direction.powers), []
    is_decades = np.array(
        [coordinate.scale == "decades" for coordinate in space.coordinates.values()]
    )[indices]
    values = np.array([row, *perturbed])[:, indices]
    log_values = np.where(is_decades, values * np.log(10), np.log(np.where(is_decades, 1, values)))
    log_distances = np.abs(log_values[1:] - log_values[0])  # As [side, coordinate].
    for sign in (-1, 1):
        sides = (sign * powers > 0).astype(int)
        lengths = log_distances[sides, range(len(indices))]
        if np.all(lengths > log_distances.max(axis=0) / 4):
            log_endpoint = log_values[0] + sign * powers * lengths.min()
            endpoint = row.copy()
            endpoint[indices] = np.where(
                is_decades, log_endpoint / np.log(10), np.exp(log_endpoint)
            )
            shortest = int(lengths.argmin())
            endpoints.append(
                (endpoint.clip(space.low, space.high), indices[shortest], int(sides[shortest]))
            )
    return endpoints


def _find_scalable_indices(space: SearchSpace) -> list[int]:
    return [
        index
        for index, coordinate in enumerate(space.coordinates.values())
        if not coordinate.is_integer and (coordinate.scale == "decades" or coordinate.low > 0)
    ]
