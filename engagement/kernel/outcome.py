"""The outcomes of simulated flights."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tuner.runtime.arrays import FloatArray, IntArray


class Ending(IntEnum):
    """The termination reason of a run."""

    PASSED = 0  # The bodies flew past each other.
    FELL_SHORT = 1  # After burn-out, the range no longer closed.
    TIME_LIMIT = 2
    NOT_FINITE = 3  # The state overflowed. The miss is infinite.


OUTCOME_DTYPE = np.dtype(
    [
        ("miss_m", "f8"),
        ("flight_time_s", "f8"),
        ("peak_speed_mps", "f8"),
        ("end_speed_mps", "f8"),
        ("steps", "i8"),
        ("ending", "i8"),
    ],
    align=True,
)


@dataclass(frozen=True)
class Runs:
    """Outcome arrays whose last axis is the run. Indexing selects cases."""

    miss_m: FloatArray
    flight_time_s: FloatArray
    peak_speed_mps: FloatArray
    end_speed_mps: FloatArray
    steps: IntArray
    ending: IntArray

    @classmethod
    def from_outcomes(cls, outcomes: np.ndarray) -> Runs:
        """View an array of OUTCOME records."""
        return cls(**{name: outcomes[name] for name in OUTCOME_DTYPE.names or ()})

    def __getitem__(self, index: int | tuple[int, slice]) -> Runs:
        return Runs(**{name: values[index].copy() for name, values in vars(self).items()})

    def count(self, ending: Ending) -> int:
        """Count the runs that terminated with `ending`."""
        return int(np.count_nonzero(self.ending == ending))
