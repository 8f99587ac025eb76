"""The functions behind the commands. For a user-defined problem, they import no built-in model."""

import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache, partial
from os import PathLike
from typing import Any, Literal

from experiments.commands.registry import find_command, get_result_types, iterate_commands
from experiments.commands.result import Result
from experiments.config.loader import Overrides, apply_overrides, load_config
from experiments.config.problem_schema import ProblemConfig, TuningConfig
from experiments.config.user_modules import preserve_working_directory
from experiments.files import validate_directory_path
from experiments.runner import RunOptions, create_workers, run_command
from experiments.storage.reader import open_result
from experiments.storage.result_directory import Destination
from tuner.objective.problem import Problem
from tuner.runtime.errors import InputError
from tuner.statistics.paired_comparison import Comparison
from tuner.study.context import ProgressCallback
lazy from engagement.problem import Cost
lazy from experiments.commands.envelope.result import EnvelopeResult
lazy from experiments.commands.ranges.result import RangesResult
lazy from experiments.commands.reproduce.compute import Part
lazy from experiments.commands.reproduce.result import ReproduceResult
lazy from experiments.commands.simulate.result import SimulateResult
lazy from experiments.commands.sweep.compute import Grid
lazy from experiments.commands.sweep.result import SweepResult
lazy from experiments.commands.track.result import TrackResult
lazy from experiments.commands.tune.result import TuneResult
lazy from experiments.commands.tune_problem.compute import require_problem
lazy from experiments.config.schema import AnyConfig, Config, ReproduceConfig
lazy from experiments.factor_sources import FactorSource, read_factors
lazy from experiments.terminal import show_progress
lazy from tuner.likelihood.factory import create_objective
lazy from tuner.study.evaluation import evaluate_values

PROGRESS_DELAY_SECONDS = 2


def tune(
    config: Problem | AnyConfig,
    *,
    seed: int | None = None,
    method: str | None = None,
    repeats: int | None = None,
    max_calls: int | None = None,
    cost: Cost | None = None,
    out: Destination | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: ProgressCallback | None = None,
) -> TuneResult:
    """Search for the best parameters, then measure their gain on held-out data.

    If `out` already holds this study, a sample of your function's calls is repeated: good
    candidates from four generations, the best candidate of each `Choice` option, and the baseline
    and the winner in validation, with their measures. If all values match, the stored result is
    returned, with `stored` true. An edit that changes the function only at other candidates or on
    other runs is not detected: give it a new `out`.

    Parameters
    ----------
    config : Problem or config
        A `Problem`, or any config from `load_config`.
    seed : int, optional
        The seed of all noise. It overrides `simulation.seed`, whose default is 0.
    method : str, optional
        "frugal", "ga", "cmaes", "random" or "fisher", which is the default for `Innovations`.
    repeats : int, optional
        The number of independent searches, of which the best is kept.
    max_calls : int, optional
        A limit on all calls of your function, including those for validation.
    cost : callable, optional
        For the engagement, a function from one candidate's runs to a number, which replaces the
        mean miss distance.
    out : str or path, optional
        The directory for the result and its checkpoint. Without it, nothing is written.
    jobs : int, optional
        The number of processes. By default your function runs in this process, and the built-in
        models use every core.
    scheduler : str or Client, optional
        The address or `Client` of a Dask cluster to run on.
    progress : callable, optional
        Called with the name of a stage, its completed fraction, and a status message. By
        default, a study that takes over two seconds shows a progress bar if stderr is a terminal.

    Returns
    -------
    TuneResult
        The best parameters, their validated gain and the search history.

    Raises
    ------
    InputError
        If an argument is invalid, `out` holds another study, or a repeated call's value differs
        from the stored one.

    >>> from kftune import Parameter
    >>> def error(p, rng):
    ...     return (p["weight"] * rng.normal(1, 0.5) - 1) ** 2
    >>> best = tune(Problem(error, {"weight": Parameter(0, 2, baseline=1)}))
    >>> round(best.parameters["weight"], 1), best.validation.conclusion
    (0.8, 'Tuning lowers the mean cost.')
    """
    settings = {
        "simulation.seed": seed,
        "search.method": method,
        "search.repeats": repeats,
        "search.max_calls": max_calls,
    }
    with ExitStack() as stack:
        options = RunOptions(out, jobs, scheduler, progress or _create_terminal_progress(stack))
        return _find_and_run_command("tune", _apply_settings(config, settings), options, cost=cost)


def evaluate(
    problem: Problem | ProblemConfig,
    values: Mapping[str, Any],
    *,
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
) -> Comparison:
    """Compare `values` with the baseline, on the data that `tune` validates on.

    If the values were chosen on that data, the gain is biased upward.

    Parameters
    ----------
    problem : Problem or config
        A `Problem`, or its config from `load_config`.
    values : mapping
        Values by parameter name. Omitted parameters keep their baseline, and a value may lie
        outside its bounds.
    seed, jobs, scheduler
        As for `tune`.

    Returns
    -------
    Comparison
        Both mean costs, and the gain with its confidence interval.

    Raises
    ------
    InputError
        If `problem` is not a user-defined problem, or a name or value is invalid.

    >>> from kftune import Parameter
    >>> def error(p, rng):
    ...     return (p["weight"] * rng.normal(1, 0.5) - 1) ** 2
    >>> result = evaluate(Problem(error, {"weight": Parameter(0, 2, baseline=1)}), {"weight": 1.5})
    >>> result.conclusion
    'Tuning makes the mean cost worse.'
    """
    config = _apply_settings(problem, {"simulation.seed": seed})
    if not isinstance(config, ProblemConfig):
        raise InputError(
            "evaluate needs a Problem. To evaluate the engagement's factors, use simulate"
        )
    with preserve_working_directory(config.problem), create_workers(jobs, scheduler) as workers:
        problem = require_problem(config)
        create = partial(create_objective, problem, config.simulation.seed, 1, None)
        return evaluate_values(create, problem.parameters, values, config.validation.runs, workers)


def simulate(
    config: AnyConfig,
    *,
    factors: FactorSource | None = None,
    out: Destination | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: ProgressCallback | None = None,
) -> SimulateResult:
    """Simulate the engagement `simulation.runs` times, and record the first run's trajectory.

    Parameters
    ----------
    config : config
        An engagement's config, from `load_config`.
    factors : optional
        Factors to compare with untuned: {name: [first half, second half]}, a `tune` or `reproduce`
        result or its directory, a TOML file, "table1-nf1", "table1-nf2", or a list of these.
    out, jobs, scheduler, progress
        As for `tune`.

    Returns
    -------
    SimulateResult
        Each run's miss distance, and the first run's trajectory.

    Raises
    ------
    InputError
        If an argument is invalid, or `out` holds another study.

    >>> len(simulate(load_config("dg-180-nf1"), factors="table1-nf1").miss_m)
    20
    """
    return _find_and_run_command(
        "simulate", config, RunOptions(out, jobs, scheduler, progress), factors=factors
    )


def ranges(
    config: AnyConfig,
    *,
    factors: FactorSource | None = None,
    out: Destination | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: ProgressCallback | None = None,
) -> RangesResult:
    """Scan launch range for the intervals in which the mean miss is under the kill radius.

    Parameters
    ----------
    config : config
        An engagement's config, from `load_config`.
    factors : optional
        As for `simulate`.
    out, jobs, scheduler, progress
        As for `tune`.

    Returns
    -------
    RangesResult
        The mean miss distance by launch range, and the effective ranges.

    Raises
    ------
    InputError
        If an argument is invalid, or `out` holds another study.

    >>> ranges(load_config("pn-30-nf2")).max_km
    40.0
    """
    return _find_and_run_command(
        "ranges", config, RunOptions(out, jobs, scheduler, progress), factors=factors
    )


def envelope(
    config: AnyConfig,
    *,
    factors: FactorSource | None = None,
    out: Destination | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: ProgressCallback | None = None,
) -> EnvelopeResult:
    """Find the effective ranges at each heading, and their area, for several noise factors.

    Parameters
    ----------
    config : config
        An engagement's config, from `load_config`.
    factors : optional
        As for `simulate`.
    out, jobs, scheduler, progress
        As for `tune`.

    Returns
    -------
    EnvelopeResult
        The effective ranges by heading, and the area, of each envelope.

    Raises
    ------
    InputError
        If an argument is invalid, or `out` holds another study.

    >>> config = load_config("pn-30-nf2", {"envelope.noise_factors": [0], "envelope.step_deg": 90})
    >>> envelope(config).envelopes[0].headings_deg
    [0.0, 90.0, 180.0]
    """
    return _find_and_run_command(
        "envelope", config, RunOptions(out, jobs, scheduler, progress), factors=factors
    )


def track(
    config: AnyConfig,
    *,
    out: Destination | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: ProgressCallback | None = None,
) -> TrackResult:
    """Run one of the lesson's scenarios, and analyse the observability of its route.

    For your own bearings, see `track_bearings`.

    Parameters
    ----------
    config : config
        A bearings-only scenario's config, from `load_config`.
    out, jobs, scheduler, progress
        As for `tune`.

    Returns
    -------
    TrackResult
        The estimated track, its Cramér-Rao bounds and the route's exposure.

    Raises
    ------
    InputError
        If an argument is invalid, or `out` holds another study.

    >>> round(track(load_config("lesson-dogleg")).position_sigma_km, 1)
    0.6
    """
    return _find_and_run_command("track", config, RunOptions(out, jobs, scheduler, progress))


def sweep(
    command: Literal["tune", "ranges", "envelope", "track"],
    config: AnyConfig | Problem,
    over: Grid,
    *,
    factors: FactorSource | None = None,
    cost: Cost | None = None,
    out: Destination | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: ProgressCallback | None = None,
) -> SweepResult:
    """Run a command at every point of a grid of settings.

    Parameters
    ----------
    command : str
        "tune", "ranges", "envelope" or "track".
    config : Problem or config
        The settings that every cell starts from.
    over : mapping
        The values of each swept setting, as {"dotted.key": [a, b, c]}.
    factors, cost : optional
        Passed to `command`.
    out, jobs, scheduler, progress
        As for `tune`.

    Returns
    -------
    SweepResult
        The settings and headline values of each cell.

    Raises
    ------
    InputError
        If an argument or any cell's settings are invalid, or `out` holds another study.

    >>> over = {"route.legs.0.duration_s": [90, 240]}
    >>> result = sweep("track", load_config("lesson-dogleg"), over)
    >>> [cell.results["exposure_s"] for cell in result.cells]
    [143.0, 0.0]
    """
    if command not in (
        sweepable_names := dict.fromkeys(
            candidate.name for candidate in iterate_commands() if candidate.plotted_columns
        )
    ):
        raise InputError(f"sweep runs one of {', '.join(sweepable_names)}, not {command}")
    config = load_config(config) if isinstance(config, Problem) else config
    swept_arguments = {"factors": _resolve_factors(config, factors), "cost": cost}
    sweep_arguments = {
        "swept": find_command(command, config),
        "over": over or {},
        "arguments": swept_arguments,
    }
    return _find_and_run_command(
        "sweep", config, RunOptions(out, jobs, scheduler, progress), **sweep_arguments
    )


def reproduce(
    part: Part = "all",
    overrides: Overrides | None = None,
    *,
    out: Destination | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: ProgressCallback | None = None,
) -> ReproduceResult:
    """Compute the sources' results, with a verdict on every claim.

    Parameters
    ----------
    part : str
        "table1", "ranges", "figures", "lesson" or "all".
    overrides : mapping, optional
        Settings by dotted key. Any override marks the ledger as modified.
    out, jobs, scheduler, progress
        As for `tune`.

    Returns
    -------
    ReproduceResult
        The evidence, and the ledger of claims and verdicts.

    Raises
    ------
    InputError
        If an argument is invalid, or `out` holds another study.

    >>> reproduce("lesson").summary[0]
    Finding(id='fusion', source='lesson', verdict='reproduced')
    """
    options = RunOptions(out, jobs, scheduler, progress)
    return _find_and_run_command(
        "reproduce", ReproduceConfig(), options, part=part or "", overrides=overrides or {}
    )


def load_result(folder: str | PathLike[str]) -> Result:
    """Load a stored result, without running any user code.

    Parameters
    ----------
    folder : str or path
        A result directory.

    Returns
    -------
    Result
        What its command returned. An interrupted study gives an `UnfinishedResult`, with
        `finished` false.

    Raises
    ------
    InputError
        If `folder` holds no result, or its files are corrupt or from a newer release.

    >>> _ = track(load_config("lesson-dogleg"), out="dogleg")
    >>> load_result("dogleg").exposure_s
    143.0
    """
    return open_result(validate_directory_path(folder), get_result_types())


def _create_terminal_progress(stack: ExitStack) -> ProgressCallback | None:
    """Return a callback that opens a progress bar on `stack` once the study has proved long."""
    if not (sys.stderr and sys.stderr.isatty()):
        return None
    start_time = time.monotonic() + PROGRESS_DELAY_SECONDS
    open_bar = cache(lambda: stack.enter_context(show_progress()))

    def update_bar(stage: str, fraction: float, remark: str) -> None:
        if time.monotonic() >= start_time:
            open_bar()(stage, fraction, remark)

    return update_bar


def _find_and_run_command(
    name: str, config: Any, options: RunOptions, *, factors: Any = None, **arguments: Any
) -> Any:
    config = load_config(config) if isinstance(config, Problem) else config
    return run_command(
        find_command(name, config),
        config,
        {"factors": _resolve_factors(config, factors), **arguments},
        options,
    )


def _resolve_factors(config: object, source: FactorSource | None) -> Any:
    """Read `source`. For a config without factors, return it as is, for the command to reject."""
    return (
        read_factors(config, source)
        if source is not None and isinstance(config, Config)
        else source
    )


def _apply_settings(config: Any, settings: Mapping[str, Any]) -> Any:
    overrides = {key: value for key, value in settings.items() if value is not None}
    if isinstance(config, Problem):
        return load_config(config, overrides)
    return (
        apply_overrides(config, overrides)
        if overrides and isinstance(config, TuningConfig)
        else config
    )
