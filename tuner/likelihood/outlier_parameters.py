"""The parameters that `robust=True` adds to a `KalmanProblem`."""

import numpy as np
from numpy.typing import NDArray

from tuner.space.parameters import Parameter
from tuner.space.search_space import SearchSpace
from tuner.statespace.system import FilterParameters

_DEFAULTS = FilterParameters._field_defaults

# Without these bounds, the two components could split clean noise between them.
OUTLIER_PARAMETERS = {
    "outlier_fraction": Parameter(1e-4, 0.25, _DEFAULTS["outlier_fraction"], log=True),
    "outlier_scale": Parameter(4, 1e9, _DEFAULTS["outlier_scale"], log=True),
}


def find_outlier_coordinates(space: SearchSpace) -> NDArray[np.bool_]:
    """Return a mask of the `OUTLIER_PARAMETERS`' coordinates: the fraction, then the scale."""
    is_robust = all(space.parameters.get(name) == one for name, one in OUTLIER_PARAMETERS.items())
    return np.array([is_robust and name in OUTLIER_PARAMETERS for name in space.names], bool)
