"""Parameter types. Each defines its search coordinates, and maps them to values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError

Option = bool | int | float | str | None

MAX_OPTIONS = 1_000
MAX_INTEGER = 2**50  # Above this, a float cannot represent half-integers reliably.


class Coordinate(NamedTuple):
    """One scalar dimension of the search space.

    The scales "decades" and "correlation" map most of the unit interval to values near zero.
    """

    low: float
    high: float
    baseline: float
    scale: Literal["linear", "log", "decades", "correlation"] = "linear"
    is_integer: bool = False
    options: tuple[Option, ...] = ()  # If set, the coordinate is an unordered index into them.


@dataclass(frozen=True)
class Parameter:
    """A number to tune: its bounds, its current value (`baseline`), and its search scale.

    Parameters
    ----------
    low, high : float
        The inclusive bounds. Equal bounds hold the value fixed.
    baseline : float
        The value that the tuned one is compared with.
    log : bool
        Search on a log scale. Use it for a variance, or for any bounds that are decades apart.
    integer : bool
        Search over integers. The function receives an int.

    Raises
    ------
    InputError
        Unless `low <= baseline <= high` are finite, positive if `log`, and integers if `integer`.

    Examples
    --------
    >>> Parameter(0.001, 1000, baseline=1, log=True)
    Parameter(low=0.001, high=1000.0, baseline=1.0, log=True)
    >>> Parameter(1, 30, baseline=5, integer=True)
    Parameter(low=1, high=30, baseline=5, log=False, integer=True)
    """

    low: float
    high: float
    baseline: float
    log: bool = False
    integer: bool = False

    def __post_init__(self) -> None:
        for name in ("low", "high", "baseline"):
            value = self.validate_value(getattr(self, name), f"a Parameter's {name}")
            object.__setattr__(self, name, value)
        for name in ("log", "integer"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        if self.low > self.high:
            raise InputError(f"{self} has its bounds in the wrong order: low must not exceed high")
        if self.log and self.low <= 0:
            raise InputError(f"{self} has a log scale through zero. Set low > 0, or log=False")
        if not self.low <= self.baseline <= self.high:
            raise InputError(f"{self} has a baseline outside its bounds")

    def __repr__(self) -> str:
        fields = f"low={self.low}, high={self.high}, baseline={self.baseline}, log={self.log}"
        return f"Parameter({fields}, integer=True)" if self.integer else f"Parameter({fields})"

    def validate_value(self, value: Any, label: str) -> float:
        """Validate `value` and return it as an int or a float. The bounds are not checked."""
        value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise InputError(f"{label} is {value!r:.60}, and must be a finite number")
        number = float(value)
        if self.integer and not (number.is_integer() and abs(number) <= MAX_INTEGER):
            raise InputError(f"{label} is {value!r}, and must be an integer, up to 1e15")
        return int(number) if self.integer else number

    def get_coordinates(self, name: str) -> dict[str, Coordinate]:
        """Return one coordinate, or none if the bounds are equal."""
        if self.low == self.high:
            return {}
        scale: Any = "log" if self.log else "linear"
        return {name: Coordinate(self.low, self.high, self.baseline, scale, self.integer)}

    def decode_values(self, entries: FloatArray) -> np.ndarray:
        """Return a value for each row of coordinates."""
        numbers = entries[:, 0] if entries.shape[1] else np.full(len(entries), self.baseline)
        return numbers.astype(int if self.integer else float)


@dataclass(frozen=True)
class Choice:
    """A categorical parameter: unordered `options`, and the current one (`baseline`).

    Parameters
    ----------
    options : sequence
        From 1 to 1,000 distinct values. Each is a str, a finite number, a bool or None, so that
        results can be stored as JSON.
    baseline : str, number, bool or None
        The option that the tuned one is compared with.

    Raises
    ------
    InputError
        If `options` is invalid, or does not contain `baseline`.

    Examples
    --------
    >>> Choice(["still", "steady"], baseline="still")
    Choice(options=('still', 'steady'), baseline='still')
    """

    options: Sequence[Option]
    baseline: Option

    def __post_init__(self) -> None:
        value: Any = self.options
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise InputError(f'a Choice\'s options are {value!r:.60}. Use a list, like ["a", "b"]')
        ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        options = tuple(
            _validate_option(option)
            for _, option in zip(range(MAX_OPTIONS + 1), ordered, strict=False)
        )
        if not 1 <= len(options) <= MAX_OPTIONS:
            raise InputError(f"a Choice needs from 1 to {MAX_OPTIONS:,} options")
        object.__setattr__(self, "options", options)
        for index, option in enumerate(options):
            if self._find_index(option) != index:
                raise InputError(f"a Choice has the option {option!r:.60} twice")
        object.__setattr__(
            self, "baseline", self.validate_value(self.baseline, "a Choice's baseline")
        )

    def validate_value(self, value: Any, label: str) -> Option:
        """Return the option that equals `value`."""
        if (index := self._find_index(value)) is None:
            options = ", ".join(map(repr, self.options))
            raise InputError(f"{label} is {value!r:.60}, which is not among its options: {options}")
        return self.options[index]

    def get_coordinates(self, name: str) -> dict[str, Coordinate]:
        """Return the option index as a coordinate, or none if there is only one option."""
        last, index = len(self.options) - 1, self._find_index(self.baseline) or 0
        if not last:
            return {}
        return {name: Coordinate(0, last, index, is_integer=True, options=tuple(self.options))}

    def decode_values(self, entries: FloatArray) -> np.ndarray:
        """Return an option for each row of coordinates."""
        is_homogeneous = len({type(option) for option in self.options}) == 1
        indices = entries[:, 0] if entries.shape[1] else np.zeros(len(entries))
        return np.array(self.options, None if is_homogeneous else object)[indices.astype(int)]

    def _find_index(self, value: Any) -> int | None:
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, Option):
            return None
        keys = [(option, isinstance(option, bool)) for option in self.options]  # True is not 1.
        key = value, isinstance(value, bool)
        return keys.index(key) if key in keys else None


def _validate_option(value: Any) -> Option:
    option = value.item() if isinstance(value, np.generic) else value
    is_json_scalar = option is None or type(option) in (bool, int, float, str)
    if not is_json_scalar or (isinstance(option, float) and not math.isfinite(option)):
        raise InputError(
            f"a Choice has the option {value!r:.60}, which JSON cannot store. Use strings, "
            "finite numbers, True, False or None, and map them to other objects in your function"
        )
    return option
