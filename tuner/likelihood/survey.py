"""A survey: the likelihood of many candidates, without derivatives.

A candidate with the right gain and the wrong overall scale has a high cost, although one step of
Fisher scoring would correct it. So candidates are ranked by their concentrated cost: the cost after
each channel's innovation variances are multiplied by their maximum-likelihood factor.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tuner.likelihood.loss import SeriesLoss
from tuner.likelihood.protocol import LossSource
from tuner.methods.history import StoredSurvey
from tuner.runtime.arrays import FloatArray
from tuner.runtime.parallel.workers import Workers
from tuner.runtime.random_streams import Sample
from tuner.statespace.filter import FilterRun
from tuner.statespace.innovations import InnovationChunk
from tuner.statespace.system import LinearSystem
from tuner.statistics.scores import Scores

MAX_LAG = 20
STEADY_STATE_TOLERANCE = 1e-4  # Of the relative change in an innovation variance between steps.
BATCH_ROWS = 32  # It bounds the innovations that are in memory at once.


class SurveyRequest(NamedTuple):
    """A proposal of candidates to survey. The first of `rows` must have a finite cost."""

    rows: FloatArray


class _RunSums(NamedTuple):
    """Sums over the steps of one run, with e the innovation and v its variance."""

    costs: FloatArray  # [candidate]: minus the log likelihood, or infinity.
    squares: FloatArray  # [candidate, channel]: Σ e²/v.
    counts: FloatArray  # [channel]: measurements.
    lag_products: FloatArray  # [2, lag, channel]: the first candidate's, of e/√v and of e²/v.
    may_be_nonlinear: bool  # Of the first candidate.


@np.errstate(all="ignore")
def run_survey(
    objective: LossSource, rows: FloatArray, sample: Sample, workers: Workers
) -> tuple[StoredSurvey, Scores]:
    """Return the survey of `rows`, and their costs on each run.

    A simulated run on which the first row fails is excluded, as it was in that row's pass.
    """
    batches = [
        [
            _sum_steps(loss, objective.spec.steps.stop)
            for loss in objective.iter_losses(rows[first : first + BATCH_ROWS], sample, workers)
        ]
        for first in range(0, len(rows), BATCH_ROWS)
    ]
    costs = np.vstack([np.transpose([run.costs for run in batch]) for batch in batches])
    used = np.isfinite(costs[0]) | np.isinf(costs[0]).all()
    batches = [list(itertools.compress(batch, used)) for batch in batches]
    counts = _add_by_channel([run.counts for run in batches[0]])
    squares = np.vstack(
        [_add_by_channel([run.squares for run in batch], len(counts)) for batch in batches]
    )
    squares, counts = squares[:, counts > 0], counts[counts > 0]
    totals, log_scales = costs[:, used].sum(axis=1), np.log(squares / counts)
    concentrated = totals + (counts * (log_scales + 1) - squares).sum(axis=1) / 2
    finite = np.isfinite(concentrated)
    survey = StoredSurvey(
        totals=totals.tolist(),
        concentrated=np.where(finite, concentrated, math.inf).tolist(),
        scales=np.where(finite, np.exp(log_scales @ counts / counts.sum()), 1).tolist(),
        autocorrelation=_compute_portmanteau_score(
            _add_by_channel([run.lag_products for run in batches[0]])
        ),
        may_be_nonlinear=any(run.may_be_nonlinear for run in batches[0]),
    )
    excluded_runs = list(itertools.compress(sample.runs, ~used))
    return survey, Scores(
        costs[:, used], np.zeros(len(rows), np.int64), excluded_runs=excluded_runs
    )


def _sum_steps(loss: SeriesLoss, stop: int | None) -> _RunSums:
    """Sum the steps before `stop`."""
    channel_count = max((run.channels for run in loss.filters if run is not None), default=0)
    costs = np.array([math.inf if run is None else 0 for run in loss.filters], float)
    squares, counts = np.zeros((len(costs), channel_count)), np.zeros(channel_count)
    lag_products, may_be_nonlinear = np.zeros((2, MAX_LAG, channel_count)), False
    first = loss.filters[0]
    is_linear = isinstance(first, FilterRun) and type(first.system) is LinearSystem
    for indices, chunk in loss.iter_chunks(stop):
        ones, channels = np.ones(len(chunk.observed)), slice(chunk.observed.shape[1])
        costs[indices] += chunk.compute_step_costs().sum(axis=1)
        squares[indices, channels] += ones @ (chunk.errors**2 / chunk.variances)
        if indices[0] == 0:
            counts[channels] += ones @ chunk.observed
            lag_products[..., channels] += _sum_lag_products(chunk)
            may_be_nonlinear |= not (is_linear or _is_steady(chunk))
    costs[~np.isfinite(costs)] = math.inf
    return _RunSums(costs, squares, counts, lag_products, may_be_nonlinear)


def _is_steady(chunk: InnovationChunk) -> bool:
    """Return whether the first variances settle, as in a time-invariant linear filter."""
    changes = np.abs(np.diff(np.log(chunk.variances[0]), axis=0)).max(axis=1)
    return bool(np.count_nonzero(changes > STEADY_STATE_TOLERANCE) <= len(changes) / 2)


def _sum_lag_products(chunk: InnovationChunk) -> FloatArray:
    """Return Σ w[k] w[k + lag], and the same of w², for the first filter's w = e/√v."""
    products = np.empty((2, MAX_LAG, chunk.observed.shape[1]))
    for channel, values in enumerate((chunk.errors[0] / np.sqrt(chunk.variances[0])).T):
        measured = values[chunk.observed[:, channel]]
        padded = np.concatenate([measured, np.zeros(MAX_LAG + 1)])
        for power, series in enumerate((padded, padded**2)):
            products[power, :, channel] = np.correlate(series[1:], series[:-MAX_LAG])
    return products


def _compute_portmanteau_score(lag_products: FloatArray) -> float:
    """Return the largest Box-Pierce statistic of any channel, standardized to mean 0 and std 1.

    Each lag's variance is estimated from the squares, so heavy tails alone do not raise it.
    """
    sums, variances = lag_products
    scores = np.nansum(sums**2 / variances - 1, axis=0) / math.sqrt(2 * MAX_LAG)
    return float(scores.max(initial=0))


def _add_by_channel(arrays: list[FloatArray], channel_count: int | None = None) -> FloatArray:
    """Add arrays whose last axes, the channels, may differ in length."""
    if channel_count is None:
        channel_count = max(array.shape[-1] for array in arrays)
    total = np.zeros((*arrays[0].shape[:-1], channel_count))
    for array in arrays:
        total[..., : array.shape[-1]] += array[..., :channel_count]
    return total
