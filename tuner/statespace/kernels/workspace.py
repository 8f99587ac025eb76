"""The memory of a compiled filter: its state between steps, its inputs and its outputs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.arrays import FloatArray, IntArray
from tuner.statespace.kernels.lanes import LaneArray, allocate_lane_arrays


class Workspace(NamedTuple):
    """Eight filters after a measurement update. The state is x + Uη, with η ~ N(0, diag(D)).

    For the smoother, `x`, `U`, `gains` and `W` have auxiliary rows from `first_row` to -1. They
    are further states that no channel measures: the previous step's η, and then one coefficient
    for each diffuse measurement.
    """

    first_row: int
    x: LaneArray
    U: LaneArray  # Unit upper triangular from row 0.
    D: LaneArray
    prior_U: LaneArray  # The last predicted factors, to detect a steady state.
    prior_D: LaneArray
    auxiliary_covariance: LaneArray  # Of the auxiliary states, given η.
    R: LaneArray
    p: LaneArray  # The parameters of f and h.
    noise_terms: LaneArray  # The power series of a step's Q, as [term, flat index].
    outlier_model: LaneArray  # The outliers' fraction, and their variance over R. Empty if none.
    outlier_runs: LaneArray  # For each channel: its last innovation, and the length of its run.
    inflation: LaneArray  # The fraction of D that the next time update adds to it.
    # The caller of `update_state` sets these three for the step.
    residuals: LaneArray
    H: LaneArray
    step_R: LaneArray
    # A steady state reuses these three. Each has a column for each channel.
    gains: LaneArray
    residual_gains: LaneArray  # Of each later channel's residual.
    variances: LaneArray
    # The step's process noise, and its UD factors.
    Q: LaneArray
    noise_U: LaneArray
    noise_D: LaneArray
    # Temporary.
    W: LaneArray
    weights: LaneArray
    vector: LaneArray
    projections: LaneArray  # HU


# The fields that determine every later step.
STATE_FIELDS = "x", "U", "D", "prior_U", "prior_D", "outlier_runs", "inflation"


class MeasurementData(NamedTuple):
    """The measurements, with [step, channel] arrays."""

    z: FloatArray
    std: FloatArray  # It has no rows if R is not scaled.
    periods: FloatArray  # Of each angle channel, and 0 for any other.
    is_stationary: NDArray[np.bool_]  # Whether a step's model equals those of the steps before it.
    diffuse_indices: IntArray  # Flat indices in z of the diffuse measurements, and then z.size.
    diffuse_gains: FloatArray  # [diffuse measurement, state]
    jumps: FloatArray  # The size of a known jump after each measurement. It has no rows if none is.


class ChunkOutput(NamedTuple):
    """The outputs of consecutive steps. A record is written only if its array has rows.

    `errors` and `variances` are the sequential innovations, as [lane, step, channel]. The records
    are of lane 0, and have a leading step axis.
    """

    errors: FloatArray
    variances: FloatArray
    is_scored: NDArray[np.bool_]
    predictions: FloatArray
    residuals: FloatArray
    residual_covariances: FloatArray
    states: FloatArray  # With any auxiliary states first.
    covariances: FloatArray
    outlier_probabilities: FloatArray
    jumps: FloatArray  # The size of each jump, at the measurement that revealed it.
    # For the smoother.
    factors: FloatArray  # U, with its auxiliary rows first.
    auxiliary_covariances: FloatArray
    transitions: FloatArray  # F into the step, during a diffuse start.


def allocate_workspace(
    n: int, m: int, term_count: int, auxiliary_count: int, is_robust: bool, parameter_count: int
) -> Workspace:
    """Return a zeroed workspace for `n` states and `m` channels."""
    first = -auxiliary_count
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("D", "prior_D", "noise_D", "inflation"), (0, n)),
        **dict.fromkeys(("prior_U", "Q", "noise_U"), (0, n, n)),
        **dict.fromkeys(("residuals", "variances"), (0, m)),
        **dict.fromkeys(("R", "step_R", "residual_gains"), (0, m, m)),
        **dict.fromkeys(("weights", "vector"), (0, 2 * n)),
        "outlier_model": (0, 2 * is_robust),
        "outlier_runs": (0, m, 2),
        "p": (0, parameter_count),
        "x": (first, n),
        "U": (first, n, n),
        "gains": (first, n, m),
        "W": (first, n, 2 * n),
        **dict.fromkeys(("H", "projections"), (0, m, n)),
        "noise_terms": (0, term_count, n * n),
        "auxiliary_covariance": (0, auxiliary_count, auxiliary_count),
    }
    return Workspace(first, **allocate_lane_arrays(shapes))
