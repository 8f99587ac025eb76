"""Comparison of costs that should be reproducible, allowing for rounding error."""

import math
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from tuner.runtime.errors import InputError

# Another CPU or BLAS may round differently. These are relative to the cost scale, and to the cost.
SCALE_TOLERANCE, ROUNDING_TOLERANCE = 1e-6, 1e-12


def raise_worker_mismatch(difference: str) -> NoReturn:
    """Raise `InputError`, because a worker process returned different costs from this one."""
    raise InputError(
        f"the function gives other numbers in another process: {difference}. It depends on "
        "something that is not sent with it, such as a changed global of a module that is "
        "installed or that it imports as it runs, an environment variable, or a file that two "
        "calls write at once. Pass that value in, or run without jobs and scheduler"
    )


def compute_cost_scale(costs: Iterable[Any]) -> float:
    """Return the median difference between consecutive distinct finite costs."""
    values = np.unique(np.array(list(costs), float))
    differences = np.diff(values[np.isfinite(values)])
    return float(np.quantile(differences, 0.5, method="lower")) if len(differences) else math.inf


@np.errstate(invalid="ignore", over="ignore")
def are_costs_close(first: ArrayLike, second: ArrayLike, cost_scale: float) -> Any:
    """Return whether costs are equal, relative to the `cost_scale` on which candidates differ.

    A purely relative tolerance would hide any change in a cost with a large constant term.
    """
    magnitude = np.minimum(np.abs(first), np.abs(second))
    tolerance = SCALE_TOLERANCE * np.minimum(magnitude, cost_scale) + ROUNDING_TOLERANCE * magnitude
    return np.equal(first, second) | (np.abs(np.subtract(first, second)) <= tolerance)
