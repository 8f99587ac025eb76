"""Parsing of the values that a user's function returns."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tuner.runtime.arrays import FloatArray
from tuner.runtime.errors import InputError
from tuner.statespace.innovations import Innovations

MIN_STEP_COUNT = 10  # A shorter list is more likely to be several measures.

type ScalarOrSeries = float | FloatArray  # A series is NaN at a step that has no value.


class ObjectiveOutput(NamedTuple):
    """The output of one run. A non-finite `cost` is a failure, and `name` is its key in a dict.

    With `innovations`, the cost is computed later, for several candidates at once.
    """

    cost: ScalarOrSeries
    name: str = ""
    measures: Mapping[str, ScalarOrSeries] = {}
    innovations: Innovations | None = None


def parse_output(returned: Any) -> ObjectiveOutput:
    """Parse the return value of one call. The costs and measures are copied."""
    if isinstance(returned, Innovations):
        return ObjectiveOutput(math.nan, innovations=returned)
    if not isinstance(returned, Mapping):
        return ObjectiveOutput(_parse_scalar_or_series(returned, ""))
    if not returned:
        raise InputError("the cost function returned an empty dict. Its first entry is the cost")
    (key, cost), *others = returned.items()
    measures = {
        str(name): _parse_scalar_or_series(value, f" for {name!r}") for name, value in others
    }
    if isinstance(cost, Innovations):
        return ObjectiveOutput(math.nan, str(key), measures, cost)
    return ObjectiveOutput(_parse_scalar_or_series(cost, f" for {key!r}"), str(key), measures)


def parse_batch_output(returned: Any, shape: tuple[int, int]) -> FloatArray | list[ObjectiveOutput]:
    """Return a batched call's scalar costs as [candidate, run], or else its flattened outputs."""
    is_mapping = isinstance(returned, Mapping) and bool(returned)
    tables = {
        k: _parse_table(v, shape) for k, v in (returned if is_mapping else {"": returned}).items()
    }
    if not is_mapping and tables[""].dtype == object:
        return list(map(parse_output, tables[""].flat))
    if not is_mapping and tables[""].ndim == 2:
        return np.ma.filled(tables[""].astype(float), math.nan)
    entries = (
        {name: table[index] for name, table in tables.items()} for index in np.ndindex(shape)
    )
    return list(map(parse_output, entries))


def to_scalar_cost(value: Any, description: str = "") -> float:
    """Convert a real number or a one-element array to float. `description` extends an error."""
    number = value
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        number = math.nan if np.ma.is_masked(value) else value.item()
    if isinstance(number, Real):
        try:
            return float(number)
        except OverflowError:
            return math.inf
    if value is None:
        raise InputError(f"the cost function returned None{description}. Is a return missing?")
    raise InputError(
        f"the cost function returned the {type(value).__name__} {value!r:.60}{description}, "
        f"not one number"
    )


def compute_step_mean(values: ScalarOrSeries, steps: slice = slice(None)) -> float:
    """Return the mean of `values` over `steps`, ignoring NaN. A scalar is returned unchanged."""
    if isinstance(values, float):
        return values
    scored = values[steps][~np.isnan(values[steps])]
    with np.errstate(over="ignore"):
        return float(scored.mean()) if len(scored) else math.nan


def _parse_scalar_or_series(value: Any, description: str) -> ScalarOrSeries:
    """Convert `value`. A masked step becomes NaN, and any other non-finite step infinity."""
    if isinstance(value, float):
        return float(value)
    if not (isinstance(value, list) or (hasattr(value, "ndim") and np.size(value) > 1)):
        return to_scalar_cost(value, description)
    try:
        steps = np.ma.asarray(value).squeeze()
    except ValueError:
        steps = np.ma.asarray(None)
    if steps.dtype.kind not in "fiub" or steps.ndim != 1 or len(steps) < MIN_STEP_COUNT:
        raise InputError(
            f"the cost function returned the {type(value).__name__} {value!r:.60}{description}. "
            f"Return one number, a number for each of {MIN_STEP_COUNT} steps or more, or a dict "
            "of these"
        )
    costs = np.where(np.isfinite(steps.data), steps.data, math.inf).astype(float)
    return np.where(np.ma.getmaskarray(steps), math.nan, costs)


def _contains_innovations(returned: Any) -> bool:
    rows = returned if isinstance(returned, list) else []
    return any(isinstance(item, Innovations) for row in rows if type(row) is list for item in row)


def _parse_table(returned: Any, shape: tuple[int, int]) -> np.ndarray:
    table: np.ndarray
    if _contains_innovations(returned) and (table := np.array(returned, object)).shape == shape:
        return table
    try:
        table = np.ma.asarray(returned if isinstance(returned, np.ndarray | list) else None)
    except ValueError:
        table = np.ma.asarray(None)
    if table.shape[:2] != shape or table.ndim > 3 or table.dtype.kind not in "fiub":
        raise InputError(
            f"the batched function returned {type(returned).__name__} of shape {table.shape}. "
            f"It must return numbers or Innovations as [candidate, run], here {shape}"
        )
    return table
