"""An upper bound on the contribution of unobserved rare misses to a mean miss.

Noise increases induced drag, so each run has its own maximum range, past which its miss grows by
hundreds of metres per kilometre. One run in 300 can then raise the mean above the kill radius
although the first few hundred all hit. The sample variance does not reveal this, but longer ranges
do: most runs fall short there, which gives the dispersion of the runs' maximum ranges. The bound is
the project's heuristic, built on the rule of three and an exponential tail.
"""

import math
from typing import NamedTuple

import numpy as np

from engagement.ranges.points import compute_margins
from tuner.runtime.arrays import FloatArray

RULE_OF_THREE = 3  # An event absent from n runs has probability under 3/n, at 95% confidence.


class TailModel(NamedTuple):
    """The miss of a run that falls short, and its growth per grid step."""

    miss_m: float = 0.0
    growth_m: float = 0.0

    @classmethod
    def from_points(cls, points: np.ndarray, window: int) -> TailModel:
        """Estimate the tail at the end of the first `window` consecutive out-of-reach ranges.

        The runs' maximum ranges are assumed to have an exponential tail.
        """
        out_of_reach = points["out_of_reach"]
        end_indices = [
            k
            for k in range(max(window - 1, 1), len(out_of_reach))
            if out_of_reach[k + 1 - window : k + 1].all()
        ]
        if not end_indices:
            return cls()
        previous, last = points[end_indices[0] - 1], points[end_indices[0]]
        if not last["mean"] < last["max"] < math.inf:
            return cls()
        # The expected maximum of n exponential samples exceeds their mean by scale · (1/2 + ... +
        # 1/n).
        harmonic_sum = np.sum(1 / np.arange(2, last["runs"] + 1))
        return cls(
            (last["max"] - last["mean"]) / harmonic_sum, max(last["max"] - previous["max"], 0)
        )

    def compute_tail_bound_m(self, points: np.ndarray, kill_radius_m: float) -> FloatArray:
        """Return an upper bound on what unobserved runs add to each mean under the kill radius.

        A range's own runs give one bound. Each longer range gives another, since the probability of
        falling short increases with range.
        """
        if not self.miss_m:
            return np.zeros(len(points))
        # The miss is discontinuous where a run first falls short. The next range's maximum miss
        # bounds the jump.
        jump_m = np.append(points["max"][1:], 0)
        local_bound = RULE_OF_THREE * np.maximum(self.miss_m, jump_m) / points["runs"]
        decay_per_step = math.exp(
            -self.growth_m / self.miss_m
        )  # Probability ratio, one step nearer.
        upper_bound = points["mean"] + compute_margins(points) + local_bound
        bias_bound, propagated_bound = np.zeros(len(points)), math.inf
        for k in np.flatnonzero(points["mean"] < kill_radius_m)[::-1]:
            bias_bound[k] = min(local_bound[k], propagated_bound)
            propagated_bound = decay_per_step * min(upper_bound[k], propagated_bound)
        return bias_bound
