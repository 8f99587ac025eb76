"""`fit`: from a CSV file to fitted noise and a smoothed series."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from experiments.commands.fit.command import FIT
from experiments.commands.fit.dataset import load_dataset
from experiments.commands.fit.options import FitOptions
from experiments.commands.fit.result import FitResult
from experiments.config.csv_input.options import CsvOptions
from experiments.config.problem_schema import ProblemConfig
from experiments.runner import RunOptions, run_command
from experiments.storage.result_directory import Destination
from tuner.runtime.errors import InputError
from tuner.study.context import ProgressCallback

type Names = str | Iterable[str] | None


def fit(
    file: str | PathLike[str],
    *,
    time: Names = None,
    columns: Names = None,
    model: str = "constant-velocity",
    std: Names = None,
    robust: bool = False,
    angles: Mapping[str, float] | Names = None,
    geodetic: bool = False,
    keep_repeats: bool = False,
    truth: Names = None,
    objective: str = "likelihood",
    tie: Names = None,
    full_q: bool = False,
    full_r: bool = False,
    decimal: str | None = None,
    date_order: str | None = None,
    time_unit: str | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    skip_invalid: bool = False,
    sort: bool = False,
    encoding: str = "utf-8-sig",
    out: Destination | None = None,
    progress: ProgressCallback | None = None,
) -> FitResult:
    """Fit a built-in model's Q and R to the series in a CSV file, and smooth it.

    Each keyword is a flag of `kftune fit`, and messages name the flag: `keep_repeats` is
    `--keep-repeats`. Columns are a list or a comma-separated string, of names in any letter case
    or of numbers from 1.

    Parameters
    ----------
    file
        A path. The separator, the header's line and the decimal mark are inferred.
    time
        A column of numbers, Unix times, clock times or dates; several that are its parts, such as
        "date,time"; or "none" for evenly spaced rows. By default it is inferred.
    columns
        The channels. The default is every other numeric column, except accuracies, true values,
        constants and counters.
    model
        "level", "constant-velocity" or "constant-acceleration".
    std
        The sensor's reported accuracy: one column, or one for each channel, or "none" for a channel
        without. R is then relative to its square.
    robust
        Whether to fit a fraction of outliers too, and discount them.
    angles
        Maps each channel that wraps to its period. A string is "yaw=360", "yaw=rad" or "yaw".
    geodetic
        Whether to fit the channels named latitude and longitude as `north` and `east`, in metres
        from their medians. The estimates then have both forms.
    keep_repeats
        By default, the repeated values of a stuck or sample-and-hold channel are missing.
    truth
        A column of true values for each channel.
    objective
        "likelihood", or "rmse" to minimize the RMS error against `truth`.
    tie
        Channels that share their variances, as "north,east" or a list. Several groups are a list
        of such strings.
    full_q, full_r
        Whether to fit the correlations between the channels' process or measurement noises.
    decimal, date_order
        "." or ",", and "dmy", "mdy" or "ymd". Only an ambiguous file needs them.
    time_unit
        The unit of numeric times: "ns", "us", "ms", "s", "min", "h" or "d".
    missing
        Markers of a missing value, such as -999, besides an empty cell, "n/a", "NaN" and the like.
    skip_invalid
        Whether to skip invalid cells and rows, with a note, instead of raising an error.
    sort
        Whether to sort the rows by time, instead of raising an error where it goes backwards.
    encoding
        The file's text encoding.
    out
        The result directory. Without it, nothing is written.
    progress
        Called with a stage, the fraction of it that is done, and a remark.

    Returns
    -------
    FitResult
        A `TuneResult` whose `frame()` has the filtered and smoothed estimates of every row.

    Raises
    ------
    InputError
        If an argument is invalid, or the file is malformed, ambiguous or past a limit.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> level = rng.normal(0, 1, 2000).cumsum() + rng.normal(0, 3, 2000)
    >>> np.savetxt("tank.csv", level, header="level")
    >>> result = fit("tank.csv", model="level")
    >>> result.parameters["Q"].round().item(), result.parameters["R"].round().item()
    (1.0, 9.0)
    >>> list(result.frame())
    ['step', 'level_filtered', 'level_filtered_std', 'level_smoothed', 'level_smoothed_std']
    """
    if not isinstance(file, str | PathLike):
        raise InputError(
            f"file is a {type(file).__name__}, and must be a path. For an array or a frame, use "
            "tune(KalmanProblem(...))"
        )
    if isinstance(angles, Mapping):
        angles = [f"{name}={period}" for name, period in angles.items()]
    groups = _to_strings(tie)
    options = FitOptions(
        time=_to_strings(time),
        columns=_to_strings(columns),
        model=model,
        std=_to_strings(std),
        robust=bool(robust),
        angles=_to_strings(angles),
        geodetic=bool(geodetic),
        keep_repeats=bool(keep_repeats),
        truth=_to_strings(truth),
        objective=objective,
        tie=groups if any("," in group for group in groups) or not groups else (",".join(groups),),
        full_q=bool(full_q),
        full_r=bool(full_r),
        csv=CsvOptions(
            decimal, date_order, time_unit, _to_strings(missing), skip_invalid, sort, encoding
        ),
    )
    arguments = {"dataset": load_dataset(Path(file), options), "options": options}
    return run_command(FIT, ProblemConfig(), arguments, RunOptions(out, None, None, progress))


def _to_strings(values: Any) -> tuple[str, ...]:
    if values is None:
        return ()
    is_collection = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(map(str, values if is_collection else [values]))
