"""The search space: maps between the unit cube, rows of coordinates and parameter values."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from tuner.runtime.arrays import FloatArray
from tuner.space.covariance import Covariance
from tuner.space.parameters import Choice, Coordinate, Parameter

Tunable = Parameter | Choice | Covariance

BOUND_TOLERANCE = 0.002  # Of a coordinate's range, on its own scale.

# Forward and inverse transforms. The last two are linear near zero and coarse far from it.
SCALE_TRANSFORMS: dict[str, tuple[Any, Any]] = {
    "log": (np.log, np.exp),
    "decades": (np.arcsinh, np.sinh),
    "correlation": (lambda r: np.arcsinh(np.arctanh(r)), lambda x: np.tanh(np.sinh(x))),
}


class ParameterType(Protocol):
    """The interface that `SearchSpace` requires of a parameter."""

    def get_coordinates(self, name: str) -> dict[str, Coordinate]:
        """Return the search coordinates, by name."""

    def decode_values(self, entries: FloatArray) -> np.ndarray:
        """Return a parameter value for each row of coordinates."""


class SearchSpace:
    """Maps points of the unit cube, which methods propose, to rows of coordinate values."""

    def __init__(self, parameters: Mapping[str, ParameterType]) -> None:
        self.parameters = dict(parameters)
        self.coordinates: dict[str, Coordinate] = {}
        self.columns: dict[str, slice] = {}
        for name, parameter in parameters.items():
            first = len(self.coordinates)
            self.coordinates |= parameter.get_coordinates(name)
            self.columns[name] = slice(first, len(self.coordinates))
        self.names, coordinates = list(self.coordinates), list(self.coordinates.values())
        self.low, self.high, self.baseline = (
            np.array([c[:3] for c in coordinates], float).reshape(-1, 3).T
        )
        self.is_integer = np.array([c.is_integer for c in coordinates], bool)
        self.is_categorical = np.array([bool(c.options) for c in coordinates], bool)
        self.levels = np.where(self.is_integer, self.high - self.low + 1, 0).astype(np.int64)
        self._transforms = [
            (columns, *transforms)
            for scale, transforms in SCALE_TRANSFORMS.items()
            if (columns := [k for k, c in enumerate(coordinates) if c.scale == scale])
        ]
        # Pad integer ranges by 0.5, so that the end values get full-width intervals.
        self._scaled_bounds = (
            self._transform(self.low - self.is_integer / 2),
            self._transform(self.high + self.is_integer / 2),
        )
        self._baseline_point = self.to_unit_cube(self.baseline)

    def from_unit_cube(self, points: ArrayLike, *, clip: bool = True) -> FloatArray:
        """Return the rows at `points`. The bounds and the baseline are reproduced exactly.

        Without `clip`, a point outside the cube gives a row outside the bounds.
        """
        fractions = np.asarray(points, float).clip(0, 1) if clip else np.asarray(points, float)
        values = self._scaled_bounds[0] * (1 - fractions) + self._scaled_bounds[1] * fractions
        for columns, _, inverse in self._transforms:
            values[..., columns] = inverse(values[..., columns])
        values = np.where(self.is_integer, np.rint(values) + 0.0, values)
        values = values.clip(self.low, self.high) if clip else values
        values = np.where(fractions == self._baseline_point, self.baseline, values)
        return np.where(fractions == 0, self.low, np.where(fractions == 1, self.high, values))

    def to_unit_cube(self, values: ArrayLike) -> FloatArray:
        """Return the unit-cube points for rows of `values`: the inverse of `from_unit_cube`."""
        return (self._transform(values) - self._scaled_bounds[0]) / (
            self._scaled_bounds[1] - self._scaled_bounds[0]
        )

    def decode_batch(self, rows: FloatArray) -> dict[str, np.ndarray]:
        """Return an array for each parameter, with one entry per row."""
        return {
            name: p.decode_values(rows[:, self.columns[name]])
            for name, p in self.parameters.items()
        }

    def decode_candidates(self, rows: FloatArray) -> list[dict[str, Any]]:
        """Return one dictionary of parameter values per row, as the user's function receives it."""
        batch = self.decode_batch(rows)
        columns = [values.tolist() if values.ndim == 1 else values for values in batch.values()]
        return [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]

    def decode_candidate(self, row: ArrayLike) -> dict[str, Any]:
        """Return the parameter values of `row`, by name."""
        return self.decode_candidates(np.array([row], float))[0]

    def find_active_bounds(self, row: ArrayLike) -> dict[str, str]:
        """Return "lower" or "upper" for each ordered coordinate of `row` on a bound."""
        points, tolerance = self.to_unit_cube(row), np.where(self.is_integer, 0, BOUND_TOLERANCE)
        lower = points <= self.to_unit_cube(self.low) + tolerance
        upper = points >= self.to_unit_cube(self.high) - tolerance
        indices = np.flatnonzero((lower | upper) & ~self.is_categorical)
        return {self.names[k]: "upper" if upper[k] else "lower" for k in indices}

    def _transform(self, values: ArrayLike) -> FloatArray:
        scaled = np.array(values, float)
        for columns, forward, _ in self._transforms:
            scaled[..., columns] = forward(scaled[..., columns])
        return scaled
