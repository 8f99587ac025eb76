"""Classify a robust filter's measurements with hindsight, for the smoother and the outlier list.

A causal filter must trust the measurements that initialize it, and takes a jump in the state for
outliers until several agree. Both mistakes are corrected here, and the series is filtered again.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.runtime.arrays import FloatArray
from tuner.statespace.chunks import Records, iter_filter_chunks
from tuner.statespace.system import FilterParameters, LinearSystem

INITIAL_WINDOW = 20  # Measurements of each channel, after the diffuse ones, that test those.


class OutlierAnalysis(NamedTuple):
    """A system without its initial outliers and with its jumps, and each outlier probability."""

    system: LinearSystem
    probabilities: FloatArray


def classify_outliers(system: LinearSystem, parameters: FilterParameters) -> OutlierAnalysis:
    """Return the analysis. The probability of a missing measurement is NaN."""
    is_missing = np.isnan(system.z)
    probabilities, jumps = _classify_measurements(system, parameters)
    while (cleaned := _remove_initial_outlier(system, parameters, probabilities)) is not None:
        system = cleaned
        probabilities, jumps = _classify_measurements(system, parameters)
    if jumps.any():
        system = replace(system, jumps=_move_jumps_to_run_starts(system, probabilities, jumps))
        probabilities, _ = _classify_measurements(system, parameters)
    probabilities[np.isnan(system.z)] = 1
    probabilities[is_missing] = np.nan
    return OutlierAnalysis(system, probabilities)


def find_outliers(system: LinearSystem, parameters: FilterParameters) -> NDArray[np.bool_]:
    """Return which measurements the causal filter takes for outliers."""
    return _classify_measurements(system, parameters)[0] > 0.5


def _classify_measurements(
    system: LinearSystem, parameters: FilterParameters
) -> tuple[FloatArray, FloatArray]:
    """Return the filter's outlier probabilities and jump sizes, with 0 where it scored nothing."""
    results = np.zeros((2, *system.z.shape))
    for steps, chunk, output in iter_filter_chunks(system, [parameters], records=Records.OUTLIERS):
        for result, record in zip(
            results, (output.outlier_probabilities, output.jumps), strict=True
        ):
            np.copyto(result[steps], record[: len(chunk.observed)], where=chunk.observed)
    return results[0], results[1]


def _remove_initial_outlier(
    system: LinearSystem, parameters: FilterParameters, probabilities: FloatArray
) -> LinearSystem | None:
    """Return `system` without the diffuse measurement that is likeliest an outlier, if any is."""
    indices, m = system.diffuse_start.indices, system.z.shape[1]
    is_suspect, stop = [], 0
    for step, channel in zip(*divmod(indices, m), strict=True):
        later = step + 1 + np.flatnonzero(~np.isnan(system.z[step + 1 :, channel]))
        window = later[: len(indices) + INITIAL_WINDOW]
        is_suspect.append((probabilities[window[: len(indices) + 2], channel] > 0.5).any())
        stop = max(stop, int(window.max(initial=step)) + 1)
    if not any(is_suspect):
        return None
    best, best_score = None, _compute_log_likelihood(system, parameters, stop)
    for step, channel in zip(*divmod(indices[is_suspect], m), strict=True):
        z = system.z.copy()
        z[step, channel] = np.nan
        candidate = replace(system, series=replace(system.series, z=z))
        std = 1 if system.series.std is None else system.series.std[step, channel]
        variance = parameters.R[channel, channel] * (parameters.outlier_scale * std) ** 2
        # The outlier's own density, at its typical size.
        density = parameters.outlier_fraction / math.sqrt(math.tau * math.e * variance or math.inf)
        score = _compute_log_likelihood(candidate, parameters, stop) + math.log(density or 1e-300)
        if score > best_score and len(candidate.diffuse_start.indices) == len(indices):
            best, best_score = candidate, score
    return best


def _compute_log_likelihood(system: LinearSystem, parameters: FilterParameters, stop: int) -> float:
    chunks = iter_filter_chunks(system, [parameters], stop)
    cost = sum(float(chunk.compute_step_costs().sum()) for _, chunk, _ in chunks)
    return system.diffuse_start.log_likelihood - cost


def _move_jumps_to_run_starts(
    system: LinearSystem, probabilities: FloatArray, jumps: FloatArray
) -> FloatArray:
    """Move each jump to the last inlier before the run of outliers that revealed it."""
    backdated, steps = np.zeros_like(jumps), np.arange(len(jumps))[:, None]
    last_inliers = np.maximum.accumulate(steps * (~np.isnan(system.z) & (probabilities < 0.5)))
    rows, channels = np.nonzero(jumps)
    np.maximum.at(backdated, (last_inliers[rows, channels], channels), jumps[rows, channels])
    return backdated
