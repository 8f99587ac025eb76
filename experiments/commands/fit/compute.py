"""Fitting a built-in model to a dataset, and smoothing it with the fitted values."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
lazy import pandas as pd

from experiments.commands.base import CommandContext, PreparedStudy
from experiments.commands.fit.dataset import Dataset
from experiments.commands.fit.geodetic import find_track_channels
from experiments.commands.fit.initial_noise import estimate_noise
from experiments.commands.fit.options import FitOptions
from experiments.commands.fit.result import STATES_FILENAME, FitResult, SeriesSummary
from experiments.commands.fit.samples import PlotSampler
from experiments.commands.fit.states import (
    StateTable,
    build_state_frame,
    compute_states,
    iter_csv_chunks,
)
from experiments.commands.tune.result import TuneResult
from experiments.commands.tune_problem import compute as tune_problem
from experiments.config.problem_schema import ProblemConfig
from tuner.likelihood.problem import KalmanProblem
from tuner.space.covariance import Covariance
from tuner.statespace.filter import FilterRun
from tuner.statespace.model import BUILT_IN_MODELS


def prepare_study(config: ProblemConfig, dataset: Dataset, options: FitOptions) -> PreparedStudy:
    """Extend the study of the `KalmanProblem` with the estimates of every step."""
    problem = build_problem(dataset, options)
    study = tune_problem.prepare_study(config.with_problem(problem))
    track = find_track_channels(dataset.channels)

    def compute(context: CommandContext) -> FitResult:
        tuned = study.compute(context)
        assert isinstance(tuned, TuneResult)
        context.begin_stage("Smoothing")
        run = problem.run_filter(tuned.parameters)
        table = compute_states(run, dataset, track)
        series = _summarize_series(dataset, tuned, run, table, track)
        fields: dict[str, Any] = dict(tuned) | {"notes": [*dataset.notes, *tuned.notes]}
        result = FitResult(**fields, series=series)
        result.attach_states(build_state_frame(table, dataset))
        return result

    def generate_states_csv(result: FitResult) -> Iterator[bytes]:
        if not result.has_states:
            table = compute_states(problem.run_filter(result.parameters), dataset, track)
            result.attach_states(build_state_frame(table, dataset))
        return iter_csv_chunks(result.frame())

    return study._replace(
        compute=compute,
        options={**study.options, "fit": _build_identity(dataset, options)},
        required_arguments={"fit": dataset.file_name},
        verify_stored=None,  # The id covers the data and all the code.
        attachments={STATES_FILENAME: generate_states_csv},
    )


def build_problem(dataset: Dataset, options: FitOptions) -> KalmanProblem:
    """Return the problem, whose baseline is a method-of-moments estimate."""
    times, groups = dataset.series.times, np.array(dataset.groups)
    order = len(BUILT_IN_MODELS[options.model])
    log_variances = np.log([_estimate_channel_noise(dataset, k, order) for k in range(len(groups))])
    Q, R = np.exp([log_variances[groups == group].mean(axis=0) for group in groups]).T
    tied = dataset.groups if options.tie else None
    return KalmanProblem(
        pd.DataFrame(dataset.z, columns=dataset.channels, copy=False),
        Q=Covariance(Q, "full" if options.full_q else "blocks", groups=tied),
        R=Covariance(R, "full" if options.full_r else "blocks", groups=tied),
        name=dataset.file_name,
        model=options.model,
        times=None if times is None else times.values,
        measurement_std=dataset.std,
        angles=dataset.periods,
        robust=options.robust,
        keep_repeats=options.keep_repeats,
        truth=dataset.truth,
        objective="rmse" if options.objective == "rmse" else "likelihood",
    )


def _estimate_channel_noise(dataset: Dataset, channel: int, order: int) -> tuple[float, float]:
    steps = np.flatnonzero(~np.isnan(dataset.z[:, channel]))
    values, times = dataset.z[steps, channel], dataset.series.times
    if period := dataset.periods.get(dataset.channels[channel]):
        values = np.unwrap(values, period=period)
    Q, R = estimate_noise(
        steps.astype(float) if times is None else times.values[steps], values, order
    )
    if dataset.std is not None:
        R /= float(np.median(dataset.std[steps, channel])) ** 2
    return Q, R


def _build_identity(dataset: Dataset, options: FitOptions) -> dict[str, Any]:
    """Return what the outputs depend on, and the options by which `list` tells fits apart."""
    series = dataset.series
    source = hashlib.sha256(series.lines.tobytes() + repr(dataset.notes).encode())
    source.update("\n".join(series.times.labels.tolist() if series.times else ()).encode())
    return {
        "time": series.time_name,
        "columns": dataset.channels,
        "model": options.model,
        "std": dataset.std_names,
        "robust": options.robust,
        "angles": [f"{name}={period:g}" for name, period in dataset.periods.items()],
        "geodetic": options.geodetic,
        "keep_repeats": options.keep_repeats,
        "objective": options.objective,
        "is_seconds": bool(series.times and series.times.is_seconds),
        "source": source.hexdigest()[:16],
    }


def _summarize_series(
    dataset: Dataset,
    tuned: TuneResult,
    run: FilterRun,
    table: StateTable,
    track: tuple[int, int] | None,
) -> SeriesSummary:
    series, model = dataset.series, run.system.model
    is_outlier = run.outlier_probabilities > 0.5
    sampler = PlotSampler(dataset, run.system.z, table, is_outlier)
    steps = []
    if diagnostics := tuned.diagnostics:
        steps += [step for anomaly in diagnostics.anomalies for step in anomaly.steps]
        steps += [one.step for channel in diagnostics.channels for one in channel.worst_steps]
        steps += [outlier.step for outlier in diagnostics.outliers]
    return SeriesSummary(
        model=model.name or "",
        channels=dataset.channels,
        std_names=dataset.std_names,
        row_count=len(series.lines),
        time_name=series.time_name,
        is_seconds=bool(series.times and series.times.is_seconds),
        lines={step: series.lines[step] for step in steps},
        plots=sampler.sample_channels(),
        track=sampler.sample_track(track) if track else None,
    )
